#include "cli/pager.h"

#include "base/fd.h"
#include "base/process.h"
#include "base/spawn.h"

/* The user's own PATH may lead into the workspace. */
#define PAGER_PATH "/usr/local/bin:/usr/bin:/bin"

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

struct pager pager_start(int terminal) {
    struct pager pager = {.input = terminal};
    /* Ctrl-C is for the pager. */
    if ((pager.pid = start_pager(&pager.input)))
        pager.on_interrupt = signal(SIGINT, SIG_IGN);
    return pager;
}

void pager_finish(const struct pager *pager) {
    if (!pager->pid)
        return;
    close(pager->input);
    process_wait(pager->pid);
    /* Ignoring it once more drops one that was blocked meanwhile. */
    signal(SIGINT, SIG_IGN);
    signal(SIGINT, pager->on_interrupt);
}
