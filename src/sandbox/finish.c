#include "sandbox/finish.h"

#include <stdio.h>

#include "api/params.h"
#include "changes/kept.h"
#include "sandbox/abandoned.h"
#include "sandbox/audit.h"
#include "sandbox/finish_part.h"
#include "sandbox/verdict.h"

enum decision finish_decide(const struct run *run) {
    const struct policy *policy = run->request.policy;
    const struct result *result = &run->result;
    /* What the user cut short is half done, whatever --commit says. */
    bool is_whole = result->disposition == DISPOSITION_DISCARDED &&
                    (result->outcome == OUTCOME_EXITED || !run->command.interrupted);
    if (!run->changes.manifest.count)
        return DECIDE_DISCARD;
    if (is_whole && (policy->commit == COMMIT_ALWAYS || (policy->commit && !result_exit_code(result))))
        return DECIDE_COMMIT;
    if (policy->keep)
        return DECIDE_KEEP;
    return !is_whole && run->request.keeps_stopped && run->request.may_commit &&
                   manifest_count_changes(&run->changes.manifest)
               ? DECIDE_KEEP_UNASKED
               : DECIDE_DISCARD;
}

/* A later commit is judged by the Rego of the run's --policy files too. */
static int add_policy_files(const struct run *run, json_t *description) {
    AUTO(strings_free) struct strings paths = {0};
    AUTO_FREE char *here = getcwd(NULL, 0);
    bool judges = false;
    for (size_t i = 0; run->request.gate && i < run->request.gate->count; i++)
        judges |= run->request.gate->items[i].judges & JUDGES_CHANGES;
    FOR_EACH(given, &run->request.policy->sources.given)
        if (judges)
            strings_take(&paths, **given == '/' || !here ? xstrdup(*given) : path_join(here, *given));
    return paths.count ? json_set(description, "policy", json_texts(&paths)) : 0;
}

json_t *finish_describe(const struct run *run, const struct result *result, bool expires) {
    AUTO_JSON json_t *description = audit_describe(run, result);
    const struct policy *policy = run->request.policy;
    const char *violation = run->sandbox.violation;
    if (!description || add_policy_files(run, description) < 0 ||
        finish_describe_waiting(run, result, description) < 0 ||
        (expires && json_set(description, "expires", json_true()) < 0) ||
        (policy->agent.is_running &&
         json_set(description, "agent_files", words_to_json(&policy->sources.client_files)) < 0) ||
        (run->layout.is_empty && json_set(description, "empty", json_true()) < 0) ||
        (run->has_synced && json_set(description, "synced", json_true()) < 0) ||
        (*violation && json_set_text(description, "violation", violation) < 0))
        return NULL;
    return TAKE(description);
}

static int keep(struct run *run, const char *id, bool expires, struct result *result, struct error *error) {
    AUTO_JSON json_t *description = finish_describe(run, result, expires);
    if (!description)
        return out_of_memory(error);
    TRY(kept_save(run->request.state, id, description, &run->changes, error));
    snprintf(result->kept, sizeof result->kept, "%s", id);
    result->disposition = result->disposition ?: DISPOSITION_KEPT;
    return 0;
}

void finish_hold_violation(const char *violation, struct commit_result *result) {
    char why[512];
    snprintf(why, sizeof why, "the changes stem from a run with a sandbox violation: %.300s", violation);
    result->landing = LANDING_HELD;
    objections_add_text(&result->objections, "", why);
}

static void note_landing(const struct commit_result *commit, struct result *result) {
    if (commit->landing == LANDING_DONE) {
        result->disposition = DISPOSITION_COMMITTED;
    } else if (commit->landing == LANDING_HELD) {
        result->disposition = DISPOSITION_HELD;
        result_add_objections(result, EVENT_GATE, &commit->objections, "allow it with --allow-change");
    } else {
        result->disposition = DISPOSITION_CONFLICT;
        result_add_objections(result, EVENT_FILESYSTEM, &commit->objections,
                              objections_hint(&commit->objections));
    }
}

int finish_check_workspace(const struct run *run, struct error *error) {
    return run->layout.is_empty ? refuse(error, KEPT_IS_EMPTY) : 0;
}

static int land(struct run *run, const struct finish *finish, const char *id, struct result *result,
                struct error *error) {
    TRY(finish_check_workspace(run, error));
    struct effects_inputs inputs = run_effects(run);
    AUTO_JSON json_t *description =
        run->changes.manifest.count > 1
            ? audit_describe(run,
                             result->argv ? result : &(struct result){run->result.argv, run->result.settings})
            : NULL;
    struct commit_request request = {.state = run->request.state,
                                     .description = description,
                                     .id = id,
                                     .paths = finish->paths,
                                     .judge = effects_judge,
                                     .context = &inputs,
                                     .force = finish->force,
                                     .continues = run->has_synced,
                                     .progress = finish->progress,
                                     .withheld = finish->withheld,
                                     .frees_work_trees = run->request.policy->agent.is_running};
    /* Only a kept run can land in parts. The rest is a mere copy if the sandbox goes on under its own id. */
    if (finish->paths && finish->paths->count) {
        TRY(keep(run, id, finish->id, result, error));
        changes_free(&run->changes);
        TRY(kept_open(request.state, id, true, &run->changes, error));
    }
    if (*run->sandbox.violation && !finish->allows_violation)
        finish_hold_violation(run->sandbox.violation, &run->commit);
    else
        TRY(commit(&run->changes, &request, &run->commit, error));
    note_landing(&run->commit, result);
    verdict_set(run, run->commit.landing == LANDING_HELD ? &run->commit.objections : &(struct objections){0});
    return 0;
}

int finish_changes(struct run *run, const struct finish *finish, struct result *result, struct error *error) {
    const char *id = finish->id ?: run->group.scratch.id;
    if (finish->decision == DECIDE_COMMIT)
        TRY(land(run, finish, id, result, error));
    if (finish->decision == DECIDE_DISCARD || result->disposition == DISPOSITION_COMMITTED || *result->kept ||
        finish->is_sync)
        return 0;
    return keep(run, id, finish->decision != DECIDE_KEEP && !run->request.policy->keep, result, error);
}

void finish_run(struct run *run, enum decision decision, const struct progress *progress) {
    struct result *result = &run->result;
    struct error error;
    if (decision == DECIDE_DISCARD)
        abandoned_unmark(run);
    else if (manifest_count_changes(&run->changes.manifest))
        run->changes.spares_layers = abandoned_mark_scanned(run) < 0;
    /* A commit asks the gate by itself. */
    if (run->request.reports_output && decision != DECIDE_COMMIT)
        verdict_find(run, &error);
    int status = finish_changes(run, &(struct finish){decision, .progress = *progress}, result, &error);
    /* The disposition is still unset if it was the commit that failed, and not the keeping. */
    if (status < 0 && decision == DECIDE_COMMIT && !result->disposition) {
        result->error = error;
        if (run->request.reports_output)
            verdict_find(run, &error);
        status = finish_changes(run, &(struct finish){DECIDE_KEEP_UNASKED}, result, &error);
        result->commit_failed = status == 0;
        if (status < 0)
            strings_add(&run->commit.notes, result->error.text);
    }
    if (status == 0) {
        abandoned_unmark(run);
        return;
    }
    if (run->is_marked)
        abandoned_leave(run);
    /* A run that was stopped has its exit status already. */
    if (result->disposition == DISPOSITION_ROLLED_BACK)
        strings_add(&run->commit.notes, error.text);
    else
        result_fail(result, &error);
    result->disposition = DISPOSITION_ROLLED_BACK;
}
