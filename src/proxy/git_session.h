/* Serves one connection of the program that stands in for ssh and gpg in a sandbox: see net/git_wire.h. */
#pragma once

#include "proxy/proxy.h"

/* Takes the socket and the origin's notes over. */
void git_session_start(const struct origin *origin, int client);
