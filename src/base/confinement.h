/* What a process may do once it has confined itself. Plain data: the jail plans it, the protocol carries it,
 * and jail/confine.h applies it. */
#pragma once

#include "base/list.h"

enum syscall_profile {
    SYSCALLS_DEFAULT,
    SYSCALLS_STRICT,
    SYSCALLS_DEBUG,
    SYSCALLS_LENIENT
};

/* What Landlock grants below a path. */
enum access {
    ACCESS_LIST,
    ACCESS_READ,
    ACCESS_DEVICE,
    ACCESS_WRITE,
    ACCESS_SOCKETS /* connecting to those that another sandbox has made */
};

struct access_rule {
    char *path;
    enum access access;
};

struct confinement {
    enum syscall_profile profile;
    bool aborts_on_probe; /* a call of syscall_is_probe() is a violation too */
    bool watches_files;   /* init sees renames, links, unlinks and appends, for an overlay or a commit */
    bool writes_through;  /* files land on the host at once, so none may become setuid */
    bool is_open;         /* it takes many commands, so init tells which of them writes a file */
    bool follows_host;    /* the supervisor gets the overlays, and has them forget their lookups */
    bool relays_inotify;  /* as in init/inotify.h */
    bool spares_client;   /* its command is an agent, and a violation ends only that tool: see init/tool.h */
    bool acts_as_root;    /* in an image: modes do not bind it, and a change of owner or user seems to work */
    uint64_t max_tasks;   /* RLIMIT_NPROC, or 0 */
    uint64_t max_file_size; /* RLIMIT_FSIZE, or 0 */
    struct {
        struct access_rule *items;
        size_t count;
    } rules;
};

void confinement_allow(struct confinement *confinement, const char *path, enum access access);
/* Whether the rule lets a command write, outside /dev, where no other rule does so already. */
bool confinement_is_top_writable(const struct confinement *confinement, const struct access_rule *rule);
void confinement_free(struct confinement *confinement);
