/* The roles "secrets" and "secrets-git": the search of the changed files. */
#include "gate/leaks_helper.h"

#include "changes/git_dirs.h"
#include "changes/inspector.h"
#include "policy/secrets.h"

#define BINARY_PROBE 8000 /* git's own */
/* Each is looked for in the old versions, which a file full of them could make slow. */
#define MAX_COMPARED 1000

static uint32_t count_lines(const char *data, size_t size) {
    uint32_t count = 1;
    for (size_t i = 0; i < size; i++)
        count += data[i] == '\n';
    return count;
}

void leaks_search_text(struct reader text, old_versions_reader *read_old, void *context, struct leak where,
                       struct buffer *answer) {
    AUTO(buffer_free) struct buffer old = {0};
    struct secret secret = {0};
    if (!text.left || memchr(text.data, '\0', MIN(text.left, BINARY_PROBE)))
        return;
    for (int seen = 0, added = 0; added < LEAKS_PER_FILE && secret_find_next(text.data, text.left, &secret);
         seen++) {
        if (!seen && read_old)
            read_old(context, &old);
        if (seen < MAX_COMPARED && memmem(buffer_text(&old), old.size, text.data + secret.start, secret.size))
            continue;
        buffer_put_u32(answer, where.entry);
        buffer_put_u32(answer, count_lines(text.data, secret.start));
        buffer_put_u8(answer, secret.kind);
        buffer_put_string(answer, where.commit ?: "");
        buffer_put_string(answer, where.file ?: "");
        added++;
    }
}

struct changed_file {
    struct changes *changes;
    uint32_t index;
    const bool *ignored; /* or NULL */
};

/* A file that was renamed had its secrets before, unless it comes out of one that git ignored. */
static void read_old_version(void *context, struct buffer *old) {
    const struct changed_file *file = context;
    const struct entry *entry = &file->changes->manifest.items[file->index];
    if (entry->peer != NO_ENTRY && file->ignored && !file->ignored[entry->peer])
        changes_read(file->changes, file->index, AFTER, old, LEAKS_MAX_FILE);
    else if (S_ISREG(entry->before.mode))
        changes_read(file->changes, file->index, BEFORE, old, LEAKS_MAX_FILE);
}

/* Asking about each file would cost more than reading it, so at first only directories are asked about. */
static int search_files(struct changes *changes, const struct manifest *plan, const struct ignorer *ignorer,
                        bool *ignored, struct buffer *answer) {
    AUTO(buffer_free) struct buffer text = {0};
    for (uint32_t index = 0; ignorer && index < plan->count; index++) {
        const struct entry *entry = &changes->manifest.items[index];
        ignored[index] = entry->parent != NO_ENTRY && ignored[entry->parent];
        if (!ignored[index] && (entry_is_directory(entry) || entry->peer != NO_ENTRY))
            ignored[index] = ignorer_ignores(ignorer, changes, index);
    }
    for (uint32_t index = 0; index < plan->count; index++) {
        const struct entry *entry = &plan->items[index];
        size_t before = answer->size;
        if (S_ISDIR(entry->after.mode) && (ignored[index] || streq(entry->name, ".git"))) {
            index = entry->end - 1;
        } else if (brings_text(entry)) {
            buffer_truncate(&text, 0);
            TRY(changes_read(changes, index, AFTER, &text, LEAKS_MAX_FILE));
            leaks_search_text(reader_of(text.data, text.size), read_old_version,
                              &(struct changed_file){changes, index, ignorer ? ignored : NULL},
                              (struct leak){index}, answer);
        }
        if (answer->size > before && ignorer_ignores(ignorer, changes, index))
            buffer_truncate(answer, before);
    }
    return buffer_status(answer);
}

/* git ignores each `.git`, so there the directory that holds it tells. */
static bool is_in_ignored_tree(const struct manifest *plan, const bool *ignored, uint32_t index) {
    while (plan->items[index].parent != NO_ENTRY &&
           (plan->items[index].git_part || streq(plan->items[index].name, ".git")))
        index = plan->items[index].parent;
    return ignored[index];
}

/* With the user's ignore rules in its input, it leaves out what git ignores, and reads git's objects. */
int leaks_main(struct helper_job *job, struct error *error) {
    struct inspected inspected;
    struct ignorer ignorer;
    struct manifest *plan = &inspected.plan;
    TRY(inspector_accept(job, &inspected, error));
    bool has_git = job->input.left;
    AUTO_FREE char *global_rules = has_git ? read_string(&job->input) : NULL;
    AUTO_FREE char *view = has_git ? read_string(&job->input) : NULL;
    AUTO_FREE bool *ignored = xcalloc(plan->count, sizeof *ignored);
    TRY(reader_finish(&job->input));
    if (has_git)
        TRY(ignorer_start(&ignorer, &inspected.changes, global_rules, error));
    CHECK(search_files(&inspected.changes, plan, has_git ? &ignorer : NULL, ignored, &job->answer), error,
          "cannot read the changed files");
    if (!has_git)
        return 0;
    git_classify(plan, &inspected.changes.host);
    for (uint32_t index = 0; index < plan->count; index++)
        if (git_repository_of(plan, index) == index && !is_in_ignored_tree(plan, ignored, index))
            CHECK(leaks_search_repository(&(struct planned_tree){&inspected.changes, plan}, &ignorer, index,
                                          view, &job->answer),
                  error, "cannot read git's new objects");
    return 0;
}
