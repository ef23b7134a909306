#include "plan/masks.h"

#include <unistd.h>

#include "base/scratch_base.h"
#include "base/text.h"
#include "image/image.h"
#include "plan/config_files.h"
#include "plan/expose.h"
#include "plan/git_signing.h"
#include "plan/hard_links.h"
#include "plan/placement.h"
#include "policy/merge.h"
#include "policy/tables.h"

/* Each is a mount, which every run pays for. */
#define MAX_PREFIX_MATCHES 1000

struct masker {
    struct view *view;
    const struct view_inputs *inputs;
    struct error *error;
    struct strings *used; /* the --unmask paths that met a mask */
    const struct config_files *configuration;
    struct secret_links *linked;
};

/* Whether `path` lies in a root that is no overlay. */
static bool is_in_plain_root(const struct masker *masker, const char *path, bool only_direct) {
    FOR_EACH(root, masker->inputs->roots)
        if (root_holds(root, path) && view_shows_host(masker->view, path))
            return root->mode == WORKSPACE_DIRECT || (!only_direct && root->mode == WORKSPACE_COPY);
    return false;
}

/* Off an overlay, renaming a directory above a mask would take the masked file to a name that has none. */
static void put_mask(struct masker *masker, const struct resolved *place, const char *text) {
    if (!S_ISSOCK(place->mode) && is_in_plain_root(masker, place->path, false))
        expose_pin_parents(masker->view, place->path);
    FOR_EACH(link, &place->links)
        if (root_of(masker->inputs->roots, *link))
            strings_add(&masker->view->mask_links, *link);
    view_put(masker->view, VIEW_MASK, place->path, S_ISDIR(place->mode), text);
}

/* An image and an empty workspace lie in specjail's own directories, and are shown all the same. */
static bool is_stored(const struct masker *masker, const char *path) {
    const struct view_inputs *inputs = masker->inputs;
    return (inputs->image && path_below(path, inputs->image->root)) ||
           (inputs->layout->is_empty && path_below(path, inputs->layout->roots.items[0]));
}

/* Hides one path. With `in_home` a dummy stands in the private home too, where there is nothing to hide. */
static int hide(struct masker *masker, const struct resolved *place, bool in_home) {
    struct view *view = masker->view;
    bool is_in_store = is_stored(masker, place->path);
    if (is_in_store ? !view_shows_host(view, place->path) : path_below_any(place->path, &view->masked))
        return 0;
    strings_add(&view->masked, place->path);
    if (!place->mode)
        return 0;
    bool was_shown = false;
    for (size_t i = view->count; i--;) {
        struct view_entry *entry = &view->items[i];
        if (!path_below(entry->path, place->path) || (!is_in_store && is_stored(masker, entry->path)))
            continue;
        if (entry->kind == VIEW_ROOT || (entry->kind == VIEW_PRIVATE && !entry->optional))
            return refuse(masker->error, "%s is masked, so the sandbox cannot use %s", place->path,
                          entry->path);
        was_shown = true;
        view_drop(view, entry);
    }
    if (view_shows_host(view, place->path))
        put_mask(masker, place, "");
    else if (was_shown || (in_home && path_below(place->path, masker->inputs->places->real_home)))
        view_put(view, VIEW_PLAIN, place->path, S_ISDIR(place->mode), "");
    return 0;
}

/* For a secret that lies behind a directory which we cannot enter. If that is the user's own, one command
 * could close it and the next one open it again, so all of it is hidden. */
static int hide_closed(struct masker *masker, const struct resolved *closed) {
    const struct host_facts *host = masker->inputs->host;
    struct stat status;
    if (host->ask->lstat(closed->path, &status) < 0 || status.st_uid != host->uid ||
        !view_shows_host(masker->view, closed->path))
        return 0;
    return hide(masker, closed, false);
}

static int resolve_listed(const struct view_inputs *inputs, const char *path, struct resolved *place) {
    int found = view_access(inputs, path);
    if (found == 0)
        return view_resolve(inputs, path, place);
    return found == -EACCES && view_resolve(inputs, path, place) == -EACCES ? -EACCES : -ENOENT;
}

/* One that is absent counts too, or a command could plant the policy and state of later runs there. Anyone
 * can plant a link at a scratch base's name in /tmp. We never follow one, so there is nothing behind it. */
static int hide_own_path(struct masker *masker, const char *path, bool is_in_tmp) {
    AUTO(resolved_free) struct resolved place = {0};
    int found = view_resolve(masker->inputs, path, &place);
    if (found == -EACCES)
        return hide_closed(masker, &place);
    if (found < 0 || (is_in_tmp && !after_prefix(path_last_name(place.path), SCRATCH_BASE_NAME)))
        return 0;
    if (!place.mode && is_in_plain_root(masker, place.path, true))
        return refuse(masker->error,
                      "direct mode cannot mask specjail's own %s while it is absent; create it", place.path);
    strings_add(&masker->view->own, place.path);
    return hide(masker, &place, false);
}

static int hide_own(struct masker *masker) {
    AUTO(strings_free) struct strings paths = {0};
    struct scratch_bases bases = scratch_bases(masker->inputs->host->uid);
    FOR_EACH(path, masker->inputs->own)
        strings_add(&paths, *path);
    view_expand(masker->inputs, own_paths, &paths);
    FOR_EACH(path, &paths)
        TRY(hide_own_path(masker, *path, false));
    FOR_TABLE(path, bases.paths)
        TRY(hide_own_path(masker, *path, true));
    return 0;
}

/* Notes each --unmask that concerns `path`. Returns true if one names it exactly. */
static bool is_lifted(struct masker *masker, const char *path) {
    FOR_EACH(lifted, &masker->view->unmasked)
        if (path_below(*lifted, path))
            strings_add(masker->used, *lifted);
    return strings_contain(&masker->view->unmasked, path);
}

static void note_hard_links(struct masker *masker, const char *path) {
    if (!strings_contain(&masker->view->unmasked, path))
        secret_links_note(masker->linked, masker->inputs, path);
}

static int hide_hard_links(struct masker *masker) {
    TRY(secret_links_search(masker->linked, masker->inputs, &masker->view->masked, masker->error));
    FOR_EACH(path, &masker->linked->found)
        TRY(is_lifted(masker, *path) ? 0 : hide(masker, &(struct resolved){*path, .mode = S_IFREG}, false));
    FOR_EACH(path, &masker->linked->closed)
        TRY(is_lifted(masker, *path) ? 0 : hide_closed(masker, &(struct resolved){*path, .mode = S_IFDIR}));
    return 0;
}

/* People keep ~/.ssh/id_ed25519, or ~/.ssh/keys, as a link into a dotfiles repository. */
static int hide_link_targets(struct masker *masker, const char *directory) {
    const struct host_facts *host = masker->inputs->host;
    AUTO(strings_free) struct strings names = {0};
    host->ask->list(directory, &names);
    FOR_EACH(name, &names) {
        AUTO(resolved_free) struct resolved target = {0};
        AUTO_FREE char *path = path_join(directory, *name);
        AUTO_FREE char *link = NULL;
        int found = host->ask->read_link(NULL, path, &link) < 0 ? -ENOENT
                                                                : view_resolve(masker->inputs, path, &target);
        if (!link)
            note_hard_links(masker, path);
        if (found == -EACCES)
            TRY(hide_closed(masker, &target));
        bool is_in_root = found == 0 && S_ISDIR(target.mode) && root_of(masker->inputs->roots, target.path) &&
                          !strings_contain(&masker->inputs->layout->roots, target.path);
        if (found < 0 || !(S_ISREG(target.mode) || is_in_root))
            continue;
        /* ~/.docker links to its plug-ins in /usr, which are programs and no secret. */
        if (path_below(target.path, "/usr") || is_lifted(masker, target.path))
            continue;
        note_hard_links(masker, target.path);
        TRY(hide(masker, &target, false));
    }
    return 0;
}

static int hide_credential(struct masker *masker, const char *path) {
    AUTO(resolved_free) struct resolved place = {0};
    int found = resolve_listed(masker->inputs, path, &place);
    if (found == -ENOENT)
        return 0;
    if (found == -EACCES)
        return hide_closed(masker, &place);
    CHECK(found, masker->error, "cannot mask %s", path);
    if (is_lifted(masker, place.path) || (!S_ISDIR(place.mode) && !S_ISREG(place.mode)))
        return 0;
    TRY(hide(masker, &place, true));
    view_put_links(masker->view, masker->inputs->host, &place.links);
    if (S_ISREG(place.mode))
        note_hard_links(masker, place.path);
    return S_ISDIR(place.mode) ? hide_link_targets(masker, place.path) : 0;
}

/* `pattern` ends in "*". All of the directory is hidden if it has too many matches, or cannot be listed. */
static int hide_by_prefix(struct masker *masker, const char *pattern) {
    AUTO(resolved_free) struct resolved directory = {0};
    AUTO(strings_free) struct strings names = {0}, paths = {0};
    AUTO_FREE char *above = xstrdup(pattern);
    const char *prefix = path_last_name(pattern);
    path_to_parent(above);
    int found = resolve_listed(masker->inputs, above, &directory);
    if (found == -EACCES)
        return hide_closed(masker, &directory);
    if (found < 0 || !S_ISDIR(directory.mode) || !view_shows_host(masker->view, directory.path))
        return 0;
    int listed = masker->inputs->host->ask->list(directory.path, &names);
    FOR_EACH(name, &names)
        if (strncmp(*name, prefix, strlen(prefix) - 1) == 0)
            strings_take(&paths, path_join(directory.path, *name));
    if (listed < 0 || paths.count > MAX_PREFIX_MATCHES)
        return is_lifted(masker, directory.path) ? 0 : hide(masker, &directory, true);
    FOR_EACH(path, &paths)
        TRY(hide_credential(masker, *path));
    return 0;
}

static int hide_table(struct masker *masker, const char *const *table) {
    const struct view_inputs *inputs = masker->inputs;
    AUTO(strings_free) struct strings paths = {0};
    uid_t owner = inputs->roots->items[0].status.st_uid;
    AUTO_FREE char *owners = owner == inputs->host->uid ? NULL : inputs->host->ask->home_of(owner);
    /* $HOME may point away from the account's own home, and root may be working in somebody else's. */
    const char *other_homes[] = {inputs->places->account_home, owners};
    view_expand(inputs, table, &paths);
    FOR_TABLE(home, other_homes)
        for (const char *const *pattern = table; *home && *pattern; pattern++)
            if (**pattern == '~' && !streq(*home, inputs->places->home))
                strings_take(&paths, place_in_home(*pattern, *home));
    FOR_EACH(path, &paths)
        TRY(table == private_paths && strchr(path_last_name(*path), '*') ? hide_by_prefix(masker, *path)
                                                                         : hide_credential(masker, *path));
    return 0;
}

/* The statement that asks for a mask, if only an untrusted file does. */
static const struct statement *find_untrusted(const struct policy_sources *sources, const char *given) {
    const struct statement *found = NULL;
    FOR_EACH(statement, &sources->statements) {
        if (statement->fate != STATEMENT_IN_FORCE || !streq(statement->setting->key, "filesystem.mask"))
            continue;
        AUTO_FREE char *value = statement_value(statement, sources);
        if (streq(value, given) && (!statement->file || statement->file->is_trusted))
            return NULL;
        found = streq(value, given) ? statement : found;
    }
    return found;
}

static bool covers_settings(const struct config_files *configuration, const char *path) {
    bool covers = false;
    FOR_EACH(named, &configuration->named)
        covers |= path_below(*named, path) || path_below(path, *named);
    FOR_EACH(file, configuration) {
        covers |= path_below(file->place.path, path) != NULL;
        FOR_EACH(link, &file->place.links)
            covers |= path_below(*link, path) != NULL;
    }
    return covers;
}

/* The rest of this judgement is in gate/untrusted.c, which cannot know what the settings name. */
static int check_trust(const struct masker *masker, const char *given, const char *path) {
    const struct policy_sources *sources = &masker->inputs->policy->sources;
    AUTO(buffer_free) struct buffer workspace = {0};
    const struct statement *statement = find_untrusted(sources, given);
    if (!statement || path_below_any(path, &masker->view->masked) ||
        !covers_settings(masker->configuration, path))
        return 0;
    text_add_shell_word(&workspace, sources->workspace);
    return refuse(
        masker->error,
        "%s: filesystem.mask '%.100s' could turn off your hooks or other settings of your tools. The file is "
        "not trusted: read it and run `specjail policy trust -w %s`, or leave it out with "
        "--no-workspace-policy",
        statement_origin(statement).text, statement->text, buffer_text(&workspace));
}

/* A new string: an absolute path or glob as a command's lookup would end. NULL if nothing has moved. */
static char *resolve_inside(const struct masker *masker, const char *path) {
    const struct view_inputs *inputs = masker->inputs;
    AUTO(resolved_free) struct resolved inside = {0};
    if (!masker->view->moves.count || *path != '/' ||
        placement_resolve(inputs->image, inputs->host->ask->read_link, path, &inside) < 0)
        return NULL;
    return TAKE(inside.path);
}

static int hide_named(struct masker *masker, const char *given, const char *path) {
    AUTO(resolved_free) struct resolved place = {0};
    /* A link of the image leads to the image's files, not to the host's. */
    AUTO_FREE char *inside = is_stored(masker, path) ? view_inside(masker->view, path) : NULL;
    AUTO_FREE char *resolved = inside ? resolve_inside(masker, inside) : NULL;
    AUTO_FREE char *followed = resolved ? view_on_host(masker->view, resolved) : NULL;
    path = followed ?: path;
    CHECK(view_resolve(masker->inputs, path, &place), masker->error, "--mask '%s'", given);
    if (path_below(place.path, "/proc") || path_below(place.path, "/sys") || streq(place.path, "/dev"))
        return refuse(masker->error, "--mask '%s': the sandbox has its own /proc, /sys and /dev", given);
    return is_lifted(masker, place.path) ? 0 : check_trust(masker, given, place.path) ?: hide(masker, &place, true);
}

static int hide_matches(struct masker *masker, const char *given, const char *glob) {
    const struct host_facts *host = masker->inputs->host;
    AUTO(matches_free) struct matches matches = {0};
    AUTO_FREE char *spelled = place_in_home(glob, masker->inputs->places->home);
    AUTO_FREE char *here = *spelled == '/' ? NULL : host->ask->current_directory();
    AUTO_FREE char *pattern = here ? path_join(here, spelled) : TAKE(spelled);
    int result = host->ask->expand(pattern, &matches);
    if (result == -E2BIG)
        return refuse(masker->error, "--mask '%s' matches more than %d paths; mask their directories", given,
                      WILDCARDS_MAX_MATCHES);
    if (result == -ECANCELED)
        return refuse(masker->error, "--mask '%s': the wildcards helper failed", given);
    CHECK(result, masker->error, "--mask '%s'", given);
    FOR_EACH(path, &matches.paths)
        TRY(hide_named(masker, given, *path));
    FOR_EACH(path, &matches.closed) {
        AUTO(resolved_free) struct resolved place = {0};
        if (view_resolve(masker->inputs, *path, &place) == 0)
            TRY(hide_closed(masker, &place));
    }
    return 0;
}

static int hide_pattern(struct masker *masker, const char *given, const char *pattern) {
    if (has_wildcard(given))
        TRY(hide_matches(masker, given, pattern));
    /* Brackets may be part of the name of a file that does not exist yet. */
    return strpbrk(given, "*?") ? 0 : hide_named(masker, given, pattern);
}

static int hide_asked(struct masker *masker) {
    FOR_EACH(rule, &masker->inputs->policy->network.credentials)
        if (rule->source == SECRET_FROM_FILE)
            TRY(hide_named(masker, rule->detail, rule->detail));
    FOR_EACH(path, &masker->inputs->policy->network.credentials.login_paths)
        TRY(hide_credential(masker, *path) ?: hide_named(masker, *path, *path));
    /* A mask may name a file as the host does, or as a command does. */
    FOR_EACH(given, &masker->inputs->policy->mask) {
        const struct layout *layout = masker->inputs->layout;
        AUTO_FREE char *inside =
            layout->is_empty && !strchr("/~", **given) ? path_join(layout->workspace_at, *given) : NULL;
        AUTO_FREE char *resolved = resolve_inside(masker, inside ?: *given);
        AUTO_FREE char *moved = resolved ? view_on_host(masker->view, resolved) : NULL;
        AUTO(strings_free) struct strings patterns = {0};
        strings_add(&patterns, *given);
        view_globs_on_host(masker->view, resolved ?: "", &patterns);
        if (moved && !strings_contain(&patterns, moved))
            strings_add(&patterns, moved);
        FOR_EACH(pattern, &patterns)
            TRY(hide_pattern(masker, *given, *pattern));
    }
    return 0;
}

/* Elsewhere the file is no mount, but a placeholder file that can be edited. */
static int hide_project_secrets(struct masker *masker) {
    struct view *view = masker->view;
    FOR_EACH(file, masker->inputs->secrets ?: &(const struct placeholder_files){0}) {
        AUTO(resolved_free) struct resolved place = {0};
        bool is_mask =
            file->is_closed ||
            (file->values.count && (masker->inputs->masks_secrets || masker->inputs->layout->is_empty ||
                                    is_in_plain_root(masker, file->path, true)));
        if (is_lifted(masker, file->path) || !is_mask || path_below_any(file->path, &view->masked) ||
            !view_shows_host(view, file->path))
            continue;
        CHECK(view_resolve(masker->inputs, file->path, &place), masker->error, "cannot mask %s", file->path);
        strings_add(&view->redacted, place.path);
        /* The file tools' view has a root for a single file of --write. */
        if (masker->inputs->masks_secrets && S_ISREG(place.mode) && view_find(view, place.path))
            view_drop(view, view_find(view, place.path));
        TRY(hide(masker, &place, false));
        if (!file->is_closed && place.mode)
            put_mask(masker, &place, buffer_text(&file->shown));
    }
    return 0;
}

/* A read-only mount does not stop connect(). Overlays do, and so does Landlock from ABI 9. */
static int hide_sockets(struct masker *masker) {
    FOR_EACH(path, &masker->inputs->host->sockets) {
        AUTO(resolved_free) struct resolved place = {0};
        const struct view_entry *cover = view_cover(masker->view, *path);
        if (cover && (cover->kind == VIEW_RO_BIND || is_in_plain_root(masker, *path, true)) &&
            view_resolve(masker->inputs, *path, &place) == 0 && S_ISSOCK(place.mode))
            TRY(hide(masker, &place, false));
    }
    return 0;
}

static int hide_in_configuration(struct masker *masker, struct config_file *file) {
    if (file->is_closed)
        return hide_closed(masker, &file->place);
    if (is_lifted(masker, file->place.path) || path_below_any(file->place.path, &masker->view->masked))
        return 0;
    int need = config_file_show(masker->view, file, masker->error);
    if (need == CONFIG_NEEDS_COVER) {
        strings_add(&masker->view->masked, file->place.path);
        put_mask(masker, &file->place, buffer_text(&file->harmless));
    }
    return need == CONFIG_NEEDS_HIDING ? hide(masker, &file->place, false) : MIN(need, 0);
}

/* What is unmasked is shown before the masks go on, so that those inside it still apply. */
static int expose_unmasked(struct masker *masker, bool masks_are_on) {
    FOR_EACH(given, &masker->inputs->policy->unmask) {
        AUTO(resolved_free) struct resolved place = {0};
        TRY(view_resolve_given(masker->inputs, "--unmask", *given, &place, masker->error));
        if (path_below_any(place.path, &masker->view->own))
            return refuse(masker->error, "--unmask '%s': specjail's own directories stay masked", *given);
        /* Whether a project's file is searched depends on where the command starts. */
        if (masks_are_on && !strings_contain(masker->used, place.path) &&
            !(secret_file_named(place.path) && path_below_any(place.path, &masker->inputs->layout->roots)))
            return refuse(masker->error, "--unmask '%s': that is not masked; --read shows other paths",
                          *given);
        if (!masks_are_on)
            strings_add(&masker->view->unmasked, place.path);
        CHECK(expose_read_only(masker->view, masker->inputs, &place), masker->error, "--unmask '%s'", *given);
    }
    return 0;
}

int masks_apply(struct view *view, const struct view_inputs *inputs, struct error *error) {
    AUTO(strings_free) struct strings used = {0};
    AUTO(secret_links_free) struct secret_links linked = {0};
    struct masker masker = {view, inputs, error, &used, .linked = &linked};
    TRY(expose_unmasked(&masker, false));
    AUTO(config_files_free) struct config_files configuration = {0};
    TRY(config_files_find(view, inputs, &configuration, error));
    masker.configuration = &configuration;
    TRY(hide_own(&masker));
    TRY(hide_table(&masker, credential_paths));
    TRY(hide_table(&masker, private_paths));
    FOR_EACH(file, &configuration)
        if (file->differs)
            note_hard_links(&masker, file->place.path);
    TRY(hide_asked(&masker));
    TRY(hide_hard_links(&masker));
    TRY(hide_project_secrets(&masker));
    FOR_EACH(file, &configuration)
        TRY(hide_in_configuration(&masker, file));
    /* Again, for a file inside a directory that is now masked. */
    TRY(expose_unmasked(&masker, true));
    git_signing_plan(view, inputs, &configuration);
    return hide_sockets(&masker);
}
