/* Carries one connection between a command and a server, with TLS on each side. Nothing is written to the
 * server before its certificate has been verified. */
#pragma once

#include "proxy/proxy.h"

/* Takes the two sockets and `origin->notes` over. It frees itself at its end. */
void relay_start(const struct origin *origin, int client, int server);
