/* What a call gives back: its JSON, for a caller who has no parser. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "specjail.h"

/* Holds a reference to `tree`, and changes it. `result` may be NULL. */
int result_give(json_t *tree, specjail_result **result, struct error *error);
