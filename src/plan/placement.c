#include "plan/placement.h"

#include <fnmatch.h>

#include "image/image.h"
#include "plan/jail_plan.h"

#define LONGEST_TARGET 1024

static char *rebase(const char *path, const char *from, const char *to) {
    const char *rest = path_below(path, from);
    return *rest ? path_join(to, rest) : xstrdup(to);
}

static const struct view_move *move_of(const struct view *view, const char *host_path) {
    const struct view_move *deepest = NULL;
    FOR_EACH(move, &view->moves)
        if (!move->is_second && path_below(host_path, move->host) &&
            (!deepest || strlen(move->host) > strlen(deepest->host)))
            deepest = move;
    return deepest;
}

char *view_inside(const struct view *view, const char *host_path) {
    const struct view_move *move = move_of(view, host_path);
    return move ? rebase(host_path, move->host, move->inside) : xstrdup(host_path);
}

char *view_on_host(const struct view *view, const char *inside_path) {
    const struct view_move *deepest = NULL;
    FOR_EACH(move, &view->moves)
        if (path_below(inside_path, move->inside) &&
            (!deepest || strlen(move->inside) > strlen(deepest->inside)))
            deepest = move;
    if (deepest)
        return rebase(inside_path, deepest->inside, deepest->host);
    return move_of(view, inside_path) ? NULL : xstrdup(inside_path);
}

/* Matches the two name by name, and adds what is left of the glob to the host's path. */
// NOLINTNEXTLINE(misc-no-recursion): each call takes a name off one of them
static void follow_glob(const char *host, const char *glob, const char *target, struct strings *globs) {
    glob += strspn(glob, "/");
    target += strspn(target, "/");
    while (after_prefix(glob, "**/**/"))
        glob += strlen("**/");
    AUTO_FREE char *wanted = xstrndup(glob, strcspn(glob, "/")),
                   *name = xstrndup(target, strcspn(target, "/"));
    if (!*glob || !*target) {
        strings_take(globs, *glob ? path_join(host, glob) : xstrdup(host));
    } else if (streq(wanted, "**")) {
        follow_glob(host, glob + strlen(wanted), target, globs);
        follow_glob(host, glob, target + strlen(name), globs);
    } else if (streq(wanted, name) || fnmatch(wanted, name, 0) == 0) {
        follow_glob(host, glob + strlen(wanted), target + strlen(name), globs);
    }
}

void view_globs_on_host(const struct view *view, const char *glob, struct strings *globs) {
    FOR_EACH(move, &view->moves)
        if (*glob == '/' && !streq(move->inside, "/") && !streq(move->inside, move->host))
            follow_glob(move->host, glob, move->inside, globs);
}

struct image_reader {
    const char *root;
    link_reader *read;
};

/* path_resolve_in() has found each directory on the way to be no link, and an image never changes. */
static int read_image_link(void *context, const char *path, char **target) {
    const struct image_reader *reader = context;
    AUTO_FREE char *full = path_join(reader->root, path + 1);
    return reader->read(NULL, full, target);
}

int placement_resolve(const struct image *image, link_reader *read, const char *path,
                      struct resolved *place) {
    return image ? path_resolve_in(path, read_image_link, &(struct image_reader){image->root, read}, place)
                 : path_resolve_in(path, read_no_link, NULL, place);
}

char *placement_split(const struct view_inputs *inputs, const char *given, const char **target) {
    const char *colon = NULL;
    for (const char *at = given; (at = strstr(at, ":/")); at++)
        colon = at;
    AUTO(resolved_free) struct resolved whole = {0};
    bool is_split = colon && (view_resolve(inputs, given, &whole) < 0 || !whole.mode);
    *target = is_split ? colon + 1 : NULL;
    return is_split ? xstrndup(given, colon - given) : xstrdup(given);
}

static int add_move(struct view *view, const struct view_inputs *inputs, const char *host, const char *target,
                    bool is_second, struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    CHECK(placement_resolve(inputs->image, inputs->host->ask->read_link, target, &place), error,
          "cannot show %s at %s", host, target);
    if (streq(place.path, "/") || view_is_kernels(place.path))
        return refuse(error, "cannot show %s at %s, since the sandbox has its own /, /proc, /sys and /dev",
                      host, target);
    if (strlen(place.path) > LONGEST_TARGET)
        return refuse(error, "cannot show %s at a path of more than %d bytes", host, LONGEST_TARGET);
    *LIST_ADD(&view->moves) = (struct view_move){xstrdup(host), TAKE(place.path), is_second};
    return 0;
}

static bool is_hosts(const struct view_inputs *inputs, const struct view_entry *entry) {
    return !entry->root || !inputs->layout->is_empty;
}

/* Whether a source has to stay where the host has it too, because something else shows it or a part of it. */
static bool is_shown_anyway(const struct view *view, const struct view_inputs *inputs, const char *source) {
    const struct view_entry *own = view_find(view, source);
    size_t mentions = 0;
    FOR_EACH(named, &view->named)
        mentions += streq(*named, source);
    FOR_EACH(entry, view)
        if (entry != own && is_hosts(inputs, entry) && entry->kind < VIEW_PRIVATE &&
            (path_below(entry->path, source) || path_below(source, entry->path)))
            return true;
    return mentions > 1 || !own || own->optional || own->root ||
           (own->is_directory && own->kind != VIEW_RO_OVERLAY);
}

/* An image shows nothing of the host's by itself. A source that stayed where the host has it would cover the
 * image's own directory, so the outermost one always moves, with all its parts, and the others repeat it. */
static bool is_repeat(const struct view_inputs *inputs, const struct strings *sources, char *const *source) {
    FOR_EACH(other, sources)
        if (path_below(*source, *other) && (other < source || !streq(*source, *other)))
            return true;
    return path_below_any(*source, &inputs->layout->roots);
}

static int move_read(struct view *view, const struct view_inputs *inputs, const char *given,
                     const char *source, const char *target, bool is_second, struct error *error) {
    if (strchr(target, ':'))
        return refuse(error, "--read '%s': it is always read-only, and takes no '%s'", given,
                      strchr(target, ':'));
    FOR_EACH(entry, view)
        if (is_hosts(inputs, entry) && path_below(entry->path, source) &&
            (entry->kind == VIEW_PRIVATE || (entry->root && !streq(entry->path, source))))
            return refuse(error, "--read '%s': that holds %s, which the sandbox has its own of; name less",
                          given, entry->path);
    return add_move(view, inputs, source, target, is_second, error);
}

static int move_reads(struct view *view, const struct view_inputs *inputs, struct error *error) {
    const struct strings *reads = &inputs->policy->read;
    AUTO(strings_free) struct strings sources = {0}, targets = {0};
    FOR_EACH(given, reads) {
        AUTO(resolved_free) struct resolved source = {0};
        const char *target;
        AUTO_FREE char *spelled = placement_split(inputs, *given, &target);
        CHECK(view_resolve(inputs, spelled, &source), error, "--read '%s'", *given);
        *LIST_ADD(&sources) = TAKE(source.path);
        *LIST_ADD(&targets) = xstrdup(target ?: "");
    }
    for (size_t i = 0; i < sources.count; i++) {
        char *const *source = &sources.items[i];
        if (*targets.items[i])
            TRY(move_read(view, inputs, reads->items[i], *source, targets.items[i],
                          inputs->image ? is_repeat(inputs, &sources, source)
                                        : is_shown_anyway(view, inputs, *source),
                          error));
    }
    /* One without a target may have left along with another. */
    for (size_t i = 0; i < sources.count; i++) {
        const char *source = sources.items[i];
        if (!*targets.items[i] && move_of(view, source) && !path_below_any(source, &inputs->layout->roots))
            TRY(add_move(view, inputs, source, source, true, error));
    }
    return 0;
}

/* The image is an entry like any other, at its place in the store. It moves to "/". */
static int add_image(struct view *view, const struct view_inputs *inputs, struct error *error) {
    const struct image *image = inputs->image;
    AUTO(resolved_free) struct resolved home = {0};
    struct stat status;
    view_put(view, VIEW_THROWAWAY, image->root, true, IMAGE_LAYER);
    *LIST_ADD(&view->moves) = (struct view_move){xstrdup(image->root), xstrdup("/")};
    strings_add(&view->named, image->root);
    if (!inputs->policy->cache)
        return 0;
    if (placement_resolve(image, inputs->host->ask->read_link, image->home, &home) < 0 ||
        streq(home.path, "/"))
        return refuse(error, "--cache keeps the home's changes, but the image's user has no home");
    if (path_below(home.path, inputs->layout->workspace_at))
        return refuse(error, "--cache keeps the home's changes, but the image's %s lies in the workspace",
                      home.path);
    AUTO_FREE char *stored = path_join(image->root, home.path + 1);
    bool exists = inputs->host->ask->lstat(stored, &status) == 0;
    view_put(view, exists ? VIEW_THROWAWAY : VIEW_PRIVATE, stored, true, exists ? "" : "home");
    return 0;
}

int placement_begin(struct view *view, const struct view_inputs *inputs, struct error *error) {
    const struct layout *layout = inputs->layout;
    if (layout->workspace_at)
        TRY(add_move(view, inputs, layout->roots.items[0], layout->workspace_at, false, error));
    TRY(move_reads(view, inputs, error));
    return inputs->image ? add_image(view, inputs, error) : 0;
}

/* The masks bring copies of the user's settings with them, and the directories that those name. */
static void drop_unnamed(struct view *view) {
    for (size_t i = view->count; i--;) {
        const char *path = view->items[i].path;
        if (!path_below_any(path, &view->named) && !path_below_any(path, &view->unmasked) &&
            view->items[i].kind != VIEW_PRIVATE &&
            !(view->items[i].kind == VIEW_RO_BIND && *view->items[i].text))
            view_drop(view, &view->items[i]);
    }
}

static bool is_in_image(const struct view *view, const struct view_inputs *inputs, const char *host_path) {
    AUTO_FREE char *path = view_inside(view, host_path);
    AUTO(resolved_free) struct resolved place = {0};
    if (placement_resolve(inputs->image, inputs->host->ask->read_link, path, &place) < 0 || place.links.count)
        return true;
    AUTO_FREE char *stored = path_join(inputs->image->root, place.path + 1);
    return inputs->host->ask->lstat(stored, &(struct stat){0}) == 0;
}

/* A partial root covers the directory that holds its parts. */
static int check_holder(const struct view *view, const struct view_inputs *inputs, const struct root *root,
                        struct error *error) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_FREE char *inside = view_inside(view, root->path);
    AUTO_FREE char *stored = path_join(inputs->image->root, inside + 1);
    if (root->parts.count && inputs->host->ask->list(stored, &names) == 0 && names.count)
        return refuse(error, "--write '%s' would hide the image's %s; name a directory of its own",
                      root->parts.items[0], inside);
    return 0;
}

int placement_finish(struct view *view, const struct view_inputs *inputs, struct error *error) {
    if (!inputs->image)
        return 0;
    drop_unnamed(view);
    /* A link of the host's is made again only where the image has nothing. */
    for (size_t i = view->count; i--;)
        if (view->items[i].kind == VIEW_LINK && is_in_image(view, inputs, view->items[i].path))
            view_drop(view, &view->items[i]);
    view_sort(view);
    /* The rest keeps its name, but the image may have a link on the way there. */
    FOR_EACH(entry, view)
        if (!move_of(view, entry->path))
            TRY(add_move(view, inputs, entry->path, entry->path, false, error));
    FOR_EACH(root, inputs->roots)
        TRY(check_holder(view, inputs, root, error));
    return 0;
}

static struct view_entry *put_copy(struct view *placed, const struct view_entry *entry, const char *path) {
    struct view_entry *copy = LIST_ADD(placed);
    *copy = *entry;
    copy->source = xstrdup(entry->path);
    copy->path = xstrdup(path);
    copy->text = xstrdup(entry->text);
    return copy;
}

/* A mount point can be made only where that changes nothing of the host's or of the transaction. */
static int check_mount_point(const struct view *placed, const struct view_inputs *inputs,
                             const struct view_move *move, bool is_directory, struct error *error) {
    AUTO_FREE char *above = xstrdup(move->inside);
    path_to_parent(above);
    const struct view_entry *cover = view_cover(placed, above);
    if (!cover || cover->kind >= VIEW_PRIVATE)
        return 0;
    AUTO_FREE char *there = rebase(move->inside, cover->path, cover->source);
    struct stat status;
    if (inputs->host->ask->lstat(there, &status) < 0)
        return cover->kind == VIEW_THROWAWAY
                   ? 0
                   : refuse(error,
                            "cannot show %s at %s, which does not exist, and cannot be made in %s, since %s",
                            move->host, move->inside, cover->path,
                            cover->root ? "that would count as a change" : "that is read-only");
    if (is_directory ? S_ISDIR(status.st_mode) : S_ISREG(status.st_mode))
        return 0;
    return refuse(error, "cannot show %s at %s, which is not a %s", move->host, move->inside,
                  is_directory ? "directory" : "file");
}

/* Takes out what a move hides, unless the sandbox cannot do without it. */
static int clear_target(const struct view *view, struct view *placed, const struct view_move *move,
                        struct error *error) {
    for (size_t i = placed->count; i--;) {
        struct view_entry *entry = &placed->items[i];
        const struct view_move *its = move_of(view, entry->source);
        bool is_nested = its && !streq(its->inside, move->inside) && path_below(its->inside, move->inside);
        if (its == move || !path_below(entry->path, move->inside) || (is_nested && !move->is_second))
            continue;
        if (!entry->optional && entry->kind < VIEW_MASK)
            return refuse(error, "cannot show %s at %s, since that would hide the sandbox's %s", move->host,
                          move->inside, entry->path);
        view_drop(placed, entry);
    }
    return 0;
}

/* What has moved away took its masks along, so it must not be seen through a directory above it. */
static void cover_old_place(const struct view *view, struct view *placed, const struct view_move *move) {
    const struct view_entry *entry = view_find(view, move->host);
    AUTO_FREE char *above = xstrdup(move->host);
    path_to_parent(above);
    AUTO_FREE char *parent = view_inside(view, above);
    AUTO_FREE char *old = path_join(parent, path_last_name(move->host));
    if (entry && view_shows_host(view, above) && !streq(old, move->inside))
        put_copy(placed, &(struct view_entry){VIEW_MASK, above, "", entry->is_directory}, old);
}

static bool is_directory_on_host(const struct view_inputs *inputs, const char *path) {
    struct stat status;
    return inputs->host->ask->lstat(path, &status) < 0 || S_ISDIR(status.st_mode);
}

int placement_apply(const struct view *view, const struct view_inputs *inputs, struct view *placed,
                    struct error *error) {
    FOR_EACH(entry, view) {
        AUTO_FREE char *inside = view_inside(view, entry->path);
        put_copy(placed, entry, inside);
    }
    FOR_EACH(move, &view->moves)
        if (!move->is_second)
            cover_old_place(view, placed, move);
    FOR_EACH(move, &view->moves) {
        const struct view_entry *entry = move->is_second ? NULL : view_find(view, move->host);
        if (streq(move->inside, "/") || (entry && entry->kind == VIEW_LINK))
            continue;
        TRY(clear_target(view, placed, move, error));
        TRY(check_mount_point(placed, inputs, move,
                              entry ? entry->is_directory : is_directory_on_host(inputs, move->host), error));
    }
    view_sort(placed);
    /* These come last, when all the masks that they take along are on. */
    FOR_EACH(move, &view->moves) {
        AUTO_FREE char *first = view_inside(view, move->host);
        if (move->is_second)
            put_copy(placed,
                     &(struct view_entry){VIEW_RO_PINNED, move->host, first,
                                          is_directory_on_host(inputs, move->host)},
                     move->inside);
    }
    return 0;
}
