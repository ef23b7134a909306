#include "net/routes.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "net/sockets.h"

#define LOOPBACK_INDEX 1

struct message {
    struct nlmsghdr header;
    union {
        struct rtmsg route;
        struct ifaddrmsg address;
        int error;
    };
    char attributes[1024];
};

static void add_attribute(struct message *message, uint16_t type, const void *data, size_t size) {
    char *end = (char *)message + message->header.nlmsg_len;
    struct rtattr attribute = {RTA_LENGTH(size), type};
    memcpy(end, &attribute, sizeof attribute);
    memcpy(end + sizeof attribute, data, size);
    message->header.nlmsg_len += RTA_SPACE(size);
}

static uint8_t bits_of(struct address address) {
    return address_is_v4(address) ? 32 : 128;
}

static void add_address(struct message *message, uint16_t type, struct address address) {
    size_t size = bits_of(address) / 8;
    add_attribute(message, type, address.bytes + sizeof address.bytes - size, size);
}

/* The kernel has answered by the time that send() returns. The answer takes the request's place. */
static int exchange(int netlink, struct message *message) {
    TRY(sys(send(netlink, message, message->header.nlmsg_len, 0)));
    int size = sys(recv(netlink, message, sizeof *message, MSG_DONTWAIT));
    return size < 0 ? size : (size_t)size < offsetof(struct message, attributes) ? -EBADMSG : 0;
}

int routes_open(void) {
    return sys(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
}

static int create(struct message *message) {
    AUTO_CLOSE int netlink = routes_open();
    message->header.nlmsg_flags = NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK;
    return netlink < 0 ? netlink : exchange(netlink, message) ?: message->error;
}

int routes_catch_all(int family) {
    struct message message = {
        {NLMSG_LENGTH(sizeof message.route), RTM_NEWROUTE},
        .route = {family, .rtm_table = RT_TABLE_LOCAL, .rtm_protocol = RTPROT_STATIC,
                  .rtm_scope = RT_SCOPE_HOST, .rtm_type = RTN_LOCAL},
    };
    add_attribute(&message, RTA_OIF, &(int){LOOPBACK_INDEX}, sizeof(int));
    /* Otherwise a connection would seem to come from the address that it goes to. */
    if (family == AF_INET)
        add_address(&message, RTA_PREFSRC, loopbacks[0]);
    return create(&message);
}

int routes_add_address(struct address address) {
    struct message message = {
        {NLMSG_LENGTH(sizeof message.address), RTM_NEWADDR},
        .address = {family_of(address), bits_of(address), .ifa_index = LOOPBACK_INDEX},
    };
    add_address(&message, IFA_LOCAL, address);
    return create(&message);
}

bool routes_is_own(int netlink, struct address address) {
    struct message message = {
        {NLMSG_LENGTH(sizeof message.route), RTM_GETROUTE, NLM_F_REQUEST},
        .route = {family_of(address), bits_of(address)},
    };
    add_address(&message, RTA_DST, address);
    if (exchange(netlink, &message) < 0)
        return true;
    if (message.header.nlmsg_type != NLMSG_ERROR)
        return message.route.rtm_type != RTN_UNICAST;
    /* No route, or one that rejects or drops: it may still be reached through a proxy. */
    return message.error != -ENETUNREACH && message.error != -EHOSTUNREACH && message.error != -EACCES &&
           message.error != -EINVAL && message.error != -EOPNOTSUPP;
}
