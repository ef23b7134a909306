#include "plan/view.h"

#include <unistd.h>

#include "plan/accounts.h"
#include "plan/expose.h"
#include "plan/masks.h"
#include "plan/names.h"
#include "plan/writable.h"

bool view_is_kernels(const char *path) {
    return path_below(path, "/proc") || path_below(path, "/sys") || path_below(path, "/dev");
}

struct view_entry *view_find(const struct view *view, const char *path) {
    FOR_EACH(entry, view)
        if (streq(entry->path, path))
            return entry;
    return NULL;
}

struct view_entry *view_cover(const struct view *view, const char *path) {
    struct view_entry *deepest = NULL;
    FOR_EACH(entry, view)
        if (entry->kind <= VIEW_MASK && path_below(path, entry->path) &&
            (!deepest || strlen(entry->path) > strlen(deepest->path)))
            deepest = entry;
    return deepest;
}

const struct view_entry *view_private_home(const struct view *view) {
    FOR_EACH(entry, view)
        if (entry->kind == VIEW_PRIVATE && streq(entry->text, "home"))
            return entry;
    return NULL;
}

bool view_shows_host(const struct view *view, const char *path) {
    const struct view_entry *cover = view_cover(view, path);
    return cover && cover->kind < VIEW_PRIVATE;
}

static void entry_free(struct view_entry *entry) {
    free(entry->path);
    free(entry->text);
}

void view_drop(struct view *view, struct view_entry *entry) {
    entry_free(entry);
    *entry = view->items[--view->count];
}

struct view_entry *view_put(struct view *view, enum view_kind kind, const char *path, bool is_directory,
                            const char *text) {
    struct view_entry made = {kind, strdup(path), strdup(text), is_directory};
    struct view_entry *entry = made.path && made.text ? view_find(view, path) : NULL;
    if (entry)
        entry_free(entry);
    else if (!made.path || !made.text || !(entry = LIST_ADD(view))) {
        entry_free(&made);
        return NULL;
    }
    *entry = made;
    return entry;
}

int view_put_links(struct view *view, const struct host_facts *host, const struct strings *links) {
    FOR_EACH(link, links) {
        AUTO_FREE char *target = NULL;
        if (view_find(view, *link) || path_below(*link, "/proc") || path_below(*link, "/dev") ||
            host->ask->read_link(NULL, *link, &target) < 0)
            continue;
        if (!view_put(view, VIEW_LINK, *link, false, target))
            return -ENOMEM;
    }
    return 0;
}

int view_resolve(const struct host_facts *host, const char *pattern, const char *home,
                 struct resolved *resolved) {
    AUTO_FREE char *path = place_expand(pattern, home);
    /* Most of a table is absent, which one call can tell. */
    int found = path ? host->ask->access(path, F_OK) : last_error();
    if (found < 0)
        return found == -ENOMEM || found == -EACCES ? found : -ENOENT;
    return host_resolve(host, path, resolved);
}

int view_resolve_given(const struct view_inputs *inputs, const char *flag, const char *given,
                       struct resolved *resolved, struct error *error) {
    AUTO_FREE char *path = *given == '~' ? place_expand(given, inputs->places->home) : strdup(given);
    CHECK(path ? host_resolve(inputs->host, path, resolved) : -ENOMEM, error, "%s '%s'", flag, given);
    return layout_check(inputs->layout, flag, given, resolved, error);
}

bool view_may_show_for(const struct view_inputs *inputs, uid_t chooser, const char *path) {
    if (!identity_is_shifted(inputs->identity) || chooser == 0)
        return true;
    AUTO_FREE char *above = strdup(path);
    for (struct stat status; above && path_to_parent(above);)
        if (inputs->host->ask->lstat(above, &status) < 0 ||
            (status.st_uid != chooser && !(status.st_mode & S_IXOTH)))
            return false;
    return above;
}

bool view_may_follow(const struct view_inputs *inputs, const struct resolved *place) {
    if (!identity_is_shifted(inputs->identity))
        return true;
    FOR_EACH(link, &place->links) {
        struct stat status;
        if (inputs->host->ask->lstat(*link, &status) < 0 || !S_ISLNK(status.st_mode) ||
            !view_may_show_for(inputs, status.st_uid, place->path))
            return false;
    }
    return true;
}

bool view_is_shared(const struct view_entry *entry) {
    return entry->kind == VIEW_PRIVATE && (streq(entry->text, "tmp") || after_prefix(entry->text, "home"));
}

static int compare_entries(const void *a, const void *b) {
    return path_compare(((const struct view_entry *)a)->path, ((const struct view_entry *)b)->path);
}

/* Nothing is ever made inside what the host provides, where it exists already. */
static void drop_covered(struct view *view) {
    for (size_t i = view->count; i--;)
        if (view->items[i].kind >= VIEW_PLAIN && view_shows_host(view, view->items[i].path))
            view_drop(view, &view->items[i]);
}

int view_plan(struct view *view, const struct view_inputs *inputs, struct error *error) {
    TRY(expose_all(view, inputs, error));
    CHECK(writable_plan(view, inputs), error, "cannot plan the sandbox's files");
    TRY(masks_apply(view, inputs, error));
    CHECK(accounts_show(view, inputs) ?: names_show(view, inputs), error, "cannot plan the sandbox's /etc");
    drop_covered(view);
    qsort(view->items, view->count, sizeof *view->items, compare_entries);
    return 0;
}

void view_free(struct view *view) {
    FOR_EACH(entry, view)
        entry_free(entry);
    free(view->items);
    strings_free(&view->masked);
    strings_free(&view->unmasked);
    strings_free(&view->own);
    *view = (struct view){0};
}
