/* Text files as Windows saves them. */
#pragma once

#include "base/buffer.h"

#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Appends a file as UTF-8, without its byte-order mark. It is UTF-16 if that mark says so. -EILSEQ if such a
 * file is not. */
int encoding_decode(const struct buffer *bytes, struct buffer *text);
