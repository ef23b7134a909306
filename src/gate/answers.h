/* Within the gate: what one plan says to one rule. */
#pragma once

#include "gate/gate.h"

#define GATE_FAILURE "the policy cannot be evaluated"

/* Evaluates `question->rule`, and gives its `take` each message. `source` is NULL for the built-in policy. */
int answers_collect(const struct rego_plan *plan, const char *source, const struct gate_question *question,
                    struct rego_arena *arena, const struct rego_value *input);
