/* Who a sandbox's processes are. An ordinary user stays itself. For root they are uid 0 inside, and on the
 * host a uid that belongs to nobody else, so that root's own files stay out of their reach. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

struct identity {
    uid_t uid, host_uid;
    gid_t gid, host_gid;
    unsigned range; /* for root: how many ids from host_uid up are mapped; 0 for an ordinary user */
};

int identity_choose(struct identity *identity, struct error *error);

static inline bool identity_is_shifted(const struct identity *identity) {
    return identity->range != 0;
}

/* For a shifted identity, the parent writes the maps of the builder's user namespace. */
int identity_map(const struct identity *identity, pid_t builder);
/* The builder takes the identity on. It keeps its capabilities in that namespace. */
int identity_assume(const struct identity *identity);

/* Makes a detached mount show the files of `owner` as the sandbox's own. */
int identity_lend(const struct identity *identity, int tree, const struct stat *owner);
/* The same, but keeps one id inside from every file of the mount, and returns that. 0 if it was not lent. */
unsigned identity_lend_to_stranger(const struct identity *identity, int tree, const struct stat *owner);

/* Hands a directory that the supervisor made to the sandbox. */
int identity_give(const struct identity *identity, int fd);
