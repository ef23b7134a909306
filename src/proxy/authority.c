#include "proxy/authority.h"

#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "base/fd.h"

#define DAY (24L * 60 * 60)
/* Some clients refuse a server's certificate that lasts longer. */
#define LIFETIME (396 * DAY)
#define MAX_KEY_SIZE (4 * KIB)
#define CACHED 64

struct authority {
    EVP_PKEY *key;
    X509 *certificate;
    struct leaf {
        char *name;
        X509 *certificate;
    } leaves[CACHED];
    size_t issued;
};

struct extension {
    int nid;
    const char *value;
};

static EVP_PKEY *leaf_key;

void authority_preload(void) {
    leaf_key = leaf_key ?: EVP_EC_gen("P-256");
}

static EVP_PKEY *load_key(int file) {
    unsigned char bytes[MAX_KEY_SIZE], *encoded = NULL;
    ssize_t size = pread(file, bytes, sizeof bytes, 0);
    if (size > 0)
        return d2i_PrivateKey(EVP_PKEY_EC, NULL, &(const unsigned char *){bytes}, size);
    EVP_PKEY *key = EVP_EC_gen("P-256");
    size = key ? i2d_PrivateKey(key, &encoded) : 0;
    bool is_stored = size > 0 && pwrite(file, encoded, size, 0) == size;
    OPENSSL_free(encoded);
    if (!is_stored)
        EVP_PKEY_free(TAKE(key));
    return key;
}

static bool add_extensions(X509 *made, X509 *issuer, const struct extension *extensions) {
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, made, NULL, NULL, 0);
    for (; extensions->nid; extensions++) {
        X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, extensions->nid, extensions->value);
        bool is_added = extension && X509_add_ext(made, extension, -1);
        X509_EXTENSION_free(extension);
        if (!is_added)
            return false;
    }
    return true;
}

/* Without an authority's certificate so far, it makes that. It is dated back for a guest's clock. */
static X509 *issue(const struct authority *authority, const char *subject, EVP_PKEY *key,
                   const struct extension *extensions) {
    X509 *made = X509_new(), *issuer = authority->certificate ?: made;
    uint64_t serial;
    if (made && RAND_bytes((unsigned char *)&serial, sizeof serial) == 1 &&
        X509_set_version(made, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1) &&
        X509_gmtime_adj(X509_getm_notBefore(made), -DAY) &&
        X509_gmtime_adj(X509_getm_notAfter(made), LIFETIME) &&
        X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_UTF8,
                                   (const unsigned char *)subject, -1, -1, 0) &&
        X509_set_issuer_name(made, X509_get_subject_name(issuer)) && X509_set_pubkey(made, key) &&
        add_extensions(made, issuer, extensions) && X509_sign(made, authority->key, EVP_sha256()))
        return made;
    X509_free(made);
    return NULL;
}

struct authority *authority_new(const struct credential_rules *rules, int key_file) {
    AUTO(buffer_free) struct buffer constraints = {0};
    struct authority *authority = xcalloc(1, sizeof *authority);
    /* Without a permitted name, every name would be. The extension is not critical, since Mbed TLS, which
     * Debian's cargo uses through libgit2, could then not read the certificate. */
    buffer_add_text(&constraints, "excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::");
    size_t without_names = constraints.size;
    buffer_add_text(&constraints, ",permitted;DNS:invalid");
    FOR_EACH(rule, rules)
        buffer_addf(&constraints, ",permitted;DNS:%s", pattern_domain(rule->host));
    /* That is for any host that may yet be granted. */
    FOR_EACH(rule, rules)
        if (rule->kind == CREDENTIAL_REGO)
            buffer_truncate(&constraints, without_names);
    const struct extension extensions[] = {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                           {NID_key_usage, "critical,keyCertSign,cRLSign"},
                                           {NID_subject_key_identifier, "hash"},
                                           {NID_name_constraints, buffer_text(&constraints)},
                                           {0}};
    if (!constraints.failed && (authority->key = load_key(key_file)))
        authority->certificate = issue(authority, "specjail sandbox authority", authority->key, extensions);
    if (!authority->certificate) {
        EVP_PKEY_free(authority->key);
        free(TAKE(authority));
    }
    return authority;
}

X509 *authority_certificate(const struct authority *authority) {
    return authority->certificate;
}

static X509 *find_leaf(struct authority *authority, const char *name) {
    FOR_TABLE(leaf, authority->leaves)
        if (leaf->certificate && streq(leaf->name, name))
            return leaf->certificate;
    AUTO_FREE char *alternative = xasprintf("DNS:%s", name);
    /* Python 3.13 wants the authority's key identifier. */
    const struct extension extensions[] = {{NID_basic_constraints, "critical,CA:FALSE"},
                                           {NID_key_usage, "critical,digitalSignature"},
                                           {NID_ext_key_usage, "serverAuth"},
                                           {NID_subject_key_identifier, "hash"},
                                           {NID_authority_key_identifier, "keyid"},
                                           {NID_subject_alt_name, alternative},
                                           {0}};
    struct leaf *leaf = &authority->leaves[authority->issued++ % CACHED];
    free(leaf->name);
    X509_free(leaf->certificate);
    *leaf = (struct leaf){xstrdup(name), issue(authority, "specjail credential proxy", leaf_key, extensions)};
    return leaf->certificate;
}

bool authority_certify(struct authority *authority, SSL *ssl, const char *name) {
    authority_preload();
    X509 *leaf = leaf_key ? find_leaf(authority, name) : NULL;
    return leaf && SSL_use_cert_and_key(ssl, leaf, leaf_key, NULL, 1) == 1;
}
