/* `specjail serve`: open sandboxes over JSON-RPC. docs/api.md is its contract. */
#pragma once

#include "base/error.h"
#include "policy/places.h"

#define SERVE_PROTOCOL 1

/* Serves until `in` ends, nobody reads `out`, or `stop` can be read. Then it ends every sandbox. */
int serve_run(int in, int out, int stop, const struct places *places, struct error *error);
