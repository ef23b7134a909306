#include "agents/checkup.h"

#include <glob.h>

#include "agents/codex_trust.h"
#include "agents/entry.h"
#include "agents/exemption.h"
#include "agents/file_tools.h"
#include "agents/settings_file.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/layout.h"

/* The files that a client reads besides the two that we install into. A relative one is in the project. */
static const struct {
    const struct agent *client;
    const char *path;
} further_files[] = {
    {&claude_client, ".claude/settings.local.json"},
    {&claude_client, "/etc/claude-code/managed-settings.json"},
    {&gemini_client, "/etc/gemini-cli/settings.json"},
};

#define OWN_SANDBOX "the client's own sandbox is on, and specjail cannot start inside it"

/* Settings that keep the hook from working. */
static const struct hindrance {
    const struct agent *client;
    const char *section, *key;
    bool value;
    const char *effect;
} hindrances[] = {
    {&claude_client, NULL, "disableAllHooks", true, "hooks are switched off"},
    {&claude_client, NULL, "allowManagedHooksOnly", true, "hooks are switched off"},

    {&gemini_client, "hooksConfig", "enabled", false, "hooks are switched off"},
    {&gemini_client, "tools", "sandbox", true, OWN_SANDBOX},
    {&gemini_client, "security", "toolSandboxing", true, OWN_SANDBOX},
    {&antigravity_client, "specjail", "enabled", false, "the hook is switched off"},
};

struct settings_source {
    char *path;
    struct settings_file file;
};

struct checkup {
    const struct agent *client;
    const char *project;
    struct {
        struct settings_source *items;
        size_t count;
    } sources; /* each overrides those before it */
    struct buffer codex_config;
    struct strings installed_in;
    char *program; /* of the last hook that was found */
    struct buffer problems, fixes;
};

static void checkup_free(struct checkup *checkup) {
    FOR_EACH(source, &checkup->sources) {
        free(source->path);
        settings_file_free(&source->file);
    }
    free(checkup->sources.items);
    buffer_free(&checkup->codex_config);
    strings_free(&checkup->installed_in);
    free(checkup->program);
    buffer_free(&checkup->problems);
    buffer_free(&checkup->fixes);
}

static void add_clause(struct buffer *out, const char *clause) {
    if (!strstr(buffer_text(out), clause))
        buffer_addf(out, "%s%s", out->size ? "; " : "", clause);
}

#define complain(checkup, fix, ...)                                                                          \
    do {                                                                                                     \
        struct error problem;                                                                                \
        error_set(&problem, 0, __VA_ARGS__);                                                                 \
        add_clause(&(checkup)->problems, problem.text);                                                      \
        add_clause(&(checkup)->fixes, fix);                                                                  \
    } while (0)

/* Takes `path` over. */
static int add_source(struct checkup *checkup, char *path) {
    struct error error;
    struct settings_source *source = path ? LIST_ADD(&checkup->sources) : NULL;
    if (!source) {
        free(path);
        return -ENOMEM;
    }
    source->path = path;
    if (settings_file_read(&source->file, path, NULL, &error) < 0)
        complain(checkup, "correct that file", "%s: %s", path, error.text);
    return 0;
}

static int read_sources(struct checkup *checkup, const struct places *places) {
    TRY(add_source(checkup, settings_file_path(checkup->client, places, NULL)));
    if (checkup->project)
        TRY(add_source(checkup, settings_file_path(checkup->client, places, checkup->project)));
    FOR_TABLE(further, further_files)
        if (further->client == checkup->client && (*further->path == '/' || checkup->project))
            TRY(add_source(checkup, *further->path == '/' ? strdup(further->path)
                                                          : path_join(checkup->project, further->path)));
    if (checkup->client != &codex_client)
        return 0;
    const char *hooks = checkup->sources.items[0].path;
    AUTO_FREE char *config = xasprintf("%.*sconfig.toml", (int)(path_last_name(hooks) - hooks), hooks);
    if (config)
        BEST_EFFORT(read_file(AT_FDCWD, config, &checkup->codex_config, SETTINGS_FILE_LIMIT));
    return config ? 0 : -ENOMEM;
}

static void check_trust(struct checkup *checkup, const struct settings_source *source, const json_t *group,
                        size_t position, size_t index) {
    static const char *const states[] = {[CODEX_UNTRUSTED] = "it is not trusted yet",
                                         [CODEX_MODIFIED] = "it has changed since it was trusted",
                                         [CODEX_DISABLED] = "it is switched off"};
    const char *config = buffer_text(&checkup->codex_config);
    struct error error;
    int trust = codex_trust_of(config, source->path, group, position, index, &error);
    if (trust == CODEX_UNTRUSTED)
        trust = codex_trust_of(config, source->file.path, group, position, index, &error);
    if (trust < 0)
        complain(checkup, CODEX_TRUST_STEP, "cannot tell whether Codex trusts the hook: %s", error.text);
    else if (trust != CODEX_TRUSTED)
        complain(checkup, CODEX_TRUST_STEP, "Codex skips the hook in silence: %s", states[trust]);
}

static const char *missed_tool(const struct agent *client, const json_t *group) {
    const char *name;
    for (const char *const *tool = client->shell_tools; *tool; tool++)
        if (!entry_matches(group, *tool))
            return *tool;
    for (size_t i = 0; (name = file_tools_name(client->name, i)) && entry_matches(group, name); i++)
        continue;
    return name;
}

static bool is_listed(const json_t *names, const json_t *handler) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (json_equal(json_array_get(names, i),
                       json_object_get(handler, "name") ?: json_object_get(handler, "command")))
            return true;
    return false;
}

static void check_ours(struct checkup *checkup, const struct settings_source *source, const json_t *group,
                       const json_t *handler) {
    const struct agent *client = checkup->client;
    const char *obstacle = settings_file_obstacle(client, &source->file.document);
    const char *missed = missed_tool(client, group);
    free(checkup->program);
    const char *program = checkup->program = entry_program(handler);
    struct error again;
    error_set(&again, 0, "specjail hook install %s%s", client->name,
              source == checkup->sources.items ? "" : " --project");
    checkup->problems.failed |= !program || strings_add(&checkup->installed_in, source->path) < 0;
    if (obstacle)
        complain(checkup, "take them out", "%s does not read %s, which has %s", client->title, source->path,
                 obstacle);
    if (program && *program != '/')
        complain(checkup, again.text, "the hook does not name specjail by an absolute path");
    else if (program && access(program, X_OK) < 0)
        complain(checkup, again.text, "%s is gone, so every call is blocked", program);
    else if (program && checkup->project && path_below(program, checkup->project))
        complain(checkup, "install a copy from elsewhere", "%s lies in this workspace", program);
    if (!entry_is_guarded(client, handler))
        complain(checkup, again.text, "if the hook fails, the call runs unconfined");
    if (missed)
        complain(checkup, again.text, "the hook's matcher misses %s", missed);
    FOR_EACH(other, &checkup->sources)
        if (is_listed(json_object_get(json_object_get(other->file.document.root, "hooksConfig"), "disabled"),
                      handler))
            complain(checkup, "take it off that list",
                     "the hook is switched off by hooksConfig.disabled in %s", other->path);
}

static bool sees_shell_calls(const struct agent *client, const json_t *group) {
    for (const char *const *tool = client->shell_tools; *tool; tool++)
        if (entry_matches(group, *tool))
            return true;
    return false;
}

#define RIVAL_FIX "make sure that no other hook rewrites shell calls"

static void check_groups(struct checkup *checkup, const struct settings_source *source,
                         const json_t *groups) {
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i), *handlers = json_object_get(group, "hooks");
        for (size_t j = 0; j < json_array_size(handlers); j++) {
            const json_t *handler = json_array_get(handlers, j);
            if (entry_is_ours(checkup->client, handler)) {
                check_ours(checkup, source, group, handler);
                if (checkup->client == &codex_client)
                    check_trust(checkup, source, group, i, j);
            } else if (sees_shell_calls(checkup->client, group)) {
                complain(checkup, RIVAL_FIX, "another hook in %s could replace the rewrite: %.60s",
                         source->path,
                         json_get_text(handler, json_object_get(handler, "command") ? "command" : "type"));
            }
        }
    }
}

static void check_source(struct checkup *checkup, const struct settings_source *source) {
    const char *key;
    json_t *section;
    json_object_foreach(source->file.document.root, key, section) {
        if (checkup->client->names_hooks ? streq(key, entry_section(checkup->client)) ||
                                               !json_is_false(json_object_get(section, "enabled"))
                                         : streq(key, "hooks"))
            check_groups(checkup, source, json_object_get(section, checkup->client->event));
    }
}

static void check_hindrance(struct checkup *checkup, const struct hindrance *hindrance) {
    for (size_t i = checkup->sources.count; i--;) {
        const json_t *root = checkup->sources.items[i].file.document.root;
        const json_t *value = json_object_get(
            hindrance->section ? json_object_get(root, hindrance->section) : root, hindrance->key);
        if (!value)
            continue;
        if (!json_is_false(value) == hindrance->value)
            complain(checkup, "change that setting", "%s: see %s%s%s in %s", hindrance->effect,
                     hindrance->section ?: "", hindrance->section ? "." : "", hindrance->key,
                     checkup->sources.items[i].path);
        return;
    }
}

/* Whether a file beside one of the settings files matches `pattern` and holds `text`. */
static bool any_file_holds(const struct checkup *checkup, const char *pattern, const char *text) {
    bool holds = false;
    FOR_EACH(source, &checkup->sources) {
        AUTO(buffer_free) struct buffer where = {0};
        AUTO(globfree) glob_t found = {0};
        text_add_glob(&where, source->path);
        if (where.failed)
            continue;
        buffer_truncate(&where, path_last_name(where.data) - where.data);
        buffer_add_text(&where, pattern);
        glob(where.data, 0, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++) {
            AUTO(buffer_free) struct buffer contents = {0};
            AUTO_CLOSE int fd = open_at(AT_FDCWD, found.gl_pathv[i], O_RDONLY | O_NONBLOCK | O_NOCTTY);
            holds |= fd >= 0 && read_all(fd, &contents, SETTINGS_FILE_LIMIT) >= 0 &&
                     strstr(buffer_text(&contents), text);
        }
    }
    return holds;
}

/* Whether any of the settings has a string that starts with `start` in that list. */
static bool any_list_has(const struct checkup *checkup, const char *section, const char *key,
                         const char *start) {
    FOR_EACH(source, &checkup->sources) {
        const json_t *list = json_object_get(json_object_get(source->file.document.root, section), key);
        for (size_t i = 0; i < json_array_size(list); i++)
            if (after_prefix(json_string_value(json_array_get(list, i)) ?: "", start))
                return true;
    }
    return false;
}

/* The client matches these against the rewritten command. */
static bool restricts_commands(const struct checkup *checkup) {
    if (checkup->client == &claude_client)
        return any_list_has(checkup, "permissions", "deny", "Bash(") ||
               any_list_has(checkup, "permissions", "ask", "Bash(");
    if (checkup->client == &codex_client)
        return any_file_holds(checkup, "rules/*.rules", "\"forbidden\"") ||
               any_file_holds(checkup, "rules/*.rules", "\"prompt\"");
    return checkup->client == &gemini_client &&
           (any_list_has(checkup, "tools", "exclude", "run_shell_command(") ||
            (any_file_holds(checkup, "policies/*.toml", "run_shell_command") &&
             (any_file_holds(checkup, "policies/*.toml", "\"deny\"") ||
              any_file_holds(checkup, "policies/*.toml", "\"ask_user\""))));
}

/* For a client whose sandbox is on. */
static void check_exemption(struct checkup *checkup, bool is_exempt, const char *fix) {
    if (!exemption_is_possible(checkup->program))
        complain(checkup, "install specjail from a path of only letters, digits and _-./", OWN_SANDBOX);
    else if (!is_exempt)
        complain(checkup, fix, OWN_SANDBOX);
}

static void check_claude_sandbox(struct checkup *checkup) {
    AUTO_FREE char *entry = exemption_for_claude(checkup->program);
    struct error fix;
    bool is_on = false;
    FOR_EACH(source, &checkup->sources) {
        const json_t *value =
            json_object_get(json_object_get(source->file.document.root, "sandbox"), "enabled");
        is_on = value ? json_is_true(value) : is_on;
    }
    if (!is_on || !entry)
        return;
    error_set(&fix, 0, "add \"%s\" to sandbox.excludedCommands in your settings", entry);
    check_exemption(checkup, any_list_has(checkup, "sandbox", "excludedCommands", entry), fix.text);
}

static void check_codex_config(struct checkup *checkup) {
    AUTO_FREE char *rule = exemption_for_codex(checkup->program);
    const char *config = buffer_text(&checkup->codex_config);
    AUTO_FREE char *hooks = codex_setting(config, "features", "hooks");
    AUTO_FREE char *sandbox = codex_setting(config, "", "sandbox_mode");
    if (hooks && streq(hooks, "false"))
        complain(checkup, "change that setting", "hooks are switched off: see features.hooks in config.toml");
    if (!streq(sandbox ?: "", "danger-full-access"))
        check_exemption(checkup, rule && any_file_holds(checkup, "rules/*.rules", rule),
                        "install with --auto-approve, which has Codex start specjail outside that sandbox");
    if (strstr(config, "[[hooks.PreToolUse"))
        complain(checkup, RIVAL_FIX, "another hook in config.toml could replace the rewrite");
}

void checkup_client(const struct agent *client, const struct places *places, const char *project,
                    struct finding *finding) {
    AUTO(checkup_free) struct checkup checkup = {client, project};
    checkup.problems.failed |= read_sources(&checkup, places) < 0;
    bool is_readable = !checkup.problems.size;
    FOR_EACH(source, &checkup.sources)
        check_source(&checkup, source);
    if (!checkup.installed_in.count && is_readable && !checkup.problems.failed) {
        conclude(finding, FINDING_SKIP, NULL, "not installed; 'specjail hook install %s' does that",
                 client->name);
        return;
    }
    FOR_TABLE(hindrance, hindrances)
        if (hindrance->client == client && checkup.installed_in.count)
            check_hindrance(&checkup, hindrance);
    if (client == &codex_client && checkup.program)
        check_codex_config(&checkup);
    if (client == &claude_client && checkup.program)
        check_claude_sandbox(&checkup);
    if (checkup.program && restricts_commands(&checkup))
        complain(&checkup, "state them as Rego in specjail's policy",
                 "its rules against single shell commands do not match the rewritten call");
    if (checkup.installed_in.count > 1)
        complain(&checkup, "uninstall one", "it is installed in %s and in %s, and either rewrite may win",
                 checkup.installed_in.items[0], checkup.installed_in.items[1]);
    if (checkup.problems.size || checkup.problems.failed)
        conclude(finding, FINDING_WARN, buffer_text(&checkup.fixes), "%s",
                 checkup.problems.failed ? strerror(ENOMEM) : checkup.problems.data);
    else
        conclude(finding, FINDING_OK, NULL, "installed in %s%s", checkup.installed_in.items[0],
                 client == &codex_client ? ", and trusted" : "");
}

char *checkup_project(const struct places *places) {
    AUTO_FREE char *project = layout_default_workspace(places);
    return project && !path_below(places->real_home, project) ? TAKE(project) : NULL;
}

int checkup_all(const struct places *places, struct findings *findings) {
    static const char *const rows[] = {"hook.antigravity", "hook.claude", "hook.codex", "hook.gemini"};
    AUTO_FREE char *project = checkup_project(places);
    FOR_TABLE(row, rows) {
        const struct agent *client;
        struct finding *finding = LIST_ADD(findings);
        if (!finding)
            return -ENOMEM;
        finding->name = *row;
        TRY(agent_find(strchr(*row, '.') + 1, &client, &finding->detail));
        checkup_client(client, places, project, finding);
    }
    return 0;
}
