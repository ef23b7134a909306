#include "init/fifos.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "base/cursor.h"
#include "base/text.h"
#include "init/caller.h"

/* gVisor, as Linux did before 4.8, has the seccomp stop ahead of those at a call's entry and exit. */
#define STOPS 2

static struct mknod_call *find_call(struct fifos *fifos, pid_t pid) {
    FOR_EACH(call, &fifos->calls)
        if (call->pid == pid)
            return call;
    return NULL;
}

void fifos_follow_call(struct fifos *fifos, pid_t pid, const struct seccomp_data *call) {
    bool has_base = call->nr == SYS_mknodat;
    *(find_call(fifos, pid) ?: find_call(fifos, 0) ?: LIST_ADD(&fifos->calls)) =
        (struct mknod_call){pid, has_base ? (int)call->args[0] : AT_FDCWD, .address = call->args[has_base]};
    ptrace(PTRACE_SYSCALL, pid, NULL, NULL);
}

/* Returns false if it has no name any more. gVisor's count of links does not tell. */
static bool find_name(int proc, int fifo, char **path) {
    struct stat named, held;
    if (read_link(proc, short_format("self/fd/%d", fifo).text, path) < 0)
        return false;
    if (lstat(*path, &named) < 0)
        return errno == EACCES && !ends_with(*path, " (deleted)");
    return fstat(fifo, &held) == 0 && same_inode(&named, &held);
}

static void forget_removed(struct fifos *fifos, int proc) {
    for (size_t i = fifos->made.count; i-- > 0;) {
        AUTO_FREE char *path = NULL;
        if (find_name(proc, fifos->made.items[i], &path))
            continue;
        close(fifos->made.items[i]);
        fifos->made.items[i] = fifos->made.items[--fifos->made.count];
    }
}

static void hold(struct fifos *fifos, int proc, const struct mknod_call *call) {
    int process = open_at(proc, short_format("%d", call->pid).text, O_PATH | O_DIRECTORY);
    AUTO(caller_close)
    struct caller caller = {process, open_at(process, "mem", O_RDONLY), .lacks_openat2 = true};
    AUTO_CLOSE int file = caller_open_file(&caller, call->base, call->address, false);
    struct stat status;
    if (fstat(file, &status) < 0 || !S_ISFIFO(status.st_mode))
        return;
    *LIST_ADD(&fifos->made) = fd_take(&file);
    if (!(fifos->made.count & (fifos->made.count - 1)))
        forget_removed(fifos, proc);
}

void fifos_take_stop(struct fifos *fifos, int proc, pid_t pid, bool has_succeeded) {
    struct mknod_call *call = find_call(fifos, pid);
    if (call && ++call->stops == STOPS) {
        /* One that was held twice would be looked up after the bridge has made it, and gVisor would drop it.
         */
        if (has_succeeded)
            hold(fifos, proc, call);
        call->pid = 0;
    }
    ptrace(call && call->pid ? PTRACE_SYSCALL : PTRACE_CONT, pid, NULL, NULL);
}

int fifos_send(struct fifos *fifos, int proc, struct link *link) {
    FOR_EACH(fifo, &fifos->made) {
        AUTO(buffer_free) struct buffer payload = {0};
        AUTO_FREE char *path = NULL;
        struct stat status;
        if (!find_name(proc, *fifo, &path) || fstat(*fifo, &status) < 0)
            continue;
        buffer_put_u32(&payload, status.st_mode);
        buffer_put_string(&payload, path);
        TRY(link_send(link, FRAME_FIFO, 0, &payload, NULL));
    }
    return 0;
}

void fifos_request(void) {
    syscall(SYS_mknodat, -1, "", S_IFIFO, 0);
}
