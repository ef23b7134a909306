/* The second half of a view: credentials, specjail's own directories and the host's sockets are
 * covered by dummies, and configuration files by copies without their secrets. */
#pragma once

#include "plan/view.h"

int masks_apply(struct view *view, const struct view_inputs *inputs, struct error *error);
