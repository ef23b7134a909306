/* The view names files as the host does. With an image, --workspace-at or --read SOURCE:TARGET, a command
 * finds some of them under other names. This is where the two kinds of path meet.
 *
 * An image is one more entry of the view, which moves to /. So masks, secrets and commits need not know
 * where a path is shown. */
#pragma once

#include "plan/view.h"

/* New strings. The second is NULL for a path of the sandbox's that has the name of something which has moved
 * away, and so must not be taken for it. */
char *view_inside(const struct view *view, const char *host_path) NEVER_NULL;
char *view_on_host(const struct view *view, const char *inside_path);
/* Adds the host's paths or globs for all that an absolute one covers of what has moved, the image apart. */
void view_globs_on_host(const struct view *view, const char *glob, struct strings *globs);

/* Resolves a path as a command in the image would, or by its spelling alone if `image` is NULL. */
int placement_resolve(const struct image *image, link_reader *read, const char *path, struct resolved *place);

/* Splits the value of --read into a new string, and sets `target` to the rest or to NULL. */
char *placement_split(const struct view_inputs *inputs, const char *given, const char **target) NEVER_NULL;

/* The two steps of view_plan(): before the masks go on, and when all else is planned. */
int placement_begin(struct view *view, const struct view_inputs *inputs, struct error *error);
int placement_finish(struct view *view, const struct view_inputs *inputs, struct error *error);

/* The entries of a view that has moves, under the names that a command sees, and each with its `source`. The
 * caller frees `placed` whatever the result. */
int placement_apply(const struct view *view, const struct view_inputs *inputs, struct view *placed,
                    struct error *error);
