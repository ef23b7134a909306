/* The helper that loads and evaluates a user's Rego, with its regular expressions. */
#pragma once

#include "base/helper.h"

/* The input is the plan and the rules, as strings, and then the value to judge. The answer is one byte, which
 * after a check says whether the plan judges changes. Then comes each message: the index of its rule, whether
 * it is a failure, its text, whether it has a path, and that path. Without rules the plan is only checked. */
helper_function user_rego_prepare, user_rego_main;
