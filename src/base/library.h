/* Libraries that are loaded only when needed. Linking each would slow down every run. */
#pragma once

#include "base/error.h"

struct symbol {
    const char *name;
    size_t offset; /* of its pointer in the caller's table */
    /* Needed if a library has the name in several versions: dlsym() takes the newest, whatever its arguments.
     */
    const char *version;
};

/* Fills the table. `purpose` completes "cannot load NAME, which …". The library stays loaded. */
int library_load(const char *soname, const char *purpose, const struct symbol *symbols, size_t count,
                 void *table, struct error *error);
