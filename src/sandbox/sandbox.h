/* A sandbox, as its supervisor sees it: the mounts, one transaction, and any number of execs. All its work
 * happens in the caller's loop. A fault, which is a violation, a limit or a time-out, ends every process in
 * it. An open sandbox can end just the one command that has run out of time or memory. */
#pragma once

#include "backend/launcher.h"
#include "changes/changes.h"
#include "changes/found.h"
#include "group/member.h"
#include "limits/watchdog.h"
#include "net/bpf/ebpf.h"
#include "net/credential_wire.h"
#include "net/network.h"
#include "net/request_log.h"
#include "sandbox/events.h"
#include "sandbox/exec.h"
#include "sandbox/questions.h"
#include "sandbox/refresh.h"

enum outcome {
    OUTCOME_EXITED,
    OUTCOME_SIGNALED,
    /* These roll the transaction back. */
    OUTCOME_TIMEOUT,
    OUTCOME_LIMIT,
    OUTCOME_VIOLATION,
    OUTCOME_DENIED, /* by the gate, before there was a sandbox */
    OUTCOME_ERROR
};

/* All of it must outlive the sandbox. */
struct sandbox_inputs {
    const struct policy *policy;
    const struct places *places;
    const struct layout *layout;
    const struct backend *backend;
    const struct sandbox_group *group;
    const char *state_path; /* or NULL */
    struct loop *loop;
    bool may_commit; /* now or later */
    bool is_open;    /* it takes commands until it is closed, and not just one */
    /* Set if the scratch holds the roots' layers already. It names those of them that are copies. */
    const struct copy_reasons *resumed;
    bool follows_host;  /* it is open, or its one command may run for long: see sandbox_step_following() */
    bool passes_output; /* its one command's output goes to ours */
    const struct strings *argv; /* of that command */
    const struct gate *gate;    /* or NULL */
    const struct state *state;
    const char *conversation;  /* or NULL */
    const struct image *image; /* or NULL */
};

struct sandbox {
    struct sandbox_inputs in;
    struct roots roots;
    struct view view;
    struct placeholder_files placeholder_files;
    struct limits limits;
    struct limits host_limits; /* with the back end's overhead */
    struct cgroup cgroup;
    struct member member;
    struct jail jail;
    struct network network;
    struct proxy_supply supply; /* these three are sandbox/credentials.h's */
    struct view_supplies supplied;
    struct request_log requests;
    struct ebpf ebpf;
    struct link *link;
    struct watchdog *watchdog;
    struct watch deadline; /* the time-out, and after a fault the wait for init's last word */
    struct watch heartbeat;
    struct strings environment;
    struct strings frozen;     /* in direct mode: the held paths that were there at the start */
    struct buffer file_events; /* encoded, in the order in which init sent them */
    struct found_budget found_budget;
    char *output_path; /* of its one command, as in sandbox/output_file.h; or NULL */
    struct baselines baselines;
    struct refresher refresher;
    struct exec *execs;
    uint32_t last_id;
    int64_t launched;     /* by the system's clock */
    int64_t booted;       /* clock_boot_time() then */
    int64_t started;      /* as in a manifest */
    int64_t outside_seen; /* likewise: when the helper of sandbox/outside.h last looked, or 0 */
    int git_index;
    uint64_t free_bytes; /* those in the scratch that do not count against the disk limit */
    uint64_t disk_grace; /* a part of those, which counts again once a command has ended */
    int link_fd;         /* the link's own, to wait on */
    struct {
        enum frame_type awaited; /* 0 once it has come */
        uint32_t id;
        bool flag;
    } answer;         /* of init, to a FREEZE, OOM_KILL or REFRESH */
    bool is_frozen;   /* or has been asked to be */
    bool oom_is_due;  /* the memory limit was passed, and sandbox_handle_oom() has yet to act */
    bool is_confined; /* init has said so */
    bool is_throttled;
    bool found_abandoned; /* the files of an earlier run, for sandbox/abandoned.h */
    int landlock_abi;
    struct events events;
    struct questions questions;
    char violation[256]; /* why these files are not to be committed unasked, or empty; checkpoints save it */
    enum outcome fault;  /* OUTCOME_EXITED while there is none */
    struct error error;  /* for OUTCOME_ERROR */
};

/* Builds the jail. sandbox_close() is due whatever the result. */
int sandbox_open(struct sandbox *sandbox, const struct sandbox_inputs *inputs, struct error *error);
/* Starts a command. The exec must stay where it is until sandbox_end() or sandbox_forget(). */
int sandbox_start(struct sandbox *sandbox, struct exec *exec, struct error *error);
/* For one that has ended while the sandbox goes on. The limits get a last check on its behalf. */
void sandbox_forget(struct sandbox *sandbox, struct exec *exec);
/* For an exec that has run for as long as `limit`. It is a fault if the policy asks for that, if `exec` is
 * NULL, or if it has been called for that exec before. Otherwise it only kills the exec's processes. */
void sandbox_time_out(struct sandbox *sandbox, struct exec *exec, uint64_t limit);
/* Makes a passed limit a fault. */
void sandbox_exceed(struct sandbox *sandbox, enum resource resource);
/* One turn of the loop. */
void sandbox_step(struct sandbox *sandbox);
/* With a NULL exec, for every process. */
void sandbox_signal(struct sandbox *sandbox, const struct exec *exec, int signal);
void sandbox_resize(struct sandbox *sandbox, const struct exec *exec, struct window window);
/* Returns when no process is left, and the limits have had their last check. Output may still be on its way.
 */
void sandbox_end(struct sandbox *sandbox);
/* After sandbox_end(), and outside the loop's callbacks: takes in the network's last refusals, which may yet
 * be a violation. */
void sandbox_settle(struct sandbox *sandbox);
void sandbox_close(struct sandbox *sandbox);

/* sandbox/setup.c joins the group, makes the cgroups, plans and starts the jail, and connects its link,
 * watchdog and network to the callbacks below. setup_destroy() kills what still runs, and releases it all. */
int setup_build(struct sandbox *sandbox, struct error *error);
void setup_destroy(struct sandbox *sandbox);
int sandbox_on_frame(void *owner, struct frame *frame);
void sandbox_on_limit(void *owner, enum resource resource);
void sandbox_on_throttle(void *owner, bool stopped);
void sandbox_on_network(void *owner, bool is_refusal, const char *detail, const char *hint);
int sandbox_find_notes(void *owner);

/* For sandbox/frames.c. */
void sandbox_fault(struct sandbox *sandbox, enum outcome outcome);
void sandbox_violate(struct sandbox *sandbox, const char *detail);
bool sandbox_is_booting(const struct sandbox *sandbox);

static inline bool sandbox_is_telemetry(const struct sandbox *sandbox, const char *detail) {
    return agent_is_telemetry(&sandbox->in.policy->agent, detail);
}

static inline bool sandbox_is_direct(const struct sandbox *sandbox) {
    return sandbox->in.policy->workspace_mode == WORKSPACE_DIRECT;
}
