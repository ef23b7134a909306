/* `open` leaves a daemon behind, and is itself only that daemon's first client. `checkpoint`, `rollback` and
 * `fork` make one call to it each. */
#include "base/process.h"
#include "base/socket.h"
#include "cli/live.h"
#include "cli/output.h"
#include "cli/request.h"
#include "daemon/daemon.h"
#include "host/container.h"

/* The jail may be built again long after we have left the current directory. */
static int leave_directory(struct policy *policy) {
    struct strings *lists[] = {&policy->read, &policy->write, &policy->mask, &policy->unmask,
                               &policy->sources.given};
    FOR_TABLE(list, lists) {
        /* A mask's relative path then starts in the sandbox. */
        if (*list == &policy->mask && policy->is_empty)
            continue;
        FOR_EACH(path, *list) {
            char *whole = anchor_path(*path, *list != &policy->sources.given);
            TRY(whole ? 0 : last_error());
            free(*path);
            *path = whole;
        }
    }
    return sys(chdir("/"));
}

static void leave_streams(int first, int last) {
    AUTO_CLOSE int null = open_at(AT_FDCWD, "/dev/null", O_RDWR);
    for (int fd = first; fd <= last; fd++)
        dup2(null, fd);
}

static int build(struct invocation *invocation, struct daemon *daemon, const struct strings *name,
                 struct error *error) {
    struct run *run = &daemon->run;
    struct run_request request = {&invocation->arguments.policy,
                                  &invocation->places,
                                  &invocation->state,
                                  name,
                                  .may_commit = true,
                                  .gate = &invocation->gate,
                                  .tell = say_line,
                                  .is_open = true,
                                  .is_quiet = invocation->arguments.quiet};
    int result = request_prepare(invocation, &request, run, error);
    say_all(&run->commit.notes);
    TRY(result);
    CHECK(leave_directory(&invocation->arguments.policy), error, "cannot leave the current directory");
    result = run_open(run, error);
    if (result < 0)
        container_advise(&run->group.identity, error);
    return result;
}

static int run_daemon(struct invocation *invocation, int socket, struct error *error) {
    static char *words[] = {"specjail", "open", NULL};
    const struct strings name = {words, 2};
    struct daemon daemon = {.idle_timeout = invocation->arguments.idle_timeout};
    keep_user_namespace();
    setsid();
    leave_streams(STDIN_FILENO, STDOUT_FILENO);
    fd_close_others((int[]){socket, invocation->state.path ? invocation->state.fd : socket}, 2);
    int result = build(invocation, &daemon, &name, error);
    leave_streams(STDERR_FILENO, STDERR_FILENO);
    daemon_run(&daemon, socket, result, error);
    return 0;
}

/* Until it is detached the sandbox ends with us, so none is left whose ID nobody got. */
static int announce(int socket, bool as_json, struct error *error) {
    AUTO(live_close) struct live live = {0};
    AUTO(client_call_free) struct client_call opening = {0};
    CHECK(client_adopt(&live.loop, socket, &live.client), error, "cannot talk to the sandbox");
    client_expect_greeting(live.client, &opening);
    if (client_wait(&opening) < 0)
        return refuse(error, "%s", opening.error.text);
    TRY(as_json ? print_json(opening.result, error) : print_line(json_get_text(opening.result, "id"), error));
    return live_ask(&live, "detach", NULL, NULL, error);
}

static int check_owner(int fd, struct error *error) {
    int type = 0;
    if (fd <= STDERR_FILENO || getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) < 0 ||
        type != SOCK_STREAM)
        return refuse(error, "--owner-fd: descriptor %d is not a stream socket above 2", fd);
    return sys(fcntl(fd, F_SETFD, FD_CLOEXEC));
}

int open_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO_CLOSE int ours = -EBADF;
    int theirs = (int)MIN(arguments->owner_fd, INT_MAX);
    if (arguments->policy.commit || arguments->policy.keep)
        say("%s does nothing for an open sandbox; its changes land when you commit it",
            arguments->policy.commit ? "--commit" : "--keep");
    if (theirs)
        TRY(check_owner(theirs, error));
    else
        CHECK(socket_pair(SOCK_STREAM, &ours, &theirs), error, "cannot open a sandbox");
    pid_t pid = sys(fork());
    if (pid == 0) {
        fd_close(&ours);
        return run_daemon(invocation, theirs, error);
    }
    CHECK(pid, error, "cannot start the sandbox's supervisor");
    close(theirs);
    return arguments->owner_fd ? 0 : announce(fd_take(&ours), arguments->json, error);
}

void open_tell_owner(const struct arguments *arguments, const struct error *error) {
    struct error failure = *error;
    int fd = (int)MIN(arguments->owner_fd, INT_MAX);
    if (check_owner(fd, &(struct error){0}) == 0)
        daemon_run(&(struct daemon){0}, fd, -EINVAL, &failure);
}

/* Prints the result's `field`, if there is one. */
static int ask(struct invocation *invocation, const char *method, const char *field, struct error *error) {
    const struct strings *operands = &invocation->arguments.operands;
    AUTO(live_close) struct live live = {0};
    AUTO_JSON json_t *params =
        operands->count > 1 ? xcheck(json_pack("{so}", "name", word_to_json(operands->items[1]))) : NULL;
    AUTO_JSON json_t *answer = NULL;
    TRY(live_connect_current(&live, operands->items[0], error));
    TRY(live_ask(&live, method, params, &answer, error));
    return field ? print_line(json_get_text(answer, field), error) : 0;
}

int checkpoint_main(struct invocation *invocation, struct error *error) {
    return ask(invocation, "checkpoint", "name", error);
}

int rollback_main(struct invocation *invocation, struct error *error) {
    return ask(invocation, "rollback", NULL, error);
}

int fork_main(struct invocation *invocation, struct error *error) {
    return ask(invocation, "fork", "id", error);
}
