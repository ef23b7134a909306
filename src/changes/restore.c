#include "changes/restore.h"

#include "base/path.h"
#include "changes/git_entries.h"
#include "scratch/placeholder_files.h"

/* A larger file is not searched for placeholders. */
#define MAX_SEARCHED (8 * MIB)
/* Leaving one placeholder in can change what the text around another one is. */
#define MAX_ROUNDS 8
/* A shorter value is in many a file by chance. */
#define TELLING_SIZE 8

struct restorer {
    struct changes *changes;
    struct placeholder_files files;
};

/* A changed file that may get real values. */
struct target {
    const char *path;
    enum secret_file kind;
    struct placeholder_file *own; /* or NULL */
    const struct buffer *text;
    const struct entry *entry;
    bool is_tracked;
};

/* A placeholder in it. */
struct use {
    size_t at, restored_at;
    const struct hidden_value *hidden;
    uint64_t scope;
};

struct uses {
    struct use *items;
    size_t count;
};

static void restorer_free(struct restorer *restorer) {
    placeholder_files_free(&restorer->files);
}

static bool contains(const struct buffer *text, const char *part) {
    return memmem(buffer_text(text), text->size, part, strlen(part));
}

static struct entry *entry_at(const struct restorer *restorer, const char *path) {
    uint32_t index = manifest_find(&restorer->changes->manifest, path, NULL);
    return index == NO_ENTRY ? NULL : &restorer->changes->manifest.items[index];
}

static int read_side(const struct restorer *restorer, const struct entry *entry, enum side side,
                     struct buffer *text, size_t limit) {
    uint32_t index = entry - restorer->changes->manifest.items;
    return S_ISREG(version_on(entry, side)->mode) ? changes_read(restorer->changes, index, side, text, limit)
                                                  : -ENOENT;
}

static void set_text(struct buffer *text, const struct buffer *contents) {
    buffer_add(text, buffer_text(contents), contents->size);
}

/* It lands as a file of its own, or its other names would get the real values too. */
static int set_restored(const struct restorer *restorer, struct entry *entry, const struct buffer *restored) {
    AUTO(buffer_free) struct buffer before = {0};
    bool is_same =
        read_side(restorer, entry, BEFORE, &before, restored->size) == 0 && buffer_equals(&before, restored);
    set_text(&entry_texts_of(entry)->restored, restored);
    entry->after.size = restored->size;
    entry->after.links = 1;
    entry->flags = (entry->flags & ~SAME_CONTENT) | (is_same ? SAME_CONTENT : 0);
    return buffer_status(restored) ?: buffer_status(&entry->texts->restored);
}

/* Whether later runs hide the secrets at `path` wherever they would have hidden those of `source`. */
static bool is_as_hidden(const struct restorer *restorer, const struct target *target,
                         const struct placeholder_file *source) {
    const char *name = path_last_name(target->path);
    size_t directory = name - target->path;
    bool is_usual = target->own && target->own->values.count;
    for (const char *const *usual = usual_secret_files; *usual; usual++)
        is_usual |= streq(name, *usual);
    bool is_beside =
        strncmp(source->path, target->path, directory) == 0 && !strchr(source->path + directory, '/');
    return is_usual && target->kind == source->kind &&
           (is_beside ||
            streq(path_below(target->path, restorer->changes->manifest.items[0].name) ?: "", name));
}

/* A file gets its own values back. It gets another's if it had secrets too, if they have moved to it, or if
 * it was a link to them. But not if git tracks it, nor if the host has changed the other since the run saw
 * this one: the placeholder stood for an older value then. */
static bool may_take(const struct restorer *restorer, const struct target *target,
                     const struct placeholder_file *source, const struct hidden_value *hidden) {
    if (source == target->own)
        return true;
    return ((target->own && target->own->values.count) || !hidden->is_placed ||
            strings_contain(&source->links, target->path)) &&
           !target->is_tracked &&
           !entry_seen_before(&restorer->changes->manifest, target->entry, source->changed) &&
           is_as_hidden(restorer, target, source);
}

/* The value for a placeholder, if it is still sent to the same host. Equal values share one placeholder. */
static struct hidden_value *value_for(const struct restorer *restorer, const struct target *target,
                                      const struct use *use) {
    struct hidden_value *best = NULL;
    int best_rank = -1;
    FOR_EACH(source, &restorer->files)
        FOR_EACH(hidden, &source->values) {
            int rank = 2 * (source == target->own) + !hidden->is_placed;
            if (rank > best_rank && hidden->scope == use->scope &&
                streq(hidden->placeholder, use->hidden->placeholder) &&
                may_take(restorer, target, source, hidden)) {
                best = hidden;
                best_rank = rank;
            }
        }
    return best;
}

static int by_place(const void *a, const void *b) {
    return COMPARE(((const struct use *)a)->at, ((const struct use *)b)->at);
}

static void find_uses(const struct restorer *restorer, const struct target *target, struct uses *uses) {
    const char *text = buffer_text(target->text), *end = text + target->text->size;
    size_t kept = 0, taken_to = 0;
    FOR_EACH(source, &restorer->files)
        FOR_EACH(hidden, &source->values) {
            size_t size = strlen(hidden->placeholder);
            const char *at = may_take(restorer, target, source, hidden) ? text : end;
            for (int n = 0; n < SECRETS_PER_FILE && (at = memmem(at, end - at, hidden->placeholder, size));
                 n++, at += size)
                *LIST_ADD(uses) = (struct use){at - text, .hidden = hidden};
        }
    LIST_SORT(uses, by_place);
    FOR_EACH(use, uses)
        if (use->at >= taken_to) {
            taken_to = use->at + strlen(use->hidden->placeholder);
            uses->items[kept++] = *use;
        }
    uses->count = kept;
}

static void render(const struct buffer *text, struct uses *uses, struct buffer *restored) {
    size_t done = 0;
    buffer_truncate(restored, 0);
    FOR_EACH(use, uses) {
        buffer_add(restored, text->data + done, use->at - done);
        use->restored_at = restored->size;
        buffer_add_text(restored, use->hidden->value);
        done = use->at + strlen(use->hidden->placeholder);
    }
    buffer_add(restored, buffer_text(text) + done, text->size - done);
}

/* This is what keeps a real value from later runs: it goes only where the next start finds exactly it again.
 * Returns whether that holds for all. */
static bool keep_hidden_uses(const struct restorer *restorer, const struct target *target,
                             const struct buffer *restored, struct uses *uses) {
    AUTO_LIST struct secret_spans spans = {0};
    size_t kept = 0, all = uses->count;
    if (secret_spans_find(target->kind, restored, &spans) < 0)
        spans.count = 0;
    FOR_EACH(use, uses)
        FOR_EACH(span, &spans) {
            if (span->start != use->restored_at || span->size != strlen(use->hidden->value))
                continue;
            use->scope = span->scope;
            if (value_for(restorer, target, use))
                uses->items[kept++] = *use;
        }
    uses->count = kept;
    return kept == all;
}

static int restore_values(const struct restorer *restorer, struct entry *entry, const struct target *target) {
    AUTO_LIST struct uses uses = {0};
    AUTO(buffer_free) struct buffer restored = {0};
    find_uses(restorer, target, &uses);
    for (int round = 0; uses.count; round++) {
        render(target->text, &uses, &restored);
        if (keep_hidden_uses(restorer, target, &restored, &uses))
            break;
        uses.count = round < MAX_ROUNDS ? uses.count : 0;
    }
    if (!uses.count)
        return 0;
    FOR_EACH(use, &uses) {
        struct hidden_value *hidden = value_for(restorer, target, use);
        if (hidden)
            hidden->is_placed = true;
    }
    set_text(&entry_texts_of(entry)->shown[AFTER], target->text);
    return buffer_status(&entry->texts->shown[AFTER]) ?: set_restored(restorer, entry, &restored);
}

/* On the host or after the run, by the nearest index that a file with secrets has. True if that cannot be
 * told.
 */
static bool is_tracked(const struct restorer *restorer, const char *path) {
    AUTO(buffer_free) struct buffer before = {0}, after = {0};
    const char *index = NULL, *name = NULL;
    bool has_tree = false;
    FOR_EACH(file, &restorer->files) {
        size_t tree = file->index && file->name ? strlen(file->path) - strlen(file->name) : 0;
        has_tree |= tree > 0;
        if (tree && strncmp(path, file->path, tree) == 0 && (!name || path + tree > name)) {
            index = file->index;
            name = path + tree;
        }
    }
    if (!index)
        return has_tree;
    const struct entry *entry = entry_at(restorer, index);
    AUTO_CLOSE int host = open_canonical(index, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (host != -ENOENT && (host < 0 || read_all(host, &before, GIT_INDEX_MAX) < 0 ||
                            git_entries_find(&before, true, name, &(struct git_id){0}) != 0))
        return true;
    return entry && read_side(restorer, entry, AFTER, &after, GIT_INDEX_MAX) == 0 &&
           git_entries_find(&after, true, name, &(struct git_id){0}) != 0;
}

/* `own` may be NULL. */
static int restore_file(const struct restorer *restorer, struct entry *entry, struct placeholder_file *own) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_FREE char *path =
        manifest_full_path(&restorer->changes->manifest, entry - restorer->changes->manifest.items);
    int result = read_side(restorer, entry, AFTER, &text, SECRET_FILE_MAX);
    if (result < 0)
        return result == -ENOENT || result == -EFBIG ? 0 : result;
    return restore_values(restorer, entry,
                          &(struct target){path, own ? own->kind : secret_file_named(path), own, &text, entry,
                                           placeholder_count(&text) && is_tracked(restorer, path)});
}

static int restore_index(const struct restorer *restorer, struct entry *entry,
                         const struct placeholder_file *own) {
    AUTO(buffer_free) struct buffer index = {0}, restored = {0};
    AUTO(strings_free) struct strings changed = {0};
    int result = read_side(restorer, entry, AFTER, &index, GIT_INDEX_MAX)
                     ?: git_entries_skip(&index, &own->skipped, false, &restored, &changed);
    if (result == -EBADMSG || result == -EFBIG)
        entry->flags |= UNRESTORED;
    else if (result != -ENOENT)
        return result ?: set_restored(restorer, entry, &restored);
    return 0;
}

/* The scan has compared the host's file with a placeholder file, which has another size and inode. */
static int restore_own(const struct restorer *restorer, struct entry *entry, struct placeholder_file *own) {
    AUTO(buffer_free) struct buffer now = {0};
    if (own->values.count && read_side(restorer, entry, BEFORE, &now, SECRET_FILE_MAX) != -ENOENT) {
        set_text(&entry_texts_of(entry)->shown[BEFORE], &own->shown);
        TRY(buffer_status(&entry->texts->shown[BEFORE]));
    }
    if (!entry_seen_before(&restorer->changes->manifest, entry, entry->before.changed))
        entry->flags &= ~EXCHANGED;
    if (own->values.count && entry->before.mode && !buffer_equals(&now, &own->real))
        entry->flags |= EXCHANGED;
    entry->flags |= WAS_THERE;
    entry->appended_at = NO_OFFSET;
    if (!entry->git_part)
        entry->found_digest = 0;
    return own->skipped.count ? restore_index(restorer, entry, own) : restore_file(restorer, entry, own);
}

/* Whether the host's file has the value where this text has its placeholder. */
static bool overwrites_secret(const struct restorer *restorer, const struct entry *entry,
                              const struct buffer *text, const struct hidden_value *hidden) {
    AUTO(buffer_free) struct buffer before = {0};
    return strlen(hidden->value) >= TELLING_SIZE && !contains(text, hidden->value) &&
           read_side(restorer, entry, BEFORE, &before, MAX_SEARCHED) == 0 &&
           contains(&before, hidden->value) && !contains(&before, hidden->placeholder);
}

/* For a file of settings that this jail showed as it is. The placeholder may be from any other run. */
static void judge_shown_file(const struct restorer *restorer, struct entry *entry, enum secret_file kind) {
    AUTO(buffer_free) struct buffer before = {0}, after = {0};
    AUTO_LIST struct secret_spans spans = {0};
    if (read_side(restorer, entry, BEFORE, &before, SECRET_FILE_MAX) < 0 ||
        read_side(restorer, entry, AFTER, &after, MAX_SEARCHED) < 0 ||
        placeholder_count(&after) <= placeholder_count(&before) ||
        secret_spans_find(kind, &before, &spans) < 0)
        return;
    FOR_EACH(span, &spans)
        if (!memmem(after.data, after.size, before.data + span->start, span->size))
            entry->flags |= UNRESTORED;
}

/* For a text that will be on the host. `entry` is its own, or NULL if the run left it alone. A secret may be
 * deleted, but not while its placeholder lives on as if it were the secret. */
static void judge_leftovers(const struct restorer *restorer, struct entry *entry, const struct buffer *text) {
    if (!placeholder_count(text))
        return;
    FOR_EACH(source, &restorer->files)
        FOR_EACH(hidden, &source->values) {
            if (!contains(text, hidden->placeholder))
                continue;
            if (!hidden->is_placed)
                entry_at(restorer, source->path)->flags |= UNRESTORED;
            if (entry && !(entry->flags & (SAME_CONTENT | UNRESTORED)))
                entry->flags |=
                    HAS_PLACEHOLDER | (overwrites_secret(restorer, entry, text, hidden) ? UNRESTORED : 0);
        }
}

/* Later runs hide a file that has no telling name only for as long as a link leads to it. Nor may a copy with
 * placeholders take a link's place. */
static void judge_links(const struct restorer *restorer, const struct placeholder_file *file) {
    const struct manifest *manifest = &restorer->changes->manifest;
    const struct entry *own = entry_at(restorer, file->path);
    bool needs_links = !file->is_listed && (file->values.count || !file->kind) && (!own || own->after.mode);
    FOR_EACH(link, &file->links) {
        uint32_t nearest = NO_ENTRY, index = manifest_find(manifest, *link, &nearest);
        if (!manifest->items || (index == NO_ENTRY && nearest == NO_ENTRY))
            continue;
        struct entry *entry = &manifest->items[index == NO_ENTRY ? nearest : index];
        bool stays = index == NO_ENTRY ? S_ISDIR(entry->after.mode)
                                       : S_ISLNK(entry->after.mode) &&
                                             streq(entry->after.target, entry->before.target ?: "");
        if (!stays && (needs_links || entry->flags & HAS_PLACEHOLDER))
            entry->flags |= UNRESTORED;
    }
}

/* A file of settings that had nothing to hide may have been given a secret on the host since. */
static int hide_new_secrets(const struct restorer *restorer, struct entry *entry, enum secret_file kind) {
    AUTO(buffer_free) struct buffer now = {0};
    AUTO_LIST struct secret_spans spans = {0};
    size_t done = 0;
    if (!S_ISREG(entry->before.mode) ||
        !entry_seen_before(&restorer->changes->manifest, entry, entry->before.changed))
        return 0;
    if (read_side(restorer, entry, BEFORE, &now, SECRET_FILE_MAX) < 0 || is_wide_text(&now) ||
        secret_spans_find(kind, &now, &spans) < 0) {
        buffer_add_text(&entry_texts_of(entry)->shown[BEFORE], "(this cannot be searched for secrets)\n");
        return buffer_status(&entry->texts->shown[BEFORE]);
    }
    if (!spans.count)
        return 0;
    struct buffer *shown = &entry_texts_of(entry)->shown[BEFORE];
    FOR_EACH(span, &spans) {
        buffer_add(shown, now.data + done, span->start - done);
        buffer_add_text(shown, "XXXXXXXXXXXX");
        done = span->start + span->size;
    }
    buffer_add(shown, now.data + done, now.size - done);
    return buffer_status(shown);
}

static int hide_all_new_secrets(const struct restorer *restorer) {
    const struct manifest *manifest = &restorer->changes->manifest;
    FOR_EACH(entry, manifest) {
        bool is_config =
            entry->git_part && (streq(entry->name, "config") || streq(entry->name, "config.worktree"));
        enum secret_file kind = is_config ? SECRET_FILE_GIT : manifest_secret_file(manifest, entry);
        if (kind && !(entry->texts && entry->texts->shown[BEFORE].size))
            TRY(hide_new_secrets(restorer, entry, kind));
    }
    FOR_EACH(file, &restorer->files) {
        struct entry *entry = file->kind && file->links.count ? entry_at(restorer, file->path) : NULL;
        if (entry && !(entry->texts && entry->texts->shown[BEFORE].size))
            TRY(hide_new_secrets(restorer, entry, file->kind));
    }
    return 0;
}

static bool wrote_git_objects(const struct manifest *manifest) {
    FOR_EACH(entry, manifest)
        if (entry->git_part == GIT_OBJECT && S_ISREG(entry->after.mode))
            return true;
    return false;
}

/* The same for placeholders that cannot be searched for: those of an earlier jail, whose file the host has
 * edited since, and those that `git stash -u` has compressed. */
static void judge_unseen(const struct restorer *restorer, struct entry *entry,
                         const struct placeholder_file *own) {
    AUTO(buffer_free) struct buffer text = {0};
    int result = read_side(restorer, entry, AFTER, &text, SECRET_FILE_MAX);
    bool is_suspect = result == -ENOENT
                          ? own->kind != SECRET_FILE_GIT && wrote_git_objects(&restorer->changes->manifest)
                          : result < 0 || placeholder_count(&text) > placeholder_count(&own->real);
    FOR_EACH(hidden, &own->values)
        entry->flags |= is_suspect && !hidden->is_placed ? UNRESTORED : 0;
}

static void notice_added_to_git(const struct restorer *restorer, const struct placeholder_file *file) {
    AUTO(buffer_free) struct buffer index = {0};
    struct entry *entry = file->index && !file->is_tracked ? entry_at(restorer, file->index) : NULL;
    if (entry && read_side(restorer, entry, AFTER, &index, GIT_INDEX_MAX) == 0 &&
        git_entries_find(&index, true, file->name, &(struct git_id){0}) == 1)
        entry->flags |= HAS_PLACEHOLDER;
}

static int judge_all(const struct restorer *restorer) {
    AUTO(buffer_free) struct buffer text = {0};
    FOR_EACH(entry, &restorer->changes->manifest) {
        bool is_searched = entry->git_part != GIT_OBJECT && !(entry->flags & LANDED);
        buffer_truncate(&text, 0);
        int result = is_searched ? read_side(restorer, entry, AFTER, &text, MAX_SEARCHED) : -ENOENT;
        if (result != -ENOENT && result != -EFBIG)
            TRY(result);
        judge_leftovers(restorer, entry, &text);
    }
    FOR_EACH(file, &restorer->files) {
        struct entry *entry = entry_at(restorer, file->path);
        if (!entry)
            judge_leftovers(restorer, NULL, &file->real);
        else if (file->values.count)
            judge_unseen(restorer, entry, file);
        notice_added_to_git(restorer, file);
    }
    return 0;
}

int restore_placeholder_files(struct changes *changes, int scratch) {
    AUTO(restorer_free) struct restorer restorer = {changes};
    bool has_secrets = false;
    TRY(placeholder_files_load(&restorer.files, scratch));
    FOR_EACH(file, &restorer.files)
        FOR_EACH(hidden, &file->values) {
            hidden->is_placed = !entry_at(&restorer, file->path);
            has_secrets = true;
        }
    FOR_EACH(file, &restorer.files)
        if (placeholder_file_differs(file) && entry_at(&restorer, file->path))
            TRY(restore_own(&restorer, entry_at(&restorer, file->path), file));
    FOR_EACH(entry, &changes->manifest) {
        enum secret_file kind = manifest_secret_file(&changes->manifest, entry);
        AUTO_FREE char *path =
            kind ? manifest_full_path(&changes->manifest, entry - changes->manifest.items) : NULL;
        struct placeholder_file *own = kind ? placeholder_files_find(&restorer.files, path) : NULL;
        if (!kind || (own && placeholder_file_differs(own)))
            continue;
        TRY(has_secrets ? restore_file(&restorer, entry, own) : 0);
        judge_shown_file(&restorer, entry, kind);
    }
    TRY(has_secrets ? judge_all(&restorer) : 0);
    FOR_EACH(file, &restorer.files)
        judge_links(&restorer, file);
    return hide_all_new_secrets(&restorer);
}

int restore_prepare(struct helper_job *job, struct error *error) {
    return faccessat(job->fds.items[0], PLACEHOLDER_FILES_RECORD, F_OK, 0) == 0 ? git_hashes_load(error) : 0;
}
