/* Before the start: takes the secrets out of the client's settings, plugins and skills, and gives the
 * credential proxy those that have a use. */
#include <fnmatch.h>

#include "agents/whole/profile.h"
#include "agents/whole/state.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/ruling.h"
#include "policy/settings.h"
#include "policy/units.h"
#include "sandbox/secret_search.h"

/* Each is a mount. */
#define MAX_FILES 500
#define TOPS_AT_ONCE 200

/* The sandbox's own masks are not planned yet, and cover such files as ~/.claude.json in any case. */
static bool is_masked_by_user(const struct run *run, const char *path) {
    FOR_EACH(mask, &run->request.policy->mask) {
        AUTO(resolved_free) struct resolved masked = {0};
        AUTO_FREE char *spelled = place_in_home(*mask, run->request.places->home);
        const char *pattern = path_resolve(spelled, &masked) == 0 ? masked.path : spelled;
        if (path_below(path, pattern) || fnmatch(pattern, path, FNM_LEADING_DIR) == 0)
            return true;
    }
    return false;
}

/* A login has its own copy. A file that has one among its settings is shown without that key. */
static bool is_login(const struct run *run, const struct agent_place *place) {
    FOR_EACH(path, &run->request.policy->network.credentials.login_paths) {
        AUTO(resolved_free) struct resolved login = {0};
        AUTO_FREE char *spelled = place_in_home(*path, run->request.places->home);
        if (path_resolve(spelled, &login) == 0 && streq(login.path, place->host.path))
            return !place->clauses.without.count;
    }
    return false;
}

static void add_login_variables(const struct policy *policy, struct settings_texts *texts) {
    AUTO(strings_free) struct strings names = {0};
    FOR_EACH(login, &policy->agent.logins)
        strings_take(&names, xstrndup(*login, strcspn(*login, "@")));
    FOR_EACH(rule, &policy->network.credentials)
        if (rule->kind == CREDENTIAL_SECRET && !strings_contain(&names, rule->name))
            strings_add(&names, rule->name);
    FOR_EACH(name, &names) {
        const char *value = getenv(*name) ?: "";
        if (strlen(value) >= PLACEHOLDER_MIN)
            *LIST_ADD(&texts->secrets) = (struct settings_secret){xstrdup(*name), xstrdup(value)};
    }
}

static bool is_wanted(const struct policy *policy, const char *name) {
    FOR_EACH(login, &policy->agent.logins)
        if (*(after_prefix(*login, name) ?: "") == '@')
            return true;
    FOR_EACH(rule, &policy->network.credentials)
        if (rule->kind == CREDENTIAL_SECRET && rule->source == SECRET_FROM_VARIABLE &&
            streq(rule->name, name))
            return true;
    return false;
}

static bool may_get_secret(const struct policy *policy, const char *server) {
    struct hostname host;
    uint16_t port = TLS_PORT;
    return pattern_parse(server, &host, &port, &(struct error){0}) == 0 && !strchr(host.text, '*') &&
           judge_name(&policy->network, host.text, port) == RULING_ALLOWED &&
           !setting_is_locked(setting_find("credentials.secrets"), &policy->sources);
}

/* The credential proxy takes a secret from our variable of its name, and makes the same placeholder. */
static int offer_secret(struct policy *policy, const struct settings_secret *secret, struct error *error) {
    bool has_server = after_prefix(secret->name, SETTINGS_VARIABLE) && may_get_secret(policy, secret->server);
    if (has_server || is_wanted(policy, secret->name))
        CHECK(sys(setenv(secret->name, secret->value, false)), error, "cannot pass %s on", secret->name);
    return has_server
               ? credentials_add(
                     &policy->network,
                     (struct credential_rule){CREDENTIAL_SECRET, secret->server, .name = secret->name}, error)
               : 0;
}

/* An argument may as well name a file of data, which would then show by accident. */
static bool is_program(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           (status.st_mode & S_IXUSR ||
            word_among(strrchr(path, '.') ?: "", WORDS(".js", ".mjs", ".cjs", ".ts", ".py", ".sh")));
}

static bool is_unmasked(const struct run *run, const char *path) {
    FOR_EACH(given, &run->request.policy->unmask) {
        AUTO_FREE char *spelled = place_in_home(*given, run->request.places->home);
        AUTO_FREE char *real = realpath(spelled, NULL);
        if (real && streq(real, path))
            return true;
    }
    return false;
}

/* The proxy binds a project's placeholder to any rule for the host of the URL that it stands beside. */
static int offer_project_secrets(const struct run *run, struct policy *policy, struct error *error) {
    AUTO(placeholder_files_free) struct placeholder_files files = {0};
    TRY(secret_search(&run->layout, run->request.state->path, false, &files, error));
    FOR_EACH(file, &files) {
        if (file->kind != SECRET_FILE_SETTINGS || !file->values.count || is_masked_by_user(run, file->path) ||
            is_unmasked(run, file->path))
            continue;
        for (const char *at = buffer_text(&file->shown); (at = strstr(at, "https://"));) {
            at += strlen("https://");
            AUTO_FREE char *server = xstrndup(at, MIN(strcspn(at, "/?#\"'"), HOSTNAME_MAX));
            bool has_secret = false;
            FOR_EACH(hidden, &file->values)
                has_secret |= hidden->scope == secret_host_scope(server, strlen(server));
            if (has_secret && may_get_secret(policy, server))
                TRY(credentials_add(
                    &policy->network,
                    (struct credential_rule){CREDENTIAL_SECRET, server, .name = SETTINGS_VARIABLE "PROJECT"},
                    error));
        }
    }
    return 0;
}

/* Adds the files of plugins and skills that have secrets. A .env there is masked whole. */
static int search_some(const struct run *run, struct policy *policy, const struct strings *tops,
                       struct settings_texts *texts, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    AUTO(strings_free) struct strings masked = {0}, secret = {0};
    AUTO(fds_close) struct fds fds = {0};
    FOR_EACH(top, tops)
        CHECK(fds_add(&fds, open_canonical(*top, O_RDONLY | O_NONBLOCK | O_NOCTTY)), error,
              "cannot search %s for secrets", *top);
    buffer_put_strings(&input, tops);
    TRY(helper_call(&(struct helper_request){"agent-search", &input, fds.items, fds.count, TEXTS_TIMEOUT},
                    &answer, error));
    struct reader in = reader_of(answer.data, answer.size);
    read_strings(&in, &masked);
    read_strings(&in, &secret);
    CHECK(reader_finish(&in), error, "cannot read the answer of the agent-search helper");
    if (texts->count + masked.count + secret.count > MAX_FILES)
        return refuse(error, "the client's plugins and skills have over %d files with secrets, such as %s",
                      MAX_FILES,
                      masked.count   ? masked.items[0]
                      : secret.count ? secret.items[0]
                                     : tops->items[0]);
    FOR_EACH(path, &masked)
        if (path_below_any(*path, tops) && !path_below_any(*path, &run->layout.roots))
            strings_add(&policy->mask, *path);
    FOR_EACH(path, &secret) {
        if (!path_below_any(*path, tops) || path_below_any(*path, &run->layout.roots) ||
            strstr(*path, "/../"))
            continue;
        /* An --unmask must meet a mask. */
        if (is_unmasked(run, *path)) {
            strings_add(&policy->mask, *path);
            continue;
        }
        struct settings_text *file = LIST_ADD(texts);
        *file = (struct settings_text){xstrdup(*path), .is_below = true};
        CHECK(settings_read(file->path, &file->real), error, "cannot read %s", file->path);
    }
    return 0;
}

static int search_plugins(const struct run *run, struct policy *policy, struct settings_texts *texts,
                          struct error *error) {
    AUTO(strings_free) struct strings tops = {0};
    FOR_EACH(top, &policy->agent.searched) {
        if (access(*top, R_OK) == 0 && !is_masked_by_user(run, *top))
            strings_add(&tops, *top);
        if (tops.count && (tops.count == TOPS_AT_ONCE ||
                           top + 1 == policy->agent.searched.items + policy->agent.searched.count)) {
            TRY(search_some(run, policy, &tops, texts, error));
            strings_free(&tops);
        }
    }
    return 0;
}

int agent_state_read(struct agent_state *state, struct policy *policy, struct error *error) {
    const struct run *run = state->run;
    AUTO(settings_texts_free)
    struct settings_texts given = {.workspace = xstrdup(run->layout.roots.items[0]),
                                   xstrdup(run->request.places->home)};
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    FOR_EACH(place, &policy->agent.places) {
        if (!place_is_text(place) || is_masked_by_user(run, place->host.path) || is_login(run, place))
            continue;
        struct settings_text *file = LIST_ADD(&given);
        *file = (struct settings_text){xstrdup(place->host.path), place->clauses};
        place->clauses = (struct agent_clauses){xstrdup("")};
        CHECK(settings_read(file->path, &file->real), error, "cannot read %s", file->path);
    }
    TRY(search_plugins(run, policy, &given, error));
    add_login_variables(policy, &given);
    settings_texts_code(&(struct codec){&input}, &given);
    TRY(helper_call(&(struct helper_request){"agent-show", &input, .timeout = TEXTS_TIMEOUT}, &answer,
                    error));
    struct reader in = reader_of(answer.data, answer.size);
    settings_texts_code(&(struct codec){.in = &in}, &state->texts);
    CHECK(reader_finish(&in), error, "cannot read the answer of the agent-show helper");
    FOR_EACH(file, &state->texts) {
        if (*file->trouble)
            return refuse(error,
                          "%s cannot be shown to the agent: %s; mend it, or start without it by --mask",
                          file->path, file->trouble);
        if (file->is_below)
            *LIST_ADD(&policy->agent.covers) = (struct agent_cover){
                xstrdup(file->path), xstrdup(buffer_text(&file->shown)), access(file->path, X_OK) == 0};
    }
    FOR_EACH(secret, &state->texts.secrets)
        TRY(offer_secret(policy, secret, error));
    FOR_EACH(program, &state->texts.programs) {
        bool is_placed = false;
        FOR_EACH(place, &policy->agent.places)
            is_placed |= place->kind == PLACE_SETTINGS && path_below(*program, place->path);
        if (!is_placed && is_program(*program))
            profile_show_program(&policy->agent, *program);
    }
    return offer_project_secrets(run, policy, error);
}
