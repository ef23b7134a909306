/* The causes whose hint is always the same, and when each holds. */
#include "base/fd.h"
#include "sandbox/hints.h"

static const struct {
    enum event_kind kind;
    const char *detail, *hint;
} explanations[CAUSE_COUNT] = {
    [CAUSE_TERMINAL] = {EVENT_FILESYSTEM, "the sandbox has no /dev/tty",
                        "leave stdin and stderr on the terminal, without --json"},
    [CAUSE_UNLISTED_CALL] = {EVENT_SYSCALL,
                             "the strict profile allows only reading, writing and mapping memory",
                             "use --syscalls default"},
    [CAUSE_FOREIGN_FILE] = {EVENT_FILESYSTEM, "an overlay cannot change a file of another owner or group",
                            "add --workspace-mode copy"},
    [CAUSE_SIGNING] =
        {EVENT_FILESYSTEM, HINT_CANNOT_SIGN ", since your keys stay outside the sandbox",
         "if unsigned will do, give git --no-gpg-sign (for a tag, --no-sign); or else add --git-sign"},
    [CAUSE_DOCKER] = {EVENT_FILESYSTEM, "Docker's socket stays outside, since it gives control of the host",
                      "no option lets a sandbox reach it; run Docker outside"},
    [CAUSE_SUDO] = {EVENT_SYSCALL, "sudo cannot work in the sandbox", "leave it out"},
    [CAUSE_OTHER_MOUNT] =
        {EVENT_FILESYSTEM,
         "a rename or link cannot cross the sandbox's mounts, such as /tmp and the workspace",
         "copy the file, or make it beside its destination"},
};

static bool has_terminal(void) {
    AUTO_CLOSE int fd = open_at(AT_FDCWD, "/dev/tty", O_RDONLY | O_NOCTTY | O_NONBLOCK);
    return fd >= 0;
}

static bool has_docker(const struct sandbox *sandbox) {
    static const char *const sockets[] = {"/var/run/docker.sock", "$XDG_RUNTIME_DIR/docker.sock",
                                          "~/.docker/desktop/docker.sock"};
    FOR_TABLE(socket, sockets) {
        AUTO_FREE char *path = place_expand(*socket, sandbox->in.places->home);
        if (path && access(path, W_OK) == 0)
            return true;
    }
    return after_prefix(getenv("DOCKER_HOST") ?: "", "unix://");
}

bool hints_explain_fixed(struct sandbox *sandbox, enum cause_kind kind) {
    if ((kind == CAUSE_TERMINAL && !has_terminal()) || (kind == CAUSE_DOCKER && !has_docker(sandbox)) ||
        (kind == CAUSE_UNLISTED_CALL && sandbox->in.policy->syscalls != SYSCALLS_STRICT))
        return false;
    /* The proxy has said why. */
    if (kind == CAUSE_SIGNING && sandbox->in.policy->git.sign)
        return true;
    events_add(&sandbox->events, explanations[kind].kind, false, explanations[kind].hint, "%s",
               explanations[kind].detail);
    return true;
}
