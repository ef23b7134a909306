/* The files of /etc that a sandbox gets copies of. Its resolv.conf and hosts send every lookup to its own
 * DNS. The others mend what a user namespace breaks: a directory service cannot be reached from the sandbox,
 * and root's files seem to belong to nobody. */
#pragma once

#include "plan/view.h"

int etc_plan(struct view *view, const struct view_inputs *inputs);
