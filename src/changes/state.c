#include "changes/state.h"

#include "base/fd.h"
#include "base/private.h"

static int open_below(const char *pattern, const char *home, struct error *error) {
    AUTO_FREE char *path = place_expand(pattern, home);
    return path ? private_directory_open(path, error)
                : fail(error, last_error(), "cannot expand %s", pattern);
}

int state_open(struct state *state, const struct places *places, struct error *error) {
    static const char usual[] = "~/.local/state/specjail";
    bool chosen = absolute_variable("XDG_STATE_HOME");
    AUTO_CLOSE int fd = open_below(chosen ? "$XDG_STATE_HOME/specjail" : usual, places->home, error);
    /* sudo may leave HOME pointing at the user's. */
    if (fd == -EPERM && !chosen && geteuid() == 0 && places->account_home)
        fd = open_below(usual, places->account_home, error);
    if (fd == -EPERM && !chosen && geteuid() == 0)
        fd = private_directory_open(ROOT_STATE, error);
    if (fd < 0)
        error_prefix(error, "cannot use the state directory (XDG_STATE_HOME sets another)");
    TRY(fd);
    CHECK(read_link(AT_FDCWD, fd_path(fd).text, &state->path), error, "cannot work without /proc");
    state->fd = fd_take(&fd);
    return 0;
}

int state_section(const struct state *state, const char *name) {
    AUTO_CLOSE int fd = open_beneath(state->fd, name, O_RDONLY | O_DIRECTORY);
    if (fd == -ENOENT) {
        TRY(fd = open_or_make_directory(state->fd, name, 0700));
        TRY(sys(fsync(state->fd)));
    }
    return fd_take(&fd);
}

void state_close(struct state *state) {
    if (state->path)
        fd_close(&state->fd);
    free(TAKE(state->path));
}
