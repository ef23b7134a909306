#include "sandbox/pushes.h"

#define MAX_TOLD 10

void pushes_add_events(const json_t *fields, struct events *events) {
    const json_t *push;
    size_t i, count = 0;
    json_array_foreach(json_object_get(fields, "pushes"), i, push) {
        const char *status = json_get_text(push, "status"), *new = json_get_text(push, "new");
        if (streq(status, "rejected") || count++ >= MAX_TOLD)
            continue;
        events_add(events, EVENT_PUSH, false, NULL, "%s %s to %s (%s), which no rollback or undo takes back",
                   streq(status, "accepted") ? "pushed" : "may have pushed", json_get_text(push, "ref"),
                   json_get_text(push, "url"),
                   new[strspn(new, "0")] ? short_format("%.12s", new).text : "deleted");
    }
    count += json_integer_value(json_object_get(fields, "pushes_omitted"));
    if (count > MAX_TOLD)
        events_add(events, EVENT_PUSH, false, NULL, "pushed %zu more refs, which 'specjail log --json' lists",
                   count - MAX_TOLD);
}
