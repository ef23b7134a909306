#include "sandbox/finish_part.h"

#include "changes/kept.h"
#include "changes/partial.h"
#include "sandbox/audit.h"

int finish_describe_waiting(const struct run *run, const struct result *result, json_t *description) {
    const struct policy_sources *sources = &run->request.policy->sources;
    if (result->disposition < DISPOSITION_CONFLICT)
        return 0;
    TRY(json_set_text(description, "disposition", disposition_names[result->disposition]));
    TRY(json_set_text(description, "directory", sources->client_directory ?: run->layout.directory));
    return sources->client_directory
               ? json_set(description, "client_files", json_texts(&sources->client_files))
               : 0;
}

void finish_in_part(struct run *run) {
    struct result *result = &run->result;
    const struct commit_result *part = &run->commit;
    bool was_held = result->disposition == DISPOSITION_HELD;
    if (!*result->kept || *run->sandbox.violation ||
        (!was_held &&
         (result->disposition != DISPOSITION_CONFLICT || part->objections.remedy != REMEDY_WAIT)))
        return;
    AUTO(changes_free) struct changes changes = {0};
    struct effects_inputs inputs = run_effects(run);
    struct commit_request request = {
        run->request.state,           result->kept,
        .judge = effects_judge,       .context = &inputs,
        .continues = run->has_synced, .frees_work_trees = run->request.policy->agent.is_running};
    struct error error;
    if (kept_open(request.state, request.id, true, &changes, &error) < 0 ||
        commit_in_part(&changes, &request, &run->commit, &error) < 0) {
        strings_addf(&run->recovered, "the other changes could not be applied: %s", error.text);
    } else if (part->landing == LANDING_CONFLICT) {
        result->disposition = DISPOSITION_CONFLICT;
    } else if (part->landing == LANDING_DONE) {
        result->disposition = part->remaining ? result->disposition : DISPOSITION_COMMITTED;
        audit_action(request.state, "commit", request.id, part->workspace, "committed", part->landed);
    }
}
