#include "sandbox/archive.h"

#include "base/cursor.h"
#include "sandbox/freeze.h"

int archive_call(struct sandbox *sandbox, const struct archive_request *request, const struct buffer *input,
                 struct buffer *answer, struct error *error) {
    AUTO(buffer_free) struct buffer all = {.failed = input->failed};
    int fds[] = {request->scratch, request->from.store, request->to.store};
    struct helper helper;
    buffer_add(&all, request, sizeof *request);
    buffer_add(&all, input->data, input->size);
    TRY(helper_start(&helper, &(struct helper_request){"checkpoint", &all, fds, COUNT(fds)}, error));
    while (!sandbox_await(sandbox, helper.socket))
        continue;
    return helper_finish(&helper, receive_into_buffer, answer, error);
}

void archive_unsave(const struct archive_request *request) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_FREE char *archive = xasprintf(ARCHIVE_NAME, request->to.number);
    AUTO_FREE char *blobs = xasprintf(BATCH_PREFIX, request->batch);
    directory_list(request->to.store, &names);
    FOR_EACH(name, &names)
        if (streq(*name, archive) || after_prefix(*name, blobs))
            unlinkat(request->to.store, *name, 0);
}

bool archive_covers(const char *name) {
    static const char *const prefixes[] = {"upper", "layer-", "home", "tmp", "var-tmp", "run"};
    FOR_TABLE(prefix, prefixes)
        if (after_prefix(name, *prefix))
            return true;
    return false;
}
