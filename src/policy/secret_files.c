/* Only for a confined helper. It knows no syntax errors, since an error that left a value in
 * view would be a way to get at it. tests/fuzz/fuzz_secret_files.c fuzzes it. */
#include "policy/secret_files.h"

#include <ctype.h>

#include "base/encoding.h"
#include "base/text.h"
#include "policy/password_options.h"
#include "policy/secret_settings.h"
#include "policy/secret_signs.h"
#include "policy/secrets.h"

#define DIGITS "0123456789"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define MARKER_SIZE 8
#define MAX_AUTHORITY 512
/* Of one program, which are searched for its password. */
#define MAX_WORDS 200

static const char *const markers[] = {"XXXXXXXX", "00000000"};

/* Placeholders */

static size_t public_prefix(const char *value, size_t size) {
    static const char *const more[] = {"sk_test_", "rk_test_", "whsec_", "sk-", "hf_",
                                       "base64:",  "Bearer ",  "Basic ", "eyJ"};
    size_t prefix = secret_prefix_size(value, size);
    FOR_TABLE(known, more)
        if (!prefix && after_prefix(value, *known))
            prefix = strlen(*known);
    return prefix + 16 <= size ? prefix : 0;
}

static bool is_placeholder(const char *value, size_t size) {
    FOR_TABLE(marker, markers)
        if (size >= MARKER_SIZE && after_prefix(value + public_prefix(value, size), *marker))
            return true;
    return false;
}

/* People write a row of the same letter too, but nothing else after it. */
size_t placeholder_count(const struct buffer *text) {
    const char *end = buffer_text(text) + text->size;
    size_t count = 0;
    FOR_TABLE(marker, markers)
        for (const char *at = buffer_text(text); (at = memmem(at, end - at, *marker, MARKER_SIZE));) {
            at += strspn(at, (char[]){**marker, '-', '\0'});
            count += !strchr(" \t\r\n\"'@", *at);
        }
    return count;
}

/* The dashes of a UUID, the dots of a JWT, the lines of a private key, and base64's padding. */
static bool is_structure(const char *value, size_t size, size_t at, bool is_hex) {
    if (after_prefix(value, "-----BEGIN "))
        return strchr("\\\r\n", value[at]) || value[at - 1] == '\\';
    return (is_hex && value[at] == '-') || (value[at] == '.' && after_prefix(value, "eyJ")) ||
           (value[at] == '=' && size >= 20 && at + 2 >= size);
}

char *placeholder_make(const char *value, uint64_t seed) {
    static const char *const alphabets[] = {DIGITS, DIGITS "abcdef", DIGITS "ABCDEF", DIGITS UPPER};
    size_t size = strlen(value), prefix = public_prefix(value, size), end = MAX(size, PLACEHOLDER_MIN);
    const char *letters = DIGITS UPPER LOWER;
    for (size_t i = size >= 16 ? COUNT(alphabets) : 1; i--;)
        if (!value[prefix + strspn(value + prefix, short_format("%s%s", alphabets[i], i ? "-" : "").text)])
            letters = alphabets[i];
    bool is_hex = !strchr(letters, 'X');
    const char *footer = after_prefix(value, "-----BEGIN ") ? strstr(value + prefix, "-----END ") : NULL;
    char *made = xcalloc(end + 1, 1);
    memcpy(made, value, size + 1);
    if (footer && strlen(footer) < 48 && footer >= value + prefix + PLACEHOLDER_MIN)
        end = footer - value;
    memcpy(made + prefix, markers[is_hex], MARKER_SIZE);
    for (size_t at = prefix + MARKER_SIZE; at < end; at++) {
        seed = hash_bytes(seed ^ seed >> 29, "placeholder", strlen("placeholder"));
        if (size < 16 || !is_structure(value, size, at, is_hex))
            made[at] = letters[1 + (seed >> 24) % strlen(letters + 1)]; /* never a 0 */
    }
    return made;
}

/* Values */

/* $NAME, ${NAME} and $(command) are filled in elsewhere. $2b$10$… is a hash, and ${NAME:-value} has a value.
 */
static bool is_reference(const char *value, size_t size) {
    size_t braces = after_prefix(value, "${") && value[size - 1] == '}';
    return after_prefix(value, "$(") ||
           (*value == '$' &&
            1 + 2 * braces + strspn(value + 1 + braces, braces ? SETTING_LETTERS "?" : UPPER DIGITS "_") >=
                size);
}

static bool is_secret(enum naming naming, const char *value, size_t size) {
    bool is_path = after_prefix(value, "./") || after_prefix(value, "../") || after_prefix(value, "~/") ||
                   (*value == '/' && memchr(value, '.', size));
    return naming && size >= (naming == NAMED_SECRET ? 1 : 8) && !is_path && !is_reference(value, size) &&
           !word_is_among(" true false yes no on off null none 0 1 ", value, size);
}

/* Finding */

struct finder {
    enum secret_file kind;
    const char *text; /* with a line break for each NUL */
    struct secret_spans *spans;
};

static void add(struct finder *finder, const char *value, size_t size, uint64_t scope) {
    if (size && !is_placeholder(value, size) && !is_reference(value, size))
        *LIST_ADD(finder->spans) = (struct secret_span){value - finder->text, size, .scope = scope};
}

static uint64_t scope_of(const char *text, size_t size) {
    return size ? hash_bytes(HASH_START, text, size) : 0;
}

static const char *skip_blanks(const char *at) {
    return at + strspn(at, " \t");
}

/* Past the indentation, and what comments a setting out. */
static const char *skip_to_name(const char *line) {
    line = after_prefix(line, UTF8_BYTE_ORDER_MARK) ?: line;
    line += strspn(line, " \t#;");
    return skip_blanks(after_prefix(line, "export ") ?: after_prefix(line, "export\t") ?: line);
}

/* Moves `*value` past an opening quote, and returns the size. Quotes and a final backslash span lines. */
static size_t measure_value(enum secret_file kind, const char **value) {
    const char *start = *value, *at = start + 1;
    if (*start && strchr("\"'`", *start)) {
        while (*at && *at != *start)
            at += *start == '"' && *at == '\\' && at[1] ? 2 : 1;
        if (*at && strchr(" \t\r\n#;", at[1]))
            return at - ++*value;
    }
    for (at = start; *at && *at != '\r' && *at != '\n'; at++) {
        if (after_prefix(at, "\\\n") || after_prefix(at, "\\\r\n"))
            at = strchr(at, '\n');
        else if (*at == '#' && isblank((uint8_t)at[-1]) && kind != SECRET_FILE_PYPIRC)
            break;
    }
    while (at > start && isspace((uint8_t)at[-1]))
        at--;
    return at - start;
}

/* The size of "Authorization: Bearer " and the like. */
static size_t header_prefix(const char *value, size_t size) {
    const char *at = value + strspn(value, SETTING_LETTERS);
    if (*at != ':')
        return 0;
    at = skip_blanks(at + 1);
    size_t word = strspn(at, SETTING_LETTERS);
    if (at[word] == ' ' && word_is_among(" basic bearer token ", at, word))
        at = skip_blanks(at + word);
    return MIN((size_t)(at - value), size);
}

/* Returns where to go on: at the end of a secret, else within the line. */
static const char *find_in_setting(struct finder *finder, const char *name, uint64_t scope) {
    /* npm puts a registry before the name, as in //host/:_authToken. */
    const char *registry = name, *colon = NULL;
    if (finder->kind == SECRET_FILE_NPMRC && (colon = memrchr(name, ':', strcspn(name, "=\r\n"))))
        scope = scope_of(registry, (name = colon + 1) - registry);
    size_t name_size = strspn(name, SETTING_LETTERS);
    const char *value = skip_blanks(name + name_size);
    bool is_header = word_is_among(" extraheader ", name, name_size);
    enum naming naming = is_header ? NAMED_SECRET : secret_naming(name, name_size);
    if (!naming || (*value != '=' && *value != ':'))
        return name;
    value = skip_blanks(value + 1);
    if (finder->kind == SECRET_FILE_PYPIRC && isblank((uint8_t)value[strspn(value, "\r\n")]))
        value += strspn(value, " \t\r\n");
    size_t size = measure_value(finder->kind, &value);
    size_t header = is_header ? header_prefix(value, size) : 0;
    if (is_secret(naming, value + header, size - header))
        add(finder, value + header, size - header, scope);
    return value + size;
}

static void find_in_settings(struct finder *finder) {
    uint64_t section = 0;
    for (const char *at = finder->text; *at; at += strspn(at, "\r\n")) {
        at = skip_to_name(at);
        const char *closing = *at == '[' ? memrchr(at, ']', strcspn(at, "=\r\n")) : NULL;
        if (closing && finder->kind == SECRET_FILE_GIT)
            section = scope_of(at, closing - at);
        at = find_in_setting(finder, closing ? skip_blanks(closing + 1) : at, section);
        at += strcspn(at, "\r\n");
    }
}

/* Within a value: a connection string's Password=…, a query's token=…, or what a credential helper prints. */
static void find_in_parameters(struct finder *finder) {
    for (const char *sign = finder->text; (sign = strchr(sign, '=')); sign++) {
        const char *name = sign;
        while (name > finder->text && sign - name < SETTING_NAME_MAX && strchr(SETTING_LETTERS, name[-1]))
            name--;
        enum naming naming = secret_naming(name, sign - name);
        if (!naming)
            continue;
        const char *value = sign + 1 + (sign[1] == '\\');
        value += *value == '"' || *value == '\'';
        size_t size = strcspn(value, " \t\r\n;&\"'`\\");
        /* A shell's line may have several settings, or a word such as `readonly` before one. */
        if (value == sign + 2 && sign[1] != '\\' && size) {
            const char *quoted = sign + 1;
            size_t whole = measure_value(finder->kind, &quoted);
            size = quoted == value && whole < strcspn(value, "\r\n") ? whole : size;
        }
        if (is_secret(naming, value, size))
            add(finder, value, size, 0);
        sign = value + size - 1;
    }
}

static bool is_loopback(const char *host, size_t size) {
    AUTO_FREE char *name = xstrndup(host, *host == '[' ? MIN(size, 5) : size);
    if (*host != '[')
        name[strcspn(name, ":")] = '\0';
    return word_is_among(" localhost [::1] 0.0.0.0 ", name, strlen(name)) || ends_with(name, ".localhost") ||
           (after_prefix(name, "127.") && !name[strspn(name, DIGITS ".")]);
}

static void find_in_url(struct finder *finder, const char *user) {
    size_t size = 0;
    while (size < MAX_AUTHORITY && !strchr(" \t\r\n\"", user[size]))
        size++;
    AUTO_FREE char *url = xstrndup(user, size);
    size_t name = strcspn(url, ":/?#"), authority = strcspn(url, "/?#");
    /* People leave a slash in a password unescaped. A port is all digits. */
    if (url[name] == ':' && *url != '[' && !memchr(url, '@', authority) &&
        name + 1 + strspn(url + name + 1, DIGITS) < authority)
        authority = strcspn(url, "@") + 1;
    const char *sign = memrchr(url, '@', MIN(authority, size));
    if (!sign)
        return;
    size_t host = strcspn(sign + 1, "/?#,;'"), end = sign - url;
    if (finder->kind != SECRET_FILE_COMMAND && is_loopback(sign + 1, host))
        return;
    uint64_t scope = scope_of(sign + 1, host);
    if (name < end)
        add(finder, user + name + 1, end - name - 1, scope);
    /* A token may stand in the user's place, alone or before a password that says so. */
    bool is_alone = name + 1 >= end || after_prefix(url + name, ":x-oauth-basic@");
    if (is_alone && MIN(name, end) >= URL_TOKEN_MIN)
        add(finder, user, MIN(name, end), scope);
}

/* Whoever has a webhook's URL can post to it. Its last name is the part that cannot be guessed. */
static void find_in_webhook(struct finder *finder, const char *host) {
    const char *start = host, *end = host;
    while (start > finder->text && host - start < SETTING_NAME_MAX && !strchr("\r\n", start[-1]))
        start--;
    while (end - host < MAX_AUTHORITY && !strchr(" \t\r\n\"'?#,;", *end))
        end++;
    end -= end[-1] == '/' && end > host;
    AUTO_FREE char *line = xstrndup(start, end - start);
    const char *first = memchr(host, '/', end - host), *last = memrchr(host, '/', end - host);
    if (first && (strcasestr(line, "webhook") || strstr(line, "://hooks.")) && end - last > 16 &&
        strpbrk(line + (last - start), DIGITS UPPER) && !is_loopback(host, first - host))
        add(finder, last + 1, end - last - 1, scope_of(host, first - host));
}

static void find_in_netrc(struct finder *finder) {
    uint64_t machine = 0;
    const char *previous = "";
    for (const char *at = finder->text; *(at += strspn(at, " \t\r\n"));) {
        const char *word = at;
        size_t size = *at == '"' ? measure_value(finder->kind, &word) : strcspn(at, " \t\r\n");
        size_t previous_size = strcspn(previous, " \t\r\n");
        if (word_is_among(" machine ", previous, previous_size))
            machine = scope_of(word, size);
        if (word_is_among(" password passwd account ", previous, previous_size))
            add(finder, word, size, machine);
        previous = at;
        at = word + size + (word > at);
    }
}

/* A command line. Its words have COMMAND_SEPARATOR around them, and any of them may be shell text. */

#define WORD_MARKS "\"'\r"
#define WORD_ENDS " \t\r\n;&|<>()"

/* What opens the word that starts at `at`, or 0. The argument of `sh -c` is many words. */
static char opening_of(const char *text, const char *at) {
    if (at == text || !strchr(WORD_MARKS, at[-1]))
        return 0;
    const char *before = at - 1;
    while (before > text && strchr(" \\", before[-1]))
        before--;
    if (before - text >= 3 && before[-1] == 'c' && (before[-2] == '-' || before[-3] == '-'))
        return 0;
    return at[-1];
}

/* Moves `*value` past an opening quote, and returns the size. Without one, the value runs to `closing`, or if
 * that is 0 to the end of a shell word. A command substitution is no part of it, since the log must show what
 * ran. */
static size_t measure_word(const char **value, char closing) {
    const char *quote = *value + (**value == '\\'), *at;
    bool opens = *quote && strchr("\"'", *quote);
    /* As in grep 'TOKEN=' .env, where it closes. */
    if (opens && strchr(" \t\r\n;|)", quote[1]))
        return 0;
    bool is_escaped = opens && quote > *value;
    if (opens) {
        closing = *quote;
        *value = quote + 1;
    }
    for (at = *value; *at && *at != '\r' && (closing ? *at != closing : !strchr(WORD_ENDS "\"'", *at));
         at++) {
        bool expands = !closing || closing == '"';
        if ((expands && (*at == '`' || after_prefix(at, "$("))) ||
            (is_escaped && *at == '\\' && at[1] == closing))
            break;
        at += expands && *at == '\\' && !strchr("\r", at[1]);
    }
    return at - *value;
}

static void add_word(struct finder *finder, enum naming naming, const char *value, char closing) {
    size_t size = measure_word(&value, closing);
    bool is_variable =
        *value == '$' && isalpha((uint8_t)value[1]) && 1 + strspn(value + 1, LOWER UPPER DIGITS "_") >= size;
    if (!is_variable && is_secret(naming, value, size))
        add(finder, value, size, 0);
}

/* user:password, or a token with an empty password. Not uid:gid, a date's format or a URL. */
static void add_login(struct finder *finder, const char *user, char closing) {
    size_t size = measure_word(&user, closing);
    const char *colon = memchr(user, ':', size);
    if (!colon || *user == '+' || after_prefix(colon, "://") ||
        (colon > user && user + strspn(user, DIGITS) == colon))
        return;
    if (colon + 1 < user + size)
        add(finder, colon + 1, user + size - colon - 1, 0);
    else if (colon - user >= URL_TOKEN_MIN)
        add(finder, user, colon - user, 0);
}

static void find_after_name(struct finder *finder, const char *name, size_t size) {
    const char *end = name + size, *next = skip_blanks(end);
    enum naming naming = after_prefix(name, "--no-") ? NAMED_PLAIN : secret_naming(name, size);
    char opening = opening_of(finder->text, name);
    bool is_login = is_login_option(name, size);
    if (*name == '-' && (next > end || *end == '\r')) {
        char closing = 0;
        if (*next == '\r')
            closing = *next++;
        if (is_login)
            add_login(finder, next, closing);
        else if (naming == NAMED_SECRET && *next != '-')
            add_word(finder, naming, next, closing);
    } else if (is_login && (*end == '=' || name[1] == 'u')) {
        add_login(finder, *end == '=' ? end + 1 : name + 2, opening);
    } else if (naming && *end == '=' && end[1] != '=') {
        add_word(finder, naming, end + 1, opening);
    } else if (naming == NAMED_SECRET && *end == ':') {
        /* A header, and not "auth: fix the login" or my-auth:latest. */
        if (word_is_among(" authorization proxy-authorization ", name, size) ||
            (memchr(name, '-', size) && (end[1] == ' ' || isupper((uint8_t)*name))))
            add_word(finder, naming, name + header_prefix(name, SIZE_MAX), opening);
    } else if (naming == NAMED_SECRET && (next = after_prefix(end + (*end == '\\'), "\":"))) {
        add_word(finder, naming, skip_blanks(next), 0); /* JSON */
    }
}

/* One of a program's arguments, without a quote that opens it. */
struct argument {
    const char *start, *end;
    char closing;
};

/* Moves on to the next argument, or returns false. `outer` is a quote around all of the command, or 0. */
static bool next_argument(struct argument *word, bool is_argv, char outer) {
    const char *at = word->end;
    if (is_argv) {
        *word = (struct argument){at + !!*at, strchrnul(at + !!*at, '\r'), '\r'};
        return *word->end;
    }
    while (isblank((uint8_t)*at) || after_prefix(at, "\\\n"))
        at += *at == '\\' ? 2 : 1;
    if (strchr(WORD_ENDS, *at) || *at == outer)
        return false;
    *word = (struct argument){at};
    if (*at == '"' || *at == '\'')
        *word = (struct argument){at + 1, .closing = *at};
    for (char quote = 0; *at && *at != '\r' && (quote || (!strchr(WORD_ENDS, *at) && *at != outer)); at++) {
        if (*at == '\\' && quote != '\'' && !strchr("\r", at[1]))
            at++;
        else if (quote ? *at == quote : *at == '"' || *at == '\'')
            quote = (char)(quote ^ *at);
    }
    word->end = at;
    return true;
}

static void add_password(struct finder *finder, const struct password_option *row, const char *value,
                         const struct argument *word) {
    const char *inner = value;
    char closing = word->closing;
    size_t size = measure_word(&inner, closing);
    const char *mark = row->after ? memchr(inner, row->after, size) : NULL;
    /* docker run --name mongo -p 27017:27017 */
    bool is_ports = strspn(inner, DIGITS ".:") >= size && memchr(inner, ':', size);
    if (mark && mark > inner && *inner != '@')
        add_word(finder, NAMED_SECRET, mark + 1, (char)(inner > value ? inner[-1] : closing));
    else if (!row->after && !is_ports)
        add_word(finder, NAMED_SECRET, value, closing);
}

/* As -P in `zip -rP`. */
static bool has_letter(const struct argument *word, char letter, bool at_end) {
    size_t size = word->end - word->start;
    return *word->start == '-' && size > 1 && size <= 6 && strspn(word->start + 1, LOWER UPPER) == size - 1 &&
           (at_end ? word->end[-1] == letter : memchr(word->start, letter, size) != NULL);
}

/* Adds a password that is attached to an option. Returns true if the next word is one. */
static bool find_in_argument(struct finder *finder, const struct password_option *row,
                             const struct argument *word) {
    if (!*row->options)
        add_password(finder, row, word->start, word);
    for (const char *option = row->options, *end; *option; option = end + !!*end) {
        size_t size = (end = strchrnul(option, ' ')) - option;
        bool is_letter = size == 2 && *option == '-' && row->form == PASSWORD_ANYHOW;
        bool is_attached = row->form == PASSWORD_ATTACHED;
        if (strncmp(word->start, option, size) != 0) {
            if (is_letter && has_letter(word, option[1], true))
                return true;
            continue;
        }
        const char *rest = word->start + size;
        if (rest == word->end)
            return !is_attached;
        if (is_letter || is_attached || *rest == '=')
            add_password(finder, row, rest + (*rest == '=' && !is_attached), word);
    }
    return false;
}

static void find_in_arguments(struct finder *finder, const struct password_option *row, const char *name,
                              size_t size) {
    struct argument word = {.end = name + size}, last = {0};
    char outer = (char)(name > finder->text && strchr("\"'", name[-1]) ? name[-1] : '\0');
    bool is_next = false, has_operand = !*row->options;
    for (unsigned i = 0; i < (row->reach ?: MAX_WORDS) && next_argument(&word, name[size] == '\r', outer);
         i++) {
        if (row->form == PASSWORD_OPERAND) {
            /* Not the 2 of 2>&1. */
            last = *word.end == '>' && word.end - word.start == 1 ? last : word;
            has_operand = has_operand || has_letter(&word, *row->options, false);
        } else if (is_next && (*word.start != '-' || word.end - word.start > 2)) {
            add_password(finder, row, word.start, &word);
            is_next = false;
        } else {
            is_next = find_in_argument(finder, row, &word);
        }
    }
    if (row->form == PASSWORD_OPERAND && has_operand && last.start)
        add_password(finder, row, last.start, &last);
}

static void find_in_programs(struct finder *finder) {
    size_t size;
    for (const char *at = finder->text; *(at += strcspn(at, SETTING_LETTERS)); at += size)
        if (takes_password(at, size = strspn(at, SETTING_LETTERS)))
            for (const struct password_option *row = password_options; row->programs; row++)
                if (word_is_among(row->programs, at, size))
                    find_in_arguments(finder, row, at, size);
}

static void find_in_command(struct finder *finder) {
    size_t size;
    for (const char *at = finder->text; *(at += strcspn(at, SETTING_LETTERS)); at += size) {
        size_t count = finder->spans->count;
        find_after_name(finder, at, size = strspn(at, SETTING_LETTERS));
        if (finder->spans->count > count)
            size = finder->text + finder->spans->items[count].start + finder->spans->items[count].size - at;
    }
}

static int find_in_client_settings(struct finder *finder) {
    AUTO_LIST struct secret_spans found = {0};
    int result = settings_find_secrets(finder->text, &found);
    FOR_EACH(span, &found) {
        const char *value = finder->text + span->start;
        span->scope = secret_host_scope(finder->text + span->host.start, span->host.size);
        if (!is_placeholder(value, span->size) && !is_reference(value, span->size))
            *LIST_ADD(finder->spans) = *span;
    }
    return result;
}

static int by_place(const void *left, const void *right) {
    const struct secret_span *a = left, *b = right;
    return COMPARE(a->start, b->start) ?: COMPARE(b->size, a->size) ?: COMPARE(b->scope, a->scope) ?: COMPARE(b->name.size, a->name.size);
}

static void join_overlaps(struct secret_spans *spans) {
    size_t kept = 0;
    LIST_SORT(spans, by_place);
    FOR_EACH(span, spans) {
        struct secret_span *last = kept ? &spans->items[kept - 1] : NULL;
        if (last && span->start < last->start + last->size)
            last->size = MAX(last->size, span->start + span->size - last->start);
        else
            spans->items[kept++] = *span;
    }
    spans->count = kept;
}

static void name_spans(const char *text, struct secret_spans *spans) {
    const char *from = text;
    FOR_EACH(span, spans) {
        const char *start = text + span->start, *line = memrchr(from, '\n', start - from);
        const char *name = MIN(skip_to_name(line ? line + 1 : from), start);
        span->key = hash_bytes(HASH_START, name, MIN(strcspn(name, "= \t"), (size_t)(start - name)));
        FOR_EACH(earlier, spans)
            if (earlier < span && earlier->key == span->key)
                span->key++;
        from = start + span->size;
    }
}

int secret_spans_find(enum secret_file kind, const struct buffer *text, struct secret_spans *spans) {
    return secret_spans_find_within(kind, text, SECRET_FILE_MAX, spans);
}

int secret_spans_find_within(enum secret_file kind, const struct buffer *text, size_t limit,
                             struct secret_spans *spans) {
    if (text->size > limit)
        return -EFBIG;
    AUTO_FREE char *copy = memcpy(xcalloc(text->size + 1, 1), buffer_text(text), text->size);
    struct finder finder = {kind, copy, spans};
    for (size_t at = 0; (at += strlen(copy + at)) < text->size;)
        copy[at] = '\n';
    for (struct secret secret = {0}; secret_find_next(copy, text->size, &secret);)
        add(&finder, copy + secret.start, secret.size, 0);
    if (kind == SECRET_FILE_NETRC) {
        find_in_netrc(&finder);
    } else if (kind == SECRET_FILE_SETTINGS) {
        TRY(find_in_client_settings(&finder));
    } else if (kind != SECRET_FILE_TEMPLATE) {
        if (kind == SECRET_FILE_COMMAND) {
            find_in_command(&finder);
            find_in_programs(&finder);
        } else {
            find_in_settings(&finder);
            find_in_parameters(&finder);
        }
        for (const char *at = copy; (at = strstr(at, "://"));) {
            find_in_url(&finder, at += 3);
            find_in_webhook(&finder, at);
        }
    }
    join_overlaps(spans);
    if (spans->count > SECRETS_PER_FILE)
        return -EFBIG;
    name_spans(copy, spans);
    return 0;
}
