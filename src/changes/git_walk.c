/* The helper of changes/git_objects.h. From each id in a file it follows the objects as far as one that is in
 * a pack of the host's. Such a pack has all that its objects refer to. A loose object may have lost that,
 * since `git repack -d` drops what is unreachable from the packs, and leaves the loose ones. */
#define entry libc_entry /* <search.h> has a struct of that name too */
#include <search.h>
#undef entry

#include "base/path.h"
#include "changes/git_index.h"
#include "changes/git_objects.h"
#include "changes/libgit2.h"

/* Of a ref, a reflog or an index. A larger one makes the commit a conflict. */
#define MAX_FILE (256 * MIB)
#define RAW 20
#define HEX 40

struct walk {
    const struct libgit2 *git;
    git_odb *host, *fresh;
    int objects;           /* the host's */
    struct buffer shallow; /* the ids of the commits whose parents are left out on purpose, as text */
    struct buffer pending; /* raw ids */
    void *seen;
};

static int by_id(const void *a, const void *b) {
    return memcmp(a, b, RAW);
}

/* Returns false if the text does not start with an id. One of SHA-256 is cut short, and so is never found. */
static bool add_hex(struct walk *walk, const char *text) {
    git_oid id;
    if (strspn(text, "0123456789abcdef") < HEX || walk->git->oid_fromstrn(&id, text, HEX) < 0)
        return false;
    if (strspn(text, "0") < HEX)
        buffer_add(&walk->pending, id.id, RAW);
    return true;
}

/* A ref, a line of packed-refs and one of a reflog all start with an id, and the last has a second. */
static int add_lines(struct walk *walk, struct buffer *text, enum git_part part) {
    /* A reftable is binary. */
    if (strlen(buffer_text(text)) != text->size)
        return -EBADMSG;
    char *rest = text->data;
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (add_hex(walk, line) && part == GIT_LOG && line[HEX] == ' ')
            add_hex(walk, line + HEX + 1);
    return 0;
}

/* The header of a commit or a tag, which ends at an empty line. libgit2 puts a NUL after the data. */
static void add_header(struct walk *walk, const char *data, bool is_shallow) {
    for (const char *line = data; *line && *line != '\n'; line += *line == '\n') {
        const char *parent = is_shallow ? NULL : after_prefix(line, "parent ");
        add_hex(walk, after_prefix(line, "tree ") ?: parent ?: after_prefix(line, "object ") ?: "");
        line = strchrnul(line, '\n');
    }
}

/* Each entry is "MODE NAME\0" and a raw id. A submodule's commit is in another repository. */
static void add_tree(struct walk *walk, struct reader in) {
    while (in.left && !in.failed) {
        bool is_submodule = after_prefix(in.data, "160000 ");
        read_bytes(&in, strnlen(in.data, in.left) + 1);
        const char *id = read_bytes(&in, RAW);
        if (id && !is_submodule)
            buffer_add(&walk->pending, id, RAW);
    }
}

static int visit(struct walk *walk, const git_oid *id) {
    const struct libgit2 *git = walk->git;
    git_odb_object *object;
    git_object_t type;
    size_t size;
    char hex[HEX + 1];
    git->oid_tostr(hex, sizeof hex, id);
    bool is_loose =
        faccessat(walk->objects, short_format("%.2s/%s", hex, hex + 2).text, F_OK, AT_EACCESS) == 0;
    git_odb *odb = is_loose ? walk->host : walk->fresh;
    if (tfind(id->id, &walk->seen, by_id) || (!is_loose && git->odb_exists(walk->host, id) == 1))
        return 0;
    xcheck(tsearch(memcpy(xcalloc(1, RAW), id->id, RAW), &walk->seen, by_id));
    if (git->odb_read_header(&size, &type, odb, id) < 0)
        return -ENOENT;
    if (type == GIT_OBJECT_BLOB)
        return 0;
    if (git->odb_read(&object, odb, id) < 0)
        return -ENOENT;
    if (type == GIT_OBJECT_TREE)
        add_tree(walk, reader_of(git->odb_object_data(object), git->odb_object_size(object)));
    else
        add_header(walk, git->odb_object_data(object), strstr(buffer_text(&walk->shallow), hex));
    git->odb_object_free(object);
    return 0;
}

static int follow(struct walk *walk, int view, uint32_t index, enum git_part part) {
    AUTO(buffer_free) struct buffer text = {0};
    TRY(read_file(view, slot_name(index, "").text, &text, MAX_FILE));
    if (part == GIT_INDEX)
        git_index_objects(text.data, text.size, &walk->pending);
    else
        TRY(add_lines(walk, &text, part));
    while (walk->pending.size) {
        git_oid id = {0};
        memcpy(id.id, walk->pending.data + walk->pending.size - RAW, RAW);
        buffer_truncate(&walk->pending, walk->pending.size - RAW);
        TRY(visit(walk, &id));
    }
    return buffer_status(&walk->pending);
}

int git_objects_main(struct helper_job *job, struct error *error) {
    struct walk walk = {0};
    int objects = fds_shift(&job->fds), view = fds_shift(&job->fds);
    uint32_t broken = NO_ENTRY;
    walk.objects = objects;
    read_file(view, "shallow", &walk.shallow, MAX_FILE);
    AUTO_FREE char *fresh = path_join(fd_path(view).text, "objects");
    TRY(libgit2_start(&walk.git, error));
    if (walk.git->odb_open(&walk.host, fd_path(objects).text) < 0 ||
        walk.git->odb_open(&walk.fresh, fresh) < 0)
        return refuse(error, "libgit2 cannot open the objects");
    while (job->input.left && !job->input.failed && broken == NO_ENTRY) {
        uint32_t index = read_u32(&job->input);
        if (follow(&walk, view, index, read_u8(&job->input)) < 0)
            broken = index;
    }
    buffer_put_u32(&job->answer, broken);
    return 0;
}
