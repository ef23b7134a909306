#include "policy/places.h"

#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/private.h"

const char *absolute_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value == '/' ? value : NULL;
}

char *passwd_home(uid_t uid) {
    FILE *file = fopen("/etc/passwd", "re");
    if (!file)
        return NULL;
    char line[4096], *home = NULL;
    struct passwd entry, *found;
    while (!home && fgetpwent_r(file, &entry, line, sizeof line, &found) == 0)
        if (entry.pw_uid == uid && entry.pw_dir && *entry.pw_dir == '/')
            home = strdup(entry.pw_dir);
    BEST_EFFORT(fclose(file));
    return home;
}

int places_find(struct places *places, struct error *error) {
    places->descriptors = fd_limit();
    places->account_home = passwd_home(geteuid());
    const char *home = absolute_variable("HOME") ?: places->account_home;
    if (!home) {
        const struct passwd *entry = getpwuid(geteuid());
        home = entry && *entry->pw_dir == '/' ? entry->pw_dir : NULL;
    }
    if (!home)
        return refuse(error, "cannot tell where the home directory is; set HOME to an absolute path");
    AUTO(resolved_free) struct resolved real = {0};
    CHECK(path_resolve(home, &real), error, "cannot find the home directory %s", home);
    places->home = strdup(home);
    places->real_home = TAKE(real.path);
    return places->home ? 0 : out_of_memory(error);
}

void places_free(struct places *places) {
    free(TAKE(places->home));
    free(TAKE(places->real_home));
    free(TAKE(places->account_home));
}

char *place_relocated(const char *pattern) {
    static const struct {
        const char *usual, *variable;
    } bases[] = {{"~/.cache/", "XDG_CACHE_HOME"},
                 {"~/.config/", "XDG_CONFIG_HOME"},
                 {"~/.local/share/", "XDG_DATA_HOME"},
                 {"~/.local/state/", "XDG_STATE_HOME"}};
    FOR_TABLE(base, bases) {
        const char *rest = after_prefix(pattern, base->usual);
        if (rest && absolute_variable(base->variable))
            return path_join(absolute_variable(base->variable), rest);
    }
    return NULL;
}

char *place_expand(const char *pattern, const char *home) {
    int first = (int)strcspn(pattern, "/");
    if (*pattern == '~' && first == 1)
        return path_join(home, pattern + 1 + (pattern[1] == '/'));
    if (*pattern != '$')
        return strdup(pattern);
    char name[64];
    snprintf(name, sizeof name, "%.*s", first - 1, pattern + 1);
    const char *value = absolute_variable(name);
    errno = ENOENT;
    return value ? xasprintf("%s%s", value, pattern + first) : NULL;
}

char *place_cache(const struct places *places, const char *name) {
    AUTO_FREE char *all = place_expand("$XDG_CACHE_HOME/specjail", places->home)
                              ?: place_expand("~/.cache/specjail", places->home);
    return all ? path_join(all, name) : NULL;
}

int place_open_cache(const struct places *places, const char *name, const struct strings *roots,
                     struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_FREE char *path = place_cache(places, name);
    if (!path)
        return out_of_memory(error);
    CHECK(path_resolve(path, &place), error, "cannot reach %s", path);
    if (resolved_has_link_in(&place, roots) || (roots->count && path_below(place.path, roots->items[0])))
        return refuse(
            error, "the cache %s lies where a command may write; set XDG_CACHE_HOME to another place", path);
    return private_directory_open(path, error);
}
