/* The record of one commit or undo, from which it can be taken back or finished after a crash. Its file's
 * name is its phase, and each step to the next phase is one rename. docs/formats.md describes it. */
#pragma once

#include "changes/manifest.h"
#include "changes/state.h"

enum phase {
    PHASE_STAGING,  /* the roots are as they were, but for stages in them */
    PHASE_APPLYING, /* any of the swaps may have happened */
    PHASE_LANDED,   /* the roots are wholly new; the old files are still in the stages */
    PHASE_SAVED,    /* the old files are in the journal's own slots: it is ready to be an undo record */
    PHASE_SPENT,    /* the old files are not to be kept */
    PHASE_COUNT
};

#define JOURNAL_SLOTS "slots"

/* An undo and a redo each turn a record round, and leave a record themselves. */
enum journal_kind {
    JOURNAL_COMMIT,
    JOURNAL_UNDO,
    JOURNAL_REDO
};
extern const char *const journal_kind_names[];

/* A private directory on the same mount as the names that are swapped with its own. These slots are named by
 * their entries' indexes. A slot holds the new version before its swap, and the old one after. */
struct stage {
    char *path;   /* canonical */
    bool in_root; /* else it is in the state directory */
    int fd;
};

struct journal {
    char *name;   /* of its directory: TIME-WORKSPACE-ID, and -undo or -redo */
    char *source; /* what in the state directory goes once it has landed, or "" */
    enum journal_kind kind;
    bool keeps_nothing; /* not stored: the old files are not wanted for an undo */
    struct {
        struct stage *items;
        size_t count;
    } stages;
    struct manifest plan;
    enum phase phase;
    int directory; /* valid while `name` is set */
};

/* A new string: the name of a journal that starts now. */
char *journal_name(const char *workspace, const char *id, enum journal_kind kind);
/* The parts of such a name. */
int64_t journal_name_time(const char *name);
enum journal_kind journal_name_kind(const char *name);
uint64_t journal_name_workspace(const char *name); /* hash_text() of its path */
bool journal_name_is_for(const char *name, const char *workspace);
struct short_text journal_name_id(const char *name);

/* Opens an existing journal or undo record, and reads it. A directory without a record is in PHASE_STAGING
 * and has no stages. */
int journal_read(int section, const char *name, struct journal *journal);
/* Writes the record for a phase, durably. */
int journal_write(struct journal *journal, enum phase phase);
/* Renames the record, durably. The phase has changed even if only the sync fails. */
int journal_advance(struct journal *journal, enum phase phase);
/* Notes, in the record's modification time, that all swaps are done; and reads that time. Whatever has a
 * later change time was touched by someone else. */
void journal_stamp(const struct journal *journal, int64_t time);
int64_t journal_stamped(const struct journal *journal);
/* Writes a record's plan again, and leaves it its stamp. */
int journal_rewrite(struct journal *journal);
void journal_free(struct journal *journal);

struct short_text slot_name(uint32_t index, const char *suffix);
