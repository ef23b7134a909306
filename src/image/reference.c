#include "image/reference.h"

#include <ctype.h>

#include "base/fd.h"
#include "base/path.h"
#include "image/image.h"

#define MAX_NAME 255
#define MIN_ID_DIGITS 12
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* A reference starts with one of these, so skopeo cannot take it for an option. */
static const struct transport transports[] = {
    {"dir:", SOURCE_DIRECTORY, "manifest.json", ""},
    {"oci:", SOURCE_DIRECTORY, "index.json", "blobs/sha256/"},
    {"docker://", SOURCE_REGISTRY},
    {"docker-archive:", SOURCE_ARCHIVE},
    {"oci-archive:", SOURCE_ARCHIVE},
    {"sif:", SOURCE_ARCHIVE},
    {"docker-daemon:", SOURCE_DAEMON},
    {"containers-storage:", SOURCE_DAEMON},
    {"ostree:", SOURCE_DAEMON},
    {"tarball:", SOURCE_DAEMON},
};
const struct transport *const dir_transport = transports;

static const struct transport *find_transport(const char *text) {
    FOR_TABLE(transport, transports)
        if (after_prefix(text, transport->prefix))
            return transport;
    return NULL;
}

bool is_reference(const char *text) {
    return find_transport(text);
}

const char *id_digits(const char *text) {
    const char *digits = after_prefix(text, IMAGE_ID_PREFIX) ?: text;
    size_t count = strspn(digits, "0123456789abcdef");
    return !digits[count] && count >= MIN_ID_DIGITS && count <= 64 ? digits : NULL;
}

int name_check(const char *name, struct error *error) {
    if (is_reference(name) || strstr(name, "://") || id_digits(name) || after_prefix(name, IMAGE_ID_PREFIX))
        return refuse(error, "'%s' cannot name an image, since it would be taken for a reference or an id",
                      name);
    if (!isalnum((uint8_t)*name) || name[strspn(name, ALPHANUMERIC "._-:/@")] || strlen(name) > MAX_NAME)
        return refuse(
            error,
            "'%.300s' cannot name an image: use at most %d letters, digits and ._-:/@, and start with "
            "a letter or digit",
            name, MAX_NAME);
    return 0;
}

static int refuse_unknown(const char *text, struct error *error) {
    if (name_check(text, error) == 0)
        return refuse(error, "'%s' does not say where the image is; for a registry's, write docker://%s",
                      text, text);
    return refuse(error,
                  "'%.300s' is not a reference to an image, such as docker://NAME, oci:DIR[:TAG] or "
                  "docker-archive:FILE",
                  text);
}

int reference_parse(struct reference *reference, const char *text, struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    const struct transport *transport = find_transport(text);
    if (!transport)
        return refuse_unknown(text, error);
    if (strlen(text) >= PATH_MAX)
        return refuse(error, "a reference to an image must be shorter than %d bytes", PATH_MAX);
    const char *rest = text + strlen(transport->prefix);
    *reference = (struct reference){transport, text, .tag = ""};
    if (transport->source == SOURCE_REGISTRY || transport->source == SOURCE_DAEMON) {
        reference->key = xstrdup(text);
        return 0;
    }
    const char *colon = transport == dir_transport ? strchr(rest, '\0') : strchrnul(rest, ':');
    AUTO_FREE char *path = xstrndup(rest, colon - rest);
    CHECK(path_resolve(path, &place), error, "cannot find '%s'", path);
    reference->tag = colon + !!*colon;
    reference->key = xasprintf("%s%s%s", transport->prefix, place.path, *reference->tag ? colon : "");
    reference->path = TAKE(place.path);
    return 0;
}

static int read_top(struct reference *reference, struct error *error) {
    const char *top = reference->transport->top;
    AUTO_CLOSE int directory = open_canonical(reference->path, O_PATH | O_DIRECTORY);
    CHECK(directory, error, "cannot open the directory %s", reference->path);
    AUTO_CLOSE int file = open_regular(directory, top);
    int result = file < 0 ? file : read_all(file, &reference->version, MAX_DOCUMENT);
    if (result == -EFBIG)
        return refuse(error, "%s is larger than %d MiB", top, (int)(MAX_DOCUMENT / MIB));
    if (result == -EINVAL || result == -ELOOP)
        return refuse(error, "%s is not a regular file", top);
    CHECK(result, error, "cannot read %s/%s", reference->path, top);
    return 0;
}

int reference_read_version(struct reference *reference, struct error *error) {
    struct stat status;
    if (reference->transport->source == SOURCE_DIRECTORY)
        return read_top(reference, error);
    if (reference->transport->source != SOURCE_ARCHIVE)
        return 0;
    CHECK(sys(stat(reference->path, &status)), error, "cannot find %s", reference->path);
    if (!S_ISREG(status.st_mode))
        return refuse(error, "%s is not a regular file", reference->path);
    const uint64_t facts[] = {status.st_ino,          status.st_size,        status.st_mtim.tv_sec,
                              status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    FOR_TABLE(fact, facts)
        buffer_put_u64(&reference->version, *fact);
    return buffer_status(&reference->version);
}

void reference_free(struct reference *reference) {
    free(TAKE(reference->key));
    free(TAKE(reference->path));
    buffer_free(&reference->version);
}
