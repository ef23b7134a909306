/* What opa would never compile, the bounds, and the interface for C. tests/e2e/test_rego.py has the language.
 */
#include "support.h"

#include "rego/builtins.h"
#include "rego/plan.h"

/* Plans are written with ' for ". Local 0 is the input, and the strings are "result" and "k". */
#define S(type, fields) "{'type':'" #type "Stmt','stmt':{" fields "}},"
#define BLOCK(statements) "{'stmts':[" statements "{'type':'NopStmt','stmt':{}}]}"
#define KEY "{'type':'string_index','value':1}"
#define YIELD(local)                                                                                         \
    S(MakeObject, "'target':99")                                                                             \
    S(ObjectInsert, "'object':99,'key':{'type':'string_index','value':0},'value':" #local)                   \
    S(ResultSetAdd, "'value':99")
#define REPEAT(statements) S(Scan, "'source':0,'key':50,'value':51,'block':" BLOCK(statements))
#define WRAP(local, add) S(MakeArray, "'target':60") add S(AssignVar, "'source':60,'target':" #local)
#define APPEND(local) S(ArrayAppend, "'array':60,'value':" #local)
#define CALL(name, arguments) S(Call, "'func':'" name "','args':[" arguments "],'result':2")
#define CYCLE S(MakeObject, "'target':2") S(ObjectInsert, "'object':2,'key':" KEY ",'value':2")
/* Two equal values with 2 ^ count(input) leaves each, in little memory. */
#define DOUBLINGS                                                                                            \
    S(MakeNull, "'target':2")                                                                                \
    S(MakeNull, "'target':3") REPEAT(WRAP(2, APPEND(2) APPEND(2)) WRAP(3, APPEND(3) APPEND(3)))

static void write_plan(struct buffer *json, const char *statements) {
    buffer_addf(
        json,
        "{'static':{'strings':[{'value':'result'},{'value':'k'}]},"
        "'plans':{'plans':[{'name':'e','blocks':[" BLOCK(
            "%s") "]}]},"
                  "'funcs':{'funcs':[{'name':'f','params':[0,1],'blocks':[" BLOCK(CALL("f", "0,1")) "]}]}}",
        statements);
    for (char *at = json->data; (at = strchr(at, '\''));)
        *at = '"';
}

/* The result as JSON, "undefined", or the error. */
static char *outcome(struct rego_arena *arena, const char *statements, term input) {
    AUTO(buffer_free) struct buffer json = {0};
    const struct rego_plan *plan = NULL;
    struct error error;
    term result;
    write_plan(&json, statements);
    char *text;
    if (rego_plan_parse(json.data, json.size, &plan, &error) < 0 ||
        rego_evaluate(plan, arena, "e", input, &result, &error) < 0) {
        text = strdup(error.text);
    } else {
        AUTO_JSON json_t *value = rego_to_json(arena, result);
        text = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT) : strdup("undefined");
    }
    rego_plan_free(plan);
    return text;
}

static term numbers(struct rego_arena *arena, int count) {
    struct rego_value *array = rego_array(arena);
    for (int i = 0; i < count; i++)
        rego_append(arena, array, rego_integer(arena, i));
    return array;
}

TEST(hostile_plans_are_refused_or_bounded) {
    static const struct {
        const char *statements;
        int input_size;
        const char *expected;
    } rows[] = {
        {YIELD(0), 2, "[0,1]"},
        {YIELD(7), 0, "undefined"},
        {S(Launch, ""), 0, "lacks the statement LaunchStmt"},
        {CALL("http.send", "0"), 0, "lacks the built-in function http.send"},
        {CALL("\\u001b[2J", ""), 0, "function \\x1b[2J"},
        {CALL("count", "0,0,0,0"), 0, "count takes 1 arguments"},
        {CALL("f", "0"), 0, "f takes 2 arguments"},
        {CALL("count", "7") YIELD(2), 0, "undefined"},
        {CALL("f", "0,1"), 0, "calls are nested more than 128 deep"},
        {S(Break, "'index':1"), 0, "a break leaves"},
        {S(With, "'local':0,'value':1,'block':" BLOCK(S(Break, "'index':1"))), 0, "a break leaves"},
        {S(CallDynamic, "'args':[0,1],'result':2,'path':[]"), 0, "a break leaves"},
        {S(MakeNull, "'target':-1"), 0, "\"target\" is missing or wrong"},
        {S(MakeNumberRef, "'target':2,'index':2"), 0, "\"strings\" is missing or wrong"},
        {S(MakeNumberRef, "'target':2,'index':1"), 0, "the number k"},
        {S(AssignVar, "'target':2,'source':{'type':'bool','value':[]}"), 0, "\"source\" is missing or wrong"},
        {S(MakeArray, "'target':2000000000,'capacity':2000000000") YIELD(2000000000), 0, "[]"},
        {S(SetAdd, "'set':0,'value':1"), 0, "wrong type, array"},
        {S(ArrayAppend, "'array':7,'value':1"), 0, "wrong type, undefined"},
        {YIELD(0) YIELD(1), 0, "two different values"},
        {REPEAT(S(ArrayAppend, "'array':0,'value':51")) YIELD(0), 2, "[0,1,0,1]"},
        {REPEAT(REPEAT(REPEAT(""))) YIELD(1), 10, "{}"},
        {REPEAT(REPEAT(REPEAT(""))) YIELD(1), 1000, "more than 1000000 steps"},
        {CYCLE YIELD(2), 0, "nested more than 256 deep"},
        {CYCLE CALL("json.marshal", "2"), 0, "json.marshal: a value is nested"},
        {CYCLE CALL("walk", "2"), 0, "walk: a value is nested"},
        {CYCLE CALL("object.union", "2,2"), 0, "object.union: a value is nested"},
        {S(MakeNull, "'target':2") REPEAT(WRAP(2, APPEND(2))) YIELD(2), 2, "[[null]]"},
        {S(MakeNull, "'target':2") REPEAT(WRAP(2, APPEND(2))) YIELD(2), 300, "nested more than 256 deep"},
        {DOUBLINGS S(Equal, "'a':2,'b':3") YIELD(2), 1, "[null,null]"},
        {DOUBLINGS S(Equal, "'a':2,'b':3"), 60, "steps"},
        {DOUBLINGS YIELD(2), 60, "steps"},
        {DOUBLINGS CALL("json.marshal", "2"), 60, "steps"},
    };
    FOR_TABLE(row, rows) {
        AUTO(rego_arena_free) struct rego_arena arena = {.step_limit = 1000000};
        term input = numbers(&arena, row->input_size);
        AUTO_FREE char *got = outcome(&arena, row->statements, input);
        expect(strstr(got, row->expected), "wanted %s, got %s", row->expected, got);
        /* The next policy sees the same input, in an arena that still works. */
        AUTO_FREE char *next = outcome(&arena, CALL("count", "0") YIELD(2), input);
        expect(strtol(next, NULL, 10) == row->input_size && *next <= '9', "after %s: %s", got, next);
    }
}

TEST(memory_is_bounded) {
    const char *doubling =
        S(AssignVar, "'source':0,'target':2") REPEAT(CALL("array.concat", "2,2")) CALL("count", "2") YIELD(2);
    AUTO(rego_arena_free) struct rego_arena arena = {.memory_limit = 4 * MIB};
    AUTO_FREE char *small = outcome(&arena, doubling, numbers(&arena, 4)),
                   *large = outcome(&arena, doubling, numbers(&arena, 40));
    assert_string_equal(small, "64");
    assert_string_equal(large, "array.concat: it needs more than 4 MiB of memory");
    assert_true(arena.total <= 4 * MIB);
}

TEST(nesting_and_size_are_bounded) {
    static const struct {
        int depth;
        const char *expected;
    } rows[] = {{390, "undefined"}, {401, "nested more than 400 deep"}, {50000, "nested too deeply"}};
    FOR_TABLE(row, rows) {
        AUTO(rego_arena_free) struct rego_arena arena = {0};
        AUTO(buffer_free) struct buffer nested = {0};
        for (int i = 0; i < 2 * row->depth; i++)
            buffer_add_text(&nested,
                            i < row->depth ? "{'type':'BlockStmt','stmt':{'blocks':[{'stmts':[" : "]}]}}");
        buffer_add_text(&nested, ",");
        AUTO_FREE char *got = outcome(&arena, nested.data, NULL);
        expect(strstr(got, row->expected), "%d: %s", row->depth, got);
    }
    const struct rego_plan *plan;
    struct error error;
    assert_int_equal(rego_plan_parse("", REGO_MAX_PLAN_SIZE + 1, &plan, &error), -EINVAL);
    assert_string_equal(error.text, "the plan is larger than 32 MiB");
}

/* Each of the two is within its own bound. */
TEST(calls_within_blocks_cannot_overrun_the_stack) {
    AUTO(rego_arena_free) struct rego_arena arena = {0};
    AUTO(buffer_free) struct buffer json = {0};
    const struct rego_plan *plan;
    struct error error;
    term result;
    buffer_add_text(&json, "{'static':{},'plans':{'plans':[{'name':'e','blocks':[" BLOCK(
                               CALL("f", "0,1")) "]}]},"
                                                 "'funcs':{'funcs':[{'name':'f','params':[0,1],'blocks':[");
    for (int i = 0; i < 390; i++)
        buffer_add_text(&json, "{'stmts':[{'type':'BlockStmt','stmt':{'blocks':[");
    buffer_add_text(&json, BLOCK(CALL("f", "0,1")));
    for (int i = 0; i < 390; i++)
        buffer_add_text(&json, "]}}]}");
    buffer_add_text(&json, "]}]}}");
    for (char *at = json.data; (at = strchr(at, '\''));)
        *at = '"';
    expect_ok(rego_plan_parse(json.data, json.size, &plan, &error));
    assert_true(rego_evaluate(plan, &arena, "e", NULL, &result, &error) < 0);
    assert_string_equal(error.text, "calls and their blocks are nested more than 4096 deep");
    rego_plan_free(plan);
}

TEST(cut_and_damaged_plans_do_no_harm) {
    AUTO(buffer_free) struct buffer json = {0};
    write_plan(&json, DOUBLINGS S(With, "'local':0,'path':[1],'value':2,'block':" BLOCK(YIELD(0))));
    size_t loaded = 0;
    for (size_t round = 0; round < 2 * json.size; round++) {
        AUTO(rego_arena_free) struct rego_arena arena = {.step_limit = 100000};
        AUTO_FREE char *copy = round < json.size ? exact_copy(json.data, round) : damaged_copy(&json);
        const struct rego_plan *plan = NULL;
        struct error error;
        term result;
        if (rego_plan_parse(copy, MIN(round, json.size), &plan, &error) < 0)
            continue;
        expect(round >= json.size, "loaded its first %zu bytes", round);
        loaded++;
        rego_evaluate(plan, &arena, "e", numbers(&arena, 3), &result, &error);
        rego_plan_free(plan);
    }
    assert_true(loaded > 0);
}

static term awkward_value(struct rego_arena *arena, uint32_t which) {
    static const char *const texts[] = {"",          "a",   "\xff\xc3", "%5.1q%[1]x%", "(a|[^\\d])*\\",
                                        "{a,[!b]}*", "${1", "1.0.0-a",  "::/0",        "1e9k"};
    static const int64_t integers[] = {0, -1, 2, 64, INT64_MIN, INT64_MAX};
    if (which < COUNT(texts))
        return rego_text(arena, texts[which]);
    if ((which -= COUNT(texts)) < COUNT(integers))
        return rego_integer(arena, integers[which]);
    if ((which -= COUNT(integers)) < 3)
        return which ? rego_real(arena, which == 1 ? -0.5 : 1e308) : &rego_the_null;
    struct rego_value *made = rego_collection(arena, REGO_ARRAY + which % 3, 0);
    for (uint32_t left = random_below(4); left > 0; left--) {
        term key = rego_text(arena, texts[random_below(COUNT(texts))]),
             value = random_below(2) ? key : rego_integer(arena, -1);
        if (is(made, REGO_ARRAY))
            rego_append(arena, made, value);
        else
            rego_insert(arena, made, key, value);
    }
    return made;
}

/* With memory that runs out at every point. The sanitizers judge. */
TEST(built_ins_survive_awkward_arguments) {
    for (size_t builtin = 0; builtin < BUILTIN_COUNT; builtin++)
        for (int round = 0; round < 600; round++) {
            AUTO(rego_arena_free) struct rego_arena arena = {.step_limit = 20000};
            term arguments[BUILTIN_MAX_ARGUMENTS];
            for (size_t at = 0; at < COUNT(arguments); at++)
                arguments[at] = awkward_value(
                    &arena, random_below(rego_signatures[builtin].parameters[at] == 's' ? 10 : 25));
            arena.memory_limit = round % 2 ? arena.total + random_below(300) : MIB;
            term result = rego_call_builtin(&arena, builtin, arguments);
            const char *name = rego_signatures[builtin].name;
            expect(arena.status ? !result && after_prefix(arena.problem, name) : !arena.depth, "%s", name);
        }
}

TEST(values_go_to_and_from_json) {
    AUTO(rego_arena_free) struct rego_arena arena = {0};
    static const char text[] = "{\"a\":[null,true,-5,2.5,\"x\\u0000y\"],\"b\":{}}";
    AUTO_JSON json_t *json = json_loads(text, JSON_ALLOW_NUL, NULL);
    term value = rego_parse_json(&arena, text, strlen(text), REGO_MAX_DEPTH, &(size_t){0}),
         items = rego_get(value, "a");
    AUTO_JSON json_t *back = rego_to_json(&arena, value);
    assert_true(json_equal(json, back));
    int64_t number;
    size_t size;
    assert_true(rego_as_integer(rego_item(items, 2), &number) && number == -5);
    assert_false(rego_as_integer(rego_item(items, 3), &number));
    assert_true(rego_chars(rego_item(items, 4), &size) && size == 3);
    assert_true(rego_is_true(rego_item(items, 1)) && !rego_item(items, 5) && !rego_get(items, "a"));
}

TEST(a_failure_in_the_input_reaches_the_evaluation) {
    AUTO(rego_arena_free) struct rego_arena arena = {.memory_limit = 1};
    struct rego_value *input = rego_object(&arena);
    struct error error;
    term result;
    rego_put(&arena, input, "k", rego_text(&arena, "v"));
    assert_true(rego_evaluate(rego_plan_default(), &arena, "absent", input, &result, &error) < 0);
    assert_non_null(strstr(error.text, "cannot make the policy's input"));
    rego_arena_free(&arena);
    assert_int_equal(rego_evaluate(rego_plan_default(), &arena, "absent", NULL, &result, &error), 0);
    assert_null(result);
}

RUN(CASE(hostile_plans_are_refused_or_bounded), CASE(memory_is_bounded), CASE(nesting_and_size_are_bounded),
    CASE(calls_within_blocks_cannot_overrun_the_stack), CASE(cut_and_damaged_plans_do_no_harm),
    CASE(built_ins_survive_awkward_arguments), CASE(values_go_to_and_from_json),
    CASE(a_failure_in_the_input_reaches_the_evaluation))
