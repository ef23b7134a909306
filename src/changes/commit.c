#include "changes/commit.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/dispose.h"
#include "base/path.h"
#include "changes/appends.h"
#include "changes/git_dirs.h"
#include "changes/git_index.h"
#include "changes/git_new_remotes.h"
#include "changes/history.h"
#include "changes/history_join.h"
#include "changes/in_use.h"
#include "changes/kept.h"
#include "changes/landing.h"
#include "changes/merge.h"
#include "changes/plan.h"
#include "changes/recovery.h"
#include "changes/retention.h"
#include "changes/sharing.h"
#include "changes/timeline_compose.h"
#include "changes/timeline_record.h"
#include "changes/tool_edits.h"
#include "changes/withheld.h"
#include "policy/units.h"

/* How often a plan is made again because the host's git wrote a file between the plan and the locks. */
#define MAX_ATTEMPTS 4
/* A commit that adds more files than this may be an installation. */
#define MANY_FILES 64

struct committer {
    const struct commit_request *request;
    struct commit_result *result;
    struct changes *changes;
    int lock, slots; /* for an undo or redo: the record's */
    enum journal_kind kind;
    struct commit_locks locks;
    uint8_t *chosen;
    char *source;
    char *latest, *record; /* for a join: the run's last undo record, and the new one */
    bool is_overtaken;     /* the workspace has a later commit than that record */
    /* What one attempt tells the next. */
    bool only_in_roots, leaves_git;
    struct merges merges;
};

static void committer_free(struct committer *committer) {
    commit_locks_close(&committer->locks);
    fd_close(&committer->lock);
    fd_close(&committer->slots);
    free(committer->chosen);
    free(committer->source);
    free(committer->latest);
    free(committer->record);
}

static bool is_kept_run(const struct changes *changes) {
    return changes->is_kept && !changes->stored;
}

/* Takes the roots for ourselves, and repairs whatever an earlier holder left in them. */
static int claim_roots(struct committer *committer, struct error *error) {
    const struct manifest *manifest = &committer->changes->manifest;
    const struct state *state = committer->request->state;
    AUTO(strings_free) struct strings roots = {0};
    FOR_ROOTS(root, manifest)
        strings_add(&roots, manifest->items[root].name);
    committer->result->workspace = xstrdup(manifest->items[0].name);
    CHECK(commit_locks_open(&committer->locks, state) ?: commit_locks_take_roots(&committer->locks, &roots),
          error, "cannot lock %s", state->path);
    TRY(recover(state, &roots, &committer->result->notes, error));
    tool_edits_close(state);
    root_fds_close(&committer->changes->host);
    TRY(root_fds_open_host(&committer->changes->host, manifest, error));
    git_classify(&committer->changes->manifest, &committer->changes->host);
    /* An earlier release kept these in a run. */
    if (committer->kind == JOURNAL_COMMIT)
        git_drop_leftovers(&committer->changes->manifest);
    return 0;
}

/* Without it the commit is only missing from the history. */
static int note_for_history(const struct committer *committer, const struct journal *journal) {
    static const enum timeline_kind kinds[] = {TIMELINE_COMMIT, TIMELINE_UNDO, TIMELINE_REDO};
    const struct commit_request *request = committer->request;
    AUTO_JSON json_t *kept =
        is_kept_run(committer->changes) ? kept_describe(request->state, request->id) : NULL;
    struct timeline_entry entry = timeline_entry_from(kept ?: request->description);
    int64_t reverted =
        committer->kind == JOURNAL_COMMIT ? 0 : journal_name_time(path_last_name(committer->source));
    entry.kind = request->reverts ? TIMELINE_REWIND : kinds[committer->kind];
    entry.continues = request->continues;
    entry.reverts = request->reverts ? *request->reverts : (struct timeline_times){&reverted, !!reverted};
    return timeline_prepare(request->state, journal, committer->changes, entry);
}

static int open_journal(struct committer *committer, struct journal *journal) {
    AUTO_FREE char *name = journal_name(committer->result->workspace, committer->result->id, committer->kind);
    AUTO_CLOSE int journals = state_section(committer->request->state, STATE_JOURNAL);
    journal->kind = committer->kind;
    journal->keeps_nothing = committer->request->keeps_nothing;
    journal->source = xstrdup(committer->source ?: "");
    committer->latest =
        committer->latest ?: history_take_latest(committer->request->state, committer->result->id);
    TRY(journals);
    TRY(commit_locks_take(&committer->locks, name, true));
    TRY(journal->directory = open_or_make_directory(journals, name, 0700));
    journal->name = TAKE(name);
    if (committer->kind == JOURNAL_COMMIT)
        TRY(sys(mkdirat(journal->directory, JOURNAL_SLOTS, 0700)));
    int noted = note_for_history(committer, journal);
    if (noted < 0)
        strings_addf(&committer->result->notes, "this will be missing from the history: %s",
                     strerror(-noted));
    return sys(fsync(journals));
}

/* What reverting this plan needs in order to tell a refreshed index from a changed one. */
static void digest_new_indexes(const struct committer *committer, struct manifest *plan) {
    for (uint32_t index = 0; index < plan->count; index++) {
        if (plan->items[index].git_part != GIT_INDEX || !is_swapped(&plan->items[index]))
            continue;
        AUTO_CLOSE int fd = committer->kind == JOURNAL_COMMIT
                                ? changes_open(committer->changes, index, AFTER)
                                : open_regular(committer->slots, slot_name(index, "").text);
        plan->items[index].index_digest = git_index_digest(fd);
    }
}

static bool does_something(const struct manifest *plan) {
    FOR_EACH(entry, plan)
        if (entry->action == ACTION_SWAP || entry->action == ACTION_APPEND ||
            (entry->action == ACTION_ADJUST && (entry->before.mode != entry->after.mode ||
                                                !same_time(entry->before.modified, entry->after.modified))))
            return true;
    return false;
}

/* What a plan that reverts something will really do: some of it may be so already. */
static void describe_reversal(const struct committer *committer, const struct manifest *plan,
                              const struct conflicts *conflicts) {
    struct commit_result *result = committer->result;
    size_t count = 0;
    objections_free(&result->changes);
    objections_free(&result->overwritten);
    result->changes.names_all = true;
    result->overwritten.names_all = committer->request->lists;
    for (uint32_t index = 0; index < plan->count; index++) {
        const struct entry *entry = &plan->items[index];
        enum change_kind kind = entry->action == ACTION_SKIP              ? CHANGE_NONE
                                : entry->action != ACTION_ADJUST          ? change_kind(plan, index)
                                : entry->before.mode != entry->after.mode ? CHANGE_MODE
                                                                          : CHANGE_NONE;
        count += kind != CHANGE_NONE;
        if (kind && committer->request->lists)
            objections_add(&result->changes, plan, index, NULL, change_kind_names[kind]);
    }
    if (committer->request->reverts)
        result->landed = count;
    FOR_EACH(conflict, conflicts) {
        const struct entry *entry = &plan->items[conflict->index];
        if (entry->action != ACTION_SKIP && !entry->before.same_as)
            objections_add(&result->overwritten, plan, conflict->index, conflict->child, conflict->why);
    }
}

/* Sets the result's `landing` and `objections`. The judge sees what the run did, not how that will land. */
static int make_plan(struct committer *committer, struct manifest *plan, struct strings *notes,
                     struct error *error) {
    const struct commit_request *request = committer->request;
    struct commit_result *result = committer->result;
    struct changes *changes = committer->changes;
    bool is_commit = committer->kind == JOURNAL_COMMIT;
    struct plan_inputs inputs = {changes,        &committer->locks,     committer->chosen, !is_commit,
                                 request->force, committer->leaves_git, committer->slots,  notes};
    AUTO(conflicts_free) struct conflicts conflicts = {0};
    objections_free(&result->objections);
    result->objections.names_all = request->withheld;
    CHECK(plan_make(&inputs, plan, &conflicts), error, "cannot compare the changes with %s",
          result->workspace);
    if (request->gaps)
        timeline_object_to_moves(request->gaps, plan, &conflicts);
    if (is_commit)
        merge_apply(request, &inputs, plan, &conflicts, &committer->merges);
    if (is_commit)
        TRY(request->judge(request->context, changes, plan, &result->objections, error));
    result->landing = LANDING_HELD;
    if (result->objections.total || request->only_judges)
        return 0;
    if (is_commit)
        moves_plan(changes, plan, &conflicts);
    else
        CHECK(moves_check(&changes->host, plan, committer->kind, committer->is_overtaken, &conflicts), error,
              "cannot compare the changes with %s", result->workspace);
    CHECK(in_use_check(changes, plan, is_commit, &conflicts), error, "cannot compare the changes with %s",
          result->workspace);
    if (is_commit)
        merge_offer(request, &inputs, plan, &conflicts);
    conflicts_report(&conflicts, plan, request->force, &result->objections);
    result->landing = result->objections.total ? LANDING_CONFLICT : LANDING_DONE;
    if ((!is_commit || request->reverts) && result->landing == LANDING_DONE)
        describe_reversal(committer, plan, &conflicts);
    if (is_commit && result->landing == LANDING_DONE)
        CHECK(appends_plan_growth(changes, plan), error, "cannot compare the changes with %s",
              result->workspace);
    return 0;
}

static int explain_failure(const struct committer *committer, const struct landing_job *job, int code,
                           struct error *error) {
    const struct commit_result *result = committer->result;
    const char *kind = journal_kind_names[committer->kind];
    if (job->lacks_room && committer->request->reverts)
        return refuse(
            error, "%s has no room for the %s of files that a redo would need; free some, or add --no-undo",
            committer->request->state->path, format_size(job->lacks_room).text);
    if (job->lacks_room)
        return refuse(
            error,
            "%s has no room for the %s of old files that reverting this %s would need; free some, or "
            "do without: specjail %s --no-undo %s",
            committer->request->state->path, format_size(job->lacks_room).text, kind, kind, result->id);
    if (code == -EBADMSG)
        return refuse(error, "the saved files of run %s are incomplete, so there can be no %s", result->id,
                      kind);
    return fail(error, code, "cannot %s %s",
                committer->kind == JOURNAL_COMMIT ? "commit to"
                : committer->kind == JOURNAL_UNDO ? "undo the commit in"
                                                  : "redo the commit in",
                result->workspace);
}

/* Only once nothing else stands in the way of an undo or redo, since it may copy much. */
static int part_record(struct committer *committer, struct error *error) {
    struct commit_result *result = committer->result;
    int64_t begun = commit_period_begin();
    int parted = sharing_part(committer->lock);
    /* In steps, since the first room to be made may be the other record's names, and then no copy is needed.
     */
    for (int part = 4; parted == -ENOSPC && part; part /= 2)
        if (retention_make_room(committer->request->state, history_size(committer->source) / part, result->id,
                                &result->notes) == 0)
            parted = sharing_part(committer->lock);
    if (parted)
        commit_period_end(&committer->locks, begun, NULL);
    CHECK(parted, error, "cannot copy the files that run %s shares with another undo record", result->id);
    return 0;
}

/* Returns 1 if another attempt may do better. */
static int attempt(struct committer *committer, bool is_last, struct error *error) {
    const struct commit_request *request = committer->request;
    struct commit_result *result = committer->result;
    AUTO(journal_free) struct journal journal = {0};
    AUTO(strings_free) struct strings notes = {0};
    TRY(make_plan(committer, &journal.plan, &notes, error));
    if (result->landing != LANDING_DONE || request->only_plans)
        return 0;
    if (committer->kind != JOURNAL_COMMIT)
        TRY(part_record(committer, error));
    else if (!request->reverts)
        TRY(git_record_new_remotes(request->state->fd, committer->changes, error));
    int landed = 0, concluded = 0;
    struct landing_job job = {
        request->state,      &journal,      committer->changes, &request->progress, committer->only_in_roots,
        &result->objections, &result->notes};
    /* A commit of nothing would hide the last real one from `undo`. */
    if (committer->kind != JOURNAL_COMMIT || request->reverts || does_something(&journal.plan)) {
        struct error trouble;
        digest_new_indexes(committer, &journal.plan);
        int64_t begun = commit_period_begin();
        landed = open_journal(committer, &journal) ?: land(&job);
        if (journal.name)
            concluded = journal_conclude(request->state, &journal, &committer->changes->host, true,
                                         &result->notes, &trouble);
        helper_stop(&job.guard);
        commit_period_end(&committer->locks, begun, landed == 0 ? &journal.plan : NULL);
        result->can_be_undone = !journal.keeps_nothing && landed == 0 && journal.phase != PHASE_SPENT;
        if (request->continues && result->can_be_undone)
            committer->record = history_name_of(&journal);
        if (concluded < 0)
            strings_addf(&result->notes, "%s; the next specjail command will try again", trouble.text);
    }
    if (landed == 0) {
        FOR_EACH(note, &notes)
            strings_add(&result->notes, *note);
        return 0;
    }
    /* Project quotas and encryption can part two directories of one mount. */
    bool needs_other_stage = landed == -EXDEV && !committer->only_in_roots;
    bool must_leave_git = job.lacks_objects && request->force && !committer->leaves_git;
    committer->only_in_roots |= needs_other_stage;
    committer->leaves_git |= must_leave_git;
    if (concluded == 0 && !is_last && (needs_other_stage || must_leave_git || job.git_came_first))
        return 1;
    if (landed != -ESTALE || !result->objections.total || concluded < 0)
        return explain_failure(committer, &job, landed, error);
    result->landing = LANDING_CONFLICT;
    return 0;
}

static int run(struct committer *committer, struct error *error) {
    AUTO(signals_restore) sigset_t unblocked = signals_block();
    int result = 1;
    for (int number = 1; result > 0; number++) {
        result = attempt(committer, number == MAX_ATTEMPTS, error);
        merges_take_back(&committer->merges);
    }
    return result;
}

/* Were this lost in a crash, the paths would be equal results next time, and no harm done. */
static void mark_landed(const struct committer *committer) {
    struct changes *changes = committer->changes;
    for (uint32_t index = 0; index < changes->manifest.count; index++)
        if (committer->chosen[index] == CHOSEN)
            changes->manifest.items[index].flags |= LANDED;
        else if (committer->chosen[index]) /* or what has landed in it would count as the host's additions */
            changes->manifest.items[index].flags &= ~REPLACED;
    kept_update(committer->request->state, committer->request->id, changes);
}

int commit(struct changes *changes, const struct commit_request *request, struct commit_result *result,
           struct error *error) {
    AUTO(committer_free) struct committer committer = {request, result, changes, -1, -1};
    struct error ignored;
    snprintf(result->id, sizeof result->id, "%s", request->id);
    TRY(claim_roots(&committer, error));
    if (request->paths && request->paths->count)
        TRY(selection_make(&changes->manifest, request->paths, request->id, &committer.chosen, error));
    else if (request->withheld)
        committer.chosen =
            selection_without(&changes->manifest, request->withheld, request->frees_work_trees);
    selection_count(&changes->manifest, committer.chosen, &result->landed, &result->remaining);
    if (request->withheld && !result->landed)
        return 0;
    if (is_kept_run(changes) && !result->remaining)
        committer.source = xasprintf(STATE_RUNS "/%s", request->id);
    TRY(run(&committer, error));
    if (result->landing != LANDING_DONE || request->only_plans)
        return 0;
    if (result->remaining && !request->reverts)
        mark_landed(&committer);
    else if (is_kept_run(changes) && flock(changes->store, LOCK_UN) == 0)
        kept_discard(request->state, request->id, &ignored); /* unless a journal has seen to it */
    if (committer.record) {
        /* Linking the old files gives them new change times, which they keep if an undo puts them back. */
        int64_t begun = commit_period_begin();
        BEST_EFFORT(history_join(request->state, committer.latest, committer.record));
        commit_period_end(&committer.locks, begun, NULL);
    }
    size_t added = 0;
    FOR_EACH(entry, &changes->manifest)
        added += !entry->before.mode;
    if (added > MANY_FILES)
        sharing_link(request->state, result->workspace, request->id);
    retention_apply(request->state, request->id, &result->notes);
    return 0;
}

static void turn_round(struct manifest *plan, int64_t landed) {
    plan->started = landed;
    FOR_EACH(entry, plan) {
        struct version before = entry->before;
        entry->since = 0;
        entry->before = entry->after;
        entry->after = before;
        entry->flags = entry->before.mode ? WAS_THERE : 0;
    }
}

/* Opens and locks the record that is to be turned round. */
static int open_record(struct committer *committer, struct journal *record, struct error *error) {
    const struct commit_request *request = committer->request;
    const struct state *state = request->state;
    struct commit_result *result = committer->result;
    const char *what = committer->kind == JOURNAL_UNDO ? "commit" : "undo";
    const char *name = request->record;
    committer->source = xasprintf(STATE_UNDO "/%s", name);
    snprintf(result->id, sizeof result->id, "%s", journal_name_id(name).text);
    /* Before it is read, since retention may be rewriting it. */
    committer->lock = lock_directory(state->fd, committer->source);
    if (committer->lock == -EAGAIN || !is_directory(state->fd, committer->source))
        return refuse(error, "another specjail is working on the %s of run %s", what, result->id);
    CHECK(committer->lock, error, "cannot lock the %s of run %s", what, result->id);
    int found = journal_read(state->fd, committer->source, record);
    if (found == -EPROTONOSUPPORT)
        return refuse(error, "run %s was committed by a later version of specjail; use that one", result->id);
    CHECK(found == 0 && record->phase != PHASE_SAVED ? -EBADMSG : found, error, "cannot read %s/%s",
          state->path, committer->source);
    /* The new journal will name the record, whose own name may not be on disk yet. */
    AUTO_CLOSE int records = state_section(state, STATE_UNDO);
    CHECK(records < 0 ? records : sys(fsync(records)), error, "cannot sync %s/" STATE_UNDO, state->path);
    CHECK(committer->slots = open_beneath(record->directory, JOURNAL_SLOTS, O_PATH | O_DIRECTORY), error,
          "cannot use %s/%s", state->path, committer->source);
    return 0;
}

int commit_revert(enum journal_kind kind, const struct commit_request *request, struct commit_result *result,
                  struct error *error) {
    AUTO(changes_free) struct changes changes = {0};
    AUTO(committer_free) struct committer committer = {request, result, &changes, -1, -1, kind};
    AUTO(journal_free) struct journal record = {0};
    size_t dropped = 0;
    TRY(open_record(&committer, &record, error));
    changes.manifest = record.plan;
    record.plan = (struct manifest){0};
    for (uint32_t index = 0; index < changes.manifest.count; index++) {
        const struct entry *entry = &changes.manifest.items[index];
        result->landed += entry->action != ACTION_SKIP && change_kind(&changes.manifest, index);
        dropped += !!(entry->flags & DROPPED);
    }
    AUTO_FREE char *latest = NULL;
    committer.is_overtaken =
        history_find(request->state, JOURNAL_UNDO, NULL, changes.manifest.items[0].name, &latest) == 0 &&
        journal_name_time(latest) > journal_name_time(path_last_name(committer.source));
    turn_round(&changes.manifest, journal_stamped(&record));
    TRY(claim_roots(&committer, error));
    TRY(run(&committer, error));
    if (result->landing != LANDING_DONE || request->only_plans)
        return 0;
    if (dropped)
        strings_addf(&result->notes,
                     "%zu file%s that git ignores had been dropped from the record to make room, and %s not "
                     "restored; build or fetch %s again",
                     dropped, dropped == 1 ? "" : "s", dropped == 1 ? "is" : "are",
                     dropped == 1 ? "it" : "them");
    retention_apply(request->state, result->id, &result->notes);
    return 0;
}

void commit_result_free(struct commit_result *result) {
    objections_free(&result->objections);
    objections_free(&result->in_use);
    objections_free(&result->changes);
    objections_free(&result->overwritten);
    strings_free(&result->waiting);
    strings_free(&result->notes);
    free(TAKE(result->workspace));
}
