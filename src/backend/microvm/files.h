/* The file server, which shows the jail's root directory to a guest over FUSE. It runs inside the jail with
 * no more rights than a command, so what is masked or read-only there is so for the guest, whatever the
 * guest's kernel sends. docs/file-server.md describes it. */
#pragma once

#include <sys/types.h>

#include "base/confinement.h"
#include "base/error.h"
#include "proto/files.h"

/* The caller's ends, which are blocking and close-on-exec. */
struct file_server {
    pid_t pid;
    /* Pipes that carry FUSE messages end to end. Each begins with its whole length, as 32 bits. */
    int requests; /* to write to */
    int replies;  /* to read from; it ends if the server does, as it does on a message that it cannot frame */
    /* A SOCK_SEQPACKET socket. Each packet is the payload of one FRAME_FILE_EVENT, of at most
     * FILES_MAX_FILE_EVENT bytes, and is queued before the reply that it belongs to. So pass on all that is
     * waiting before a FRAME_EXIT. The server waits while the socket is full. */
    int file_events;
};
#define FILES_MAX_FILE_EVENT 8192

/* Loads libfuse3. It must come before the jail is entered, while the host's files are in sight. */
int files_load(struct error *error);

/* For the jail's pid 1, before it confines itself. Returns once the server is confined. The server dies with
 * its parent, and leaves when `requests` is closed. */
int files_start(const struct confinement *confinement, struct file_server *server, struct error *error);
