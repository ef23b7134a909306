#include "changes/in_use.h"

#include "base/text.h"
#include "changes/appends.h"
#include "changes/open_files.h"
#include "policy/databases.h"

struct checker {
    struct changes *changes;
    struct manifest *plan;
    struct conflicts *conflicts;
    struct open_files *files; /* tagged with the entry that they concern */
    /* For each entry: it is one of several files of a database; the use of the busiest of them. */
    struct verdict {
        bool in_database;
        const struct open_file *file;
    } * verdicts;
};

/* Side files that the run left alone, but the host did not, belong to another state of the database. A -shm
 * and an empty file hold no data. */
static void check_unlisted(struct checker *checker, uint32_t index, const char *name,
                           const struct version *now) {
    const struct entry *entry = &checker->plan->items[index];
    if (now->size && database_file_has_data(name) &&
        entry_seen_before(checker->plan, entry, status_time(now->modified)) && !(entry->flags & CACHE) &&
        manifest_child(checker->plan, entry->parent, name) == NO_ENTRY)
        conflicts_add(checker->conflicts, entry->parent, name, REMEDY_RERUN_ONLY,
                      "was changed on the host meanwhile, and belongs to the same database");
}

static void add_database(struct checker *checker, uint32_t index, int directory) {
    AUTO(strings_free) struct strings names = {0};
    const char *own = checker->plan->items[index].name;
    database_files(own, &names);
    FOR_EACH(name, &names) {
        struct version now = {0};
        if (streq(*name, own) || version_at(directory, *name, &now) < 0 || !S_ISREG(now.mode))
            continue;
        checker->verdicts[index].in_database = true;
        check_unlisted(checker, index, *name, &now);
        open_files_add(checker->files, (struct spot){directory, *name}, index);
    }
}

static int add_entry(struct checker *checker, uint32_t index) {
    const struct entry *entry = &checker->plan->items[index];
    bool replaces = S_ISREG(entry->before.mode) && !entry->before.same_as;
    /* In a directory that goes as a whole, each side file has an entry of its own. */
    bool may_have_side_files =
        entry->action == ACTION_SWAP && !entry->git_part &&
        (replaces || (S_ISREG(entry->after.mode) && database_is_side_file(entry->name)));
    if (!is_swapped(entry) || (!replaces && !may_have_side_files))
        return 0;
    struct spot spot = root_fds_find(&checker->changes->host, checker->plan, index);
    TRY(spot.directory);
    if (replaces)
        open_files_add(checker->files, spot, index);
    if (may_have_side_files)
        add_database(checker, index, spot.directory);
    return 0;
}

static void add_conflict(struct checker *checker, uint32_t index) {
    static const char *const uses[] = {NULL, "open for writing", "mapped into memory", "locked"};
    const struct verdict *verdict = &checker->verdicts[index];
    AUTO(buffer_free) struct buffer why = {0};
    buffer_addf(&why, "%s %s ", verdict->in_database ? "belongs to a database that is" : "is",
                uses[verdict->file->use]);
    if (verdict->file->pid) {
        buffer_add_text(&why, "by ");
        text_add_safe(&why, verdict->file->program);
        buffer_addf(&why, " (pid %d) ", verdict->file->pid);
    }
    buffer_add_text(&why, "on the host");
    conflicts_add(checker->conflicts, index, NULL, REMEDY_WAIT, buffer_text(&why));
}

static int settle(struct checker *checker, uint32_t index, bool is_commit) {
    struct entry *entry = &checker->plan->items[index];
    const struct verdict *verdict = &checker->verdicts[index];
    bool may_append = is_commit && entry->action == ACTION_SWAP && !entry->git_part &&
                      !verdict->in_database && verdict->file->use == USE_WRITING;
    int appends = may_append ? append_plan(checker->changes, checker->plan, index) : 0;
    TRY(appends);
    conflicts_forget(checker->conflicts, index);
    if (!appends && !(entry->flags & CACHE))
        add_conflict(checker, index);
    else if (!appends && entry->action == ACTION_SWAP && !S_ISDIR(entry->after.mode))
        entry->action = ACTION_SKIP;
    return 0;
}

int in_use_check(struct changes *changes, struct manifest *plan, bool is_commit,
                 struct conflicts *conflicts) {
    AUTO_LIST struct open_files files = {0};
    AUTO_FREE struct verdict *verdicts = xcalloc(plan->count, sizeof *verdicts);
    struct checker checker = {changes, plan, conflicts, &files, verdicts};
    for (uint32_t index = 0; index < plan->count; index++)
        TRY(add_entry(&checker, index));
    open_files_attribute(&files);
    FOR_EACH(file, &files) {
        const struct open_file **busiest = &verdicts[file->tag].file;
        if (file->use > (*busiest ? (*busiest)->use : USE_NONE))
            *busiest = file;
    }
    for (uint32_t index = 0; index < plan->count; index++)
        if (verdicts[index].file)
            TRY(settle(&checker, index, is_commit));
    return 0;
}
