#include "gate/answers.h"

#include <stdio.h>

struct consultation {
    struct rego_arena *arena;
    const char *source;
    const struct gate_question *question;
};

/* Whatever is neither a string nor {"msg": …} is shown as JSON: it is still a denial. */
static int take_message(const struct consultation *consultation, const struct rego_value *value) {
    struct gate_answer answer = {consultation->source,
                                 rego_chars(value, NULL) ?: rego_chars(rego_get(value, "msg"), NULL)};
    if (answer.message) {
        answer.path = rego_chars(rego_get(value, "path"), NULL);
        return consultation->question->take(consultation->question->context, &answer);
    }
    AUTO_JSON json_t *json = rego_to_json(consultation->arena, value);
    AUTO_FREE char *text = json ? json_dumps(json, JSON_ENCODE_ANY) : NULL;
    answer.message = rego_is_true(value) || !text ? "a rule says so" : text;
    return consultation->question->take(consultation->question->context, &answer);
}

static int take_all(const struct consultation *consultation, const struct rego_value *result) {
    enum rego_type type = rego_type_of(result);
    if (type == REGO_SET || type == REGO_ARRAY) {
        for (size_t i = 0; i < rego_count(result); i++)
            TRY(take_message(consultation, rego_item(result, i)));
        return 0;
    }
    bool says_nothing = type <= REGO_NULL || (type == REGO_BOOLEAN && !rego_is_true(result)) ||
                        (type == REGO_OBJECT && !rego_count(result));
    return says_nothing ? 0 : take_message(consultation, result);
}

int answers_collect(const struct rego_plan *plan, const char *source, const struct gate_question *question,
                    struct rego_arena *arena, const struct rego_value *input) {
    char entrypoint[64];
    const struct rego_value *result;
    struct error error;
    snprintf(entrypoint, sizeof entrypoint, "%s/%s", source ? GATE_PACKAGE : "specjail", question->rule);
    if (rego_evaluate(plan, arena, entrypoint, input, &result, &error) == 0)
        return take_all(&(struct consultation){arena, source, question}, result);
    error_prefix(&error, GATE_FAILURE);
    return question->take(question->context, &(struct gate_answer){source, error.text, .is_failure = true});
}
