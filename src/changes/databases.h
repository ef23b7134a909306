/* A database and its side files, such as SQLite's app.db and app.db-wal, are consistent only together. */
#pragma once

#include "base/list.h"

/* Adds the names of all the files that may belong together with this one, and its own. */
int database_files(const char *name, struct strings *names);
/* Whether the name is that of a side file. */
bool is_side_file(const char *name);
