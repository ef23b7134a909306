/* Compiles a user's Rego with the real opa, which runs in a jail of its own, and keeps the plan in the cache.
 */
#pragma once

#include "gate/gate.h"
#include "policy/places.h"

#define OPA_FIX "get it from https://www.openpolicyagent.org/docs, or with 'conda install -c conda-forge opa'"

/* Adds one source to the gate. `name` is for messages. An opa in one of `roots` is not used: the command
 * could have put it there. */
int opa_load(const struct places *places, const struct strings *roots, const char *name,
             const struct buffer *source, struct gate *gate, struct error *error);

/* Compiles a small policy and loads its plan, without the cache. */
int opa_try(const struct places *places, const struct strings *roots, struct error *error);
