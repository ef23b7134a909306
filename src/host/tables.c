#include "host/tables.h"

#include <sys/mount.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/path.h"

#define LANDLOCK_CREATE_RULESET_VERSION 1
#define MAX_TABLE (64 * MIB)

/* The kernel writes a space, tab, newline or backslash as three octal digits. */
static char *unescape(char *text) {
    char *out = text;
    for (const char *in = text; *in; in++) {
        bool is_escape = *in == '\\' && strspn(in + 1, "01234567") >= 3;
        *out++ = (char)(is_escape ? (in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0') : *in);
        in += is_escape ? 3 : 0;
    }
    *out = '\0';
    return text;
}

int host_mounts(struct strings *mounts) {
    AUTO(buffer_free) struct buffer table = {0};
    TRY(read_file(AT_FDCWD, "/proc/self/mounts", &table, MAX_TABLE));
    for (char *rest = table.data, *line; (line = strsep(&rest, "\n"));)
        if (strsep(&line, " ") && line)
            strings_add(mounts, unescape(strsep(&line, " ")));
    return 0;
}

const char *mount_inside(const struct strings *mounts, const char *directory) {
    FOR_EACH(point, mounts) {
        const char *rest = path_below(*point, directory);
        if (rest && *rest)
            return *point;
    }
    return NULL;
}

int host_sockets(struct strings *sockets) {
    AUTO(buffer_free) struct buffer table = {0};
    TRY(read_file(AT_FDCWD, "/proc/self/net/unix", &table, MAX_TABLE));
    char *rest = table.data;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *path = strstr(line, " /");
        if (path)
            strings_add(sockets, path + 1);
    }
    return 0;
}

int clone_mounts(int fd) {
    AUTO_CLOSE int tree =
        sys(open_tree(fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE));
    TRY(tree);
    /* A clone of a shared mount is its peer: what we mount on it would appear on the host. */
    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_NOSUID, .propagation = MS_PRIVATE};
    TRY(sys(mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof attributes)));
    return fd_take(&tree);
}

int landlock_abi(void) {
    return sys(syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION));
}
