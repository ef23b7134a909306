/* Built-ins on arrays, sets and objects, and on values of any type. */
#include "rego/builtins.h"

BUILTIN(count) {
    if (rego_type_of(arguments[0]) < REGO_STRING)
        return rego_wrong_type(arena, 1, "a string or a collection", arguments[0]);
    return rego_integer(arena, rego_length(arena, arguments[0]));
}

BUILTIN(compare) {
    int order = rego_compare(arena, arguments[0], arguments[1]);
    return boolean(variant & (order < 0 ? LESS : order > 0 ? MORE : SAME));
}

BUILTIN(is_type) {
    return boolean(is(arguments[0], variant));
}

BUILTIN(type_name) {
    return rego_text(arena, rego_type_name(arguments[0]));
}

/* A policy has no say in what reaches the terminal, so print() and trace() do no more. */
BUILTIN(succeed) {
    return boolean(true);
}

BUILTIN(extreme) {
    term best = rego_item(arguments[0], 0);
    FOR_ENTRIES(at, arena, arguments[0]) {
        int order = rego_compare(arena, value_at(arguments[0], at), best);
        if (variant == MORE ? order > 0 : order < 0)
            best = value_at(arguments[0], at);
    }
    return best;
}

static int compare_items(const void *a, const void *b, void *arena) {
    return rego_compare(arena, *(const term *)a, *(const term *)b);
}

BUILTIN(sort) {
    struct rego_value *array = rego_copy(arena, arguments[0]);
    if (!array || !rego_spend(arena, (size_t)array->count * 32))
        return NULL;
    array->type = REGO_ARRAY;
    qsort_r(collection_of(array)->items, array->count, sizeof(term), compare_items, arena);
    return array;
}

static void append_all(struct rego_arena *arena, struct rego_value *array, term items) {
    FOR_ENTRIES(at, arena, items)
        rego_append(arena, array, value_at(items, at));
}

BUILTIN(array_concat) {
    struct rego_value *array = rego_collection(arena, REGO_ARRAY, arguments[0]->count + arguments[1]->count);
    append_all(arena, array, arguments[0]);
    append_all(arena, array, arguments[1]);
    return array;
}

BUILTIN(array_reverse) {
    struct rego_value *array = rego_collection(arena, REGO_ARRAY, arguments[0]->count);
    FOR_ENTRIES(at, arena, arguments[0])
        rego_append(arena, array, value_at(arguments[0], arguments[0]->count - 1 - at));
    return array;
}

BUILTIN(array_flatten) {
    struct rego_value *array = rego_array(arena);
    FOR_ENTRIES(at, arena, arguments[0]) {
        term item = value_at(arguments[0], at);
        if (is(item, REGO_ARRAY))
            append_all(arena, array, item);
        else
            rego_append(arena, array, item);
    }
    return array;
}

term rego_filter(struct rego_arena *arena, term collection, term keys, bool keep) {
    struct rego_value *result = rego_collection(arena, collection->type, 0);
    FOR_ENTRIES(at, arena, collection)
        if (rego_spend(arena, 8) && (rego_lookup(arena, keys, key_at(collection, at)) != NULL) == keep)
            rego_insert(arena, result, key_at(collection, at), value_at(collection, at));
    return result;
}

static term set_of_keys(struct rego_arena *arena, term collection) {
    return rego_add_keys(arena, rego_collection(arena, REGO_SET, collection->count), collection);
}

BUILTIN(and) {
    bool swap = arguments[0]->count > arguments[1]->count;
    return rego_filter(arena, arguments[swap], arguments[!swap], true);
}

static bool all_of_type(struct rego_arena *arena, term items, enum rego_type type, const char *wanted) {
    FOR_ENTRIES(at, arena, items)
        if (!is(value_at(items, at), type))
            rego_wrong_type(arena, 1, wanted, value_at(items, at));
    return !arena->status;
}

BUILTIN(intersection) {
    term sets = arguments[0], common = rego_item(sets, 0) ?: sets;
    if (!all_of_type(arena, sets, REGO_SET, "a set of sets"))
        return NULL;
    FOR_ENTRIES(at, arena, sets)
        common = rego_filter(arena, common, value_at(sets, at), true);
    return common;
}

BUILTIN(union) {
    struct rego_value *all = rego_collection(arena, REGO_SET, 0);
    if (!all_of_type(arena, arguments[0], REGO_SET, "a set of sets"))
        return NULL;
    FOR_ENTRIES(at, arena, arguments[0])
        rego_add_keys(arena, all, value_at(arguments[0], at));
    return all;
}

BUILTIN(member_3) {
    term found = is(arguments[2], REGO_SET) ? NULL : rego_lookup(arena, arguments[2], arguments[0]);
    return boolean(found && rego_equal(arena, found, arguments[1]));
}

// NOLINTBEGIN(misc-no-recursion): rego_descend() bounds it.

static void walk(struct rego_arena *arena, struct rego_value *pairs, term path, term value) {
    struct rego_value *pair = rego_collection(arena, REGO_ARRAY, 2);
    rego_append(arena, pair, path);
    rego_append(arena, pair, value);
    rego_append(arena, pairs, pair);
    if (!is_collection(value) || !rego_descend(arena))
        return;
    FOR_ENTRIES(at, arena, value) {
        struct rego_value *longer = rego_copy(arena, path);
        rego_append(arena, longer,
                    is(value, REGO_ARRAY) ? rego_integer(arena, (int64_t)at) : key_at(value, at));
        walk(arena, pairs, longer, value_at(value, at));
    }
    rego_ascend(arena);
}

static bool has_run(struct rego_arena *arena, term whole, term part) {
    for (size_t start = 0; start + part->count <= whole->count && rego_spend(arena, 1); start++) {
        size_t at = 0;
        while (at < part->count && rego_equal(arena, value_at(whole, start + at), value_at(part, at)) &&
               !arena->status)
            at++;
        if (at == part->count)
            return true;
    }
    return false;
}

static bool is_subset(struct rego_arena *arena, term whole, term part) {
    if (!whole || whole->type != part->type || !is_collection(whole))
        return whole && rego_equal(arena, whole, part);
    if (is(whole, REGO_ARRAY))
        return has_run(arena, whole, part);
    if (!rego_descend(arena))
        return false;
    bool all = true;
    FOR_ENTRIES(at, arena, part) {
        term own = rego_lookup(arena, whole, key_at(part, at));
        all = all && (is(part, REGO_SET) ? own != NULL : is_subset(arena, own, value_at(part, at)));
    }
    rego_ascend(arena);
    return all;
}

// NOLINTEND(misc-no-recursion)

/* A plan scans the pairs of path and value. */
BUILTIN(walk) {
    struct rego_value *pairs = rego_array(arena);
    walk(arena, pairs, rego_array(arena), arguments[0]);
    return pairs;
}

BUILTIN(object_subset) {
    term whole = arguments[0], part = arguments[1];
    if (is(whole, REGO_ARRAY) && is(part, REGO_SET))
        whole = set_of_keys(arena, whole);
    if (!is(whole, part->type))
        return rego_wrong_type(arena, 2, "of the same type as the first, or a set after an array", part);
    return boolean(is_subset(arena, whole, part));
}

BUILTIN(object_get) {
    term value = arguments[0], path = arguments[1];
    if (!is(path, REGO_ARRAY))
        return rego_lookup(arena, value, path) ?: arguments[2];
    FOR_ENTRIES(at, arena, path)
        value = rego_lookup(arena, value, value_at(path, at));
    return value ?: arguments[2];
}

BUILTIN(object_keys) {
    return set_of_keys(arena, arguments[0]);
}

BUILTIN(object_union) {
    return rego_merge(arena, arguments[1], arguments[0]);
}

BUILTIN(object_union_n) {
    term merged = rego_object(arena);
    if (!all_of_type(arena, arguments[0], REGO_OBJECT, "an array of objects"))
        return NULL;
    FOR_ENTRIES(at, arena, arguments[0])
        merged = rego_merge(arena, value_at(arguments[0], at), merged);
    return merged;
}

/* `variant`: whether the keys are kept. */
BUILTIN(object_filter) {
    return rego_filter(arena, arguments[0], set_of_keys(arena, arguments[1]), variant);
}
