#include "daemon/fingerprint.h"

#include "base/text.h"
#include "base/tree.h"

/* The loop stands still meanwhile. */
#define MAX_NAMES 50000

struct print {
    uint64_t hash;
    size_t names;
    int64_t settled; /* the change times before this one are over */
    struct cursor host;
    size_t beyond_host; /* how far below the last directory that the host has too */
};

static int add_status(struct print *print, const struct stat *status) {
    int64_t fields[] = {(int64_t)status->st_ino, status->st_mode, status->st_size,
                        status_time(status->st_ctim)};
    print->hash = hash_bytes(print->hash, (const char *)fields, sizeof fields);
    return status_time(status->st_ctim) < print->settled ? 0 : -EAGAIN;
}

static int visit(void *context, int directory, const char *name) {
    struct print *print = context;
    struct stat ours, theirs = {0};
    TRY(++print->names > MAX_NAMES ? -E2BIG : sys(fstatat(directory, name, &ours, AT_SYMLINK_NOFOLLOW)));
    if (!print->beyond_host && fstatat(cursor_fd(&print->host), name, &theirs, AT_SYMLINK_NOFOLLOW) < 0)
        TRY(errno == ENOENT ? 0 : last_error());
    print->hash = hash_bytes(print->hash, name, strlen(name) + 1);
    TRY(add_status(print, &ours) ?: add_status(print, &theirs));
    if (!S_ISDIR(ours.st_mode))
        return TREE_NEXT;
    if (S_ISDIR(theirs.st_mode))
        TRY(cursor_down(&print->host, name, 0));
    else
        print->beyond_host++;
    return TREE_DESCEND;
}

static int leave(void *context, int directory, const char *name) {
    struct print *print = context;
    if (!print->beyond_host)
        return MIN(cursor_up(&print->host), 0);
    print->beyond_host--;
    return 0;
}

uint64_t fingerprint_take(const struct sandbox *sandbox) {
    static const struct tree_visitor visitor = {.visit = visit, .leave = leave};
    struct print print = {HASH_START, .settled = clock_read(CLOCK_REALTIME_COARSE)};
    for (size_t i = 0; i < sandbox->roots.count; i++) {
        AUTO_CLOSE int layer = open_beneath(sandbox->in.group->scratch.fd, root_layer_name(i).text, O_PATH);
        struct stat status;
        print.host = cursor_at(sandbox->roots.items[i].fd);
        int result = sys(fstat(layer, &status)) ?: add_status(&print, &status) ?: tree_walk(layer, &visitor, &print);
        cursor_reset(&print.host);
        if (result < 0)
            return 0;
    }
    return print.hash;
}
