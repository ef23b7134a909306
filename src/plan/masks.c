#include "plan/masks.h"

#include <stdio.h>

#include "base/scratch_base.h"
#include "plan/expose.h"
#include "policy/gitconfig.h"
#include "policy/tables.h"

#define MAX_CONFIGURATION MIB

struct masker {
    struct view *view;
    const struct view_inputs *inputs;
    struct error *error;
    struct strings used; /* the --unmask paths that met a mask */
};

static void masker_free(struct masker *masker) {
    strings_free(&masker->used);
}

static int put_dummy(struct masker *masker, enum view_kind kind, const struct resolved *place,
                     const char *text) {
    return view_put(masker->view, kind, place->path, S_ISDIR(place->mode), text)
               ? 0
               : out_of_memory(masker->error);
}

/* Whether `path` lies in a root that is no overlay. */
static bool is_in_plain_root(const struct masker *masker, const char *path, bool only_direct) {
    FOR_EACH(root, masker->inputs->roots)
        if (path_below(path, root->path) && view_shows_host(masker->view, path))
            return root->mode == WORKSPACE_DIRECT || (!only_direct && root->mode == WORKSPACE_COPY);
    return false;
}

/* Off an overlay, renaming a directory above a mask would take the masked file to a name that has none. */
static int put_mask(struct masker *masker, const struct resolved *place, const char *text) {
    if (!S_ISSOCK(place->mode) && is_in_plain_root(masker, place->path, false) &&
        expose_pin_parents(masker->view, place->path) < 0)
        return out_of_memory(masker->error);
    return put_dummy(masker, VIEW_MASK, place, text);
}

/* Hides one path. With `in_home` a dummy stands in the private home too, where there is nothing to hide. */
static int hide(struct masker *masker, const struct resolved *place, bool in_home) {
    struct view *view = masker->view;
    if (path_below_any(place->path, &view->masked))
        return 0;
    if (strings_add(&view->masked, place->path) < 0)
        return out_of_memory(masker->error);
    if (!place->mode)
        return 0;
    bool was_shown = false;
    for (size_t i = view->count; i--;) {
        struct view_entry *entry = &view->items[i];
        if (!path_below(entry->path, place->path))
            continue;
        if (entry->kind == VIEW_ROOT || (entry->kind == VIEW_PRIVATE && !entry->optional))
            return refuse(masker->error, "%s is masked, so the sandbox cannot use %s", place->path,
                          entry->path);
        was_shown = true;
        view_drop(view, entry);
    }
    if (view_shows_host(view, place->path))
        return put_mask(masker, place, "");
    if (was_shown || (in_home && path_below(place->path, masker->inputs->places->real_home)))
        return put_dummy(masker, VIEW_PLAIN, place, "");
    return 0;
}

struct way {
    const struct host_facts *host;
    char **closed;
};

/* Reads a link for path_resolve_in(), and notes the directory that denies the search. */
static int note_closed_directory(void *context, const char *path, char **target) {
    const struct way *way = context;
    int result = way->host->ask->read_link(NULL, path, target);
    if (result == -EACCES && (*way->closed = strdup(path)))
        path_to_parent(*way->closed);
    return result;
}

/* For a secret that lies behind a directory which we cannot enter. If that is the user's own, one command
 * could close it and the next one open it again, so all of it is hidden. */
static int hide_closed_way(struct masker *masker, const char *pattern, const char *home) {
    AUTO(resolved_free) struct resolved unreached = {0};
    AUTO_FREE char *path = place_expand(pattern, home);
    AUTO_FREE char *closed = NULL;
    struct stat status;
    struct way way = {masker->inputs->host, &closed};
    int result = path ? path_resolve_in(path, note_closed_directory, &way, &unreached) : -ENOMEM;
    if (result == -ENOMEM || (result == -EACCES && !closed))
        return out_of_memory(masker->error);
    if (!closed || masker->inputs->host->ask->lstat(closed, &status) < 0 ||
        status.st_uid != masker->inputs->host->uid || !view_shows_host(masker->view, closed))
        return 0;
    return hide(masker, &(struct resolved){.path = closed, .mode = status.st_mode}, false);
}

/* One that is absent counts too, or a command could plant the policy and state of later runs there. */
static int hide_own_path(struct masker *masker, const char *pattern) {
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_FREE char *path = place_expand(pattern, masker->inputs->places->real_home);
    int result = path ? host_resolve(masker->inputs->host, path, &place) : last_error();
    if (result == -EACCES)
        return hide_closed_way(masker, pattern, masker->inputs->places->real_home);
    if (result < 0)
        return result == -ENOMEM ? out_of_memory(masker->error) : 0;
    /* Anyone can plant a link at these names in /tmp. We never follow one, so there is nothing behind it. */
    if (strstr(pattern, "/tmp/" SCRATCH_BASE_NAME) &&
        !after_prefix(path_last_name(place.path), SCRATCH_BASE_NAME) &&
        !strings_contain(masker->inputs->own, pattern))
        return 0;
    if (!place.mode && is_in_plain_root(masker, place.path, true))
        return refuse(masker->error,
                      "direct mode cannot mask specjail's own %s while it is absent; create it", place.path);
    return strings_add(&masker->view->own, place.path) < 0 ? out_of_memory(masker->error)
                                                           : hide(masker, &place, false);
}

static int hide_own(struct masker *masker) {
    struct scratch_bases bases = scratch_bases(masker->inputs->host->uid);
    FOR_EACH(path, masker->inputs->own)
        TRY(hide_own_path(masker, *path));
    for (const char *const *pattern = own_paths; *pattern; pattern++)
        TRY(hide_own_path(masker, *pattern));
    /* The two names that end in the uid, which a fixed table cannot hold. */
    TRY(hide_own_path(masker, bases.paths[1]));
    return hide_own_path(masker, bases.paths[3]);
}

/* Notes each --unmask that concerns `path`. Returns true if one names it exactly. */
static bool is_lifted(struct masker *masker, const char *path) {
    FOR_EACH(lifted, &masker->view->unmasked)
        if (path_below(*lifted, path))
            strings_add(&masker->used, *lifted);
    return strings_contain(&masker->view->unmasked, path);
}

/* People keep ~/.ssh/id_ed25519 as a link into a dotfiles repository. */
static int hide_link_targets(struct masker *masker, const char *directory) {
    const struct host_facts *host = masker->inputs->host;
    AUTO(strings_free) struct strings names = {0};
    host->ask->list(directory, &names);
    FOR_EACH(name, &names) {
        AUTO(resolved_free) struct resolved target = {0};
        AUTO_FREE char *path = path_join(directory, *name);
        AUTO_FREE char *link = NULL;
        if (!path)
            return out_of_memory(masker->error);
        int found = host->ask->read_link(NULL, path, &link) < 0 ? -ENOENT : host_resolve(host, path, &target);
        if (found == -EACCES)
            TRY(hide_closed_way(masker, path, "/"));
        if (found < 0 || !S_ISREG(target.mode))
            continue;
        /* ~/.docker links to its plug-ins in /usr, which are programs and no secret. */
        if (!path_below(target.path, "/usr") && !is_lifted(masker, target.path))
            TRY(hide(masker, &target, false));
    }
    return 0;
}

static int hide_credential(struct masker *masker, const struct resolved *place) {
    if (is_lifted(masker, place->path) || (!S_ISDIR(place->mode) && !S_ISREG(place->mode)))
        return 0;
    TRY(hide(masker, place, true));
    CHECK(view_put_links(masker->view, masker->inputs->host, &place->links), masker->error, "cannot mask %s",
          place->path);
    return S_ISDIR(place->mode) ? hide_link_targets(masker, place->path) : 0;
}

static int hide_listed(struct masker *masker, const char *pattern, const char *home) {
    AUTO(resolved_free) struct resolved place = {0};
    int found = view_resolve(masker->inputs->host, pattern, home, &place);
    if (found == -ENOENT)
        return 0;
    if (found == -EACCES)
        return hide_closed_way(masker, pattern, home);
    CHECK(found, masker->error, "cannot mask %s", pattern);
    return hide_credential(masker, &place);
}

static int hide_credentials(struct masker *masker, const char *home, bool only_home) {
    for (const char *const *pattern = credential_paths; *pattern; pattern++) {
        if (only_home && **pattern != '~')
            continue;
        TRY(hide_listed(masker, *pattern, home));
        AUTO_FREE char *moved = only_home ? NULL : place_relocated(*pattern);
        if (moved)
            TRY(hide_listed(masker, moved, home));
    }
    return 0;
}

/* $HOME may point away from the account's own home, and root may be working in somebody else's. */
static int hide_other_homes(struct masker *masker) {
    const struct view_inputs *inputs = masker->inputs;
    uid_t owner = inputs->roots->items[0].status.st_uid;
    AUTO_FREE char *owners = owner == masker->inputs->host->uid ? NULL : inputs->host->ask->home_of(owner);
    const char *homes[] = {inputs->places->account_home, owners};
    FOR_TABLE(home, homes)
        if (*home && !streq(*home, inputs->places->home))
            TRY(hide_credentials(masker, *home, true));
    return 0;
}

static int hide_asked(struct masker *masker) {
    FOR_EACH(given, &masker->inputs->policy->mask) {
        AUTO(resolved_free) struct resolved place = {0};
        AUTO_FREE char *path =
            **given == '~' ? place_expand(*given, masker->inputs->places->home) : strdup(*given);
        CHECK(path ? host_resolve(masker->inputs->host, path, &place) : -ENOMEM, masker->error, "--mask '%s'",
              *given);
        if (path_below(place.path, "/proc") || path_below(place.path, "/sys") || streq(place.path, "/dev"))
            return refuse(masker->error, "--mask '%s': the sandbox has its own /proc, /sys and /dev", *given);
        if (!is_lifted(masker, place.path))
            TRY(hide(masker, &place, true));
    }
    return 0;
}

/* A read-only mount does not stop connect(). Overlays do, and so does Landlock from ABI 9. */
static int hide_sockets(struct masker *masker) {
    FOR_EACH(path, &masker->inputs->host->sockets) {
        AUTO(resolved_free) struct resolved place = {0};
        const struct view_entry *cover = view_cover(masker->view, *path);
        if (cover && (cover->kind == VIEW_RO_BIND || is_in_plain_root(masker, *path, true)) &&
            host_resolve(masker->inputs->host, *path, &place) == 0 && S_ISSOCK(place.mode))
            TRY(hide(masker, &place, false));
    }
    return 0;
}

/* Root must not read out for the sandbox what only root can read, beyond git's identity. */
static int read_configuration(const struct masker *masker, const struct resolved *place, bool is_identity,
                              struct buffer *text) {
    const struct view_inputs *inputs = masker->inputs;
    mode_t required = identity_is_shifted(inputs->identity) && !is_identity ? S_IROTH : 0;
    return view_may_follow(inputs, place)
               ? inputs->host->ask->read(place->path, required, text, MAX_CONFIGURATION)
               : -EACCES;
}

/* Shows a configuration file without its secrets. Leaves its whole text in `text`. */
static int show_redacted(struct masker *masker, const char *pattern, redactor *redact, struct buffer *text) {
    const struct view_inputs *inputs = masker->inputs;
    AUTO(resolved_free) struct resolved place = {0};
    AUTO(buffer_free) struct buffer harmless = {0};
    int found = view_resolve(masker->inputs->host, pattern, inputs->places->real_home, &place);
    if (found == -ENOMEM)
        return out_of_memory(masker->error);
    if (found == -EACCES)
        return hide_closed_way(masker, pattern, inputs->places->real_home);
    if (found < 0 || !S_ISREG(place.mode) || layout_escaping_link(inputs->layout, &place) ||
        is_lifted(masker, place.path) || path_below_any(place.path, &masker->view->masked))
        return 0;
    /* A file that is mounted by itself has nothing under it for a mask to cover: the copy takes its place. */
    struct view_entry *alone = view_find(masker->view, place.path);
    if (alone && alone->kind == VIEW_RO_BIND && redact)
        view_drop(masker->view, alone);
    bool shown = view_shows_host(masker->view, place.path);
    if (read_configuration(masker, &place, redact == redact_gitconfig, text) < 0)
        return shown ? hide(masker, &place, false) : 0;
    bool dropped = redact && redact(buffer_text(text), &harmless);
    CHECK(buffer_status(&harmless) ?: view_put_links(masker->view, masker->inputs->host, &place.links),
          masker->error, "cannot redact %s", place.path);
    if (shown && !dropped)
        return 0;
    if (shown && strings_add(&masker->view->masked, place.path) < 0)
        return out_of_memory(masker->error);
    const char *copy = buffer_text(redact ? &harmless : text);
    return shown ? put_mask(masker, &place, copy) : put_dummy(masker, VIEW_PLAIN, &place, copy);
}

static int show_git_includes(struct masker *masker, const char *pattern, const char *text) {
    AUTO(gitconfig_free) struct gitconfig config = {0};
    gitconfig_parse(text, strlen(text), &config);
    FOR_EACH(setting, &config) {
        const char *path = setting->value;
        if (!gitconfig_is_include(setting))
            continue;
        AUTO(buffer_free) struct buffer included = {0};
        int directory = strchr("/~", *path) ? 0 : (int)(path_last_name(pattern) - pattern);
        AUTO_FREE char *full = xasprintf("%.*s%s", directory, pattern, path);
        TRY(full ? show_redacted(masker, full, redact_gitconfig, &included) : out_of_memory(masker->error));
    }
    return 0;
}

static int show_listed(struct masker *masker, const char *pattern, redactor *redact) {
    AUTO(buffer_free) struct buffer text = {0};
    TRY(show_redacted(masker, pattern, redact, &text));
    return redact == redact_gitconfig ? show_git_includes(masker, pattern, buffer_text(&text)) : 0;
}

static int show_configuration(struct masker *masker) {
    for (const struct redacted_path *file = redacted_paths; file->pattern; file++) {
        AUTO_FREE char *moved = place_relocated(file->pattern);
        TRY(show_listed(masker, file->pattern, file->redact));
        if (moved)
            TRY(show_listed(masker, moved, file->redact));
    }
    return 0;
}

static int resolve_unmask(struct masker *masker, const char *given, struct resolved *place) {
    const struct view_inputs *inputs = masker->inputs;
    TRY(view_resolve_given(inputs, "--unmask", given, place, masker->error));
    if (path_below_any(place->path, &masker->view->own))
        return refuse(masker->error, "--unmask '%s': specjail's own directories stay masked", given);
    return 0;
}

/* What is unmasked is shown before the masks go on, so that those inside it still apply. */
static int expose_unmasked(struct masker *masker, bool masks_are_on) {
    FOR_EACH(given, &masker->inputs->policy->unmask) {
        AUTO(resolved_free) struct resolved place = {0};
        TRY(resolve_unmask(masker, *given, &place));
        if (masks_are_on && !strings_contain(&masker->used, place.path))
            return refuse(masker->error, "--unmask '%s': that is not masked; --read shows other paths",
                          *given);
        if (!masks_are_on && strings_add(&masker->view->unmasked, place.path) < 0)
            return out_of_memory(masker->error);
        CHECK(expose_read_only(masker->view, masker->inputs, &place), masker->error, "--unmask '%s'", *given);
    }
    return 0;
}

int masks_apply(struct view *view, const struct view_inputs *inputs, struct error *error) {
    AUTO(masker_free) struct masker masker = {view, inputs, error};
    TRY(expose_unmasked(&masker, false));
    TRY(hide_own(&masker));
    TRY(hide_credentials(&masker, inputs->places->real_home, false));
    TRY(hide_other_homes(&masker));
    TRY(hide_asked(&masker));
    TRY(show_configuration(&masker));
    /* Again, for a file inside a directory that is now masked. */
    TRY(expose_unmasked(&masker, true));
    return hide_sockets(&masker);
}
