#include "policy/tables.h"

#include "policy/places.h"

const char *const certificate_bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                           "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                           "/etc/ssl/cert.pem", NULL};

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
                                    "/var/lib/gems",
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
    "~/.cache/rattler", "~/.pixi", "$CONDA_PREFIX", "$MAMBA_ROOT_PREFIX", "$PIXI_HOME", "$POETRY_HOME",
    "$POETRY_CACHE_DIR", "$PIPX_HOME/venvs", "$PIPX_HOME/shared", "~/.cache/pdm", "~/.local/share/pdm",
    "~/.cache/hatch", "~/.local/share/hatch", "~/.cache/pipenv", "~/.cache/pip-tools", "~/.rye",
    "$PIXI_CACHE_DIR", "$RATTLER_CACHE_DIR", "$PDM_CACHE_DIR", "$HATCH_CACHE_DIR", "$HATCH_DATA_DIR",
    "$POETRY_VIRTUALENVS_PATH", "$WORKON_HOME",
    /* JavaScript. */
    "~/.nvm", "$NVM_DIR", "~/.npm", "~/.npm-global", "~/.volta", "$VOLTA_HOME", "~/.local/share/fnm",
    "$FNM_DIR", "~/.local/share/pnpm", "$PNPM_HOME", "~/.cache/pnpm", "~/.cache/yarn", "~/.yarn",
    "~/.cache/node", "~/.cache/node-gyp", "~/.bun", "$BUN_INSTALL", "~/.deno", "~/.cache/deno", "$DENO_DIR",
    "$npm_config_cache", "$NPM_CONFIG_CACHE", "$COREPACK_HOME", "$YARN_CACHE_FOLDER", "~/.config/yarn/global",
    "~/.local/share/yarn", "~/.pnpm-store", "$pnpm_config_store_dir", "$PNPM_CONFIG_STORE_DIR", "~/.nodenv",
    "~/.fnm", "~/.cache/prisma", "~/.cache/electron", "~/.cache/electron-builder",
    /* Browsers for tests. */
    "~/.cache/ms-playwright", "~/.cache/ms-playwright-go", "$PLAYWRIGHT_BROWSERS_PATH", "~/.cache/Cypress",
    "$CYPRESS_CACHE_FOLDER", "~/.cache/puppeteer", "$PUPPETEER_CACHE_DIR", "~/.cache/selenium",
    "$SE_CACHE_PATH",
    /* Models and their data. */
    "~/.cache/huggingface/hub", "~/.cache/huggingface/datasets", "~/.cache/huggingface/modules",
    "$HF_HOME/hub", "$HF_HOME/datasets", "$HF_HOME/modules", "$HF_HUB_CACHE", "$HF_DATASETS_CACHE",
    "~/.cache/torch", "$TORCH_HOME", "~/.cache/whisper", "~/.cache/llama.cpp", "~/.keras/models",
    "~/.keras/datasets", "~/nltk_data", "~/.ollama/models", "$TIKTOKEN_CACHE_DIR",
    /* Hook managers. */
    "~/.cache/pre-commit", "$PRE_COMMIT_HOME", "~/.cache/prek/repos", "~/.cache/prek/hooks",
    "~/.cache/prek/tools", "$PREK_HOME/repos", "$PREK_HOME/hooks", "$PREK_HOME/tools",
    /* Rust and Go. */
    "~/.cargo", "$CARGO_HOME", "~/.rustup", "$RUSTUP_HOME", "$GOROOT", "~/go/pkg", "~/go/bin", "$GOPATH/pkg",
    "$GOMODCACHE", "~/.cache/go-build", "$GOCACHE", "~/.goenv", "~/.cache/golangci-lint", "~/.cache/sccache",
    /* The JVM. */
    "$JAVA_HOME", "~/.sdkman", "$SDKMAN_DIR", "~/.jdks", "~/.m2/repository", "~/.m2/wrapper", "$MAVEN_HOME",
    "~/.gradle/caches", "~/.gradle/wrapper", "~/.gradle/jdks", "$GRADLE_USER_HOME/caches",
    "$GRADLE_USER_HOME/wrapper", "$GRADLE_USER_HOME/jdks", "$ANDROID_HOME", "$ANDROID_SDK_ROOT",
    "~/Android/Sdk", "~/.jenv", "~/.konan", "~/.ivy2/cache", "~/.ivy2/local", "~/.sbt/boot",
    "~/.cache/coursier", "~/.local/share/coursier",
    /* The rest, and version managers. */
    "~/.rbenv", "$RBENV_ROOT", "~/.rvm", "~/.gem", "~/.local/share/gem", "$GEM_HOME", "~/.dotnet",
    "$DOTNET_ROOT", "~/.nuget/packages", "~/.ghcup", "~/.opam", "~/.cache/ccache", "~/.ccache", "$CCACHE_DIR",
    "~/.asdf", "$ASDF_DIR", "$ASDF_DATA_DIR", "~/.local/share/mise", "$MISE_DATA_DIR", "~/.cache/mise",
    "$MISE_CACHE_DIR", "~/.local/state/mise", "$MISE_STATE_DIR", "~/.nix-profile",
    "~/.local/share/direnv/allow", "~/.local/share/direnv/deny", "~/.rubies", "~/.bundle/cache/compact_index",
    "~/.cache/gem", "~/.cache/composer", "~/.composer/cache", "~/.composer/vendor",
    "~/.config/composer/vendor", "$COMPOSER_HOME/vendor", "$COMPOSER_HOME/cache", "$COMPOSER_CACHE_DIR",
    "~/.cabal/packages", "~/.cabal/store", "~/.cache/cabal", "~/.local/state/cabal", "~/.stack",
    "~/.mix/archives", "~/.mix/escripts", "~/.mix/elixir", "~/.hex/packages", "~/.cache/rebar3",
    "~/.pub-cache", "$PUB_CACHE", "~/.julia/packages", "~/.julia/artifacts", "~/.julia/compiled",
    "~/.julia/registries", "~/.julia/environments", "~/.julia/juliaup", "~/.juliaup", "~/.elan",
    "~/.cache/zig", "~/.conan2/p", "~/.cache/vcpkg", "~/.cache/bazelisk", "~/.cache/R/renv",
    "~/.cache/R/pkgcache", "$R_LIBS_USER", "~/perl5", "~/.terraform.d/plugin-cache", NULL};

const char *const writable_variables[] = {
    /* The tables follow these. */
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME",
    /* A tool's own. */
    "VIRTUAL_ENV", "CONDA_PREFIX", "MAMBA_ROOT_PREFIX", "PYENV_ROOT", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR",
    "UV_TOOL_DIR", "PIP_CACHE_DIR", "NVM_DIR", "PNPM_HOME", "DENO_DIR", "CARGO_HOME", "RUSTUP_HOME", "GOPATH",
    "GOBIN", "GOCACHE", "GOMODCACHE", "GRADLE_USER_HOME", "SDKMAN_DIR", "GEM_HOME", "CCACHE_DIR",
    "MISE_DATA_DIR", "POETRY_CACHE_DIR", "npm_config_cache", "NPM_CONFIG_CACHE", "COREPACK_HOME",
    "YARN_CACHE_FOLDER", "pnpm_config_store_dir", "PNPM_CONFIG_STORE_DIR", "PLAYWRIGHT_BROWSERS_PATH",
    "CYPRESS_CACHE_FOLDER", "PUPPETEER_CACHE_DIR", "SE_CACHE_PATH", "HF_HOME", "HF_HUB_CACHE",
    "HF_DATASETS_CACHE", "TORCH_HOME", "TIKTOKEN_CACHE_DIR", "PRE_COMMIT_HOME", "PREK_HOME", "PUB_CACHE",
    "PIXI_CACHE_DIR", "RATTLER_CACHE_DIR", "PDM_CACHE_DIR", "HATCH_CACHE_DIR", "HATCH_DATA_DIR",
    "POETRY_VIRTUALENVS_PATH", "WORKON_HOME", "PIPX_HOME", "MISE_CACHE_DIR", "MISE_STATE_DIR",
    "COMPOSER_HOME", "COMPOSER_CACHE_DIR", NULL};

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
    "~/.pgpass", "~/.my.cnf", "$GH_CONFIG_DIR/hosts.yml",
    /* Clouds and clusters. */
    "~/.aws", "$AWS_SHARED_CREDENTIALS_FILE", "~/.config/gcloud", "$CLOUDSDK_CONFIG",
    "$GOOGLE_APPLICATION_CREDENTIALS", "~/.azure", "~/.oci", "~/.config/doctl", "~/.kube", "$KUBECONFIG",
    "~/.docker", "$DOCKER_CONFIG", "~/.config/containers/auth.json", "~/.terraformrc", "~/.config/rclone",
    "~/.s3cfg", "~/.boto",
    /* Package registries. */
    "~/.cargo/credentials.toml", "~/.cargo/credentials", "$CARGO_HOME/credentials.toml",
    "$CARGO_HOME/credentials", "~/.pypirc", "~/.config/pypoetry/auth.toml", "~/.gem/credentials",
    "~/.local/share/gem/credentials", "$GEM_HOME/credentials", "~/.m2/settings-security.xml",
    "~/.conda/aau_token", "~/.mamba/auth", "~/.config/nix/netrc", "/etc/nix/netrc",
    "~/.cache/huggingface/token", "~/.cache/huggingface/stored_tokens", "$HF_HOME/token",
    "$HF_HOME/stored_tokens", "$HF_TOKEN_PATH", "~/.stack/upload", "~/.pub-cache/credentials.json",
    "$PUB_CACHE/credentials.json", "~/.julia/servers", "~/.julia/logs/repl_history.jl", "~/.hex/hex.config",
    "~/.rye/credentials", "$POETRY_HOME/auth.toml", "$POETRY_CONFIG_DIR/auth.toml", "$UV_CREDENTIALS_DIR",
    "~/.deno/deployctl", "~/.config/mise/age.txt", "~/.config/mise/github_tokens.toml",
    "$MISE_CONFIG_DIR/age.txt", "$MISE_CONFIG_DIR/github_tokens.toml",
    /* The agents' own logins. */
    "~/.claude/.credentials.json", "$CLAUDE_CONFIG_DIR/.credentials.json", "~/.claude.json",
    "~/.codex/auth.json", "$CODEX_HOME/auth.json", "~/.gemini/oauth_creds.json", "~/.gemini/.env",
    "~/.gemini/mcp-oauth-tokens.json", "~/.config/github-copilot", "~/.local/share/opencode/auth.json",
    /* Browsers and shell history. */
    "~/.mozilla", "~/.config/google-chrome", "~/.config/chromium", "~/.bash_history", "~/.zsh_history", NULL};

const char *const private_paths[] = {
    /* Logs, which quote command lines and the environment. */
    "~/.npm/_logs", "$npm_config_cache/_logs", "$NPM_CONFIG_CACHE/_logs", "~/.local/pipx/logs",
    "~/.local/share/pipx/logs", "~/.volta/log", "$VOLTA_HOME/log", "~/.opam/log", "~/.pub-cache/log",
    "$PUB_CACHE/log",
    /* The variables that mise has worked out for each project. */
    "~/.local/state/mise/env-cache", "$MISE_STATE_DIR/env-cache",
    /* Stores of logins and keys, in which their tools make files even to read. */
    "~/.local/share/uv/credentials", "~/.dotnet/corefx",
    /* Uncommitted work that a hook manager has put aside. */
    "~/.cache/pre-commit/patch*", "$PRE_COMMIT_HOME/patch*", "~/.cache/prek/patches", "$PREK_HOME/patches",
    /* Playwright's browser profiles, its sessions, and the addresses of its running browsers. */
    "~/.cache/ms-playwright/mcp-*", "$PLAYWRIGHT_BROWSERS_PATH/mcp-*", "~/.cache/ms-playwright/daemon",
    "~/.cache/ms-playwright/b", "~/.cache/ms-playwright-mcp",
    /* What Deno's programs have stored, and the local sources that Deno and Bun have transpiled. */
    "~/.cache/deno/location_data", "$DENO_DIR/location_data", "~/.cache/deno/deno_history.txt",
    "$DENO_DIR/deno_history.txt", "~/.cache/deno/gen/file", "$DENO_DIR/gen/file",
    "~/.cache/deno/v8_code_cache*", "$DENO_DIR/v8_code_cache*", "~/.bun/install/cache/@t@",
    "$BUN_INSTALL/install/cache/@t@", NULL};

const char *const own_paths[] = {ROOT_STATE,           "~/.local/state/specjail",   "~/.cache/specjail",
                                 "~/.config/specjail", "$XDG_RUNTIME_DIR/specjail", NULL};

const char *const gitconfig_paths[] = {"~/.gitconfig",       "~/.config/git/config", "/etc/gitconfig",
                                       "$GIT_CONFIG_GLOBAL", "$GIT_CONFIG_SYSTEM",   NULL};

const char *const token_config_paths[] = {
    /* JavaScript. */
    "~/.npmrc", "/etc/npmrc", "$NVM_BIN/../etc/npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig",
    "~/.yarnrc", "~/.yarnrc.yml", "~/.config/pnpm/config.yaml", "~/.config/pnpm/rc",
    "~/.config/pnpm/auth.ini", "~/.nodenv/vars", "~/.npm-global/etc/npmrc", "$NPM_CONFIG_GLOBALCONFIG",
    "~/.nvm/versions/node/*/etc/npmrc", "$NVM_DIR/versions/node/*/etc/npmrc",
    /* Python. */
    "~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf", "$VIRTUAL_ENV/pip.conf", "$PIP_CONFIG_FILE",
    "/etc/xdg/pip/pip.conf", "$CONDA_PREFIX/pip.conf", "/etc/uv/uv.toml", "~/.config/uv/uv.toml",
    "$UV_CONFIG_FILE", "~/.config/pypoetry/config.toml", "~/.config/pdm/config.toml",
    "~/.config/hatch/config.toml", "~/.rye/config.toml", "$POETRY_HOME/config.toml",
    "$POETRY_CONFIG_DIR/config.toml", "$PDM_CONFIG_FILE", "$HATCH_CONFIG", "$VIRTUAL_ENV/bin/postactivate",
    "~/.virtualenvs/*/bin/postactivate", "$WORKON_HOME/*/bin/postactivate",
    /* conda, mamba and Pixi. */
    "~/.condarc", "~/.mambarc", "~/.conda/.condarc", "~/.conda/condarc", "~/.conda/condarc.d",
    "~/.config/conda/.condarc", "~/.config/conda/condarc", "~/.config/conda/condarc.d", "~/.mamba/.mambarc",
    "~/.mamba/mambarc", "~/.mamba/mambarc.d", "~/.config/mamba/.mambarc", "~/.config/mamba/mambarc",
    "~/.config/mamba/mambarc.d", "/etc/conda/.condarc", "/etc/conda/condarc", "/etc/conda/condarc.d",
    "~/miniconda3/.condarc", "~/anaconda3/.condarc", "~/miniforge3/.condarc", "~/mambaforge/.condarc",
    "~/micromamba/.condarc", "~/micromamba/.mambarc", "~/.local/share/mamba/.condarc",
    "~/.local/share/mamba/.mambarc", "$MAMBA_ROOT_PREFIX/.condarc", "$MAMBA_ROOT_PREFIX/.mambarc",
    "$CONDA_PREFIX/.condarc", "$CONDA_PREFIX/.mambarc", "$CONDA_PREFIX/etc/conda/activate.d/env_vars.sh",
    "~/.conda/envs/*/etc/conda/activate.d/env_vars.sh",
    "~/miniconda3/envs/*/etc/conda/activate.d/env_vars.sh",
    "~/anaconda3/envs/*/etc/conda/activate.d/env_vars.sh",
    "~/miniforge3/envs/*/etc/conda/activate.d/env_vars.sh",
    "~/mambaforge/envs/*/etc/conda/activate.d/env_vars.sh",
    "~/micromamba/envs/*/etc/conda/activate.d/env_vars.sh",
    "$MAMBA_ROOT_PREFIX/envs/*/etc/conda/activate.d/env_vars.sh", "$CONDARC", "$MAMBARC",
    "~/.pixi/config.toml", "$PIXI_HOME/config.toml", "~/.config/pixi/config.toml", "~/.pixi/manifests",
    "$PIXI_HOME/manifests",
    /* Rust, Go and the rest. */
    "~/.cargo/config.toml", "$CARGO_HOME/config.toml", "~/.cargo/config", "$CARGO_HOME/config",
    "~/.config/go/env", "$GOENV", "~/.mavenrc", "~/.sbt/repositories", "~/.bazelrc", "~/.gemrc",
    "~/.config/gem/gemrc", "~/.rbenv/vars", "$RBENV_ROOT/vars", "$BUNDLE_USER_CONFIG", "~/.bundle/config",
    "~/.cabal/config", "~/.config/cabal/config", "~/.stack/config.yaml", "~/.stack/global-project/stack.yaml",
    "~/.conan2/global.conf", "~/.conan2/profiles", "~/.config/ccache/ccache.conf", "~/.ccache/ccache.conf",
    "$CCACHE_DIR/ccache.conf", "$CCACHE_CONFIGPATH",
    /* Environment and hook managers. */
    "~/.config/nix/nix.conf", "/etc/nix/nix.conf", "~/.config/mise/config.toml", "~/.config/mise/conf.d",
    "~/.config/mise/config.local.toml", "~/.config/mise/mise.toml", "~/.config/mise.toml", "~/.mise.toml",
    "~/mise.toml", "$MISE_CONFIG_DIR/config.toml", "$MISE_CONFIG_DIR/conf.d", "$MISE_GLOBAL_CONFIG_FILE",
    "~/.asdfrc", "~/.config/direnv/direnv.toml", "~/.config/direnv/direnvrc", "~/.config/direnv/lib",
    "~/.config/husky/init.sh", "~/.huskyrc", NULL};

const char *const properties_paths[] = {"~/.gradle/gradle.properties", "$GRADLE_USER_HOME/gradle.properties",
                                        NULL};

const char *const xml_config_paths[] = {"~/.m2/settings.xml", "~/.m2/toolchains.xml",
                                        "~/.nuget/NuGet/NuGet.Config", NULL};

const char *const script_config_paths[] = {
    /* Gradle. */
    "~/.gradle/init.gradle", "~/.gradle/init.gradle.kts", "~/.gradle/init.d", "$GRADLE_USER_HOME/init.gradle",
    "$GRADLE_USER_HOME/init.gradle.kts", "$GRADLE_USER_HOME/init.d",
    /* Others. */
    "~/.bunfig.toml", "~/.config/.bunfig.toml", "~/.composer/config.json", "~/.config/composer/config.json",
    "$COMPOSER_HOME/config.json", "$CONDA_PREFIX/conda-meta/state", "~/.conda/envs/*/conda-meta/state",
    "~/miniconda3/envs/*/conda-meta/state", "~/anaconda3/envs/*/conda-meta/state",
    "~/miniforge3/envs/*/conda-meta/state", "~/mambaforge/envs/*/conda-meta/state",
    "~/micromamba/envs/*/conda-meta/state", "$MAMBA_ROOT_PREFIX/envs/*/conda-meta/state",
    "~/.conan2/remotes.json", "~/.julia/config/startup.jl", NULL};

const char *const json_login_paths[] = {"~/.rattler/credentials.json",
                                        "$RATTLER_AUTH_FILE",
                                        "~/.composer/auth.json",
                                        "~/.config/composer/auth.json",
                                        "$COMPOSER_HOME/auth.json",
                                        "~/.terraform.d/credentials.tfrc.json",
                                        NULL};

const char *const plain_config_paths[] = {
    /* git. */
    "~/.config/git/ignore", "~/.config/git/attributes", "~/.gitignore_global",
    /* Versions. */
    "~/.tool-versions", "~/.python-version", "~/.config/uv/.python-version", "~/.nvmrc", "~/.ruby-version",
    /* Go's choice about telemetry, and Keras's back end. */
    "~/.config/go/telemetry/mode", "~/.keras/keras.json",
    /* Linters and formatters, whose verdict depends on these. */
    "~/.editorconfig", "~/.config/ruff/ruff.toml", "~/.config/black", "~/.pylintrc", "~/.config/pylintrc",
    "~/.mypy.ini", "~/.config/mypy/config", "~/.config/pycodestyle", "~/.rustfmt.toml",
    "~/.config/rustfmt/rustfmt.toml", "~/.shellcheckrc", "~/.rspec", "~/.rubocop.yml", "$RIPGREP_CONFIG_PATH",
    NULL};

const struct path_setting path_settings[] = {
    /* Certificates: npm, pip, cargo, Yarn and conda. */
    {"cafile", NAMED_FILE},
    {"cert", NAMED_FILE},
    {"cainfo", NAMED_FILE},
    {"httpsCaFilePath", NAMED_FILE},
    {"ssl_verify", NAMED_FILE},
    /* Gradle's, and the JDKs of Gradle and Maven. */
    {"systemProp.javax.net.ssl.trustStore", NAMED_FILE},
    {"org.gradle.java.home", NAMED_DIRECTORY},
    {"<jdkHome", NAMED_DIRECTORY},
    /* Caches that were moved: npm, pip, uv, Poetry, pnpm, Yarn, Go, Maven, PDM and ccache. */
    {"cache", NAMED_CACHE, "/_cacache"},
    {"prefix", NAMED_CACHE, "/lib/node_modules"},
    {"cache-dir", NAMED_CACHE},
    {"cache_dir", NAMED_CACHE},
    {"store-dir", NAMED_CACHE},
    {"storeDir", NAMED_CACHE},
    {"cacheDir", NAMED_CACHE},
    {"cache-folder", NAMED_CACHE},
    {"globalFolder", NAMED_CACHE},
    {"GOMODCACHE", NAMED_CACHE},
    {"GOCACHE", NAMED_CACHE},
    {"GOPATH", NAMED_CACHE, "/pkg"},
    {"<localRepository", NAMED_CACHE},
    /* Environments that were moved: Poetry, Hatch, PDM, conda and Bundler. */
    {"path", NAMED_CACHE, .section = "[virtualenvs]"},
    {"virtual", NAMED_CACHE, .section = "[dirs.env]"},
    {"location", NAMED_CACHE, .section = "[venv]"},
    {"-", NAMED_CACHE, .section = "envs_dirs:"},
    {"-", NAMED_CACHE, .section = "pkgs_dirs:"},
    {"BUNDLE_PATH", NAMED_CACHE, "/ruby"},
    {NULL}};

const struct path_setting path_variables[] = {
    /* Certificates. */
    {"SSL_CERT_FILE", NAMED_FILE},
    {"SSL_CERT_DIR", NAMED_DIRECTORY},
    {"CURL_CA_BUNDLE", NAMED_FILE},
    {"REQUESTS_CA_BUNDLE", NAMED_FILE},
    {"NODE_EXTRA_CA_CERTS", NAMED_FILE},
    {"NIX_SSL_CERT_FILE", NAMED_FILE},
    {"GIT_SSL_CAINFO", NAMED_FILE},
    {"GIT_SSL_CAPATH", NAMED_DIRECTORY},
    {"CARGO_HTTP_CAINFO", NAMED_FILE},
    {"PIP_CERT", NAMED_FILE},
    {"DENO_CERT", NAMED_FILE},
    {"AWS_CA_BUNDLE", NAMED_FILE},
    {"NPM_CONFIG_CAFILE", NAMED_FILE},
    {"npm_config_cafile", NAMED_FILE},
    {"CONDA_SSL_VERIFY", NAMED_FILE},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", NAMED_FILE},
    {"CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", NAMED_FILE},
    {"CODEX_CA_CERTIFICATE", NAMED_FILE},
    /* git. */
    {"GIT_TEMPLATE_DIR", NAMED_TEMPLATE},
    {NULL}};
