#include "ops/transfer.h"

#include "base/text.h"

#define MAX_ERRNO 133
#define TIMEOUT (60 * SECOND)
/* Nothing of the workspace's is found on this PATH, and the messages are those of strerror(). The policy may
 * have locked the variables of an exec. */
#define PLAINLY "export PATH=/usr/bin:/bin LC_ALL=C TAR_OPTIONS=; "
#define MAKE_PARENT "mkdir -p \"${1%/*}/\" && "
#define WRITE "dd bs=1048576 status=none \"of=$1\""
#define PUT MAKE_PARENT "if [ -d \"$1\" ]; then set -- \"$1/$2\"; fi && " WRITE
/* No path has two slashes in a row, so they part the records whatever the names are. The first `stat` gives
 * the reason if there is no such directory. */
#define LIST(depth)                                                                                          \
    "stat -L \"$1/.\" >/dev/null && cd -P \"$1\" && exec find . -mindepth 1 " depth                          \
    "-exec stat -c '//%f %s %Y %n' {} +"

/* $1 is the path, $2 the name, and $3 one more than the limit, which ends the reading of /dev/zero. */
static const struct {
    const char *verb, *script;
} kinds[] = {
    [TRANSFER_READ] = {"read", PLAINLY "exec head -c \"$3\" \"$1\""},
    [TRANSFER_WRITE] = {"write", PLAINLY MAKE_PARENT "exec " WRITE},
    [TRANSFER_LIST] = {"list", PLAINLY LIST("-maxdepth 1 ")},
    [TRANSFER_LIST_TREE] = {"list", PLAINLY LIST("")},
    [TRANSFER_PUT_FILE] = {"write", PLAINLY PUT},
    [TRANSFER_PUT_PROGRAM] = {"write", PLAINLY PUT " && chmod +x \"$1\""},
    [TRANSFER_PUT_TREE] = {"write", PLAINLY "mkdir -p \"$1\" && exec tar -C \"$1\" -x -m -o -f -"},
    [TRANSFER_GET] = {"read",
                      PLAINLY "if [ -d \"$1\" ]; then printf d; exec tar -C \"$1\" -c -f - .; "
                              "elif [ -e \"$1\" ] && [ ! -f \"$1\" ]; then "
                              "echo 'it is no regular file or directory' >&2; exit 1; "
                              "elif [ -x \"$1\" ]; then printf x; else printf f; fi; exec cat \"$1\""},
};

int transfer_begin(struct captured *captured, struct client *client, const struct transfer *transfer) {
    const char *path = transfer->path, *in_home = streq(path, "~") ? "" : after_prefix(path, "~/");
    AUTO_FREE char *file = xasprintf("%s%s", *path == '/' ? "" : "./", in_home ?: path);
    captured->limit = captured->limit ?: TRANSFER_MAX_SIZE;
    AUTO_JSON json_t *params = xcheck(json_pack(
        "{s[ssss oo s] ss* sb}", "argv", "/bin/sh", "-c", kinds[transfer->kind].script, "sh",
        word_to_json(file), word_to_json(transfer->name ?: ""), short_format("%zu", captured->limit + 1).text,
        "cwd", in_home ? "~" : NULL, "unread", true));
    return captured_begin(captured, client, params);
}

/* That of the last line to have one: tar's own last line has none. */
static int find_errno(const char *message) {
    const char *last = NULL;
    int found = 0;
    for (int code = 1; code <= MAX_ERRNO; code++) {
        AUTO_FREE char *ending = xasprintf(": %s\n", strerror(code));
        for (const char *at = message; (at = strstr(at, ending)); at++)
            if (!last || at > last) {
                last = at;
                found = code;
            }
    }
    return found;
}

int transfer_errno_main(struct helper_job *job, struct error *error) {
    AUTO_FREE char *message = xasprintf("%.*s", (int)MIN(job->input.left, MIB), job->input.data ?: "");
    buffer_put_u8(&job->answer, find_errno(message));
    return 0;
}

/* 0 if there is none, or the helper has failed: the message is then shown. */
static int ask_for_errno(const struct buffer *message) {
    AUTO(buffer_free) struct buffer answer = {0};
    struct error ignored;
    BEST_EFFORT(
        helper_call(&(struct helper_request){"errno", message, .timeout = TIMEOUT}, &answer, &ignored));
    return (uint8_t)*buffer_text(&answer);
}

static const char *find_fatal_event(const json_t *report) {
    const json_t *events = json_object_get(report, "events");
    for (size_t i = 0; i < json_array_size(events); i++)
        if (json_is_true(json_object_get(json_array_get(events, i), "fatal")))
            return json_get_text(json_array_get(events, i), "detail");
    return NULL;
}

int transfer_outcome(const struct captured *captured, const struct transfer *transfer,
                     struct buffer *contents, struct error *error) {
    const json_t *report = captured->call.result;
    const char *verb = kinds[transfer->kind].verb, *path = transfer->path;
    const char *outcome = json_get_text(report, "outcome");
    const char *message = buffer_text(&captured->transcript.streams[1].head);
    if (capture_is_cut(&captured->transcript.streams[0])) {
        error_set(error, 0, "cannot %s %s: it is larger than %d MiB", verb, path,
                  (int)(captured->limit / MIB));
        return -EFBIG;
    }
    if (streq(outcome, "exited") && !json_integer_value(json_object_get(report, "exit_code"))) {
        capture_write(&captured->transcript.streams[0], contents);
        return contents->failed ? out_of_memory(error) : 0;
    }
    int code = streq(outcome, "exited") ? ask_for_errno(&captured->transcript.streams[1].head) : 0;
    /* In a directory, only the message says which file it is about. */
    if (code && !after_prefix(message, "tar: ") && !after_prefix(message, "find: "))
        return fail(error, -code, "cannot %s %s", verb, path);
    AUTO(buffer_free) struct buffer shown = {0};
    message = find_fatal_event(report) ?: *message ? message : json_get_text(report, "error");
    text_add_escaped(&shown, message, MIN(strcspn(message, "\n"), sizeof error->text / 2), "");
    if (*json_get_text(report, "checkpoint"))
        buffer_addf(&shown, "; the sandbox was rolled back to '%s'", json_get_text(report, "checkpoint"));
    if (*json_get_text(report, "saved_checkpoint"))
        buffer_addf(&shown, ", and what it had is saved as '%s'", json_get_text(report, "saved_checkpoint"));
    if (*json_get_text(report, "kept"))
        buffer_addf(&shown, ", and its changes are kept as the run %s", json_get_text(report, "kept"));
    error_set(error, 0, "cannot %s %s (%s): %s", verb, path, outcome, buffer_text(&shown));
    return -code ?: streq(outcome, "timeout") ? -ETIMEDOUT : streq(outcome, "denied") ? -EACCES : -EIO;
}
