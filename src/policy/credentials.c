#include "policy/credentials.h"

#include <ctype.h>

#include "base/text.h"
#include "policy/network.h"

#define BLANKS " \t"

const char *const secret_source_words[] = {[SECRET_FROM_FILE] = "file ", [SECRET_FROM_COMMAND] = "command "};

const char *pattern_domain(const char *pattern) {
    const char *star = strrchr(pattern, '*');
    const char *dot = star ? strchr(star, '.') : NULL;
    return !star ? pattern : dot ? dot + 1 : "";
}

int credentials_add(struct network_policy *policy, struct credential_rule rule, struct error *error) {
    struct hostname pattern;
    uint16_t port = TLS_PORT;
    TRY(pattern_parse(rule.host, &pattern, &port, error));
    if (strchr(pattern.text, '*') && !strchr(pattern_domain(pattern.text), '.'))
        return refuse(error,
                      "'%s' matches hosts that anybody can have; end it in a domain, as in *.example.com",
                      rule.host);
    if (policy->credentials.count == CREDENTIALS_MAX_RULES)
        return refuse(error, "at most %d secrets and request rules can be given, counted by host",
                      CREDENTIALS_MAX_RULES);
    if (!network_allow_host(policy, pattern.text, port, error))
        return -EINVAL;
    rule.host = xstrdup(pattern.text);
    rule.port = port;
    rule.name = xstrdup(rule.name);
    rule.detail = xstrdup(rule.detail ?: "");
    *LIST_ADD(&policy->credentials) = rule;
    return 0;
}

bool secret_has_source(const char *text) {
    return strstr(text, SECRET_FROM_WORD);
}

static int parse_source(char *text, struct credential_rule *rule, struct error *error) {
    for (enum secret_source source = SECRET_FROM_FILE; source <= SECRET_FROM_COMMAND; source++) {
        char *rest = (char *)after_prefix(text + strspn(text, BLANKS), secret_source_words[source]);
        if (!rest || !*(rest += strspn(rest, BLANKS)))
            continue;
        if (source == SECRET_FROM_FILE && *rest != '/' && !after_prefix(rest, "~/"))
            return refuse(error, "the file of a secret must start with / or ~/, and '%s' does not", rest);
        rule->source = source;
        rule->detail = rest;
        return 0;
    }
    return refuse(error, "a secret can come 'from file PATH' or 'from command TEXT'");
}

static bool is_variable_name(const char *name) {
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || name[length] == '_')
        length++;
    return length && !name[length] && !isdigit((unsigned char)*name);
}

/* No message repeats the name, where a user may have put the value by mistake. */
int credentials_add_secret(struct network_policy *policy, const char *text, struct error *error) {
    AUTO_FREE char *copy = xstrdup(text);
    char *from = strstr(copy, SECRET_FROM_WORD), *hosts = copy;
    struct credential_rule rule = {CREDENTIAL_SECRET, .detail = ""};
    size_t before = policy->credentials.count;
    if (from) {
        *from = '\0';
        TRY(parse_source(from + strlen(SECRET_FROM_WORD), &rule, error));
    }
    rule.name = strsep(&hosts, "@");
    if (!is_variable_name(rule.name))
        return refuse(error, "expected NAME@HOST, with a variable's name and never its value");
    FOR_EACH(other, &policy->credentials)
        if (other->kind == rule.kind && streq(other->name, rule.name) &&
            (other->source != rule.source || !streq(other->detail, rule.detail)))
            return refuse(error, "%s cannot have two sources", rule.name);
    while ((rule.host = strsep(&hosts, ", ")))
        TRY(*rule.host ? credentials_add(policy, rule, error) : 0);
    if (policy->credentials.count == before)
        return refuse(error, "expected NAME@HOST, with the host that is to get the secret");
    return 0;
}

static int check_methods(char *methods, struct error *error) {
    static const char known[] =
        " * GET HEAD POST PUT PATCH DELETE OPTIONS PROPFIND PROPPATCH MKCOL COPY MOVE "
        "LOCK UNLOCK REPORT SEARCH MERGE PURGE ";
    for (char *at = methods; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    AUTO_FREE char *copy = xstrdup(methods);
    for (char *rest = copy, *method; (method = strsep(&rest, ","));)
        if (!*method || !strstr(known, short_format(" %.20s ", method).text))
            return refuse(error, "'%s' is no method that can pass; give one such as GET, or * for any",
                          method);
    return 0;
}

/* The proxy refuses each request that such a glob could match. */
static int check_glob(const char *glob, struct error *error) {
    AUTO_FREE char *closed = xasprintf("%s/", glob);
    if (strlen(glob) > REQUEST_GLOB_MAX)
        return refuse(error, "a path's glob can have at most %d bytes", REQUEST_GLOB_MAX);
    if (strpbrk(glob, "?#"))
        return refuse(error, "'%s' cannot match: only the path is compared, without its query", glob);
    if (strpbrk(glob, "{}[]"))
        return refuse(error, "'%s' cannot match: only * and ** are expanded, so give each path a rule", glob);
    if (strpbrk(glob, "\\;\t\r\n") || strstr(glob, "//") || strstr(closed, "/./") || strstr(closed, "/../") ||
        text_has_any(glob, "%0|%1|%23|%25|%3B|%3b|%3F|%3f|%5C|%5c"))
        return refuse(error, "'%s' cannot match: a path like it is refused as ambiguous", glob);
    for (const char *at = glob; (at = strchr(at, '%')); at++)
        if (!isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
            return refuse(error, "'%s' cannot match: a %% must start an escape", glob);
    return 0;
}

int credentials_add_request(struct network_policy *policy, const char *text, struct error *error) {
    AUTO_FREE char *copy = xstrdup(text + strspn(text, BLANKS));
    char *rest = copy, *methods = strsep(&rest, BLANKS);
    if (!rest || !*(rest += strspn(rest, BLANKS)))
        return refuse(error, "'%s' is not 'METHOD HOST/PATH', such as 'GET api.example.com/items/*'", text);
    if (after_prefix(rest, "http://"))
        return refuse(error, "'%s' cannot match: only TLS passes", rest);
    rest = (char *)after_prefix(rest, "https://") ?: rest;
    char *glob = strchr(rest, '/');
    if (!glob)
        return refuse(error, "'%s' has no path; write '%s %s/**' for every path", text, methods, rest);
    for (char *end = glob + strlen(glob); strchr(BLANKS, end[-1]);)
        *--end = '\0';
    AUTO_FREE char *host = xstrndup(rest, glob - rest);
    TRY(check_methods(methods, error) ?: check_glob(glob, error));
    return credentials_add(policy, (struct credential_rule){CREDENTIAL_REQUEST, host, 0, methods, glob},
                           error);
}
