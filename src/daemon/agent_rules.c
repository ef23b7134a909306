/* Gives a running agent the request rules, secrets and repositories that have been granted since its start.
 */
#include "daemon/agent.h"
#include "policy/git_grants.h"
#include "policy/merge.h"
#include "sandbox/credentials.h"

/* A running program can get no new variable, so only a placeholder that a file shows can come to work. */
static bool has_placeholder(const struct sandbox *sandbox, const char *text) {
    AUTO_FREE char *name = xstrndup(text, strcspn(text, "@"));
    FOR_EACH(file, &sandbox->placeholder_files)
        if (file->values.count && strstr(buffer_text(&file->shown), name))
            return !secret_has_source(text);
    return false;
}

static bool can_apply(const struct sandbox *sandbox, const struct grant *grant) {
    const struct policy *policy = sandbox->in.policy;
    const char *key = grant->setting->key;
    FOR_EACH(statement, &policy->sources.statements)
        if (statement->setting == grant->setting && streq(statement->text, grant->value))
            return false;
    return (streq(key, "credentials.secrets") ? has_placeholder(sandbox, grant->value)
                                              : grant_is_live(grant->setting)) &&
           policy_check_lock(policy, key, grant->value, &(struct error){0}) == 0;
}

/* Adds their rules to the policy. The grants of hosts only tell whether a repository is alone on its host. */
static int add_rules(const struct sandbox *sandbox, struct policy *policy, const struct grants *grants,
                     struct error *error) {
    AUTO(policy_free) struct policy later = {0};
    FOR_EACH(host, &policy->network.hosts)
        network_allow_host(&later.network, host->pattern, host->port, error);
    FOR_EACH(grant, grants)
        if (can_apply(sandbox, grant))
            TRY(setting_apply(grant->setting, grant->value, NULL, &later, error));
    struct policy borrower = *policy;
    borrower.git = later.git;
    borrower.network = later.network;
    borrower.network.denied = policy->network.denied;
    int result = git_grants_resolve(&borrower, error);
    borrower.network.denied = later.network.denied;
    later.network = borrower.network;
    policy->sources.skipped = borrower.sources.skipped;
    FOR_EACH(rule, &later.network.credentials) {
        struct credential_rule copy = *rule;
        AUTO_FREE char *host = copy.host = xasprintf("%s:%u", rule->host, rule->port);
        if (result == 0 && ports_hold(&policy->network.dialled, rule->port))
            result = credentials_add(&policy->network, copy, error);
    }
    return result;
}

static void drop_rules(const struct agent_run *agent, struct network_policy *network) {
    credential_rules_truncate(&network->credentials, agent->first_rule);
    while (network->hosts.count > agent->first_host)
        free(network->hosts.items[--network->hosts.count].pattern);
}

/* The old proxy's connections go on, such as the model's answer, unless they would allow more than the new
 * rules.
 */
static void retire(struct agent_run *agent, struct credential_proxy *old, bool narrows) {
    for (size_t i = 0; i < COUNT(agent->retired); i++)
        if (narrows || i == agent->renewals % COUNT(agent->retired))
            credential_proxy_free(&agent->retired[i]);
    if (narrows)
        credential_proxy_free(old);
    else
        agent->retired[agent->renewals++ % COUNT(agent->retired)] = *old;
}

void agent_follow_rules(struct agent_run *agent, struct policy *policy, const struct grants *grants) {
    struct sandbox *sandbox = &agent->background.run->sandbox;
    struct credential_rules *rules = &policy->network.credentials;
    AUTO(strings_free) struct strings texts = {0};
    struct credential_proxy old;
    struct error error;
    if (!credentials_can_renew(sandbox))
        return;
    drop_rules(agent, &policy->network);
    int result = add_rules(sandbox, policy, grants, &error);
    size_t kept = 0;
    bool narrows = false;
    for (const struct credential_rule *rule = rules->items + agent->first_rule;
         rule < rules->items + rules->count; rule++) {
        strings_take(&texts, credential_rule_text(rule));
        bool is_new = !strings_contain(&agent->later_rules, texts.items[texts.count - 1]);
        narrows |= is_new && rule->kind == CREDENTIAL_REQUEST &&
                   credentials_intercept(&(struct credential_rules){rules->items, rule - rules->items},
                                         rule->host, rule->port);
    }
    FOR_EACH(text, &agent->later_rules)
        kept += strings_contain(&texts, *text);
    if (result == 0 && kept == agent->later_rules.count && kept == texts.count)
        return;
    result = result ?: credentials_renew(sandbox, &old, &error);
    if (result == 0) {
        retire(agent, &old, narrows || kept < agent->later_rules.count);
    } else {
        events_add(
            &sandbox->events, EVENT_NETWORK, false, NULL,
            "the secrets, request rules and repositories that were granted since the start do not apply: %s",
            error.text);
        drop_rules(agent, &policy->network);
        strings_free(&texts);
        /* The proxy must not go on with one that has been revoked. */
        if (agent->later_rules.count && credentials_renew(sandbox, &old, &error) < 0) {
            credential_proxy_stop(&sandbox->network.monitor.proxy);
            old = (struct credential_proxy){0};
        }
        if (agent->later_rules.count)
            retire(agent, &old, true);
    }
    strings_free(&agent->later_rules);
    agent->later_rules = texts;
    texts = (struct strings){0};
}
