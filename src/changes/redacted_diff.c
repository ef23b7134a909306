#include "changes/redacted_diff.h"

#include <strings.h>

#include "base/codec.h"
#include "base/path.h"
#include "base/text.h"
#include "changes/ignore.h"
#include "changes/tracking.h"
#include "policy/secret_files.h"

#define TIMEOUT (60 * SECOND)
#define MAX_ONLY_NAMED 20
/* About what a row costs beside its text, once it is formatted. */
#define ROW_SIZE 64
#define MARK "[secret]"

/* One version of a file. Secrets are looked for in all of it, since a hunk may hold only part of a key. */
struct file_text {
    struct buffer text;
    bool *hidden; /* for each byte */
    size_t at;    /* where `line` starts */
    uint32_t line;
};

struct differ {
    struct changes *changes;
    const struct libgit2 *git;
    struct redacted_diff diff;
    size_t size;
};

static void file_text_free(struct file_text *source) {
    buffer_free(&source->text);
    free(source->hidden);
}

static struct diff_row *add_row(struct differ *differ, enum diff_row_kind kind, const char *text) {
    struct diff_row *row = LIST_ADD(&differ->diff);
    *row = (struct diff_row){kind, .text = xstrdup(text)};
    differ->size += strlen(text) + ROW_SIZE;
    return row;
}

static void hide_passwords_in_urls(struct file_text *source) {
    const char *text = buffer_text(&source->text);
    for (const char *at = text; (at = strstr(at, "://"));) {
        size_t length = strcspn(at += 3, "/ \t\r\n\"<>");
        const char *sign = memrchr(at, '@', length), *colon = sign ? memchr(at, ':', sign - at) : NULL;
        if (colon)
            memset(source->hidden + (colon + 1 - text), true, sign - colon - 1);
    }
}

/* Returns why it cannot be shown, or NULL. */
static const char *load(struct differ *differ, uint32_t index, enum side side, struct file_text *source) {
    const struct entry *entry = &differ->changes->manifest.items[index];
    mode_t mode = version_on(entry, side)->mode;
    AUTO_LIST struct secret_spans spans = {0};
    int result = S_ISREG(mode) || S_ISLNK(mode)
                     ? changes_read_shown(differ->changes, index, side, &source->text, SECRET_FILE_MAX)
                     : 0;
    if (result < 0)
        return result == -EFBIG ? "Not shown: it is larger than 1 MiB."
                                : "Not shown: the history lacks its contents.";
    if (strlen(buffer_text(&source->text)) < source->text.size)
        return "Not shown: it is binary.";
    if (secret_spans_find(manifest_secret_file(&differ->changes->manifest, entry) ?: SECRET_FILE_TEMPLATE,
                          &source->text, &spans) < 0)
        return "Not shown: it has too many secrets.";
    source->hidden = xcalloc(source->text.size + 1, sizeof *source->hidden);
    FOR_EACH(span, &spans)
        memset(source->hidden + span->start, true, span->size);
    hide_passwords_in_urls(source);
    return NULL;
}

static void go_to_line(struct file_text *source, uint32_t line) {
    for (; source->line < line && source->at < source->text.size; source->line++)
        source->at = MIN(source->at + strcspn(source->text.data + source->at, "\n") + 1, source->text.size);
}

/* Either side may be NULL. With both, the line is the same in each. */
static void add_line(struct differ *differ, struct file_text *old, struct file_text *new) {
    const struct file_text *first = old ?: new, *second = new ?: old;
    const char *text = buffer_text(&first->text) + first->at;
    AUTO(buffer_free) struct buffer shown = {0};
    size_t length = MIN(strcspn(text, "\n"), second->text.size - second->at), at = 0;
    for (bool was_hidden = false; at < length && shown.size < DIFF_MAX_LINE;) {
        bool is_hidden = first->hidden[first->at + at] || second->hidden[second->at + at];
        size_t size = utf8_length(text + at, length - at) ?: 1;
        if (!is_hidden)
            buffer_add(&shown, text + at, size);
        else if (!was_hidden)
            buffer_add_text(&shown, MARK);
        was_hidden = is_hidden;
        at += size;
    }
    struct diff_row *row = add_row(differ,
                                   !old   ? DIFF_ADDED
                                   : !new ? DIFF_REMOVED
                                          : DIFF_CONTEXT,
                                   buffer_text(&shown));
    row->cut = length - at;
    struct file_text *sides[] = {old, new};
    for (enum side side = BEFORE; side <= AFTER; side++)
        if (sides[side])
            go_to_line(sides[side], (row->lines[side] = sides[side]->line) + 1);
}

/* Of libgit2's text only the numbers and signs are used. The rest of a hunk's first line quotes the file. */
static void add_hunks(struct differ *differ, const char *patch, struct file_text *old,
                      struct file_text *new) {
    size_t shown = 0, left_out = 0;
    for (const char *at = strstr(patch, "\n@@ -"); at && *++at; at = strchr(at, '\n')) {
        if (shown >= DIFF_MAX_LINES || differ->size >= DIFF_MAX_SIZE) {
            left_out += *at != '@' && *at != '\\';
        } else if (*at == '@') {
            go_to_line(old, strtoul(strchr(at, '-') + 1, NULL, 10));
            go_to_line(new, strtoul(strchr(at, '+') + 1, NULL, 10));
            if (old->line > 1 || new->line > 1)
                add_row(differ, DIFF_HUNK, "");
        } else if (*at == '\\') {
            add_row(differ, DIFF_NOTE, "No line break at the end.");
        } else {
            add_line(differ, *at == '+' ? NULL : old, *at == '-' ? NULL : new);
            shown++;
        }
    }
    if (left_out)
        add_row(differ, DIFF_NOTE, short_format("Cut here. Lines left out: %zu.", left_out).text);
}

static int add_file(struct differ *differ, uint32_t index) {
    const struct entry *entry = &differ->changes->manifest.items[index];
    AUTO(file_text_free) struct file_text old = {.line = 1}, new = {.line = 1};
    size_t file = differ->diff.count, added = 0, removed = 0;
    git_patch *patch;
    git_buf text = {0};
    add_row(differ, DIFF_FILE, "")->entry = index;
    if (entry->peer != NO_ENTRY || entry->flags & SAME_CONTENT)
        return 0;
    const char *obstacle = load(differ, index, BEFORE, &old) ?: load(differ, index, AFTER, &new);
    if (obstacle) {
        add_row(differ, DIFF_NOTE, obstacle);
        return 0;
    }
    git_diff_options options = GIT_DIFF_OPTIONS_INIT;
    options.flags = GIT_DIFF_FORCE_TEXT;
    if (differ->git->patch_from_buffers(&patch, old.text.data, old.text.size, "x", new.text.data,
                                        new.text.size, "x", &options) < 0)
        return -ENOMEM;
    bool is_made = differ->git->patch_line_stats(NULL, &added, &removed, patch) == 0 &&
                   differ->git->patch_to_buf(&text, patch) == 0;
    differ->diff.items[file].lines[BEFORE] = removed;
    differ->diff.items[file].lines[AFTER] = added;
    if (is_made && text.size)
        add_hunks(differ, text.ptr, &old, &new);
    differ->git->buf_dispose(&text);
    differ->git->patch_free(patch);
    return is_made ? 0 : -ENOMEM;
}

enum group {
    WITH_CONTENTS,
    ONLY_NAMED,
    IN_GIT
};

static enum group group_of(const struct manifest *manifest, const uint8_t *tracking, uint32_t index) {
    for (uint32_t above = index; above != NO_ENTRY; above = manifest->items[above].parent)
        if (strcasecmp(path_last_name(manifest->items[above].name), ".git") == 0)
            return IN_GIT;
    return manifest->items[index].root || tracking[index] != TRACKED ? ONLY_NAMED : WITH_CONTENTS;
}

static int add_groups(struct differ *differ, const uint8_t *tracking) {
    static const struct {
        size_t limit;
        const char *rest;
    } groups[] = {{DIFF_MAX_FILES, "Cut here. Changed files left out"},
                  {MAX_ONLY_NAMED, "More changes to ignored files, or outside the workspace"},
                  {0, "Changes to git's own files"}};
    const struct manifest *manifest = &differ->changes->manifest;
    for (enum group group = WITH_CONTENTS; group <= IN_GIT; group++) {
        size_t count = 0, limit = groups[group].limit;
        for (uint32_t index = 0; index < manifest->count; index++) {
            if (!change_kind(manifest, index) || group_of(manifest, tracking, index) != group ||
                count++ >= limit)
                continue;
            if (group == WITH_CONTENTS) {
                TRY(add_file(differ, index));
                continue;
            }
            add_row(differ, DIFF_FILE, "")->entry = index;
            add_row(differ, DIFF_NOTE,
                    manifest->items[index].root ? "Not shown: it is outside the workspace."
                                                : "Not shown: git ignores it.");
        }
        if (count > limit)
            add_row(differ, DIFF_OMITTED, short_format("%s: %zu.", groups[group].rest, count - limit).text);
    }
    return 0;
}

static void code_diff(struct codec *codec, struct redacted_diff *diff) {
    CODE_EACH(codec, row, diff) {
        CODE_AS(codec, row->kind, uint8_t);
        CODE(codec, row->entry);
        CODE(codec, row->lines[BEFORE]);
        CODE(codec, row->lines[AFTER]);
        CODE(codec, row->cut);
        code_text(codec, &row->text);
    }
}

int redacted_diff_main(struct helper_job *job, struct error *error) {
    struct inspected inspected;
    struct differ differ = {&inspected.changes};
    AUTO_FREE uint8_t *tracking = NULL;
    TRY(inspector_accept(job, &inspected, error) ?: libgit2_start(&differ.git, error));
    AUTO_FREE char *global_rules = read_string(&job->input);
    AUTO_FREE char *index_path = read_string(&job->input);
    TRY(reader_finish(&job->input)
            ?: tracking_find(differ.changes, global_rules, index_path, &tracking, error));
    int result = add_groups(&differ, tracking);
    code_diff(&(struct codec){&job->answer}, &differ.diff);
    redacted_diff_free(&differ.diff);
    return result;
}

int redacted_diff_make(struct changes *changes, const char *home, struct redacted_diff *diff,
                       struct error *error) {
    AUTO(buffer_free) struct buffer argument = {0}, rules = {0}, answer = {0};
    if (!changes->host.count)
        return refuse(error, "one of its directories is gone, so the files that git ignores cannot be told");
    ignore_read_global(home, &rules);
    buffer_put_string(&argument, buffer_text(&rules));
    inspector_put_index_path(&argument, changes);
    TRY(inspect(changes, &(struct inspection){"redacted-diff", NULL, &argument, TIMEOUT}, receive_into_buffer,
                &answer, error));
    struct reader in = reader_of(answer.data, answer.size);
    in.failed = answer.size > 2 * DIFF_MAX_SIZE;
    code_diff(&(struct codec){.in = &in}, diff);
    FOR_EACH(row, diff)
        in.failed |= row->kind > DIFF_ADDED || row->entry >= changes->manifest.count;
    CHECK(reader_finish(&in), error, "the redacted-diff helper gave a bad answer");
    return 0;
}

void redacted_diff_free(struct redacted_diff *diff) {
    FOR_EACH(row, diff)
        free(row->text);
    free(diff->items);
    *diff = (struct redacted_diff){0};
}
