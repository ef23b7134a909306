/* Files that are in memory and have no name. Each function that makes one returns its descriptor. */
#pragma once

#include "base/buffer.h"

int memory_file(const char *name, const struct buffer *bytes);
/* From its start, although all who were sent it share one offset. */
int memory_file_read(int file, struct buffer *bytes, size_t limit);
/* One that can be executed, and that nobody can change. */
int memory_program(const char *name, const char *data, size_t size);
