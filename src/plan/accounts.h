/* Mends what a user namespace breaks in /etc: a directory service cannot be reached from the sandbox, and
 * root's files seem to belong to nobody. */
#pragma once

#include "plan/view.h"

int accounts_show(struct view *view, const struct view_inputs *inputs);
