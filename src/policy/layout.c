#include "policy/layout.h"

#include "base/fd.h"
#include "base/path.h"
#include "policy/git_layout.h"
#include "policy/merge.h"

static bool leads_out(const struct layout *layout, const char *link, const char *end) {
    return !path_below_any(end, &layout->roots) ||
           (path_below(end, layout->home) && !path_below(link, layout->home) &&
            path_below_any(layout->home, &layout->roots));
}

const char *layout_escaping_link(const struct layout *layout, const struct resolved *resolved) {
    FOR_EACH(link, &resolved->links)
        if (path_below_any(*link, &layout->roots) && leads_out(layout, *link, resolved->path))
            return *link;
    return NULL;
}

int layout_resolve(const struct layout *layout, const struct places *places, const char *flag,
                   const char *given, struct resolved *resolved, struct error *error) {
    AUTO_FREE char *path = *given == '~' ? place_expand(given, places->home) : strdup(given);
    CHECK(path ? path_resolve(path, resolved) : -ENOMEM, error, "%s '%s'", flag, given);
    return layout_check(layout, flag, given, resolved, error);
}

int layout_check(const struct layout *layout, const char *flag, const char *given,
                 const struct resolved *resolved, struct error *error) {
    if (!resolved->mode)
        return fail(error, -ENOENT, "%s '%s'", flag, given);
    const char *link = layout_escaping_link(layout, resolved);
    if (link)
        return refuse(error, "%s '%s': the link %s leads out of the workspace; if you mean %s, name that",
                      flag, given, link, resolved->path);
    if (path_below(resolved->path, "/proc") || path_below(resolved->path, "/sys") ||
        (path_below(resolved->path, "/dev") && !after_prefix(resolved->path, "/dev/shm/")))
        return refuse(error, "%s '%s': the sandbox has its own /proc, /sys and /dev", flag, given);
    return 0;
}

static bool too_wide(const char *path, const struct places *places) {
    return streq(path, "/") || streq(path, places->real_home);
}

/* The work tree around `here`. A .git that another user could have put there, as in /tmp, does not count. */
static char *default_workspace(const char *here, const struct places *places) {
    AUTO_FREE char *directory = strdup(here);
    struct stat start, holder, marker;
    if (!directory || stat(here, &start) < 0)
        return NULL;
    while (!too_wide(directory, places)) {
        AUTO_FREE char *git = path_join(directory, ".git");
        if (git && lstat(git, &marker) == 0 && stat(directory, &holder) == 0 && !(holder.st_mode & S_ISVTX) &&
            (marker.st_uid == geteuid() || marker.st_uid == start.st_uid))
            return TAKE(directory);
        path_to_parent(directory);
    }
    return strdup(here);
}

char *layout_default_workspace(const struct places *places) {
    AUTO_FREE char *here = getcwd(NULL, 0);
    return here ? default_workspace(here, places) : NULL;
}

static int add_links(struct layout *layout, const struct resolved *resolved) {
    FOR_EACH(link, &resolved->links)
        TRY(strings_add(&layout->links, *link));
    return 0;
}

static int add_root(struct layout *layout, const struct places *places, const char *flag, const char *given,
                    struct error *error) {
    AUTO(resolved_free) struct resolved root = {0};
    TRY(layout_resolve(layout, places, flag, given, &root, error));
    if (!S_ISDIR(root.mode))
        return fail(error, -ENOTDIR, "%s '%s'", flag, given);
    if (too_wide(root.path, places))
        return refuse(error, "%s '%s': %s is too wide to be written; go to a project's directory or name one",
                      flag, given, streq(root.path, "/") ? "the root directory" : "the home directory");
    CHECK(add_links(layout, &root), error, "cannot list the links to the workspace");
    if (path_below_any(root.path, &layout->roots))
        return 0;
    FOR_EACH(other, &layout->roots)
        if (path_below(*other, root.path))
            return refuse(error, "%s '%s' holds %s, which is written already; name only the outer one", flag,
                          given, *other);
    if (layout->roots.count == MAX_ROOTS)
        return refuse(error, "%s: at most %d directories can be written", flag, MAX_ROOTS);
    return strings_add(&layout->roots, root.path) < 0 ? out_of_memory(error) : 0;
}

/* $PWD may reach the workspace through links, and so may the paths in the command. */
static int add_shell_links(struct layout *layout) {
    const char *spelled = absolute_variable("PWD");
    AUTO(resolved_free) struct resolved real = {0};
    if (!spelled || streq(spelled, layout->directory) || path_resolve(spelled, &real) < 0)
        return 0;
    return streq(real.path, layout->directory) ? add_links(layout, &real) : 0;
}

int layout_find(const struct policy *policy, const struct places *places, struct layout *layout,
                struct error *error) {
    AUTO_FREE char *here = getcwd(NULL, 0);
    AUTO_FREE char *found = here && !policy->workspace ? default_workspace(here, places) : NULL;
    layout->home = places->real_home;
    if (!policy->workspace && !found)
        return fail(error, last_error(), "cannot use the current directory as the workspace");
    TRY(add_root(layout, places, "workspace", policy->workspace ?: found, error));
    FOR_EACH(given, &policy->write)
        TRY(policy_blame(policy, "filesystem.write", *given,
                         add_root(layout, places, "--write", *given, error), error));

    AUTO_FREE char *shared = git_linked_directory(layout->roots.items[0]);
    if (shared && !too_wide(shared, places) && !path_below(layout->roots.items[0], shared)) {
        size_t links = layout->links.count;
        TRY(add_root(layout, places, "git directory", shared, error));
        /* The path held no symbolic link when it was checked. If its owner has swapped one in since, root
         * would mount the link's target into the sandbox. */
        if (layout->links.count != links)
            return refuse(error, "the git directory %s has just been replaced by a link", shared);
    }
    CHECK(git_find_stores(layout->roots.items[0], shared, &layout->stores), error,
          "cannot list git's object stores");

    /* The private home covers the real one, even where that lies inside the workspace. */
    const char *workspace = layout->roots.items[0];
    bool is_seen = here && path_below(here, workspace) &&
                   !(path_below(places->real_home, workspace) && path_below(here, places->real_home));
    layout->directory = strdup(is_seen ? here : workspace);
    return !layout->directory || add_shell_links(layout) < 0 ? out_of_memory(error) : 0;
}

void layout_free(struct layout *layout) {
    strings_free(&layout->roots);
    strings_free(&layout->stores);
    strings_free(&layout->links);
    free(TAKE(layout->directory));
}
