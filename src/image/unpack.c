/* The rules are those of layer.md in opencontainers/image-spec. A path's links are followed as a process in
 * the image would follow them, but never its last one. Directories stay open to their owner until the end. */
#include "image/unpack.h"

#include "base/json.h"
#include "base/path.h"
#include "base/tree.h"
#include "image/layer.h"

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
#define IMPLIED_MODE 0755

/* The JSON objects serve as hash tables. */
struct unpacker {
    int root;
    uint64_t names, bytes, size;
    json_t *directories; /* by inode: the struct attributes that it gets at the end */
    json_t *added;       /* by added_key(): what this layer has made; NULL in the first, which has made all */
    json_t *devices;     /* by path: those that were left out */

    /* The directory of the last entry, which most often is that of the next. */
    char *parent_path;
    int parent;
    ino_t parent_inode;
};

struct attributes {
    struct timespec modified;
    uint64_t mode;
};

static void forget_parent(struct unpacker *unpacker) {
    free(TAKE(unpacker->parent_path));
}

static void unpacker_free(struct unpacker *unpacker) {
    json_decref(unpacker->directories);
    json_decref(unpacker->added);
    json_decref(unpacker->devices);
    forget_parent(unpacker);
    fd_close(&unpacker->parent);
}

static int count_name(struct unpacker *unpacker) {
    return ++unpacker->names > MAX_IMAGE_NAMES ? -E2BIG : 0;
}

static struct short_text inode_key(ino_t inode) {
    return short_format("%jx", (uintmax_t)inode);
}

static char *added_key(ino_t parent, const char *name) {
    return xasprintf("%jx/%s", (uintmax_t)parent, name);
}

static int table_set(json_t *table, const char *key, json_t *value) {
    return json_object_set_new_nocheck(table, key, value) < 0 ? -ENOMEM : 0;
}

static int defer_attributes(struct unpacker *unpacker, ino_t inode, mode_t mode, struct timespec modified) {
    struct attributes attributes = {modified, mode & IMAGE_MODE_MASK};
    return table_set(unpacker->directories, inode_key(inode).text,
                     json_stringn_nocheck((const char *)&attributes, sizeof attributes));
}

/* Finding a directory */

int read_link_in_root(void *root, const char *path, char **target) {
    AUTO_CLOSE int fd = open_beneath(*(const int *)root, path + 1, O_PATH | O_NOFOLLOW);
    int result = fd < 0 ? fd : read_link(fd, "", target);
    return result == -ENOENT || result == -ENOTDIR ? -EINVAL : result;
}

static int make_directory(struct unpacker *unpacker, int parent, const char *name, mode_t mode,
                          struct timespec modified) {
    struct stat status;
    TRY(sys(mkdirat(parent, name, S_IRWXU)) ?: sys(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW)));
    return defer_attributes(unpacker, status.st_ino, mode, modified);
}

/* Makes those that are missing if there is an entry, which gives them its time. */
static int open_directory(struct unpacker *unpacker, const char *path, const struct layer_entry *entry) {
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_CLOSE int directory = open_beneath(unpacker->root, path[1] ? path + 1 : ".", O_PATH | O_DIRECTORY);
    if (directory != -ENOENT && directory != -ELOOP)
        return fd_take(&directory);
    TRY(path_resolve_in(path, read_link_in_root, &unpacker->root, &place));
    TRY(directory = fd_dup(unpacker->root));
    for (char *rest, *name = strtok_r(place.path, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        AUTO_CLOSE int parent = fd_take(&directory);
        directory = open_beneath(parent, name, O_PATH | O_DIRECTORY);
        if (directory == -ENOENT && entry) {
            TRY(count_name(unpacker)
                    ?: make_directory(unpacker, parent, name, IMPLIED_MODE, entry->modified));
            directory = open_beneath(parent, name, O_PATH | O_DIRECTORY);
        }
        TRY(directory);
    }
    return fd_take(&directory);
}

static char *parent_of(const char *path) {
    char *parent = xstrdup(path);
    path_to_parent(parent);
    return parent;
}

static int enter_parent(struct unpacker *unpacker, const char *path, const struct layer_entry *entry) {
    AUTO_FREE char *parent = parent_of(path);
    struct stat status;
    if (unpacker->parent_path && streq(unpacker->parent_path, parent))
        return 0;
    forget_parent(unpacker);
    fd_close(&unpacker->parent);
    TRY(unpacker->parent = open_directory(unpacker, parent, entry));
    TRY(sys(fstat(unpacker->parent, &status)));
    unpacker->parent_inode = status.st_ino;
    unpacker->parent_path = TAKE(parent);
    return 0;
}

/* An entry's name as an absolute path in the image. -EXDEV if it has "..". */
static int normalise(const char *name, char **path) {
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_FREE char *enclosed = xasprintf("/%s/", name);
    if (strstr(enclosed, "/../"))
        return -EXDEV;
    TRY(path_resolve_in(enclosed, read_no_link, NULL, &place));
    *path = TAKE(place.path);
    return strlen(*path) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

/* Whiteouts hide only what lower layers made, wherever they stand in theirs. */

static int hide_unless_added(void *context, int directory, const char *name) {
    struct unpacker *unpacker = context;
    struct stat parent;
    TRY(sys(fstat(directory, &parent)));
    AUTO_FREE char *key = added_key(parent.st_ino, name);
    if (!json_object_get(unpacker->added, key)) {
        int result = sys(unlinkat(directory, name, is_directory(directory, name) ? AT_REMOVEDIR : 0));
        if (result != -ENOTEMPTY && result != -EEXIST)
            return result == -ENOENT ? 0 : result;
    }
    /* What stays could be walked again and again. */
    return count_name(unpacker);
}

static int hide_name(void *context, int directory, const char *name) {
    return is_directory(directory, name) ? TREE_DESCEND : hide_unless_added(context, directory, name);
}

static int apply_whiteout(struct unpacker *unpacker, const char *path) {
    static const struct tree_visitor hider = {.visit = hide_name, .leave = hide_unless_added};
    const char *name = path_last_name(path), *hidden = after_prefix(name, WHITEOUT);
    if (streq(hidden, "") || streq(hidden, ".") || streq(hidden, ".."))
        return -EXDEV;
    int result = unpacker->added ? enter_parent(unpacker, path, NULL) : -ENOENT;
    if (result == -ENOENT || result == -ENOTDIR)
        return 0;
    TRY(result);
    forget_parent(unpacker);
    if (streq(name, OPAQUE))
        return tree_walk(unpacker->parent, &hider, unpacker);
    AUTO_CLOSE int directory = open_beneath(unpacker->parent, hidden, O_PATH | O_DIRECTORY);
    if (directory >= 0)
        TRY(tree_walk(directory, &hider, unpacker));
    return hide_unless_added(unpacker, unpacker->parent, hidden);
}

/* Entries */

static int make_hard_link(struct unpacker *unpacker, const char *name, const char *given) {
    AUTO_FREE char *target = NULL;
    struct stat from, to;
    TRY(normalise(given, &target));
    AUTO_FREE char *parent = parent_of(target);
    AUTO_CLOSE int directory = open_directory(unpacker, parent, NULL);
    const char *source = path_last_name(target);
    int result = directory < 0 ? directory : sys(linkat(directory, source, unpacker->parent, name, 0));
    if (result == -EEXIST && fstatat(directory, source, &from, AT_SYMLINK_NOFOLLOW) == 0 &&
        fstatat(unpacker->parent, name, &to, AT_SYMLINK_NOFOLLOW) == 0 && same_inode(&from, &to))
        return 0;
    return result == -ENOENT && json_object_get(unpacker->devices, target) ? 0 : result;
}

/* -EEXIST if something is in the way. For a regular file, `file` gets it. */
static int make(struct unpacker *unpacker, const char *path, const struct layer_entry *entry, int *file) {
    const char *name = path_last_name(path);
    int parent = unpacker->parent;
    struct timespec times[] = {entry->modified, entry->modified};
    struct stat status;
    if (entry->hard_link)
        return make_hard_link(unpacker, name, entry->hard_link);
    if (S_ISREG(entry->mode))
        return *file = sys(openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                  entry->mode & IMAGE_MODE_MASK));
    if (S_ISLNK(entry->mode))
        return sys(symlinkat(entry->symbolic_link ?: "", parent, name))
                   ?: sys(utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW));
    if (S_ISFIFO(entry->mode))
        return sys(mkfifoat(parent, name, entry->mode & IMAGE_MODE_MASK))
                   ?: sys(utimensat(parent, name, times, AT_SYMLINK_NOFOLLOW));
    bool exists = fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (!S_ISDIR(entry->mode))
        return exists ? -EEXIST : table_set(unpacker->devices, path, json_true());
    if (exists && S_ISDIR(status.st_mode))
        return defer_attributes(unpacker, status.st_ino, entry->mode, entry->modified);
    return make_directory(unpacker, parent, name, entry->mode, entry->modified);
}

static int apply_entry(struct unpacker *unpacker, const struct layer_entry *entry, int *file) {
    AUTO_FREE char *path = NULL;
    struct stat root;
    TRY(count_name(unpacker) ?: normalise(entry->path, &path));
    const char *name = path_last_name(path), *mark = strstr(path, "/" WHITEOUT);
    /* aufs kept records of its own below such names. */
    if (mark)
        return mark + 1 == name ? apply_whiteout(unpacker, path) : 0;
    if (!*name && (!S_ISDIR(entry->mode) || entry->hard_link))
        return -EISDIR;
    if (!*name)
        return sys(fstat(unpacker->root, &root))
                   ?: defer_attributes(unpacker, root.st_ino, entry->mode | S_IRUSR | S_IXUSR,
                                       entry->modified);
    TRY(enter_parent(unpacker, path, entry));
    int result = make(unpacker, path, entry, file);
    if (result == -EEXIST) {
        /* It may have been a link on the way here. */
        forget_parent(unpacker);
        result = tree_remove(unpacker->parent, name) ?: make(unpacker, path, entry, file);
    }
    TRY(result);
    AUTO_FREE char *key = unpacker->added ? added_key(unpacker->parent_inode, name) : NULL;
    return key ? table_set(unpacker->added, key, json_true()) : 0;
}

static int visit_entry(void *context, struct layer_reader *reader, const struct layer_entry *entry,
                       struct error *error) {
    AUTO_CLOSE int file = -EBADF;
    int result = apply_entry(context, entry, &file);
    if (result == -E2BIG)
        return refuse(error, "an image may have at most %d names", MAX_IMAGE_NAMES);
    if (result == -EXDEV)
        return refuse(error, "the entry '%.300s' leads out of its directory", entry->path);
    if (entry->hard_link)
        CHECK(result, error, "cannot link '%.300s' to '%.300s'", entry->path, entry->hard_link);
    CHECK(result, error, "cannot make '%.300s'", entry->path);
    if (file < 0)
        return 0;
    if ((result = layer_copy_contents(reader, file)) < 0)
        error_prefix(error, "'%.300s'", entry->path);
    TRY(result);
    CHECK(sys(futimens(file, (struct timespec[]){entry->modified, entry->modified})), error,
          "cannot set the time of '%.300s'", entry->path);
    return 0;
}

/* The end */

static int measure(void *context, int directory, const char *name) {
    struct unpacker *unpacker = context;
    struct stat status;
    TRY(sys(fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW)));
    unpacker->size +=
        (uint64_t)status.st_blocks * 512 / (S_ISDIR(status.st_mode) ? 1 : MAX(status.st_nlink, 1));
    return S_ISDIR(status.st_mode) ? TREE_DESCEND : TREE_NEXT;
}

static int set_attributes(void *context, int directory, const char *name) {
    const struct unpacker *unpacker = context;
    struct attributes attributes = {.mode = IMPLIED_MODE};
    struct stat status;
    AUTO_CLOSE int fd = open_beneath(directory, name, O_RDONLY | O_DIRECTORY);
    TRY(fd < 0 ? fd : sys(fstat(fd, &status)));
    const char *given =
        json_string_value(json_object_get(unpacker->directories, inode_key(status.st_ino).text));
    if (given)
        memcpy(&attributes, given, sizeof attributes);
    return sys(futimens(fd, (struct timespec[]){attributes.modified, attributes.modified}))
               ?: sys(fchmod(fd, attributes.mode));
}

int image_unpack_prepare(struct helper_job *job, struct error *error) {
    /* jansson would read /dev/urandom later. */
    json_object_seed(0);
    umask(0);
    return layer_load_libraries(error);
}

int image_unpack_main(struct helper_job *job, struct error *error) {
    static const struct tree_visitor finisher = {.visit = measure, .leave = set_attributes};
    AUTO(layers_free) struct layers layers = {0};
    code_layers(&(struct codec){.in = &job->input}, &layers);
    if (reader_finish(&job->input) < 0 || job->fds.count < 2)
        return refuse(error, "the image-unpack helper's request is too short");
    AUTO(unpacker_free)
    struct unpacker unpacker = {.root = job->fds.items[0],
                                .directories = xcheck(json_object()),
                                .devices = xcheck(json_object()),
                                .parent = -EBADF};
    FOR_EACH(layer, &layers) {
        json_decref(unpacker.added);
        unpacker.added = layer == layers.items ? NULL : xcheck(json_object());
        CHECK(write_all(job->socket, "", 1), error, "cannot tell of the progress");
        int result = layer_read(job->fds.items[1], layer, &unpacker.bytes, visit_entry, &unpacker, error);
        if (result < 0)
            error_prefix(error, "layer %td", layer - layers.items + 1);
        TRY(result);
    }
    CHECK(tree_walk(unpacker.root, &finisher, &unpacker) ?: set_attributes(&unpacker, unpacker.root, "."),
          error, "cannot set the modes of the image's directories");
    buffer_put_u64(&job->answer, unpacker.size);
    return 0;
}
