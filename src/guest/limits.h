/* The limits on memory and processes within a guest, by a cgroup that holds init and the commands. The
 * guest's pid 1 stays outside, and so can still report. */
#pragma once

#include "base/error.h"
#include "proto/link.h"

struct guest_limits {
    struct link *host;
    struct watch memory, pids;
    uint64_t memory_hits, pids_hits; /* as last told */
};

int guest_limits_prepare(struct guest_limits *limits, struct error *error);
/* For the process that is to be limited. */
int guest_limits_enter(void);
int guest_limits_begin(struct guest_limits *limits, struct loop *loop, struct link *host, uint64_t memory,
                       uint64_t pids);
/* Tells the host if one has been hit. The kernel's own notice may come late. */
void guest_limits_check(struct guest_limits *limits);
