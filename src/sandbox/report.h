/* One command of a run as JSON. docs/api.md describes the fields. */
#pragma once

#include "sandbox/run.h"

#define REPORT_VERSION 1

/* NULL without memory. */
json_t *report_make(const struct run *run, const struct result *result);

/* For the report of an exec, which a daemon has made without seeing the output. */
int report_add_output(json_t *report, const struct capture *out, const struct capture *err);

/* The changes, sorted by root and path. It stops when the paths add up to `max_bytes`, and then sets `*cut`.
 */
json_t *report_changes(const struct manifest *manifest, size_t max_bytes, bool *cut);
