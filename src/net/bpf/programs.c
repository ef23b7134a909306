#include "net/bpf/programs.h"

#include <linux/bpf.h>

#include "base/fd.h"
#include "base/library.h"

static const struct hook {
    const char *name;
    enum bpf_attach_type type;
} hooks[] = {
    {"connect4", BPF_CGROUP_INET4_CONNECT}, {"connect6", BPF_CGROUP_INET6_CONNECT},
    {"sendmsg4", BPF_CGROUP_UDP4_SENDMSG},  {"sendmsg6", BPF_CGROUP_UDP6_SENDMSG},
    {"backstop", BPF_CGROUP_INET_EGRESS},
};

int programs_attach(const struct fds *programs, int cgroup, struct error *error) {
    for (size_t i = 0; i < programs->count; i++) {
        union bpf_attr attributes;
        memset(&attributes, 0, sizeof attributes);
        attributes.target_fd = cgroup;
        attributes.attach_bpf_fd = programs->items[i];
        attributes.attach_type = hooks[i].type;
        /* With BPF_F_ALLOW_MULTI, a program on a child cgroup cannot override these, and detaching one needs
         * its descriptor. */
        attributes.attach_flags = BPF_F_ALLOW_MULTI;
        CHECK(bpf_call(BPF_PROG_ATTACH, &attributes), error, "cannot attach the %s program", hooks[i].name);
    }
    return 0;
}

#if HAVE_EBPF
#include <bpf/libbpf.h>

static _Alignas(8) const unsigned char compiled[] = {
#include "hooks.bpf.h"
};

#define FUNCTIONS(EACH)                                                                                      \
    EACH(libbpf_set_print)                                                                                   \
    EACH(bpf_object__open_mem)                                                                               \
    EACH(bpf_object__load)                                                                                   \
    EACH(bpf_object__close)                                                                                  \
    EACH(bpf_object__find_map_fd_by_name)                                                                    \
    EACH(bpf_object__find_program_by_name)                                                                   \
    EACH(bpf_program__fd)
#define POINTER(name) __typeof__(name) *name;
#define SYMBOL(name) LIBRARY_SYMBOL(struct libbpf, name, name)

struct libbpf {
    FUNCTIONS(POINTER)
};

int programs_check_build(struct error *error) {
    return 0;
}

static int load(const struct libbpf *libbpf, struct bpf_object *object, struct fds *programs,
                struct fds *maps) {
    TRY(libbpf->bpf_object__load(object));
    FOR_TABLE(hook, hooks) {
        int fd = libbpf->bpf_program__fd(libbpf->bpf_object__find_program_by_name(object, hook->name));
        TRY(fds_add(programs, fd_dup(fd)));
    }
    FOR_TABLE(name, ebpf_map_names)
        TRY(fds_add(maps, fd_dup(libbpf->bpf_object__find_map_fd_by_name(object, *name))));
    return 0;
}

int programs_load(struct fds *programs, struct fds *maps, struct error *error) {
    static const struct symbol symbols[] = {FUNCTIONS(SYMBOL)};
    struct libbpf libbpf;
    TRY(library_load("libbpf.so.1", "loads the socket filter", symbols, COUNT(symbols), &libbpf, error));
    libbpf.libbpf_set_print(NULL);
    struct bpf_object *object = libbpf.bpf_object__open_mem(compiled, sizeof compiled, NULL);
    int result = object ? load(&libbpf, object, programs, maps) : last_error();
    libbpf.bpf_object__close(object);
    CHECK(result, error, "the kernel does not take the programs");
    return 0;
}
#else
int programs_check_build(struct error *error) {
    return refuse(error, "this specjail was built without eBPF, which takes clang and libbpf");
}

int programs_load(struct fds *programs, struct fds *maps, struct error *error) {
    return programs_check_build(error);
}
#endif
