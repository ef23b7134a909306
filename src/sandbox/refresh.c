#include "sandbox/refresh.h"

#include "changes/git_index.h"
#include "changes/open_files.h"
#include "changes/origins.h"
#include "changes/synced.h"
#include "policy/git_layout.h"
#include "sandbox/freeze.h"
#include "sandbox/output_file.h"
#include "sandbox/project_secrets.h"

/* 0 for a command that is not known. */
static int64_t start_of(const struct sandbox *sandbox, uint64_t command) {
    const struct refresher *refresher = &sandbox->refresher;
    if (sandbox->in.policy->agent.is_running)
        return refresher->tool_started ?: clock_read(CLOCK_REALTIME);
    for (size_t i = refresher->starts.count; i--;)
        if (refresher->starts.items[i].id <= command)
            return refresher->starts.items[i].time;
    return 0;
}

int refresh_open_layer(const struct sandbox *sandbox, const struct root *root) {
    return open_beneath(sandbox->in.group->scratch.fd, root_layer_name(root - sandbox->roots.items).text,
                        O_PATH | O_DIRECTORY);
}

int refresh_open_middle(const struct sandbox *sandbox, const struct root *root) {
    return open_beneath(sandbox->in.group->scratch.fd,
                        placeholder_files_layer_name(root - sandbox->roots.items).text, O_PATH | O_DIRECTORY);
}

bool refresh_judge_event(const struct sandbox *sandbox, struct file_event *event) {
    event->command_started = start_of(sandbox, event->command);
    if (event->kind != FILE_EVENT_WRITE || !*event->path)
        return true;
    const struct root *root = root_of(&sandbox->roots, event->path);
    AUTO_CLOSE int file =
        root ? open_beneath(root->fd, path_below(event->path, root->path), O_PATH | O_NOFOLLOW) : -ENOENT;
    struct stat host;
    if (file < 0 || fstat(file, &host) < 0)
        return false;
    /* It matters if this writer is the first to find the host's edit, or is too old to know of it. Some file
     * systems keep only seconds, and a file server's clock may be behind. */
    int64_t changed = status_time(host.st_ctim);
    return event->changed == changed || event->command_started <= changed + SECOND || is_on_file_server(file);
}

static void note_layers(struct sandbox *sandbox, struct baselines_update *update) {
    FOR_EACH(root, &sandbox->roots) {
        AUTO_CLOSE int layer = root->mode == WORKSPACE_OVERLAY ? refresh_open_layer(sandbox, root) : -EBADF;
        if (root->mode == WORKSPACE_OVERLAY)
            baselines_note_layer(update, root, layer);
    }
}

void refresh_note_layers(struct sandbox *sandbox) {
    struct baselines_update update = {&sandbox->baselines};
    note_layers(sandbox, &update);
    FOR_EACH(known, &sandbox->baselines) {
        const struct root *root = root_of(&sandbox->roots, known->path);
        if (root && root->mode == WORKSPACE_COPY)
            baselines_note(&update, known->path, known->below != INT64_MAX);
    }
    baselines_finish(&update);
}

/* `git diff` rewrites the index with fresh file times. That version would hide whatever the host stages or
 * commits from then on, so it gives way once the host has another. */
static bool index_gives_way(const struct sandbox *sandbox, int directory, const char *path) {
    const struct baseline *known = baselines_find(&sandbox->baselines, path);
    int64_t since = known ? known->since : sandbox->baselines.rest;
    AUTO_CLOSE int ours = open_regular(directory, path_last_name(path));
    struct stat host;
    if (ours < 0 || sandbox->refresher.is_busy || lstat(path, &host) < 0 ||
        status_time(host.st_ctim) < MAX(since, sandbox->started) ||
        !scan_index_is_base(sandbox->git_index, since) ||
        overlay_mark(directory, ".", "user.overlay.opaque", &(char){0}) != 0)
        return false;
    uint64_t digest = git_index_digest(ours);
    return digest && digest == git_index_digest(sandbox->git_index);
}

/* True if it has gone from an upper layer, or may be overwritten in a copy. */
static bool drop_refreshed_index(const struct sandbox *sandbox, const char *path) {
    const struct root *root = root_of(&sandbox->roots, path);
    if (!root || root->mode == WORKSPACE_DIRECT)
        return false;
    const char *name = path_last_name(path), *below = path_below(path, root->path);
    AUTO_FREE char *above = xasprintf("./%.*s", (int)(name - below), below);
    AUTO_CLOSE int layer = refresh_open_layer(sandbox, root);
    AUTO_CLOSE int directory = open_beneath(layer, above, O_PATH | O_DIRECTORY);
    return index_gives_way(sandbox, directory, path) &&
           (root->mode == WORKSPACE_COPY || unlinkat(directory, name, 0) == 0);
}

/* `now` precedes all that is read from the host, so an edit is either seen or later than it. */
static int catch_up(struct sandbox *sandbox, int64_t *now, struct error *error) {
    const struct scratch *scratch = &sandbox->in.group->scratch;
    AUTO(strings_free) struct strings hidden = {0};
    struct baselines_update update = {&sandbox->baselines, .tidies = !sandbox->refresher.is_busy,
                                      .file_events = &sandbox->file_events, .hidden = &hidden};
    AUTO_FREE char *index = sandbox->in.may_commit ? git_index_path(sandbox->roots.items[0].path) : NULL;
    int result = 0;
    CHECK(scratch_stamp(scratch, clock_read(CLOCK_REALTIME), now), error, "cannot write in %s",
          scratch->path);
    TRY(project_secrets_refresh(sandbox, error));
    /* A synced file that left its layer would count as removed. */
    AUTO(manifest_free) struct manifest synced = {0};
    CHECK(synced_load(scratch->fd, &synced), error, "cannot read what has been synced");
    update.synced = &synced;
    const char *expendable =
        index && manifest_find(&synced, index, NULL) == NO_ENTRY && drop_refreshed_index(sandbox, index)
            ? index
            : "";
    note_layers(sandbox, &update);
    FOR_EACH(root, &sandbox->roots)
        if (root->mode == WORKSPACE_COPY)
            result = refresh_copy(sandbox, root, expendable, NULL, &update, error) ?: result;
    baselines_finish(&update);
    if (hidden.count)
        events_add(&sandbox->events, EVENT_FILESYSTEM, false, "a new sandbox sees the host's",
                   "the host has changed %s%s, but the sandbox goes on with its own version", hidden.items[0],
                   hidden.count > 1 ? short_format(" and %zu more", hidden.count - 1).text : "");
    if (result < 0) {
        error_prefix(error, "cannot bring the sandbox's copy up to date");
        return result;
    }
    CHECK(jail_forget_lookups(&sandbox->jail), error,
          "cannot make the sandbox's overlays look at the host again");
    if (index && !baselines_find(&sandbox->baselines, index)) {
        fd_close(&sandbox->git_index);
        sandbox->git_index = scan_open_git_index(&sandbox->roots);
    }
    return 0;
}

int sandbox_refresh(struct sandbox *sandbox, struct error *error) {
    struct refresher *refresher = &sandbox->refresher;
    struct baselines *baselines = &sandbox->baselines;
    int64_t now, last = MAX(baselines->refreshed, sandbox->started);
    uint32_t oldest;
    /* First, so that all is in the layers that was written by processes which have gone. */
    TRY(sandbox_ask_refresh(sandbox, &refresher->is_busy, &oldest, error));
    if (!refresher->is_busy)
        output_file_tidy(sandbox);
    TRY(catch_up(sandbox, &now, error));
    if (refresher->is_busy) {
        refresh_held_files(sandbox, last);
        /* Meanwhile the guest may have cached what the overlays had yet to forget. */
        if (sandbox->in.backend->kind == SANDBOX_MICROVM)
            TRY(sandbox_ask_refresh(sandbox, &(bool){0}, &(uint32_t){0}, error));
    } else {
        free(TAKE(refresher->starts.items));
        refresher->starts.count = 0;
    }
    /* A process may yet write back what it read long ago. */
    int64_t rest = refresher->is_busy ? start_of(sandbox, oldest) : now;
    baselines->rest = MAX(baselines->rest, MIN(rest, now));
    baselines->refreshed = now;
    *LIST_ADD(&refresher->starts) = (struct command_start){sandbox->last_id + 1, now};
    return 0;
}

void refresher_free(struct refresher *refresher) {
    FOR_EACH(source, &refresher->sources)
        free(source->path);
    free(refresher->sources.items);
    free(refresher->starts.items);
    strings_free(&refresher->outputs);
    strings_free(&refresher->guarded);
    strings_free(&refresher->older);
    follower_free(refresher->follower);
    *refresher = (struct refresher){0};
}
