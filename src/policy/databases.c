#include "policy/databases.h"

#include "base/fd.h"
#include "base/text.h"

/* SQLite's three, then DuckDB's and LMDB's. */
static const char *const suffixes[] = {"-wal", "-shm", "-journal", ".wal", "-lock"};

static size_t stem_length(const char *name) {
    FOR_TABLE(suffix, suffixes)
        if (ends_with(name, *suffix) && !streq(name, *suffix))
            return strlen(name) - strlen(*suffix);
    return strlen(name);
}

void database_files(const char *name, struct strings *names) {
    int length = (int)stem_length(name);
    if (streq(name, "data.mdb") || streq(name, "lock.mdb")) {
        strings_add(names, "data.mdb");
        strings_add(names, "lock.mdb");
        return;
    }
    strings_addf(names, "%.*s", length, name);
    FOR_TABLE(suffix, suffixes)
        strings_addf(names, "%.*s%s", length, name, *suffix);
}

bool database_is_side_file(const char *name) {
    return name[stem_length(name)];
}

bool database_file_has_data(const char *name) {
    return !ends_with(name, "-shm") && !ends_with(name, "lock") && !streq(name, "lock.mdb");
}

void database_find_side_files(const char *path, struct strings *paths) {
    char head[16] = "";
    AUTO_CLOSE int file = open_canonical(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    bool is_read = file >= 0 && read(file, head, sizeof head) == sizeof head;
    bool is_duckdb = is_read ? memcmp(head + 8, "DUCK", 4) == 0 : ends_with(path, ".duckdb");
    bool is_sqlite =
        is_read ? memcmp(head, "SQLite format 3", sizeof head) == 0
                : ends_with(path, ".db") || ends_with(path, ".sqlite") || ends_with(path, ".sqlite3");
    FOR_TABLE(suffix, suffixes) {
        AUTO_FREE char *side = xasprintf("%s%s", path, *suffix);
        struct stat status;
        bool is_expected = **suffix == '.' ? is_duckdb : is_sqlite && !streq(*suffix, "-lock");
        if (lstat(side, &status) < 0 ? is_expected : !S_ISDIR(status.st_mode))
            strings_take(paths, TAKE(side));
    }
}
