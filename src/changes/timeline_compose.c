#include "changes/timeline_compose.h"

#include "base/digest.h"
#include "base/path.h"
#include "changes/history.h"
#include "changes/patch.h"
#include "changes/plan.h"
#include "changes/steps.h"
#include "changes/timeline_files.h"
#include "changes/timeline_prune.h"

/* What one entry of the history did to one path. */
struct touch {
    char *path;
    const char *root; /* "" for the workspace, which comes first */
    size_t step;      /* the index in the history */
    const struct entry *entry;
    const struct stored_version *stored;
};

struct composer {
    const struct timeline *timeline;
    struct changes *result;
    struct timeline_gaps *gaps;
    struct changes *steps; /* one for each entry of the history */
    struct {
        struct touch *items;
        size_t count;
    } touches;
    /* For each entry of the result: the touches that its two versions are from. */
    const struct touch *(*ends)[2];
    struct strings masks;
};

static void composer_free(struct composer *composer) {
    for (size_t i = 0; i < composer->timeline->count; i++)
        changes_free(&composer->steps[i]);
    FOR_EACH(touch, &composer->touches)
        free(touch->path);
    free(composer->steps);
    free(composer->touches.items);
    free(composer->ends);
    strings_free(&composer->masks);
}

void timeline_gaps_free(struct timeline_gaps *gaps) {
    FOR_EACH(gap, gaps) {
        free(gap->path);
        FOR_TABLE(stored, gap->stored)
            free(stored->path);
    }
    free(gaps->items);
    *gaps = (struct timeline_gaps){0};
}

static int by_place(const void *left, const void *right) {
    const struct touch *a = left, *b = right;
    return strcmp(a->root, b->root) ?: path_compare(a->path, b->path);
}

static int by_place_and_step(const void *left, const void *right) {
    const struct touch *a = left, *b = right;
    return by_place(a, b) ?: COMPARE(a->step, b->step);
}

static int gather(struct composer *composer, const bool *chosen, struct error *error) {
    const struct timeline *timeline = composer->timeline;
    bool has_begun = false, passed_damage = false;
    for (size_t step = 0; step < timeline->count; step++) {
        const struct manifest *manifest = &composer->steps[step].manifest;
        passed_damage |= has_begun && timeline->items[step].follows_damage;
        if (!chosen[step])
            continue;
        if (passed_damage)
            return refuse(error, "a record of the history before run %s is damaged",
                          timeline->items[step].id);
        has_begun = true;
        TRY(timeline_load(timeline, step, &composer->steps[step], error));
        composer->result->manifest.started = composer->result->manifest.started ?: manifest->started;
        for (uint32_t index = 0; index < manifest->count; index++) {
            const struct entry *entry = &manifest->items[index];
            if (entry->action != ACTION_SKIP || !index)
                *LIST_ADD(&composer->touches) =
                    (struct touch){manifest_full_path(manifest, index),
                                   entry->root ? manifest_root_path(manifest, index) : "", step, entry,
                                   composer->steps[step].stored[index]};
        }
    }
    LIST_SORT(&composer->touches, by_place_and_step);
    return 0;
}

static bool same_bytes(const struct touch *a, enum side a_side, const struct touch *b, enum side b_side) {
    const struct version *x = version_on(a->entry, a_side), *y = version_on(b->entry, b_side);
    const char *first = a->stored[a_side].digest, *second = b->stored[b_side].digest;
    if (!same_type(x, y) || !(S_ISREG(x->mode) || S_ISLNK(x->mode)))
        return same_type(x, y);
    if (S_ISLNK(x->mode) && *x->target && *y->target)
        return streq(x->target, y->target);
    if (*first && *second)
        return streq(first, second);
    if (a == b && a->entry->action == ACTION_ADJUST)
        return true;
    if (a != b && a->entry->action == ACTION_APPEND && b->entry->action == ACTION_APPEND)
        return x->size == y->size;
    /* An archive can give two versions one size and time, so those alone never make a change come to nothing.
     */
    return x->size == y->size && same_time(x->modified, y->modified) &&
           (a_side == AFTER || x->inode == y->inode);
}

static bool same_version(const struct touch *a, enum side a_side, const struct touch *b, enum side b_side) {
    return same_bytes(a, a_side, b, b_side) && portable_mode(version_on(a->entry, a_side)->mode) ==
                                                   portable_mode(version_on(b->entry, b_side)->mode);
}

static bool only_leads(const struct touch *touch) {
    return S_ISDIR(touch->entry->before.mode) && same_version(touch, BEFORE, touch, AFTER);
}

/* `left` is NULL if no entry has left anything there. */
static void add_gap(struct composer *composer, struct entry *entry, const struct touch *left,
                    const struct touch *found) {
    entry->flags |= EXCHANGED;
    if (!composer->gaps)
        return;
    struct timeline_gap *gap = LIST_ADD(composer->gaps);
    *gap = (struct timeline_gap){xstrdup(found->path), found->step};
    for (enum side side = BEFORE; left && side <= AFTER; side++) {
        const struct touch *touch = side == BEFORE ? left : found;
        gap->versions[side] = *version_on(touch->entry, !side);
        gap->versions[side].target = NULL;
        gap->stored[side] = touch->stored[!side];
        gap->stored[side].path = gap->stored[side].path ? xstrdup(gap->stored[side].path) : NULL;
    }
}

static bool renames_file(const struct entry *entry) {
    return entry->before.mode && !S_ISDIR(entry->before.mode) &&
           (entry->peer != NO_ENTRY || entry->before.same_as);
}

/* What all the touches of a path say together. */
static void sum_up(struct composer *composer, struct entry *entry, const struct touch *first,
                   const struct touch *end, size_t first_gap) {
    bool only_appends = true, was_moved = false;
    for (const struct touch *touch = first; touch < end; touch++) {
        only_appends &= touch->entry->action == ACTION_APPEND;
        was_moved |=
            renames_file(touch->entry) && composer->timeline->items[touch->step].kind == TIMELINE_COMMIT;
    }
    entry->flags |= only_appends && entry->after.size > entry->before.size ? GROWN : 0;
    /* The host may have checked out any branch since the first was made. */
    entry->since = composer->steps[streq(entry->name, "refs") ? first->step : end[-1].step].manifest.started;
    if (composer->gaps && composer->gaps->count > first_gap)
        composer->gaps->items[first_gap].was_moved = was_moved;
}

/* Fills in the result's last entry from all the touches of its path. */
static void merge(struct composer *composer, const struct touch *first, const struct touch *end) {
    struct manifest *manifest = &composer->result->manifest;
    struct entry *entry = &manifest->items[manifest->count - 1];
    const struct touch *last = first;
    size_t first_gap = composer->gaps ? composer->gaps->count : 0;
    entry->flags = first->entry->flags & PARTIAL;
    for (const struct touch *next = first + 1; next < end; next++) {
        entry->flags &= next->entry->flags | ~PARTIAL;
        if (only_leads(next) && S_ISDIR(last->entry->after.mode))
            continue;
        /* What has come to nothing so far, as a commit and its undo have, leaves the path to the user. */
        if (!(entry->flags & EXCHANGED) && same_version(first, BEFORE, last, AFTER) &&
            !(first->stored[BEFORE].path && same_version(last, AFTER, next, BEFORE)))
            first = next;
        else if (!same_version(last, AFTER, next, BEFORE))
            add_gap(composer, entry, last, next);
        last = next;
    }
    entry->before = version_copy(&first->entry->before);
    entry->after = version_copy(&last->entry->after);
    entry->after.mode = portable_mode(entry->after.mode);
    entry->index_digest = last->entry->index_digest;
    if (S_ISDIR(entry->after.mode) && S_ISDIR(end[-1].entry->after.mode)) {
        entry->after.inode = end[-1].entry->after.inode;
        entry->after.modified = end[-1].entry->after.modified;
    }
    /* Somebody else has put it into a new directory, or taken it out of one that then went. */
    for (enum side side = BEFORE; entry->parent != NO_ENTRY && side <= AFTER; side++) {
        struct version *version = side == BEFORE ? &entry->before : &entry->after;
        if (version->mode && !S_ISDIR(version_on(&manifest->items[entry->parent], side)->mode)) {
            version->mode = 0;
            add_gap(composer, entry, NULL, side == BEFORE ? first : last);
        }
    }
    if (entry->parent == NO_ENTRY)
        entry->before.inode = entry->after.inode;
    if (entry->before.mode && entry->after.mode && !entry_is_directory(entry) &&
        same_bytes(first, BEFORE, last, AFTER))
        entry->flags |= SAME_CONTENT;
    entry->flags |= entry->before.mode ? WAS_THERE : 0;
    sum_up(composer, entry, first, end, first_gap);
    composer->ends[manifest->count - 1][BEFORE] = first;
    composer->ends[manifest->count - 1][AFTER] = last;
}

/* Ends the spans from `open` up to the directory that holds `next`, and drops those that changed nothing. */
static uint32_t close_spans(struct composer *composer, uint32_t open, const struct touch *next) {
    struct manifest *manifest = &composer->result->manifest;
    while (open != NO_ENTRY) {
        const struct touch *touch = composer->ends[open][BEFORE];
        struct entry *entry = &manifest->items[open];
        if (next && streq(touch->root, next->root) && path_below(next->path, touch->path))
            break;
        entry->end = manifest->count;
        bool is_idle = entry->parent != NO_ENTRY && entry->end == open + 1 &&
                       (!(entry->before.mode | entry->after.mode) || !change_kind(manifest, open));
        open = entry->parent;
        if (is_idle)
            manifest_drop_last(manifest);
    }
    return open;
}

static int build(struct composer *composer) {
    struct manifest *manifest = &composer->result->manifest;
    const struct touch *all_end = composer->touches.items + composer->touches.count;
    uint32_t open = NO_ENTRY;
    composer->ends = xcalloc(composer->touches.count, sizeof *composer->ends);
    for (const struct touch *first = composer->touches.items, *end; first < all_end; first = end) {
        for (end = first + 1; end < all_end && by_place(first, end) == 0;)
            end++;
        open = close_spans(composer, open, first);
        int index = manifest_add(manifest, open, first->entry->name);
        TRY(index);
        if (manifest->items[index].root >= MAX_ROOTS)
            return -E2BIG;
        merge(composer, first, end);
        open = index;
    }
    close_spans(composer, open, NULL);
    return 0;
}

/* The undo records, of which only those that are asked for are read. */
struct lender {
    struct strings names;
    int records;
    struct journal *journals;
    size_t last; /* the first to try */
};

static void lender_free(struct lender *lender) {
    for (size_t i = 0; lender->journals && i < lender->names.count; i++)
        journal_free(&lender->journals[i]);
    free(lender->journals);
    strings_free(&lender->names);
    fd_close(&lender->records);
}

static char *find_in_record(const struct state *state, const struct journal *record,
                            const struct touch *touch) {
    const struct manifest *plan = &record->plan;
    uint32_t index = record->phase == PHASE_SAVED ? manifest_find(plan, touch->path, NULL) : NO_ENTRY;
    struct step step;
    if (index == NO_ENTRY || !version_matches(&touch->entry->before, &plan->items[index].before))
        return NULL;
    uint32_t top = step_holding(record, index, &step);
    if (top == NO_ENTRY)
        return NULL;
    AUTO_FREE char *top_path = manifest_full_path(plan, top);
    return xasprintf("%s/" STATE_UNDO "/%s/" JOURNAL_SLOTS "/%s%s", state->path, record->name, step.slot.text,
                     touch->path + strlen(top_path));
}

/* It goes by path and version, since records are joined, trimmed and renamed. */
static char *borrow(const struct timeline *timeline, struct lender *lender, const struct touch *touch) {
    const char *id = timeline->items[touch->step].id;
    if (!lender->journals) {
        lender->records = history_records(timeline->state, &lender->names);
        lender->journals = xcalloc(lender->names.count + 1, sizeof *lender->journals);
    }
    for (size_t n = 0; n < lender->names.count; n++) {
        size_t i = (lender->last + n) % lender->names.count;
        struct journal *record = &lender->journals[i];
        if (!strstr(lender->names.items[i], id))
            continue;
        if (!record->name && journal_read(lender->records, lender->names.items[i], record) < 0)
            record->phase = PHASE_STAGING;
        if (record->name)
            fd_close(&record->directory);
        char *path = find_in_record(timeline->state, record, touch);
        if (path) {
            lender->last = i;
            return path;
        }
    }
    return NULL;
}

static int check_digest(struct changes *changes, uint32_t index, enum side side, struct error *error) {
    AUTO(buffer_free) struct buffer contents = {0};
    struct digest digest = {""};
    int result = changes_read(changes, index, side, &contents, SIZE_MAX);
    if (result == 0)
        TRY(digest_bytes(&contents, &digest, error));
    if (streq(digest.hex, changes->stored[index][side].digest))
        return 0;
    AUTO_FREE char *path = manifest_shown_path(&changes->manifest, index);
    return result == 0 || result == -ENOENT || result == -EBADMSG
               ? refuse(error, "the history's copy of %s is damaged", path)
               : fail(error, result, "cannot read the history's copy of %s", path);
}

int timeline_gap_open(const struct changes *changes, const struct timeline_gap *gap, enum side side) {
    struct entry entry = {gap->path, NO_ENTRY, .before = gap->versions[BEFORE],
                          .after = gap->versions[AFTER]};
    struct stored_version stored[2] = {gap->stored[BEFORE], gap->stored[AFTER]};
    struct changes edit = {{&entry, 1}, .store = changes->store, .stored = &stored};
    if (!stored[side].path)
        return -ENOENT;
    return check_digest(&edit, 0, side, &(struct error){0}) < 0 ? -EBADMSG : changes_open(&edit, 0, side);
}

void timeline_show_nothing(struct buffer *shown, enum side side) {
    buffer_addf(shown, "[specjail: the %s contents may hold secrets, and are not shown]\n",
                side == BEFORE ? "old" : "new");
}

/* Once a run has seen placeholders at a path, a version that no run has seen there is not shown at all. */
static int mask(struct composer *composer, uint32_t index, enum side side) {
    struct entry *entry = &composer->result->manifest.items[index];
    const char *digest = composer->result->stored[index][side].digest;
    bool is_known = *digest && pruned_has(&composer->masks, digest);
    if (!is_known &&
        !pruned_has(&composer->masks, timeline_mask_name(composer->ends[index][side]->path).text))
        return 0;
    struct buffer *shown = &entry_texts_of(entry)->shown[side];
    if (is_known)
        TRY(read_file(composer->result->store, short_format(TIMELINE_MASKS "/%s", digest).text, shown,
                      PATCH_MAX_FILE));
    if (!shown->size)
        timeline_show_nothing(shown, side);
    return buffer_status(shown);
}

static int attach_contents(struct composer *composer, struct error *error) {
    struct changes *changes = composer->result;
    AUTO(lender_free) struct lender lender = {.records = -1};
    AUTO_CLOSE int masks = open_beneath(changes->store, TIMELINE_MASKS, O_RDONLY | O_DIRECTORY);
    CHECK(masks < 0 ? masks : directory_list(masks, &composer->masks), error, "cannot read the history");
    strings_sort(&composer->masks);
    changes->stored = xcalloc(changes->manifest.count, sizeof *changes->stored);
    for (uint32_t index = 0; index < changes->manifest.count; index++)
        for (enum side side = BEFORE; side <= AFTER; side++) {
            const struct touch *touch = composer->ends[index][side];
            struct stored_version *stored = &changes->stored[index][side];
            if (!S_ISREG(version_on(&changes->manifest.items[index], side)->mode))
                continue;
            *stored = touch->stored[side];
            if (stored->path) {
                stored->path = xstrdup(stored->path);
                TRY(check_digest(changes, index, side, error));
            } else if (side == BEFORE) {
                *stored =
                    (struct stored_version){borrow(composer->timeline, &lender, touch), NO_OFFSET, true};
            }
            CHECK(mask(composer, index, side), error, "cannot read the history");
        }
    return 0;
}

struct loose_end {
    const char *digest;
    uint32_t index;
    enum side side;
};

static int by_digest(const void *left, const void *right) {
    const struct loose_end *a = left, *b = right;
    return strcmp(a->digest, b->digest) ?: COMPARE(a->side, b->side) ?: COMPARE(a->index, b->index);
}

/* A file that has gone, and a new one with its contents. */
static void pair_renames(struct changes *changes) {
    struct entry *items = changes->manifest.items;
    AUTO_LIST struct {
        struct loose_end *items;
        size_t count;
    } ends = {0};
    for (uint32_t index = 0; index < changes->manifest.count; index++)
        for (enum side side = BEFORE; side <= AFTER; side++)
            if (*changes->stored[index][side].digest && version_on(&items[index], side)->size &&
                !version_on(&items[index], !side)->mode)
                *LIST_ADD(&ends) = (struct loose_end){changes->stored[index][side].digest, index, side};
    LIST_SORT(&ends, by_digest);
    for (size_t i = 0, gone = 0; i < ends.count; i++) {
        const struct loose_end *to = &ends.items[i];
        gone = streq(ends.items[gone].digest, to->digest) ? gone : i;
        const struct loose_end *from = &ends.items[gone];
        if (to->side == AFTER && from->side == BEFORE && items[from->index].root == items[to->index].root) {
            items[from->index].peer = to->index;
            items[to->index].peer = from->index;
            gone++;
        }
    }
}

int timeline_compose(const struct timeline *timeline, const bool *chosen, struct changes *changes,
                     struct timeline_gaps *gaps, struct error *error) {
    AUTO(composer_free)
    struct composer composer = {timeline, changes, gaps,
                                xcalloc(timeline->count + 1, sizeof(struct changes))};
    struct error unsaid;
    TRY(gather(&composer, chosen, error));
    CHECK(changes->store = timeline_directory(timeline->state, timeline->key), error,
          "cannot open the history of %s", timeline->workspace);
    changes->is_kept = true;
    if (composer.touches.count) {
        CHECK(build(&composer), error, "cannot put these changes together");
    } else {
        struct stat status = {.st_mode = S_IFDIR};
        TRY(manifest_add(&changes->manifest, NO_ENTRY, timeline->workspace));
        composer.ends = xcalloc(1, sizeof *composer.ends);
        BEST_EFFORT(stat(timeline->workspace, &status));
        changes->manifest.items[0].before = changes->manifest.items[0].after = version_of(&status);
    }
    TRY(attach_contents(&composer, error));
    pair_renames(changes);
    if (root_fds_open_host(&changes->host, &changes->manifest, &unsaid) < 0)
        root_fds_close(&changes->host);
    return 0;
}
