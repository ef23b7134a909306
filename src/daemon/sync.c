#include "daemon/sync.h"

#include "changes/recovery.h"
#include "changes/synced.h"
#include "daemon/daemon.h"
#include "policy/databases.h"
#include "sandbox/freeze.h"

/* Completes or reverts a sync whose worker has died, and notes what has come of it. */
static int repair(struct run *run, void *context, json_t *fields, struct error *error) {
    int scratch = run->group.scratch.fd;
    if (faccessat(scratch, SYNCED_PENDING, F_OK, 0) < 0)
        return 0;
    TRY(recover(run->request.state, &run->layout.roots, &run->commit.notes, error));
    CHECK(synced_end(&run->sandbox.roots, scratch, NULL), error, "cannot note what has been synced");
    sync_drop_copies(scratch);
    return 0;
}

static int follow_host(struct run *run, void *context, json_t *fields, struct error *error) {
    TRY(repair(run, context, fields, error));
    CHECK(sync_pull(&run->sandbox), error, "cannot show the sandbox the host's edits of synced files");
    return 0;
}

static bool stands_alone(const struct manifest *manifest, const struct entry *entry) {
    AUTO(strings_free) struct strings names = {0};
    if (!S_ISREG(entry->after.mode ?: entry->before.mode) || S_ISDIR(entry->before.mode) || entry->git_part ||
        entry->peer != NO_ENTRY)
        return false;
    /* A project's secret may have moved here, and must not leave its old file without it. */
    if (is_restored(entry))
        return false;
    database_files(entry->name, &names);
    FOR_EACH(name, &names)
        if (!streq(*name, entry->name) && manifest_child(manifest, entry->parent, *name) != NO_ENTRY)
            return false;
    return true;
}

/* Takes the files that are in conflict out of the changes. False if one cannot be parted from the rest. */
static bool leave_conflicts(struct run *run, struct strings *waiting) {
    struct manifest *manifest = &run->changes.manifest;
    const struct objections *conflicts = &run->commit.objections;
    FOR_EACH(conflict, conflicts) {
        AUTO_FREE char *path = *conflict->path == '/' ? xstrdup(conflict->path)
                                                      : path_join(manifest->items[0].name, conflict->path);
        uint32_t index = manifest_find(manifest, path, NULL);
        if (index == NO_ENTRY || !stands_alone(manifest, &manifest->items[index]))
            return false;
        manifest->items[index].flags |= LANDED;
        strings_add(waiting, path);
    }
    return true;
}

static int land(struct run *run, const struct sync_request *request, struct result *result,
                struct strings *waiting, enum disposition *whole, struct error *error) {
    struct finish finish = {DECIDE_COMMIT, request->id, .force = request->force, .is_sync = true};
    int scratch = run->group.scratch.fd;
    CHECK(synced_begin(&run->changes, scratch) ?: sync_copy(&run->changes, scratch), error,
          "cannot copy the sandbox's changes");
    TRY(finish_changes(run, &finish, result, error));
    *whole = result->disposition;
    if (request->id && *whole != DISPOSITION_COMMITTED)
        TRY(sync_land_part(run, finish, result, waiting, error));
    if (result->disposition == DISPOSITION_CONFLICT && request->leaves_conflicts &&
        leave_conflicts(run, waiting)) {
        commit_result_free(&run->commit);
        run->commit = (struct commit_result){0};
        TRY(finish_changes(run, &finish, result, error));
    }
    CHECK(result->disposition == DISPOSITION_COMMITTED
              ? synced_end(&run->sandbox.roots, scratch, &run->changes.manifest)
              : sys(unlinkat(scratch, SYNCED_PENDING, 0)),
          error, "cannot note what has been synced");
    sync_drop_copies(scratch);
    return 0;
}

static int sync_in_worker(struct run *run, void *request, json_t *fields, struct error *error) {
    AUTO(result_free) struct result result = {.disposition = DISPOSITION_COMMITTED};
    AUTO(strings_free) struct strings waiting = {0};
    const struct commit_result *commit = &run->commit;
    const struct manifest *manifest = &run->changes.manifest;
    enum disposition whole = DISPOSITION_COMMITTED;
    strings_free(&run->commit.notes);
    run->is_syncing = run->has_synced = true;
    TRY(follow_host(run, NULL, NULL, error) ?: run_find_changes(run, true, &result, error));
    size_t count = manifest_count_changes(manifest);
    bool has_any = count || manifest->count > run->sandbox.roots.count;
    CHECK(changes_list(run, fields), error, "cannot list the changes");
    if (has_any)
        TRY(land(run, request, &result, &waiting, &whole, error));
    size_t landed = result.disposition == DISPOSITION_COMMITTED ? commit->landed : 0;
    AUTO_JSON json_t *outcome =
        json_pack("{ss ss sI sI so so sO? so sb}", "id", run->group.scratch.id, "disposition",
                  disposition_names[result.disposition], "landed", (json_int_t)landed, "remaining",
                  (json_int_t)(count - MIN(count, landed)), "events", events_json(&result.events), "notes",
                  json_texts(&commit->notes), "verdict", run->verdict, "waiting", words_to_json(&waiting),
                  "wrote", has_any && result.disposition == DISPOSITION_COMMITTED);
    /* It is only a copy, and the sandbox still has the changes. */
    if (((struct sync_request *)request)->copy_id && whole != DISPOSITION_COMMITTED)
        BEST_EFFORT(sync_keep_copy(run, request, whole, fields, error));
    return json_object_update(fields, outcome) < 0 ? out_of_memory(error) : 0;
}

/* The processes stay frozen until all has landed. A file that one removed before the host had it would leave
 * no whiteout, and then show through again. */
static int run_frozen(struct run *run, run_worker_function *work, void *context, json_t **answer,
                      struct error *error) {
    struct sandbox *sandbox = &run->sandbox;
    AUTO_JSON json_t *repaired = NULL;
    sandbox->refresher.hides_edit = false;
    if (sandbox->watchdog && !sandbox->fault)
        watchdog_check(sandbox->watchdog, false);
    int result = sandbox->fault ? refuse(error, "the sandbox has been stopped")
                                : worker_run_still(run, work, context, answer, error);
    if (result < 0 && !sandbox->fault)
        worker_run_still(run, repair, NULL, &repaired, &(struct error){0});
    /* The next write must get a later change time than the ones that were noted. */
    scratch_stamp(&run->group.scratch, clock_read(CLOCK_REALTIME), &(int64_t){0});
    return result;
}

/* Those that are left tell how the changes began that have yet to land. */
static void forget_events(struct sandbox *sandbox, size_t seen, const struct strings *waiting) {
    struct buffer *events = &sandbox->file_events, left = {0};
    for (struct reader in = reader_of(events->data, events->size); in.left;) {
        AUTO(file_event_free) struct file_event event = {0};
        bool is_new = events->size - in.left >= seen;
        if (file_event_decode(&in, &event) < 0)
            break;
        if (is_new || event.kind == FILE_EVENT_MISSED || strings_contain(waiting, event.path))
            file_event_encode(&left, &event);
    }
    buffer_free(events);
    *events = left;
}

int sync_run(struct run *run, const struct sync_request *request, json_t **answer, struct error *error) {
    struct sandbox *sandbox = &run->sandbox;
    AUTO(strings_free) struct strings waiting = {0};
    TRY(sandbox_freeze(sandbox, error));
    size_t seen = sandbox->file_events.size;
    int result = run_frozen(run, sync_in_worker, (void *)request, answer, error);
    run->has_synced |= synced_exists(run->group.scratch.fd);
    if (result == 0 && json_is_true(json_object_get(*answer, "wrote"))) {
        if (words_from_json(json_object_get(*answer, "waiting"), &waiting) == 0)
            forget_events(sandbox, seen, &waiting);
        jail_forget_lookups(&sandbox->jail);
        sandbox->refresher.synced_at = clock_read(CLOCK_REALTIME_COARSE);
    }
    sandbox_thaw(sandbox);
    json_object_del(*answer, "waiting");
    json_object_del(*answer, "wrote");
    return result;
}

int sync_follow_host(struct run *run, struct error *error) {
    AUTO_JSON json_t *answer = NULL;
    if (!synced_exists(run->group.scratch.fd))
        return 0;
    TRY(sandbox_freeze(&run->sandbox, error));
    jail_forget_lookups(&run->sandbox.jail);
    int result = run_frozen(run, follow_host, NULL, &answer, error);
    sandbox_thaw(&run->sandbox);
    return result;
}

void sync_follow_edits(struct run *run) {
    struct sandbox *sandbox = &run->sandbox;
    bool is_due = sandbox->refresher.hides_edit && sandbox->link && !link_status(sandbox->link);
    sandbox->refresher.hides_edit = false;
    /* The next sync or command tries again, and tells of a failure. */
    if (is_due && !sandbox->fault)
        BEST_EFFORT(sync_follow_host(run, &(struct error){0}));
}
