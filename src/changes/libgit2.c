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
