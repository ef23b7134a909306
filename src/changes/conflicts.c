#include "changes/conflicts.h"

void conflicts_add(struct conflicts *conflicts, uint32_t index, const char *child, enum remedy remedy,
                   const char *why) {
    struct conflict *conflict = LIST_ADD(conflicts);
    if (conflict)
        *conflict = (struct conflict){index, child ? strdup(child) : NULL, why ? strdup(why) : NULL, remedy};
    conflicts->failed |= !conflict || !conflict->why || (child && !conflict->child);
}

static void conflict_free(struct conflict *conflict) {
    free(conflict->child);
    free(conflict->why);
}

void conflicts_remove(struct conflicts *conflicts, size_t at) {
    conflict_free(&conflicts->items[at]);
    conflicts->items[at] = conflicts->items[--conflicts->count];
}

void conflicts_change(struct conflicts *conflicts, size_t at, enum remedy remedy, const char *why) {
    struct conflict *conflict = &conflicts->items[at];
    free(conflict->why);
    conflict->remedy = remedy;
    conflict->why = strdup(why);
    conflicts->failed |= !conflict->why;
}

void conflicts_forget(struct conflicts *conflicts, uint32_t index) {
    for (size_t at = conflicts->count; at--;)
        if (conflicts->items[at].index == index)
            conflicts_remove(conflicts, at);
}

/* Those that decide the advice come first, since only the first few are named. */
int conflicts_report(const struct conflicts *conflicts, const struct manifest *plan, bool force,
                     struct objections *objections) {
    if (conflicts->failed)
        return -ENOMEM;
    for (int remedy = REMEDY_WAIT; remedy >= (force ? REMEDY_RERUN_ONLY : REMEDY_FORCE); remedy--)
        FOR_EACH(conflict, conflicts)
            if ((int)conflict->remedy == remedy) {
                objections_add(objections, plan, conflict->index, conflict->child, conflict->why);
                objections->remedy = MAX(objections->remedy, conflict->remedy);
            }
    return 0;
}

void conflicts_free(struct conflicts *conflicts) {
    FOR_EACH(conflict, conflicts)
        conflict_free(conflict);
    free(conflicts->items);
    *conflicts = (struct conflicts){0};
}
