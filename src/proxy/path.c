/* The path of a request. */
#include <ctype.h>
#include <strings.h>

#include "proxy/request.h"

bool path_decode(struct buffer *out, const char *text) {
    buffer_add_text(out, "");
    for (; *text; text++) {
        if (*text == '%' && (!isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2])))
            return false;
        buffer_put_u8(out, *text == '%' ? (uint8_t)strtoul((char[]){text[1], text[2], 0}, NULL, 16)
                                        : (uint8_t)*text);
        text += *text == '%' ? 2 : 0;
    }
    return !out->failed && strlen(out->data) == out->size;
}

/* npm asks for a scoped package as "@scope%2fname", which means "@scope/name" to every registry. */
static bool has_encoded_slash(const char *spelled) {
    for (const char *at = spelled; (at = strcasestr(at, "%2f")); at++) {
        const char *name = (const char *)memrchr(spelled, '/', at - spelled) + 1;
        const char *scope = after_prefix(name, "@") ?: after_prefix(name, "%40");
        if (!scope || strchr(scope, '%') != at)
            return true;
    }
    return false;
}

const char *path_ambiguity(const char *spelled, const char *decoded, bool is_judged) {
    for (const char *at = decoded; *at; at++) {
        if (iscntrl((unsigned char)*at) || *at == '\\')
            return "a backslash or a control character";
        /* Some servers cut a name at a semicolon. */
        size_t dots = *at == '/' ? strspn(at + 1, ".") : 0;
        if ((dots == 1 || dots == 2) && strchr("/;", at[1 + dots]))
            return "a dot segment";
    }
    return !is_judged                   ? NULL
           : has_encoded_slash(spelled) ? "an encoded slash"
           : strstr(decoded, "//")      ? "an empty segment"
           : strpbrk(decoded, "%;?#")   ? "a semicolon, or an encoded %, ? or #"
                                        : NULL;
}

/* Keeps the set of the glob's positions that the path so far can lead to, so no input takes long. */
bool path_matches(const char *glob, const char *path) {
    size_t size = strlen(glob);
    bool reached[REQUEST_GLOB_MAX + 1] = {true};
    if (size > REQUEST_GLOB_MAX)
        return false;
    for (;; path++) {
        for (size_t i = 0; i < size; i++)
            reached[i + 1] |= reached[i] && glob[i] == '*';
        /* A final "**" also stands for the directory itself. */
        if (!*path)
            return reached[size] || (size > 3 && reached[size - 3] && streq(glob + size - 3, "/**"));
        for (size_t i = size + 1; i--;) {
            bool stays = reached[i] && glob[i] == '*' && (*path != '/' || glob[i + 1] == '*');
            reached[i] = stays || (i && reached[i - 1] && glob[i - 1] != '*' && glob[i - 1] == *path);
        }
    }
}
