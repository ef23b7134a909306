#include "changes/kept.h"

#include <stdio.h>
#include <sys/statvfs.h>

#include "base/copy.h"
#include "base/dispose.h"
#include "base/path.h"
#include "base/process.h"
#include "changes/commit_locks.h"
#include "scratch/scratch.h"

#define FORMAT_VERSION 1
#define DESCRIPTION "run.json"
#define MANIFEST "manifest"
#define DRAFT_SUFFIX ".draft"
#define MAX_MANIFEST (4 * GIB)

/* The layer keeps its name for the file, in case the saving fails. */
static int link_in(struct changes *changes, uint32_t index, int store, const char *name) {
    struct spot spot = root_fds_find(&changes->layers, &changes->manifest, index);
    TRY(spot.directory);
    TRY(AS_OWNER(sys(linkat(spot.directory, spot.name, store, name, 0))));
    return sys(fchmodat(store, name, 0600, 0));
}

/* A commit trusts a stored base version to be what the scan saw, and the host may have written since. */
static bool is_still(const struct version *seen, int file, struct commit_locks *locks) {
    struct stat status;
    if (fstat(file, &status) < 0 || status.st_ino != seen->inode ||
        !same_time(status.st_mtim, seen->modified))
        return false;
    return status_time(status.st_ctim) == seen->changed ||
           changed_by_commit(locks, status_time(status.st_ctim));
}

/* A base version must not take the room that the run itself needs. */
static bool leaves_room(int store, const struct version *version) {
    struct statvfs system;
    return fstatvfs(store, &system) < 0 || !system.f_blocks ||
           version_bytes(version) < (uint64_t)system.f_bavail * system.f_frsize / 2;
}

static int copy_in(struct changes *changes, uint32_t index, enum side side, int store, const char *name,
                   struct commit_locks *locks) {
    bool is_wanted = side == AFTER || leaves_room(store, &changes->manifest.items[index].before);
    AUTO_CLOSE int from = is_wanted ? changes_open(changes, index, side) : -ENOSPC;
    /* Without a base version the diff says so, and a commit goes by change times alone. */
    if (from < 0)
        return side == BEFORE ? 0 : from;
    AUTO_CLOSE int to = open_beneath(store, name, O_WRONLY | O_CREAT | O_EXCL);
    TRY(to < 0 ? to : copy_contents(from, to) ?: copy_user_xattrs(from, to));
    bool is_valid = side == AFTER || is_still(&changes->manifest.items[index].before, from, locks);
    return is_valid ? 0 : sys(unlinkat(store, name, 0));
}

static int store_side(const struct state *state, struct changes *changes, enum side side, int store,
                      bool sync_singly) {
    AUTO(commit_locks_close) struct commit_locks locks = {.state = state};
    for (uint32_t index = 0; index < changes->manifest.count; index++) {
        if (!store_holds(&changes->manifest.items[index], side))
            continue;
        struct short_text name = store_name(index, side);
        int linked = side == AFTER && !changes->spares_layers && !is_restored(&changes->manifest.items[index])
                         ? link_in(changes, index, store, name.text)
                         : -EXDEV;
        bool must_copy = linked == -EXDEV || linked == -EPERM || linked == -EMLINK;
        TRY(must_copy ? copy_in(changes, index, side, store, name.text, &locks) : linked);
        AUTO_CLOSE int file = sync_singly ? open_regular(store, name.text) : -ENOENT;
        if (file != -ENOENT)
            TRY(file < 0 ? file : sys(fsync(file)));
    }
    return 0;
}

static int write_records(int store, const char *id, const json_t *given, const struct manifest *manifest) {
    AUTO_JSON json_t *description = json_pack("{s:i, s:s}", "version", FORMAT_VERSION, "id", id);
    AUTO(buffer_free) struct buffer bytes = {0};
    if (json_object_update(description, (json_t *)given) < 0)
        return -ENOMEM;
    TRY(json_set(description, "changes", json_integer((json_int_t)manifest_count_changes(manifest))));
    manifest_encode(&bytes, manifest);
    TRY(replace_file(store, MANIFEST, &bytes));
    buffer_truncate(&bytes, 0);
    return json_add_line(&bytes, description) ?: replace_file(store, DESCRIPTION, &bytes);
}

static int fill(const struct state *state, int runs, const char *draft, int store, const char *id,
                const json_t *description, struct changes *changes) {
    bool sync_singly = changes->manifest.count <= SYNC_SINGLY_UP_TO;
    TRY(store_side(state, changes, AFTER, store, sync_singly));
    TRY(store_side(state, changes, BEFORE, store, sync_singly));
    if (!sync_singly)
        TRY(sys(syncfs(store)));
    TRY(write_records(store, id, description, &changes->manifest));
    TRY(sys(renameat(runs, draft, runs, id)));
    fsync(runs);
    return 0;
}

static void tidy(int runs) {
    dispose_leftovers(runs, DRAFT_SUFFIX);
    dispose_leftovers(runs, TRASH_SUFFIX);
}

int kept_save(const struct state *state, const char *id, const json_t *description, struct changes *changes,
              struct error *error) {
    AUTO_FREE char *draft = xasprintf("%s" DRAFT_SUFFIX, id);
    AUTO_CLOSE int runs = state_section(state, STATE_RUNS);
    if (runs >= 0)
        tidy(runs);
    AUTO_CLOSE int store = runs < 0 ? runs : make_locked_directory(runs, draft);
    int result = store < 0 ? store : fill(state, runs, draft, store, id, description, changes);
    if (result < 0 && store >= 0)
        dispose(runs, draft, store);
    CHECK(result, error, "cannot keep the run in %s", state->path);
    root_fds_close(&changes->host);
    root_fds_close(&changes->layers);
    /* Opened again, so that the lock goes. */
    changes->store = open_at(store, ".", O_RDONLY | O_DIRECTORY);
    changes->is_kept = true;
    return 0;
}

static int open_run(const struct state *state, const char *id, bool exclusive, struct error *error) {
    AUTO_FREE char *path = path_join(STATE_RUNS, id);
    int fd = !id_is_valid(id) ? -ENOENT
             : exclusive      ? lock_directory(state->fd, path)
                              : open_beneath(state->fd, path, O_RDONLY | O_DIRECTORY);
    if (fd == -ENOENT)
        return refuse(error, "no kept run has the ID '%s'; 'specjail list' shows them", id);
    if (fd == -EAGAIN)
        return refuse(error, "another specjail is working on run %s", id);
    CHECK(fd, error, "cannot open run %s", id);
    return fd;
}

/* NULL if it is unreadable. */
static json_t *read_description(int store) {
    AUTO(buffer_free) struct buffer bytes = {0};
    return read_file(store, DESCRIPTION, &bytes, 64 * MIB) < 0 ? NULL
                                                               : json_loadb(bytes.data, bytes.size, 0, NULL);
}

static json_int_t version_of_description(const json_t *description) {
    return json_integer_value(json_object_get(description, "version"));
}

int kept_open(const struct state *state, const char *id, bool exclusive, struct changes *changes,
              struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    TRY(changes->store = open_run(state, id, exclusive, error));
    changes->is_kept = true;
    AUTO_JSON json_t *description = read_description(changes->store);
    if (exclusive && json_object_get(description, "empty"))
        return refuse(error, KEPT_IS_EMPTY);
    int result = version_of_description(description) > FORMAT_VERSION
                     ? -EPROTONOSUPPORT
                     : read_file(changes->store, MANIFEST, &bytes, MAX_MANIFEST);
    struct reader in = reader_of(bytes.data, bytes.size);
    result = result ?: manifest_decode(&in, &changes->manifest) ?: reader_finish(&in);
    if (result == -EPROTONOSUPPORT)
        return refuse(error, "run %s was kept by a later version of specjail; use that one", id);
    if (result == -EBADMSG || result == -ENOENT)
        return refuse(error, "the manifest of run %s is damaged; 'specjail discard %s' removes it", id, id);
    CHECK(result, error, "cannot read run %s", id);
    return 0;
}

json_t *kept_describe(const struct state *state, const char *id) {
    struct error ignored;
    AUTO_CLOSE int store = open_run(state, id, false, &ignored);
    AUTO_JSON json_t *description = store < 0 ? NULL : read_description(store);
    bool fits =
        version_of_description(description) == FORMAT_VERSION && streq(json_get_text(description, "id"), id);
    return fits ? TAKE(description) : NULL;
}

int kept_update(const struct state *state, const char *id, const struct changes *changes) {
    AUTO_JSON json_t *description = kept_describe(state, id);
    return description ? write_records(changes->store, id, description, &changes->manifest) : -EBADMSG;
}

int kept_list(const struct state *state, struct strings *ids) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int runs = open_beneath(state->fd, STATE_RUNS, O_RDONLY | O_DIRECTORY);
    if (runs < 0)
        return runs == -ENOENT ? 0 : runs;
    tidy(runs);
    TRY(directory_list(runs, &names));
    FOR_EACH(name, &names)
        if (id_is_valid(*name))
            strings_add(ids, *name);
    return 0;
}

int kept_discard(const struct state *state, const char *id, struct error *error) {
    char trash[NAME_MAX + 1];
    /* The lock is held until the run has gone, so that no commit can start on half of it. */
    AUTO_CLOSE int store = open_run(state, id, true, error);
    TRY(store);
    AUTO_CLOSE int runs = state_section(state, STATE_RUNS);
    CHECK(runs < 0 ? runs : move_to_trash(runs, id, trash), error, "cannot remove run %s", id);
    dispose(runs, trash, store);
    return 0;
}
