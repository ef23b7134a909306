/* The public functions: they check what the caller gave, and put it into the control protocol's words. */
#include "specjail.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include "api/transcript.h"
#include "lib/handle.h"
#include "lib/result.h"

#define MAX_OPTIONS_SIZE (4 * KIB)

static int code_of(int status) {
    static const int codes[][2] = {{-EINVAL, SPECJAIL_INVALID},        {-EOPNOTSUPP, SPECJAIL_UNSUPPORTED},
                                   {-ENOEXEC, SPECJAIL_NO_EXECUTABLE}, {-EPIPE, SPECJAIL_ENDED},
                                   {-ESTALE, SPECJAIL_CONFLICT},       {-EPERM, SPECJAIL_HELD}};
    FOR_TABLE(pair, codes)
        if ((*pair)[0] == status)
            return (*pair)[1];
    return status < 0 ? SPECJAIL_FAILED : SPECJAIL_OK;
}

/* A thread that was cancelled in mid-call would take a connection with it. */
struct entry {
    int cancel_state;
    struct error error;
};

static struct entry enter(specjail_result **result) {
    struct entry entry = {0};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &entry.cancel_state);
    if (result)
        *result = NULL;
    return entry;
}

static int leave(struct entry *entry, int status, specjail_error *error) {
    if (error) {
        error->code = code_of(status);
        snprintf(error->text, sizeof error->text, "%s", status < 0 ? entry->error.text : "");
    }
    pthread_setcancelstate(entry->cancel_state, NULL);
    return code_of(status);
}

/* An older caller's struct is shorter than ours. A newer one's is longer, and must not ask for anything
 * there. */
static int copy_options(void *ours, size_t known, const void *given, struct error *error) {
    size_t size = given ? *(const size_t *)given : 0;
    memset(ours, 0, known);
    if (!given)
        return 0;
    if (size < sizeof size || size > MAX_OPTIONS_SIZE || size % sizeof size)
        return refuse(error, "the options' size is %zu; set it to their sizeof", size);
    for (size_t at = known; at < size; at++)
        if (((const char *)given)[at])
            return fail(error, -EOPNOTSUPP, "an option is newer than libspecjail " SPECJAIL_VERSION);
    memcpy(ours, given, MIN(size, known));
    return 0;
}

static int set_word(json_t *params, const char *key, const char *text) {
    return text ? json_set(params, key, word_to_json(text)) : 0;
}

static size_t count_words(const char *const *list) {
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

static int set_words(json_t *params, const char *key, const char *const *list) {
    return list ? json_set(params, key, words_to_json(&(struct strings){(char **)list, count_words(list)}))
                : 0;
}

/* `filled` is what came of filling in the params, which it takes over. */
static int ask(specjail_sandbox *sandbox, const char *method, json_t *params, int filled,
               specjail_result **result, specjail_error *error) {
    struct entry entry = enter(result);
    struct client_call call = {0};
    int status = filled < 0 ? out_of_memory(&entry.error)
                            : handle_call(sandbox, method, params, &call, &entry.error)
                                  ?: result_give(call.result, result, &entry.error);
    client_call_free(&call);
    json_decref(params);
    return leave(&entry, status, error);
}

const char *specjail_version(void) {
    return SPECJAIL_VERSION;
}

static int open_sandbox(const specjail_open_options *given, specjail_sandbox **sandbox, struct error *error) {
    specjail_open_options options;
    AUTO(buffer_free) struct buffer workspace = {0};
    if (!sandbox)
        return refuse(error, "there is no place for the handle");
    *sandbox = NULL;
    TRY(copy_options(&options, sizeof options, given, error));
    AUTO_FREE char **items = calloc(count_words(options.arguments) + 1, sizeof *items);
    struct strings words = {items};
    buffer_addf(&workspace, "--workspace=%s", options.workspace ?: "");
    if (!items || workspace.failed)
        return out_of_memory(error);
    if (options.workspace)
        items[words.count++] = workspace.data;
    for (const char *const *word = options.arguments; word && *word; word++)
        items[words.count++] = (char *)*word;
    return handle_open(options.executable, &words, sandbox, error);
}

int specjail_open(const specjail_open_options *options, specjail_sandbox **sandbox, specjail_error *error) {
    struct entry entry = enter(NULL);
    return leave(&entry, open_sandbox(options, sandbox, &entry.error), error);
}

void specjail_close(specjail_sandbox *sandbox) {
    struct entry entry = enter(NULL);
    handle_close(sandbox);
    leave(&entry, 0, NULL);
}

struct execution {
    specjail_exec_options options;
    struct client_call call;
    struct transcript transcript;
    bool is_stopped;
};

static void execution_free(struct execution *execution) {
    client_call_free(&execution->call);
    transcript_free(&execution->transcript);
}

static int take_output(void *owner, int stream, const char *data, size_t size) {
    struct execution *execution = owner;
    const specjail_exec_options *options = &execution->options;
    transcript_add(&execution->transcript, stream, data, size);
    if (options->on_output && !execution->is_stopped &&
        options->on_output(options->context, stream, data, size)) {
        execution->is_stopped = true;
        client_signal(&execution->call, SIGKILL, false);
    }
    return 0;
}

static int check_command(const specjail_exec_options *options, struct error *error) {
    if (!options->argv == !options->text || (options->argv && !*options->argv))
        return refuse(error, "a command needs either argv, with at least one word, or text");
    if (options->input_size && !options->input)
        return refuse(error, "input_size is %zu, but input is NULL", options->input_size);
    for (const char *const *variable = options->env; variable && *variable; variable++)
        if (**variable == '=' || !strchr(*variable, '='))
            return refuse(error, "env: '%s' is not NAME=VALUE", *variable);
    return 0;
}

static int describe_command(const specjail_exec_options *options, json_t *params) {
    TRY(set_words(params, "argv", options->argv) ?: set_word(params, "text", options->text));
    TRY(set_word(params, "cwd", options->cwd) ?: set_words(params, "env", options->env));
    return options->timeout_ms
               ? json_set(params, "timeout_ms", json_integer(MIN(options->timeout_ms, INT64_MAX)))
               : 0;
}

/* The sandbox has not seen the output, which may show that a hidden path was missed. */
static void add_hints(specjail_sandbox *sandbox, json_t *params, struct execution *execution) {
    const struct capture *streams = execution->transcript.streams;
    json_t *report = execution->call.result;
    AUTO(buffer_free) struct buffer output = {0};
    AUTO(client_call_free) struct client_call call = {0};
    struct error ignored;
    if (!json_integer_value(json_object_get(report, "exit_code")))
        return;
    capture_write(&streams[streams[1].total != 0], &output);
    AUTO_JSON json_t *question = client_question(params, report, output.data, output.size);
    if (question && handle_call(sandbox, "explain", question, &call, &ignored) == 0)
        json_array_extend(json_object_get(report, "events"), json_object_get(call.result, "events"));
}

static int execute(specjail_sandbox *sandbox, const specjail_exec_options *given, specjail_result **result,
                   struct error *error) {
    AUTO(execution_free) struct execution execution = {0};
    AUTO_JSON json_t *params = json_object();
    specjail_exec_options *options = &execution.options;
    TRY(copy_options(options, sizeof *options, given, error) ?: check_command(options, error));
    CHECK(describe_command(options, params), error, "cannot describe the command");
    execution.call = (struct client_call){.output = take_output,
                                          .input = options->input,
                                          .input_size = options->input_size,
                                          .owner = &execution};
    TRY(handle_call(sandbox, "exec", params, &execution.call, error));
    CHECK(transcript_fill(&execution.transcript, execution.call.result), error, "cannot keep the output");
    if (result)
        add_hints(sandbox, params, &execution);
    return result_give(execution.call.result, result, error);
}

int specjail_exec(specjail_sandbox *sandbox, const specjail_exec_options *options, specjail_result **result,
                  specjail_error *error) {
    struct entry entry = enter(result);
    return leave(&entry, execute(sandbox, options, result, &entry.error), error);
}

int specjail_changes(specjail_sandbox *sandbox, specjail_result **result, specjail_error *error) {
    return ask(sandbox, "changes", NULL, 0, result, error);
}

int specjail_diff(specjail_sandbox *sandbox, const char *const *paths, specjail_result **result,
                  specjail_error *error) {
    json_t *params = json_object();
    return ask(sandbox, "diff", params, set_words(params, "paths", paths), result, error);
}

int specjail_checkpoint(specjail_sandbox *sandbox, const char *name, specjail_result **result,
                        specjail_error *error) {
    json_t *params = json_object();
    return ask(sandbox, "checkpoint", params, set_word(params, "name", name), result, error);
}

int specjail_rollback(specjail_sandbox *sandbox, const char *name, specjail_error *error) {
    json_t *params = json_object();
    return ask(sandbox, "rollback", params, set_word(params, "name", name), NULL, error);
}

int specjail_fork(specjail_sandbox *sandbox, specjail_sandbox **fork, specjail_error *error) {
    struct entry entry = enter(NULL);
    if (!fork)
        return leave(&entry, refuse(&entry.error, "there is no place for the handle"), error);
    *fork = NULL;
    return leave(&entry, handle_fork(sandbox, fork, &entry.error), error);
}

static int explain_disposition(const json_t *outcome, struct error *error) {
    const char *disposition = json_get_text(outcome, "disposition");
    if (streq(disposition, "committed"))
        return 0;
    const json_t *first = json_array_get(json_object_get(outcome, "events"), 0);
    error_set(error, 0, "nothing was committed: %s", first ? json_get_text(first, "detail") : disposition);
    return streq(disposition, "conflict") ? -ESTALE : streq(disposition, "held") ? -EPERM : -EIO;
}

static int commit(specjail_sandbox *sandbox, const specjail_commit_options *given, specjail_result **result,
                  struct error *error) {
    specjail_commit_options options;
    AUTO(client_call_free) struct client_call call = {0};
    TRY(copy_options(&options, sizeof options, given, error));
    if (options.flags & ~(SPECJAIL_COMMIT_FORCE | SPECJAIL_COMMIT_ALLOW_VIOLATION))
        return fail(error, -EOPNOTSUPP, "a flag is newer than libspecjail " SPECJAIL_VERSION);
    /* To the sandbox an empty list means all, which a caller who has filtered one down to nothing does not
     * want. */
    if (options.paths && !*options.paths)
        return refuse(error, "the list of paths is empty; NULL commits everything");
    AUTO_JSON json_t *params =
        json_pack("{sb sb sb}", "stay", true, "force", !!(options.flags & SPECJAIL_COMMIT_FORCE),
                  "allow_violation", !!(options.flags & SPECJAIL_COMMIT_ALLOW_VIOLATION));
    if (!params || set_words(params, "paths", options.paths) < 0)
        return out_of_memory(error);
    TRY(handle_call(sandbox, "commit", params, &call, error) ?: result_give(call.result, result, error));
    return explain_disposition(call.result, error);
}

int specjail_commit(specjail_sandbox *sandbox, const specjail_commit_options *options,
                    specjail_result **result, specjail_error *error) {
    struct entry entry = enter(result);
    return leave(&entry, commit(sandbox, options, result, &entry.error), error);
}
