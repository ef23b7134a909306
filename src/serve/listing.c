#include "serve/listing.h"

#include <sys/stat.h>

#include "base/path.h"

#define TIMEOUT (60 * SECOND)
#define SEPARATOR "\n//"

struct listed {
    const char *path;
    long long mode, size, modified;
};

static int by_path(const void *a, const void *b) {
    return path_compare(((const struct listed *)a)->path, ((const struct listed *)b)->path);
}

/* A record is "MODE SIZE TIME ./PATH", with the mode in hexadecimal. */
static int read_record(char *record, struct listed *file) {
    file->mode = strtoll(record, &record, 16);
    file->size = strtoll(record, &record, 10);
    file->modified = strtoll(record, &record, 10);
    file->path = after_prefix(record, " ./");
    if (!file->path)
        return -EBADMSG;
    /* A caller may join it to a directory of the host's. */
    AUTO_FREE char *enclosed = xasprintf("/%s/", file->path);
    return strstr(enclosed, "/../") || strstr(enclosed, "/./") || strstr(enclosed, "//") ? -EBADMSG : 0;
}

static int add_file(json_t *files, const struct listed *file) {
    const char *type = S_ISREG(file->mode)   ? "file"
                       : S_ISDIR(file->mode) ? "directory"
                       : S_ISLNK(file->mode) ? "link"
                                             : "other";
    json_t *object = json_pack("{ss sI sI sI}", "type", type, "size", (json_int_t)file->size, "mode",
                               (json_int_t)(file->mode & 07777), "modified", (json_int_t)file->modified);
    return json_append(files, object) ?: json_set_text(object, "path", file->path);
}

static int list(struct reader printed, struct buffer *answer) {
    AUTO_LIST struct {
        struct listed *items;
        size_t count;
    } all = {0};
    AUTO_JSON json_t *files = json_array();
    /* With a separator at each end. */
    AUTO_FREE char *text = xasprintf("\n%.*s//", (int)printed.left, printed.data ?: "");
    char *record = (char *)after_prefix(text, SEPARATOR);
    for (char *end; record && *record && (end = strstr(record, SEPARATOR));
         record = end + strlen(SEPARATOR)) {
        *end = '\0';
        TRY(read_record(record, LIST_ADD(&all)));
    }
    TRY(record && !*record ? 0 : -EBADMSG);
    if (all.count)
        qsort(all.items, all.count, sizeof *all.items, by_path);
    FOR_EACH(file, &all)
        TRY(add_file(files, file));
    return json_add_line(answer, files);
}

int listing_main(struct helper_job *job, struct error *error) {
    CHECK(list(job->input, &job->answer), error, "cannot read what the sandbox's find and stat have printed");
    return 0;
}

int listing_parse(const struct buffer *printed, json_t **result, struct error *error) {
    AUTO(buffer_free) struct buffer answer = {0};
    TRY(helper_call(&(struct helper_request){"listing", printed, .timeout = TIMEOUT}, &answer, error));
    *result = json_pack("{so}", "files", json_loadb(buffer_text(&answer), answer.size, 0, NULL));
    return *result ? 0 : refuse(error, "cannot read the answer of the listing helper");
}
