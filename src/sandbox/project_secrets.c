#include "sandbox/project_secrets.h"

#include <stdio.h>

#include "base/text.h"
#include "base/tree.h"
#include "changes/git_entries.h"
#include "changes/git_tracked.h"
#include "plan/placement.h"
#include "sandbox/secret_search.h"

#define MAX_TOLD 10
/* A name in the scratch directory. */
#define BLANK "blank"

static void tell(struct sandbox *sandbox, const struct placeholder_file *file) {
    AUTO(buffer_free) struct buffer hint = {0};
    const char *name = path_below(file->path, sandbox->in.layout->directory) ?: file->path;
    size_t count = file->values.count;
    if (!file->is_closed && (file->kind == SECRET_FILE_ENV || file->kind == SECRET_FILE_NPMRC ||
                             file->kind == SECRET_FILE_SETTINGS))
        buffer_addf(&hint, "for one that only goes to an HTTPS API, give --secret %s@HOST; else ",
                    file->kind == SECRET_FILE_NPMRC ? "_authToken" : "NAME");
    buffer_add_text(&hint, "add --unmask ");
    /* A hint is pasted in the workspace, wherever the command started. */
    text_add_shell_word(
        &hint, streq(sandbox->in.layout->directory, sandbox->in.layout->roots.items[0]) ? name : file->path);
    struct event *event;
    if (file->is_closed)
        event = events_add(&sandbox->events, EVENT_FILESYSTEM, false, buffer_text(&hint),
                           "%s cannot be searched for secrets, so all of it is masked", name);
    else
        event =
            events_add(&sandbox->events, EVENT_FILESYSTEM, false, buffer_text(&hint), "%s is shown with %s%s",
                       name, count == 1 ? "a placeholder for its secret" : "placeholders for its secrets",
                       sandbox_is_direct(sandbox) ? ", and read-only"
                       : file->is_tracked         ? ", and git in the sandbox passes over it"
                                                  : "");
    event_set_topic(event, path_last_name(file->path));
}

/* Leaves those that the view shows as the host has them. */
static void drop_covered(struct sandbox *sandbox, struct placeholder_files *files,
                         const struct placeholder_files *told) {
    const struct view *view = &sandbox->view;
    FOR_EACH(path, &files->unlisted)
        if (!strings_contain(&told->unlisted, *path))
            event_set_topic(
                events_add(
                    &sandbox->events, EVENT_FILESYSTEM, false, "name any other file with --mask",
                    "%s cannot be listed, so secrets are hidden only under the usual names, such as .env, "
                    "and where they were found before",
                    *path),
                "");
    for (size_t i = files->count; i--;) {
        struct placeholder_file *file = &files->items[i];
        const struct view_entry *cover = view_cover(view, file->path);
        const struct placeholder_file *known = placeholder_files_find(told, file->path);
        bool is_shown =
            cover && (cover->kind == VIEW_ROOT || cover->kind == VIEW_PART || cover->kind == VIEW_PINNED) &&
            !path_below_any(file->path, &view->masked);
        if (strings_contain(&view->unmasked, file->path)) {
            /* It stays listed, so that no other file's secrets are restored into it. */
            char *path = TAKE(file->path);
            placeholder_files_drop(files, file);
            *LIST_ADD(files) = (struct placeholder_file){path};
            continue;
        }
        if ((file->is_closed || file->values.count) && !(known && known->values.count) &&
            (is_shown || strings_contain(&view->redacted, file->path)))
            tell(sandbox, file);
        if (is_shown)
            continue;
        /* Only its links keep it masked, so a commit must know them. */
        struct placeholder_file way = {.links = file->links, .is_listed = file->is_listed};
        if (way.links.count && strings_contain(&view->redacted, file->path)) {
            way.path = TAKE(file->path);
            file->links = (struct strings){0};
        }
        placeholder_files_drop(files, file);
        if (way.path)
            *LIST_ADD(files) = way;
    }
}

/* A commit refuses to change the links of an entry that has no kind. This one has the path of no file. */
static void guard_mask_links(const struct view *view, struct placeholder_files *files) {
    struct placeholder_file guard = {0};
    FOR_EACH(link, &view->mask_links)
        strings_add(&guard.links, *link);
    if (!guard.links.count)
        return;
    guard.path = xstrdup("/");
    *LIST_ADD(files) = guard;
}

/* Has git pass over a name, for which it must know the index. `skipped` holds the names until they are set.
 */
static void ask_to_skip(struct placeholder_files *indexes, const char *index, const char *name) {
    struct placeholder_file *file = placeholder_files_find(indexes, index);
    if (!file)
        *(file = LIST_ADD(indexes)) = (struct placeholder_file){xstrdup(index)};
    strings_add(&file->skipped, name);
}

/* `masks` has the names of those that are dummies. */
static void skip_in(struct sandbox *sandbox, struct placeholder_files *files,
                    const struct placeholder_file *asked, const struct placeholder_files *masks,
                    struct strings *unskipped) {
    AUTO(git_skipping_free) struct git_skipping skipping = {0};
    if (sandbox->in.follows_host)
        placeholder_files_watch(files, asked->path);
    git_skip(asked->path, &asked->skipped, &skipping);
    if (sandbox_is_direct(sandbox) || skipping.result < 0) {
        FOR_EACH(mask, masks)
            if (streq(mask->index, asked->path) && strings_contain(&skipping.tracked, mask->name))
                strings_add(unskipped, mask->path);
    } else if (skipping.tracked.count) {
        *LIST_ADD(files) = (struct placeholder_file){xstrdup(asked->path), .shown = skipping.index,
                                                     .skipped = skipping.changed};
        skipping = (struct git_skipping){skipping.tracked};
    }
}

static int add_as_it_is(struct placeholder_files *files, const char *path) {
    AUTO_CLOSE int index = open_canonical(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct placeholder_file *file = LIST_ADD(files);
    file->path = xstrdup(path);
    int result = index < 0 ? index : read_all(index, &file->shown, GIT_INDEX_MAX);
    if (result < 0)
        placeholder_files_drop(files, file);
    return result;
}

/* The sandbox's own index may have the bit for a name that needs it no longer. A commit must take that off
 * too, unless the host has set it since. The record outlasts a jail that is built anew. */
static void keep_earlier_skips(int directory, struct placeholder_files *files) {
    AUTO(placeholder_files_free) struct placeholder_files earlier = {0};
    BEST_EFFORT(placeholder_files_load(&earlier, directory));
    FOR_EACH(index, &earlier) {
        AUTO(git_skipping_free) struct git_skipping unset = {0};
        if (index->skipped.count)
            git_skip(index->path, &index->skipped, &unset);
        if (!unset.changed.count ||
            (!placeholder_files_find(files, index->path) && add_as_it_is(files, index->path) < 0))
            continue;
        struct strings *skipped = &placeholder_files_find(files, index->path)->skipped;
        placeholder_files_watch(files, index->path);
        FOR_EACH(name, &unset.changed)
            if (!strings_contain(skipped, *name))
                strings_add(skipped, *name);
    }
}

/* git takes a dummy for an edit of the file that it tracks there, unless the entry has the skip-worktree bit.
 * `unskipped` gets the masks for which that cannot be set. */
static void skip_tracked(struct sandbox *sandbox, struct placeholder_files *files,
                         struct strings *unskipped) {
    AUTO(placeholder_files_free) struct placeholder_files indexes = {0}, masks = {0};
    FOR_EACH(file, files)
        if (file->values.count && file->is_tracked && root_of(&sandbox->roots, file->index))
            ask_to_skip(&indexes, file->index, file->name);
    FOR_EACH(entry, &sandbox->view) {
        AUTO(git_place_free) struct git_place place = {0};
        if (entry->kind != VIEW_MASK || !root_of(&sandbox->roots, entry->path) ||
            strings_contain(&sandbox->view.own, entry->path))
            continue;
        if (!git_place_find(entry->path, &place) || !root_of(&sandbox->roots, place.index) ||
            !view_shows_host(&sandbox->view, place.index))
            continue;
        ask_to_skip(&indexes, place.index, place.name);
        /* One that shows a file's settings must stay readable. */
        if (!*entry->text)
            *LIST_ADD(&masks) = (struct placeholder_file){xstrdup(entry->path), .index = xstrdup(place.index),
                                                          .name = xstrdup(place.name)};
    }
    FOR_EACH(index, &indexes)
        skip_in(sandbox, files, index, &masks, unskipped);
    if (!sandbox->in.follows_host)
        return;
    AUTO_CLOSE int passed =
        open_beneath(sandbox->in.group->scratch.fd, PLACEHOLDER_FILES_PASSED, O_PATH | O_DIRECTORY);
    keep_earlier_skips(sandbox->in.group->scratch.fd, files);
    if (passed >= 0)
        keep_earlier_skips(passed, files);
}

/* git then fails on it, and commits nothing in its place. */
static int make_unreadable(struct sandbox *sandbox, const struct jail_plan *plan, struct plan_mount *mask,
                           struct error *error) {
    const char *hint = sandbox_is_direct(sandbox) ? "leave --workspace-mode direct out"
                                                  : "run 'git update-index --no-split-index'";
    if (plan->confinement.acts_as_root)
        return refuse(error, "%s is masked, and the image's root would commit it to git as empty; %s",
                      mask->target, hint);
    mask->is_unreadable = true;
    struct event *event =
        events_add(&sandbox->events, EVENT_FILESYSTEM, false, hint,
                   "%s is masked, and git cannot be told to pass over it, so it is unreadable", mask->target);
    event_set_topic(event, path_last_name(mask->target));
    return 0;
}

static bool needs_layer(const struct sandbox *sandbox, const struct root *root) {
    /* The host may give a file its first secret while the sandbox is open. */
    return root->mode == WORKSPACE_OVERLAY &&
           (sandbox->in.follows_host || placeholder_files_are_in(&sandbox->placeholder_files, root) ||
            (sandbox->output_path && root_holds(root, sandbox->output_path)));
}

/* An overlay shows an edit in place at once, before any search. git takes a layered file for touched, so a
 * kind that it usually tracks is layered only once the host has changed it. */
static void choose_layered(const struct sandbox *sandbox, struct placeholder_files *files) {
    FOR_EACH(file, files) {
        const struct root *root = root_of(&sandbox->roots, file->path);
        bool is_changed = sandbox->started && file->changed >= sandbox->started;
        file->is_layered =
            sandbox->in.follows_host && root && root->mode == WORKSPACE_OVERLAY && !file->is_closed &&
            (file->kind == SECRET_FILE_ENV || (file->kind && file->kind != SECRET_FILE_GIT && is_changed));
    }
}

/* With `guards`, hides a usual name until the host's file has been searched. A layered file and a whiteout
 * take each other's place by rename, so that the host's never shows through. */
static int place_whiteout(const struct sandbox *sandbox, const struct root *root, const char *directory,
                          struct spot layer, bool guards) {
    AUTO_FREE char *path = path_join(directory, layer.name);
    const struct placeholder_files *files = &sandbox->placeholder_files;
    const struct placeholder_file *file = placeholder_files_find(files, path);
    int scratch = sandbox->in.group->scratch.fd;
    mode_t host = refresh_look_at(root->fd, path_below(path, root->path)).stx_mode;
    mode_t there = refresh_look_at(layer.directory, layer.name).stx_mode;
    /* A file that the search would have found is newer than that. */
    bool is_new = !host || (S_ISREG(host) && strings_contain(&files->watched, directory));
    bool hides = guards && !file && is_new && !view_find(&sandbox->view, path);
    if (hides && !S_ISREG(there))
        return there ? 0 : sys(mknodat(layer.directory, layer.name, S_IFCHR, 0));
    if (hides)
        return tree_remove(scratch, BLANK) ?: sys(mknodat(scratch, BLANK, S_IFCHR, 0)) ?: sys(renameat(scratch, BLANK, layer.directory, layer.name));
    if (!S_ISCHR(there))
        return 0;
    if (!file || !placeholder_file_is_written(file))
        return sys(unlinkat(layer.directory, layer.name, 0));
    return tree_remove(scratch, BLANK) ?: write_new_file(scratch, BLANK, "", 0)
                                       ?: sys(renameat(scratch, BLANK, layer.directory, layer.name));
}

/* A whiteout that has taken the file's place stays. */
static void remove_from_layer(const struct sandbox *sandbox, const char *path, int flags) {
    const struct root *root = root_of(&sandbox->roots, path);
    int scratch = sandbox->in.group->scratch.fd;
    AUTO_FREE char *step = path_join(placeholder_files_layer_name(root - sandbox->roots.items).text,
                                     path_below(path, root->path));
    if (S_ISCHR(refresh_look_at(scratch, step).stx_mode))
        return;
    for (; strchr(step, '/') && unlinkat(scratch, step, flags) == 0; flags = AT_REMOVEDIR)
        *strrchr(step, '/') = '\0';
}

/* The layer's directory has the host's mode, which need not let us write, and the times that it is to show.
 * It goes when the host's does. */
static int place_whiteouts_in(const struct sandbox *sandbox, const struct root *root, const char *directory) {
    const char *below = streq(directory, root->path) ? "." : path_below(directory, root->path);
    AUTO_CLOSE int middle = refresh_open_middle(sandbox, root);
    AUTO_CLOSE int layer = middle < 0 ? middle : open_beneath(middle, below, O_RDONLY | O_DIRECTORY);
    bool guards = S_ISDIR(refresh_look_at(root->fd, below).stx_mode);
    struct stat status;
    if (layer < 0)
        return layer == -ENOENT ? 0 : layer;
    TRY(sys(fstat(layer, &status)) ?: sys(fchmod(layer, status.st_mode | S_IWUSR)));
    int result = 0;
    for (const char *const *name = usual_secret_files; *name && result == 0; name++)
        result = place_whiteout(sandbox, root, directory, (struct spot){layer, *name}, guards);
    BEST_EFFORT(futimens(layer, (struct timespec[]){status.st_atim, status.st_mtim}));
    TRY(sys(fchmod(layer, status.st_mode)));
    if (!guards)
        remove_from_layer(sandbox, directory, AT_REMOVEDIR);
    return result;
}

static int place_whiteouts(const struct sandbox *sandbox) {
    FOR_EACH(directory, &sandbox->refresher.guarded) {
        const struct root *root = root_of(&sandbox->roots, *directory);
        TRY(root && root->mode == WORKSPACE_OVERLAY ? place_whiteouts_in(sandbox, root, *directory) : 0);
    }
    return 0;
}

static bool add_guarded(struct sandbox *sandbox, const char *directory) {
    if (strings_contain(&sandbox->refresher.guarded, directory))
        return false;
    strings_add(&sandbox->refresher.guarded, directory);
    return true;
}

/* A commit can move a secret to a usual name beside its file, or at the workspace's top. Another call could
 * make that commit just so that this one reads the real value there. */
static int guard_secrets(struct sandbox *sandbox) {
    bool has_new = false;
    FOR_EACH(file, &sandbox->placeholder_files) {
        AUTO_FREE char *directory = xstrdup(file->path);
        path_to_parent(directory);
        if (sandbox->in.follows_host && file->values.count && file->kind < SECRET_FILE_GIT) {
            has_new |= add_guarded(sandbox, directory);
            has_new |= add_guarded(sandbox, sandbox->roots.items[0].path);
        }
    }
    return has_new ? place_whiteouts(sandbox) : 0;
}

void project_secrets_guard(struct sandbox *sandbox) {
    bool has_new = false;
    FOR_EACH(root, &sandbox->roots)
        has_new |= add_guarded(sandbox, root->path);
    /* After a failure the next refresh tries again, and says why it cannot. */
    sandbox->placeholder_files.stamp += has_new && place_whiteouts(sandbox) < 0;
}

static int write_all_files(struct sandbox *sandbox) {
    const struct sandbox_group *group = sandbox->in.group;
    bool has_any = false;
    FOR_EACH(root, &sandbox->roots) {
        has_any |= placeholder_files_are_in(&sandbox->placeholder_files, root);
        if (needs_layer(sandbox, root))
            TRY(placeholder_files_write(&sandbox->placeholder_files, root,
                                        placeholder_files_layer_name(root - sandbox->roots.items).text,
                                        group));
    }
    FOR_EACH(file, &sandbox->placeholder_files)
        has_any |= file->links.count > 0;
    if (has_any)
        return placeholder_files_save(&sandbox->placeholder_files, group->scratch.fd);
    if (sandbox->in.follows_host)
        unlinkat(group->scratch.fd, PLACEHOLDER_FILES_RECORD, 0);
    return 0;
}

int project_secrets_place(struct sandbox *sandbox, struct jail_plan *plan, struct error *error) {
    AUTO(strings_free) struct strings unskipped = {0};
    const struct scratch *scratch = &sandbox->in.group->scratch;
    drop_covered(sandbox, &sandbox->placeholder_files, &(struct placeholder_files){0});
    guard_mask_links(&sandbox->view, &sandbox->placeholder_files);
    skip_tracked(sandbox, &sandbox->placeholder_files, &unskipped);
    choose_layered(sandbox, &sandbox->placeholder_files);
    FOR_EACH(mount, &plan->mounts) {
        const struct root *root =
            mount->kind == PLAN_OVERLAY ? root_of(&sandbox->roots, mount->source.path) : NULL;
        AUTO_FREE char *masked = unskipped.count ? view_on_host(&sandbox->view, mount->target) : NULL;
        if (masked && strings_contain(&unskipped, masked))
            TRY(make_unreadable(sandbox, plan, mount, error));
        if (!root || !needs_layer(sandbox, root))
            continue;
        mount->text = xstrdup(placeholder_files_layer_name(root - sandbox->roots.items).text);
        /* An earlier jail of this sandbox may have left one. */
        CHECK(tree_remove(scratch->fd, mount->text), error, "cannot write in %s", scratch->path);
    }
    CHECK(write_all_files(sandbox) ?: guard_secrets(sandbox), error,
          "cannot write the files with placeholders in %s", scratch->path);
    return 0;
}

int project_secrets_refresh(struct sandbox *sandbox, struct error *error) {
    AUTO(placeholder_files_free) struct placeholder_files files = {0};
    AUTO(strings_free) struct strings unskipped = {0};
    if (!placeholder_files_are_stale(&sandbox->placeholder_files) || sandbox_is_direct(sandbox))
        return 0;
    TRY(secret_search(sandbox->in.layout, sandbox->in.state_path, true, &files, error));
    drop_covered(sandbox, &files, &sandbox->placeholder_files);
    FOR_EACH(file, &files)
        if (file->is_closed)
            return refuse(error,
                          "%s can no longer be searched for secrets; open a new sandbox, which masks it",
                          file->path);
    guard_mask_links(&sandbox->view, &files);
    skip_tracked(sandbox, &files, &unskipped);
    choose_layered(sandbox, &files);
    struct placeholder_files old = sandbox->placeholder_files;
    sandbox->placeholder_files = files;
    files = old;
    int result = place_whiteouts(sandbox);
    FOR_EACH(file, &old) {
        struct placeholder_file *fresh = placeholder_files_find(&sandbox->placeholder_files, file->path);
        if (placeholder_file_is_written(file) &&
            root_of(&sandbox->roots, file->path)->mode == WORKSPACE_OVERLAY &&
            !(fresh && placeholder_file_is_written(fresh)))
            remove_from_layer(sandbox, file->path, 0);
    }
    result = result ?: write_all_files(sandbox) ?: guard_secrets(sandbox);
    sandbox->placeholder_files.stamp += result < 0; /* so that the next command tries again */
    CHECK(result, error, "cannot write the files with placeholders in %s", sandbox->in.group->scratch.path);
    return 0;
}

void project_secrets_tell_copies(const struct manifest *manifest, struct events *events) {
    size_t told = 0;
    FOR_EACH(entry, manifest) {
        if (!(entry->flags & HAS_PLACEHOLDER) || told++ >= MAX_TOLD)
            continue;
        AUTO_FREE char *path = manifest_shown_path(manifest, entry - manifest->items);
        events_add(events, EVENT_FILESYSTEM, false, "for the real value, --unmask the file that it is from",
                   streq(entry->name, "index")
                       ? "%s has a file that git added with placeholders for its secrets"
                       : "%s has a copy of a secret's placeholder, which stays a placeholder",
                   path);
    }
    if (told > MAX_TOLD)
        events_add(events, EVENT_FILESYSTEM, false, NULL,
                   "%zu more files have a copy of a secret's placeholder", told - MAX_TOLD);
}
