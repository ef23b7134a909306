/* A JKS file is a header, its entries and a SHA-1 digest. Numbers are big-endian, and texts have a length. */
#include "proxy/keystore.h"

#include <openssl/pem.h>
#include <openssl/pkcs12.h>

#include "base/reader.h"

#define JKS_MAGIC 0xfeedfeed
#define JKS_VERSION 2
#define JKS_CERTIFICATE 2
#define PASSWORD "changeit"

static uint32_t read_number(struct reader *in, size_t size) {
    uint32_t number = 0;
    while (size--)
        number = number << 8 | read_u8(in);
    return number;
}

static void put_number(struct buffer *out, uint64_t number, size_t size) {
    while (size--)
        buffer_put_u8(out, (uint8_t)(number >> 8 * size));
}

static void put_text(struct buffer *out, const char *text) {
    put_number(out, strlen(text), 2);
    buffer_add_text(out, text);
}

static bool read_jks(struct reader *in, BIO *pem) {
    for (uint32_t count = read_number(in, 4); count-- && !in->failed;) {
        if (read_number(in, 4) != JKS_CERTIFICATE)
            return false;
        read_bytes(in, read_number(in, 2) + sizeof(uint64_t)); /* the alias and the date */
        read_bytes(in, read_number(in, 2));                    /* the type */
        uint32_t size = read_number(in, 4);
        const void *der = read_bytes(in, size);
        if (in->failed || !PEM_write_bio(pem, PEM_STRING_X509, "", der, size))
            return false;
    }
    return !in->failed;
}

/* Since JDK 18 its certificates lie in the clear, each after this OID. PKCS12_parse() would decode every key,
 * for which each start of a sandbox would wait. */
static bool read_clear_pkcs12(const struct buffer *store, BIO *pem) {
    static const char oid[] = "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01";
    struct reader in = reader_of(buffer_text(store), store->size);
    bool has_any = false;
    for (const char *at; (at = memmem(in.data, in.left, oid, strlen(oid))); has_any = true) {
        read_bytes(&in, at - in.data + strlen(oid));
        /* An explicit tag and an octet string, each with a length of two bytes. */
        bool is_usual = read_number(&in, 4) >> 16 == 0xa082 && read_number(&in, 2) == 0x0482;
        uint32_t size = read_number(&in, 2);
        const void *der = read_bytes(&in, size);
        if (!is_usual || in.failed || !PEM_write_bio(pem, PEM_STRING_X509, "", der, size))
            return false;
    }
    return has_any;
}

static bool read_pkcs12(const struct buffer *store, BIO *pem) {
    const unsigned char *at = (const unsigned char *)buffer_text(store);
    PKCS12 *parsed = d2i_PKCS12(NULL, &at, (long)store->size);
    EVP_PKEY *key = NULL;
    STACK_OF(X509) *all = NULL;
    if (parsed && !PKCS12_mac_present(parsed) && read_clear_pkcs12(store, pem)) {
        PKCS12_free(parsed);
        return true;
    }
    bool is_read = parsed &&
                   PKCS12_parse(parsed, PKCS12_mac_present(parsed) ? PASSWORD : NULL, &key, NULL, &all) &&
                   !key;
    for (int i = 0; is_read && i < sk_X509_num(all); i++)
        is_read = PEM_write_bio_X509(pem, sk_X509_value(all, i));
    sk_X509_pop_free(all, X509_free);
    EVP_PKEY_free(key);
    PKCS12_free(parsed);
    return is_read;
}

bool keystore_read(const struct buffer *store, struct buffer *pem) {
    struct reader in = reader_of(buffer_text(store), store->size);
    BIO *text = BIO_new(BIO_s_mem());
    char *data = NULL;
    bool is_jks = read_number(&in, 4) == JKS_MAGIC && read_number(&in, 4) == JKS_VERSION;
    bool is_read = text && (is_jks ? read_jks(&in, text) : read_pkcs12(store, text));
    long size = is_read ? BIO_get_mem_data(text, &data) : 0;
    buffer_add(pem, data ?: "", size);
    BIO_free(text);
    return is_read;
}

void keystore_write(const struct buffer *pem, struct buffer *store) {
    AUTO(buffer_free) struct buffer entries = {0}, keyed = {0};
    BIO *text = BIO_new_mem_buf(buffer_text(pem), (int)pem->size);
    unsigned char *der, digest[SHA_DIGEST_LENGTH];
    unsigned count = 0;
    for (long size; text && PEM_bytes_read_bio(&der, &size, NULL, PEM_STRING_X509, text, NULL, "");) {
        put_number(&entries, JKS_CERTIFICATE, 4);
        put_text(&entries, short_format("root-%u", ++count).text);
        put_number(&entries, 0, sizeof(uint64_t));
        put_text(&entries, "X.509");
        put_number(&entries, size, 4);
        buffer_add(&entries, der, size);
        OPENSSL_free(der);
    }
    BIO_free(text);
    /* The digest starts with the password in UTF-16, and a phrase that the format fixes. */
    for (const char *at = PASSWORD; *at; at++)
        put_number(&keyed, *at, 2);
    buffer_add_text(&keyed, "Mighty Aphrodite");
    size_t start = keyed.size;
    put_number(&keyed, JKS_MAGIC, 4);
    put_number(&keyed, JKS_VERSION, 4);
    put_number(&keyed, count, 4);
    buffer_add(&keyed, buffer_text(&entries), entries.size);
    if (!count || entries.failed || keyed.failed ||
        !EVP_Digest(keyed.data, keyed.size, digest, NULL, EVP_sha1(), NULL)) {
        store->failed = true;
        return;
    }
    buffer_add(store, keyed.data + start, keyed.size - start);
    buffer_add(store, digest, sizeof digest);
}
