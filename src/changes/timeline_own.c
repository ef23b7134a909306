#include "changes/timeline_own.h"

#include "changes/merge.h"
#include "policy/secret_files.h"

/* Between two gaps the entries took a file from MERGE_BASE to MERGE_RUN. MERGE_HOST is what those before the
 * gap would have left on their own. */
struct replay {
    const char *path;
    uint32_t index;
    struct buffer texts[MERGE_SIDES];
    mode_t modes[MERGE_SIDES];
    bool has_begun, has_gap, has_failed;
};

struct replays {
    struct replay *items;
    size_t count;
};

static void replays_free(struct replays *replays) {
    FOR_EACH(replay, replays)
        FOR_TABLE(text, replay->texts)
            buffer_free(text);
    free(replays->items);
}

/* Adds the stretch that has just ended to MERGE_HOST. */
static void end_stretch(struct replay *replay) {
    struct buffer *texts = replay->texts, result = {0};
    mode_t *modes = replay->modes;
    bool replaces = !replay->has_gap || !S_ISREG(modes[MERGE_BASE]) || !S_ISREG(modes[MERGE_RUN]);
    if (!replaces && !S_ISREG(modes[MERGE_HOST]))
        replay->has_failed = true;
    if (replaces || modes[MERGE_RUN] != modes[MERGE_BASE])
        modes[MERGE_HOST] = modes[MERGE_RUN];
    if (replay->has_failed || (!replaces && buffer_equals(&texts[MERGE_BASE], &texts[MERGE_RUN])))
        return;
    if (replaces || buffer_equals(&texts[MERGE_BASE], &texts[MERGE_HOST]))
        buffer_add(&result, buffer_text(&texts[MERGE_RUN]), texts[MERGE_RUN].size);
    else
        replay->has_failed = !merge_shown(texts, &result);
    replay->has_failed |= result.failed;
    buffer_free(&texts[MERGE_HOST]);
    texts[MERGE_HOST] = result;
}

static void read_version(struct replay *replay, struct changes *step, uint32_t index, enum side side) {
    enum merge_side into = side == BEFORE ? MERGE_BASE : MERGE_RUN;
    const struct entry *entry = &step->manifest.items[index];
    replay->modes[into] = version_on(entry, side)->mode;
    buffer_truncate(&replay->texts[into], 0);
    /* Only a file's name could tell where the secrets are in the merged text. */
    replay->has_failed |=
        entry->texts && manifest_secret_file(&step->manifest, entry) <= SECRET_FILE_TEMPLATE;
    if (S_ISREG(replay->modes[into]))
        replay->has_failed |= changes_read(step, index, side, &replay->texts[into], MERGE_MAX_FILE) < 0;
}

static bool is_gap(const struct timeline_gaps *gaps, const char *path, size_t entry) {
    FOR_EACH(gap, gaps)
        if (gap->entry == entry && streq(gap->path, path))
            return true;
    return false;
}

static int replay_entry(const struct timeline *timeline, size_t entry, const struct timeline_gaps *gaps,
                        struct replays *replays, struct error *error) {
    AUTO(changes_free) struct changes listed = {0}, step = {0};
    AUTO_FREE bool *one = NULL;
    TRY(timeline_load(timeline, entry, &listed, error));
    FOR_EACH(replay, replays) {
        uint32_t index = manifest_find(&listed.manifest, replay->path, NULL);
        if (replay->has_failed || index == NO_ENTRY || listed.manifest.items[index].action == ACTION_SKIP)
            continue;
        /* Only a composition has checked the contents, and has the masks. */
        if (!one) {
            one = xcalloc(timeline->count, sizeof *one);
            one[entry] = true;
            TRY(timeline_compose(timeline, one, &step, NULL, error));
        }
        index = manifest_find(&step.manifest, replay->path, NULL);
        if (is_gap(gaps, replay->path, entry)) {
            replay->has_failed |= !replay->has_begun;
            end_stretch(replay);
            replay->has_gap = true;
            /* It has left the file as it found it, so the next entry starts the stretch. */
            replay->has_begun = false;
            if (index == NO_ENTRY) {
                replay->modes[MERGE_BASE] = replay->modes[MERGE_RUN] = S_IFREG;
                buffer_truncate(&replay->texts[MERGE_BASE], 0);
                buffer_truncate(&replay->texts[MERGE_RUN], 0);
            }
        }
        if (index == NO_ENTRY)
            continue;
        if (!replay->has_begun)
            read_version(replay, &step, index, BEFORE);
        read_version(replay, &step, index, AFTER);
        replay->has_begun = true;
    }
    return 0;
}

static void show_own(struct changes *changes, struct replay *replay) {
    struct entry *entry = &changes->manifest.items[replay->index];
    struct buffer *own = &replay->texts[MERGE_HOST];
    AUTO(buffer_free) struct buffer before = {0};
    bool is_same = S_ISREG(entry->before.mode) &&
                   changes_read(changes, replay->index, BEFORE, &before, MERGE_MAX_FILE) == 0 &&
                   buffer_equals(&before, own);
    if (entry->peer != NO_ENTRY)
        changes->manifest.items[entry->peer].peer = NO_ENTRY;
    entry->peer = NO_ENTRY;
    entry->flags = (entry->flags & ~SAME_CONTENT) | (is_same ? SAME_CONTENT : 0);
    entry->after.mode = replay->modes[MERGE_HOST];
    entry->after.size = own->size;
    /* An empty text is read from the store, where any part of no length will do. */
    changes->stored[replay->index][AFTER].offset = 0;
    entry_texts_of(entry)->restored = *own;
    *own = (struct buffer){0};
}

/* The edit has gone along with the file, and no version under the new name is without it. */
static int name_moved(const struct timeline *timeline, const bool *chosen, const struct timeline_gap *gap,
                      const struct manifest *net, struct strings *mixed, struct error *error) {
    AUTO_FREE char *path = xstrdup(gap->path);
    for (size_t entry = gap->entry; entry < timeline->count; entry++) {
        AUTO(changes_free) struct changes step = {0};
        TRY(chosen[entry] ? timeline_load(timeline, entry, &step, error) : 0);
        uint32_t index = manifest_find(&step.manifest, path, NULL);
        const struct entry *old = index == NO_ENTRY ? NULL : &step.manifest.items[index];
        if (old && old->before.mode && (old->before.same_as || old->peer != NO_ENTRY)) {
            free(path);
            path = manifest_full_path(&step.manifest, old->before.same_as ?: old->peer);
        }
    }
    uint32_t index =
        streq(path, gap->path) || strstr(path, "/.git/") ? NO_ENTRY : manifest_find(net, path, NULL);
    if (index != NO_ENTRY && S_ISREG(net->items[index].after.mode))
        strings_take(mixed, manifest_shown_path(net, index));
    return 0;
}

int timeline_keep_own(const struct timeline *timeline, const bool *chosen, const struct timeline_gaps *gaps,
                      struct changes *changes, struct strings *mixed, struct error *error) {
    AUTO(replays_free) struct replays replays = {0};
    /* A path's gaps are next to each other. What has gone in the end, or is git's, shows nobody's lines. */
    FOR_EACH(gap, gaps) {
        uint32_t index = manifest_find(&changes->manifest, gap->path, NULL);
        TRY(gap->was_moved ? name_moved(timeline, chosen, gap, &changes->manifest, mixed, error) : 0);
        if (index != NO_ENTRY && S_ISREG(changes->manifest.items[index].after.mode) &&
            !strstr(gap->path, "/.git/") &&
            (!replays.count || replays.items[replays.count - 1].index != index))
            *LIST_ADD(&replays) = (struct replay){gap->path, index};
    }
    for (size_t entry = 0; replays.count && entry < timeline->count; entry++)
        if (chosen[entry] && timeline->items[entry].kind != TIMELINE_CALL)
            TRY(replay_entry(timeline, entry, gaps, &replays, error));
    FOR_EACH(replay, &replays) {
        end_stretch(replay);
        if (replay->has_failed || !S_ISREG(replay->modes[MERGE_HOST]))
            strings_take(mixed, manifest_shown_path(&changes->manifest, replay->index));
        else
            show_own(changes, replay);
    }
    return 0;
}
