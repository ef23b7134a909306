#include "policy/git_grants.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "policy/git_remotes.h"
#include "policy/git_url.h"
#include "policy/gitconfig.h"
#include "policy/login_sources.h"
#include "policy/places.h"
#include "policy/ruling.h"
#include "policy/settings.h"

#define MAX_GLOB 256
#define LEFT_OUT "%s %s is left out: "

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
static void read_users_config(const struct policy *policy, struct gitconfig *config) {
    AUTO(strings_free) struct strings roots = {0};
    AUTO(logins_free) struct logins user = {.home = absolute_variable("HOME") ?: "/", .roots = &roots};
    const char *global = absolute_variable("GIT_CONFIG_GLOBAL");
    logins_list_roots(policy, user.home, &roots);
    const char *const paths[] = {absolute_variable("GIT_CONFIG_SYSTEM") ?: "/etc/gitconfig",
                                 absolute_variable("XDG_CONFIG_HOME") ? "$XDG_CONFIG_HOME/git/config"
                                                                      : "~/.config/git/config",
                                 global ?: "~/.gitconfig"};
    FOR_TABLE(spelled, paths) {
        AUTO(buffer_free) struct buffer text = {0};
        AUTO_FREE char *path = place_expand(*spelled, user.home);
        if (path && !login_is_workspaces(&user, path) &&
            read_file(AT_FDCWD, path, &text, GIT_CONFIG_MAX) == 0)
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

struct resolver {
    struct policy *policy;
    size_t hosts_before; /* counts the rules for hosts that are no git grant's */
    struct gitconfig config;
    bool is_systems; /* the grant at hand */
};

/* The user's ssh resolves and dials by itself, so it could reach an address that the policy closes. */
static int check_ssh(const struct resolver *resolver, struct error *error) {
    const struct policy *policy = resolver->policy;
    bool is_locked =
        !resolver->is_systems && setting_is_locked(setting_find("network.private"), &policy->sources);
    if (!is_locked && !policy->network.denied.count)
        return 0;
    error_set(error, 0, "%s cannot be enforced on your ssh, which dials by itself; use the HTTPS URL",
              is_locked ? "the system's lock on network.private" : "egressDeny");
    return -EPERM;
}

static int add_rule(const struct resolver *resolver, enum credential_kind kind, const char *grant,
                    struct error *error) {
    struct network_policy *policy = &resolver->policy->network;
    const struct gitconfig *config = &resolver->config;
    AUTO_FREE char *given = xstrndup(grant, strcspn(grant, "#"));
    AUTO_FREE char *text = (kind == CREDENTIAL_GIT_PUSH ? rewrite(config, "url.*.pushinsteadof", given) : NULL)
                               ?: rewrite(config, "url.*.insteadof", given) ?: xstrdup(given);
    struct network_policy before = {.hosts = {policy->hosts.items, resolver->hosts_before}};
    struct git_url url;
    git_url_drop_login(text);
    TRY(git_url_parse(text, &url, error));
    TRY(url.is_ssh ? check_ssh(resolver, error) : 0);
    AUTO_FREE char *host = url.is_ssh ? xstrdup(GIT_SERVICE_HOST) : xasprintf("%s:%u", url.host, url.port);
    const char *glob = kind == CREDENTIAL_GIT_PUSH ? strchr(grant, '#') : NULL;
    struct credential_rule rule = {kind, host, .name = text, .detail = glob ? (char *)glob + 1 : "",
                                   .is_alone = !url.is_ssh &&
                                               judge_name(&before, url.host, url.port) != RULING_ALLOWED};
    return credentials_add(policy, rule, error);
}

static int add_grant(struct resolver *resolver, enum credential_kind kind, const char *flag, const char *text,
                     struct error *error) {
    AUTO(strings_free) struct strings pinned = {0};
    struct policy *policy = resolver->policy;
    struct strings *notes = &policy->sources.skipped;
    int result = git_grant_pin(policy->workspace, policy->sources.state,
                               kind == CREDENTIAL_GIT_PUSH ? "push" : "fetch", text, &pinned, error);
    resolver->is_systems = false;
    FOR_EACH(statement, &policy->sources.statements)
        resolver->is_systems |= statement->file && statement->file->source == SOURCE_SYSTEM &&
                                after_prefix(statement->setting->key, "git.") && streq(statement->text, text);
    FOR_EACH(grant, &pinned)
        result = result ?: add_rule(resolver, kind, *grant, error);
    AUTO_FREE char *note = result == -EPERM ? xasprintf(LEFT_OUT "%s", flag, text, error->text) : NULL;
    if (note && !strings_contain(notes, note))
        strings_add(notes, note);
    if (result == 0 || result == -EPERM || result == -ENOENT)
        return 0;
    error_prefix(error, "%s %s", flag, text);
    return result;
}

int git_grants_resolve(struct policy *policy, struct error *error) {
    struct resolver resolver = {policy, policy->network.hosts.count};
    int result = 0;
    FOR_EACH(rule, &policy->network.credentials)
        if (credential_rule_is_git(rule))
            return 0;
    if (policy->git.fetch.count || policy->git.push.count)
        read_users_config(policy, &resolver.config);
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
        if (statement->file || !use || !setting_gathers(statement->setting))
            continue;
        struct short_text flag = short_format("--git-%s", use);
        AUTO_FREE char *start = xasprintf(LEFT_OUT, flag.text, statement->text);
        int result =
            git_grant_pin(policy->workspace, policy->sources.state, use, statement->text, &pinned, error);
        FOR_EACH(note, &policy->sources.skipped)
            if (after_prefix(*note, start))
                result = refuse(error, "%s", *note + strlen(start));
        if (result < 0) {
            error_prefix(error, "%s", flag.text);
            return -EINVAL;
        }
    }
    return 0;
}
