/* Reads git's configuration syntax. It takes a subset of what git takes, and reads that the way git does, so
 * that nothing can mean one thing here and another there.
 *
 * Every start redacts ~/.gitconfig, and cannot afford to load libgit2 for that. */
#pragma once

#include "base/buffer.h"

struct git_setting {
    char *section, *key; /* in lower case */
    char *subsection;    /* or NULL */
    char *value;         /* "true" for a key that stands alone */
};

struct gitconfig {
    struct git_setting *items;
    size_t count;
};

/* Appends the settings. -EBADMSG at the first thing that it does not understand. */
int gitconfig_parse(const char *text, size_t size, struct gitconfig *config);
/* Appends "section.key" or "section.subsection.key". False if the name is neither. */
bool gitconfig_add(struct gitconfig *config, const char *name, const char *value);
void gitconfig_free(struct gitconfig *config);

/* Appends one setting, with its section's header, in a single spelling. */
void gitconfig_write(struct buffer *out, const struct git_setting *setting);

/* `pattern` is "section" for all its keys, "section.key", or "section.*.key" for one with a subsection. */
bool gitconfig_matches(const struct git_setting *setting, const char *pattern);
bool gitconfig_is_include(const struct git_setting *setting);
