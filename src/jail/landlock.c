#include "jail/landlock.h"

#include <sys/syscall.h>

#include "base/fd.h"

/* Spelled out, because distributions' headers lag behind their users' kernels. */
enum {
    FS_EXECUTE = 1 << 0,
    FS_WRITE_FILE = 1 << 1,
    FS_READ_FILE = 1 << 2,
    FS_READ_DIR = 1 << 3,
    FS_MAKE_CHAR = 1 << 6,
    FS_MAKE_SOCKET = 1 << 9,
    FS_MAKE_BLOCK = 1 << 11,
    FS_REFER = 1 << 13,
    FS_TRUNCATE = 1 << 14,
    FS_IOCTL_DEV = 1 << 15,
    FS_RESOLVE_UNIX = 1 << 16,
    NET_TCP_BIND_AND_CONNECT = 3,
    NET_UDP_BIND_AND_SEND = 3 << 2,
    SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3,
    RULE_PATH_BENEATH = 1,
};

/* Those that make sense on something other than a directory. */
#define FILE_RIGHTS (FS_EXECUTE | FS_WRITE_FILE | FS_READ_FILE | FS_TRUNCATE | FS_IOCTL_DEV)

/* As the kernel takes them. An older one accepts the fields that it does not know, as long as they are 0. */
struct rights {
    uint64_t files, network, scopes;
};

static const struct {
    int abi;
    struct rights adds;
} rights_since[] = {
    {2, {.files = (FS_REFER << 1) - 1}},
    {3, {.files = FS_TRUNCATE}},
    {4, {.network = NET_TCP_BIND_AND_CONNECT}},
    {5, {.files = FS_IOCTL_DEV}},
    {6, {.scopes = SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS}},
    {LANDLOCK_ABI_SOCKETS, {.files = FS_RESOLVE_UNIX}},
    {10, {.network = NET_UDP_BIND_AND_SEND}},
};

/* Sockets that the sandbox makes itself need no FS_RESOLVE_UNIX, so only the last of these grants it. */
static const uint64_t granted[] = {
    [ACCESS_LIST] = FS_READ_DIR,
    [ACCESS_READ] = FS_READ_DIR | FS_READ_FILE | FS_EXECUTE,
    [ACCESS_DEVICE] = FS_READ_DIR | FS_READ_FILE | FS_WRITE_FILE | FS_TRUNCATE | FS_IOCTL_DEV,
    [ACCESS_WRITE] = ~(uint64_t)(FS_MAKE_CHAR | FS_MAKE_BLOCK | FS_IOCTL_DEV | FS_RESOLVE_UNIX),
    /* Landlock takes no rule that is empty, as this would be before ABI 9. */
    [ACCESS_SOCKETS] = FS_READ_DIR | FS_RESOLVE_UNIX,
};

static int create(struct ruleset *ruleset, enum closed_ports closed, bool is_scoped, struct error *error) {
    static const uint64_t port_rights[] = {0, NET_TCP_BIND_AND_CONNECT, UINT64_MAX};
    int abi = landlock_abi();
    if (abi < 2)
        return refuse(error, "cannot apply Landlock: %s; run 'specjail doctor' for the fix",
                      abi == -EOPNOTSUPP ? "it is switched off in this kernel"
                      : abi < 0          ? "this kernel or container does not offer it"
                                         : "this kernel has only ABI 1, and Linux 5.19 brings ABI 2");
    struct rights handled = {0};
    FOR_TABLE(row, rights_since) {
        if (abi < row->abi)
            break;
        handled.files |= row->adds.files;
        handled.network |= row->adds.network & port_rights[closed];
        handled.scopes |= is_scoped ? row->adds.scopes : 0;
    }
    int fd = sys(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0));
    CHECK(fd, error, "cannot create a Landlock ruleset");
    *ruleset = (struct ruleset){.fd = fd, .abi = abi, .handled = handled.files};
    return 0;
}

int ruleset_new(struct ruleset *ruleset, enum closed_ports closed, struct error *error) {
    return create(ruleset, closed, true, error);
}

int ruleset_new_unscoped(struct ruleset *ruleset, enum closed_ports closed, struct error *error) {
    return create(ruleset, closed, false, error);
}

static int add_rule(const struct ruleset *ruleset, int fd, uint64_t rights) {
    struct stat status;
    TRY(sys(fstat(fd, &status)));
    struct __attribute__((packed)) {
        uint64_t rights;
        int32_t fd;
    } rule = {rights & ruleset->handled, fd};
    if (!S_ISDIR(status.st_mode))
        rule.rights &= FILE_RIGHTS;
    return sys(syscall(SYS_landlock_add_rule, ruleset->fd, RULE_PATH_BENEATH, &rule, 0));
}

int ruleset_allow(const struct ruleset *ruleset, int fd, enum access access) {
    return add_rule(ruleset, fd, granted[access]);
}

int ruleset_allow_sockets(const struct ruleset *ruleset, int directory) {
    return add_rule(ruleset, directory, FS_MAKE_SOCKET | FS_RESOLVE_UNIX);
}

int ruleset_enforce(const struct ruleset *ruleset) {
    return sys(syscall(SYS_landlock_restrict_self, ruleset->fd, 0));
}

void ruleset_free(struct ruleset *ruleset) {
    if (ruleset->abi)
        fd_close(&ruleset->fd);
}
