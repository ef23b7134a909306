/* A workspace's history: one entry for each commit, undo, redo and file tool's edit, in order. It is for
 * reading and rewinding, and no commit depends on it. changes/timeline_record.h adds to it, and
 * changes/timeline_compose.h opens the files. docs/formats.md describes it. */
#pragma once

#include "base/json.h"
#include "changes/state.h"

enum timeline_kind {
    TIMELINE_COMMIT,
    TIMELINE_UNDO,
    TIMELINE_REDO,
    TIMELINE_EDIT,   /* a client's file tool made it */
    TIMELINE_REWIND, /* a commit that reverts other entries */
    TIMELINE_CALL,   /* an agent's call of which nothing landed: it has no files */
};
extern const char *const timeline_kind_names[];

struct timeline_times {
    int64_t *items;
    size_t count;
};

/* No text is NULL in one that was read. One that is written may have NULL for "". */
struct timeline_entry {
    int64_t time; /* nanoseconds since 1970. It is the entry's key, and the TIME in its undo record's name. */
    enum timeline_kind kind;
    /* An undo or redo has the ID of what it reverts. So have all parts of one run's commit. */
    char *id, *conversation, *client, *tool, *command;
    int exit_code;
    uint32_t changes, added, removed; /* the last two are lines, outside git's own files and build output */
    bool continues;                   /* a later sync: to a user it is part of the first entry of its ID */
    bool is_pruned;                   /* only its time, kind, ID and `reverts` are left */
    bool follows_damage;              /* not stored: the record before it cannot be read */
    struct timeline_times reverts;    /* for an undo, redo or rewind: the `time` of each such entry */
    /* "" or a JSON object with the audit log's `outcome`, `disposition`, `events`, `connections` and
     * `pushes`. */
    char *details;
};

struct timeline {
    struct timeline_entry *items; /* oldest first */
    size_t count;
    const struct state *state;
    char *workspace; /* NULL if nothing has been recorded */
    uint64_t key;    /* hash_text() of its path */
};

/* Reads one file, and no entry's changes. A workspace without a history has an empty one. */
int timeline_read(const struct state *state, const char *workspace, struct timeline *timeline,
                  struct error *error);
/* The same for the workspace that has this whole ID. -ENOENT, with a message, if none has. */
int timeline_read_by_id(const struct state *state, const char *id, struct timeline *timeline,
                        struct error *error);
/* The names of all histories, for timeline_read_named(). */
int timeline_list(const struct state *state, struct strings *names);
int timeline_read_named(const struct state *state, const char *name, struct timeline *timeline,
                        struct error *error);
/* A new string, or NULL if that run belongs to none. For a recent run it reads only the end of the log. */
char *timeline_conversation_of(const struct state *state, const char *workspace, const char *id);
void timeline_free(struct timeline *timeline);

/* As the name of a conversation, it means the same as NULL. */
#define TIMELINE_LATEST "latest"

/* These two take a whole name or the start of just one, and set `chosen`, which has a place for each entry.
 * The first chooses all syncs and parts of a run, but not their undos. For the second, NULL stands for the
 * latest conversation. They return the index of the first that they chose, or -ENOENT. */
int timeline_choose_id(const struct timeline *timeline, const char *id, bool *chosen, struct error *error);
int timeline_choose_conversation(const struct timeline *timeline, const char *conversation, bool *chosen,
                                 struct error *error);

/* For the other timeline_*.c. */

/* The first key in the details of a push that was recorded before it passed. */
#define TIMELINE_PENDING "pending"
/* An agent's step has an ID of its own, so this key has the one that its pushes were recorded under. */
#define TIMELINE_SETTLES "settles"
#define TIMELINE_LOG "log"
#define TIMELINE_ENTRIES "entries"
#define TIMELINE_OBJECTS "objects"
#define TIMELINE_MASKS "masks"

/* Opens a history's directory. */
int timeline_directory(const struct state *state, uint64_t key);
/* Makes it if need be, and takes the shared lock that keeps a prune out until it is closed. */
int timeline_open_to_add(const struct state *state, const char *workspace);
/* Appends an entry's record, as the log has it. */
void timeline_encode(struct buffer *out, const char *workspace, const struct timeline_entry *entry);
/* Adds the records in these bytes. A timeline without a `state` gets `continues` as it was written. */
int timeline_decode(const struct buffer *bytes, struct timeline *timeline);
int timeline_append(int directory, const char *workspace, const struct timeline_entry *entry);
