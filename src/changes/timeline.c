#include "changes/timeline.h"

#include <sys/file.h>

#include "base/codec.h"
#include "base/cursor.h"
#include "base/text.h"
#include "changes/tool_edits.h"

#define MAGIC "\xffsj1"
#define MAGIC_SIZE 4
#define MAX_LOG GIB
#define TAIL (16 * KIB)
#define NAME_LENGTH 16
/* How far back the commit of a call is looked for. Further off, the call stays an entry of its own. */
#define NEARBY 256

const char *const timeline_kind_names[] = {"commit", "undo", "redo", "edit", "rewind", "call"};

static struct short_text directory_of(uint64_t key) {
    return short_format(STATE_HISTORY "/%016jx", (uintmax_t)key);
}

int timeline_directory(const struct state *state, uint64_t key) {
    return state->path ? open_beneath(state->fd, directory_of(key).text, O_RDONLY | O_DIRECTORY) : -ENOENT;
}

int timeline_open_to_add(const struct state *state, const char *workspace) {
    static const char *const parts[] = {TIMELINE_ENTRIES, TIMELINE_OBJECTS, TIMELINE_MASKS};
    uint64_t key = hash_text(workspace);
    AUTO_CLOSE int directory = timeline_directory(state, key);
    if (directory == -ENOENT && state->path) {
        mkdirat(state->fd, STATE_HISTORY, 0700);
        mkdirat(state->fd, directory_of(key).text, 0700);
        directory = timeline_directory(state, key);
    }
    TRY(directory < 0 ? directory : sys(flock(directory, LOCK_SH)));
    if (!is_directory(directory, TIMELINE_MASKS))
        FOR_TABLE(part, parts)
            if (mkdirat(directory, *part, 0700) < 0 && errno != EEXIST)
                return last_error();
    return fd_take(&directory);
}

static void code_entry(struct codec *codec, char **workspace, struct timeline_entry *entry) {
    char **texts[] = {workspace,    &entry->id,      &entry->conversation, &entry->client,
                      &entry->tool, &entry->command, &entry->details};
    CODE(codec, entry->time);
    CODE_AS(codec, entry->kind, uint8_t);
    CODE_AS(codec, entry->continues, uint8_t);
    CODE_AS(codec, entry->is_pruned, uint8_t);
    CODE_AS(codec, entry->exit_code, uint32_t);
    CODE_AS(codec, entry->changes, uint32_t);
    CODE_AS(codec, entry->added, uint32_t);
    CODE_AS(codec, entry->removed, uint32_t);
    FOR_TABLE(text, texts)
        code_text(codec, *text);
    uint32_t count = code_number(codec, entry->reverts.count, sizeof count);
    for (uint32_t i = 0; i < count && !(codec->in && codec->in->failed); i++) {
        int64_t *time = codec->in ? LIST_ADD(&entry->reverts) : &entry->reverts.items[i];
        CODE(codec, *time);
    }
}

void timeline_encode(struct buffer *out, const char *workspace, const struct timeline_entry *entry) {
    AUTO(buffer_free) struct buffer body = {0};
    struct timeline_entry copy = *entry;
    code_entry(&(struct codec){&body}, (char **)&workspace, &copy);
    buffer_add(out, MAGIC, MAGIC_SIZE);
    buffer_put_u32(out, body.size);
    buffer_put_u64(out, hash_bytes(HASH_START, body.data, body.size));
    buffer_add(out, body.data, body.size);
    out->failed |= body.failed;
}

int timeline_append(int directory, const char *workspace, const struct timeline_entry *entry) {
    AUTO(buffer_free) struct buffer bytes = {0};
    timeline_encode(&bytes, workspace, entry);
    AUTO_CLOSE int log = open_beneath(directory, TIMELINE_LOG, O_WRONLY | O_CREAT | O_APPEND);
    return log < 0 ? log : buffer_status(&bytes) ?: write_all(log, bytes.data, bytes.size);
}

static void entry_free(struct timeline_entry *entry) {
    void *owned[] = {entry->id,      entry->conversation, entry->client,       entry->tool,
                     entry->command, entry->details,      entry->reverts.items};
    FOR_TABLE(part, owned)
        free(*part);
}

static bool is_pending(const struct timeline_entry *entry) {
    return after_prefix(entry->details, "{\"" TIMELINE_PENDING "\"");
}

/* The end of a command has its pushes again, with the server's answers. */
static void drop_pending(struct timeline *timeline, const struct timeline_entry *end) {
    size_t kept = 0;
    FOR_EACH(known, timeline)
        if (is_pending(known) &&
            (streq(known->id, end->id) ||
             strstr(end->details, short_format("\"" TIMELINE_SETTLES "\":\"%.32s\"", known->id).text)))
            entry_free(known);
        else
            timeline->items[kept++] = *known;
    timeline->count = kept;
}

/* Recovery may record a journal again. And the end of a call only completes the entry of its commit. */
static bool is_absorbed(struct timeline *timeline, struct timeline_entry *entry) {
    for (size_t i = timeline->count; i-- && timeline->count - i <= NEARBY;) {
        struct timeline_entry *known = &timeline->items[i];
        if (known->time == entry->time && known->kind == entry->kind && streq(known->id, entry->id))
            return true;
        if (entry->kind == TIMELINE_CALL && !is_pending(entry) && known->kind == TIMELINE_COMMIT &&
            !known->continues && *known->id == *entry->id && !*known->details &&
            streq(known->id, entry->id)) {
            free(known->details);
            known->details = TAKE(entry->details);
            known->exit_code = entry->exit_code;
            return true;
        }
        /* Whatever was recorded after an entry is newer, but for an edit beside a commit. */
        if (entry->kind != TIMELINE_CALL && known->time < entry->time && known->kind < TIMELINE_EDIT)
            break;
    }
    return false;
}

/* A run's first sync is marked like the others. */
static bool has_commit(const struct timeline *timeline, const char *id) {
    for (size_t i = timeline->count; i--;)
        if (timeline->items[i].kind == TIMELINE_COMMIT && streq(timeline->items[i].id, id))
            return true;
    return false;
}

static bool decode_one(struct reader *log, struct timeline *timeline, bool follows_damage) {
    AUTO(entry_free) struct timeline_entry entry = {.follows_damage = follows_damage};
    AUTO_FREE char *workspace = NULL;
    const char *magic = read_bytes(log, MAGIC_SIZE);
    uint32_t size = read_u32(log);
    uint64_t sum = read_u64(log);
    struct reader in = reader_of(read_bytes(log, size), size);
    if (log->failed || memcmp(magic, MAGIC, MAGIC_SIZE) != 0 || hash_bytes(HASH_START, in.data, size) != sum)
        return false;
    code_entry(&(struct codec){.in = &in}, &workspace, &entry);
    if (reader_finish(&in) < 0 || entry.kind > TIMELINE_CALL)
        return false;
    timeline->workspace = timeline->workspace ?: xstrdup(workspace);
    if (strstr(entry.details, "\"pushes\":") && !is_pending(&entry))
        drop_pending(timeline, &entry);
    if (streq(workspace, timeline->workspace) && (follows_damage || !is_absorbed(timeline, &entry))) {
        entry.continues = entry.continues && (!timeline->state || has_commit(timeline, entry.id));
        *LIST_ADD(timeline) = entry;
        entry = (struct timeline_entry){0};
    }
    return true;
}

int timeline_decode(const struct buffer *bytes, struct timeline *timeline) {
    bool is_damaged = false;
    for (const char *at = bytes->data, *end = buffer_text(bytes) + bytes->size; at && at < end;) {
        struct reader in = reader_of(at, end - at);
        is_damaged = !decode_one(&in, timeline, is_damaged);
        at = is_damaged ? memmem(at + 1, end - at - 1, MAGIC, MAGIC_SIZE) : in.data;
    }
    return is_damaged ? -EBADMSG : 0;
}

static int read_log(struct timeline *timeline, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO_CLOSE int directory = timeline_directory(timeline->state, timeline->key);
    int result = directory < 0 ? directory : read_file(directory, TIMELINE_LOG, &bytes, MAX_LOG);
    CHECK(result == -ENOENT ? 0 : result, error, "cannot read the history in %s/%s", timeline->state->path,
          directory_of(timeline->key).text);
    /* A torn end may be a record that is being written. */
    BEST_EFFORT(timeline_decode(&bytes, timeline));
    return 0;
}

int timeline_read(const struct state *state, const char *workspace, struct timeline *timeline,
                  struct error *error) {
    tool_edits_close(state);
    *timeline =
        (struct timeline){.state = state, .workspace = xstrdup(workspace), .key = hash_text(workspace)};
    return read_log(timeline, error);
}

int timeline_read_named(const struct state *state, const char *name, struct timeline *timeline,
                        struct error *error) {
    *timeline = (struct timeline){.state = state, .key = strtoull(name, NULL, 16)};
    return read_log(timeline, error);
}

int timeline_list(const struct state *state, struct strings *names) {
    AUTO(strings_free) struct strings all = {0};
    AUTO_CLOSE int top = open_beneath(state->fd, STATE_HISTORY, O_RDONLY | O_DIRECTORY);
    if (top == -ENOENT)
        return 0;
    TRY(top < 0 ? top : directory_list(top, &all));
    FOR_EACH(name, &all)
        if (strspn(*name, "0123456789abcdef") == NAME_LENGTH && !(*name)[NAME_LENGTH])
            strings_add(names, *name);
    return 0;
}

int timeline_read_by_id(const struct state *state, const char *id, struct timeline *timeline,
                        struct error *error) {
    AUTO(strings_free) struct strings names = {0};
    tool_edits_close(state);
    CHECK(timeline_list(state, &names), error, "cannot list %s/" STATE_HISTORY, state->path);
    FOR_EACH(name, &names) {
        TRY(timeline_read_named(state, *name, timeline, error));
        FOR_EACH(entry, timeline)
            if (streq(entry->id, id))
                return 0;
        timeline_free(timeline);
    }
    error_set(error, 0, "no history has the ID '%s'; it may have expired or been pruned", id);
    return -ENOENT;
}

char *timeline_conversation_of(const struct state *state, const char *workspace, const char *id) {
    AUTO_CLOSE int directory = timeline_directory(state, hash_text(workspace));
    AUTO_CLOSE int log = directory < 0 ? directory : open_regular(directory, TIMELINE_LOG);
    off_t size = log < 0 ? 0 : lseek(log, 0, SEEK_END);
    for (off_t length = TAIL, start = size; start > 0; length *= 16) {
        AUTO(buffer_free) struct buffer bytes = {0};
        AUTO(timeline_free) struct timeline timeline = {0};
        start = size - MIN(size, length);
        if (lseek(log, start, SEEK_SET) < 0 || read_all(log, &bytes, MAX_LOG) < 0)
            break;
        BEST_EFFORT(timeline_decode(&bytes, &timeline));
        FOR_EACH(entry, &timeline)
            if (streq(entry->id, id) && entry->kind != TIMELINE_UNDO && entry->kind != TIMELINE_REDO)
                return *entry->conversation ? TAKE(entry->conversation) : NULL;
    }
    return NULL;
}

void timeline_free(struct timeline *timeline) {
    FOR_EACH(entry, timeline)
        entry_free(entry);
    free(timeline->items);
    free(timeline->workspace);
    *timeline = (struct timeline){0};
}

static int choose(const struct timeline *timeline, bool by_id, const char *start, bool *chosen,
                  struct error *error) {
    const char *what = by_id ? "ID" : "conversation", *found = NULL;
    int first = -1;
    for (size_t i = 0; i < timeline->count; i++) {
        const struct timeline_entry *entry = &timeline->items[i];
        const char *name = by_id ? entry->id : entry->conversation;
        if (!*start || !after_prefix(name, start) || entry->kind == TIMELINE_UNDO ||
            entry->kind == TIMELINE_REDO)
            continue;
        if (found && !streq(found, name))
            return refuse(error, "the %s '%s' is ambiguous: both %s and %s start so", what, start, found,
                          name);
        first = found ? first : (int)i;
        found = name;
        chosen[i] = true;
    }
    if (found)
        return first;
    error_set(error, 0, "the history of %s has no %s '%s'; it may have expired or been pruned",
              timeline->workspace, what, start);
    return -ENOENT;
}

int timeline_choose_id(const struct timeline *timeline, const char *id, bool *chosen, struct error *error) {
    return choose(timeline, true, id, chosen, error);
}

int timeline_choose_conversation(const struct timeline *timeline, const char *conversation, bool *chosen,
                                 struct error *error) {
    conversation = conversation && streq(conversation, TIMELINE_LATEST) ? NULL : conversation;
    for (size_t i = timeline->count; !conversation && i--;)
        conversation = *timeline->items[i].conversation ? timeline->items[i].conversation : NULL;
    return conversation ? choose(timeline, false, conversation, chosen, error)
                        : refuse(error, "the history of %s has no agent's conversation", timeline->workspace);
}
