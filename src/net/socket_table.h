/* The kernel's tables of sockets, /proc/PID/net/tcp and its kin, and which of them a jail's processes hold.
 * `proc` is a /proc. The tables of its pid 1 cover that one's network namespace, which may be a whole
 * group's. */
#pragma once

#include "policy/address.h"

struct socket_row {
    struct endpoint local;
    uint16_t remote_port;
    bool is_held; /* socket_rows_mark_held() sets it */
    uint64_t inode;
};

struct socket_rows {
    struct socket_row *items;
    size_t count;
};

/* Appends the rows of one table, such as "1/net/udp6", as far as it can be read, up to 100,000. */
void socket_table_read(int proc, const char *table, struct socket_rows *rows);
/* Appends the TCP sockets that listen in the network namespace of that process, such as "1" or "self". */
void socket_table_listeners(int proc, const char *pid, struct socket_rows *rows);
/* The same from one table that is open, from its start. */
void socket_table_reread_listeners(int table, struct socket_rows *rows);
/* Sorts them by inode. Returns whether a process there has a descriptor for any. */
bool socket_rows_mark_held(int proc, struct socket_rows *rows);
