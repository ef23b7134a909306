/* --on-refusal ask. The network monitor holds a connection to a name that no rule has, and the supervisor of
 * the run that made it finds the answer: in the workspace's grants, or from sandbox/question_prompt.h. */
#pragma once

#include "base/loop.h"

struct sandbox;

struct question {
    char *destination; /* "name:port" */
    char *hint;        /* for the event, if it is refused */
    int64_t deadline;
    enum {
        QUESTION_OPEN,
        QUESTION_ALLOWED, /* at the terminal, for the rest of the run */
        QUESTION_REFUSED,
        QUESTION_GRANTED /* which may be revoked, so each connection looks again */
    } state;
};

struct questions {
    struct question *items;
    size_t count;
    struct watch poll;
    bool never_waits;               /* only a grant that is there already is an answer */
    void (*tell)(const char *news); /* that a connection waits; may be NULL */
};

/* For each connection that is held. `detail` starts with its destination. */
void questions_ask(struct sandbox *sandbox, const char *detail, const char *hint);
/* The open question about that destination or, for NULL, the oldest. NULL if there is none. */
struct question *questions_find_open(const struct questions *questions, const char *destination);
void questions_answer(struct sandbox *sandbox, struct question *question, bool allows);
/* Refuses those that are open, and forgets all. */
void questions_end(struct sandbox *sandbox);
void questions_free(struct sandbox *sandbox);
