/* Which of a run's changes git ignores. The rules are the host's, so a run cannot hide its work by adding
 * one. core.excludesFile is not read.
 */
#pragma once

#include "changes/changes.h"
#include "changes/libgit2.h"

struct ignorer {
    const struct libgit2 *git;
    git_repository *repository; /* one that exists only in memory */
    struct buffer *needles; /* for each rule that can match a file, text that its name must hold, and a NUL */
    enum side side;
};

/* The text of the user's own ignore file, which an inspector could not read. */
void ignore_read_global(const char *home, struct buffer *rules);

/* In the inspector. It starts libgit2. */
int ignorer_start(struct ignorer *ignorer, struct changes *changes, const char *global_rules,
                  struct error *error);
/* The same. With AFTER, each .gitignore counts as the run has left it. */
int ignorer_start_on(struct ignorer *ignorer, struct changes *changes, enum side side,
                     const char *global_rules, struct error *error);
/* For an entry whose directory is not ignored: false if no rule can match it. Far cheaper than
 * ignorer_ignores(). */
bool ignorer_may_ignore(const struct ignorer *ignorer, const struct manifest *manifest, uint32_t index);
/* Asking about a directory brings in its own rules, so ask about it before what it holds. A NULL ignorer
 * ignores nothing. */
bool ignorer_ignores(const struct ignorer *ignorer, struct changes *changes, uint32_t index);
/* The same for a path below the work tree `top`. That of a directory ends in a slash. */
bool ignorer_ignores_path(const struct ignorer *ignorer, int top, const char *path);
