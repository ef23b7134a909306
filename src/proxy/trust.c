#include "proxy/trust.h"

#include "base/fd.h"
#include "proxy/authority.h"
#include "proxy/host.h"

#define MAX_BUNDLE (16 * MIB)
#define SYSTEM_BUNDLE "ca-certificates.pem"

static const char *const system_bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                             "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                             "/etc/ssl/cert.pem"};

/* Each names a file of certificates. All but the first take the place of the program's own. */
static const char *const variables[] = {"NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE",  "CURL_CA_BUNDLE",
                                        "REQUESTS_CA_BUNDLE",  "GIT_SSL_CAINFO", "PIP_CERT",
                                        "CARGO_HTTP_CAINFO"};

static void add_authority(const struct proxy *proxy, struct buffer *bundle) {
    BIO *text = BIO_new(BIO_s_mem());
    char *data = NULL;
    long size = text && PEM_write_bio_X509(text, authority_certificate(proxy->authority))
                    ? BIO_get_mem_data(text, &data)
                    : 0;
    buffer_add_text(bundle, "\n");
    buffer_add(bundle, data ?: "", size);
    bundle->failed |= size <= 0;
    BIO_free(text);
}

int trust_prepare(struct proxy *proxy, struct error *error) {
    struct supplied_file *bundle = LIST_ADD(&proxy->supply.files);
    AUTO(strings_free) struct strings seen = {0};
    bundle->name = xstrdup(SYSTEM_BUNDLE);
    FOR_TABLE(path, system_bundles) {
        AUTO_FREE char *real = realpath(*path, NULL);
        if (!real || strings_contain(&seen, real) || read_file(AT_FDCWD, real, &proxy->roots, MAX_BUNDLE) < 0)
            continue;
        strings_add(&seen, real);
        strings_add(&bundle->covers, real);
    }
    FOR_TABLE(name, variables) {
        buffer_add_text(&proxy->roots, "\n");
        if (getenv(*name))
            host_read_file(proxy, getenv(*name), &proxy->roots, MAX_BUNDLE, &(struct error){0});
        strings_addf(&proxy->supply.variables, "%s=" SUPPLIED_DIRECTORY "/" SYSTEM_BUNDLE, *name);
    }
    buffer_add(&bundle->bytes, buffer_text(&proxy->roots), proxy->roots.size);
    add_authority(proxy, &bundle->bytes);
    CHECK(buffer_status(&proxy->roots) ?: buffer_status(&bundle->bytes), error,
          "cannot gather the trusted certificates");
    return 0;
}
