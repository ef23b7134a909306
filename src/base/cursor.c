#include "base/cursor.h"

#include <dirent.h>

/* Below this depth a parent is closed, and found again by "..". */
#define OPEN_LEVELS 32

int cursor_fd(const struct cursor *cursor) {
    return cursor->count ? cursor->items[cursor->count - 1].fd : cursor->top;
}

int cursor_down(struct cursor *cursor, const char *name, size_t tag) {
    AUTO_CLOSE int fd = open_beneath(cursor_fd(cursor), name, O_PATH | O_DIRECTORY);
    struct stat status = {0};
    TRY(fd);
    if (cursor->count >= OPEN_LEVELS)
        TRY(sys(fstat(fd, &status)));
    struct cursor_level *level = LIST_ADD(cursor);
    *level = (struct cursor_level){fd_take(&fd), status.st_dev, status.st_ino, tag};
    if (cursor->count > OPEN_LEVELS + 1)
        fd_close(&level[-1].fd);
    return 0;
}

int cursor_up(struct cursor *cursor) {
    struct cursor_level *level = &cursor->items[cursor->count - 1];
    if (cursor->count > OPEN_LEVELS + 1) {
        AUTO_CLOSE int fd = open_at(level->fd, "..", O_PATH | O_DIRECTORY);
        struct stat status;
        TRY(fd);
        TRY(sys(fstat(fd, &status)));
        if (status.st_dev != level[-1].device || status.st_ino != level[-1].inode)
            return -ESTALE;
        level[-1].fd = fd_take(&fd);
    }
    fd_close(&level->fd);
    cursor->count--;
    return 0;
}

void cursor_reset(struct cursor *cursor) {
    FOR_EACH(level, cursor)
        fd_close(&level->fd);
    free(TAKE(cursor->items));
    cursor->count = 0;
}

int directory_list(int directory, struct strings *names) {
    AUTO_CLOSE int fd = open_at(directory, ".", O_RDONLY | O_DIRECTORY);
    _Alignas(struct dirent64) char chunk[16 * KIB];
    TRY(fd);
    for (;;) {
        int size = sys(getdents64(fd, chunk, sizeof chunk));
        if (size <= 0)
            return size;
        for (int at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(chunk + at);
            if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
                strings_add(names, entry->d_name);
            at += entry->d_reclen;
        }
    }
}
