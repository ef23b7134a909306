/* The changes of a sandbox that goes on. */
#include "daemon/daemon.h"

#include <sys/mman.h>

#include "base/text.h"
#include "changes/inspector.h"
#include "changes/patch.h"
#include "changes/scan.h"
#include "daemon/fingerprint.h"
#include "policy/merge.h"
#include "policy/settings.h"
#include "sandbox/freeze.h"
#include "sandbox/report.h"
#include "sandbox/verdict.h"

#define MAX_CHANGE_BYTES (4 * MIB)
#define MAX_DIFF (12 * MIB)
#define DIFF_TIMEOUT (600 * SECOND)

static bool has_nothing_to_show(const struct run *run) {
    return sandbox_is_direct(&run->sandbox) || scan_finds_nothing(&run->sandbox.roots, run->group.scratch.fd);
}

/* A background process can take a file away between two looks at it. It is frozen only if that has happened.
 */
static int look(struct daemon *daemon, worker_function *work, void *context, json_t **result,
                struct error *error) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    if (worker_run(daemon, work, context, result, error) == 0)
        return 0;
    if (sandbox->link && !sandbox->fault)
        TRY(sandbox_freeze(sandbox, error));
    int status = worker_run(daemon, work, context, result, error);
    sandbox_thaw(sandbox);
    return status;
}

static int mark_cut(json_t *fields, const char *name) {
    return json_append(json_object_get(fields, "truncated_fields"), json_string(name));
}

int changes_list(const struct run *run, json_t *fields) {
    bool cut = false;
    TRY(json_set(fields, "truncated_fields", json_array()));
    TRY(json_set(fields, "changes", report_changes(&run->changes.manifest, MAX_CHANGE_BYTES, &cut)));
    return cut ? mark_cut(fields, "changes") : 0;
}

int changes_set_patch(const struct run *run, json_t *fields) {
    AUTO(buffer_free) struct buffer text = {0};
    capture_write(&run->patch, &text);
    TRY(buffer_status(&text) ?: json_set_bytes(fields, "patch", buffer_text(&text), text.size));
    return capture_is_cut(&run->patch) || run->patch_is_partial ? mark_cut(fields, "patch") : 0;
}

struct listing_request {
    enum patch_choice choice;
    uint64_t fingerprint; /* unless 0, the patch is deferred */
};

/* `context` is NULL for no patch. */
static int list_changes(struct daemon *daemon, void *context, json_t *fields, struct error *error) {
    const struct listing_request *asked = context;
    struct run *run = &daemon->run;
    const struct sandbox *sandbox = &run->sandbox;
    TRY(run_find_changes(run, true, &run->result, error));
    int judged = verdict_find(run, error);
    /* look() tries again, with the processes frozen. */
    TRY(sandbox->link && !sandbox->fault && !sandbox->is_frozen ? judged : 0);
    CHECK(changes_list(run, fields) ?: json_set(fields, "verdict", json_incref(run->verdict) ?: json_null()),
          error, "cannot list the changes");
    if (!asked)
        return 0;
    /* If the state of the files cannot be told, the patch is made now. */
    if (asked->fingerprint && asked->choice != PATCH_NONE && deferred_patch_pays(&run->changes.manifest) &&
        deferred_patch_set(run, asked->choice, asked->fingerprint, fields) == 0)
        return 0;
    run_make_patch(run, asked->choice);
    CHECK(changes_set_patch(run, fields), error, "cannot pass the patch on");
    return 0;
}

int changes_read_choice(const struct daemon *daemon, const json_t *params, enum patch_choice *choice,
                        struct error *error) {
    const char *text;
    if (!param_get(params, "patch"))
        return 0;
    TRY(param_text(params, "patch", &text, error));
    int found = parse_choice(patch_names, text, error);
    if (found < 0)
        error_prefix(error, "patch");
    TRY(found);
    *choice = found;
    return policy_check_lock(daemon->run.request.policy, "changes.patch", text, error);
}

int changes_for_report(struct daemon *daemon, struct patch_wish wish, json_t **fields, struct error *error) {
    if (has_nothing_to_show(&daemon->run))
        return (*fields = json_object()) ? 0 : out_of_memory(error);
    /* After a fault the files are about to go back. */
    wish.is_deferred &= !daemon->run.sandbox.fault;
    uint64_t fingerprint =
        (wish.is_deferred ? fingerprint_take_settled : fingerprint_take)(&daemon->run.sandbox);
    struct listing_request asked = {wish.choice, wish.is_deferred ? fingerprint : 0};
    /* A violation is part of the verdict. */
    uint64_t key = fingerprint + wish.choice + (wish.is_deferred ? PATCH_CHOICES : 0) +
                   hash_text(daemon->run.sandbox.violation);
    if (!daemon->last_changes || !fingerprint || key != daemon->fingerprint ||
        deferred_patch_has_open_files(daemon->last_changes)) {
        json_decref(TAKE(daemon->last_changes));
        TRY(look(daemon, list_changes, &asked, &daemon->last_changes, error));
        daemon->fingerprint = key;
    }
    *fields = json_incref(daemon->last_changes);
    return 0;
}

static int list_held_paths(struct daemon *daemon, void *context, json_t *fields, struct error *error) {
    AUTO(result_free) struct result result = {0};
    TRY(run_find_changes(&daemon->run, true, &result, error));
    return json_set(fields, "events", events_json(&result.events)) < 0 ? out_of_memory(error) : 0;
}

int changes_find_held(struct daemon *daemon, struct error *error) {
    AUTO_JSON json_t *found = NULL;
    AUTO(strings_free) struct strings before = daemon->held_told;
    daemon->held_told = (struct strings){0};
    TRY(look(daemon, list_held_paths, NULL, &found, error));
    const json_t *events = json_object_get(found, "events");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *detail = json_get_text(event, "detail");
        if (!strings_contain(&before, detail))
            events_add(&daemon->run.sandbox.events, EVENT_GATE, false,
                       json_string_value(json_object_get(event, "hint")), "%s", detail);
        strings_add(&daemon->held_told, detail);
    }
    return 0;
}

int method_changes(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    TRY(fault_tell(daemon, request, error));
    if (!has_nothing_to_show(&daemon->run))
        return look(daemon, list_changes, NULL, &request->result, error);
    return rpc_set_result(request, json_pack("{s[] s[] sn}", "changes", "truncated_fields", "verdict"),
                          error);
}

/* A new string, or NULL if there is no entry. */
static char *find_path(const struct manifest *manifest, const char *name) {
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_FREE char *path = *name == '/' ? xstrdup(name) : path_join(manifest->items[0].name, name);
    bool is_found = path_resolve_in(path, read_no_link, NULL, &place) == 0 &&
                    manifest_find(manifest, place.path, NULL) != NO_ENTRY;
    return is_found ? TAKE(place.path) : NULL;
}

int changes_find_paths(const struct run *run, const struct strings *given, struct strings *paths,
                       struct error *error) {
    const struct manifest *manifest = &run->changes.manifest;
    FOR_EACH(name, given) {
        const char *inside = run->layout.workspace_at ? path_below(*name, run->layout.workspace_at) : NULL;
        char *path = !**name ? NULL : (inside ? find_path(manifest, inside) : NULL) ?: find_path(manifest, *name);
        if (!path)
            return refuse(error, "the sandbox has no change at '%s'", *name);
        strings_take(paths, path);
    }
    return 0;
}

struct diff_request {
    const struct strings *paths;
    struct patch_scope scope;
    const struct loaded_checkpoint *since; /* NULL for all changes */
};

static int make_diff(struct daemon *daemon, void *context, json_t *fields, struct error *error) {
    const struct diff_request *asked = context;
    struct run *run = &daemon->run;
    const struct manifest *manifest = &run->changes.manifest;
    AUTO(strings_free) struct strings paths = {0};
    TRY(run_find_changes(run, true, &run->result, error));
    TRY(asked->since ? changes_since(run, asked->since, error) : 0);
    TRY(changes_find_paths(run, asked->paths, &paths, error));
    AUTO_FREE bool *chosen = xcalloc(manifest->count, sizeof *chosen);
    struct patch_scope scope = asked->scope;
    scope.chosen = paths.count ? chosen : NULL;
    FOR_EACH(path, &paths) {
        uint32_t index = manifest_find(manifest, *path, NULL);
        if (path > paths.items && manifest->items[index].root != scope.root)
            return refuse(error, "the paths are in two of the sandbox's directories, and a patch covers one");
        scope.root = manifest->items[index].root;
        patch_choose(manifest, index, chosen);
    }
    run->patch.limit = MAX_DIFF;
    int result = patch_write(&run->changes, &scope, DIFF_TIMEOUT, receive_into_capture, &run->patch, error);
    TRY(result);
    run->patch_is_partial = result;
    CHECK(json_set(fields, "truncated_fields", json_array()) ?: changes_set_patch(run, fields), error,
          "cannot pass the patch on");
    return 0;
}

static int check_can_show(struct daemon *daemon, struct rpc_call *request, struct error *error) {
    if (sandbox_is_direct(&daemon->run.sandbox))
        return refuse(error, "--workspace-mode direct writes through, so there is no diff");
    return fault_tell(daemon, request, error);
}

int method_diff(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    AUTO(strings_free) struct strings given = {0};
    const struct run_request *opened = &daemon->run.request;
    struct diff_request asked = {&given, {.home = opened->places->home}};
    uint64_t room = MAX_DIFF;
    AUTO_FREE char *since = NULL;
    AUTO(loaded_checkpoint_free) struct loaded_checkpoint loaded = {0};
    TRY(param_word(request->params, "since", &since, error));
    TRY(param_words(request->params, "paths", &given, error)
            ?: param_count(request->params, "room", MAX_DIFF, &room, error));
    asked.scope.room = room;
    /* Whoever asks for a diff wants one, and wants the paths that are named. */
    if (opened->policy->patch == PATCH_SOURCE && !given.count)
        asked.scope.choice = PATCH_SOURCE;
    TRY(changes_read_choice(daemon, request->params, &asked.scope.choice, error)
            ?: check_can_show(daemon, request, error));
    if (since && !streq(since, CHECKPOINT_START)) {
        TRY(checkpoints_load(&daemon->checkpoints, &daemon->run.sandbox, since, &loaded, error));
        asked.since = &loaded;
    }
    return look(daemon, make_diff, &asked, &request->result, error);
}

static int write_manifest(struct daemon *daemon, void *file, json_t *fields, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    TRY(run_find_changes(&daemon->run, true, &daemon->run.result, error));
    manifest_encode(&bytes, &daemon->run.changes.manifest);
    CHECK(buffer_status(&bytes) ?: write_all(*(int *)file, bytes.data, bytes.size)
              ?: json_set(fields, "scratch", word_to_json(daemon->run.group.scratch.path)),
          error, "cannot pass the changes on");
    return 0;
}

int method_manifest(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    TRY(check_can_show(daemon, request, error));
    AUTO_CLOSE int file = sys(memfd_create("manifest", MFD_CLOEXEC));
    CHECK(file, error, "cannot pass the changes on");
    TRY(look(daemon, write_manifest, &file, &request->result, error));
    lseek(file, 0, SEEK_SET);
    request->fd = fd_take(&file);
    return 0;
}
