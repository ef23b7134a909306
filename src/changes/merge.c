#include "changes/merge.h"

#include "base/codec.h"
#include "changes/merge_base.h"
#include "changes/timeline_compose.h"
#include "policy/secret_files.h"

#define TIMEOUT (30 * SECOND)
#define MAX_MERGED (64 * MIB)
/* An offer costs a helper or two for each file. */
#define MAX_OFFERED 50

struct merged {
    struct buffer texts[MERGE_SIDES];
    struct buffer text;
    mode_t mode;
    struct error error;
};

static void merged_free(struct merged *merged) {
    FOR_TABLE(text, merged->texts)
        buffer_free(text);
    buffer_free(&merged->text);
}

/* This and the next two return why a conflict cannot be merged, or NULL. */
static const char *check_kind(const struct entry *entry, const struct conflict *conflict) {
    const struct version *host = &entry->before, *run = &entry->after;
    if (entry->git_part)
        return "it is one of git's own files";
    if (!host->mode || !run->mode || conflict->child)
        return "one side has deleted or renamed what the other has changed";
    if (!S_ISREG(host->mode) || !S_ISREG(run->mode))
        return same_type(host, run) ? "it is not a regular file" : "the two sides differ in type";
    if (!(entry->flags & WAS_THERE))
        return "both sides have created it, so it has no base";
    if (entry->action == ACTION_INSIDE || !conflict->is_edit || entry->flags & (PARTED | UNRESTORED))
        return "it is not just a matter of edited lines";
    if (host->links > 1 || run->links > 1)
        return "it has several hard links";
    return MAX(host->size, run->size) > MERGE_MAX_FILE ? "it is larger than 8 MiB" : NULL;
}

static const char *merge_texts(enum secret_file kind, struct merged *merged) {
    static const char *const causes[MERGE_VERDICTS] = {
        [MERGE_BINARY] = "it is binary",
        [MERGE_OVERLAP] = "both sides have changed the same or adjacent lines",
        [MERGE_MOVES_SECRET] = "that would uncover a secret, or send it to another host"};
    AUTO(buffer_free) struct buffer input = {0};
    buffer_put_u8(&input, kind);
    FOR_TABLE(text, merged->texts)
        code_buffer(&(struct codec){&input}, text);
    if (helper_call(&(struct helper_request){"merge", &input, .timeout = TIMEOUT, .own_session = true},
                    &merged->text, &merged->error) < 0)
        return merged->error.text;
    uint8_t verdict = *buffer_text(&merged->text);
    if (!merged->text.size || verdict >= MERGE_VERDICTS)
        return "the merge helper's answer makes no sense";
    buffer_drop_front(&merged->text, 1);
    if (verdict != MERGE_CLEAN)
        return causes[verdict];
    /* The gate searches no larger one. */
    if (merged->text.size > MERGE_MAX_FILE)
        return "it would be larger than 8 MiB";
    return merged->text.size ? NULL : "nothing would be left of it";
}

bool merge_shown(const struct buffer texts[MERGE_SIDES], struct buffer *text) {
    struct merged merged = {{texts[MERGE_BASE], texts[MERGE_HOST], texts[MERGE_RUN]}};
    bool is_clean = !merge_texts(SECRET_FILE_NONE, &merged);
    *text = merged.text;
    return is_clean;
}

/* For a rewind: makes each edit that lies between the reverted changes again, in the version that is to land.
 */
static const char *replay_gaps(const struct timeline_gaps *gaps, const struct changes *changes,
                               uint32_t index, enum secret_file kind, struct buffer *text, mode_t *mode) {
    AUTO_FREE char *path = manifest_full_path(&changes->manifest, index);
    FOR_EACH(gap, gaps) {
        AUTO(merged_free) struct merged step = {0};
        mode_t left = portable_mode(gap->versions[BEFORE].mode),
               found = portable_mode(gap->versions[AFTER].mode);
        if (!streq(gap->path, path))
            continue;
        if (!S_ISREG(left) || !S_ISREG(found))
            return "it was not a regular file throughout";
        if (found != left && *mode != left && *mode != found)
            return "both sides have changed its mode";
        *mode = found == left ? *mode : found;
        for (enum side side = BEFORE; side <= AFTER; side++) {
            AUTO_CLOSE int file = timeline_gap_open(changes, gap, side);
            if (file < 0 ||
                read_all(file, &step.texts[side == BEFORE ? MERGE_BASE : MERGE_HOST], MERGE_MAX_FILE) < 0)
                return "one of its versions is not stored, is damaged, or is larger than 8 MiB";
        }
        step.texts[MERGE_RUN] = *text;
        *text = (struct buffer){0};
        const char *cause = merge_texts(kind, &step);
        if (cause)
            return cause == step.error.text ? "the merge helper has failed" : cause;
        *text = step.text;
        step.text = (struct buffer){0};
    }
    return NULL;
}

/* The plan saw the host's file before this reads it, so the swap finds any edit that the merge has missed. */
static const char *merge_file(const struct commit_request *request, const struct plan_inputs *inputs,
                              const struct manifest *plan, const struct conflict *conflict,
                              struct merged *merged) {
    struct changes *changes = inputs->changes;
    uint32_t index = conflict->index;
    const struct entry *entry = &plan->items[index];
    const char *cause = check_kind(entry, conflict);
    if (cause)
        return cause;
    enum secret_file kind = manifest_secret_file(plan, entry);
    const struct entry_texts *texts = changes->manifest.items[index].texts;
    if (!kind && texts && (texts->shown[BEFORE].size || texts->restored.size))
        return "it has secrets, and its name does not tell their format";
    AUTO_CLOSE int file = root_fds_open_file(&changes->host, plan, index);
    int result = file < 0 ? file
                          : read_all(file, &merged->texts[MERGE_HOST], MERGE_MAX_FILE)
                                ?: changes_read(changes, index, AFTER, &merged->texts[MERGE_RUN], MERGE_MAX_FILE);
    mode_t base = 0, host = portable_mode(entry->before.mode), run = entry->after.mode;
    if (result == 0)
        result =
            merge_base_find(&(struct base_search){changes, index, inputs->locks, host, request->continues},
                            &merged->texts[MERGE_BASE], &base);
    if (result == -ENODATA && (is_binary(&merged->texts[MERGE_HOST]) || is_binary(&merged->texts[MERGE_RUN])))
        return "it is binary";
    if (result == -ENODATA)
        return "the version that both sides started from is not stored, and git has none that is provably it";
    if (result < 0) {
        fail(&merged->error, result, "one of its versions cannot be read");
        return merged->error.text;
    }
    if (request->gaps &&
        (cause = replay_gaps(request->gaps, changes, index, kind, &merged->texts[MERGE_RUN], &run)))
        return cause;
    if (host != run && host != base && run != base)
        return "both sides have changed its mode";
    merged->mode = run == base ? host : run;
    return merge_texts(kind, merged);
}

static void rewrite(struct entry *entry, const struct version *host, const struct merged *merged,
                    struct timespec now) {
    char *target = entry->before.target;
    entry->before = *host;
    entry->before.target = target;
    entry->after.mode = merged->mode;
    entry->after.size = merged->text.size;
    entry->after.blocks = (merged->text.size + 511) / 512;
    entry->after.modified = now;
    entry->appended_at = NO_OFFSET;
    entry->flags = (entry->flags & ~(SAME_CONTENT | EXPENDABLE | GROWN)) | MERGED;
}

static void take(struct merges *merges, struct manifest *plan, uint32_t index, struct merged *merged) {
    struct entry *wanted = &merges->manifest->items[index], *entry = &plan->items[index];
    const struct buffer *host = &merged->texts[MERGE_HOST];
    if (merged->mode == portable_mode(entry->before.mode) && buffer_equals(host, &merged->text)) {
        entry->action = ACTION_SKIP;
        return;
    }
    struct timespec now = to_timespec(clock_read(CLOCK_REALTIME_COARSE));
    *LIST_ADD(merges) = (struct unmerged){index, *wanted};
    rewrite(wanted, &entry->before, merged, now);
    rewrite(entry, &entry->before, merged, now);
    entry->action = ACTION_SWAP;
    wanted->flags |= HAS_TEXTS;
    wanted->texts = xcalloc(1, sizeof *wanted->texts);
    wanted->texts->restored = merged->text;
    merged->text = (struct buffer){0};
}

static bool is_asked(const struct commit_request *request, const struct conflict *conflict) {
    return request->merges || (request->merged && request->merged[conflict->index]);
}

void merge_apply(const struct commit_request *request, const struct plan_inputs *inputs,
                 struct manifest *plan, struct conflicts *conflicts, struct merges *merges) {
    size_t total = 0;
    merges->manifest = &inputs->changes->manifest;
    for (size_t at = conflicts->count; at--;) {
        const struct conflict *conflict = &conflicts->items[at];
        if (!is_asked(request, conflict) || conflict->remedy > REMEDY_RERUN)
            continue;
        AUTO(merged_free) struct merged merged = {0};
        const char *cause = total > MAX_MERGED ? "one commit merges only 64 MiB; name fewer paths"
                                               : merge_file(request, inputs, plan, conflict, &merged);
        if (cause) {
            AUTO_FREE char *why = xasprintf("%s, and cannot be merged: %s", conflict->why, cause);
            conflicts_change(conflicts, at, request->force ? REMEDY_RERUN_ONLY : conflict->remedy, why);
            continue;
        }
        AUTO_FREE char *path = manifest_shown_path(plan, conflict->index);
        if (merges->count < MAX_OFFERED)
            strings_addf(inputs->notes, "merged %s", path);
        total += merged.text.size;
        take(merges, plan, conflict->index, &merged);
        conflicts_remove(conflicts, at);
    }
    if (merges->count > MAX_OFFERED)
        strings_addf(inputs->notes, "merged %zu more", merges->count - MAX_OFFERED);
}

void merges_take_back(struct merges *merges) {
    FOR_EACH(unmerged, merges) {
        struct entry *entry = &merges->manifest->items[unmerged->index];
        buffer_free(&entry->texts->restored);
        free(entry->texts);
        *entry = unmerged->entry;
    }
    free(merges->items);
    *merges = (struct merges){0};
}

void merge_offer(const struct commit_request *request, const struct plan_inputs *inputs,
                 const struct manifest *plan, struct conflicts *conflicts) {
    /* A review asks about each. Any other message needs them all to merge. */
    bool needs_all = !request->merged;
    if (request->force || request->merges || conflicts->count > MAX_OFFERED)
        return;
    FOR_EACH(conflict, conflicts)
        if (needs_all && (conflict->remedy != REMEDY_FORCE || !conflict->is_edit))
            return;
    FOR_EACH(conflict, conflicts) {
        AUTO(merged_free) struct merged merged = {0};
        conflict->can_merge = conflict->remedy == REMEDY_FORCE && !is_asked(request, conflict) &&
                              !merge_file(request, inputs, plan, conflict, &merged);
        if (needs_all && !conflict->can_merge)
            return;
    }
}
