/* Java's stores of trusted certificates. */
#pragma once

#include "base/buffer.h"

/* Appends the certificates of a JKS or PKCS #12 file as PEM. False if it is neither, or has a private key. */
bool keystore_read(const struct buffer *store, struct buffer *pem);
/* Appends a JKS file, which every JDK reads whatever its default type is. */
void keystore_write(const struct buffer *pem, struct buffer *store);
