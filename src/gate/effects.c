#include "gate/effects.h"

#include "base/path.h"
#include "changes/copies.h"
#include "changes/plan.h"
#include "changes/protected_paths.h"
#include "gate/leaks.h"
#include "gate/workspace.h"
#include "policy/secrets.h"

/* How policy/changes.rego starts that message. */
#define SECRET_DENIAL "gets a secret"

static void watched_free(struct watched *watched) {
    FOR_EACH(row, watched)
        free(row->parent);
    free(watched->items);
    strings_free(&watched->policy_files);
}

/* The names stay the arena's. */
static int read_watched(struct rego_arena *arena, const struct policy *policy, struct watched *watched,
                        struct error *error) {
    const struct rego_value *table;
    watched->agent_files = &policy->sources.client_files;
    FOR_EACH(file, &policy->sources.files)
        strings_add(&watched->policy_files, (*file)->path);
    TRY(rego_evaluate(rego_plan_default(), arena, "specjail/changes/watched", rego_object(arena), &table,
                      error));
    for (enum protection protection = PROTECTED_NONE + 1; protection < PROTECTED_COUNT; protection++) {
        const struct rego_value *paths = rego_get(table, protection_names[protection]);
        for (size_t i = 0; i < rego_count(paths); i++) {
            const char *path = rego_chars(rego_item(paths, i), NULL), *name = path_last_name(path);
            char *parent = name == path ? NULL : xstrndup(path, name - path - 1);
            *LIST_ADD(watched) = (struct watched_name){parent, name, protection};
        }
    }
    return watched->count ? 0 : refuse(error, "the built-in policy watches no path");
}

struct describer {
    struct rego_arena arena;
    const struct manifest *plan;
    struct changes *changes;
    const struct effects_inputs *inputs;
    size_t kinds[CHANGE_TYPE + 1];
    uint64_t bytes;
};

static void describer_free(struct describer *describer) {
    rego_arena_free(&describer->arena);
}

static void put_path(struct describer *describer, struct rego_value *object, const char *key,
                     uint32_t index) {
    AUTO_FREE char *path = manifest_shown_path(describer->plan, index);
    rego_put(&describer->arena, object, key, rego_text(&describer->arena, path));
}

static struct rego_value *describe_place(struct describer *describer, uint32_t index) {
    struct rego_arena *arena = &describer->arena;
    struct rego_value *object = rego_object(arena);
    put_path(describer, object, "path", index);
    rego_put(arena, object, "allowed",
             rego_boolean(
                 arena, change_is_allowed(describer->plan, index, &describer->inputs->policy->allow_change)));
    return object;
}

/* Why a held path, or with PROTECTED_NONE a secret, brings nothing new; or NULL. */
static const char *find_precedent(const struct describer *describer, uint32_t index,
                                  enum protection protection, bool is_copy) {
    const struct planned_tree planned = {describer->changes, describer->plan};
    struct approval *approval = describer->inputs->approval;
    if (approval && change_is_allowed(describer->plan, index, &approval->globs))
        approval_add(approval, &planned, index, protection);
    /* A secret that is copied anywhere but into a work tree of its own may end up in a commit. */
    if (is_copy ||
        (!protection &&
         copy_is_of_host_file(&planned, index, &(struct copy_search){index, .needs_work_tree = true})))
        return "copy";
    return approval_exists(describer->inputs->state_path, &planned, index, protection) ? "approved" : NULL;
}

static void put_precedent(struct rego_arena *arena, struct rego_value *object, const char *precedent) {
    if (precedent)
        rego_put(arena, object, "known", rego_text(arena, precedent));
}

static const struct rego_value *describe_change(struct describer *describer, uint32_t index,
                                                enum change_kind kind, uint8_t found) {
    enum protection protection = found & ~PROTECTED_COPY;
    struct rego_arena *arena = &describer->arena;
    const struct entry *entry = &describer->plan->items[index];
    const struct version *version = entry->after.mode ? &entry->after : &entry->before;
    const char *type = S_ISREG(version->mode)   ? "file"
                       : S_ISDIR(version->mode) ? "directory"
                       : S_ISLNK(version->mode) ? "link"
                                                : "other";
    uint64_t size = S_ISREG(version->mode) ? version->size : 0;
    struct rego_value *change = describe_place(describer, index);
    rego_put(arena, change, "kind", rego_text(arena, change_kind_names[kind]));
    rego_put(arena, change, "type", rego_text(arena, type));
    rego_put(arena, change, "mode", rego_integer(arena, portable_mode(version->mode) & ALLPERMS));
    rego_put(arena, change, "size", rego_integer(arena, (int64_t)size));
    if (kind == CHANGE_RENAMED)
        put_path(describer, change, "from", entry->peer);
    bool is_old_name = kind == CHANGE_DELETED && entry->peer != NO_ENTRY;
    if (is_old_name)
        put_path(describer, change, "to", entry->peer);
    if (version->target)
        rego_put(arena, change, "target", rego_text(arena, version->target));
    if (protection) {
        rego_put(arena, change, "role", rego_text(arena, protection_names[protection]));
        put_precedent(arena, change, find_precedent(describer, index, protection, found & PROTECTED_COPY));
    }
    describer->kinds[kind] += !is_old_name;
    if (kind != CHANGE_DELETED && __builtin_add_overflow(describer->bytes, size, &describer->bytes))
        describer->bytes = UINT64_MAX;
    return change;
}

/* Two things are listed that a report would not name: a protected directory, and the old name of a
 * rename, or else `mv` would pass every rule that guards a path. */
static const struct rego_value *describe_changes(struct describer *describer, const uint8_t *protections) {
    struct rego_value *changes = rego_array(&describer->arena);
    for (uint32_t index = 0; index < describer->plan->count; index++) {
        const struct entry *entry = &describer->plan->items[index];
        enum change_kind kind =
            entry->action == ACTION_SKIP ? CHANGE_NONE : change_kind(describer->plan, index);
        bool is_old_name = entry->action != ACTION_SKIP && !entry->after.mode && entry->peer != NO_ENTRY;
        if (!kind && (protections[index] || is_old_name))
            kind = !entry->after.mode ? CHANGE_DELETED : entry->before.mode ? CHANGE_MODIFIED : CHANGE_ADDED;
        if (kind)
            rego_append(&describer->arena, changes,
                        describe_change(describer, index, kind, protections[index]));
    }
    return changes;
}

/* A glob that covers the file also covers its versions in git. */
static void describe_git_object(struct describer *describer, const struct leak *leak,
                                struct rego_value *secret) {
    struct rego_arena *arena = &describer->arena;
    const char *workspace = describer->plan->items[0].name;
    const struct strings *globs = &describer->inputs->policy->allow_change;
    if (*leak->commit)
        rego_put(arena, secret, "commit", rego_text(arena, leak->commit));
    if (*leak->file)
        rego_put(arena, secret, "file", rego_text(arena, path_below(leak->file, workspace) ?: leak->file));
    if (*leak->file && path_is_allowed(leak->file, workspace, globs))
        rego_put(arena, secret, "allowed", rego_boolean(arena, true));
}

static const struct rego_value *describe_secrets(struct describer *describer, const struct leaks *leaks) {
    struct rego_arena *arena = &describer->arena;
    struct rego_value *secrets = rego_array(arena);
    const char *precedent = NULL;
    FOR_EACH(leak, leaks) {
        struct rego_value *secret = describe_place(describer, leak->entry);
        if (leak == leaks->items || leak[-1].entry != leak->entry)
            precedent = find_precedent(describer, leak->entry, PROTECTED_NONE, false);
        put_precedent(arena, secret, precedent);
        rego_put(arena, secret, "line", rego_integer(arena, leak->line));
        rego_put(arena, secret, "kind", rego_text(arena, secret_kind_name(leak->kind)));
        describe_git_object(describer, leak, secret);
        rego_append(arena, secrets, secret);
    }
    return secrets;
}

static const struct rego_value *describe(struct describer *describer, const uint8_t *protections,
                                         const struct leaks *leaks) {
    struct rego_arena *arena = &describer->arena;
    struct rego_value *input = rego_object(arena), *totals = rego_object(arena);
    const struct rego_value *changes = describe_changes(describer, protections);
    size_t count = 0;
    for (enum change_kind kind = CHANGE_ADDED; kind <= CHANGE_TYPE; kind++) {
        rego_put(arena, totals, change_kind_names[kind],
                 rego_integer(arena, (int64_t)describer->kinds[kind]));
        count += describer->kinds[kind];
    }
    rego_put(arena, totals, "changes", rego_integer(arena, (int64_t)count));
    rego_put(arena, totals, "bytes", rego_integer(arena, (int64_t)MIN(describer->bytes, INT64_MAX)));
    rego_put(arena, input, "workspace", rego_text(arena, describer->plan->items[0].name));
    rego_put(arena, input, "changes", changes);
    rego_put(arena, input, "totals", totals);
    rego_put(arena, input, "secrets", describe_secrets(describer, leaks));
    return input;
}

static int take_denial(void *held, const struct gate_answer *answer) {
    AUTO_FREE char *text = gate_answer_text(answer);
    struct objection *added = objections_add_text(held, answer->path ?: "", text);
    if (added)
        added->hold = answer->source || answer->is_failure ? HOLD_ALL
                      : after_prefix(text, SECRET_DENIAL)  ? HOLD_SECRET
                                                           : HOLD_PATH;
    return 0;
}

static bool alters_anything(const struct manifest *plan) {
    FOR_EACH(entry, plan)
        if (entry->action >= ACTION_SWAP || plan_alters(entry))
            return true;
    return false;
}

/* A client that cannot enter its directory cannot start the hook there, and may then run calls without it. */
static void keep_enterable(const char *directory, const struct manifest *plan, struct objections *held) {
    uint32_t index = NO_ENTRY, topmost = NO_ENTRY;
    if (directory)
        manifest_find(plan, directory, &index);
    for (; index != NO_ENTRY; index = plan->items[index].parent) {
        const struct entry *entry = &plan->items[index];
        bool closes = !S_ISDIR(entry->after.mode) || entry->before.mode & ~entry->after.mode & S_IXUSR;
        if (entry->action != ACTION_SKIP && closes)
            topmost = index;
    }
    if (topmost != NO_ENTRY)
        objections_add(held, plan, topmost, NULL, "must stay a directory that the agent's client can enter");
}

int effects_judge(const void *context, struct changes *changes, const struct manifest *plan,
                  struct objections *held, struct error *error) {
    const struct effects_inputs *inputs = context;
    AUTO(describer_free)
    struct describer describer = {.plan = plan, .changes = changes, .inputs = inputs};
    AUTO(watched_free) struct watched watched = {0};
    AUTO(leaks_free) struct leaks leaks = {0};
    AUTO_FREE uint8_t *protections = NULL;
    if (inputs->approval)
        strings_free(&inputs->approval->records);
    keep_enterable(inputs->policy->sources.client_directory, plan, held);
    workspace_keep(inputs, &(struct planned_tree){changes, plan}, held);
    if (!alters_anything(plan))
        return 0;
    TRY(read_watched(&describer.arena, inputs->policy, &watched, error));
    TRY(protected_paths_find(changes, plan, inputs->home, &watched, &protections, error));
    if (!inputs->is_survey)
        TRY(leaks_find(changes, plan, inputs->home, &leaks, error));
    const struct rego_value *input = describe(&describer, protections, &leaks);
    struct gate_question question = {"changes/deny", take_denial, held};
    CHECK(gate_consult(inputs->gate, &question, 1, &describer.arena, input), error,
          "cannot judge the changes");
    return 0;
}

/* write() clears these bits, but a write through a shared mapping leaves them on. */
static bool is_setid(mode_t mode) {
    return S_ISREG(mode) && mode & (S_ISUID | S_ISGID);
}

int effects_inventory(const struct effects_inputs *inputs, struct changes *survey, struct strings *paths,
                      struct error *error) {
    const struct manifest *manifest = &survey->manifest;
    AUTO(rego_arena_free) struct rego_arena arena = {0};
    AUTO(watched_free) struct watched watched = {0};
    AUTO_FREE uint8_t *protections = NULL;
    TRY(read_watched(&arena, inputs->policy, &watched, error));
    TRY(protected_paths_find(survey, NULL, inputs->home, &watched, &protections, error));
    for (uint32_t index = 0; index < manifest->count; index++)
        if ((protections[index] || is_setid(manifest->items[index].after.mode)) &&
            !S_ISLNK(manifest->items[index].after.mode) &&
            !change_is_allowed(manifest, index, &inputs->policy->allow_change))
            strings_take(paths, manifest_full_path(manifest, index));
    return 0;
}
