/* Adds entries to a workspace's history. Nothing here is synced, and only a large commit starts a helper. */
#pragma once

#include "changes/changes.h"
#include "changes/journal.h"
#include "changes/timeline.h"

/* Borrows the conversation, client, tool, command and exit code from what audit_describe() made, or NULL. */
struct timeline_entry timeline_entry_from(const json_t *description);

/* Before a commit's first step: leaves a note in its journal, from which timeline_record_journal() makes the
 * entry, even after a crash. The entry's time and ID are the journal's. */
int timeline_prepare(const struct state *state, const struct journal *journal, struct changes *changes,
                     struct timeline_entry entry);
/* For a journal that has landed, and is about to be closed. */
int timeline_record_journal(const struct state *state, const struct journal *journal);
/* The same for recovery, which tries only once: if recording is what gets a process killed, as for its
 * memory, each later command would die of it too. */
int timeline_record_recovered(const struct state *state, const struct journal *journal);

/* An entry without files, from a record of the audit log. */
int timeline_record_call(const struct state *state, const char *id, const json_t *record);

/* One file that a tool has written, made or removed. */
struct timeline_edit {
    const char *path; /* canonical */
    /* By side. A mode of 0 if there was no file. Contents are a regular file's bytes, or NULL if unknown. */
    struct version versions[2];
    const struct buffer *contents[2];
    bool hides_contents;      /* it may have secrets, although its name does not say so */
    unsigned new_directories; /* how many of those above it the tool has made */
};

/* Records what has already happened on the host. `entry` needs an ID. It gets its kind, time and counts here.
 * A file outside the workspace has the nearest old directory for its root. */
int timeline_record_edit(const struct state *state, const char *workspace, struct timeline_entry entry,
                         const struct timeline_edit *edits, size_t count);
