/* The listening TCP sockets of the caller's network namespace, by sock_diag(7). Unlike /proc/net/tcp, that
 * does not walk the hash of all the machine's connections. It needs the modules inet_diag and tcp_diag. */
#pragma once

#include "net/socket_table.h"

/* Returns a netlink socket, if the kernel answers on it. */
int socket_diag_open(void);
/* Appends those of one address family. */
int socket_diag_listeners(int netlink, int family, struct socket_rows *rows);
