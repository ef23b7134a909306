#include "changes/timeline_record.h"

#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>

#include "base/digest.h"
#include "base/path.h"
#include "base/process.h"
#include "changes/git_dirs.h"
#include "changes/line_counts.h"
#include "changes/patch.h"
#include "changes/plan.h"
#include "changes/saved_files.h"
#include "changes/timeline_files.h"
#include "changes/timeline_packs.h"
#include "changes/trim.h"

#define NOTE "entry"
#define RETRIED "retried"
/* Past either, a commit is asked what git ignores of it. Past the first, its small files share one pack. */
#define FEW_FILES 64
#define FEW_BYTES (4 * MIB)
#define MAX_STORED (256 * MIB)
/* A log that is synced again and again would cost the square of its size. */
#define MAX_APPENDED (256 * KIB)

struct recorder {
    int directory;
    struct timeline_entry *entry;
    struct changes changes;
    struct buffer pack;
    bool packs;
    uint64_t room;
};

static void recorder_free(struct recorder *recorder) {
    fd_close(&recorder->directory);
    changes_free(&recorder->changes);
    buffer_free(&recorder->pack);
}

struct timeline_entry timeline_entry_from(const json_t *description) {
    return (struct timeline_entry){
        .conversation = (char *)json_get_text(description, "conversation"),
        .client = (char *)json_get_text(description, "client"),
        .tool = (char *)json_get_text(description, "tool"),
        .command = (char *)json_get_text(description, "command"),
        .exit_code = (int)json_integer_value(json_object_get(description, "exit_code")),
    };
}

/* On disk before the entry, which would otherwise show the secrets after a power cut. `real` may be NULL. */
static int save_mask(int directory, const char *path, const struct buffer *real, const struct buffer *shown) {
    AUTO_CLOSE int masks = open_beneath(directory, TIMELINE_MASKS, O_RDONLY | O_DIRECTORY);
    struct short_text name = timeline_mask_name(path);
    struct digest digest;
    struct error unsaid;
    TRY(masks);
    if (faccessat(masks, name.text, F_OK, 0) < 0)
        TRY(replace_file(masks, name.text, &(struct buffer){0}));
    if (!real)
        return 0;
    TRY(digest_bytes(real, &digest, &unsaid));
    struct stat status;
    /* An empty one hides all. */
    return fstatat(masks, digest.hex, &status, 0) == 0 && status.st_size
               ? 0
               : replace_file(masks, digest.hex, shown);
}

int timeline_prepare(const struct state *state, const struct journal *journal, struct changes *changes,
                     struct timeline_entry entry) {
    const char *workspace = changes->manifest.items[0].name;
    AUTO(buffer_free) struct buffer note = {0};
    AUTO_CLOSE int directory = -1;
    for (uint32_t index = 0; index < changes->manifest.count; index++)
        for (enum side side = BEFORE; changes->manifest.items[index].texts && side <= AFTER; side++) {
            const struct buffer *shown = &changes->manifest.items[index].texts->shown[side];
            AUTO(buffer_free) struct buffer real = {0};
            if (!shown->size)
                continue;
            AUTO_FREE char *path = manifest_full_path(&changes->manifest, index);
            TRY(directory = directory < 0 ? timeline_open_to_add(state, workspace) : directory);
            bool is_read = changes_read(changes, index, side, &real, PATCH_MAX_FILE) == 0;
            TRY(save_mask(directory, path, is_read ? &real : NULL, shown));
        }
    struct short_text id = journal_name_id(journal->name);
    entry.id = id.text;
    entry.time = journal_name_time(journal->name);
    timeline_encode(&note, workspace, &entry);
    return buffer_status(&note) ?: write_new_file(journal->directory, NOTE, note.data, note.size);
}

/* The history takes no room that a commit or an undo record may need. */
static int recorder_open(struct recorder *recorder, const struct state *state, const char *workspace) {
    struct statvfs system;
    TRY(recorder->directory = timeline_open_to_add(state, workspace));
    recorder->room = MAX_STORED;
    if (fstatvfs(recorder->directory, &system) == 0 && system.f_blocks)
        recorder->room = MIN(MAX_STORED, (uint64_t)system.f_bavail * system.f_frsize / 16);
    recorder->changes.stored = xcalloc(recorder->changes.manifest.count, sizeof *recorder->changes.stored);
    recorder->changes.manifest.started = clock_read(CLOCK_REALTIME);
    return 0;
}

/* The file may be the host's, and change meanwhile, so the clone is compared with what was read. */
static int clone_object(int directory, const char *path, int file, const struct buffer *contents) {
    AUTO(buffer_free) struct buffer cloned = {0};
    AUTO_CLOSE int to = sys(openat(directory, TIMELINE_OBJECTS, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    TRY(to < 0 ? to : sys(ioctl(to, FICLONE, file)) ?: read_all(to, &cloned, contents->size));
    if (!buffer_equals(&cloned, contents))
        return -ESTALE;
    return sys(linkat(AT_FDCWD, fd_path(to).text, directory, path, AT_SYMLINK_FOLLOW));
}

/* A power cut may have left other bytes under that name, which would spoil each later entry that has them. */
static bool has_object(int directory, const char *path, const struct buffer *contents) {
    AUTO(buffer_free) struct buffer found = {0};
    return read_file(directory, path, &found, contents->size) == 0 && buffer_equals(&found, contents);
}

/* `file` has those contents, or is negative. What cannot be stored is a version that was not kept. */
static void store(struct recorder *recorder, uint32_t index, enum side side, const struct buffer *contents,
                  int file) {
    struct stored_version *stored = &recorder->changes.stored[index][side];
    struct digest digest;
    struct error unsaid;
    if (digest_bytes(contents, &digest, &unsaid) < 0)
        return;
    struct short_text path = short_format(TIMELINE_OBJECTS "/%s", digest.hex);
    stored->offset = NO_OFFSET;
    /* The helpers open an index as a file of its own. */
    if (recorder->packs && contents->size <= TIMELINE_MAX_PACKED &&
        recorder->changes.manifest.items[index].git_part != GIT_INDEX) {
        path = timeline_file_name(recorder->entry->time, ".pack");
        stored->offset = recorder->pack.size;
        buffer_add(&recorder->pack, buffer_text(contents), contents->size);
    } else if (!has_object(recorder->directory, path.text, contents) &&
               (file < 0 || contents->size <= TIMELINE_MAX_PACKED ||
                clone_object(recorder->directory, path.text, file, contents) < 0) &&
               timeline_put(recorder->directory, path.text, contents) < 0) {
        return;
    }
    recorder->room -= MIN(recorder->room, contents->size);
    stored->path = xstrdup(path.text);
    memcpy(stored->digest, digest.hex, sizeof stored->digest);
}

static int recorder_finish(struct recorder *recorder, const char *workspace) {
    struct timeline_entry *entry = recorder->entry;
    const struct manifest *manifest = &recorder->changes.manifest;
    for (uint32_t index = 0; index < manifest->count; index++)
        entry->changes += manifest->items[index].action != ACTION_SKIP && change_kind(manifest, index);
    if (recorder->packs)
        TRY(packs_add(recorder->directory, entry->time, &recorder->changes, &recorder->pack));
    return timeline_save(recorder->directory, entry->time, &recorder->changes)
               ?: timeline_append(recorder->directory, workspace, entry);
}

static int open_saved(struct saved_files *saved, uint32_t index) {
    struct spot spot = saved_files_find(saved, index);
    return spot.directory < 0 ? spot.directory : AS_OWNER(open_regular(spot.directory, spot.name));
}

/* Reads and stores one version. False if it exists, but is not to be had. */
static bool take_version(struct recorder *recorder, struct saved_files *saved, uint32_t index, enum side side,
                         struct buffer *contents) {
    struct changes *changes = &recorder->changes;
    const struct entry *entry = &changes->manifest.items[index];
    const struct version *version = version_on(entry, side);
    bool is_append = entry->action == ACTION_APPEND, is_saved = side == BEFORE && is_swapped(entry);
    uint32_t on_host = side == BEFORE && version->same_as ? version->same_as : index;
    struct stat status;
    if (!S_ISREG(version->mode))
        return true;
    if (version->size > MIN(recorder->room, is_append ? MAX_APPENDED : PATCH_MAX_FILE))
        return false;
    AUTO_CLOSE int file = is_saved && !version->same_as
                              ? open_saved(saved, index)
                              : root_fds_open_file(&changes->host, &changes->manifest, on_host);
    if (file < 0)
        return false;
    fcntl(file, F_SETFL, O_NOATIME);
    char *room = buffer_reserve(contents, version->size);
    if (!room || read_full(file, room, version->size) != (ssize_t)version->size || fstat(file, &status) < 0)
        return false;
    buffer_commit(contents, version->size);
    /* Anything else is somebody's edit since. A file that is appended to has each version at its start. */
    const struct version *expected = is_saved ? version : &entry->after;
    if (!is_append &&
        ((uint64_t)status.st_size != version->size || !same_time(status.st_mtim, expected->modified)))
        return false;
    store(recorder, index, side, contents, is_append ? -1 : file);
    return true;
}

static bool is_git_object(const struct entry *entry) {
    return entry->git_part == GIT_OBJECT || entry->git_part == GIT_OBJECT_CACHE;
}

static void take_versions(struct recorder *recorder, struct saved_files *saved) {
    struct manifest *manifest = &recorder->changes.manifest;
    AUTO_FREE bool *is_bulk = xcalloc(manifest->count, sizeof *is_bulk);
    uint64_t files = 0, bytes = 0;
    FOR_EACH(entry, manifest)
        if (entry->action != ACTION_SKIP && !is_git_object(entry) && !entry_is_directory(entry)) {
            files++;
            bytes += entry->before.size + entry->after.size;
        }
    recorder->packs = files > FEW_FILES;
    if (bytes > MIB)
        digest_speed_up();
    if (files > FEW_FILES || bytes > FEW_BYTES)
        trim_find_bulk(manifest, is_bulk);
    for (uint32_t index = 0; index < manifest->count; index++) {
        const struct entry *entry = &manifest->items[index];
        struct buffer contents[2] = {0};
        /* An undo record has no copy of what was only renamed. */
        if (entry->action == ACTION_SKIP || is_git_object(entry) ||
            (is_bulk[index] && !entry->before.same_as))
            continue;
        bool has_old = take_version(recorder, saved, index, BEFORE, &contents[BEFORE]);
        bool has_new = take_version(recorder, saved, index, AFTER, &contents[AFTER]);
        if (has_old && has_new && !entry->git_part && entry->peer == NO_ENTRY && !entry->before.same_as &&
            !entry->after.same_as)
            line_counts_add(&contents[BEFORE], &contents[AFTER], &recorder->entry->added,
                            &recorder->entry->removed);
        FOR_TABLE(buffer, contents)
            buffer_free(buffer);
    }
}

int timeline_record_journal(const struct state *state, const struct journal *journal) {
    AUTO(buffer_free) struct buffer note = {0};
    AUTO(timeline_free) struct timeline noted = {0};
    AUTO(recorder_free) struct recorder recorder = {-1};
    AUTO(saved_files_close) struct saved_files saved = {0};
    struct changes *changes = &recorder.changes;
    struct error unsaid;
    TRY(read_file(journal->directory, NOTE, &note, 64 * MIB) ?: timeline_decode(&note, &noted));
    if (noted.count != 1 || !journal->plan.count)
        return -EBADMSG;
    recorder.entry = noted.items;
    manifest_copy(&journal->plan, &changes->manifest);
    TRY(root_fds_open_host(&changes->host, &changes->manifest, &unsaid)
            ?: recorder_open(&recorder, state, noted.workspace));
    git_classify(&changes->manifest, &changes->host);
    BEST_EFFORT(saved_files_open(&saved, journal));
    take_versions(&recorder, &saved);
    return recorder_finish(&recorder, noted.workspace) ?: sys(unlinkat(journal->directory, NOTE, 0));
}

int timeline_record_recovered(const struct state *state, const struct journal *journal) {
    TRY(sys(faccessat(journal->directory, NOTE, F_OK, 0)));
    return write_new_file(journal->directory, RETRIED, "", 0) == -EEXIST
               ? -ECANCELED
               : timeline_record_journal(state, journal);
}

int timeline_record_call(const struct state *state, const char *id, const json_t *record) {
    static const char *const keys[] = {TIMELINE_PENDING, TIMELINE_SETTLES, "outcome", "disposition",
                                       "events",         "connections",    "pushes"};
    const char *workspace = json_get_text(record, "workspace");
    struct timeline_entry entry = timeline_entry_from(record);
    AUTO_JSON json_t *details = json_object();
    FOR_TABLE(key, keys)
        json_object_set(details, *key, json_object_get(record, *key));
    AUTO_FREE char *text = json_dumps(details, JSON_COMPACT);
    entry.time = clock_read(CLOCK_REALTIME);
    entry.kind = TIMELINE_CALL;
    entry.id = (char *)id;
    entry.details = text;
    AUTO_CLOSE int directory = *workspace ? timeline_open_to_add(state, workspace) : -ENOENT;
    return directory < 0 ? directory : timeline_append(directory, workspace, &entry);
}

/* Returns the index of a file's entry, after adding those of the directories that lead to it. The paths must
 * come in order, root by root. */
static int add_path(struct manifest *manifest, const char *root, const char *path, unsigned new_directories) {
    AUTO_FREE char *names = xstrdup(path);
    uint32_t parent = NO_ENTRY;
    unsigned left = 0;
    for (const char *at = path + strlen(root); *at; at++)
        left += *at == '/';
    for (char *name = names, *end = names + strlen(root);; end = strchrnul(name, '/'), left--) {
        uint32_t index = manifest->count ? manifest->count - 1 : NO_ENTRY;
        struct stat status;
        *end = '\0';
        while (index != NO_ENTRY && manifest->items[index].parent != parent)
            index = manifest->items[index].parent;
        if (index == NO_ENTRY || !streq(manifest->items[index].name, name)) {
            int added = manifest_add(manifest, parent, name);
            TRY(added);
            struct entry *entry = &manifest->items[index = added];
            bool is_new = parent != NO_ENTRY && left <= new_directories;
            entry->action = is_new ? ACTION_SWAP : ACTION_ADJUST;
            if (lstat(names, &status) == 0 && S_ISDIR(status.st_mode))
                entry->after = version_of(&status);
            else if (left)
                return -ENOTDIR;
            entry->before = is_new ? (struct version){0} : entry->after;
            for (uint32_t above = parent; above != NO_ENTRY; above = manifest->items[above].parent)
                manifest->items[above].end = manifest->count;
        }
        if (!left)
            return (int)index;
        *end = '/';
        name = end + 1;
        parent = index;
    }
}

struct placed_edit {
    const struct timeline_edit *edit;
    char *root; /* "" for the workspace, which comes first */
    int index;
};

static int by_root_and_path(const void *left, const void *right) {
    const struct placed_edit *a = left, *b = right;
    return strcmp(a->root, b->root) ?: path_compare(a->edit->path, b->edit->path);
}

static int record_placed(struct recorder *recorder, const struct state *state, const char *workspace,
                         struct placed_edit *placed, size_t count) {
    static const struct buffer nothing;
    struct manifest *manifest = &recorder->changes.manifest;
    TRY(add_path(manifest, workspace, workspace, 0));
    for (struct placed_edit *one = placed; one < placed + count; one++) {
        const char *root = *one->root ? one->root : workspace;
        if (!root[1] || streq(root, one->edit->path) || (one > placed && !by_root_and_path(one, one - 1)))
            return -EINVAL;
        TRY(one->index = add_path(manifest, root, one->edit->path, one->edit->new_directories));
        struct entry *entry = &manifest->items[one->index];
        entry->before = version_copy(&one->edit->versions[BEFORE]);
        entry->after = version_copy(&one->edit->versions[AFTER]);
        entry->flags |= AS_WRITTEN;
    }
    FOR_ROOTS(root, manifest)
        manifest->items[root].flags |= root ? PARTIAL : 0;
    TRY(recorder_open(recorder, state, workspace));
    for (struct placed_edit *one = placed; one < placed + count; one++) {
        const struct timeline_edit *edit = one->edit;
        if (edit->hides_contents)
            TRY(save_mask(recorder->directory, edit->path, NULL, NULL));
        for (enum side side = BEFORE; side <= AFTER; side++) {
            if (edit->contents[side] && edit->contents[side]->size == edit->versions[side].size &&
                S_ISREG(edit->versions[side].mode) && edit->contents[side]->size <= recorder->room)
                store(recorder, one->index, side, edit->contents[side], -1);
        }
        const struct stored_version *stored = recorder->changes.stored[one->index];
        if (*stored[BEFORE].digest && streq(stored[BEFORE].digest, stored[AFTER].digest))
            manifest->items[one->index].flags |= SAME_CONTENT;
        line_counts_add(edit->contents[BEFORE] ?: &nothing, edit->contents[AFTER] ?: &nothing,
                        &recorder->entry->added, &recorder->entry->removed);
    }
    return recorder_finish(recorder, workspace);
}

int timeline_record_edit(const struct state *state, const char *workspace, struct timeline_entry entry,
                         const struct timeline_edit *edits, size_t count) {
    AUTO(recorder_free) struct recorder recorder = {-1, &entry};
    AUTO(strings_free) struct strings roots = {0};
    AUTO_FREE struct placed_edit *placed = xcalloc(count + 1, sizeof *placed);
    entry.time = clock_read(CLOCK_REALTIME);
    entry.kind = TIMELINE_EDIT;
    for (size_t i = 0; i < count; i++) {
        strings_add(&roots, path_below(edits[i].path, workspace) ? "" : edits[i].path);
        placed[i] = (struct placed_edit){&edits[i], roots.items[i]};
        for (unsigned up = 0; *placed[i].root && up <= edits[i].new_directories; up++)
            path_to_parent(placed[i].root);
    }
    qsort(placed, count, sizeof *placed, by_root_and_path);
    return record_placed(&recorder, state, workspace, placed, count);
}
