/* What both ends of a control connection share: where the socket is, who may be at its other end, and the
 * JSON in its frames. docs/api.md describes the protocol. */
#pragma once

#include "api/params.h"
#include "proto/link.h"

#define CONTROL_VERSION 1
#define CONTROL_MAX_MESSAGE (4 * FRAME_MAX_PAYLOAD)
/* In the sandbox's scratch directory, which no sandbox can see. */
#define CONTROL_SOCKET "control"

/* A listening socket in that directory. */
int control_listen(int directory);
/* -ENOENT if no sandbox of that id is open. */
int control_connect(const char *id, struct error *error);
/* The ids of what may be open sandboxes, sorted. Only a connection tells. */
int control_list(struct strings *ids);
/* -EPERM unless the other end has our uid and our user namespace. A sandbox may have the former. */
int control_check_peer(int socket);

int control_send(struct link *link, enum frame_type type, uint32_t id, const json_t *message,
                 struct streams *streams);
/* Gathers a message's frames in `parts`. Returns 1 with the object once it is whole, else 0. */
int control_parse(struct buffer *parts, const struct frame *frame, json_t **message);
