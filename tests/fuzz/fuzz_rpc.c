/* The JSON-RPC layer of `serve` and `mcp`, with MCP's check of arguments behind it. Whatever comes in, each
 * line that goes out is a well-formed response, and no call is lost. */
#include <sys/mman.h>

#include "agents/mcp/session.h"
#include "api/params.h"
#include "base/fd.h"
#include "fuzz.h"

static const struct mcp_config config = {.workspace = "/work", .timeout = SECOND};

static int echo(void *owner, struct rpc_call *call, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    uint64_t count = 0;
    TRY(param_bytes(call->params, "data", &bytes, error));
    TRY(param_count(call->params, "count", 10, &count, error));
    require(count <= 10);
    return rpc_set_result(call, json_pack("{sI}", "size", (json_int_t)bytes.size), error);
}

static int linger(void *owner, struct rpc_call *call, struct error *error) {
    return RPC_TAKEN;
}

static int end(void *owner, struct rpc_call *call, struct error *error) {
    struct rpc_call *found = rpc_find(call->rpc, call->peer, json_object_get(call->params, "id"));
    if (found && found != call) {
        if (param_get(call->params, "silent"))
            rpc_silence(found);
        rpc_fail(found, RPC_CANCELLED, "cancelled", NULL);
    }
    return rpc_set_result(call, json_object(), error);
}

static int translate(void *owner, struct rpc_call *call, struct error *error) {
    json_t *asked = call->params;
    TRY(tool_check(&config, tool_find(call->method->name), asked, error));
    TRY(tool_confine_directory(config.workspace, asked, error));
    const char *cwd = json_get_text(asked, "cwd");
    require(!*cwd || streq(cwd, "/work") || (after_prefix(cwd, "/work/") && !strstr(cwd, "/../")));
    require(json_integer_value(json_object_get(asked, "timeout_ms")) <= 1000);
    require(!json_object_get(asked, "env") && !json_object_get(asked, "force"));
    return rpc_set_result(call, json_object(), error);
}

static const struct rpc_method methods[] = {
    {"echo", echo, "data data_base64 count "},
    {"linger", linger},
    {"end", end, "id silent ", .is_urgent = true},
    {"run", translate},
    {"race", translate},
    {"commit", translate},
};

static void check_response(const json_t *response) {
    const json_t *error = json_object_get(response, "error");
    require(streq(json_get_text(response, "jsonrpc"), "2.0"));
    require(!error != !json_object_get(response, "result"));
    require(error ? json_is_integer(json_object_get(error, "code"))
                  : json_object_get(response, "id") != NULL);
}

static void check_output(const char *text, size_t size) {
    for (const char *line = text, *stop; line < text + size; line = stop + 1) {
        require((stop = memchr(line, '\n', text + size - line)));
        AUTO_JSON json_t *message = json_loadb(line, stop - line, JSON_ALLOW_NUL, NULL);
        if (!json_array_size(message))
            check_response(message);
        for (size_t i = 0; i < json_array_size(message); i++)
            check_response(json_array_get(message, i));
    }
}

/* Each pair of bytes picks a member's name and its value. */
static void add_members(const uint8_t *data, size_t size, struct buffer *input) {
    static const char *const names[] = {"data",    "data_base64", "count",      "id",         "silent",
                                        "command", "cwd",         "timeout_ms", "candidates", "check",
                                        "pick",    "paths",       "env",        "force"};
    static const char *const values[] = {
        "null",       "true",     "0",           "1",         "1001",        "-1",
        "1e99",       "{}",       "[]",          "[1]",       "[\"a\"]",     "\"\"",
        "\"a\"",      "\"AA==\"", "\"\\u0000\"", "\"first\"", "\"a/../..\"", "\"/work/./a/..\"",
        "\"/worker\""};
    for (size_t i = 0; i + 1 < size; i += 2)
        buffer_addf(input, "%s\"%s\":%s", i ? "," : "", names[data[i] % COUNT(names)],
                    values[data[i + 1] % COUNT(values)]);
}

/* Random bytes are seldom a request, and jansson gives the fuzzer no guidance. So a line that starts with 1
 * to 6 calls that method: its second byte is the id, and the rest the members. One that starts with 7 or 8
 * opens or closes a batch. */
static void expand(const char *data, size_t size, struct buffer *input) {
    bool in_batch = false, is_first = false;
    for (size_t length; size; data += length, size -= length) {
        const char *stop = memchr(data, '\n', size);
        size_t method = (uint8_t)*data - (size_t)1;
        length = stop ? (size_t)(stop - data) + 1 : size;
        if (method == COUNT(methods) || method == COUNT(methods) + 1) {
            in_batch = is_first = method == COUNT(methods);
            buffer_add_text(input, in_batch ? "[" : "]\n");
        } else if (method < COUNT(methods) && length > 2) {
            buffer_addf(input, "%s{\"jsonrpc\":\"2.0\",\"id\":%d,\"method\":\"%s\",\"params\":{",
                        in_batch && !is_first ? "," : "", data[1] & 7, methods[method].name);
            add_members((const uint8_t *)data + 2, length - 2 - (stop != NULL), input);
            buffer_add_text(input, in_batch ? "}}" : "}}\n");
            is_first = false;
        } else {
            buffer_add(input, data, length);
        }
    }
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(buffer_free) struct buffer input = {0}, output = {0};
    AUTO_CLOSE int in = memfd_create("in", MFD_CLOEXEC), out = memfd_create("out", MFD_CLOEXEC);
    struct stdio_server server = {.rpc = {methods, COUNT(methods), .omits_unknown_id = size & 1}};
    expand(data, size, &input);
    require(write_all(in, input.data, input.size) == 0 && lseek(in, 0, SEEK_SET) == 0);
    stdio_server_start(&server, in, out, -1);
    while (stdio_server_step(&server))
        continue;
    require(stdio_server_close(&server, &(struct error){0}) == 0 && !server.rpc.call_count && !server.error);
    size_t written = lseek(out, 0, SEEK_CUR);
    char *room = buffer_reserve(&output, written + 1);
    require(room && pread(out, room, written, 0) == (ssize_t)written);
    check_output(room, written);
    return 0;
}
