/* What a tool outside the jail may read: the files that a jailed command would see as they are. Each check
 * gives 0, or a negative errno and a reason for the model. */
#pragma once

#include "agents/file_tools.h"
#include "plan/view.h"

#define SEARCH_MAX_NAMES 1000000
#define SEARCH_MAX_PATTERNS 256

struct file_access {
    const struct file_call *call;
    struct view view;
    size_t names_seen;
    struct error *reason;
};

/* Plans the jail's view, and mounts nothing. It fails wherever a run would, for the policy's paths. */
int file_access_open(struct file_access *access, const struct file_call *call, struct error *reason);
void file_access_close(struct file_access *access);

/* Resolves an absolute path. It refuses a way through /proc, where the client would find other links. */
int file_access_resolve(struct file_access *access, const char *path, struct resolved *place);
/* These take a canonical path. */
bool file_access_is_masked(const struct file_access *access, const char *path);
int file_access_read(struct file_access *access, const char *path);
/* Gives 1 in a root, where the gate has the last word, and 0 in a place of the client's own. */
int file_access_write(struct file_access *access, const char *path);
