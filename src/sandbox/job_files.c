/* A job's given files. They are written as a command would write them, so the scan finds them, and their
 * entries are then corrected. */
#include <sys/fsuid.h>

#include "base/memory_file.h"
#include "sandbox/job.h"

#define DIRECTORY_MODE 0755

/* Overlayfs refuses to make a file for root's own ids, which the sandbox's user namespace does not map. */
static void act_as(uid_t uid, gid_t gid) {
    setfsgid(gid);
    setfsuid(uid);
}

static int enter(int *directory, const char *name) {
    if (mkdirat(*directory, name, 0700) == 0)
        TRY(sys(fchmodat(*directory, name, DIRECTORY_MODE, 0)));
    else if (errno != EEXIST)
        return last_error();
    AUTO_CLOSE int above = *directory;
    return *directory = open_beneath(above, name, O_PATH | O_DIRECTORY);
}

/* A new file takes the name, so that neither a symbolic nor a hard link leads the contents elsewhere. */
static int write_file(int top, struct given_file *file) {
    AUTO_FREE char *path = xstrdup(file->path);
    AUTO_CLOSE int directory = fd_dup(top);
    struct stat old = {0};
    char *name = path;
    for (char *slash; (slash = strchr(name, '/')); name = slash + 1) {
        *slash = '\0';
        TRY(enter(&directory, name));
    }
    if (fstatat(directory, name, &old, AT_SYMLINK_NOFOLLOW) == 0)
        TRY(sys(unlinkat(directory, name, 0)));
    file->mode = file->mode ?: S_ISREG(old.st_mode) ? old.st_mode & (S_IFMT | ACCESSPERMS) : S_IFREG | 0644;
    AUTO_CLOSE int fd = open_beneath(directory, name, O_WRONLY | O_CREAT | O_EXCL);
    TRY(fd);
    return write_all(fd, file->contents.data, file->contents.size)
               ?: sys(fchmod(fd, file->mode & ACCESSPERMS));
}

int job_write_files(struct run *run, struct error *error) {
    AUTO(strings_free) struct strings hidden = {0};
    const struct identity *identity = &run->group.identity;
    struct job_setup *job = run->request.job;
    AUTO_CLOSE int top = job->files.count ? job_open_workspace(run) : -EBADF;
    if (job->files.count)
        job_list_hidden(&run->sandbox, &hidden);
    FOR_EACH(file, &job->files) {
        if (path_below_any(file->path, &hidden))
            return refuse(error, "'files': %s is masked or read-only, so it cannot be given", file->path);
        act_as(identity->host_uid, identity->host_gid);
        int result = top < 0 ? top : write_file(top, file);
        act_as(geteuid(), getegid());
        if (result == -ELOOP)
            return refuse(error, "'files': %s lies behind a link; give its real path", file->path);
        CHECK(result, error, "'files': cannot write %s", file->path);
    }
    return 0;
}

/* The scan has no entry for a given file that the job removed and the host never had. */
static int find_or_insert(struct manifest *manifest, uint32_t parent, const char *name) {
    uint32_t at = manifest_child(manifest, parent, name);
    if (at != NO_ENTRY)
        return (int)at;
    for (at = parent + 1; at < manifest->items[parent].end && strcmp(manifest->items[at].name, name) < 0;)
        at = manifest->items[at].end;
    TRY(manifest_add(manifest, parent, name));
    struct entry *items = manifest->items, added = items[manifest->count - 1];
    memmove(items + at + 1, items + at, (manifest->count - 1 - at) * sizeof *items);
    FOR_EACH(entry, manifest) {
        uint32_t *links[] = {&entry->parent, &entry->peer, &entry->git_directory, &entry->before.same_as,
                             &entry->after.same_as};
        FOR_TABLE(link, links)
            **link += **link != NO_ENTRY && **link >= at;
        entry->end += entry > items + at;
    }
    for (uint32_t above = parent; above != NO_ENTRY; above = items[above].parent)
        items[above].end++;
    added.end = at + 1;
    added.root = 0;
    items[at] = added;
    return (int)at;
}

static int has_contents(struct changes *changes, uint32_t index, const struct buffer *contents) {
    const struct version *after = &changes->manifest.items[index].after;
    if (!S_ISREG(after->mode) || after->size != contents->size)
        return false;
    AUTO_CLOSE int written = root_fds_open_file(&changes->layers, &changes->manifest, index);
    AUTO_CLOSE int given = written < 0 ? written : memory_file("given", contents);
    return given < 0 ? given : same_contents(given, written);
}

static int rebase_file(struct changes *changes, uint32_t index, const struct given_file *file) {
    struct entry *entry = &changes->manifest.items[index];
    int is_same = has_contents(changes, index, &file->contents);
    TRY(is_same);
    /* The scan has paired these by what the host has. */
    if (entry->peer != NO_ENTRY)
        changes->manifest.items[entry->peer].peer = NO_ENTRY;
    entry->peer = NO_ENTRY;
    free(entry->before.target);
    entry->before = (struct version){.mode = file->mode, .links = 1, .size = file->contents.size};
    entry->flags = (entry->flags & ~(SAME_CONTENT | INEXACT)) | GIVEN | (is_same ? SAME_CONTENT : 0) |
                   (is_same && entry->after.mode == file->mode ? LANDED : 0);
    struct buffer *shown = &entry_texts_of(entry)->shown[BEFORE];
    buffer_truncate(shown, 0);
    buffer_add(shown, file->contents.data, file->contents.size);
    return buffer_status(shown);
}

static int rebase_path(struct changes *changes, const struct given_file *file) {
    AUTO_FREE char *path = xstrdup(file->path);
    int index = 0;
    for (char *rest = path; rest;) {
        /* Its tags are indexes, which an insertion moves. */
        cursor_reset(&changes->layers.cursor);
        TRY(index = find_or_insert(&changes->manifest, index, strsep(&rest, "/")));
        struct entry *entry = &changes->manifest.items[index];
        if (rest && !entry->before.mode) {
            entry->before.mode = S_IFDIR | DIRECTORY_MODE;
            entry->flags |= GIVEN;
        }
    }
    return rebase_file(changes, index, file);
}

/* The gate would hold a directory such as .husky, although only the given files are in it. */
static void settle_directories(struct manifest *manifest) {
    for (uint32_t index = manifest->items[0].end; index--;) {
        struct entry *entry = &manifest->items[index];
        bool is_unchanged =
            entry->flags & GIVEN && S_ISDIR(entry->before.mode) && entry->after.mode == entry->before.mode;
        FOR_CHILDREN(child, manifest, index)
            is_unchanged &= (manifest->items[child].flags & LANDED) != 0;
        entry->flags |= is_unchanged ? LANDED : 0;
    }
}

int job_rebase_changes(struct run *run, struct error *error) {
    struct changes *changes = &run->changes;
    if (!run->request.job->files.count || !changes->manifest.count)
        return 0;
    FOR_EACH(file, &run->request.job->files)
        CHECK(rebase_path(changes, file), error, "cannot compare %s with what was given", file->path);
    cursor_reset(&changes->host.cursor);
    settle_directories(&changes->manifest);
    return 0;
}
