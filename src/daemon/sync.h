/* A sync commits what a sandbox has written so far, and leaves its processes running. Open sandboxes and
 * background calls both come here. Call it outside the loop's callbacks. */
#pragma once

#include "sandbox/finish.h"

struct sync_request {
    bool force;
    bool leaves_conflicts; /* a plain file that is in conflict waits, and the rest lands */
    /* For a step of an agent, in which all lands that can. */
    const char *id; /* of its entry in the history; else NULL */
    /* What waits is also kept as that run, unless it still has that print. The answer then has a new one. */
    const char *copy_id;
    uint64_t copy_print;
};

/* The answer is as that of the method `commit`. Nothing is kept: what does not land stays in the sandbox. */
int sync_run(struct run *run, const struct sync_request *request, json_t **answer, struct error *error);
/* Only the first step of that: where the host has changed a file since it was synced, and the sandbox has
 * not, the sandbox gets the host's. */
int sync_follow_host(struct run *run, struct error *error);
/* After sandbox_step_following(): the same, if that has seen such a change. */
void sync_follow_edits(struct run *run);

/* sync_pull.c and sync_copy.c: for the worker, while the sandbox stands still. */

int sync_pull(const struct sandbox *sandbox);
/* A stopped process can wake itself, and rewrite what the gate has judged. So this copies the changed files
 * out of its reach, and has `changes` read them from there. -EAGAIN if one has changed since the scan. */
int sync_copy(struct changes *changes, int scratch);
/* Removes those copies, but for logs that are still growing. */
void sync_drop_copies(int scratch);

/* sync_part.c, likewise. */

/* After a commit of all that did not land. If a part lands, what waits is LANDED in the manifest. */
int sync_land_part(struct run *run, struct finish finish, struct result *result, struct strings *waiting,
                   struct error *error);
int sync_keep_copy(struct run *run, const struct sync_request *request, enum disposition why, json_t *fields,
                   struct error *error);
