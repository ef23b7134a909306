/* Checks OPA's plan, and lays out its image. Where OPA's documentation is silent, its WebAssembly back end
 * decides. The first fault sticks to the arena. After it, results are harmless and the image is thrown away.
 * Each `name` is that of a field, for the message if it is wrong. */
#include "rego/builtins.h"
#include "rego/image.h"

#define MAX_LOCALS 60000
/* Blocks within blocks, in one function. Each is at most five levels of JSON. */
#define MAX_NESTING 400
#define JSON_DEPTH (5 * MAX_NESTING + 16)
#define LOADING_STEPS INT64_C(500000000)
/* The most that a hint may reserve. */
#define LARGEST_CAPACITY 1024

/* Apart from the functions, so that the tool that embeds the default plan needs only the loader. */
const struct signature rego_signatures[BUILTIN_COUNT] = {
#define X(id, ...) {__VA_ARGS__},
    REGO_BUILTINS(X)
#undef X
};

/* OPA's statements, with the fields that hold the local and the operands of each. */
static const struct shape {
    char type[24];
    uint8_t opcode, detail;
    char local[8], a[8], b[8];
} shapes[] = {
    {"ArrayAppendStmt", OP_ADD, REGO_ARRAY, "array", "value"},
    {"AssignIntStmt", OP_ASSIGN, REGO_NUMBER, "target"},
    {"AssignVarOnceStmt", OP_ASSIGN_ONCE, 0, "target", "source"},
    {"AssignVarStmt", OP_ASSIGN, 0, "target", "source"},
    {"BreakStmt", OP_BREAK},
    {"CallDynamicStmt", OP_CALL_DYNAMIC, 0, "result"},
    {"CallStmt", OP_CALL, 0, "result"},
    {"DotStmt", OP_DOT, 0, "target", "source", "key"},
    {"EqualStmt", OP_EQUAL, true, "", "a", "b"},
    {"IsArrayStmt", OP_IS, REGO_ARRAY, "", "source"},
    {"IsDefinedStmt", OP_IS_DEFINED, 0, "", "source"},
    {"IsObjectStmt", OP_IS, REGO_OBJECT, "", "source"},
    {"IsSetStmt", OP_IS, REGO_SET, "", "source"},
    {"IsUndefinedStmt", OP_IS, REGO_UNDEFINED, "", "source"},
    {"LenStmt", OP_LENGTH, 0, "target", "source"},
    {"MakeArrayStmt", OP_MAKE, REGO_ARRAY, "target"},
    {"MakeNullStmt", OP_ASSIGN, REGO_NULL, "target"},
    {"MakeNumberIntStmt", OP_ASSIGN, REGO_NUMBER, "target"},
    {"MakeNumberRefStmt", OP_ASSIGN, REGO_STRING, "target"},
    {"MakeObjectStmt", OP_MAKE, REGO_OBJECT, "target"},
    {"MakeSetStmt", OP_MAKE, REGO_SET, "target"},
    {"NotEqualStmt", OP_EQUAL, false, "", "a", "b"},
    {"NotStmt", OP_NOT},
    {"ObjectInsertOnceStmt", OP_INSERT, true, "object", "value", "key"},
    {"ObjectInsertStmt", OP_INSERT, false, "object", "value", "key"},
    {"ObjectMergeStmt", OP_MERGE, 0, "target", "a", "b"},
    {"ResetLocalStmt", OP_RESET, 0, "target"},
    {"ResultSetAddStmt", OP_RESULT, 0, "", "value"},
    {"ReturnLocalStmt", OP_RETURN, 0, "", "source"},
    {"ScanStmt", OP_SCAN, 0, "key", "source"},
    {"SetAddStmt", OP_ADD, REGO_SET, "set", "value"},
    {"WithStmt", OP_WITH, 0, "local", "value"},
};

struct loader {
    struct rego_arena *arena;
    struct buffer image, statements;
    term strings, files, functions; /* from the JSON */
    struct rego_value *offsets;     /* of the constants that are in the image */
    struct rego_value *numbers;     /* of the functions, by name */
    struct rego_value *locals;      /* ours by OPA's, in the current function */
    uint32_t nesting, literal_count;
    term file; /* of the latest statement that has one */
    uint32_t row;
};

static bool named(term string, const char *name) {
    return is(string, REGO_STRING) && string->count == strlen(name) && streq(chars_of(string), name);
}

static term expect(struct loader *loader, term value, enum rego_type type, const char *name) {
    return is(value, type) ? value : rego_fail(loader->arena, "\"%s\" is missing or wrong", name);
}

static term member(struct loader *loader, term object, const char *name) {
    return rego_spend(loader->arena, rego_count(object)) ? rego_get(object, name) : NULL;
}

/* Never NULL. Go writes an empty list as null, or leaves it out. */
static term list(struct loader *loader, term object, const char *name) {
    static const struct collection empty = {{.type = REGO_ARRAY}};
    term value = member(loader, expect(loader, object, REGO_OBJECT, name), name);
    return value && rego_type_of(value) > REGO_NULL && expect(loader, value, REGO_ARRAY, name) ? value
                                                                                               : &empty.head;
}

static uint32_t natural(struct loader *loader, term value, const char *name) {
    int64_t number;
    if (rego_as_integer(value, &number) && number >= 0 && number <= INT32_MAX)
        return number;
    expect(loader, NULL, REGO_NUMBER, name);
    return 0;
}

static term static_string(struct loader *loader, term index) {
    term entry = rego_item(loader->strings, natural(loader, index, "index"));
    return expect(loader, member(loader, entry, "value"), REGO_STRING, "strings");
}

/* Returns the offset in the image. */
static uint32_t store(struct loader *loader, const void *data, size_t size) {
    buffer_add(&loader->image, &(uint64_t){0}, -loader->image.size % sizeof(uint64_t));
    uint32_t offset = loader->image.size;
    if (rego_spend(loader->arena, size))
        buffer_add(&loader->image, data, size);
    return offset;
}

static uint32_t store_constant(struct loader *loader, term scalar) {
    /* 1.0 equals 1, but is written otherwise. */
    term known = scalar && !scalar->real ? rego_lookup(loader->arena, loader->offsets, scalar) : NULL;
    if (known || !scalar)
        return known ? integer_of(known) : 0;
    uint32_t offset = store(loader, scalar, flat_size(scalar));
    if (!scalar->real)
        rego_insert(loader->arena, loader->offsets, scalar, rego_integer(loader->arena, offset));
    return offset;
}

static uint16_t local(struct loader *loader, term number, const char *name) {
    natural(loader, number, name);
    term known = rego_lookup(loader->arena, loader->locals, number);
    if (known)
        return integer_of(known);
    uint16_t next = rego_count(loader->locals);
    if (next == MAX_LOCALS)
        rego_fail(loader->arena, "a rule has more than %d variables", MAX_LOCALS);
    rego_insert(loader->arena, loader->locals, number, rego_integer(loader->arena, next));
    return next;
}

static uint32_t indexed_operand(struct loader *loader, term index, const char *name) {
    return 1 + store_constant(loader, static_string(loader, index));
}

static uint32_t string_operand(struct loader *loader, term string, const char *name) {
    return 1 + store_constant(loader, expect(loader, string, REGO_STRING, name));
}

/* Some fields hold a bare local where others hold an operand, and versions of OPA differ in which. */
static uint32_t operand(struct loader *loader, term value, const char *name) {
    term type = member(loader, value, "type"), content = type ? member(loader, value, "value") : value;
    if (!type || named(type, "local"))
        return 2 * local(loader, content, name);
    if (named(type, "string_index"))
        return indexed_operand(loader, content, name);
    return 1 +
           store_constant(loader, expect(loader, named(type, "bool") ? content : NULL, REGO_BOOLEAN, name));
}

static uint32_t store_operands(struct loader *loader, term object, const char *name,
                               uint32_t (*convert)(struct loader *, term, const char *)) {
    term values = list(loader, object, name);
    size_t size = sizeof(struct operands) + values->count * sizeof(uint32_t);
    struct operands *operands = rego_allocate_zeroed(loader->arena, size);
    FOR_ENTRIES(at, loader->arena, values)
        operands->items[operands->count++] = convert(loader, value_at(values, at), name);
    return store(loader, operands, size);
}

/* What a statement assigns that names no operand. A REGO_STRING holds the digits of a number. */
static term literal(struct loader *loader, term fields, enum rego_type type) {
    if (type != REGO_STRING)
        return type == REGO_NULL ? &rego_the_null
                                 : expect(loader, member(loader, fields, "value"), type, "value");
    term text = static_string(loader, member(loader, fields, "index") ?: member(loader, fields, "Index"));
    if (!text)
        return NULL;
    return rego_parse_number(loader->arena, chars_of(text), text->count)
               ?: rego_fail(loader->arena, "the number %.40s is out of range", chars_of(text));
}

static void resolve_call(struct loader *loader, term fields, struct statement *call) {
    term name = expect(loader, member(loader, fields, "func"), REGO_STRING, "func");
    term number = rego_lookup(loader->arena, loader->numbers, name);
    size_t wanted = 0;
    if (number) {
        call->number = integer_of(number);
        wanted = list(loader, rego_item(loader->functions, call->number), "params")->count;
    } else {
        call->opcode = OP_BUILTIN;
        while (call->number < BUILTIN_COUNT && !named(name, rego_signatures[call->number].name))
            call->number++;
        if (call->number < BUILTIN_COUNT)
            wanted = strlen(rego_signatures[call->number].parameters);
        else if (name)
            rego_fail(loader->arena, "specjail lacks the built-in function %.100s", chars_of(name));
    }
    if (name && list(loader, fields, "args")->count != wanted)
        rego_fail(loader->arena, "%.100s takes %zu arguments", chars_of(name), wanted);
}

static struct statement translate(struct loader *loader, const struct shape *shape, term fields) {
    struct statement statement = {shape->opcode, shape->detail, .file = store_constant(loader, loader->file),
                                  .row = loader->row};
    if (*shape->local)
        statement.local = local(loader, member(loader, fields, shape->local), shape->local);
    if (*shape->a)
        statement.a = operand(loader, member(loader, fields, shape->a), shape->a);
    if (*shape->b)
        statement.b = operand(loader, member(loader, fields, shape->b), shape->b);
    if (shape->opcode == OP_ASSIGN && shape->detail)
        statement.a = 1 + store_constant(loader, literal(loader, fields, shape->detail));
    if (shape->opcode == OP_MAKE && member(loader, fields, "capacity"))
        statement.number = natural(loader, member(loader, fields, "capacity"), "capacity");
    if (shape->opcode == OP_MAKE)
        statement.number = MIN(statement.number, LARGEST_CAPACITY);
    if (shape->opcode == OP_BREAK)
        statement.number = natural(loader, member(loader, fields, "index"), "index");
    if (shape->opcode == OP_SCAN)
        statement.number = local(loader, member(loader, fields, "value"), "value");
    if (shape->opcode == OP_WITH)
        statement.list = store_operands(loader, fields, "path", indexed_operand);
    if (shape->opcode == OP_CALL || shape->opcode == OP_CALL_DYNAMIC)
        statement.list = store_operands(loader, fields, "args", operand);
    if (shape->opcode == OP_CALL_DYNAMIC)
        statement.number = store_operands(loader, fields, "path", operand);
    if (shape->opcode == OP_CALL)
        resolve_call(loader, fields, &statement);
    return statement;
}

static void note_place(struct loader *loader, term fields) {
    int64_t file, row;
    if (!rego_as_integer(member(loader, fields, "file"), &file) ||
        !rego_as_integer(member(loader, fields, "row"), &row) || row <= 0)
        return;
    term name = member(loader, rego_item(loader->files, file), "value");
    if (is(name, REGO_STRING)) {
        loader->file = name;
        loader->row = row;
    }
}

static uint32_t count_statements(const struct loader *loader) {
    return loader->statements.size / sizeof(struct statement);
}

static bool is_constant(struct rego_arena *arena, term locals, uint32_t operand) {
    return operand & 1 || rego_lookup(arena, locals, rego_integer(arena, operand / 2));
}

/* Has a collection of constants, such as that in `path in {"a", "b"}`, built once and not for each change.
 * OPA uses the other locals that take part for nothing else. */
static void find_literal(struct loader *loader, struct statement *make, const struct statement *end) {
    struct rego_arena *arena = loader->arena;
    struct rego_value *made = rego_collection(arena, REGO_SET, 0);
    for (const struct statement *next = make; next < end && rego_spend(arena, 100); next++) {
        term local = rego_integer(arena, next->local);
        bool adds =
            next->opcode == OP_ADD || (next->opcode == OP_INSERT && is_constant(arena, made, next->b));
        if (next->opcode == OP_MAKE || (next->opcode == OP_ASSIGN && next->a & 1))
            rego_insert(arena, made, local, local);
        else if (!adds || !rego_lookup(arena, made, local) || !is_constant(arena, made, next->a))
            break;
        else if (next->local == make->local)
            make->nested = next - make;
    }
    if (make->nested) {
        make->opcode = OP_LITERAL;
        make->list = loader->literal_count++;
    }
}

// NOLINTBEGIN(misc-no-recursion): MAX_NESTING bounds it.

static void load_statement(struct loader *loader, term json, uint32_t blocks);

/* Adds `head` and the block within it. `blocks` is how many a break may leave from there. */
static void load_block(struct loader *loader, struct statement head, term block, uint32_t blocks) {
    uint32_t start = count_statements(loader);
    buffer_add(&loader->statements, &head, sizeof head);
    if (++loader->nesting > MAX_NESTING)
        rego_fail(loader->arena, "a rule is nested more than %d deep", MAX_NESTING);
    term statements = list(loader, block, "stmts");
    FOR_ENTRIES(at, loader->arena, statements)
        load_statement(loader, value_at(statements, at), blocks);
    loader->nesting--;
    if (loader->statements.failed)
        return;
    struct statement *all = (struct statement *)loader->statements.data,
                     *end = all + count_statements(loader);
    all[start].nested = end - all - start - 1;
    for (struct statement *next = all + start + 1; next < end; next += 1 + next->nested)
        if (next->opcode == OP_MAKE)
            find_literal(loader, next, end);
}

/* The "blocks" of a function or of a BlockStmt, one after the other. */
static void load_blocks(struct loader *loader, term holder, uint32_t outer_blocks) {
    term blocks = list(loader, holder, "blocks");
    FOR_ENTRIES(at, loader->arena, blocks)
        load_block(loader, (struct statement){OP_BLOCK}, value_at(blocks, at), outer_blocks + 1);
}

static void load_statement(struct loader *loader, term json, uint32_t blocks) {
    term type = expect(loader, member(loader, json, "type"), REGO_STRING, "type");
    term fields = member(loader, json, "stmt");
    const struct shape *shape = shapes;
    while (shape < shapes + COUNT(shapes) && !named(type, shape->type))
        shape++;
    note_place(loader, fields);
    if (shape == shapes + COUNT(shapes)) {
        if (named(type, "BlockStmt"))
            load_blocks(loader, fields, blocks);
        else if (type && !named(type, "NopStmt"))
            rego_fail(loader->arena, "specjail lacks the statement %.100s", chars_of(type));
        return;
    }
    struct statement statement = translate(loader, shape, fields);
    if ((shape->opcode == OP_BREAK && statement.number >= blocks) ||
        (shape->opcode == OP_CALL_DYNAMIC && DYNAMIC_CALL_BLOCKS >= blocks))
        rego_fail(loader->arena, "a break leaves its rule or its `with`");
    /* A scan counts as two blocks: a break of 0 takes the next entry, and one of 1 ends the scan. */
    if (shape->opcode >= OP_BLOCK)
        load_block(loader, statement, member(loader, fields, "block"),
                   shape->opcode == OP_WITH ? 1 : blocks + 1 + (shape->opcode == OP_SCAN));
    else
        buffer_add(&loader->statements, &statement, sizeof statement);
}

// NOLINTEND(misc-no-recursion)

static term name_of(struct loader *loader, term function) {
    return expect(loader, member(loader, function, "name"), REGO_STRING, "name");
}

static struct function load_function(struct loader *loader, term json, bool is_entry) {
    struct rego_arena *arena = loader->arena;
    struct function function = {.start = count_statements(loader)};
    loader->file = NULL;
    loader->locals = rego_object(arena);
    function.name = store_constant(loader, name_of(loader, json));
    function.path = store_operands(loader, json, "path", string_operand);
    term parameters = list(loader, json, "params");
    size_t count = is_entry ? 2 : parameters->count;
    for (size_t at = 0; at < count && !arena->status; at++)
        if (local(loader, is_entry ? rego_integer(arena, (int64_t)at) : value_at(parameters, at), "params") !=
            at)
            expect(loader, NULL, REGO_ARRAY, "params");
    load_blocks(loader, json, 0);
    function.end = count_statements(loader);
    function.parameters = count;
    function.locals = rego_count(loader->locals);
    return function;
}

static void load(struct loader *loader, term json) {
    struct rego_arena *arena = loader->arena;
    term entries = list(loader, member(loader, json, "plans"), "plans");
    loader->strings = list(loader, member(loader, json, "static"), "strings");
    loader->files = list(loader, member(loader, json, "static"), "files");
    term functions = loader->functions = list(loader, member(loader, json, "funcs"), "funcs");
    loader->offsets = rego_object(arena);
    loader->numbers = rego_object(arena);
    FOR_ENTRIES(at, arena, functions)
        rego_insert(arena, loader->numbers, name_of(loader, value_at(functions, at)),
                    rego_integer(arena, (int64_t)at));

    struct rego_plan plan = {.first_entry = functions->count,
                             .function_count = functions->count + entries->count};
    struct function *table = rego_allocate(arena, plan.function_count * sizeof *table);
    store(loader, &plan, sizeof plan);
    FOR_ENTRIES(at, arena, functions)
        table[at] = load_function(loader, value_at(functions, at), false);
    FOR_ENTRIES(at, arena, entries)
        table[plan.first_entry + at] = load_function(loader, value_at(entries, at), true);
    plan.functions = store(loader, table, plan.function_count * sizeof *table);
    plan.statements = store(loader, buffer_text(&loader->statements), loader->statements.size);
    plan.literal_count = loader->literal_count;
    plan.size = loader->image.size;
    if (loader->image.failed || loader->statements.failed)
        rego_fail(arena, "there is no memory left");
    if (!arena->status)
        memcpy(loader->image.data, &plan, sizeof plan);
}

int rego_plan_parse(const char *json, size_t size, const struct rego_plan **plan, struct error *error) {
    if (size > REGO_MAX_PLAN_SIZE)
        return refuse(error, "the plan is larger than %d MiB", (int)(REGO_MAX_PLAN_SIZE / MIB));
    AUTO(rego_arena_free) struct rego_arena arena = {.step_limit = LOADING_STEPS};
    struct loader loader = {.arena = &arena};
    size_t stop;
    term parsed = rego_parse_json(&arena, size ? json : "", size, JSON_DEPTH, &stop);
    load(&loader, parsed ?: rego_fail(&arena, "the plan is not JSON, from byte %zu on", stop));
    if (!arena.status)
        *plan = (const struct rego_plan *)TAKE(loader.image.data);
    buffer_free(&loader.image);
    buffer_free(&loader.statements);
    return arena.status ? rego_explain(&arena, loader.file, loader.row, error) : 0;
}

bool rego_plan_defines(const struct rego_plan *plan, const char *const *path, size_t length) {
    const struct function *functions = image_at(plan, plan->functions);
    for (size_t number = 0; number < plan->first_entry; number++) {
        /* The first element stands for `data`. */
        const struct operands *own = image_at(plan, functions[number].path);
        size_t same = 0;
        while (same < length && same + 1 < own->count &&
               named(image_at(plan, own->items[same + 1] - 1), path[same]))
            same++;
        if (same == length || (same && same + 1 == own->count))
            return true;
    }
    return false;
}

void rego_plan_free(const struct rego_plan *plan) {
    free((void *)plan);
}
