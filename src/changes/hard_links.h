/* A commit makes a new inode for each changed or moved file, so it must replace all of that file's names
 * together. This brings those that the run left alone into its layer. It searches a root only if a changed
 * file has names that are not among the changes. */
#pragma once

#include "changes/origins.h"
#include "changes/scan.h"

/* Returns a positive number if it changed a layer, which must then be scanned again. `parted` gets the paths
 * of files whose names can no longer be joined without losing a write. */
int hard_links_complete(struct changes *changes, const struct scan_inputs *inputs,
                        const struct file_events *file_events, struct strings *parted);
