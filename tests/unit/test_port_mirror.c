/* The list of listeners that a hostile guest sends. Its address is one for documentation, so nothing is
 * bound. */
#include "base/fd.h"
#include "base/socket.h"
#include "net/port_mirror.h"
#include "support.h"

#define ENDPOINT "\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\1\x90\x1f\0\0"
#define SIZE (sizeof ENDPOINT - 1)

static int handle(bool is_open, const char *list, size_t size) {
    AUTO(loop_free) struct loop loop = {0};
    AUTO_CLOSE int theirs = -1;
    struct tunnels tunnels = {&loop};
    struct port_mirror mirror = {0};
    int ours;
    assert_int_equal(socket_pair(SOCK_STREAM, &ours, &theirs), 0);
    assert_int_equal(link_new(&loop, &(struct link_options){ours, ours}, &tunnels.link), 0);
    if (is_open)
        assert_int_equal(port_mirror_open(&mirror, &tunnels, NULL), 0);
    int result = port_mirror_handle(&mirror, reader_of(list, size));
    port_mirror_close(&mirror);
    link_free(tunnels.link);
    return result;
}

static void a_list_needs_a_shared_loopback(void **state) {
    assert_int_equal(handle(true, ENDPOINT, SIZE), 0);
    assert_int_equal(handle(false, ENDPOINT, SIZE), -EBADMSG);
}

static void an_endpoint_that_is_cut_or_has_no_port_is_refused(void **state) {
    char endpoint[] = ENDPOINT;
    for (size_t size = 1; size < SIZE; size++)
        assert_int_equal(handle(true, endpoint, size), -EBADMSG);
    memset(endpoint + sizeof(struct address), 0, sizeof(uint32_t));
    assert_int_equal(handle(true, endpoint, SIZE), -EBADMSG);
}

static void a_list_is_bounded(void **state) {
    AUTO(buffer_free) struct buffer list = {0};
    for (int i = 0; i <= 2 * PORT_MIRROR_MAX; i++)
        buffer_add(&list, ENDPOINT, SIZE);
    assert_int_equal(handle(true, list.data, list.size - SIZE), 0);
    assert_int_equal(handle(true, list.data, list.size), -EBADMSG);
}

RUN(CASE(a_list_needs_a_shared_loopback), CASE(an_endpoint_that_is_cut_or_has_no_port_is_refused),
    CASE(a_list_is_bounded))
