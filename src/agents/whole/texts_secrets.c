/* Only for a confined helper: the secrets in a client's settings, and the programs that they start. JSON and
 * TOML are taken as a row of names and strings, so no syntax error leaves a value in view. Each pair is then
 * judged as a line of a .env would be. */
#include <ctype.h>
#include <strings.h>

#include "agents/whole/texts.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/secret_signs.h"
#include "policy/units.h"

#define MAX_DEPTH 64
#define MIN_SECRET 6
/* Claude Code remembers this much of each key that the user has approved. */
#define KEY_TAIL 20

struct found {
    char *name, *value;
    uint64_t scopes[2]; /* of its object, and of the one around that */
};

struct scanner {
    struct settings_texts *texts;
    struct {
        struct found *items;
        size_t count;
    } secrets, servers;
    uint64_t scopes[MAX_DEPTH]; /* the first is a TOML table's */
    size_t depth;
};

static struct found found_here(const struct scanner *scanner, const char *name, const char *value,
                               size_t size) {
    size_t depth = MIN(scanner->depth, MAX_DEPTH - 1);
    return (struct found){
        xstrdup(name), xstrndup(value, size), {scanner->scopes[depth], scanner->scopes[depth - !!depth]}};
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

static void search(struct scanner *scanner, enum secret_file kind, const char *name,
                   const struct buffer *text) {
    AUTO_LIST struct secret_spans spans = {0};
    if (secret_spans_find(kind, text, &spans) == -EFBIG && !spans.count && kind != SECRET_FILE_TEMPLATE)
        *LIST_ADD(&scanner->secrets) = found_here(scanner, "", text->data, text->size);
    FOR_EACH(span, &spans) {
        const char *value = text->data + span->start,
                   *start = memrchr(text->data, '\n', span->start) ?: text->data;
        start += strspn(start, "\n \t-");
        start = after_prefix(start, "export ") ?: start;
        AUTO_FREE char *own = name ? xstrdup(name) : xstrndup(start, strspn(start, SETTING_LETTERS));
        size_t scheme =
            after_prefix(value, "Bearer ") || after_prefix(value, "Basic ") || after_prefix(value, "token ")
                ? strcspn(value, " ") + 1
                : 0;
        if (scheme < span->size && !is_harmless(own, value + scheme, span->size - scheme))
            *LIST_ADD(&scanner->secrets) = found_here(scanner, own, value + scheme, span->size - scheme);
    }
}

static void add_program(struct settings_texts *texts, const char *word) {
    const char *in_home = after_prefix(word, "~/") ?: after_prefix(word, "$HOME/") ?: after_prefix(word, "${HOME}/");
    AUTO_FREE char *path = in_home ? path_join(texts->home, in_home) : xstrdup(word);
    if (*path == '/' && !strings_contain(&texts->programs, path))
        strings_add(&texts->programs, path);
}

/* A command may be one path with spaces, or shell text. */
static void add_programs(struct settings_texts *texts, const char *command) {
    AUTO_FREE char *copy = xstrdup(command);
    add_program(texts, command);
    for (char *rest = copy, *word; (word = strsep(&rest, " \\\"';|&"));)
        add_program(texts, word);
}

static void take_string(struct scanner *scanner, const char *name, const char *value) {
    AUTO(buffer_free) struct buffer line = {0};
    const char *host = after_prefix(value, "https://");
    if (word_among(name, WORDS("command", "args", "notify", "apiKeyHelper")))
        add_programs(scanner->texts, value);
    if (host && word_among(name, WORDS("url", "httpUrl", "baseURL", "base_url")))
        *LIST_ADD(&scanner->servers) = found_here(scanner, name, host, strcspn(host, "/?#"));
    buffer_addf(&line, "%s=\"%s\"\n", name, value);
    search(scanner, SECRET_FILE_ENV, name, &line);
    if (!strchr(value, ' '))
        return;
    buffer_truncate(&line, 0);
    buffer_addf(&line, COMMAND_SEPARATOR "-c" COMMAND_SEPARATOR "%s" COMMAND_SEPARATOR, value);
    if (word_among(name, WORDS("command", "args")))
        search(scanner, SECRET_FILE_COMMAND, "", &line);
}

/* [mcp_servers.NAME] and its subtables are one scope. */
static const char *take_table(struct scanner *scanner, const char *at) {
    size_t size = strcspn(at, "]\n"), first = strcspn(at, ".]\n");
    scanner->scopes[0] =
        hash_bytes(HASH_START, at, first < size ? first + 1 + strcspn(at + first + 1, ".]\n") : size);
    return at + size;
}

static void scan(struct scanner *scanner, const char *text, bool is_toml) {
    AUTO_FREE char *key = xstrdup(""), *option = NULL;
    for (const char *at = text, *end; *at; at = end) {
        bool is_string = *at == '"' || (is_toml && *at == '\'');
        for (end = at + is_string;
             is_string ? *end && *end != *at && *end != '\n' : *end && strchr(SETTING_LETTERS, *end); end++)
            end += is_string && *at == '"' && *end == '\\' && end[1];
        if (end == at) {
            bool starts_line = at == text || at[-1] == '\n';
            end = is_toml && *at == '[' && starts_line ? take_table(scanner, at) : at + 1;
            if (*at == '{' && ++scanner->depth < MAX_DEPTH)
                scanner->scopes[scanner->depth] = at - text + 1;
            scanner->depth -= *at == '}' && scanner->depth;
            continue;
        }
        AUTO_FREE char *word = xstrndup(at + is_string, end - at - is_string);
        end += is_string && *end;
        char next = end[strspn(end, " \t\r\n")];
        if (next == ':' || next == '=') {
            free(key);
            free(TAKE(option));
            key = xstrdup(strrchr(word, '.') && !is_string ? strrchr(word, '.') + 1 : word);
        } else if (is_string) {
            take_string(scanner, key, word);
            /* As in ["--api-key", "…"]. */
            if (option)
                take_string(scanner, option + strspn(option, "-"), word);
            free(option);
            option = after_prefix(word, "--") && !strchr(word, '=') ? TAKE(word) : NULL;
        }
    }
}

static void add_secret(struct scanner *scanner, const struct found *found) {
    struct settings_texts *texts = scanner->texts;
    const char *server = "";
    if (!*found->value)
        return;
    bool is_named = *found->name && !isdigit((unsigned char)*found->name) && !strpbrk(found->name, ".-") &&
                    !found->name[strspn(found->name, SETTING_LETTERS)];
    FOR_EACH(known, &texts->secrets) {
        if (streq(known->value, found->value))
            return;
        is_named &= !streq(known->name, found->name);
    }
    FOR_EACH(url, &scanner->servers)
        if (url->scopes[0] && (url->scopes[0] == found->scopes[0] || url->scopes[0] == found->scopes[1]))
            server = url->value;
    char *name =
        is_named && !*server ? xstrdup(found->name) : xasprintf("SPECJAIL_SETTING_%zu", texts->secrets.count);
    *LIST_ADD(&texts->secrets) = (struct settings_secret){
        name, xstrdup(found->value), placeholder_make(found->value, hash_text(name)), xstrdup(server)};
}

static void found_free(struct found *found) {
    free(found->name);
    free(found->value);
}

void texts_find_secrets(struct settings_texts *texts, const struct settings_text *file) {
    struct scanner scanner = {texts};
    const char *name = path_last_name(file->path), *extension = strrchr(name, '.') ?: "";
    if (word_among(extension, WORDS(".json", ".jsonc", ".toml")))
        scan(&scanner, buffer_text(&file->shown), streq(extension, ".toml"));
    else if (secret_file_named(name) || word_among(extension, WORDS(".env", ".yml", ".yaml", ".sh")))
        search(&scanner, SECRET_FILE_ENV, NULL, &file->shown);
    /* Tokens of a known format count wherever they are, as in a comment. */
    search(&scanner, SECRET_FILE_TEMPLATE, "", &file->shown);
    FOR_EACH(found, &scanner.secrets) {
        add_secret(&scanner, found);
        found_free(found);
    }
    FOR_EACH(found, &scanner.servers)
        found_free(found);
    free(scanner.secrets.items);
    free(scanner.servers.items);
}

static void replace_all(struct buffer *text, const char *old, const char *new) {
    struct buffer out = {0};
    const char *at = buffer_text(text), *end = at + text->size;
    for (const char *next; (next = memmem(at, end - at, old, strlen(old))); at = next + strlen(old)) {
        buffer_add(&out, at, next - at);
        buffer_add_text(&out, new);
    }
    if (at == buffer_text(text))
        return;
    buffer_add(&out, at, end - at);
    buffer_free(text);
    *text = out;
}

static int by_length(const void *left, const void *right) {
    const struct settings_secret *a = left, *b = right;
    return COMPARE(strlen(b->value), strlen(a->value));
}

static void exchange(const struct settings_texts *texts, const struct buffer *shown, struct buffer *text) {
    bool hides = !shown;
    /* One may be a part of another. */
    LIST_SORT(&texts->secrets, by_length);
    FOR_EACH(secret, &texts->secrets) {
        const char *old = hides ? secret->value : secret->placeholder,
                   *new = hides ? secret->placeholder : secret->value;
        if (hides || memmem(buffer_text(shown), shown->size, old, strlen(old)))
            replace_all(text, old, new);
        if (strlen(secret->value) <= KEY_TAIL)
            continue;
        AUTO_FREE char *old_tail = xasprintf("\"%s\"", old + strlen(old) - KEY_TAIL);
        AUTO_FREE char *new_tail = xasprintf("\"%s\"", new + strlen(new) - KEY_TAIL);
        replace_all(text, old_tail, new_tail);
    }
}

void texts_hide(const struct settings_texts *texts, struct buffer *text) {
    exchange(texts, NULL, text);
}

void texts_restore(const struct settings_texts *texts, const struct buffer *shown, struct buffer *text) {
    exchange(texts, shown, text);
}
