/* Where the state directory is. changes/state.h and the image store keep their files there. */
#pragma once

#include "policy/places.h"

/* Opens it, and makes it if need be. -EPERM if another user could write it. */
int state_directory_open(const struct places *places, struct error *error);
