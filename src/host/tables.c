#include "host/tables.h"

#include "base/fd.h"
#include "base/path.h"

#define MAX_TABLE (64 * MIB)

/* The kernel writes a space, tab, newline or backslash as three octal digits. */
static void unescape(char *text) {
    char *out = text;
    for (; *text; out++) {
        if (*text == '\\' && strspn(text + 1, "01234567") >= 3) {
            *out = (char)((text[1] - '0') << 6 | (text[2] - '0') << 3 | (text[3] - '0'));
            text += 4;
        } else {
            *out = *text++;
        }
    }
    *out = '\0';
}

int host_mounts(struct strings *mounts) {
    AUTO(buffer_free) struct buffer table = {0};
    TRY(read_file(AT_FDCWD, "/proc/self/mounts", &table, MAX_TABLE));
    char *rest = table.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, " ");
        char *point = strsep(&line, " ");
        if (!point)
            continue;
        unescape(point);
        TRY(strings_add(mounts, point));
    }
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
            TRY(strings_add(sockets, path + 1));
    }
    return 0;
}
