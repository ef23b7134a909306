#include "proxy/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <strings.h>

#include "proxy/authority.h"

#define READ_AHEAD (64 * KIB)

static const unsigned char protocols[] = "\x08http/1.1";

static int check_server_name(SSL *ssl, int *alert, void *unused) {
    const struct origin *origin = SSL_get_app_data(ssl);
    const char *given = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name) ?: "";
    struct hostname name;
    return hostname_canonical(given, strlen(given), &name) && streq(name.text, origin->host.text)
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *size,
                           const unsigned char *offered, unsigned offered_size, void *unused) {
    static const unsigned char ours[] = "\x08http/1.1\x08http/1.0";
    return SSL_select_next_proto((unsigned char **)chosen, size, ours, sizeof ours - 1, offered,
                                 offered_size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *context_new(const SSL_METHOD *method) {
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION))
        return NULL;
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
    return context;
}

/* OpenSSL 3 takes longer to parse all the system's roots than a sandbox takes to start. So each waits here,
 * in DER, until a server's chain names it. */
static struct {
    struct trusted_root {
        unsigned char *der;
        long size;
        bool is_stored;
    } * items;
    size_t count;
} roots;

static void decode_roots(struct buffer *pem) {
    BIO *text = pem->size ? BIO_new_mem_buf(pem->data, (int)pem->size) : NULL;
    while (text && !BIO_eof(text)) {
        struct trusted_root root = {0};
        if (PEM_bytes_read_bio(&root.der, &root.size, NULL, PEM_STRING_X509_TRUSTED, text, NULL, ""))
            *LIST_ADD(&roots) = root;
    }
    BIO_free(text);
    buffer_free(pem);
}

/* Stores those that hold the name, or all if it is NULL. Returns whether there are any. */
static bool store_roots(X509_STORE *store, const X509_NAME *name) {
    const unsigned char *wanted = (const unsigned char *)"";
    size_t size = 0;
    bool has_any = false;
    if (name && !X509_NAME_get0_der(name, &wanted, &size))
        return false;
    FOR_EACH(root, &roots) {
        if (!memmem(root->der, root->size, wanted, size))
            continue;
        X509 *parsed =
            root->is_stored ? NULL : d2i_X509_AUX(NULL, &(const unsigned char *){root->der}, root->size);
        if (parsed)
            X509_STORE_add_cert(store, parsed);
        X509_free(parsed);
        has_any = root->is_stored = true;
    }
    return has_any;
}

static int verify_server(X509_STORE_CTX *context, void *unused) {
    X509_STORE *store = X509_STORE_CTX_get0_store(context);
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_untrusted(context);
    bool has_any = false;
    ERR_set_mark();
    for (int i = 0; i < sk_X509_num(chain); i++)
        has_any |= store_roots(store, X509_get_issuer_name(sk_X509_value(chain, i)));
    /* The same name can be encoded in another way. */
    if (!has_any)
        store_roots(store, NULL);
    ERR_pop_to_mark();
    return X509_verify_cert(context) > 0;
}

bool tls_prepare(struct proxy *proxy) {
    SSL_CTX *clients = proxy->for_clients = context_new(TLS_server_method());
    SSL_CTX *servers = proxy->for_servers = context_new(TLS_client_method());
    if (!clients || !servers || SSL_CTX_set_alpn_protos(servers, protocols, sizeof protocols - 1) != 0)
        return false;
    SSL_CTX_set_tlsext_servername_callback(clients, check_server_name);
    SSL_CTX_set_alpn_select_cb(clients, choose_protocol, NULL);
    /* A request has its own length, and a command may stop writing and still read the response. */
    SSL_CTX_set_options(clients, SSL_OP_IGNORE_UNEXPECTED_EOF);
    /* These bytes never leave the machine, so the cheapest cipher will do. */
    SSL_CTX_set_options(clients, SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_ciphersuites(clients,
                             "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    SSL_CTX_set_verify(servers, SSL_VERIFY_PEER, NULL);
    /* As in curl, a trusted certificate need not be self-signed. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(servers), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_cert_verify_callback(servers, verify_server, NULL);
    decode_roots(&proxy->roots);
    ERR_clear_error();
    return true;
}

SSL *tls_accept(const struct origin *origin) {
    SSL *ssl = SSL_new(origin->proxy->for_clients);
    if (!ssl || !SSL_set_app_data(ssl, origin) ||
        !authority_certify(origin->proxy->authority, ssl, origin->host.text)) {
        SSL_free(ssl);
        return NULL;
    }
    SSL_set_accept_state(ssl);
    return ssl;
}

SSL *tls_connect(const struct origin *origin) {
    SSL *ssl = SSL_new(origin->proxy->for_servers);
    if (!ssl || !SSL_set_tlsext_host_name(ssl, origin->host.text) || !SSL_set1_host(ssl, origin->host.text)) {
        SSL_free(ssl);
        return NULL;
    }
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    SSL_set_connect_state(ssl);
    return ssl;
}

const char *tls_failure(const SSL *ssl) {
    long verdict = SSL_get_verify_result(ssl);
    return verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
                                : ERR_reason_error_string(ERR_peek_error()) ?: "the connection was closed";
}
