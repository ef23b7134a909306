#include "proxy/bundles.h"

#include "base/cursor.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/secret_files.h"
#include "proxy/authority.h"
#include "proxy/host.h"
#include "proxy/keystore.h"
#include "proxy/pem.h"

/* A larger file of certificates is passed over. */
#define MAX_BUNDLE (16 * MIB)
#define MAX_FILES 4096 /* of a directory */

static void add_line(struct buffer *pem, struct reader certificate) {
    buffer_add(pem, certificate.data, certificate.left);
    buffer_add_text(pem, "\n");
}

static void add_certificates(const struct buffer *bytes, struct buffer *pem) {
    struct reader rest = reader_of(buffer_text(bytes), bytes->size), found;
    while (pem_next_certificate(&rest, &found))
        add_line(pem, found);
}

/* Gives the canonical path. A command could link to a file with placeholders, and put the marks of a
 * certificate around a secret there. */
static char *read_regular(const struct proxy *proxy, const char *path, struct buffer *bytes) {
    AUTO(resolved_free) struct resolved place = {0};
    const struct strings *roots = &proxy->setup.roots;
    if (*path != '/' || path_resolve(path, &place) < 0 || !S_ISREG(place.mode) ||
        secret_file_named(place.path) ||
        (resolved_has_link_in(&place, roots) && !path_below_any(place.path, roots)))
        return NULL;
    AUTO_CLOSE int file = open_canonical(place.path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    return file >= 0 && read_all(file, bytes, MAX_BUNDLE) >= 0 ? TAKE(place.path) : NULL;
}

static void add_file(const struct proxy *proxy, const char *path, struct buffer *pem) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO_FREE char *real = read_regular(proxy, path, &bytes);
    if (real)
        add_certificates(&bytes, pem);
}

bool bundle_read(const struct proxy *proxy, const char *path, struct buffer *pem) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int directory = open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    size_t before = pem->size;
    bool is_workspaces = directory >= 0 && host_is_workspaces(proxy, path);
    if (directory < 0)
        add_file(proxy, path, pem);
    else
        BEST_EFFORT(directory_list(directory, &names));
    for (size_t i = 0; i < MIN(names.count, MAX_FILES) && pem->size < MAX_BUNDLE; i++) {
        AUTO_FREE char *part = path_join(path, names.items[i]);
        /* OpenSSL looks only at the names that `openssl rehash` makes, such as 5ad8a5d6.0. */
        const char *name = names.items[i];
        if (strspn(name, "0123456789abcdef") == 8 && name[8] == '.' &&
            host_is_workspaces(proxy, part) == is_workspaces)
            add_file(proxy, part, pem);
    }
    return pem->size > before;
}

/* Most files repeat the system's. */
void bundle_trust(struct proxy *proxy, const struct buffer *pem) {
    static struct {
        uint64_t *items;
        size_t count;
    } known;
    struct reader rest = reader_of(buffer_text(pem), pem->size), found;
    while (pem_next_certificate(&rest, &found)) {
        /* A signature is at the end, and tells certificates apart. */
        size_t tail = MIN(found.left, 128);
        uint64_t hash = hash_bytes(found.left, found.data + found.left - tail, tail);
        bool is_known = false;
        FOR_EACH(other, &known)
            is_known |= *other == hash;
        if (is_known)
            continue;
        *LIST_ADD(&known) = hash;
        add_line(&proxy->roots, found);
    }
}

static void add_authority(const struct proxy *proxy, struct buffer *pem) {
    BIO *text = BIO_new(BIO_s_mem());
    char *data = NULL;
    long size = text && PEM_write_bio_X509(text, authority_certificate(proxy->authority))
                    ? BIO_get_mem_data(text, &data)
                    : 0;
    buffer_add(pem, data ?: "", size);
    pem->failed |= size <= 0;
    BIO_free(text);
}

struct supplied_file *bundle_supply(struct proxy *proxy, const struct buffer *pem, bool is_keystore) {
    AUTO(buffer_free) struct buffer all = {0}, store = {0};
    buffer_add(&all, buffer_text(pem), pem->size);
    add_authority(proxy, &all);
    if (is_keystore)
        keystore_write(&all, &store);
    struct buffer *bytes = is_keystore ? &store : &all;
    bytes->failed |= pem->failed || all.failed;
    FOR_EACH(file, &proxy->supply.files)
        if (buffer_equals(&file->bytes, bytes))
            return file;
    /* A successor with other rules gives each the same name. */
    static size_t count;
    struct supplied_file *file = LIST_ADD(&proxy->supply.files);
    file->name = xasprintf("certificates-%zu.%s", ++count, is_keystore ? "jks" : "pem");
    file->bytes = *bytes;
    *bytes = (struct buffer){0};
    return file;
}

void bundle_cover(struct proxy *proxy, const char *path, struct buffer *pem) {
    AUTO(buffer_free) struct buffer bytes = {0}, own = {0};
    AUTO_FREE char *real =
        access(path, R_OK) < 0 || host_is_workspaces(proxy, path) ? NULL : realpath(path, NULL);
    bool is_covered = false;
    FOR_EACH(file, &proxy->supply.files)
        is_covered |= real && strings_contain(&file->covers, real);
    if (!real || (is_covered && !pem))
        return;
    free(read_regular(proxy, real, &bytes));
    add_certificates(&bytes, &own);
    bool is_keystore = !own.size && keystore_read(&bytes, &own);
    if (own.size && !is_covered)
        strings_add(&bundle_supply(proxy, &own, is_keystore)->covers, real);
    if (pem)
        buffer_add(pem, buffer_text(&own), own.size);
}
