/* Going back in a sandbox's files: those of its roots, its home and its /tmp. Processes are never saved.
 * Call all of it outside the loop's callbacks. Whatever builds the jail anew keeps the struct sandbox and its
 * inputs, ends its execs as sandbox_end() does, and forgets its events and its fault. If such a call fails
 * after the processes have ended, the sandbox has a fault, and the call may be repeated. */
#pragma once

#include "sandbox/archive.h"

#define CHECKPOINTS_MAX 1000
#define CHECKPOINTS_MAX_RESCUED 8
#define CHECKPOINT_MAX_NAME 64
/* Stands for the files as they were before any command. */
#define CHECKPOINT_START "start"

/* A zeroed one is empty. */
struct checkpoints {
    struct strings names; /* the oldest first */
    size_t last;          /* counted from 1: the one that was last taken or gone back to; 0 for the start */
    /* Those that faults have left. Each has a store of its own, so that the oldest can go. None is ever the
     * `last`, since its files may be the cause of the next fault. */
    struct strings rescued;
    unsigned faults;
};

/* Freezes the sandbox and saves its files. Without a name it takes the next free number. */
int checkpoints_take(struct checkpoints *checkpoints, struct sandbox *sandbox, const char *name,
                     struct error *error);
/* After a fault and sandbox_end(): saves the files as the newest of `rescued`. If that succeeds, the jail
 * must be built anew before anything else reads them. */
int checkpoints_rescue(struct checkpoints *checkpoints, struct sandbox *sandbox, struct error *error);
/* Ends every process, goes back to that checkpoint, or with NULL to the last, and builds the jail anew. */
int checkpoints_restore(struct checkpoints *checkpoints, struct sandbox *sandbox, const char *name,
                        struct error *error);
/* After a commit: forgets every checkpoint, and builds the jail anew on the host's present files. The home
 * and /tmp stay as they are. */
int checkpoints_rebase(struct checkpoints *checkpoints, struct sandbox *sandbox, struct error *error);
/* The same, but the home and /tmp go back to the start too. */
int checkpoints_start_over(struct checkpoints *checkpoints, struct sandbox *sandbox, struct error *error);
/* In direct mode: builds the jail anew, and leaves all files as they are. */
int checkpoints_remount_direct(struct sandbox *sandbox, struct error *error);
/* After a sync, behind which no rollback can go. */
void checkpoints_forget(struct checkpoints *checkpoints, const struct sandbox *sandbox);
void checkpoints_free(struct checkpoints *checkpoints);

/* The refusals of the calls above, for a caller that would ask first. */
int checkpoints_check_mode(const struct sandbox *sandbox, struct error *error);
int checkpoints_check_name(const struct checkpoints *checkpoints, const char *name, struct error *error);

/* A fork: the parent puts its files in the fork's new scratch directory: those of a checkpoint, or with a
 * NULL `name` the present ones. It says what `free_bytes` should be there. The fork then opens its sandbox on
 * them, as with sandbox_open(), and has them as its first checkpoint. */
int checkpoints_copy_to_fork(const struct checkpoints *checkpoints, struct sandbox *sandbox, const char *name,
                             const struct scratch *fork, uint64_t *free_bytes, struct error *error);
int checkpoints_open_fork(struct checkpoints *checkpoints, struct sandbox *sandbox,
                          const struct sandbox_inputs *inputs, struct error *error);
/* One sandbox saves its files in the scratch directory of another with the same policy and identity. That one
 * then builds its jail anew on them, and keeps its checkpoints. */
int checkpoints_hand_over(struct sandbox *sandbox, int scratch, struct error *error);
int checkpoints_adopt(struct sandbox *sandbox, struct error *error);

/* The layers of a checkpoint's roots, in a scratch directory of their own, to be looked at. */
struct loaded_checkpoint {
    struct sandbox_group group;
    struct provenance provenance;
};
int checkpoints_load(const struct checkpoints *checkpoints, struct sandbox *sandbox, const char *name,
                     struct loaded_checkpoint *loaded, struct error *error);
void loaded_checkpoint_free(struct loaded_checkpoint *loaded);

static inline const char *checkpoints_last(const struct checkpoints *checkpoints) {
    return checkpoints->last ? checkpoints->names.items[checkpoints->last - 1] : CHECKPOINT_START;
}
