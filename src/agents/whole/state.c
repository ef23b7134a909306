#include "agents/whole/state.h"

#include <stdio.h>

#include "agents/whole/profile.h"
#include "base/copy.h"
#include "base/text.h"
#include "plan/agent_view.h"
#include "policy/tables.h"
#include "sandbox/abandoned.h"

#define LOCK_PATIENCE (3 * SECOND)

int settings_read(const char *path, struct buffer *text) {
    AUTO_CLOSE int parent = open_parent_of(path);
    int result = parent < 0 ? parent : read_file(parent, path_last_name(path), text, SETTINGS_MAX_TEXT);
    return result == -ENOENT ? 0 : result;
}

struct settings_text *settings_find(const struct agent_state *state, const char *path) {
    FOR_EACH(file, &state->texts)
        if (streq(file->path, path))
            return file;
    return NULL;
}

static int copy_settings(const struct agent_state *state, const struct placed *placed) {
    AUTO(strings_free) struct strings hollow = {0};
    const struct agent_place *place = placed->place;
    const struct identity *identity = &state->run->group.identity;
    const struct settings_text *file = settings_find(state, place->host.path);
    struct spot to = placed_spot(placed);
    struct stat status;
    FOR_EACH(path, &state->hidden)
        if (path_below(*path, place->host.path))
            strings_add(&hollow, path_below(*path, place->host.path));
    AUTO_CLOSE int links = open_or_make_directory(state->run->group.scratch.fd, "links", 0700);
    struct copy_options options = {0777, OWNER_GIVEN,       identity->host_uid, identity->host_gid,
                                   true, .hollow = &hollow, .links = links};
    TRY(tree_remove(to.directory, to.name));
    if (lstat(place->host.path, &status) < 0)
        return 0;
    if (file)
        return write_new_file(to.directory, to.name, buffer_text(&file->shown), file->shown.size)
                   ?: copy_attributes(to.directory, to.name, &status, &options);
    AUTO_CLOSE int parent = open_parent_of(place->host.path);
    TRY(parent);
    TRY(copy_tree(parent, path_last_name(place->host.path), to.directory, to.name, &options));
    FOR_EACH(cover, &state->run->request.policy->agent.covers) {
        const char *below = path_below(cover->path, place->host.path);
        AUTO_FREE char *name = below ? path_join(to.name, below) : NULL;
        AUTO_CLOSE int shell = below ? open_beneath(to.directory, name, O_WRONLY) : -ENOENT;
        if (shell >= 0)
            TRY(write_all(shell, cover->text, strlen(cover->text))
                    ?: sys(fchmod(shell, cover->is_program ? 0555 : 0444)));
    }
    return 0;
}

/* Of a directory that is private to the sandbox. */
static char *stored_path(const struct run *run, const char *path) {
    const struct view_entry *cover = view_cover(&run->sandbox.view, path);
    if (!cover || cover->kind != VIEW_PRIVATE)
        return xstrdup("");
    bool lasts = run->group.cache_path && after_prefix(cover->text, "home");
    return xasprintf("%s/%s%s", lasts ? run->group.cache_path : run->group.scratch.path, cover->text,
                     path + strlen(cover->path));
}

static int place_one(struct agent_state *state, const struct agent_place *place) {
    const struct sandbox *sandbox = &state->run->sandbox;
    const struct identity *identity = &state->run->group.identity;
    const struct view_entry *entry = view_find(&sandbox->view, place->path);
    struct short_text layer = agent_layer_name(&sandbox->in.policy->agent, place);
    AUTO_FREE char *above = xstrdup(place->path);
    bool is_layer = entry && entry->text && streq(entry->text, layer.text);
    path_to_parent(above);
    if (place->kind == PLACE_PRIVATE && identity_is_shifted(identity))
        return sys(lchown(place->host.path, identity->host_uid, identity->host_gid));
    /* The user may have shown it as it is, or hidden it. Of the masked files, only settings are shown in
     * part. */
    if (place->kind < PLACE_TRANSCRIPTS || (!is_layer && view_shows_host(&sandbox->view, place->path)) ||
        (place_is_text(place) ? !settings_find(state, place->host.path)
                              : path_below_any(place->host.path, &state->hidden)))
        return 0;
    struct placed *placed = LIST_ADD(&state->placed);
    *placed = (struct placed){
        place,
        is_layer ? open_beneath(state->run->group.scratch.fd, layer.text, O_PATH | O_DIRECTORY)
                 : open_or_make_path(sandbox->jail.root, above, identity),
        is_layer};
    TRY(placed->directory);
    placed->stored =
        is_layer ? path_join(state->run->group.scratch.path, layer.text) : stored_path(state->run, above);
    return place->kind == PLACE_SETTINGS && !is_layer ? copy_settings(state, placed) : 0;
}

int agent_state_place(struct agent_state *state, struct error *error) {
    const struct run *run = state->run;
    FOR_EACH(path, &run->sandbox.view.masked)
        strings_add(&state->hidden, *path);
    /* One that is absent has no mask, and the agent must not make it. */
    for (const char *const *pattern = credential_paths; *pattern; pattern++) {
        char *path = place_expand(*pattern, run->request.places->real_home);
        if (path)
            strings_take(&state->hidden, path);
    }
    FOR_EACH(place, &run->request.policy->agent.places)
        CHECK(place_one(state, place), error, "cannot give the agent %s", place->path);
    TRY(transcripts_start(state, error));
    CHECK(scratch_stamp(&run->group.scratch, clock_read(CLOCK_REALTIME), &state->placed_at), error,
          "cannot write in %s", run->group.scratch.path);
    state->store = run->request.state;
    state->scratch = run->group.scratch.fd;
    state->description = held_describe(run);
    state->home = xstrdup(run->request.places->real_home);
    CHECK(agent_state_mark(state), error, "cannot write in %s", run->group.scratch.path);
    return 0;
}

/* The lock is the directory that Claude Code and Gemini CLI make beside such a file. One that stays is stale.
 */
static int save(const char *path, const struct buffer *expected, const struct buffer *text) {
    AUTO(buffer_free) struct buffer now = {0};
    AUTO_FREE char *above = xstrdup(path), *lock = xasprintf("%s.lock", path);
    AUTO_CLOSE int top = open_at(AT_FDCWD, "/", O_PATH | O_DIRECTORY);
    struct stat status = {.st_mode = 0600};
    path_to_parent(above);
    AUTO_CLOSE int made = open_or_make_path(top, above, NULL);
    AUTO_CLOSE int parent = made < 0 ? made : open_at(made, ".", O_RDONLY | O_DIRECTORY);
    int locked, result = MIN(parent, 0);
    for (int64_t deadline = clock_now() + LOCK_PATIENCE;
         (locked = sys(mkdir(lock, 0700))) == -EEXIST && clock_now() < deadline;)
        usleep(10000);
    stat(path, &status);
    result = result ?: settings_read(path, &now) ?: !buffer_equals(&now, expected) ? -EAGAIN : replace_file(parent, path_last_name(path), text);
    if (result == 0)
        chmod(path, status.st_mode & 0777);
    if (locked == 0)
        rmdir(lock);
    return result;
}

static int stage_text(int stage, const char *path, const struct buffer *text, mode_t mode) {
    AUTO_FREE char *above = xstrdup(path);
    path_to_parent(above);
    AUTO_CLOSE int parent = open_or_make_path(stage, above, NULL);
    TRY(parent < 0 ? parent : write_new_file(parent, path_last_name(path), buffer_text(text), text->size));
    return sys(fchmodat(parent, path_last_name(path), mode & 0777, 0));
}

/* -EAGAIN if the host's file has changed just now. */
static int sort_text(struct agent_state *state, const struct placed *placed, int stage,
                     struct strings *merged, struct error *error) {
    AUTO(settings_change_free) struct settings_change change = {0}, sorted = {0};
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    const char *path = placed->place->host.path;
    struct settings_texts one = state->texts;
    struct spot spot = placed_spot(placed);
    struct stat status;
    one.items = settings_find(state, path);
    one.count = 1;
    if (!one.items)
        return 0;
    if (fstatat(spot.directory, spot.name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        if (placed->place->host.mode && !one.items->clauses.holds.count && access(path, F_OK) == 0)
            strings_add(&state->held, path);
        return 0;
    }
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) && !placed->place->host.mode
                   ? held_find(state, placed, stage, error)
                   : refuse(error, "it is no plain file any more");
    CHECK(read_file(spot.directory, spot.name, &change.written, SETTINGS_MAX_TEXT)
              ?: settings_read(path, &change.host),
          error, "cannot read it");
    if (buffer_equals(&change.written, &one.items->shown))
        return 0;
    settings_texts_code(&(struct codec){&input}, &one);
    settings_change_code(&(struct codec){&input}, &change);
    TRY(helper_call(&(struct helper_request){"agent-sort", &input, .timeout = TEXTS_TIMEOUT}, &answer,
                    error));
    struct reader in = reader_of(answer.data, answer.size);
    settings_change_code(&(struct codec){.in = &in}, &sorted);
    CHECK(reader_finish(&in), error, "cannot read the answer of the agent-sort helper");
    if (one.items->clauses.saves.count && !buffer_equals(&sorted.saved, &change.host))
        CHECK(save(path, &change.host, &sorted.saved), error, "cannot write it");
    if (buffer_equals(&sorted.held, sorted.is_by_key ? &sorted.saved : &change.host))
        return 0;
    stat(path, &status);
    CHECK(stage_text(stage, path, &sorted.held, status.st_mode), error, "cannot keep it");
    strings_add(&state->held, path);
    if (sorted.is_by_key)
        strings_add(merged, path);
    return 0;
}

void agent_state_finish(struct agent_state *state, bool holds, struct strings *notes) {
    AUTO(strings_free) struct strings merged = {0};
    struct error error;
    /* A copy that was never finished would look like the agent's change. */
    if (!state->placed_at)
        return;
    /* An earlier try may have been killed. */
    tree_remove(state->scratch, HELD_STAGE);
    AUTO_CLOSE int stage = open_or_make_directory(state->scratch, HELD_STAGE, 0700);
    if (transcripts_finish(state, &error) < 0)
        strings_addf(notes, "some of the agent's transcripts are not saved: %s", error.text);
    FOR_EACH(placed, &state->placed) {
        const struct agent_place *place = placed->place;
        int result = place->kind == PLACE_SETTINGS ? -EAGAIN : 0;
        for (int tries = 0; result == -EAGAIN && tries < 3; tries++)
            result = place_is_text(place) ? sort_text(state, placed, stage, &merged, &error)
                                          : held_find(state, placed, stage, &error);
        if (result < 0)
            strings_addf(notes, "the agent's changes to %s are lost: %s", place->path, error.text);
    }
    if (holds && state->held.count && held_keep(state, stage, &merged, &error) < 0)
        strings_addf(notes, "the agent's changes to its settings are lost: %s", error.text);
    unlinkat(state->scratch, ABANDONED_AGENT_NOTE, 0);
}

void agent_state_free(struct agent_state *state) {
    helper_stop(&state->copier);
    FOR_EACH(placed, &state->placed) {
        fd_close(&placed->directory);
        free(placed->stored);
    }
    json_decref(state->description);
    free(state->home);
    free(state->placed.items);
    strings_free(&state->hidden);
    strings_free(&state->held);
    settings_texts_free(&state->texts);
}
