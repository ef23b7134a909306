/* Which system calls a profile lets through, as a table from each call's number to what becomes of it. */
#pragma once

#include <stdint.h>

#include "base/macros.h"

#define SYSCALL_COUNT 512

enum verdict {
    VERDICT_UNLISTED, /* ENOSYS */
    VERDICT_ALLOW,
    VERDICT_NOTIFY, /* init decides */
    /* These depend on the arguments. */
    VERDICT_CLONE,
    VERDICT_IOCTL,
    VERDICT_REFLINK, /* of ioctl(), only FICLONE */
    VERDICT_SOCKET,
    VERDICT_PRLIMIT,
    VERDICT_SETRLIMIT,
    VERDICT_UNLESS_INIT, /* init is notified, unless the call is its own */
    VERDICT_UNLINKAT,
    VERDICT_OPEN,
    VERDICT_OPENAT,
    VERDICT_LONE_FUTEX,
    VERDICT_NO_LISTENER,
    VERDICT_SET_1_UID,
    VERDICT_SET_2_UIDS,
    VERDICT_SET_3_UIDS,
    VERDICT_COUNT
};

enum filter_kind {
    FILTER_DEFAULT,
    FILTER_DEBUG,
    FILTER_STRICT, /* goes on top of the default, and leaves the violations to it */
    FILTER_INSPECTOR,
    FILTER_FILE_SERVER, /* the inspector's, and changing files */
    FILTER_RUNTIME,     /* for runsc, which traces its stubs and builds a jail of its own */
};

void syscalls_judge(enum filter_kind kind, bool watches_files, uint8_t verdicts[SYSCALL_COUNT]);

/* A call that sets the mode of a file other than a directory. */
struct mode_call {
    short number;
    uint8_t mode_at;       /* the argument */
    bool only_if_creating; /* as the flags in the argument before it say */
};
#define MODE_CALLS_MAX 16
const struct mode_call *syscalls_taking_modes(size_t *count);

/* Those that give a file another owner, or a process another user or group. */
const short *syscalls_changing_ids(size_t *count);

/* Those that the gateway may make with any arguments. */
const short *syscalls_of_gateway(size_t *count);

/* The name of a call that can be refused with an event, or NULL. */
const char *syscall_name(int number);
/* For a refused call: whether it is one by which ordinary programs find out if they have privileges. */
bool syscall_is_probe(int number, uint32_t first_argument);
bool syscall_is_rename(int number);
bool syscall_is_unlink(int number);
bool syscall_is_open(int number);
bool syscall_is_inotify(int number);
bool syscall_is_creat(int number);
/* The forerunners of utimensat(), which no C library still calls. */
bool syscall_is_old_utime(int number);
/* No violation, but shown to init first: for a commit's sake, or because it sets the limit on core dumps.
 */
bool syscall_is_watched(int number);
/* Whether it is the call behind the C library's link(), which is watched along with the renames. */
bool syscall_is_mknod(int number);
bool syscall_is_link(int number);
