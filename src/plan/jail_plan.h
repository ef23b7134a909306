/* The plan of a jail: all that jail/jail.h is told. plan/planner.h makes it. It is plain data, and says
 * nothing of why a path is there. */
#pragma once

#include "base/codec.h"
#include "base/confinement.h"
#include "host/identity.h"
#include "policy/network.h"

/* Names in the scratch directory. */
#define IMAGE_LAYER "layer-image"
#define IMAGE_FILES "image-files"

/* The directories that take a sandbox's writes. */
enum store {
    STORE_SCRATCH,
    STORE_LASTING, /* one that outlives the sandbox, if there is one */
    STORE_MEMORY,  /* hidden in the tmpfs of /dev/shm, and so within the memory limit; the jail makes it */
    STORES
};

enum plan_kind {
    /* These show `source`. */
    PLAN_RO_BIND,    /* read-only, with the mounts below it */
    PLAN_RO_OVERLAY, /* read-only through an overlay, behind which sockets and FIFOs lead nowhere */
    PLAN_COW,        /* an overlay whose writes are disposable; read-only if no store can take them */
    PLAN_OVERLAY, /* an overlay whose upper layer is the result; one that is there already is kept as it is */
    PLAN_BIND,    /* writable */
    /* The directory `name` of a store. Unless `text` is NULL, that directory of the scratch takes its writes.
     */
    PLAN_STORED,
    /* These bind the target onto itself, or the jail's own path `text` if that is not empty. A mount point
     * cannot be renamed or removed. */
    PLAN_PIN,
    PLAN_RO_PIN,
    /* A read-only dummy over the target: an empty directory, or a file that holds `text`. */
    PLAN_MASK, /* a file's holds `text`, and has `mode` unless that is 0 */
    /* These are no mounts, and are made in place. */
    PLAN_DIRECTORY,
    PLAN_FILE, /* that holds `text`, and has `mode` unless that is 0 */
    PLAN_LINK, /* to `text` */
};

/* A file or directory of the host. */
struct plan_source {
    char *path; /* canonical, or NULL for none */
    int fd;     /* unless negative, `path` must still lead to this inode */
    int tree;   /* unless negative, a detached mount of it, for an identity that cannot reach `path` */
};

struct plan_mount {
    enum plan_kind kind;
    struct plan_source source;
    char *target; /* canonical */
    char *text;   /* PLAN_OVERLAY: unless NULL, a directory in `store` that lies between the two layers */
    char *name;   /* in `store`: an overlay's upper layer, or what PLAN_STORED shows */
    enum store store;
    enum store second_store; /* PLAN_COW: the one to try next, unless it is the same */
    mode_t mode;             /* PLAN_STORED: of the directory if it has to be made; 0 if it must exist */
    bool is_directory;
    bool optional;       /* if it cannot be mounted, it is left out */
    bool keeps_existing; /* PLAN_FILE and PLAN_LINK: a file that is there already stays, as does the same link
                          */
    bool is_unreadable;  /* PLAN_MASK */
    bool is_shared;      /* PLAN_STORED: other sandboxes are writing in it */
    bool within_outer;   /* PLAN_COW: it is bound from the plan's outer overlay, if that can be mounted */
    int ready;           /* PLAN_COW: unless negative, the finished overlay as a detached mount */
    unsigned unmapped_id; /* set by lend_sources(): an id that owns no file of `source.tree` */
};

struct jail_plan {
    /* The namespaces. This part follows from the policy, so it is sent before the host's files are looked at.
     */
    struct identity identity;
    struct strings cgroups; /* the files to which a process writes "0" to enter them */

    /* Namespaces to enter before the jail's own are made, or negative. */
    int user_namespace, net_namespace;
    /* For a new network namespace: what net/listen_sockets.h listens on, and where it sends the sockets. */
    struct ports dialled, host_ports;
    int listening;
    /* Sockets to the supervisor: a stream for pid 1, and one for a struct jail_report. */
    int link, report;

    /* Their contents. */
    struct plan_source stores[STORE_MEMORY];
    /* Unless it has no path, "/" is an overlay: on this, then IMAGE_FILES of the scratch, then IMAGE_LAYER.
     */
    struct plan_source image;
    struct {
        struct plan_mount *items; /* a directory comes before what it holds */
        size_t count;
    } mounts;
    /* One overlay on a directory above several PLAN_COW sources, since each overlay costs about a millisecond
     * to mount and remove. No command can reach its top. */
    struct {
        char *lower, *name;
        enum store store;
    } outer;
    int sysfs; /* a detached mount for `net_namespace`, or negative */
    uint64_t shm_size;

    struct confinement confinement;
    uint64_t descriptors; /* the soft RLIMIT_NOFILE */
};

static inline bool plan_is_mount(const struct plan_mount *mount) {
    return mount->kind <= PLAN_MASK;
}

/* One with no mount and no descriptor. */
struct jail_plan jail_plan_empty(const struct identity *identity);
void jail_plan_code_namespaces(struct codec *codec, struct jail_plan *plan);
void jail_plan_code_contents(struct codec *codec, struct jail_plan *plan);
void code_ports(struct codec *codec, struct ports *ports);
/* The descriptors are borrowed, and stay open. */
void jail_plan_free(struct jail_plan *plan);
