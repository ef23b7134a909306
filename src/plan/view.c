#include "plan/view.h"

#include "plan/agent_view.h"
#include "plan/etc.h"
#include "plan/expose.h"
#include "plan/login_copies.h"
#include "plan/masks.h"
#include "plan/placement.h"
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

bool view_shows_host(const struct view *view, const char *path) {
    const struct view_entry *cover = view_cover(view, path);
    return cover && cover->kind < VIEW_PRIVATE;
}

bool view_leads_to_entry(const struct view *view, const char *path) {
    FOR_EACH(entry, view)
        if (path_below(entry->path, path))
            return true;
    return false;
}

void view_code(struct codec *codec, struct view *view) {
    static const struct root some_root;
    CODE_EACH(codec, entry, view) {
        CODE(codec, entry->kind);
        code_text(codec, &entry->path);
        code_text(codec, &entry->text);
        CODE(codec, entry->is_directory);
        if (code_number(codec, entry->root != NULL, 1) && codec->in)
            entry->root = &some_root;
    }
    code_strings(codec, &view->masked);
}

static void entry_free(struct view_entry *entry) {
    free(entry->path);
    free(entry->text);
    free(entry->source);
}

void view_drop(struct view *view, struct view_entry *entry) {
    entry_free(entry);
    *entry = view->items[--view->count];
}

struct view_entry *view_put(struct view *view, enum view_kind kind, const char *path, bool is_directory,
                            const char *text) {
    struct view_entry made = {kind, xstrdup(path), xstrdup(text), is_directory};
    struct view_entry *entry = view_find(view, path) ?: LIST_ADD(view);
    entry_free(entry);
    *entry = made;
    return entry;
}

void view_put_links(struct view *view, const struct host_facts *host, const struct strings *links) {
    FOR_EACH(link, links) {
        AUTO_FREE char *target = NULL;
        if (!view_find(view, *link) && !path_below(*link, "/proc") && !path_below(*link, "/dev") &&
            host->ask->read_link(NULL, *link, &target) >= 0)
            view_put(view, VIEW_LINK, *link, false, target);
    }
}

void view_expand(const struct view_inputs *inputs, const char *const *table, struct strings *paths) {
    static const struct {
        const char *usual, *moved;
    } bases[] = {{"~/.cache/", "$XDG_CACHE_HOME"},
                 {"~/.config/", "$XDG_CONFIG_HOME"},
                 {"~/.local/share/", "$XDG_DATA_HOME"},
                 {"~/.local/state/", "$XDG_STATE_HOME"}};
    for (char *const *environment = inputs->host->environment; *table; table++) {
        char *path = place_expand_in(environment, *table, inputs->places->real_home);
        if (path)
            strings_take(paths, path);
        FOR_TABLE(base, bases) {
            const char *rest = after_prefix(*table, base->usual);
            AUTO_FREE char *moved = rest ? place_expand_in(environment, base->moved, "/") : NULL;
            if (moved)
                strings_take(paths, path_join(moved, rest));
        }
    }
}

/* A directory may ignore case. */
static bool has_name(const struct strings *names, const char *name, size_t length) {
    FOR_EACH(known, names)
        if (strncasecmp(*known, name, length) == 0 && !(*known)[length])
            return true;
    return false;
}

int view_access(const struct view_inputs *inputs, const char *path) {
    FOR_TABLE(home, inputs->homes) {
        const char *rest = home->path ? after_prefix(path, home->path) : NULL;
        size_t length = rest && *rest++ == '/' ? strcspn(rest, "/") : 0;
        if (strspn(rest ?: "", ".") < length && !has_name(&home->names, rest, length))
            return -ENOENT;
    }
    return inputs->host->ask->access(path, F_OK);
}

int view_resolve(const struct view_inputs *inputs, const char *path, struct resolved *resolved) {
    AUTO_FREE char *full = place_in_home(path, inputs->places->home);
    return host_resolve(inputs->host, inputs->places->real_home, full, resolved);
}

int view_resolve_given(const struct view_inputs *inputs, const char *flag, const char *given,
                       struct resolved *resolved, struct error *error) {
    CHECK(view_resolve(inputs, given, resolved), error, "%s '%s'", flag, given);
    return layout_check(inputs->layout, flag, given, resolved, error);
}

bool view_may_show_for(const struct view_inputs *inputs, uid_t chooser, const char *path) {
    if (!identity_is_shifted(inputs->identity) || chooser == 0)
        return true;
    AUTO_FREE char *above = xstrdup(path);
    for (struct stat status; path_to_parent(above);)
        if (inputs->host->ask->lstat(above, &status) < 0 ||
            (status.st_uid != chooser && !(status.st_mode & S_IXOTH)))
            return false;
    return true;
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

void view_sort(struct view *view) {
    LIST_SORT(view, compare_entries);
}

static int plan(struct view *view, const struct view_inputs *inputs, struct error *error) {
    TRY(expose_all(view, inputs, error));
    if (!inputs->image)
        writable_plan(view, inputs);
    TRY(placement_begin(view, inputs, error));
    CHECK(agent_view_expose(view, inputs), error, "cannot plan the agent's files");
    TRY(masks_apply(view, inputs, error));
    writable_masks(view);
    agent_view_add_private(view, inputs);
    CHECK(inputs->image ? 0 : etc_plan(view, inputs), error, "cannot plan the sandbox's /etc");
    FOR_EACH(file, inputs->supplied ?: &(const struct view_supplies){0}) {
        const struct view_entry *copy = view_find(view, file->target);
        bool is_there = view_shows_host(view, file->target) || (copy && copy->kind == VIEW_PLAIN);
        if (file->login)
            TRY(login_copy_plan(view, inputs, file, error));
        else if (file->is_directory || (is_there && !path_below_any(file->target, &inputs->layout->roots)))
            view_put(view, VIEW_RO_BIND, file->target, file->is_directory, file->source);
    }
    /* Nothing is ever made inside what the host provides, where it exists already. */
    for (size_t i = view->count; i--;)
        if (view->items[i].kind >= VIEW_PLAIN && view_shows_host(view, view->items[i].path))
            view_drop(view, &view->items[i]);
    view_sort(view);
    return placement_finish(view, inputs, error);
}

int view_plan(struct view *view, const struct view_inputs *given, struct error *error) {
    struct view_inputs inputs = *given;
    const char *own = given->places->real_home, *account = given->places->account_home;
    AUTO_FREE char *cache = path_join(own, ".cache"), *config = path_join(own, ".config"),
                   *data = path_join(own, ".local/share");
    const char *paths[] = {own, account && !streq(account, own) ? account : NULL, cache, config, data};
    for (size_t i = 0; i < COUNT(paths); i++)
        if (paths[i] && given->host->ask->list(paths[i], &inputs.homes[i].names) == 0)
            inputs.homes[i].path = paths[i];
    int result = plan(view, &inputs, error);
    FOR_TABLE(home, inputs.homes)
        strings_free(&home->names);
    return result;
}

void view_free(struct view *view) {
    FOR_EACH(entry, view)
        entry_free(entry);
    free(view->items);
    strings_free(&view->masked);
    strings_free(&view->unmasked);
    strings_free(&view->redacted);
    strings_free(&view->own);
    strings_free(&view->mask_links);
    strings_free(&view->named);
    FOR_EACH(move, &view->moves) {
        free(move->host);
        free(move->inside);
    }
    free(view->moves.items);
    free(view->pnpm_store);
    *view = (struct view){0};
}
