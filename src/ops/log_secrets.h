/* Decides what a patch from the history shows of a project's secrets. A history stores the real contents,
 * among them versions that no run has seen: those that --force, --merge or an undo took from the host. */
#pragma once

#include "changes/timeline_compose.h"

/* Gives a composition's files of settings the placeholders that a run would see, except in the lines that the
 * chosen entries wrote themselves. With `is_for_git`, each file whose patch would then differ from the real
 * one gets the flag INEXACT. */
int log_hide_secrets(const struct timeline *timeline, const bool *chosen, struct changes *changes,
                     bool is_for_git, struct error *error);
