#include "helper/confine.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/process.h"
#include "jail/landlock.h"
#include "jail/seccomp.h"

#define MAX_MEMORY (4 * GIB)

static int keep_capabilities(uint32_t mask) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    mask &= (uint32_t)capabilities_held();
    struct __user_cap_data_struct sets[2] = {{.effective = mask, .permitted = mask}};
    return sys(syscall(SYS_capset, &header, sets));
}

static bool writes(enum helper_confinement confinement) {
    return confinement == CONFINE_WRITE || confinement == CONFINE_WRITE_FIRST;
}

static bool reaches_files(enum helper_confinement confinement) {
    return confinement == CONFINE_LIST || confinement == CONFINE_READ || writes(confinement);
}

/* To pass over modes. Root in a container has only CAP_DAC_OVERRIDE, which also allows writing; a reader's
 * Landlock ruleset denies that. A writer under root must also act as the owner of the files, which have the
 * sandbox's shifted ids. */
static uint32_t capabilities_for(enum helper_confinement confinement) {
    if (writes(confinement))
        return CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_FOWNER) | CAP_TO_MASK(CAP_CHOWN) |
               CAP_TO_MASK(CAP_FSETID) | CAP_TO_MASK(CAP_LEASE);
    if (!reaches_files(confinement))
        return 0;
    return CAP_TO_MASK(capabilities_held() >> CAP_DAC_READ_SEARCH & 1 ? CAP_DAC_READ_SEARCH
                                                                      : CAP_DAC_OVERRIDE);
}

static int restrict_files(enum helper_confinement confinement, const struct fds *handed,
                          struct error *error) {
    AUTO(ruleset_free) struct ruleset ruleset = {0};
    /* The gateway answers DNS queries, so UDP stays open. Its only UDP socket is in the sandbox's namespace.
     */
    TRY(ruleset_new(&ruleset, confinement == CONFINE_SOCKETS ? CLOSE_TCP_PORTS : CLOSE_ALL_PORTS, error));
    FOR_EACH(fd, handed) {
        bool may_write =
            confinement == CONFINE_WRITE || (confinement == CONFINE_WRITE_FIRST && fd == handed->items);
        enum access access = may_write                     ? ACCESS_WRITE
                             : confinement == CONFINE_LIST ? ACCESS_LIST
                                                           : ACCESS_READ;
        if (*fd >= 0 && reaches_files(confinement))
            CHECK(ruleset_allow(&ruleset, *fd, access), error, "cannot add a Landlock rule");
    }
    CHECK(ruleset_enforce(&ruleset), error, "cannot apply Landlock");
    return 0;
}

int helper_confine(enum helper_confinement confinement, bool obeys_modes, const struct fds *handed,
                   struct error *error) {
    struct filter filter;
    if (confinement == UNCONFINED)
        return 0;
    /* This needs unshare(), which the filter denies. */
    if (reaches_files(confinement) && handed->count && !obeys_modes)
        override_own_modes();
#ifndef __SANITIZE_ADDRESS__ /* whose shadow memory is larger than that */
    /* It fails only if the hard limit is lower already. */
    setrlimit(RLIMIT_DATA, &(struct rlimit){MAX_MEMORY, MAX_MEMORY});
#endif
    CHECK(sys(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)), error, "cannot set no_new_privs");
    TRY(restrict_files(confinement, handed, error));
    CHECK(keep_capabilities(capabilities_for(confinement)), error, "cannot drop capabilities");
    if (confinement == CONFINE_SOCKETS || confinement == CONFINE_TLS)
        filter_compile_gateway(&filter, confinement == CONFINE_TLS);
    else
        CHECK(filter_compile(&filter, writes(confinement) ? FILTER_FILE_SERVER : FILTER_INSPECTOR, false,
                             getuid()),
              error, "cannot compile the seccomp filter");
    CHECK(filter_load(&filter), error, "cannot load the seccomp filter");
    return 0;
}
