/* The role "image-user" looks the user of an image's configuration up in its /etc/passwd and /etc/group. */
#pragma once

#include "base/helper.h"

/* It is handed the tree. The input is a string: empty, USER or USER:GROUP, where each is a name or a number.
 * The answer is the uid and the gid, each a u32, and the home as a string. */
helper_function image_user_main;
