/* A sandbox's side of a named group (docs/python.md). Every function but the first does nothing for one that
 * has not joined, so a zeroed member is a sandbox in no group. */
#pragma once

#include "net/network.h"
#include "plan/planner.h"
#include "scratch/scratch.h"

/* What decides whether a run may join. */
struct group_config_inputs {
    const struct policy *policy;
    const struct places *places;
    const struct layout *layout;
    enum sandbox_kind kind; /* the back end that runs, which the gate may have chosen */
};

struct member {
    struct group_fds fds;
    char *name;   /* of the group's directory in the scratch base */
    int listener; /* a socket of the group's network namespace */
    struct watch daemon;
    struct loop *loop;
    struct net_monitor *monitor;
    uint64_t idle;
    int owner;
    bool is_settled;
    int failure; /* negative once the daemon has gone: refusals would then go unseen */
};

static inline const struct group_fds *member_fds(const struct member *member) {
    return member->fds.store_path ? &member->fds : NULL;
}

/* Joins the group that the policy names, if any, and starts its daemon if there is none. The daemon opens the
 * published ports. `member` must stay where it is. member_leave() is due whatever the result. */
int member_join(struct member *member, const struct group_config_inputs *inputs,
                const struct scratch *scratch, struct error *error);
/* Before the first command. The group's events and traffic go to the network monitor from here on. `proc` is
 * the jail's /proc and `init` the supervisor's end of its link; both stay the caller's. */
int member_begin(struct member *member, struct loop *loop, struct net_monitor *monitor, int proc, int init);
/* As credential_proxy_ask(), for the group's. The notes on this sandbox's connections then go to `notes`. */
int member_ask_proxy(struct member *member, int setup, uint64_t fingerprint, int reply, int notes);
/* As net_monitor_answer(), for the group's. */
void member_answer(struct member *member, const char *destination, bool allows);
/* No later run gets this one's home and /tmp. */
void member_reset(struct member *member);
/* When the sandbox's processes have gone, and outside the loop's callbacks: takes in the last refusals. */
void member_settle(struct member *member);
void member_leave(struct member *member);
