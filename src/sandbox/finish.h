/* The last step of a run: its changes are committed, kept or discarded. `specjail run`, a hooked call and the
 * daemon of an open sandbox all come here. */
#pragma once

#include "sandbox/run.h"

enum decision {
    DECIDE_DISCARD,
    DECIDE_KEEP,
    DECIDE_KEEP_UNASKED, /* so that nothing is lost; such a run expires */
    DECIDE_COMMIT
};

struct finish {
    enum decision decision;
    const char *id; /* of the commit or the kept run; NULL for the run's own */
    /* For DECIDE_COMMIT. */
    const struct strings *paths; /* canonical; NULL or empty for all */
    bool force, allows_violation;
    struct progress progress;
    bool is_sync;            /* what does not land is not kept */
    const uint8_t *withheld; /* for a sync: as in changes/withheld.h; or NULL */
};

/* What the policy wants done after run_execute(). */
enum decision finish_decide(const struct run *run);

/* Acts on the changes that run_find_changes() has found, and sets the result's disposition, `kept` and
 * events. What meets a conflict or a hold is kept. After a failure the host is unchanged, and nothing is
 * kept. */
int finish_changes(struct run *run, const struct finish *finish, struct result *result, struct error *error);

/* The same for the run's own result, of which a failure becomes a part. If a commit fails, the run is kept.
 */
void finish_run(struct run *run, enum decision decision, const struct progress *progress);

/* Refuses if there is no workspace on the host to commit to. */
int finish_check_workspace(const struct run *run, struct error *error);

/* What a kept run says of itself. NULL without memory. */
json_t *finish_describe(const struct run *run, const struct result *result, bool expires);

/* Makes `result` that of a commit which is held because the run had this violation. */
void finish_hold_violation(const char *violation, struct commit_result *result);
