/* The user's files of trusted certificates, and their copies for a sandbox, which have the proxy's too. */
#pragma once

#include "proxy/proxy.h"

/* Appends the certificates of a PEM file, or of a directory of those, and nothing else: such a file may hold
 * a private key. Returns whether it had any. It also reads in the workspace, but follows no link out of it.
 */
bool bundle_read(const struct proxy *proxy, const char *path, struct buffer *pem);
/* Has the proxy verify servers by them too. */
void bundle_trust(struct proxy *proxy, const struct buffer *pem);
/* Supplies them with the authority's certificate, once. The result is valid until the next file is added. */
struct supplied_file *bundle_supply(struct proxy *proxy, const struct buffer *pem, bool is_keystore);
/* Puts such a copy in the place of a PEM file or a Java key store, unless that is the workspace's. `pem`,
 * which may be NULL, gets its certificates. */
void bundle_cover(struct proxy *proxy, const char *path, struct buffer *pem);
