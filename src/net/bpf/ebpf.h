/* The eBPF filter, which enforces the network policy a second time: programs in the kernel that judge the
 * command's sockets and the dialler's. Each step below does nothing while `is_enforced` is false.
 *
 * The hooks on connect() and sendmsg() and the one for outgoing packets tell the command from the dialler
 * by its network namespace. The command reaches its loopback, the stand-in addresses of allowed names, and
 * by TCP what --allow-cidr allows. The dialler reaches, by TCP, only an address and port that the
 * supervisor has just approved. A socket belongs to its maker's cgroup, which is why the dialler is a
 * process of its own.
 *
 * An outside address must also pass the trie of rules.c: metadata never does; the host's proxy and a
 * --host-port do; an egressDeny range does not; a private address or one of the host's needs
 * --allow-private.
 *
 * The programs are embedded as a plain object, since a generated skeleton would link libbpf into every
 * start. */
#pragma once

#include "base/helper.h"
#include "limits/cgroup.h"
#include "net/bpf/maps.h"
#include "net/bpf/slots.h"
#include "net/monitor.h"

struct ebpf {
    bool is_enforced;
    struct error why_not;
    bool is_required;
    struct fds programs; /* if this process loaded them, */
    struct slot slot;    /* and otherwise this */
    struct fds maps;
    struct ring ring;
    char *cgroup; /* the dial helper's; the sandbox's too, unless its limits have one of version 2 */
    struct helper dial_helper;
    struct loop *loop;
    struct watch watch;
    struct net_monitor *monitor;
};

/* Whether this build and this user have what it takes. Only ebpf_open() finds out for sure. */
bool ebpf_is_available(void);

/* Puts the policy in force, and proves that it is. Under `auto`, a failure only sets `why_not`; so too for
 * ebpf_hold(). ebpf_close() is due whatever the result. */
int ebpf_open(struct ebpf *ebpf, const struct network_policy *policy, const struct scratch *scratch,
              struct error *error);
/* Makes the jail's cgroups lie under the programs. With a slot, `cgroup` must have been made within it. */
int ebpf_hold(struct ebpf *ebpf, struct cgroup *cgroup, struct error *error);
/* Before the command starts. `inside` is any socket of the sandbox's network namespace. From here on the
 * network monitor's dialler goes through the filter, and refusals go to the network monitor. */
int ebpf_begin(struct ebpf *ebpf, struct loop *loop, struct net_monitor *monitor, int inside,
               struct error *error);
/* Reports the last refusals, once the sandbox's processes have gone. */
void ebpf_finish(struct ebpf *ebpf);
/* What is in force, in words. */
const char *ebpf_describe(const struct ebpf *ebpf);
/* Accepts a zeroed one. */
void ebpf_close(struct ebpf *ebpf);
