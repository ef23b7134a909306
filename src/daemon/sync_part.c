/* A sync in which held paths and conflicts wait, and the rest lands. */
#include "base/text.h"
#include "changes/kept.h"
#include "changes/withheld.h"
#include "daemon/sync.h"

/* What is left after one round can be held for that very reason, as when a project is only half deleted. */
#define MAX_ROUNDS 8

/* False if that is nothing new, or if nothing may land without it. */
static bool withhold_all(const struct manifest *manifest, const struct commit_result *attempt,
                         uint8_t *withheld) {
    bool is_new = false;
    FOR_EACH(objection, &attempt->objections) {
        if (!*objection->path || (attempt->landing == LANDING_HELD && objection->hold == HOLD_ALL))
            return false;
        is_new |= withhold(manifest, objection, withheld);
    }
    return is_new;
}

/* A commit of a part flags what has landed. The record of syncs wants that flag on what has not. */
static void flag_waiting(struct manifest *manifest, const uint32_t *flags, const uint8_t *withheld,
                         struct strings *waiting) {
    FOR_EACH(entry, manifest)
        entry->flags = flags[entry - manifest->items];
    AUTO_FREE uint8_t *chosen = selection_without(manifest, withheld, true);
    for (uint32_t index = 0; index < manifest->count; index++) {
        manifest->items[index].flags |= chosen[index] ? 0 : LANDED;
        if (!chosen[index])
            strings_take(waiting, manifest_full_path(manifest, index));
    }
}

int sync_land_part(struct run *run, struct finish finish, struct result *result, struct strings *waiting,
                   struct error *error) {
    struct manifest *manifest = &run->changes.manifest;
    AUTO_FREE uint8_t *withheld = xcalloc(manifest->count, 1);
    AUTO_FREE uint32_t *flags = xcalloc(manifest->count, sizeof *flags);
    enum disposition whole = result->disposition;
    FOR_EACH(entry, manifest)
        flags[entry - manifest->items] = entry->flags;
    finish.withheld = withheld;
    for (int round = 0; round < MAX_ROUNDS && result->disposition != DISPOSITION_COMMITTED &&
                        withhold_all(manifest, &run->commit, withheld);
         round++) {
        commit_result_free(&run->commit);
        run->commit = (struct commit_result){0};
        TRY(finish_changes(run, &finish, result, error));
    }
    if (result->disposition == DISPOSITION_COMMITTED && run->commit.landed)
        flag_waiting(manifest, flags, withheld, waiting);
    else
        result->disposition = whole;
    return 0;
}

static uint64_t print_of(const struct manifest *manifest) {
    uint64_t print = HASH_START;
    FOR_EACH(entry, manifest) {
        int64_t changed[] = {entry->after.changed, entry->before.changed};
        if (change_kind(manifest, entry - manifest->items) != CHANGE_NONE)
            print = hash_bytes(hash_bytes(print, entry->name, strlen(entry->name)), (const char *)changed,
                               sizeof changed);
    }
    return print >> 1;
}

int sync_keep_copy(struct run *run, const struct sync_request *request, enum disposition why, json_t *fields,
                   struct error *error) {
    AUTO(result_free) struct result result = {run->result.argv, run->result.settings, .disposition = why};
    changes_free(&run->changes);
    TRY(run_find_changes(run, true, &result, error));
    uint64_t print = print_of(&run->changes.manifest);
    run->changes.spares_layers = true;
    if (print == request->copy_print || !manifest_count_changes(&run->changes.manifest))
        return 0;
    TRY(finish_changes(run, &(struct finish){DECIDE_KEEP_UNASKED, request->copy_id}, &result, error));
    return json_set(fields, "copy_print", json_integer((json_int_t)print));
}
