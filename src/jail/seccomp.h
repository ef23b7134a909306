/* Turns a profile of jail/syscalls.h into a seccomp filter, and loads it.
 *
 * The filter depends on the caller's uid, so it is made at each start. Debian 12's libseccomp lacks the
 * newer calls, and its program is longer and slower to load. */
#pragma once

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/types.h>

#include "base/confinement.h"
#include "jail/syscalls.h"

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#else
#error "specjail supports x86-64 and aarch64"
#endif

/* x32 programs share x86-64's architecture value, and set this bit in the call's number. */
#define X32_BIT 0x40000000U

/* The farthest that a conditional jump reaches. */
#define FILTER_MAX 256

struct filter {
    struct sock_filter code[FILTER_MAX]; /* the program is the last `length` of these */
    unsigned length;
};

/* `uid` is the one id that the set*uid calls may name. */
int filter_compile(struct filter *filter, enum filter_kind kind, bool watches_files, uid_t uid);
/* For a jail's init and its commands. Init is notified of the calls that the confinement has it follow. */
int filter_compile_jail(struct filter *filter, enum filter_kind kind, const struct confinement *confinement,
                        uid_t uid);

/* For gVisor's kernel. A violation stops for the tracer, and fails with ENOSYS if there is none. A debugger
 * could let it through, so with FILTER_DEBUG it just fails with EPERM. */
int filter_compile_traced(struct filter *filter, enum filter_kind kind, uid_t uid);

/* A filter to go on top, which refuses to give any file one of these mode bits. */
void filter_compile_modes(struct filter *filter, mode_t forbidden);
/* Another, which answers each call of syscalls_changing_ids() with 0 and does not run it. */
void filter_compile_fake_ids(struct filter *filter);

/* One that shows gVisor's tracer each call that makes a FIFO. */
void filter_compile_fifos(struct filter *filter);

void filter_compile_gateway(struct filter *filter, bool uses_tls);

/* Both need no_new_privs. The second returns the descriptor that receives the notifications. */
int filter_load(const struct filter *filter);
int filter_load_listening(const struct filter *filter);
