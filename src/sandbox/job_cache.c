/* --cache for jobs that run side by side. Two overlays on one upper layer would corrupt it, so each job works
 * on a copy. A copy serves job after job, and only differences go into it and back. docs/formats.md has the
 * layout. */
#include <stdio.h>
#include <sys/file.h>
#include <sys/xattr.h>

#include "base/copy.h"
#include "base/dispose.h"
#include "base/private.h"
#include "base/text.h"
#include "changes/origins.h"
#include "sandbox/job.h"

#define COPIES "copies-v1"
/* In a copy. Its change time is when the copy was last made equal to the cache. */
#define STAMP "stamp"
#define DRAFT ".specjail-copy"
#define OPAQUE "user.overlay.opaque"
#define MAX_DEPTH 256

struct transfer {
    int to, from;
    bool is_back; /* into the cache, where what other jobs have saved since must stay */
    int64_t since;
    struct identity identity;
};

static void code_transfer(struct codec *codec, struct transfer *transfer) {
    code_fd(codec, &transfer->to);
    code_fd(codec, &transfer->from);
    CODE(codec, transfer->is_back);
    CODE(codec, transfer->since);
    CODE_BYTES(codec, transfer->identity);
}

static bool is_new(const struct transfer *transfer, const struct stat *status) {
    return status->st_mode && status_time(status->st_ctim) >= transfer->since;
}

/* Whether `to` is to become as `from`. A file in a renamed directory keeps its change time, so one that is
 * old on both sides can still differ. `may_be_removed` says that another job has changed the directory. */
static bool is_due(const struct transfer *transfer, const struct stat *from, const struct stat *to,
                   bool may_be_removed) {
    bool differs = from->st_mode != to->st_mode || from->st_size != to->st_size ||
                   !same_time(from->st_mtim, to->st_mtim);
    if (is_new(transfer, from))
        return true;
    if (!transfer->is_back)
        return differs || is_new(transfer, to);
    return differs && (to->st_mode ? !is_new(transfer, to) : !may_be_removed);
}

static struct copy_options options_of(const struct transfer *transfer) {
    return (struct copy_options){07777, OWNER_GIVEN, transfer->identity.host_uid, transfer->identity.host_gid,
                                 .links = -1};
}

/* A device is a whiteout. By rename, so that a kill leaves no file cut short. */
static int put_file(const struct transfer *transfer, int from, int to, const char *name,
                    const struct stat *status) {
    struct copy_options options = options_of(transfer);
    TRY(tree_remove(to, DRAFT));
    if (S_ISCHR(status->st_mode))
        TRY(sys(mknodat(to, DRAFT, S_IFCHR, 0)) ?: copy_attributes(to, DRAFT, status, &options));
    else
        TRY(copy_tree(from, name, to, DRAFT, &options));
    return sys(renameat(to, DRAFT, to, name));
}

static int copy_opaque_mark(int from, int to) {
    char opaque = 0;
    TRY(overlay_mark(from, ".", OPAQUE, &opaque));
    if (opaque)
        return sys(setxattr(fd_path(to).text, OPAQUE, &opaque, 1, 0));
    return removexattr(fd_path(to).text, OPAQUE) == 0 || errno == ENODATA ? 0 : last_error();
}

static int look(int directory, const char *name, struct stat *status) {
    int result = sys(fstatat(directory, name, status, AT_SYMLINK_NOFOLLOW));
    if (result < 0 || S_ISSOCK(status->st_mode))
        *status = (struct stat){0};
    return result == -ENOENT ? 0 : result;
}

static int transfer_names(const struct transfer *transfer, int from, int to, bool may_be_removed,
                          unsigned depth);

// NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep
static int transfer_name(const struct transfer *transfer, int from, int to, const char *name,
                         bool may_be_removed, unsigned depth) {
    struct copy_options options = options_of(transfer);
    struct stat source, target;
    TRY(look(from, name, &source) ?: look(to, name, &target));
    bool are_directories = S_ISDIR(source.st_mode) && S_ISDIR(target.st_mode);
    bool acts = is_due(transfer, &source, &target, may_be_removed);
    if (!acts && !are_directories)
        return 0;
    if (!are_directories && (!source.st_mode || S_ISDIR(source.st_mode) || S_ISDIR(target.st_mode)))
        TRY(tree_remove(to, name));
    if (!S_ISDIR(source.st_mode))
        return source.st_mode ? put_file(transfer, from, to, name, &source) : 0;
    AUTO_CLOSE int inner_from = open_beneath(from, name, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int inner_to = inner_from < 0 ? inner_from : open_or_make_directory(to, name, 0700);
    TRY(inner_to);
    TRY(transfer_names(transfer, inner_from, inner_to, are_directories && is_new(transfer, &target),
                       depth + 1));
    if (!acts)
        return 0;
    /* A file system without such attributes holds no layer. */
    int marked = copy_opaque_mark(inner_from, inner_to);
    TRY(marked == -EOPNOTSUPP ? 0 : marked);
    return copy_attributes(to, name, &source, &options);
}

// NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep
static int transfer_names(const struct transfer *transfer, int from, int to, bool may_be_removed,
                          unsigned depth) {
    AUTO(strings_free) struct strings names = {0};
    TRY(depth > MAX_DEPTH ? -ENAMETOOLONG : directory_list(from, &names) ?: directory_list(to, &names));
    strings_sort(&names);
    FOR_EACH(name, &names) {
        bool is_own = streq(*name, DRAFT) || (!depth && (streq(*name, STAMP) || ends_with(*name, ".work")));
        if (!is_own && (name == names.items || !streq(*name, name[-1])))
            TRY(transfer_name(transfer, from, to, *name, may_be_removed, depth));
    }
    return 0;
}

int copy_cache_main(struct helper_job *job, struct error *error) {
    struct transfer transfer = {0};
    code_transfer(&(struct codec){.in = &job->input}, &transfer);
    TRY(reader_finish(&job->input));
    CHECK(transfer_names(&transfer, transfer.from, transfer.to, false, 0), error, "cannot copy its files");
    return 0;
}

/* Waits for the clock of change times to tick, so that all which has been copied is older. */
static int renew_stamp(int copy) {
    AUTO_CLOSE int stamp = open_beneath(copy, STAMP, O_WRONLY | O_CREAT);
    struct stat first, now;
    TRY(stamp < 0 ? stamp : sys(futimens(stamp, NULL)) ?: sys(fstat(stamp, &first)));
    for (;; usleep(500)) {
        TRY(sys(futimens(stamp, NULL)) ?: sys(fstat(stamp, &now)));
        if (!same_time(now.st_ctim, first.st_ctim))
            return 0;
    }
}

static int transfer_locked(struct run *run, bool is_back, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(codec_free) struct codec codec = {&input};
    int cache = run->request.job->cache, copy = run->group.cache;
    struct stat stamp;
    CHECK(look(copy, STAMP, &stamp), error, "cannot look at %s", run->group.cache_path);
    code_transfer(&codec, &(struct transfer){is_back ? cache : copy, is_back ? copy : cache, is_back,
                                             status_time(stamp.st_ctim), run->group.identity});
    TRY(helper_call(&(struct helper_request){"copy-cache", &input, codec.fds.items, codec.fds.count}, NULL,
                    error));
    CHECK(is_back ? 0 : renew_stamp(copy), error, "cannot write in %s", run->group.cache_path);
    return 0;
}

static int transfer(struct run *run, bool is_back, struct error *error) {
    int copies = run->request.job->copies;
    CHECK(sys(flock(copies, is_back ? LOCK_EX : LOCK_SH)), error, "cannot lock the cache");
    int result = transfer_locked(run, is_back, error);
    flock(copies, LOCK_UN);
    if (result < 0)
        error_prefix(error, "--cache %s", run->request.policy->cache);
    return result;
}

/* Another batch may remove one between our making and our locking it. */
static int take_free_copy(int copies) {
    for (unsigned number = 0;; number++) {
        struct short_text name = short_format("%u", number);
        if (mkdirat(copies, name.text, 0700) < 0 && errno != EEXIST)
            return last_error();
        int copy = lock_directory(copies, name.text);
        if (copy != -EAGAIN && copy != -ENOENT)
            return copy;
    }
}

int job_copy_cache(struct run *run, struct error *error) {
    struct job_setup *job = run->request.job;
    struct sandbox_group *group = &run->group;
    AUTO_FREE char *path = place_cache(run->request.places, COPIES);
    TRY(group_use_cache(group, run->request.places, run->layout.roots.items[0], run->request.policy->cache,
                        LOCK_SH, error));
    AUTO_FREE char *original = TAKE(group->cache_path);
    job->shares_cache = true;
    job->cache = group->cache;
    job->copies = -EBADF;
    AUTO_CLOSE int base = private_directory_open(path, error);
    TRY(base);
    job->copies = open_or_make_directory(base, path_last_name(original), 0700);
    AUTO_CLOSE int copy = job->copies < 0 ? job->copies : take_free_copy(job->copies);
    CHECK(copy < 0 ? copy
                   : identity_give(&group->identity, copy)
                         ?: read_link(AT_FDCWD, fd_path(copy).text, &group->cache_path),
          error, "cannot make a copy of the cache in %s", path);
    group->cache = fd_take(&copy);
    return transfer(run, false, error);
}

int job_save_cache(struct run *run, struct error *error) {
    bool is_whole = run->result.outcome < OUTCOME_TIMEOUT && !run->command.interrupted;
    return run->group.cache_path && is_whole ? transfer(run, true, error) : 0;
}

void job_remove_cache_copies(const struct places *places) {
    AUTO(strings_free) struct strings caches = {0};
    AUTO_FREE char *path = place_cache(places, COPIES);
    AUTO_CLOSE int base =
        access(path, F_OK) == 0 ? private_directory_open(path, &(struct error){0}) : -ENOENT;
    BEST_EFFORT(base < 0 ? base : directory_list(base, &caches));
    FOR_EACH(cache, &caches) {
        AUTO(strings_free) struct strings names = {0};
        AUTO_CLOSE int copies = open_beneath(base, *cache, O_PATH | O_DIRECTORY);
        BEST_EFFORT(copies < 0 ? copies : directory_list(copies, &names));
        FOR_EACH(name, &names) {
            AUTO_CLOSE int lock = lock_directory(copies, *name);
            BEST_EFFORT(lock < 0 ? lock : tree_remove(copies, *name));
        }
    }
}
