#include "backend/microvm/files_nodes.h"

#include <linux/magic.h>
#include <search.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/file_event.h"

#define ROOT_ID 1
#define LOW_BITS 40
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

struct name {
    struct node *parent;
    const char *text; /* follows the structure */
    struct node *node;
    struct name *next, **link; /* among the node's */
};

int roster_add(struct roster *roster, size_t size, size_t limit) {
    if (!roster->free) {
        if (roster->count >= limit)
            return -ENFILE;
        LIST_ADD(roster);
        roster->free = roster->count;
    }
    size_t number = roster->free;
    roster->free = roster->items[number - 1].next_free;
    roster->items[number - 1].thing = xcalloc(1, size);
    return (int)number;
}

void *roster_get(const struct roster *roster, uint64_t number) {
    return number && number <= roster->count ? roster->items[number - 1].thing : NULL;
}

void roster_remove(struct roster *roster, size_t number) {
    roster->items[number - 1] = (struct roster_slot){.next_free = roster->free};
    roster->free = number;
}

static int compare_names(const void *first, const void *second) {
    const struct name *a = first, *b = second;
    return ORDER(a->parent->id, b->parent->id) ?: strcmp(a->text, b->text);
}

static int compare_files(struct file_identity a, struct file_identity b) {
    return ORDER(a.inode, b.inode) ?: ORDER(a.device, b.device) ?: ORDER(a.born, b.born) ?: ORDER(a.kind, b.kind);
}

static int compare_nodes(const void *first, const void *second) {
    const struct node *a = first, *b = second;
    return compare_files(a->file, b->file) ?: ORDER(a->mount.id, b->mount.id);
}

static int look_at(int directory, const char *name, struct statx *status) {
    return sys(statx(directory, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
                     STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, status));
}

static struct file_identity identify(const struct statx *status) {
    return (struct file_identity){makedev(status->stx_dev_major, status->stx_dev_minor), status->stx_ino,
                                  statx_birth(status), status->stx_mode & S_IFMT};
}

static struct name *find_name(const struct nodes *nodes, struct node *parent, const char *text) {
    struct name **found = tfind(&(struct name){parent, text}, &nodes->names, compare_names);
    return found ? *found : NULL;
}

static void attach(struct name *name, struct node *node) {
    name->node = node;
    name->next = node->names;
    name->link = &node->names;
    if (name->next)
        name->next->link = &name->next;
    node->names = name;
}

static struct node *detach(struct name *name) {
    *name->link = name->next;
    if (name->next)
        name->next->link = name->link;
    return name->node;
}

/* The name must be new. */
static int add_name(struct nodes *nodes, struct node *node, struct node *parent, const char *text) {
    if (nodes->name_count >= NODES_MAX)
        return -ENFILE;
    size_t size = strlen(text) + 1;
    struct name *name = xcalloc(1, sizeof *name + size);
    *name = (struct name){parent, memcpy(name + 1, text, size)};
    xcheck(tsearch(name, &nodes->names, compare_names));
    attach(name, node);
    parent->children++;
    nodes->name_count++;
    return 0;
}

static void remove_name(struct nodes *nodes, struct name *name) {
    detach(name);
    tdelete(name, &nodes->names, compare_names);
    name->parent->children--;
    nodes->name_count--;
    free(name);
}

static bool is_needed(const struct node *node) {
    return node->id == ROOT_ID || node->lookups || node->children || node->handles ||
           (node->linked_as && node->names);
}

static void free_node(struct nodes *nodes, struct node *node) {
    if (node->is_indexed)
        tdelete(node, &nodes->by_file, compare_nodes);
    roster_remove(&nodes->by_id, node->id);
    fd_close(&node->fd);
    free(node);
}

/* A directory has one name at most, and may have been the last reason to keep its parent. */
static void prune_upwards(struct nodes *nodes, struct node *directory) {
    while (directory && !is_needed(directory)) {
        struct node *parent = directory->names ? directory->names->parent : NULL;
        if (parent)
            remove_name(nodes, directory->names);
        free_node(nodes, directory);
        directory = parent;
    }
}

void node_forget(struct nodes *nodes, struct node *node, uint64_t lookups) {
    node->lookups -= MIN(lookups, node->lookups);
    if (!node->handles && node->names)
        fd_close(&node->fd);
    if (is_needed(node))
        return;
    for (struct name *name = node->names, *next; name; name = next) {
        struct node *parent = name->parent;
        next = name->next;
        remove_name(nodes, name);
        prune_upwards(nodes, parent);
    }
    free_node(nodes, node);
}

static int find_mount(int directory, const char *name, uint64_t id, struct served_mount *found) {
    struct statfs system;
    AUTO_CLOSE int fd = open_at(directory, name, O_PATH | O_NOFOLLOW);
    TRY(fd);
    TRY(sys(fstatfs(fd, &system)));
    *found = (struct served_mount){id, system.f_flags & ST_RDONLY, system.f_type == OVERLAYFS_SUPER_MAGIC,
                                   system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC};
    return 0;
}

static int new_node(struct nodes *nodes, const struct node *model, struct node **made) {
    int id = roster_add(&nodes->by_id, sizeof **made, NODES_MAX);
    TRY(id);
    *made = roster_get(&nodes->by_id, id);
    **made = (struct node){.id = id, .mount = model->mount, .file = model->file, .fd = -1};
    return 0;
}

int nodes_open(struct nodes *nodes, int root) {
    struct statx status;
    struct node model, *node;
    TRY(look_at(root, "", &status));
    model.file = identify(&status);
    TRY(find_mount(root, ".", status.stx_mnt_id, &model.mount));
    TRY(new_node(nodes, &model, &node));
    return node->fd = fd_dup(root);
}

/* One component at a time: a path can be too long for one call, and direct mode's filter forbids openat2. */
static int open_name(const struct name *name) {
    const struct name *chain[NODES_MAX_DEPTH];
    size_t depth = 0;
    for (; name && depth < COUNT(chain); name = name->parent->id == ROOT_ID ? NULL : name->parent->names)
        chain[depth++] = name;
    const struct node *top = chain[depth - 1]->parent;
    if (top->id != ROOT_ID)
        return name ? -ENAMETOOLONG : -ESTALE;
    int fd = open_at(top->fd, chain[--depth]->text, O_PATH | O_NOFOLLOW);
    while (depth && fd >= 0) {
        AUTO_CLOSE int directory = fd;
        fd = open_at(directory, chain[--depth]->text, O_PATH | O_NOFOLLOW);
    }
    return fd == -ENOENT || fd == -ENOTDIR ? -ESTALE : fd;
}

/* An overlay gives a file another identity as it copies it up, and a directory whenever it likes. */
static bool goes_by_name(const struct node *node) {
    return S_ISDIR(node->file.kind) || node->mount.is_overlay;
}

static bool may_be(const struct node *node, const struct statx *status) {
    if (node->mount.id != status->stx_mnt_id || node->file.kind != (status->stx_mode & S_IFMT))
        return false;
    return goes_by_name(node) || compare_files(node->file, identify(status)) == 0;
}

int node_open(const struct nodes *nodes, const struct node *node) {
    int result = -ESTALE;
    if (!node || node->mount.is_hollow)
        return node ? -EACCES : -ESTALE;
    if (node->fd >= 0)
        return fd_dup(node->fd);
    for (const struct name *name = node->names; name; name = name->next) {
        struct statx status;
        AUTO_CLOSE int fd = open_name(name);
        if (fd < 0)
            result = fd;
        else if (look_at(fd, "", &status) == 0 && may_be(node, &status))
            return fd_take(&fd);
    }
    return result;
}

uint64_t nodes_number(struct nodes *nodes, uint64_t device, uint64_t inode) {
    uint64_t high = inode >> LOW_BITS, low = inode & ((UINT64_C(1) << LOW_BITS) - 1), index = 0;
    for (; index < nodes->ranges.count; index++)
        if (nodes->ranges.items[index].device == device && nodes->ranges.items[index].high == high)
            return (index + 1) << LOW_BITS | low;
    /* Only a file system that hashes its numbers gets this far, and those are as good as unique. */
    if (index == NODES_MAX_RANGES)
        return inode | UINT64_C(1) << 63;
    *LIST_ADD(&nodes->ranges) = (struct inode_range){device, high};
    return (index + 1) << LOW_BITS | low;
}

static struct timespec to_timespec(struct statx_timestamp time) {
    return (struct timespec){time.tv_sec, time.tv_nsec};
}

static void describe(struct nodes *nodes, const struct node *node, const struct statx *from,
                     struct stat *to) {
    if (node->mount.is_hollow) {
        *to = (struct stat){.st_ino = node->id, .st_mode = node->file.kind | 0555, .st_nlink = 2};
        return;
    }
    *to = (struct stat){
        .st_ino = node->linked_as ?: nodes_number(nodes, identify(from).device, from->stx_ino),
        .st_mode = from->stx_mode,
        .st_nlink = from->stx_nlink,
        .st_uid = from->stx_uid,
        .st_gid = from->stx_gid,
        .st_rdev = makedev(from->stx_rdev_major, from->stx_rdev_minor),
        .st_size = (off_t)from->stx_size,
        .st_blksize = from->stx_blksize,
        .st_blocks = (blkcnt_t)from->stx_blocks,
        .st_atim = to_timespec(from->stx_atime),
        .st_mtim = to_timespec(from->stx_mtime),
        .st_ctim = to_timespec(from->stx_ctime),
    };
}

int node_status(struct nodes *nodes, const struct node *node, int fd, struct stat *status) {
    struct statx seen;
    TRY(node->mount.is_hollow ? 0 : look_at(fd, "", &seen));
    describe(nodes, node, &seen, status);
    return 0;
}

static bool is_still(const struct node *node, const struct statx *status) {
    struct statx held;
    if (!may_be(node, status))
        return false;
    if (node->linked_as || compare_files(node->file, identify(status)) == 0)
        return true;
    if (node->fd >= 0)
        return look_at(node->fd, "", &held) == 0 && compare_files(identify(&held), identify(status)) == 0;
    /* The guest never reads a link's target twice. */
    return !S_ISLNK(node->file.kind);
}

static void index_node(struct nodes *nodes, struct node *node) {
    struct node **entry = xcheck(tsearch(node, &nodes->by_file, compare_nodes));
    node->is_indexed = *entry == node;
}

/* The names of one file share a node, and so the guest's pages and locks. But in an overlay's lower layer
 * they only seem to be one file: a change through one parts it from the others. */
static int name_anew(struct nodes *nodes, struct node *parent, int directory, const char *text,
                     const struct statx *status, struct node **found) {
    struct node model = {.file = identify(status), .mount = parent->mount}, *node;
    if (status->stx_mnt_id != parent->mount.id)
        TRY(find_mount(directory, text, status->stx_mnt_id, &model.mount));
    if (parent->id == ROOT_ID && (streq(text, "proc") || streq(text, "sys") || streq(text, "dev")))
        model.mount.is_hollow = model.mount.is_read_only = true;
    bool is_shared = status->stx_nlink > 1 && !goes_by_name(&model) && !model.mount.is_hollow;
    struct node **known = is_shared ? tfind(&model, &nodes->by_file, compare_nodes) : NULL;
    if (known)
        node = *known;
    else
        TRY(new_node(nodes, &model, &node));
    int result = add_name(nodes, node, parent, text);
    if (result < 0) {
        node_forget(nodes, node, 0);
        return result;
    }
    if (is_shared)
        index_node(nodes, node);
    *found = node;
    return 0;
}

/* The parent stays, since the caller may be using it. It goes with its own last lookup or child. */
static void drop_name(struct nodes *nodes, struct name *name) {
    if (!name)
        return;
    struct node *node = name->node, *parent = name->parent;
    remove_name(nodes, name);
    parent->children++;
    node_forget(nodes, node, 0);
    parent->children--;
}

int node_look_up(struct nodes *nodes, struct node *parent, int directory, const char *name,
                 struct node **found, struct stat *status) {
    struct statx seen;
    struct name *known = find_name(nodes, parent, name);
    int result = look_at(directory, name, &seen);
    if (result == -ENOENT)
        drop_name(nodes, known);
    TRY(result);
    if (known && is_still(known->node, &seen)) {
        *found = known->node;
        known->node->file = identify(&seen);
    } else {
        drop_name(nodes, known);
        TRY(name_anew(nodes, parent, directory, name, &seen, found));
    }
    (*found)->lookups++;
    describe(nodes, *found, &seen, status);
    return 0;
}

int node_linked(struct nodes *nodes, struct node *node, struct node *parent, const char *name) {
    struct name *stale = find_name(nodes, parent, name);
    if (!stale || stale->node != node) {
        node->children++;
        drop_name(nodes, stale);
        node->children--;
        TRY(add_name(nodes, node, parent, name));
    }
    /* git takes a link whose inode number is not its source's for tampering. */
    if (node->mount.is_overlay)
        node->linked_as = node->linked_as ?: nodes_number(nodes, node->file.device, node->file.inode);
    else
        index_node(nodes, node);
    return 0;
}

int node_hold(const struct nodes *nodes, struct node *parent, int directory, const char *name) {
    const struct name *known = find_name(nodes, parent, name);
    /* The guest opens FIFOs, and enters directories, without a handle. */
    if (!known || known->node->fd >= 0 || S_ISREG(known->node->file.kind))
        return -ENOENT;
    return open_at(directory, name, O_PATH | O_NOFOLLOW);
}

void node_unlinked(struct nodes *nodes, struct node *parent, const char *name, int *last_hold) {
    struct name *known = find_name(nodes, parent, name);
    if (known && known->node->fd < 0)
        known->node->fd = fd_take(last_hold);
    drop_name(nodes, known);
}

void node_renamed(struct nodes *nodes, struct node *from, const char *from_name, struct node *to,
                  const char *to_name, bool exchanged, int *last_hold) {
    struct name *source = find_name(nodes, from, from_name), *target = find_name(nodes, to, to_name);
    if (source && target && source->node == target->node)
        return;
    if (exchanged && source && target) {
        struct node *first = detach(source), *second = detach(target);
        attach(source, second);
        attach(target, first);
        return;
    }
    /* Neither directory may go while names come and go in them. */
    from->children++;
    to->children++;
    if (!exchanged)
        node_unlinked(nodes, to, to_name, last_hold);
    struct name *moved = exchanged && target ? target : find_name(nodes, from, from_name);
    if (moved) {
        struct node *node = moved->node;
        bool backwards = exchanged && target;
        remove_name(nodes, moved);
        if (add_name(nodes, node, backwards ? from : to, backwards ? from_name : to_name) < 0)
            node_forget(nodes, node, 0);
    }
    from->children--;
    to->children--;
}
