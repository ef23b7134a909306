/* What becomes of a long-lived sandbox's changes. */
#include "resident/resident.h"

#include <stdio.h>

#include "changes/kept.h"
#include "sandbox/audit.h"

struct settlement {
    struct finish finish;
    char id[ID_LENGTH + 1]; /* of a sandbox that stays */
    struct strings paths;   /* as the caller gave them */
    bool stays;
    bool needs_changes; /* without any, no run is kept */
};

static int settle(struct resident *resident, void *context, json_t *fields, struct error *error) {
    struct settlement *settlement = context;
    struct finish *finish = &settlement->finish;
    struct run *run = &resident->run;
    const struct commit_result *commit = &run->commit;
    const char *id = finish->id ?: run->group.scratch.id;
    AUTO(strings_free) struct strings paths = {0};
    AUTO(result_free) struct result result = {run->result.argv, run->result.settings};
    result_conclude(&result, &run->sandbox);
    strings_free(&run->commit.notes);
    TRY(run_find_changes(run, false, &result, error));
    size_t count = manifest_count_changes(&run->changes.manifest);
    if (settlement->needs_changes && !count)
        return 0;
    CHECK(review_list(run, fields), error, "cannot list the changes");
    if (sandbox_is_direct(&run->sandbox)) {
        result.disposition = DISPOSITION_COMMITTED;
    } else {
        TRY(review_find_paths(&run->changes.manifest, &settlement->paths, &paths, error));
        finish->paths = &paths;
        /* After a failure the sandbox goes on with them. */
        run->changes.spares_layers = true;
        TRY(finish_changes(run, finish, &result, error));
    }
    size_t landed = commit->landing == LANDING_DONE ? commit->landed : 0;
    if (!sandbox_is_direct(&run->sandbox) && (finish->decision == DECIDE_COMMIT || settlement->needs_changes))
        audit_action(run->request.state, settlement->needs_changes ? "keep" : "commit", id,
                     run->layout.roots.items[0], disposition_names[result.disposition],
                     settlement->needs_changes ? count : landed);
    AUTO_JSON json_t *outcome = json_pack(
        "{ss ss sI sI so so}", "id", id, "disposition", disposition_names[result.disposition], "landed",
        (json_int_t)landed, "remaining", (json_int_t)(commit->remaining + commit->landed - landed), "events",
        events_json(&result.events), "notes", json_texts(&commit->notes));
    return json_object_update(fields, outcome) < 0 ? out_of_memory(error) : 0;
}

static void drop_kept_copy(struct resident *resident) {
    struct error ignored;
    if (*resident->kept_copy)
        kept_discard(resident->run.request.state, resident->kept_copy, &ignored);
    *resident->kept_copy = '\0';
}

static int check_state(const struct run *run, struct error *error) {
    return run->request.state->path || sandbox_is_direct(&run->sandbox)
               ? 0
               : refuse(error, "there is no state directory to commit with; 'specjail list' says why");
}

int settle_keep_unasked(struct resident *resident, const char *id, char kept[ID_LENGTH + 1],
                        struct error *error) {
    struct settlement settlement = {{DECIDE_KEEP_UNASKED, id}, .needs_changes = true};
    AUTO_JSON json_t *result = NULL;
    if (sandbox_is_direct(&resident->run.sandbox))
        return 0;
    TRY(check_state(&resident->run, error));
    TRY(errand_run(resident, settle, &settlement, &result, error));
    snprintf(kept, ID_LENGTH + 1, "%s", json_get_text(result, "id"));
    if (*kept)
        drop_kept_copy(resident);
    return 0;
}

/* The processes have gone, and the changes are still in the layers. */
static int go_on_unchanged(struct resident *resident, struct error *error) {
    struct sandbox *sandbox = &resident->run.sandbox;
    char name[ID_LENGTH + 1];
    if (!sandbox_is_direct(sandbox)) {
        CHECK(id_make(name), error, "cannot name a checkpoint");
        /* The limits on checkpoints must not cost the sandbox its changes. */
        if (checkpoints_take(&resident->checkpoints, sandbox, name, error) < 0)
            return checkpoints_hand_over(sandbox, resident->run.group.scratch.fd, error)
                       ?: checkpoints_adopt(sandbox, error);
    }
    return checkpoints_restore(&resident->checkpoints, sandbox, NULL, error);
}

/* Nobody has seen the rollback of an untold fault, so the work to keep is what the sandbox had before it. */
static int keep_before_end(struct resident *resident, char kept[ID_LENGTH + 1], struct error *error) {
    struct sandbox *sandbox = &resident->run.sandbox;
    if (resident->unseen_fault && *resident->rescue.checkpoint && !resident->jobs)
        TRY(checkpoints_restore(&resident->checkpoints, sandbox, resident->rescue.checkpoint, error));
    /* What a guest that does not answer has written out is still worth keeping. */
    if (resident_end_processes(resident, error) < 0)
        sandbox_end(sandbox);
    return settle_keep_unasked(resident, NULL, kept, error);
}

void settle_before_end(struct resident *resident) {
    char kept[ID_LENGTH + 1] = "";
    struct error error;
    resident_release_mounts(resident);
    int result = keep_before_end(resident, kept, &error);
    resident->is_settled = *kept;
    if (*kept)
        error_set(&resident->farewell, 0, "the sandbox has ended, and its changes are kept as the run %s",
                  kept);
    if (result == 0 || resident->got_signal || !resident->run.request.state->path)
        return;
    resident->is_ending = resident->is_idle = false;
    if (!resident->run.sandbox.fault)
        resident_resume(resident, go_on_unchanged(resident, &error), &error);
}

static int go_on(struct resident *resident, const json_t *result, struct error *error) {
    bool has_landed = streq(json_get_text(result, "disposition"), "committed");
    if (has_landed && !json_integer_value(json_object_get(result, "remaining")))
        return checkpoints_rebase(&resident->checkpoints, &resident->run.sandbox, error);
    if (result)
        memcpy(resident->kept_copy, json_get_text(result, "id"), sizeof resident->kept_copy);
    return go_on_unchanged(resident, error);
}

static int conclude(struct resident *resident, struct request *request, struct settlement *settlement,
                    struct error *error) {
    struct error restart;
    TRY(check_state(&resident->run, error));
    /* An ID names one commit, and while the sandbox lives, no kept run. */
    if (settlement->stays) {
        CHECK(id_make(settlement->id), error, "cannot make an ID for the commit");
        settlement->finish.id = settlement->id;
    }
    TRY(fault_tell(resident, request, error) ?: resident_stop(resident, request, error));
    int result = errand_run(resident, settle, settlement, &request->result, error);
    if (result == 0)
        drop_kept_copy(resident);
    /* After a failure the changes are nowhere else. */
    if (settlement->stays || result < 0) {
        if (resident_resume(resident, go_on(resident, request->result, &restart), &restart) < 0)
            json_append(json_object_get(request->result, "notes"), json_text(restart.text));
        return result;
    }
    resident->is_settled = true;
    resident_end(resident);
    return 0;
}

static void settlement_free(struct settlement *settlement) {
    strings_free(&settlement->paths);
}

int method_commit(struct resident *resident, struct request *request, struct error *error) {
    AUTO(settlement_free) struct settlement settlement = {{DECIDE_COMMIT}};
    TRY(request_words(request, "paths", &settlement.paths, error));
    TRY(request_flag(request, "force", &settlement.finish.force, error));
    TRY(request_flag(request, "allow_violation", &settlement.finish.allows_violation, error));
    TRY(request_flag(request, "stay", &settlement.stays, error));
    return conclude(resident, request, &settlement, error);
}

int method_keep(struct resident *resident, struct request *request, struct error *error) {
    bool expires = false;
    TRY(request_flag(request, "expires", &expires, error));
    return conclude(resident, request, &(struct settlement){{expires ? DECIDE_KEEP_UNASKED : DECIDE_KEEP}},
                    error);
}

int method_discard(struct resident *resident, struct request *request, struct error *error) {
    bool stays = false;
    TRY(request_flag(request, "stay", &stays, error));
    if (stays) {
        resident_release_mounts(resident);
        return resident_start_over(resident, request, error);
    }
    resident_end(resident);
    return 0;
}
