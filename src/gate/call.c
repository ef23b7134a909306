#include "gate/call.h"

struct listening {
    struct judgement *judgement;
    struct strings *into;
};

static int take_message(void *context, const struct gate_answer *answer) {
    const struct listening *listening = context;
    struct strings *into = answer->is_failure ? &listening->judgement->denials : listening->into;
    AUTO_FREE char *text = gate_answer_text(answer);
    return text && strings_contain(into, text) ? 0 : strings_take(into, TAKE(text));
}

static int take_sandbox(void *context, const struct gate_answer *answer) {
    struct judgement *judgement = context;
    for (enum sandbox_kind kind = 0; sandbox_kind_names[kind]; kind++) {
        if (streq(answer->message, sandbox_kind_names[kind])) {
            judgement->sandbox = MAX(judgement->sandbox, kind);
            return 0;
        }
    }
    AUTO_FREE char *text = gate_answer_text(answer);
    return text ? strings_addf(
                      &judgement->denials, "%s%s",
                      answer->is_failure ? "" : "a rule demands a back end that does not exist: ", text)
                : -ENOMEM;
}

int call_judge(const struct gate *gate, const struct call *call, struct judgement *judgement) {
    AUTO(rego_arena_free) struct rego_arena arena = {0};
    const struct rego_value *input = call_input(&arena, call);
    struct listening denials = {judgement, &judgement->denials},
                     questions = {judgement, &judgement->questions};
    judgement->sandbox = call->policy->sandbox;
    TRY(input ? 0 : -ENOMEM);
    const struct gate_question rules[] = {{"command/deny", take_message, &denials},
                                          {"command/ask", take_message, &questions},
                                          {"command/sandbox", take_sandbox, judgement}};
    return gate_consult(gate, rules, COUNT(rules), &arena, input);
}

void judgement_free(struct judgement *judgement) {
    strings_free(&judgement->denials);
    strings_free(&judgement->questions);
}
