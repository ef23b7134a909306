/* Finds the two ends of each rename in a manifest. */
#pragma once

#include "changes/origins.h"

/* Pairs each deleted file with an added one of exactly the same contents, in the same root. */
int renames_find(struct changes *changes);
/* Sets `same_as` for each directory that init saw being renamed, between its first name and its last. */
int renames_find_directories(struct manifest *manifest, const struct file_events *file_events);
/* Sets SOURCE_GONE where a file or directory has ended up whose first name the host has removed meanwhile. */
int renames_find_lost_sources(struct manifest *manifest, const struct roots *roots,
                              const struct file_events *file_events);
