#include "policy/tables.h"

#include "policy/places.h"

const char *const system_paths[] = {"/usr",
                                    "/etc",
                                    "/opt",
                                    "/bin",
                                    "/sbin",
                                    "/lib",
                                    "/lib32",
                                    "/lib64",
                                    "/libx32",
                                    "/nix",
                                    "/gnu",
                                    "/snap",
                                    "/var/lib/dpkg",
                                    "/var/lib/rpm",
                                    "/var/lib/pacman",
                                    "/var/lib/ca-certificates",
                                    "/var/lib/texmf",
                                    "/var/cache/fontconfig",
                                    "/run/current-system",
                                    "/home/linuxbrew/.linuxbrew",
                                    NULL};

const char *const toolchain_paths[] = {
    /* Python. */
    "~/.pyenv", "$PYENV_ROOT", "$VIRTUAL_ENV", "~/.local/bin", "~/.local/lib", "~/.local/share/uv",
    "$UV_PYTHON_INSTALL_DIR", "$UV_TOOL_DIR", "~/.cache/uv", "$UV_CACHE_DIR", "~/.cache/pip",
    "$PIP_CACHE_DIR", "~/.local/pipx", "~/.local/share/pipx", "~/.local/share/pypoetry", "~/.cache/pypoetry",
    "~/.local/share/virtualenvs", "~/.virtualenvs", "~/miniconda3", "~/anaconda3", "~/miniforge3",
    "~/mambaforge", "~/micromamba", "~/.conda", "~/.mamba", "~/.local/share/mamba", "~/.cache/conda",
    "~/.cache/rattler", "~/.pixi", "$CONDA_PREFIX", "$MAMBA_ROOT_PREFIX",
    /* JavaScript. */
    "~/.nvm", "$NVM_DIR", "~/.npm", "~/.npm-global", "~/.volta", "$VOLTA_HOME", "~/.local/share/fnm",
    "$FNM_DIR", "~/.local/share/pnpm", "$PNPM_HOME", "~/.cache/pnpm", "~/.cache/yarn", "~/.yarn",
    "~/.cache/node", "~/.cache/node-gyp", "~/.cache/ms-playwright", "~/.bun", "$BUN_INSTALL", "~/.deno",
    "~/.cache/deno", "$DENO_DIR",
    /* Rust and Go. */
    "~/.cargo", "$CARGO_HOME", "~/.rustup", "$RUSTUP_HOME", "$GOROOT", "~/go/pkg", "~/go/bin", "$GOPATH/pkg",
    "$GOMODCACHE", "~/.cache/go-build", "$GOCACHE",
    /* The JVM. */
    "$JAVA_HOME", "~/.sdkman", "$SDKMAN_DIR", "~/.jdks", "~/.m2/repository", "~/.m2/wrapper", "$MAVEN_HOME",
    "~/.gradle/caches", "~/.gradle/wrapper", "~/.gradle/jdks", "$GRADLE_USER_HOME/caches",
    "$GRADLE_USER_HOME/wrapper", "$ANDROID_HOME",
    /* The rest, and version managers. */
    "~/.rbenv", "$RBENV_ROOT", "~/.rvm", "~/.gem", "~/.local/share/gem", "$GEM_HOME", "~/.dotnet",
    "$DOTNET_ROOT", "~/.nuget/packages", "~/.ghcup", "~/.opam", "~/.cache/ccache", "~/.ccache", "$CCACHE_DIR",
    "~/.asdf", "$ASDF_DIR", "$ASDF_DATA_DIR", "~/.local/share/mise", "$MISE_DATA_DIR", "~/.cache/mise",
    "~/.local/state/mise", "~/.nix-profile", NULL};

const char *const writable_variables[] = {"XDG_CACHE_HOME",
                                          "XDG_CONFIG_HOME",
                                          "XDG_DATA_HOME",
                                          "XDG_STATE_HOME",
                                          "VIRTUAL_ENV",
                                          "CONDA_PREFIX",
                                          "MAMBA_ROOT_PREFIX",
                                          "PYENV_ROOT",
                                          "UV_CACHE_DIR",
                                          "UV_PYTHON_INSTALL_DIR",
                                          "UV_TOOL_DIR",
                                          "PIP_CACHE_DIR",
                                          "NVM_DIR",
                                          "PNPM_HOME",
                                          "DENO_DIR",
                                          "CARGO_HOME",
                                          "RUSTUP_HOME",
                                          "GOPATH",
                                          "GOBIN",
                                          "GOCACHE",
                                          "GOMODCACHE",
                                          "GRADLE_USER_HOME",
                                          "SDKMAN_DIR",
                                          "GEM_HOME",
                                          "CCACHE_DIR",
                                          "MISE_DATA_DIR",
                                          NULL};

const char *const environment_markers[] = {
    "pyvenv.cfg", "conda-meta", "lib/node_modules/npm", "pkg/tool", "lib/modules", "lib/rustlib", NULL};

const char *const credential_paths[] = {
    /* The system's. */
    "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/krb5.keytab", "/etc/apt/auth.conf",
    "/etc/rancher/k3s/k3s.yaml", "/etc/kubernetes/admin.conf",
    /* Keys and logins. */
    "~/.ssh", "~/.gnupg", "$GNUPGHOME", "~/.netrc", "$NETRC", "~/.git-credentials",
    "~/.config/git/credentials", "~/.password-store", "~/.local/share/keyrings", "~/.pki", "~/.Xauthority",
    "~/.config/gh", "~/.config/glab-cli", "~/.config/hub", "~/.config/op", "~/.config/sops", "~/.vault-token",
    "~/.pgpass", "~/.my.cnf",
    /* Clouds and clusters. */
    "~/.aws", "$AWS_SHARED_CREDENTIALS_FILE", "~/.config/gcloud", "$CLOUDSDK_CONFIG",
    "$GOOGLE_APPLICATION_CREDENTIALS", "~/.azure", "~/.oci", "~/.config/doctl", "~/.kube", "$KUBECONFIG",
    "~/.docker", "$DOCKER_CONFIG", "~/.config/containers/auth.json", "~/.terraform.d/credentials.tfrc.json",
    "~/.terraformrc", "~/.config/rclone", "~/.s3cfg", "~/.boto",
    /* Package registries. */
    "~/.cargo/credentials.toml", "~/.cargo/credentials", "$CARGO_HOME/credentials.toml",
    "$CARGO_HOME/credentials", "~/.pypirc", "~/.config/pypoetry/auth.toml", "~/.local/share/uv/credentials",
    "~/.gem/credentials", "~/.local/share/gem/credentials", "$GEM_HOME/credentials", "~/.m2/settings.xml",
    "~/.m2/settings-security.xml", "~/.gradle/gradle.properties", "$GRADLE_USER_HOME/gradle.properties",
    "~/.composer/auth.json", "~/.config/composer/auth.json", "~/.conda/aau_token", "~/.mamba/auth",
    "~/.rattler/credentials.json", "~/.config/nix/netrc", "/etc/nix/netrc", "~/.dotnet/corefx",
    "~/.npm/_logs", "~/.cache/huggingface/token", "~/.cache/huggingface/stored_tokens",
    /* The agents' own logins. */
    "~/.claude/.credentials.json", "$CLAUDE_CONFIG_DIR/.credentials.json", "~/.claude.json",
    "~/.codex/auth.json", "$CODEX_HOME/auth.json", "~/.gemini/oauth_creds.json", "~/.gemini/.env",
    "~/.gemini/mcp-oauth-tokens.json", "~/.config/github-copilot", "~/.local/share/opencode/auth.json",
    /* Browsers and shell history. */
    "~/.mozilla", "~/.config/google-chrome", "~/.config/chromium", "~/.bash_history", "~/.zsh_history", NULL};

const char *const own_paths[] = {ROOT_STATE,           "~/.local/state/specjail",   "~/.cache/specjail",
                                 "~/.config/specjail", "$XDG_RUNTIME_DIR/specjail", NULL};

const char *const gitconfig_paths[] = {"~/.gitconfig", "~/.config/git/config", NULL};

const char *const token_config_paths[] = {"~/.npmrc",
                                          "/etc/npmrc",
                                          "~/.yarnrc",
                                          "~/.yarnrc.yml",
                                          "~/.cargo/config.toml",
                                          "$CARGO_HOME/config.toml",
                                          "~/.cargo/config",
                                          "$CARGO_HOME/config",
                                          "~/.config/pip/pip.conf",
                                          "~/.pip/pip.conf",
                                          "/etc/pip.conf",
                                          "$VIRTUAL_ENV/pip.conf",
                                          "~/.config/uv/uv.toml",
                                          "~/.config/nix/nix.conf",
                                          "/etc/nix/nix.conf",
                                          "$NVM_BIN/../etc/npmrc",
                                          "~/.config/go/env",
                                          "~/.config/mise/config.toml",
                                          "~/.condarc",
                                          "~/.mambarc",
                                          "~/.conda/.condarc",
                                          "~/miniconda3/.condarc",
                                          "~/anaconda3/.condarc",
                                          "~/miniforge3/.condarc",
                                          "$CONDA_PREFIX/.condarc",
                                          NULL};

const char *const plain_config_paths[] = {"~/.config/git/ignore", "~/.gitignore_global", "~/.tool-versions",
                                          NULL};
