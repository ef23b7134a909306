#include "net/credential_proxy.h"

#include <poll.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/memory_file.h"
#include "net/credential_wire.h"

void credential_proxy_stop(struct credential_proxy *proxy) {
    if (proxy->orders)
        fd_close(&proxy->orders);
    helper_stop(&proxy->helper);
    proxy->fingerprint = 0;
}

void credential_proxy_free(struct credential_proxy *proxy) {
    credential_proxy_stop(proxy);
    if (proxy->key)
        fd_close(&proxy->key);
}

/* One that loads OpenSSL, and then waits for its request. */
static struct helper spare;

static int spawn(struct helper *helper, struct error *error) {
    AUTO_CLOSE int program = memory_program("specjail-proxy", proxy_image, proxy_image_size);
    struct short_text path = fd_path(program);
    CHECK(program, error, "cannot load the credential proxy into memory");
    return helper_spawn(helper, &(struct helper_request){PROXY_ROLE, .program = path.text}, error);
}

void credential_proxy_preload(void) {
    BEST_EFFORT(spawn(&spare, &(struct error){0}));
}

static int start(struct credential_proxy *proxy, int setup, struct error *error) {
    AUTO_CLOSE int theirs = -EBADF;
    credential_proxy_stop(proxy);
    if (proxy->key <= 0)
        proxy->key = memory_file("authority", &(struct buffer){0});
    CHECK(proxy->key, error, "cannot load the credential proxy into memory");
    CHECK(socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &proxy->orders, &theirs), error,
          "cannot make a link to the credential proxy");
    proxy->helper = spare;
    spare = (struct helper){0};
    TRY(proxy->helper.pid ? 0 : spawn(&proxy->helper, error));
    int fds[] = {theirs, setup, proxy->key};
    return helper_send(&proxy->helper, &(struct helper_request){PROXY_ROLE, NULL, fds, COUNT(fds)}, error);
}

static int send_order(const struct credential_proxy *proxy, const struct proxy_order *order,
                      const struct fds *fds) {
    return proxy->helper.pid ? MIN(socket_send(proxy->orders, order, sizeof *order, fds), 0) : -ESRCH;
}

int credential_proxy_ask(struct credential_proxy *proxy, int setup, uint64_t fingerprint, int reply,
                         struct error *error) {
    /* It never writes there, and shuts its side down when it wants to be replaced. */
    if (!proxy->helper.pid || proxy->fingerprint != fingerprint ||
        poll(&(struct pollfd){proxy->orders, POLLIN}, 1, 0) > 0)
        TRY(start(proxy, setup, error));
    proxy->fingerprint = fingerprint;
    int sent = send_order(proxy, &(struct proxy_order){ORDER_SUPPLY}, &(struct fds){&reply, 1});
    /* One that has died already leaves `reply` unanswered, like one that dies later. */
    CHECK(sent == -EPIPE ? 0 : sent, error, "cannot reach the credential proxy");
    return 0;
}

int credential_proxy_relay(struct credential_proxy *proxy, const char *name, uint16_t port, int notes,
                           int server) {
    AUTO_CLOSE int ours = -EBADF, theirs = -EBADF;
    struct proxy_order order = {ORDER_RELAY, port};
    snprintf(order.name.text, sizeof order.name.text, "%s", name);
    TRY(notes);
    TRY(socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &ours, &theirs));
    TRY(send_order(proxy, &order, &(struct fds){(int[]){notes, theirs, server}, 2 + (server >= 0)}));
    return fd_take(&ours);
}
