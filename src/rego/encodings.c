/* Built-ins for JSON, Base64, hexadecimal and URL queries. */
#include "base/text.h"
#include "rego/builtins.h"

BUILTIN(json_marshal) {
    size_t start = arena->text.size;
    rego_emit_json(arena, arguments[0]);
    return rego_emitted(arena, start);
}

BUILTIN(json_unmarshal) {
    size_t stop;
    return rego_parse_json(arena, chars_of(arguments[0]), arguments[0]->count, REGO_MAX_DEPTH, &stop)
               ?: rego_fail(arena, "the string is not JSON, from byte %zu on", stop);
}

BUILTIN(json_is_valid) {
    size_t stop;
    term text = arguments[0];
    return boolean(is(text, REGO_STRING) &&
                   rego_parse_json(arena, chars_of(text), text->count, REGO_MAX_DEPTH, &stop));
}

BUILTIN(base64_encode) {
    term string = arguments[0];
    /* In pieces, so that the arena's bounds apply. */
    const size_t piece_size = 3 * KIB;
    AUTO(buffer_free) struct buffer piece = {0};
    size_t start = arena->text.size;
    for (size_t done = 0; done < string->count && !arena->status; done += piece_size) {
        buffer_truncate(&piece, 0);
        text_add_base64(&piece, chars_of(string) + done, MIN(string->count - done, piece_size));
        if (piece.failed)
            return rego_fail(arena, "there is no memory left");
        for (char *at = piece.data; variant & URL && *at; at++)
            if (*at == '+' || *at == '/')
                *at = *at == '+' ? '-' : '_';
        rego_emit(arena, piece.data, variant & UNPADDED ? strcspn(piece.data, "=") : piece.size);
    }
    return rego_emitted(arena, start);
}

/* NULL if it is not Base64, which is no failure. Line ends are skipped. */
static term decode_base64(struct rego_arena *arena, term string, bool url) {
    static const char common[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    size_t start = arena->text.size, digits = 0, padding = 0;
    uint32_t bits = 0;
    bool good = rego_spend(arena, string->count);
    for (const char *at = chars_of(string); good && at < end_of(string); at++) {
        padding += *at == '=';
        if (*at == '\r' || *at == '\n' || *at == '=')
            continue;
        const char *digit = *at ? strchr(common, *at) : NULL;
        int value = digit ? (int)(digit - common) : *at == "+-"[url] ? 62 : *at == "/_"[url] ? 63 : -1;
        good = value >= 0 && !padding && !arena->status;
        bits = bits << 6 | (value & 63);
        if (digits++ % 4)
            rego_emit(arena, &(char){(char)(bits >> 2 * (-digits % 4))}, 1);
    }
    term decoded = rego_emitted(arena, start);
    /* The URL form may do without its padding. */
    return good && digits % 4 != 1 && (padding == -digits % 4 || (url && !padding)) ? decoded : NULL;
}

BUILTIN(base64_decode) {
    return decode_base64(arena, arguments[0], variant == URL) ?: rego_fail(arena, "the string is not Base64");
}

BUILTIN(base64_is_valid) {
    return boolean(is(arguments[0], REGO_STRING) && decode_base64(arena, arguments[0], false));
}

/* The string's final NUL is no digit, so this never reads past it. */
static void emit_from_hex(struct rego_arena *arena, const char *pair) {
    if (rego_hex_digit(pair[0]) < 0 || rego_hex_digit(pair[1]) < 0)
        rego_fail(arena, "two hexadecimal digits are expected");
    else
        rego_emit(arena, &(char){(char)(rego_hex_digit(pair[0]) * 16 + rego_hex_digit(pair[1]))}, 1);
}

BUILTIN(hex_encode) {
    size_t start = arena->text.size;
    FOR_ENTRIES(at, arena, arguments[0])
        rego_emit_digits(arena, (uint8_t)chars_of(arguments[0])[at], 16, false, 2);
    return rego_emitted(arena, start);
}

BUILTIN(hex_decode) {
    size_t start = arena->text.size;
    for (size_t at = 0; at < arguments[0]->count && !arena->status; at += 2)
        emit_from_hex(arena, chars_of(arguments[0]) + at);
    return rego_emitted(arena, start);
}

BUILTIN(urlquery_encode) {
    size_t start = arena->text.size;
    FOR_ENTRIES(at, arena, arguments[0]) {
        char byte = chars_of(arguments[0])[at];
        if (rego_is_alphanumeric(byte) || (byte && strchr("-_.~ ", byte))) {
            rego_emit(arena, byte == ' ' ? "+" : &byte, 1);
        } else {
            rego_emit_text(arena, "%");
            rego_emit_digits(arena, (uint8_t)byte, 16, true, 2);
        }
    }
    return rego_emitted(arena, start);
}

BUILTIN(urlquery_decode) {
    size_t start = arena->text.size;
    FOR_ENTRIES(at, arena, arguments[0]) {
        const char *byte = chars_of(arguments[0]) + at;
        if (*byte == '%') {
            emit_from_hex(arena, byte + 1);
            at += 2;
        } else {
            rego_emit(arena, *byte == '+' ? " " : byte, 1);
        }
    }
    return rego_emitted(arena, start);
}
