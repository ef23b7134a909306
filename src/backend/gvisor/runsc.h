/* Finds the host's runsc, and checks its version. */
#pragma once

#include "base/error.h"
#include "policy/places.h"

/* Debian 12's own, 20221219, panics when recvfrom() asks a TCP socket for the sender, and never tells the
 * reader of a pty that the last writer has gone. */
#define RUNSC_OLDEST "20240729"
#define RUNSC_FIX                                                                                            \
    "install runsc " RUNSC_OLDEST                                                                            \
    " or later, or name one in SPECJAIL_RUNSC (Debian 13: apt-get install runsc; "                           \
    "Debian 12, with its backports enabled: apt-get install -t bookworm-backports runsc)"

/* Releases since July 2026 run programs from this directory, which lies beside runsc. */
#define RUNSC_HELPERS "gvisor-bin"

struct runsc {
    char *path;    /* canonical */
    int fd;        /* what runs is this file, whatever becomes of the path */
    char *helpers; /* canonical, or NULL if there are none */
    char version[64];
};

/* It never takes a program from below `untrusted`. runsc_close() is due whatever the result. */
int runsc_open(struct runsc *runsc, const struct places *places, const struct strings *untrusted,
               struct error *error);
void runsc_close(struct runsc *runsc);

/* Opens it again, through a read-only mount of its own: whoever runs it can reach the file by /proc/self/exe.
 * The caller must be free to mount, and still see the host's files. */
int runsc_open_sealed(const struct runsc *runsc);
