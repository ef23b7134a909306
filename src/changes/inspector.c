#include "changes/inspector.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/capture.h"
#include "base/clock.h"
#include "base/process.h"
#include "base/socket.h"
#include "jail/confine.h"

#define MAX_MEMORY (4 * GIB)

struct sources {
    int fds[2 * MAX_ROOTS + 2];
    size_t count;
};

static struct sources sources_of(const struct changes *changes) {
    struct sources sources = {0};
    for (size_t i = 0; i < changes->host.count; i++)
        sources.fds[sources.count++] = changes->host.tops[i];
    for (size_t i = 0; i < changes->layers.count; i++)
        sources.fds[sources.count++] = changes->layers.tops[i];
    if (changes->is_kept)
        sources.fds[sources.count++] = changes->store;
    return sources;
}

static int work(struct changes *changes, const struct inspection *inspection, int out, struct error *error) {
    struct sources sources = sources_of(changes);
    struct libgit2 git;
    if (inspection->needs_git)
        TRY(libgit2_load(&git, error));
    if (inspection->reads_host)
        sources.fds[sources.count++] = open_at(AT_FDCWD, "/", O_PATH);
    /* Once confined it could no longer do this when a file's mode calls for it. */
    override_own_modes();
    setrlimit(RLIMIT_DATA, &(struct rlimit){MAX_MEMORY, MAX_MEMORY});
    TRY(confine_reader(sources.fds, sources.count, error));
    /* Only now, when it cannot spend 20 ms on reading the system's certificates. */
    if (inspection->needs_git && git.libgit2_init() < 0)
        return refuse(error, "libgit2 does not start");
    CHECK(inspection->job(changes, inspection->needs_git ? &git : NULL, inspection->argument, out), error,
          "cannot read the changed files");
    return 0;
}

static int relay(int in, const struct inspection *inspection) {
    char chunk[64 * KIB];
    for (int64_t left = inspection->timeout;;) {
        struct timespec wait = to_timespec(MAX(left, 0));
        left += clock_now();
        int ready = sys(ppoll(&(struct pollfd){.fd = in, .events = POLLIN}, 1, &wait, NULL));
        left -= clock_now();
        if (ready == -EINTR)
            continue;
        if (ready <= 0 || left < 0)
            return ready < 0 ? ready : -ETIMEDOUT;
        int size = sys(read(in, chunk, sizeof chunk));
        if (size <= 0)
            return size;
        TRY(inspection->receive(inspection->context, chunk, size));
    }
}

static int run(struct changes *changes, const struct inspection *inspection, struct error *shared) {
    struct sources kept = sources_of(changes);
    int ends[2];
    CHECK(sys(pipe2(ends, O_CLOEXEC)), shared, "cannot start the inspector");
    AUTO_CLOSE int in = ends[0];
    kept.fds[kept.count++] = ends[1];
    cursor_reset(&changes->host.cursor);
    cursor_reset(&changes->layers.cursor);
    pid_t pid = helper_fork(kept.fds, kept.count);
    if (pid == 0)
        _exit(-work(changes, inspection, ends[1], shared));
    close(ends[1]);
    CHECK(pid, shared, "cannot start the inspector");
    int result = relay(in, inspection);
    if (result < 0) {
        process_end(&pid);
        return fail(shared, result, "cannot read the changed files");
    }
    int status = process_wait(pid);
    if (status < 0 || !WIFEXITED(status))
        return refuse(shared, "the inspector crashed on the changed files");
    /* Only a failure of work() leaves a message: the helper's own start, or a library, may exit without. */
    if (WEXITSTATUS(status) && !*shared->text)
        return refuse(shared, "the inspector ended with status %d on the changed files", WEXITSTATUS(status));
    return -WEXITSTATUS(status);
}

int inspect(struct changes *changes, const struct inspection *inspection, struct error *error) {
    struct error *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return out_of_memory(error);
    int result = run(changes, inspection, shared);
    if (result < 0)
        error_set(error, 0, "%.*s", (int)sizeof shared->text, shared->text);
    munmap(shared, sizeof *shared);
    return result;
}

int receive_into_capture(void *context, const char *data, size_t size) {
    capture_add(context, data, size);
    return 0;
}
