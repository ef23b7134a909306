/* Runs the statements of an image. */
#include <limits.h>

#include "rego/builtins.h"
#include "rego/image.h"

#define MAX_CALL_DEPTH 128
/* Of all the rules that are running, which bounds the stack. */
#define MAX_BLOCK_DEPTH 4096

/* A statement gives the number of blocks to leave. */
enum {
    GO_ON,
    UNDEFINED,
    LEAVE_FUNCTION = INT_MAX
};

/* A rule's value depends on these two documents alone, and `with` replaces them rather than change them. */
struct memo {
    term input, data, result;
    bool known;
};

struct machine {
    const struct rego_plan *plan;
    struct rego_arena *arena;
    const struct function *functions;
    term input, data, result;
    term returned; /* by the function that is being left */
    const struct statement *failed;
    term *literals;
    struct memo *memos;     /* two for each function: outside any `with`, and under the latest */
    struct number *indexes; /* 0, 1, 2…, which all scans share as their keys */
    size_t index_count;
    size_t calls, blocks; /* that are running */
};

static term fetch(const struct machine *machine, const term *locals, uint32_t operand) {
    return operand & 1 ? (term)image_at(machine->plan, operand - 1) : locals[operand / 2];
}

static int require(bool is_defined) {
    return is_defined ? GO_ON : UNDEFINED;
}

// NOLINTBEGIN(misc-no-recursion): rego_descend() and MAX_BLOCK_DEPTH bound it.

/* Marks a value as shared, so that whoever would change it gets a copy. */
static term freeze(struct rego_arena *arena, term value) {
    if (!value || !value->open || !rego_descend(arena))
        return value;
    collection_of(value)->head.open = false;
    for (size_t at = 0; at < value->count * stride_of(value) && rego_spend(arena, 1); at++)
        freeze(arena, collection_of(value)->items[at]);
    rego_ascend(arena);
    return value;
}

/* Pays for the size and the depth of a result, for a caller who walks it without bounds. */
static void measure(struct rego_arena *arena, term value) {
    if (is(value, REGO_STRING))
        rego_spend(arena, value->count / 4);
    if (!is_collection(value) || !rego_descend(arena))
        return;
    for (size_t at = 0; at < value->count * stride_of(value) && rego_spend(arena, 8); at++)
        measure(arena, collection_of(value)->items[at]);
    rego_ascend(arena);
}

static struct rego_value *open_in(term *local, struct rego_value *collection) {
    if (collection)
        collection->open = true;
    *local = collection;
    return collection;
}

static struct rego_value *writable(struct rego_arena *arena, term *local, enum rego_type type) {
    if (!is(*local, type))
        return rego_fail(arena, "a rule adds to a value of the wrong type, %s", rego_type_name(*local));
    return (*local)->open ? &collection_of(*local)->head : open_in(local, rego_copy(arena, *local));
}

static void add(struct rego_arena *arena, term *local, enum rego_type type, term item) {
    freeze(arena, item);
    if (type == REGO_ARRAY)
        rego_append(arena, writable(arena, local, type), item);
    else
        rego_insert(arena, writable(arena, local, type), item, item);
}

/* A plain insertion leaves its value open: rules such as `p[a][b]` fetch it again to add more. */
static void insert(struct rego_arena *arena, term *local, term key, term value, bool once) {
    freeze(arena, key);
    term former = once ? rego_lookup(arena, *local, key) : NULL;
    if (former && !rego_equal(arena, former, value))
        rego_fail(arena, "an object gets two values for one key");
    if (once)
        freeze(arena, value);
    rego_insert(arena, writable(arena, local, REGO_OBJECT), key, value);
}

static term replace_at(struct machine *machine, term document, const struct operands *path, size_t at,
                       term value) {
    struct rego_arena *arena = machine->arena;
    if (at == path->count)
        return freeze(arena, value);
    if (!rego_descend(arena))
        return NULL;
    term key = image_at(machine->plan, path->items[at] - 1);
    struct rego_value *copy = is(document, REGO_OBJECT) ? rego_copy(arena, document) : rego_object(arena);
    rego_insert(arena, copy, key, replace_at(machine, rego_lookup(arena, copy, key), path, at + 1, value));
    rego_ascend(arena);
    return copy;
}

static int execute(struct machine *machine, const struct statement *statement, term *locals);

/* Returns the number of blocks to leave, this one included. */
static int run_block(struct machine *machine, const struct statement *first, size_t count, term *locals) {
    int leaving = GO_ON;
    if (++machine->blocks > MAX_BLOCK_DEPTH)
        rego_fail(machine->arena, "calls and their blocks are nested more than %d deep", MAX_BLOCK_DEPTH);
    for (const struct statement *next = first; !leaving && next < first + count; next += 1 + next->nested) {
        if (rego_spend(machine->arena, 1))
            leaving = execute(machine, next, locals);
        if (machine->arena->status) {
            machine->failed = machine->failed ?: next->file ? next : NULL;
            leaving = LEAVE_FUNCTION;
        }
    }
    machine->blocks--;
    return leaving;
}

static term index_key(struct machine *machine, size_t index) {
    if (index >= machine->index_count) {
        size_t count = 2 * index + 16;
        struct number *indexes = rego_allocate(machine->arena, count * sizeof *indexes);
        if (!indexes)
            return NULL;
        for (size_t at = 0; at < count; at++)
            indexes[at] = (struct number){{.type = REGO_NUMBER}, {.integer = (int64_t)at}};
        machine->indexes = indexes;
        machine->index_count = count;
    }
    return &machine->indexes[index].head;
}

static int scan(struct machine *machine, const struct statement *statement, term source, term *locals) {
    for (size_t at = 0; at < rego_count(source) && rego_spend(machine->arena, 1); at++) {
        locals[statement->local] = is(source, REGO_ARRAY) ? index_key(machine, at) : key_at(source, at);
        locals[statement->number] = value_at(source, at);
        int leaving = run_block(machine, statement + 1, statement->nested, locals);
        if (leaving > UNDEFINED)
            return leaving - 2;
    }
    return GO_ON;
}

/* `locals` has the arguments. */
static term run_function(struct machine *machine, const struct function *function, term *locals) {
    const struct statement *statements = image_at(machine->plan, machine->plan->statements);
    if (++machine->calls > MAX_CALL_DEPTH)
        rego_fail(machine->arena, "calls are nested more than %d deep", MAX_CALL_DEPTH);
    rego_spend(machine->arena, 8 + function->parameters + function->locals / 16);
    run_block(machine, statements + function->start, function->end - function->start, locals);
    machine->calls--;
    return freeze(machine->arena, TAKE(machine->returned));
}

static term call(struct machine *machine, uint32_t number, const struct operands *arguments,
                 const term *locals) {
    const struct function *function = &machine->functions[number];
    struct memo *memo = NULL;
    term input = NULL, data = NULL;
    if (arguments->count == 2) {
        input = fetch(machine, locals, arguments->items[0]);
        data = fetch(machine, locals, arguments->items[1]);
        memo = &machine->memos[2 * number + (input != machine->input || data != machine->data)];
        if (memo->known && memo->input == input && memo->data == data)
            return memo->result;
    }
    AUTO_FREE term *frame = xcalloc(function->locals + 1, sizeof(term));
    for (size_t at = 0; at < arguments->count; at++)
        frame[at] = fetch(machine, locals, arguments->items[at]);
    term result = run_function(machine, function, frame);
    if (memo)
        *memo = (struct memo){input, data, result, true};
    return result;
}

/* Without a rule at that path, the next block looks in `data`. */
static int call_dynamic(struct machine *machine, const struct statement *statement, term *locals) {
    const struct operands *path = image_at(machine->plan, statement->number);
    const struct operands *arguments = image_at(machine->plan, statement->list);
    for (uint32_t number = 0; number < machine->plan->first_entry && rego_spend(machine->arena, 1);
         number++) {
        const struct operands *own = image_at(machine->plan, machine->functions[number].path);
        bool same = own->count == path->count && machine->functions[number].parameters == arguments->count;
        for (size_t at = 0; same && at < own->count; at++) {
            term part = fetch(machine, locals, path->items[at]);
            same = part && rego_equal(machine->arena, part, fetch(machine, locals, own->items[at]));
        }
        if (same) {
            locals[statement->local] = call(machine, number, arguments, locals);
            return locals[statement->local] ? GO_ON : UNDEFINED + DYNAMIC_CALL_BLOCKS;
        }
    }
    return UNDEFINED;
}

static term call_builtin(struct machine *machine, const struct statement *statement, const term *locals) {
    const struct operands *operands = image_at(machine->plan, statement->list);
    term arguments[BUILTIN_MAX_ARGUMENTS];
    for (size_t at = 0; at < operands->count; at++)
        if (!(arguments[at] = fetch(machine, locals, operands->items[at])))
            return NULL;
    return rego_call_builtin(machine->arena, statement->number, arguments);
}

/* Fails if `*once` has another value already. */
static void assign_once(struct rego_arena *arena, term *once, term value, const char *what) {
    if (value && *once && !rego_equal(arena, value, *once))
        rego_fail(arena, "%s gives two different values", what);
    *once = value ?: *once;
}

static int execute(struct machine *machine, const struct statement *statement, term *locals) {
    struct rego_arena *arena = machine->arena;
    term a = fetch(machine, locals, statement->a), b = fetch(machine, locals, statement->b);
    term *local = &locals[statement->local];
    int leaving;
    switch ((enum opcode)statement->opcode) {
    case OP_ASSIGN:
        *local = a;
        return GO_ON;
    case OP_ASSIGN_ONCE:
        assign_once(arena, local, a, "a rule or a function");
        return require(a);
    case OP_RESET:
        *local = NULL;
        return GO_ON;
    case OP_MAKE:
        return require(open_in(local, rego_collection(arena, statement->detail, statement->number)));
    case OP_DOT:
        *local = rego_lookup(arena, a, b);
        return require(*local);
    case OP_LENGTH:
        return require(rego_type_of(a) >= REGO_STRING &&
                       (*local = rego_integer(arena, rego_length(arena, a))));
    case OP_EQUAL:
        return require(a && b && rego_equal(arena, a, b) == statement->detail);
    case OP_IS:
        return require(rego_type_of(a) == statement->detail);
    case OP_IS_DEFINED:
        return require(a);
    case OP_ADD:
        if (a && rego_spend(arena, 4))
            add(arena, local, statement->detail, a);
        return require(a);
    case OP_INSERT:
        if (a && b && rego_spend(arena, 8))
            insert(arena, local, b, a, statement->detail);
        return require(a && b);
    case OP_MERGE:
        return require(a && b && (*local = rego_merge(arena, freeze(arena, a), freeze(arena, b))));
    case OP_CALL:
        *local = call(machine, statement->number, image_at(machine->plan, statement->list), locals);
        return require(*local);
    case OP_CALL_DYNAMIC:
        return call_dynamic(machine, statement, locals);
    case OP_BUILTIN:
        *local = call_builtin(machine, statement, locals);
        return require(*local);
    case OP_RESULT:
        if (rego_spend(arena, rego_count(a)))
            assign_once(arena, &machine->result, freeze(arena, rego_get(a, "result")), "an entry point");
        return require(a);
    case OP_RETURN:
        machine->returned = a;
        return LEAVE_FUNCTION;
    case OP_BREAK:
        return UNDEFINED + (int)statement->number;
    case OP_BLOCK:
        leaving = run_block(machine, statement + 1, statement->nested, locals);
        return leaving ? leaving - 1 : GO_ON;
    case OP_LITERAL:
        if (!machine->literals[statement->list]) {
            open_in(local, rego_collection(arena, statement->detail, statement->number));
            run_block(machine, statement + 1, statement->nested, locals);
            machine->literals[statement->list] = freeze(arena, *local);
        }
        *local = machine->literals[statement->list];
        return require(*local);
    case OP_NOT:
        leaving = run_block(machine, statement + 1, statement->nested, locals);
        return leaving ? leaving - 1 : UNDEFINED;
    case OP_SCAN:
        return scan(machine, statement, freeze(arena, a), locals);
    case OP_WITH:
        b = *local;
        *local = replace_at(machine, b, image_at(machine->plan, statement->list), 0, a);
        leaving = run_block(machine, statement + 1, statement->nested, locals);
        *local = b;
        return leaving;
    }
    abort();
}

// NOLINTEND(misc-no-recursion)

int rego_evaluate(const struct rego_plan *plan, struct rego_arena *arena, const char *entrypoint, term input,
                  term *result, struct error *error) {
    *result = NULL;
    if (arena->status)
        return refuse(error, "cannot make the policy's input: %s", arena->problem);
    struct machine machine = {plan, arena, image_at(plan, plan->functions), input};
    const struct function *entry = machine.functions + plan->first_entry;
    while (entry < machine.functions + plan->function_count &&
           !streq(chars_of(image_at(plan, entry->name)), entrypoint))
        entry++;
    if (entry == machine.functions + plan->function_count)
        return 0;
    AUTO_FREE term *locals = xcalloc(entry->locals, sizeof(term));
    arena->steps = 0;
    locals[0] = input;
    locals[1] = machine.data = rego_object(arena);
    machine.memos = rego_allocate_zeroed(arena, sizeof *machine.memos * 2 * plan->first_entry);
    machine.literals = rego_allocate_zeroed(arena, sizeof(term) * (plan->literal_count + 1));
    run_function(&machine, entry, locals);
    measure(arena, machine.result);
    int status = arena->status;
    if (machine.failed)
        rego_explain(arena, image_at(plan, machine.failed->file), machine.failed->row, error);
    else if (status)
        rego_explain(arena, NULL, 0, error);
    else
        *result = machine.result;
    arena->status = 0;
    arena->steps = 0;
    buffer_free(&arena->text);
    return status;
}
