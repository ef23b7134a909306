/* Starts the credential proxy, and hands it connections. Whoever runs the gateway does this: a sandbox's
 * supervisor, or its group's daemon.
 *
 * The supervisor dials for the proxy too, so names and addresses are judged in one place, and the proxy
 * needs to make no socket. */
#pragma once

#include "base/helper.h"

/* A zeroed one is not running. */
struct credential_proxy {
    struct helper helper;
    int orders;
    uint64_t fingerprint;
    /* A file in memory, in which the proxy keeps its authority's key for a successor. The commands that are
     * under way then go on trusting it. 0 until the first start. */
    int key;
};

/* Starts the next proxy's process, so that it loads while the caller does other things. */
void credential_proxy_preload(void);
/* Has the proxy send its supply to `reply`. It is started first, in the place of one that has ended, has
 * another `fingerprint`, or has seen a secret rejected. `setup` is a file; both stay the caller's. */
int credential_proxy_ask(struct credential_proxy *proxy, int setup, uint64_t fingerprint, int reply,
                         struct error *error);
/* Gives it a connection to that destination. Returns the socket that the gateway is to use instead.
 * GIT_SERVICE_HOST has no `server`. */
int credential_proxy_relay(struct credential_proxy *proxy, const char *name, uint16_t port, int notes,
                           int server);
void credential_proxy_stop(struct credential_proxy *proxy);
void credential_proxy_free(struct credential_proxy *proxy);

/* The proxy's executable, which this one carries. It links OpenSSL, which a plain run must not load. */
extern const char proxy_image[];
extern const size_t proxy_image_size;
