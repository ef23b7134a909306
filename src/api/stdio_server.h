/* A JSON-RPC server with one client, on two descriptors, one message a line. */
#pragma once

#include "api/lines.h"
#include "api/rpc.h"

#define STDIO_MAX_CALLS 1024

struct stdio_server {
    struct rpc_peer client;        /* first, so that it leads to the server */
    struct rpc rpc;                /* the owner fills in its part */
    void (*relieved)(void *owner); /* as in struct lines, with the owner of `rpc`; may be NULL */

    struct loop loop;
    struct lines lines;
    struct watch stop;
};

/* It serves while the owner steps `loop`, until `lines.ended`. That also happens once `stop` can be read. */
int stdio_server_start(struct stdio_server *server, int in, int out, int stop);
/* Takes no more calls. From then on stdio_server_linger() steps the loop for a while, so that the owner can
 * end its jobs; it is false when that time is over. */
void stdio_server_stop(struct stdio_server *server);
bool stdio_server_linger(struct stdio_server *server);
/* Fails the calls that are left, whose jobs the owner must have freed. */
void stdio_server_close(struct stdio_server *server);
