#include "host/state_directory.h"

#include "base/fd.h"
#include "base/private.h"

static int open_below(const char *pattern, const char *home, struct error *error) {
    AUTO_FREE char *path = place_expand(pattern, home);
    return path ? private_directory_open(path, error)
                : fail(error, last_error(), "cannot expand %s", pattern);
}

int state_directory_open(const struct places *places, struct error *error) {
    static const char usual[] = "~/.local/state/specjail";
    bool chosen = absolute_variable("XDG_STATE_HOME");
    int fd = open_below(chosen ? "$XDG_STATE_HOME/specjail" : usual, places->home, error);
    /* sudo may leave HOME pointing at the user's. */
    if (fd == -EPERM && !chosen && geteuid() == 0 && places->account_home)
        fd = open_below(usual, places->account_home, error);
    if (fd == -EPERM && !chosen && geteuid() == 0)
        fd = private_directory_open(ROOT_STATE, error);
    if (fd < 0)
        error_prefix(error, "cannot use the state directory (XDG_STATE_HOME sets another)");
    return fd;
}
