#include "policy/login_files.h"

#include "base/fd.h"
#include "base/jsonc.h"
#include "policy/network.h"
#include "policy/places.h"

#define FORM "FILE[#ENTRY]@HOST,... [refresh HOST/PATH]"

const char *login_endpoint(const char *text, struct hostname *host, uint16_t *port) {
    const char *path = strchr(text, '/');
    AUTO_FREE char *name = xstrndup(text, strcspn(text, "/"));
    *port = TLS_PORT;
    return pattern_parse(name, host, port, &(struct error){0}) == 0 ? path : NULL;
}

static int parse_clause(const char *word, const char *value, struct login_terms *terms, struct error *error) {
    bool is_endpoint = login_endpoint(value, &(struct hostname){0}, &(uint16_t){0}) && !strpbrk(value, "?#%");
    if (streq(word, "refresh") && is_endpoint && !strchr(value, '*') && !terms->refresh)
        terms->refresh = xstrdup(value);
    else if (streq(word, "never") && is_endpoint)
        strings_add(&terms->never, value);
    else if (streq(word, "as") && *value && !strchr(value, '=') && !terms->variable)
        terms->variable = xstrdup(value);
    else if ((streq(word, "lockdir") || streq(word, "flock")) && *value && !strchr(value, '/'))
        strings_add(*word == 'l' ? &terms->lock_directories : &terms->lock_files, value);
    else
        return refuse(error,
                      "'%s %s' is not one of: refresh HOST/PATH, never HOST/PATH-GLOB, lockdir NAME, "
                      "flock NAME, as VARIABLE",
                      word, value);
    return 0;
}

int login_terms_parse(const char *text, struct login_terms *terms, struct error *error) {
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy, *entry = strsep(&rest, "@"), *place = NULL;
    char *hosts = strtok_r(rest ?: entry + strlen(entry), " \t\n", &place);
    terms->entry = *entry ? xstrdup(entry + 1) : NULL;
    for (char *host; (host = strsep(&hosts, ","));)
        strings_add(&terms->hosts, host);
    if (!terms->hosts.count || streq(entry, "#"))
        return refuse(error, "expected " FORM);
    for (char *word; (word = strtok_r(NULL, " \t\n", &place));)
        TRY(parse_clause(word, strtok_r(NULL, " \t\n", &place) ?: "", terms, error));
    return 0;
}

void login_terms_free(struct login_terms *terms) {
    free(terms->entry);
    free(terms->variable);
    free(terms->refresh);
    strings_free(&terms->hosts);
    strings_free(&terms->never);
    strings_free(&terms->lock_directories);
    strings_free(&terms->lock_files);
}

/* Fills in a leading ${VARIABLE:-DEFAULT}, and then a leading "~". */
static int expand(const char *file, char **path, struct error *error) {
    AUTO(places_free) struct places places = {0};
    AUTO_FREE char *copy = xstrdup(file);
    char *otherwise = after_prefix(copy, "${") ? strstr(copy, ":-") : NULL;
    char *end = otherwise ? strchr(otherwise, '}') : NULL;
    if (end)
        *otherwise = *end = '\0';
    const char *value = end ? getenv(copy + 2) ?: "" : copy;
    AUTO_FREE char *spelled = xasprintf("%s%s", end && !*value ? otherwise + 2 : value, end ? end + 1 : "");
    /* The helper that checks a policy file has no home, and needs none. */
    *path = place_in_home(spelled, places_find(&places, error) == 0 ? places.home : "/nonexistent");
    return **path == '/'
               ? 0
               : refuse(error, "'%s' must start with /, ~/ or ${VARIABLE:-~/DEFAULT}, and be absolute",
                        spelled);
}

/* A file that cannot be read counts, so that the proxy says what is wrong with it. */
static bool has_login(const char *path, const char *entry) {
    AUTO(jsonc_free) struct jsonc file = {0};
    AUTO_CLOSE int fd = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
    if (fd < 0 || read_all(fd, &file.text, LOGIN_FILE_MAX) < 0 || jsonc_parse(&file, &(struct error){0}) < 0)
        return fd != -ENOENT && fd != -ENOTDIR;
    const json_t *login = entry ? json_object_get(file.root, entry) : file.root;
    return json_object_size(login) || json_string_length(login);
}

int login_files_add(struct network_policy *policy, const char *text, struct error *error) {
    AUTO(login_terms_free) struct login_terms terms = {0};
    AUTO(network_policy_free) struct network_policy unused = {0};
    /* A home may have an @ in its name, and no host has. */
    AUTO_FREE char *file = xstrndup(text, (strrchr(text, '@') ?: text) - text), *path = NULL;
    *strchrnul(strrchr(file, '/') ?: file, '#') = '\0';
    char *detail = (char *)text + strlen(file);
    if (!*file)
        return refuse(error, "expected " FORM);
    TRY(login_terms_parse(detail, &terms, error) ?: expand(file, &path, error));
    strings_add(&policy->credentials.login_paths, path);
    /* The hosts of an absent login are checked too, but stay closed. */
    struct network_policy *target = has_login(path, terms.entry) ? policy : &unused;
    FOR_EACH(host, &terms.hosts)
        TRY(credentials_add(target, (struct credential_rule){CREDENTIAL_LOGIN_FILE, *host, 0, path, detail},
                            error));
    if (!terms.refresh)
        return 0;
    AUTO_FREE char *host = xstrndup(terms.refresh, strcspn(terms.refresh, "/"));
    AUTO_FREE char *request = xasprintf("POST %s", terms.refresh);
    return credentials_add(target, (struct credential_rule){CREDENTIAL_REFRESH, host, 0, path, detail}, error)
               ?: credentials_add_request(target, request, error);
}

bool login_files_exist(const struct credential_rules *rules) {
    FOR_EACH(rule, rules)
        if (rule->kind == CREDENTIAL_LOGIN_FILE)
            return true;
    return false;
}
