#include "lib/handle.h"

#include <pthread.h>
#include <stdio.h>

#include "base/fd.h"

struct connection {
    struct connection *next;
    struct loop loop;
    struct client *client;
};

struct specjail_sandbox {
    char id[64];
    pid_t owner;
    pthread_mutex_t lock, first_lock;
    struct connection *first; /* the owner's connection */
    struct connection *idle;
};

static void connection_free(struct connection *connection) {
    client_free(connection->client);
    loop_free(&connection->loop);
    free(connection);
}

static void handle_free(specjail_sandbox **pointer) {
    specjail_sandbox *sandbox = *pointer;
    if (!sandbox)
        return;
    for (struct connection *connection; (connection = sandbox->idle);) {
        sandbox->idle = connection->next;
        connection_free(connection);
    }
    connection_free(sandbox->first);
    pthread_mutex_destroy(&sandbox->lock);
    pthread_mutex_destroy(&sandbox->first_lock);
    free(sandbox);
}

/* With its first connection, which has no client yet. */
static specjail_sandbox *handle_new(void) {
    specjail_sandbox *sandbox = malloc(sizeof *sandbox);
    if (!sandbox)
        return NULL;
    *sandbox = (specjail_sandbox){.owner = getpid(),
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .first_lock = PTHREAD_MUTEX_INITIALIZER,
                                  .first = calloc(1, sizeof(struct connection))};
    if (sandbox->first)
        return sandbox;
    free(sandbox);
    return NULL;
}

static int await(struct client_call *call, struct error *error) {
    int result = client_wait(call);
    if (result == 0)
        return 0;
    *error = call->error;
    return result == -EPIPE || call->failure == RPC_INVALID ? result : -EIO;
}

static int take_id(specjail_sandbox *sandbox, const json_t *result, struct error *error) {
    snprintf(sandbox->id, sizeof sandbox->id, "%s", json_get_text(result, "id"));
    return *sandbox->id ? 0 : fail(error, -EBADMSG, "specjail did not name the sandbox");
}

int handle_open(const char *program, const struct strings *options, specjail_sandbox **result,
                struct error *error) {
    AUTO(handle_free) specjail_sandbox *sandbox = handle_new();
    AUTO(client_call_free) struct client_call opening = {0};
    if (!sandbox)
        return out_of_memory(error);
    int status =
        client_open(&sandbox->first->loop, program, options, &opening, &sandbox->first->client, error);
    if (status < 0)
        return status == -ENOENT || status == -EACCES || status == -ENOEXEC || status == -ENOTDIR ? -ENOEXEC
                                                                                                  : -EIO;
    if ((status = await(&opening, error)) == -EPIPE) {
        error_set(error, 0,
                  "%s ended without opening a sandbox; is it specjail " SPECJAIL_VERSION " or later?",
                  program);
        return -ENOEXEC;
    }
    TRY(status);
    if (json_integer_value(json_object_get(opening.result, "version")) != CONTROL_VERSION)
        return fail(error, -EPROTONOSUPPORT, "%s does not go with this library", program);
    TRY(take_id(sandbox, opening.result, error));
    *result = TAKE(sandbox);
    return 0;
}

int handle_fork(specjail_sandbox *origin, specjail_sandbox **result, struct error *error) {
    AUTO(handle_free) specjail_sandbox *fork = handle_new();
    AUTO_JSON json_t *params = json_pack("{sb}", "owned", true);
    AUTO(client_call_free) struct client_call call = {0};
    if (!fork || !params)
        return out_of_memory(error);
    TRY(handle_call(origin, "fork", params, &call, error) ?: take_id(fork, call.result, error));
    CHECK(client_adopt(&fork->first->loop, fd_take(&call.connection), &fork->first->client), error,
          "cannot talk to the fork");
    *result = TAKE(fork);
    return 0;
}

const char *handle_id(const specjail_sandbox *sandbox) {
    return sandbox ? sandbox->id : NULL;
}

/* Asked for, since the socket's name depends on an environment that the program may have changed. */
static int add_connection(specjail_sandbox *sandbox, struct connection *connection, struct error *error) {
    AUTO(client_call_free) struct client_call call = {0};
    pthread_mutex_lock(&sandbox->first_lock);
    client_begin(sandbox->first->client, &call, "connect", NULL);
    int status = await(&call, error);
    pthread_mutex_unlock(&sandbox->first_lock);
    TRY(status);
    CHECK(client_adopt(&connection->loop, fd_take(&call.connection), &connection->client), error,
          "cannot talk to the sandbox");
    return 0;
}

static int borrow(specjail_sandbox *sandbox, struct connection **result, struct error *error) {
    pthread_mutex_lock(&sandbox->lock);
    struct connection *connection = *result = sandbox->idle;
    if (connection)
        sandbox->idle = connection->next;
    pthread_mutex_unlock(&sandbox->lock);
    if (connection)
        return 0;
    if (!(connection = calloc(1, sizeof *connection)))
        return out_of_memory(error);
    int status = add_connection(sandbox, connection, error);
    if (status < 0) {
        connection_free(connection);
        return status;
    }
    *result = connection;
    return 0;
}

static void give_back(specjail_sandbox *sandbox, struct connection *connection) {
    pthread_mutex_lock(&sandbox->lock);
    connection->next = sandbox->idle;
    sandbox->idle = connection;
    pthread_mutex_unlock(&sandbox->lock);
}

int handle_call(specjail_sandbox *sandbox, const char *method, json_t *params, struct client_call *call,
                struct error *error) {
    struct connection *connection;
    if (!sandbox)
        return refuse(error, "the sandbox is NULL");
    /* Two processes on one connection would take each other's answers. */
    if (sandbox->owner != getpid())
        return refuse(error, "sandbox %s belongs to the process that opened it", sandbox->id);
    TRY(borrow(sandbox, &connection, error));
    client_begin(connection->client, call, method, params);
    int status = await(call, error);
    give_back(sandbox, connection);
    return status;
}

/* Hanging up would end it too, but we would not know when, and a forked child may hold the connection. */
void handle_close(specjail_sandbox *sandbox) {
    struct error ignored;
    if (sandbox && sandbox->owner == getpid())
        client_ask(sandbox->first->client, "discard", NULL, NULL, &ignored);
    handle_free(&sandbox);
}
