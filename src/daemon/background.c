#include "daemon/background.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#include "api/control.h"
#include "base/process.h"
#include "daemon/fingerprint.h"
#include "daemon/sync.h"
#include "sandbox/audit.h"

#define PERIOD (2 * SECOND)
#define MAX_PERIOD (60 * SECOND)
/* The period is at least this many times what the last round has cost, if it landed something or not. */
#define BUSY_FACTOR 10
#define IDLE_FACTOR 300
#define REQUEST_PATIENCE (5 * SECOND)
#define STOP_GRACE (5 * SECOND)

bool background_may_stay(const struct policy *policy) {
    return policy->commit == COMMIT_ALWAYS && policy->workspace_mode != WORKSPACE_DIRECT;
}

static void kill_all(void *owner) {
    struct background *background = owner;
    sandbox_signal(&background->run->sandbox, NULL, SIGKILL);
}

static void stop(void *owner) {
    struct background *background = owner;
    background->client.events = background->signals.events = 0;
    if (background->is_stopping)
        return;
    background->is_stopping = true;
    background->kill_timer.deadline = clock_now() + STOP_GRACE;
    sandbox_signal(&background->run->sandbox, NULL, SIGTERM);
    sandbox_signal(&background->run->sandbox, NULL, SIGCONT);
}

static void answer(struct background *background, int socket, bool is_sync) {
    const struct run *run = background->run;
    bool tells = !is_sync || !background->is_told;
    AUTO_JSON json_t *fields =
        json_pack("{ss ss sb si so* so*}", "id", run->group.scratch.id, "conversation",
                  background->conversation, "left_behind", run->command.lingering > 0, "pid", (int)getpid(),
                  "ports", is_sync ? NULL : listening_ports(run->sandbox.jail.proc), "unsynced",
                  tells && *background->trouble.text ? json_text(background->trouble.text) : NULL);
    const struct question *question = questions_find_open(&run->sandbox.questions, NULL);
    if (question)
        json_set_text(fields, "waits_for", question->destination);
    json_object_update_missing(fields, background->description);
    AUTO_FREE char *text = json_dumps(fields, JSON_COMPACT);
    background->is_told |= is_sync;
    if (text)
        send(socket, text, strlen(text), MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void take_request(void *owner) {
    struct background *background = owner;
    AUTO_CLOSE int socket = sys(accept4(background->listener.fd, NULL, NULL, SOCK_CLOEXEC));
    char request[64] = "";
    if (socket < 0 || control_check_peer(socket) < 0 ||
        fd_wait_readable(socket, clock_now() + REQUEST_PATIENCE) < 0 ||
        recv(socket, request, sizeof request - 1, MSG_DONTWAIT) <= 0)
        return;
    if (*request == BACKGROUND_STOP) {
        fds_add(&background->stoppers, fd_take(&socket));
        stop(background);
    } else if (*request == BACKGROUND_SYNC) {
        fds_add(&background->waiting, fd_take(&socket));
        if (background->idle_timer.deadline && streq(request + 1, background->conversation))
            background->idle_timer.deadline = clock_now() + background->idle;
    } else {
        answer(background, socket, false);
    }
}

static void become_due(void *owner) {
    ((struct background *)owner)->is_due = true;
}

static int start_listening(struct background *background) {
    TRY(background->directory);
    struct sockaddr_un address = socket_address_in(background->directory, background->name);
    AUTO_CLOSE int fd = sys(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    TRY(fd);
    TRY(sys(bind(fd, (struct sockaddr *)&address, sizeof address)) ?: sys(listen(fd, SOMAXCONN)));
    return fd_take(&fd);
}

static void watch(struct background *background, struct watch *watch, int fd, void (*ready)(void *owner)) {
    *watch = (struct watch){fd, fd < 0 ? 0 : POLLIN, .ready = ready, .owner = background};
    loop_add(&background->run->loop, watch);
}

void background_begin(struct background *background) {
    struct run *run = background->run;
    pid_t client = background->client_pid;
    if (background->name)
        return;
    background->name = background_name(run->layout.roots.items[0], run->group.scratch.id);
    background->directory = state_section(run->request.state, BACKGROUND_SECTION);
    background->description = audit_describe(run, &run->result);
    json_object_del(background->description, "outcome");
    json_object_del(background->description, "exit_code");
    watch(background, &background->listener, start_listening(background), take_request);
    watch(background, &background->client, client ? (int)syscall(SYS_pidfd_open, client, 0) : -1, stop);
    watch(background, &background->signals, -1, stop);
    watch(background, &background->idle_timer, -1, stop);
    watch(background, &background->kill_timer, -1, kill_all);
    watch(background, &background->timer, -1, become_due);
    background->timer.deadline = clock_now() + PERIOD;
}

static void describe_trouble(const json_t *outcome, struct error *trouble) {
    const json_t *events = json_object_get(outcome, "events");
    const char *detail = json_get_text(json_array_get(events, json_array_size(events) - 1), "detail");
    const char *disposition = json_get_text(outcome, "disposition");
    if (json_integer_value(json_object_get(outcome, "remaining")) || !streq(disposition, "committed"))
        error_set(trouble, 0, "%s: %.400s",
                  streq(disposition, "held") ? "held for the user's review" : "conflict", detail);
}

/* Returns whether anything has landed. */
static bool sync_now(struct background *background, bool leaves_conflicts) {
    struct run *run = background->run;
    AUTO_JSON json_t *outcome = NULL;
    struct error trouble = {""}, error;
    if (!background_may_stay(run->request.policy))
        return false;
    uint64_t fingerprint = fingerprint_take(&run->sandbox);
    if (fingerprint && fingerprint == background->fingerprint)
        return false;
    int result =
        sync_run(run, &(struct sync_request){.leaves_conflicts = leaves_conflicts}, &outcome, &error);
    if (result < 0)
        trouble = error;
    else
        describe_trouble(outcome, &trouble);
    /* A file on the host may cease to be in use without any change. */
    background->fingerprint = *trouble.text ? 0 : fingerprint;
    background->is_told &= streq(trouble.text, background->trouble.text);
    background->trouble = trouble;
    return json_integer_value(json_object_get(outcome, "landed"));
}

void background_step(void *self) {
    struct background *background = self;
    const struct sandbox *sandbox = &background->run->sandbox;
    background_begin(background);
    sync_follow_edits(background->run);
    /* While it is ending, those who wait are answered by its last commit. */
    if ((!background->is_due && !background->waiting.count) || !sandbox->link || link_status(sandbox->link) ||
        sandbox->fault || background->run->command.interrupted)
        return;
    int64_t before = process_time_with_children();
    int64_t factor = sync_now(background, true) ? BUSY_FACTOR : IDLE_FACTOR;
    int64_t period = factor * (process_time_with_children() - before);
    background->is_due = false;
    background->timer.deadline = clock_now() + MIN(MAX(period, PERIOD), MAX_PERIOD);
    if (sandbox->link && !link_status(sandbox->link))
        background_answer_waiting(background);
}

void background_answer_waiting(struct background *background) {
    FOR_EACH(socket, &background->waiting)
        answer(background, *socket, true);
    fds_close(&background->waiting);
}

bool background_take_over(struct background *background) {
    struct run *run = background->run;
    struct sandbox *sandbox = &run->sandbox;
    /* With this, the sandbox expects its init to leave. */
    background->ended.ended = true;
    sandbox->execs = &background->ended;
    FOR_EACH(output, &run->command.left_outputs)
        drains_add(&background->drains, &run->loop, fd_take(output));
    background_begin(background);
    sync_now(background, false);
    bool is_running = sandbox->link && !link_status(sandbox->link) && !sandbox->fault;
    if (is_running && !*background->trouble.text && background->listener.fd >= 0)
        return true;
    run->command.ending.killed = is_running ? run->command.lingering : 0;
    return false;
}

void background_serve(struct background *background) {
    struct sandbox *sandbox = &background->run->sandbox;
    struct signalfd_siginfo taken;
    background->signals.fd = ending_signals_open();
    background->signals.events = POLLIN;
    background->idle_timer.deadline = clock_now() + background->idle;
    while (sandbox->link) {
        sandbox_step_following(sandbox);
        background_step(background);
    }
    /* It has been dealt with, and must not roll the call back. */
    while (poll(&(struct pollfd){background->signals.fd, POLLIN, 0}, 1, 0) > 0 &&
           read(background->signals.fd, &taken, sizeof taken) > 0)
        continue;
}

void background_close(struct background *background) {
    struct watch *const watches[] = {&background->listener,   &background->client,     &background->signals,
                                     &background->idle_timer, &background->kill_timer, &background->timer};
    if (!background->name)
        return;
    drains_free(&background->drains);
    FOR_TABLE(each, watches)
        loop_remove(&background->run->loop, *each);
    run_dismantle(background->run);
    unlinkat(background->directory, background->name, 0);
    FOR_TABLE(each, watches)
        fd_close(&(*each)->fd);
    fd_close(&background->directory);
    fds_close(&background->waiting);
    fds_close(&background->stoppers);
    json_decref(background->description);
    free(TAKE(background->name));
}
