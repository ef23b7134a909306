#include "gate/user_rego.h"

#include "gate/answers.h"

static const struct {
    const char *package, *rule;
} known_rules[] = {{"command", "deny"}, {"command", "ask"}, {"command", "sandbox"}, {"changes", "deny"}};

/* A plan lists each rule that it can reach by its path, after one element that stands for `data`. A shorter
 * path counts, since `changes := {"deny": …}` gives the rule too. */
static bool defines(const json_t *plan, const char *package, const char *rule) {
    const char *const wanted[] = {"specjail", package, rule};
    const json_t *functions = json_object_get(json_object_get(plan, "funcs"), "funcs");
    for (size_t index = 0; index < json_array_size(functions); index++) {
        const json_t *path = json_object_get(json_array_get(functions, index), "path");
        size_t same = 0;
        while (same < COUNT(wanted) &&
               streq(json_string_value(json_array_get(path, same + 1)) ?: "", wanted[same]))
            same++;
        if (same == COUNT(wanted) || (same && same + 1 == json_array_size(path)))
            return true;
    }
    return false;
}

int user_rego_prepare(struct helper_job *job, struct error *error) {
    rego_load_libraries();
    return 0;
}

static int check(const char *text, size_t size, struct buffer *answer, struct error *error) {
    AUTO_JSON json_t *plan = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
    bool has_rule = false;
    FOR_TABLE(known, known_rules)
        has_rule |= defines(plan, known->package, known->rule);
    if (!has_rule)
        return refuse(error, "it has no rule that the gate asks for: deny, ask or sandbox in package "
                             "specjail.command, or deny in package specjail.changes");
    buffer_put_u8(answer, defines(plan, "changes", "deny"));
    return 0;
}

struct writer {
    struct buffer *out;
    uint8_t index;
};

static int put_answer(void *context, const struct gate_answer *answer) {
    const struct writer *writer = context;
    buffer_put_u8(writer->out, writer->index);
    buffer_put_u8(writer->out, answer->is_failure);
    buffer_put_string(writer->out, answer->message);
    buffer_put_u8(writer->out, answer->path != NULL);
    if (answer->path)
        buffer_put_string(writer->out, answer->path);
    return 0;
}

static void plan_free(const struct rego_plan **plan) {
    rego_plan_free(*plan);
}

int user_rego_main(struct helper_job *job, struct error *error) {
    AUTO(rego_arena_free) struct rego_arena arena = {0};
    AUTO(strings_free) struct strings rules = {0};
    AUTO(plan_free) const struct rego_plan *plan = NULL;
    struct reader *in = &job->input;
    uint32_t size = read_u32(in);
    const char *text = read_bytes(in, size);
    for (uint8_t count = read_u8(in); count; count--)
        TRY(strings_take(&rules, read_string(in)));
    TRY(text ? rego_plan_parse(text, size, &plan, error) : -EBADMSG);
    if (!rules.count)
        return check(text, size, &job->answer, error);
    const struct rego_value *input = rego_decode(&arena, in);
    buffer_put_u8(&job->answer, 0);
    for (struct writer writer = {&job->answer}; writer.index < rules.count; writer.index++)
        TRY(answers_collect(plan, "", &(struct gate_question){rules.items[writer.index], put_answer, &writer},
                            &arena, input));
    return 0;
}
