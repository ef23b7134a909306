/* opencode has the conversations of all projects, and its accounts, in one SQLite database. A sandbox has a
 * database of its own, which gets this project's conversations at each start. Nothing goes the other way. */
#pragma once

#include "base/helper.h"
#include "host/identity.h"
#include "policy/agent.h"

/* For a private directory with `holds FILE`. The client's own FILE lies beside that directory. */
int database_import(const struct agent_place *place, const char *workspace, const struct identity *owner,
                    struct error *error);

/* The role "agent-export" writes a third database with the rows to pass on, and answers with a u8: whether
 * there are any. The role "agent-import" adds those to the sandbox's, which is hostile, so it must reach no
 * others. Each takes the paths that it writes and reads; the first also the workspace and a time. */
helper_function database_prepare, database_export_main, database_import_main;
