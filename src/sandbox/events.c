#include "sandbox/events.h"

#include <stdarg.h>
#include <stdio.h>

#include "policy/units.h"

static const char *const kind_names[] = {"syscall", "network", "filesystem", "limit", "gate", "push"};

struct event *events_add(struct events *events, enum event_kind kind, bool fatal, const char *hint,
                         const char *format, ...) {
    char detail[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    FOR_EACH(event, events) {
        if (streq(event->detail, detail) && (event->fatal || !fatal)) {
            event->count++;
            return NULL;
        }
    }
    if (events->count >= EVENTS_MAX + fatal)
        return NULL;
    struct event *event = LIST_ADD(events);
    *event = (struct event){kind, fatal, xstrdup(detail), hint ? xstrdup(hint) : NULL, 1};
    return event;
}

void event_set_topic(struct event *event, const char *topic) {
    if (event && topic)
        event->topic = xstrdup(topic);
}

void event_set_aside(struct event *event) {
    if (event)
        event->is_aside = true;
}

void events_add_all(struct events *events, const struct events *more) {
    FOR_EACH(event, more) {
        struct event *copy = events_add(events, event->kind, event->fatal, event->hint, "%s", event->detail);
        if (!copy)
            continue;
        copy->count = event->count;
        copy->is_aside = event->is_aside;
        event_set_topic(copy, event->topic);
    }
}

void events_add_time_out(struct events *events, uint64_t limit) {
    events_add(events, EVENT_LIMIT, true, "raise --timeout", "the time limit of %s passed",
               format_duration(limit).text);
}

void events_add_oom(struct events *events, uint64_t limit) {
    events_add(events, EVENT_LIMIT, true, "raise --memory", "the memory limit of %s was exceeded",
               format_size(limit).text);
}

json_t *events_json(const struct events *events) {
    AUTO_JSON json_t *array = json_array();
    FOR_EACH(event, events) {
        json_t *object =
            json_pack("{s:s, s:I}", "kind", kind_names[event->kind], "count", (json_int_t)event->count);
        if (json_append(array, object) < 0 || json_set_text(object, "detail", event->detail) < 0 ||
            json_set(object, "fatal", json_boolean(event->fatal)) < 0 ||
            (event->hint ? json_set_text(object, "hint", event->hint)
                         : json_set(object, "hint", json_null())) < 0)
            return NULL;
    }
    return TAKE(array);
}

void events_free(struct events *events) {
    FOR_EACH(event, events) {
        free(event->detail);
        free(event->hint);
        free(event->topic);
    }
    free(events->items);
    *events = (struct events){0};
}

const char *hint_flags(const char *hint) {
    static const char *const openings[] = {"add --", "allow it with --", " need --", "use --"};
    FOR_TABLE(opening, openings) {
        const char *found = strstr(hint, *opening);
        if (found)
            return strstr(found, "--");
    }
    return NULL;
}

int hint_first_choice(const char *flags) {
    return (int)((strstr(flags, ", or --") ?: strstr(flags, " (") ?: strchr(flags, '\0')) - flags);
}
