#include "agents/whole/state.h"

#include <fnmatch.h>
#include <stdio.h>

#include "agents/whole/profile.h"
#include "base/copy.h"
#include "base/text.h"
#include "plan/agent_view.h"
#include "policy/document.h"
#include "policy/ruling.h"
#include "policy/secret_files.h"
#include "policy/settings.h"
#include "policy/tables.h"
#include "policy/units.h"

#define TIMEOUT (60 * SECOND)
#define LOCK_PATIENCE (3 * SECOND)

/* The sandbox's own masks are not planned yet, and cover such files as ~/.claude.json in any case. */
static bool is_masked_by_user(const struct run *run, const struct agent_place *place) {
    FOR_EACH(mask, &run->request.policy->mask) {
        AUTO(resolved_free) struct resolved masked = {0};
        AUTO_FREE char *spelled = place_in_home(*mask, run->request.places->home);
        const char *pattern = path_resolve(spelled, &masked) == 0 ? masked.path : spelled;
        if (path_below(place->host.path, pattern) || fnmatch(pattern, place->host.path, FNM_LEADING_DIR) == 0)
            return true;
    }
    return false;
}

/* A login has its own copy. A file that has one among its settings is shown without that key. */
static bool is_login(const struct run *run, const struct agent_place *place) {
    FOR_EACH(path, &run->request.policy->network.credentials.login_paths) {
        AUTO(resolved_free) struct resolved login = {0};
        AUTO_FREE char *spelled = place_in_home(*path, run->request.places->home);
        if (path_resolve(spelled, &login) == 0 && streq(login.path, place->host.path))
            return !place->clauses.without.count;
    }
    return false;
}

static bool is_text(const struct agent_place *place) {
    return place->kind == PLACE_SETTINGS && !S_ISDIR(place->host.mode);
}

static int read_host(const char *path, struct buffer *text) {
    AUTO_CLOSE int parent = open_parent_of(path);
    int result = parent < 0 ? parent : read_file(parent, path_last_name(path), text, SETTINGS_MAX_TEXT);
    return result == -ENOENT ? 0 : result;
}

static struct settings_text *find_text(const struct agent_state *state, const char *path) {
    FOR_EACH(file, &state->texts)
        if (streq(file->path, path))
            return file;
    return NULL;
}

static void add_login_variables(const struct policy *policy, struct settings_texts *texts) {
    AUTO(strings_free) struct strings names = {0};
    FOR_EACH(login, &policy->agent.logins)
        strings_take(&names, xstrndup(*login, strcspn(*login, "@")));
    FOR_EACH(rule, &policy->network.credentials)
        if (rule->kind == CREDENTIAL_SECRET && !strings_contain(&names, rule->name))
            strings_add(&names, rule->name);
    FOR_EACH(name, &names) {
        const char *value = getenv(*name) ?: "";
        if (strlen(value) >= PLACEHOLDER_MIN)
            *LIST_ADD(&texts->secrets) = (struct settings_secret){xstrdup(*name), xstrdup(value)};
    }
}

static bool is_wanted(const struct policy *policy, const char *name) {
    FOR_EACH(login, &policy->agent.logins)
        if (*(after_prefix(*login, name) ?: "") == '@')
            return true;
    FOR_EACH(rule, &policy->network.credentials)
        if (rule->kind == CREDENTIAL_SECRET && rule->source == SECRET_FROM_VARIABLE &&
            streq(rule->name, name))
            return true;
    return false;
}

/* The credential proxy takes a secret from our variable of its name, and makes the same placeholder. */
static int offer_secret(struct policy *policy, const struct settings_secret *secret, struct error *error) {
    struct hostname host;
    uint16_t port = TLS_PORT;
    bool has_server = after_prefix(secret->name, "SPECJAIL_SETTING_") &&
                      pattern_parse(secret->server, &host, &port, &(struct error){0}) == 0 &&
                      !strchr(host.text, '*') &&
                      judge_name(&policy->network, host.text, port) == RULING_ALLOWED &&
                      !setting_is_locked(setting_find("credentials.secrets"), &policy->sources);
    if (has_server || is_wanted(policy, secret->name))
        CHECK(sys(setenv(secret->name, secret->value, false)), error, "cannot pass %s on", secret->name);
    return has_server
               ? credentials_add(
                     &policy->network,
                     (struct credential_rule){CREDENTIAL_SECRET, secret->server, .name = secret->name}, error)
               : 0;
}

/* An argument may as well name a file of data, which would then show by accident. */
static bool is_program(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           (status.st_mode & S_IXUSR ||
            word_among(strrchr(path, '.') ?: "", WORDS(".js", ".mjs", ".cjs", ".ts", ".py", ".sh")));
}

int agent_state_read(struct agent_state *state, struct policy *policy, struct error *error) {
    const struct run *run = state->run;
    AUTO(settings_texts_free)
    struct settings_texts given = {.workspace = xstrdup(run->layout.roots.items[0]),
                                   xstrdup(run->request.places->home)};
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    FOR_EACH(place, &policy->agent.places) {
        if (!is_text(place) || is_masked_by_user(run, place) || is_login(run, place))
            continue;
        struct settings_text *file = LIST_ADD(&given);
        *file = (struct settings_text){xstrdup(place->host.path), place->clauses};
        place->clauses = (struct agent_clauses){xstrdup("")};
        CHECK(read_host(file->path, &file->real), error, "cannot read %s", file->path);
    }
    add_login_variables(policy, &given);
    settings_texts_code(&(struct codec){&input}, &given);
    TRY(helper_call(&(struct helper_request){"agent-show", &input, .timeout = TIMEOUT}, &answer, error));
    struct reader in = reader_of(answer.data, answer.size);
    settings_texts_code(&(struct codec){.in = &in}, &state->texts);
    CHECK(reader_finish(&in), error, "cannot read the answer of the agent-show helper");
    FOR_EACH(file, &state->texts)
        if (*file->trouble)
            return refuse(error,
                          "%s cannot be sorted by its keys: %s; mend it, or start without it by --mask",
                          file->path, file->trouble);
    FOR_EACH(secret, &state->texts.secrets)
        TRY(offer_secret(policy, secret, error));
    FOR_EACH(program, &state->texts.programs) {
        bool is_placed = false;
        FOR_EACH(place, &policy->agent.places)
            is_placed |= place->kind == PLACE_SETTINGS && path_below(*program, place->path);
        if (!is_placed && is_program(*program))
            profile_show_program(&policy->agent, *program);
    }
    return 0;
}

static int copy_settings(const struct agent_state *state, const struct placed *placed) {
    AUTO(strings_free) struct strings hollow = {0};
    const struct agent_place *place = placed->place;
    const struct identity *identity = &state->run->group.identity;
    const struct settings_text *file = find_text(state, place->host.path);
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
    return copy_tree(parent, path_last_name(place->host.path), to.directory, to.name, &options);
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
        (is_text(place) ? !find_text(state, place->host.path)
                        : path_below_any(place->host.path, &state->hidden)))
        return 0;
    struct placed *placed = LIST_ADD(&state->placed);
    *placed = (struct placed){
        place,
        is_layer ? open_beneath(state->run->group.scratch.fd, layer.text, O_PATH | O_DIRECTORY)
                 : open_or_make_path(sandbox->jail.root, above, identity),
        is_layer};
    TRY(placed->directory);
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
    result = result ?: read_host(path, &now) ?: !buffer_equals(&now, expected) ? -EAGAIN : replace_file(parent, path_last_name(path), text);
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
    one.items = find_text(state, path);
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
              ?: read_host(path, &change.host),
          error, "cannot read it");
    if (buffer_equals(&change.written, &one.items->shown))
        return 0;
    settings_texts_code(&(struct codec){&input}, &one);
    settings_change_code(&(struct codec){&input}, &change);
    TRY(helper_call(&(struct helper_request){"agent-sort", &input, .timeout = TIMEOUT}, &answer, error));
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
    AUTO_CLOSE int stage = open_or_make_directory(state->run->group.scratch.fd, HELD_STAGE, 0700);
    if (transcripts_finish(state, &error) < 0)
        strings_addf(notes, "some of the agent's transcripts are not saved: %s", error.text);
    FOR_EACH(placed, &state->placed) {
        const struct agent_place *place = placed->place;
        int result = place->kind == PLACE_SETTINGS ? -EAGAIN : 0;
        for (int tries = 0; result == -EAGAIN && tries < 3; tries++)
            result = is_text(place) ? sort_text(state, placed, stage, &merged, &error)
                                    : held_find(state, placed, stage, &error);
        if (result < 0)
            strings_addf(notes, "the agent's changes to %s are lost: %s", place->path, error.text);
    }
    if (holds && state->held.count && held_keep(state, stage, &merged, &error) < 0)
        strings_addf(notes, "the agent's changes to its settings are lost: %s", error.text);
}

void agent_state_free(struct agent_state *state) {
    helper_stop(&state->copier);
    FOR_EACH(placed, &state->placed)
        fd_close(&placed->directory);
    free(state->placed.items);
    strings_free(&state->hidden);
    strings_free(&state->held);
    settings_texts_free(&state->texts);
}
