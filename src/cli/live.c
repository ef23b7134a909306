#include "cli/live.h"

#include "cli/output.h"
#include "limits/cgroup.h"
#include "sandbox/run.h"
#include "scratch/roots.h"

#define MAX_MANIFEST (4 * GIB)
/* A daemon that is busy with a long call is listed without its details. */
#define INFO_PATIENCE (2 * SECOND)

/* A killed daemon leaves its socket, and its files, to the next sweep. */
static void sweep(void) {
    struct scratch scratch = {0};
    struct error ignored;
    if (scratch_create(&scratch, &ignored) == 0)
        scratch_sweep(&scratch, cgroup_remove_stale);
    scratch_remove(&scratch);
}

int live_connect(struct live *live, const char *id, struct error *error) {
    AUTO(strings_free) struct strings ids = {0};
    int result = client_connect(&live->loop, id, &live->client, error);
    if (result == -ENOENT && control_list(&ids) == 0 && strings_contain(&ids, id))
        sweep();
    return result;
}

void live_close(struct live *live) {
    client_free(TAKE(live->client));
    loop_free(&live->loop);
}

/* main() takes -EPIPE for a reader of its output that has gone. */
static int make_call(struct live *live, struct client_call *call, const char *method, json_t *params,
                     struct error *error) {
    client_begin(live->client, call, method, params);
    if (client_wait(call) == 0)
        return 0;
    live->was_rolled_back = call->failure == RPC_ROLLED_BACK;
    return refuse(error, "%s", call->error.text);
}

int live_connect_current(struct live *live, const char *id, struct error *error) {
    AUTO(client_call_free) struct client_call call = {0};
    TRY(live_connect(live, id, error));
    TRY(make_call(live, &call, "info", NULL, error));
    if (call.is_from_older_build)
        return refuse(
            error,
            "sandbox %s was opened by an older build of specjail; end it with 'specjail commit %s' or "
            "'specjail discard %s', and open a new one",
            id, id, id);
    return 0;
}

int live_ask(struct live *live, const char *method, json_t *params, json_t **result, struct error *error) {
    AUTO(client_call_free) struct client_call call = {0};
    TRY(make_call(live, &call, method, params, error));
    if (result)
        *result = TAKE(call.result);
    return 0;
}

int live_status(const struct live *live, int result, const struct error *error) {
    if (result >= 0 || !live->was_rolled_back)
        return result;
    say("%s", error->text);
    return STATUS_VIOLATION;
}

int live_changes(struct live *live, struct changes *changes, struct error *error) {
    AUTO(client_call_free) struct client_call call = {0};
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO_FREE char *path = NULL;
    TRY(make_call(live, &call, "manifest", NULL, error));
    CHECK(read_all(call.connection, &bytes, MAX_MANIFEST)
              ?: word_from_json(json_object_get(call.result, "scratch"), &path),
          error, "cannot read the sandbox's changes");
    struct reader in = reader_of(bytes.data, bytes.size);
    CHECK(manifest_decode(&in, &changes->manifest), error, "cannot read the sandbox's changes");
    TRY(root_fds_open_host(&changes->host, &changes->manifest, error));
    AUTO_CLOSE int scratch = open_canonical(path, O_PATH | O_DIRECTORY);
    for (size_t i = 0; i < changes->host.count; i++)
        CHECK(root_fds_add(&changes->layers, open_beneath(scratch, root_layer_name(i).text, O_PATH)), error,
              "cannot open the sandbox's files");
    return 0;
}

static void give_up(void *owner) {
}

static json_t *describe(struct live *live, const char *id) {
    AUTO(client_call_free) struct client_call call = {0};
    struct watch timer = {.deadline = clock_now() + INFO_PATIENCE, .ready = give_up};
    int result = client_begin(live->client, &call, "info", NULL);
    loop_add(&live->loop, &timer);
    while (result == 0 && !call.is_done && timer.deadline)
        result = loop_step(&live->loop);
    loop_remove(&live->loop, &timer);
    return json_pack("{si ss sb ss ss ss sO*}", "version", 1, "id", id, "open", true, "time",
                     json_get_text(call.result, "time"), "workspace", json_get_text(call.result, "workspace"),
                     "sandbox", json_get_text(call.result, "sandbox"), "checkpoints",
                     json_object_get(call.result, "checkpoints"));
}

int live_describe_all(json_t *array) {
    AUTO(strings_free) struct strings ids = {0};
    struct error ignored;
    TRY(control_list(&ids));
    FOR_EACH(id, &ids) {
        AUTO(live_close) struct live live = {0};
        if (live_connect(&live, *id, &ignored) == 0)
            TRY(json_append(array, describe(&live, *id)));
    }
    return 0;
}
