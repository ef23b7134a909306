/* The steps of a pull. All that an image holds is parsed by helpers, whose answers are checked here. */
#include "image/image.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "image/manifest.h"
#include "image/reference.h"
#include "image/skopeo.h"
#include "image/store.h"

struct pull {
    const struct image_store *store;
    const struct image_options *options;
    struct image *image;
    struct error *error;

    struct image_manifest manifest;
    size_t layers_begun;
    struct buffer answer; /* of the unpacking, after its bytes of progress */
};

static void pull_free(struct pull *pull) {
    image_manifest_free(&pull->manifest);
    buffer_free(&pull->answer);
}

void image_close(struct image *image) {
    if (image->root)
        fd_close(&image->lock);
    free(image->name);
    free(image->id);
    free(image->root);
    strings_free(&image->environment);
    free(image->working_directory);
    free(image->home);
    *image = (struct image){0};
}

struct short_text image_format_size(uint64_t bytes) {
    if (bytes >= GIB)
        return short_format("%.1fG", (double)bytes / GIB);
    uint64_t unit = bytes >= MIB ? MIB : KIB;
    return short_format("%ju%c", (uintmax_t)((bytes + unit - 1) / unit), unit == MIB ? 'M' : 'K');
}

/* A new string. A relative path starts at the root. */
static char *normalise(const char *path) {
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_FREE char *absolute = xasprintf("/%s", path);
    path_resolve_in(absolute, read_no_link, NULL, &place);
    return xcheck(TAKE(place.path));
}

static int read_manifest(struct pull *pull, const struct reference *source, int directory) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    buffer_put_string(&input, source->transport->blobs);
    buffer_put_string(&input, source->tag);
    buffer_add(&input, source->version.data, source->version.size);
    TRY(helper_call(&(struct helper_request){"image-manifest", &input, &directory, 1}, &answer, pull->error));
    struct reader in = reader_of(answer.data, answer.size);
    code_image_manifest(&(struct codec){.in = &in}, &pull->manifest);
    FOR_EACH(variable, &pull->manifest.environment)
        in.failed |= **variable == '=' || !strchr(*variable, '=');
    CHECK(reader_finish(&in), pull->error, "cannot read the answer of the image-manifest helper");
    return 0;
}

static int show_progress(void *context, const char *data, size_t size) {
    struct pull *pull = context;
    const struct layers *layers = &pull->manifest.layers;
    for (; size && pull->layers_begun < layers->count; data++, size--) {
        uint64_t bytes = layers->items[pull->layers_begun++].size;
        if (pull->options->progress)
            dprintf(pull->options->progress, "specjail: unpacking layer %zu of %zu (%s)\n",
                    pull->layers_begun, layers->count, image_format_size(bytes).text);
    }
    return receive_into_buffer(&pull->answer, data, size);
}

static int unpack_layers(struct pull *pull, int root, int directory) {
    AUTO(buffer_free) struct buffer input = {0};
    struct helper helper;
    code_layers(&(struct codec){.out = &input}, &pull->manifest.layers);
    TRY(helper_start(&helper, &(struct helper_request){"image-unpack", &input, (int[]){root, directory}, 2},
                     pull->error));
    TRY(helper_finish(&helper, show_progress, pull, pull->error));
    struct reader in = reader_of(pull->answer.data, pull->answer.size);
    pull->image->size = read_u64(&in);
    CHECK(reader_finish(&in), pull->error, "cannot read the answer of the image-unpack helper");
    return 0;
}

static int find_user(struct pull *pull, int root) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    buffer_put_string(&input, pull->manifest.user);
    TRY(helper_call(&(struct helper_request){"image-user", &input, &root, 1}, &answer, pull->error));
    struct reader in = reader_of(answer.data, answer.size);
    pull->image->uid = read_u32(&in);
    pull->image->gid = read_u32(&in);
    AUTO_FREE char *home = read_string(&in);
    CHECK(reader_finish(&in), pull->error, "cannot read the answer of the image-user helper");
    pull->image->home = normalise(home);
    return 0;
}

static int unpack(struct pull *pull, int directory, const struct digest *id) {
    AUTO(draft_remove) struct image_draft draft = {0};
    struct image_manifest *manifest = &pull->manifest;
    TRY(draft_create(&draft, pull->store, pull->error));
    AUTO_CLOSE int root = open_or_make_directory(draft.fd, IMAGE_ROOT, 0700);
    CHECK(root, pull->error, "cannot make a directory in %s", pull->store->path);
    TRY(unpack_layers(pull, root, directory) ?: find_user(pull, root));
    pull->image->working_directory =
        *manifest->working_directory ? normalise(manifest->working_directory) : NULL;
    pull->image->environment = manifest->environment;
    manifest->environment = (struct strings){0};
    return draft_publish(&draft, id, pull->image, pull->error);
}

static int take_directory(struct pull *pull, const struct reference *source) {
    AUTO_CLOSE int directory = open_canonical(source->path, O_RDONLY | O_DIRECTORY);
    struct digest id;
    CHECK(directory, pull->error, "cannot open %s", source->path);
    TRY(read_manifest(pull, source, directory) ?: digest_bytes(&pull->manifest.config, &id, pull->error));
    AUTO_CLOSE int lock = store_lock(pull->store, id.hex, pull->error);
    TRY(lock);
    int result = store_find_id(pull->store, id.hex, pull->image, pull->error);
    return result == -ENOENT ? unpack(pull, directory, &id) : result;
}

static bool has_name(const struct pull *pull, const char *name) {
    AUTO(image_close) struct image image = {0};
    return store_find_name(pull->store, name, NULL, &image, pull->error) == 0;
}

static int fetch(struct pull *pull, const struct reference *reference) {
    AUTO(draft_remove) struct image_draft draft = {0};
    AUTO(reference_free) struct reference copy = {dir_transport, .tag = ""};
    struct digest id;
    TRY(draft_create(&draft, pull->store, pull->error));
    if (reference->transport->source != SOURCE_ARCHIVE && has_name(pull, reference->key)) {
        TRY(skopeo_find_id(reference->text, &draft, pull->options, &id, pull->error));
        int result = store_find_id(pull->store, id.hex, pull->image, pull->error);
        if (result != -ENOENT)
            return result;
    }
    TRY(skopeo_copy(reference->text, &draft, pull->options, pull->error));
    copy.path = xasprintf("%s/%s/" SKOPEO_COPY, pull->store->path, draft.name.text);
    return reference_read_version(&copy, pull->error) ?: take_directory(pull, &copy);
}

static int find_current(struct pull *pull, const struct reference *reference, bool asks) {
    enum image_source source = reference->transport->source;
    if (source == SOURCE_DAEMON || (source == SOURCE_REGISTRY && asks))
        return -ENOENT;
    return store_find_name(pull->store, reference->key, &reference->version, pull->image, pull->error);
}

static int get(struct pull *pull, struct reference *reference, bool asks) {
    TRY(reference_read_version(reference, pull->error));
    int result = find_current(pull, reference, asks);
    if (result != -ENOENT)
        return result;
    /* Of many runs that want it at once, one pulls it, and the others then find it. */
    AUTO_CLOSE int lock = store_lock(pull->store, reference->key, pull->error);
    TRY(lock);
    if ((result = find_current(pull, reference, asks)) != -ENOENT)
        return result;
    TRY(reference->transport->source == SOURCE_DIRECTORY ? take_directory(pull, reference)
                                                         : fetch(pull, reference));
    return store_set_name(pull->store, reference->key, &reference->version, pull->image, pull->error);
}

static int open_reference(struct pull *pull, const char *text, bool asks) {
    AUTO(reference_free) struct reference reference = {0};
    TRY(reference_parse(&reference, text, pull->error));
    int result = get(pull, &reference, asks);
    if (result < 0)
        error_prefix(pull->error, "cannot pull %.300s", text);
    return result;
}

static int finish(struct image *image, const char *name, int result) {
    if (result < 0)
        image_close(image);
    else
        image->name = xstrdup(name);
    return result;
}

int image_open(struct image *image, const struct places *places, const char *wanted,
               const struct image_options *options, struct error *error) {
    AUTO(store_close) struct image_store store = {0};
    AUTO(pull_free) struct pull pull = {&store, options ?: &(struct image_options){0}, image, error};
    *image = (struct image){0};
    TRY(store_open(&store, places, error));
    return finish(image, wanted,
                  is_reference(wanted) ? open_reference(&pull, wanted, false)
                                       : store_find(&store, wanted, image, error));
}

int image_pull(struct image *image, const struct places *places, const char *reference, const char *name,
               const struct image_options *options, struct error *error) {
    AUTO(store_close) struct image_store store = {0};
    AUTO(pull_free) struct pull pull = {&store, options, image, error};
    *image = (struct image){0};
    TRY(name ? name_check(name, error) : 0);
    TRY(store_open(&store, places, error));
    int result = open_reference(&pull, reference, true);
    if (result == 0 && name)
        result = store_set_name(&store, name, NULL, image, error);
    return finish(image, name ?: reference, result);
}
