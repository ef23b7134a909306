#include "proxy/git_session.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "net/git_wire.h"
#include "proxy/git.h"
#include "proxy/git_runner.h"
#include "proxy/stream.h"

#define MAX_SESSIONS 64
/* For the first word of either side. A key may be waiting for a touch. */
#define PATIENCE (60 * SECOND)
#define TURNS 16
#define MAX_ERRORS (64 * KIB)
#define STATUS_REFUSED 1

enum word {
    WORD_KIND,
    WORD_PROTOCOL,
    WORD_DESTINATION,
    WORD_PORT,
    WORD_COMMAND,
    WORD_COUNT
};

struct session {
    struct origin origin;
    enum {
        READING_WORDS,
        READING_OBJECT,   /* that is to be signed */
        ASKING_FOR_HEAD,  /* the job is our own, and the command gets only its errors */
        READING_COMMANDS, /* of a push, while the server's refs pass */
        PASSING,
        DISCARDING, /* the rest of a refused push, after which git reads our report */
        ENDING
    } phase;
    struct stream client, server;
    struct watch errors, status, timeout;
    struct buffer held;
    struct buffer complaint;       /* the start of the job's errors */
    struct repository *repository; /* NULL for signing */
    struct git_push push;
    bool has_job, has_heard, has_exited;
    uint8_t exit_status;
};

static void stop_job(struct session *session) {
    if (!session->has_job)
        return;
    stream_close(&session->server);
    session->server = (struct stream){.watch = session->server.watch};
    fd_close(&session->errors.fd);
    fd_close(&session->status.fd);
    session->server.watch.events = session->errors.events = session->status.events = 0;
    session->has_job = false;
    session->origin.proxy->git->sessions--;
}

static void destroy(struct session *session) {
    struct watch *watches[] = {&session->client.watch, &session->server.watch, &session->errors,
                               &session->status, &session->timeout};
    stop_job(session);
    FOR_TABLE(watch, watches)
        loop_remove(&session->origin.proxy->loop, *watch);
    stream_close(&session->client);
    fd_close(&session->origin.notes);
    buffer_free(&session->held);
    buffer_free(&session->complaint);
    git_push_free(&session->push);
    free(session);
}

static void send_frame(struct session *session, enum git_frame type, const void *data, size_t size) {
    AUTO(buffer_free) struct buffer head = {0};
    buffer_put_u8(&head, type);
    buffer_put_u32(&head, size);
    stream_send_buffer(&session->client, &head);
    stream_send(&session->client, data, size);
}

static void finish(struct session *session, uint8_t status) {
    stop_job(session);
    send_frame(session, GIT_FRAME_EXIT, &status, sizeof status);
    stream_end(&session->client, true);
    session->phase = ENDING;
    session->timeout.deadline = 0;
}

/* With a hint it is a refusal, and without one a failure. */
PRINTF(3, 4) static void give_up(struct session *session, const char *hint, const char *format, ...) {
    AUTO(buffer_free) struct buffer line = {0};
    char why[2 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why, sizeof why, format, arguments);
    va_end(arguments);
    note_event(&session->origin, hint, hint, "%s", why);
    buffer_addf(&line, "specjail: %s", hint ? "refused: " : "");
    text_add_safe(&line, why);
    buffer_addf(&line, "%s%s\n", hint ? "; " : "", hint ?: "");
    send_frame(session, GIT_FRAME_ERRORS, line.data, line.size);
    finish(session, STATUS_REFUSED);
}

static bool start_job(struct session *session, uint32_t command) {
    struct git *git = session->origin.proxy->git;
    struct git_job job;
    if (git->sessions == MAX_SESSIONS || git_runner_start(&git->runner, command, &job) < 0) {
        give_up(session, NULL, "cannot run git's program outside; at most %d can run at once", MAX_SESSIONS);
        return false;
    }
    git->sessions++;
    session->server.watch.fd = job.data;
    session->errors.fd = job.errors;
    session->status.fd = job.status;
    session->has_job = true;
    session->has_heard = session->has_exited = false;
    session->timeout.deadline = clock_now() + PATIENCE;
    return true;
}

static void start_push(struct session *session) {
    stop_job(session);
    buffer_free(&session->held);
    session->phase = READING_COMMANDS;
    start_job(session, session->repository->commands + GIT_RECEIVE);
}

/* Over SSH git-lfs asks for a token, which would then be inside. It is sent to HTTPS, where none is needed.
 */
static void serve_lfs(struct session *session, const struct git_url *given, bool uploads) {
    const char *path = given->path + (*given->path == '/');
    AUTO_FREE char *text = xasprintf("https://%s/%.*s.git", given->host, (int)git_path_stem(path), path);
    AUTO_FREE char *answer = xasprintf("{\"href\": \"%s/info/lfs\"}\n", text);
    AUTO_FREE char *hint = git_hint(uploads, text, NULL);
    struct git_url url;
    bool is_valid = git_url_parse(text, &url, &(struct error){0}) == 0;
    const struct repository *repository = is_valid ? git_find(session->origin.proxy->git, &url) : NULL;
    if (!repository || (uploads && !repository->globs.count)) {
        give_up(session, is_valid ? hint : "no option allows that",
                "git-lfs for %s on %s needs a grant for HTTPS", given->path, given->host);
        return;
    }
    send_frame(session, GIT_FRAME_OUTPUT, answer, strlen(answer));
    finish(session, 0);
}

/* The URL for which git would give these words, as a new string. */
static char *url_for(const char *const *words, const char *path) {
    if (!*words[WORD_PORT])
        return xasprintf("%s:%s", words[WORD_DESTINATION], path);
    return xasprintf("ssh://%s:%s%s%s", words[WORD_DESTINATION], words[WORD_PORT], *path == '/' ? "" : "/",
                     path);
}

/* The words only choose among the runner's commands. None of them gets there. */
static void serve_ssh(struct session *session, const char *const *words) {
    AUTO_FREE char *copy = xstrdup(words[WORD_COMMAND]);
    char *rest = copy, *program = strsep(&rest, " ");
    rest += rest && *rest == '\'';
    AUTO_FREE char *text = url_for(words, strsep(&rest, "' ") ?: "");
    bool pushes = streq(program, "git-receive-pack"), is_lfs = streq(program, "git-lfs-authenticate");
    struct git_url url;
    /* git-lfs tries this first, and does without. */
    if (streq(program, "git-lfs-transfer")) {
        finish(session, STATUS_REFUSED);
        return;
    }
    if ((!pushes && !is_lfs && !streq(program, "git-upload-pack")) ||
        git_url_parse(text, &url, &(struct error){0}) < 0) {
        give_up(session, "no option allows that", "SSH serves only git's fetch and push, with a plain URL");
        return;
    }
    struct repository *repository = session->repository = git_find(session->origin.proxy->git, &url);
    AUTO_FREE char *hint = git_hint(pushes, text, NULL);
    if (is_lfs) {
        serve_lfs(session, &url, rest && strstr(rest, "upload"));
    } else if (!repository || (pushes && !repository->globs.count)) {
        give_up(session, hint, "%s %s: no grant allows it", pushes ? "a push to" : "a fetch from", text);
    } else if (pushes && !git_needs_head(repository)) {
        start_push(session);
    } else {
        bool is_v2 = !pushes && streq(words[WORD_PROTOCOL], "version=2");
        session->phase = pushes ? ASKING_FOR_HEAD : PASSING;
        start_job(session, repository->commands + (is_v2 ? GIT_UPLOAD_V2 : GIT_UPLOAD));
    }
}

/* Takes no more than the words. */
static void read_words(struct session *session, struct reader *in) {
    struct buffer *held = &session->held;
    buffer_add(held, read_bytes(in, 1), 1);
    struct reader all = reader_of(held->data, held->size);
    uint32_t size = read_u32(&all);
    if (all.failed || (all.left < size && size <= GIT_MAX_WORDS))
        return;
    AUTO(buffer_free) struct buffer given = *held;
    const char *words[WORD_COUNT] = {""};
    size_t count = 0;
    *held = (struct buffer){0};
    while (all.left && count < WORD_COUNT)
        words[count++] = read_bytes(&all, strnlen(all.data, all.left - 1) + 1);
    if (count == WORD_COUNT && streq(words[WORD_KIND], "ssh"))
        serve_ssh(session, words);
    else if (!streq(words[WORD_KIND], "sign"))
        give_up(session, "no option allows that", "only git can use " GIT_SERVICE_HOST);
    else if (!session->origin.proxy->git->identity)
        give_up(session, "allow it with --git-sign", "git cannot sign without a grant");
    else
        session->phase = READING_OBJECT;
}

static void sign(struct session *session) {
    const struct git *git = session->origin.proxy->git;
    const char *problem = git_check_signable(&session->held, git->identity);
    if (problem) {
        give_up(session, "no option allows that", "git cannot sign this as %s: %s", git->identity, problem);
    } else if (start_job(session, git->signer)) {
        session->phase = PASSING;
        stream_send_buffer(&session->server, &session->held);
    }
}

static void read_commands(struct session *session) {
    AUTO(buffer_free) struct buffer report = {0};
    struct git_push *push = &session->push;
    if (git_push_read(push, reader_of(session->held.data, session->held.size)) == -EAGAIN)
        return;
    if (git_judge_push(&session->origin, session->repository, push)) {
        /* After a flush alone there is no pack. */
        stream_send(&session->server, session->held.data, push->count ? session->held.size : push->size);
        if (!push->count)
            stream_end(&session->server, true);
        session->phase = PASSING;
        return;
    }
    stop_job(session);
    if (!push->wants_report) {
        AUTO_FREE char *line =
            xasprintf("specjail: refused: %s\n", push->problem ?: "no grant allows this push");
        send_frame(session, GIT_FRAME_ERRORS, line, strlen(line));
        finish(session, STATUS_REFUSED);
        return;
    }
    git_push_add_refusal(push, &report);
    send_frame(session, GIT_FRAME_OUTPUT, report.data, report.size);
    session->phase = DISCARDING;
}

static void take_from_client(struct session *session, struct reader *in) {
    size_t size = in->left;
    if (session->phase == READING_WORDS) {
        while (in->left && session->phase == READING_WORDS)
            read_words(session, in);
        return;
    }
    const char *data = read_bytes(in, size);
    if (session->phase == PASSING)
        stream_send(&session->server, data, size);
    else if (session->phase == READING_OBJECT || session->phase == READING_COMMANDS)
        buffer_add(&session->held, data, size);
    if (session->phase == READING_COMMANDS)
        read_commands(session);
    else if (session->phase == READING_OBJECT && session->held.size > GIT_MAX_SIGNED)
        give_up(session, "no option allows that", "git cannot sign more than 1 MiB");
}

/* These three return whether they have done anything. */
static bool step_upward(struct session *session) {
    if (session->phase == ASKING_FOR_HEAD || (session->has_job && stream_is_behind(&session->server)))
        return false;
    if (stream_fill(&session->client)) {
        take_from_client(session, &session->client.in);
        return true;
    }
    if (session->client.input == STREAM_OPEN || session->phase == ENDING || session->server.is_ending)
        return false;
    if (session->phase == READING_OBJECT && session->client.input == STREAM_ENDED)
        sign(session);
    else if (session->has_job)
        stream_end(&session->server, true);
    else
        finish(session, session->phase == DISCARDING ? 0 : STATUS_REFUSED);
    return true;
}

static bool step_downward(struct session *session) {
    if (!session->has_job || stream_is_behind(&session->client) || !stream_fill(&session->server))
        return false;
    struct reader piece = session->server.in;
    read_bytes(&session->server.in, piece.left);
    session->has_heard = true;
    session->timeout.deadline = 0;
    if (session->phase == ASKING_FOR_HEAD) {
        buffer_add(&session->held, piece.data, piece.left);
        if (git_learn_head(session->repository, &session->held, false))
            start_push(session);
        return true;
    }
    if (session->push.count)
        git_follow_push(&session->origin, session->repository, &session->push, piece);
    send_frame(session, GIT_FRAME_OUTPUT, piece.data, piece.left);
    return true;
}

static bool pass_errors(struct session *session) {
    char text[4 * KIB];
    if (!session->has_job || stream_is_behind(&session->client))
        return false;
    int size = sys(read(session->errors.fd, text, sizeof text));
    session->errors.events = size == -EAGAIN ? POLLIN : 0;
    if (size <= 0)
        return false;
    if (session->complaint.size < MAX_ERRORS)
        buffer_add(&session->complaint, text, size);
    send_frame(session, GIT_FRAME_ERRORS, text, size);
    return true;
}

/* git hides what a signing program says. */
static void explain_failure(struct session *session) {
    const char *said = buffer_text(&session->complaint);
    if (!session->repository)
        note_event(&session->origin, false, NULL,
                   "git cannot sign outside, where nothing may ask for a passphrase; unlock your key in its "
                   "agent: %.300s",
                   said);
    else if (text_has_any(said, "Permission denied|Host key verification failed"))
        note_event(
            &session->origin, false, NULL,
            "your ssh cannot log in without asking; add your key with ssh-add, and try this outside the "
            "sandbox: git ls-remote %s",
            session->repository->text);
}

/* Due when nothing is left to read. A master that ssh leaves behind may keep the streams open, so their end
 * is not awaited. After the status they are read once more, for what came just before it. */
static bool end_job(struct session *session) {
    if (!session->has_job || stream_is_behind(&session->client))
        return false;
    if (!session->has_exited) {
        session->exit_status = STATUS_REFUSED;
        session->has_exited = sys(read(session->status.fd, &session->exit_status, 1)) != -EAGAIN;
        session->status.events = session->has_exited ? 0 : POLLIN;
        return session->has_exited;
    }
    if (session->exit_status && !session->has_heard)
        explain_failure(session);
    finish(session, session->exit_status);
    return true;
}

/* Returns whether that has made room for a side that was waiting for it. */
static bool flush(struct stream *stream) {
    bool was_behind = stream_is_behind(stream);
    stream_flush(stream);
    return was_behind && !stream_is_behind(stream);
}

static void pump(void *owner) {
    struct session *session = owner;
    struct stream *client = &session->client;
    bool goes_on = true;
    for (int turn = 0; goes_on && turn < TURNS; turn++) {
        client->watch.events = session->server.watch.events = session->errors.events =
            session->status.events = 0;
        goes_on =
            ((int)step_upward(session) | step_downward(session) | pass_errors(session)) || end_job(session);
        goes_on |= session->has_job && flush(&session->server);
        goes_on |= flush(client);
    }
    client->watch.deadline = goes_on ? clock_now() : 0;
    if (session->phase == ENDING && stream_is_flushed(client) && !session->timeout.deadline)
        session->timeout.deadline = clock_now() + PATIENCE;
    if (session->phase == ENDING ? stream_is_flushed(client) && client->input != STREAM_OPEN
                                 : client->is_broken)
        destroy(session);
}

static void time_out(void *owner) {
    struct session *session = owner;
    if (session->phase == ENDING) {
        destroy(session);
        return;
    }
    give_up(session, NULL, "%s has not answered within a minute",
            !session->has_job     ? "git"
            : session->repository ? session->repository->text
                                  : "your signing program");
    pump(session);
}

void git_session_start(const struct origin *origin, int client) {
    struct session *session = xcalloc(1, sizeof *session);
    struct watch *watches[] = {&session->client.watch, &session->server.watch, &session->errors,
                               &session->status, &session->timeout};
    session->origin = *origin;
    FOR_TABLE(watch, watches) {
        **watch = (struct watch){-EBADF, .ready = pump, .owner = session};
        loop_add(&origin->proxy->loop, *watch);
    }
    session->client.watch.fd = client;
    session->timeout.ready = time_out;
    session->timeout.deadline = clock_now() + PATIENCE;
    if (origin->proxy->git)
        pump(session);
    else
        destroy(session);
}
