/* Applies one layer to the draft's tree. Both are hostile, so it follows no link in either. It passes over
 * their modes. */
#include <sys/xattr.h>

#include "base/copy.h"
#include "image/save.h"
#include "image/unpack.h"

/* In the draft, while a layer is applied. */
#define LINKS "links"

struct saver {
    struct saved_layer layer;
    int base;
    struct copy_options options;
    struct cursor to;   /* the tag of a level says whether that directory is new */
    struct buffer path; /* in the image, of the name in hand; empty for the root */
};

static void saver_free(struct saver *saver) {
    free(saver->layer.place);
    strings_free(&saver->layer.covered);
    strings_free(&saver->layer.made);
    cursor_reset(&saver->to);
    buffer_free(&saver->path);
}

static bool is_opaque(int directory, const char *name) {
    AUTO_FREE char *path = path_join(fd_path(directory).text, name);
    char value = 0;
    return lgetxattr(path, "user.overlay.opaque", &value, 1) == 1 && value == 'y';
}

static bool is_supplied(const struct saver *saver, int from, const char *name) {
    AUTO_CLOSE int ours = open_regular(saver->layer.supplied, saver->path.data + 1);
    AUTO_CLOSE int theirs = ours < 0 ? ours : open_regular(from, name);
    return theirs >= 0 && same_contents(ours, theirs) == 1;
}

/* It is there already, unless a directory above it has been replaced. */
static int keep_original(const struct saver *saver, int to, const char *name) {
    AUTO_FREE char *above = xstrdup(saver->path.data);
    struct stat status;
    path_to_parent(above);
    AUTO_CLOSE int from = open_beneath(saver->base, above[1] ? above + 1 : ".", O_PATH | O_DIRECTORY);
    if (fstatat(to, name, &status, AT_SYMLINK_NOFOLLOW) == 0 ||
        fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    return copy_tree(from, name, to, name, &saver->options);
}

static int apply(struct saver *saver, int from, const char *name) {
    int to = cursor_fd(&saver->to);
    struct stat status;
    TRY(sys(fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW)));
    if (strings_contain(&saver->layer.covered, saver->path.data) ||
        (S_ISREG(status.st_mode) && saver->layer.supplied >= 0 && is_supplied(saver, from, name)))
        return keep_original(saver, to, name);
    bool merges = S_ISDIR(status.st_mode) && is_directory(to, name) && !is_opaque(from, name);
    if (!merges)
        TRY(tree_remove(to, name));
    /* A whiteout is a device, which copy_tree() leaves out. */
    if (!S_ISDIR(status.st_mode))
        return copy_tree(from, name, to, name, &saver->options);
    if (!merges)
        TRY(sys(mkdirat(to, name, 0700)));
    return cursor_down(&saver->to, name, !merges) ?: TREE_DESCEND;
}

static void drop_name(struct saver *saver, const char *name) {
    buffer_truncate(&saver->path, saver->path.size - strlen(name) - 1);
}

static int visit(void *context, int from, const char *name) {
    struct saver *saver = context;
    buffer_addf(&saver->path, "/%s", name);
    int step = buffer_status(&saver->path) ?: apply(saver, from, name);
    if (step == TREE_NEXT)
        drop_name(saver, name);
    return step;
}

static bool leads_to_any(const char *directory, const struct strings *paths) {
    FOR_EACH(path, paths)
        if (path_below(*path, directory))
            return true;
    return false;
}

static int take_attributes(const struct saver *saver, struct spot from, struct spot to, mode_t added) {
    struct stat status;
    TRY(sys(fstatat(from.directory, from.name, &status, AT_SYMLINK_NOFOLLOW)));
    status.st_mode |= added;
    return S_ISDIR(status.st_mode) ? copy_attributes(to.directory, to.name, &status, &saver->options)
                                   : -ESTALE;
}

static int leave(void *context, int from, const char *name) {
    struct saver *saver = context;
    const char *path = saver->path.data;
    bool may_be_ours = saver->to.items[saver->to.count - 1].tag &&
                       (leads_to_any(path, &saver->layer.covered) || leads_to_any(path, &saver->layer.made));
    TRY(cursor_up(&saver->to));
    int to = cursor_fd(&saver->to);
    if (!may_be_ours || unlinkat(to, name, AT_REMOVEDIR) < 0)
        TRY(take_attributes(saver, (struct spot){from, name}, (struct spot){to, name}, 0));
    drop_name(saver, name);
    return 0;
}

static int open_place(const struct saver *saver, int draft) {
    AUTO_FREE char *path = xasprintf(IMAGE_ROOT "%s", saver->layer.place);
    AUTO_CLOSE int directory = fd_dup(draft);
    for (char *rest, *name = strtok_r(path, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        AUTO_CLOSE int parent = fd_take(&directory);
        TRY(parent);
        TRY(saver->layer.is_whole && !*rest ? tree_remove(parent, name) : 0);
        directory = open_or_make_directory(parent, name, 0755);
    }
    return fd_take(&directory);
}

static int save(struct saver *saver, int draft) {
    static const struct tree_visitor visitor = {.visit = visit, .leave = leave};
    bool is_root = streq(saver->layer.place, "/");
    AUTO_CLOSE int links = open_or_make_directory(draft, LINKS, 0700), top = open_place(saver, draft);
    TRY(MIN(links, 0) ?: top);
    saver->options = (struct copy_options){IMAGE_MODE_MASK, .links = links};
    saver->to = cursor_at(top);
    buffer_add_text(&saver->path, is_root ? "" : saver->layer.place);
    TRY(tree_walk(saver->layer.directory, &visitor, saver));
    TRY(take_attributes(saver, (struct spot){saver->layer.directory, "."}, (struct spot){top, "."},
                        is_root ? S_IRUSR | S_IXUSR : 0));
    return tree_remove(draft, LINKS);
}

int image_copy_main(struct helper_job *job, struct error *error) {
    AUTO(saver_free) struct saver saver = {0};
    code_saved_layer(&(struct codec){.in = &job->input}, &saver.layer);
    if (reader_finish(&job->input) < 0 || job->fds.count < 2)
        return refuse(error, "the image-save helper's request is too short");
    saver.base = job->fds.items[1];
    umask(022);
    CHECK(save(&saver, job->fds.items[0]), error, "cannot save '%.300s'",
          saver.path.size ? saver.path.data : saver.layer.place);
    return 0;
}
