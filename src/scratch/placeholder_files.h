/* Files of a root that a command sees with other contents, and may edit like any other: settings with
 * placeholders for their secrets, and a git index that has git pass over masked files. A bind mount could not
 * be replaced by rename, so they are put into a root's copy, or into a layer between an overlay's two.
 * changes/restore.h takes the differences out again.
 *
 * In the upper layer they would make every run a change. The real values go into the manifest and never
 * into a layer, which a sandbox that goes on could read. */
#pragma once

#include "policy/secret_files.h"
#include "scratch/roots.h"

/* In the scratch directory, if there is any placeholder file: the whole list. */
#define PLACEHOLDER_FILES_RECORD "stand-ins"
/* A directory there, with the record of the sandbox whose files this one has taken over. */
#define PLACEHOLDER_FILES_PASSED "passed"

struct hidden_value {
    char *value, *placeholder;
    uint64_t scope; /* as in struct secret_span */
    bool is_placed; /* not recorded: changes/restore.c has found it a place */
};

struct placeholder_file {
    char *path;            /* canonical */
    enum secret_file kind; /* SECRET_FILE_NONE for an index, and for a file that is unmasked */
    struct buffer real, shown;
    struct {
        struct hidden_value *items;
        size_t count;
    } values;
    char *index, *name; /* if it has values and is in a work tree: the index there, and its name in that */
    bool is_tracked;
    int64_t changed;        /* the host's change time of it */
    struct strings links;   /* those in the roots through which the search got to it */
    bool is_listed;         /* the search found it under its own name too */
    struct strings skipped; /* of an index: the entries that were given the skip-worktree bit */
    bool is_closed;         /* it cannot be searched for secrets, so it is masked; it may be a directory */
    bool is_layered;        /* it is put into the layer even without secrets, since the host may add one */
};

/* It also lists the files of settings that have nothing to hide. */
struct placeholder_files {
    struct placeholder_file *items;
    size_t count;
    struct strings watched;  /* the paths whose change outdates the list */
    struct strings unlisted; /* the directories that should have been listed whole, and are unreadable */
    uint64_t stamp;          /* a hash of their status */
};

static inline bool placeholder_file_differs(const struct placeholder_file *file) {
    return file->values.count || file->skipped.count;
}

static inline bool placeholder_file_is_written(const struct placeholder_file *file) {
    return placeholder_file_differs(file) || file->is_layered;
}

static inline struct short_text placeholder_files_layer_name(size_t root) {
    return short_format("shown%zu", root);
}

struct placeholder_file *placeholder_files_find(const struct placeholder_files *files, const char *path);
/* Whether a root has any that differs from the host's file. */
bool placeholder_files_are_in(const struct placeholder_files *files, const struct root *root);
/* To be called before the path is read. */
void placeholder_files_watch(struct placeholder_files *files, const char *path);
bool placeholder_files_are_stale(const struct placeholder_files *files);
/* Writes those of a root into the directory `name` of the scratch. One that is there already is overwritten
 * in place, so that the host's file never shows through. */
int placeholder_files_write(const struct placeholder_files *files, const struct root *root, const char *name,
                            const struct sandbox_group *group);
/* The same for one file. With S_IFLNK it is a link to `contents`, and with S_IFCHR a whiteout. */
int placeholder_files_write_one(const char *path, mode_t type, const struct buffer *contents,
                                const struct root *root, const char *name, const struct sandbox_group *group);
/* These two are for what the search of a file yields: its values, and the text without them. */
void placeholder_file_code_hidden(struct codec *codec, struct placeholder_file *file);
void placeholder_file_forget_hidden(struct placeholder_file *file);
int placeholder_files_save(struct placeholder_files *files, int scratch);
/* Gives the record of one scratch directory to another, in PLACEHOLDER_FILES_PASSED. */
int placeholder_files_pass_on(int from, int to);
/* Without a record, the list stays empty. */
int placeholder_files_load(struct placeholder_files *files, int scratch);
void placeholder_files_drop(struct placeholder_files *files, struct placeholder_file *file);
void placeholder_files_free(struct placeholder_files *files);
