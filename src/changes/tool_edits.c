#include "changes/tool_edits.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "changes/edit_match.h"
#include "changes/patch.h"
#include "changes/timeline_record.h"
#include "policy/secret_signs.h"

#define STATE_EDITS "edits-v1"
#define DRAFT "draft"
#define MAX_OPEN 64
#define MAX_AGE (SECOND * 24 * 3600)
#define MAX_RECORD (4 * PATCH_MAX_FILE)
#define MAX_SUMMARY KIB
/* A hook that has been stopped must not hold up a commit. */
#define LOCK_PATIENCE (2 * SECOND)

struct open_call {
    struct tool_edit edit;
    const char *name;
    uint64_t contents_at; /* in its file, or 0 once they have been read */
    bool is_changed, is_over;
};

struct open_calls {
    const struct state *state;
    int directory; /* locked */
    struct strings names;
    struct open_call *items; /* oldest first */
    size_t count;
};

static void file_free(struct tool_file *file) {
    free(file->path);
    free(file->version.target);
    proposal_free(&file->proposal);
    buffer_free(&file->contents);
}

void tool_edit_free(struct tool_edit *edit) {
    void *owned[] = {edit->items, edit->id, edit->workspace, edit->conversation, edit->client, edit->tool};
    FOR_EACH(file, edit)
        file_free(file);
    FOR_TABLE(part, owned)
        free(*part);
    *edit = (struct tool_edit){0};
}

static struct tool_file *find_file(const struct tool_edit *edit, const char *path) {
    FOR_EACH(file, edit)
        if (streq(file->path, path))
            return file;
    return NULL;
}

void tool_edit_add(struct tool_edit *edit, const struct strings *paths, const struct proposal *proposal) {
    if (!edit || !proposal->kind)
        return;
    size_t earlier = edit->count;
    FOR_EACH(given, paths) {
        AUTO(resolved_free) struct resolved place = {0};
        const char *name = path_last_name(*given);
        bool deletes = proposal->kind == PROPOSAL_DELETE;
        AUTO_FREE char *followed = xstrndup(*given, deletes ? (size_t)(name - *given) : PATH_MAX);
        if (path_resolve(followed, &place) < 0)
            continue;
        AUTO_FREE char *path = deletes ? path_join(place.path, name) : TAKE(place.path);
        struct tool_file *file = find_file(edit, path);
        if (file && file < edit->items + earlier)
            proposal_join(&file->proposal, proposal);
        if (file)
            continue;
        file = LIST_ADD(edit);
        *file = (struct tool_file){.secret_kind = secret_file_named(name) ?: secret_file_named(path)};
        file->path = TAKE(path);
        proposal_join(&file->proposal, proposal);
    }
}

static void code_head(struct codec *codec, struct tool_edit *edit) {
    char **texts[] = {&edit->id, &edit->workspace, &edit->conversation, &edit->client, &edit->tool};
    CODE(codec, edit->key);
    FOR_TABLE(text, texts)
        code_text(codec, *text);
    CODE_EACH(codec, file, edit) {
        struct version *version = &file->version;
        uint32_t *numbers[] = {&file->new_directories, &version->mode, &version->uid, &version->gid,
                               &version->links};
        bool *flags[] = {&file->has_contents, &file->is_recorded, &file->is_in_doubt};
        code_text(codec, &file->path);
        CODE_AS(codec, file->secret_kind, uint8_t);
        FOR_TABLE(flag, flags)
            CODE_AS(codec, **flag, uint8_t);
        FOR_TABLE(number, numbers)
            CODE_AS(codec, **number, uint32_t);
        CODE(codec, version->size);
        CODE(codec, version->inode);
        CODE(codec, version->modified.tv_sec);
        CODE(codec, version->modified.tv_nsec);
        CODE(codec, version->changed);
        CODE(codec, version->accessed);
        code_string(codec, &version->target);
    }
}

static void code_contents(struct codec *codec, struct tool_edit *edit) {
    FOR_EACH(file, edit) {
        proposal_code(codec, &file->proposal);
        code_buffer(codec, &file->contents);
    }
}

static int save(int directory, const char *name, struct tool_edit *edit) {
    AUTO(buffer_free) struct buffer head = {0}, bytes = {0};
    code_head(&(struct codec){&head}, edit);
    buffer_put_u32(&bytes, head.size);
    buffer_add(&bytes, head.data, head.size);
    code_contents(&(struct codec){&bytes}, edit);
    TRY(buffer_status(&head) ?: buffer_status(&bytes));
    AUTO_CLOSE int fd = open_beneath(directory, DRAFT, O_WRONLY | O_CREAT | O_TRUNC);
    return fd < 0 ? fd : write_all(fd, bytes.data, bytes.size) ?: sys(renameat(directory, DRAFT, directory, name));
}

/* The contents wait until a file has changed, so that a rejected call costs later events little. */
static int load_head(int directory, struct open_call *call) {
    AUTO_CLOSE int fd = open_regular(directory, call->name);
    char start[sizeof(uint32_t)];
    if (fd < 0 || read_full(fd, start, sizeof start) != sizeof start)
        return -EBADMSG;
    struct reader in = reader_of(start, sizeof start);
    uint32_t size = read_u32(&in);
    AUTO_FREE char *head = size <= MAX_RECORD ? malloc(size + 1) : NULL;
    if (!head || read_full(fd, head, size) != size)
        return -EBADMSG;
    in = reader_of(head, size);
    code_head(&(struct codec){.in = &in}, &call->edit);
    call->contents_at = sizeof start + size;
    return reader_finish(&in);
}

static bool load_contents(const struct open_calls *calls, struct open_call *call) {
    AUTO(buffer_free) struct buffer bytes = {0};
    if (!call->contents_at || call->is_over)
        return !call->is_over;
    AUTO_CLOSE int fd = open_regular(calls->directory, call->name);
    call->is_over =
        fd < 0 || lseek(fd, (off_t)call->contents_at, SEEK_SET) < 0 || read_all(fd, &bytes, MAX_RECORD) < 0;
    struct reader in = reader_of(buffer_text(&bytes), bytes.size);
    code_contents(&(struct codec){.in = &in}, &call->edit);
    call->contents_at = 0;
    call->is_over |= reader_finish(&in) < 0;
    return !call->is_over;
}

static int lock(int directory) {
    for (int64_t deadline = clock_now() + LOCK_PATIENCE; flock(directory, LOCK_EX | LOCK_NB) < 0; usleep(500))
        if (errno != EWOULDBLOCK || clock_now() > deadline)
            return last_error();
    return 0;
}

static int calls_open(struct open_calls *calls, const struct state *state, bool adds) {
    *calls = (struct open_calls){state, -ENOENT};
    if (state->path)
        calls->directory = open_beneath(state->fd, STATE_EDITS, O_RDONLY | O_DIRECTORY);
    if (state->path && adds && calls->directory == -ENOENT) {
        mkdirat(state->fd, STATE_EDITS, 0700);
        calls->directory = open_beneath(state->fd, STATE_EDITS, O_RDONLY | O_DIRECTORY);
    }
    TRY(calls->directory);
    TRY(lock(calls->directory) ?: directory_list(calls->directory, &calls->names));
    strings_sort(&calls->names);
    FOR_EACH(name, &calls->names) {
        struct open_call *call = LIST_ADD(calls);
        *call = (struct open_call){.name = *name};
        call->is_over = streq(*name, DRAFT) || calls->names.count - calls->count >= MAX_OPEN ||
                        strtoll(*name, NULL, 16) < clock_read(CLOCK_REALTIME) - MAX_AGE ||
                        load_head(calls->directory, call) < 0;
    }
    return 0;
}

static void store(const struct open_calls *calls, struct open_call *call) {
    if (call->is_changed && load_contents(calls, call))
        call->is_over = save(calls->directory, call->name, &call->edit) < 0;
    if (call->is_over)
        unlinkat(calls->directory, call->name, 0);
    call->is_changed = false;
}

static void calls_close(struct open_calls *calls) {
    FOR_EACH(call, calls) {
        store(calls, call);
        tool_edit_free(&call->edit);
    }
    free(calls->items);
    strings_free(&calls->names);
    fd_close(&calls->directory);
}

/* Gives `file` the host's version. It follows no link, so a path that has come to lead elsewhere fails. */
static int look(struct tool_file *file, const char *path, uint64_t *room) {
    AUTO_CLOSE int parent = open_parent_of(path);
    const char *name = path_last_name(path);
    struct stat status;
    free(file->version.target);
    buffer_free(&file->contents);
    file->version = (struct version){0};
    file->has_contents = true;
    int result = parent < 0 ? parent : sys(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW));
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    file->version = version_of(&status);
    if (S_ISLNK(status.st_mode))
        return read_link(parent, name, &file->version.target);
    AUTO_CLOSE int fd = open_regular(parent, name);
    TRY(fd);
    file->has_contents = file->version.size <= *room;
    if (!file->has_contents)
        return 0;
    *room -= file->version.size;
    TRY(read_all(fd, &file->contents, file->version.size));
    return file->contents.size == file->version.size ? 0 : -ESTALE;
}

static void take_snapshot(struct tool_file *file, uint64_t *room) {
    AUTO_FREE char *above = xstrdup(file->path);
    file->is_recorded |= look(file, file->path, room) < 0;
    file->is_in_doubt = false;
    file->new_directories = 0;
    while (!file->version.mode && path_to_parent(above) && access(above, F_OK) < 0)
        file->new_directories++;
}

static bool looks_untouched(const struct tool_file *file) {
    struct stat status;
    if (lstat(file->path, &status) < 0)
        return !file->version.mode;
    struct version now = version_of(&status);
    return now.inode == file->version.inode && now.size == file->version.size &&
           now.changed == file->version.changed && same_time(now.modified, file->version.modified);
}

static const struct tool_file *base_of(const struct tool_edit *edit, const struct tool_file *file) {
    for (size_t i = file - edit->items; file->proposal.kind == PROPOSAL_MOVED && i--;)
        if (edit->items[i].proposal.kind == PROPOSAL_DELETE && edit->items[i].version.mode)
            return &edit->items[i];
    return file;
}

/* The host no longer has that version, so an undo must find no file with its inode and time. */
static void take_own(struct tool_file *after, struct buffer *own) {
    after->version = (struct version){after->version.mode, after->version.uid, after->version.gid,
                                      after->version.links, own->size};
    buffer_free(&after->contents);
    after->contents = *own;
    *own = (struct buffer){0};
}

/* Whether the tool has changed the file. `after` then has what it left, without what others did meanwhile. */
static bool find_edit(struct open_call *call, struct tool_file *file, bool has_succeeded,
                      struct tool_file *after) {
    AUTO(buffer_free) struct buffer proposed = {0}, own = {0};
    const struct tool_file *base = base_of(&call->edit, file);
    if (look(after, file->path, &(uint64_t){PATCH_MAX_FILE}) < 0)
        return false;
    /* The same bytes have a new time, which an undo of earlier entries must not take for the user's edit. */
    if (same_type(&file->version, &after->version) &&
        (file->has_contents && after->has_contents ? buffer_equals(&file->contents, &after->contents)
                                                   : looks_untouched(file)))
        return has_succeeded && S_ISREG(after->version.mode) && !looks_untouched(file);
    if (file->proposal.kind == PROPOSAL_DELETE && !after->version.mode)
        return true;
    bool is_written = file->proposal.kind != PROPOSAL_DELETE && S_ISREG(after->version.mode);
    bool is_read = is_written && after->has_contents && base->has_contents;
    if (is_read && proposal_apply(&file->proposal, &base->contents, &proposed) &&
        (buffer_equals(&proposed, &after->contents) ||
         (proposal_same_text(&proposed, &after->contents) &&
          (has_succeeded || !proposal_same_text(&proposed, &file->contents)))))
        return true;
    struct edit_match match = {file->proposal, base->contents, after->contents, has_succeeded};
    if (is_read && edit_match_find(&match, &own)) {
        if (!proposal_same_text(&own, &after->contents))
            take_own(after, &own);
        return true;
    }
    call->is_changed = file->is_in_doubt = true;
    /* A file that is too large to be read is only named, and no undo touches it. */
    return has_succeeded && is_written && !is_read;
}

/* Parallel calls have all saved the same old file, and all found the same directories missing. */
static void pass_on(struct open_calls *calls, struct open_call *call, const struct timeline_edit *made) {
    FOR_EACH(file, &call->edit) {
        AUTO_FREE char *above = xstrdup(file->path);
        for (unsigned up = 0; up < file->new_directories && path_to_parent(above); up++)
            if (path_below(made->path, above)) {
                file->new_directories = up;
                call->is_changed = true;
            }
        if (file->is_recorded || !streq(file->path, made->path) || !load_contents(calls, call))
            continue;
        free(file->version.target);
        file->version = made->versions[AFTER];
        file->is_in_doubt = false;
        buffer_free(&file->contents);
        if ((file->has_contents = made->contents[AFTER]))
            buffer_add(&file->contents, buffer_text(made->contents[AFTER]), made->contents[AFTER]->size);
        call->is_changed = true;
    }
}

static struct timeline_edit describe(const struct tool_file *before, const struct tool_file *after) {
    const struct tool_file *sides[] = {before, after};
    struct timeline_edit made = {before->path, .new_directories = before->new_directories};
    for (enum side side = BEFORE; side <= AFTER; side++) {
        made.versions[side] = sides[side]->version;
        made.contents[side] = sides[side]->has_contents ? &sides[side]->contents : NULL;
        made.hides_contents |= before->secret_kind > secret_file_named(before->path) &&
                               may_have_secrets(before->secret_kind, &sides[side]->contents);
    }
    /* No tool changes a mode, so that was the user. */
    if (S_ISREG(before->version.mode) && S_ISREG(after->version.mode))
        made.versions[BEFORE].mode = after->version.mode;
    return made;
}

static void settle(struct open_calls *calls, struct open_call *call, bool is_last, bool has_succeeded) {
    struct tool_edit *edit = &call->edit;
    AUTO(tool_edit_free)
    struct tool_edit afters = {xcalloc(edit->count + 1, sizeof *edit->items), edit->count};
    AUTO_FREE struct timeline_edit *made = xcalloc(edit->count + 1, sizeof *made);
    AUTO(buffer_free) struct buffer summary = {0};
    size_t count = 0, left = 0;
    FOR_EACH(file, edit) {
        struct tool_file *after = &afters.items[file - edit->items];
        if (!file->is_recorded && (has_succeeded || (!file->is_in_doubt && !looks_untouched(file))) &&
            load_contents(calls, call) && find_edit(call, file, has_succeeded, after)) {
            made[count++] = describe(file, after);
            call->is_changed = file->is_recorded = true;
            if (summary.size < MAX_SUMMARY) {
                buffer_add_text(&summary, summary.size ? " " : "");
                text_add_shell_word(&summary, path_below(file->path, edit->workspace) ?: file->path);
            }
        }
        left += !file->is_recorded;
    }
    call->is_over |= is_last || !left;
    if (!count)
        return;
    /* First, so that a kill cannot get an edit recorded twice. */
    store(calls, call);
    struct timeline_entry entry = {
        .id = edit->id, edit->conversation, edit->client, edit->tool, summary.data};
    BEST_EFFORT(timeline_record_edit(calls->state, edit->workspace, entry, made, count));
    FOR_EACH(other, calls)
        for (size_t i = 0; i < count && other != call && !other->is_over; i++)
            pass_on(calls, other, &made[i]);
}

/* `key` is that of a call which is over, or NULL. */
static void settle_all(struct open_calls *calls, const uint64_t *key, bool has_succeeded) {
    FOR_EACH(call, calls) {
        bool is_meant = key && call->edit.key == *key;
        if (!call->is_over)
            settle(calls, call, is_meant, is_meant && has_succeeded);
    }
}

void tool_edits_open(const struct state *state, struct tool_edit *edit, const struct strings *roots) {
    AUTO(calls_close) struct open_calls calls;
    uint64_t room = PATCH_MAX_FILE;
    bool has_files = false;
    FOR_EACH(file, edit) {
        file->is_recorded = !path_below_any(file->path, roots);
        has_files |= !file->is_recorded;
    }
    if (calls_open(&calls, state, has_files) < 0)
        return;
    /* An earlier call with this key was rejected, and the second hook will not be its. */
    settle_all(&calls, has_files ? &edit->key : NULL, false);
    FOR_EACH(file, edit)
        if (!file->is_recorded)
            take_snapshot(file, &room);
    if (has_files)
        BEST_EFFORT(save(calls.directory,
                         short_format("%016jx-%s", (uintmax_t)clock_read(CLOCK_REALTIME), edit->id).text,
                         edit));
}

void tool_edits_finish(const struct state *state, uint64_t key, bool has_failed) {
    AUTO(calls_close) struct open_calls calls;
    if (calls_open(&calls, state, false) == 0)
        settle_all(&calls, &key, !has_failed);
}

void tool_edits_close(const struct state *state) {
    AUTO(calls_close) struct open_calls calls;
    if (calls_open(&calls, state, false) == 0)
        settle_all(&calls, NULL, false);
}

void tool_edits_forget(const struct state *state, const struct strings *paths) {
    AUTO(calls_close) struct open_calls calls;
    if (calls_open(&calls, state, false) < 0)
        return;
    FOR_EACH(call, &calls)
        for (size_t i = 0; !call->is_over && i < call->edit.count; i++)
            call->is_over = path_below_any(call->edit.items[i].path, paths);
}

void tool_edits_follow(const struct state *state, const struct manifest *plan) {
    AUTO(calls_close) struct open_calls calls;
    if (calls_open(&calls, state, false) < 0)
        return;
    FOR_EACH(call, &calls)
        FOR_EACH(file, &call->edit) {
            if (call->is_over || file->is_recorded)
                continue;
            uint32_t nearest = NO_ENTRY;
            bool is_touched = manifest_find(plan, file->path, &nearest) != NO_ENTRY ||
                              (nearest != NO_ENTRY && is_swapped(&plan->items[nearest]));
            if (is_touched && load_contents(&calls, call)) {
                take_snapshot(file, &(uint64_t){PATCH_MAX_FILE});
                call->is_changed = true;
            }
        }
}
