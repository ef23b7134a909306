/* The gate: Rego policies that judge a command before it runs, and its changes before they land. The built-in
 * policy and each of the user's sources are evaluated apart, and what they say is united, so that none can
 * switch another off. An error in any of them is a denial. */
#pragma once

#include "base/helper.h"
#include "rego/plan.h"

/* The package under which a user's source gets its entry points. opa refuses one that names no rule. */
#define GATE_PACKAGE "specjail_gate"

enum {
    JUDGES_CHANGES = 1,
    JUDGES_REQUESTS = 2
};

struct gate_source {
    char *name;
    struct buffer plan; /* as opa wrote it; only a confined helper parses it */
    uint8_t judges;
};

/* The user's sources. A zeroed one, or NULL, stands for the built-in policy alone. */
struct gate {
    struct gate_source *items;
    size_t count;
};

/* Loads a plan that has the entry points of GATE_PACKAGE. One that has no rule for the gate is refused. */
int gate_add(struct gate *gate, const char *name, const char *plan, size_t size, struct error *error);
void gate_free(struct gate *gate);

struct gate_answer {
    const char *source; /* NULL for the built-in policy */
    const char *message;
    const char *path; /* that the message is about, or NULL */
    bool is_failure;  /* the source could not be evaluated, and `message` says why */
};

struct gate_question {
    const char *rule; /* such as "command/deny" */
    int (*take)(void *context, const struct gate_answer *answer);
    void *context;
};

/* Gives each question's `take` the messages of its rule, from every source. */
int gate_consult(const struct gate *gate, const struct gate_question *questions, size_t count,
                 struct rego_arena *arena, const struct rego_value *input);
/* A new string: the message, and where it comes from. */
char *gate_answer_text(const struct gate_answer *answer);

/* What one plan says to one question. `source` is NULL for the built-in policy. */
int gate_ask_plan(const struct rego_plan *plan, const char *source, const struct gate_question *question,
                  struct rego_arena *arena, const struct rego_value *input);

/* The helper that loads and evaluates one of the user's sources. Its input is the plan, the rules as strings,
 * and the value to judge, which is left out without rules. Its answer is one byte, the
 * source's `judges`. Then comes each message: the index of its rule, whether it is a failure, its text,
 * whether it has a path, and that path. */
helper_function user_rego_prepare, user_rego_main;
