/* Takes a connection to the host of a token endpoint. It has one request, which is read whole and sent by the
 * store's worker. The response is read whole too, so none of it passes before it has been searched. */
#pragma once

#include "proxy/proxy.h"

/* As relay_start(). */
void token_relay_start(const struct origin *origin, int client, int server);
