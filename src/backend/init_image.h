/* The static program (guest/main.c), which the executable carries within itself. */
#pragma once

#include <stddef.h>

/* Empty in a sanitized build, which cannot link statically. */
extern const char init_image[];
extern const size_t init_image_size;
