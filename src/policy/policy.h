/* What the user asks of a sandbox, before anything on the host has been looked at. Zeroed, it is the default.
 */
#pragma once

#include "base/clock.h"
#include "base/confinement.h"
#include "policy/agent.h"
#include "policy/network.h"
#include "policy/sources.h"

#define GROUP_DEFAULT_IDLE (300 * SECOND)

enum sandbox_kind {
    SANDBOX_PROCESS,
    SANDBOX_GVISOR,
    SANDBOX_MICROVM
};

/* A micro-VM's monitor. */
enum vmm {
    VMM_AUTO, /* either of the next two */
    VMM_FIRECRACKER,
    VMM_QEMU,
    VMM_QEMU_TCG /* software emulation, which is no security boundary */
};

enum workspace_mode {
    WORKSPACE_AUTO, /* overlay, or a copy where that cannot serve */
    WORKSPACE_OVERLAY,
    WORKSPACE_COPY,
    WORKSPACE_DIRECT
};

/* What a patch holds. */
enum patch_choice {
    PATCH_ALL,
    PATCH_SOURCE, /* not what git ignores */
    PATCH_NONE,
    PATCH_CHOICES
};

/* 0 means that the user set none. */
struct limits {
    uint64_t timeout; /* nanoseconds */
    uint64_t memory;  /* bytes */
    uint64_t millicpus;
    uint64_t pids; /* processes and threads */
    uint64_t disk; /* bytes */
};

/* Fills in generous limits on memory, processes and disk where the user set none. */
struct limits limits_with_defaults(const struct limits *asked, int scratch);

/* In bytes. The limits on memory start from these. */
struct host_memory {
    uint64_t total, shared;
};
struct host_memory host_memory(void);

/* Both belong to the policy's `sources`. */
struct rego_source {
    const char *path;           /* for messages; it must not be read again */
    const struct buffer *bytes; /* for a workspace's file, the very bytes that were found to be trusted */
};

struct rego_sources {
    struct rego_source *items;
    size_t count;
};

struct policy {
    char *workspace; /* NULL for the default */
    char *workspace_at;
    bool is_empty; /* the workspace is not on the host */
    char *image;
    enum workspace_mode workspace_mode;
    enum sandbox_kind sandbox;
    enum vmm vmm;
    enum syscall_profile syscalls;
    struct limits limits;
    enum {
        ON_LIMIT_KILL,
        ON_LIMIT_ROLLBACK
    } on_limit;                               /* in an open sandbox: after a time-out, or too much memory */
    struct strings read, write, mask, unmask; /* paths as the user gave them */
    struct strings environment;               /* NAME or NAME=VALUE */
    struct strings allow_change;              /* globs */
    char *cache;
    char *group;
    uint64_t group_idle; /* nanoseconds; 0 if the user set none */
    int group_owner;     /* the pid of an agent's client, with which the group ends; or 0 */
    enum {
        MISMATCH_REFUSE,
        MISMATCH_SEPARATE /* the name stands for one group for each configuration */
    } group_mismatch;
    int64_t group_follows; /* unless 0, the clock_now() of this policy: the group takes on its runs' latest */
    enum {
        BACKGROUND_TRANSACTION,
        BACKGROUND_DIRECT
    } background_mode; /* of a hooked agent's background calls */
    struct network_policy network;
    struct {
        struct strings fetch,
            push; /* as the user gave them; policy_finish() makes rules of `network` of them */
        bool sign;
    } git;
    enum {
        COMMIT_NEVER,
        COMMIT_ON_SUCCESS,
        COMMIT_ALWAYS
    } commit;
    bool keep, discard;
    enum patch_choice patch;
    bool no_workspace_policy;
    struct agent_profile agent;
    struct rego_sources rego;      /* none of a file that is not trusted */
    struct policy_sources sources; /* where all the above came from, and the targets */
};

/* The words for each enum's values, in order, ending in NULL. */
extern const char *const sandbox_kind_names[];
extern const char *const vmm_names[];
extern const char *const workspace_mode_names[];
extern const char *const patch_names[];
extern const char *const syscall_profile_names[];

/* The variable that names the monitor where `vmm` is VMM_AUTO. */
#define VMM_VARIABLE "SPECJAIL_VMM"
/* Whether a micro-VM would be emulated. */
bool policy_emulates(const struct policy *policy);

/* Back to the defaults, but for `sources`. */
void policy_reset(struct policy *policy);
void policy_free(struct policy *policy);
