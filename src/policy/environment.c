#include "policy/environment.h"

#include <unistd.h>

/* Nothing here may be a place where people keep a token: so no proxy, index or registry URLs. */
static const char *const inherited[] = {
    /* The session. Every LC_ variable passes too. */
    "PATH", "USER", "LOGNAME", "SHELL", "TERM", "COLORTERM", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR",
    "CLICOLOR", "CLICOLOR_FORCE", "LANG", "LANGUAGE", "TZ", "CI", "EDITOR", "VISUAL", "PAGER", "TERMINFO",
    "MANPATH", "SOURCE_DATE_EPOCH", "XDG_DATA_DIRS", "XDG_CONFIG_DIRS", "LOCALE_ARCHIVE",
    /* Certificates. */
    "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    /* The git identity. */
    "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_DATE",
    /* C and its kin. */
    "CC", "CXX", "CPP", "AR", "LD", "FC", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "LDLIBS", "CPATH",
    "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH",
    "CMAKE_PREFIX_PATH", "CMAKE_GENERATOR", "CMAKE_BUILD_TYPE", "CCACHE_DIR", "CUDA_HOME", "ASAN_OPTIONS",
    "UBSAN_OPTIONS",
    /* Python. */
    "VIRTUAL_ENV", "PYTHONPATH", "PYTHONHOME", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE",
    "PYTHONHASHSEED", "PYTHONUTF8", "PYTHONIOENCODING", "PYENV_ROOT", "PYENV_VERSION", "CONDA_PREFIX",
    "CONDA_DEFAULT_ENV", "CONDA_EXE", "MAMBA_ROOT_PREFIX", "CONDA_SHLVL", "MAMBA_EXE", "UV_CACHE_DIR",
    "UV_PYTHON_INSTALL_DIR", "UV_TOOL_DIR", "PIP_CACHE_DIR",
    /* JavaScript. */
    "NODE_ENV", "NODE_PATH", "NODE_OPTIONS", "NVM_DIR", "NVM_BIN", "FNM_DIR", "VOLTA_HOME", "PNPM_HOME",
    "BUN_INSTALL", "DENO_DIR",
    /* Rust and Go. */
    "CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "RUSTFLAGS", "RUST_BACKTRACE", "GOROOT", "GOPATH",
    "GOBIN", "GOCACHE", "GOMODCACHE", "GOFLAGS", "GOTOOLCHAIN", "GOOS", "GOARCH", "CGO_ENABLED",
    /* The rest, and version managers. */
    "JAVA_HOME", "CLASSPATH", "MAVEN_HOME", "GRADLE_USER_HOME", "SDKMAN_DIR", "ANDROID_HOME", "DOTNET_ROOT",
    "GEM_HOME", "GEM_PATH", "RBENV_ROOT", "PERL5LIB", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR",
    "NIX_PATH", "NIX_PROFILES"};

static bool names(const char *setting, const char *name, size_t length) {
    return *setting == *name && strncmp(setting, name, length) == 0 && setting[length] == '=';
}

static bool is_inherited(const char *setting) {
    FOR_TABLE(name, inherited)
        if (*setting == **name && names(setting, *name, strlen(*name)))
            return true;
    return after_prefix(setting, "LC_") != NULL;
}

void environment_inherit(struct strings *environment) {
    for (char **setting = environ; *setting; setting++)
        if (is_inherited(*setting))
            strings_add(environment, *setting);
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

void environment_apply(struct strings *environment, const char *setting) {
    AUTO_FREE char *name = xstrndup(setting, strcspn(setting, "="));
    const char *value = setting[strlen(name)] ? setting + strlen(name) + 1 : getenv(name);
    if (value)
        environment_set(environment, name, value);
}

int environment_check(const char *setting, struct error *error) {
    size_t length = strcspn(setting, "=");
    if (!length || strcspn(setting, " \t\n") < length)
        return refuse(error, "expected NAME or NAME=VALUE, with no space in the name");
    return 0;
}
