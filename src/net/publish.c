#include "net/publish.h"

#include <linux/nsfs.h>
#include <linux/sockios.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/fd.h"
#include "net/sockets.h"

int publish_listen(const struct ports *ports, struct fds *listeners, struct error *error) {
    FOR_EACH(port, ports) {
        CHECK(fds_add(listeners, socket_listen((struct endpoint){loopbacks[0], *port})), error,
              "--publish %d: cannot listen on the host's loopback", *port);
        fds_add(listeners, socket_listen((struct endpoint){loopbacks[1], *port}));
    }
    return 0;
}

int publish_main(struct helper_job *job, struct error *error) {
    AUTO(fds_close) struct fds connected = {0};
    AUTO_CLOSE int network = sys(ioctl(fds_shift(&job->fds), SIOCGSKNS));
    AUTO_CLOSE int user = network < 0 ? network : sys(ioctl(network, NS_GET_USERNS));
    TRY(user);
    TRY(sys(setns(user, CLONE_NEWUSER)) ?: sys(setns(network, CLONE_NEWNET)));
    for (uint16_t port; read_full(job->socket, &port, sizeof port) == sizeof port; fds_close(&connected)) {
        fds_add(&connected, socket_connect_local(port));
        TRY(socket_send(job->socket, "", 1, &connected));
    }
    return 0;
}

/* setns() into a user namespace cannot be undone, so a helper does it, and stays for later connections. */
int publish_connect(struct helper *helper, int inside, uint16_t port) {
    AUTO(fds_close) struct fds connected = {0};
    struct error ignored;
    if (!helper->pid)
        TRY(helper_start(helper, &(struct helper_request){"publish", NULL, &inside, 1, .own_session = true},
                         &ignored));
    if (socket_send(helper->socket, &port, sizeof port, NULL) < 0 ||
        socket_receive(helper->socket, &(char){0}, 1, &connected) <= 0)
        helper_stop(helper);
    return fds_shift(&connected);
}
