/* The role "image-unpack" applies an image's layers to one directory. */
#pragma once

#include "base/helper.h"
#include "base/path.h"

/* Of all of an image's layers together, with the directories that they only imply. */
#define MAX_IMAGE_NAMES 2000000
/* The set-id bits are left out. */
#define IMAGE_MODE_MASK 01777

/* It is handed an empty directory, and the image's. The input is a struct layers. It answers with one byte as
 * it starts on each, and at the end with the tree's size as a u64. */
helper_function image_unpack_main, image_unpack_prepare;

/* For resolving a path within a tree. Its context points to the descriptor of that. */
link_reader read_link_in_root;
