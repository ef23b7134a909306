#include "changes/open_files.h"

#include <ctype.h>
#include <sys/sysmacros.h>

#include "base/path.h"

#define MAX_MAPS (16 * MIB)

static int by_inode(const void *left, const void *right) {
    const struct open_file *a = left, *b = right;
    return COMPARE(a->inode, b->inode);
}

static void note_use(struct open_files *files, int process, pid_t pid, const struct stat *status,
                     enum use use) {
    struct open_file *file = bsearch(&(struct open_file){.inode = status->st_ino}, files->items, files->count,
                                     sizeof *files->items, by_inode);
    while (file && file > files->items && file[-1].inode == file->inode)
        file--;
    for (; file && file < files->items + files->count && file->inode == status->st_ino; file++) {
        /* A mere reader is named only if it may be the holder of a lock, and nobody else is known. */
        if (file->device != status->st_dev || (!use && (file->pid || file->use != USE_LOCKED)))
            continue;
        file->use = MAX(file->use, use);
        file->pid = pid;
        read_small(process, "comm", file->program, sizeof file->program);
        file->program[strcspn(file->program, "\n")] = '\0';
    }
}

/* AT_STATX_DONT_SYNC, since any process may have a file open on a server that no longer answers. */
static bool identify(int directory, const char *name, struct stat *status) {
    struct statx found;
    if (statx(directory, name, AT_STATX_DONT_SYNC, STATX_INO, &found) < 0)
        return false;
    *status =
        (struct stat){.st_dev = makedev(found.stx_dev_major, found.stx_dev_minor), .st_ino = found.stx_ino};
    return true;
}

static void search_descriptors(struct open_files *files, int process, pid_t pid) {
    AUTO(strings_free) struct strings numbers = {0};
    AUTO_CLOSE int table = open_at(process, "fd", O_PATH | O_DIRECTORY);
    directory_list(table, &numbers);
    FOR_EACH(number, &numbers) {
        struct stat file, link;
        /* The mode of the link itself tells how the file was opened (proc(5)). */
        if (identify(table, *number, &file) &&
            bsearch(&(struct open_file){.inode = file.st_ino}, files->items, files->count,
                    sizeof *files->items, by_inode) &&
            fstatat(table, *number, &link, AT_SYMLINK_NOFOLLOW) == 0)
            note_use(files, process, pid, &file, link.st_mode & S_IWUSR ? USE_WRITING : USE_NONE);
    }
}

/* A line is "ADDRESSES rw-s OFFSET DEVICE INODE PATH". Its device is not stat()'s on btrfs, so the path
 * tells. */
static void search_mappings(struct open_files *files, int process, pid_t pid) {
    AUTO(buffer_free) struct buffer text = {0};
    read_file(process, "maps", &text, MAX_MAPS);
    char *rest = text.data;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *rights = strchr(line, ' '), *path = strchr(line, '/');
        struct stat file;
        if (rights && path > rights + 4 && rights[4] == 's' && identify(AT_FDCWD, path, &file))
            note_use(files, process, pid, &file, USE_MAPPED);
    }
}

static int list_processes(struct strings *names) {
    AUTO_CLOSE int proc = open_at(AT_FDCWD, "/proc", O_PATH | O_DIRECTORY);
    directory_list(proc, names);
    return fd_take(&proc);
}

void open_files_attribute(struct open_files *files) {
    AUTO(strings_free) struct strings names = {0};
    if (!files->count)
        return;
    AUTO_CLOSE int proc = list_processes(&names);
    LIST_SORT(files, by_inode);
    FOR_EACH(name, &names) {
        AUTO_CLOSE int process = isdigit(**name) ? open_at(proc, *name, O_PATH | O_DIRECTORY) : -ENOENT;
        pid_t pid = (pid_t)strtol(*name, NULL, 10);
        if (process < 0)
            continue;
        search_descriptors(files, process, pid);
        search_mappings(files, process, pid);
    }
}

void working_directories(struct strings *paths) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int proc = list_processes(&names);
    FOR_EACH(name, &names) {
        AUTO_FREE char *link = isdigit(**name) ? path_join(*name, "cwd") : NULL;
        char *path;
        if (link && read_link(proc, link, &path) == 0)
            strings_take(paths, path);
    }
}
