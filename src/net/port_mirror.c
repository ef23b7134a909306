#include "net/port_mirror.h"

#include "base/fd.h"
#include "base/text.h"
#include "net/messages.h"
#include "net/socket_diag.h"
#include "net/sockets.h"
#include "proto/guest.h"

#define PERIOD (50 * MILLISECOND)

/* A listener of the other side's. While the port is in use here, its watch has no descriptor. */
struct mirrored_port {
    struct mirrored_port *next;
    struct tunnels *tunnels;
    struct endpoint endpoint;
    struct watch watch;
    bool is_listed;
};

static void accept_connections(void *owner) {
    struct mirrored_port *port = owner;
    tunnels_accept(port->tunnels, port->watch.fd);
}

static void listen_where_free(struct port_mirror *mirror) {
    for (struct mirrored_port *port = mirror->first; port; port = port->next) {
        if (port->watch.fd < 0)
            port->watch.fd = socket_listen(port->endpoint);
        port->watch.events = port->watch.fd < 0 ? 0 : POLLIN;
    }
}

static void close_unlisted(struct port_mirror *mirror) {
    for (struct mirrored_port **link = &mirror->first, *port; (port = *link);) {
        if (port->is_listed) {
            port->is_listed = false;
            link = &port->next;
            continue;
        }
        *link = port->next;
        loop_remove(mirror->tunnels->loop, &port->watch);
        fd_close(&port->watch.fd);
        free(port);
    }
}

static struct mirrored_port *find_or_add(struct port_mirror *mirror, struct endpoint endpoint) {
    struct mirrored_port *port = mirror->first;
    while (port && memcmp(&port->endpoint, &endpoint, sizeof endpoint) != 0)
        port = port->next;
    if (port)
        return port;
    port = xcalloc(1, sizeof *port);
    *port = (struct mirrored_port){
        mirror->first, mirror->tunnels, endpoint, {-EBADF, .ready = accept_connections, .owner = port}};
    loop_add(mirror->tunnels->loop, &port->watch);
    return mirror->first = port;
}

int port_mirror_handle(struct port_mirror *mirror, struct reader list) {
    if (!mirror->tunnels)
        return -EBADMSG;
    for (int count = 0; list.left; count++) {
        struct endpoint endpoint = read_endpoint(&list);
        if (!endpoint.port || count == 2 * PORT_MIRROR_MAX)
            return -EBADMSG;
        find_or_add(mirror, endpoint)->is_listed = true;
    }
    close_unlisted(mirror);
    listen_where_free(mirror);
    return 0;
}

static void mark_held(struct socket_rows *rows, int fd) {
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0)
        FOR_EACH(row, rows)
            row->is_held |= row->inode == status.st_ino;
}

/* The table does not say whether a listener at "::" takes IPv4 too. If it does, that cannot be bound. */
static void list_listener(struct buffer *list, struct endpoint endpoint) {
    if (memcmp(&endpoint.address, &in6addr_any, sizeof in6addr_any) == 0) {
        struct endpoint any_v4 = {ADDRESS_V4(0, 0, 0, 0), endpoint.port};
        AUTO_CLOSE int probe = socket_bound(SOCK_STREAM, any_v4);
        if (probe < 0)
            put_endpoint(list, any_v4);
        endpoint.address = loopbacks[1];
    }
    put_endpoint(list, endpoint);
}

static void tell_listeners(struct port_mirror *mirror) {
    AUTO_LIST struct socket_rows rows = {0};
    struct buffer list = {0};
    size_t count = 0;
    for (size_t i = 0; i < COUNT(mirror->tables); i++)
        if (mirror->in_use[i] && socket_diag_listeners(mirror->netlink, i ? AF_INET6 : AF_INET, &rows) < 0)
            socket_table_reread_listeners(mirror->tables[i], &rows);
    for (const struct mirrored_port *port = mirror->first; port; port = port->next)
        mark_held(&rows, port->watch.fd);
    FOR_EACH(fd, mirror->hidden)
        mark_held(&rows, *fd);
    FOR_EACH(row, &rows)
        if (!row->is_held && count++ < PORT_MIRROR_MAX)
            list_listener(&list, row->local);
    if (list.size != mirror->told.size ||
        memcmp(buffer_text(&list), buffer_text(&mirror->told), list.size) != 0)
        link_send(mirror->tunnels->link, (enum frame_type)GUEST_LISTENERS, 0, &list, NULL);
    buffer_free(&mirror->told);
    mirror->told = list;
}

/* Listing the listeners walks a hash table of the kernel's. The counts take microseconds. */
static bool counts_have_changed(struct port_mirror *mirror) {
    static const char *const keys[] = {"TCP: inuse ", "TCP6: inuse "};
    bool have_changed = false;
    for (size_t i = 0; i < COUNT(keys); i++) {
        char text[512] = "";
        uint64_t count =
            pread(mirror->counts[i], text, sizeof text - 1, 0) > 0 ? text_field(text, keys[i]) : 0;
        have_changed |= count != mirror->in_use[i];
        mirror->in_use[i] = count;
    }
    return have_changed;
}

/* The counts miss a socket that has taken another's place, so a few frames do not rely on them. */
static void before_send(void *owner, enum frame_type type) {
    bool is_thorough = type == FRAME_START || type == FRAME_EXIT || (int)type == GUEST_PING;
    if ((int)type == GUEST_LISTENERS || !(counts_have_changed(owner) || is_thorough))
        return;
    tell_listeners(owner);
    if (is_thorough)
        listen_where_free(owner);
}

static void tick(void *owner) {
    struct port_mirror *mirror = owner;
    mirror->timer.deadline = clock_now() + PERIOD;
    if (counts_have_changed(mirror))
        tell_listeners(mirror);
}

static int open_table(const char *name) {
    return open_at(AT_FDCWD, short_format("/proc/self/net/%s", name).text, O_RDONLY);
}

int port_mirror_open(struct port_mirror *mirror, struct tunnels *tunnels, const struct fds *hidden) {
    static const struct fds none;
    *mirror = (struct port_mirror){tunnels,
                                   hidden ?: &none,
                                   socket_diag_open(),
                                   {open_table("tcp"), open_table("tcp6")},
                                   {open_table("sockstat"), open_table("sockstat6")},
                                   .timer = {.deadline = clock_now(), .ready = tick, .owner = mirror}};
    loop_add(tunnels->loop, &mirror->timer);
    link_call_before_send(tunnels->link, before_send, mirror);
    /* A kernel may have no IPv6. */
    return MIN(MIN(mirror->tables[0], mirror->counts[0]), 0);
}

bool port_mirror_is_idle(const struct port_mirror *mirror) {
    for (const struct mirrored_port *port = mirror->first; port; port = port->next)
        if (poll(&(struct pollfd){port->watch.fd, POLLIN}, 1, 0) != 0)
            return false;
    return true;
}

void port_mirror_close(struct port_mirror *mirror) {
    if (!mirror->tunnels)
        return;
    for (struct mirrored_port *port = mirror->first; port; port = port->next)
        port->is_listed = false;
    close_unlisted(mirror);
    link_call_before_send(mirror->tunnels->link, NULL, NULL);
    loop_remove(mirror->tunnels->loop, &mirror->timer);
    for (size_t i = 0; i < COUNT(mirror->tables); i++) {
        fd_close(&mirror->tables[i]);
        fd_close(&mirror->counts[i]);
    }
    fd_close(&mirror->netlink);
    buffer_free(&mirror->told);
    mirror->tunnels = NULL;
}
