/* What a sandbox was refused, and what else its user should know. The texts may hold anything. */
#pragma once

#include "base/json.h"

#define EVENTS_MAX 100U

enum event_kind {
    EVENT_SYSCALL,
    EVENT_NETWORK,
    EVENT_FILESYSTEM,
    EVENT_LIMIT,
    EVENT_GATE,
    EVENT_PUSH
};

struct event {
    enum event_kind kind;
    bool fatal; /* it ended the command */
    char *detail;
    char *hint; /* what to do about it, or NULL */
    uint64_t count;
    /* For what need not have mattered to the command: words, parted by "|", of which it has one if it is
     * concerned. NULL for what did matter. */
    char *topic;
    bool is_aside; /* it did not matter, or the commit's result has it too */
};

struct events {
    struct event *items;
    size_t count;
};

/* Counts a repeat, and past EVENTS_MAX leaves out all that is not fatal. `hint` may be NULL. Returns the
 * event if it is new. */
struct event *events_add(struct events *events, enum event_kind kind, bool fatal, const char *hint,
                         const char *format, ...) PRINTF(5, 6);
/* These accept NULL. */
void event_set_topic(struct event *event, const char *topic);
void event_set_aside(struct event *event);
/* Appends a copy of each. */
void events_add_all(struct events *events, const struct events *more);
/* The two that a command or a whole sandbox can be killed for. */
void events_add_time_out(struct events *events, uint64_t limit);
void events_add_oom(struct events *events, uint64_t limit);
json_t *events_json(const struct events *events);
void events_free(struct events *events);

/* A hint that is a cure ends in options, as a shell would read them. Returns those, or NULL. */
const char *hint_flags(const char *hint);
/* Those of a network event may go on with a narrower choice, or a remark. Returns the length before that. */
int hint_first_choice(const char *flags);
