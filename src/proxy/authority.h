/* The certificate authority of one sandbox or group. Its key is never in a file system, and its certificate
 * is constrained to the names of the rules. */
#pragma once

#include <openssl/ssl.h>

#include "policy/credentials.h"

struct authority;

/* Optional. It makes the servers' key, and OpenSSL takes longest for its first. */
void authority_preload(void);

/* `key_file` is as in net/credential_proxy.h. NULL if OpenSSL fails. */
struct authority *authority_new(const struct credential_rules *rules, int key_file);
X509 *authority_certificate(const struct authority *authority);
/* Gives a server's side of a connection a certificate for that name. */
bool authority_certify(struct authority *authority, SSL *ssl, const char *name);
