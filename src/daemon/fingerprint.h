/* Tells cheaply that a running sandbox's changes are what they were, by the status of each file in its layers
 * and of what the host has in its place. */
#pragma once

#include "sandbox/sandbox.h"

/* 0 if it cannot tell: there are too many files, one is shut to us, or one is so new that a second write
 * could get the same change time. */
uint64_t fingerprint_take(const struct sandbox *sandbox);
