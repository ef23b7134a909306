/* Cuts certificates out of PEM text without decoding them. The text may be a workspace's. */
#pragma once

#include "base/reader.h"

/* The next one, with both of its marks. A NUL must follow `rest`. */
bool pem_next_certificate(struct reader *rest, struct reader *found);
