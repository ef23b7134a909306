/* All that planning a jail may learn about the host. The planner makes no system call of its own, so its unit
 * tests put a table in the host's place.
 *
 * It is a table of lookups and no snapshot, since which paths matter shows only as links are followed. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/path.h"
#include "host/wildcards.h"
#include "policy/redact_confined.h"

struct inodes {
    struct stat *items;
    size_t count;
};

/* Lookups, since which paths matter shows only as the plan grows. None changes anything. */
struct host_lookups {
    int (*lstat)(const char *path, struct stat *status);
    int (*access)(const char *path, int mode);
    link_reader *read_link;
    /* These two take a canonical path, and fail if a link has appeared in it. */
    int (*list)(const char *directory, struct strings *names);
    /* Appends a file's contents. -EACCES unless its mode has all the bits of `required`. */
    int (*read)(const char *path, mode_t required, struct buffer *text, size_t limit);
    void (*glob)(const char *pattern, struct strings *paths);
    bool (*has_acl)(const char *path);
    /* Each gives a new string, or NULL if there is none. */
    char *(*current_directory)(void);
    char *(*home_of)(uid_t uid);
    char *(*passwd_line)(uid_t uid);
    char *(*group_line)(gid_t gid);
    int (*expand)(const char *pattern, struct matches *matches);           /* as wildcards_expand() */
    int (*redact)(redactor *redact, const char *text, struct buffer *out); /* as redact_confined() */
    int (*find_named)(const char *text, const char *spelled,
                      struct named_paths *named); /* as named_paths_confined() */
    /* As `list`, but leaves out a name that is known to be no directory, and none of these inodes. */
    int (*list_leads)(const char *directory, const struct inodes *wanted, struct strings *names);
};

struct host_facts {
    const struct host_lookups *ask;
    uid_t uid; /* the supervisor's effective ids */
    gid_t gid;
    struct strings mounts;  /* every mount point */
    struct strings sockets; /* the paths of bound Unix sockets, unless Landlock can refuse them */
    bool has_domain;        /* the machine's name has a dot */
    char *const *environment;
};

/* host_facts_free() is due whatever the result. */
int host_facts_gather(struct host_facts *host, struct error *error);
void host_facts_free(struct host_facts *host);

/* path_resolve(), on that host. `known` is a canonical path, whose names need not be looked up again. After
 * -EACCES, `resolved` is the directory that denies the search. */
int host_resolve(const struct host_facts *host, const char *known, const char *path,
                 struct resolved *resolved);
