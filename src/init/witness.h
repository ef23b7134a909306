/* An overlay keeps no record of what a name held before the run replaced it, of how long a file was before
 * the run appended to it, or of the hard links that it parts as it copies a file up. A commit needs all
 * three, so init looks before each such call, and tells the supervisor: a sighting (base/sighting.h). */
#pragma once

#include <linux/seccomp.h>

#include "base/sighting.h"
#include "init/caller.h"
#include "proto/link.h"

#define WITNESS_PINS 128
#define WITNESS_APPENDS 256

struct witness {
    struct link *link; /* or NULL: then each sighting is a packet on `socket` */
    int socket;
    const char *foreign_root; /* where the callers' mount namespace has our root; NULL if it is ours */
    int64_t since;            /* no command had started */
    /* A copy is known by its inode number and birth time. Each is held open until the clock has moved on, so
     * that no later file can get both. */
    struct pin {
        int fd;
        int64_t born;
    } pins[WITNESS_PINS];
    size_t pinned; /* ever since they were last all released */
    struct watch release;
    uint64_t appended[WITNESS_APPENDS]; /* hashes of paths, so that a loop of appends is told once */
    bool has_missed;
    bool saw_own_rules; /* some process has added Landlock rules, which do not bind init */
};

int witness_start(struct witness *witness, struct loop *loop, struct link *link);
/* For a process that makes a guest's calls on the overlay, and has no link. */
int witness_start_apart(struct witness *witness, struct loop *loop, int socket);

/* Each comes before the kernel runs the call. What init cannot find goes untold. */
void witness_file(struct witness *witness, int file, bool sets_times);
void witness_move(struct witness *witness, int directory, const char *name);
/* For a SIGHTING_REMOVAL, SIGHTING_DEPARTURE or SIGHTING_ARRIVAL. */
void witness_name(struct witness *witness, enum sighting_kind kind, int directory, const char *name);
/* `file` is negative if the call will make `name`. */
void witness_append(struct witness *witness, int file, int directory, const char *name);
/* Only this one comes after its call, unless that is left to the kernel. */
void witness_directory(struct witness *witness, struct spot from, struct spot to, bool is_exchange);
/* Says, once, that a call went unseen. */
void witness_miss(struct witness *witness);

/* Opens the caller of a watched call, and says so if that is not allowed. */
struct caller witness_caller(struct witness *witness, const struct seccomp_notif *notice);
void witness_open(struct witness *witness, const struct seccomp_notif *notice);
void witness_unlink(struct witness *witness, const struct seccomp_notif *notice);
void witness_link(struct witness *witness, const struct seccomp_notif *notice);
void witness_times(struct witness *witness, const struct seccomp_notif *notice);
