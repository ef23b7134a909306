/* A database and its side files, such as SQLite's app.db and app.db-wal, are consistent only together. This
 * knows them by their names, and by a database's first bytes. */
#pragma once

#include "base/list.h"

/* Adds the names of all the files that may belong with this one, and its own. */
void database_files(const char *name, struct strings *names);
bool database_is_side_file(const char *name);
/* False for a side file that holds only locks or shared memory. */
bool database_file_has_data(const char *name);
/* Adds the paths of the side files that exist, and of those that SQLite or DuckDB may make. */
void database_find_side_files(const char *path, struct strings *paths);
