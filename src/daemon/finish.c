/* What becomes of an open sandbox's changes. */
#include "daemon/daemon.h"

#include <stdio.h>

#include "changes/kept.h"
#include "daemon/sync.h"
#include "sandbox/audit.h"
#include "sandbox/freeze.h"

struct finishing {
    struct finish finish;
    char id[ID_LENGTH + 1]; /* of a sandbox that stays */
    struct strings paths;   /* as the caller gave them */
    bool stays;
    bool needs_changes; /* without any, no run is kept */
};

static int finish_in_worker(struct daemon *daemon, void *context, json_t *fields, struct error *error) {
    struct finishing *finishing = context;
    struct finish *finish = &finishing->finish;
    struct run *run = &daemon->run;
    const struct commit_result *commit = &run->commit;
    const char *id = finish->id ?: run->group.scratch.id;
    AUTO(strings_free) struct strings paths = {0};
    AUTO(result_free) struct result result = {run->result.argv, run->result.settings};
    result_conclude(&result, &run->sandbox);
    strings_free(&run->commit.notes);
    TRY(run_find_changes(run, false, &result, error));
    size_t count = manifest_count_changes(&run->changes.manifest);
    if (finishing->needs_changes && !count)
        return 0;
    CHECK(changes_list(run, fields), error, "cannot list the changes");
    if (sandbox_is_direct(&run->sandbox)) {
        result.disposition = DISPOSITION_COMMITTED;
    } else {
        TRY(changes_find_paths(run, &finishing->paths, &paths, error));
        finish->paths = &paths;
        /* After a failure the sandbox goes on with them. */
        run->changes.spares_layers = true;
        TRY(finish_changes(run, finish, &result, error));
    }
    size_t landed = commit->landing == LANDING_DONE ? commit->landed : 0;
    if (!sandbox_is_direct(&run->sandbox) && (finish->decision == DECIDE_COMMIT || finishing->needs_changes))
        audit_action_in(run->request.conversation, run->request.state,
                        finishing->needs_changes ? "keep" : "commit", id, run->layout.roots.items[0],
                        disposition_names[result.disposition], finishing->needs_changes ? count : landed);
    AUTO_JSON json_t *outcome = json_pack(
        "{ss ss sI sI so so sO?}", "id", id, "disposition", disposition_names[result.disposition], "landed",
        (json_int_t)landed, "remaining", (json_int_t)(commit->remaining + commit->landed - landed), "events",
        events_json(&result.events), "notes", json_texts(&commit->notes), "verdict", run->verdict);
    return json_object_update(fields, outcome) < 0 ? out_of_memory(error) : 0;
}

static void drop_kept_copy(struct daemon *daemon) {
    struct error ignored;
    if (*daemon->kept_copy)
        kept_discard(daemon->run.request.state, daemon->kept_copy, &ignored);
    *daemon->kept_copy = '\0';
}

static int check_state(const struct run *run, struct error *error) {
    return run->request.state->path || sandbox_is_direct(&run->sandbox)
               ? 0
               : refuse(error, "there is no state directory to commit with; 'specjail list' says why");
}

int daemon_keep_unasked(struct daemon *daemon, const char *id, char kept[ID_LENGTH + 1],
                        struct error *error) {
    struct finishing finishing = {{DECIDE_KEEP_UNASKED, id}, .needs_changes = true};
    AUTO_JSON json_t *result = NULL;
    if (sandbox_is_direct(&daemon->run.sandbox))
        return 0;
    TRY(check_state(&daemon->run, error));
    TRY(worker_run(daemon, finish_in_worker, &finishing, &result, error));
    snprintf(kept, ID_LENGTH + 1, "%s", json_get_text(result, "id"));
    if (*kept)
        drop_kept_copy(daemon);
    return 0;
}

int daemon_remount(struct daemon *daemon, struct error *error) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    if (sandbox_is_direct(sandbox))
        return daemon_resume(daemon, checkpoints_remount_direct(sandbox, error), error);
    if (checkpoints_hand_over(sandbox, daemon->run.group.scratch.fd, error) == 0)
        return daemon_resume(daemon, checkpoints_adopt(sandbox, error), error);
    /* A fault's recovery has other ways to save them. */
    sandbox->fault = OUTCOME_ERROR;
    sandbox->error = *error;
    return -EIO;
}

/* The processes have gone, and the changes are still in the layers. */
static int go_on_unchanged(struct daemon *daemon, struct error *error) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    char name[ID_LENGTH + 1];
    if (sandbox_is_direct(sandbox) ||
        (id_make(name) == 0 && checkpoints_take(&daemon->checkpoints, sandbox, name, error) == 0))
        return daemon_resume(daemon, checkpoints_restore(&daemon->checkpoints, sandbox, NULL, error), error);
    /* The limits on checkpoints must not cost the sandbox its changes. */
    return daemon_remount(daemon, error);
}

/* Nobody has seen the rollback of an untold fault, so the work to keep is what the sandbox had before it. */
static int keep_before_end(struct daemon *daemon, char kept[ID_LENGTH + 1], struct error *error) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    if (daemon->unseen_fault && *daemon->rescue.checkpoint && !daemon_has_jobs(daemon))
        TRY(checkpoints_restore(&daemon->checkpoints, sandbox, daemon->rescue.checkpoint, error));
    /* What a guest that does not answer has written out is still worth keeping. */
    if (daemon_end_processes(daemon, error) < 0)
        sandbox_end(sandbox);
    return daemon_keep_unasked(daemon, NULL, kept, error);
}

void daemon_keep_before_end(struct daemon *daemon) {
    char kept[ID_LENGTH + 1] = "";
    struct error error;
    int result = keep_before_end(daemon, kept, &error);
    daemon->is_finished = *kept;
    if (*kept)
        error_set(&daemon->end_reason, 0, "the sandbox has ended, and its changes are kept as the run %s",
                  kept);
    if (result == 0 || daemon->got_signal || !daemon->run.request.state->path)
        return;
    daemon->is_ending = daemon->is_idle = false;
    if (!daemon->run.sandbox.fault)
        go_on_unchanged(daemon, &error);
}

static int go_on(struct daemon *daemon, const json_t *result, struct error *error) {
    bool has_landed = streq(json_get_text(result, "disposition"), "committed");
    if (has_landed && !json_integer_value(json_object_get(result, "remaining")))
        return daemon_resume(daemon, checkpoints_rebase(&daemon->checkpoints, &daemon->run.sandbox, error),
                             error);
    if (result)
        memcpy(daemon->kept_copy, json_get_text(result, "id"), sizeof daemon->kept_copy);
    return go_on_unchanged(daemon, error);
}

static int conclude(struct daemon *daemon, struct rpc_call *request, struct finishing *finishing,
                    struct error *error) {
    struct error restart;
    TRY(check_state(&daemon->run, error));
    /* An ID names one commit, and while the sandbox lives, no kept run. */
    if (finishing->stays) {
        CHECK(id_make(finishing->id), error, "cannot make an ID for the commit");
        finishing->finish.id = finishing->id;
    }
    TRY(fault_tell(daemon, request, error) ?: daemon_stop(daemon, request, error));
    int result = worker_run(daemon, finish_in_worker, finishing, &request->result, error);
    if (result == 0)
        drop_kept_copy(daemon);
    /* After a failure the changes are nowhere else. */
    if (finishing->stays || result < 0) {
        if (go_on(daemon, request->result, &restart) < 0)
            json_append(json_object_get(request->result, "notes"), json_text(restart.text));
        return result;
    }
    daemon->is_finished = true;
    daemon_end(daemon);
    return 0;
}

static void finishing_free(struct finishing *finishing) {
    strings_free(&finishing->paths);
}

int method_commit(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    AUTO(finishing_free) struct finishing finishing = {{DECIDE_COMMIT}};
    TRY(finish_check_workspace(&daemon->run, error));
    TRY(param_words(request->params, "paths", &finishing.paths, error));
    TRY(param_flag(request->params, "force", &finishing.finish.force, error));
    TRY(param_flag(request->params, "allow_violation", &finishing.finish.allows_violation, error));
    TRY(param_flag(request->params, "stay", &finishing.stays, error));
    return conclude(daemon, request, &finishing, error);
}

static bool may_have_processes(struct daemon *daemon) {
    bool is_busy = daemon_has_jobs(daemon);
    return is_busy ||
           sandbox_ask_refresh(&daemon->run.sandbox, &is_busy, &(uint32_t){0}, &(struct error){0}) < 0 ||
           is_busy;
}

/* With no process to hold them open, the synced files need not stay in the layers. `was_busy` is from before
 * the sync: a process that has ended since may have written once more. */
static int go_on_synced(struct daemon *daemon, bool was_busy, struct error *error) {
    struct sandbox *sandbox = &daemon->run.sandbox;
    if (daemon->checkpoints.names.count || daemon->checkpoints.rescued.count)
        checkpoints_forget(&daemon->checkpoints, sandbox);
    drop_kept_copy(daemon);
    if (was_busy || sandbox->fault)
        return 0;
    AUTO(events_free) struct events untold = sandbox->events;
    sandbox->events = (struct events){0};
    TRY(daemon_resume(daemon, checkpoints_rebase(&daemon->checkpoints, sandbox, error), error));
    events_add_all(&sandbox->events, &untold);
    return 0;
}

int method_sync(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    struct run *run = &daemon->run;
    struct sync_request asked = {0};
    struct error restart;
    TRY(param_flag(request->params, "force", &asked.force, error));
    if (sandbox_is_direct(&run->sandbox))
        return refuse(error, "--workspace-mode direct writes through, so there is nothing to sync");
    TRY(finish_check_workspace(run, error) ?: check_state(run, error) ?: fault_tell(daemon, request, error));
    bool was_busy = may_have_processes(daemon);
    int result = sync_run(run, &asked, &request->result, error);
    if (result < 0 && run->sandbox.fault) {
        fault_recover(daemon, true);
        return fault_tell(daemon, request, error);
    }
    TRY(result);
    const char *disposition = json_get_text(request->result, "disposition");
    size_t landed = json_integer_value(json_object_get(request->result, "landed"));
    if (landed || !streq(disposition, "committed"))
        audit_action_in(run->request.conversation, run->request.state, "sync", run->group.scratch.id,
                        run->layout.roots.items[0], disposition, landed);
    if (landed && go_on_synced(daemon, was_busy, &restart) < 0)
        json_append(json_object_get(request->result, "notes"), json_text(restart.text));
    return 0;
}

int method_keep(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    bool expires = false;
    TRY(param_flag(request->params, "expires", &expires, error));
    return conclude(daemon, request, &(struct finishing){{expires ? DECIDE_KEEP_UNASKED : DECIDE_KEEP}},
                    error);
}

int method_discard(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    bool stays = false;
    TRY(param_flag(request->params, "stay", &stays, error));
    if (stays)
        return daemon_start_over(daemon, request, error);
    daemon_end(daemon);
    return 0;
}
