#include "changes/unit.h"

#include "base/process.h"
#include "changes/open_files.h"
#include "changes/plan.h"

struct spot unit_find(struct unit *unit, uint32_t index) {
    const struct entry *entry = &unit->plan->items[index];
    if (index == unit->index)
        return unit->top;
    int entered = unit->cursor.count ? 0 : AS_OWNER(cursor_down(&unit->cursor, unit->top.name, unit->index));
    return (struct spot){entered ?: AS_OWNER(manifest_seek(unit->plan, &unit->cursor, entry->parent)),
                         entry->name};
}

void unit_close(struct unit *unit) {
    cursor_reset(&unit->cursor);
}

static bool belongs(const struct entry *entry, enum side side) {
    return entry->action != ACTION_SKIP && version_on(entry, side)->mode && !version_on(entry, side)->same_as;
}

static int holds_only_known(const struct unit *unit, uint32_t index, struct spot spot, enum side side) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int directory = open_beneath(spot.directory, spot.name, O_PATH | O_DIRECTORY);
    TRY(directory < 0 ? directory : AS_OWNER(directory_list(directory, &names)));
    FOR_EACH(name, &names) {
        uint32_t child = manifest_child(unit->plan, index, *name);
        if ((child == NO_ENTRY || !belongs(&unit->plan->items[child], side)) &&
            !is_disposable(unit->plan->items[index].name, *name))
            return 0;
    }
    return 1;
}

int unit_is_intact(struct unit *unit, enum side side) {
    const struct entry *items = unit->plan->items;
    for (uint32_t index = unit->index; index < items[unit->index].end;) {
        struct version now = {0};
        struct spot spot = unit_find(unit, index);
        if (belongs(&items[index], side) && !(side == BEFORE && items[index].flags & EXPENDABLE))
            TRY(version_at(spot.directory, spot.name, &now));
        /* What has gone cannot be lost. */
        if (now.mode && !version_matches(version_on(&items[index], side), &now))
            return 0;
        if (S_ISREG(now.mode) && is_open_for_writing(spot))
            return 0;
        /* A directory that an undo puts back can hold names that a forced commit never listed. */
        bool is_as_made = side == AFTER && same_time(now.modified, items[index].after.modified);
        int known = S_ISDIR(now.mode) && !is_as_made ? holds_only_known(unit, index, spot, side) : 1;
        if (known <= 0)
            return known;
        index = S_ISDIR(now.mode) ? index + 1 : items[index].end;
    }
    return 1;
}

void unit_remove_intact(struct unit *unit) {
    const struct entry *items = unit->plan->items;
    for (uint32_t index = items[unit->index].end; index-- > unit->index;) {
        struct version now;
        struct spot spot =
            belongs(&items[index], AFTER) ? unit_find(unit, index) : (struct spot){-ENOENT, ""};
        if (version_at(spot.directory, spot.name, &now) == 0 && version_matches(&items[index].after, &now) &&
            !(S_ISREG(now.mode) && is_open_for_writing(spot)))
            AS_OWNER(sys(unlinkat(spot.directory, spot.name, S_ISDIR(now.mode) ? AT_REMOVEDIR : 0)));
    }
}
