#include "changes/git_objects.h"

#include "base/copy.h"
#include "base/path.h"
#include "changes/git_dirs.h"
#include "changes/steps.h"
#include "changes/unit.h"

/* In a stage: hard links to what the helper reads. The new objects are in objects/, under git's names, and
 * every other file but `shallow` is named by its entry. */
#define VIEW "check"
#define TIMEOUT (120 * SECOND)

static bool names_objects(const struct entry *entry) {
    return S_ISREG(entry->after.mode) &&
           (entry->git_part == GIT_INDEX || entry->git_part == GIT_LOG || entry->git_part == GIT_REF);
}

static int link_into(struct spot from, int directory, const char *name) {
    static const struct copy_options options = {.mode_mask = 0700, .links_files = true, .links = -1};
    return from.directory < 0 ? from.directory
                              : copy_tree(from.directory, from.name, directory, name, &options);
}

static int add_object(const struct manifest *plan, uint32_t index, struct spot from, int view) {
    const struct entry *holder = &plan->items[plan->items[index].parent];
    if (!git_holds_objects(plan, holder))
        return 0;
    AUTO_CLOSE int objects = open_beneath(view, "objects", O_PATH | O_DIRECTORY);
    AUTO_CLOSE int directory = objects < 0 ? objects : open_or_make_directory(objects, holder->name, 0700);
    return directory < 0 ? directory : link_into(from, directory, plan->items[index].name);
}

static int add_unit(const struct journal *journal, const struct step *step, uint32_t repository, int view,
                    struct buffer *request) {
    const struct manifest *plan = &journal->plan;
    AUTO(unit_close) struct unit unit = unit_at(plan, step->index, step_slot(journal, step));
    for (uint32_t index = step->index; index < plan->items[step->index].end; index++) {
        const struct entry *entry = &plan->items[index];
        if (!is_swapped(entry) || !S_ISREG(entry->after.mode) || git_repository_of(plan, index) != repository)
            continue;
        if (entry->git_part == GIT_OBJECT)
            TRY(add_object(plan, index, unit_find(&unit, index), view));
        if (entry->parent == repository && streq(entry->name, "shallow"))
            TRY(link_into(unit_find(&unit, index), view, "shallow"));
        if (!names_objects(entry))
            continue;
        TRY(link_into(unit_find(&unit, index), view, slot_name(index, "").text));
        buffer_put_u32(request, index);
        buffer_put_u8(request, entry->git_part);
    }
    return 0;
}

static int ask(const struct journal *journal, struct root_fds *host, uint32_t repository, int stage,
               uint32_t *broken) {
    const struct manifest *plan = &journal->plan;
    AUTO(buffer_free) struct buffer request = {0};
    AUTO(buffer_free) struct buffer answer = {0};
    struct error ignored;
    AUTO_CLOSE int view = open_or_make_directory(stage, VIEW, 0700);
    TRY(view < 0 ? view : sys(mkdirat(view, "objects", 0700)));
    for (uint32_t index = repository; index < plan->items[repository].end; index++) {
        struct step step;
        int done = step_of(journal, index, AFTER, &step) && !step.is_move ? step_is_done(journal, &step) : 1;
        TRY(done);
        if (!done)
            TRY(add_unit(journal, &step, repository, view, &request));
    }
    /* The host's, unless the run brings its own. */
    if (faccessat(view, "shallow", F_OK, 0) < 0)
        copy_tree(root_fds_enter(host, plan, repository), "shallow", view, "shallow",
                  &(struct copy_options){.mode_mask = 0600, .links = -1});
    AUTO_CLOSE int objects =
        open_beneath(root_fds_enter(host, plan, repository), "objects", O_PATH | O_DIRECTORY);
    if (objects < 0 || helper_call(&(struct helper_request){"git-objects", &request, (int[]){objects, view},
                                                            2, TIMEOUT, .own_session = true},
                                   &answer, &ignored) < 0)
        return 0;
    struct reader in = reader_of(answer.data, answer.size);
    uint32_t found = read_u32(&in);
    if (!in.failed && (found == NO_ENTRY || found < plan->count))
        *broken = found;
    return 0;
}

int git_objects_check(const struct journal *journal, struct root_fds *host, uint32_t repository,
                      uint32_t *broken) {
    const struct manifest *plan = &journal->plan;
    uint32_t first = repository;
    *broken = NO_ENTRY;
    while (first < plan->items[repository].end &&
           !(is_swapped(&plan->items[first]) && names_objects(&plan->items[first]) &&
             git_repository_of(plan, first) == repository))
        first++;
    if (first == plan->items[repository].end || !git_objects_changed(plan, host, repository))
        return 0;
    /* Until the helper says otherwise. */
    *broken = first;
    int stage = journal->stages.items[plan->items[first].stage].fd;
    int result = tree_remove(stage, VIEW) ?: ask(journal, host, repository, stage, broken);
    int removed = tree_remove(stage, VIEW);
    return result ?: removed;
}
