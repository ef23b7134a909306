/* The regex built-ins, on PCRE2. It is loaded at the first use, takes its memory from the arena, and reports
 * each item that it tries, so that backtracking is paid for like all other work. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/library.h"
#include "base/text.h"
#include "rego/builtins.h"
#include "rego/plan.h"

#define SONAME "libpcre2-8.so.0"
#define OPTIONS (PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_CIRCUMFLEX | PCRE2_AUTO_CALLOUT)
#define BACKTRACKING_KIB (64 * 1024)

// clang-format off
#define FUNCTIONS(X) \
    X(general_context_create) X(compile_context_create) X(match_context_create) X(compile) X(match) \
    X(match_data_create_from_pattern) X(get_ovector_pointer) X(get_ovector_count) X(get_error_message) \
    X(set_callout) X(set_heap_limit) X(set_match_limit)
// clang-format on

struct regex {
    struct regex *next;
    term pattern, translated, names;
    pcre2_code *code; /* NULL for a pattern that has a `fault` */
    pcre2_match_data *match;
    size_t groups;
    char fault[120];
};

struct rego_regexes {
#define MEMBER(name) __typeof__(pcre2_##name##_8) *name;
    FUNCTIONS(MEMBER)
#undef MEMBER
    pcre2_compile_context *compiling;
    pcre2_match_context *matching;
    struct rego_arena *arena;
    size_t position; /* in the subject, at the latest item */
    const struct regex *current;
    void *largest; /* see release() */
    struct regex *buckets[64];
};

/* PCRE2 before 10.41 allocates its room for backtracking anew for each match, so the largest block that it
 * has given back is kept for the next. Each block is preceded by its size. */
static void *allocate(size_t size, void *context) {
    struct rego_regexes *regexes = context;
    size_t *block = regexes->largest;
    if (block && block[-1] >= size && block[-1] / 2 <= size)
        return TAKE(regexes->largest);
    if (!(block = rego_allocate(regexes->arena, sizeof size + size)))
        return NULL;
    *block = size;
    return block + 1;
}

static void release(void *memory, void *context) {
    struct rego_regexes *regexes = context;
    if (memory && (!regexes->largest || ((size_t *)memory)[-1] > ((size_t *)regexes->largest)[-1]))
        regexes->largest = memory;
}

/* The characters that an item such as a{1000} may read before it fails, which leaves no trace in the
 * position. Its count follows the last brace, unless that belongs to \x{…} or \p{…}. */
static size_t least_count(const char *item, size_t length) {
    const char *brace = length > 3 ? memrchr(item, '{', length) : NULL;
    if (!brace || (brace - item >= 2 && brace[-2] == '\\' && strchr("xpP", brace[-1])))
        return 0;
    return strtoul(brace + 1, NULL, 10);
}

static int pay_for_item(pcre2_callout_block *block, void *context) {
    struct rego_regexes *regexes = context;
    size_t now = block->current_position,
           distance = MAX(now, regexes->position) - MIN(now, regexes->position);
    regexes->position = now;
    const char *item = chars_of(regexes->current->translated) + block->pattern_position;
    distance += MIN(least_count(item, block->next_item_length), block->subject_length - now);
    /* An item may be a large class, and each point to return to is a copy of every group's place. */
    size_t steps = 4 + (1 + distance / 2) * (1 + block->next_item_length / 64) + regexes->current->groups / 8;
    return rego_spend(regexes->arena, steps) ? 0 : PCRE2_ERROR_CALLOUT;
}

/* Neither is released, so a later dlopen() or newlocale() finds it in memory. */
void rego_load_libraries(void) {
    BEST_EFFORT(library_load(SONAME, "", &(struct symbol){0}, 0, NULL, &(struct error){0}));
    rego_unicode(&(struct rego_arena){0});
}

static struct rego_regexes *load(struct rego_arena *arena) {
    if (arena->regexes)
        return arena->regexes;
    static const struct symbol symbols[] = {
#define SYMBOL(name) LIBRARY_SYMBOL(struct rego_regexes, name, pcre2_##name##_8)
        FUNCTIONS(SYMBOL)
#undef SYMBOL
    };
    struct error error;
    struct rego_regexes *regexes = rego_allocate_zeroed(arena, sizeof *regexes);
    if (!regexes)
        return NULL;
    if (library_load(SONAME, "matches regular expressions", symbols, COUNT(symbols), regexes, &error) < 0)
        return rego_fail(arena, "%s", error.text);
    regexes->arena = arena;
    pcre2_general_context *general = regexes->general_context_create(allocate, release, regexes);
    if (!general || !(regexes->compiling = regexes->compile_context_create(general)) ||
        !(regexes->matching = regexes->match_context_create(general)))
        return NULL;
    regexes->set_callout(regexes->matching, pay_for_item, regexes);
    regexes->set_heap_limit(regexes->matching, BACKTRACKING_KIB);
    regexes->set_match_limit(regexes->matching, UINT32_MAX);
    return arena->regexes = regexes;
}

static void compile(struct rego_regexes *regexes, struct regex *regex) {
    struct rego_arena *arena = regexes->arena;
    struct rego_value *names = rego_object(arena);
    const char *fault = NULL;
    term translated = re2_translate(arena, regex->pattern, names, &fault);
    regex->names = names;
    regex->translated = translated;
    snprintf(regex->fault, sizeof regex->fault, "%s", fault ?: "");
    /* Folding the case of a wide range takes PCRE2 milliseconds. */
    size_t wide_ranges = 0;
    for (const char *at = rego_chars(translated, NULL); at && (at = strstr(at, "-\\x{")); at++)
        wide_ranges += strcspn(at, "}") > strlen("-\\x{fff");
    if (!translated || !rego_spend(arena, 1000 + 20 * (size_t)translated->count + 500000 * wide_ranges))
        return;
    int code;
    size_t offset;
    regex->code = regexes->compile((PCRE2_SPTR)chars_of(translated), translated->count, OPTIONS, &code,
                                   &offset, regexes->compiling);
    if (regex->code)
        regex->match = regexes->match_data_create_from_pattern(regex->code, NULL);
    else
        regexes->get_error_message(code, (PCRE2_UCHAR *)regex->fault, sizeof regex->fault);
    regex->groups = regex->match ? regexes->get_ovector_count(regex->match) : 0;
}

/* NULL only after a failure. */
static const struct regex *find_regex(struct rego_arena *arena, term pattern) {
    struct rego_regexes *regexes = load(arena);
    if (!regexes)
        return NULL;
    uint64_t hash = hash_bytes(HASH_START, chars_of(pattern), pattern->count);
    struct regex **bucket = &regexes->buckets[hash % COUNT(regexes->buckets)], *regex;
    for (regex = *bucket; regex && rego_spend(arena, 1); regex = regex->next)
        if (rego_equal(arena, regex->pattern, pattern))
            return arena->status ? NULL : regex;
    /* The pattern is copied, since the arena may outlive the plan. */
    if (!(regex = rego_allocate_zeroed(arena, sizeof *regex)) ||
        !(regex->pattern = string_between(arena, chars_of(pattern), end_of(pattern))))
        return NULL;
    compile(regexes, regex);
    if (arena->status)
        return NULL;
    regex->next = *bucket;
    return *bucket = regex;
}

/* The matches in one subject, as Go finds them. */
struct search {
    struct rego_arena *arena;
    const struct regex *regex;
    term subject;
    size_t from, previous_end;
    const size_t *offsets; /* a start and an end for the match, and for each group */
    size_t pairs;
};

static struct search search_start(struct rego_arena *arena, term pattern, term subject) {
    struct search search = {arena, find_regex(arena, pattern), subject, .previous_end = SIZE_MAX};
    if (search.regex && !search.regex->code)
        rego_fail(arena, "the pattern is wrong: %s", search.regex->fault);
    if (!utf8_valid(chars_of(subject), subject->count)) {
        size_t start = arena->text.size;
        for (const char *at = chars_of(subject); at < end_of(subject) && !arena->status;)
            rego_emit_point(arena, rego_next_point(&at, end_of(subject)));
        search.subject = rego_emitted(arena, start);
    }
    return search;
}

static bool search_next(struct search *search) {
    struct rego_regexes *regexes = search->arena->regexes;
    while (search->regex && rego_spend(search->arena, 20) && search->from <= search->subject->count) {
        term subject = search->subject;
        pcre2_match_data *match = search->regex->match;
        regexes->position = search->from;
        regexes->current = search->regex;
        int found = regexes->match(search->regex->code, (PCRE2_SPTR)chars_of(subject), subject->count,
                                   search->from, PCRE2_NO_UTF_CHECK, match, regexes->matching);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH)
            rego_fail(search->arena, "the match needs too much backtracking");
        if (found < 0)
            return false;
        search->offsets = regexes->get_ovector_pointer(match);
        search->pairs = regexes->get_ovector_count(match);
        size_t end = search->offsets[1];
        bool empty = search->offsets[0] == end, adjacent = empty && end == search->previous_end;
        search->from = end + (empty ? utf8_length(chars_of(subject) + end, subject->count - end) ?: 1 : 0);
        search->previous_end = end;
        if (!adjacent)
            return true;
    }
    return false;
}

static term group(const struct search *search, size_t number) {
    const size_t *pair = search->offsets + 2 * MIN(number, search->pairs);
    if (number >= search->pairs || pair[0] == PCRE2_UNSET)
        return rego_text(search->arena, "");
    return rego_string(search->arena, chars_of(search->subject) + pair[0], pair[1] - pair[0]);
}

BUILTIN(regex_match) {
    struct search search = search_start(arena, arguments[0], arguments[1]);
    return boolean(search_next(&search));
}

BUILTIN(regex_is_valid) {
    const struct regex *regex = is(arguments[0], REGO_STRING) && rego_spend(arena, arguments[0]->count / 2)
                                    ? find_regex(arena, arguments[0])
                                    : NULL;
    return boolean(regex && regex->code);
}

/* `variant`: whether each match comes with its groups. */
BUILTIN(regex_find) {
    struct search search = search_start(arena, arguments[0], arguments[1]);
    struct rego_value *all = rego_array(arena);
    while ((int64_t)rego_count(all) != integer_of(arguments[2]) && search_next(&search)) {
        struct rego_value *parts = variant ? rego_collection(arena, REGO_ARRAY, search.pairs) : all;
        for (size_t number = 0; number < (variant ? search.pairs : 1); number++)
            rego_append(arena, parts, group(&search, number));
        if (variant)
            rego_append(arena, all, parts);
    }
    return all;
}

BUILTIN(regex_split) {
    struct search search = search_start(arena, arguments[0], arguments[1]);
    struct rego_value *parts = rego_array(arena);
    size_t done = 0, last_start = 0;
    while (search_next(&search)) {
        last_start = search.offsets[0];
        if (search.offsets[1])
            rego_append(arena, parts, rego_string(arena, chars_of(search.subject) + done, last_start - done));
        done = search.offsets[1];
    }
    if (search.subject &&
        (search.subject->count ? last_start != search.subject->count : arguments[0]->count > 0))
        rego_append(arena, parts,
                    string_between(arena, chars_of(search.subject) + done, end_of(search.subject)));
    return parts;
}

/* After a dollar sign: 1, name, {1} or {name}. Returns where it ends, which is `at` if it is none of them. */
static const char *emit_reference(const struct search *search, const char *at) {
    const char *name = at + (*at == '{'), *end = name;
    while (rego_is_alphanumeric(*end) || *end == '_')
        end++;
    if (!rego_spend(search->arena, 4 + (end - name)) || end == name || (*at == '{' && *end != '}'))
        return at;
    int64_t number = -1;
    if (name + strspn(name, "0123456789") == end && (*name != '0' || end == name + 1))
        number = strtoll(name, NULL, 10);
    else
        rego_as_integer(
            rego_lookup(search->arena, search->regex->names, string_between(search->arena, name, end)),
            &number);
    term text = group(search, number);
    if (text)
        rego_emit_string(search->arena, text);
    return end + (*at == '{');
}

static void emit_replacement(const struct search *search, term replacement) {
    for (const char *at = chars_of(replacement); at < end_of(replacement) && !search->arena->status;) {
        const char *next = *at == '$' ? emit_reference(search, at + 1) : at + 1;
        if (next == at + 1)
            rego_emit(search->arena, at, 1);
        at = at[0] == '$' && at[1] == '$' ? at + 2 : next;
    }
}

BUILTIN(regex_replace) {
    struct search search = search_start(arena, arguments[1], arguments[0]);
    size_t start = arena->text.size, done = 0;
    while (search_next(&search)) {
        rego_emit(arena, chars_of(search.subject) + done, search.offsets[0] - done);
        emit_replacement(&search, arguments[2]);
        done = search.offsets[1];
    }
    if (search.subject)
        rego_emit(arena, chars_of(search.subject) + done, search.subject->count - done);
    return rego_emitted(arena, start);
}
