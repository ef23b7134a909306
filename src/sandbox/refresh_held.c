/* A file that some process has open, maps or runs stays in the overlay's cache, as does its working
 * directory. Every other process then finds the old one there too, even if the host has replaced it. */
#include <ctype.h>

#include "backend/gvisor/gvisor.h"
#include "base/cursor.h"
#include "plan/placement.h"
#include "sandbox/freeze.h"

#define MAX_HELD 100000

static bool is_cached(const struct view_entry *cover) {
    return cover &&
           (cover->kind == VIEW_RO_OVERLAY || (cover->root && cover->root->mode == WORKSPACE_OVERLAY));
}

/* Adds where a link in /proc leads, and the directories above that. */
static void add_link(const struct sandbox *sandbox, int directory, const char *name, struct strings *held) {
    AUTO_FREE char *link = NULL;
    if (held->count >= MAX_HELD || read_link(directory, name, &link) < 0 || *link != '/')
        return;
    bool is_gofers = sandbox->in.backend->kind == SANDBOX_GVISOR && after_prefix(link, GOFER_ROOT "/");
    AUTO_FREE char *path = view_on_host(&sandbox->view, link + (is_gofers ? strlen(GOFER_ROOT) : 0));
    const struct view_entry *cover = path ? view_cover(&sandbox->view, path) : NULL;
    for (; is_cached(cover) && !streq(path, cover->path); path_to_parent(path))
        strings_add(held, path);
}

static void add_process(const struct sandbox *sandbox, const char *pid, struct strings *held) {
    static const char *const tables[] = {"fd", "map_files"};
    AUTO_CLOSE int process = open_at(sandbox->jail.proc, pid, O_PATH | O_DIRECTORY);
    add_link(sandbox, process, "cwd", held);
    FOR_TABLE(name, tables) {
        AUTO(strings_free) struct strings links = {0};
        AUTO_CLOSE int table = open_at(process, *name, O_PATH | O_DIRECTORY);
        directory_list(table, &links);
        FOR_EACH(link, &links)
            add_link(sandbox, table, *link, held);
    }
}

struct statx refresh_look_at(int top, const char *path) {
    AUTO_CLOSE int file = open_beneath(top, path, O_PATH | O_NOFOLLOW);
    struct statx status = {0};
    BEST_EFFORT(statx(file, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status));
    return status;
}

bool refresh_is_same(const struct statx *shown, const struct statx *real) {
    return (shown->stx_mode & S_IFMT) == (real->stx_mode & S_IFMT) &&
           statx_birth(shown) == statx_birth(real) &&
           (S_ISDIR(shown->stx_mode) || (uint32_t)shown->stx_ino == (uint32_t)real->stx_ino);
}

/* One path, in each of the places that have it. */
struct held {
    const char *path, *below; /* as a command names it, and from the top of its overlay */
    int host, layer, middle;  /* those tops; a read-only overlay has only the first */
};

static bool is_stale(const struct sandbox *sandbox, const struct held *held, int64_t last_refresh) {
    struct statx shown = refresh_look_at(sandbox->jail.root, held->path + 1),
                 host = refresh_look_at(held->host, held->below);
    struct statx middle = refresh_look_at(held->middle, held->below);
    mode_t own = refresh_look_at(held->layer, held->below).stx_mode ?: S_ISDIR(middle.stx_mode) ? S_IFDIR : 0;
    /* A directory of several layers shows only the highest one's attributes. */
    if (own || !shown.stx_mode)
        return S_ISDIR(own) && S_ISDIR(host.stx_mode) && statx_birth(&host) >= last_refresh;
    return !refresh_is_same(&shown, S_ISREG(middle.stx_mode) ? &middle : &host);
}

/* Unlinking a name through the overlay is the one way to drop it from the cache while it is in use. The
 * whiteout that this leaves is then taken out of the layer. The sandbox must stand still. */
static int evict(const struct sandbox *sandbox, const struct held *held) {
    const char *name = path_last_name(held->path);
    AUTO_FREE char *above = xasprintf("./%.*s", (int)(strlen(held->below) - strlen(name)), held->below);
    AUTO_FREE char *parent = xasprintf("%.*s", (int)(name - held->path), held->path);
    AUTO_CLOSE int shown = open_beneath(sandbox->jail.root, parent + 1, O_PATH | O_DIRECTORY);
    if (refresh_look_at(held->layer, held->below).stx_mode)
        return 0;
    /* The layer would be left with a directory that the host has removed. */
    TRY(S_ISDIR(refresh_look_at(held->host, above).stx_mode) ? sys(unlinkat(shown, name, 0)) : -ENOENT);
    AUTO_CLOSE int layer = open_beneath(held->layer, above, O_PATH | O_DIRECTORY);
    return S_ISCHR(refresh_look_at(layer, name).stx_mode) ? sys(unlinkat(layer, name, 0)) : -ESTALE;
}

static void refresh_one(struct sandbox *sandbox, const char *path, int64_t last_refresh) {
    const struct view_entry *cover = view_cover(&sandbox->view, path);
    const struct root *root = cover->root;
    AUTO_CLOSE int host = root ? fd_dup(root->fd) : open_canonical(cover->path, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int layer = root ? refresh_open_layer(sandbox, root) : -EROFS;
    AUTO_CLOSE int middle = root ? refresh_open_middle(sandbox, root) : -EROFS;
    AUTO_FREE char *inside = view_inside(&sandbox->view, path);
    const struct held held = {inside, path_below(path, cover->path), host, layer, middle};
    struct error ignored;
    if (!is_stale(sandbox, &held, last_refresh))
        return;
    bool can_evict = root && !S_ISDIR(refresh_look_at(sandbox->jail.root, inside + 1).stx_mode) &&
                     (sandbox->is_frozen || sandbox_freeze(sandbox, &ignored) == 0);
    if (!can_evict || evict(sandbox, &held) < 0)
        events_add(
            &sandbox->events, EVENT_FILESYSTEM, false,
            "end that process, and the next command sees the host's",
            "the host has replaced or removed %s, but a process in the sandbox keeps the old one in view",
            path);
}

void refresh_held_files(struct sandbox *sandbox, int64_t last_refresh) {
    AUTO(strings_free) struct strings pids = {0}, held = {0};
    directory_list(sandbox->jail.proc, &pids);
    FOR_EACH(pid, &pids)
        if (isdigit(**pid))
            add_process(sandbox, *pid, &held);
    strings_sort(&held);
    for (size_t i = 0; i < held.count && !sandbox->fault; i++)
        if (!i || !streq(held.items[i], held.items[i - 1]))
            refresh_one(sandbox, held.items[i], last_refresh);
    /* A process that woke itself may have cached a whiteout. */
    if (sandbox->is_frozen)
        jail_forget_lookups(&sandbox->jail);
    sandbox_thaw(sandbox);
}
