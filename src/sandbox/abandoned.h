/* SIGKILL, with which some clients stop a hooked call, leaves no time to keep a run's work. So a run whose
 * changes are wanted leaves a note in its scratch directory, and a later specjail makes the kept run. */
#pragma once

#include "base/helper.h"
#include "sandbox/run.h"

/* Writes or replaces the note, with all that a scan needs. */
void abandoned_mark(struct run *run);
/* The same after the scan, with the manifest. The files in the layers may then get other modes. */
int abandoned_mark_scanned(struct run *run);
/* For any run whose layers are whole, and cannot be scanned or kept now: they stay, with a note. */
void abandoned_leave(struct run *run);
/* Due before the run is dropped. */
void abandoned_unmark(struct run *run);

/* In the scratch directory of a whole agent, for the role "agent-abandoned". */
#define ABANDONED_AGENT_NOTE "agent-note"

enum abandoned_action {
    ABANDONED_KEEP,
    ABANDONED_KEEP_NEW, /* passes over those that have failed before, which would slow every run */
    ABANDONED_DROP,
};

/* Acts on what killed calls have left for this state directory: on all, or on the one with `id`. Keeping adds
 * a line for each to `notes`. ABANDONED_KEEP also waits for a call that has been asked to end. Returns
 * whether any note may have gone. */
bool abandoned_settle(const struct state *state, const char *id, enum abandoned_action action,
                      struct strings *notes);

/* The role "keep-abandoned". A scan may have to pass over modes, which a supervisor must not do before its
 * jail is built. */
helper_function abandoned_main;
