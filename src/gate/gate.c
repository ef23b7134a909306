#include "gate/gate.h"

#include "base/helper.h"
#include "gate/answers.h"
#include "gate/secrets.h"

#define TIMEOUT (120 * SECOND)

static void source_free(struct gate_source *source) {
    free(source->name);
    buffer_free(&source->plan);
}

/* See gate/user_rego.h. A source gets a helper to itself, so that none can change what another says. */
static int call_helper(const struct gate_source *source, const struct gate_question *questions, size_t count,
                       const struct rego_value *value, struct buffer *answer, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    buffer_put_u32(&input, source->plan.size);
    buffer_add(&input, source->plan.data, source->plan.size);
    buffer_put_u8(&input, count);
    for (size_t i = 0; i < count; i++)
        buffer_put_string(&input, questions[i].rule);
    rego_encode(&input, value);
    TRY(helper_call(&(struct helper_request){"rego", &input, .timeout = TIMEOUT}, answer, error));
    return answer->size ? 0 : refuse(error, "the rego helper gave no answer");
}

int gate_add(struct gate *gate, const char *name, const char *text, size_t size, struct error *error) {
    AUTO(source_free) struct gate_source source = {strdup(name)};
    AUTO(buffer_free) struct buffer answer = {0};
    buffer_add(&source.plan, text, size);
    if (!source.name || source.plan.failed)
        return out_of_memory(error);
    TRY(call_helper(&source, NULL, 0, NULL, &answer, error));
    struct gate_source *slot = LIST_ADD(gate);
    if (!slot)
        return out_of_memory(error);
    source.judges_changes = *answer.data;
    *slot = source;
    source = (struct gate_source){0};
    return 0;
}

void gate_free(struct gate *gate) {
    FOR_EACH(source, gate)
        source_free(source);
    free(gate->items);
    *gate = (struct gate){0};
}

/* Whatever goes wrong with the helper is a denial. */
static int consult_source(const struct gate_source *source, const struct gate_question *questions,
                          size_t count, const struct rego_value *input) {
    AUTO(buffer_free) struct buffer answers = {0};
    struct error error;
    int result = call_helper(source, questions, count, input, &answers, &error);
    struct reader in = reader_of(answers.data, answers.size);
    for (read_u8(&in); result == 0 && in.left;) {
        uint8_t index = read_u8(&in);
        bool is_failure = read_u8(&in);
        AUTO_FREE char *message = read_string(&in);
        AUTO_FREE char *path = read_u8(&in) ? read_string(&in) : NULL;
        if (in.failed || !message || index >= count)
            result = refuse(&error, "the rego helper's answer makes no sense");
        else
            TRY(questions[index].take(questions[index].context,
                                      &(struct gate_answer){source->name, message, path, is_failure}));
    }
    if (result == 0)
        return 0;
    error_prefix(&error, GATE_FAILURE);
    return questions->take(questions->context,
                           &(struct gate_answer){source->name, error.text, .is_failure = true});
}

int gate_consult(const struct gate *gate, const struct gate_question *questions, size_t count,
                 struct rego_arena *arena, const struct rego_value *input) {
    for (size_t i = 0; i < count; i++)
        TRY(answers_collect(rego_plan_default(), NULL, &questions[i], arena, input));
    for (size_t i = 0; gate && i < gate->count; i++)
        TRY(consult_source(&gate->items[i], questions, count, input));
    return 0;
}

char *gate_answer_text(const struct gate_answer *answer) {
    AUTO(buffer_free) struct buffer text = {0};
    /* A rule may well quote the command, and the audit log keeps its message. */
    secrets_hide(&text, answer->message);
    if (answer->source)
        buffer_addf(&text, " (%s)", answer->source);
    return buffer_status(&text) < 0 ? NULL : strdup(buffer_text(&text));
}
