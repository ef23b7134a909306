/* From a policy file's text to a flat list of entries. docs/policy.md describes the format. This is all that
 * the confined `yaml` helper does; policy/source_entries.c takes the list, and does not trust it. */
#pragma once

#include "policy/sources.h"

#define POLICY_VERSION "1"

/* An entry is a u32 for its line, and three strings: its target or "", its key, and its value. The key is a
 * setting's, or one of these. */
#define ENTRY_TARGET "run"    /* defines the target; the value is its shell text, or "" */
#define ENTRY_LOCK "locked"   /* a key or a section */
#define ENTRY_CILIUM "cilium" /* the file is a Cilium policy; no value */
#define ENTRY_RULE "rule"     /* one of that policy's, for network_add_rule() */

/* Checks every value, also of what may never be applied. The files that it names are not read. A file that
 * another has named must be a Cilium policy. */
int policy_file_flatten(const struct policy_file *file, struct buffer *entries, struct error *error);

/* Its input is a u8 each for the file's `source` and `is_named`, its path, and then its bytes. */
helper_function policy_file_main;
