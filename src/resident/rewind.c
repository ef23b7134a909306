/* The methods that save a sandbox's files, and that put others in their place. */
#include "resident/resident.h"

#include "proto/client.h"

int method_checkpoint(struct resident *resident, struct request *request, struct error *error) {
    AUTO_FREE char *name = NULL;
    TRY(request_word(request, "name", &name, error));
    TRY(fault_tell(resident, request, error));
    TRY(checkpoints_take(&resident->checkpoints, &resident->run.sandbox, name, error));
    request->result = json_pack("{ss}", "name", checkpoints_last(&resident->checkpoints));
    return request->result ? 0 : out_of_memory(error);
}

static int abandon_files(struct resident *resident, struct request *request, struct error *error) {
    /* First, since what they have yet to write out is not wanted. A violation still counts. */
    if (resident->run.sandbox.link)
        link_receive_now(resident->run.sandbox.link);
    sandbox_end(&resident->run.sandbox);
    /* A kept copy of these changes is about to be the only one. */
    *resident->kept_copy = '\0';
    if (!resident->is_stalled)
        return resident_stop(resident, request, error);
    resident->is_stalled = false;
    return 0;
}

int method_rollback(struct resident *resident, struct request *request, struct error *error) {
    struct sandbox *sandbox = &resident->run.sandbox;
    AUTO_FREE char *name = NULL;
    TRY(request_word(request, "name", &name, error));
    TRY(checkpoints_check_mode(sandbox, error));
    TRY(checkpoints_check_name(&resident->checkpoints, name, error));
    TRY(abandon_files(resident, request, error));
    return resident_resume(resident, checkpoints_restore(&resident->checkpoints, sandbox, name, error),
                           error);
}

int resident_start_over(struct resident *resident, struct request *request, struct error *error) {
    struct sandbox *sandbox = &resident->run.sandbox;
    TRY(checkpoints_check_mode(sandbox, error));
    TRY(abandon_files(resident, request, error));
    return resident_resume(resident, checkpoints_start_over(&resident->checkpoints, sandbox, error), error);
}

int method_hand_over(struct resident *resident, struct request *request, struct error *error) {
    struct run *run = &resident->run;
    if (!*resident->parent)
        return refuse(error, "sandbox %s is no fork", run->group.scratch.id);
    TRY(fault_tell(resident, request, error));
    AUTO_CLOSE int scratch = open_beneath(run->group.scratch.base, resident->parent, O_RDONLY | O_DIRECTORY);
    CHECK(scratch, error, "cannot reach sandbox %s", resident->parent);
    return checkpoints_hand_over(&run->sandbox, scratch, error);
}

static int fetch_files(struct resident *resident, const char *id, struct error *error) {
    struct client_call call = {0};
    struct client *client;
    TRY(client_connect(&resident->run.loop, id, &client, error));
    client_begin(client, &call, "hand_over", NULL);
    while (!call.is_done && !resident->is_ending)
        sandbox_step(&resident->run.sandbox);
    int result = call.result ? 0 : -EIO;
    error_set(error, 0, "cannot get the files of %s: %.900s", id,
              call.is_done ? call.error.text : "the sandbox is ending");
    client_call_free(&call);
    client_free(client);
    return result;
}

int method_adopt(struct resident *resident, struct request *request, struct error *error) {
    AUTO_FREE char *id = NULL;
    TRY(request_word(request, "id", &id, error));
    /* Only a fork has the same policy. Nor can two sandboxes then wait for each other. */
    if (!id || !strings_contain(&resident->forks, id))
        return refuse(error, "'id' must name a fork of this sandbox");
    TRY(fetch_files(resident, id, error));
    TRY(abandon_files(resident, request, error));
    return resident_resume(resident, checkpoints_adopt(&resident->run.sandbox, error), error);
}
