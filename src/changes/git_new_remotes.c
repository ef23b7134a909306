#include "changes/git_new_remotes.h"

#include "base/fd.h"
#include "base/path.h"
#include "policy/git_remotes.h"

static bool is_git_directory(const char *path) {
    AUTO_FREE char *head = path_join(path, "HEAD");
    return streq(path_last_name(path), ".git") || strstr(path, "/.git/") || access(head, F_OK) == 0;
}

static int find_new(struct changes *changes, uint32_t index, const char *directory, struct strings *added,
                    struct error *error) {
    AUTO(buffer_free) struct buffer config = {0};
    AUTO(strings_free) struct strings before = {0}, after = {0};
    if (changes_read(changes, index, AFTER, &config, GIT_CONFIG_MAX) < 0) {
        strings_add(added, GIT_REMOTES_ALL);
        return 0;
    }
    if (!strcasestr(buffer_text(&config), "remote") && strlen(buffer_text(&config)) == config.size)
        return 0;
    TRY(git_remotes_parse(&config, &after, error) ?: git_remotes_read(directory, &before, error));
    FOR_EACH(line, &after)
        if (!strings_contain(&before, *line))
            strings_add(added, *line);
    return 0;
}

int git_record_new_remotes(int state, struct changes *changes, struct error *error) {
    FOR_EACH(entry, &changes->manifest) {
        uint32_t index = entry - changes->manifest.items;
        mode_t mode = entry->after.mode;
        bool is_config = streq(entry->name, "config") && S_ISREG(mode);
        /* Such a .git brings along the configuration of another place. */
        bool is_redirected =
            streq(entry->name, ".git") && mode && (!S_ISDIR(mode) || entry->peer != NO_ENTRY);
        if ((!is_config && !is_redirected) || entry->flags & LANDED)
            continue;
        AUTO(strings_free) struct strings added = {0};
        AUTO_FREE char *directory = manifest_full_path(&changes->manifest, index);
        if (!directory)
            return out_of_memory(error);
        if (is_redirected)
            strings_add(&added, GIT_REMOTES_ALL);
        else if (path_to_parent(directory) && is_git_directory(directory))
            TRY(find_new(changes, index, directory, &added, error));
        CHECK(added.count ? git_remotes_distrust(state, directory, &added) : 0, error,
              "cannot record the new remotes of %s", directory);
    }
    return 0;
}
