/* Settles conflicts over text files by a three-way merge, of the host's version and the one that is to land.
 * It works on any struct changes: where the `before` side is stored, and has a change time from before the
 * manifest's start, that is the base. changes/merge_base.h has the other sources. */
#pragma once

#include "base/helper.h"
#include "changes/commit.h"
#include "changes/plan.h"

#define MERGE_MAX_FILE (8 * MIB)

/* The entries as they were before they were merged. */
struct merges {
    struct manifest *manifest;
    struct unmerged {
        uint32_t index;
        struct entry entry;
    } * items;
    size_t count;
};

/* Due after plan_make(), and before the judge. Where the request asks for it and it can be done, an entry of
 * the changes and of the plan becomes one from the host's version to the merged one, and its conflict goes.
 * Any other conflict that was to be merged gets the cause added to its reason. */
void merge_apply(const struct commit_request *request, const struct plan_inputs *inputs,
                 struct manifest *plan, struct conflicts *conflicts, struct merges *merges);
/* Gives the changes their own entries back. Due before they are planned again, stored or freed. */
void merges_take_back(struct merges *merges);

/* Tries the merges that were not asked for, and sets each conflict's `can_merge`. */
void merge_offer(const struct commit_request *request, const struct plan_inputs *inputs,
                 const struct manifest *plan, struct conflicts *conflicts);

/* merge_helper.c: the role "merge". Its input is an enum secret_file as a u8, and the three texts. Its answer
 * is a verdict as a u8, and the merged text. */

enum merge_side {
    MERGE_BASE,
    MERGE_HOST,
    MERGE_RUN,
    MERGE_SIDES
};

enum merge_verdict {
    MERGE_CLEAN,
    MERGE_BINARY,
    MERGE_OVERLAP,
    MERGE_MOVES_SECRET,
    MERGE_VERDICTS
};

static inline bool is_binary(const struct buffer *text) {
    return memchr(buffer_text(text), '\0', text->size);
}

/* merge.c. Merges texts that are only to be shown, once their secrets are hidden. False if that cannot be
 * done. */
bool merge_shown(const struct buffer texts[MERGE_SIDES], struct buffer *text);

helper_function merge_main;
