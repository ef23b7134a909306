/* Both exit after one request, so they free little. */
#include "serve/copy_helper.h"

#include "base/libarchive.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "ops/transfer.h"
#include "policy/secret_files.h"

#define PIECE MIB
/* What a name is taken to cost on the disk. */
#define NAME_COST (4 * KIB)

static struct copier {
    struct copy_request request;
    const char *local;
    struct strings masked, unmasked;
    char mark;
    mode_t umask;
    struct archive *archive;
    struct archive_entry *entry;
    struct buffer path; /* of the name in hand */
    struct strings skipped;
    char piece[PIECE];
} copier;

/* A download has to wait for its mark here, since a single file needs no library. */
int copy_prepare(struct helper_job *job, struct error *error) {
    const struct copy_request *request = &copier.request;
    struct stat status;
    const void *given = read_bytes(&job->input, sizeof *request);
    copier.local = read_string(&job->input);
    read_strings(&job->input, &copier.masked);
    read_strings(&job->input, &copier.unmasked);
    CHECK(reader_finish(&job->input), error, "cannot read the request for a copy");
    memcpy(&copier.request, given, sizeof *request);
    /* Landlock takes no rule for a pipe. */
    job->fds.count = 1;
    copier.umask = umask(077);
    CHECK(sys(fcntl(request->pipe, F_SETFL, 0)), error, "cannot start the copy");
    CHECK(sys(fstat(request->host, &status)), error, "cannot start the copy");
    BEST_EFFORT(fcntl(request->pipe, F_SETPIPE_SZ, PIECE));
    if ((fcntl(request->pipe, F_GETFL) & O_ACCMODE) == O_WRONLY)
        copier.mark = S_ISDIR(status.st_mode) ? MARK_TREE : MARK_FILE;
    else if (read_full(request->pipe, &copier.mark, 1) != 1)
        return fail(error, -EPIPE, "the sandbox has sent nothing");
    return copier.mark == MARK_TREE ? libarchive_load("copies directories", error) : 0;
}

static int spend(uint64_t size) {
    if (size > copier.request.room)
        return -ENOSPC;
    copier.request.room -= size;
    return 0;
}

static int splice_all(int from, int to) {
    for (int size; (size = sys(splice(from, NULL, to, NULL, PIECE, 0)));)
        TRY(size < 0 ? size : spend(size));
    return 0;
}

static int skip(const char *path) {
    if (copier.skipped.count < COPY_MAX_SKIPPED)
        strings_add(&copier.skipped, path);
    return 0;
}

static int conclude(struct helper_job *job, int result, const char *verb, struct error *error) {
    AUTO(buffer_free) struct buffer shown = {0};
    text_add_safe(&shown, buffer_text(&copier.path));
    if (result == -ENOSPC)
        return fail(error, result, "a download may take three quarters of the free space and inodes");
    CHECK(result, error, "cannot %s %s", verb, shown.size ? buffer_text(&shown) : "it");
    buffer_put_strings(&job->answer, &copier.skipped);
    return 0;
}

/* Uploading */

static int pack_contents(int file, uint64_t size) {
    while (size) {
        int got = sys(read(file, copier.piece, MIN(size, PIECE)));
        TRY(got ? got : -ENODATA);
        TRY(libarchive.write_data(copier.archive, copier.piece, got) == got ? 0 : -EPIPE);
        size -= got;
    }
    return 0;
}

static int leave_name(void *context, int directory, const char *name) {
    size_t length = copier.path.size - strlen(name);
    buffer_truncate(&copier.path, length - (length > 0));
    return 0;
}

/* What a mask or a placeholder would keep from a command. A file that cannot be searched counts. */
static bool is_secret(int directory, const char *name, mode_t mode) {
    AUTO_FREE char *path = path_join(copier.local, copier.path.data);
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_LIST struct secret_spans spans = {0};
    bool is_gits = strstr(path, "/.git/") && (streq(name, "config") || streq(name, "config.worktree"));
    enum secret_file kind = is_gits ? SECRET_FILE_GIT : secret_file_named(path);
    if (strings_contain(&copier.masked, path))
        return true;
    if (!kind || !S_ISREG(mode) || strings_contain(&copier.unmasked, path))
        return false;
    return read_file(directory, name, &text, SECRET_FILE_MAX) < 0 || is_wide_text(&text) ||
           secret_spans_find(kind, &text, &spans) < 0 || spans.count;
}

static int pack_name(void *context, int directory, const char *name) {
    AUTO_FREE char *target = NULL;
    AUTO_CLOSE int file = -EBADF;
    struct stat status;
    buffer_addf(&copier.path, "%s%s", copier.path.size ? "/" : "", name);
    TRY(buffer_status(&copier.path) ?: sys(fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW)));
    if (!(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode) || S_ISDIR(status.st_mode)) ||
        is_secret(directory, name, status.st_mode))
        return skip(copier.path.data) ?: leave_name(context, directory, name);
    if (S_ISREG(status.st_mode))
        TRY(file = open_regular(directory, name));
    else if (S_ISLNK(status.st_mode))
        TRY(read_link(directory, name, &target));
    libarchive.entry_clear(copier.entry);
    libarchive.entry_copy_pathname(copier.entry, copier.path.data);
    libarchive.entry_set_mode(copier.entry, status.st_mode & (S_IFMT | 0777));
    libarchive.entry_set_size(copier.entry, file >= 0 ? status.st_size : 0);
    if (target)
        libarchive.entry_copy_symlink(copier.entry, target);
    TRY(libarchive.write_header(copier.archive, copier.entry) == ARCHIVE_OK ? 0 : -EPIPE);
    TRY(file >= 0 ? pack_contents(file, status.st_size) : 0);
    return S_ISDIR(status.st_mode) ? TREE_DESCEND : leave_name(context, directory, name);
}

/* GNU's format holds names as they are. The top is left out, so that tar leaves the destination's mode alone.
 */
static int pack(void) {
    static const struct tree_visitor visitor = {.visit = pack_name, .leave = leave_name};
    copier.archive = xcheck(libarchive.write_new());
    copier.entry = xcheck(libarchive.entry_new());
    libarchive.write_set_format_gnutar(copier.archive);
    TRY(libarchive.write_open_fd(copier.archive, copier.request.pipe) == ARCHIVE_OK ? 0 : -EPIPE);
    TRY(tree_walk(copier.request.host, &visitor, NULL));
    /* tar need not read the padding. Its exit status says whether it has had enough. */
    libarchive.write_close(copier.archive);
    return 0;
}

int upload_main(struct helper_job *job, struct error *error) {
    copier.request.room = UINT64_MAX;
    return conclude(job,
                    copier.mark == MARK_TREE ? pack() : splice_all(copier.request.host, copier.request.pipe),
                    "read", error);
}

/* Downloading */

static int create_file(int directory, const char *path, mode_t mode) {
    AUTO_CLOSE int file = open_beneath(directory, path, O_WRONLY | O_CREAT | O_EXCL);
    TRY(file);
    return sys(fchmod(file, (mode & 0777 & ~copier.umask) | 0600)) ?: fd_take(&file);
}

static int make_directory(int directory, const char *name, mode_t mode) {
    return sys(mkdirat(directory, name, 0700))
               ?: sys(fchmodat(directory, name, (mode & 0777 & ~copier.umask) | 0700, 0));
}

static int unpack_contents(int directory, const char *name, mode_t mode) {
    AUTO_CLOSE int file = create_file(directory, name, mode);
    TRY(file);
    for (ssize_t size; (size = libarchive.read_data(copier.archive, copier.piece, PIECE));)
        TRY(size < 0 ? -EPIPE : spend(size) ?: write_all(file, copier.piece, size));
    return 0;
}

/* The number of names in a relative path, or -EBADMSG if it could lead upwards. */
static int count_names(const char *path) {
    AUTO_FREE char *copy = xstrdup(path);
    int count = 0;
    char *rest = copy;
    for (const char *name; (name = strsep(&rest, "/"));) {
        if (*path == '/' || streq(name, ".."))
            return -EBADMSG;
        count += *name && !streq(name, ".");
    }
    return count;
}

/* Whoever reads the tree would follow a link. One stays inside if it goes up only at its start, through the
 * real directories above it, and no further than the top: all that it then passes is a directory or such a
 * link.
 */
static bool stays_inside(const char *target, int depth) {
    for (; streq(target, "..") || after_prefix(target, "../"); depth--)
        target += target[2] ? 3 : 2;
    return depth >= 0 && count_names(target) >= 0;
}

/* A link to a symbolic link would have that at another depth. */
static int link_file(int top, const char *first, int directory, const char *name) {
    AUTO_CLOSE int file = count_names(first) < 0 ? -EBADMSG : open_regular(top, first);
    return file < 0 ? skip(copier.path.data) : sys(linkat(top, first, directory, name, 0));
}

static int unpack_entry(int top) {
    const char *given = libarchive.entry_pathname(copier.entry) ?: "/";
    const char *first = libarchive.entry_hardlink(copier.entry),
               *target = libarchive.entry_symlink(copier.entry);
    mode_t mode = libarchive.entry_mode(copier.entry);
    int depth = count_names(given);
    buffer_truncate(&copier.path, 0);
    buffer_add_text(&copier.path, after_prefix(given, "./") ?: given);
    while (ends_with(buffer_text(&copier.path), "/"))
        buffer_truncate(&copier.path, copier.path.size - 1);
    TRY(buffer_status(&copier.path) ?: MIN(depth, 0) ?: copier.request.names-- ? spend(NAME_COST) : -ENOSPC);
    if (!depth)
        return 0;
    const char *path = copier.path.data, *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    AUTO_FREE char *above = xasprintf("./%.*s", (int)(name - path), path);
    AUTO_CLOSE int directory = open_beneath(top, above, O_PATH | O_DIRECTORY);
    TRY(directory);
    if (first)
        return link_file(top, first, directory, name);
    if (S_ISREG(mode))
        return unpack_contents(directory, name, mode);
    if (S_ISDIR(mode))
        return make_directory(directory, name, mode);
    if (S_ISLNK(mode) && target && stays_inside(target, depth - 1))
        return sys(symlinkat(target, directory, name));
    return skip(path);
}

static int unpack(void) {
    const struct copy_request *request = &copier.request;
    TRY(make_directory(request->host, DOWNLOADED, 0777));
    AUTO_CLOSE int top = open_beneath(request->host, DOWNLOADED, O_PATH | O_DIRECTORY);
    TRY(top);
    copier.archive = xcheck(libarchive.read_new());
    libarchive.read_support_format_tar(copier.archive);
    TRY(libarchive.read_open_fd(copier.archive, request->pipe, PIECE) == ARCHIVE_OK ? 0 : -EPIPE);
    for (int got; (got = libarchive.read_next_header(copier.archive, &copier.entry)) != ARCHIVE_EOF;)
        TRY(got == ARCHIVE_OK || got == ARCHIVE_WARN ? unpack_entry(top) : -EPIPE);
    /* tar fails unless its padding is read. */
    return (int)MIN(read_full(request->pipe, copier.piece, PIECE), 0);
}

static int take_file(void) {
    AUTO_CLOSE int file =
        create_file(copier.request.host, DOWNLOADED, copier.mark == MARK_PROGRAM ? 0777 : 0666);
    return file < 0 ? file : splice_all(copier.request.pipe, file);
}

int download_main(struct helper_job *job, struct error *error) {
    if (copier.mark == MARK_TREE && copier.request.refuses_tree) {
        error_set(error, 0, "a directory can go only to a new path, or into an empty directory");
        return -EEXIST;
    }
    return conclude(job, copier.mark == MARK_TREE ? unpack() : take_file(), "write", error);
}
