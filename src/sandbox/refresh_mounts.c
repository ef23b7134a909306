/* A mount stays with the inode that it was made on. So the jail misses a file that the host has saved by
 * rename if that is mounted by itself, and has no mask for a secret that has appeared since. */
#include "base/text.h"
#include "host/wildcards.h"
#include "plan/placement.h"
#include "policy/tables.h"
#include "sandbox/sandbox.h"

static bool has_mask(const struct sandbox *sandbox, const char *path) {
    AUTO_FREE char *inside = view_inside(&sandbox->view, path);
    AUTO_CLOSE int place = open_beneath(sandbox->jail.root, inside + 1, O_PATH | O_NOFOLLOW);
    struct statx status;
    return place >= 0 && statx(place, "", AT_EMPTY_PATH, 0, &status) == 0 &&
           status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static uint64_t add_number(uint64_t print, uint64_t number) {
    return hash_bytes(print, (const char *)&number, sizeof number);
}

/* 0 if the host has nothing there. */
static uint64_t take_print(const struct sandbox *sandbox, const struct mount_source *source) {
    struct stat status;
    if (lstat(source->path, &status) < 0)
        return 0;
    bool is_masked = source->is_secret && has_mask(sandbox, source->path);
    uint64_t print = add_number(HASH_START, is_masked ? status.st_mode & S_IFMT : status.st_ino);
    if (S_ISREG(status.st_mode) && (source->shows_text || (source->is_secret && !is_masked)))
        print = add_number(print, status_time(status.st_ctim));
    /* A mask holds the directories above it in the overlay's cache. */
    AUTO_FREE char *above = xstrdup(source->path);
    while (is_masked && path_to_parent(above) && lstat(above, &status) == 0)
        print = add_number(print, status.st_ino);
    return print | 1;
}

static void add_source(struct sandbox *sandbox, const char *path, bool is_secret) {
    const struct view_entry *entry = view_find(&sandbox->view, path);
    struct mount_source *source = LIST_ADD(&sandbox->refresher.sources);
    *source = (struct mount_source){xstrdup(path), 0, is_secret,
                                    entry && entry->kind >= VIEW_MASK && entry->text && *entry->text};
    source->print = take_print(sandbox, source);
}

void refresh_note_sources(struct sandbox *sandbox, const struct view_inputs *inputs) {
    const struct view *view = &sandbox->view;
    AUTO(strings_free) struct strings secrets = {0};
    view_expand(inputs, credential_paths, &secrets);
    const char *const *tables[] = {token_config_paths,  gitconfig_paths,  properties_paths, xml_config_paths,
                                   script_config_paths, json_login_paths, private_paths};
    FOR_TABLE(table, tables)
        view_expand(inputs, *table, &secrets);
    FOR_EACH(path, &view->masked)
        strings_add(&secrets, *path);
    FOR_EACH(path, &secrets) {
        AUTO_FREE char *above = xstrdup(*path);
        if (path_to_parent(above) && view_shows_host(view, above) && !strings_contain(&view->unmasked, *path))
            add_source(sandbox, *path, true);
    }
    FOR_EACH(entry, view)
        if (entry->kind < VIEW_ROOT ||
            ((entry->kind == VIEW_MASK || entry->kind == VIEW_PLAIN) && entry->text && *entry->text))
            add_source(sandbox, entry->path, false);
}

static bool lacks_mask(const struct view *view, const char *path) {
    AUTO(resolved_free) struct resolved place = {0};
    const char *real = path_resolve(path, &place) == 0 ? place.path : path;
    return view_shows_host(view, real) && !path_below_any(real, &view->masked) &&
           !strings_contain(&view->unmasked, real);
}

/* As in plan/masks.c. A glob that cannot be followed counts, so that the new plan says why. */
static bool has_new_match(const struct sandbox *sandbox, const char *glob, bool is_trusted) {
    AUTO(matches_free) struct matches matches = {0};
    AUTO_FREE char *spelled = place_in_home(glob, sandbox->in.places->home);
    AUTO_FREE char *here = *spelled == '/' ? NULL : getcwd(NULL, 0);
    AUTO_FREE char *pattern = here ? path_join(here, spelled) : TAKE(spelled);
    struct stat status;
    bool is_new = (is_trusted ? wildcards_expand_trusted : wildcards_expand)(pattern, &matches) < 0;
    FOR_EACH(path, &matches.closed)
        if (lstat(*path, &status) == 0 && status.st_uid == geteuid())
            strings_add(&matches.paths, *path);
    FOR_EACH(path, &matches.paths)
        is_new = is_new || lacks_mask(&sandbox->view, *path);
    return is_new;
}

const char *refresh_find_outdated(const struct sandbox *sandbox, bool *is_exposed) {
    const char *found = refresh_find_uncovered(sandbox);
    *is_exposed = true;
    if (found)
        return found;
    FOR_EACH(glob, &sandbox->in.policy->mask) {
        AUTO(strings_free) struct strings patterns = {0};
        strings_add(&patterns, *glob);
        view_globs_on_host(&sandbox->view, *glob, &patterns);
        /* An image never changes. */
        FOR_EACH(pattern, &patterns)
            if (has_wildcard(*glob) && !path_below_any(*pattern, &sandbox->view.own) &&
                has_new_match(sandbox, *pattern, false))
                return *glob;
    }
    /* The prefixes of private_paths. */
    FOR_EACH(source, &sandbox->refresher.sources)
        if (source->is_secret && strchr(path_last_name(source->path), '*') &&
            !strings_contain(&sandbox->view.masked, source->path) &&
            has_new_match(sandbox, source->path, !root_of(&sandbox->roots, source->path)))
            return source->path;
    *is_exposed = false;
    FOR_EACH(source, &sandbox->refresher.sources) {
        uint64_t print = take_print(sandbox, source);
        if (print == source->print)
            continue;
        const struct view_entry *cover = view_cover(&sandbox->view, source->path);
        /* A copy is never given a secret. */
        bool is_copied = cover && cover->root && cover->root->mode == WORKSPACE_COPY;
        found = source->path;
        if ((*is_exposed = source->is_secret && print && !is_copied && !has_mask(sandbox, source->path)))
            break;
    }
    return found;
}
