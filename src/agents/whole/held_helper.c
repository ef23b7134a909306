/* The role "agent-held". It compares a directory of settings with the host's, and stages what differs. */
#include <fnmatch.h>

#include "agents/whole/profile.h"
#include "agents/whole/state.h"
#include "base/copy.h"
#include "base/overlay.h"

#define MAX_DEPTH 64
#define MAX_CHANGES 100000

struct comparer {
    char *top;
    struct strings hidden, without, changed;
    int stage;
};

static bool differs(struct spot ours, const struct stat *mine, struct spot host, const struct stat *theirs) {
    if ((mine->st_mode ^ theirs->st_mode) & S_IFMT)
        return true;
    if (S_ISLNK(mine->st_mode)) {
        AUTO_FREE char *a = NULL, *b = NULL;
        return read_link(ours.directory, ours.name, &a) < 0 || read_link(host.directory, host.name, &b) < 0 ||
               !streq(a, b);
    }
    if (!S_ISREG(mine->st_mode))
        return false;
    AUTO_CLOSE int a = open_regular(ours.directory, ours.name), b = open_regular(host.directory, host.name);
    return (mine->st_mode ^ theirs->st_mode) & S_IXUSR || same_contents(a, b) != 1;
}

static int stage(struct comparer *comparer, struct spot ours, mode_t mode, const char *path) {
    AUTO_FREE char *above = xstrdup(path);
    if (comparer->changed.count == MAX_CHANGES)
        return -E2BIG;
    strings_add(&comparer->changed, path);
    if (!mode)
        return 0;
    if (!S_ISDIR(mode))
        path_to_parent(above);
    AUTO_CLOSE int parent = open_or_make_path(comparer->stage, above, NULL);
    if (parent < 0 || S_ISDIR(mode))
        return MIN(parent, 0);
    AUTO_CLOSE int links = open_or_make_directory(comparer->stage, ".links", 0700);
    return copy_tree(ours.directory, ours.name, parent, path_last_name(path),
                     &(struct copy_options){0755, .links = links});
}

static bool is_left_out(const struct comparer *comparer, const char *path) {
    FOR_EACH(pattern, &comparer->without)
        if (fnmatch(*pattern, path_below(path, comparer->top), 0) == 0)
            return true;
    return path_below_any(path, &comparer->hidden);
}

/* With `is_whole`, what the sandbox's directory lacks has been removed. An upper layer says so by a whiteout.
 */
// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static int compare(struct comparer *comparer, struct spot ours, struct spot host, const char *path,
                   bool is_whole, int64_t started, unsigned depth) {
    AUTO(strings_free) struct strings names = {0};
    struct stat mine = {0}, theirs = {0};
    char opaque = 0;
    if (is_left_out(comparer, path))
        return 0;
    fstatat(ours.directory, ours.name, &mine, AT_SYMLINK_NOFOLLOW);
    fstatat(host.directory, host.name, &theirs, AT_SYMLINK_NOFOLLOW);
    if (!S_ISREG(mine.st_mode) && !S_ISDIR(mine.st_mode) && !S_ISLNK(mine.st_mode))
        mine.st_mode = 0;
    /* A copy does not follow the host, so it lacks what the host has made or changed since. A file keeps its
     * time when its directory is renamed. */
    bool is_untouched = mine.st_mode ? status_time(mine.st_ctim) < started && !S_ISDIR(mine.st_mode) &&
                                           is_whole && host.directory >= 0
                                     : !S_ISDIR(theirs.st_mode) && status_time(theirs.st_ctim) >= started;
    if (is_untouched)
        return 0;
    size_t before = comparer->changed.count;
    AUTO_CLOSE int inner = open_beneath(ours.directory, ours.name, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int outer = open_beneath(host.directory, host.name, O_PATH | O_DIRECTORY);
    overlay_mark(ours.directory, ours.name, "user.overlay.opaque", &opaque);
    is_whole |= opaque == 'y' || inner < 0;
    if (inner >= 0)
        TRY(depth < MAX_DEPTH ? directory_list(inner, &names) : -ELOOP);
    if (outer >= 0 && is_whole)
        TRY(depth < MAX_DEPTH ? directory_list(outer, &names) : -ELOOP);
    strings_sort(&names);
    FOR_EACH(name, &names) {
        AUTO_FREE char *below = path_join(path, *name);
        if (name == names.items || !streq(*name, name[-1]))
            TRY(compare(comparer, (struct spot){inner, *name}, (struct spot){outer, *name}, below, is_whole,
                        started, depth + 1));
    }
    /* A client makes its empty directories by itself. */
    bool is_idle = !(mine.st_mode && theirs.st_mode) && S_ISDIR(mine.st_mode ?: theirs.st_mode) &&
                   comparer->changed.count == before;
    return !is_idle && differs(ours, &mine, host, &theirs) ? stage(comparer, ours, mine.st_mode, path) : 0;
}

/* It is handed the stage, the sandbox's directory and the host's. The process ends soon, and frees nothing.
 */
int held_find_main(struct helper_job *job, struct error *error) {
    static struct comparer comparer;
    struct reader *in = &job->input;
    AUTO_FREE char *name = read_string(in);
    comparer.top = read_string(in);
    bool is_layer = read_u8(in);
    int64_t started = (int64_t)read_u64(in);
    read_strings(in, &comparer.hidden);
    read_strings(in, &comparer.without);
    CHECK(job->fds.count == 3 ? reader_finish(in) : -EBADMSG, error, "cannot read the request");
    comparer.stage = job->fds.items[0];
    CHECK(compare(&comparer, (struct spot){job->fds.items[1], name}, (struct spot){job->fds.items[2], "."},
                  comparer.top, !is_layer, started, 0),
          error, "cannot compare them with the host's");
    buffer_put_strings(&job->answer, &comparer.changed);
    return 0;
}
