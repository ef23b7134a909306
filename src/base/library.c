#include "base/library.h"

#include <dlfcn.h>

int library_load(const char *soname, const char *purpose, const struct symbol *symbols, size_t count,
                 void *table, struct error *error) {
#ifdef BUNDLED
    for (const struct symbol *symbol = symbols; symbol < symbols + count; symbol++)
        memcpy((char *)table + symbol->offset, &symbol->linked, sizeof symbol->linked);
#else
    void *library = dlopen(soname, RTLD_LAZY | RTLD_LOCAL);
    for (const struct symbol *symbol = symbols; symbol < symbols + count; symbol++) {
        void *function = !library          ? NULL
                         : symbol->version ? dlvsym(library, symbol->name, symbol->version)
                                           : dlsym(library, symbol->name);
        if (!function)
            return refuse(error, "cannot load %s, which %s: %s", soname, purpose, dlerror());
        memcpy((char *)table + symbol->offset, &function, sizeof function);
    }
#endif
    return 0;
}
