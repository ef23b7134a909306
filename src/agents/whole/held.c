/* Makes a kept run of the settings that an agent has changed, so that they are read, reviewed and committed
 * as any held change is. Its first root is the workspace, whose policy judges it. */
#include "agents/whole/profile.h"
#include "agents/whole/state.h"
#include "changes/kept.h"
#include "sandbox/audit.h"
#include "sandbox/finish.h"

#define TIMEOUT (120 * SECOND)

static bool is_empty(struct spot spot) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int directory = open_beneath(spot.directory, spot.name, O_PATH | O_DIRECTORY);
    return directory_list(directory, &names) == 0 && !names.count;
}

int held_find(struct agent_state *state, const struct placed *placed, int stage, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    AUTO(strings_free) struct strings paths = {0};
    const struct agent_place *place = placed->place;
    const struct agent_clauses *clauses = &place->clauses;
    if ((placed->is_layer || !place->host.mode) && is_empty(placed_spot(placed)))
        return 0;
    FOR_EACH(file, &state->texts)
        clauses = streq(file->path, place->host.path) ? &file->clauses : clauses;
    AUTO_CLOSE int host = open_canonical(place->host.path, O_PATH | O_DIRECTORY);
    const int fds[] = {stage, placed->directory, host};
    buffer_put_string(&input, placed_spot(placed).name);
    buffer_put_string(&input, place->host.path);
    buffer_put_u8(&input, placed->is_layer);
    buffer_put_u64(&input, state->placed_at);
    buffer_put_strings(&input, &state->hidden);
    buffer_put_strings(&input, &clauses->without);
    TRY(helper_call(
        &(struct helper_request){"agent-held", &input, fds, COUNT(fds), TIMEOUT, .own_session = true},
        &answer, error));
    struct reader in = reader_of(answer.data, answer.size);
    read_strings(&in, &paths);
    CHECK(reader_finish(&in), error, "cannot read the answer of the agent-held helper");
    FOR_EACH(path, &paths)
        if (path_below(*path, place->host.path))
            strings_add(&state->held, *path);
    return 0;
}

static int look_at(int top, const char *path, struct version *version) {
    AUTO_FREE char *above = xasprintf("./%s", path + 1);
    path_to_parent(above);
    AUTO_CLOSE int parent = open_beneath(top, above, O_PATH | O_DIRECTORY);
    int result = version_at(parent, path_last_name(path), version);
    if (S_ISLNK(version->mode))
        return read_link(parent, path_last_name(path), &version->target);
    return is_interference(result) ? 0 : result;
}

struct builder {
    struct manifest *manifest;
    int host, stage; /* "/" of each */
    const struct strings *merged;
};

/* Returns the index of its entry, which comes after those of the directories that lead to it. */
// NOLINTNEXTLINE(misc-no-recursion): only as deep as the path
static int add_entry(const struct builder *builder, const char *root, const char *path, bool is_change) {
    struct manifest *manifest = builder->manifest;
    AUTO_FREE char *above = xstrdup(path);
    bool is_root = streq(path, root) || !path_to_parent(above);
    int parent = is_root ? 0 : add_entry(builder, root, above, false);
    const char *name = is_root ? path : path_last_name(path);
    TRY(parent);
    for (uint32_t index = manifest->count - 1; index != NO_ENTRY; index = manifest->items[index].parent)
        if (manifest->items[index].parent == (is_root ? NO_ENTRY : (uint32_t)parent) &&
            streq(manifest->items[index].name, name))
            return (int)index;
    int index = manifest_add(manifest, is_root ? NO_ENTRY : (uint32_t)parent, name);
    TRY(index);
    struct entry *entry = &manifest->items[index];
    TRY(look_at(builder->host, path, &entry->before));
    if (is_change || !entry->before.mode)
        TRY(look_at(builder->stage, path, &entry->after));
    else
        entry->after = entry->before;
    entry->flags = (entry->before.mode ? WAS_THERE : 0) | (is_root && index ? PARTIAL : 0);
    if (strings_contain(builder->merged, path) || !is_change)
        entry->since = entry->before.changed + 1;
    for (uint32_t holder = index; holder != NO_ENTRY; holder = manifest->items[holder].parent)
        manifest->items[holder].end = manifest->count;
    return index;
}

/* The workspace, the home, or else the nearest directory that exists above the place that holds it. */
static char *root_for(const struct agent_state *state, const char *path) {
    const char *workspace = state->texts.workspace, *home = state->home;
    char *root = xstrdup(path_below(path, workspace) ? workspace : path_below(path, home) ? home : path);
    FOR_EACH(placed, &state->placed)
        if (streq(root, path) && path_below(path, placed->place->host.path)) {
            root[strlen(placed->place->host.path)] = '\0';
            while (path_to_parent(root) && !is_directory(AT_FDCWD, root))
                continue;
        }
    return root;
}

static int by_path(const void *left, const void *right) {
    return path_compare(*(char *const *)left, *(char *const *)right);
}

static int list_changes(struct agent_state *state, int stage, const struct strings *merged,
                        struct changes *changes) {
    AUTO(strings_free) struct strings roots = {0};
    AUTO_CLOSE int host = open_at(AT_FDCWD, "/", O_PATH | O_DIRECTORY);
    const struct builder builder = {&changes->manifest, host, stage, merged};
    changes->manifest.started = state->placed_at;
    LIST_SORT(&state->held, by_path);
    strings_add(&roots, state->texts.workspace);
    FOR_EACH(path, &state->held) {
        AUTO_FREE char *root = root_for(state, *path);
        if (!strings_contain(&roots, root))
            strings_add(&roots, root);
    }
    TRY(roots.count > MAX_ROOTS ? -E2BIG : 0);
    FOR_EACH(root, &roots) {
        TRY(add_entry(&builder, *root, *root, false));
        TRY(root_fds_add(&changes->layers, open_or_make_path(stage, *root, NULL)));
        FOR_EACH(path, &state->held) {
            AUTO_FREE char *own = root_for(state, *path);
            TRY(streq(own, *root) ? add_entry(&builder, *root, *path, true) : 0);
        }
    }
    return 0;
}

json_t *held_describe(const struct run *run) {
    struct result result = {run->result.argv, run->result.settings, .disposition = DISPOSITION_HELD};
    json_t *description = xcheck(finish_describe(run, &result, !run->request.policy->keep));
    /* They are no step of the conversation, and a rewind of that leaves them alone. */
    json_object_del(description, "conversation");
    json_object_del(description, "synced");
    return description;
}

int held_keep(struct agent_state *state, int stage, const struct strings *merged, struct error *error) {
    AUTO(changes_free) struct changes changes = {.spares_layers = true};
    char id[ID_LENGTH + 1];
    CHECK(id_make(id) ?: list_changes(state, stage, merged, &changes), error, "cannot list them");
    TRY(root_fds_open_host(&changes.host, &changes.manifest, error));
    TRY(kept_save(state->store, id, state->description, &changes, error));
    memcpy(state->held_id, id, sizeof id);
    audit_action(state->store, "keep", id, state->texts.workspace, "held", state->held.count);
    return 0;
}
