#include "agents/whole/blank.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "base/json.h"

#define ESCAPE_SIZE 6

static const char *skip_blanks(const char *at, const char *end) {
    while (at < end && isspace((unsigned char)*at))
        at++;
    return at;
}

static bool is_path_in_workspace(const char *at, const char *end, const struct project_label *label) {
    AUTO_JSON json_t *value = json_loadb(at, MIN(end - at, (ptrdiff_t)ESCAPE_SIZE * PATH_MAX),
                                         JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL);
    return label_covers(label, json_string_value(value) ?: "");
}

/* Returns the closing quote, or NULL. */
static char *match(char *at, const char *end, const char *word, const struct project_label *label) {
    for (char escape[ESCAPE_SIZE + 1]; *word && *word != ':'; word++) {
        if (at < end && *at == *word) {
            at++;
            continue;
        }
        if (end - at < ESCAPE_SIZE || *at != '\\')
            return NULL;
        snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)*word);
        if (strncasecmp(at, escape, ESCAPE_SIZE) != 0)
            return NULL;
        at += ESCAPE_SIZE;
    }
    if (at == end || *at != '"')
        return NULL;
    for (const char *next = at; *word; word++) {
        next = skip_blanks(next + 1, end);
        /* The rest may come with the next write. */
        if (next == end)
            return at;
        if (*word == '/')
            return *next == '"' && is_path_in_workspace(next, end, label) ? NULL : at;
        if (*next != *word)
            return NULL;
    }
    return at;
}

/* Any quote may open one, so nothing that comes before can hide it. */
void blank_words(char *text, size_t size, const struct strings *words, const struct project_label *label) {
    const char *end = text + size;
    for (char *at = text; words->count && (at = memchr(at, '"', end - at));) {
        at++;
        FOR_EACH(word, words) {
            const char *closing = match(at, end, *word, label);
            if (closing)
                memset(at, BLANK_LETTER, closing - at);
        }
    }
}
