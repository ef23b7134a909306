/* Policies as `opa build -t plan` compiles them, and their evaluation. Plans and inputs may be hostile: see
 * rego/value.h for the bounds.
 *
 * There is no file for `opa build --capabilities`. Loading refuses, by name and line, each call of a built-in
 * that is missing here, and all else that opa compiles comes down to the statements that are supported. */
#pragma once

#include "rego/value.h"

#define REGO_MAX_PLAN_SIZE (32 * MIB)

struct rego_plan;

/* Loads the plan.json of a bundle. The plan does not refer to `json` afterwards. */
int rego_plan_parse(const char *json, size_t size, const struct rego_plan **plan, struct error *error);
/* policy/default.plan.json, as it was when specjail was built. */
const struct rego_plan *rego_plan_default(void);
/* Whether a rule gives the document at that path below `data`. One with a shorter path counts, since
 * `changes := {"deny": …}` gives `changes.deny` too. */
bool rego_plan_defines(const struct rego_plan *plan, const char *const *path, size_t length);
/* For a plan from rego_plan_parse(), or NULL. */
void rego_plan_free(const struct rego_plan *plan);

/* Evaluates an entry point such as "specjail/command/deny". One that the plan lacks, or that is undefined,
 * gives 0 and NULL. The result lives as long as both the arena and the plan. The input keeps its value and
 * the arena stays usable, even after a failure, so one input can serve many plans. */
int rego_evaluate(const struct rego_plan *plan, struct rego_arena *arena, const char *entrypoint,
                  const struct rego_value *input, const struct rego_value **result, struct error *error);

/* Loads PCRE2 and the locale C.UTF-8 for a process that will not be able to open them. If one is missing,
 * only an evaluation that needs it fails. */
void rego_load_libraries(void);
