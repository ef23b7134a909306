/* Linked into specjail-dynamic, whose jail and helpers take LD_PRELOAD. It builds a jail as specjail does
 * where it cannot execute its static program. */
#include <stddef.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
const size_t __wrap_init_image_size = 0;

__typeof__(execve) __real_execve, __wrap_execve;
int __wrap_execve(const char *path, char *const *argv, char *const *environment) {
    return __real_execve(path, argv, environ);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
