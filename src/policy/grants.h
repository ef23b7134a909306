/* What the user has granted to a workspace with `specjail allow`. It is kept in the state directory, which
 * every sandbox masks; docs/formats.md has the format. `workspace` is canonical. */
#pragma once

#include "policy/settings.h"

#define GRANTS_SECTION "grants"
#define GRANTS_MAX 500

struct grant {
    const struct setting *setting;
    char *value;
    unsigned line;
};

struct grants {
    struct grant *items;
    size_t count;
};

/* `section` is that directory of the state, open. A workspace without a record has none. */
int grants_read(int section, const char *workspace, struct grants *grants, struct error *error);
/* Replaces the record in one step. A writer holds flock() on `section` from before it reads. */
int grants_write(int section, const char *workspace, const struct grants *grants, struct error *error);

/* In place of those that it repeats or overrides. */
int grants_add(struct grants *grants, const struct setting *setting, const char *value, struct error *error);
/* A setting that has one value goes whatever that is. False if there was no such grant. */
bool grants_remove(struct grants *grants, const struct setting *setting, const char *value);
void grants_free(struct grants *grants);

/* Whether a whole agent that is running gets such a grant in full. */
bool grant_is_live(const struct setting *setting);

/* Adds the grants of the sources' workspace as a file and its statements. With none at all on this machine it
 * costs one failed lookup. */
int grants_load(struct policy_sources *sources, int state, struct error *error);
