/* Finds out what this machine can do by trying it, never from a version number. */
#pragma once

#include "base/helper.h"
#include "ops/finding.h"
#include "policy/places.h"

/* With `full`, also sends a canary against each layer. */
int doctor_examine(const struct places *places, bool full, struct findings *findings);

helper_function probe_main;
