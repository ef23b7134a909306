#include "changes/inspector.h"

#include "base/capture.h"

static void put_proposed(struct buffer *out, const struct changes *changes) {
    buffer_put_u8(out, changes->proposed != NULL);
    for (size_t i = 0; changes->proposed && i < changes->manifest.count; i++) {
        buffer_put_u8(out, changes->proposed[i] != NULL);
        if (changes->proposed[i])
            buffer_put_string(out, changes->proposed[i]);
    }
}

static int read_proposed(struct reader *in, struct changes *changes) {
    if (!read_u8(in))
        return 0;
    const char **texts = calloc(changes->manifest.count, sizeof *texts);
    changes->proposed = texts;
    for (size_t i = 0; texts && i < changes->manifest.count; i++)
        texts[i] = read_u8(in) ? read_string(in) : NULL;
    return texts ? 0 : -ENOMEM;
}

int inspector_start(struct helper *helper, const struct changes *changes, const struct inspection *inspection,
                    struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    bool has_plan = inspection->plan && inspection->plan != &changes->manifest;
    int fds[2 * MAX_ROOTS + 1];
    size_t count = 0;
    for (size_t i = 0; i < changes->host.count; i++)
        fds[count++] = changes->host.tops[i];
    for (size_t i = 0; i < changes->layers.count; i++)
        fds[count++] = changes->layers.tops[i];
    if (changes->is_kept)
        fds[count++] = changes->store;
    buffer_put_u8(&input, changes->host.count);
    buffer_put_u8(&input, changes->layers.count);
    buffer_put_u8(&input, changes->is_kept);
    manifest_encode(&input, &changes->manifest);
    put_proposed(&input, changes);
    buffer_put_u8(&input, has_plan);
    if (has_plan)
        manifest_encode(&input, inspection->plan);
    buffer_add(&input, inspection->argument->data, inspection->argument->size);
    input.failed |= inspection->argument->failed;
    /* A commit goes on through a Ctrl-C, which reaches the whole process group. */
    return helper_start(helper,
                        &(struct helper_request){inspection->role, &input, fds, count, inspection->timeout,
                                                 .own_session = true},
                        error);
}

static int decode(struct helper_job *job, struct changes *changes, struct manifest *plan) {
    struct reader *in = &job->input;
    size_t hosts = read_u8(in), layers = read_u8(in);
    changes->is_kept = read_u8(in);
    if (MAX(hosts, layers) > MAX_ROOTS)
        return -EBADMSG;
    while (hosts--)
        TRY(root_fds_add(&changes->host, fds_shift(&job->fds)));
    while (layers--)
        TRY(root_fds_add(&changes->layers, fds_shift(&job->fds)));
    changes->store = fds_shift(&job->fds);
    TRY(manifest_decode(in, &changes->manifest));
    TRY(read_proposed(in, changes));
    if (read_u8(in))
        return manifest_decode(in, plan);
    *plan = changes->manifest;
    return in->failed ? -EBADMSG : 0;
}

int inspector_accept(struct helper_job *job, struct inspected *inspected, struct error *error) {
    *inspected = (struct inspected){0};
    CHECK(decode(job, &inspected->changes, &inspected->plan), error,
          "the inspector cannot read the manifest");
    return 0;
}

int inspect(const struct changes *changes, const struct inspection *inspection, helper_receive *receive,
            void *context, struct error *error) {
    struct helper helper;
    TRY(inspector_start(&helper, changes, inspection, error));
    return helper_finish(&helper, receive, context, error);
}

int receive_into_capture(void *context, const char *data, size_t size) {
    capture_add(context, data, size);
    return 0;
}
