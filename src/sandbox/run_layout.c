#include "sandbox/run_layout.h"

#include "base/fd.h"
#include "base/private.h"
#include "plan/placement.h"

#define EMPTY_AT "/workspace"

const char *run_layout_option(const struct policy *policy) {
    return policy->image          ? "--image"
           : policy->is_empty     ? "--empty"
           : policy->workspace_at ? "--workspace-at"
                                  : NULL;
}

int run_layout_find(const struct policy *policy, const struct places *places, struct layout *layout,
                    struct error *error) {
    if (!policy->is_empty)
        return layout_find(policy, places, layout, error);
    layout->left_out = xcalloc(1, sizeof *layout);
    /* A run may start where no workspace can be, such as in the home. */
    BEST_EFFORT(layout_find(policy, places, layout->left_out, error));
    layout->left_out->may_be_read = policy->read.count && layout->left_out->directory;
    return 0;
}

mode_t image_look_at(const struct image *image, const char *path, char **place) {
    AUTO(resolved_free) struct resolved inside = {0};
    struct stat status;
    if (placement_resolve(image, read_host_link, path, &inside) < 0)
        return 0;
    AUTO_FREE char *stored = path_join(image->root, inside.path + 1);
    if (place)
        *place = TAKE(inside.path);
    return lstat(stored, &status) == 0 ? status.st_mode : 0;
}

/* NULL for "/", which is what an image has if its maker did not choose. */
static const char *working_directory(const struct image *image) {
    return image && image->working_directory && !streq(image->working_directory, "/")
               ? image->working_directory
               : NULL;
}

static int set_place(const struct image *image, const char *given, struct layout *layout,
                     struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    CHECK(placement_resolve(image, read_host_link, given, &place), error, "cannot put the workspace at %s",
          given);
    layout->workspace_at = TAKE(place.path);
    return 0;
}

/* The lower layer is the image's own directory, or else one of ours that stays empty. */
static int find_empty(const struct policy *policy, const struct places *places, const struct image *image,
                      struct layout *layout, struct error *error) {
    if (policy->workspace_mode == WORKSPACE_DIRECT || policy->write.count)
        return refuse(error, "--empty writes nothing to the host, so it cannot have %s",
                      policy->write.count ? "--write" : "--workspace-mode direct");
    TRY(set_place(image, policy->workspace_at ?: working_directory(image) ?: EMPTY_AT, layout, error));
    if (image && S_ISDIR(image_look_at(image, layout->workspace_at, NULL))) {
        layout->directory = path_join(image->root, layout->workspace_at + 1);
    } else {
        AUTO_CLOSE int cache = place_open_cache(places, "empty-v1", &layout->roots, error);
        TRY(cache);
        AUTO_CLOSE int empty = open_or_make_directory(cache, "workspace", 0755);
        CHECK(empty < 0 ? empty : read_link(AT_FDCWD, fd_path(empty).text, &layout->directory), error,
              "cannot make an empty workspace");
    }
    strings_add(&layout->roots, layout->directory);
    layout->home = places->real_home;
    layout->start = xstrdup(layout->workspace_at);
    layout->is_empty = true;
    return 0;
}

int run_layout_place(const struct policy *policy, const struct places *places, const struct image *image,
                     struct layout *layout, struct error *error) {
    if (policy->is_empty)
        return find_empty(policy, places, image, layout, error);
    if (!image && !policy->workspace_at)
        return 0;
    /* Otherwise the sandbox's own home covers it. */
    if (path_below_any(places->real_home, &layout->roots))
        return refuse(error, "%s cannot hide your home, which lies in what is written; name less",
                      run_layout_option(policy));
    const char *workspace = layout->roots.items[0], *below = path_below(layout->directory, workspace);
    TRY(set_place(image, policy->workspace_at ?: workspace, layout, error));
    if (!policy->workspace_at && working_directory(image))
        layout->start = xstrdup(working_directory(image));
    else
        layout->start = *below ? path_join(layout->workspace_at, below) : xstrdup(layout->workspace_at);
    return 0;
}
