#include "policy/sources.h"
#include "support.h"

#include <sys/wait.h>

#include "base/fd.h"
#include "base/helper.h"
#include "base/process.h"
#include "base/spawn.h"
#include "changes/protected_host.h"

#define SHELL(text) ((char *[]){"/bin/sh", "-c", text, NULL})

TEST(a_program_gets_only_the_listed_descriptors) {
    AUTO_CLOSE int inheritable = expect_ok(sys(open("/dev/null", O_RDONLY)));
    AUTO_FREE char *text = xasprintf("test -e /proc/self/fd/%d", inheritable);
    struct spawn shell = {.argv = SHELL(text)};
    assert_int_equal(WEXITSTATUS(expect_ok(process_run(&shell, 0))), 1);
    shell.fds = &inheritable;
    shell.fd_count = 1;
    assert_int_equal(process_run(&shell, 0), 0);
}

TEST(a_failed_start_gives_its_errno_and_leaves_no_child) {
    assert_int_equal(process_spawn(&(struct spawn){.argv = (char *[]){"/no/such", NULL}}), -ENOENT);
    assert_int_equal(process_spawn(&(struct spawn){.argv = SHELL(":"), .directory = "/dev/null"}), -ENOTDIR);
    assert_int_equal(process_run(&(struct spawn){.argv = SHELL("exec sleep 100")}, MILLISECOND), -ETIMEDOUT);
    assert_int_equal(sys(waitpid(-1, NULL, WNOHANG)), -ECHILD);
}

TEST(a_helper_that_fails_gives_its_errno_and_its_message) {
    AUTO(buffer_free) struct buffer input = {0};
    struct error error;
    size_t before = count_open_fds();
    buffer_put_u8(&input, SOURCE_WORKSPACE);
    buffer_put_u8(&input, false);
    buffer_put_string(&input, "policy.yaml");
    buffer_add_text(&input, "a: [");
    assert_int_equal(helper_call(&(struct helper_request){"yaml", &input}, NULL, &error), -EINVAL);
    assert_non_null(after_prefix(error.text, "policy.yaml:"));
    assert_int_equal(count_open_fds(), before);
}

/* The gateway waits for its supervisor's first message, which never comes. */
TEST(a_helper_is_killed_at_its_deadline) {
    AUTO(buffer_free) struct buffer answer = {0};
    AUTO_CLOSE int ours = -EBADF, theirs = -EBADF;
    struct error error;
    expect_ok(socket_pair(SOCK_STREAM, &ours, &theirs));
    struct helper_request request = {"gateway", NULL, &theirs, 1, 50 * MILLISECOND};
    assert_int_equal(helper_call(&request, &answer, &error), -ETIMEDOUT);
    assert_int_equal(sys(waitpid(-1, NULL, WNOHANG)), -ECHILD);
}

/* Plays an inspector that has been taken over: it asks about a file, and passes the answer on as its result.
 */
static int ask_as_inspector(enum host_question question, const char *path, const char *root,
                            struct buffer *told) {
    AUTO(manifest_free) struct manifest plan = {0};
    struct helper helper = {.errors = -EBADF, .role = "protected"};
    AUTO_CLOSE int theirs = -EBADF;
    struct error error;
    expect_ok(manifest_add(&plan, NO_ENTRY, root));
    expect_ok(socket_pair(SOCK_STREAM, &helper.socket, &theirs));
    if (expect_ok(helper.pid = helper_fork(&theirs, 1)) == 0) {
        host_ask(theirs, question, path, told);
        _exit(host_ask(theirs, ASK_NOTHING_MORE, "", NULL) < 0 ||
              write_all(theirs, told->data, told->size) < 0);
    }
    fd_close(&theirs);
    buffer_truncate(told, 0);
    return host_answer_all(&helper, &plan, told, &error);
}

TEST(the_supervisor_tells_an_inspector_no_secret) {
    static const char config[] = "[github]\ntoken = dummy\n[core]\nhooksPath = /hooks\n";
    char path[] = "/tmp/specjail-config-XXXXXX";
    AUTO_CLOSE int fd = expect_ok(sys(mkstemp(path)));
    struct buffer settings = {0}, pointer = {0}, inside = {0};
    expect_ok(write_all(fd, config, strlen(config)));
    int results[] = {ask_as_inspector(ASK_CONFIG, path, "/workspace", &settings),
                     ask_as_inspector(ASK_POINTER, path, "/workspace", &pointer),
                     ask_as_inspector(ASK_CONFIG, path, "/tmp", &inside)};
    unlink(path);
    assert_true(results[0] == 0 && strstr(buffer_text(&settings), "/hooks") &&
                !strstr(settings.data, "dummy"));
    assert_true(results[1] == 0 && !pointer.size);
    assert_int_equal(results[2], -EBADMSG);
    buffer_free(&settings);
    buffer_free(&pointer);
    buffer_free(&inside);
}

RUN(CASE(a_program_gets_only_the_listed_descriptors),
    CASE(a_failed_start_gives_its_errno_and_leaves_no_child),
    CASE(a_helper_that_fails_gives_its_errno_and_its_message), CASE(a_helper_is_killed_at_its_deadline),
    CASE(the_supervisor_tells_an_inspector_no_secret))
