/* The roles "agent-export" and "agent-import". Each process ends soon, and frees nothing. */
#include "agents/whole/database.h"

#include <ctype.h>
#include <stdarg.h>
#ifdef BUNDLED
#include <sqlite3.h>
#endif

#include "base/library.h"
#include "base/text.h"

/* sqlite3.h has these, and SQLite promises never to change them. */
enum {
    OPEN_READWRITE = 0x2,
    OPEN_CREATE = 0x4,
    OPEN_URI = 0x40,
    OPEN_NOFOLLOW = 0x1000000
};
static struct library {
    int (*open_v2)(const char *path, void **connection, int flags, const char *vfs);
    int (*exec)(void *connection, const char *sql, int (*take)(void *, int, char **, char **), void *context,
                char **message);
    int (*close)(void *connection);
    const char *(*errmsg)(void *connection);
    char *(*vmprintf)(const char *format, va_list arguments);
} sqlite;
static void *database;

/* The tables that go by a conversation, by the column that names it. All others stay empty, but for the
 * migrations and the projects. A share has a secret. */
#define CONVERSATION_COLUMNS                                                                                 \
    "FROM source.sqlite_master t, pragma_table_info(t.name, 'source') c WHERE t.type = 'table' AND "         \
    "t.name != 'session_share' AND (c.name IN ('session_id', 'aggregate_id') OR "                            \
    "(t.name = 'session' AND c.name = 'id'))"
#define MIGRATIONS "FROM source.sqlite_master t WHERE t.type = 'table' AND t.name LIKE '%%migration%%'"
/* A database that has been migrated has its columns in another order than a new one. */
#define COPY_ROWS                                                                                            \
    "printf('INSERT OR IGNORE INTO main.\"%%w\" (%%s) SELECT %%s FROM source.\"%%w\" ', t.name, " COLUMNS    \
    ", " COLUMNS ", t.name)"
#define COLUMNS "(SELECT group_concat(printf('\"%%w\"', name)) FROM pragma_table_info(t.name, 'source'))"

int database_prepare(struct helper_job *job, struct error *error) {
    static const struct symbol symbols[] = {
#define SYMBOL(name) LIBRARY_SYMBOL(struct library, name, sqlite3_##name)
        SYMBOL(open_v2) SYMBOL(exec) SYMBOL(close) SYMBOL(errmsg) SYMBOL(vmprintf)};
    return library_load("libsqlite3.so.0", "reads opencode's conversations", symbols, COUNT(symbols), &sqlite,
                        error);
}

static int take_row(void *rows, int count, char **values, char **names) {
    strings_add(rows, values[0] ?: "");
    return 0;
}

/* Runs the statements, and then each text that they select. `format` is SQLite's, in which %Q quotes. */
static int run(struct error *error, const char *format, ...) {
    AUTO(strings_free) struct strings selected = {0};
    va_list arguments;
    va_start(arguments, format);
    const char *sql = xcheck(sqlite.vmprintf(format, arguments));
    va_end(arguments);
    int failure = sqlite.exec(database, sql, take_row, &selected, NULL);
    FOR_EACH(statement, &selected)
        failure = failure ?: sqlite.exec(database, *statement, NULL, NULL, NULL);
    return failure ? refuse(error, "%s", sqlite.errmsg(database)) : 0;
}

static bool selects_any(const char *sql) {
    AUTO(strings_free) struct strings rows = {0};
    return sqlite.exec(database, sql, take_row, &rows, NULL) == 0 && rows.count;
}

static int open_both(struct reader *in, struct error *error) {
    AUTO(buffer_free) struct buffer uri = {0};
    AUTO_FREE char *to = read_string(in), *from = read_string(in), *log = xasprintf("%s-wal", from ?: "");
    CHECK(to && from ? 0 : -EBADMSG, error, "cannot read the request");
    for (const char *at = from; *at; at++)
        buffer_addf(&uri, isalnum((unsigned char)*at) || *at == '/' ? "%c" : "%%%02x", (unsigned char)*at);
    if (sqlite.open_v2(to, &database, OPEN_READWRITE | OPEN_CREATE | OPEN_URI | OPEN_NOFOLLOW, NULL))
        return refuse(error, "%s", sqlite.errmsg(database));
    sqlite.exec(database, "PRAGMA busy_timeout = 10000", NULL, NULL, NULL);
    /* Without a log nobody has it open, and we could not make one. */
    return run(error,
               "PRAGMA temp_store = MEMORY; PRAGMA trusted_schema = OFF; "
               "ATTACH 'file:%s?mode=ro&immutable=%d' AS source; BEGIN",
               buffer_text(&uri), access(log, F_OK) < 0);
}

static int copy_schema(struct error *error) {
    TRY(run(error,
            "SELECT sql FROM source.sqlite_master WHERE type IN ('table', 'index') AND sql NOT NULL AND "
            "name NOT LIKE 'sqlite%%' ORDER BY type DESC"));
    return run(error, "SELECT " COPY_ROWS " " MIGRATIONS);
}

/* Copies the conversations in temp.chosen. */
static int copy_rows(struct error *error) {
    TRY(run(error,
            "SELECT " COPY_ROWS " || printf('WHERE \"%%w\" IN temp.chosen', c.name) " CONVERSATION_COLUMNS));
    return run(error, "SELECT " COPY_ROWS " || 'WHERE id IN (SELECT project_id FROM main.session)' "
                      "FROM source.sqlite_master t WHERE t.name = 'project'");
}

static int commit(struct error *error) {
    TRY(run(error, "COMMIT"));
    sqlite.close(database);
    return 0;
}

int database_export_main(struct helper_job *job, struct error *error) {
    TRY(open_both(&job->input, error));
    AUTO_FREE char *workspace = read_string(&job->input);
    long long since = (long long)read_u64(&job->input);
    TRY(run(error,
            "CREATE TEMP TABLE chosen AS SELECT id FROM source.session s WHERE instr(directory || '/', %Q || "
            "'/') = 1 "
            "AND (time_updated >= %lld OR EXISTS (SELECT 1 FROM source.message WHERE session_id = s.id AND "
            "time_updated >= %lld))",
            workspace, since, since));
    bool has_any = selects_any("SELECT 1 FROM temp.chosen");
    buffer_put_u8(&job->answer, has_any);
    /* Other directories may share the project's row. */
    if (has_any)
        TRY(copy_schema(error) ?: copy_rows(error)
                ?: run(error, "UPDATE main.project SET worktree = %Q, sandboxes = '[]' WHERE worktree != '/'", workspace));
    return commit(error);
}

int database_import_main(struct helper_job *job, struct error *error) {
    TRY(open_both(&job->input, error));
    if (!selects_any("SELECT 1 FROM main.sqlite_master"))
        TRY(copy_schema(error));
    /* One that has gone on in the sandbox stays as it is there. */
    TRY(run(error, "CREATE TEMP TABLE chosen AS SELECT id FROM source.session WHERE id NOT IN "
                   "(SELECT session_id FROM main.message WHERE id NOT IN (SELECT id FROM source.message) AND "
                   "session_id NOT NULL)"));
    TRY(run(error, "SELECT printf('DELETE FROM main.\"%%w\" WHERE \"%%w\" IN temp.chosen', t.name, "
                   "c.name) " CONVERSATION_COLUMNS));
    return copy_rows(error) ?: commit(error);
}
