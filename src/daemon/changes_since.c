/* The changes since a checkpoint. Its layers are brought back in a scratch directory of their own, and
 * scanned against the host as the live ones are. A name that one of the two scans lacks is there as the host
 * has it. The versions that differ go into a store, as a kept run's do. */
#include "changes/manifest_join.h"
#include "changes/patch.h"
#include "changes/scan.h"
#include "daemon/daemon.h"

struct joining {
    struct changes older, *newer, result;
};

struct version_place {
    struct changes *changes;
    uint32_t index;
    enum side side;
};

static const struct version *version_from(struct version_place source) {
    return version_on(&source.changes->manifest.items[source.index], source.side);
}

static int compare_large(const struct version_place sources[2]) {
    AUTO_CLOSE int before =
        changes_open(sources[BEFORE].changes, sources[BEFORE].index, sources[BEFORE].side);
    AUTO_CLOSE int after = changes_open(sources[AFTER].changes, sources[AFTER].index, sources[AFTER].side);
    return before < 0 ? before : after < 0 ? after : same_contents(before, after);
}

/* A file that is too large for a patch is not stored. */
static int join_entry(void *context, struct entry *entry, const struct entry *older,
                      const struct entry *newer) {
    struct joining *joining = context;
    struct version_place then = {&joining->older, older ? older - joining->older.manifest.items : 0, AFTER};
    struct version_place now = {joining->newer, newer ? newer - joining->newer->manifest.items : 0, AFTER};
    const struct version_place sources[] = {
        older ? then : (struct version_place){now.changes, now.index, BEFORE},
        newer ? now : (struct version_place){then.changes, then.index, BEFORE}};
    AUTO(buffer_free) struct buffer before = {0}, after = {0};
    struct buffer *texts[] = {&before, &after};
    bool is_read[2];
    for (enum side side = BEFORE; side <= AFTER; side++) {
        struct version *version = side == BEFORE ? &entry->before : &entry->after;
        *version = *version_from(sources[side]);
        version->target = version->target ? xstrdup(version->target) : NULL;
        version->same_as = 0;
        is_read[side] = S_ISLNK(version->mode) || (S_ISREG(version->mode) && version->size <= PATCH_MAX_FILE);
        if (!is_read[side])
            continue;
        TRY(changes_read_shown(sources[side].changes, sources[side].index, sources[side].side, texts[side],
                               PATCH_MAX_FILE));
        version->size = texts[side]->size;
    }
    if (S_ISDIR(entry->before.mode) && S_ISDIR(entry->after.mode))
        return 1;
    int is_same = same_type(&entry->before, &entry->after) && entry->before.size == entry->after.size;
    if (is_same && S_ISREG(entry->after.mode) && !is_read[AFTER])
        TRY(is_same = compare_large(sources));
    if (is_same && buffer_equals(&before, &after))
        entry->flags |= SAME_CONTENT;
    if (entry->flags & SAME_CONTENT && entry->before.mode == entry->after.mode)
        return 0;
    for (enum side side = BEFORE; side <= AFTER; side++)
        if (is_read[side] && store_holds(entry, side))
            TRY(write_new_file(joining->result.store,
                               store_name(entry - joining->result.manifest.items, side).text,
                               buffer_text(texts[side]), texts[side]->size));
    return 1;
}

/* The worker exits after this, so little is freed. */
int changes_since(struct run *run, const struct loaded_checkpoint *checkpoint, struct error *error) {
    const struct sandbox *sandbox = &run->sandbox;
    const struct provenance *provenance = &checkpoint->provenance;
    int scratch = checkpoint->group.scratch.fd;
    struct root items[MAX_ROOTS];
    struct joining joining = {.newer = &run->changes, .result.is_kept = true};
    for (size_t i = 0; i < sandbox->roots.count; i++) {
        items[i] = sandbox->roots.items[i];
        items[i].snapshot = provenance->snapshots[i];
        items[i].overlay = -EBADF;
    }
    struct scan_inputs inputs = {&(struct roots){items, sandbox->roots.count},
                                 scratch,
                                 &sandbox->view.masked,
                                 provenance->started,
                                 .git_index = -EBADF,
                                 .file_events = &provenance->file_events,
                                 .is_live = true,
                                 .baselines = &provenance->baselines};
    TRY(changes_scan(&joining.older, &inputs, error));
    joining.result.store = open_or_make_directory(scratch, "versions", 0700);
    CHECK(MIN(joining.result.store, 0)
              ?: manifest_join(&joining.older.manifest, &run->changes.manifest, &joining.result.manifest,
                               join_entry, &joining),
          error, "cannot compare the files with the checkpoint's");
    joining.result.host = run->changes.host;
    cursor_reset(&joining.result.host.cursor);
    run->changes = joining.result;
    return 0;
}
