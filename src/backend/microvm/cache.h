/* The micro-VM's part of the user's cache. An entry is a directory that is built under a lock, appears by
 * rename, and is not pruned while anyone holds it. */
#pragma once

#include "policy/places.h"

#define CACHE_NAME "microvm-v1"
/* Where an entry is built. Only the holder of the lock may use it. */
#define CACHE_DRAFT "draft"

/* As place_open_cache(). Afterwards only its owner can enter it. */
int cache_open(const struct places *places, const struct strings *roots, struct error *error);
/* Waits for the right to build in `directory`, which lasts until the result is closed. */
int cache_lock(int directory);
/* Opens an entry with a shared lock, and counts that as a use. */
int cache_hold(int directory, const char *name);

/* Opens an empty CACHE_DRAFT. */
int cache_begin(int directory);
/* Adds a file that a sandbox's uid can read. */
int cache_add_file(int draft, const char *name, const void *data, size_t size);
/* Gives the draft its name, in place of any entry that has it. After a failure `result`, it removes the draft
 * and returns that. */
int cache_finish(int directory, const char *name, int result);
/* Of the entries whose names have this prefix, removes those beyond the `keep` that were used last. */
void cache_prune(int directory, const char *prefix, size_t keep);
