#include "scratch/snapshot.h"

#include "base/clock.h"
#include "base/tree.h"

struct recorder {
    struct snapshot *snapshot;
    size_t current;
};

static int record(void *context, int directory, const char *name) {
    struct recorder *recorder = context;
    struct stat status;
    TRY(sys(fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW)));
    size_t end = recorder->snapshot->count + 1;
    *LIST_ADD(recorder->snapshot) = (struct snapshot_node){
        xstrdup(name),  recorder->current,          end, status.st_ino, status.st_ctim, status.st_mode,
        status.st_size, status_time(status.st_mtim)};
    if (!S_ISDIR(status.st_mode))
        return TREE_NEXT;
    recorder->current = end - 1;
    return TREE_DESCEND;
}

static int close_directory(void *context, int directory, const char *name) {
    struct recorder *recorder = context;
    struct snapshot_node *node = &recorder->snapshot->items[recorder->current];
    node->end = recorder->snapshot->count;
    recorder->current = node->parent;
    return 0;
}

int snapshot_take(int directory, const char *name, struct snapshot *snapshot) {
    static const struct tree_visitor visitor = {.visit = record, .leave = close_directory};
    struct recorder recorder = {.snapshot = snapshot};
    AUTO_CLOSE int top = open_beneath(directory, name, O_PATH | O_DIRECTORY);
    TRY(top);
    TRY(record(&recorder, directory, name));
    TRY(tree_walk(top, &visitor, &recorder));
    return close_directory(&recorder, directory, name);
}

bool snapshot_matches(const struct snapshot_node *node, const struct stat *status) {
    return node->inode == status->st_ino && nanoseconds(node->changed) == nanoseconds(status->st_ctim);
}

/* The copy's file system may keep only whole seconds. */
bool snapshot_is_copy_of(const struct snapshot_node *node, uint64_t size, struct timespec modified) {
    int64_t time = status_time(modified);
    return node->size == size && (node->modified == time || node->modified == time - time % SECOND);
}

void snapshot_free(struct snapshot *snapshot) {
    FOR_EACH(node, snapshot)
        free(node->name);
    free(snapshot->items);
    *snapshot = (struct snapshot){0};
}
