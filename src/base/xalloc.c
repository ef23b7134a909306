#include "base/xalloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void *xcheck(void *allocated) {
    if (allocated)
        return allocated;
    fputs("specjail: out of memory\n", stderr);
    _exit(125);
}

char *xasprintf(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    return xcheck(size < 0 ? NULL : text);
}
