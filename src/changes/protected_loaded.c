/* Ordinary files that an agent's client loads at its start, outside the jail and with no tool call. Gemini
 * CLI exports what .env sets, and each client sends its instruction files to the model, through any link. */
#include <ctype.h>
#include <strings.h>

#include "base/text.h"
#include "changes/protected_marks.h"

/* A larger file is held. */
#define MAX_FILE MIB

static const char *const loaded_names[] = {ENVIRONMENT_FILE,  "AGENTS.md", "AGENTS.override.md", "CLAUDE.md",
                                           "CLAUDE.local.md", "GEMINI.md", "CONTEXT.md"};

/* How the names of variables start that have a shell, the loader, node or git run other code, or that move
 * the client's or specjail's settings. */
static const char *const dangerous_starts[] = {"BASH_ENV",      "BASH_FUNC_",        "SHELLOPTS",
                                               "PS4",           "PROMPT_COMMAND",    "ZDOTDIR",
                                               "LD_PRELOAD",    "LD_AUDIT",          "LD_LIBRARY_PATH",
                                               "GCONV_PATH",    "OPENSSL_CONF",      "NODE_OPTIONS",
                                               "GIT_ASKPASS",   "GIT_CONFIG",        "GIT_DIR",
                                               "GIT_EXEC_PATH", "GIT_EXTERNAL_DIFF", "GIT_PROXY_COMMAND",
                                               "GIT_SSH",       "GEMINI_CLI_",       "GEMINI_SANDBOX",
                                               "XDG_",          "SPECJAIL_"};

/* Projects often give node more memory there. */
static bool only_sizes_heap(const char *setting) {
    const char *value = after_prefix(setting, "NODE_OPTIONS=") ?: "";
    value += strspn(value, "\"'");
    value = after_prefix(value, "--max-old-space-size=") ?: after_prefix(value, "--max_old_space_size=");
    return value && isdigit((uint8_t)*value) && !value[strspn(value, "0123456789\"' \r")];
}

/* Readers differ on what may stand before a name, so it counts wherever a word starts outside a comment. */
static bool sets_dangerous(const char *line) {
    if (*line == '#' && !strstr(line, "\u2028") && !strstr(line, "\u2029"))
        return false;
    FOR_TABLE(start, dangerous_starts)
        for (const char *at = line; (at = strstr(at, *start)); at++)
            if ((at == line || !(isalnum((uint8_t)at[-1]) || strchr("_${", at[-1]))) && !only_sizes_heap(at))
                return true;
    return false;
}

/* `path` may lead through links. A file tool's edit, whose text is not known, is judged by its new part. */
static bool gains_dangerous(const struct marker *marker, const char *path, const char *canonical) {
    AUTO(buffer_free) struct buffer before = {0}, after = {0};
    int result = planned_read(&marker->planned, canonical, &after, MAX_FILE);
    if (result < 0)
        return result != -ENODATA;
    AUTO_CLOSE int old = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    buffer_add_text(&before, "\n");
    BEST_EFFORT(read_all(old, &before, MAX_FILE));
    buffer_add_text(&before, "\n");
    if (strlen(buffer_text(&after)) != after.size)
        return true;
    for (char *rest = after.data, *line; (line = strsep(&rest, "\r\n"));) {
        if (!sets_dangerous(line))
            continue;
        AUTO_FREE char *plain = xasprintf("\n%s\n", line), *windows = xasprintf("\n%s\r\n", line);
        if (!strstr(buffer_text(&before), plain) && !strstr(buffer_text(&before), windows))
            return true;
    }
    return false;
}

bool environment_gets_worse(const struct marker *marker, uint32_t index) {
    AUTO_FREE char *path = manifest_full_path(marker->planned.plan, index);
    return gains_dangerous(marker, path, path);
}

static void judge_link(struct marker *marker, uint32_t directory, const char *name) {
    AUTO_FREE char *top = manifest_full_path(marker->planned.plan, directory), *path = path_join(top, name);
    AUTO(resolved_free) struct resolved end = {0}, again = {0};
    uint32_t nearest;
    if (planned_resolve(&marker->planned, path, &end) < 0)
        return;
    manifest_find(marker->planned.plan, end.path, &nearest);
    if (strcasecmp(name, ENVIRONMENT_FILE) == 0) {
        if (nearest != NO_ENTRY && S_ISREG(end.mode) && gains_dangerous(marker, path, end.path))
            mark_path(marker, path, PROTECTED_ENVIRONMENT);
    } else if (nearest == NO_ENTRY ||
               !(ends_with(end.path, ".md") || ends_with(end.path, ".mdc") || ends_with(end.path, "rules"))) {
        mark_way(marker, path, PROTECTED_INSTRUCTIONS, &again);
    }
}

void mark_new_loaded_link(struct marker *marker, uint32_t index) {
    const struct entry *entry = &marker->planned.plan->items[index];
    FOR_TABLE(name, loaded_names)
        if (strcasecmp(entry->name, *name) == 0)
            judge_link(marker, entry->parent, entry->name);
}

void mark_hosts_loaded_links(struct marker *marker, uint32_t directory) {
    FOR_TABLE(name, loaded_names)
        if (S_ISLNK(host_child(&marker->planned, directory, *name)))
            judge_link(marker, directory, *name);
}
