#include "api/rpc.h"

#include "api/params.h"
#include "base/fd.h"

struct rpc_batch {
    json_t *responses;
    size_t holders;
};

static void send_message(struct rpc_peer *peer, json_t *message, struct rpc_call *call) {
    if (peer)
        peer->send(peer, message, call);
    json_decref(message);
}

/* Takes `value` over. */
static void respond(struct rpc_call *call, const char *key, json_t *value) {
    json_t *response = json_pack("{s:s,s:O?,s:o}", "jsonrpc", "2.0", "id", call->id, key, value);
    if (!call->id && call->rpc->omits_unknown_id)
        json_object_del(response, "id");
    if (!call->batch)
        send_message(call->peer, response, call);
    else if (json_append(call->batch->responses, response) < 0)
        send_message(call->peer, NULL, call);
}

static void batch_release(struct rpc_peer *peer, struct rpc_batch *batch) {
    if (!batch || --batch->holders)
        return;
    if (json_array_size(batch->responses))
        send_message(peer, TAKE(batch->responses), NULL);
    json_decref(batch->responses);
    free(batch);
}

static json_t *make_error(enum rpc_failure failure, const char *message, json_t *data) {
    data = data ?: json_object();
    json_set_text(data, "kind", rpc_failures[failure].kind);
    return json_pack("{s:i,s:o,s:o}", "code", rpc_failures[failure].code, "message", json_text(message),
                     "data", data);
}

static void conclude(struct rpc_call *call, const char *key, json_t *value) {
    struct rpc_call **slot = &call->rpc->calls;
    while (*slot != call)
        slot = &(*slot)->next;
    *slot = call->next;
    call->rpc->call_count--;
    if (call->id)
        respond(call, key, value);
    else
        json_decref(value);
    batch_release(call->peer, call->batch);
    fd_close(&call->fd);
    json_decref(call->id);
    json_decref(call->params);
    json_decref(call->result);
    free(call);
}

void rpc_fail(struct rpc_call *call, enum rpc_failure failure, const char *message, json_t *data) {
    call->failure = failure;
    conclude(call, "error", make_error(failure, message, data));
}

void rpc_answer(struct rpc_call *call, json_t *result) {
    if (result)
        conclude(call, "result", result);
    else
        rpc_fail(call, RPC_FAILED, "there is no memory for the result", NULL);
}

int rpc_set_result(struct rpc_call *call, json_t *result, struct error *error) {
    return (call->result = result) ? 0 : out_of_memory(error);
}

static void rpc_return(struct rpc_call *call, int status, const struct error *error) {
    if (status < 0)
        rpc_fail(call,
                 call->failure
                     ?: status == -EINVAL ? RPC_INVALID
                                          : RPC_FAILED,
                 error->text, TAKE(call->data));
    else
        rpc_answer(call, TAKE(call->result) ?: json_object());
}

void rpc_silence(struct rpc_call *call) {
    json_decref(TAKE(call->id));
}

void rpc_notify(struct rpc_peer *peer, const char *method, json_t *params) {
    send_message(peer, json_pack("{s:s,s:s,s:o}", "jsonrpc", "2.0", "method", method, "params", params),
                 NULL);
}

void rpc_reject(const struct rpc_call *call, enum rpc_failure failure, const char *message, json_t *data) {
    respond(&(struct rpc_call){call->rpc, call->peer, call->id, .failure = failure, .fd = -EBADF,
                               .batch = call->batch},
            "error", make_error(failure, message, data));
}

struct rpc_call *rpc_add_call(struct rpc *rpc, struct rpc_peer *peer, json_t *id) {
    struct rpc_call *call = xcalloc(1, sizeof *call), **end = &rpc->calls;
    *call = (struct rpc_call){rpc, peer, id, .fd = -EBADF};
    while (*end)
        end = &(*end)->next;
    rpc->call_count++;
    return *end = call;
}

struct rpc_call *rpc_find(const struct rpc *rpc, const struct rpc_peer *peer, const json_t *id) {
    struct rpc_call *call = rpc->calls;
    while (call && (call->peer != peer || !json_equal(call->id, id)))
        call = call->next;
    return call;
}

struct rpc_call *rpc_next_waiting(const struct rpc *rpc) {
    struct rpc_call *call = rpc->calls;
    while (call && !call->is_waiting)
        call = call->next;
    return call;
}

void *rpc_job_from(const struct rpc_call *call) {
    while (call && !call->job)
        call = call->next;
    return call ? call->job : NULL;
}

void rpc_dispatch(struct rpc_call *call) {
    struct error error = {"failed without giving a reason"};
    call->is_waiting = false;
    int status = call->method->function(call->rpc->owner, call, &error);
    if (status != RPC_TAKEN)
        rpc_return(call, status, &error);
}

static bool is_id(const json_t *id) {
    return json_is_string(id) || json_is_number(id) || json_is_null(id);
}

static const char *find_flaw(const struct rpc *rpc, const struct rpc_peer *peer, const json_t *request) {
    const json_t *id = json_object_get(request, "id"), *params = json_object_get(request, "params");
    if (!json_is_object(request))
        return "a request is an object";
    if (!streq(json_get_text(request, "jsonrpc"), "2.0"))
        return "'jsonrpc' must be \"2.0\"";
    if (param_text(request, "method", &(const char *){0}, &(struct error){0}) < 0)
        return "'method' must be a string";
    if (id && !is_id(id))
        return "'id' must be a string or a number";
    if (params && !json_is_object(params) && !json_is_array(params))
        return "'params' must be an object";
    return rpc_find(rpc, peer, id) ? "a request with this id is still under way" : NULL;
}

static bool is_listed(const char *words, const char *word) {
    for (; *words; words += strcspn(words, " ") + 1)
        if (strlen(word) == strcspn(words, " ") && after_prefix(words, word))
            return true;
    return false;
}

static int admit(struct rpc_call *call, const char *name, struct error *error) {
    const struct rpc *rpc = call->rpc;
    const char *key;
    json_t *value;
    for (size_t i = 0; i < rpc->method_count; i++)
        if (streq(rpc->methods[i].name, name))
            call->method = &rpc->methods[i];
    if (!call->method) {
        call->failure = RPC_METHOD;
        return refuse(error, "there is no method '%.100s'", name);
    }
    if (rpc->max_calls && rpc->call_count > rpc->max_calls && !call->method->is_urgent) {
        call->failure = RPC_BUSY;
        return refuse(error, "at most %zu calls can be under way", rpc->max_calls);
    }
    if (!json_is_object(call->params))
        return call->params ? refuse(error, "'params' must be an object") : out_of_memory(error);
    json_object_foreach(call->params, key, value) {
        if (call->method->members && !is_listed(call->method->members, key))
            return refuse(error, "%s has no parameter '%s'", name, key);
    }
    return 0;
}

static void take_request(struct rpc *rpc, struct rpc_peer *peer, struct rpc_batch *batch,
                         const json_t *request) {
    json_t *id = json_object_get(request, "id");
    const char *flaw = find_flaw(rpc, peer, request);
    struct error error;
    if (flaw) {
        rpc_reject(&(struct rpc_call){rpc, peer, is_id(id) ? id : NULL, .batch = batch}, RPC_REQUEST, flaw,
                   NULL);
        return;
    }
    struct rpc_call *call = rpc_add_call(rpc, peer, json_incref(id));
    call->params = json_incref(json_object_get(request, "params")) ?: json_object();
    call->batch = batch;
    if (batch)
        batch->holders++;
    int status = admit(call, json_get_text(request, "method"), &error);
    call->is_waiting = true;
    if (status < 0)
        rpc_return(call, status, &error);
    else if (!rpc->queues)
        rpc_dispatch(call);
}

void rpc_receive(struct rpc *rpc, struct rpc_peer *peer, const json_t *message) {
    if (!json_is_array(message)) {
        take_request(rpc, peer, NULL, message);
        return;
    }
    struct rpc_batch *batch = xcalloc(1, sizeof *batch);
    *batch = (struct rpc_batch){json_array(), 1};
    for (size_t i = 0; i < json_array_size(message); i++)
        take_request(rpc, peer, batch, json_array_get(message, i));
    batch_release(peer, batch);
}
