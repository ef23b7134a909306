/* What the subcommands for kept runs need in order to take the ID of an open sandbox too. */
#pragma once

#include "api/client.h"
#include "changes/changes.h"
#include "cli/commands.h"

/* A zeroed one is not connected. */
struct live {
    struct loop loop;
    struct client *client;
    bool was_rolled_back; /* that is why the last call failed */
};

/* -ENOENT if no sandbox of that ID is open. */
int live_connect(struct live *live, const char *id, struct error *error);
/* The same for a call that does more than look at the sandbox or end it. It refuses a daemon of an older
 * build. */
int live_connect_current(struct live *live, const char *id, struct error *error);
void live_close(struct live *live);
/* client_ask(), which also sets `was_rolled_back`. */
int live_ask(struct live *live, const char *method, json_t *params, json_t **result, struct error *error);
/* Says why a call failed and gives the exit status, if a fault is the reason. Else it gives `result` back. */
int live_status(const struct live *live, int result, const struct error *error);

/* The sandbox's changes as they are now, to be read and not committed. */
int live_changes(struct live *live, struct changes *changes, struct error *error);
/* Adds a description of each open sandbox, and removes what killed ones have left. */
int live_describe_all(json_t *array);
