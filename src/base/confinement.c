#include "base/confinement.h"

void confinement_allow(struct confinement *confinement, const char *path, enum access access) {
    *LIST_ADD(&confinement->rules) = (struct access_rule){xstrdup(path), access};
}

void confinement_free(struct confinement *confinement) {
    FOR_EACH(rule, &confinement->rules)
        free(rule->path);
    free(confinement->rules.items);
    *confinement = (struct confinement){0};
}
