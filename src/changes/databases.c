#include "changes/databases.h"

#include "base/text.h"

/* SQLite's three, then DuckDB's and LMDB's. */
static const char *const suffixes[] = {"-wal", "-shm", "-journal", ".wal", "-lock"};

static size_t stem_length(const char *name) {
    FOR_TABLE(suffix, suffixes)
        if (ends_with(name, *suffix) && !streq(name, *suffix))
            return strlen(name) - strlen(*suffix);
    return strlen(name);
}

bool is_side_file(const char *name) {
    return name[stem_length(name)];
}

int database_files(const char *name, struct strings *names) {
    int length = (int)stem_length(name);
    if (streq(name, "data.mdb") || streq(name, "lock.mdb"))
        return strings_add(names, "data.mdb") ?: strings_add(names, "lock.mdb");
    TRY(strings_addf(names, "%.*s", length, name));
    FOR_TABLE(suffix, suffixes)
        TRY(strings_addf(names, "%.*s%s", length, name, *suffix));
    return 0;
}
