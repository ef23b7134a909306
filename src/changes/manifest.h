/* What a transaction did to its roots: a tree of entries, each with what was at a name before and what is
 * there after. The gate judges it, and a commit applies exactly it. docs/formats.md describes its encoding.
 */
#pragma once

#include "base/clock.h"
#include "base/cursor.h"
#include "base/reader.h"
#include "policy/secret_files.h"

#define MANIFEST_MAX 4000000
#define NO_ENTRY UINT32_MAX

/* One version of a file. A mode of 0 means that there is none. */
struct version {
    uint32_t mode, uid, gid, links;
    uint64_t size, inode;
    struct timespec modified;
    int64_t changed, accessed; /* as status_time() gives them */
    char *target;              /* of a link */
    /* For a renamed directory, and in a plan for all that moves along with one: the entry whose other version
     * is this very file. Else 0, which is a root's index. */
    uint32_t same_as;
    uint64_t blocks; /* of 512 bytes; not stored */
};

enum {
    SAME_CONTENT = 1,
    WAS_THERE = 2,   /* the run found something at this name, whether or not the host still has it */
    REPLACED = 4,    /* a directory that the run removed and made again */
    LANDED = 8,      /* nothing is left to apply, as after a commit of some paths */
    EXPENDABLE = 16, /* in a plan: what the host has there may go, whatever has become of it */
    APPENDED = 32,   /* the run opened it with O_APPEND, or may have added lines unseen */
    EXCHANGED = 64,  /* the host now has another file here than the one that the run started from */
    PARTED = 128,    /* the run wrote through a hard link, and the overlay kept that from the other names */
    DROPPED = 256,   /* in an undo record: the old version was deleted to make room */
    CACHE = 512,     /* in a plan: is_disposable() says so of it, or of a directory above */
    SOURCE_GONE = 1024, /* the run renamed it from a name that the host has removed since */
    PARTIAL = 2048,     /* a root of which only the entries are in the transaction. It may hold other roots */
    GROWN = 4096,       /* the host has just what a sync put there, and the run's version is longer */
    /* changes/restore.h sets these. */
    HAS_TEXTS = 8192,        /* `texts` is set */
    HAS_PLACEHOLDER = 16384, /* the run copied a secret's placeholder here, and it stays one */
    UNRESTORED = 32768,      /* landing it would leave a placeholder for a secret */
    HAS_BASE = 65536,        /* changes/found.h has given `texts` a base */
    MERGED = 131072,         /* only in a commit: `before` is the host's now, and `texts` has what lands */
    AS_WRITTEN = 262144, /* in a plan: the run or tool wrote the new version, and no secret was put back */
    INEXACT = 524288,    /* not stored: with its secrets hidden, its patch would not give the real file */
    GIVEN = 1048576,     /* not stored: `before` is what a batch's job was given, and `texts` shows it */
};

#define NO_OFFSET UINT64_MAX

/* What an entry is to the git repository that it lies in. */
enum git_part {
    GIT_NONE,
    GIT_OBJECT,       /* loose objects, packs and LFS files */
    GIT_OBJECT_CACHE, /* lists of objects, which git can do without: commit-graph, multi-pack-index */
    GIT_OTHER,
    GIT_INDEX,
    GIT_LOG,
    GIT_REF,
    GIT_NESTED, /* worktrees/ and modules/, which hold further git directories */
    GIT_LOCK,
};

/* What a commit does with an entry. */
enum action {
    ACTION_SKIP,
    ACTION_ADJUST, /* it stays, and gets its mode and time */
    ACTION_SWAP,   /* one rename takes out what was there, with all below it, and puts in what is to be */
    ACTION_INSIDE, /* it moves with a directory that is swapped */
    ACTION_APPEND, /* it stays, and grows by the bytes in its slot; turned round, it loses them */
};

/* For a file that the run saw with other contents than the host has. One that is empty does not differ. */
struct entry_texts {
    struct buffer shown[2]; /* before and after, without secrets */
    struct buffer restored; /* what lands */
    struct buffer base;     /* for a merge: the mode that the run found as a u32, and the text */
};

struct entry {
    char *name;      /* for a root, its absolute path */
    uint32_t parent; /* NO_ENTRY for a root */
    uint32_t end;    /* the index after all that lies below it */
    uint32_t peer;   /* the other end of a rename, or NO_ENTRY */
    uint8_t root;    /* counted from the workspace, which is 0 */
    uint8_t action;
    uint32_t flags;
    uint8_t stage; /* for ACTION_SWAP: which of the journal's */
    /* These two are not stored: git_classify() sets them. */
    uint8_t git_part;
    uint32_t git_directory; /* the nearest at or above it, or NO_ENTRY */
    uint64_t appended_at;   /* the file's size before the run's first write, or NO_OFFSET */
    union {
        uint64_t index_digest; /* of a git index before the run, or in a plan after it; else 0 */
        uint64_t found_digest; /* of another file as the run found it (changes/found.h); or 0 */
    };
    int64_t since; /* if later than the run's start: when an open sandbox last saw the host here */
    struct version before, after;
    struct entry_texts *texts; /* or NULL, as always in a plan */
};

/* Gives it empty ones if it has none. */
static inline struct entry_texts *entry_texts_of(struct entry *entry) {
    entry->flags |= HAS_TEXTS;
    return entry->texts = entry->texts ?: xcalloc(1, sizeof *entry->texts);
}

/* Whether a plan takes the host's version away, or puts another in its place. */
static inline bool is_swapped(const struct entry *entry) {
    return entry->action == ACTION_SWAP || entry->action == ACTION_INSIDE;
}

struct manifest {
    struct entry *items; /* a directory comes before what it holds, and siblings are sorted */
    size_t count;
    int64_t started; /* a file with this change time or a later one was changed during or after the run */
};

enum change_kind {
    CHANGE_NONE, /* it leads to a change, or only its time differs */
    CHANGE_ADDED,
    CHANGE_MODIFIED,
    CHANGE_DELETED,
    CHANGE_RENAMED,
    CHANGE_MODE,
    CHANGE_TYPE
};
extern const char *const change_kind_names[];

/* Like git, it names a new or deleted directory only if nothing in it is named. */
enum change_kind change_kind(const struct manifest *manifest, size_t index);
size_t manifest_count_changes(const struct manifest *manifest);

struct version version_of(const struct stat *status);
/* Its share of the disk. Of one that was read back from a file, only the apparent size is known. */
uint64_t version_bytes(const struct version *version);
/* The bits that a commit carries over: never setuid, and setgid only on a directory. */
mode_t portable_mode(mode_t mode);

static inline bool same_type(const struct version *a, const struct version *b) {
    return (a->mode & S_IFMT) == (b->mode & S_IFMT);
}

/* Whether it is a directory after the run or, if it is gone, was one before. */
static inline bool entry_is_directory(const struct entry *entry) {
    return S_ISDIR(entry->after.mode ?: entry->before.mode);
}

static inline bool same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Whether a file with this change time may have been changed since the run began. */
bool manifest_started_before(const struct manifest *manifest, int64_t change_time);
/* The same, since the run last saw the host's version of one entry. */
bool entry_seen_before(const struct manifest *manifest, const struct entry *entry, int64_t change_time);

static inline int64_t entry_seen(const struct manifest *manifest, const struct entry *entry) {
    return MAX(manifest->started, entry->since);
}

/* Appends an entry below `parent`, whose `end` the caller sets once it is complete. */
int manifest_add(struct manifest *manifest, uint32_t parent, const char *name);
/* Takes the last entry back. */
void manifest_drop_last(struct manifest *manifest);
/* Leaves an entry, and all below it, out of a plan. */
void manifest_skip(struct manifest *plan, uint32_t index);
void manifest_copy(const struct manifest *from, struct manifest *to);
void manifest_free(struct manifest *manifest);

#define FOR_CHILDREN(child, manifest, index)                                                                 \
    for (uint32_t child = (index) + 1; child < (manifest)->items[index].end;                                 \
         child = (manifest)->items[child].end)
#define FOR_ROOTS(root, manifest)                                                                            \
    for (uint32_t root = 0; root < (manifest)->count; root = (manifest)->items[root].end)

uint32_t manifest_child(const struct manifest *manifest, size_t directory, const char *name);
/* The entry at a canonical path, or NO_ENTRY. `*nearest`, if given, gets the deepest entry on the way there.
 */
uint32_t manifest_find(const struct manifest *manifest, const char *path, uint32_t *nearest);
const char *manifest_root_path(const struct manifest *manifest, size_t index);

/* New strings. Below its root ("." for the root itself); absolute; and for people,
 * which is the first in the workspace and the second elsewhere. */
char *manifest_path(const struct manifest *manifest, size_t index);
char *manifest_full_path(const struct manifest *manifest, size_t index);
char *manifest_shown_path(const struct manifest *manifest, size_t index);
/* What its name and its directory's tell. */
enum secret_file manifest_secret_file(const struct manifest *manifest, const struct entry *entry);

/* Moves a cursor, whose tags are entries, into a directory entry. Its top must be that entry's root, or it
 * must be inside an ancestor of it. Returns the directory's descriptor, which stays the cursor's. */
int manifest_seek(const struct manifest *manifest, struct cursor *cursor, uint32_t directory);

void manifest_encode(struct buffer *out, const struct manifest *manifest);
/* Checks the tree's shape and its names, so that no entry can lead out of its root. */
int manifest_decode(struct reader *in, struct manifest *manifest);
