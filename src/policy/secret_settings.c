#include "policy/secret_settings.h"

#include <strings.h>

#include "base/encoding.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/secret_signs.h"
#include "policy/units.h"

#define MAX_DEPTH 64
#define MIN_SECRET 6
#define SHELL_WORDS COMMAND_SEPARATOR "-c" COMMAND_SEPARATOR

static const char *end_of_word(const char *at, bool is_string) {
    const char *end = at + is_string;
    for (; is_string ? *end && *end != *at && *end != '\n' : *end && strchr(SETTING_LETTERS, *end); end++)
        end += is_string && *at == '"' && *end == '\\' && end[1];
    return end;
}

/* [mcp_servers.NAME] and its subtables are one scope. Each [[NAME]] is its own. */
static uint64_t table_scope(const char *text, const char *header) {
    const char *at = header + 1;
    for (int dots = 0; *at && !strchr("]\n", *at) && (dots += *at == '.') < 2; at += !!*at)
        at = strchr("\"'", *at) ? end_of_word(at, true) : at;
    return header[1] == '[' ? (uint64_t)(header - text + 1) : hash_bytes(HASH_START, header, at - header);
}

static bool starts_line(const char *start, const char *at) {
    while (at > start && (at[-1] == ' ' || at[-1] == '\t'))
        at--;
    return at == start || at[-1] == '\n';
}

/* A line of a long array may start with a bracket too, and its strings must be searched. */
static bool is_header(const char *at) {
    return at[strcspn(at, ",={]\n")] == ']';
}

/* Returns the end of the comment that starts there, or `at`. */
static const char *end_of_comment(const char *at, bool is_toml) {
    if (is_toml ? *at == '#' : !!after_prefix(at, "//"))
        return strchrnul(at, '\n');
    return !is_toml && after_prefix(at, "/*") ? strstr(at + 2, "*/") ?: at + strlen(at) : at;
}

void settings_read_strings(const char *text, void (*take)(void *context, const struct setting_string *string),
                           void *context) {
    const char *start = after_prefix(text, UTF8_BYTE_ORDER_MARK) ?: text;
    bool is_toml = !strchr("{/", start[strspn(start, " \t\r\n")]);
    uint64_t scopes[MAX_DEPTH] = {0}; /* the first is a TOML table's */
    struct text_part names[2] = {0};  /* the key's, and an option's */
    size_t depth = 0;
    const char *comment_end = start; /* its secrets are hidden too, but it is no part of a server */
    for (const char *at = start, *end; *at; at = end) {
        bool is_string = *at == '"' || (is_toml && *at == '\'');
        comment_end = at < comment_end ? comment_end : end_of_comment(at, is_toml);
        bool is_comment = at < comment_end;
        if ((end = end_of_word(at, is_string)) == at) {
            bool is_table = is_toml && !is_comment && *at == '[' && starts_line(start, at);
            scopes[0] = is_table ? table_scope(text, at) : scopes[0];
            end = at + (is_table && is_header(at) ? strcspn(at, "]\n") : 1);
            if (*at == '{' && !is_comment && ++depth < MAX_DEPTH)
                scopes[depth] = at - text + 1;
            depth -= *at == '}' && !is_comment && depth;
            continue;
        }
        struct text_part word = {at + is_string - text, end - at - is_string};
        const char *dot = is_string ? NULL : memrchr(at, '.', word.size);
        end += is_string && *end;
        char next = end[strspn(end, " \t\r\n")];
        if (next == ':' || next == '=') {
            names[0] = dot ? (struct text_part){dot + 1 - text, end - dot - 1} : word;
            names[1].size = 0;
        } else if (is_string) {
            AUTO_FREE char *value = xstrndup(at + 1, word.size);
            size_t inner = MIN(depth, MAX_DEPTH - 1), dashes = strspn(value, "-");
            for (int i = 0; i <= !!names[1].size; i++) {
                AUTO_FREE char *name = xstrndup(text + names[i].start, MIN(names[i].size, SETTING_NAME_MAX));
                take(context, &(struct setting_string){name,
                                                       value,
                                                       names[i],
                                                       word,
                                                       {is_comment ? 0 : scopes[inner],
                                                        is_comment ? 0 : scopes[inner - !!inner]}});
            }
            names[1] = (struct text_part){word.start + dashes,
                                          dashes > 1 && !strchr(value, '=') ? word.size - dashes : 0};
        }
    }
}

/* Settings have many names that only sound like a secret's: a key that is pressed, a store for credentials,
 * or the variable in which a token is. */
static bool is_harmless(const char *name, const char *value, size_t size) {
    bool is_variable = !strpbrk(name, "abcdefghijklmnopqrstuvwxyz");
    return size < MIN_SECRET || after_prefix(value, "${") || after_prefix(value, "{env:") ||
           after_prefix(value, "{file:") ||
           (!is_variable && size < 16 && word_among(name, WORDS("key", "keys"))) ||
           (strcasestr(name, "env") && strspn(value, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") >= size) ||
           (!is_variable && secret_naming(name, strlen(name)) == NAMED_QUALIFIED &&
            strspn(value, "abcdefghijklmnopqrstuvwxyz_-") >= size);
}

bool settings_trim_secret(const char *name, const char *text, struct secret_span *span) {
    const char *value = text + span->start;
    const char *rest =
        after_prefix(value, "Bearer ") ?: after_prefix(value, "Basic ") ?: after_prefix(value, "token ") ?: value;
    size_t scheme = MIN((size_t)(rest - value), span->size);
    span->start += scheme;
    span->size -= scheme;
    return !is_harmless(name, rest, span->size);
}

struct scoped {
    struct {
        struct secret_span span;
        uint64_t scopes[2];
    } * items;
    size_t count;
};

struct findings {
    struct scoped secrets, hosts;
    const char *text;
    int failure;
};

static void note(struct scoped *list, const struct setting_string *string, size_t start, size_t size) {
    __typeof__(list->items) item = LIST_ADD(list);
    item->span = (struct secret_span){string->value_at.start + start, size, .name = string->name_at};
    memcpy(item->scopes, string->scopes, sizeof item->scopes);
}

/* Searches the string between `before` and `after`. */
static void search(struct findings *findings, const struct setting_string *string, enum secret_file kind,
                   const char *before, const char *after) {
    AUTO(buffer_free) struct buffer line = {0};
    AUTO_LIST struct secret_spans spans = {0};
    size_t first = strlen(before), end = first + string->value_at.size;
    buffer_addf(&line, "%s%s%s", before, string->value, after);
    /* The shell gets these quotes without their backslashes. The offsets must stay. */
    bool is_open = false;
    for (char *at = line.data; at && kind == SECRET_FILE_COMMAND && (at = strstr(at, "\\\"")); at += 2) {
        is_open = !is_open;
        at[is_open] = '"';
        at[!is_open] = ' ';
    }
    findings->failure = findings->failure ?: buffer_status(&line) ?: secret_spans_find_within(kind, &line, SIZE_MAX, &spans);
    FOR_EACH(span, &spans) {
        if (span->start < first || span->start >= end)
            continue;
        span->size = MIN(span->size, end - span->start);
        /* That may be half of an escape, which a placeholder must leave whole. */
        while (span->size && string->value[span->start - first + span->size - 1] == '\\')
            span->size--;
        if (settings_trim_secret(kind == SECRET_FILE_ENV ? string->name : "", line.data, span))
            note(&findings->secrets, string, span->start - first, span->size);
    }
}

static void take_string(void *context, const struct setting_string *string) {
    struct findings *findings = context;
    AUTO_FREE char *key = xasprintf("%s=\"", string->name);
    const char *host = after_prefix(string->value, "https://");
    if (findings->secrets.count > 4 * (size_t)SECRETS_PER_FILE)
        findings->failure = -EFBIG;
    if (findings->failure)
        return;
    /* With a dotted key in TOML it is not its table's. */
    if (host && !(string->name_at.start && findings->text[string->name_at.start - 1] == '.') &&
        word_among(string->name, WORDS("url", "httpUrl", "baseURL", "base_url")))
        note(&findings->hosts, string, host - string->value, strcspn(host, "/?#"));
    search(findings, string, SECRET_FILE_ENV, key, "\"\n");
    /* The last three are lists of commands that Claude Code may run. */
    if (strchr(string->value, ' ') &&
        word_among(string->name, WORDS("command", "args", "allow", "ask", "deny")))
        search(findings, string, SECRET_FILE_COMMAND, SHELL_WORDS, COMMAND_SEPARATOR);
}

/* Returns whether that scope has a URL. If it has those of several hosts, none is the secret's. */
static bool find_host(const struct findings *findings, uint64_t scope, struct text_part *host) {
    bool is_found = false;
    FOR_EACH(url, &findings->hosts) {
        if (!scope || url->scopes[0] != scope)
            continue;
        if (!is_found)
            *host = (struct text_part){url->span.start, url->span.size};
        else if (host->size != url->span.size ||
                 strncasecmp(findings->text + host->start, findings->text + url->span.start, host->size) != 0)
            *host = (struct text_part){0};
        is_found = true;
    }
    return is_found;
}

int settings_find_secrets(const char *text, struct secret_spans *spans) {
    struct findings findings = {.text = text};
    settings_read_strings(text, take_string, &findings);
    FOR_EACH(secret, &findings.secrets) {
        if (!find_host(&findings, secret->scopes[0], &secret->span.host))
            find_host(&findings, secret->scopes[1], &secret->span.host);
        *LIST_ADD(spans) = secret->span;
    }
    free(findings.secrets.items);
    free(findings.hosts.items);
    return findings.failure;
}
