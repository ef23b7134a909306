/* The conflicts of a plan while it is being made, when a later rule may still settle one. */
#pragma once

#include "changes/objections.h"

struct conflict {
    uint32_t index;
    char *child; /* a name in that directory which has no entry, or NULL */
    char *why;
    enum remedy remedy;
};

struct conflicts {
    struct conflict *items;
    size_t count;
    bool failed; /* one is missing for want of memory */
};

void conflicts_add(struct conflicts *conflicts, uint32_t index, const char *child, enum remedy remedy,
                   const char *why);
/* These two take a position in the list. Removing one puts the last in its place. */
void conflicts_remove(struct conflicts *conflicts, size_t at);
void conflicts_change(struct conflicts *conflicts, size_t at, enum remedy remedy, const char *why);
/* Removes those of an entry. */
void conflicts_forget(struct conflicts *conflicts, uint32_t index);
/* Adds those that stand in the way, which with `force` are only the ones that it cannot override. */
int conflicts_report(const struct conflicts *conflicts, const struct manifest *plan, bool force,
                     struct objections *objections);
void conflicts_free(struct conflicts *conflicts);
