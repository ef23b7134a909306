#include "changes/patch.h"

#include <strings.h>

#include "base/path.h"
#include "changes/ignore.h"
#include "changes/tracking.h"

/* How the inspector says that the patch is complete but for some contents. */
#define INCOMPLETE (-EOVERFLOW)
#define NO_ROOM "[specjail: files that git ignores are left out from here on]\n"

struct writer {
    struct changes *changes;
    const struct libgit2 *git;
    const struct patch_scope *scope;
    const uint8_t *tracking;
    struct buffer out;
    size_t written;
    bool incomplete;
};

static bool is_blob(const struct version *version) {
    return S_ISREG(version->mode) || S_ISLNK(version->mode);
}

static unsigned git_mode(const struct version *version) {
    return S_ISLNK(version->mode) ? 0120000 : version->mode & S_IXUSR ? 0100755 : 0100644;
}

/* Quotes as git does, which also keeps a name from steering a terminal. */
static void add_name(struct buffer *out, const char *prefix, const char *path) {
    bool plain = true;
    for (const char *at = path; *at; at++)
        plain &= *at >= ' ' && *at <= '~' && *at != '"' && *at != '\\';
    if (plain) {
        buffer_addf(out, "%s%s", prefix, path);
        return;
    }
    buffer_addf(out, "\"%s", prefix);
    for (const char *at = path; *at; at++) {
        if (*at == '"' || *at == '\\')
            buffer_addf(out, "\\%c", *at);
        else if (*at < ' ' || *at > '~')
            buffer_addf(out, "\\%03o", (uint8_t)*at);
        else
            buffer_put_u8(out, *at);
    }
    buffer_put_u8(out, '"');
}

static void add_side(struct buffer *out, const char *before, const char *prefix, const char *path,
                     const char *after) {
    buffer_add_text(out, before);
    add_name(out, path ? prefix : "", path ?: "/dev/null");
    buffer_add_text(out, after);
}

int patch_compute(struct changes *changes, const struct libgit2 *git, uint32_t from, uint32_t to,
                  bool with_binary, struct buffer contents[2], git_patch **patch) {
    git_diff_options options = GIT_DIFF_OPTIONS_INIT;
    options.flags = with_binary ? GIT_DIFF_SHOW_BINARY : 0;
    if (from != NO_ENTRY)
        TRY(changes_read_shown(changes, from, BEFORE, &contents[BEFORE], PATCH_MAX_FILE));
    if (to != NO_ENTRY)
        TRY(changes_read_shown(changes, to, AFTER, &contents[AFTER], PATCH_MAX_FILE));
    return git->patch_from_buffers(patch, contents[BEFORE].data, contents[BEFORE].size, "x",
                                   contents[AFTER].data, contents[AFTER].size, "x", &options) < 0
               ? -ENOMEM
               : 0;
}

/* git applies a binary patch only with both ids in full. */
static void add_id(struct writer *writer, const struct buffer *contents, bool exists) {
    git_oid id = {0};
    char text[65];
    if (exists)
        writer->git->odb_hash(&id, buffer_text(contents), contents->size, GIT_OBJECT_BLOB);
    buffer_add_text(&writer->out, writer->git->oid_tostr(text, sizeof text, &id));
}

/* Takes the hunks from libgit2. The header is ours, since it knows neither modes nor renames of buffers. */
static int add_hunks(struct writer *writer, git_patch *patch, const char *old_path, const char *new_path) {
    git_buf text = {0};
    if (writer->git->patch_to_buf(&text, patch) < 0)
        return -ENOMEM;
    const char *hunks = memmem(text.ptr, text.size, "\n@@ ", 4);
    const char *binary = hunks ? NULL : strstr(text.ptr, "\nGIT binary patch\n");
    if (hunks) {
        add_side(&writer->out, "--- ", "a/", old_path, old_path && strchr(old_path, ' ') ? "\t\n" : "\n");
        add_side(&writer->out, "+++ ", "b/", new_path, new_path && strchr(new_path, ' ') ? "\t\n" : "\n");
    }
    const char *body = hunks ?: binary;
    if (body)
        buffer_add(&writer->out, body + 1, text.ptr + text.size - body - 1);
    writer->git->buf_dispose(&text);
    return 0;
}

static int add_contents(struct writer *writer, uint32_t from, uint32_t to, const char *path,
                        unsigned same_mode) {
    struct buffer contents[2] = {0};
    git_patch *patch = NULL;
    const char *old_path = from == NO_ENTRY ? NULL : path, *new_path = to == NO_ENTRY ? NULL : path;
    int result = patch_compute(writer->changes, writer->git, from, to, true, contents, &patch);
    if (result < 0) {
        add_side(&writer->out, "Binary files ", "a/", old_path, " and ");
        add_side(&writer->out, "", "b/", new_path, " differ\n");
        writer->incomplete = true;
        result = 0;
    } else {
        buffer_add_text(&writer->out, "index ");
        add_id(writer, &contents[BEFORE], old_path);
        buffer_add_text(&writer->out, "..");
        add_id(writer, &contents[AFTER], new_path);
        buffer_addf(&writer->out, same_mode ? " %06o\n" : "\n", same_mode);
        result = add_hunks(writer, patch, old_path, new_path);
        writer->git->patch_free(patch);
    }
    FOR_TABLE(buffer, contents)
        buffer_free(buffer);
    return result;
}

/* One file of the patch. `from` is NO_ENTRY for a new file, and `to` for a deleted one. */
static int add_file(struct writer *writer, uint32_t from, uint32_t to) {
    const struct manifest *manifest = &writer->changes->manifest;
    unsigned old_mode = from == NO_ENTRY ? 0 : git_mode(&manifest->items[from].before);
    unsigned new_mode = to == NO_ENTRY ? 0 : git_mode(&manifest->items[to].after);
    bool renamed = old_mode && new_mode && from != to;
    bool same = renamed || (from == to && manifest->items[to].flags & SAME_CONTENT);
    if (same && !renamed && old_mode == new_mode)
        return 0;
    AUTO_FREE char *old_path = manifest_path(manifest, old_mode ? from : to);
    AUTO_FREE char *new_path = manifest_path(manifest, new_mode ? to : from);
    add_side(&writer->out, "diff --git ", "a/", old_path, " ");
    add_side(&writer->out, "", "b/", new_path, "\n");
    if (!old_mode || !new_mode)
        buffer_addf(&writer->out, "%s file mode %06o\n", new_mode ? "new" : "deleted", old_mode | new_mode);
    else if (old_mode != new_mode)
        buffer_addf(&writer->out, "old mode %06o\nnew mode %06o\n", old_mode, new_mode);
    if (renamed) {
        add_side(&writer->out, "similarity index 100%\nrename from ", "", old_path, "\n");
        add_side(&writer->out, "rename to ", "", new_path, "\n");
    }
    return same ? 0 : add_contents(writer, from, to, new_path, old_mode == new_mode ? old_mode : 0);
}

static bool is_git_directory(const struct entry *entry) {
    return strcasecmp(entry->name, ".git") == 0;
}

static bool is_inside_git(const struct manifest *manifest, uint32_t index) {
    for (; index != NO_ENTRY; index = manifest->items[index].parent)
        if (is_git_directory(&manifest->items[index]))
            return true;
    return false;
}

/* For an entry in a .git. This goes by the usual names; what is held is decided elsewhere. */
static bool is_git_setting(const struct manifest *manifest, uint32_t index) {
    static const char *const names[] = {".git",      "config",     "config.worktree",
                                        "commondir", "alternates", "git-rebase-todo"};
    const struct entry *entry = &manifest->items[index];
    const char *name = entry->name;
    if (S_ISLNK(entry->after.mode))
        return true;
    FOR_TABLE(known, names)
        if (strcasecmp(name, *known) == 0)
            return true;
    while (!is_git_directory(entry) && strcasecmp(entry->name, "hooks") != 0)
        entry = &manifest->items[entry->parent];
    return !is_git_directory(entry) && !streq(strrchr(name, '.') ?: "", ".sample");
}

static bool is_shown(const struct manifest *manifest, const struct patch_scope *scope, uint32_t index,
                     bool in_git) {
    if (manifest->items[index].root != scope->root)
        return false;
    return scope->chosen ? scope->chosen[index]
                         : !in_git || (scope->with_git_settings && is_git_setting(manifest, index));
}

void patch_choose(const struct manifest *manifest, uint32_t index, bool *chosen) {
    bool in_git = is_inside_git(manifest, index);
    for (uint32_t end = manifest->items[index].end; index < end;) {
        if (!in_git && is_git_directory(&manifest->items[index]))
            index = manifest->items[index].end;
        else
            chosen[index++] = true;
    }
}

static bool is_wanted(const struct writer *writer, uint32_t index, bool in_git) {
    return is_shown(&writer->changes->manifest, writer->scope, index, in_git) &&
           (writer->scope->choice == PATCH_ALL || writer->tracking[index] != IGNORED);
}

/* git apply passes over such lines, where it would fail on a placeholder or write one into the file. */
static void comment_out(struct buffer *out) {
    AUTO(buffer_free) struct buffer section = *out;
    *out = (struct buffer){0};
    buffer_add_text(out, "# specjail: secrets are hidden in this change, so git apply leaves it out\n");
    for (size_t at = 0; at < section.size; at++) {
        buffer_add_text(out, !at || section.data[at - 1] == '\n' ? "# " : "");
        buffer_put_u8(out, section.data[at]);
    }
    out->failed |= section.failed;
}

static int add_entry(struct writer *writer, uint32_t index, bool in_git) {
    const struct manifest *manifest = &writer->changes->manifest;
    const struct entry *entry = &manifest->items[index];
    bool was_blob = is_blob(&entry->before), is_now_blob = is_blob(&entry->after);
    if (entry->flags & LANDED)
        return 0;
    /* A rename shows no contents, and those of a hook are what there is to see. */
    if (entry->peer != NO_ENTRY && !in_git && !is_inside_git(manifest, entry->peer) &&
        is_wanted(writer, entry->peer, false))
        return is_now_blob ? add_file(writer, entry->peer, index) : 0;
    if (was_blob && same_type(&entry->before, &entry->after))
        TRY(add_file(writer, index, index));
    else
        TRY((was_blob ? add_file(writer, index, NO_ENTRY) : 0)
                ?: is_now_blob ? add_file(writer, NO_ENTRY, index)
                               : 0);
    if (entry->flags & INEXACT)
        comment_out(&writer->out);
    return 0;
}

/* For a walk through the entries in order. */
static bool step_is_in_git(const struct manifest *manifest, uint32_t index, uint32_t *end_of_git) {
    if (is_git_directory(&manifest->items[index]))
        *end_of_git = MAX(*end_of_git, manifest->items[index].end);
    return index < *end_of_git;
}

/* A rename goes with the more tracked of its two names. */
static enum tracking turn_of(const struct writer *writer, uint32_t index) {
    uint32_t peer = writer->changes->manifest.items[index].peer;
    return MIN(writer->tracking[index], writer->tracking[peer == NO_ENTRY ? index : peer]);
}

static int write_turn(struct writer *writer, enum tracking turn, int out) {
    const struct manifest *manifest = &writer->changes->manifest;
    size_t room = writer->scope->room ?: SIZE_MAX;
    for (uint32_t index = 0, end_of_git = 0; index < manifest->count; index++) {
        bool in_git = step_is_in_git(manifest, index, &end_of_git);
        if (turn_of(writer, index) != turn || !is_wanted(writer, index, in_git))
            continue;
        buffer_truncate(&writer->out, 0);
        TRY(add_entry(writer, index, in_git) ?: buffer_status(&writer->out));
        if (turn != TRACKED && writer->out.size && writer->written + writer->out.size > room) {
            TRY(writer->written + strlen(NO_ROOM) > room ? 0 : write_all(out, NO_ROOM, strlen(NO_ROOM)));
            return INCOMPLETE;
        }
        writer->written += writer->out.size;
        TRY(write_all(out, writer->out.data, writer->out.size));
    }
    return 0;
}

static int write_patch(struct writer *writer, int out) {
    int result = 0;
    for (enum tracking turn = TRACKED; turn <= IGNORED && result == 0; turn++)
        result = write_turn(writer, turn, out);
    buffer_free(&writer->out);
    return result ?: writer->incomplete ? INCOMPLETE : 0;
}

int patch_main(struct helper_job *job, struct error *error) {
    struct inspected inspected;
    const struct libgit2 *git;
    AUTO_FREE uint8_t *tracking = NULL;
    TRY(inspector_accept(job, &inspected, error) ?: libgit2_start(&git, error));
    struct patch_scope scope = {read_u8(&job->input)};
    scope.with_git_settings = read_u8(&job->input);
    scope.choice = read_u8(&job->input);
    scope.room = read_u64(&job->input);
    AUTO_FREE char *global_rules = read_string(&job->input);
    AUTO_FREE char *index_path = read_string(&job->input);
    if (job->input.left)
        scope.chosen = (const bool *)read_bytes(&job->input, inspected.changes.manifest.count);
    TRY(reader_finish(&job->input)
            ?: tracking_find(&inspected.changes, global_rules, index_path, &tracking, error));
    CHECK(write_patch(&(struct writer){&inspected.changes, git, &scope, tracking}, job->socket), error,
          "cannot read the changed files");
    return 0;
}

size_t patch_count_omitted(const struct manifest *manifest, const struct patch_scope *scope) {
    size_t count = 0;
    uint32_t end_of_git = 0;
    FOR_EACH(entry, manifest) {
        uint32_t index = entry - manifest->items;
        enum change_kind kind = change_kind(manifest, index);
        bool shown = is_shown(manifest, scope, index, step_is_in_git(manifest, index, &end_of_git));
        if (entry->root == scope->root && kind != CHANGE_NONE && (shown || !scope->chosen))
            count += !shown || !(is_blob(&entry->before) || is_blob(&entry->after)) ||
                     (kind == CHANGE_MODE && git_mode(&entry->before) == git_mode(&entry->after));
    }
    return count;
}

int patch_write(struct changes *changes, const struct patch_scope *scope, int64_t timeout,
                helper_receive *receive, void *context, struct error *error) {
    AUTO(buffer_free) struct buffer argument = {0}, rules = {0};
    if (scope->choice == PATCH_NONE || !manifest_count_changes(&changes->manifest))
        return 0;
    if (scope->home)
        ignore_read_global(scope->home, &rules);
    buffer_put_u8(&argument, scope->root);
    buffer_put_u8(&argument, scope->with_git_settings);
    buffer_put_u8(&argument, scope->choice);
    buffer_put_u64(&argument, scope->room);
    buffer_put_string(&argument, buffer_text(&rules));
    inspector_put_index_path(&argument, changes);
    if (scope->chosen)
        buffer_add(&argument, scope->chosen, changes->manifest.count);
    int result =
        inspect(changes, &(struct inspection){"patch", NULL, &argument, timeout}, receive, context, error);
    return result == INCOMPLETE ? 1 : result;
}
