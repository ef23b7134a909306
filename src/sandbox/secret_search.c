#include "sandbox/secret_search.h"

#include <dirent.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/git_layout.h"
#include "sandbox/placeholders.h"
#include "sandbox/secret_places.h"

/* The bytes of directory entries that are read: of one that is not listed whole, and of all those. */
#define LISTED_FURTHER (4 * KIB)
#define LISTED_FURTHER_IN_ALL (32 * KIB)
#define MAX_FURTHER 32
#define MAX_MODULES 64
#define MAX_FILES 256

struct search {
    const struct layout *layout;
    struct placeholder_files *files;
    bool watches;
    struct strings further; /* the directories to look in while the budget lasts */
    struct strings whole;   /* those that were listed to their end */
    size_t listed, modules;
    int failure; /* the first that says nothing about a file, such as EMFILE */
};

static void search_free(struct search *search) {
    strings_free(&search->further);
    strings_free(&search->whole);
}

static bool is_absent(int result) {
    return result == -ENOENT || result == -ENOTDIR || result == -ELOOP || result == -ENXIO ||
           result == -ENAMETOOLONG;
}

static int note(struct search *search, int result) {
    if (result < 0 && !is_absent(result) && result != -EACCES && result != -EPERM && result != -EFBIG)
        search->failure = search->failure ?: result;
    return result;
}

/* One command could take the read permission away, and the next one give it back. Returns NULL if it is not
 * ours to open. */
static struct placeholder_file *add_closed(struct search *search, const char *path) {
    AUTO_FREE char *step = xstrdup(path);
    struct stat status = {0};
    while (lstat(step, &status) < 0 && errno == EACCES && path_to_parent(step))
        continue;
    if (status.st_mode && (status.st_uid == geteuid() || access(step, R_OK) == 0) &&
        path_below_any(step, &search->layout->roots) && !placeholder_files_find(search->files, step))
        *LIST_ADD(search->files) = (struct placeholder_file){xstrdup(step), .is_closed = true};
    return placeholder_files_find(search->files, step);
}

/* A command can plant a link, so no link may choose a kind that finds less. A file's own name outranks a
 * link's, and any kind a template's. Links that still disagree close the file. */
static void note_way(const struct search *search, struct placeholder_file *file, enum secret_file kind,
                     const struct strings *links) {
    if (!file)
        return;
    if (file->kind == SECRET_FILE_TEMPLATE || (kind != SECRET_FILE_TEMPLATE && !links->count))
        file->kind = kind;
    else if (kind != SECRET_FILE_TEMPLATE && kind != file->kind && !file->is_listed)
        file->is_closed = true;
    file->is_listed |= !links->count && kind != SECRET_FILE_TEMPLATE;
    FOR_EACH(link, links)
        if (path_below_any(*link, &search->layout->roots) && !strings_contain(&file->links, *link))
            strings_add(&file->links, *link);
}

/* A link may lead into a directory that is closed. */
static int read_link_if_open(void *context, const char *path, char **target) {
    int result = read_host_link(context, path, target);
    return result == -EACCES ? -EINVAL : result;
}

/* Returns false if there is no such file. */
static bool add_file(struct search *search, const char *directory, const char *name, enum secret_file kind) {
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_CLOSE int file = open_canonical(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    AUTO(buffer_free) struct buffer text = {0};
    AUTO(resolved_free) struct resolved target = {0};
    struct stat status = {0};
    if (file == -ELOOP && path_resolve_in(path, read_link_if_open, NULL, &target) == 0 &&
        (lstat(target.path, &status) == 0 ? S_ISREG(status.st_mode) : errno == EACCES) &&
        path_below_any(target.path, &search->layout->roots)) {
        enum secret_file named = secret_file_named(target.path);
        free(path);
        path = TAKE(target.path);
        kind = named > SECRET_FILE_TEMPLATE ? named : kind;
        file = open_canonical(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    }
    if (is_absent(file) || (fstat(file, &status) == 0 && !S_ISREG(status.st_mode)))
        return false;
    struct placeholder_file *known = placeholder_files_find(search->files, path);
    note_way(search, known, kind, &target.links);
    if (known || search->files->count > MAX_FILES)
        return true;
    if (search->watches)
        placeholder_files_watch(search->files, path);
    if (note(search, file < 0 ? file : read_all(file, &text, SECRET_FILE_MAX)) < 0 || is_wide_text(&text)) {
        note_way(search, add_closed(search, path), kind, &target.links);
        return true;
    }
    *(known = LIST_ADD(search->files)) =
        (struct placeholder_file){TAKE(path), kind, text, .changed = status_time(status.st_ctim)};
    text = (struct buffer){0};
    note_way(search, known, kind, &target.links);
    return true;
}

struct listing {
    struct strings files, directories; /* sorted; a name of unknown type is in both */
    size_t size;
    bool is_cut;
};

static void listing_free(struct listing *listing) {
    strings_free(&listing->files);
    strings_free(&listing->directories);
}

/* Of the files, it keeps those that may have secrets, and the hidden directories. */
static int list(const char *path, size_t limit, struct listing *listing) {
    AUTO_CLOSE int directory = open_canonical(path, O_RDONLY | O_DIRECTORY);
    _Alignas(struct dirent64) char entries[32 * KIB];
    TRY(directory);
    for (int size; (size = sys(getdents64(directory, entries, MIN(limit, sizeof entries))));
         listing->size += size) {
        TRY(size);
        if ((listing->is_cut = listing->size + size > limit))
            break;
        for (const struct dirent64 *entry = (void *)entries; (char *)entry < entries + size;
             entry = (void *)((char *)entry + entry->d_reclen)) {
            /* A password manager may serve .env through a FIFO, and take an open() for a request. */
            bool is_file = entry->d_type == DT_REG || entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN;
            if (secret_file_named(entry->d_name) ? is_file : *entry->d_name == '.')
                strings_add(&listing->files, entry->d_name);
            if (*entry->d_name != '.' && (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN))
                strings_add(&listing->directories, entry->d_name);
        }
    }
    strings_sort(&listing->files);
    strings_sort(&listing->directories);
    return 0;
}

/* A submodule's name may have slashes, so a directory without a config is searched further. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_MODULES
static void add_git_directory(struct search *search, const char *path, bool is_module) {
    AUTO(listing_free) struct listing listing = {0};
    bool has_config = add_file(search, path, "config", SECRET_FILE_GIT);
    if (!has_config && !is_module)
        return;
    AUTO_FREE char *modules = has_config ? path_join(path, "modules") : xstrdup(path);
    if (has_config)
        add_file(search, path, "config.worktree", SECRET_FILE_GIT);
    note(search, list(modules, LISTED_FURTHER, &listing));
    FOR_EACH(name, &listing.directories) {
        AUTO_FREE char *module = path_join(modules, *name);
        if (search->modules++ < MAX_MODULES)
            add_git_directory(search, module, true);
    }
}

static void add_client_files(struct search *search, const char *path, const struct listing *listing) {
    for (const char *const *file = client_secret_files; *file; file++) {
        AUTO_FREE char *name = xstrndup(*file, strcspn(*file, "/")), *directory = path_join(path, name);
        if (!listing->is_cut && !strings_contain(&listing->files, name))
            continue;
        if (search->watches && !strings_contain(&search->files->watched, directory))
            placeholder_files_watch(search->files, directory);
        add_file(search, path, *file, secret_file_named(*file));
    }
}

static bool holds_projects(const char *path) {
    return strstr(" apps packages services ", short_format(" %s ", path_last_name(path)).text);
}

static void look_in(struct search *search, const char *path, bool is_near, bool goes_on) {
    AUTO(listing_free) struct listing listing = {0};
    if (search->watches)
        placeholder_files_watch(search->files, path);
    int listed = list(path, is_near ? SIZE_MAX : LISTED_FURTHER, &listing);
    /* A directory further off may be a dead mount. */
    if (is_near)
        note(search, listed);
    AUTO_FREE char *git = path_join(path, ".git");
    search->listed += is_near ? 0 : listing.size;
    if (listed < 0 && (!is_near || is_absent(listed)))
        return;
    if (listed < 0)
        strings_add(&search->files->unlisted, path);
    if (is_near || !listing.is_cut)
        strings_add(&search->whole, path);
    listing.is_cut |= listed < 0;
    if (listing.is_cut || strings_contain(&listing.files, ".git"))
        add_git_directory(search, git, false);
    add_client_files(search, path, &listing);
    for (const char *const *usual = usual_secret_files; listing.is_cut && *usual; usual++)
        if (!strings_contain(&listing.files, *usual))
            strings_add(&listing.files, *usual);
    FOR_EACH(name, &listing.files)
        if (secret_file_named(*name))
            add_file(search, path, *name, secret_file_named(*name));
    FOR_EACH(name, &listing.directories)
        if (goes_on && search->further.count < MAX_FURTHER && !streq(*name, "node_modules"))
            strings_take(&search->further, path_join(path, *name));
}

static void find_files(struct search *search) {
    const struct layout *layout = search->layout;
    const char *workspace = layout->roots.items[0];
    AUTO_FREE char *linked = layout->roots.count > 1 ? git_linked_directory(workspace) : NULL;
    if (linked)
        add_git_directory(search, linked, false);
    FOR_EACH(root, &layout->roots) {
        const char *name = path_last_name(*root);
        AUTO_FREE char *above = xstrndup(*root, MAX(name - *root - 1, 1));
        enum secret_file kind = ends_with(*root, "/.git/config") ? SECRET_FILE_GIT : secret_file_named(*root);
        look_in(search, *root, true, *root == workspace);
        /* --write may name such a file, or a git directory, by itself. */
        if (kind)
            add_file(search, above, name, kind);
        if (streq(name, ".git") && !(linked && streq(linked, *root)))
            add_git_directory(search, *root, false);
    }
    for (AUTO_FREE char *step = xstrdup(layout->directory); !streq(step, workspace); path_to_parent(step))
        look_in(search, step, true, false);
    for (size_t i = 0; i < search->further.count && search->listed < LISTED_FURTHER_IN_ALL; i++)
        look_in(search, search->further.items[i], false, holds_projects(search->further.items[i]));
}

/* Its directory is searched too, since a commit may move a secret to another name there. */
static void look_again(struct search *search, const char *path) {
    AUTO_FREE char *directory = xstrdup(path);
    enum secret_file kind = secret_place_kind(path);
    if (!kind || !path_below_any(path, &search->layout->roots) || !path_to_parent(directory))
        return;
    if (kind != SECRET_FILE_GIT && path_below_any(directory, &search->layout->roots) &&
        !strings_contain(&search->whole, directory))
        look_in(search, directory, true, false);
    if (!add_file(search, directory, path_last_name(path), kind) && search->watches)
        placeholder_files_watch(search->files, path);
}

int secret_search(const struct layout *layout, const char *state_path, bool watches,
                  struct placeholder_files *files, struct error *error) {
    /* What an image has is no secret of the host's. Those of the caller's project get masks, which nothing
     * renews. */
    if (layout->is_empty) {
        if (!layout->left_out || !layout->left_out->may_be_read)
            return 0;
        layout = layout->left_out;
        watches = false;
    }
    AUTO(search_free) struct search search = {layout, files, watches};
    AUTO(secret_places_free) struct secret_places known = {0};
    CHECK(secret_places_load(&known, state_path, layout->roots.items[0]), error, "cannot read %s",
          known.record);
    find_files(&search);
    FOR_EACH(path, &known.paths)
        look_again(&search, *path);
    CHECK(search.failure, error, "cannot search %s for secrets", layout->roots.items[0]);
    if (files->count > MAX_FILES)
        return refuse(error, "%s has more than %d files like .env to search for secrets, which is the limit",
                      layout->roots.items[0], MAX_FILES);
    TRY(placeholders_choose(files, error));
    secret_places_update(&known, files);
    return 0;
}
