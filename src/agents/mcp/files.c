/* The tools `read_file` and `write_file`. A command does the work, as for `serve`. */
#include "agents/mcp/mcp.h"
#include "agents/mcp/session.h"
#include "base/text.h"
#include "ops/transfer.h"

#define MAX_TEXT (24 * KIB)
#define TIMEOUT (60 * SECOND)

static struct transfer describe(const struct task *task) {
    return (struct transfer){streq(task->tool->name, "read_file") ? TRANSFER_READ : TRANSFER_WRITE,
                             json_get_text(task->params, "path")};
}

int tool_begin_file(struct task *task, struct error *error) {
    struct transfer transfer = describe(task);
    task->command = (struct captured){.finished = task_wake, .owner = task};
    if (!*transfer.path)
        return refuse(error, "'path' is empty");
    buffer_add_text(&task->command.input, json_get_text(task->params, "content"));
    CHECK(buffer_status(&task->command.input), error, "cannot write %s", transfer.path);
    task->is_due = transfer_begin(&task->command, task->session->client, &transfer) < 0;
    return 0;
}

/* The start of the next line, or the end. */
static const char *skip_line(const char *at, const char *end) {
    const char *newline = memchr(at, '\n', end - at);
    return newline ? newline + 1 : end;
}

int file_lines_main(struct helper_job *job, struct error *error) {
    uint64_t first = read_u64(&job->input), line = 1;
    const char *top = job->input.data, *start = top, *end = top + job->input.left;
    for (; line < first && start < end; line++)
        start = skip_line(start, end);
    const char *stop = start;
    for (; stop < end && (stop == start || (size_t)(skip_line(stop, end) - start) <= MAX_TEXT); line++)
        stop = skip_line(stop, end);
    buffer_put_u64(&job->answer, start - top);
    buffer_put_u64(&job->answer, stop - top);
    buffer_put_u64(&job->answer, line);
    return 0;
}

static void set_lines(struct tool_result *result, const struct buffer *contents, json_int_t first) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0}, text = {0};
    buffer_put_u64(&input, first);
    buffer_add(&input, buffer_text(contents), contents->size);
    if (helper_call(&(struct helper_request){"file-lines", &input, .timeout = TIMEOUT}, &answer,
                    &result->refusal) < 0)
        return;
    struct reader in = reader_of(answer.data, answer.size);
    uint64_t from = read_u64(&in), to = read_u64(&in);
    json_int_t line = (json_int_t)read_u64(&in);
    if (reader_finish(&in) < 0 || from > to || to > contents->size) {
        error_set(&result->refusal, 0, "cannot read the answer of the file-lines helper");
        return;
    }
    const char *top = buffer_text(contents), *start = top + from, *stop = top + to,
               *end = top + contents->size;
    size_t size = MIN((size_t)(stop - start), MAX_TEXT);
    text_add_utf8(&text, start, size);
    tool_set(result, "content", text.failed ? NULL : json_stringn(buffer_text(&text), text.size));
    tool_set(result, "truncated", json_boolean(start + size < end));
    if (start + size < stop)
        tool_note(result, "Line %lld is too long, and only its start is shown.", line - 1);
    else if (text.size != size)
        tool_note(result, "The file is not UTF-8, so writing this text back would change it.");
    if (stop < end)
        tool_note(result, "The file goes on. To read more, call read_file with the line %lld.", line);
    if (start == end && first > 1)
        tool_note(result, "The file has only %lld lines.", line - 1);
}

static const char *find_image_type(const struct buffer *contents) {
    const char *start = buffer_text(contents);
    return after_prefix(start, "\x89PNG\r\n\x1a\n") ? "image/png"
           : after_prefix(start, "\xff\xd8\xff")    ? "image/jpeg"
                                                    : NULL;
}

void tool_describe_file(struct task *task, json_t *report, struct tool_result *result) {
    AUTO(buffer_free) struct buffer contents = {0}, encoded = {0};
    struct transfer transfer = describe(task);
    if (transfer_outcome(&task->command, &transfer, &contents, &result->refusal) < 0)
        return;
    size_t size = transfer.kind == TRANSFER_WRITE ? task->command.input.size : contents.size;
    tool_set(result, "size", json_integer((json_int_t)size));
    if (transfer.kind == TRANSFER_WRITE)
        return;
    const char *type = find_image_type(&contents);
    if (type)
        text_add_base64(&encoded, contents.data, contents.size);
    if (type)
        tool_add_image(result, type, buffer_text(&encoded));
    else
        set_lines(result, &contents, json_integer_value(json_object_get(task->params, "line")));
}
