#include "gate/gate.h"

static bool defines(const struct rego_plan *plan, const char *package, const char *rule) {
    return rego_plan_defines(plan, (const char *[]){"specjail", package, rule}, 3);
}

int user_rego_prepare(struct helper_job *job, struct error *error) {
    rego_load_libraries();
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
    read_strings(in, &rules);
    TRY(in->failed ? -EBADMSG : rego_plan_parse(text, size, &plan, error));
    uint8_t judges = (defines(plan, "changes", "deny") ? JUDGES_CHANGES : 0) |
                     (defines(plan, "request", "deny") ? JUDGES_REQUESTS : 0);
    if (!defines(plan, "command", "deny") && !defines(plan, "command", "ask") &&
        !defines(plan, "command", "sandbox") && !judges)
        return refuse(error, "it has no rule that the gate asks for: deny, ask or sandbox in package "
                             "specjail.command, or deny in package specjail.changes or specjail.request");
    buffer_put_u8(&job->answer, judges);
    const struct rego_value *input = rules.count ? rego_decode(&arena, in) : NULL;
    for (struct writer writer = {&job->answer}; writer.index < rules.count; writer.index++)
        TRY(gate_ask_plan(plan, "", &(struct gate_question){rules.items[writer.index], put_answer, &writer},
                          &arena, input));
    return 0;
}
