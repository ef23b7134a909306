#include "base/path.h"

#include "base/fd.h"

#define MAX_LINKS 40

const char *path_below(const char *path, const char *directory) {
    const char *rest = after_prefix(path, streq(directory, "/") ? "" : directory);
    if (!rest || (*rest && *rest != '/'))
        return NULL;
    return rest + (*rest == '/');
}

bool path_below_any(const char *path, const struct strings *directories) {
    FOR_EACH(directory, directories)
        if (path_below(path, *directory))
            return true;
    return false;
}

char *path_join(const char *directory, const char *name) {
    /* A start joins hundreds of paths, for which printf is too slow. */
    char *path = xcheck(malloc(strlen(directory) + strlen(name) + 2));
    stpcpy(stpcpy(stpcpy(path, directory), streq(directory, "/") || !*name ? "" : "/"), name);
    return path;
}

bool path_to_parent(char *path) {
    char *slash = strrchr(path, '/');
    if (!slash || !slash[1])
        return false;
    slash[slash == path] = '\0';
    return true;
}

const char *path_last_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int open_parent_of(const char *path) {
    AUTO_FREE char *parent = xstrdup(path);
    path_to_parent(parent);
    return open_canonical(parent, O_RDONLY | O_DIRECTORY);
}

static int rank(char c) {
    return c == '/' ? 1 : c ? (uint8_t)c + 1 : 0;
}

int path_compare(const char *a, const char *b) {
    while (*a && *a == *b)
        a++, b++;
    return rank(*a) - rank(*b);
}

/* Replaces the link at the end of `done` by its target, which goes before `*rest` in `todo`. */
static int follow(const char *target, struct buffer *done, size_t parent, struct buffer *todo,
                  const char **rest) {
    AUTO(buffer_free) struct buffer next = {0};
    buffer_addf(&next, "%s/%s", target, *rest);
    TRY(buffer_status(&next));
    buffer_truncate(done, *target == '/' ? 0 : parent);
    buffer_free(todo);
    *todo = next;
    next = (struct buffer){0};
    *rest = todo->data;
    return 0;
}

int read_host_link(void *context, const char *path, char **target) {
    int result = read_link(AT_FDCWD, path, target);
    return result == -ENOENT || result == -ENOTDIR ? -EINVAL : result;
}

int read_no_link(void *context, const char *path, char **target) {
    return -EINVAL;
}

static int walk(struct buffer *todo, struct buffer *done, struct strings *links, link_reader *read,
                void *context) {
    for (const char *rest = todo->data; *(rest += strspn(rest, "/"));) {
        const char *name = rest;
        size_t length = strcspn(name, "/"), parent = done->size;
        rest += length;
        if (length == 2 && strncmp(name, "..", 2) == 0 && done->size)
            buffer_truncate(done, strrchr(done->data, '/') - done->data);
        if (length <= 2 && strncmp(name, "..", length) == 0)
            continue;
        buffer_add_text(done, "/");
        buffer_add(done, name, length);
        TRY(buffer_status(done));
        AUTO_FREE char *target = NULL;
        int result = read(context, done->data, &target);
        if (result == -EINVAL)
            continue;
        TRY(result);
        if (links->count == MAX_LINKS)
            return -ELOOP;
        strings_add(links, done->data);
        TRY(follow(target, done, parent, todo, &rest));
    }
    return 0;
}

int path_resolve_in(const char *path, link_reader *read, void *context, struct resolved *resolved) {
    AUTO(buffer_free) struct buffer todo = {0};
    AUTO(buffer_free) struct buffer done = {0};
    AUTO(strings_free) struct strings links = {0};
    if (!*path)
        return -ENOENT;
    AUTO_FREE char *here = *path == '/' ? strdup("") : getcwd(NULL, 0);
    if (!here)
        return last_error();
    buffer_addf(&todo, "%s/%s", here, path);
    TRY(buffer_status(&todo));
    TRY(walk(&todo, &done, &links, read, context));
    char *canonical = strdup(done.size ? done.data : "/");
    if (!canonical)
        return -ENOMEM;
    *resolved = (struct resolved){canonical, links, 0};
    links = (struct strings){0};
    return 0;
}

int path_resolve(const char *path, struct resolved *resolved) {
    struct stat status;
    TRY(path_resolve_in(path, read_host_link, NULL, resolved));
    resolved->mode = lstat(resolved->path, &status) == 0 ? status.st_mode : 0;
    return 0;
}

void resolved_free(struct resolved *resolved) {
    free(TAKE(resolved->path));
    strings_free(&resolved->links);
}

bool resolved_has_link_in(const struct resolved *place, const struct strings *directories) {
    FOR_EACH(link, &place->links)
        if (path_below_any(*link, directories))
            return true;
    return false;
}
