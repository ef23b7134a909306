/* What a sandbox was refused, and what else its user should know. The texts may hold anything. */
#pragma once

#include "base/json.h"

#define EVENTS_MAX 100U

enum event_kind {
    EVENT_SYSCALL,
    EVENT_NETWORK,
    EVENT_FILESYSTEM,
    EVENT_LIMIT,
    EVENT_GATE
};

struct event {
    enum event_kind kind;
    bool fatal; /* it ended the command */
    char *detail;
    char *hint; /* what to do about it, or NULL */
    uint64_t count;
};

struct events {
    struct event *items;
    size_t count;
};

/* Counts a repeat, and past EVENTS_MAX leaves out all that is not fatal. `hint` may be NULL. */
void events_add(struct events *events, enum event_kind kind, bool fatal, const char *hint, const char *format,
                ...) PRINTF(5, 6);
/* Appends a copy of each. */
void events_add_all(struct events *events, const struct events *more);
/* The two that a command or a whole sandbox can be killed for. */
void events_add_time_out(struct events *events, uint64_t limit);
void events_add_oom(struct events *events, uint64_t limit);
json_t *events_json(const struct events *events);
void events_free(struct events *events);
