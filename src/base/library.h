/* Libraries that are loaded only when needed. Linking each would slow down every run. With BUNDLED, for the
 * wheel, their static archives are linked instead, and nothing is loaded. */
#pragma once

#include "base/error.h"

struct symbol {
    size_t offset; /* of its pointer in the caller's table */
    const char *name;
    /* Needed if a library has the name in several versions: dlsym() takes the newest, whatever its arguments.
     * test_distributions.py looks for such names. */
    const char *version;
    void *linked;
};

/* A row for `function`, whose pointer is `member` of the structure `table`. Its version may follow. */
#ifdef BUNDLED
#define LIBRARY_SYMBOL(table, member, function, ...) {offsetof(table, member), .linked = (void *)(function)},
#else
#define LIBRARY_SYMBOL(table, member, function, ...) {offsetof(table, member), #function, __VA_ARGS__},
#endif

/* Fills the table. `purpose` completes "cannot load NAME, which …". The library stays loaded. */
int library_load(const char *soname, const char *purpose, const struct symbol *symbols, size_t count,
                 void *table, struct error *error);
