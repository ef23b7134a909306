/* From the name of a client to what `specjail agent` runs, and the places that it needs. */
#pragma once

#include "changes/state.h"
#include "policy/layout.h"

/* The profiles that are shipped, and then the user's own. */
void profile_list(const struct places *places, struct strings *names);
/* Before policy_resolve(): puts the shipped profile of that name, and then the user's, beneath the user's
 * policy. */
int profile_load(const char *name, const struct places *places, struct policy *policy, struct error *error);

/* places.c */

/* Fills in the profile's `places` and `directories`, and has the gate hold the settings among them. */
int profile_find_places(struct policy *policy, const char *name, const struct places *places,
                        const struct state *state, const struct layout *layout, struct error *error);
/* Shows an absolute path, if it exists. */
void profile_show(struct agent_profile *agent, const char *path);
/* Shows a program, with the packages that were installed around it. */
void profile_show_program(struct agent_profile *agent, const char *path);
/* Finds the client on PATH and shows it. Appends it and the profile's arguments. */
int profile_find_client(struct agent_profile *agent, const struct layout *layout, struct strings *argv,
                        struct error *error);

/* Opens a canonical directory below `top`, and makes what is missing of it. Unless `owner` is NULL, that gets
 * the new directories. */
struct identity;
int open_or_make_path(int top, const char *path, const struct identity *owner);
