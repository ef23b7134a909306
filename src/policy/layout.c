#include "policy/layout.h"

#include "base/fd.h"
#include "base/path.h"
#include "policy/databases.h"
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
    AUTO_FREE char *path = place_in_home(given, places->home);
    CHECK(path_resolve(path, resolved), error, "%s '%s'", flag, given);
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

static bool too_wide(const char *path, const char *home) {
    return streq(path, "/") || streq(path, home);
}

/* A .git that another user could have put there, as in /tmp, does not count. */
char *layout_workspace_for(const char *here, const char *home, status_lookup *look, const void *context) {
    struct stat start, holder, marker;
    if (!look(context, here, &start))
        return NULL;
    for (AUTO_FREE char *directory = xstrdup(here); !too_wide(directory, home); path_to_parent(directory)) {
        AUTO_FREE char *git = path_join(directory, ".git");
        if (look(context, git, &marker) && look(context, directory, &holder) && !(holder.st_mode & S_ISVTX) &&
            (marker.st_uid == geteuid() || marker.st_uid == start.st_uid))
            return TAKE(directory);
    }
    return xstrdup(here);
}

bool status_on_host(const void *unused, const char *path, struct stat *status) {
    return lstat(path, status) == 0;
}

char *layout_default_workspace(const struct places *places) {
    AUTO_FREE char *here = getcwd(NULL, 0);
    return here ? layout_workspace_for(here, places->real_home, status_on_host, NULL) : NULL;
}

static void add_links(struct layout *layout, const struct resolved *resolved) {
    FOR_EACH(link, &resolved->links)
        strings_add(&layout->links, *link);
}

static int append_root(struct layout *layout, const char *flag, const char *given, const char *path,
                       struct error *error) {
    FOR_EACH(other, &layout->roots)
        if (path_below(*other, path))
            return refuse(error, "%s '%s' holds %s, which is written already; name only the outer one", flag,
                          given, *other);
    if (layout->roots.count == MAX_ROOTS)
        return refuse(error, "%s: at most %d directories and files can be written", flag, MAX_ROOTS);
    strings_add(&layout->roots, path);
    return 0;
}

static int add_root(struct layout *layout, const struct places *places, const char *flag, const char *given,
                    struct error *error) {
    AUTO(resolved_free) struct resolved root = {0};
    TRY(layout_resolve(layout, places, flag, given, &root, error));
    if (!S_ISDIR(root.mode))
        return fail(error, -ENOTDIR, "%s '%s'", flag, given);
    if (too_wide(root.path, places->real_home))
        return refuse(error, "%s '%s': %s is too wide to be written; go to a project's directory or name one",
                      flag, given, streq(root.path, "/") ? "the root directory" : "the home directory");
    add_links(layout, &root);
    return path_below_any(root.path, &layout->roots) ? 0 : append_root(layout, flag, given, root.path, error);
}

/* A commit renames the new version into the holder, so that must be writable even for a file that exists. */
static int add_part(struct layout *layout, const struct policy *policy, const char *given,
                    const struct resolved *part, struct error *error) {
    AUTO_FREE char *holder = xstrdup(part->path);
    struct stat status = {0};
    TRY(layout_check(layout, "--write", given, &(struct resolved){part->path, part->links, S_IFREG}, error));
    add_links(layout, part);
    if (path_below_any(part->path, &layout->roots))
        return 0;
    if (part->mode && !S_ISREG(part->mode))
        return refuse(error, "--write '%s': only files and directories can be written", given);
    if (policy->workspace_mode == WORKSPACE_DIRECT)
        return refuse(error, "--write '%s': direct mode can write only to a directory that exists", given);
    while (path_to_parent(holder) && lstat(holder, &status) < 0 && errno == ENOENT)
        continue;
    CHECK(S_ISDIR(status.st_mode) ? sys(access(holder, R_OK | W_OK | X_OK)) : -ENOTDIR, error,
          "--write '%s': cannot write in %s", given, holder);
    if (streq(holder, "/"))
        return refuse(error, "--write '%s': nothing can be written directly in the root directory", given);
    TRY(append_root(layout, "--write", given, part->path, error));
    strings_add(&layout->holders, holder);
    return 0;
}

static int add_side_files(struct layout *layout, const struct policy *policy, const char *path,
                          struct error *error) {
    AUTO(strings_free) struct strings sides = {0};
    database_find_side_files(path, &sides);
    FOR_EACH(side, &sides) {
        struct stat status;
        struct resolved place = {*side, .mode = lstat(*side, &status) == 0 ? status.st_mode : 0};
        TRY(add_part(layout, policy, *side, &place, error));
    }
    return 0;
}

static int add_file(struct layout *layout, const struct policy *policy, const char *given,
                    const struct resolved *part, struct error *error) {
    size_t count = layout->roots.count;
    if (!part->mode && strstr(given, ":/"))
        return refuse(error, "--write '%s': it takes no target; --workspace-at moves the workspace", given);
    TRY(add_part(layout, policy, given, part, error));
    return layout->roots.count > count ? add_side_files(layout, policy, part->path, error) : 0;
}

/* In two rounds: the directories that exist, and then the rest. */
static int add_written(struct layout *layout, const struct policy *policy, const struct places *places,
                       bool takes_parts, struct error *error) {
    FOR_EACH(given, &policy->write) {
        AUTO(resolved_free) struct resolved place = {0};
        AUTO_FREE char *path = place_in_home(*given, places->home);
        bool is_part = path_resolve(path, &place) == 0 && !S_ISDIR(place.mode);
        if (is_part == takes_parts)
            TRY(policy_blame(policy, "filesystem.write", *given,
                             is_part ? add_file(layout, policy, *given, &place, error)
                                     : add_root(layout, places, "--write", *given, error),
                             error));
    }
    return 0;
}

const char *layout_holder(const struct layout *layout, char *const *root) {
    size_t after = layout->roots.items + layout->roots.count - root;
    return after <= layout->holders.count ? layout->holders.items[layout->holders.count - after] : NULL;
}

static void add_stores(struct layout *layout, const struct policy *policy, const char *shared) {
    AUTO(strings_free) struct strings stores = {0};
    git_find_stores(layout->roots.items[0], shared, &stores);
    FOR_EACH(store, &stores)
        strings_add(strings_contain(&policy->sources.stores, *store) ? &layout->stores : &layout->withheld,
                    *store);
}

/* $PWD may reach the workspace through links, and so may the paths in the command. */
static void add_shell_links(struct layout *layout) {
    const char *spelled = absolute_variable("PWD");
    AUTO(resolved_free) struct resolved real = {0};
    if (spelled && !streq(spelled, layout->directory) && path_resolve(spelled, &real) == 0 &&
        streq(real.path, layout->directory))
        add_links(layout, &real);
}

int layout_find(const struct policy *policy, const struct places *places, struct layout *layout,
                struct error *error) {
    AUTO_FREE char *here = getcwd(NULL, 0);
    AUTO_FREE char *found = policy->workspace ? NULL : layout_default_workspace(places);
    layout->home = places->real_home;
    if (!policy->workspace && !found)
        return fail(error, last_error(), "cannot use the current directory as the workspace");
    TRY(add_root(layout, places, "workspace", policy->workspace ?: found, error));
    TRY(add_written(layout, policy, places, false, error));

    AUTO_FREE char *shared = git_linked_directory(layout->roots.items[0]);
    if (shared && !too_wide(shared, places->real_home) && !path_below(layout->roots.items[0], shared)) {
        size_t links = layout->links.count;
        TRY(add_root(layout, places, "git directory", shared, error));
        /* The path held no symbolic link when it was checked. If its owner has swapped one in since, root
         * would mount the link's target into the sandbox. */
        if (layout->links.count != links)
            return refuse(error, "the git directory %s has just been replaced by a link", shared);
    }
    TRY(add_written(layout, policy, places, true, error));
    add_stores(layout, policy, shared);

    /* The private home covers the real one, even where that lies inside the workspace. */
    const char *workspace = layout->roots.items[0];
    bool is_seen = here && path_below(here, workspace) &&
                   !(path_below(places->real_home, workspace) && path_below(here, places->real_home));
    layout->directory = xstrdup(is_seen ? here : workspace);
    add_shell_links(layout);
    return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): what is left out leaves nothing out
void layout_free(struct layout *layout) {
    if (layout->left_out)
        layout_free(layout->left_out);
    free(TAKE(layout->left_out));
    strings_free(&layout->roots);
    strings_free(&layout->holders);
    strings_free(&layout->stores);
    strings_free(&layout->withheld);
    strings_free(&layout->links);
    free(TAKE(layout->directory));
    free(TAKE(layout->workspace_at));
    free(TAKE(layout->start));
}
