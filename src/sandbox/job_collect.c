/* Saves what a job's globs match. The role "collect" reads the workspace through the command's own overlay
 * or copy, which has the placeholders, and can write only the job's directory. */
#include <fnmatch.h>
#include <strings.h>

#include "base/tree.h"
#include "sandbox/job.h"

#define MAX_BYTES (256 * MIB)
#define MAX_FILES 10000
#define MAX_SKIPPED 100
#define MAX_PATH 1024
/* The files must be on disk before the report that marks the job as finished. Past this many, one syncfs() is
 * cheaper than waiting for each. */
#define MAX_SYNCED 32
#define TIMEOUT (300 * SECOND)

enum fate {
    SAVED,
    SKIPPED_LINK,
    SKIPPED_SPECIAL,
    SKIPPED_MASKED,
    SKIPPED_GIT,
    SKIPPED_UNREADABLE,
    SKIPPED_LIMIT
};
static const char *const fate_names[] = {NULL, "link", "special", "masked", "git", "unreadable", "limit"};

struct collector {
    int destination, workspace;
    struct strings globs, hidden;
    /* The rest is the helper's. */
    struct buffer path, *answer;
    uint64_t bytes;
    size_t saved, skipped;
};

static void code_request(struct codec *codec, struct collector *collector) {
    code_fd(codec, &collector->destination);
    code_fd(codec, &collector->workspace);
    code_strings(codec, &collector->globs);
    code_strings(codec, &collector->hidden);
}

enum match {
    NO_MATCH,
    MAY_MATCH_BELOW,
    MATCH /* of the path, or of a directory above it */
};

static const char *after_name(const char *path) {
    path += strcspn(path, "/");
    return path + (*path == '/');
}

/* As in a shell with globstar, a wildcard does not stand for a leading dot. */
// NOLINTNEXTLINE(misc-no-recursion): once for each name of the glob, and of a path of MAX_PATH
static enum match match(const char *glob, const char *path) {
    if (!*glob)
        return MATCH;
    if (!*path)
        return MAY_MATCH_BELOW;
    AUTO_FREE char *pattern = xstrndup(glob, strcspn(glob, "/")), *name = xstrndup(path, strcspn(path, "/"));
    if (!streq(pattern, "**") || !*after_name(glob))
        return fnmatch(pattern, name, FNM_PERIOD) == 0 ? match(after_name(glob), after_name(path)) : NO_MATCH;
    enum match here = match(after_name(glob), path);
    enum match below = here == MATCH || *name == '.' ? NO_MATCH : match(glob, after_name(path));
    return MAX(here, below);
}

static int open_for(const struct collector *collector) {
    AUTO_FREE char *path = xstrdup(collector->path.data);
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        if (mkdirat(collector->destination, path, 0777) < 0 && errno != EEXIST)
            return last_error();
    }
    return sys(openat(collector->destination, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
}

/* Gives a fate. The host may append to a file meanwhile, so no more is read than has been counted. */
static int save(struct collector *collector, int directory, const char *name, uint64_t *size) {
    static char chunk[256 * KIB];
    if (collector->saved == MAX_FILES || *size > MAX_BYTES - collector->bytes)
        return SKIPPED_LIMIT;
    AUTO_CLOSE int in = open_regular(directory, name);
    if (in < 0)
        return SKIPPED_UNREADABLE;
    AUTO_CLOSE int out = open_for(collector);
    TRY(out);
    uint64_t done = 0;
    for (ssize_t got; (got = read_full(in, chunk, MIN(sizeof chunk, *size - done))); done += got)
        TRY(got < 0 ? (int)got : write_all(out, chunk, got));
    collector->bytes += *size = done;
    collector->saved++;
    return collector->saved > MAX_SYNCED ? SAVED : sys(fdatasync(out)) ?: SAVED;
}

static int note(struct collector *collector, int fate, uint64_t size) {
    TRY(fate);
    if (fate == SAVED || collector->skipped++ < MAX_SKIPPED) {
        buffer_put_u8(collector->answer, true);
        buffer_put_string(collector->answer, collector->path.data);
        buffer_put_u8(collector->answer, fate);
        buffer_put_u64(collector->answer, size);
    }
    return TREE_NEXT;
}

static int consider(struct collector *collector, int directory, const char *name) {
    const char *path = collector->path.data;
    enum match best = NO_MATCH;
    struct stat status;
    FOR_EACH(glob, &collector->globs) {
        enum match found = match(*glob, path);
        best = MAX(best, found);
    }
    if (best == NO_MATCH)
        return TREE_NEXT;
    if (strings_contain(&collector->hidden, path))
        return best == MATCH ? note(collector, SKIPPED_MASKED, 0) : TREE_NEXT;
    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return note(collector, SKIPPED_UNREADABLE, 0);
    if (best != MATCH && !S_ISDIR(status.st_mode))
        return TREE_NEXT;
    /* Its configuration would run programs for whoever went there with a shell prompt that asks git. And
     * git takes a directory of any name for a repository, unless it lacks HEAD. */
    if (strcasecmp(name, ".git") == 0 || streq(name, "HEAD"))
        return note(collector, SKIPPED_GIT, 0);
    if (collector->path.size > MAX_PATH)
        return note(collector, SKIPPED_LIMIT, 0);
    if (S_ISDIR(status.st_mode)) {
        AUTO_CLOSE int below = open_beneath(directory, name, O_RDONLY | O_DIRECTORY);
        return below < 0 ? note(collector, SKIPPED_UNREADABLE, 0) : TREE_DESCEND;
    }
    uint64_t size = status.st_size;
    int fate = S_ISREG(status.st_mode)   ? save(collector, directory, name, &size)
               : S_ISLNK(status.st_mode) ? SKIPPED_LINK
                                         : SKIPPED_SPECIAL;
    return note(collector, fate, size);
}

static int visit(void *context, int directory, const char *name) {
    struct collector *collector = context;
    size_t above = collector->path.size;
    buffer_add_text(&collector->path, name);
    int step = buffer_status(&collector->path) ?: consider(collector, directory, name);
    if (step == TREE_DESCEND)
        buffer_add_text(&collector->path, "/");
    else
        buffer_truncate(&collector->path, above);
    return step;
}

static int leave(void *context, int directory, const char *name) {
    struct collector *collector = context;
    buffer_truncate(&collector->path, collector->path.size - strlen(name) - 1);
    return 0;
}

int collect_main(struct helper_job *job, struct error *error) {
    static struct collector collector;
    code_request(&(struct codec){.in = &job->input}, &collector);
    TRY(reader_finish(&job->input));
    collector.answer = &job->answer;
    CHECK(tree_walk(collector.workspace, &(struct tree_visitor){visit, leave}, &collector), error, "%s",
          *buffer_text(&collector.path) ? collector.path.data : "the workspace");
    CHECK(collector.saved > MAX_SYNCED ? sys(syncfs(collector.destination)) : 0, error,
          "cannot write the files");
    buffer_put_u8(&job->answer, false);
    buffer_put_u32(&job->answer, collector.skipped);
    return 0;
}

static int take_answer(struct job_setup *job, struct reader in) {
    json_t *files = json_array(), *skipped = json_array();
    AUTO_JSON json_t *collected = json_object();
    TRY(json_set_text(collected, "directory", job->collect_path));
    TRY(json_set(collected, "files", files) ?: json_set(collected, "skipped", skipped));
    for (size_t count = 0; read_u8(&in); count++) {
        AUTO_FREE char *path = read_string(&in);
        uint8_t fate = read_u8(&in);
        json_int_t size = (json_int_t)read_u64(&in);
        if (!path || fate >= COUNT(fate_names) || count == MAX_FILES + MAX_SKIPPED)
            return -EBADMSG;
        json_t *row = json_object();
        TRY(json_append(fate ? skipped : files, row) ?: json_set_text(row, "path", path));
        TRY(fate ? json_set_text(row, "reason", fate_names[fate])
                 : json_set(row, "size", json_integer(size)));
    }
    TRY(json_set(collected, "skipped_total", json_integer(read_u32(&in))) ?: reader_finish(&in));
    job->collected = TAKE(collected);
    return 0;
}

int job_collect(struct run *run, struct error *error) {
    struct job_setup *job = run->request.job;
    if (!job->globs.count)
        return 0;
    AUTO(strings_free) struct strings hidden = {0};
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    AUTO(codec_free) struct codec codec = {&input};
    AUTO_CLOSE int workspace = job_open_workspace(run);
    CHECK(workspace, error, "cannot collect the job's files");
    /* Their mounts have gone with the jail. */
    job_list_hidden(&run->sandbox, &hidden);
    code_request(&codec, &(struct collector){job->collect_fd, workspace, job->globs, hidden});
    int result =
        helper_call(&(struct helper_request){"collect", &input, codec.fds.items, codec.fds.count, TIMEOUT},
                    &answer, error);
    if (result < 0)
        error_prefix(error, "cannot collect into %s", job->collect_path);
    TRY(result);
    CHECK(take_answer(job, reader_of(answer.data, answer.size)), error,
          "cannot read the answer of the collect helper");
    return 0;
}
