/* Values to text, byte for byte as OPA writes them: as JSON, or as Rego. */
#include <stdio.h>
#include <wctype.h>

#include "rego/term.h"

#define DOUBLE_DIGITS 17

void rego_emit_real(struct rego_arena *arena, double number, int low, int high) {
    char text[32];
    int decimals = 0;
    for (; rego_spend(arena, 60) || !decimals; decimals++) {
        snprintf(text, sizeof text, "%.*e", decimals, number);
        if (decimals == DOUBLE_DIGITS - 1 || strtod(text, NULL) == number)
            break;
    }
    int exponent = (int)strtol(strchrnul(text, 'e') + 1, NULL, 10);
    if (exponent < low || exponent >= high) {
        rego_emit_text(arena, text);
    } else if (decimals > exponent) {
        rego_emitf(arena, "%.*f", decimals - exponent, number);
    } else {
        for (const char *digit = text; *digit != 'e'; digit++)
            rego_emit(arena, digit, *digit != '.');
        for (; decimals < exponent; decimals++)
            rego_emit_text(arena, "0");
    }
}

static void emit_number(struct rego_arena *arena, term number) {
    int64_t whole;
    if (rego_as_integer(number, &whole))
        rego_emitf(arena, "%lld%s", (long long)whole, number->real ? ".0" : "");
    else
        rego_emit_real(arena, number_of(number)->real, -6, 21);
}

/* Whether Go's strconv.Quote leaves a character as it is. */
static bool printable(struct rego_arena *arena, uint32_t point) {
    /* The spaces, format characters and private use that the C library counts as printable. */
    static const uint32_t hidden[][2] = {
        {0xa0, 0xa0},     {0xad, 0xad},     {0x600, 0x605},   {0x61c, 0x61c},     {0x1680, 0x1680},
        {0x180e, 0x180e}, {0x2000, 0x200f}, {0x2028, 0x202f}, {0x205f, 0x206f},   {0x3000, 0x3000},
        {0xe000, 0xf8ff}, {0xfeff, 0xfeff}, {0xfff9, 0xfffb}, {0xe0000, 0xe007f}, {0xf0000, 0x10ffff},
    };
    if (point < 0x80)
        return point >= ' ' && point != 0x7f;
    FOR_TABLE(range, hidden)
        if (point >= (*range)[0] && point <= (*range)[1])
            return false;
    return rego_unicode(arena) && iswprint_l(point, arena->unicode);
}

static bool plain_in_json(uint32_t point) {
    return point >= ' ' && point != '<' && point != '>' && point != '&' && point != 0x2028 && point != 0x2029;
}

static void emit_quoted(struct rego_arena *arena, term string, bool json) {
    static const char controls[] = "\"\\\b\f\n\r\t\a\v", letters[] = "\"\\bfnrtav";
    size_t known = sizeof controls - (json ? 3 : 1); /* JSON lacks the last two */
    const char *at = chars_of(string), *end = at + string->count;
    rego_emit_text(arena, "\"");
    while (at < end && !arena->status) {
        const char *start = at;
        uint32_t point = rego_next_point(&at, end);
        bool broken = point == 0xfffd && at == start + 1;
        const char *control = point < 0x80 ? memchr(controls, (int)point, known) : NULL;
        if (control)
            rego_emit(arena, (char[]){'\\', letters[control - controls]}, 2);
        else if (!broken && (json ? plain_in_json(point) : printable(arena, point)))
            rego_emit(arena, start, at - start);
        else if (!json && at == start + 1)
            rego_emitf(arena, "\\x%02x", (uint8_t)*start);
        else
            rego_emitf(arena, point > 0xffff ? "\\U%08x" : "\\u%04x", point);
    }
    rego_emit_text(arena, "\"");
}

// NOLINTBEGIN(misc-no-recursion): rego_descend() bounds it.

static void emit_value(struct rego_arena *arena, term value, bool json);

/* JSON has only strings as keys. */
static term with_string_keys(struct rego_arena *arena, term object) {
    size_t strings = 0;
    FOR_ENTRIES(at, arena, object)
        strings += is(key_at(object, at), REGO_STRING);
    if (strings == object->count)
        return object;
    struct rego_value *copy = rego_object(arena);
    FOR_ENTRIES(at, arena, object) {
        term key = key_at(object, at);
        size_t start = arena->text.size;
        if (!is(key, REGO_STRING)) {
            emit_value(arena, key, true);
            key = rego_emitted(arena, start);
        }
        rego_insert(arena, copy, key, value_at(object, at));
    }
    return copy ?: object;
}

static void emit_collection(struct rego_arena *arena, term value, bool json) {
    bool square = value->type == REGO_ARRAY || (json && value->type == REGO_SET);
    if (json && value->type == REGO_OBJECT)
        value = with_string_keys(arena, value);
    rego_emit_text(arena, square ? "[" : "{");
    FOR_ENTRIES(at, arena, value) {
        if (at)
            rego_emit_text(arena, json ? "," : ", ");
        if (value->type == REGO_OBJECT) {
            emit_value(arena, key_at(value, at), json);
            rego_emit_text(arena, json ? ":" : ": ");
        }
        emit_value(arena, value_at(value, at), json);
    }
    rego_emit_text(arena, square ? "]" : "}");
}

static void emit_value(struct rego_arena *arena, term value, bool json) {
    if (value->type == REGO_STRING) {
        emit_quoted(arena, value, json);
    } else if (value->type == REGO_NUMBER) {
        emit_number(arena, value);
    } else if (!is_collection(value)) {
        rego_emit_text(arena, value->type == REGO_NULL ? "null" : value->count ? "true" : "false");
    } else if (value->type == REGO_SET && !value->count && !json) {
        rego_emit_text(arena, "set()");
    } else if (rego_descend(arena)) {
        emit_collection(arena, value, json);
        rego_ascend(arena);
    }
}

// NOLINTEND(misc-no-recursion)

void rego_emit_json(struct rego_arena *arena, term value) {
    emit_value(arena, value, true);
}

void rego_emit_term(struct rego_arena *arena, term value) {
    emit_value(arena, value, false);
}

json_t *rego_to_json(struct rego_arena *arena, term value) {
    size_t start = arena->text.size;
    if (!value)
        return NULL;
    rego_emit_json(arena, value);
    term text = rego_emitted(arena, start);
    return text ? json_loadb(chars_of(text), text->count, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL) : NULL;
}
