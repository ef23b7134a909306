#include "base/libarchive.h"

#include "base/library.h"

#define SYMBOL(name) LIBRARY_SYMBOL(struct libarchive, name, archive_##name)

struct libarchive libarchive;

int libarchive_load(const char *purpose, struct error *error) {
    static const struct symbol symbols[] = {LIBARCHIVE_FUNCTIONS(SYMBOL)};
    return library_load("libarchive.so.13", purpose, symbols, COUNT(symbols), &libarchive, error);
}
