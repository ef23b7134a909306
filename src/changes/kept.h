/* Kept runs: a manifest, both versions of each changed file, and a description, in the state directory. */
#pragma once

#include "base/json.h"
#include "changes/changes.h"
#include "changes/state.h"

#define KEPT_IS_EMPTY                                                                                        \
    "an --empty workspace is not on the host, so nothing can be committed; take its patch or its files"

/* Stores a run, whole or not at all. It links to the files of the layers and changes their modes, and
 * `changes` reads the store afterwards. */
int kept_save(const struct state *state, const char *id, const json_t *description, struct changes *changes,
              struct error *error);

/* Opens a kept run. With `exclusive`, which is for a commit, nobody else can commit or discard it until
 * `changes` is freed. */
int kept_open(const struct state *state, const char *id, bool exclusive, struct changes *changes,
              struct error *error);
/* The description, with "version", "id" and "changes". NULL if it is unreadable or from a later release. */
json_t *kept_describe(const struct state *state, const char *id);
/* Stores the manifest again, after some entries have landed. */
int kept_update(const struct state *state, const char *id, const struct changes *changes);

int kept_list(const struct state *state, struct strings *ids);
int kept_discard(const struct state *state, const char *id, struct error *error);
