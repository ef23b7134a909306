/* What the host and a micro-VM's guest agree on.
 *
 * The kernel starts /init with the arguments GUEST_ARGUMENT and a transport. It loads the modules, opens the
 * stream, writes GUEST_GREETING and waits for the host's first byte. Its state may be saved during that wait.
 * A restored guest does not greet again; on vsock it connects anew. If it fails, it says why on the console,
 * after GUEST_COMPLAINT, and reboots.
 *
 * The bridge and the guest's pid 1 pass the frames of proto/frame.h on, with three exceptions. The bridge
 * takes HEARTBEAT, and SIGNAL_ALL with SIGSTOP, for itself, and stops the monitor. FILE_EVENT comes only
 * from the file server, and one from the guest breaks the link. The guest's pid 1 holds an EXIT back until
 * the host has served the command's writes. An endpoint is 16 bytes of IPv6 or IPv4-mapped address, and a
 * u32 port. */
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include "proto/frame.h"

#define GUEST_ARGUMENT "guest"
#define GUEST_SERIAL "serial" /* the one virtio-serial port */
#define GUEST_VSOCK "vsock"   /* to the host, CID 2, at GUEST_VSOCK_PORT */
#define GUEST_VSOCK_PORT 1024
#define GUEST_MODULES "/modules" /* loaded in the order of their names; may be missing */
#define GUEST_GREETING "specjail guest 1\n"
#define GUEST_COMPLAINT "specjail guest: "

/* From the host's first byte on, the stream is a link. It carries the frames of proto/frame.h, those of
 * net/tunnel.h, and these. */
enum guest_frame {
    GUEST_BRIEFING = 128, /* to the guest, first and once: struct briefing */
    GUEST_PING,           /* u64 the host's time; the guest sends each one back */
    GUEST_FILES,          /* one FUSE message: a request to the host, a reply to the guest */
    GUEST_LOOKUP,         /* one DNS datagram: a query to the host, an answer to the guest */
    GUEST_KNOCK,          /* to the host: u8 whether by UDP, endpoint; a packet for there found no listener */
    GUEST_LISTENERS,      /* every endpoint at which the sender's side listens (net/port_mirror.h) */
};

#define GUEST_SEED_SIZE 64
#define GUEST_MAX_GROUPS 64
#define GUEST_MAX_PORTS 64
#define GUEST_MAX_DATAGRAM 1500

/* For mount(2) in the guest, with MS_NOSUID | MS_NODEV, after "fd=N,". Without default_permissions, the host
 * judges each access as it would a command's. Files have the ids that they have in the
 * jail. /proc, /sys and /dev are served as empty directories. */
#define FILES_MOUNT_OPTIONS "rootmode=40000,user_id=0,group_id=0,allow_other,max_read=131072"
/* No other extended attributes are served, and no ioctl. */
#define FILES_ATTRIBUTE_PREFIX "user."
/* The upper half of a file's handle is 0, or a time in seconds of CLOCK_REALTIME. A handle that has a time
 * lasts until its node is forgotten, and needs no FUSE_RELEASE. Until that time it may answer any FUSE_OPEN
 * that only reads the node. */
#define FILES_EXPIRY_SHIFT 32
/* No FUSE message is longer, in either direction. A read of /dev/fuse needs a buffer of this size. */
#define FILES_MAX_DATA (128 * 1024)
#define FILES_MAX_MESSAGE (FILES_MAX_DATA + 4096)

struct guest_ports {
    uint16_t items[GUEST_MAX_PORTS];
    size_t count;
};

/* All that a saved state cannot hold, because it differs from run to run. The guest's pid 1 is of the host's
 * build, so this needs no encoding. */
struct briefing {
    char seed[GUEST_SEED_SIZE];
    int64_t time;
    char host_name[HOST_NAME_MAX + 1];
    uid_t uid;
    gid_t gid, groups[GUEST_MAX_GROUPS];
    size_t group_count;
    mode_t umask;
    struct rlimit rlimits[RLIM_NLIMITS]; /* those of specjail's caller */
    uint64_t memory, pids;
    struct guest_ports dialled, host_ports; /* as in the network's policy */
    bool shares_loopback;                   /* with the jail, for a group or a published port */
};
