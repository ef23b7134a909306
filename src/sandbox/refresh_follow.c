/* Keeps a sandbox in step with the host while its processes run. Each pass reads the host's events, hides the
 * new secrets, lets the sandbox see the rest, and only then wakes its watchers. It leaves the baselines'
 * times alone: a running process may yet write back what it read before, and that must stay a conflict. */
#include <signal.h>

#include "base/process.h"
#include "base/text.h"
#include "changes/origins.h"
#include "sandbox/freeze.h"
#include "sandbox/project_secrets.h"
#include "sandbox/refresh_news.h"

/* How often we look for directories that the sandbox has come to use. */
#define SEARCH_PERIOD (300 * MILLISECOND)
/* A search that finds nothing may take one part in this many of the time. */
#define SEARCH_SHARE 650
/* The same for a pass that an event has caused, and for one that must take everything for changed. */
#define PASS_SHARE 4
#define BLIND_SHARE 20
/* A save is several calls in a row. */
#define SETTLING (5 * MILLISECOND)
/* A name that is in use just as the cache is dropped stays in it, so a pass tries again. */
#define RETRY_PAUSE (15 * MILLISECOND)
#define MAX_TRIES 4
#define RECHECK_PERIOD (5 * SECOND)
/* How long a new and empty file of settings is taken to be still on its way. */
#define WRITING_TIME (100 * MILLISECOND)
#define MAX_ASKED 4096

struct follower {
    struct sandbox *sandbox;
    struct watch search, events;
    bool search_is_due, pass_is_due;
    uint32_t last_id;      /* the sandbox's, when it last had a command that was new to us */
    uint32_t busy_id;      /* the same, when another kernel last said that it has processes */
    struct host_dirs dirs; /* open from the first search that finds a process until one finds none */
    struct host_news news;
    int64_t read_at;  /* as a change time */
    int64_t earliest; /* for the next pass */
    unsigned tries;
    /* What was still stale after the last try, or is not known by name, is looked at again. */
    struct strings stubborn;
    int64_t recheck;
    bool repeats;
    struct strings asked; /* by init, up to its request number `request` */
    uint32_t request, answered;
};

static void search_falls_due(void *owner) {
    struct follower *follower = owner;
    follower->search_is_due = true;
}

static void events_are_ready(void *owner) {
    struct follower *follower = owner;
    follower->pass_is_due |= !follower->events.revents;
    if (follower->events.revents)
        follower->events.deadline = MAX(clock_now() + SETTLING, follower->earliest);
    follower->events.events = 0;
}

static struct follower *follower_of(struct sandbox *sandbox) {
    struct follower *follower = sandbox->refresher.follower;
    if (follower)
        return follower;
    follower = sandbox->refresher.follower = xcalloc(1, sizeof *follower);
    *follower = (struct follower){sandbox,
                                  {.ready = search_falls_due, .owner = follower},
                                  {.ready = events_are_ready, .owner = follower}};
    loop_add(sandbox->in.loop, &follower->search);
    loop_add(sandbox->in.loop, &follower->events);
    return follower;
}

/* A sandbox without processes costs nothing: its next command starts with sandbox_refresh(). */
static void rest(struct follower *follower) {
    if (follower->dirs.sandbox)
        host_dirs_close(&follower->dirs);
    host_news_free(&follower->news);
    strings_free(&follower->stubborn);
    strings_free(&follower->asked);
    follower->search.deadline = follower->events.deadline = 0;
    follower->events.events = 0;
    follower->tries = 0;
}

void follower_free(struct follower *follower) {
    if (!follower)
        return;
    rest(follower);
    loop_remove(follower->sandbox->in.loop, &follower->search);
    loop_remove(follower->sandbox->in.loop, &follower->events);
    free(follower);
}

int follower_take_request(struct sandbox *sandbox, uint32_t request, const char *path) {
    struct follower *follower = follower_of(sandbox);
    if (follower->asked.count < MAX_ASKED)
        strings_add(&follower->asked, path);
    follower->request = request;
    follower->pass_is_due = true;
    /* The caller cannot be stopped until it has its answer. */
    return sandbox->is_frozen ? link_send(sandbox->link, FRAME_HOST_EVENTS, request, NULL, NULL) : 0;
}

bool refresh_is_named(const struct strings *only, const char *path) {
    FOR_EACH(named, only)
        if (path_below(path, *named) || path_below(*named, path))
            return true;
    return false;
}

static bool has_processes(struct follower *follower) {
    struct sandbox *sandbox = follower->sandbox;
    bool is_busy = sandbox->execs;
    if (is_busy || !sandbox->in.backend->is_bridged)
        return is_busy || !proc_usage_is_empty(&(struct probes){.proc = sandbox->jail.proc});
    /* Asking another kernel drops its caches. */
    if (follower->busy_id == sandbox->last_id && !follower->pass_is_due)
        return true;
    sandbox_ask_refresh(sandbox, &is_busy, &(uint32_t){0}, &(struct error){0});
    follower->busy_id = is_busy ? sandbox->last_id : 0;
    return is_busy;
}

/* No mask can be added to a jail that runs. An open sandbox gets a new jail before its next command. */
static int end_processes(struct sandbox *sandbox, const char *why, const char *what) {
    sandbox_signal(sandbox, NULL, SIGKILL);
    events_add(&sandbox->events, EVENT_FILESYSTEM, false, "start them again",
               "the sandbox's processes were ended, %s%s", why, what);
    return -ECANCELED;
}

static int end_for_mask(struct sandbox *sandbox, const char *path) {
    /* When init exits, the masks go with its mount namespace, and no process is left to end. From then on
     * /proc/PID/mounts fails with EINVAL. */
    AUTO_CLOSE int mounts = open_at(sandbox->jail.proc, "1/mounts", O_RDONLY);
    if (mounts == -EINVAL)
        return -ECANCELED;
    AUTO_FREE char *what = xasprintf("%s on the host", path);
    return end_processes(sandbox, "to mask the new ", what);
}

/* Whether an overlay shows something else at a path than a new lookup would find. */
static bool is_stale(const struct sandbox *sandbox, const char *path) {
    const struct root *root = root_of(&sandbox->roots, path);
    if (!root || root->mode != WORKSPACE_OVERLAY || refresh_is_own(sandbox, root, path))
        return false;
    const char *below = path_below(path, root->path);
    AUTO_CLOSE int layer = refresh_open_layer(sandbox, root), middle = refresh_open_middle(sandbox, root);
    struct statx due = refresh_look_at(middle, below);
    if (S_ISDIR(due.stx_mode) || refresh_look_at(layer, below).stx_mode)
        return false;
    due = S_ISCHR(due.stx_mode) ? (struct statx){0} : due.stx_mode ? due : refresh_look_at(root->fd, below);
    struct statx shown = refresh_look_at(root->overlay, below);
    return !refresh_is_same(&shown, &due);
}

static bool any_is_stale(const struct sandbox *sandbox, const struct strings *paths) {
    FOR_EACH(path, paths)
        if (is_stale(sandbox, *path))
            return true;
    return false;
}

const char *refresh_find_uncovered(const struct sandbox *sandbox) {
    FOR_EACH(file, &sandbox->placeholder_files) {
        const struct root *root = file->values.count ? root_of(&sandbox->roots, file->path) : NULL;
        if (!root || !is_stale(sandbox, file->path))
            continue;
        struct statx shown = refresh_look_at(root->overlay, path_below(file->path, root->path));
        struct statx host = refresh_look_at(root->fd, path_below(file->path, root->path));
        if (host.stx_mode && refresh_is_same(&shown, &host))
            return file->path;
    }
    return NULL;
}

/* Returns 1 if the placeholders have been made anew. */
static int hide_secrets(struct follower *follower, bool is_unnamed) {
    struct sandbox *sandbox = follower->sandbox;
    struct placeholder_files *files = &sandbox->placeholder_files;
    struct error error;
    bool is_exposed = false;
    const char *path =
        follower->news.has_names || is_unnamed ? refresh_find_outdated(sandbox, &is_exposed) : NULL;
    if (path && is_exposed)
        return end_for_mask(sandbox, path);
    /* Two edits within one tick of the clock can leave the same status. */
    files->stamp += follower->news.has_settings;
    if (!placeholder_files_are_stale(files))
        return 0;
    /* It fails if the host removes a file just then. */
    if (project_secrets_refresh(sandbox, &error) < 0)
        return follower->tries < MAX_TRIES ? -EAGAIN : end_processes(sandbox, "since ", error.text);
    return 1;
}

/* Only the top of an overlay has whiteouts, behind which a file's secrets are safe while it is written. */
static bool awaits_contents(const struct sandbox *sandbox) {
    int64_t now = clock_read(CLOCK_REALTIME);
    FOR_EACH(file, &sandbox->placeholder_files)
        if (file->is_layered && !file->real.size && file->changed <= now &&
            file->changed > now - WRITING_TIME)
            return true;
    return false;
}

/* A directory that is in use keeps the layers that it was looked up with, and so may show the host's file in
 * place of new placeholders. Nothing runs until that has been ruled out. */
static int forget(struct follower *follower) {
    struct sandbox *sandbox = follower->sandbox;
    int64_t now = clock_read(CLOCK_REALTIME_COARSE);
    bool is_bridged = sandbox->in.backend->is_bridged, is_delicate = false;
    struct error error;
    FOR_EACH(file, &sandbox->placeholder_files)
        is_delicate = is_delicate || (file->values.count && is_stale(sandbox, file->path));
    if (is_delicate && sandbox_freeze(sandbox, &error) < 0)
        return end_processes(sandbox, "since ", error.text);
    if (is_bridged)
        sandbox_ask_refresh(sandbox, &(bool){0}, &(uint32_t){0}, &error);
    refresh_note_layers(sandbox);
    int result = jail_forget_lookups(&sandbox->jail);
    if (result < 0)
        events_add(&sandbox->events, EVENT_FILESYSTEM, false, NULL,
                   "cannot make the sandbox's overlays look at the host again: %s", strerror(-result));
    const char *uncovered = refresh_find_uncovered(sandbox);
    result = uncovered ? end_for_mask(sandbox, uncovered) : 0;
    if (result == 0)
        refresh_held_files(sandbox, follower->dirs.since);
    sandbox_thaw(sandbox);
    /* Meanwhile the guest may have cached what the overlays had yet to forget. */
    if (sandbox->in.backend->kind == SANDBOX_MICROVM)
        sandbox_ask_refresh(sandbox, &(bool){0}, &(uint32_t){0}, &error);
    follower->dirs.since = now;
    return result;
}

/* What it notes of the sandbox's own changes is not kept, since it does not see them all. */
static void update_copies(struct sandbox *sandbox, const struct strings *only) {
    struct baselines_update update = {&sandbox->baselines};
    struct error error;
    FOR_EACH(root, &sandbox->roots)
        if (root->mode == WORKSPACE_COPY && (!only || refresh_is_named(only, root->path)) &&
            refresh_copy(sandbox, root, "", only, &update, &error) < 0)
            events_add(&sandbox->events, EVENT_FILESYSTEM, false, NULL,
                       "the sandbox's copy of %s lacks the host's last change: %s", root->path, error.text);
    baselines_free(&update.next);
}

/* -EAGAIN if the news must wait for another try, and -ECANCELED if the processes have been ended. */
static int catch_up(struct follower *follower) {
    struct sandbox *sandbox = follower->sandbox;
    struct host_news *news = &follower->news;
    struct host_dirs *dirs = &follower->dirs;
    int hidden = hide_secrets(follower, dirs->missed_overlay || dirs->missed_copy || news->must_forget);
    TRY(hidden);
    news->must_forget |= hidden || dirs->missed_overlay;
    if (awaits_contents(sandbox))
        return -EAGAIN;
    bool copies = dirs->missed_copy || news->copied.count;
    if (copies)
        update_copies(sandbox, dirs->missed_copy ? NULL : &news->copied);
    bool forgets = news->must_forget || any_is_stale(sandbox, &news->names) ||
                   (copies && sandbox->in.backend->kind == SANDBOX_MICROVM);
    TRY(forgets ? forget(follower) : 0);
    news->must_forget = false;
    bool is_behind = (forgets && any_is_stale(sandbox, &news->names)) ||
                     (copies && placeholder_files_are_stale(&sandbox->placeholder_files));
    if (is_behind && follower->tries < MAX_TRIES)
        return -EAGAIN;
    if (is_behind)
        FOR_EACH(path, &news->names)
            if (is_stale(sandbox, *path) && !strings_contain(&follower->stubborn, *path))
                strings_add(&follower->stubborn, *path);
    follower->repeats |= dirs->missed_overlay;
    dirs->missed_overlay = dirs->missed_copy = false;
    return 0;
}

/* Returns the processor time that it took, if it found nothing. */
static int64_t search(struct follower *follower) {
    struct sandbox *sandbox = follower->sandbox;
    int64_t begun = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool has_found = host_dirs_discover(&follower->dirs);
    /* The search for secrets reaches into directories that the sandbox has yet to look at. */
    follower->news.has_settings |= placeholder_files_are_stale(&sandbox->placeholder_files);
    follower->news.must_forget |= follower->repeats;
    follower->repeats = false;
    if (follower->stubborn.count && clock_now() >= follower->recheck) {
        follower->recheck = clock_now() + RECHECK_PERIOD;
        FOR_EACH(path, &follower->stubborn)
            strings_add(&follower->news.names, *path);
        strings_free(&follower->stubborn);
        follower->tries = MAX_TRIES;
    }
    return has_found ? 0 : clock_read(CLOCK_THREAD_CPUTIME_ID) - begun;
}

static void begin(struct follower *follower) {
    struct sandbox *sandbox = follower->sandbox;
    host_dirs_open(&follower->dirs, sandbox);
    follower->read_at = clock_read(CLOCK_REALTIME_COARSE);
    follower->events.fd = follower->dirs.inotify;
    follower->search_is_due = true;
    project_secrets_guard(sandbox);
}

static void pass(struct follower *follower) {
    struct sandbox *sandbox = follower->sandbox;
    struct host_news *news = &follower->news;
    struct host_dirs *dirs = &follower->dirs;
    if (!dirs->sandbox)
        begin(follower);
    dirs->since = MAX(dirs->since, MAX(sandbox->baselines.refreshed, sandbox->started));
    int64_t read_at = clock_read(CLOCK_REALTIME_COARSE);
    host_news_read(news, dirs, follower->read_at);
    follower->read_at = read_at;
    uint32_t request = follower->request;
    FOR_EACH(path, &follower->asked)
        host_dirs_want(dirs, *path);
    strings_free(&follower->asked);
    int64_t pause = follower->search_is_due ? SEARCH_SHARE * search(follower) : 0;

    bool is_blind = dirs->missed_overlay || dirs->missed_copy;
    bool has_news = is_blind || news->has_names || news->has_settings || news->must_forget ||
                    news->names.count || news->copied.count || news->events.size;
    int64_t cost = -process_time_with_children();
    int result = has_news ? catch_up(follower) : 0;
    if (result == 0 && sandbox->in.policy->agent.is_running) {
        sandbox->refresher.shown_at = read_at;
        refresh_find_tools(sandbox);
        if (has_news)
            refresh_count_as_seen(sandbox, true);
    }
    cost += process_time_with_children();
    int64_t now = clock_now();
    if (follower->search_is_due)
        follower->search.deadline = now + MAX(MAX(pause, SEARCH_PERIOD), is_blind ? BLIND_SHARE * cost : 0);
    follower->earliest = MAX(follower->earliest, now + MIN(PASS_SHARE * cost, SEARCH_PERIOD));
    follower->events.events = result == 0 && dirs->inotify >= 0 ? POLLIN : 0;
    follower->events.deadline = result == -EAGAIN ? now + RETRY_PAUSE : 0;
    follower->tries = result == -EAGAIN ? follower->tries + 1 : 0;
    if (result == -ECANCELED)
        rest(follower);
    if (result < 0)
        return;
    if (sandbox->link && (news->events.size || request != follower->answered))
        link_send(sandbox->link, FRAME_HOST_EVENTS, follower->answered = request, &news->events, NULL);
    host_news_free(news);
}

static bool can_follow(const struct sandbox *sandbox) {
    /* Another kernel's init no longer answers once it is on its way out. */
    bool is_leaving =
        sandbox->in.backend->is_bridged && !sandbox->in.is_open && sandbox->execs && sandbox->execs->ended;
    return sandbox->in.follows_host && sandbox->link && !sandbox->fault && !sandbox->is_frozen &&
           !is_leaving && !sandbox_is_direct(sandbox);
}

void sandbox_step_following(struct sandbox *sandbox) {
    struct follower *follower = can_follow(sandbox) ? follower_of(sandbox) : NULL;
    if (follower && follower->last_id != sandbox->last_id) {
        follower->last_id = sandbox->last_id;
        follower->search.deadline = follower->search.deadline ?: clock_now() + SEARCH_PERIOD;
    }
    if (!follower || !(follower->search_is_due || follower->pass_is_due)) {
        sandbox_step(sandbox);
        return;
    }
    /* Another kernel that is still starting has cached nothing, and could not answer. */
    if (sandbox_is_booting(sandbox))
        follower->search.deadline = clock_now() + SEARCH_PERIOD;
    else if (has_processes(follower))
        pass(follower);
    else
        rest(follower);
    follower->search_is_due = false;
    follower->pass_is_due = follower->asked.count;
}
