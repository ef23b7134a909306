/* Puts the new version of every swap into its slot, and on disk. The plan learns what was really made. */
#pragma once

#include "changes/journal.h"
#include "changes/unit.h"

/* For a commit: fresh copies of the run's files, so that nothing but what the manifest says comes across. */
int fill_from_run(struct journal *journal, struct changes *changes, const struct progress *progress);

/* For an undo or redo: the record's slots are the first stage, and are copied to any other. */
int fill_from_record(struct journal *journal);
