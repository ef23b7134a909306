/* Which files may have secrets, by their names, and which host a secret is for. */
#include <ctype.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/secret_signs.h"
#include "policy/units.h"

#define STAGE(name) ".env." name, ".env." name ".local"
const char *const usual_secret_files[] = {
    /* Each stage's, and then the rest. */
    STAGE("dev"),
    STAGE("development"),
    STAGE("prod"),
    STAGE("production"),
    STAGE("stage"),
    STAGE("staging"),
    STAGE("test"),
    STAGE("testing"),
    STAGE("preview"),
    STAGE("qa"),
    STAGE("ci"),
    STAGE("docker"),
    ".env",
    ".env.local",
    ".env.secret",
    ".env.secrets",
    ".env.keys",
    ".env.bak",
    ".env.backup",
    ".env.old",
    ".env.orig",
    ".envrc",
    ".envrc.local",
    ".npmrc",
    ".pypirc",
    ".netrc",
    NULL};

const char *const client_secret_files[] = {".claude/settings.json",
                                           ".claude/settings.local.json",
                                           ".codex/.env",
                                           ".codex/config.toml",
                                           ".cursor/mcp.json",
                                           ".gemini/.env",
                                           ".gemini/settings.json",
                                           ".opencode/opencode.json",
                                           ".opencode/opencode.jsonc",
                                           ".vscode/mcp.json",
                                           NULL};

enum secret_file secret_file_named(const char *path) {
    const char *name = path_last_name(path), *rest = after_prefix(name, ".env"), *last = strrchr(name, '.');
    if (rest && (strchr(".-_", *rest) || after_prefix(rest, "rc")))
        return word_is_among(" .example .sample .template .dist ", last, strlen(last)) ? SECRET_FILE_TEMPLATE
                                                                                       : SECRET_FILE_ENV;
    for (const char *const *known = client_secret_files; name > path && *known; known++)
        if (ends_with(path, *known) &&
            (streq(path, *known) || path[strlen(path) - strlen(*known) - 1] == '/'))
            return SECRET_FILE_SETTINGS;
    if (word_among(name, WORDS(".mcp.json", "opencode.json", "opencode.jsonc")))
        return SECRET_FILE_SETTINGS;
    return streq(name, ".npmrc")            ? SECRET_FILE_NPMRC
           : streq(name, ".pypirc")         ? SECRET_FILE_PYPIRC
           : streq(name, ".netrc")          ? SECRET_FILE_NETRC
           : streq(name, ".aider.conf.yml") ? SECRET_FILE_ENV
                                            : SECRET_FILE_NONE;
}

uint64_t secret_host_scope(const char *host, size_t size) {
    uint64_t hash = HASH_START;
    if (size > strlen(":443") && memcmp(host + size - strlen(":443"), ":443", strlen(":443")) == 0)
        size -= strlen(":443");
    for (size_t i = 0; i < size; i++)
        hash = hash_bytes(hash, &(char){(char)tolower((uint8_t)host[i])}, 1);
    return size ? hash : 0;
}
