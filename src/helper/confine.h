/* The ways in which a helper is confined: few capabilities or none, a Landlock ruleset, and a seccomp
 * allow-list. */
#pragma once

#include "base/error.h"
#include "base/socket.h"

enum helper_confinement {
    /* It computes, and uses the descriptors that it was handed. It can open no file, make no socket, start
     * no process and send no signal. Landlock does not govern stat() and readlink(), so those work. */
    CONFINE_COMPUTE,
    /* The same, and it can list the directories below those that it was handed. */
    CONFINE_LIST,
    /* The same, and it can read below the directories that it was handed, whatever the files' modes. */
    CONFINE_READ,
    /* The same, and it can also change what is below those directories. Landlock does not govern
     * chmod(), chown(), utimensat() and setxattr(), so those work on the user's other files too, and under
     * root on every file. */
    CONFINE_WRITE,
    /* The same, but it can change only what is below the first. */
    CONFINE_WRITE_FIRST,
    /* It moves bytes between the sockets that it is sent. It can open, bind and connect nothing. */
    CONFINE_SOCKETS,
    /* The same, with the calls that OpenSSL needs, and without UDP. */
    CONFINE_TLS,
    /* It has the user's rights, and must parse nothing that a sandbox or a workspace has written. */
    UNCONFINED,
};

/* With `obeys_modes`, an ordinary user's helper is stopped by a file's mode as its caller would be. */
int helper_confine(enum helper_confinement confinement, bool obeys_modes, const struct fds *handed,
                   struct error *error);
