#include "plan/etc.h"

#include "policy/ruling.h"

#define MAX_FILE (16 * MIB)
#define MAX_HOSTS (64 * KIB)
#define BLANKS " \t\r"
#define SSH_DIRECTORY "/etc/ssh"
#define MAX_SSH_FILES 256

static int read_text(const struct view_inputs *inputs, const char *path, struct buffer *text, size_t limit) {
    AUTO(resolved_free) struct resolved file = {0};
    return view_resolve(inputs, path, &file) ?: inputs->host->ask->read(file.path, 0, text, limit);
}

/* A mask covers a link as well as a file. Where there is neither, resolvers ask loopback anyway. */
static void cover(struct view *view, const char *path, const char *text) {
    const struct view_entry *around = view_cover(view, path);
    if (around && around->kind == VIEW_RO_BIND)
        view_put(view, VIEW_MASK, path, false, text);
}

/* Covers a public file with a copy that the sandbox's user owns, with `line` in front. */
static void show_copy(struct view *view, const struct view_inputs *inputs, const char *path,
                      const char *line) {
    AUTO(resolved_free) struct resolved file = {0};
    AUTO(buffer_free) struct buffer text = {0};
    buffer_add_text(&text, line);
    if (view_resolve(inputs, path, &file) == 0 && S_ISREG(file.mode) &&
        inputs->host->ask->read(file.path, S_IROTH, &text, MAX_FILE) >= 0)
        cover(view, file.path, buffer_text(&text));
}

static void add_own_account(struct view *view, const struct view_inputs *inputs) {
    AUTO_FREE char *user = inputs->host->ask->passwd_line(inputs->identity->uid);
    AUTO_FREE char *group = user ? inputs->host->ask->group_line(inputs->identity->gid) : NULL;
    if (user)
        show_copy(view, inputs, "/etc/passwd", user);
    if (group)
        show_copy(view, inputs, "/etc/group", group);
}

static void add_matches(const struct host_facts *host, struct strings *files, const char *pattern) {
    AUTO_FREE char *full = *pattern == '/' ? xstrdup(pattern) : path_join(SSH_DIRECTORY, pattern);
    AUTO(strings_free) struct strings found = {0};
    host->ask->glob(full, &found);
    FOR_EACH(path, &found)
        if (files->count < MAX_SSH_FILES && !strings_contain(files, *path))
            strings_add(files, *path);
}

static void add_ssh_includes(const struct view_inputs *inputs, struct strings *files, const char *path) {
    static const char separators[] = BLANKS "=\"";
    AUTO(buffer_free) struct buffer text = {0};
    char *rest = read_text(inputs, path, &text, MAX_FILE) < 0 ? NULL : text.data;
    for (char *line, *words; (line = strsep(&rest, "\n"));) {
        const char *word = strtok_r(line, separators, &words);
        if (word && strcasecmp(word, "Include") == 0)
            while ((word = strtok_r(NULL, separators, &words)) && *word != '#')
                add_matches(inputs->host, files, word);
    }
}

/* ssh refuses an included file that belongs to neither root nor the user. */
static void adopt_ssh_includes(struct view *view, const struct view_inputs *inputs) {
    AUTO(strings_free) struct strings files = {0};
    add_ssh_includes(inputs, &files, SSH_DIRECTORY "/ssh_config");
    for (size_t i = 0; i < files.count; i++) {
        show_copy(view, inputs, files.items[i], "");
        add_ssh_includes(inputs, &files, files.items[i]);
    }
}

/* Loopback, a blocked name's 0.0.0.0, and the multicast lines that distributions ship. */
static bool stays_inside(struct address address) {
    return address_is_loopback(address) || address.bytes[address_is_v4(address) ? 12 : 0] == 0 ||
           address.bytes[0] == 0xff || (address.bytes[0] == 0xfe && address.bytes[1] == 0);
}

/* Leaves out each name that would take a command past our DNS. Returns whether there was one. */
static bool filter_hosts(char *text, const struct network_policy *policy, struct buffer *out) {
    bool dropped = false;
    for (char *line; (line = strsep(&text, "\n"));) {
        struct address address;
        struct hostname name;
        char *rest;
        line[strcspn(line, "#")] = '\0';
        const char *first = strtok_r(line, BLANKS, &rest);
        if (!first || !address_parse(first, &address))
            continue;
        size_t start = out->size;
        for (const char *word; (word = strtok_r(NULL, BLANKS, &rest));) {
            bool is_allowed = hostname_canonical(word, strlen(word), &name) &&
                              !streq(name.text, "localhost") && rules_know_name(policy, name.text);
            if (is_allowed || !stays_inside(address))
                dropped = true;
            else
                buffer_addf(out, "%s %s", out->size == start ? first : "", word);
        }
        buffer_add_text(out, out->size == start ? "" : "\n");
    }
    return dropped;
}

int etc_plan(struct view *view, const struct view_inputs *inputs) {
    AUTO(buffer_free) struct buffer hosts = {0};
    AUTO(buffer_free) struct buffer kept = {0};
    if (!inputs->places->account_home)
        add_own_account(view, inputs);
    adopt_ssh_includes(view, inputs);
    /* Resolvers take a search domain from the machine's name. The line that stops that makes some ask twice.
     */
    cover(view, "/etc/resolv.conf",
          inputs->host->has_domain ? "nameserver 127.0.0.1\nsearch .\n" : "nameserver 127.0.0.1\n");
    /* A long one is a block list, which is not worth its parsing here. */
    if (read_text(inputs, "/etc/hosts", &hosts, MAX_HOSTS) < 0)
        cover(view, "/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n");
    else if (filter_hosts(hosts.data, &inputs->policy->network, &kept))
        cover(view, "/etc/hosts", buffer_text(&kept));
    return buffer_status(&kept);
}
