/* The supervisor's side of `specjail agent` while the client runs. To the rest of specjail the client is a
 * background call. Its changes land as that call's would, but each step under an ID of its own.
 *
 * A step ends when the client turns to its model again, or when a hook announces the next call. Where neither
 * is seen, it ends when the files have come to rest.
 *
 * It is no open sandbox because it needs the terminal and the job control of `run`. */
#pragma once

#include "daemon/background.h"
#include "policy/grants.h"

#define AGENT_MAX_CALLS 32
#define AGENT_MAX_TOOL 64
#define AGENT_MAX_REQUEST (2 * MIB)

/* What a hook in the sandbox sends: a u8 of this, and the strings tool and text. Nothing there is trusted, so
 * these only name the steps and spare the model a command that the gate would not have. */
enum agent_request {
    AGENT_SHELL_CALL, /* the client can ask the user */
    AGENT_SHELL_TEXT, /* it cannot, or its shell is about to run this */
    AGENT_OTHER_CALL, /* the text is a path, or empty */
    AGENT_CALL_ENDED,
};

/* The answer is a u8 of this, and the reason. */
enum agent_answer {
    AGENT_PASS,
    AGENT_DENY,
    AGENT_ASK
};

struct agent_call {
    struct watch watch;
    struct buffer request;
    bool is_whole;
};

struct agent_step {
    char id[ID_LENGTH + 1];
    char *tool; /* NULL unless a hook has announced it */
    struct strings words;
    struct result result;
    json_t *changes; /* as in the audit log */
    size_t landed;
};

struct agent_run {
    /* The caller fills in this one's `run` and `conversation`. */
    struct background background;

    struct agent_step step;
    struct watch poll;
    uint64_t turns;
    bool has_begun, poll_is_due, has_marks;
    /* Fingerprints of the layers: at the last look, and before the last sync. */
    uint64_t seen, synced;
    int64_t changed_at, synced_at;
    /* The kept run that has a copy of what waits, or "". */
    char copy_id[ID_LENGTH + 1];
    uint64_t copy_print;

    /* For the summary. */
    size_t steps;
    struct events events;
    struct strings notes;

    struct watch listener;
    struct agent_call calls[AGENT_MAX_CALLS];
    uint64_t approved[AGENT_MAX_CALLS]; /* hashes of the shell texts that a hook has let pass lately */
    size_t call_count;

    struct stat grants;            /* of their directory, when they were last read */
    size_t first_host, first_rule; /* of the policy's that were granted after the start */
    struct strings later_rules;    /* those that the proxy has, as text */
    struct credential_proxy retired[8];
    size_t renewals;
};

/* agent_steps.c */

/* For `before_start` and `after_step` of the command. `policy` is the run's. */
int agent_begin(struct agent_run *agent, struct policy *policy, struct error *error);
void agent_turn(struct agent_run *agent, struct policy *policy);
/* Lands and records the step so far. With a `tool`, the next one is that call. */
void agent_end_step(struct agent_run *agent, const char *tool, const struct strings *words);
/* After run_execute(): what has not landed by now is the run's own to finish. */
void agent_end(struct agent_run *agent);
void agent_close(struct agent_run *agent);

/* agent_calls.c */

int agent_calls_listen(struct agent_run *agent);
/* Outside the loop's callbacks. */
void agent_calls_answer(struct agent_run *agent);
void agent_calls_close(struct agent_run *agent);

/* agent_grants.c */

/* Takes in the grants, if they have changed, and then returns true. Hosts are looked
 * up for each connection: see sandbox/questions.h. */
bool agent_follow_grants(struct agent_run *agent, struct policy *policy);

/* agent_rules.c */

void agent_follow_rules(struct agent_run *agent, struct policy *policy, const struct grants *grants);
