/* The images that jobs name. Each run opens its own, and the store sees to it that only one pulls it. */
#include "image/reference.h"
#include "image/store.h"
#include "ops/batch.h"

char *batch_image_anchor(const char *image, const char *directory) {
    AUTO(reference_free) struct reference reference = {0};
    if (reference_parse(&reference, image, &(struct error){0}) < 0 || !reference.path)
        return xstrdup(image);
    const char *prefix = reference.transport->prefix, *path = image + strlen(prefix);
    return *path == '/' ? xstrdup(image) : xasprintf("%s%s/%s", prefix, directory, path);
}

/* Null if the store does not have it: an image that was removed to free its space is not fetched again. */
static json_t *current_id(const struct places *places, const char *name, char *workspace) {
    AUTO(store_close) struct image_store store = {0};
    AUTO(reference_free) struct reference reference = {0};
    AUTO(image_close) struct image stored = {0}, current = {0};
    struct image_options options = {.roots = &(struct strings){&workspace, 1}};
    struct error error;
    int result = store_open(&store, places, &error);
    if (result == 0 && is_reference(name))
        result = reference_parse(&reference, name, &error)
                     ?: store_find_name(&store, reference.key, NULL, &stored, &error);
    return result < 0 || image_open(&current, places, name, &options, &error) < 0 ? json_null()
                                                                                  : json_string(current.id);
}

void batch_images_check(struct batch_jobs *jobs, const struct places *places) {
    AUTO_JSON json_t *ids = xcheck(json_object());
    FOR_EACH(job, jobs) {
        const char *name = json_get_text(job->last_image, "name");
        if (!*name || job->verdict == BATCH_DUE)
            continue;
        if (!json_object_get(ids, name))
            json_set(ids, name, current_id(places, name, job->workspace));
        if (*json_get_text(ids, name) &&
            !streq(json_get_text(ids, name), json_get_text(job->last_image, "id")))
            job->verdict = BATCH_DUE;
    }
}
