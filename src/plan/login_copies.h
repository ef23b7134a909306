/* Shows the copy of a login's file, which has placeholders, where the real one is masked. */
#pragma once

#include "plan/view.h"

/* After the masks. */
int login_copy_plan(struct view *view, const struct view_inputs *inputs, const struct view_supplied *copy,
                    struct error *error);
