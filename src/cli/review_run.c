/* A kept run in a review. The commit is planned again after each round of answers, until nothing stands in
 * its way. Only then does anything land, and as one commit. */
#include "api/params.h"
#include "base/path.h"
#include "base/text.h"
#include "changes/kept.h"
#include "changes/suggest.h"
#include "changes/withheld.h"
#include "cli/output.h"
#include "cli/review.h"
#include "cli/summary.h"
#include "cli/viewer.h"
#include "policy/resolve.h"
#include "sandbox/audit.h"

#define MAX_COMMAND 200

struct reviewed {
    struct review *review;
    const char *id;
    json_t *description;
    struct changes changes;
    /* For each entry. The first two have an enum withheld; `withheld` covers what is dropped and skipped. */
    uint8_t *withheld, *dropped, *allowed, *overwritten, *merged;
    struct strings globs, lasting; /* for --allow-change: now, and as grants */
    bool force; /* each conflict of the last plan is one that the user has chosen to overwrite */
    bool may_close_directory; /* that of the agent's client, which no glob lets go */
    bool has_allowed, has_dropped, has_skipped;
    struct commit_result result;
};

static void reviewed_free(struct reviewed *run) {
    json_decref(run->description);
    changes_free(&run->changes);
    free(run->withheld);
    free(run->dropped);
    free(run->allowed);
    free(run->overwritten);
    free(run->merged);
    strings_free(&run->globs);
    strings_free(&run->lasting);
    commit_result_free(&run->result);
}

static void policy_and_gate_free(struct invocation *invocation) {
    gate_free(&invocation->gate);
    arguments_free(&invocation->arguments);
}

/* Unlike `specjail commit`, it judges a hooked call as such, so that all that was held is shown. */
static int try_commit(struct reviewed *run, bool only_plans, struct error *error) {
    const struct review *review = run->review;
    AUTO(policy_and_gate_free)
    struct invocation invocation = {CMD_COMMIT, .places = *review->places, .state = *review->state};
    struct policy *policy = &invocation.arguments.policy;
    const char *start = json_get_text(run->description, "directory");
    const json_t *client_files = json_object_get(run->description, "client_files");
    struct meter meter;
    FOR_EACH(glob, &run->globs)
        TRY(policy_set(policy, setting_find("changes.allow"), *glob, error));
    TRY(commit_load_policy(&invocation, run->id, &run->changes.manifest, error));
    if (client_files)
        CHECK(words_from_json(client_files, &policy->sources.client_files), error,
              "cannot read the description of run %s", run->id);
    if (client_files && !run->may_close_directory)
        policy->sources.client_directory = xstrdup(start);
    struct effects_inputs inputs = {&invocation.gate, policy, review->places->home,
                                    .state_path = review->state->path, .start = *start ? start : NULL};
    struct commit_request request = {review->state,
                                     run->id,
                                     .judge = effects_judge,
                                     .context = &inputs,
                                     .force = run->force,
                                     .continues = json_is_true(json_object_get(run->description, "synced")),
                                     .progress = meter_start(&meter),
                                     .withheld = run->withheld,
                                     .only_plans = only_plans,
                                     .merged = run->merged};
    commit_result_free(&run->result);
    run->result = (struct commit_result){0};
    int code = commit(&run->changes, &request, &run->result, error);
    meter_clear(&meter);
    say_all(&run->result.notes);
    return code;
}

static bool is_overwritten(const struct reviewed *run, const struct objection *objection) {
    return !run->force && run->result.landing == LANDING_CONFLICT && objection->remedy <= REMEDY_RERUN &&
           run->overwritten[objection_entry(&run->changes.manifest, objection)];
}

/* `force` covers every conflict, so those that came up while the user was reading must be asked about first.
 */
static int plan_commit(struct reviewed *run, struct error *error) {
    run->force = false;
    TRY(try_commit(run, true, error));
    FOR_EACH(objection, &run->result.objections)
        if (!is_overwritten(run, objection))
            return 0;
    run->force = run->result.landing == LANDING_CONFLICT;
    return run->force ? try_commit(run, true, error) : 0;
}

static int by_question_and_path(const void *left, const void *right) {
    const struct objection *a = left, *b = right;
    return suggest_compare_questions(a, b) ?: strcmp(a->path, b->path);
}

/* An allowance covers all below a directory, so all of that is shown. git's own state has no readable diff.
 */
static void show_patch(struct reviewed *run, const struct objections *asked, bool is_held) {
    const struct manifest *manifest = &run->changes.manifest;
    AUTO_FREE bool *chosen = xcalloc(manifest->count, sizeof *chosen);
    struct error error;
    FOR_EACH(objection, asked) {
        uint32_t index = objection_entry(manifest, objection);
        const struct entry *entry = &manifest->items[index];
        if (*objection->path && (is_held || !entry->git_part || entry->git_part == GIT_OTHER))
            patch_choose(manifest, index, chosen);
    }
    FOR_ROOTS(root, manifest) {
        struct patch_scope scope = {manifest->items[root].root, chosen};
        if (memchr(chosen + root, true, manifest->items[root].end - root) &&
            view_patch(STDERR_FILENO, &run->changes, &scope, &error) < 0)
            say("%s", error.text);
    }
}

static size_t count_bound(const struct manifest *manifest, const struct objections *asked) {
    AUTO_FREE uint8_t *withheld = xcalloc(manifest->count, 1);
    size_t count = 0;
    FOR_EACH(objection, asked)
        withhold(manifest, objection, withheld);
    AUTO_FREE uint8_t *chosen = selection_without(manifest, withheld, false);
    for (uint32_t index = 0; index < manifest->count; index++)
        count += !chosen[index] && !withheld[index] && change_kind(manifest, index);
    return count;
}

static void allow(struct reviewed *run, const struct objection *objection, bool lasts) {
    const struct manifest *manifest = &run->changes.manifest;
    uint32_t index = objection_entry(manifest, objection);
    AUTO_FREE char *path = manifest_full_path(manifest, index);
    AUTO(buffer_free) struct buffer glob = {0};
    text_add_glob(&glob, objection->path);
    run->allowed[index] = true;
    run->may_close_directory |= !!path_below(json_get_text(run->description, "directory"), path);
    strings_add(&run->globs, buffer_text(&glob));
    if (lasts)
        strings_add(&run->lasting, buffer_text(&glob));
}

/* `was_allowed` marks the entries of earlier rounds: for one that is held still, allowing does not help. */
static void ask_about(struct reviewed *run, const struct objections *asked, const uint8_t *was_allowed) {
    const struct manifest *manifest = &run->changes.manifest;
    bool is_held = run->result.landing == LANDING_HELD, has_directory = false, can_merge = true;
    bool can_pass = is_held || asked->items->remedy <= REMEDY_RERUN;
    FOR_EACH(objection, asked) {
        uint32_t index = objection_entry(manifest, objection);
        can_pass &= !is_held || (*objection->path && !was_allowed[index]);
        can_merge &= objection->can_merge;
        has_directory |= entry_is_directory(&manifest->items[index]);
    }
    write_text(STDERR_FILENO, "\n", 1);
    if (can_pass)
        show_patch(run, asked, is_held);
    summary_objections(asked);
    size_t bound = count_bound(manifest, asked);
    bool offers_always = is_held && can_pass && !has_directory;
    if (bound)
        say("%zu more change%s cannot land without that, and would be dropped or skipped too", bound,
            plural(bound));
    if (offers_always)
        say("'always' also lets every later change to %s land, whatever it holds",
            asked->count == 1 ? "that path" : "those paths");
    if (!is_held && can_pass && asked->items->remedy == REMEDY_RERUN)
        say("a repository whose refs are in conflict stays as the host has it");
    enum answer answer = can_merge ? review_ask_merge(run->review)
                                   : review_ask(run->review,
                                                !can_pass ? NULL
                                                : is_held ? "allow [o]nce"
                                                          : "[o]verwrite the host's",
                                                offers_always);
    bool passes = answer == ANSWER_ONCE || answer == ANSWER_ALWAYS || answer == ANSWER_MERGE;
    run->has_allowed |= passes;
    run->has_dropped |= answer == ANSWER_DROP;
    run->has_skipped |= answer == ANSWER_SKIP;
    FOR_EACH(objection, asked) {
        if (passes && is_held)
            allow(run, objection, answer == ANSWER_ALWAYS);
        run->overwritten[objection_entry(manifest, objection)] |= answer == ANSWER_ONCE && !is_held;
        if (!is_held)
            run->merged[objection_entry(manifest, objection)] = answer == ANSWER_MERGE;
        if (!passes)
            withhold(manifest, objection, run->withheld);
        if (answer == ANSWER_DROP)
            withhold(manifest, objection, run->dropped);
    }
}

/* Returns whether the objections had anything new. */
static bool ask_round(struct reviewed *run) {
    const struct manifest *manifest = &run->changes.manifest;
    struct objections *all = &run->result.objections;
    AUTO_FREE uint8_t *was_allowed = memcpy(xcalloc(manifest->count, 1), run->allowed, manifest->count);
    bool has_any = false;
    LIST_SORT(all, by_question_and_path);
    for (size_t first = 0, end = 0; first < all->count; first = end) {
        AUTO_FREE uint8_t *chosen = selection_without(manifest, run->withheld, false);
        AUTO_LIST struct objections asked = {0};
        /* Conflicts that --force does not override come first, and may take the others with them. */
        for (; end < all->count && !suggest_compare_questions(&all->items[first], &all->items[end]); end++)
            if (chosen[objection_entry(manifest, &all->items[end])] &&
                !is_overwritten(run, &all->items[end]) &&
                (all->remedy <= REMEDY_RERUN || all->items[end].remedy == all->remedy))
                *LIST_ADD(&asked) = all->items[end];
        has_any |= (asked.total = asked.count) > 0;
        if (asked.count && !run->review->has_quit)
            ask_about(run, &asked, was_allowed);
        else
            FOR_EACH(objection, &asked) {
                withhold(manifest, objection, run->withheld);
                run->has_skipped = true;
            }
    }
    return has_any;
}

/* For changes that no question was about, and that no allowed one takes along. */
static enum answer ask_about_rest(struct reviewed *run) {
    if (run->review->has_quit || (run->has_skipped && !run->has_dropped))
        return ANSWER_SKIP;
    write_text(STDERR_FILENO, "\n", 1);
    summary_write(STDERR_FILENO, &run->changes, run->review->places, SUMMARY_SHORT);
    say("nothing stands in the way of %s%zu change%s", run->has_dropped ? "the other " : "",
        run->result.landed, plural(run->result.landed));
    return review_ask(run->review, "c[o]mmit", false);
}

static int land_allowed(struct reviewed *run, struct error *error) {
    const struct commit_result *result = &run->result;
    TRY(try_commit(run, false, error));
    if (result->landing != LANDING_DONE)
        return STATUS_NOT_COMMITTED;
    audit_action(run->review->state, "commit", run->id, result->workspace, "committed", result->landed);
    say(result->can_be_undone ? "committed %zu change%s; 'specjail undo %s' reverts"
                              : "committed %zu change%s of run %s",
        result->landed, plural(result->landed), run->id);
    return 0;
}

/* `with_rest` also drops what could have landed. */
static int drop(struct reviewed *run, bool with_rest, struct error *error) {
    const struct state *state = run->review->state;
    struct manifest *manifest = &run->changes.manifest;
    AUTO_FREE uint8_t *spared = selection_without(manifest, run->dropped, false);
    AUTO_FREE uint8_t *rest = selection_without(manifest, run->withheld, false);
    size_t before = manifest_count_changes(manifest);
    for (uint32_t index = 0; index < manifest->count; index++)
        if (!spared[index] || (with_rest && rest[index] == CHOSEN))
            manifest->items[index].flags |= LANDED;
    size_t left = manifest_count_changes(manifest);
    if (left) {
        CHECK(kept_update(state, run->id, &run->changes), error, "cannot update run %s", run->id);
    } else {
        changes_free(&run->changes);
        TRY(kept_discard(state, run->id, error));
    }
    audit_action(state, "discard", run->id, run->result.workspace, "discarded", before - left);
    say("dropped %zu change%s", before - left, plural(before - left));
    return 0;
}

static int settle(struct reviewed *run, struct error *error) {
    const struct commit_result *result = &run->result;
    do
        TRY(plan_commit(run, error));
    while (result->landing != LANDING_DONE && ask_round(run) && !run->review->is_interrupted);
    enum answer rest = result->landing != LANDING_DONE || !result->landed ? ANSWER_SKIP
                       : run->has_allowed                                 ? ANSWER_ONCE
                                                                          : ask_about_rest(run);
    if (run->review->is_interrupted || result->landing != LANDING_DONE)
        return STATUS_NOT_COMMITTED;
    int status = rest == ANSWER_ONCE ? land_allowed(run, error) : 0;
    if (status)
        return status;
    bool is_gone = rest == ANSWER_ONCE && !result->remaining;
    if (!is_gone && (run->has_dropped || rest == ANSWER_DROP || !(result->landed + result->remaining)))
        TRY(drop(run, rest == ANSWER_DROP, error));
    return run->lasting.count ? review_grant(result->workspace, "changes.allow", &run->lasting, error) : 0;
}

int review_run(struct review *review, const char *id, struct error *error) {
    AUTO(reviewed_free) struct reviewed run = {review, id, kept_describe(review->state, id)};
    TRY(kept_open(review->state, id, true, &run.changes, error));
    const struct manifest *manifest = &run.changes.manifest;
    const char *command = json_get_text(run.description, "command");
    size_t count = manifest_count_changes(manifest);
    if (json_object_get(run.description, "violation"))
        return refuse(
            error,
            "run %s had a sandbox violation; if 'specjail diff %s' shows that its changes are safe: "
            "specjail commit %s --allow-violation",
            id, id, id);
    run.withheld = xcalloc(manifest->count, 1);
    run.dropped = xcalloc(manifest->count, 1);
    run.allowed = xcalloc(manifest->count, 1);
    run.overwritten = xcalloc(manifest->count, 1);
    run.merged = xcalloc(manifest->count, 1);
    say("run %s, at %.19sZ in %s: %.*s%s", id, json_get_text(run.description, "time"),
        manifest->items[0].name, MAX_COMMAND, command, strlen(command) > MAX_COMMAND ? "..." : "");
    say("it keeps %zu change%s; any that no question names land with those that you allow", count,
        plural(count));
    int status = settle(&run, error);
    if (status > 0 && !review->is_interrupted)
        summary_objections(&run.result.objections);
    AUTO_JSON json_t *left = kept_describe(review->state, id);
    if (left && status >= 0)
        say("%srun %s stays kept", status ? "nothing was committed; " : "", id);
    return status;
}
