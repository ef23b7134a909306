/* What follows from the credential proxy's rules. */
#include "base/text.h"
#include "policy/network.h"

void credentials_show_all_to_rego(struct network_policy *policy) {
    FOR_EACH(rule, &policy->credentials)
        if (rule->kind == CREDENTIAL_REGO)
            return;
    FOR_EACH(port, &policy->dialled)
        *LIST_ADD(&policy->credentials) =
            (struct credential_rule){CREDENTIAL_REGO, xstrdup("*"), *port, xstrdup(""), xstrdup("")};
}

bool credential_rule_covers(const struct credential_rule *rule, const char *name, uint16_t port) {
    return name && rule->port == port && pattern_matches(rule->host, name);
}

bool credentials_intercept(const struct credential_rules *rules, const char *name, uint16_t port) {
    FOR_EACH(rule, rules)
        if (credential_rule_covers(rule, name, port))
            return true;
    return false;
}

char *credential_rule_text(const struct credential_rule *rule) {
    struct short_text port =
        rule->port == TLS_PORT ? (struct short_text){""} : short_format(":%u", rule->port);
    if (rule->kind == CREDENTIAL_REGO)
        return xasprintf("Rego on the requests to port %u", rule->port);
    if (rule->kind == CREDENTIAL_GIT_SIGN)
        return xstrdup("--git-sign");
    if (credential_rule_is_git(rule))
        return xasprintf("--git-%s %s%s%s%s", rule->kind == CREDENTIAL_GIT_PUSH ? "push" : "fetch",
                         rule->name, *rule->detail ? "#" : "", rule->detail,
                         rule->is_alone ? " (alone on its host)" : "");
    if (rule->kind == CREDENTIAL_LOGIN)
        return xasprintf("--credential %s for %s%s", rule->name, rule->host, port.text);
    if (rule->kind == CREDENTIAL_REQUEST)
        return xasprintf("--allow-request %s %s%s%s", rule->name, rule->host, port.text, rule->detail);
    if (rule->kind == CREDENTIAL_LOGIN_FILE || rule->kind == CREDENTIAL_REFRESH)
        return xasprintf("--login-file %s%s", rule->name, rule->detail);
    return xasprintf("--secret %s@%s%s%s%s%s", rule->name, rule->host, port.text,
                     rule->source ? SECRET_FROM_WORD : "",
                     rule->source ? secret_source_words[rule->source] : "", rule->detail);
}

static bool includes(const struct credential_rules *a, const struct credential_rules *b, const char *name,
                     uint16_t port) {
    AUTO(strings_free) struct strings texts = {0};
    FOR_EACH(rule, a)
        if (credential_rule_covers(rule, name, port))
            strings_take(&texts, credential_rule_text(rule));
    FOR_EACH(rule, b) {
        AUTO_FREE char *text = credential_rule_covers(rule, name, port) ? credential_rule_text(rule) : NULL;
        if (text && (!strings_contain(&texts, text) || a->other_tokens != b->other_tokens))
            return false;
    }
    return true;
}

bool credentials_agree(const struct credential_rules *a, const struct credential_rules *b, const char *name,
                       uint16_t port) {
    return includes(a, b, name, port) && includes(b, a, name, port);
}

void code_credential_rules(struct codec *codec, struct credential_rules *rules) {
    CODE_EACH(codec, rule, rules) {
        CODE(codec, rule->kind);
        code_text(codec, &rule->host);
        CODE(codec, rule->port);
        code_text(codec, &rule->name);
        code_text(codec, &rule->detail);
        CODE(codec, rule->source);
        CODE(codec, rule->is_alone);
    }
    CODE(codec, rules->other_tokens);
}

void credential_rules_truncate(struct credential_rules *rules, size_t count) {
    while (rules->count > count) {
        struct credential_rule *rule = &rules->items[--rules->count];
        free(rule->host);
        free(rule->name);
        free(rule->detail);
    }
}

void credential_rules_free(struct credential_rules *rules) {
    credential_rules_truncate(rules, 0);
    free(rules->items);
    strings_free(&rules->login_paths);
    free(rules->missing_login);
    *rules = (struct credential_rules){0};
}
