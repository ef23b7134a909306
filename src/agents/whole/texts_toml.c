/* Only for a confined helper: tells whether a client has changed nothing but its notes in a TOML file. A line
 * that is not plainly a note counts as a setting. */
#include <fnmatch.h>

#include "agents/whole/texts.h"
#include "base/text.h"
#include "policy/secret_signs.h"

#define BARE_KEY "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

/* Returns what follows a number, a truth or a plain word, or NULL. */
static const char *skip_word(const char *at) {
    bool is_quoted = *at == '"';
    size_t size = strspn(at + is_quoted, is_quoted ? SETTING_LETTERS : BARE_KEY);
    return !size || at[is_quoted] == '.' ? NULL : is_quoted ? after_prefix(at + 1 + size, "\"") : at + size;
}

/* `table` is the header above the line, or "". */
static bool is_note(const struct strings *saves, const char *table, const char *line) {
    bool is_header = *line == '[';
    const char *sign = skip_word(line), *value = sign ? after_prefix(sign, " = ") : NULL;
    const char *end = value ? skip_word(value) : NULL;
    size_t size = *table ? strspn(table + 1, BARE_KEY ".") : 0;
    if ((*table && !streq(table + 1 + size, "]")) || (!is_header && (!end || *end)))
        return false;
    AUTO_FREE char *key = xasprintf("%.*s%s%.*s", (int)size, table + !!*table, *table ? "." : "",
                                    is_header ? 0 : (int)(sign - line), line);
    FOR_EACH(pattern, saves)
        if (is_header ? after_prefix(*pattern, key) != NULL : fnmatch(*pattern, key, 0) == 0)
            return true;
    return false;
}

static const char *find_long_quote(const char *text) {
    const char *double_quotes = strstr(text, "\"\"\""), *single_quotes = strstr(text, "'''");
    return double_quotes && single_quotes ? MIN(double_quotes, single_quotes) : double_quotes ?: single_quotes;
}

/* Each note, or else each other line, after the header of its table. */
static void list_lines(const struct strings *saves, const struct buffer *text, bool notes,
                       struct buffer *lines) {
    AUTO_FREE char *copy = xstrdup(buffer_text(text));
    const char *table = "", *first = find_long_quote(copy), *last = first;
    for (const char *next; last && (next = find_long_quote(last + 1));)
        last = next;
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        bool may_be_quoted = first && line > first && line <= last;
        table = line[strspn(line, " \t")] == '[' ? line : table;
        if (notes != (may_be_quoted || (*line && !is_note(saves, table, line))))
            buffer_addf(lines, "%s\n%s\n", table, line);
    }
}

static bool have_same_lines(const struct strings *saves, const struct buffer *a, const struct buffer *b,
                            bool notes) {
    AUTO(buffer_free) struct buffer left = {0}, right = {0};
    list_lines(saves, a, notes, &left);
    list_lines(saves, b, notes, &right);
    return !left.failed && !right.failed && buffer_equals(&left, &right);
}

bool texts_have_same_notes(const struct strings *saves, const struct buffer *a, const struct buffer *b) {
    return have_same_lines(saves, a, b, true);
}

bool texts_differ_in_notes(const struct strings *saves, const struct buffer *shown,
                           const struct buffer *written) {
    return have_same_lines(saves, shown, written, false) && strlen(buffer_text(written)) == written->size;
}
