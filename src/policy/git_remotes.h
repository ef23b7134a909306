/* A workspace's remotes. A sandbox may change them, and that lands like any other change. So each URL that
 * one has set is recorded first, and a remote's name never grants it. docs/formats.md has the record. */
#pragma once

#include "base/helper.h"

#define GIT_CONFIG_MAX MIB

/* A remote is a list of lines "fetch NAME URL" and "push NAME URL". None has a password. */

/* Those of a configuration's text. One that cannot be read has none. */
int git_remotes_parse(const struct buffer *config, struct strings *lines, struct error *error);
helper_function git_remotes_main;
/* Those of the repository whose git directory is at that canonical path. */
int git_remotes_read(const char *directory, struct strings *lines, struct error *error);
/* The git directory that has the workspace's configuration, as a new string. */
char *git_remotes_directory(const char *workspace);

/* Stands for every line. */
#define GIT_REMOTES_ALL "*"
/* `state` is that directory, open. */
int git_remotes_distrust(int state, const char *directory, const struct strings *lines);
/* True also if the record cannot be read. */
bool git_remote_is_distrusted(int state, const char *directory, const char *line);
