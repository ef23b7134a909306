/* The micro-VM back end. docs/microvm.md describes it. */
#pragma once

#include "backend/backend.h"
#include "base/helper.h"

int microvm_open(struct backend *backend, const struct backend_inputs *inputs, struct error *error);
/* Builds the jail, and is its pid 1. */
helper_function microvm_main;
