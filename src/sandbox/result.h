/* What came of one command, from the gate's judgement to the fate of its changes. Each command has its own.
 */
#pragma once

#include "changes/objections.h"
#include "gate/call.h"
#include "sandbox/sandbox.h"

enum {
    STATUS_NOT_COMMITTED = 121,
    STATUS_DENIED,
    STATUS_VIOLATION,
    STATUS_TIMEOUT,
    STATUS_FAILED,
    STATUS_CANNOT_EXECUTE,
    STATUS_NOT_FOUND,
    STATUS_SIGNAL_BASE
};

enum disposition {
    DISPOSITION_DISCARDED,
    DISPOSITION_COMMITTED,
    DISPOSITION_KEPT,
    DISPOSITION_ROLLED_BACK,
    DISPOSITION_CONFLICT,
    DISPOSITION_HELD
};
extern const char *const disposition_names[];
extern const char *const outcome_names[];

struct result {
    /* Borrowed. `settings` are the NAME or NAME=VALUE that were asked for. */
    const struct strings *argv, *settings;

    struct judgement judgement;
    struct ending ending;
    enum outcome outcome;
    struct error error; /* with OUTCOME_ERROR or `commit_failed`, or if the program could not be executed */
    struct events events;
    json_t *proxied; /* what request_log_take() has added to; or NULL */
    struct capture out, err;
    int64_t wall;

    enum disposition disposition;
    bool commit_failed;
    char kept[ID_LENGTH + 1]; /* the kept run that has the changes, also after a rollback; or empty */
};

/* Acts on the judgement. False if the command must not run, and then the outcome is OUTCOME_DENIED. A
 * question that nobody answers with a yes is a denial. */
bool result_pass_gate(struct result *result, bool can_ask, bool is_approved);
/* Works the outcome out from `ending` and the sandbox's fault, and takes the sandbox's events over. Those of
 * a fault stay there too, for the other commands that it has ended. */
void result_conclude(struct result *result, struct sandbox *sandbox);
/* An event for each. `hint` is for those that name a path. */
void result_add_objections(struct result *result, enum event_kind kind, const struct objections *objections,
                           const char *hint);
void result_fail(struct result *result, const struct error *error);
void result_free(struct result *result);

/* The command's own exit status, or the one that stands for its outcome. */
int result_exit_code(const struct result *result);
/* The same, unless the changes could not be committed. */
int result_status(const struct result *result);
