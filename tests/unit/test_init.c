/* The real init, as pid 1 of namespaces of its own. Every test runs over pipes and over a Unix socket. */
#include "init/init.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/process.h"
#include "jail/landlock.h"
#include "peer.h"

#define MAX_COMMANDS 256
#define MAX_JOBS 1200
#define SKIPPED 77

struct job {
    uint32_t id;
    bool started, stopped, ended;
    int input;
    struct pump output, errors;
    struct ending ending;
    char *failure;
};

struct rig {
    struct loop loop;
    struct link *link;
    pid_t keeper;
    bool ready;
    uint32_t count;
    struct job jobs[MAX_JOBS]; /* by id; the first stands for init itself */
};

static bool passes_fds;

static void take_streams(struct rig *rig, struct job *job, struct frame *frame) {
    uint8_t attached = read_u8(&frame->payload);
    int *fd = frame->streams.fds;
    assert_int_equal(__builtin_popcount(attached), frame->streams.count);
    job->started = true;
    job->input = fd_take(fd++);
    pump_read(&job->output, &rig->loop, fd_take(fd++));
    if (attached & 4)
        pump_read(&job->errors, &rig->loop, fd_take(fd));
    else
        job->errors.ended = true;
}

static int handle(void *owner, struct frame *frame) {
    struct rig *rig = owner;
    assert_in_range(frame->id, 0, rig->count);
    struct job *job = &rig->jobs[frame->id];
    rig->ready |= frame->type == FRAME_READY;
    job->stopped |= frame->type == FRAME_STOPPED;
    job->ended |= frame->type == FRAME_EXIT;
    if (frame->type == FRAME_STARTED)
        take_streams(rig, job, frame);
    if (frame->type == FRAME_FAILED)
        job->failure = read_string(&frame->payload);
    return frame->type == FRAME_EXIT ? ending_decode(&frame->payload, &job->ending) : 0;
}

static int enter_namespaces(void) {
    uid_t uid = geteuid();
    gid_t gid = getegid();
    return sys(unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET)) ?: userns_map_self(uid, gid);
}

static _Noreturn void keep_init(int in, int out) {
    if (enter_namespaces() < 0)
        _exit(EXIT_FAILURE);
    pid_t pid = fork();
    if (pid == 0)
        _exit(prctl(PR_SET_PDEATHSIG, SIGKILL) ?: init_serve(in, out, passes_fds));
    close(in);
    if (out != in)
        close(out);
    int status = pid < 0 ? pid : process_wait(pid);
    _exit(status >= 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 2);
}

static int set_up(void **state) {
    struct rig *rig = *state = calloc(1, sizeof *rig);
    int down[2] = {0}, up[2] = {0};
    expect(rig, "no memory");
    expect_ok(sys(passes_fds ? socketpair(AF_UNIX, SOCK_STREAM, 0, down) : pipe(down) ?: pipe(up)));
    int inner[] = {down[0], passes_fds ? down[0] : up[1]};
    if (expect_ok(rig->keeper = helper_fork(inner, COUNT(inner))) == 0)
        keep_init(inner[0], inner[1]);
    close(inner[0]);
    if (!passes_fds)
        close(inner[1]);
    struct link_options options = {passes_fds ? down[1] : up[0], down[1], passes_fds, false, handle, rig};
    expect_ok(link_new(&rig->loop, &options, &rig->link));

    AUTO(confinement_free) struct confinement confinement = {0};
    AUTO(buffer_free) struct buffer payload = {0};
    confinement_allow(&confinement, "/", ACCESS_READ);
    confinement_allow(&confinement, "/dev", ACCESS_DEVICE);
    setup_encode(&payload, &confinement);
    expect_ok(link_send(rig->link, FRAME_SETUP, 0, &payload, NULL));
    UNTIL(&rig->loop, rig->ready || link_status(rig->link));
    expect(rig->ready, "init is not ready: %s", rig->jobs[0].failure ?: "it has gone");
    return 0;
}

static void job_free(struct job *job) {
    if (job->started)
        fd_close(&job->input);
    pump_free(&job->output);
    pump_free(&job->errors);
    free(TAKE(job->failure));
}

static int tear_down(void **state) {
    struct rig *rig = *state;
    link_free(rig->link);
    process_end(&rig->keeper);
    FOR_TABLE(job, rig->jobs)
        job_free(job);
    loop_free(&rig->loop);
    free(rig);
    return 0;
}

/* Takes the request's strings over. */
static struct job *submit(struct rig *rig, struct start request) {
    AUTO(buffer_free) struct buffer payload = {0};
    struct job *job = &rig->jobs[++rig->count];
    job->id = rig->count;
    request.directory = request.directory ?: "/";
    strings_add(&request.environment, "PATH=/usr/bin:/bin");
    start_encode(&payload, &request);
    strings_free(&request.argv);
    strings_free(&request.environment);
    expect_ok(link_send(rig->link, FRAME_START, job->id, &payload, NULL));
    return job;
}

static struct job *shell_with(struct rig *rig, const char *script, struct start request) {
    const char *words[] = {"sh", "-c", script};
    FOR_TABLE(word, words)
        strings_add(&request.argv, *word);
    struct job *job = submit(rig, request);
    UNTIL(&rig->loop, job->started || job->failure || link_status(rig->link));
    return job;
}

static struct job *shell(struct rig *rig, const char *script) {
    return shell_with(rig, script, (struct start){0});
}

static const char *outcome(struct rig *rig, struct job *job) {
    expect(job->started, "not started: %s", job->failure ?: rig->jobs[0].failure ?: "init has gone");
    UNTIL(&rig->loop, job->ended && job->output.ended && job->errors.ended);
    return buffer_text(&job->output.data);
}

static int init_status(struct rig *rig) {
    int status = process_wait(rig->keeper);
    rig->keeper = 0;
    return WEXITSTATUS(status);
}

TEST(a_command_has_three_streams_and_an_exit_code) {
    struct rig *rig = *state;
    struct job *job = shell(rig, "read word; echo out $word; echo err >&2; exit 7");
    expect_ok(write_all(job->input, "in\n", 3));
    assert_string_equal(outcome(rig, job), "out in\n");
    assert_string_equal(buffer_text(&job->errors.data), "err\n");
    assert_int_equal(job->ending.code, 7);
    job = shell_with(rig, "echo 1; echo 2 >&2; echo 3", (struct start){.flags = START_MERGE_OUTPUT});
    assert_string_equal(outcome(rig, job), "1\n2\n3\n");
}

/* More streams than there are channels or descriptors, so any leak shows. */
TEST(one_init_serves_many_commands) {
    struct rig *rig = *state;
    for (int i = 0; i < 1100; i++) {
        AUTO_FREE char *script = xasprintf("echo %d", i);
        struct job *job = shell(rig, script);
        assert_int_equal(strtol(outcome(rig, job), NULL, 10), i);
        job_free(job);
    }
}

TEST(concurrent_commands_keep_their_streams_apart) {
    struct rig *rig = *state;
    struct pump inputs[16];
    FOR_TABLE(input, inputs) {
        AUTO(buffer_free) struct buffer data = {0};
        add_random(&data, MIB);
        pump_write(input, &rig->loop, fd_take(&shell(rig, "cat")->input), data.data, data.size);
    }
    for (size_t i = 0; i < COUNT(inputs); i++) {
        outcome(rig, &rig->jobs[i + 1]);
        assert_true(holds(&rig->jobs[i + 1].output.data, inputs[i].data.data, MIB));
        pump_free(&inputs[i]);
    }
}

TEST(a_stalled_command_holds_up_no_other_and_can_be_signalled) {
    struct rig *rig = *state;
    struct job *stalled = shell(rig, "exec head -c 64M /dev/zero");
    stalled->output.watch.events = 0;
    struct job *other = shell(rig, "head -c 4M /dev/zero");
    outcome(rig, other);
    assert_int_equal(other->output.data.size, 4 * MIB);
    assert_false(stalled->ended);
    expect_ok(link_send_u32(rig->link, FRAME_SIGNAL, stalled->id, SIGTERM));
    UNTIL(&rig->loop, stalled->ended);
    assert_int_equal(stalled->ending.signal, SIGTERM);
}

TEST(a_closed_output_gives_sigpipe) {
    struct rig *rig = *state;
    struct job *job = shell(rig, "exec head -c 64M /dev/zero");
    pump_free(&job->output);
    UNTIL(&rig->loop, job->ended);
    assert_int_equal(job->ending.signal, SIGPIPE);
}

TEST(a_signal_reaches_one_commands_group_or_everyone) {
    struct rig *rig = *state;
    struct job *first = shell(rig, "(echo up; exec sleep 600) & wait"), *second = shell(rig, "exec cat");
    UNTIL(&rig->loop, first->output.data.size);
    expect_ok(link_send_u32(rig->link, FRAME_SIGNAL, first->id, SIGTERM));
    outcome(rig, first);
    assert_int_equal(first->ending.signal, SIGTERM);
    expect_ok(link_send_u32(rig->link, FRAME_SIGNAL, first->id, SIGKILL));
    expect_ok(link_send_u32(rig->link, FRAME_SIGNAL, second->id, SIGTSTP));
    UNTIL(&rig->loop, second->stopped || second->ended);
    assert_false(second->ended);
    expect_ok(link_send_u32(rig->link, FRAME_SIGNAL_ALL, 0, SIGKILL));
    outcome(rig, second);
    assert_int_equal(second->ending.signal, SIGKILL);
    assert_string_equal(outcome(rig, shell(rig, "echo alive")), "alive\n");
}

TEST(each_command_can_have_a_terminal) {
    struct rig *rig = *state;
    const struct start request = {.flags = START_RAW_OUTPUT, .terminal = 7, .window = {24, 80}};
    const char *script = "stty -echo; stty size; read go; stty size </dev/tty >&2";
    struct job *jobs[3] = {shell_with(rig, script, request), shell_with(rig, script, request)};
    for (size_t i = 0; i < COUNT(jobs); i++) {
        AUTO(buffer_free) struct buffer size = {0};
        struct job *job = jobs[i] ?: shell_with(rig, script, request);
        UNTIL(&rig->loop, job->output.data.size || job->ended);
        window_encode(&size, (struct window){50, 132});
        expect_ok(link_send(rig->link, FRAME_RESIZE, job->id, &size, NULL));
        /* A passed descriptor would overtake the frame. */
        outcome(rig, shell(rig, "true"));
        expect_ok(write_all(job->input, "\n", 1));
        assert_string_equal(outcome(rig, job), "24 80\n50 132\n");
        fd_close(&job->input);
    }
}

TEST(a_command_that_cannot_start_harms_no_other) {
    struct rig *rig = *state;
    struct job *bystander = shell(rig, "cat"),
               *lost = shell_with(rig, "true", (struct start){.directory = "/no/such"});
    assert_non_null(strstr(lost->failure ?: "", "cannot enter /no/such"));
    struct start request = {0};
    strings_add(&request.argv, "no-such-program");
    struct job *missing = submit(rig, request);
    UNTIL(&rig->loop, missing->ended);
    assert_int_equal(missing->ending.exec_error, ENOENT);
    expect_ok(write_all(bystander->input, "alive", 5));
    fd_close(&bystander->input);
    assert_string_equal(outcome(rig, bystander), "alive");
}

TEST(one_command_too_many_is_turned_away) {
    struct rig *rig = *state;
    for (int i = 0; i < MAX_COMMANDS; i++) {
        struct job *job = shell(rig, "exec sleep 600 <&- >&- 2>&-");
        expect(job->started, "command %d: %s", i, job->failure ?: "init has gone");
        fd_close(&job->input);
    }
    assert_non_null(strstr(shell(rig, "true")->failure ?: "", "at most 256 commands"));
    expect_ok(link_send_u32(rig->link, FRAME_SIGNAL, 1, SIGKILL));
    outcome(rig, &rig->jobs[1]);
    assert_string_equal(outcome(rig, shell(rig, "echo room")), "room\n");
}

TEST(the_last_command_ends_the_others_and_init) {
    struct rig *rig = *state;
    struct job *other = shell(rig, "exec sleep 600");
    struct job *last = shell_with(rig, "sleep 600 & echo done", (struct start){.flags = START_LAST});
    assert_string_equal(outcome(rig, last), "done\n");
    assert_int_equal(last->ending.leftovers, 2);
    assert_int_equal(other->ending.signal, SIGKILL);
    UNTIL(&rig->loop, link_status(rig->link));
    assert_int_equal(init_status(rig), EXIT_SUCCESS);
}

/* A supervisor frees the link as soon as init has gone. */
TEST(a_slow_reader_loses_none_of_the_last_output) {
    struct rig *rig = *state;
    size_t size = passes_fds ? PIPE_BUF : 200000;
    AUTO_FREE char *script = xasprintf("read go; exec head -c %zu /dev/zero", size);
    struct job *job = shell_with(rig, script, (struct start){.flags = START_LAST});
    job->output.watch.events = 0;
    expect_ok(write_all(job->input, "\n", 1));
    UNTIL(&rig->loop, job->ended);
    while (!link_status(rig->link)) {
        /* The pause proves nothing, but gives an init that does not wait its chance to leave. */
        poll(NULL, 0, 10);
        settle(&rig->loop);
        char chunk[8 * KIB];
        ssize_t got = read(job->output.watch.fd, chunk, sizeof chunk);
        buffer_add(&job->output.data, chunk, MAX(got, 0));
    }
    link_free(TAKE(rig->link));
    job->output.watch.events = POLLIN;
    outcome(rig, job);
    assert_int_equal(job->output.data.size, size);
}

TEST(init_leaves_with_its_supervisor) {
    struct rig *rig = *state;
    assert_true(shell(rig, "exec sleep 600")->started);
    link_free(TAKE(rig->link));
    assert_int_equal(init_status(rig), EXIT_FAILURE);
}

static bool can_confine(void) {
    pid_t pid = helper_fork(NULL, 0);
    if (pid == 0)
        _exit(enter_namespaces() < 0 || landlock_abi() < 2);
    return pid > 0 && process_wait(pid) == 0;
}

#define WITH_INIT(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_INIT(a_command_has_three_streams_and_an_exit_code),
        WITH_INIT(one_init_serves_many_commands),
        WITH_INIT(concurrent_commands_keep_their_streams_apart),
        WITH_INIT(a_stalled_command_holds_up_no_other_and_can_be_signalled),
        WITH_INIT(a_closed_output_gives_sigpipe),
        WITH_INIT(a_signal_reaches_one_commands_group_or_everyone),
        WITH_INIT(each_command_can_have_a_terminal),
        WITH_INIT(a_command_that_cannot_start_harms_no_other),
        WITH_INIT(one_command_too_many_is_turned_away),
        WITH_INIT(the_last_command_ends_the_others_and_init),
        WITH_INIT(a_slow_reader_loses_none_of_the_last_output),
        WITH_INIT(init_leaves_with_its_supervisor),
    };
    if (!can_confine()) {
        print_message("skipped: this machine offers no user namespaces or no Landlock\n");
        return SKIPPED;
    }
    signal(SIGPIPE, SIG_IGN);
    int failed = cmocka_run_group_tests_name("over pipes", tests, NULL, NULL);
    passes_fds = true;
    return cmocka_run_group_tests_name("over a socket", tests, NULL, NULL) || failed;
}
