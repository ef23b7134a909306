/* Tells from the view whether the jail is in the way of a path, and which option would help. */
#include "base/fd.h"
#include "base/text.h"
#include "policy/logins.h"
#include "sandbox/hint_output.h"
#include "sandbox/hints.h"

#define HIDDEN "exists on the host but is hidden"
#define READ_ONLY "is read-only in the sandbox"

static mode_t mode_of(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 ? status.st_mode : 0;
}

void hints_add_path(struct buffer *out, const struct sandbox *sandbox, const char *path) {
    const char *rest = path_below(path, sandbox->in.places->real_home);
    if (rest)
        buffer_add_text(out, *rest ? "~/" : "~");
    if (!rest || *rest)
        text_add_shell_word(out, rest ?: path);
}

void hints_add_allow(struct buffer *out, const char *workspace, const struct places *places) {
    AUTO_FREE char *found = layout_workspace_for(workspace, places->real_home, status_on_host, NULL);
    buffer_add_text(out, "specjail allow");
    if (found && streq(found, workspace))
        return;
    buffer_add_text(out, " -w ");
    text_add_shell_word(out, workspace);
}

/* `flag` and `target` say what would help. With a NULL `target`, `flag` is the whole hint. */
static bool tell(struct sandbox *sandbox, const char *path, const char *what, const char *flag,
                 const char *target) {
    AUTO(buffer_free) struct buffer shown = {0};
    AUTO(buffer_free) struct buffer hint = {0};
    hints_add_path(&shown, sandbox, path);
    buffer_addf(&hint, target ? "add %s " : "%s", flag);
    if (target)
        hints_add_path(&hint, sandbox, target);
    events_add(&sandbox->events, EVENT_FILESYSTEM, false, buffer_text(&hint), "%s %s", buffer_text(&shown),
               what);
    return true;
}

static int open_private(const struct sandbox *sandbox, const struct view_entry *cover, const char *path) {
    const struct sandbox_group *group = sandbox->in.group;
    int store = group->cache_path && streq(cover->text, "home") ? group->cache : group->scratch.fd;
    if (member_fds(&sandbox->member) && view_is_shared(cover))
        store = sandbox->member.fds.store;
    AUTO_FREE char *name = path_join(cover->text, path_below(path, cover->path));
    return open_beneath(store, name, O_PATH);
}

/* Whether the sandbox has something of its own at a path where it does not show the host's. */
static bool is_there_inside(const struct sandbox *sandbox, const char *path) {
    const struct view_entry *cover = view_cover(&sandbox->view, path);
    FOR_EACH(entry, &sandbox->view)
        if (path_below(entry->path, path))
            return true;
    if (!cover || cover->kind != VIEW_PRIVATE)
        return false;
    AUTO_CLOSE int fd = open_private(sandbox, cover, path);
    return fd != -ENOENT;
}

static bool is_hidden(const struct sandbox *sandbox, const char *path) {
    return !view_shows_host(&sandbox->view, path) && !is_there_inside(sandbox, path);
}

/* --read recreates the links on the way to what it is given, so a hidden link has to be named. */
static bool needs_spelling(const struct sandbox *sandbox, const struct resolved *place) {
    FOR_EACH(link, &place->links)
        if (is_hidden(sandbox, *link))
            return !layout_escaping_link(sandbox->in.layout, place);
    return false;
}

static bool is_roots_alone(const struct sandbox *sandbox, const struct resolved *place) {
    return identity_is_shifted(&sandbox->in.group->identity) && place->mode && !(place->mode & S_IROTH);
}

static bool tell_roots_alone(struct sandbox *sandbox, const char *path) {
    return tell(sandbox, path, "is not readable by all, and the command is not the host's root",
                "copy it into the workspace", NULL);
}

/* The mode that the run left at a path in a root or a private directory; else 0. */
static mode_t mode_inside(const struct sandbox *sandbox, const char *path) {
    const struct view_entry *cover = view_cover(&sandbox->view, path);
    const struct root *root = cover ? cover->root : NULL;
    AUTO_CLOSE int fd = -ENOENT;
    struct stat status;
    if (root && root->mode != WORKSPACE_DIRECT) {
        AUTO_FREE char *name =
            path_join(root_layer_name(root - sandbox->roots.items).text, path_below(path, root->path));
        fd = open_beneath(sandbox->in.group->scratch.fd, name, O_PATH);
    } else if (cover && cover->kind == VIEW_PRIVATE) {
        fd = open_private(sandbox, cover, path);
    }
    if (fd == -ENOENT && root && root->mode != WORKSPACE_COPY)
        return mode_of(path);
    /* A device there is a whiteout. */
    return fd >= 0 && fstat(fd, &status) == 0 && !S_ISCHR(status.st_mode) ? status.st_mode : 0;
}

/* Outside the jail root has CAP_DAC_OVERRIDE, and programs rely on it. Inside it has no capability. */
static bool explain_mode(struct sandbox *sandbox, const char *path, bool alters) {
    AUTO_FREE char *place = xstrdup(path);
    mode_t mode = mode_inside(sandbox, path), needed = S_IRUSR | (alters ? S_IWUSR : 0);
    if (!mode || (mode & needed) == needed) {
        needed = S_IXUSR | (alters ? S_IWUSR : 0);
        mode = path_to_parent(place) ? mode_inside(sandbox, place) : 0;
    }
    if (!mode || (mode & needed) == needed)
        return false;
    return tell(
        sandbox, place,
        short_format("has mode %03o, and root cannot override a mode in the sandbox", mode & 0777).text,
        "chmod it first, or start specjail as an ordinary user", NULL);
}

static bool explain_masked(struct sandbox *sandbox, const struct resolved *place, bool writes) {
    if (!place->mode || path_below_any(place->path, &sandbox->view.own) || access(place->path, R_OK) < 0)
        return false;
    bool in_root = path_below_any(place->path, &sandbox->in.layout->roots);
    if (writes && !in_root)
        return tell(sandbox, place->path, "is masked in the sandbox", "work on a copy in the workspace",
                    NULL);
    if (is_roots_alone(sandbox, place) && !in_root)
        return tell_roots_alone(sandbox, place->path);
    const char *in_home = path_below(place->path, sandbox->in.places->real_home) ?: "";
    if (streq(in_home, ".pypirc") && hints_explain_login(sandbox, LOGIN_PYPI, false))
        return true;
    return tell(sandbox, place->path, "is masked in the sandbox", "--unmask", place->path);
}

static bool explain_write(struct sandbox *sandbox, const struct resolved *place, const char *spelled,
                          unsigned clues) {
    AUTO_FREE char *directory = xstrdup(place->path);
    AUTO_FREE char *named = xstrdup(spelled);
    /* Only where a directory could not be made is a missing parent the jail's doing. */
    for (int up = 0; !S_ISDIR(mode_of(directory)); up++) {
        if ((up && !(clues & CLUE_READ_ONLY)) || !path_to_parent(directory))
            return false;
        path_to_parent(named);
    }
    bool hidden = is_hidden(sandbox, place->mode ? place->path : directory);
    if ((!hidden && clues & CLUE_MISSING) || access(S_ISREG(place->mode) ? place->path : directory, W_OK) < 0)
        return false;
    const char *subject = hidden && !place->mode ? directory : place->path,
               *what = hidden ? HIDDEN : READ_ONLY;
    if (hints_is_wide(sandbox, directory))
        return tell(sandbox, subject, what, "write in the workspace, or give --write a directory of its own",
                    NULL);
    return tell(sandbox, subject, what, "--write", needs_spelling(sandbox, place) ? named : directory);
}

static bool explain_read(struct sandbox *sandbox, const struct resolved *place, const char *spelled) {
    bool by_link = needs_spelling(sandbox, place);
    if (!place->mode || (!by_link && !is_hidden(sandbox, place->path)))
        return false;
    if ((!S_ISREG(place->mode) && !S_ISDIR(place->mode)) || access(place->path, R_OK) < 0)
        return false;
    if (is_roots_alone(sandbox, place))
        return tell_roots_alone(sandbox, place->path);
    if (by_link)
        return tell(sandbox, spelled, HIDDEN, "--read", spelled);
    /* A file's neighbours are likely to be needed next. */
    AUTO_FREE char *directory = xstrdup(place->path);
    if (!S_ISDIR(place->mode))
        path_to_parent(directory);
    return tell(sandbox, place->path, HIDDEN, "--read",
                hints_is_wide(sandbox, directory) ? place->path : directory);
}

bool hints_explain_place(struct sandbox *sandbox, const struct resolved *place, const char *spelled,
                         unsigned clues) {
    const struct view *view = &sandbox->view;
    const struct view_entry *cover = view_cover(view, place->path);
    bool shown = view_shows_host(view, place->path);
    bool writes = clues & CLUE_WRITES || (clues & CLUE_MAY_CREATE && !place->mode);
    if (path_below(place->path, "/sys"))
        return false;
    if (path_below(place->path, "/dev"))
        return clues & CLUE_MISSING && (S_ISCHR(place->mode) || S_ISBLK(place->mode)) &&
               !path_below(place->path, "/dev/pts") &&
               tell(sandbox, place->path, "is a device of the host", "no option shows one", NULL);
    if (S_ISSOCK(place->mode) && !path_below_any(place->path, &view->own) &&
        (is_hidden(sandbox, place->path) || (!shown && path_below_any(place->path, &view->masked))))
        return tell(sandbox, place->path, "is a socket of the host", "no option lets a sandbox reach one",
                    NULL);
    if (!shown && path_below_any(place->path, &view->masked))
        return explain_masked(sandbox, place, writes || clues & CLUE_READ_ONLY);
    if (cover && cover->kind == VIEW_RO_PINNED)
        return clues & (CLUE_READ_ONLY | CLUE_BUSY) &&
               tell(sandbox, place->path, "is read-only, since it would run outside the sandbox",
                    "--allow-change", cover->path);
    bool denied_to_root = clues & CLUE_DENIED && identity_is_shifted(&sandbox->in.group->identity);
    if (denied_to_root && explain_mode(sandbox, place->path, clues & (CLUE_WRITES | CLUE_ALTERS)))
        return true;
    if (shown && cover && cover->kind > VIEW_THROWAWAY)
        return needs_spelling(sandbox, place) && explain_read(sandbox, place, spelled);
    bool refused_root = shown && denied_to_root;
    if (clues & CLUE_READ_ONLY || (writes && (refused_root || is_hidden(sandbox, place->path))))
        return explain_write(sandbox, place, spelled, clues);
    if (refused_root && is_roots_alone(sandbox, place))
        return tell_roots_alone(sandbox, place->path);
    return explain_read(sandbox, place, spelled);
}
