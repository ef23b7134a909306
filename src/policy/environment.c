#include "policy/environment.h"

#include <fnmatch.h>
#include <unistd.h>

#include "policy/redact.h"
#include "policy/tables.h"

#define MAX_GIT_SETTINGS 1000

/* Nothing here may be a place where people keep a token: so no proxy's URL, and a registry's is left to
 * sandbox/registries.c. The variables that name a place of policy/tables.h pass too. */
static const char *const inherited[] = {
    /* The session. Every LC_ variable passes too. */
    "PATH", "USER", "LOGNAME", "SHELL", "TERM", "COLORTERM", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR",
    "CLICOLOR", "CLICOLOR_FORCE", "LANG", "LANGUAGE", "TZ", "CI", "EDITOR", "VISUAL", "PAGER", "TERMINFO",
    "MANPATH", "SOURCE_DATE_EPOCH", "XDG_DATA_DIRS", "XDG_CONFIG_DIRS", "LOCALE_ARCHIVE",
    /* git. */
    "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_DATE", "EMAIL", "GIT_CONFIG_NOSYSTEM", "GIT_EDITOR", "GIT_PAGER", "GIT_LFS_SKIP_SMUDGE",
    "GIT_SEQUENCE_EDITOR", "GIT_MERGE_AUTOEDIT", "GIT_DEFAULT_HASH", "GIT_ATTR_NOSYSTEM",
    "GIT_LITERAL_PATHSPECS",
    /* What git tells its hooks. Without these a command would work on another index or repository. */
    "GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_NAMESPACE", "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH",
    /* C and its kin. */
    "CC", "CXX", "CPP", "AR", "LD", "FC", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDLIBS", "CPATH",
    "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH",
    "CMAKE_PREFIX_PATH", "CMAKE_GENERATOR", "CMAKE_BUILD_TYPE", "CUDA_HOME", "ASAN_OPTIONS", "UBSAN_OPTIONS",
    /* Python. */ "PYTHONPATH", "PYTHONHOME", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED",
    "PYTHONUTF8", "PYTHONIOENCODING", "PYENV_VERSION", "CONDA_DEFAULT_ENV", "CONDA_EXE", "CONDA_SHLVL",
    "MAMBA_EXE",
    /* JavaScript. */
    "NODE_ENV", "NODE_PATH", "NODE_OPTIONS",
    /* Rust and Go. */ "RUSTUP_TOOLCHAIN", "RUSTFLAGS", "RUST_BACKTRACE", "GOBIN", "GOFLAGS", "GOTOOLCHAIN",
    "GOOS", "GOARCH", "CGO_ENABLED",
    /* The rest, and version managers. */ "CLASSPATH", "GEM_PATH", "PERL5LIB", "NIX_PATH", "NIX_PROFILES",
    "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "RBENV_VERSION", "NODENV_VERSION", "UV_PYTHON", "GOPRIVATE",
    /* Switches that change what a package manager installs, or which hooks run. */
    "PIP_NO_INDEX", "PIP_REQUIRE_VIRTUALENV", "PIP_ONLY_BINARY", "PIP_NO_BINARY", "UV_OFFLINE", "UV_FROZEN",
    "UV_LOCKED", "UV_NO_SYNC", "UV_EXCLUDE_NEWER", "UV_PROJECT_ENVIRONMENT", "POETRY_VIRTUALENVS_CREATE",
    "POETRY_VIRTUALENVS_IN_PROJECT", "PIPENV_VENV_IN_PROJECT", "HATCH_ENV", "MISE_ENV", "CARGO_NET_OFFLINE",
    "CARGO_BUILD_TARGET", "GOWORK", "BUNDLE_GEMFILE", "BUNDLE_WITHOUT", "BUNDLE_FROZEN", "SKIP", "HUSKY",
    "LEFTHOOK", "LEFTHOOK_EXCLUDE", "PIP_REQUIRE_HASHES", "npm_config_ignore_scripts",
    "NPM_CONFIG_IGNORE_SCRIPTS", "YARN_ENABLE_SCRIPTS",
    /* Refusals of telemetry. */
    "DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "DENO_NO_UPDATE_CHECK"};

/* Options, which pass unless one of them is a secret, or names a proxy that the sandbox could not reach. */
static const char *const options[] = {
    "MAVEN_OPTS", "MAVEN_ARGS",     "GRADLE_OPTS",    "JAVA_OPTS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS",
    "SBT_OPTS",   "PYTEST_ADDOPTS", "PYTHONWARNINGS", "RUBYOPT",   "RUSTDOCFLAGS",      "GOEXPERIMENT"};

/* The host's values of these would be wrong in a sandbox, so a pattern does not pass them. */
static const char *const ours[] = {"HOME",
                                   "PWD",
                                   "TMPDIR",
                                   "SPECJAIL_ID",
                                   "XDG_RUNTIME_DIR",
                                   "XDG_CACHE_HOME",
                                   "XDG_CONFIG_HOME",
                                   "XDG_DATA_HOME",
                                   "XDG_STATE_HOME"};

static bool names(const char *setting, const char *name, size_t length) {
    return *setting == *name && strncmp(setting, name, length) == 0 && setting[length] == '=';
}

static bool names_any(const char *setting, const char *const *table, size_t count) {
    while (count--)
        if (*setting == *table[count] && names(setting, table[count], strlen(table[count])))
            return true;
    return false;
}

static void inherit_places(struct strings *environment) {
    static const char *const *const tables[] = {toolchain_paths,  gitconfig_paths,     token_config_paths,
                                                properties_paths, script_config_paths, plain_config_paths};
    FOR_TABLE(table, tables)
        for (const char *const *pattern = *table; *pattern; pattern++)
            if (**pattern == '$')
                environment_apply(environment,
                                  short_format("%.*s", (int)strcspn(*pattern + 1, "/"), *pattern + 1).text);
    for (const struct path_setting *variable = path_variables; variable->key; variable++)
        environment_apply(environment, variable->key);
}

/* A word in single quotes, where '\'' and '\!' stand for those characters. Returns what follows it. */
static const char *add_quoted(const char *at, struct buffer *word) {
    for (const char *end; *at == '\'' && (end = strchr(at + 1, '\''));) {
        buffer_add(word, at + 1, end - at - 1);
        at = end + 1;
        if (*at != '\\' || !at[1])
            break;
        buffer_put_u8(word, at[1]);
        at += 2;
    }
    return at;
}

/* How `git -c` tells its hooks and aliases: 'name'='value', or 'name'= for true; before 2.31, 'name=value'.
 */
static void add_git_parameters(const char *at, struct gitconfig *config) {
    for (unsigned i = 0; i < MAX_GIT_SETTINGS && *(at += strspn(at, " ")) == '\''; i++) {
        AUTO(buffer_free) struct buffer name = {0}, value = {0};
        at = add_quoted(at, &name);
        char *sign = *at == '=' || !name.size ? NULL : strchr(name.data, '=');
        bool has_value = *at == '=' && *++at == '\'';
        at = add_quoted(at, &value);
        if (sign)
            *sign = '\0';
        gitconfig_add(config, buffer_text(&name), sign ? sign + 1 : has_value ? buffer_text(&value) : "true");
    }
}

void environment_git_settings(char *const *environment, struct gitconfig *config) {
    unsigned long count = strtoul(environment_get(environment, "GIT_CONFIG_COUNT") ?: "", NULL, 10);
    for (unsigned i = 0; i < MIN(count, MAX_GIT_SETTINGS); i++) {
        const char *name = environment_get(environment, short_format("GIT_CONFIG_KEY_%u", i).text);
        const char *value = environment_get(environment, short_format("GIT_CONFIG_VALUE_%u", i).text);
        if (!name || !value || !gitconfig_add(config, name, value))
            break;
    }
    add_git_parameters(environment_get(environment, "GIT_CONFIG_PARAMETERS") ?: "", config);
}

static void inherit_git_settings(struct strings *environment) {
    AUTO(gitconfig_free) struct gitconfig given = {0}, kept = {0};
    AUTO(buffer_free) struct buffer text = {0};
    environment_git_settings(environ, &given);
    FOR_EACH(setting, &given)
        redact_git_setting(setting, &text);
    gitconfig_parse(buffer_text(&text), text.size, &kept);
    FOR_EACH(setting, &kept) {
        size_t i = setting - kept.items;
        strings_addf(environment, "GIT_CONFIG_KEY_%zu=%s.%s%s%s", i, setting->section,
                     setting->subsection ?: "", setting->subsection ? "." : "", setting->key);
        strings_addf(environment, "GIT_CONFIG_VALUE_%zu=%s", i, setting->value);
    }
    if (kept.count)
        strings_addf(environment, "GIT_CONFIG_COUNT=%zu", kept.count);
}

void environment_inherit(struct strings *environment) {
    for (char **setting = environ; *setting; setting++)
        if (names_any(*setting, inherited, COUNT(inherited)) || after_prefix(*setting, "LC_") ||
            (names_any(*setting, options, COUNT(options)) && !command_has_secret(*setting) &&
             !strstr(*setting, "proxyHost")))
            strings_add(environment, *setting);
    inherit_places(environment);
    inherit_git_settings(environment);
}

const char *environment_get(char *const *environment, const char *name) {
    for (size_t length = strlen(name); environment && *environment; environment++)
        if (names(*environment, name, length))
            return *environment + length + 1;
    return NULL;
}

void environment_set(struct strings *environment, const char *name, const char *value) {
    char *setting = xasprintf("%s=%s", name, value);
    FOR_EACH(old, environment) {
        if (names(*old, name, strlen(name))) {
            free(*old);
            *old = setting;
            return;
        }
    }
    strings_take(environment, setting);
}

void environment_add_git_setting(struct strings *environment, const char *setting) {
    AUTO(buffer_free) struct buffer all = {0};
    const char *given = "";
    FOR_EACH(variable, environment)
        given = after_prefix(*variable, "GIT_CONFIG_PARAMETERS=") ?: given;
    buffer_addf(&all, "%s%s'", given, *given ? " " : "");
    for (; *setting; setting++)
        buffer_addf(&all, *setting == '\'' ? "'\\%c'" : "%c", *setting);
    buffer_add_text(&all, "'");
    environment_set(environment, "GIT_CONFIG_PARAMETERS", xcheck(all.failed ? NULL : all.data));
}

static void pass_matches(struct strings *environment, const char *pattern) {
    for (char **setting = environ; *setting; setting++) {
        AUTO_FREE char *name = xstrndup(*setting, strcspn(*setting, "="));
        const char *value = getenv(name);
        if (value && fnmatch(pattern, name, 0) == 0 && !names_any(*setting, ours, COUNT(ours)))
            environment_set(environment, name, value);
    }
}

void environment_apply(struct strings *environment, const char *setting) {
    AUTO_FREE char *name = xstrndup(setting, strcspn(setting, "="));
    const char *value = setting[strlen(name)] ? setting + strlen(name) + 1 : getenv(name);
    if (value)
        environment_set(environment, name, value);
    else if (strpbrk(name, "*?["))
        pass_matches(environment, name);
}
