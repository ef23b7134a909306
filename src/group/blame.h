/* Finds out which run a socket of the group's network namespace belongs to, while that socket is open. */
#pragma once

#include "net/monitor.h"

/* Whether a process of the jail whose /proc that is holds the socket that asks. */
bool blame_holds(int proc, const struct client_socket *client);
