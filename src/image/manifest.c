/* The documents are those of opencontainers/image-spec, and Docker's schema 2, which has the same members. */
#include "image/manifest.h"

#include "base/fd.h"
#include "base/json.h"
#include "base/text.h"
#include "image/image.h"
#include "image/reference.h"

#ifdef __x86_64__
#define ARCHITECTURE "amd64"
#define BASE_VARIANT "v1"
#else
#define ARCHITECTURE "arm64"
#define BASE_VARIANT "v8"
#endif
#define MAX_INDEXES 4
/* Below the kernel's least for a program's arguments and environment together. */
#define MAX_ENVIRONMENT MIB

struct source {
    int directory;
    const char *blobs;
    struct error *error;
};

void code_layers(struct codec *codec, struct layers *layers) {
    CODE_EACH(codec, layer, layers) {
        code_text(codec, &layer->file);
        code_text(codec, &layer->digest);
        code_text(codec, &layer->diff_id);
        CODE(codec, layer->size);
    }
}

void layers_free(struct layers *layers) {
    FOR_EACH(layer, layers) {
        free(layer->file);
        free(layer->digest);
        free(layer->diff_id);
    }
    free(layers->items);
}

void code_image_manifest(struct codec *codec, struct image_manifest *manifest) {
    code_buffer(codec, &manifest->config);
    code_layers(codec, &manifest->layers);
    code_strings(codec, &manifest->environment);
    code_text(codec, &manifest->working_directory);
    code_text(codec, &manifest->user);
}

void image_manifest_free(struct image_manifest *manifest) {
    buffer_free(&manifest->config);
    layers_free(&manifest->layers);
    strings_free(&manifest->environment);
    free(manifest->working_directory);
    free(manifest->user);
}

int blob_open(int directory, const char *file, struct error *error) {
    int fd = open_regular(directory, file);
    if (fd == -ELOOP || fd == -EINVAL)
        return refuse(error, "%s is not a regular file; copy the image without links, as with 'cp -rL'",
                      file);
    CHECK(fd, error, "cannot open %s", file);
    return fd;
}

static int take_digits(const char *digest, char **digits, struct error *error) {
    const char *rest = after_prefix(digest ?: "", IMAGE_ID_PREFIX);
    if (!rest || strlen(rest) != 64 || id_digits(rest) != rest)
        return refuse(error, "'%.80s' is not a SHA-256 digest", digest ?: "");
    *digits = xstrdup(rest);
    return 0;
}

static int parse(const char *data, size_t size, const char *what, json_t **document, struct error *error) {
    json_error_t reason;
    json_decref(*document);
    if (!(*document = json_loadb(data ?: "", size, JSON_ALLOW_NUL, &reason)))
        return refuse(error, "%s is not valid JSON: %s", what, reason.text);
    return json_is_object(*document) ? 0 : refuse(error, "%s is not a JSON object", what);
}

/* `*document` may hold the descriptor, and is replaced. */
static int load(const struct source *source, const json_t *descriptor, struct buffer *bytes,
                json_t **document) {
    struct error *error = source->error;
    AUTO_FREE char *digits = NULL;
    struct digest found;
    TRY(take_digits(json_get_text(descriptor, "digest"), &digits, error));
    AUTO_FREE char *file = xasprintf("%s%s", source->blobs, digits);
    AUTO_CLOSE int fd = blob_open(source->directory, file, error);
    TRY(fd);
    buffer_truncate(bytes, 0);
    int result = read_all(fd, bytes, MAX_DOCUMENT);
    if (result == -EFBIG)
        return refuse(error, "%s is larger than %d MiB", file, (int)(MAX_DOCUMENT / MIB));
    CHECK(result, error, "cannot read %s", file);
    TRY(digest_bytes(bytes, &found, error));
    if (!streq(found.hex, digits))
        return refuse(error, "%s does not match its digest", file);
    return parse(bytes->data, bytes->size, file, document, error);
}

/* Of a descriptor's platform or a configuration. What says nothing fits. */
static bool fits(const json_t *platform) {
    const char *system = json_get_text(platform, "os"),
               *architecture = json_get_text(platform, "architecture");
    return (!*system || streq(system, "linux")) && (!*architecture || streq(architecture, ARCHITECTURE));
}

static void add_choice(struct buffer *choices, const char *choice) {
    if (choices->size < 300)
        buffer_addf(choices, "%s%.100s", choices->size ? ", " : "", choice);
}

static void add_platform(struct buffer *platforms, const json_t *platform) {
    /* That is how an index marks attestations. */
    if (!streq(json_get_text(platform, "os"), "unknown"))
        add_choice(platforms, short_format("%s/%s", json_get_text(platform, "os"),
                                           json_get_text(platform, "architecture"))
                                  .text);
}

static int refuse_platforms(const struct buffer *platforms, struct error *error) {
    return refuse(error, "the image is for %s, and this machine is linux/" ARCHITECTURE,
                  platforms->size ? platforms->data : "no platform");
}

static const char *tag_of(const json_t *descriptor) {
    return json_get_text(json_object_get(descriptor, "annotations"), "org.opencontainers.image.ref.name");
}

/* Without a tag, a layout must hold only one image, although under any number of tags. */
static int check_tag(const json_t *manifests, const char *tag, struct error *error) {
    AUTO(buffer_free) struct buffer tags = {0};
    const json_t *first = json_array_get(manifests, 0), *descriptor;
    bool is_ambiguous = false, is_found = false;
    size_t index;
    json_array_foreach(manifests, index, descriptor) {
        is_found |= streq(tag_of(descriptor), tag);
        is_ambiguous |= !streq(tag_of(descriptor), tag_of(first)) &&
                        !streq(json_get_text(descriptor, "digest"), json_get_text(first, "digest"));
        if (*tag_of(descriptor))
            add_choice(&tags, tag_of(descriptor));
    }
    if (*tag && !is_found)
        return refuse(error, "there is no tag '%s'; the layout has %s", tag, tags.size ? tags.data : "none");
    if (!*tag && is_ambiguous)
        return refuse(error, "the layout has several images; add one of these tags: %s", buffer_text(&tags));
    return 0;
}

/* The first that fits, but rather one that every processor of the architecture can run. */
static int choose(const json_t *manifests, const char *tag, const json_t **chosen, struct error *error) {
    AUTO(buffer_free) struct buffer platforms = {0};
    const json_t *descriptor;
    size_t index;
    json_array_foreach(manifests, index, descriptor) {
        const json_t *platform = json_object_get(descriptor, "platform");
        const char *variant = json_get_text(platform, "variant");
        bool is_base = !*variant || streq(variant, BASE_VARIANT);
        if (*tag && !streq(tag_of(descriptor), tag))
            continue;
        add_platform(&platforms, platform);
        if (fits(platform) && (is_base || !*chosen))
            *chosen = descriptor;
        if (fits(platform) && is_base)
            break;
    }
    return *chosen ? 0 : refuse_platforms(&platforms, error);
}

static int find_manifest(const struct source *source, const char *tag, json_t **document) {
    AUTO(buffer_free) struct buffer bytes = {0};
    const json_t *manifests;
    for (int depth = 0; (manifests = json_object_get(*document, "manifests")); depth++) {
        const json_t *chosen = NULL;
        if (depth == MAX_INDEXES)
            return refuse(source->error, "the image has more than %d indexes within each other", MAX_INDEXES);
        if (!depth)
            TRY(check_tag(manifests, tag, source->error));
        TRY(choose(manifests, depth ? "" : tag, &chosen, source->error));
        TRY(load(source, chosen, &bytes, document));
    }
    if (json_object_get(*document, "fsLayers"))
        return refuse(source->error, "the image has Docker's obsolete schema 1; convert it with 'skopeo copy "
                                     "REF oci:DIR', and use oci:DIR");
    const char *type = json_get_text(json_object_get(*document, "config"), "mediaType");
    if (!ends_with(type, ".image.config.v1+json") && !ends_with(type, ".container.image.v1+json"))
        return refuse(source->error, "it is not a container image: its configuration has the type '%.100s'",
                      type);
    return 0;
}

/* The compression is told by a layer's first bytes, since tools give the wrong type. */
static bool is_tar(const char *type) {
    static const char *const endings[] = {".tar", ".tar+gzip", ".tar.gzip", ".tar+zstd", ".tar.zstd"};
    FOR_TABLE(ending, endings)
        if (ends_with(type, *ending))
            return true;
    return false;
}

static int take_layers(const struct source *source, const json_t *descriptors, const json_t *diff_ids,
                       struct layers *layers) {
    struct error *error = source->error;
    const json_t *descriptor;
    size_t index;
    if (json_array_size(descriptors) > MAX_LAYERS)
        return refuse(error, "an image may have at most %d layers", MAX_LAYERS);
    if (json_array_size(descriptors) != json_array_size(diff_ids))
        return refuse(error, "the manifest lists %zu layers, and the configuration %zu",
                      json_array_size(descriptors), json_array_size(diff_ids));
    json_array_foreach(descriptors, index, descriptor) {
        struct layer *layer = LIST_ADD(layers);
        const char *type = json_get_text(descriptor, "mediaType");
        if (!is_tar(type))
            return refuse(error, "layer %zu has the type '%.100s', which is not a tar archive", index + 1,
                          type);
        TRY(take_digits(json_get_text(descriptor, "digest"), &layer->digest, error));
        TRY(take_digits(json_string_value(json_array_get(diff_ids, index)), &layer->diff_id, error));
        layer->file = xasprintf("%s%s", source->blobs, layer->digest);
        layer->size = MAX(json_integer_value(json_object_get(descriptor, "size")), 0);
    }
    return 0;
}

/* The last value of a name counts. As in Docker, a name alone takes it away. */
static int take_environment(const json_t *given, struct strings *environment, struct error *error) {
    AUTO_JSON json_t *variables = xcheck(json_object());
    json_t *variable;
    const char *name;
    size_t index, size = 0;
    json_array_foreach(given, index, variable) {
        const char *text = json_string_value(variable) ?: "";
        size_t length = strcspn(text, "=");
        if ((size += strlen(text) + 1) > MAX_ENVIRONMENT)
            return refuse(error, "an image's variables may take at most 1 MiB");
        if (!length || !text[length])
            json_object_del(variables, text);
        else if (json_object_setn(variables, text, length, variable) < 0)
            return out_of_memory(error);
    }
    json_object_foreach(variables, name, variable) strings_add(environment, json_string_value(variable));
    return 0;
}

static int read_image(const struct source *source, const char *tag, struct reader top,
                      struct image_manifest *manifest) {
    AUTO(buffer_free) struct buffer platform = {0};
    AUTO_JSON json_t *document = NULL, *config = NULL;
    struct error *error = source->error;
    TRY(parse(top.data, top.left, "the index or manifest", &document, error));
    TRY(find_manifest(source, tag, &document));
    TRY(load(source, json_object_get(document, "config"), &manifest->config, &config));
    add_platform(&platform, config);
    if (!fits(config))
        return refuse_platforms(&platform, error);
    const json_t *settings = json_object_get(config, "config");
    manifest->working_directory = xstrdup(json_get_text(settings, "WorkingDir"));
    manifest->user = xstrdup(json_get_text(settings, "User"));
    if (strlen(manifest->working_directory) >= PATH_MAX - 1)
        return refuse(error, "the image's working directory is longer than a path can be");
    TRY(take_environment(json_object_get(settings, "Env"), &manifest->environment, error));
    return take_layers(source, json_object_get(document, "layers"),
                       json_object_get(json_object_get(config, "rootfs"), "diff_ids"), &manifest->layers);
}

int image_manifest_prepare(struct helper_job *job, struct error *error) {
    /* jansson would read /dev/urandom later. */
    json_object_seed(0);
    return digest_bytes(&(struct buffer){0}, &(struct digest){0}, error);
}

int image_manifest_main(struct helper_job *job, struct error *error) {
    AUTO(image_manifest_free) struct image_manifest manifest = {0};
    AUTO_FREE char *blobs = read_string(&job->input);
    AUTO_FREE char *tag = read_string(&job->input);
    if (!tag || !blobs || !job->fds.count)
        return refuse(error, "the image-manifest helper's request is too short");
    TRY(read_image(&(struct source){job->fds.items[0], blobs, error}, tag, job->input, &manifest));
    code_image_manifest(&(struct codec){.out = &job->answer}, &manifest);
    return 0;
}
