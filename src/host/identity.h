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

/* For an image: other numbers inside, and no other id. On the host it stays who it was. */
void identity_rename(struct identity *identity, uid_t uid, gid_t gid);

static inline bool identity_is_shifted(const struct identity *identity) {
    return identity->range != 0;
}

/* As fork(), into a new user namespace and with these CLONE_ flags. `*pid` is 0 in the child. In the parent
 * it is the child's if there is one, even after a failure, which that child does not survive. */
int identity_clone(const struct identity *identity, int flags, pid_t *pid, struct error *error);
/* That child takes the identity on, and gets SIGKILL when its parent ends. It keeps its capabilities. */
int identity_assume(const struct identity *identity, struct error *error);

/* Makes a detached mount show the files of `owner` as the sandbox's own. */
int identity_lend(const struct identity *identity, int tree, const struct stat *owner);
/* The same, but maps no owner to the sandbox's last id, and returns that id. 0 if the mount was not lent. */
unsigned identity_lend_but_one(const struct identity *identity, int tree, const struct stat *owner);

/* Hands a directory that the supervisor made to the sandbox. */
int identity_give(const struct identity *identity, int fd);
