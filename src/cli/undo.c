/* `undo` and `redo`. One commit is reverted from its undo record, which has the very files that it replaced.
 * Anything else is a rewind: a new commit, composed from the history. */
#include "base/path.h"
#include "base/text.h"
#include "changes/timeline_compose.h"
#include "changes/timeline_standing.h"
#include "cli/commit.h"
#include "cli/operands.h"
#include "cli/output.h"
#include "cli/rewind.h"
#include "cli/summary.h"
#include "cli/undo_pushes.h"
#include "policy/layout.h"
#include "policy/resolve.h"
#include "sandbox/audit.h"

#define MAX_NAMED 20

struct undo {
    struct invocation *invocation;
    enum journal_kind verb;
    struct timeline timeline;
    bool *chosen;
    struct timeline_times reverts;
    char *id;              /* of the one run, if it is about one */
    struct buffer subject; /* for messages */
    struct buffer words;   /* that say the same on a command line, each after a space */
    char *const *paths;    /* as given */
    size_t path_count;
    struct strings lacking;
    struct commit_result result;
};

static void undo_free(struct undo *undo) {
    timeline_free(&undo->timeline);
    free(undo->chosen);
    free(undo->reverts.items);
    free(undo->id);
    buffer_free(&undo->subject);
    buffer_free(&undo->words);
    strings_free(&undo->lacking);
    commit_result_free(&undo->result);
}

static void forget_result(struct undo *undo) {
    commit_result_free(&undo->result);
    strings_free(&undo->lacking);
    undo->result = (struct commit_result){0};
}

static struct commit_request make_request(const struct undo *undo, struct meter *meter) {
    const struct arguments *arguments = &undo->invocation->arguments;
    return (struct commit_request){
        .state = &undo->invocation->state,
        .id = undo->id,
        .force = arguments->force,
        .keeps_nothing = arguments->no_undo,
        .progress = meter_start(meter),
        .only_plans = arguments->dry_run,
        .lists = arguments->dry_run || arguments->json,
    };
}

static int add_paths(const struct undo *undo, const struct manifest *manifest, struct strings *paths,
                     struct error *error) {
    for (size_t i = 0; i < undo->path_count; i++)
        TRY(operand_find_change(manifest, undo->id, undo->paths[i], paths, error));
    /* Half a rename would lose the file. */
    for (size_t i = 0; i < undo->path_count; i++) {
        uint32_t top = manifest_find(manifest, paths->items[i], NULL);
        for (uint32_t index = top; index < manifest->items[top].end; index++) {
            uint32_t peer = manifest->items[index].peer;
            if (peer != NO_ENTRY && (peer < top || peer >= manifest->items[top].end))
                strings_take(paths, manifest_full_path(manifest, peer));
        }
    }
    return 0;
}

static int check_paths(struct undo *undo, const struct manifest *manifest, const struct strings *paths,
                       struct error *error) {
    AUTO(strings_free) struct strings all = undo->lacking;
    undo->lacking = (struct strings){0};
    FOR_EACH(path, &all)
        if (!paths->count || path_below_any(*path, paths))
            strings_add(&undo->lacking, *path);
    FOR_EACH(path, paths)
        if (manifest->items[manifest_find(manifest, *path, NULL)].flags & LANDED)
            return refuse(error, "%s cannot be reverted: %s", *path,
                          strings_contain(&all, *path) ? "its old contents were not kept"
                                                       : "git's objects stay");
    return 0;
}

/* It is the user's own command, and restores what was there. */
static int hold_nothing(const void *context, struct changes *changes, const struct manifest *plan,
                        struct objections *held, struct error *error) {
    return 0;
}

static int rewind_chosen(struct undo *undo, bool only_plans, struct error *error) {
    const struct arguments *arguments = &undo->invocation->arguments;
    AUTO(changes_free) struct changes changes = {0};
    AUTO(timeline_gaps_free) struct timeline_gaps gaps = {0};
    AUTO(strings_free) struct strings paths = {0};
    AUTO_FREE char *command = xasprintf("specjail undo%s", buffer_text(&undo->words));
    AUTO_JSON json_t *description = json_pack("{ss}", "tool", undo->path_count ? REWIND_OF_PATHS : "");
    char id[ID_LENGTH + 1];
    struct meter meter;
    if (arguments->force && arguments->no_undo)
        return refuse(error,
                      "with --no-undo nothing could bring back what --force overwrites; give only one");
    CHECK(id_make(id) ?: json_set_text(description, "command", command), error, "cannot name the rewind");
    TRY(timeline_compose(&undo->timeline, undo->chosen, &changes, &gaps, error));
    TRY(add_paths(undo, &changes.manifest, &paths, error));
    TRY(timeline_turn_round(&changes, &gaps, &undo->lacking, error));
    TRY(check_paths(undo, &changes.manifest, &paths, error));
    /* It would hide the last real one from `redo`. One run's is recorded, or `undo` would never get past it.
     */
    if (!undo->id && !manifest_count_changes(&changes.manifest))
        return 0;
    struct commit_request request = make_request(undo, &meter);
    request.id = id;
    request.paths = &paths;
    request.judge = hold_nothing;
    request.merges = arguments->merge;
    request.only_plans |= only_plans;
    request.description = description;
    request.reverts = &undo->reverts;
    request.gaps = &gaps;
    int code = commit(&changes, &request, &undo->result, error);
    meter_clear(&meter);
    undo->result.remaining = 0;
    return code;
}

static json_t *find_pushes(const struct undo *undo) {
    return undo_find_pushes(&undo->timeline, &undo->reverts, undo->id,
                            undo->invocation->arguments.conversation);
}

static int print_result(const struct undo *undo, const char *disposition, struct error *error) {
    const struct commit_result *result = &undo->result;
    AUTO_JSON json_t *object = commit_result_to_json(result, disposition);
    CHECK(objections_to_json(object, "changes", &result->changes, "kind")
              ?: objections_to_json(object, "overwritten", &result->overwritten, "reason")
              ?: json_object_set_new(object, "dry_run", json_boolean(undo->invocation->arguments.dry_run))
              ?: json_object_set_new(object, "not_restored", json_array()), error, "cannot list the changes");
    AUTO_JSON json_t *pushes = find_pushes(undo);
    if (json_array_size(pushes))
        json_object_set(object, "pushes", pushes);
    FOR_EACH(path, &undo->lacking) {
        json_t *item = json_object();
        CHECK(json_append(json_object_get(object, "not_restored"), item)
                  ?: json_set_text(item, "path", *path),
              error, "cannot list the changes");
    }
    return print_json(object, error);
}

static void say_conflict(const struct undo *undo) {
    static const char opening[] = "conflict: nothing was reverted";
    const struct objections *conflicts = &undo->result.objections;
    const char *verb = journal_kind_names[undo->verb], *words = buffer_text(&undo->words);
    const char *but =
        conflicts->remedy == REMEDY_RERUN ? ", but leaves a repository whose refs have changed as it is" : "";
    summary_objections(conflicts);
    if (conflicts->can_merge)
        say("the edits are on different lines; to keep yours: specjail undo --merge%s", words);
    if (conflicts->remedy > REMEDY_RERUN)
        say("%s; when that is settled, run this again: specjail %s%s%s", opening, verb,
            undo->invocation->arguments.merge ? " --merge" : "", words);
    else if (strchr(words, '\''))
        say("%s; this overwrites those edits%s: specjail %s --force%s", opening, but, verb, words);
    else
        say("%s; 'specjail %s --force%s' overwrites those edits%s", opening, verb, words, but);
}

/* Also with --quiet. */
static void say_losses(const struct undo *undo) {
    const struct objections *lost = &undo->result.overwritten;
    bool is_dry = undo->invocation->arguments.dry_run;
    FOR_EACH(edit, lost)
        say("%s %s; that edit %s lost", edit->path, edit->why, is_dry ? "would be" : "is");
    if (lost->total > lost->count)
        say("... and %zu more", lost->total - lost->count);
    if (lost->total && undo->result.can_be_undone)
        say("to have those edits back: specjail %s %s", undo->verb == JOURNAL_UNDO ? "redo" : "undo",
            undo->result.id);
    for (size_t i = 0; i < MIN(undo->lacking.count, MAX_NAMED); i++)
        say("%s is not restored: its old contents were not kept, or another program writes it too",
            undo->lacking.items[i]);
    if (undo->lacking.count > MAX_NAMED)
        say("... and %zu more", undo->lacking.count - MAX_NAMED);
}

static int say_done(const struct undo *undo, struct error *error) {
    const struct arguments *arguments = &undo->invocation->arguments;
    const struct commit_result *result = &undo->result;
    const char *subject = buffer_text(&undo->subject);
    AUTO(buffer_free) struct buffer list = {0};
    FOR_EACH(change, &result->changes)
        add_safe_line(&list, "%-8s  %s", change->why, change->path);
    TRY(list.size ? print(&list, error) : 0);
    say_losses(undo);
    if (arguments->quiet)
        return 0;
    if (arguments->dry_run)
        say("would revert %zu change%s of %s", result->landed, plural(result->landed), subject);
    else if (undo->verb == JOURNAL_REDO)
        say("restored %zu change%s of %s", result->landed, plural(result->landed), subject);
    else
        say("reverted %zu change%s of %s%s", result->landed, plural(result->landed), subject,
            result->can_be_undone ? "; 'specjail redo' brings them back" : "");
    return 0;
}

static int conclude(const struct undo *undo, int code, struct error *error) {
    const struct invocation *invocation = undo->invocation;
    const struct commit_result *result = &undo->result;
    bool done = result->landing == LANDING_DONE;
    const char *word = !done ? "conflict" : undo->verb == JOURNAL_UNDO ? "reverted" : "committed";
    AUTO_JSON json_t *pushes =
        undo->verb == JOURNAL_UNDO && !invocation->arguments.json ? find_pushes(undo) : NULL;
    undo_say_pushes(pushes);
    say_all(&result->notes);
    TRY(code);
    int logged = invocation->arguments.dry_run || !*result->id
                     ? 0
                     : audit_action(&invocation->state, journal_kind_names[undo->verb], result->id,
                                    result->workspace, word, done ? result->landed : 0);
    if (logged < 0)
        say("this is not in the audit log: %s", strerror(-logged));
    if (invocation->arguments.json)
        TRY(print_result(undo, word, error));
    else if (done)
        TRY(say_done(undo, error));
    else
        say_conflict(undo);
    return done ? 0 : STATUS_NOT_COMMITTED;
}

static void start_choosing(struct undo *undo) {
    free(undo->chosen);
    undo->chosen = xcalloc(undo->timeline.count + 1, sizeof *undo->chosen);
}

static void name_run(struct undo *undo, const char *id) {
    char *copy = xstrdup(id);
    free(undo->id);
    undo->id = copy;
    buffer_addf(&undo->subject, "run %s", undo->id);
    buffer_addf(&undo->words, " %s", undo->id);
}

/* Its parts from that time on. */
static void choose_run(struct undo *undo, int64_t since) {
    start_choosing(undo);
    for (size_t i = 0; i < undo->timeline.count; i++) {
        const struct timeline_entry *entry = &undo->timeline.items[i];
        undo->chosen[i] = streq(entry->id, undo->id) && entry->time >= since &&
                          entry->kind != TIMELINE_UNDO && entry->kind != TIMELINE_REDO;
    }
    timeline_keep_standing(&undo->timeline, undo->chosen, &undo->reverts);
}

static bool has_rewind_after(const struct timeline *timeline, const struct timeline_entry *entry) {
    while (++entry < timeline->items + timeline->count)
        if (entry->kind == TIMELINE_REWIND)
            return true;
    return false;
}

/* A record knows the new files only by their sizes and times, and the history by their contents. So only the
 * history can merge, or tell that a rewind has brought a file back with another time. */
static int retry_from_history(struct undo *undo, const struct timeline_entry *entry, struct error *error) {
    bool merges = undo->invocation->arguments.merge;
    bool may_land = merges || has_rewind_after(&undo->timeline, entry);
    struct commit_result first = undo->result;
    undo->result = (struct commit_result){0};
    choose_run(undo, entry->kind == TIMELINE_COMMIT ? entry->time : 0);
    int code = undo->reverts.count ? rewind_chosen(undo, !may_land, error) : 1;
    if (code <= 0 && (merges || (may_land && code == 0 && undo->result.landing == LANDING_DONE))) {
        commit_result_free(&first);
        return code;
    }
    first.objections.can_merge = undo->result.objections.can_merge;
    forget_result(undo);
    undo->result = first;
    return 0;
}

static int revert_record(struct undo *undo, const struct last_step *step, struct error *error) {
    struct meter meter;
    struct commit_request request = make_request(undo, &meter);
    bool is_undo = journal_name_kind(step->record) == JOURNAL_UNDO;
    request.record = step->record;
    int code = commit_revert(is_undo ? JOURNAL_REDO : JOURNAL_UNDO, &request, &undo->result, error);
    meter_clear(&meter);
    if (code < 0 || undo->result.landing == LANDING_DONE || undo->verb == JOURNAL_REDO || !step->entry ||
        request.force)
        return code;
    return retry_from_history(undo, step->entry, error);
}

static int revert_last(struct undo *undo, struct error *error) {
    const struct state *state = &undo->invocation->state;
    const char *verb = journal_kind_names[undo->verb];
    struct last_step step = {0};
    CHECK(timeline_last_step(&undo->timeline, state, undo->verb, undo->id, &step), error,
          "cannot look for commits in %s", state->path);
    AUTO_FREE char *record = step.record;
    if (!record && !step.entry)
        return refuse(error, "there is no %s %s %s to %s%s", undo->verb == JOURNAL_UNDO ? "commit" : "undo",
                      undo->id ? "of run" : "in", undo->id ?: undo->timeline.workspace, verb,
                      undo->id && step.was_rewound ? ": a rewind has reverted it" : "");
    name_run(undo, record ? journal_name_id(record).text : step.entry->id);
    if (step.entry && step.entry->kind == TIMELINE_REWIND) {
        undo->verb = JOURNAL_REDO;
        buffer_truncate(&undo->subject, 0);
        buffer_addf(&undo->subject, "rewind %s", undo->id);
    }
    if (record)
        return revert_record(undo, &step, error);
    choose_run(undo, 0);
    return rewind_chosen(undo, false, error);
}

static int revert_paths(struct undo *undo, struct error *error) {
    name_run(undo, undo->id);
    for (size_t i = 0; i < undo->path_count; i++) {
        buffer_add_text(&undo->words, *undo->paths[i] == '-' ? " ./" : " ");
        text_add_shell_word(&undo->words, undo->paths[i]);
    }
    choose_run(undo, 0);
    return undo->reverts.count ? rewind_chosen(undo, false, error)
                               : refuse(error, "there is no commit of run %s to undo", undo->id);
}

static int revert_since(struct undo *undo, const char *id, struct error *error) {
    const struct timeline *timeline = &undo->timeline;
    start_choosing(undo);
    int first = timeline_choose_id(timeline, id, undo->chosen, error);
    TRY(first < 0 ? first : timeline_check_whole(timeline, timeline->items[first].time, error));
    for (size_t i = first; i < timeline->count; i++) {
        undo->chosen[i] = true;
        if (timeline->items[i].kind != TIMELINE_CALL)
            *LIST_ADD(&undo->reverts) = timeline->items[i].time;
    }
    buffer_addf(&undo->subject, "run %s and all after it", timeline->items[first].id);
    buffer_addf(&undo->words, " --to %s", timeline->items[first].id);
    return rewind_chosen(undo, false, error);
}

static int revert_conversation(struct undo *undo, const char *given, struct error *error) {
    const struct timeline *timeline = &undo->timeline;
    start_choosing(undo);
    int first = timeline_choose_conversation(timeline, given, undo->chosen, error);
    TRY(first < 0 ? first : timeline_check_whole(timeline, timeline->items[first].time, error));
    const char *name = timeline->items[first].conversation;
    for (size_t i = first; i < timeline->count; i++)
        if (timeline->items[i].follows_damage)
            return refuse(error, "a record of the history before run %s is damaged", timeline->items[i].id);
    timeline_keep_standing(timeline, undo->chosen, &undo->reverts);
    if (!undo->reverts.count)
        return refuse(error, "conversation %s has no change left to undo", name);
    buffer_addf(&undo->subject, "conversation %s", name);
    buffer_add_text(&undo->words, " --conversation=");
    text_add_shell_word(&undo->words, name);
    if (flag_is_given(&undo->invocation->arguments, "workspace")) {
        buffer_add_text(&undo->words, " -w ");
        text_add_shell_word(&undo->words, timeline->workspace);
    }
    return rewind_chosen(undo, false, error);
}

/* A whole ID is found in any workspace. An undo record can do without the history, so unless `is_needed` one
 * that cannot be read counts as empty. */
static int read_history(struct undo *undo, const char *id, bool is_needed, struct error *error) {
    struct invocation *invocation = undo->invocation;
    AUTO(layout_free) struct layout layout = {0};
    if (id && timeline_read_by_id(&invocation->state, id, &undo->timeline, error) == 0)
        return 0;
    timeline_free(&undo->timeline);
    int result = layout_find(&invocation->arguments.policy, &invocation->places, &layout, error);
    if (result < 0)
        return id && !is_needed ? 0 : result;
    result = timeline_read(&invocation->state, layout.roots.items[0], &undo->timeline, error);
    return is_needed ? result : 0;
}

/* The start of an ID is enough. One that the history does not know may still be that of an undo record. */
static int complete_id(struct undo *undo, const char *given, struct error *error) {
    bool is_known = undo->path_count;
    FOR_EACH(entry, &undo->timeline)
        is_known |= !streq(entry->id, given) && after_prefix(entry->id, given);
    start_choosing(undo);
    int first = is_known ? timeline_choose_id(&undo->timeline, given, undo->chosen, error) : 0;
    TRY(first);
    undo->id = xstrdup(is_known ? undo->timeline.items[first].id : given);
    return 0;
}

static int revert(struct undo *undo, struct error *error) {
    const struct arguments *arguments = &undo->invocation->arguments;
    const char *id = arguments->operands.count ? arguments->operands.items[0] : NULL;
    if (arguments->force && arguments->merge)
        return refuse(error, "--merge keeps your edits and --force overwrites them, so give only one");
    if (!!id + !!arguments->to + !!arguments->conversation > 1)
        return refuse(error, "give only one of ID, --to ID and --conversation; paths can follow only an ID");
    undo->paths = id ? arguments->operands.items + 1 : NULL;
    undo->path_count = arguments->operands.count - !!id;
    TRY(read_history(undo, id ?: arguments->to, arguments->to || arguments->conversation || undo->path_count,
                     error));
    if (arguments->to)
        return revert_since(undo, arguments->to, error);
    if (arguments->conversation)
        return revert_conversation(undo, arguments->conversation, error);
    TRY(id ? complete_id(undo, id, error) : 0);
    return undo->path_count ? revert_paths(undo, error) : revert_last(undo, error);
}

int undo_main(struct invocation *invocation, struct error *error) {
    AUTO(undo_free) struct undo undo = {invocation, JOURNAL_UNDO};
    return conclude(&undo, revert(&undo, error), error);
}

int redo_main(struct invocation *invocation, struct error *error) {
    AUTO(undo_free) struct undo undo = {invocation, JOURNAL_REDO};
    return conclude(&undo, revert(&undo, error), error);
}

int rewind_to(struct invocation *invocation, const char *workspace, const char *id, struct error *error) {
    AUTO(undo_free) struct undo undo = {invocation, JOURNAL_UNDO};
    TRY(timeline_read(&invocation->state, workspace, &undo.timeline, error));
    return conclude(&undo, revert_since(&undo, id, error), error);
}
