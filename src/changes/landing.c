#include "changes/landing.h"

#include "changes/git_dirs.h"
#include "changes/git_locks.h"
#include "changes/git_objects.h"
#include "changes/plan.h"
#include "changes/retention.h"
#include "changes/stages.h"
#include "changes/swap.h"

/* For the journal itself, and the directories of the copy. */
#define ROOM_PER_ENTRY 512
#define ROOM_BESIDES (32 * KIB)

static int make_room(struct landing_job *job) {
    const struct journal *journal = job->journal;
    uint64_t copied = journal->keeps_nothing ? 0 : stages_room_needed(journal), staged = 0;
    FOR_EACH(entry, &journal->plan)
        if (journal->kind == JOURNAL_COMMIT && is_swapped(entry) && !entry->stage && !entry->after.same_as)
            staged += version_bytes(&entry->after);
    uint64_t needed = copied + staged + ROOM_BESIDES + journal->plan.count * ROOM_PER_ENTRY;
    /* Staged files may take no room at all, by reflink, so only trying tells. */
    int result = retention_make_room(job->state, needed, journal_name_id(journal->name).text, job->notes);
    job->lacks_room = result < 0 ? copied : 0;
    return job->lacks_room ? result : 0;
}

static int stage(struct landing_job *job) {
    struct journal *journal = job->journal;
    bool is_commit = journal->kind == JOURNAL_COMMIT;
    AUTO_FREE char *slots =
        is_commit ? xasprintf("%s/" STATE_JOURNAL "/%s/" JOURNAL_SLOTS, job->state->path, journal->name)
                  : xasprintf("%s/%s/" JOURNAL_SLOTS, job->state->path, journal->source);
    TRY(stages_make(journal, &job->changes->host, slots, job->only_in_roots));
    TRY(make_room(job));
    return is_commit ? fill_from_run(journal, job->changes, job->progress) : fill_from_record(journal);
}

static int object(struct landing_job *job, uint32_t index, const char *why) {
    objections_add(job->conflicts, &job->journal->plan, index, NULL, why);
    job->conflicts->remedy = REMEDY_RERUN;
    return -ESTALE;
}

/* With git's locks held, what this finds stays true until the last swap. */
static int check_repositories(struct landing_job *job) {
    const struct manifest *plan = &job->journal->plan;
    struct root_fds *host = &job->changes->host;
    cursor_reset(&host->cursor);
    for (uint32_t index = 0; index < plan->count; index++) {
        const struct entry *entry = &plan->items[index];
        struct version now = {0};
        uint32_t broken = NO_ENTRY;
        if (!git_repository_stays(plan, index))
            continue;
        if (git_repository_of(plan, index) == index)
            TRY(git_objects_check(job->journal, host, index, &broken));
        if ((job->lacks_objects = broken != NO_ENTRY))
            return object(job, broken, "needs an object that the host may have pruned meanwhile");
        if (entry->action != ACTION_SWAP)
            continue;
        int result = root_fds_look(host, plan, index, &now);
        TRY(is_interference(result) ? 0 : result);
        job->git_came_first =
            result < 0 || now.inode != entry->before.inode || !version_matches(&entry->before, &now);
        if (job->git_came_first)
            return object(job, index, "was changed on the host during the commit");
    }
    return 0;
}

int land(struct landing_job *job) {
    struct journal *journal = job->journal;
    TRY(stage(job) ?: journal_write(journal, PHASE_APPLYING));
    TRY(git_locks_take(journal, &job->guard, job->conflicts) ?: check_repositories(job));
    TRY(swap_apply(journal, &job->changes->host, job->progress, job->conflicts));
    journal_stamp(journal, clock_read(CLOCK_REALTIME));
    int result = journal_advance(journal, PHASE_LANDED);
    if (journal->phase != PHASE_LANDED)
        return result;
    git_locks_release(journal, &job->guard);
    return 0;
}
