/* `upload` and `download`. A command works at the sandbox's end of a pipe and a confined helper at the
 * host's, so the server sees none of the bytes. A download gets its name only once it is whole. */
#include <stdio.h>
#include <sys/statvfs.h>

#include "base/path.h"
#include "base/tree.h"
#include "policy/tables.h"
#include "serve/copy_helper.h"
#include "serve/server.h"

/* For the helper, once the command has ended. Another process may hold the pipe open. */
#define LAST_WAIT (60 * SECOND)

struct copy {
    struct job *job;
    char *local;   /* canonical */
    mode_t mode;   /* of what was there before a download, or 0 */
    char *staging; /* the directory that a download goes to first */
    struct copy_request request;
    struct strings masked, unmasked; /* for an upload: the sandbox's */
    struct helper helper;
    struct watch ending;
    bool command_has_ended;
    int result; /* the helper's */
    struct error error;
    struct strings skipped;
};

void copy_stop(struct copy *copy) {
    if (copy && copy->helper.role)
        copy->ending.deadline = clock_now();
}

void copy_free(struct copy *copy) {
    if (!copy)
        return;
    loop_remove(&copy->job->server->io.loop, &copy->ending);
    helper_stop(&copy->helper);
    fd_close(&copy->request.host);
    if (copy->staging) {
        AUTO_CLOSE int parent = open_parent_of(copy->staging);
        BEST_EFFORT(tree_remove(parent, path_last_name(copy->staging)));
    }
    strings_free(&copy->skipped);
    strings_free(&copy->masked);
    strings_free(&copy->unmasked);
    free(copy->staging);
    free(copy->local);
    free(copy);
}

/* The directory stays the one that it is, since the caller may be in it. */
static int move_contents(int staging, const char *local) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int from = open_beneath(staging, DOWNLOADED, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int to = open_canonical(local, O_PATH | O_DIRECTORY);
    TRY(MIN(from, to));
    TRY(directory_list(from, &names));
    FOR_EACH(name, &names)
        TRY(sys(renameat2(from, *name, to, *name, RENAME_NOREPLACE)));
    return 0;
}

static int put_in_place(const struct copy *copy) {
    int staging = copy->request.host;
    bool is_tree = is_directory(staging, DOWNLOADED);
    struct stat old;
    if (is_tree && S_ISDIR(copy->mode))
        return move_contents(staging, copy->local);
    const char *path = copy->job->path, *slash = strrchr(path, '/');
    AUTO_FREE char *place =
        S_ISDIR(copy->mode) ? path_join(copy->local, slash ? slash + 1 : path) : xstrdup(copy->local);
    /* A private file stays so. */
    if (!is_tree && lstat(place, &old) == 0 && S_ISREG(old.st_mode))
        TRY(sys(fchmodat(staging, DOWNLOADED, old.st_mode & 0777, 0)));
    return sys(renameat(staging, DOWNLOADED, AT_FDCWD, place));
}

static int find_outcome(const struct copy *copy, struct error *error) {
    const struct job *job = copy->job;
    AUTO(buffer_free) struct buffer nothing = {0};
    if (!copy->result || copy->result == -EPIPE)
        TRY(transfer_outcome(&job->command, &job->transfer, &nothing, error));
    if (copy->result < 0) {
        *error = copy->error;
        error_prefix(error, "cannot %s %s", copy->staging ? "download to" : "upload", copy->local);
        return copy->result;
    }
    CHECK(copy->staging ? put_in_place(copy) : 0, error, "cannot download to %s", copy->local);
    return 0;
}

static void finish_if_complete(struct copy *copy) {
    struct job *job = copy->job;
    struct error error;
    if (!copy->command_has_ended || copy->helper.role || job_ends_badly(job, &job->command.call))
        return;
    int result = find_outcome(copy, &error);
    if (result < 0)
        job_fail_on_file(job, result, error);
    else
        job_answer(job, json_pack("{so}", "skipped", json_texts(&copy->skipped)));
}

static int hear_helper(struct copy *copy) {
    AUTO(buffer_free) struct buffer answer = {0};
    if (!copy->ending.revents) {
        helper_stop(&copy->helper);
        return fail(&copy->error, -EPIPE, "a process in the sandbox keeps the copy from ending");
    }
    TRY(helper_finish(&copy->helper, receive_into_buffer, &answer, &copy->error));
    struct reader in = reader_of(answer.data, answer.size);
    read_strings(&in, &copy->skipped);
    CHECK(reader_finish(&in), &copy->error, "cannot read the helper's answer");
    return 0;
}

static void helper_ended(void *owner) {
    struct copy *copy = owner;
    copy->result = hear_helper(copy);
    copy->ending = (struct watch){0};
    if (copy->result < 0 && copy->result != -EPIPE)
        captured_kill(&copy->job->command);
    finish_if_complete(copy);
}

static void command_ended(void *owner) {
    struct copy *copy = ((struct job *)owner)->copy;
    copy->command_has_ended = true;
    if (copy->helper.role && !copy->ending.deadline)
        copy->ending.deadline = clock_now() + LAST_WAIT;
    finish_if_complete(copy);
}

static void command_started(void *owner) {
    struct job *job = owner;
    struct copy *copy = job->copy;
    AUTO(buffer_free) struct buffer input = {0};
    AUTO_CLOSE int pipe =
        client_take_stream(&job->command.call, copy->staging ? STDOUT_FILENO : STDIN_FILENO);
    int fds[] = {copy->request.host, copy->request.pipe = pipe};
    if (job->cancelled)
        return;
    buffer_add(&input, &copy->request, sizeof copy->request);
    buffer_put_string(&input, copy->local);
    buffer_put_strings(&input, &copy->masked);
    buffer_put_strings(&input, &copy->unmasked);
    copy->result = helper_start(
        &copy->helper,
        &(struct helper_request){copy->staging ? "download" : "upload", &input, fds, COUNT(fds), LAST_WAIT},
        &copy->error);
    if (copy->result < 0) {
        captured_kill(&job->command);
        return;
    }
    copy->ending = (struct watch){copy->helper.socket, POLLIN, .ready = helper_ended, .owner = copy};
    loop_add(&job->server->io.loop, &copy->ending);
}

/* A failure on the host is answered as one in the sandbox is. */
static int blame_file(struct job *job, int result) {
    if (result < 0) {
        job->request->failure = RPC_FILE;
        job->request->data = json_pack("{s:i}", "errno", -result);
    }
    return result;
}

static int prepare(struct job *job, char **given, struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    struct copy *copy = job->copy = xcalloc(1, sizeof *copy);
    *copy = (struct copy){job, .request.host = -EBADF};
    job->command.started = command_started;
    TRY(job_read_path(job, error));
    if (word_from_json(param_get(job->request->params, "local"), given) < 0 || **given != '/')
        return refuse(error, "'local' must be an absolute path");
    CHECK(blame_file(job, path_resolve(*given, &place)), error, "cannot use %s", *given);
    copy->local = TAKE(place.path);
    copy->mode = place.mode;
    if (copy->mode && !S_ISREG(copy->mode) && !S_ISDIR(copy->mode))
        return refuse(error, "%s is no regular file or directory", *given);
    return 0;
}

/* A sandbox needs no mask for a credential that is out of its view, and newer than itself. */
static void add_credentials(const struct places *places, struct copy *copy) {
    for (const char *const *pattern = credential_paths; *pattern; pattern++) {
        AUTO(resolved_free) struct resolved place = {0};
        AUTO_FREE char *path = place_expand(*pattern, places->home);
        if (path && path_resolve(path, &place) == 0 && !strings_contain(&copy->unmasked, place.path))
            strings_add(&copy->masked, place.path);
    }
}

static void masks_heard(void *owner) {
    struct job *job = owner;
    struct error error;
    if (job_ends_badly(job, &job->call))
        return;
    if (param_words(job->call.result, "masked", &job->copy->masked, &error) < 0 ||
        param_words(job->call.result, "unmasked", &job->copy->unmasked, &error) < 0) {
        job_fail(job, RPC_FAILED, error, NULL);
        return;
    }
    add_credentials(job->server->places, job->copy);
    job_transfer(job, command_ended);
}

int start_upload(struct job *job, struct error *error) {
    AUTO_FREE char *given = NULL;
    TRY(prepare(job, &given, error));
    struct copy *copy = job->copy;
    copy->request.host = open_canonical(copy->local, O_RDONLY | O_NONBLOCK);
    CHECK(blame_file(job, copy->request.host), error, "cannot upload %s", given);
    job->transfer.kind = S_ISDIR(copy->mode)    ? TRANSFER_PUT_TREE
                         : copy->mode & S_IXUSR ? TRANSFER_PUT_PROGRAM
                                                : TRANSFER_PUT_FILE;
    job->command.input_goes_on = true;
    if (S_ISDIR(copy->mode))
        return job_call(job, "masks", NULL, masks_heard);
    job->transfer.name = path_last_name(given);
    return job_transfer(job, command_ended);
}

static int make_staging(struct copy *copy) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_FREE char *parent = xstrdup(copy->local);
    struct statvfs disk;
    if (!S_ISDIR(copy->mode))
        path_to_parent(parent);
    AUTO_CLOSE int directory = open_canonical(parent, O_PATH | O_DIRECTORY);
    TRY(directory);
    TRY(sys(fstatvfs(directory, &disk)) ?: S_ISDIR(copy->mode) ? directory_list(directory, &names) : 0);
    copy->request.room = (uint64_t)disk.f_bavail * disk.f_frsize / 4 * 3;
    copy->request.names = disk.f_files ? disk.f_favail / 4 * 3 : UINT64_MAX;
    copy->request.refuses_tree = S_ISREG(copy->mode) || names.count;
    AUTO_FREE char *staging = path_join(parent, ".specjail-download-XXXXXX");
    if (!mkdtemp(staging))
        return last_error();
    copy->staging = TAKE(staging);
    return copy->request.host = open_canonical(copy->staging, O_RDONLY | O_DIRECTORY);
}

int start_download(struct job *job, struct error *error) {
    AUTO_FREE char *given = NULL;
    TRY(prepare(job, &given, error));
    /* A commit may have brought the link, and its target is then the sandbox's choice. */
    struct stat named;
    if (!S_ISDIR(job->copy->mode) && lstat(given, &named) == 0 && S_ISLNK(named.st_mode))
        return refuse(error, "%s is a link; remove it, or name its target", given);
    /* "results/" is no name for a file. */
    bool is_missing = given[strlen(given) - 1] == '/' && !job->copy->mode;
    CHECK(blame_file(job, is_missing ? -ENOENT : make_staging(job->copy)), error, "cannot download to %s",
          given);
    job->transfer.kind = TRANSFER_GET;
    return job_transfer(job, command_ended);
}
