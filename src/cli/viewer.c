#include "cli/viewer.h"

#include <signal.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/text.h"
#include "cli/output.h"

#define TIMEOUT (600 * SECOND)
/* The user's own PATH may lead into the workspace. */
#define PAGER_PATH "/usr/local/bin:/usr/bin:/bin"

struct viewer {
    int fd;
    const struct palette *palette; /* NULL unless it is for a terminal */
    struct buffer partial;         /* the start of a line */
    int write_error;
};

static const char *colour_of(const struct palette *palette, const char *line) {
    if (after_prefix(line, "diff --git "))
        return palette->bold;
    return *line == '+' ? palette->green : *line == '-' ? palette->red : *line == '@' ? palette->cyan : "";
}

static int show(struct viewer *viewer, const char *data, size_t size) {
    AUTO(buffer_free) struct buffer shown = {0};
    if (!viewer->palette)
        return write_text(viewer->fd, data, size);
    for (const char *end; (end = memchr(data, '\n', size)); size -= end + 1 - data, data = end + 1) {
        buffer_add(&viewer->partial, data, end - data);
        const char *colour = colour_of(viewer->palette, buffer_text(&viewer->partial));
        buffer_add_text(&shown, colour);
        text_add_escaped(&shown, viewer->partial.data, viewer->partial.size, "\t");
        buffer_addf(&shown, "%s\n", *colour ? viewer->palette->plain : "");
        buffer_truncate(&viewer->partial, 0);
    }
    buffer_add(&viewer->partial, data, size);
    return buffer_status(&viewer->partial) ?: buffer_status(&shown) ?: write_text(viewer->fd, shown.data, shown.size);
}

static int receive(void *context, const char *data, size_t size) {
    struct viewer *viewer = context;
    return viewer->write_error = show(viewer, data, size);
}

/* Returns its pid, and replaces `*fd` by its input; or returns 0 if there is none. */
static pid_t start_pager(int *fd) {
    const char *pager = getenv("PAGER") ?: access("/usr/bin/less", X_OK) == 0 ? "less" : "";
    int ends[2];
    if (!*pager || pipe2(ends, O_CLOEXEC) < 0)
        return 0;
    AUTO(strings_free) struct strings environment = {0};
    for (char **variable = environ; *variable; variable++)
        if (!after_prefix(*variable, "PATH="))
            strings_add(&environment, *variable);
    strings_add(&environment, "PATH=" PAGER_PATH);
    if (!getenv("LESS"))
        strings_add(&environment, "LESS=FRX");
    pid_t pid = process_spawn(&(struct spawn){"/bin/sh", (char *[]){"sh", "-c", (char *)pager, NULL},
                                              environment.items, ends[0], *fd, STDERR_FILENO});
    close(ends[0]);
    if (pid < 0)
        close(ends[1]);
    else
        *fd = ends[1];
    return MAX(pid, 0);
}

int view_patch(int fd, struct changes *changes, const struct patch_scope *scope, struct error *error) {
    struct viewer viewer = {fd, isatty(fd) ? palette_for(fd) : NULL};
    pid_t pager = viewer.palette ? start_pager(&viewer.fd) : 0;
    /* Ctrl-C is for the pager. */
    sighandler_t before = pager ? signal(SIGINT, SIG_IGN) : NULL;
    int result = patch_write(changes, scope, TIMEOUT, receive, &viewer, error);
    buffer_free(&viewer.partial);
    if (pager) {
        close(viewer.fd);
        process_wait(pager);
        /* Ignoring it once more drops one that was blocked meanwhile. */
        signal(SIGINT, SIG_IGN);
        signal(SIGINT, before);
    }
    if (result > 0)
        return refuse(
            error, "the patch lacks the contents of files that are damaged, unreadable or larger than %d MiB",
            (int)(PATCH_MAX_FILE / MIB));
    if (pager && result == -EPIPE)
        return 0;
    CHECK(viewer.write_error, error, "cannot write the patch");
    TRY(result);
    size_t omitted = patch_count_omitted(&changes->manifest, scope);
    if (omitted)
        say("the patch leaves out %zu change%s that git cannot apply: in .git, or to a directory, FIFO or "
            "mode",
            omitted, plural(omitted));
    return 0;
}
