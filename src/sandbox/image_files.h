/* The files that an image needs in order to work in a sandbox. They are a layer between the image and the
 * command's changes, so a command can edit them, and `image save` leaves them out. */
#pragma once

#include "sandbox/sandbox.h"

/* Writes IMAGE_FILES in the scratch directory. */
int image_files_write(const struct sandbox *sandbox, struct error *error);
