/* A ref, a reflog or an index must not land if the host has pruned an object that it leads to. */
#pragma once

#include "base/helper.h"
#include "changes/journal.h"
#include "changes/root_fds.h"

/* Whether a file in this directory of a git directory is a loose object or part of a pack. Those all lie one
 * level below objects/. */
static inline bool git_holds_objects(const struct manifest *plan, const struct entry *directory) {
    return directory->parent != NO_ENTRY && streq(plan->items[directory->parent].name, "objects") &&
           !streq(directory->name, "info");
}

/* Looks at the staged files of one repository, if the host has changed its objects since the run began. Gives
 * the entry of one that leads to a missing object, or that cannot be followed; else NO_ENTRY. */
int git_objects_check(const struct journal *journal, struct root_fds *host, uint32_t repository,
                      uint32_t *broken);

/* The confined helper that does the reading. */
helper_function git_objects_main;
