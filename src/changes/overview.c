#include "changes/overview.h"

#include "base/clock.h"
#include "base/path.h"
#include "changes/ignore.h"
#include "changes/patch.h"

#define TIMEOUT (10 * SECOND)
/* Nobody should wait for the line count of a larger file. */
#define MAX_COUNTED (2 * MIB)
/* A new or deleted directory with no more entries than this is never folded. */
#define MAX_UNFOLDED 3

static void count_lines(struct changes *changes, const struct libgit2 *git, struct row *row) {
    const struct entry *entry = &changes->manifest.items[row->entry];
    enum change_kind kind = change_kind(&changes->manifest, row->entry);
    struct buffer contents[2] = {0};
    git_patch *patch;
    size_t added = 0, removed = 0;
    if (kind > CHANGE_DELETED || !S_ISREG(entry->after.mode ?: entry->before.mode) ||
        MAX(entry->before.size, entry->after.size) > MAX_COUNTED)
        return;
    if (patch_compute(changes, git, entry->before.mode ? row->entry : NO_ENTRY,
                      entry->after.mode ? row->entry : NO_ENTRY, false, contents, &patch) == 0) {
        git->patch_line_stats(NULL, &added, &removed, patch);
        *row = (struct row){git->patch_get_delta(patch)->flags & GIT_DIFF_FLAG_BINARY ? ROW_BINARY : ROW_FILE,
                            row->entry, added, removed};
        git->patch_free(patch);
    }
    FOR_TABLE(buffer, contents)
        buffer_free(buffer);
}

/* The row that an entry is folded into. It has none if `kind` is 0. */
struct fold {
    enum row_kind kind;
    uint32_t top;
};

static void fold_tree(const struct manifest *manifest, struct fold *folds, uint32_t top, enum row_kind kind) {
    for (uint32_t index = top; index < manifest->items[top].end; index++)
        if (!folds[index].kind)
            folds[index] = (struct fold){kind, top};
}

/* For an entry whose directory has not been folded. */
static bool may_be_ignored(const struct manifest *manifest, const struct ignorer *ignorer,
                           const struct entry *entry) {
    return entry_is_directory(entry) || change_kind(manifest, entry->parent) == CHANGE_TYPE ||
           ignorer_may_match(ignorer, entry->name);
}

static void fold_ignored(struct changes *changes, const struct ignorer *ignorer, struct fold *folds) {
    const struct manifest *manifest = &changes->manifest;
    for (uint32_t index = 0; index < manifest->count; index++) {
        const struct entry *entry = &manifest->items[index];
        /* A rule for directories says nothing about the file that one has replaced. */
        if (folds[index].kind || change_kind(manifest, index) == CHANGE_TYPE)
            continue;
        if (entry_is_directory(entry) && streq(path_last_name(entry->name), ".git"))
            fold_tree(manifest, folds, index, ROW_GIT);
        else if (may_be_ignored(manifest, ignorer, entry) && ignorer_ignores(ignorer, changes, index))
            fold_tree(manifest, folds, index, ROW_IGNORED);
    }
}

static void fold_whole_directories(const struct manifest *manifest, struct fold *folds) {
    FOR_EACH(entry, manifest) {
        uint32_t index = entry - manifest->items;
        if (!folds[index].kind && entry_is_directory(entry) && !(entry->before.mode && entry->after.mode) &&
            entry->end - index > MAX_UNFOLDED + 1)
            fold_tree(manifest, folds, index, ROW_WHOLE);
    }
}

static uint32_t directory_of(const struct manifest *manifest, uint32_t index) {
    return entry_is_directory(&manifest->items[index]) ? index : manifest->items[index].parent;
}

static int add_row(struct overview *rows, size_t limit, struct row row) {
    if (rows->count == limit) {
        rows->more++;
        return 0;
    }
    struct row *slot = LIST_ADD(rows);
    if (!slot)
        return -ENOMEM;
    *slot = row;
    return 0;
}

static int add_folded(struct overview *rows, size_t limit, const struct manifest *manifest,
                      struct fold fold) {
    uint32_t directory = directory_of(manifest, fold.top);
    for (size_t i = rows->count; i--;) {
        struct row *row = &rows->items[i];
        if (row->kind == fold.kind && directory_of(manifest, row->entry) == directory) {
            *row = (struct row){fold.kind, directory, row->added + 1};
            return 0;
        }
    }
    return add_row(rows, limit, (struct row){fold.kind, fold.top, 1});
}

static int make_rows(const struct manifest *manifest, const struct fold *folds, size_t limit,
                     struct overview *rows) {
    AUTO(overview_free) struct overview minor = {0};
    overview_free(rows);
    for (uint32_t index = 0; index < manifest->count; index++) {
        const struct entry *entry = &manifest->items[index];
        enum row_kind kind = folds[index].kind;
        /* A file does not go out of sight by moving to a place that is folded. */
        if (entry->peer != NO_ENTRY && entry->after.mode && !folds[entry->peer].kind)
            kind = 0;
        bool moved_away = entry->peer != NO_ENTRY && !entry->after.mode && !(entry->flags & LANDED);
        if (change_kind(manifest, index) == CHANGE_NONE && !(moved_away && kind == ROW_WHOLE))
            continue;
        if (!kind)
            TRY(add_row(rows, limit, (struct row){ROW_UNCOUNTED, index}));
        else if (kind == ROW_WHOLE)
            TRY(add_folded(rows, limit, manifest, folds[index]));
        else
            TRY(add_folded(&minor, limit / 2, manifest, folds[index]));
    }
    bool overflows = rows->more;
    rows->more += minor.more;
    FOR_EACH(row, &minor)
        TRY(add_row(rows, SIZE_MAX, *row));
    return overflows;
}

static int fill(struct changes *changes, const struct ignorer *ignorer, size_t limit, struct overview *rows) {
    AUTO_FREE struct fold *folds = calloc(changes->manifest.count + 1, sizeof *folds);
    if (!folds)
        return -ENOMEM;
    fold_ignored(changes, ignorer, folds);
    int overflows = make_rows(&changes->manifest, folds, limit, rows);
    if (overflows <= 0)
        return overflows;
    fold_whole_directories(&changes->manifest, folds);
    TRY(make_rows(&changes->manifest, folds, limit, rows));
    return 0;
}

int overview_main(struct helper_job *job, struct error *error) {
    struct inspected inspected;
    struct changes *changes = &inspected.changes;
    const struct libgit2 *git;
    struct ignorer ignorer;
    AUTO(overview_free) struct overview overview = {0};
    TRY(inspector_accept(job, &inspected, error) ?: libgit2_start(&git, error));
    size_t limit = read_u64(&job->input);
    AUTO_FREE char *global_rules = read_string(&job->input);
    TRY(reader_finish(&job->input) ?: ignorer_start(&ignorer, git, changes, global_rules));
    TRY(fill(changes, &ignorer, limit, &overview));
    buffer_put_u32(&job->answer, overview.more);
    FOR_EACH(row, &overview) {
        if (row->kind == ROW_UNCOUNTED)
            count_lines(changes, git, row);
        buffer_put_u8(&job->answer, row->kind);
        buffer_put_u32(&job->answer, row->entry);
        buffer_put_u32(&job->answer, row->added);
        buffer_put_u32(&job->answer, row->removed);
    }
    return 0;
}

static int decode(struct reader in, size_t entries, size_t limit, struct overview *overview) {
    overview->more = read_u32(&in);
    while (in.left && !in.failed && overview->count < limit + limit / 2) {
        struct row row = {.kind = read_u8(&in)};
        row.entry = read_u32(&in);
        row.added = read_u32(&in);
        row.removed = read_u32(&in);
        if (row.kind > ROW_GIT || row.entry >= entries)
            return -EBADMSG;
        TRY(add_row(overview, SIZE_MAX, row));
    }
    return reader_finish(&in);
}

int overview_make(struct changes *changes, const char *global_rules, size_t limit,
                  struct overview *overview) {
    AUTO(buffer_free) struct buffer answer = {0};
    AUTO(buffer_free) struct buffer argument = {0};
    struct inspection inspection = {"summary", NULL, &argument, TIMEOUT};
    struct error ignored;
    buffer_put_u64(&argument, limit);
    buffer_put_string(&argument, global_rules);
    if (inspect(changes, &inspection, receive_into_buffer, &answer, &ignored) == 0 &&
        decode(reader_of(answer.data, answer.size), changes->manifest.count, limit, overview) == 0)
        return 0;
    return fill(changes, NULL, limit, overview);
}

void overview_free(struct overview *overview) {
    free(overview->items);
    *overview = (struct overview){0};
}
