#include "base/confinement.h"

#include "base/path.h"

void confinement_allow(struct confinement *confinement, const char *path, enum access access) {
    *LIST_ADD(&confinement->rules) = (struct access_rule){xstrdup(path), access};
}

bool confinement_is_top_writable(const struct confinement *confinement, const struct access_rule *rule) {
    if (rule->access != ACCESS_WRITE || path_below(rule->path, "/dev"))
        return false;
    FOR_EACH(other, &confinement->rules)
        if (other->access == ACCESS_WRITE && path_below(rule->path, other->path) &&
            (other < rule || !streq(rule->path, other->path)))
            return false;
    return true;
}

void confinement_free(struct confinement *confinement) {
    FOR_EACH(rule, &confinement->rules)
        free(rule->path);
    free(confinement->rules.items);
    *confinement = (struct confinement){0};
}
