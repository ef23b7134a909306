#include "init/listener.h"

#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "init/inotify.h"
#include "init/rename.h"
#include "init/tool.h"
#include "jail/seccomp.h"

enum fatal_calls fatal_calls_of(enum syscall_profile profile, bool aborts_on_probe) {
    if (profile == SYSCALLS_DEBUG || profile == SYSCALLS_LENIENT)
        return FATAL_NONE;
    return aborts_on_probe ? FATAL_ALL : FATAL_BUT_PROBES;
}

bool call_is_fatal(const struct seccomp_data *call, enum fatal_calls fatal) {
    bool is_probe = call->arch == NATIVE_ARCH && syscall_is_probe(call->nr, call->args[0]);
    return fatal == FATAL_ALL || (fatal == FATAL_BUT_PROBES && !is_probe);
}

bool call_keeps_root(int proc, pid_t pid, const struct seccomp_data *call) {
    if (call->arch != NATIVE_ARCH || call->nr != SYS_chroot)
        return false;
    AUTO_CLOSE int memory = open_at(proc, short_format("%d/mem", pid).text, O_RDONLY);
    AUTO_FREE char *here = NULL;
    char path[2];
    if (pread(memory, path, sizeof path, (off_t)call->args[0]) != sizeof path || path[1])
        return false;
    return *path == '/' || (*path == '.' && read_link(proc, short_format("%d/cwd", pid).text, &here) == 0 &&
                            streq(here, "/"));
}

char *describe_call(const struct seccomp_data *call) {
    if (call->arch != NATIVE_ARCH || call->nr & X32_BIT)
        return xasprintf("system call %u of a foreign ABI (%s)", call->nr & ~X32_BIT,
                         call->arch == NATIVE_ARCH ? "x32" : "32-bit");
    const char *name = syscall_name(call->nr);
    return name ? xstrdup(name) : xasprintf("system call %d", call->nr);
}

char *describe_program(int proc, pid_t pid) {
    char path[64], name[32], *program;
    snprintf(path, sizeof path, "%d/exe", pid);
    if (read_link(proc, path, &program) == 0)
        return program;
    /* A process can hide its executable, but not the name that it goes by. */
    snprintf(path, sizeof path, "%d/comm", pid);
    if (read_small(proc, path, name, sizeof name) <= 0)
        return xstrdup("an unknown program");
    return xstrndup(name, strcspn(name, "\n"));
}

/* Linking a file of the lower layer copies it up and gives it a new inode number. `git clone` from a local
 * path takes that for tampering and dies, but it copies the objects if it is told that it cannot link. */
static bool is_local_clone(const struct seccomp_notif *notice) {
    char path[32], name[32], source[PATH_MAX] = "";
    snprintf(path, sizeof path, "/proc/%u/comm", notice->pid);
    if (read_small(AT_FDCWD, path, name, sizeof name) <= 0 || !streq(name, "git\n"))
        return false;
    snprintf(path, sizeof path, "/proc/%u/mem", notice->pid);
    AUTO_CLOSE int memory = open_at(AT_FDCWD, path, O_RDONLY);
    off_t address = (off_t)notice->data.args[notice->data.nr == SYS_linkat];
    /* git also links each object that it has just written, from a temporary name. */
    return memory >= 0 && pread(memory, source, sizeof source - 1, address) > 0 &&
           strstr(source, "/objects/") && !after_prefix(strrchr(source, '/'), "/tmp_");
}

/* Only the limit that init has set keeps a core dump from the host's handler, which runs as its root. */
static int set_core_limit(const struct seccomp_data *call) {
    char pattern[2];
    if (read_small(AT_FDCWD, "/proc/sys/kernel/core_pattern", pattern, sizeof pattern) >= 0 &&
        *pattern != '|')
        return LEFT_TO_KERNEL;
    /* gpg and others give up unless they are told that it worked. But init cannot return the old limit. */
    return call->nr == SYS_prlimit64 && call->args[3] ? -EPERM : 0;
}

/* For a call that is watched, and no violation. The result is as rename_for()'s. */
static int assist(struct file_tracker *tracker, const struct seccomp_notif *notice) {
    if (notice->data.nr == SYS_setrlimit || notice->data.nr == SYS_prlimit64)
        return set_core_limit(&notice->data);
    if (syscall_is_rename(notice->data.nr))
        return rename_for(tracker, notice);
    if (notice->data.nr == SYS_landlock_restrict_self)
        tracker->saw_own_rules = true;
    else if (notice->data.nr == SYS_utimensat)
        tracker_times(tracker, notice);
    else if (syscall_is_unlink(notice->data.nr))
        tracker_unlink(tracker, notice);
    else if (syscall_is_open(notice->data.nr))
        tracker_open(tracker, notice);
    else if (syscall_is_old_utime(notice->data.nr))
        tracker_miss(tracker);
    else if (syscall_is_link(notice->data.nr) && is_local_clone(notice))
        return -EXDEV;
    else
        tracker_link(tracker, notice);
    return LEFT_TO_KERNEL;
}

void listener_answer(int listener, const struct seccomp_notif *notice, int result) {
    struct seccomp_notif_resp response = {.id = notice->id};
    if (result == LEFT_TO_KERNEL)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else
        response.error = result;
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

bool listener_serve(int listener, struct file_tracker *tracker, enum fatal_calls fatal, pid_t client,
                    struct refusal *refusal) {
    struct seccomp_notif notice = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0)
        return false; /* the caller was interrupted, and its call did not run */

    if (notice.data.arch == NATIVE_ARCH && syscall_is_inotify(notice.data.nr)) {
        if (!tracker->inotify || !inotify_relay_serve(tracker->inotify, &notice))
            listener_answer(listener, &notice, LEFT_TO_KERNEL);
        return false;
    }
    /* Letting a call continue is racy, which is fine here: no refusal depends on the caller's memory. */
    if (notice.data.arch == NATIVE_ARCH && syscall_is_watched(notice.data.nr)) {
        listener_answer(listener, &notice, assist(tracker, &notice));
        return false;
    }
    AUTO_CLOSE int proc = open_at(AT_FDCWD, "/proc", O_PATH | O_DIRECTORY);
    if (getuid() == 0 && call_keeps_root(proc, (pid_t)notice.pid, &notice.data)) {
        listener_answer(listener, &notice, 0);
        return false;
    }
    *refusal = (struct refusal){describe_call(&notice.data), describe_program(proc, (pid_t)notice.pid),
                                call_is_fatal(&notice.data, fatal)};
    if (refusal->fatal && client)
        tool_kill((pid_t)notice.pid, client, refusal->call);
    else if (refusal->fatal)
        kill(-1, SIGKILL);
    listener_answer(listener, &notice, -EPERM);
    return true;
}
