#include "plan/accounts.h"

#define MAX_FILE (16 * MIB)
#define SSH_DIRECTORY "/etc/ssh"
#define MAX_SSH_FILES 256

/* Covers a public file with a copy that the sandbox's user owns, with `line` in front. */
static int show_copy(struct view *view, const struct host_facts *host, const char *path, const char *line) {
    AUTO(resolved_free) struct resolved file = {0};
    AUTO(buffer_free) struct buffer text = {0};
    if (host_resolve(host, path, &file) < 0 || !S_ISREG(file.mode) || !(file.mode & S_IROTH))
        return 0;
    const struct view_entry *cover = view_cover(view, file.path);
    buffer_add_text(&text, line);
    if (!cover || cover->kind != VIEW_RO_BIND || host->ask->read(file.path, S_IROTH, &text, MAX_FILE) < 0)
        return 0;
    return view_put(view, VIEW_MASK, file.path, false, text.data) ? 0 : -ENOMEM;
}

static int add_own_account(struct view *view, const struct host_facts *host,
                           const struct identity *identity) {
    AUTO_FREE char *user = host->ask->passwd_line(identity->uid);
    if (!user)
        return 0;
    TRY(show_copy(view, host, "/etc/passwd", user));
    AUTO_FREE char *group = host->ask->group_line(identity->gid);
    return group ? show_copy(view, host, "/etc/group", group) : 0;
}

static int add_matches(const struct host_facts *host, struct strings *files, const char *pattern) {
    AUTO_FREE char *full = *pattern == '/' ? strdup(pattern) : path_join(SSH_DIRECTORY, pattern);
    AUTO(strings_free) struct strings found = {0};
    TRY(full ? host->ask->glob(full, &found) : -ENOMEM);
    FOR_EACH(path, &found)
        if (files->count < MAX_SSH_FILES && !strings_contain(files, *path))
            TRY(strings_add(files, *path));
    return 0;
}

static int add_ssh_includes(const struct host_facts *host, struct strings *files, const char *path) {
    static const char separators[] = " \t\r=\"";
    AUTO(buffer_free) struct buffer text = {0};
    char *rest = host_read(host, path, &text, MAX_FILE) < 0 ? NULL : text.data;
    for (char *line, *words; (line = strsep(&rest, "\n"));) {
        const char *word = strtok_r(line, separators, &words);
        if (word && strcasecmp(word, "Include") == 0)
            while ((word = strtok_r(NULL, separators, &words)) && *word != '#')
                TRY(add_matches(host, files, word));
    }
    return 0;
}

/* ssh refuses an included file that belongs to neither root nor the user. */
static int adopt_ssh_includes(struct view *view, const struct host_facts *host) {
    AUTO(strings_free) struct strings files = {0};
    TRY(add_ssh_includes(host, &files, SSH_DIRECTORY "/ssh_config"));
    for (size_t i = 0; i < files.count; i++)
        TRY(show_copy(view, host, files.items[i], "") ?: add_ssh_includes(host, &files, files.items[i]));
    return 0;
}

int accounts_show(struct view *view, const struct view_inputs *inputs) {
    if (!inputs->places->account_home)
        TRY(add_own_account(view, inputs->host, inputs->identity));
    return adopt_ssh_includes(view, inputs->host);
}
