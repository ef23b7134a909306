/* Once a commit that broke off has swapped a git index or a ref, the user may have committed on top of it, or
 * pushed it. Taking it back would cut the ground from under that work, so recovery completes it instead. */
#include "changes/git_dirs.h"
#include "changes/git_locks.h"
#include "changes/git_objects.h"
#include "changes/recovery.h"
#include "changes/swap.h"

struct resumption {
    struct journal *journal;
    struct root_fds *host;
    struct strings *notes;
    struct steps *steps; /* those that are left */
    /* For each repository: the rank from which its steps are no longer safe, or 0 if all are. */
    uint8_t *stops_at;
    bool is_as_left; /* the user has done nothing in any repository */
};

/* Returns 1 if git could see one of the steps that are done, else 0. */
static int drop_done_steps(struct resumption *resumption) {
    size_t left = 0;
    bool is_visible = false;
    FOR_EACH(step, resumption->steps) {
        int done = step->rank == RANK_MOVE_OUT
                       ? 1
                       : swap_was_taken(resumption->journal, resumption->host, step, resumption->notes);
        TRY(done);
        bool has_happened = done;
        /* A renamed directory's slot is also empty before that has set out. */
        if (done && step->is_move && step->puts) {
            struct version now;
            root_fds_look(resumption->host, &resumption->journal->plan, step->index, &now);
            has_happened = now.inode == resumption->journal->plan.items[step->index].after.inode;
        }
        is_visible |= has_happened && step->rank >= RANK_INDEX;
        if (!done)
            resumption->steps->items[left++] = *step;
    }
    resumption->steps->count = left;
    return is_visible;
}

static bool has_foreign_packed_refs(struct resumption *resumption, uint32_t repository) {
    const struct manifest *plan = &resumption->journal->plan;
    uint32_t own = manifest_child(plan, repository, "packed-refs");
    struct version now = {0};
    version_at(root_fds_enter(resumption->host, plan, repository), "packed-refs", &now);
    return now.mode && manifest_started_before(plan, now.changed) &&
           (own == NO_ENTRY || now.inode != plan->items[own].after.inode);
}

/* The user's work may need what the run removed, and must not find another branch checked out. */
static int judge_repository(struct resumption *resumption, uint32_t repository, bool is_locked) {
    const struct manifest *plan = &resumption->journal->plan;
    uint32_t broken = NO_ENTRY;
    bool is_used = !is_locked || git_host_wrote_state(plan, resumption->host, repository);
    if (!is_used)
        return 0;
    TRY(git_objects_check(resumption->journal, resumption->host, repository, &broken));
    resumption->is_as_left = false;
    resumption->stops_at[repository] =
        !is_locked || broken != NO_ENTRY || has_foreign_packed_refs(resumption, repository) ? RANK_INDEX
                                                                                            : RANK_HEAD;
    return 0;
}

static int resume(struct resumption *resumption, const struct step *step) {
    struct manifest *plan = &resumption->journal->plan;
    uint32_t repository = git_repository_of(plan, step->index);
    uint8_t stop = repository == NO_ENTRY ? 0 : resumption->stops_at[repository];
    if (!is_swapped(&plan->items[step->index]))
        return 0;
    int result = stop && step->rank >= stop
                     ? -ESTALE
                     : swap_resume(resumption->journal, resumption->host, step, resumption->notes);
    if (result != -ESTALE)
        return result;
    /* A loose ref must not go if the packed-refs that has it did not land. */
    if (repository != NO_ENTRY && !stop)
        resumption->stops_at[repository] = RANK_HEAD;
    manifest_skip(plan, step->index);
    return 0;
}

static int take_the_rest(struct resumption *resumption, struct helper *guard) {
    struct journal *journal = resumption->journal;
    AUTO(objections_free) struct objections busy = {0};
    int locked = git_locks_take(journal, guard, &busy);
    TRY(locked == -ESTALE ? 0 : locked);
    for (uint32_t index = 0; index < journal->plan.count; index++)
        if (git_repository_of(&journal->plan, index) == index && git_repository_stays(&journal->plan, index))
            TRY(judge_repository(resumption, index, locked == 0));
    FOR_EACH(step, resumption->steps)
        TRY(resume(resumption, step));
    return swap_complete(journal, resumption->host);
}

int roll_forward(struct journal *journal, struct root_fds *host, struct strings *notes) {
    AUTO_LIST struct steps steps = {0};
    AUTO_FREE uint8_t *stops_at = xcalloc(journal->plan.count, 1);
    struct resumption resumption = {journal, host, notes, &steps, stops_at, true};
    AUTO(manifest_free) struct manifest whole = {0};
    struct helper guard = {0};
    steps_list(journal, &steps);
    int is_visible = drop_done_steps(&resumption);
    if (is_visible <= 0)
        return is_visible;
    manifest_copy(&journal->plan, &whole);
    int64_t begun = journal_stamped(journal);
    int result = take_the_rest(&resumption, &guard);
    /* The locks are those of the plan before anything was left out of it. */
    struct journal locker = *journal;
    locker.plan = whole;
    git_locks_release(&locker, &guard);
    TRY(result ?: journal_write(journal, PHASE_LANDED));
    /* An undo must take what the user did after the crash for a later edit. */
    journal_stamp(journal, resumption.is_as_left ? clock_read(CLOCK_REALTIME) : begun);
    if (!resumption.is_as_left)
        strings_add(notes, "git was used after the crash; all that was done with it stays");
    return 0;
}
