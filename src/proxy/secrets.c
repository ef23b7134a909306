#include "proxy/secrets.h"

#include <ctype.h>

#include "base/encoding.h"
#include "base/text.h"
#include "policy/secret_settings.h"
#include "proxy/host.h"

bool binding_covers(const struct binding *binding, const struct origin *origin) {
    return binding->port == origin->port && pattern_matches(binding->host, origin->host.text);
}

int secret_check_value(const char *value, struct error *error) {
    for (const char *at = value; *at; at++)
        if (iscntrl((unsigned char)*at))
            return refuse(
                error, "its value has a line break or another control character, which no header can hold");
    if (strlen(value) < SECRET_MIN || strlen(value) > SECRET_MAX)
        return refuse(error, "its value must have from %d to %d bytes", SECRET_MIN, (int)SECRET_MAX);
    return 0;
}

int secrets_bind(struct proxy *proxy, struct binding wanted, const struct binding **made,
                 struct error *error) {
    TRY(secret_check_value(wanted.value, error));
    AUTO_FREE char *chosen = placeholder_make(wanted.value, hash_text(wanted.name));
    /* A short value gets a longer one, and the end of that tells it from the others. */
    const char *placeholder = wanted.placeholder ?: chosen + strlen(chosen) - strlen(wanted.value);
    if (strlen(placeholder) < strlen(wanted.value) || streq(placeholder, wanted.value))
        return refuse(error, "its value is a placeholder already");
    needles_add(&proxy->needles, wanted.value, placeholder);
    struct binding *binding = LIST_ADD(&proxy->bindings);
    *binding = (struct binding){xstrdup(wanted.name), xstrdup(wanted.value), xstrdup(placeholder),
                                xstrdup(wanted.host), wanted.port,           wanted.read_only};
    if (made)
        *made = binding;
    return 0;
}

static int bind_rule(struct proxy *proxy, const struct credential_rule *rule, char *value, char *placeholder,
                     struct error *error) {
    const struct binding *made;
    TRY(secrets_bind(proxy, (struct binding){rule->name, value, placeholder, rule->host, rule->port}, &made,
                     error));
    if (!placeholder)
        strings_addf(&proxy->supply.variables, "%s=%s", rule->name, made->placeholder);
    return 0;
}

/* A word of the command that names a file in the workspace would let a sandbox choose what runs outside. */
int secrets_check_command(const struct proxy *proxy, const char *command, struct error *error) {
    AUTO_FREE char *word = host_find_workspace_word(proxy, command);
    return word ? refuse(error, "its command names %s, which a sandbox could change", word) : 0;
}

/* A file, or a command's output, may end in a line break. */
static int read_source(const struct proxy *proxy, const struct credential_rule *rule, struct buffer *value,
                       struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    if (rule->source == SECRET_FROM_FILE)
        TRY(host_read_file(proxy, rule->detail, &bytes, MIB, error));
    else
        TRY(secrets_check_command(proxy, rule->detail, error)
                ?: host_run(proxy, (char *[]){"/bin/sh", "-c", rule->detail, NULL}, NULL, &bytes, error));
    CHECK(encoding_decode(&bytes, value), error, "cannot read its value as text");
    while (value->size && isspace((unsigned char)value->data[value->size - 1]))
        buffer_truncate(value, value->size - 1);
    if (strlen(buffer_text(value)) != value->size)
        return refuse(error, "its value has a NUL byte");
    return value->size
               ? 0
               : refuse(error, "its %s",
                        rule->source == SECRET_FROM_FILE ? "file is empty" : "command has printed nothing");
}

static const struct binding *find_named(const struct proxy *proxy, const char *name) {
    FOR_EACH(binding, &proxy->bindings)
        if (streq(binding->name, name))
            return binding;
    return NULL;
}

static int bind_source(struct proxy *proxy, const struct credential_rule *rule, struct error *error) {
    AUTO(buffer_free) struct buffer value = {0};
    const struct binding *known = find_named(proxy, rule->name);
    if (known)
        buffer_add_text(&value, known->value);
    else if (rule->source == SECRET_FROM_VARIABLE)
        buffer_add_text(&value, getenv(rule->name) ?: "");
    else
        TRY(read_source(proxy, rule, &value, error));
    return value.size ? bind_rule(proxy, rule, value.data, NULL, error) : 0;
}

static int blame(const struct credential_rule *rule, int result, struct error *error) {
    if (result < 0)
        error_prefix(error, "--secret %s", rule->name);
    return result;
}

int secrets_read_sources(struct proxy *proxy, struct error *error) {
    FOR_EACH(rule, &proxy->setup.rules)
        if (rule->kind == CREDENTIAL_SECRET)
            TRY(blame(rule, bind_source(proxy, rule, error), error));
    return 0;
}

/* As in "export NAME=…", or "//host/path/:NAME=…" in an .npmrc, which then must be the rule's host. */
static bool line_sets(const char *line, const struct credential_rule *rule) {
    line += strspn(line, " \t" UTF8_BYTE_ORDER_MARK);
    line = after_prefix(line, "export ") ?: line;
    line += strspn(line, " \t");
    AUTO_FREE char *key = xstrndup(line, strcspn(line, " \t="));
    const char *host = after_prefix(key, "//");
    struct hostname name;
    if (!host)
        return streq(key, rule->name);
    return strchr(key, ':') && streq(strrchr(key, ':') + 1, rule->name) &&
           hostname_canonical(host, strcspn(host, ":/"), &name) && pattern_matches(rule->host, name.text);
}

struct search {
    const char *name, *placeholder;
    bool is_found;
};

static void match_setting(void *context, const struct setting_string *string) {
    struct search *search = context;
    search->is_found |= streq(string->name, search->name) && strstr(string->value, search->placeholder);
}

/* One that stands beside a server's URL is for that host alone, whatever its name. */
static int bind_settings(struct proxy *proxy, const struct credential_rule *rule,
                         const struct placeholder_file *file, struct error *error) {
    AUTO_FREE char *host = xasprintf(rule->port == TLS_PORT ? "%s" : "%s:%u", rule->host, rule->port);
    FOR_EACH(hidden, &file->values) {
        struct search search = {rule->name, hidden->placeholder};
        settings_read_strings(buffer_text(&file->shown), match_setting, &search);
        if (hidden->scope ? hidden->scope == secret_host_scope(host, strlen(host)) : search.is_found)
            TRY(bind_rule(proxy, rule, hidden->value, hidden->placeholder, error));
    }
    return 0;
}

static int bind_file(struct proxy *proxy, const struct credential_rule *rule,
                     const struct placeholder_file *file, struct error *error) {
    AUTO_FREE char *copy = xstrdup(buffer_text(&file->shown));
    for (char *rest = copy, *line; (line = strsep(&rest, "\r\n"));) {
        if (!line_sets(line, rule))
            continue;
        /* A comment after the value may hold another secret. */
        *(strstr(line, " #") ?: line + strlen(line)) = '\0';
        FOR_EACH(hidden, &file->values)
            if (strstr(line, hidden->placeholder))
                TRY(bind_rule(proxy, rule, hidden->value, hidden->placeholder, error));
    }
    return 0;
}

static bool is_bound(const struct proxy *proxy, const struct credential_rule *rule) {
    FOR_EACH(binding, &proxy->bindings)
        if (streq(binding->name, rule->name) && streq(binding->host, rule->host))
            return true;
    return false;
}

int secrets_bind_project(struct proxy *proxy, struct error *error) {
    FOR_EACH(rule, &proxy->setup.rules) {
        if (rule->kind != CREDENTIAL_SECRET || rule->source != SECRET_FROM_VARIABLE)
            continue;
        FOR_EACH(file, &proxy->setup.project)
            TRY(blame(
                rule,
                (file->kind == SECRET_FILE_SETTINGS ? bind_settings : bind_file)(proxy, rule, file, error),
                error));
        if (!is_bound(proxy, rule))
            return refuse(error,
                          "--secret %s: the variable is unset or empty, and no .env or other settings of the "
                          "project have "
                          "a placeholder under that name",
                          rule->name);
    }
    FOR_EACH(file, &proxy->setup.project)
        FOR_EACH(hidden, &file->values)
            explicit_bzero(hidden->value, strlen(hidden->value));
    placeholder_files_free(&proxy->setup.project);
    return 0;
}
