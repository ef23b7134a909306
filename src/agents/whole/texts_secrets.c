/* Only for a confined helper: the secrets in a client's settings, and the programs that they start. */
#include <ctype.h>

#include "agents/whole/texts.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/secret_settings.h"
#include "policy/secret_signs.h"
#include "policy/units.h"

static void add_program(struct settings_texts *texts, const char *word) {
    const char *in_home = after_prefix(word, "~/") ?: after_prefix(word, "$HOME/") ?: after_prefix(word, "${HOME}/");
    AUTO_FREE char *path = in_home ? path_join(texts->home, in_home) : xstrdup(word);
    if (*path == '/' && !strings_contain(&texts->programs, path))
        strings_add(&texts->programs, path);
}

/* A command may be one path with spaces, or shell text. */
static void add_programs(void *texts, const struct setting_string *string) {
    if (!word_among(string->name, WORDS("command", "args", "notify", "apiKeyHelper")))
        return;
    AUTO_FREE char *copy = xstrdup(string->value);
    add_program(texts, copy);
    for (char *rest = copy, *word; (word = strsep(&rest, " \\\"';|&"));)
        add_program(texts, word);
}

/* Returns its placeholder. */
static const char *add_secret(struct settings_texts *texts, const char *key, const char *value,
                              const char *server) {
    bool is_named = *key && !isdigit((unsigned char)*key) && !strpbrk(key, ".-") &&
                    !key[strspn(key, SETTING_LETTERS)] && !*server;
    FOR_EACH(known, &texts->secrets) {
        if (streq(known->value, value))
            return known->placeholder;
        is_named &= !streq(known->name, key);
    }
    char *name = is_named ? xstrdup(key) : xasprintf(SETTINGS_VARIABLE "%zu", texts->secrets.count);
    struct settings_secret *secret = LIST_ADD(&texts->secrets);
    *secret = (struct settings_secret){name, xstrdup(value), placeholder_make(value, hash_text(name)),
                                       xstrdup(server)};
    return secret->placeholder;
}

/* The name at the start of a span's line. */
static struct text_part name_in_line(const char *text, const struct secret_span *span) {
    const char *start = memrchr(text, '\n', span->start) ?: text;
    start += strspn(start, "\n \t-");
    start = after_prefix(start, "export ") ?: start;
    return (struct text_part){start - text, strspn(start, SETTING_LETTERS)};
}

enum secret_file texts_kind(const char *path, bool is_below) {
    static const char settings[] =
        " .mcp mcp plugin hooks gemini-extension known_marketplaces settings config "
        "auth credentials secret secrets token tokens ";
    const char *name = path_last_name(path), *extension = strrchr(name, '.') ?: "";
    if (ends_with(path, "/.git/config") || secret_file_named(path))
        return secret_file_named(path) ?: SECRET_FILE_GIT;
    if (is_below && !streq(extension, ".env") && !word_is_among(settings, name, 1 + strcspn(name + 1, ".")))
        return SECRET_FILE_TEMPLATE;
    return word_among(extension, WORDS(".json", ".jsonc", ".toml"))               ? SECRET_FILE_SETTINGS
           : word_among(extension, WORDS(".env", ".yml", ".yaml", ".ini", ".sh")) ? SECRET_FILE_ENV
                                                                                  : SECRET_FILE_TEMPLATE;
}

void texts_find_secrets(struct settings_texts *texts, struct settings_text *file) {
    AUTO_LIST struct secret_spans spans = {0};
    AUTO(buffer_free) struct buffer real = file->shown;
    enum secret_file kind = texts_kind(file->path, file->is_below);
    const char *text = buffer_text(&real);
    size_t done = 0;
    file->shown = (struct buffer){0};
    if (is_wide_text(&real) || secret_spans_find_within(kind, &real, SETTINGS_MAX_TEXT, &spans) < 0) {
        file->trouble = xstrdup("it is in UTF-16, or has too many secrets");
        return;
    }
    if (kind == SECRET_FILE_SETTINGS && !file->is_below)
        settings_read_strings(text, add_programs, texts);
    FOR_EACH(span, &spans) {
        struct text_part name = kind == SECRET_FILE_ENV ? name_in_line(text, span) : span->name;
        AUTO_FREE char *key = xstrndup(text + name.start, name.size);
        if (kind == SECRET_FILE_ENV && !settings_trim_secret(key, text, span))
            continue;
        AUTO_FREE char *value = xstrndup(text + span->start, span->size);
        AUTO_FREE char *server = xstrndup(text + span->host.start, span->host.size);
        if (!*value)
            continue;
        buffer_add(&file->shown, text + done, span->start - done);
        buffer_add_text(&file->shown, add_secret(texts, key, value, server));
        done = span->start + strlen(value);
    }
    buffer_add(&file->shown, text + done, real.size - done);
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
        /* A short value, such as the password "postgres", may be an ordinary word elsewhere. */
        if (hides ? strlen(old) >= PLACEHOLDER_MIN
                  : !!memmem(buffer_text(shown), shown->size, old, strlen(old)))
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
