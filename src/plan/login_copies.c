#include "plan/login_copies.h"

/* The kernel takes a mount away when another mount namespace renames a file over its place, as each refresh
 * does. An overlay has names of its own, and a copy never gets the file. */
static bool loses_mounts(const struct view *view, const struct view_inputs *inputs, const char *directory) {
    const struct root *root = root_of(inputs->roots, directory);
    return view_cover(view, directory)->kind == VIEW_RO_BIND || (root && root->mode == WORKSPACE_DIRECT);
}

int login_copy_plan(struct view *view, const struct view_inputs *inputs, const struct view_supplied *copy,
                    struct error *error) {
    AUTO_FREE char *directory = xstrdup(copy->target);
    path_to_parent(directory);
    if (path_below_any(copy->target, &view->own) || strings_contain(&view->unmasked, copy->target))
        return refuse(error, "--login-file: %s cannot be unmasked too, nor be specjail's own", copy->target);
    if (view_shows_host(view, directory) && (copy->drafts_beside || loses_mounts(view, inputs, directory)))
        return refuse(error,
                      "--login-file: a refresh of %s would show its tokens, since the sandbox sees %s %s; "
                      "give the sandbox only the parts of that directory that it needs",
                      copy->target, directory,
                      copy->drafts_beside ? "and specjail has no directory on that mount" : "directly");
    const struct view_entry *cover = view_cover(view, directory);
    /* A plain file would stay in a home that lasts. */
    if (cover && cover->kind == VIEW_PRIVATE && !inputs->home_lasts)
        view_put(view, VIEW_PLAIN, copy->target, false, copy->login);
    else
        view_put(view, VIEW_PRIVATE, copy->target, false, copy->source);
    return 0;
}
