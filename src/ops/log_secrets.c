#include "ops/log_secrets.h"

#include "sandbox/placeholders.h"

#define CONTEXT_LINES 3

struct lines {
    struct line {
        const char *start;
        size_t size; /* with its newline */
    } * items;
    size_t count;
};

/* A file of which something is hidden. */
struct hidden_file {
    uint32_t index;
    char *path;
    struct buffer real[2];
    struct buffer known; /* lines that a run or a tool had in the clear */
};

struct hidden_files {
    struct hidden_file *items;
    size_t count;
};

static void hidden_file_free(struct hidden_file *file) {
    free(file->path);
    FOR_TABLE(text, file->real)
        buffer_free(text);
    buffer_free(&file->known);
}

static void hidden_files_free(struct hidden_files *files) {
    FOR_EACH(file, files)
        hidden_file_free(file);
    free(files->items);
}

static void split(const struct buffer *text, struct lines *lines) {
    for (const char *at = buffer_text(text), *end = at + text->size, *next; at < end; at = next) {
        next = (const char *)(memchr(at, '\n', end - at) ?: end - 1) + 1;
        *LIST_ADD(lines) = (struct line){at, next - at};
    }
}

static size_t length_of(const struct line *line) {
    return line->size - (line->start[line->size - 1] == '\n');
}

static int by_text(const void *left, const void *right) {
    const struct line *a = left, *b = right;
    return COMPARE(length_of(a), length_of(b)) ?: memcmp(a->start, b->start, length_of(a));
}

static bool is_among(const struct lines *sorted, const struct line *line) {
    return sorted->count && bsearch(line, sorted->items, sorted->count, sizeof *line, by_text);
}

static bool same_line(const struct lines *a, size_t i, const struct lines *b, size_t k) {
    return a->items[i].size == b->items[k].size && by_text(&a->items[i], &b->items[k]) == 0;
}

static void add_new_lines(struct buffer *out, const struct buffer *text, const struct buffer *old) {
    AUTO_LIST struct lines lines = {0}, had = {0};
    split(text, &lines);
    split(old, &had);
    LIST_SORT(&had, by_text);
    FOR_EACH(line, &lines)
        if (!is_among(&had, line)) {
            buffer_add(out, line->start, length_of(line));
            buffer_put_u8(out, '\n');
        }
}

/* A template's name counts only if no link has made the file more than that, as a stored mask would show. */
static enum secret_file kind_of(const struct manifest *manifest, uint32_t index) {
    const struct entry *entry = &manifest->items[index];
    enum secret_file kind = manifest_secret_file(manifest, entry);
    if (!streq(entry->name, "config") && !streq(entry->name, "config.worktree"))
        return kind == SECRET_FILE_TEMPLATE && entry->texts &&
                       (entry->texts->shown[BEFORE].size || entry->texts->shown[AFTER].size)
                   ? SECRET_FILE_NONE
                   : kind;
    AUTO_FREE char *directory = manifest_full_path(manifest, entry->parent);
    AUTO_FREE char *head = xasprintf("%s/HEAD", directory);
    return strstr(head, ".git/") || manifest_child(manifest, entry->parent, "HEAD") != NO_ENTRY ||
                   access(head, F_OK) == 0
               ? SECRET_FILE_GIT
               : SECRET_FILE_NONE;
}

/* `shown` stays empty if there is nothing to hide. False if the text cannot be searched. */
static bool add_placeholders(const char *path, enum secret_file kind, const struct buffer *real,
                             struct buffer *shown) {
    AUTO(placeholder_files_free) struct placeholder_files files = {0};
    struct placeholder_file *file = LIST_ADD(&files);
    *file = (struct placeholder_file){xstrdup(path), kind, .is_closed = is_wide_text(real)};
    buffer_add(&file->real, buffer_text(real), real->size);
    if (file->real.failed || placeholders_choose(&files, &(struct error){0}) < 0 || file->is_closed)
        return false;
    buffer_add(shown, buffer_text(&file->shown), file->shown.size);
    return true;
}

/* The masks that the history has stored serve for a file whose name does not tell its format. */
static int hide(struct changes *changes, uint32_t index, struct hidden_files *files) {
    struct entry *entry = &changes->manifest.items[index];
    enum secret_file kind = kind_of(&changes->manifest, index);
    if (!kind && !entry->texts)
        return 0;
    struct hidden_file *file = LIST_ADD(files);
    *file = (struct hidden_file){index, manifest_full_path(&changes->manifest, index)};
    struct buffer *shown = entry_texts_of(entry)->shown;
    for (enum side side = BEFORE; side <= AFTER; side++) {
        if (!S_ISREG(version_on(entry, side)->mode) || !(kind || shown[side].size))
            continue;
        int result = changes_read(changes, index, side, &file->real[side], SECRET_FILE_MAX);
        if (kind)
            buffer_truncate(&shown[side], 0);
        if (result != -ENOENT && kind &&
            (result < 0 || !add_placeholders(file->path, kind, &file->real[side], &shown[side])))
            timeline_show_nothing(&shown[side], side);
        TRY(buffer_status(&shown[side]));
    }
    if (!shown[BEFORE].size && !shown[AFTER].size)
        hidden_file_free(&files->items[--files->count]);
    return 0;
}

/* A mask is a text that a run saw or left. Of a file that landed as it was written only the new lines count,
 * so that one edit under --unmask does not put all of its secrets into patches. */
static void learn_from(struct changes *step, bool is_authored, struct hidden_file *file) {
    AUTO(buffer_free) struct buffer mask = {0}, before = {0}, after = {0};
    uint32_t index = manifest_find(&step->manifest, file->path, NULL);
    const struct entry *entry = index == NO_ENTRY ? NULL : &step->manifest.items[index];
    if (!entry || !is_swapped(entry) || !step->stored[index][AFTER].path)
        return;
    struct short_text name = short_format(TIMELINE_MASKS "/%s", step->stored[index][AFTER].digest);
    if (read_file(step->store, name.text, &mask, SECRET_FILE_MAX) == 0)
        add_new_lines(&file->known, &mask, &(struct buffer){0});
    if (is_authored && (entry->flags & (AS_WRITTEN | MERGED)) == AS_WRITTEN && !entry->after.same_as &&
        (!S_ISREG(entry->before.mode) || changes_read(step, index, BEFORE, &before, SECRET_FILE_MAX) == 0) &&
        changes_read(step, index, AFTER, &after, SECRET_FILE_MAX) == 0)
        add_new_lines(&file->known, &after, &before);
}

/* Puts the real line in the place of each placeholder's that is known. */
static int show_known(struct hidden_file *file, enum side side, struct buffer *shown) {
    AUTO(buffer_free) struct buffer result = {0};
    AUTO_LIST struct lines known = {0}, real = {0}, masked = {0};
    bool hides = false;
    if (!shown->size || !file->real[side].size)
        return 0;
    add_new_lines(&file->known, shown, &(struct buffer){0});
    TRY(buffer_status(&file->known));
    split(&file->known, &known);
    split(&file->real[side], &real);
    split(shown, &masked);
    LIST_SORT(&known, by_text);
    FOR_EACH(line, &real) {
        bool is_known = is_among(&known, line);
        if (!is_known && real.count != masked.count)
            return 0;
        const struct line *taken = is_known ? line : &masked.items[line - real.items];
        buffer_add(&result, taken->start, taken->size);
        hides |= !is_known;
    }
    buffer_truncate(shown, 0);
    buffer_add(shown, buffer_text(&result), hides ? result.size : 0);
    return buffer_status(&result) ?: buffer_status(shown);
}

/* The number of lines at one end that are the same before and after, both as they are and as they are shown.
 */
static size_t count_common(const struct lines real[2], const struct lines shown[2], size_t most,
                           bool at_end) {
    for (size_t n = 0; n < most; n++) {
        size_t old = at_end ? real[BEFORE].count - 1 - n : n, new = at_end ? real[AFTER].count - 1 - n : n;
        if (!same_line(&real[BEFORE], old, &real[AFTER], new) ||
            !same_line(&shown[BEFORE], old, &shown[AFTER], new))
            return n;
    }
    return most;
}

/* Whether nothing is hidden from the first changed line to the last, nor in their context. */
static bool is_exact(struct changes *changes, const struct hidden_file *file) {
    struct buffer texts[2][2] = {0};
    struct lines real[2] = {0}, shown[2] = {0};
    bool exact = true;
    for (enum side side = BEFORE; side <= AFTER; side++) {
        if (S_ISREG(version_on(&changes->manifest.items[file->index], side)->mode))
            exact &= changes_read(changes, file->index, side, &texts[side][0], SECRET_FILE_MAX) == 0 &&
                     changes_read_shown(changes, file->index, side, &texts[side][1], SECRET_FILE_MAX) == 0;
        split(&texts[side][0], &real[side]);
        split(&texts[side][1], &shown[side]);
        exact &= real[side].count == shown[side].count;
    }
    size_t most = exact ? MIN(real[BEFORE].count, real[AFTER].count) : 0;
    size_t head = count_common(real, shown, most, false), tail = count_common(real, shown, most - head, true);
    for (enum side side = BEFORE; side <= AFTER; side++) {
        size_t end = MIN(real[side].count, real[side].count - tail + CONTEXT_LINES);
        for (size_t i = head - MIN(head, CONTEXT_LINES); exact && i < end; i++)
            exact = same_line(&real[side], i, &shown[side], i);
        free(real[side].items);
        free(shown[side].items);
        FOR_TABLE(text, texts[side])
            buffer_free(text);
    }
    return exact;
}

int log_hide_secrets(const struct timeline *timeline, const bool *chosen, struct changes *changes,
                     bool is_for_git, struct error *error) {
    AUTO(hidden_files_free) struct hidden_files files = {0};
    for (uint32_t index = 0; index < changes->manifest.count; index++)
        if (changes->manifest.items[index].parent != NO_ENTRY)
            CHECK(hide(changes, index, &files), error, "cannot hide the secrets");
    for (size_t i = 0; files.count && i < timeline->count; i++) {
        AUTO(changes_free) struct changes step = {.store = changes->store};
        enum timeline_kind kind = timeline->items[i].kind;
        TRY(chosen[i] ? timeline_load(timeline, i, &step, error) : 0);
        FOR_EACH(file, &files)
            learn_from(&step, kind == TIMELINE_COMMIT || kind == TIMELINE_EDIT, file);
    }
    FOR_EACH(file, &files) {
        struct entry *entry = &changes->manifest.items[file->index];
        for (enum side side = BEFORE; side <= AFTER; side++)
            CHECK(show_known(file, side, &entry->texts->shown[side]), error, "cannot hide the secrets");
        bool hides = entry->texts->shown[BEFORE].size || entry->texts->shown[AFTER].size;
        if (is_for_git && hides && !(entry->flags & SAME_CONTENT) && !is_exact(changes, file))
            entry->flags |= INEXACT;
    }
    return 0;
}
