#include "cli/undo_pushes.h"

#include "cli/output.h"

#define MAX_NAMED 20

json_t *undo_find_pushes(const struct timeline *timeline, const struct timeline_times *reverts,
                         const char *id, bool in_conversation) {
    json_t *found = xcheck(json_array()), *push;
    const struct timeline_entry *first = NULL;
    size_t i;
    FOR_EACH(entry, timeline) {
        bool is_reverted = id && streq(entry->id, id);
        FOR_EACH(time, reverts)
            is_reverted |= *time == entry->time;
        if ((first = is_reverted ? entry : NULL))
            break;
    }
    FOR_EACH(entry, timeline) {
        if (!first ||
            (entry < first && !(in_conversation && streq(entry->conversation, first->conversation))))
            continue;
        AUTO_JSON json_t *details =
            strstr(entry->details, "\"pushes\"") ? json_loads(entry->details, 0, NULL) : NULL;
        json_array_foreach(json_object_get(details, "pushes"), i,
                           push) if (!streq(json_get_text(push, "status"), "rejected") &&
                                     json_set_text(push, "run", entry->id) == 0)
            json_array_append(found, push);
    }
    return found;
}

void undo_say_pushes(const json_t *pushes) {
    size_t count = json_array_size(pushes);
    for (size_t i = 0; i < MIN(count, MAX_NAMED); i++) {
        const json_t *push = json_array_get(pushes, i);
        say("run %s %s %s to %s; that stays on the remote", json_get_text(push, "run"),
            streq(json_get_text(push, "status"), "accepted") ? "has pushed" : "may have pushed",
            json_get_text(push, "ref"), json_get_text(push, "url"));
    }
    if (count > MAX_NAMED)
        say("... and %zu more pushes", count - MAX_NAMED);
}
