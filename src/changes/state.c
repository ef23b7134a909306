#include "changes/state.h"

#include "base/fd.h"
#include "host/state_directory.h"

int state_open(struct state *state, const struct places *places, struct error *error) {
    AUTO_CLOSE int fd = state_directory_open(places, error);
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
