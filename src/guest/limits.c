#include "guest/limits.h"

#include <stdio.h>
#include <sys/mount.h>

#include "base/fd.h"
#include "base/text.h"
#include "limits/cgroup.h"

#define TOP "/cgroup"
#define CELL TOP "/cell"

int guest_limits_prepare(struct guest_limits *limits, struct error *error) {
    CHECK(sys(mkdir(TOP, 0755)) ?: sys(mount("cgroup", TOP, "cgroup2", 0, NULL))
              ?: write_setting(AT_FDCWD, TOP "/cgroup.subtree_control", "+memory +pids")
              ?: sys(mkdir(CELL, 0755)),
          error, "cannot use cgroup v2 with its memory and pids controllers");
    CHECK(limits->memory.fd = open_at(AT_FDCWD, CELL "/memory.events", O_RDONLY), error,
          "cannot watch memory");
    CHECK(limits->pids.fd = open_at(AT_FDCWD, CELL "/pids.events", O_RDONLY), error,
          "cannot watch processes");

    return 0;
}

int guest_limits_enter(void) {
    return write_setting(AT_FDCWD, CELL "/cgroup.procs", "0");
}

/* `keys` name counters of the file, and end in NULL. */
static void check(struct guest_limits *limits, const struct watch *events, const char *const *keys,
                  uint64_t *told, enum resource resource) {
    char text[256] = "";
    uint64_t hits = 0;
    if (!events->events || pread(events->fd, text, sizeof text - 1, 0) <= 0)
        return;
    while (*keys)
        hits += text_field(text, *keys++);
    if (hits > *told)
        link_send_u8(limits->host, FRAME_EXCEEDED, 0, resource);
    *told = hits;
}

void guest_limits_check(struct guest_limits *limits) {
    /* An allocation may fail with nobody killed, and the whole guest may run out before the cgroup does. */
    check(limits, &limits->memory, (const char *[]){"oom ", "oom_kill ", NULL}, &limits->memory_hits,
          RESOURCE_MEMORY);
    check(limits, &limits->pids, (const char *[]){"max ", NULL}, &limits->pids_hits, RESOURCE_PIDS);
}

static void changed(void *owner) {
    guest_limits_check(owner);
}

static int set_limit(const char *path, uint64_t value) {
    char text[32];
    snprintf(text, sizeof text, "%ju", (uintmax_t)value);
    return write_setting(AT_FDCWD, path, text);
}

int guest_limits_begin(struct guest_limits *limits, struct loop *loop, struct link *host, uint64_t memory,
                       uint64_t pids) {
    limits->host = host;
    limits->memory = (struct watch){limits->memory.fd, POLLPRI, .ready = changed, .owner = limits};
    limits->pids = (struct watch){limits->pids.fd, POLLPRI, .ready = changed, .owner = limits};
    /* Init is a task too. The kernel takes no number above its own ceiling on pids. */
    TRY(set_limit(CELL "/memory.max", memory) ?: set_limit(CELL "/pids.max", MIN(pids + 1, 4 * MIB)));
    return loop_add(loop, &limits->memory) ?: loop_add(loop, &limits->pids);
}
