#include "policy/places.h"

#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/private.h"
#include "base/text.h"
#include "policy/environment.h"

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
    /* fgetpwent_r() asks for the offset at each line, which is a system call until stdio has set one. */
    BEST_EFFORT(fseek(file, 0, SEEK_SET));
    while (!home && fgetpwent_r(file, &entry, line, sizeof line, &found) == 0)
        if (entry.pw_uid == uid && entry.pw_dir && *entry.pw_dir == '/')
            home = xstrdup(entry.pw_dir);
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
    places->home = xstrdup(home);
    places->real_home = TAKE(real.path);
    return 0;
}

void places_free(struct places *places) {
    free(TAKE(places->home));
    free(TAKE(places->real_home));
    free(TAKE(places->account_home));
}

struct short_text state_file_name(const char *path) {
    return short_format("%016jx", (uintmax_t)hash_text(path));
}

char *place_in_home(const char *path, const char *home) {
    return streq(path, "~") || after_prefix(path, "~/") ? path_join(home, path + 1 + !!path[1])
                                                        : xstrdup(path);
}

char *place_expand_in(char *const *environment, const char *pattern, const char *home) {
    if (*pattern != '$')
        return place_in_home(pattern, home);
    const char *rest = strchrnul(pattern, '/');
    AUTO_FREE char *name = xstrndup(pattern + 1, rest - pattern - 1);
    const char *value = environment_get(environment, name);
    errno = ENOENT;
    return value && *value == '/' ? xasprintf("%s%s", value, rest) : NULL;
}

char *place_expand(const char *pattern, const char *home) {
    return place_expand_in(environ, pattern, home);
}

char *place_cache(const struct places *places, const char *name) {
    AUTO_FREE char *all = place_expand("$XDG_CACHE_HOME/specjail", places->home)
                              ?: place_expand("~/.cache/specjail", places->home);
    return path_join(all, name);
}

int place_open_cache(const struct places *places, const char *name, const struct strings *roots,
                     struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_FREE char *path = place_cache(places, name);
    CHECK(path_resolve(path, &place), error, "cannot reach %s", path);
    if (resolved_has_link_in(&place, roots) || (roots->count && path_below(place.path, roots->items[0])))
        return refuse(
            error, "the cache %s lies where a command may write; set XDG_CACHE_HOME to another place", path);
    return private_directory_open(path, error);
}

bool place_is_shared(const char *home, const char *directory) {
    static const char *const names[] = {".config", ".cache", ".local", ".local/share", ".local/state"};
    FOR_TABLE(name, names)
        if (streq(path_below(directory, home) ?: "", *name))
            return true;
    return false;
}
