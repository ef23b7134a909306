#include "rpc/rpc.h"

#define QUOTED_START 64

static const struct {
    int code;
    const char *kind;
} failures[] = {
    [RPC_PARSE] = {-32700, "parse"},
    [RPC_REQUEST] = {-32600, "request"},
    [RPC_METHOD] = {-32601, "method"},
    [RPC_INVALID] = {-32602, "invalid"},
    [RPC_FAILED] = {-32603, "failed"},
    [RPC_UNAVAILABLE] = {1, "unavailable"},
    [RPC_CLOSED] = {2, "closed"},
    [RPC_FILE] = {3, "file"},
    [RPC_BUSY] = {4, "busy"},
    [RPC_CANCELLED] = {5, "cancelled"},
    [RPC_ROLLED_BACK] = {6, "rolled_back"},
    [RPC_VERSION] = {-32022, "version"},
};

struct rpc_batch {
    json_t *responses;
    size_t holders;
};

/* A lost response would leave the client waiting for ever, so a NULL `message` ends the server. */
static void send_message(struct rpc *rpc, json_t *message) {
    rpc->lines.output.failed |= !message || json_add_line(&rpc->lines.output, message) < 0;
    json_decref(message);
    lines_flush(&rpc->lines);
}

static void respond(struct rpc *rpc, struct rpc_batch *batch, json_t *id, const char *key, json_t *value) {
    json_t *response = json_pack("{s:s,s:O?,s:o}", "jsonrpc", "2.0", "id", id, key, value);
    if (!id && rpc->omits_unknown_id)
        json_object_del(response, "id");
    if (!batch)
        send_message(rpc, response);
    else if (json_append(batch->responses, response) < 0)
        send_message(rpc, NULL);
}

static void batch_release(struct rpc *rpc, struct rpc_batch *batch) {
    if (!batch || --batch->holders)
        return;
    if (json_array_size(batch->responses))
        send_message(rpc, TAKE(batch->responses));
    json_decref(batch->responses);
    free(batch);
}

static json_t *make_error(enum rpc_failure failure, const char *message, json_t *data) {
    data = data ?: json_object();
    json_set_text(data, "kind", failures[failure].kind);
    return json_pack("{s:i,s:o,s:o}", "code", failures[failure].code, "message", json_text(message), "data",
                     data);
}

static void conclude(struct rpc_call *call, const char *key, json_t *value) {
    struct rpc *rpc = call->rpc;
    struct rpc_call **slot = &rpc->calls;
    while (*slot != call)
        slot = &(*slot)->next;
    *slot = call->next;
    rpc->call_count--;
    if (call->id)
        respond(rpc, call->batch, call->id, key, value);
    else
        json_decref(value);
    batch_release(rpc, call->batch);
    json_decref(call->id);
    free(call);
}

void rpc_fail(struct rpc_call *call, enum rpc_failure failure, const char *message, json_t *data) {
    conclude(call, "error", make_error(failure, message, data));
}

void rpc_answer(struct rpc_call *call, json_t *result) {
    if (result)
        conclude(call, "result", result);
    else
        rpc_fail(call, RPC_FAILED, "there is no memory for the result", NULL);
}

void rpc_silence(struct rpc_call *call) {
    json_decref(TAKE(call->id));
}

void rpc_notify(struct rpc *rpc, const char *method, json_t *params) {
    send_message(rpc, json_pack("{s:s,s:s,s:o}", "jsonrpc", "2.0", "method", method, "params", params));
}

struct rpc_call *rpc_find(const struct rpc *rpc, const json_t *id) {
    struct rpc_call *call = rpc->calls;
    while (call && !json_equal(call->id, id))
        call = call->next;
    return call;
}

static bool is_word(const json_t *value) {
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

static bool is_id(const json_t *id) {
    return json_is_string(id) || json_is_number(id) || json_is_null(id);
}

static const char *find_flaw(const struct rpc *rpc, const json_t *request) {
    const json_t *id = json_object_get(request, "id"), *params = json_object_get(request, "params");
    if (!json_is_object(request))
        return "a request is an object";
    if (!streq(json_get_text(request, "jsonrpc"), "2.0"))
        return "'jsonrpc' must be \"2.0\"";
    if (!is_word(json_object_get(request, "method")))
        return "'method' must be a string";
    if (id && !is_id(id))
        return "'id' must be a string or a number";
    if (params && !json_is_object(params) && !json_is_array(params))
        return "'params' must be an object";
    return rpc_find(rpc, id) ? "a request with this id is still under way" : NULL;
}

static bool is_listed(const char *words, const char *word) {
    for (; *words; words += strcspn(words, " ") + 1)
        if (strlen(word) == strcspn(words, " ") && after_prefix(words, word))
            return true;
    return false;
}

static int check_members(const struct rpc_method *method, json_t *params, struct error *error) {
    const char *key;
    json_t *value;
    if (!json_is_object(params))
        return refuse(error, "'params' must be an object");
    json_object_foreach(params, key, value) {
        if (method->members && !is_listed(method->members, key))
            return refuse(error, "%s has no parameter '%s'", method->name, key);
    }
    return 0;
}

static void dispatch(struct rpc_call *call, const char *name, json_t *params) {
    struct rpc *rpc = call->rpc;
    struct error error = {"failed without giving a reason"};
    for (size_t i = 0; i < rpc->method_count; i++)
        if (streq(rpc->methods[i].name, name))
            call->method = &rpc->methods[i];
    if (!call->method) {
        error_set(&error, 0, "there is no method '%s'", name);
        rpc_fail(call, RPC_METHOD, error.text, NULL);
    } else if (rpc->call_count > RPC_MAX_CALLS && !call->method->is_urgent) {
        error_set(&error, 0, "at most %d requests can be under way", RPC_MAX_CALLS);
        rpc_fail(call, RPC_BUSY, error.text, NULL);
    } else {
        int result = check_members(call->method, params, &error)
                         ?: call->method->handle(rpc->owner, call, params, &error);
        if (result < 0)
            rpc_fail(call,
                     result == -EINVAL  ? RPC_INVALID
                     : result == -ESRCH ? RPC_CLOSED
                                        : RPC_FAILED,
                     error.text, NULL);
    }
}

static void take_request(struct rpc *rpc, struct rpc_batch *batch, const json_t *request) {
    json_t *id = json_object_get(request, "id");
    const char *flaw = find_flaw(rpc, request);
    if (flaw) {
        respond(rpc, batch, is_id(id) ? id : NULL, "error", make_error(RPC_REQUEST, flaw, NULL));
        return;
    }
    AUTO_JSON json_t *params = json_incref(json_object_get(request, "params")) ?: json_object();
    struct rpc_call *call = params ? malloc(sizeof *call) : NULL;
    if (!call) {
        send_message(rpc, NULL);
        return;
    }
    *call = (struct rpc_call){rpc, json_incref(id), .batch = batch, .next = rpc->calls};
    rpc->calls = call;
    rpc->call_count++;
    if (batch)
        batch->holders++;
    dispatch(call, json_get_text(request, "method"), params);
}

static void take_batch(struct rpc *rpc, const json_t *requests) {
    struct rpc_batch *batch = malloc(sizeof *batch);
    if (!batch) {
        send_message(rpc, NULL);
        return;
    }
    *batch = (struct rpc_batch){json_array(), 1};
    for (size_t i = 0; i < json_array_size(requests); i++)
        take_request(rpc, batch, json_array_get(requests, i));
    batch_release(rpc, batch);
}

/* With no id to give, the start of the line lets a client tell which request it was. */
static void reject_line(struct rpc *rpc, enum rpc_failure failure, const struct error *error,
                        const char *line, size_t size) {
    json_t *data = json_object();
    json_set_bytes(data, "start", line, MIN(size, QUOTED_START));
    respond(rpc, NULL, NULL, "error", make_error(failure, error->text, data));
}

static void take_line(void *owner, const char *line, size_t size, bool too_long) {
    struct rpc *rpc = owner;
    struct error error;
    json_error_t syntax;
    if (too_long) {
        error_set(&error, 0, "a message can be at most %d MiB long", (int)(LINE_MAX_SIZE / MIB));
        reject_line(rpc, RPC_REQUEST, &error, line, size);
        return;
    }
    if (strspn(line, " \t\r") >= size)
        return;
    AUTO_JSON json_t *message =
        json_loadb(line, size, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &syntax);
    if (!message) {
        error_set(&error, 0, "the message is not JSON: %s", syntax.text);
        reject_line(rpc, RPC_PARSE, &error, line, size);
    } else if (!json_is_array(message)) {
        take_request(rpc, NULL, message);
    } else if (json_array_size(message) && json_array_size(message) <= RPC_MAX_BATCH) {
        take_batch(rpc, message);
    } else {
        error_set(&error, 0, "a batch has 1 to %d requests", RPC_MAX_BATCH);
        reject_line(rpc, RPC_REQUEST, &error, line, size);
    }
}

static void relieved(void *owner) {
    struct rpc *rpc = owner;
    rpc->relieved(rpc->owner);
}

int rpc_start(struct rpc *rpc, struct loop *loop, int in, int out) {
    rpc->lines = (struct lines){.take = take_line, .relieved = relieved, .owner = rpc};
    return lines_start(&rpc->lines, loop, in, out);
}

void rpc_close(struct rpc *rpc) {
    while (rpc->calls)
        rpc_fail(rpc->calls, RPC_CLOSED, "the server is ending",
                 NULL); // NOLINT(*Malloc): it unlinks the call
    lines_close(&rpc->lines);
}
