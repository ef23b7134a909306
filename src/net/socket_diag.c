#include "net/socket_diag.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include "base/fd.h"

static void add_row(struct socket_rows *rows, const struct inet_diag_msg *socket) {
    struct endpoint local = {ADDRESS_V4(0, 0, 0, 0), ntohs(socket->id.idiag_sport)};
    size_t size = socket->idiag_family == AF_INET ? sizeof(struct in_addr) : sizeof local.address;
    memcpy(local.address.bytes + sizeof local.address - size, socket->id.idiag_src, size);
    *LIST_ADD(rows) = (struct socket_row){local, .inode = socket->idiag_inode};
}

/* The kernel makes each part of its answer during a call of ours, so nothing has to be waited for. */
int socket_diag_listeners(int netlink, int family, struct socket_rows *rows) {
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP},
                 {family, IPPROTO_TCP, .idiag_states = 1U << TCP_LISTEN}};
    TRY(sys(send(netlink, &request, sizeof request, 0)));
    for (;;) {
        struct nlmsghdr part[8 * KIB / sizeof(struct nlmsghdr)];
        ssize_t size = sys(recv(netlink, part, sizeof part, MSG_DONTWAIT));
        if (size < 0)
            return (int)size;
        for (struct nlmsghdr *message = part; NLMSG_OK(message, size); message = NLMSG_NEXT(message, size)) {
            if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR)
                return *(const int *)NLMSG_DATA(message);
            add_row(rows, NLMSG_DATA(message));
        }
    }
}

int socket_diag_open(void) {
    AUTO_LIST struct socket_rows rows = {0};
    AUTO_CLOSE int netlink = sys(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
    TRY(netlink);
    TRY(socket_diag_listeners(netlink, AF_INET, &rows));
    return fd_take(&netlink);
}
