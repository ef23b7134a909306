#include "plan/expose.h"

#include <unistd.h>

#include "host/tables.h"
#include "plan/placement.h"
#include "policy/environment.h"
#include "policy/merge.h"
#include "policy/tables.h"

static void add_private(struct view *view, const struct view_inputs *inputs) {
    AUTO(resolved_free) struct resolved home = {0};
    view_put(view, VIEW_PRIVATE, "/tmp", true, "tmp");
    view_put(view, VIEW_PRIVATE, "/var/tmp", true, "var-tmp");
    view_put(view, VIEW_PRIVATE, "/run", true, "run");
    view_put(view, VIEW_LINK, "/var/run", false, "../run");
    if (environment_get(inputs->host->environment, "XDG_RUNTIME_DIR"))
        view_put(view, VIEW_PRIVATE, short_format("/run/user/%u", inputs->identity->uid).text, true,
                 "runtime");
    if (streq(inputs->places->real_home, "/"))
        return;
    if (!streq(inputs->places->home, inputs->places->real_home) && view_resolve(inputs, "~", &home) == 0)
        view_put_links(view, inputs->host, &home.links);
    view_put(view, VIEW_PRIVATE, inputs->places->real_home, true, "home");
}

static bool find_listed(const struct view_inputs *inputs, const char *path, struct resolved *place) {
    return view_access(inputs, path) == 0 && view_resolve(inputs, path, place) == 0;
}

static void add_system(struct view *view, const struct view_inputs *inputs) {
    for (const char *const *path = system_paths; *path; path++) {
        AUTO(resolved_free) struct resolved place = {0};
        if (!find_listed(inputs, *path, &place) || !S_ISDIR(place.mode) || streq(place.path, "/"))
            continue;
        view_put_links(view, inputs->host, &place.links);
        if (!view_shows_host(view, place.path))
            view_put(view, VIEW_RO_BIND, place.path, true, "");
    }
}

void expose_pin_parents(struct view *view, const char *path) {
    AUTO_FREE char *above = xstrdup(path);
    while (path_to_parent(above) && !view_find(view, above))
        view_put(view, VIEW_PINNED, above, true, "");
}

static void add_roots(struct view *view, const struct view_inputs *inputs) {
    FOR_EACH(root, inputs->roots)
        if (!root->parts.count)
            view_put(view, VIEW_ROOT, root->path, true, root_layer_name(root - inputs->roots->items).text)
                ->root = root;
    FOR_EACH(path, inputs->read_only) {
        const struct view_entry *cover = view_cover(view, *path);
        if (!cover || (cover->kind != VIEW_ROOT && cover->kind != VIEW_PINNED) ||
            (cover->root && streq(cover->path, *path)))
            continue;
        expose_pin_parents(view, *path);
        view_put(view, VIEW_RO_PINNED, *path, false, "");
    }
    view_put_links(view, inputs->host, &inputs->layout->links);
}

static int show(struct view *view, const struct view_inputs *inputs, const char *path, mode_t mode,
                enum view_kind kind, bool optional);

/* An overlay cannot reach across mounts, so such a directory is put together again from its parts. */
// NOLINTNEXTLINE(misc-no-recursion): only as deep as a mount point lies
static int show_parts(struct view *view, const struct view_inputs *inputs, const char *path,
                      enum view_kind kind) {
    AUTO(strings_free) struct strings names = {0};
    inputs->host->ask->list(path, &names);
    if (!streq(path, "/") && !view_find(view, path))
        view_put(view, VIEW_PLAIN, path, true, "");
    FOR_EACH(name, &names) {
        AUTO_FREE char *part = path_join(path, *name);
        struct stat status;
        bool is_home = streq(part, inputs->places->real_home);
        if ((streq(path, "/") && view_is_kernels(part)) || (view_find(view, part) && !is_home) ||
            inputs->host->ask->lstat(part, &status) < 0)
            continue;
        /* Root sees into directories that the sandbox could not enter; their parts would be open to it. */
        if (identity_is_shifted(inputs->identity) && S_ISDIR(status.st_mode) && !(status.st_mode & S_IXOTH))
            continue;
        bool is_cache = streq(path, inputs->places->real_home) && streq(*name, ".cache");
        if (S_ISLNK(status.st_mode))
            view_put_links(view, inputs->host, &(struct strings){&part, 1});
        else
            TRY(show(view, inputs, part, status.st_mode, is_cache ? VIEW_THROWAWAY : kind, true));
    }
    return 0;
}

static bool holds_kind(const struct view *view, const char *path, enum view_kind kind) {
    FOR_EACH(entry, view)
        if (entry->kind == kind && path_below(entry->path, path))
            return true;
    return false;
}

// NOLINTNEXTLINE(misc-no-recursion)
static int show(struct view *view, const struct view_inputs *inputs, const char *path, mode_t mode,
                enum view_kind kind, bool optional) {
    if (view->count > VIEW_MAX)
        return -E2BIG;
    if (!S_ISDIR(mode) && !S_ISREG(mode))
        return 0;
    /* The home and /tmp stay private directories, into which their parts are shown. */
    if (S_ISDIR(mode) && (holds_kind(view, path, VIEW_PRIVATE) || mount_inside(&inputs->host->mounts, path)))
        return show_parts(view, inputs, path, kind);
    view_put(view, S_ISDIR(mode) ? kind : VIEW_RO_BIND, path, S_ISDIR(mode), "")->optional = optional;
    return 0;
}

int expose_read_only(struct view *view, const struct view_inputs *inputs, const struct resolved *place) {
    view_put_links(view, inputs->host, &place->links);
    return view_shows_host(view, place->path)
               ? 0
               : show(view, inputs, place->path, place->mode, VIEW_RO_OVERLAY, false);
}

/* Shows a directory that the user did not name, unless that would widen the view by accident. */
static int add_toolchain(struct view *view, const struct view_inputs *inputs, const struct resolved *place,
                         enum view_kind kind) {
    if (!S_ISDIR(place->mode) || view_is_kernels(place->path) ||
        layout_escaping_link(inputs->layout, place) || holds_kind(view, place->path, VIEW_PRIVATE) ||
        holds_kind(view, place->path, VIEW_ROOT))
        return 0;
    /* Root's command could not enter it. An empty cache serves it better than that. */
    if (identity_is_shifted(inputs->identity) && !(place->mode & S_IXOTH) && kind == VIEW_THROWAWAY)
        return 0;
    view_put_links(view, inputs->host, &place->links);
    if (view_shows_host(view, place->path) || view_find(view, place->path) || !view_may_follow(inputs, place))
        return 0;
    /* What was shown of it so far would stand in the way of its overlay. */
    for (size_t i = view->count; i--;)
        if (view->items[i].optional && path_below(view->items[i].path, place->path))
            view_drop(view, &view->items[i]);
    return show(view, inputs, place->path, place->mode, kind, true);
}

int expose_implied(struct view *view, const struct view_inputs *inputs, const struct resolved *place,
                   enum view_kind kind) {
    if (!S_ISREG(place->mode))
        return add_toolchain(view, inputs, place, kind);
    view_put_links(view, inputs->host, &place->links);
    return view_shows_host(view, place->path) || !view_may_follow(inputs, place) ||
                   layout_escaping_link(inputs->layout, place)
               ? 0
               : show(view, inputs, place->path, place->mode, kind, true);
}

/* A bin directory belongs to its parent if that is recognisably a venv, a JDK or the like. */
static bool widen_to_environment(const struct view_inputs *inputs, struct resolved *place) {
    struct stat parent;
    for (const char *const *marker = environment_markers; *marker; marker++) {
        AUTO_FREE char *path = xasprintf("%s/../%s", place->path, *marker);
        if (inputs->host->ask->access(path, F_OK) < 0)
            continue;
        if (!path_to_parent(place->path) || inputs->host->ask->lstat(place->path, &parent) < 0)
            return false;
        place->mode = parent.st_mode;
        return true;
    }
    return false;
}

static int add_search_path(struct view *view, const struct view_inputs *inputs) {
    AUTO_FREE char *copy = xstrdup(environment_get(inputs->host->environment, "PATH") ?: "");
    for (char *rest = copy, *directory; (directory = strsep(&rest, ":"));) {
        AUTO(resolved_free) struct resolved place = {0};
        if (*directory != '/' || view_resolve(inputs, directory, &place) < 0)
            continue;
        bool hidden = !view_shows_host(view, place.path);
        TRY(add_toolchain(view, inputs, &place, VIEW_RO_OVERLAY));
        if (hidden && widen_to_environment(inputs, &place))
            TRY(add_toolchain(view, inputs, &place, VIEW_THROWAWAY));
    }
    return 0;
}

static int add_toolchains(struct view *view, const struct view_inputs *inputs) {
    AUTO(strings_free) struct strings paths = {0};
    view_expand(inputs, toolchain_paths, &paths);
    /* Bazel's downloads. Beside them lie the builds of every other project. */
    AUTO_FREE char *bazel =
        xasprintf("~/.cache/bazel/_bazel_%s/cache", environment_get(inputs->host->environment, "USER") ?: "");
    view_expand(inputs, (const char *const[]){bazel, NULL}, &paths);
    FOR_EACH(path, &paths) {
        AUTO(resolved_free) struct resolved place = {0};
        if (find_listed(inputs, *path, &place))
            TRY(add_toolchain(view, inputs, &place, VIEW_THROWAWAY));
    }
    FOR_EACH(store, &inputs->layout->stores)
        if (view_may_show_for(inputs, inputs->roots->items[0].status.st_uid, *store))
            TRY(add_toolchain(view, inputs, &(struct resolved){.path = *store, .mode = S_IFDIR},
                              VIEW_RO_OVERLAY));
    return add_search_path(view, inputs);
}

/* The root's layer goes on the directory that holds the parts, so that they can be made, removed and renamed
 * as on the host. It is an overlay only where the host's directory is shown anyway, and on a home or /tmp
 * that outlasts the run: see sandbox/lasting.h. */
static void add_partial_root(struct view *view, const struct view_inputs *inputs, const struct root *root) {
    struct short_text layer = root_layer_name(root - inputs->roots->items);
    struct view_entry *there = view_find(view, root->path);
    if (there && inputs->scratch_holds_layers && view_is_shared(there) &&
        (inputs->policy->group || (inputs->policy->cache && streq(there->text, "home"))))
        there->upper = root;
    else
        view_put(view, view_shows_host(view, root->path) ? VIEW_THROWAWAY : VIEW_PRIVATE, root->path, true,
                 layer.text);
    FOR_EACH(part, &root->parts) {
        AUTO_FREE char *name = path_join(layer.text, path_below(*part, root->path));
        struct stat status;
        bool is_directory = inputs->host->ask->lstat(*part, &status) < 0 || S_ISDIR(status.st_mode);
        view_put(view, VIEW_PART, *part, is_directory, name)->root = root;
    }
}

static void add_named(struct view *view, const struct strings *paths) {
    FOR_EACH(path, paths)
        strings_add(&view->named, *path);
}

int expose_all(struct view *view, const struct view_inputs *inputs, struct error *error) {
    if (!inputs->image) {
        add_private(view, inputs);
        add_system(view, inputs);
    }
    add_roots(view, inputs);
    CHECK(inputs->image ? 0 : add_toolchains(view, inputs), error, "cannot plan the sandbox's files");
    add_named(view, &inputs->layout->roots);
    add_named(view, &inputs->layout->links);
    FOR_EACH(given, &inputs->policy->read) {
        AUTO(resolved_free) struct resolved place = {0};
        const char *target;
        AUTO_FREE char *source = placement_split(inputs, *given, &target);
        int found = view_resolve_given(inputs, "--read", source, &place, error);
        TRY(policy_blame(inputs->policy, "filesystem.read", *given, found, error));
        if (!S_ISDIR(place.mode) && !S_ISREG(place.mode))
            return refuse(error, "--read '%s': only files and directories can be shown", *given);
        strings_add(&view->named, place.path);
        if (!target)
            add_named(view, &place.links);
        if (expose_read_only(view, inputs, &place) < 0)
            return refuse(error, "--read '%s' needs more than %d mounts; name less", *given, VIEW_MAX);
    }
    FOR_EACH(root, inputs->roots)
        if (root->parts.count)
            add_partial_root(view, inputs, root);
    return 0;
}
