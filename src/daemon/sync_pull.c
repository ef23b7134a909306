/* A synced file stays in its layer, where it would hide the host's later edits. This makes the same edits in
 * the sandbox. It goes through the overlay, so no lookup is left stale, and inotify reports them. */
#include <stdio.h>
#include <sys/fsuid.h>

#include "changes/open_files.h"
#include "changes/synced.h"
#include "daemon/sync.h"
#include "policy/databases.h"
#include "policy/secret_files.h"

#define INCOMING ".specjail-incoming"

enum step {
    STEP_NONE,
    STEP_FORGET, /* both sides have removed it */
    STEP_HIDE,   /* the sandbox has, without a whiteout, and the host's may show through */
    STEP_REMOVE,
    STEP_FETCH
};

struct puller {
    const struct sandbox *sandbox;
    struct manifest synced;
    struct root_fds host, layers, shown;
};

static void puller_free(struct puller *puller) {
    manifest_free(&puller->synced);
    root_fds_close(&puller->host);
    root_fds_close(&puller->layers);
    root_fds_close(&puller->shown);
}

/* The host may have put a secret there, which only a placeholder or a mask can show. */
static bool may_show(const struct puller *puller, uint32_t index, const struct version *host) {
    const struct sandbox *sandbox = puller->sandbox;
    const struct entry *known = &puller->synced.items[index];
    AUTO_FREE char *path = manifest_full_path(&puller->synced, index);
    const struct view_entry *cover = view_cover(&sandbox->view, path);
    FOR_EACH(source, &sandbox->refresher.sources)
        if (source->is_secret && path_below(path, source->path))
            return false;
    return cover && (cover->kind == VIEW_ROOT || cover->kind == VIEW_PART) &&
           !path_below_any(path, &sandbox->view.masked) && !secret_file_named(path) &&
           !streq(known->name, "config") && !streq(known->name, "config.worktree") &&
           !placeholder_files_find(&sandbox->placeholder_files, path) &&
           (host->uid == sandbox->roots.items[known->root].status.st_uid || host->mode & S_IROTH);
}

/* A writer would go on with the old inode, and a database's files are consistent only together. */
static bool is_in_use(struct spot spot) {
    AUTO(strings_free) struct strings names = {0};
    struct version other;
    database_files(spot.name, &names);
    FOR_EACH(name, &names)
        if (!streq(*name, spot.name) && version_at(spot.directory, *name, &other) == 0 && S_ISREG(other.mode))
            return true;
    return is_open_for_writing(spot);
}

static enum step choose(struct puller *puller, uint32_t index) {
    const struct manifest *synced = &puller->synced;
    const struct entry *known = &synced->items[index];
    struct version host;
    struct stat ours = {0};
    int looked = root_fds_look(&puller->host, synced, index, &host);
    struct spot spot = root_fds_find(&puller->layers, synced, index);
    int found = MIN(spot.directory, 0) ?: sys(fstatat(spot.directory, spot.name, &ours, AT_SYMLINK_NOFOLLOW));
    if ((looked < 0 && !is_interference(looked)) || (found < 0 && !is_interference(found)))
        return STEP_NONE;
    bool is_same = synced_host_is_same(known, &host);
    if (known->after.mode && !version_in_layer(&ours).mode)
        return !host.mode                                                                        ? STEP_FORGET
               : is_same && found == -ENOENT && synced->items[known->parent].flags & SYNCED_MADE ? STEP_HIDE
                                                                                                 : STEP_NONE;
    if (is_same)
        return STEP_NONE;
    if (S_ISDIR(known->after.mode))
        return !host.mode && S_ISDIR(ours.st_mode) ? STEP_REMOVE : STEP_NONE;
    if (spot.directory < 0 || !synced_layer_is_same(known, spot, &ours) || is_in_use(spot))
        return STEP_NONE;
    return !host.mode                                                                     ? STEP_REMOVE
           : (S_ISREG(host.mode) || S_ISLNK(host.mode)) && may_show(puller, index, &host) ? STEP_FETCH
                                                                                          : STEP_NONE;
}

/* Root's own ids are not mapped in the sandbox. */
static void act_as_sandbox(const struct puller *puller, bool does) {
    const struct identity *identity = &puller->sandbox->in.group->identity;
    if (!identity_is_shifted(identity))
        return;
    setfsgid(does ? identity->host_gid : getegid());
    setfsuid(does ? identity->host_uid : geteuid());
}

/* From a regular file, or else a link's target. */
static int put(struct spot to, int from, const char *target, const struct version *host) {
    AUTO_CLOSE int file = target ? sys(symlinkat(target, to.directory, INCOMING)) ?: -ENOLINK
                                 : open_beneath(to.directory, INCOMING, O_WRONLY | O_CREAT | O_EXCL);
    TRY(file == -ENOLINK ? 0 : file);
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, host->modified};
    int result = target ? 0 : copy_contents(from, file) ?: sys(fchmod(file, portable_mode(host->mode) & 07777));
    result = result ?: sys(utimensat(to.directory, INCOMING, times, AT_SYMLINK_NOFOLLOW))
                           ?: sys(renameat(to.directory, INCOMING, to.directory, to.name));
    if (result < 0)
        unlinkat(to.directory, INCOMING, 0);
    return result;
}

static int fetch(struct puller *puller, uint32_t index, struct spot to) {
    struct entry *known = &puller->synced.items[index];
    struct spot from = root_fds_find(&puller->host, &puller->synced, index);
    AUTO_FREE char *target = NULL;
    struct version host, ours;
    /* First, so that an edit during the copy counts as a later one. */
    TRY(version_at(from.directory, from.name, &host));
    AUTO_CLOSE int file = S_ISREG(host.mode) ? open_regular(from.directory, from.name) : -EBADF;
    TRY(S_ISREG(host.mode) ? file : read_link(from.directory, from.name, &target));
    act_as_sandbox(puller, true);
    int result = put(to, file, target, &host);
    act_as_sandbox(puller, false);
    struct spot layer = root_fds_find(&puller->layers, &puller->synced, index);
    TRY(result ?: version_at(layer.directory, layer.name, &ours));
    free(known->before.target);
    free(known->after.target);
    known->before = host;
    known->after = ours;
    known->flags = SYNCED_PULLED;
    return synced_hash(known, layer);
}

/* What fails stays as it is: the sandbox's own, and a conflict if it is changed again. */
static void take(struct puller *puller, uint32_t index, enum step step) {
    struct entry *known = &puller->synced.items[index];
    struct spot shown = root_fds_find(&puller->shown, &puller->synced, index);
    int result = 0;
    if (step == STEP_FETCH) {
        BEST_EFFORT(fetch(puller, index, shown));
    } else if (step != STEP_FORGET) {
        act_as_sandbox(puller, true);
        result = sys(unlinkat(shown.directory, shown.name, S_ISDIR(known->after.mode) ? AT_REMOVEDIR : 0));
        act_as_sandbox(puller, false);
    }
    if (result == 0 && (step == STEP_FORGET || step == STEP_REMOVE))
        known->before.mode = known->after.mode = known->flags = 0;
}

int sync_pull(const struct sandbox *sandbox) {
    AUTO(puller_free) struct puller puller = {sandbox};
    int scratch = sandbox->in.group->scratch.fd;
    bool has_any = false;
    TRY(synced_load(scratch, &puller.synced));
    FOR_EACH(root, &sandbox->roots) {
        int layer = open_beneath(scratch, root_layer_name(root - sandbox->roots.items).text, O_PATH);
        TRY(root_fds_add(&puller.layers, layer) ?: root_fds_add(&puller.host, fd_dup(root->fd)));
        TRY(root_fds_add(&puller.shown, fd_dup(root->mode == WORKSPACE_OVERLAY ? root->overlay : layer)));
    }
    /* All are chosen first: replacing one name of a file changes the others' change time. */
    AUTO_FREE uint8_t *steps = xcalloc(puller.synced.count + 1, 1);
    FOR_EACH(known, &puller.synced) {
        uint32_t index = known - puller.synced.items;
        TRY(known->root < sandbox->roots.count ? 0 : -EBADMSG);
        steps[index] = known->parent == NO_ENTRY ? STEP_NONE : choose(&puller, index);
        has_any |= steps[index];
    }
    for (uint32_t index = puller.synced.count; index--;)
        if (steps[index])
            take(&puller, index, steps[index]);
    return has_any ? synced_save(&sandbox->roots, scratch, &puller.synced) : 0;
}
