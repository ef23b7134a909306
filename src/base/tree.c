#include "base/tree.h"

/* An empty file takes no block but uses up an inode, so every name counts as this much at least. */
#define SMALLEST_ENTRY 512

struct listing {
    struct strings names;
    size_t next;
};

struct listings {
    struct listing *items;
    size_t count;
};

static void listings_free(struct listings *stack) {
    FOR_EACH(listing, stack)
        strings_free(&listing->names);
    free(stack->items);
}

static int push_listing(struct listings *stack, int directory, bool tolerant) {
    struct listing *listing = LIST_ADD(stack);
    int result = directory_list(directory, &listing->names);
    strings_sort(&listing->names);
    return tolerant ? 0 : result;
}

int tree_walk(int top, const struct tree_visitor *visitor, void *context) {
    AUTO(cursor_reset) struct cursor cursor = cursor_at(top);
    AUTO(listings_free) struct listings stack = {0};
    TRY(push_listing(&stack, top, visitor->tolerant));
    for (;;) {
        struct listing *listing = &stack.items[stack.count - 1];
        if (listing->next < listing->names.count) {
            const char *name = listing->names.items[listing->next++];
            int step = visitor->visit(context, cursor_fd(&cursor), name);
            TRY(step);
            if (step != TREE_DESCEND)
                continue;
            int entered = cursor_down(&cursor, name, 0);
            if (entered < 0 && visitor->tolerant)
                continue;
            TRY(entered);
            TRY(push_listing(&stack, cursor_fd(&cursor), visitor->tolerant));
            continue;
        }
        if (stack.count == 1)
            return 0;
        strings_free(&listing->names);
        stack.count--;
        listing--;
        TRY(cursor_up(&cursor));
        if (visitor->leave)
            TRY(visitor->leave(context, cursor_fd(&cursor), listing->names.items[listing->next - 1]));
    }
}

static int remove_directory(void *context, int directory, const char *name) {
    return unlinkat(directory, name, AT_REMOVEDIR) == 0 || errno == ENOENT ? 0 : last_error();
}

static int remove_name(void *context, int directory, const char *name) {
    size_t *budget = context;
    if (!(*budget)--)
        return -E2BIG;
    if (unlinkat(directory, name, 0) == 0 || errno == ENOENT)
        return TREE_NEXT;
    if (errno != EISDIR)
        return last_error();
    if (remove_directory(context, directory, name) == 0)
        return TREE_NEXT;
    struct stat status;
    TRY(sys(fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW)));
    if ((status.st_mode & S_IRWXU) != S_IRWXU)
        TRY(sys(fchmodat(directory, name, S_IRWXU, AT_SYMLINK_NOFOLLOW)));
    return TREE_DESCEND;
}

int tree_remove_small(int directory, const char *name, size_t budget) {
    static const struct tree_visitor remover = {.visit = remove_name, .leave = remove_directory};
    int step = remove_name(&budget, directory, name);
    if (step != TREE_DESCEND)
        return step;
    AUTO_CLOSE int top = open_beneath(directory, name, O_PATH | O_DIRECTORY);
    TRY(top);
    TRY(tree_walk(top, &remover, &budget));
    return remove_directory(NULL, directory, name);
}

int tree_remove(int directory, const char *name) {
    return tree_remove_small(directory, name, SIZE_MAX);
}

/* A directory whose st_nlink is 2 has no subdirectory, so its entries need no stat(). */
static int count_name(void *context, int directory, const char *name) {
    AUTO(strings_free) struct strings leaves = {0};
    AUTO_CLOSE int fd = open_beneath(directory, name, O_PATH | O_DIRECTORY);
    size_t *budget = context;
    struct stat status;
    bool descends = fd >= 0;
    if (descends && fstat(fd, &status) == 0 && status.st_nlink == 2) {
        directory_list(fd, &leaves);
        descends = false;
    }
    if (*budget <= leaves.count)
        return -E2BIG;
    *budget -= leaves.count + 1;
    return descends ? TREE_DESCEND : TREE_NEXT;
}

bool tree_exceeds(int directory, const char *name, size_t names) {
    static const struct tree_visitor counter = {.visit = count_name, .tolerant = true};
    AUTO_CLOSE int top = open_beneath(directory, name, O_PATH | O_DIRECTORY);
    return top >= 0 && tree_walk(top, &counter, &names) == -E2BIG;
}

static int add_usage(void *context, int directory, const char *name) {
    struct stat status;
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return TREE_NEXT;
    bool is_directory = S_ISDIR(status.st_mode);
    uint64_t share = (uint64_t)status.st_blocks * 512 / (is_directory ? 1 : MAX(status.st_nlink, 1));
    *(uint64_t *)context += MAX(share, SMALLEST_ENTRY);
    return is_directory ? TREE_DESCEND : TREE_NEXT;
}

uint64_t tree_usage(int top) {
    static const struct tree_visitor counter = {.visit = add_usage, .tolerant = true};
    uint64_t total = 0;
    tree_walk(top, &counter, &total);
    return total;
}
