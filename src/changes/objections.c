#include "changes/objections.h"

#include <stdio.h>

#include "base/path.h"
#include "base/text.h"

void objections_add_text(struct objections *objections, const char *path, const char *why) {
    if (objections->total++ >= OBJECTIONS_NAMED)
        return;
    AUTO_FREE char *path_copy = path ? strdup(path) : NULL;
    AUTO_FREE char *why_copy = strdup(why);
    struct objection *objection = path_copy && why_copy ? LIST_ADD(objections) : NULL;
    if (objection)
        *objection = (struct objection){TAKE(path_copy), TAKE(why_copy)};
}

void objections_add(struct objections *objections, const struct manifest *manifest, uint32_t index,
                    const char *child, const char *why) {
    AUTO_FREE char *own = objections->total < OBJECTIONS_NAMED ? manifest_shown_path(manifest, index) : NULL;
    AUTO_FREE char *path = own && child ? path_join(own, child) : TAKE(own);
    objections_add_text(objections, path, why);
}

void objections_free(struct objections *objections) {
    FOR_EACH(objection, objections) {
        free(objection->path);
        free(objection->why);
    }
    free(objections->items);
    *objections = (struct objections){0};
}

struct advice objections_advice(const struct objections *conflicts, const char *id) {
    struct advice advice;
    if (conflicts->remedy == REMEDY_FORCE)
        snprintf(advice.text, sizeof advice.text, "'specjail commit --force %s' overwrites those edits", id);
    else if (conflicts->remedy == REMEDY_WAIT)
        snprintf(advice.text, sizeof advice.text,
                 "when that program has finished, run the command again, or try 'specjail commit %s'", id);
    else
        snprintf(advice.text, sizeof advice.text, "run the command again");
    return advice;
}

const char *objections_hint(const struct objections *conflicts) {
    return conflicts->remedy == REMEDY_FORCE  ? "commit --force overwrites it"
           : conflicts->remedy == REMEDY_WAIT ? "run the command again when that program has finished"
                                              : "run the command again";
}

bool events_advise_force(const json_t *events) {
    for (size_t i = 0; i < json_array_size(events); i++)
        if (streq(json_get_text(json_array_get(events, i), "hint"), objections_hint(&(struct objections){0})))
            return true;
    return false;
}

void objection_spell_glob(struct buffer *out, const char *path) {
    AUTO(buffer_free) struct buffer glob = {0};
    text_add_glob(&glob, path);
    text_add_shell_word(out, buffer_text(&glob));
}
