/* Which of a run's changes a commit of some paths takes: those, and all that cannot land apart from them. */
#pragma once

#include "base/error.h"
#include "changes/manifest.h"

enum choice {
    NOT_CHOSEN,
    LEADS_TO_CHOSEN,
    CHOSEN
};

/* `*chosen` gets a new array with an enum choice for each entry. git_classify() must have seen the manifest.
 */
int selection_make(const struct manifest *manifest, const struct strings *paths, const char *id,
                   uint8_t **chosen, struct error *error);
/* Counts the changes that are chosen, and the others. A NULL `chosen` takes all. */
void selection_count(const struct manifest *manifest, const uint8_t *chosen, size_t *taken, size_t *left);
