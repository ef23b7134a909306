/* Allow-lists of git's settings. */
#pragma once

#include "policy/gitconfig.h"

/* A run may change it freely, because it does not make git run or load anything. */
bool git_setting_is_harmless(const struct git_setting *setting);
/* A sandbox's copy of the user's configuration keeps it. */
bool git_setting_is_shown(const struct git_setting *setting);
