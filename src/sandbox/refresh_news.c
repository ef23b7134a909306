#include "sandbox/refresh_news.h"

#include <sys/inotify.h>

#include "changes/origins.h"
#include "changes/stages.h"
#include "plan/placement.h"
#include "sandbox/sandbox.h"

#define MAX_READ (4 * MIB)
#define MAX_EVENTS (4 * MIB)
/* Beyond this many, looking at each path costs more than taking all for changed. */
#define MAX_PATHS 256
#define NAMING (IN_CREATE | IN_DELETE | IN_MOVE)

bool refresh_is_own(const struct sandbox *sandbox, const struct root *root, const char *path) {
    AUTO_FREE char *below = xstrdup(path_below(path, root->path));
    AUTO_CLOSE int layer = refresh_open_layer(sandbox, root);
    for (char *rest = below; rest;) {
        const char *name = strsep(&rest, "/");
        int inner = open_beneath(layer, name, O_PATH | O_DIRECTORY);
        bool is_opaque = inner >= 0 && overlay_mark(layer, name, "user.overlay.opaque", &(char){0}) == 1;
        fd_close(&layer);
        layer = inner;
        if (inner < 0 || is_opaque)
            return inner != -ENOENT;
    }
    return false;
}

static void put_event(struct buffer *events, uint32_t mask, uint32_t cookie, const char *path,
                      const char *source) {
    buffer_put_u32(events, mask);
    buffer_put_u32(events, cookie);
    buffer_put_string(events, path);
    buffer_put_string(events, source ?: "");
}

static bool layer_has_directory(const struct sandbox *sandbox, const struct root *root, const char *path) {
    AUTO_CLOSE int layer = refresh_open_layer(sandbox, root);
    AUTO_CLOSE int directory = open_beneath(layer, path_below(path, root->path), O_PATH | O_DIRECTORY);
    return directory >= 0;
}

/* A directory that the upper layer has too stays where it is, whatever the host does with its own. */
static bool shows_through(const struct sandbox *sandbox, const struct root *root, const char *path,
                          uint32_t mask) {
    return !refresh_is_own(sandbox, root, path) &&
           !(mask & IN_ISDIR && layer_has_directory(sandbox, root, path));
}

/* Unless it holds no file: then it goes with the host's. rmdir() fails once a process has made one there. */
static void remove_leftovers(struct sandbox *sandbox, const struct root *root) {
    struct baselines_update update = {&sandbox->baselines, .tidies = true};
    AUTO_CLOSE int layer = refresh_open_layer(sandbox, root);
    baselines_note_layer(&update, root, layer);
    baselines_free(&update.next);
}

static void tell(struct host_news *news, const struct host_dirs *dirs, const struct host_dir *dir,
                 const struct inotify_event *event, const char *path, const char *source) {
    if (!dir->is_wanted || after_prefix(path_last_name(path), STAGE_PREFIX) ||
        !shows_through(dirs->sandbox, dir->root, path, event->mask))
        return;
    AUTO_FREE char *inside = view_inside(&dirs->sandbox->view, path);
    AUTO_FREE char *from = source ? view_inside(&dirs->sandbox->view, source) : NULL;
    if (news->events.size < MAX_EVENTS)
        put_event(&news->events, event->mask, event->cookie, inside, from);
    else
        news->has_overflowed = true;
}

static void add_path(struct strings *paths, const char *path, bool *is_too_much) {
    if (paths->count >= MAX_PATHS)
        *is_too_much = true;
    else if (!strings_contain(paths, path))
        strings_add(paths, path);
}

static bool is_pair(const struct inotify_event *from, const struct inotify_event *to) {
    return from && to && from->mask & IN_MOVED_FROM && to->mask & IN_MOVED_TO && from->cookie == to->cookie;
}

/* RENAME_EXCHANGE, which a commit uses, reports a departure next to the arrival, although the name stays. */
static bool is_exchange(const struct inotify_event *event, const struct inotify_event *beside,
                        const char *path) {
    return beside && beside->mask & IN_MOVED_TO && event->mask & IN_MOVED_FROM && beside->wd == event->wd &&
           streq(beside->name, event->name) && lstat(path, &(struct stat){0}) == 0;
}

/* A synced file stays in its layer, so the host's edit of it must be carried over: see daemon/sync.h. */
static void note_hidden_edit(struct sandbox *sandbox, const struct root *root, const char *path) {
    struct refresher *refresher = &sandbox->refresher;
    struct stat host;
    if (!refresher->synced_at || refresher->hides_edit || strstr(path, "/" STAGE_PREFIX) ||
        (lstat(path, &host) == 0 && status_time(host.st_ctim) < refresher->synced_at))
        return;
    refresher->hides_edit = root->mode == WORKSPACE_COPY || refresh_is_own(sandbox, root, path);
}

/* The events before and after it may be NULL. */
static void take(struct host_news *news, struct host_dirs *dirs, const struct inotify_event *last,
                 const struct inotify_event *event, const struct inotify_event *next) {
    const struct sandbox *sandbox = dirs->sandbox;
    const struct host_dir *dir = host_dirs_find(dirs, event->wd);
    const struct host_dir *left = is_pair(last, event) ? host_dirs_find(dirs, last->wd) : NULL;
    AUTO_FREE char *path = dir && event->len ? path_join(dir->path, event->name) : NULL;
    AUTO_FREE char *source = left ? path_join(left->path, last->name) : NULL;
    news->has_overflowed |= !!(event->mask & IN_Q_OVERFLOW);
    if (dir && event->mask & IN_IGNORED)
        host_dirs_renew(dirs, dir->root, dir->path, NULL);
    /* What happens to a directory itself is reported by its parent too. */
    if (!path)
        return;
    news->has_names |= !!(event->mask & NAMING);
    news->has_settings |=
        secret_file_named(path) || placeholder_files_find(&sandbox->placeholder_files, path);
    /* A directory's new place comes first, so that it takes the watches over. */
    if (event->mask & IN_ISDIR && event->mask & NAMING && !is_pair(event, next))
        host_dirs_renew(dirs, dir->root, path, source);
    if (event->mask & IN_ISDIR && source)
        host_dirs_renew(dirs, left->root, source, NULL);
    if (!host_dirs_cover(dirs, dir->root, path))
        return;
    note_hidden_edit(dirs->sandbox, dir->root, path);
    if (dir->root->mode == WORKSPACE_COPY) {
        add_path(&news->copied, path, &dirs->missed_copy);
        return;
    }
    if (event->mask & IN_ISDIR && event->mask & (IN_DELETE | IN_MOVED_FROM) &&
        layer_has_directory(sandbox, dir->root, path))
        remove_leftovers(dirs->sandbox, dir->root);
    if (event->mask & NAMING)
        add_path(&news->names, path, &dirs->missed_overlay);
    /* An overlay reads a file's bytes from the host's, but keeps a mode of its own. A guest keeps both. */
    news->must_forget |= event->mask & (IN_ATTRIB | IN_ISDIR) || sandbox->in.backend->kind == SANDBOX_MICROVM;
    if (!is_exchange(event, last, path) && !is_exchange(event, next, path))
        tell(news, dirs, dir, event, path, source);
}

/* Few programs act on IN_Q_OVERFLOW, so they are told of each name that has changed lately as well. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by BASELINES_MAX_DEPTH
static void tell_recent(struct host_news *news, const struct host_dirs *dirs, const struct host_dir *dir,
                        int64_t since) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int directory = open_canonical(dir->path, O_PATH | O_DIRECTORY);
    directory_list(directory, &names);
    FOR_EACH(name, &names) {
        AUTO_FREE char *path = path_join(dir->path, *name);
        struct stat status;
        if (fstatat(directory, *name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            manifest_started_before(&(struct manifest){.started = since}, status_time(status.st_ctim)) &&
            host_dirs_cover(dirs, dir->root, path))
            tell(news, dirs, dir,
                 &(struct inotify_event){.mask = S_ISDIR(status.st_mode) ? IN_ATTRIB | IN_ISDIR : IN_MODIFY},
                 path, NULL);
    }
    fd_close(&directory);
    for (const struct host_dir *child = dir->children; child; child = child->next)
        if (child->is_wanted && child->wd)
            tell_recent(news, dirs, child, since);
}

static void make_up_for_overflow(struct host_news *news, struct host_dirs *dirs, int64_t since) {
    /* Room for what follows, which covers what is dropped here. */
    if (news->events.size >= MAX_EVENTS)
        buffer_free(&news->events);
    for (const struct host_dir *top = dirs->tops; top; top = top->next) {
        host_dirs_renew(dirs, top->root, top->path, NULL);
        if (top->root->mode == WORKSPACE_OVERLAY)
            remove_leftovers(dirs->sandbox, top->root);
        if (top->is_wanted)
            tell_recent(news, dirs, top, since);
    }
    put_event(&news->events, IN_Q_OVERFLOW, 0, "/", NULL);
    dirs->missed_overlay = dirs->missed_copy = true;
    news->has_overflowed = false;
}

void host_news_read(struct host_news *news, struct host_dirs *dirs, int64_t since) {
    AUTO(buffer_free) struct buffer queue = {0};
    char *room;
    for (ssize_t size; queue.size < MAX_READ && (room = buffer_reserve(&queue, 16 * KIB)) &&
                       (size = read(dirs->inotify, room, 16 * KIB)) > 0;)
        buffer_commit(&queue, size);
    const struct inotify_event *last = NULL, *next = queue.size ? (void *)queue.data : NULL;
    while (next) {
        const struct inotify_event *event = next;
        const char *end = event->name + event->len;
        next = end < queue.data + queue.size ? (const void *)end : NULL;
        take(news, dirs, last, event, next);
        last = event;
    }
    if (news->has_overflowed)
        make_up_for_overflow(news, dirs, since);
}

void host_news_free(struct host_news *news) {
    strings_free(&news->names);
    strings_free(&news->copied);
    buffer_free(&news->events);
    *news = (struct host_news){0};
}
