/* The environment that a command gets. */
#pragma once

#include "base/error.h"
#include "base/list.h"

/* Adds the variables of ours that are on the allow-list. */
void environment_inherit(struct strings *environment);
/* getenv(), in a list that ends in NULL. */
const char *environment_get(char *const *environment, const char *name);
/* Adds the settings of GIT_CONFIG_COUNT and the variables that it counts. */
struct gitconfig;
void environment_git_settings(char *const *environment, struct gitconfig *config);
/* Takes KEY=VALUE. This is how `git -c` tells its children, and it comes after every other source. */
void environment_add_git_setting(struct strings *environment, const char *setting);
/* Sets one variable, replacing any earlier value. */
void environment_set(struct strings *environment, const char *name, const char *value);
/* Applies NAME=VALUE, or passes on our own NAME, or all of ours that match a glob. */
void environment_apply(struct strings *environment, const char *setting);
