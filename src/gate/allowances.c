/* Matches a changed path with the user's globs, and looks into the contents that are to be approved. */
#include <fnmatch.h>

#include "gate/approvals.h"

bool path_is_allowed(const char *full, const char *workspace, const struct strings *allowed) {
    FOR_EACH(given, allowed) {
        const char *glob = after_prefix(*given, "./") ?: *given;
        const char *path = *glob == '/' || !workspace ? full : path_below(full, workspace);
        AUTO_FREE char *bare = xstrndup(glob, strlen(glob) - (*glob && glob[strlen(glob) - 1] == '/'));
        if (path && (streq(bare, *path ? path : ".") || fnmatch(bare, path, FNM_LEADING_DIR) == 0 ||
                     fnmatch(after_prefix(bare, "**/") ?: bare, path, FNM_LEADING_DIR) == 0))
            return true;
    }
    return false;
}

bool change_is_allowed(const struct manifest *plan, uint32_t index, const struct strings *allowed) {
    AUTO_FREE char *full = allowed->count ? manifest_full_path(plan, index) : NULL;
    return full && path_is_allowed(full, plan->items[index].root ? NULL : plan->items[0].name, allowed);
}

bool change_speaks_for_itself(enum protection kind, const char *text, size_t size) {
    if (kind == PROTECTED_GIT_CONFIG)
        return strlen(text) == size && !strcasestr(text, "hookspath") && !strcasestr(text, "include") &&
               !strcasestr(text, "worktree");
    return kind <= PROTECTED_GIT_HOOK || kind >= PROTECTED_POLICY;
}
