#include "changes/swap.h"

#include <stdio.h>

#include "base/overlay.h"
#include "base/process.h"
#include "changes/git_dirs.h"
#include "changes/plan.h"

/* Where the outgoing version waits, on a file system that cannot exchange two names in one step. */
#define PARKED ".parked"

static int rename_spot(struct spot from, struct spot to, unsigned flags) {
    TRY(from.directory);
    TRY(to.directory);
    int result = AS_OWNER(sys(renameat2(from.directory, from.name, to.directory, to.name, flags)));
    /* The root may itself be on an overlay, as in a container. */
    if (result == -EXDEV && is_directory(from.directory, from.name) &&
        same_mount(from.directory, to.directory) && overlay_lift(from.directory, from.name, NULL) == 0)
        result = sys(renameat2(from.directory, from.name, to.directory, to.name, flags));
    return result;
}

/* Never replaces anything. NFS has no flag for that, and gets a look beforehand. */
static int move(struct spot from, struct spot to) {
    struct version occupant;
    int result = rename_spot(from, to, RENAME_NOREPLACE);
    if (result != -EINVAL)
        return result;
    TRY(version_at(to.directory, to.name, &occupant));
    return occupant.mode ? -EEXIST : rename_spot(from, to, 0);
}

static int exchange(struct spot place, struct spot slot, const struct step *step) {
    struct short_text name = slot_name(step->index, PARKED);
    struct spot parked = {slot.directory, name.text};
    int result = rename_spot(place, slot, RENAME_EXCHANGE);
    if (result != -EINVAL)
        return result;
    return move(place, parked) ?: move(slot, place) ?: move(parked, slot);
}

static int is_intact(const struct manifest *plan, uint32_t index, struct spot spot, enum side side) {
    AUTO(unit_close) struct unit unit = unit_at(plan, index, spot);
    return unit_is_intact(&unit, side);
}

static int take_step(const struct journal *journal, struct root_fds *host, const struct step *step) {
    struct spot slot = step_slot(journal, step);
    /* A renamed directory changes where the names below it lead. */
    if (step->is_move)
        cursor_reset(&host->cursor);
    struct spot place = root_fds_find(host, &journal->plan, step->index);
    if (!step->takes)
        return move(slot, place);
    TRY(step->puts ? exchange(place, slot, step) : move(place, slot));
    /* Judged once it is out of reach, so that no edit can slip in between the look and the swap. */
    int intact = step->is_move ? 1 : is_intact(&journal->plan, step->index, slot, BEFORE);
    return intact < 0 ? intact : intact ? 0 : -ESTALE;
}

/* Opens what is at a place, so that the file that is changed is the one that was looked at, and not a hard
 * link to another that has taken its name since. */
static int pin(struct spot spot, struct version *now) {
    struct stat status;
    TRY(spot.directory);
    AUTO_CLOSE int fd = AS_OWNER(open_beneath(spot.directory, spot.name, O_PATH | O_NOFOLLOW));
    TRY(fd < 0 ? fd : sys(fstat(fd, &status)));
    *now = version_of(&status);
    return fd_take(&fd);
}

static int set_attributes(int pinned, const struct version *now, const struct version *wanted) {
    if (now->mode != wanted->mode && !S_ISLNK(now->mode))
        TRY(sys(chmod(fd_path(pinned).text, wanted->mode & 07777)));
    if (same_time(now->modified, wanted->modified))
        return 0;
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, wanted->modified};
    int result = sys(utimensat(pinned, "", times, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));
    /* Only its owner may set a shared directory's time. */
    return S_ISDIR(now->mode) && result == -EPERM ? 0 : result;
}

static int adjust(struct manifest *plan, struct root_fds *host, uint32_t index) {
    const struct entry *entry = &plan->items[index];
    struct version now = {0}, wanted = entry->after;
    AUTO_CLOSE int pinned = pin(root_fds_find(host, plan, index), &now);
    TRY(pinned);
    if (now.inode != entry->before.inode || !same_type(&now, &entry->before) ||
        (!S_ISDIR(now.mode) && !version_matches(&entry->before, &now)))
        return -ESTALE;
    if (wanted.mode == entry->before.mode)
        wanted.mode = now.mode;
    return set_attributes(pinned, &now, &wanted);
}

/* A renamed directory, or a swapped one that gains or loses such a directory. The steps change its time. */
static bool is_rearranged(const struct manifest *plan, uint32_t index, enum side side) {
    const struct entry *entry = &plan->items[index];
    if (!is_swapped(entry) || !S_ISDIR(version_on(entry, side)->mode))
        return false;
    FOR_CHILDREN(child, plan, index)
        if (version_on(&plan->items[child], side)->same_as)
            return true;
    return version_on(entry, side)->same_as;
}

static int set_rearranged(struct manifest *plan, struct root_fds *host, uint32_t index, enum side side) {
    struct version now = {0};
    AUTO_CLOSE int pinned = pin(root_fds_find(host, plan, index), &now);
    TRY(pinned);
    return S_ISDIR(now.mode) ? set_attributes(pinned, &now, version_on(&plan->items[index], side)) : -ESTALE;
}

static int set_final_attributes(struct manifest *plan, struct root_fds *host, uint32_t index) {
    return plan->items[index].action == ACTION_ADJUST ? adjust(plan, host, index)
           : is_rearranged(plan, index, AFTER)        ? set_rearranged(plan, host, index, AFTER)
                                                      : 0;
}

static int sync_entry(const struct manifest *plan, struct root_fds *host, uint32_t index) {
    struct spot spot = root_fds_find(host, plan, index);
    mode_t mode = plan->items[index].before.mode;
    if (plan->items[index].action == ACTION_ADJUST && !S_ISDIR(mode) && !S_ISREG(mode))
        return 0;
    AUTO_CLOSE int fd =
        spot.directory < 0
            ? spot.directory
            : AS_OWNER(open_beneath(spot.directory, spot.name, O_RDONLY | O_NONBLOCK | O_NOCTTY));
    if (fd == -EACCES)
        return sys(syncfs(host->tops[plan->items[index].root]));
    /* What cannot be reached any more was not changed by us. */
    return is_interference(fd) ? 0 : fd < 0 ? fd : sys(fsync(fd));
}

static bool needs_sync(const struct manifest *plan, uint32_t index, enum side side) {
    return plan->items[index].action == ACTION_ADJUST || is_rearranged(plan, index, side);
}

/* `side` is the one that the roots now have. */
static int sync_all(const struct journal *journal, struct root_fds *host, enum side side) {
    const struct manifest *plan = &journal->plan;
    size_t count = 0;
    for (uint32_t index = 0; index < plan->count; index++)
        count += needs_sync(plan, index, side);
    bool singly = count <= SYNC_SINGLY_UP_TO;
    for (uint32_t index = 0; singly && index < plan->count; index++)
        if (needs_sync(plan, index, side))
            TRY(sync_entry(plan, host, index));
    for (size_t i = 0; !singly && i < host->count; i++)
        TRY(sys(syncfs(host->tops[i])));
    FOR_EACH(stage, &journal->stages)
        if (stage->fd >= 0)
            TRY(sys(singly ? fsync(stage->fd) : syncfs(stage->fd)));
    return 0;
}

static int judge_step(const struct manifest *plan, uint32_t index, int result, struct objections *conflicts) {
    if (!is_interference(result))
        return result;
    objections_add(conflicts, plan, index, NULL, "was changed on the host during the commit");
    conflicts->remedy = plan->items[index].git_part ? REMEDY_RERUN : REMEDY_FORCE;
    return -ESTALE;
}

int swap_apply(struct journal *journal, struct root_fds *host, const struct progress *progress,
               struct objections *conflicts) {
    struct manifest *plan = &journal->plan;
    AUTO_LIST struct steps steps = {0};
    steps_list(journal, &steps);
    /* Directories are looked up afresh: one that was open may have been moved away since. */
    cursor_reset(&host->cursor);
    FOR_EACH(step, &steps) {
        TRY(judge_step(plan, step->index, take_step(journal, host, step), conflicts));
        progress_report(progress, "moving into place", step - steps.items + 1, steps.count + 1);
    }
    cursor_reset(&host->cursor);
    for (uint32_t index = plan->count; index--;)
        TRY(judge_step(plan, index, set_final_attributes(plan, host, index), conflicts));
    return sync_all(journal, host, AFTER);
}

struct reverter {
    struct journal *journal;
    struct root_fds *host;
    struct strings *notes;
};

static int note(const struct reverter *reverter, uint32_t index, const char *sequel) {
    AUTO_FREE char *path = manifest_full_path(&reverter->journal->plan, index);
    strings_addf(reverter->notes, "%s was edited after the %s broke off, and stays as it is%s", path,
                 journal_kind_names[reverter->journal->kind], sequel);
    return 0;
}

/* Puts an old version beside its place, which is taken; or at the top of its root, if the place is gone; or
 * at the top of its git directory, since git would take it for a ref or an object. Without `old`, it names
 * the one that an earlier recovery may have put there and not lived to name. */
static int rescue(const struct reverter *reverter, uint32_t index, const struct spot *old,
                  struct spot place) {
    const struct entry *entry = &reverter->journal->plan.items[index];
    char name[NAME_MAX + 1], sequel[NAME_MAX + 128];
    struct version rescued;
    snprintf(name, sizeof name, "%.200s.specjail-old-%s-%u", entry->name,
             journal_name_id(reverter->journal->name).text, index);
    bool in_git = entry->git_part && entry->git_directory != index, beside = place.directory >= 0 && !in_git;
    int holder = in_git ? root_fds_enter(reverter->host, &reverter->journal->plan, entry->git_directory)
                        : place.directory;
    struct spot refuge = {holder >= 0 ? holder : reverter->host->tops[entry->root], name};
    if (old)
        TRY(move(*old, refuge));
    else if (version_at(refuge.directory, name, &rescued) < 0 || !rescued.mode)
        return 0;
    snprintf(sequel, sizeof sequel, "; its earlier version is %s, as %s",
             beside        ? "beside it"
             : holder >= 0 ? "in the git directory"
                           : "at the top of the workspace",
             name);
    return note(reverter, index, sequel);
}

static int put_back(const struct reverter *reverter, uint32_t index, struct spot old, struct spot place) {
    int result = move(old, place);
    return is_interference(result) ? rescue(reverter, index, &old, place) : result;
}

/* Completes or reverses an exchange that broke off between its three renames. */
static int settle_parked(const struct reverter *reverter, const struct step *step) {
    struct spot slot = step_slot(reverter->journal, step);
    struct short_text name = slot_name(step->index, PARKED);
    struct spot parked = {slot.directory, name.text};
    struct version waiting = {0}, slotted;
    if (step->takes && step->puts)
        TRY(version_at(parked.directory, parked.name, &waiting));
    if (!waiting.mode)
        return 0;
    TRY(version_at(slot.directory, slot.name, &slotted));
    return slotted.mode ? put_back(reverter, step->index, parked,
                                   root_fds_find(reverter->host, &reverter->journal->plan, step->index))
                        : move(parked, slot);
}

static int revert_move(const struct reverter *reverter, const struct step *step) {
    const struct manifest *plan = &reverter->journal->plan;
    struct spot slot = step_slot(reverter->journal, step);
    struct version slotted, placed = {0};
    cursor_reset(&reverter->host->cursor);
    struct spot place = root_fds_find(reverter->host, plan, step->index);
    TRY(version_at(slot.directory, slot.name, &slotted));
    if (step->takes)
        return slotted.mode ? put_back(reverter, step->index, slot, place) : 0;
    if (!is_interference(place.directory))
        TRY(version_at(place.directory, place.name, &placed));
    return S_ISDIR(placed.mode) && placed.inode == plan->items[step->index].after.inode ? move(place, slot)
                                                                                        : 0;
}

static int revert_step(const struct reverter *reverter, const struct step *step) {
    const struct manifest *plan = &reverter->journal->plan;
    uint32_t index = step->index;
    struct spot slot = step_slot(reverter->journal, step);
    struct version slotted, placed = {0};
    if (step->is_move)
        return revert_move(reverter, step);
    TRY(settle_parked(reverter, step));
    struct spot place = root_fds_find(reverter->host, plan, index);
    if (!is_interference(place.directory))
        TRY(place.directory);
    TRY(version_at(slot.directory, slot.name, &slotted));
    bool holds_new = step->puts && slotted.mode && slotted.inode == plan->items[index].after.inode;
    if (holds_new)
        return 0;
    if (step->takes && !slotted.mode)
        return rescue(reverter, index, NULL, place);
    if (place.directory >= 0)
        TRY(version_at(place.directory, place.name, &placed));
    if (!placed.mode || !step->puts)
        return slotted.mode ? put_back(reverter, index, slot, place) : 0;

    int intact = is_intact(plan, index, place, AFTER);
    TRY(intact);
    if (intact)
        return slotted.mode ? exchange(place, slot, step) : move(place, slot);
    AUTO(unit_close) struct unit unit = unit_at(plan, index, place);
    /* What an undo has put back from the record's own slots is the only copy. */
    if (reverter->journal->kind == JOURNAL_COMMIT && !git_holds_directory(plan, index))
        unit_remove_intact(&unit);
    return slotted.mode ? rescue(reverter, index, &slot, place) : note(reverter, index, "");
}

/* Only what still has the value that the commit gave it. */
static int revert_adjustment(const struct reverter *reverter, uint32_t index) {
    const struct entry *entry = &reverter->journal->plan.items[index];
    struct version now = {0};
    AUTO_CLOSE int pinned = pin(root_fds_find(reverter->host, &reverter->journal->plan, index), &now);
    if (pinned < 0)
        return is_interference(pinned) ? 0 : pinned;
    if (now.inode != entry->before.inode || !same_type(&now, &entry->before))
        return 0;
    struct version wanted = now;
    if (now.mode == entry->after.mode)
        wanted.mode = entry->before.mode;
    if (S_ISDIR(now.mode) || same_time(now.modified, entry->after.modified))
        wanted.modified = entry->before.modified;
    return set_attributes(pinned, &now, &wanted);
}

/* git does not write an object that it has already, so anything may have come to need one that has landed. */
static bool adds_objects(const struct manifest *plan, const struct step *step) {
    return plan->items[step->index].git_part == GIT_OBJECT && !step->takes &&
           git_repository_stays(plan, step->index);
}

int swap_revert(struct journal *journal, struct root_fds *host, struct strings *notes) {
    struct manifest *plan = &journal->plan;
    struct reverter reverter = {journal, host, notes};
    AUTO_LIST struct steps steps = {0};
    steps_list(journal, &steps);
    cursor_reset(&host->cursor);
    for (size_t i = steps.count; i--;)
        if (!adds_objects(plan, &steps.items[i]))
            TRY(revert_step(&reverter, &steps.items[i]));
    cursor_reset(&host->cursor);
    for (uint32_t index = plan->count; index--;) {
        int result = plan->items[index].action == ACTION_ADJUST ? revert_adjustment(&reverter, index)
                     : is_rearranged(plan, index, BEFORE)       ? set_rearranged(plan, host, index, BEFORE)
                                                                : 0;
        TRY(is_interference(result) ? 0 : result);
    }
    return sync_all(journal, host, BEFORE);
}

int swap_was_taken(struct journal *journal, struct root_fds *host, const struct step *step,
                   struct strings *notes) {
    TRY(settle_parked(&(struct reverter){journal, host, notes}, step));
    return step_is_done(journal, step);
}

int swap_resume(struct journal *journal, struct root_fds *host, const struct step *step,
                struct strings *notes) {
    struct reverter reverter = {journal, host, notes};
    const struct entry *entry = &journal->plan.items[step->index];
    struct version now;
    int result = root_fds_look(host, &journal->plan, step->index, &now);
    bool is_as_planned =
        step->takes ? now.inode == entry->before.inode && version_matches(&entry->before, &now) : !now.mode;
    if (result == 0 && is_as_planned && is_interference(result = take_step(journal, host, step)))
        TRY(revert_step(&reverter, step));
    if (!is_interference(result) && (result < 0 || is_as_planned))
        return result;
    struct spot slot = step_slot(journal, step);
    TRY(step->is_move
            ? rescue(&reverter, step->index, &slot, root_fds_find(host, &journal->plan, step->index))
            : note(&reverter, step->index, ""));
    return -ESTALE;
}

int swap_complete(struct journal *journal, struct root_fds *host) {
    cursor_reset(&host->cursor);
    for (uint32_t index = journal->plan.count; index--;) {
        int result = set_final_attributes(&journal->plan, host, index);
        TRY(is_interference(result) ? 0 : result);
    }
    return sync_all(journal, host, AFTER);
}
