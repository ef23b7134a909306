/* The bridge's copies of gVisor's FIFOs. */
#include "backend/gvisor/gvisor.h"
#include "base/fd.h"
#include "base/path.h"
#include "support.h"

static void make(struct strings *made, const char *top, const char *name) {
    AUTO(buffer_free) struct buffer payload = {0};
    AUTO_FREE char *path = path_join(top, name);
    buffer_put_u32(&payload, S_IFIFO | 0600);
    buffer_put_string(&payload, path);
    expect_ok(fifos_make(made, &(struct reader){payload.data, payload.size}));
}

TEST(a_thaw_spares_a_file_that_has_replaced_a_fifo) {
    AUTO_FREE char *pattern = path_join(getenv("TMPDIR") ?: "/tmp", "specjail-unit-XXXXXX");
    AUTO_FREE char *path = realpath(mkdtemp(pattern), NULL);
    AUTO_CLOSE int top = expect_ok(open_canonical(path, O_PATH | O_DIRECTORY));
    struct strings made = {0};
    make(&made, path, "plain");
    make(&made, path, "replaced");
    assert_int_equal(made.count, 2);
    expect_ok(sys(unlinkat(top, "replaced", 0)) ?: write_new_file(top, "replaced", "x", 1));
    fifos_remove(&made);
    expect_ok(sys(unlinkat(top, "replaced", 0)));
    expect_ok(sys(rmdir(path)));
}

RUN(CASE(a_thaw_spares_a_file_that_has_replaced_a_fifo))
