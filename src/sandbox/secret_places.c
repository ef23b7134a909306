#include "sandbox/secret_places.h"

#include "base/cursor.h"
#include "base/path.h"

#define SECTION "secrets-v1"
/* Up to this many paths, one that has no secret now is kept: an undo may bring it back. */
#define KEPT_IDLE 64

enum secret_file secret_place_kind(const char *path) {
    const char *name = path_last_name(path);
    return streq(name, "config") || streq(name, "config.worktree") ? SECRET_FILE_GIT
                                                                   : secret_file_named(path);
}

int secret_places_load(struct secret_places *places, const char *state_path, const char *workspace) {
    AUTO(strings_free) struct strings names = {0};
    if (!state_path)
        return 0;
    places->record = xasprintf("%s/" SECTION "/%s", state_path, state_file_name(workspace).text);
    AUTO_CLOSE int record = open_canonical(places->record, O_RDONLY | O_DIRECTORY);
    if (record < 0)
        return record == -ENOENT ? 0 : record;
    TRY(directory_list(record, &names));
    FOR_EACH(name, &names) {
        char *path = NULL;
        int result = read_link(record, *name, &path);
        if (result == 0)
            strings_take(&places->paths, path);
        else if (result != -ENOENT && result != -EINVAL)
            return result;
    }
    strings_sort(&places->paths);
    return 0;
}

/* The names by which the search got to a file: its own, and those of links. */
static void add_names(const struct placeholder_file *file, struct strings *paths) {
    if ((file->is_listed || !file->links.count) && secret_place_kind(file->path))
        strings_add(paths, file->path);
    FOR_EACH(link, &file->links)
        if (secret_file_named(*link))
            strings_add(paths, *link);
}

static int open_record(const char *record) {
    AUTO_FREE char *section = xstrdup(record);
    path_to_parent(section);
    BEST_EFFORT(mkdir(section, 0700));
    BEST_EFFORT(mkdir(record, 0700));
    return open_canonical(record, O_PATH | O_DIRECTORY);
}

void secret_places_update(const struct secret_places *places, const struct placeholder_files *files) {
    AUTO(strings_free) struct strings found = {0}, closed = {0};
    AUTO_CLOSE int record = -EBADF;
    if (!places->record)
        return;
    FOR_EACH(file, files) {
        if (file->values.count || file->is_closed)
            add_names(file, &found);
        if (file->is_closed)
            strings_add(&closed, file->path);
    }
    FOR_EACH(path, &found)
        if (!strings_contain(&places->paths, *path)) {
            record = record < 0 ? open_record(places->record) : record;
            BEST_EFFORT(symlinkat(*path, record, state_file_name(*path).text));
        }
    FOR_EACH(path, &places->paths)
        if (places->paths.count > KEPT_IDLE && !strings_contain(&found, *path) &&
            !path_below_any(*path, &closed)) {
            record = record < 0 ? open_record(places->record) : record;
            BEST_EFFORT(unlinkat(record, state_file_name(*path).text, 0));
        }
}

void secret_places_free(struct secret_places *places) {
    free(places->record);
    strings_free(&places->paths);
}
