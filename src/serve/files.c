/* The methods that carry a file, or a list of files, in a message. */
#include "base/text.h"
#include "serve/listing.h"
#include "serve/server.h"

int job_read_path(struct job *job, struct error *error) {
    if (word_from_json(param_get(job->request->params, "path"), &job->path) < 0 || !*job->path)
        return refuse(error, "'path' must be a string that is not empty and holds no NUL");
    job->transfer.path = job->path;
    return 0;
}

int job_transfer(struct job *job, void (*finished)(void *job)) {
    job->command.finished = finished;
    job->command.owner = job;
    if (transfer_begin(&job->command, job->session->client, &job->transfer) < 0)
        finished(job);
    return RPC_TAKEN;
}

/* Only one of the two forms, since a file can be large. */
static json_t *describe_contents(const struct buffer *contents) {
    AUTO(buffer_free) struct buffer exact = {0};
    if (utf8_valid(contents->data, contents->size))
        return json_pack("{s:s%}", "data", buffer_text(contents), contents->size);
    text_add_base64(&exact, contents->data, contents->size);
    return exact.failed ? NULL : json_pack("{s:s}", "data_base64", exact.data);
}

static void transferred(void *owner) {
    struct job *job = owner;
    AUTO(buffer_free) struct buffer contents = {0};
    json_t *listing = NULL;
    enum transfer_kind kind = job->transfer.kind;
    struct error error;
    if (job_ends_badly(job, &job->command.call))
        return;
    int result = transfer_outcome(&job->command, &job->transfer, &contents, &error);
    if (result == 0 && (kind == TRANSFER_LIST || kind == TRANSFER_LIST_TREE))
        result = listing_parse(&contents, &listing, &error);
    if (result < 0)
        job_fail_on_file(job, result, error);
    else
        job_answer(job, listing ?: kind == TRANSFER_READ ? describe_contents(&contents) : json_object());
}

int start_read_file(struct job *job, struct error *error) {
    job->transfer.kind = TRANSFER_READ;
    return job_read_path(job, error) ?: job_transfer(job, transferred);
}

int start_write_file(struct job *job, struct error *error) {
    int has_data =
        job_read_path(job, error) ?: param_bytes(job->request->params, "data", &job->command.input, error);
    TRY(has_data);
    if (!has_data)
        return refuse(error, "write_file needs 'data' or 'data_base64'");
    if (job->command.input.size > TRANSFER_MAX_SIZE)
        return refuse(error, "at most %d MiB can be written at once; upload takes any size",
                      (int)(TRANSFER_MAX_SIZE / MIB));
    job->transfer.kind = TRANSFER_WRITE;
    return job_transfer(job, transferred);
}

int start_list_files(struct job *job, struct error *error) {
    json_t *params = job->request->params;
    bool recurses = false;
    TRY(param_flag(params, "recursive", &recurses, error));
    if (!param_get(params, "path"))
        CHECK(json_set_text(params, "path", "."), error, "cannot list the files");
    job->transfer.kind = recurses ? TRANSFER_LIST_TREE : TRANSFER_LIST;
    job->command.limit = LISTING_MAX_SIZE;
    return job_read_path(job, error) ?: job_transfer(job, transferred);
}
