#include "policy/git_grants.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "policy/git_remotes.h"
#include "policy/git_url.h"
#include "policy/gitconfig.h"
#include "policy/places.h"
#include "policy/ruling.h"
#include "policy/settings.h"

#define MAX_GLOB 256

static bool is_remote_name(const char *text) {
    return strcspn(text, ":#") == strcspn(text, "#");
}

int git_check_fetch(const char *text, struct error *error) {
    if (strchr(text, '#'))
        return refuse(error, "a fetch cannot be narrowed to branches");
    if (!is_remote_name(text) || !*text || strchr("/.~", *text))
        return git_url_parse(text, &(struct git_url){0}, error);
    return 0;
}

int git_check_push(const char *text, struct error *error) {
    AUTO_FREE char *copy = xstrdup(text);
    char *glob = copy;
    TRY(git_check_fetch(strsep(&glob, "#"), error));
    glob += glob && *glob == ':';
    if (glob &&
        (!*glob || strlen(glob) > MAX_GLOB || strpbrk(glob, " \t\r\n~^:\\{},|") || strstr(glob, "..")))
        return refuse(error, "'%s' cannot match: after # comes one glob of branches, such as agent/*", glob);
    return 0;
}

int git_grant_pin(const char *workspace, int state, const char *use, const char *text, struct strings *pinned,
                  struct error *error) {
    AUTO(strings_free) struct strings lines = {0};
    int length = (int)strcspn(text, "#"), result = -ENOENT;
    if (!is_remote_name(text)) {
        strings_add(pinned, text);
        return 0;
    }
    AUTO_FREE char *real = workspace ? realpath(workspace, NULL) : NULL;
    AUTO_FREE char *directory = real ? git_remotes_directory(real) : NULL;
    AUTO_FREE char *own = real ? path_join(real, ".git") : NULL;
    AUTO_FREE char *start = xasprintf("%s %.*s ", use, length, text);
    TRY(real ? git_remotes_read(directory, &lines, error) : 0);
    error_set(error, 0, "the workspace has no remote '%.*s'; give one that 'git remote' lists, or a URL",
              length, text);
    FOR_EACH(line, &lines) {
        const char *url = after_prefix(*line, start);
        if (!url)
            continue;
        if (git_url_parse(url, &(struct git_url){0}, error) < 0) {
            error_set(error, 0, "the remote '%.*s' has no plain HTTPS or SSH URL", length, text);
            return -EPERM;
        }
        if (git_remote_is_distrusted(state, directory, *line) ||
            git_remote_is_distrusted(state, own, *line)) {
            error_set(
                error, 0,
                "a sandbox has set the remote '%.*s', so its name grants nothing; if you trust where it "
                "leads, grant that: --git-%s %s",
                length, text, use, url);
            return -EPERM;
        }
        strings_addf(pinned, "%s%s", url, text + length);
        result = 0;
    }
    return result;
}

/* git inside has the user's url.*.insteadOf, so a grant must lead where they do. */
static void read_users_config(struct gitconfig *config) {
    const char *home = absolute_variable("HOME") ?: "/", *global = absolute_variable("GIT_CONFIG_GLOBAL");
    const char *const paths[] = {absolute_variable("GIT_CONFIG_SYSTEM") ?: "/etc/gitconfig",
                                 absolute_variable("XDG_CONFIG_HOME") ? "$XDG_CONFIG_HOME/git/config"
                                                                      : "~/.config/git/config",
                                 global ?: "~/.gitconfig"};
    FOR_TABLE(spelled, paths) {
        AUTO(buffer_free) struct buffer text = {0};
        AUTO_FREE char *path = place_expand(*spelled, home);
        if (path && read_file(AT_FDCWD, path, &text, GIT_CONFIG_MAX) == 0)
            BEST_EFFORT(gitconfig_parse(buffer_text(&text), text.size, config));
    }
}

/* A new string, or NULL if no such setting applies. The longest prefix wins. */
static char *rewrite(const struct gitconfig *config, const char *key, const char *url) {
    const struct git_setting *best = NULL;
    FOR_EACH(setting, config)
        if (gitconfig_matches(setting, key) && after_prefix(url, setting->value) &&
            (!best || strlen(setting->value) > strlen(best->value)))
            best = setting;
    return best ? xasprintf("%s%s", best->subsection, url + strlen(best->value)) : NULL;
}

/* `hosts_before` counts the rules for hosts that are no git grant's. */
static int add_rule(struct network_policy *policy, size_t hosts_before, const struct gitconfig *config,
                    enum credential_kind kind, const char *grant, struct error *error) {
    AUTO_FREE char *given = xstrndup(grant, strcspn(grant, "#"));
    AUTO_FREE char *text = (kind == CREDENTIAL_GIT_PUSH ? rewrite(config, "url.*.pushinsteadof", given) : NULL)
                               ?: rewrite(config, "url.*.insteadof", given) ?: xstrdup(given);
    struct network_policy before = {.hosts = {policy->hosts.items, hosts_before}};
    struct git_url url;
    git_url_drop_login(text);
    TRY(git_url_parse(text, &url, error));
    AUTO_FREE char *host = url.is_ssh ? xstrdup(GIT_SERVICE_HOST) : xasprintf("%s:%u", url.host, url.port);
    const char *glob = kind == CREDENTIAL_GIT_PUSH ? strchr(grant, '#') : NULL;
    struct credential_rule rule = {kind, host, .name = text, .detail = glob ? (char *)glob + 1 : "",
                                   .is_alone = !url.is_ssh &&
                                               judge_name(&before, url.host, url.port) != RULING_ALLOWED};
    return credentials_add(policy, rule, error);
}

struct resolver {
    struct policy *policy;
    size_t hosts_before;
    struct gitconfig config;
};

static int add_grant(struct resolver *resolver, enum credential_kind kind, const char *flag, const char *text,
                     struct error *error) {
    AUTO(strings_free) struct strings pinned = {0};
    struct policy *policy = resolver->policy;
    struct strings *notes = &policy->sources.skipped;
    int result = git_grant_pin(policy->workspace, policy->sources.state,
                               kind == CREDENTIAL_GIT_PUSH ? "push" : "fetch", text, &pinned, error);
    AUTO_FREE char *note =
        result == -EPERM ? xasprintf("%s %s is left out: %s", flag, text, error->text) : NULL;
    if (note && !strings_contain(notes, note))
        strings_add(notes, note);
    if (result < 0)
        return result == -EPERM || result == -ENOENT ? 0 : result;
    FOR_EACH(grant, &pinned)
        if ((result = add_rule(&policy->network, resolver->hosts_before, &resolver->config, kind, *grant,
                               error)) < 0) {
            error_prefix(error, "%s %s", flag, text);
            break;
        }
    return result;
}

int git_grants_resolve(struct policy *policy, struct error *error) {
    struct resolver resolver = {policy, policy->network.hosts.count};
    int result = 0;
    FOR_EACH(rule, &policy->network.credentials)
        if (credential_rule_is_git(rule))
            return 0;
    if (policy->git.fetch.count || policy->git.push.count)
        read_users_config(&resolver.config);
    FOR_EACH(text, &policy->git.fetch)
        result = result ?: add_grant(&resolver, CREDENTIAL_GIT_FETCH, "--git-fetch", *text, error);
    FOR_EACH(text, &policy->git.push)
        result = result ?: add_grant(&resolver, CREDENTIAL_GIT_PUSH, "--git-push", *text, error)
                        ?: add_grant(&resolver, CREDENTIAL_GIT_FETCH, "--git-fetch", *text, error);
    gitconfig_free(&resolver.config);
    if (result < 0 || !policy->git.sign)
        return result;
    return credentials_add(
        &policy->network, (struct credential_rule){CREDENTIAL_GIT_SIGN, GIT_SERVICE_HOST, .name = ""}, error);
}

int git_grants_check_flags(const struct policy *policy, struct error *error) {
    FOR_EACH(statement, &policy->sources.statements) {
        AUTO(strings_free) struct strings pinned = {0};
        const char *use = after_prefix(statement->setting->key, "git.");
        if (!statement->file && use && setting_gathers(statement->setting) &&
            git_grant_pin(policy->workspace, policy->sources.state, use, statement->text, &pinned, error) <
                0) {
            error_prefix(error, "--git-%s", use);
            return -EINVAL;
        }
    }
    return 0;
}
