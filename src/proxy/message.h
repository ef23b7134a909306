/* Messages between the proxy and its helpers, over a stream. Each is its size and its bytes. */
#pragma once

#include "base/buffer.h"

int message_send(int socket, const struct buffer *message);
/* `deadline` is by clock_now(), or 0 for none. */
int message_receive(int socket, struct buffer *message, size_t limit, int64_t deadline);
