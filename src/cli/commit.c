#include "cli/commit.h"

#include "base/path.h"
#include "base/text.h"
#include "changes/kept.h"
#include "changes/suggest.h"
#include "cli/live.h"
#include "cli/operands.h"
#include "cli/output.h"
#include "cli/request.h"
#include "cli/summary.h"
#include "policy/resolve.h"
#include "sandbox/abandoned.h"
#include "sandbox/audit.h"
#include "sandbox/finish.h"

static struct commit_request make_request(const struct invocation *invocation, struct meter *meter) {
    const struct arguments *arguments = &invocation->arguments;
    return (struct commit_request){
        .state = &invocation->state,
        .id = arguments->operands.count ? arguments->operands.items[0] : NULL,
        .force = arguments->force,
        .merges = arguments->merge,
        .keeps_nothing = arguments->no_undo,
        .progress = meter_start(meter),
    };
}

int objections_to_json(json_t *object, const char *key, const struct objections *objections,
                       const char *why) {
    if (json_object_set_new(object, key, json_array()) < 0)
        return -ENOMEM;
    FOR_EACH(objection, objections) {
        json_t *item = json_object();
        TRY(json_append(json_object_get(object, key), item)
                ?: json_set_text(item, "path", objection->path) ?: json_set_text(item, why, objection->why));
    }
    return 0;
}

json_t *commit_result_to_json(const struct commit_result *result, const char *disposition) {
    bool done = result->landing == LANDING_DONE;
    size_t landed = done ? result->landed : 0, remaining = result->remaining + result->landed - landed;
    AUTO_JSON json_t *object =
        json_pack("{s:i, s:s, s:s, s:I, s:I, s:b}", "version", 1, "id", result->id, "disposition",
                  disposition, "landed", (json_int_t)landed, "remaining", (json_int_t)remaining, "can_merge",
                  result->objections.can_merge);
    return objections_to_json(object, "objections", &result->objections, "reason") < 0 ? NULL : TAKE(object);
}

static int print_result(const struct commit_result *result, const char *disposition, struct error *error) {
    AUTO_JSON json_t *object = commit_result_to_json(result, disposition);
    return print_json(object, error);
}

/* The words of this commit that the next attempt needs too, but for --force, --merge and --allow-change. */
static void spell_given(const struct arguments *arguments, struct buffer *words) {
    for (size_t i = 1; i < arguments->operands.count; i++) {
        buffer_add_text(words, *arguments->operands.items[i] == '-' ? " ./" : " ");
        text_add_shell_word(words, arguments->operands.items[i]);
    }
    FOR_EACH(file, &arguments->policy.sources.given) {
        buffer_add_text(words, " --policy=");
        text_add_shell_word(words, *file);
    }
    buffer_add_text(words, arguments->no_undo ? " --no-undo" : "");
    buffer_add_text(words, arguments->allow_violation ? " --allow-violation" : "");
}

static void say_result(const struct commit_result *result, const struct arguments *arguments) {
    AUTO(buffer_free) struct buffer given = {0};
    bool quiet = arguments->quiet;
    spell_given(arguments, &given);
    summary_objections(&result->objections);
    if (result->landing != LANDING_DONE)
        summary_next_step(result, arguments, buffer_text(&given));
    else if (!quiet && result->remaining)
        say("committed %zu change%s; run %s keeps %zu more", result->landed, plural(result->landed),
            result->id, result->remaining);
    else if (!quiet && result->can_be_undone)
        say("committed %zu change%s; 'specjail undo %s' reverts", result->landed, plural(result->landed),
            result->id);
    else if (!quiet)
        say("committed %zu change%s", result->landed, plural(result->landed));
}

static int conclude(const struct invocation *invocation, const struct commit_result *result,
                    struct error *error) {
    const char *const words[] = {"committed", "conflict", "held"};
    bool done = result->landing == LANDING_DONE;
    int logged = audit_action(&invocation->state, "commit", result->id, result->workspace,
                              words[result->landing], done ? result->landed : 0);
    if (logged < 0)
        say("this is not in the audit log: %s", strerror(-logged));
    if (invocation->arguments.json)
        TRY(print_result(result, words[result->landing], error));
    else
        say_result(result, &invocation->arguments);
    return done ? 0 : STATUS_NOT_COMMITTED;
}

int commit_load_policy(struct invocation *invocation, const char *id, const struct manifest *manifest,
                       struct error *error) {
    struct policy *policy = &invocation->arguments.policy;
    AUTO(strings_free) struct strings roots = {0};
    AUTO_JSON json_t *description = kept_describe(&invocation->state, id);
    const json_t *paths = policy->sources.given.count ? NULL : json_object_get(description, "policy");
    if (!description)
        return refuse(error, "cannot read the description of run %s, which names its policy", id);
    for (size_t i = 0; i < json_array_size(paths); i++)
        strings_add(&policy->sources.given, json_string_value(json_array_get(paths, i)) ?: "");
    const json_t *held = json_object_get(description, "agent_files");
    if (held)
        CHECK(words_from_json(held, &policy->sources.client_files), error,
              "cannot read the description of run %s", id);
    FOR_ROOTS(root, manifest)
        if (!(manifest->items[root].flags & PARTIAL))
            strings_add(&roots, manifest->items[root].name);
    TRY(policy_set(policy, setting_find("workspace.path"), manifest->items[0].name, error));
    int result = invocation_resolve(invocation, error);
    if (result < 0 && json_array_size(paths))
        error_prefix(error, "the run was made with --policy; name that again");
    return result ?: request_load_gate(invocation, &roots, error);
}

/* 0 unless the run had a violation, and the user has not said that it may land all the same. */
static int hold_violation(const struct invocation *invocation, const char *id, struct error *error) {
    AUTO(commit_result_free) struct commit_result result = {0};
    AUTO_JSON json_t *description = kept_describe(&invocation->state, id);
    if (!json_object_get(description, "violation") || invocation->arguments.allow_violation)
        return 0;
    memcpy(result.id, id, ID_LENGTH);
    finish_hold_violation(json_get_text(description, "violation"), &result);
    audit_action(&invocation->state, "commit", id, json_get_text(description, "workspace"), "held", 0);
    if (invocation->arguments.json)
        return print_result(&result, "held", error) ?: STATUS_NOT_COMMITTED;
    AUTO(buffer_free) struct buffer words = {0};
    spell_given(&invocation->arguments, &words);
    suggest_given_allowances(&words, &invocation->arguments.policy);
    summary_objections(&result.objections);
    say("held: nothing was committed, and the run is kept; if 'specjail diff %s' shows that the changes are "
        "safe: specjail commit %s --allow-violation%s%s",
        id, id, summary_conflict_option(&invocation->arguments), buffer_text(&words));
    return STATUS_NOT_COMMITTED;
}

static int commit_kept(struct invocation *invocation, struct approval *approval, struct error *error) {
    const struct strings *operands = &invocation->arguments.operands;
    AUTO(changes_free) struct changes changes = {0};
    AUTO(strings_free) struct strings paths = {0};
    AUTO(commit_result_free) struct commit_result result = {0};
    struct meter meter;
    struct commit_request request = make_request(invocation, &meter);
    TRY(kept_open(&invocation->state, request.id, true, &changes, error));
    TRY(commit_load_policy(invocation, request.id, &changes.manifest, error));
    struct effects_inputs inputs = {&invocation->gate, &invocation->arguments.policy, invocation->places.home,
                                    .state_path = invocation->state.path, approval};
    AUTO_JSON json_t *description = kept_describe(&invocation->state, request.id);
    request.continues = json_is_true(json_object_get(description, "synced"));
    request.judge = effects_judge;
    request.context = &inputs;
    for (size_t i = 1; i < operands->count; i++)
        TRY(operand_find_change(&changes.manifest, operands->items[0], operands->items[i], &paths, error));
    request.paths = &paths;
    int code = commit(&changes, &request, &result, error);
    meter_clear(&meter);
    int saved = code == 0 && result.landing == LANDING_DONE ? approval_save(approval, &invocation->state) : 0;
    if (saved < 0)
        say("cannot record the approval in %s, so these contents will be held again: %s",
            invocation->state.path, strerror(-saved));
    say_all(&result.notes);
    return code ?: conclude(invocation, &result, error);
}

/* A slip in a path must not cost the sandbox its processes. */
static int check_paths(struct live *live, const struct strings *operands, struct error *error) {
    AUTO(changes_free) struct changes changes = {0};
    AUTO(strings_free) struct strings paths = {0};
    if (operands->count > 1)
        TRY(live_changes(live, &changes, error));
    for (size_t i = 1; i < operands->count; i++)
        TRY(operand_find_change(&changes.manifest, operands->items[0], operands->items[i], &paths, error));
    return 0;
}

/* Turns an open sandbox into a kept run. Returns 1 if it wrote through, and so has left none. */
static int keep_open(struct invocation *invocation, struct live *live, struct error *error) {
    struct arguments *arguments = &invocation->arguments;
    AUTO(strings_free) struct strings allowed = {0};
    AUTO_JSON json_t *info = NULL;
    AUTO_JSON json_t *kept = NULL;
    TRY(check_paths(live, &arguments->operands, error) ?: live_ask(live, "info", NULL, &info, error));
    if (json_is_true(json_object_get(info, "empty")))
        return refuse(error, KEPT_IS_EMPTY);
    CHECK(words_from_json(json_object_get(info, "allow_change"), &allowed), error,
          "cannot read the sandbox's --allow-change");
    FOR_EACH(glob, &allowed)
        TRY(policy_set(&arguments->policy, setting_find("changes.allow"), *glob, error));
    /* The paths that are not named are meant to stay. A conflict or a hold is not. */
    AUTO_JSON json_t *params = json_pack("{sb}", "expires", arguments->operands.count == 1);
    TRY(live_ask(live, "keep", params, &kept, error));
    say_listed_events(json_object_get(kept, "events"), "");
    return streq(json_get_text(kept, "disposition"), "committed");
}

int commit_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(live_close) struct live live = {0};
    AUTO(approval_free) struct approval approval = {0};
    struct commit_result nothing = {0};
    if (arguments->force && arguments->merge)
        return refuse(error, "--merge keeps your edits and --force overwrites them, so give only one; name "
                             "paths to treat files differently");
    /* Only this command's own flags: any other was given before there were contents to approve. */
    FOR_EACH(glob, &arguments->policy.allow_change)
        strings_add(&approval.globs, *glob);
    AUTO(strings_free) struct strings notes = {0};
    if (!abandoned_settle(&invocation->state, arguments->operands.items[0], ABANDONED_KEEP, &notes))
        say_all(&notes);
    int result = live_connect(&live, arguments->operands.items[0], error);
    result = result == -ENOENT ? 0 : result ?: keep_open(invocation, &live, error);
    if (result <= 0)
        return result ? live_status(&live, result, error)
                      : hold_violation(invocation, arguments->operands.items[0], error) ?: commit_kept(invocation, &approval, error);
    memcpy(nothing.id, arguments->operands.items[0], ID_LENGTH);
    if (!arguments->json && !arguments->quiet)
        say("direct mode: the changes were written through, and the sandbox has ended");
    return arguments->json ? print_result(&nothing, "committed", error) : 0;
}
