#include "ops/captured.h"

#include <signal.h>

/* How many bytes at the end are the start of a character whose rest may follow. */
static size_t count_unfinished(const struct buffer *text) {
    for (size_t count = 1; count <= MIN(text->size, 3); count++) {
        uint8_t byte = text->data[text->size - count];
        size_t needed = byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : byte >= 0xc0 ? 2 : 0;
        if ((byte & 0xc0) != 0x80)
            return needed > count ? count : 0;
    }
    return 0;
}

static void pass_on(struct captured *captured, int stream, bool is_last) {
    struct buffer *text = &captured->unfinished[stream - 1];
    size_t size = text->size - (is_last ? 0 : count_unfinished(text));
    if (!size)
        return;
    captured->output(captured->owner, stream, text->data, size);
    buffer_drop_front(text, size);
}

static int take_output(void *owner, int stream, const char *data, size_t size) {
    struct captured *captured = owner;
    transcript_add(&captured->transcript, stream, data, size);
    if (captured->output) {
        buffer_add(&captured->unfinished[stream - 1], data, size);
        pass_on(captured, stream, false);
    }
    return buffer_status(&captured->unfinished[stream - 1]);
}

static void explained(void *owner) {
    struct captured *captured = owner;
    json_array_extend(json_object_get(captured->call.result, "events"),
                      json_object_get(captured->explanation.result, "events"));
    captured->finished(captured->owner);
}

static bool ask_for_hints(struct captured *captured) {
    const struct capture *streams = captured->transcript.streams;
    AUTO(buffer_free) struct buffer output = {0};
    if (!captured->explains || !json_integer_value(json_object_get(captured->call.result, "exit_code")))
        return false;
    capture_write(&streams[streams[1].total != 0], &output);
    AUTO_JSON json_t *question =
        client_question(captured->params, captured->call.result, output.data, output.size);
    captured->explanation = (struct client_call){.finished = explained, .owner = captured};
    return question && client_begin(captured->client, &captured->explanation, "explain", question) == 0;
}

/* As `specjail run` and a shell would, of a program that cannot be executed. */
static void add_complaint(struct captured *captured) {
    AUTO(buffer_free) struct buffer line = {0};
    const char *complaint = json_get_text(captured->call.result, "error");
    if (!*complaint || !streq(json_get_text(captured->call.result, "outcome"), "exited"))
        return;
    buffer_addf(&line, "specjail: %s\n", complaint);
    take_output(captured, 2, buffer_text(&line), line.size);
}

static void started(void *owner) {
    struct captured *captured = owner;
    if (captured->started)
        captured->started(captured->owner);
}

static void input_taken(void *owner) {
    struct captured *captured = owner;
    if (captured->input_taken)
        captured->input_taken(captured->owner);
}

static void finished(void *owner) {
    struct captured *captured = owner;
    add_complaint(captured);
    pass_on(captured, 1, true);
    pass_on(captured, 2, true);
    if (!ask_for_hints(captured))
        captured->finished(captured->owner);
}

int captured_begin(struct captured *captured, struct client *client, json_t *params) {
    bool has_input = captured->has_input || captured->input.size || captured->input_goes_on;
    captured->client = client;
    captured->params = json_incref(params);
    captured->transcript.streams[0].limit = captured->limit;
    captured->call = (struct client_call){.finished = finished,
                                          .output = take_output,
                                          .input = has_input ? buffer_text(&captured->input) : NULL,
                                          .input_size = captured->input.size,
                                          .input_goes_on = captured->input_goes_on,
                                          .input_taken = input_taken,
                                          .started = started,
                                          .owner = captured};
    return client_begin(client, &captured->call, "exec", params);
}

void captured_pause(struct captured *captured, int stream, bool paused) {
    captured->call.streams[stream].watch.events = paused && !captured->call.has_returned ? 0 : POLLIN;
}

bool captured_takes_input(const struct captured *captured) {
    const struct client_call *call = &captured->call;
    return call->input_goes_on && !call->has_returned && (!call->has_started || call->streams[0].call);
}

int captured_feed(struct captured *captured, const struct buffer *data, bool is_last) {
    struct client_call *call = &captured->call;
    buffer_drop_front(&captured->input, call->input_sent);
    buffer_add(&captured->input, data->data, data->size);
    call->input = buffer_text(&captured->input);
    call->input_size = captured->input.size;
    call->input_sent = 0;
    call->input_goes_on = !is_last;
    client_resume_input(call);
    return buffer_status(&captured->input);
}

void captured_kill(struct captured *captured) {
    client_signal(&captured->call, SIGKILL, false);
    captured_pause(captured, 1, false);
    captured_pause(captured, 2, false);
}

json_t *captured_report(const struct captured *captured) {
    json_t *report = captured->call.result;
    return transcript_fill(&captured->transcript, report) < 0 ? NULL : json_incref(report);
}

void captured_free(struct captured *captured) {
    client_call_free(&captured->call);
    client_call_free(&captured->explanation);
    json_decref(TAKE(captured->params));
    buffer_free(&captured->input);
    transcript_free(&captured->transcript);
    FOR_TABLE(text, captured->unfinished)
        buffer_free(text);
}
