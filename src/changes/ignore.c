#include "changes/ignore.h"

#include "policy/places.h"

/* A larger ignore file, or one that lies deeper, ignores nothing. */
#define MAX_RULES MIB
#define MAX_DEPTH 64

/* The longest plain text in the last component of a rule. An empty one rules nothing out. */
static void add_needle(struct buffer *needles, const char *rule) {
    const char *slash = strrchr(rule, '/'), *longest = rule;
    size_t size = 0;
    if (slash && !slash[1])
        return;
    for (const char *at = strpbrk(rule, "[\\") ? "" : slash ? slash + 1 : rule; *at;) {
        size_t plain = strcspn(at, "*? \t\n\v\f\r");
        if (plain > size) {
            longest = at;
            size = plain;
        }
        at += MAX(plain, 1);
    }
    buffer_add(needles, longest, size);
    buffer_put_u8(needles, 0);
}

bool ignorer_may_ignore(const struct ignorer *ignorer, const struct manifest *manifest, uint32_t index) {
    const struct entry *entry = &manifest->items[index];
    if (entry_is_directory(entry) || change_kind(manifest, entry->parent) == CHANGE_TYPE)
        return true;
    const struct buffer *needles = ignorer ? ignorer->needles : &(struct buffer){0};
    for (size_t at = 0; at < needles->size; at += strlen(needles->data + at) + 1)
        if (strstr(entry->name, needles->data + at))
            return true;
    return needles->failed;
}

/* libgit2 takes rules only as if they stood at the top, so those of a subdirectory get its path put in front.
 */
static void add_rules(const struct ignorer *ignorer, const char *directory, char *text) {
    AUTO(buffer_free) struct buffer rules = {0};
    text = (char *)after_prefix(text, "\xef\xbb\xbf") ?: text;
    for (const char *line; (line = strsep(&text, "\n"));) {
        if (!line[strspn(line, " \r")] || *line == '#')
            continue;
        if (*line == '!')
            buffer_put_u8(&rules, *line++);
        else
            add_needle(ignorer->needles, line);
        const char *slash = strchr(line, '/');
        if (*directory) {
            buffer_put_u8(&rules, '/');
            for (const char *at = directory; *at; at++)
                buffer_addf(&rules, strchr("*?[\\", *at) ? "\\%c" : "%c", *at == '\n' ? '?' : *at);
            buffer_add_text(&rules, *line == '/' ? "" : slash && slash[1] && slash[1] != '\r' ? "/" : "/**/");
        }
        buffer_addf(&rules, "%s\n", line);
    }
    ignorer->git->ignore_add_rule(ignorer->repository, buffer_text(&rules));
}

static void load_rules(const struct ignorer *ignorer, int directory, const char *file, const char *path) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_CLOSE int fd = open_regular(directory, file);
    if (fd >= 0 && read_all(fd, &text, MAX_RULES) == 0)
        add_rules(ignorer, path, text.data);
}

/* False if the host's file is the one that counts. */
static bool load_own_rules(const struct ignorer *ignorer, struct changes *changes, uint32_t directory,
                           const char *path) {
    AUTO(buffer_free) struct buffer text = {0};
    uint32_t file =
        ignorer->side == AFTER ? manifest_child(&changes->manifest, directory, ".gitignore") : NO_ENTRY;
    if (file != NO_ENTRY && S_ISREG(changes->manifest.items[file].after.mode) &&
        changes_read(changes, file, AFTER, &text, MAX_RULES) == 0)
        add_rules(ignorer, path, text.data);
    return file != NO_ENTRY;
}

bool ignorer_ignores(const struct ignorer *ignorer, struct changes *changes, uint32_t index) {
    const struct entry *entry = &changes->manifest.items[index];
    size_t depth = 0;
    for (uint32_t at = index; at != NO_ENTRY && depth <= MAX_DEPTH; at = changes->manifest.items[at].parent)
        depth++;
    if (!ignorer || entry->root || !index || depth > MAX_DEPTH)
        return false;
    AUTO_FREE char *path = manifest_path(&changes->manifest, index);
    AUTO_FREE char *spelled = xasprintf("%s%s", path, entry_is_directory(entry) ? "/" : "");
    int ignored = 0;
    ignorer->git->ignore_path_is_ignored(&ignored, ignorer->repository, spelled);
    if (!ignored && !load_own_rules(ignorer, changes, index, path) && S_ISDIR(entry->before.mode) &&
        changes->host.count)
        load_rules(ignorer, root_fds_enter(&changes->host, &changes->manifest, index), ".gitignore", path);
    return ignored;
}

bool ignorer_ignores_path(const struct ignorer *ignorer, int top, const char *path) {
    int ignored = 0;
    for (const char *slash = path; !ignored && (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *directory = xstrndup(path, slash - path + 1);
        AUTO_FREE char *rules = xasprintf("%s.gitignore", directory);
        ignorer->git->ignore_path_is_ignored(&ignored, ignorer->repository, directory);
        directory[slash - path] = '\0';
        load_rules(ignorer, top, rules, directory);
    }
    if (!ignored)
        ignorer->git->ignore_path_is_ignored(&ignored, ignorer->repository, path);
    return ignored;
}

int ignorer_start(struct ignorer *ignorer, struct changes *changes, const char *global_rules,
                  struct error *error) {
    return ignorer_start_on(ignorer, changes, BEFORE, global_rules, error);
}

int ignorer_start_on(struct ignorer *ignorer, struct changes *changes, enum side side,
                     const char *global_rules, struct error *error) {
    AUTO_FREE char *global = xstrdup(global_rules);
    git_config *no_settings;
    *ignorer = (struct ignorer){.needles = xcalloc(1, sizeof *ignorer->needles), .side = side};
    TRY(libgit2_start(&ignorer->git, error));
    const struct libgit2 *git = ignorer->git;
    if (git->repository_new(&ignorer->repository) < 0 || git->config_new(&no_settings) < 0)
        return out_of_memory(error);
    git->repository_set_config(ignorer->repository, no_settings);
    /* libgit2 has this rule of its own. */
    add_needle(ignorer->needles, ".git");
    add_rules(ignorer, "", global);
    int workspace = changes->host.count ? changes->host.tops[0] : -EBADF;
    load_rules(ignorer, workspace, ".git/info/exclude", "");
    if (!load_own_rules(ignorer, changes, 0, ""))
        load_rules(ignorer, workspace, ".gitignore", "");
    return 0;
}

void ignore_read_global(const char *home, struct buffer *rules) {
    AUTO_FREE char *path =
        place_expand("$XDG_CONFIG_HOME/git/ignore", home) ?: place_expand("~/.config/git/ignore", home);
    if (path)
        read_file(AT_FDCWD, path, rules, MAX_RULES);
}
