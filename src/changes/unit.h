/* A unit is the entry of a step with all that moves with it. It may be at its place in a root, or in a slot.
 * A renamed directory below it is no part of it. */
#pragma once

#include "changes/changes.h"

struct unit {
    const struct manifest *plan;
    uint32_t index;
    struct spot top; /* where it is; borrowed */
    struct cursor cursor;
};

static inline struct unit unit_at(const struct manifest *plan, uint32_t index, struct spot top) {
    return (struct unit){plan, index, top, cursor_at(top.directory)};
}

/* Where one of its entries is. Valid until the next call. */
struct spot unit_find(struct unit *unit, uint32_t index);
void unit_close(struct unit *unit);

/* 1 if nobody has changed or added anything, compared with that side of the plan, or is writing a file; else
 * 0. */
int unit_is_intact(struct unit *unit, enum side side);
/* Removes those parts of the new version that nobody has changed. */
void unit_remove_intact(struct unit *unit);

/* Says how far a long commit has come. `report` may be NULL. */
struct progress {
    void (*report)(void *context, const char *doing, size_t done, size_t total);
    void *context;
};

static inline void progress_report(const struct progress *progress, const char *doing, size_t done,
                                   size_t total) {
    if (progress->report)
        progress->report(progress->context, doing, done, total);
}
