#include "changes/libgit2.h"

#include "base/library.h"

#define SONAME "libgit2.so." LIBGIT2_SOVERSION

static struct libgit2 functions;

int libgit2_load(struct helper_job *job, struct error *error) {
    static const struct symbol symbols[] = {
#define SYMBOL(name) LIBRARY_SYMBOL(struct libgit2, name, git_##name)
        LIBGIT2_FUNCTIONS(SYMBOL)
#undef SYMBOL
    };
    return library_load(SONAME, "makes patches", symbols, COUNT(symbols), &functions, error);
}

int libgit2_start(const struct libgit2 **git, struct error *error) {
    *git = &functions;
    return functions.libgit2_init() < 0 ? refuse(error, "libgit2 does not start") : 0;
}

#ifdef BUNDLED
/* The linker puts these in the place of libgit2's ways to the network. It then leaves out Kerberos, of which
 * Debian has no static archive, and libssh2 with most of libcrypto, whose relocations would slow every start.
 */
// NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker's names
int __wrap_git_transport_new(void *transport, void *remote, const char *url);
int __wrap_git_transport_new(void *transport, void *remote, const char *url) {
    return GIT_ERROR;
}

int __wrap_libssh2_init(int flags);
int __wrap_libssh2_init(int flags) {
    return 0;
}

void __wrap_libssh2_exit(void);
void __wrap_libssh2_exit(void) {
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)
#endif
