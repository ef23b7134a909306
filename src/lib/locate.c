#include "lib/locate.h"

#include <dlfcn.h>
#include <limits.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"

static char own_path[PATH_MAX];

/* The loader's name for us may be relative to a directory that the program is about to leave. */
__attribute__((constructor)) static void find_self(void) {
    Dl_info self;
    int saved = errno;
    if (!dladdr(own_path, &self) || !realpath(self.dli_fname, own_path))
        *own_path = '\0';
    errno = saved;
}

/* A copy of the library may lie where others can write, and what they put next to it is not ours. */
static char *take_if_ours(char *path) {
    struct stat library, program;
    if (path && stat(own_path, &library) == 0 && lstat(path, &program) == 0 && S_ISREG(program.st_mode) &&
        program.st_uid == library.st_uid && access(path, X_OK) == 0)
        return path;
    free(path);
    return NULL;
}

/* Beside it in a build directory, or under the same prefix, wherever that has been moved. */
static char *find_companion(void) {
    AUTO_FREE char *directory = strdup(own_path);
    if (!directory || !*directory || !path_to_parent(directory))
        return NULL;
    char *beside = take_if_ours(path_join(directory, "specjail"));
    size_t length = strlen(directory), tail = strlen("/" SPECJAIL_LIBDIR);
    if (beside || length < tail || !streq(directory + length - tail, "/" SPECJAIL_LIBDIR))
        return beside;
    return take_if_ours(xasprintf("%.*s/" SPECJAIL_BINDIR "/specjail", (int)(length - tail), directory));
}

int locate_executable(const char *chosen, char **path, struct error *error) {
    const char *named = chosen ?: secure_getenv("SPECJAIL_BIN");
    if (named && (chosen || *named))
        return (*path = strdup(named)) ? 0 : out_of_memory(error);
    if ((*path = find_companion() ?: program_find("specjail", &(struct strings){0})))
        return 0;
    error_set(error, 0, "the specjail executable is neither with the library nor on PATH; set SPECJAIL_BIN");
    return -ENOENT;
}
