/* The files that the guest knows, by number. A node is found again by its names, from the root down and
 * through no link, so it costs a descriptor only while it is open or has lost its last name. */
#pragma once

#include "base/fd.h"

#define NODES_MAX (1 << 20) /* and as many names */
#define NODES_MAX_DEPTH 4096
#define NODES_MAX_RANGES 4096

/* Things by number, from 1. The guest is given these numbers, and never an address. */
struct roster {
    struct roster_slot {
        void *thing;
        size_t next_free;
    } * items;
    size_t count, free;
};

/* Makes a zeroed thing of that size. Returns its number, or -ENFILE at the limit. */
int roster_add(struct roster *roster, size_t size, size_t limit);
/* NULL for any number that is not in use. */
void *roster_get(const struct roster *roster, uint64_t number);
/* The caller frees the thing. */
void roster_remove(struct roster *roster, size_t number);

struct served_mount {
    uint64_t id;
    bool is_read_only, is_overlay;
    bool is_hollow; /* the kernel's own files: shown as an empty directory */
};

struct file_identity {
    uint64_t device, inode;
    int64_t born;
    mode_t kind;
};

struct node {
    size_t id;
    struct served_mount mount;
    struct file_identity file; /* as last seen; on an overlay it changes as the file is copied up */
    struct name *names;
    int fd; /* or negative */
    uint64_t lookups;
    size_t children, handles;
    uint32_t shared_handle; /* one of those, which the guest reuses; or 0 */
    /* The guest has linked it on an overlay, where only this node can tell that its names are one file. It
     * then keeps this inode number, and lasts as long as it has a name. Else 0. */
    uint64_t linked_as;
    bool is_indexed;
    /* The version of which the guest may hold pages. */
    struct version_seen {
        uint64_t inode, size;
        int64_t changed;
    } cached;
};

struct nodes {
    struct roster by_id;
    void *names, *by_file; /* for tsearch() */
    size_t name_count;
    struct {
        struct inode_range {
            uint64_t device, high;
        } * items;
        size_t count;
    } ranges;
};

/* The root becomes node 1. */
int nodes_open(struct nodes *nodes, int root);

/* Opens a node, perhaps with O_PATH. -ESTALE for NULL and for one that has gone, -EACCES for a hollow one. */
int node_open(const struct nodes *nodes, const struct node *node);
/* Describes the file at `fd` as the guest is to see it. A hollow node needs no `fd`. */
int node_status(struct nodes *nodes, const struct node *node, int fd, struct stat *status);
/* One number for the guest's single device, and below 2^53, which JavaScript needs. */
uint64_t nodes_number(struct nodes *nodes, uint64_t device, uint64_t inode);

/* Finds or makes the node of a name in `parent`, which is open as `directory`, and counts one lookup. */
int node_look_up(struct nodes *nodes, struct node *parent, int directory, const char *name,
                 struct node **found, struct stat *status);
/* Takes lookups back, and frees the node if nothing else needs it. */
void node_forget(struct nodes *nodes, struct node *node, uint64_t lookups);

/* These follow what has been done on the host. */
int node_linked(struct nodes *nodes, struct node *node, struct node *parent, const char *name);
/* `last_hold` comes from node_hold(), before the name went. It is taken over if it is needed. */
void node_unlinked(struct nodes *nodes, struct node *parent, const char *name, int *last_hold);
void node_renamed(struct nodes *nodes, struct node *from, const char *from_name, struct node *to,
                  const char *to_name, bool exchanged, int *last_hold);
/* A descriptor by which a name's node can outlive it, if that needs one. */
int node_hold(const struct nodes *nodes, struct node *parent, int directory, const char *name);
