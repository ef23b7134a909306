#include "policy/agent.h"

#include "base/text.h"
#include "policy/logins.h"
#include "policy/network.h"

#define AT_START " at start"

static struct strings *list_named(struct agent_clauses *clauses, const char *word, struct strings *where) {
    return streq(word, "saves")     ? &clauses->saves
           : streq(word, "holds")   ? &clauses->holds
           : streq(word, "without") ? &clauses->without
           : streq(word, "where")   ? where
                                    : NULL;
}

char *agent_parse_path(const char *text, struct agent_clauses *clauses, struct error *error) {
    AUTO(strings_free) struct strings where = {0};
    AUTO_FREE char *copy = xstrdup(text);
    struct strings *list = NULL;
    size_t length = strlen(text);
    for (char *rest = copy, *word; (word = strsep(&rest, " \n"));) {
        struct strings *next = word > copy ? list_named(clauses, word, &where) : NULL;
        if (next && !list)
            length = word - copy - 1;
        if (next)
            list = next;
        else if (list && *word)
            strings_add(list, word);
    }
    clauses->where = xstrdup(where.count ? where.items[0] : "");
    if (!after_prefix(text, "~/") || length < 3)
        error_set(error, 0, "'%.*s' must be a path in the home, which starts with ~/", (int)length, text);
    else if (where.count > 1)
        error_set(error, 0, "'where' takes one word");
    else
        return xstrndup(text, length);
    return NULL;
}

void agent_clauses_free(struct agent_clauses *clauses) {
    free(TAKE(clauses->where));
    strings_free(&clauses->saves);
    strings_free(&clauses->holds);
    strings_free(&clauses->without);
}

int agent_check_path(const char *text, struct error *error) {
    AUTO(agent_clauses_free) struct agent_clauses clauses = {0};
    AUTO_FREE char *path = agent_parse_path(text, &clauses, error);
    return path ? 0 : -EINVAL;
}

int agent_check_home(const char *text, struct error *error) {
    const char *moved = strstr(text, " or ");
    if (!after_prefix(text, "~/") || (moved && moved[strlen(" or ")] != '$'))
        return refuse(error, "'%s' is neither ~/PATH nor '~/PATH or $VARIABLE'", text);
    return 0;
}

int agent_check_login(const char *text, struct error *error) {
    AUTO(network_policy_free) struct network_policy trial = {0};
    if (secret_has_source(text))
        return refuse(error,
                      "a login is a variable; put one from a file or a command under credentials.secrets");
    return credentials_add_secret(&trial, text, error);
}

int agent_check_host(const char *text, struct error *error) {
    AUTO_FREE char *pattern =
        xstrndup(text, strlen(text) - (ends_with(text, AT_START) ? strlen(AT_START) : 0));
    return pattern_parse(pattern, &(struct hostname){""}, &(uint16_t){TLS_PORT}, error);
}

bool agent_is_telemetry(const struct agent_profile *agent, const char *detail) {
    AUTO_FREE char *name = xstrndup(detail, strcspn(detail, ": "));
    FOR_EACH(text, &agent->telemetry) {
        AUTO_FREE char *pattern = xstrndup(*text, strcspn(*text, " "));
        if (agent->is_running && pattern_matches(pattern, name) &&
            !(agent->turns && ends_with(*text, AT_START)))
            return true;
    }
    return false;
}

static bool is_login(const struct agent_profile *agent, const struct credential_rule *rule) {
    FOR_EACH(login, &agent->logins)
        if (rule->kind == CREDENTIAL_SECRET && *(after_prefix(*login, rule->name) ?: "") == '@')
            return true;
    return rule->kind == CREDENTIAL_LOGIN_FILE || login_rule_is(rule, LOGIN_ANTHROPIC) ||
           login_rule_is(rule, LOGIN_OPENAI) || login_rule_is(rule, LOGIN_GEMINI);
}

bool agent_is_provider(const struct agent_profile *agent, const struct credential_rules *rules,
                       const char *host) {
    struct hostname name;
    uint16_t port = TLS_PORT;
    bool has_login = false, gets_secret = false;
    if (pattern_parse(host, &name, &port, &(struct error){0}) < 0)
        return false;
    FOR_EACH(rule, rules) {
        bool covers = credential_rule_covers(rule, name.text, port);
        if (covers && is_login(agent, rule))
            return true;
        has_login |= is_login(agent, rule);
        gets_secret |= covers && rule->kind == CREDENTIAL_SECRET;
    }
    return gets_secret && !has_login;
}

void agent_profile_free(struct agent_profile *agent) {
    struct strings *const lists[] = {&agent->arguments, &agent->logins,      &agent->telemetry,
                                     &agent->homes,     &agent->directories, &agent->searched};
    FOR_TABLE(list, lists)
        strings_free(*list);
    FOR_TABLE(list, agent->paths)
        strings_free(list);
    FOR_EACH(place, &agent->places) {
        free(place->path);
        resolved_free(&place->host);
        agent_clauses_free(&place->clauses);
    }
    FOR_EACH(cover, &agent->covers) {
        free(cover->path);
        free(cover->text);
    }
    free(agent->covers.items);
    free(agent->places.items);
    free(agent->scripts);
    free(agent->program);
    free(agent->login_hint);
}
