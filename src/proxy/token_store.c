#include "proxy/token_store.h"

#include <openssl/ssl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "proxy/message.h"
#include "proxy/token_locks.h"

#define LOCK_PATIENCE (25 * SECOND)
#define SERVER_PATIENCE (120 * SECOND)
#define MAX_ORDER (2 * MIB)
/* Programs refresh a token that has less than five minutes left, so they would only ask again. */
#define FRESH_FOR 330
/* Room for the new tokens, which is claimed before the old one is spent. */
#define SPARE (64 * KIB)

void code_token_setup(struct codec *codec, struct token_setup *setup) {
    code_buffer(codec, &setup->roots);
    CODE_EACH(codec, place, &setup->places) {
        code_text(codec, &place->path);
        code_text(codec, &place->locks);
        code_text(codec, &place->drafts);
        code_text(codec, &place->detail);
    }
}

void code_token_request(struct codec *codec, struct token_request *request) {
    CODE_BYTES(codec, request->host);
    CODE(codec, request->port);
    code_buffer(codec, &request->head);
    code_buffer(codec, &request->body);
    CODE(codec, request->is_refresh);
    CODE(codec, request->is_form);
    CODE(codec, request->place);
    code_text(codec, &request->token);
}

void code_token_response(struct codec *codec, struct token_response *response) {
    CODE(codec, response->status);
    code_string(codec, &response->failure);
    code_text(codec, &response->type);
    code_buffer(codec, &response->body);
    CODE(codec, response->has_grant);
    FOR_TABLE(token, response->grant.tokens)
        code_text(codec, token);
    code_text(codec, &response->grant.scope);
    CODE_AS(codec, response->grant.lifetime, uint32_t);
    CODE(codec, response->was_not_sent);
}

void token_response_free(struct token_response *response) {
    free(response->failure);
    free(response->type);
    buffer_free(&response->body);
    token_grant_free(&response->grant);
}

static uint64_t stamp_of(const struct stat *status) {
    int64_t marks[] = {(int64_t)status->st_ino, status->st_size, status_time(status->st_ctim)};
    return hash_bytes(HASH_START, (const char *)marks, sizeof marks) | 1;
}

static int read_once(const char *path, struct jsonc *file, uint64_t *stamp) {
    AUTO_CLOSE int fd = open_canonical(path, O_RDONLY | O_NONBLOCK);
    struct stat status;
    jsonc_free(file);
    *file = (struct jsonc){0};
    TRY(fd < 0 ? fd : sys(fstat(fd, &status)));
    *stamp = stamp_of(&status);
    TRY(read_all(fd, &file->text, LOGIN_FILE_MAX));
    return jsonc_parse(file, &(struct error){0}) < 0 || !file->root ? -EBADMSG : 0;
}

int token_store_read(const char *path, struct jsonc *file, uint64_t *stamp, struct error *error) {
    int result = read_once(path, file, stamp);
    /* Some programs write the file in place. */
    for (int tries = 0; result == -EBADMSG && tries < 10; tries++) {
        poll(NULL, 0, 20);
        result = read_once(path, file, stamp);
    }
    if (result == -EBADMSG)
        return refuse(error, "%s is not a JSON object with each name once; log in again to mend it", path);
    CHECK(result, error, "cannot read %s", path);
    return 0;
}

struct worker {
    struct token_setup *setup;
    struct token_request request;
    struct token_response response;
    struct token_locks locks;
    int server, reply;
    int drafts, draft;
    struct short_text draft_name;
};

static int ask_server(struct worker *worker, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    AUTO(helper_stop) struct helper helper = {0};
    code_buffer(&(struct codec){&input}, &worker->setup->roots);
    code_token_request(&(struct codec){&input}, &worker->request);
    TRY(helper_start(&helper,
                     &(struct helper_request){TOKEN_REQUEST_ROLE, &input, &worker->server, 1, 5 * SECOND,
                                              .keeps_signal_mask = true},
                     error));
    for (int64_t end = clock_now() + SERVER_PATIENCE;
         fd_wait_readable(helper.socket, clock_now() + SECOND) < 0;) {
        if (clock_now() > end)
            return refuse(error, "the server has not answered");
        token_locks_renew(&worker->locks);
    }
    TRY(helper_finish(&helper, receive_into_buffer, &answer, error));
    struct reader in = reader_of(answer.data, answer.size);
    code_token_response(&(struct codec){.in = &in}, &worker->response);
    CHECK(reader_finish(&in), error, "cannot read the server's answer");
    return 0;
}

/* All that could keep the new tokens from being stored is tried while the old one is still good. */
static int open_draft(struct worker *worker, const struct token_place *place, int directory) {
    struct stat status;
    TRY(sys(faccessat(directory, ".", W_OK, 0)));
    TRY(sys(fstatat(directory, path_last_name(place->path), &status, AT_SYMLINK_NOFOLLOW)));
    /* Nothing can be renamed over a file that is mounted by itself, as into a container. */
    AUTO_CLOSE int file = open_canonical(place->path, O_PATH);
    TRY(same_mount(directory, file) ? 0 : -EBUSY);
    TRY(worker->drafts = open_canonical(place->drafts, O_PATH | O_DIRECTORY));
    TRY(same_mount(directory, worker->drafts) ? 0 : -EXDEV);
    worker->draft_name = short_format(".login-%jx", (uintmax_t)hash_text(place->path));
    unlinkat(worker->drafts, worker->draft_name.text, 0);
    TRY(worker->draft = open_beneath(worker->drafts, worker->draft_name.text, O_WRONLY | O_CREAT | O_EXCL));
    /* For root, in another user's home. */
    BEST_EFFORT(fchown(worker->draft, status.st_uid, status.st_gid));
    TRY(sys(fchmod(worker->draft, status.st_mode & 0777)));
    return -posix_fallocate(worker->draft, 0, (off_t)(status.st_size + SPARE));
}

static int replace(const struct worker *worker, const char *path, int directory, const struct buffer *text) {
    TRY(buffer_status(text) ?: write_all(worker->draft, text->data, text->size));
    TRY(sys(ftruncate(worker->draft, (off_t)text->size)));
    TRY(sys(fsync(worker->draft)));
    TRY(sys(renameat(worker->drafts, worker->draft_name.text, directory, path_last_name(path))));
    return sys(fsync(directory));
}

/* The file is read again, since its program may have changed other fields without a lock. */
static int store(struct worker *worker, const struct token_place *place, const struct login_terms *terms,
                 int directory, struct jsonc *before, struct error *error) {
    AUTO(jsonc_free) struct jsonc now = {0};
    struct token_entry entry;
    int result = token_store_read(place->path, &now, &(uint64_t){0}, error);
    /* A logout or a new login that has come meanwhile stands. */
    if (result == -ENOENT ||
        (result == 0 && (token_entry_find(now.root, terms->entry, &entry) < 0 ||
                         !streq(token_entry_get(&entry, TOKEN_REFRESH), worker->request.token)))) {
        worker->response.was_not_sent = true;
        return 0;
    }
    struct jsonc *file = result == 0 ? &now : before;
    CHECK(token_file_update(file, terms->entry, &worker->response.grant)
              ?: replace(worker, place->path, directory, &file->text),
          error, "cannot store the new tokens in %s", place->path);
    return 0;
}

static bool is_placeholder_of(const char *given, const char *token) {
    AUTO_FREE char *unmarked = token_placeholder((struct token_mark){"\n"}, TOKEN_REFRESH, token);
    AUTO_FREE char *version = xstrndup(strchr(unmarked, '\n') + 1, TOKEN_VERSION_SIZE);
    return strstr(given, version);
}

static int refresh(struct worker *worker, const struct token_place *place, struct error *error) {
    AUTO(login_terms_free) struct login_terms terms = {0};
    AUTO(jsonc_free) struct jsonc file = {0};
    struct token_request *request = &worker->request;
    struct token_entry entry;
    TRY(login_terms_parse(place->detail, &terms, error));
    TRY(login_endpoint(terms.refresh ?: "", &request->host, &request->port) ? 0 : -EPERM);
    AUTO_FREE char *above = xstrdup(place->path);
    path_to_parent(above);
    AUTO_CLOSE int directory = open_canonical(above, O_RDONLY | O_DIRECTORY);
    int locks = open_canonical(place->locks, O_PATH | O_DIRECTORY);
    CHECK(MIN(directory, locks), error, "cannot open the directory of %s", place->path);
    CHECK(token_locks_take(&worker->locks, directory, locks, &terms, clock_now() + LOCK_PATIENCE), error,
          "cannot take the locks of %s", place->path);
    TRY(token_store_read(place->path, &file, &(uint64_t){0}, error));
    if (token_entry_find(file.root, terms.entry, &entry) < 0 || !*token_entry_get(&entry, TOKEN_REFRESH))
        return refuse(error, "%s has no refresh token any more; log in again outside the sandbox",
                      place->path);
    const char *current = token_entry_get(&entry, TOKEN_REFRESH);
    if (!is_placeholder_of(request->token, current) && token_entry_lifetime(&entry) > FRESH_FOR) {
        worker->response = (struct token_response){200, .has_grant = true, .was_not_sent = true};
        return 0;
    }
    struct pollfd asker = {worker->reply};
    CHECK(poll(&asker, 1, 0) > 0 ? -EPIPE : open_draft(worker, place, directory), error,
          "cannot replace %s, so its token was not refreshed", place->path);
    free(request->token);
    request->token = xstrdup(current);
    TRY(ask_server(worker, error));
    return worker->response.has_grant ? store(worker, place, &terms, directory, &file, error) : 0;
}

static void work(struct token_setup *setup, struct reader order, struct fds *fds) {
    struct worker worker = {setup, .server = fds->items[0], .reply = fds->items[1], .draft = -EBADF};
    struct error error = {"the order is malformed"};
    struct buffer reply = {0};
    sigset_t all;
    /* A shutdown or a service manager that ends the whole session waits a while before SIGKILL. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    signal(SIGCHLD, SIG_DFL);
    close(STDIN_FILENO);
    open_at(AT_FDCWD, "/dev/null", O_RDONLY);
    fcntl(worker.server, F_SETFL, 0);
    fcntl(worker.reply, F_SETFL, 0);
    code_token_request(&(struct codec){.in = &order}, &worker.request);
    int result = reader_finish(&order) < 0 || worker.request.place >= setup->places.count ? -EBADMSG
                 : worker.request.is_refresh
                     ? refresh(&worker, &setup->places.items[worker.request.place], &error)
                     : ask_server(&worker, &error);
    if (worker.draft >= 0)
        unlinkat(worker.drafts, worker.draft_name.text, 0);
    token_locks_release(&worker.locks);
    if (result < 0)
        worker.response = (struct token_response){.failure = error.text};
    code_token_response(&(struct codec){&reply}, &worker.response);
    _exit(write_all(worker.reply, reply.data, reply.size) < 0);
}

/* A file that has gone has an empty object for its text. One that cannot be read stays as it was. */
static int answer_read(const struct token_setup *setup, struct reader order, int socket) {
    AUTO(buffer_free) struct buffer answer = {0};
    AUTO(jsonc_free) struct jsonc file = {0};
    uint64_t index = read_u64(&order), known = read_u64(&order), stamp = 0;
    struct stat status;
    TRY(index < setup->places.count ? 0 : -EBADMSG);
    const char *path = setup->places.items[index].path;
    int result = stat(path, &status) == 0 && stamp_of(&status) == known
                     ? -EALREADY
                     : token_store_read(path, &file, &stamp, &(struct error){0});
    buffer_put_u64(&answer, result == 0 ? stamp : result == -ENOENT ? 0 : known);
    buffer_add_text(&answer, result == 0 ? buffer_text(&file.plain) : "{}");
    return message_send(socket, &answer);
}

int token_helper_prepare(struct helper_job *job, struct error *error) {
    CHECK(sys(prctl(PR_SET_DUMPABLE, 0)), error, "a helper for logins cannot hide its memory");
    OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_LOAD_SSL_STRINGS, NULL);
    return 0;
}

int token_store_main(struct helper_job *job, struct error *error) {
    static struct token_setup setup;
    code_token_setup(&(struct codec){.in = &job->input}, &setup);
    TRY(reader_finish(&job->input));
    /* Nobody waits for a worker. */
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        AUTO(buffer_free) struct buffer order = {0};
        AUTO(fds_close) struct fds fds = {0};
        uint8_t type;
        if (socket_receive(job->socket, &type, 1, &fds) != 1)
            return 0;
        TRY(message_receive(job->socket, &order, MAX_ORDER, 0));
        if (type == TOKEN_ORDER_READ)
            TRY(answer_read(&setup, reader_of(order.data, order.size), job->socket));
        /* The child of a fork has no parent-death signal. */
        else if (fds.count == 2 && fork() == 0)
            work(&setup, reader_of(order.data, order.size), &fds);
    }
}
