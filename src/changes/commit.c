#include "changes/commit.h"

#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "changes/fill.h"
#include "changes/git_index.h"
#include "changes/history.h"
#include "changes/kept.h"
#include "changes/plan.h"
#include "changes/recovery.h"
#include "changes/stages.h"
#include "changes/swap.h"

struct committer {
    const struct commit_request *request;
    struct commit_result *result;
    struct changes *changes;
    struct ledger ledger;
    uint8_t *chosen;
    char *source;
    bool is_undo;
    int slots;        /* for an undo: the record's */
    bool left_behind; /* a journal could not be concluded */
};

static void committer_free(struct committer *committer) {
    ledger_close(&committer->ledger);
    free(committer->chosen);
    free(committer->source);
}

/* Takes the roots for ourselves, and repairs whatever an earlier holder left in them. */
static int claim_roots(struct committer *committer, struct error *error) {
    const struct manifest *manifest = &committer->changes->manifest;
    const struct state *state = committer->request->state;
    AUTO(strings_free) struct strings roots = {0};
    FOR_ROOTS(root, manifest)
        CHECK(strings_add(&roots, manifest->items[root].name), error, "cannot continue");
    if (!(committer->result->workspace = strdup(manifest->items[0].name)))
        return out_of_memory(error);
    CHECK(ledger_open(&committer->ledger, state) ?: ledger_lock_roots(&committer->ledger, &roots), error,
          "cannot lock %s", state->path);
    TRY(recover(state, &roots, &committer->result->notes, error));
    forest_close(&committer->changes->host);
    return forest_open_host(&committer->changes->host, manifest, error);
}

static int open_journal(struct committer *committer, struct journal *journal) {
    AUTO_FREE char *name =
        journal_name(committer->result->workspace, committer->result->id, committer->is_undo);
    AUTO_CLOSE int journals = state_section(committer->request->state, STATE_JOURNAL);
    journal->is_undo = committer->is_undo;
    journal->source = strdup(committer->source ?: "");
    TRY(name && journal->source ? journals : -ENOMEM);
    TRY(ledger_lock(&committer->ledger, name, true));
    TRY(journal->directory = open_or_make_directory(journals, name, 0700));
    journal->name = TAKE(name);
    if (!committer->is_undo)
        TRY(sys(mkdirat(journal->directory, JOURNAL_SLOTS, 0700)));
    return sys(fsync(journals));
}

static int land(struct committer *committer, struct journal *journal, bool only_in_roots) {
    const struct commit_request *request = committer->request;
    struct forest *host = &committer->changes->host;
    TRY(open_journal(committer, journal));
    AUTO_FREE char *slots =
        committer->is_undo
            ? string_format("%s/%s/" JOURNAL_SLOTS, request->state->path, committer->source)
            : string_format("%s/" STATE_JOURNAL "/%s/" JOURNAL_SLOTS, request->state->path, journal->name);
    TRY(slots ? stages_make(journal, host, slots, only_in_roots) : -ENOMEM);
    TRY(committer->is_undo ? fill_from_record(journal)
                           : fill_from_run(journal, committer->changes, &request->progress));
    TRY(journal_write(journal, PHASE_APPLYING));
    TRY(swap_apply(journal, host, &request->progress, &committer->result->objections));
    journal_stamp(journal);
    int result = journal_advance(journal, PHASE_LANDED);
    return journal->phase == PHASE_LANDED ? 0 : result;
}

/* What an undo needs in order to tell a refreshed index from a changed one. */
static uint64_t digest_new_index(struct changes *changes) {
    uint32_t index = git_index_find(&changes->manifest);
    AUTO_CLOSE int fd = index == NO_ENTRY ? -ENOENT : changes_open(changes, index, AFTER);
    return git_index_digest(fd);
}

static bool does_something(const struct manifest *plan) {
    FOR_EACH(entry, plan)
        if (entry->action == ACTION_SWAP ||
            (entry->action == ACTION_ADJUST && (entry->before.mode != entry->after.mode ||
                                                !same_time(entry->before.modified, entry->after.modified))))
            return true;
    return false;
}

static int attempt(struct committer *committer, bool only_in_roots, struct error *error) {
    const struct commit_request *request = committer->request;
    struct commit_result *result = committer->result;
    struct plan_inputs inputs = {committer->changes, &committer->ledger, committer->chosen,
                                 committer->is_undo, request->force,     committer->slots};
    AUTO(journal_free) struct journal journal = {0};
    AUTO(objections_free) struct objections conflicts = {0};
    CHECK(plan_make(&inputs, &journal.plan, &conflicts), error, "cannot compare the changes with %s",
          result->workspace);
    if (!committer->is_undo)
        TRY(request->judge(request->context, committer->changes, &journal.plan, &result->objections, error));
    result->landing = result->objections.total || request->only_judges ? LANDING_HELD
                      : conflicts.total                                ? LANDING_CONFLICT
                                                                       : LANDING_DONE;
    if (result->landing == LANDING_CONFLICT) {
        result->objections = conflicts;
        conflicts = (struct objections){0};
    }
    /* A commit of nothing would hide the last real one from `undo`. */
    if (result->landing != LANDING_DONE || (!committer->is_undo && !does_something(&journal.plan)))
        return 0;
    journal.plan.git_index = committer->is_undo ? 0 : digest_new_index(committer->changes);

    struct error trouble;
    int64_t begun = ledger_begin_period();
    int landed = land(committer, &journal, only_in_roots);
    int concluded = journal.name ? journal_conclude(request->state, &journal, &committer->changes->host,
                                                    &result->notes, &trouble)
                                 : 0;
    ledger_end_period(&committer->ledger, begun, landed == 0 ? &journal.plan : NULL);
    committer->left_behind = concluded < 0;
    result->can_be_undone = journal.phase == PHASE_LANDED || journal.phase == PHASE_SAVED;
    if (concluded < 0)
        strings_addf(&result->notes, "%s; the next specjail command will try again", trouble.text);
    if (landed == -ESTALE && result->objections.total && concluded == 0)
        result->landing = LANDING_CONFLICT;
    else if (landed == -EBADMSG)
        return refuse(error, "the saved files of run %s are incomplete, so its commit cannot be undone",
                      result->id);
    else
        CHECK(landed, error, "cannot %s %s", committer->is_undo ? "undo the commit in" : "commit to",
              result->workspace);
    return 0;
}

static int run(struct committer *committer, struct error *error) {
    sigset_t stops, before;
    TRY(claim_roots(committer, error));
    /* Recovery would cope with these, but the workspace would be half new until it ran. */
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGHUP);
    sigprocmask(SIG_BLOCK, &stops, &before);
    int result = attempt(committer, false, error);
    /* Project quotas and encryption can part two directories of one mount. */
    if (result == -EXDEV && !committer->left_behind)
        result = attempt(committer, true, error);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return result;
}

static void choose_entry(const struct manifest *manifest, uint8_t *chosen, uint32_t index) {
    memset(chosen + index, CHOSEN, manifest->items[index].end - index);
    while ((index = manifest->items[index].parent) != NO_ENTRY && !chosen[index])
        chosen[index] = LEADS_TO_CHOSEN;
}

static int choose(struct committer *committer, struct error *error) {
    const struct manifest *manifest = &committer->changes->manifest;
    const struct strings *paths = committer->request->paths;
    if (!paths || !paths->count)
        return 0;
    if (!(committer->chosen = calloc(manifest->count, 1)))
        return out_of_memory(error);
    FOR_EACH(path, paths) {
        uint32_t index = manifest_find(manifest, *path, NULL);
        if (index == NO_ENTRY || manifest->items[index].flags & LANDED)
            return refuse(error, "run %s has no change at %s", committer->request->id, *path);
        choose_entry(manifest, committer->chosen, index);
    }
    for (uint32_t index = 0; index < manifest->count; index++)
        if (committer->chosen[index] == CHOSEN && manifest->items[index].peer != NO_ENTRY)
            choose_entry(manifest, committer->chosen, manifest->items[index].peer);
    return 0;
}

/* A directory that the run removed is still to go, even if all that it held has been chosen. */
static bool is_left_empty(const struct manifest *manifest, const uint8_t *chosen, uint32_t index) {
    if (!chosen || chosen[index] == CHOSEN || manifest->items[index].after.mode ||
        manifest->items[index].flags & LANDED || !S_ISDIR(manifest->items[index].before.mode))
        return false;
    FOR_CHILDREN(child, manifest, index)
        if (chosen[child] != CHOSEN && !(manifest->items[child].flags & LANDED))
            return false;
    return true;
}

static void count_chosen(const struct committer *committer) {
    const struct manifest *manifest = &committer->changes->manifest;
    for (uint32_t index = 0; index < manifest->count; index++) {
        bool is_chosen = !committer->chosen || committer->chosen[index] == CHOSEN;
        if (change_kind(manifest, index) != CHANGE_NONE || is_left_empty(manifest, committer->chosen, index))
            *(is_chosen ? &committer->result->landed : &committer->result->remaining) += 1;
    }
}

/* Were this lost in a crash, the paths would be equal results next time, and no harm done. */
static void mark_landed(const struct committer *committer) {
    struct changes *changes = committer->changes;
    for (uint32_t index = 0; index < changes->manifest.count; index++)
        if (committer->chosen[index] == CHOSEN)
            changes->manifest.items[index].flags |= LANDED;
    kept_update(committer->request->state, committer->request->id, changes);
}

int commit(struct changes *changes, const struct commit_request *request, struct commit_result *result,
           struct error *error) {
    AUTO(committer_free) struct committer committer = {request, result, changes};
    struct error ignored;
    snprintf(result->id, sizeof result->id, "%s", request->id);
    TRY(choose(&committer, error));
    count_chosen(&committer);
    if (changes->is_kept && !result->remaining &&
        !(committer.source = string_format(STATE_RUNS "/%s", request->id)))
        return out_of_memory(error);
    TRY(run(&committer, error));
    if (result->landing != LANDING_DONE)
        return 0;
    if (result->remaining)
        mark_landed(&committer);
    else if (changes->is_kept && flock(changes->store, LOCK_UN) == 0)
        kept_discard(request->state, request->id, &ignored); /* unless a journal has seen to it */
    history_prune(request->state);
    return 0;
}

static void turn_round(struct manifest *plan, int64_t landed) {
    plan->started = landed;
    FOR_EACH(entry, plan) {
        struct version before = entry->before;
        entry->before = entry->after;
        entry->after = before;
        entry->flags = entry->before.mode ? WAS_THERE : 0;
    }
}

int commit_undo(const struct commit_request *request, const char *workspace, struct commit_result *result,
                struct error *error) {
    AUTO(changes_free) struct changes changes = {0};
    AUTO(committer_free) struct committer committer = {request, result, &changes, .is_undo = true};
    AUTO(journal_free) struct journal record = {0};
    AUTO_FREE char *name = NULL;
    history_prune(request->state);
    int found = history_find(request->state, request->id, workspace, &name);
    if (found == -ENOENT)
        return refuse(error, "there is no commit %s %s to undo", request->id ? "of run" : "in",
                      request->id ?: workspace);
    CHECK(found, error, "cannot look for commits in %s", request->state->path);
    if (!(committer.source = string_format(STATE_UNDO "/%s", name)))
        return out_of_memory(error);
    snprintf(result->id, sizeof result->id, "%s", journal_name_id(name).text);
    found = journal_read(request->state->fd, committer.source, &record);
    if (found == -EPROTONOSUPPORT)
        return refuse(error, "run %s was committed by a later version of specjail; use that one", result->id);
    CHECK(found
              ?: record.phase == PHASE_SAVED ? 0
                                             : -EBADMSG,
          error, "cannot read %s/%s", request->state->path, committer.source);
    int locked = sys(flock(record.directory, LOCK_EX | LOCK_NB));
    CHECK(locked == -EAGAIN ? 0 : locked, error, "cannot lock the commit of run %s", result->id);
    if (locked < 0 || !is_directory(request->state->fd, committer.source))
        return refuse(error, "another specjail is working on the commit of run %s", result->id);

    /* The journal of the undo will name the record, whose own name may not be on disk yet. */
    AUTO_CLOSE int records = state_section(request->state, STATE_UNDO);
    AUTO_CLOSE int slots = open_beneath(record.directory, JOURNAL_SLOTS, O_PATH | O_DIRECTORY);
    CHECK(records < 0 ? records : sys(fsync(records)) ?: slots, error, "cannot use %s/%s", request->state->path,
          committer.source);
    committer.slots = slots;
    changes.manifest = record.plan;
    record.plan = (struct manifest){0};
    for (uint32_t index = 0; index < changes.manifest.count; index++)
        result->landed +=
            changes.manifest.items[index].action != ACTION_SKIP && change_kind(&changes.manifest, index);
    turn_round(&changes.manifest, journal_stamped(&record));
    return run(&committer, error);
}

void commit_result_free(struct commit_result *result) {
    objections_free(&result->objections);
    strings_free(&result->notes);
    free(TAKE(result->workspace));
}
