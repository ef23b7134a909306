/* The Landlock rules that repeat a view, so that it holds even where a mount is writable. */
#pragma once

#include "plan/view.h"

/* With `in_group`, runs may also connect to each other's sockets in the directories that they share. */
int rules_plan(const struct view *view, bool in_group, struct confinement *confinement);
