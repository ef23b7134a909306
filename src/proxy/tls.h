/* TLS as the proxy speaks it: 1.2 or later, and HTTP/1.1. Each function gives NULL if OpenSSL fails. */
#pragma once

#include "proxy/proxy.h"

/* It fails the handshake unless the SNI is the origin's host. `origin` must outlive it. */
SSL *tls_accept(const struct origin *origin);
/* It fails the handshake unless the server's certificate is trusted, and names that host. */
SSL *tls_connect(const struct origin *origin);
/* Makes what the two need. That takes a while, since all trusted certificates are parsed. */
bool tls_prepare(struct proxy *proxy);
/* Right after a failed handshake. */
const char *tls_failure(const SSL *ssl);
