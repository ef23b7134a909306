#include <linux/magic.h>
#include <signal.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "base/process.h"
#include "base/tree.h"
#include "sandbox/archive_format.h"
#include "sandbox/freeze.h"

/* Without --disk, a smaller checkpoint is not worth measuring the whole scratch for. */
#define WORTH_MEASURING (16 * MIB)

/* The start of the helper's input. The archive's first bytes follow. Descriptors keep their numbers there. */
struct order {
    int scratch, marker, own;
    struct archive_place to;
    uint64_t batch;
    uint64_t max_usage;     /* of the scratch directory, afterwards */
    uint64_t measures_from; /* that is checked only for this many new bytes, or more */
    size_t roots;
    int64_t copied_at[MAX_ROOTS]; /* of a copied root: the last change time that copying gave; else UNSURE */
    bool links_files;
};

struct saver {
    const struct order *order;
    int own, store;
    uint64_t batch;
    uint64_t bytes, unchanged; /* of the new blobs */
    struct buffer index;       /* as the last save or load left it */
    struct matches matches;
    struct buffer out;
    int file;
    size_t depth;
    bool in_memory;
    int64_t copied_at; /* of the root that the walk is in */
};

static void saver_free(struct saver *saver) {
    buffer_free(&saver->index);
    buffer_free(&saver->out);
    free(saver->matches.items);
    fd_close(&saver->file);
}

static int flush(struct saver *saver) {
    TRY(buffer_status(&saver->out) ?: write_all(saver->file, saver->out.data, saver->out.size));
    buffer_truncate(&saver->out, 0);
    return 0;
}

/* A write through a shared mapping need not move the change time. The kernel refuses a lease while any
 * process has the file open or mapped for writing. */
static bool may_change_unseen(int file) {
    if (fcntl(file, F_SETSIG, SIGURG) < 0 || fcntl(file, F_SETLEASE, F_RDLCK) < 0)
        return true;
    fcntl(file, F_SETLEASE, F_UNLCK);
    return false;
}

static const struct match *find_match(const struct saver *saver, uint64_t inode) {
    size_t count = saver->index.size / sizeof(struct match);
    return count ? bsearch(&inode, saver->index.data, count, sizeof(struct match), by_inode) : NULL;
}

static bool share(const struct saver *saver, struct blob blob) {
    struct store_file file = blob_file(blob);
    if (saver->own == saver->store)
        return faccessat(saver->own, file.name, F_OK, 0) == 0;
    return linkat(saver->own, file.name, saver->store, file.name, 0) == 0 || errno == EEXIST;
}

static bool equals_blob(const struct saver *saver, int file, uint64_t size, struct blob blob) {
    AUTO_CLOSE int stored = open_regular(saver->own, blob_file(blob).name);
    struct stat status;
    return fstat(stored, &status) == 0 && (uint64_t)status.st_size == size &&
           same_contents(stored, file) == 1;
}

static int make_blob(struct saver *saver, int file, const struct statx *status, struct blob blob) {
    AUTO_CLOSE int out = open_beneath(saver->store, blob_file(blob).name, O_WRONLY | O_CREAT | O_EXCL);
    if (out == -EEXIST)
        return 0; /* by another name of the same file */
    TRY(out);
    saver->bytes += status->stx_blocks * 512;
    if (statx_time(status->stx_ctime) <= saver->copied_at)
        saver->unchanged += status->stx_blocks * 512;
    return sys(lseek(file, 0, SEEK_SET)) ?: copy_contents(file, out);
}

static int save_contents(struct saver *saver, int directory, const char *name, const struct statx *status,
                         struct facts *facts) {
    const struct match *known = find_match(saver, facts->inode);
    struct match *match = LIST_ADD(&saver->matches);
    if (!match)
        return -ENOMEM;
    *match = (struct match){facts->inode, facts->changed, known ? known->blob : (struct blob){0}};
    if (saver->order->links_files && facts->links == 1) {
        facts->blob = match->blob = (struct blob){saver->batch, facts->inode};
        if (linkat(directory, name, saver->store, blob_file(facts->blob).name, 0) == 0)
            return 0;
    }
    if (!known || saver->in_memory || known->changed != facts->changed || !share(saver, known->blob)) {
        /* Its access time tells the commit which of the host's files it stems from. */
        AUTO_CLOSE int file = open_beneath(directory, name, O_RDONLY | O_NOATIME | O_NONBLOCK);
        TRY(file);
        if (saver->own == saver->store && may_change_unseen(file))
            match->changed = UNSURE;
        if (!known || !equals_blob(saver, file, status->stx_size, known->blob) || !share(saver, known->blob))
            TRY(make_blob(saver, file, status, match->blob = (struct blob){saver->batch, facts->inode}));
    }
    facts->blob = match->blob;
    return 0;
}

static int save_xattrs(struct buffer *out, int directory, const char *name) {
    char path[sizeof(struct fd_path) + NAME_MAX + 1], names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    snprintf(path, sizeof path, "%s/%s", fd_path(directory).text, name);
    /* The kernel allocates as much as it is offered, and most files have none. */
    int total = llistxattr(path, NULL, 0) ? sys(llistxattr(path, names, sizeof names)) : 0;
    if (total != -EOPNOTSUPP)
        TRY(total);
    for (const char *key = names; key < names + MAX(total, 0); key += strlen(key) + 1) {
        int size = sys(lgetxattr(path, key, value, sizeof value));
        TRY(size);
        buffer_put_string(out, key);
        buffer_put_u32(out, size);
        buffer_add(out, value, size);
    }
    buffer_put_string(out, "");
    return 0;
}

static void enter_layer(struct saver *saver, const char *name) {
    int root = layer_root(name, saver->order->roots);
    saver->copied_at = root < 0 ? UNSURE : saver->order->copied_at[root];
}

static struct facts facts_of(const struct statx *status) {
    return (struct facts){
        .inode = status->stx_ino,
        .device = makedev(status->stx_rdev_major, status->stx_rdev_minor),
        .born = statx_birth(status),
        .changed = statx_time(status->stx_ctime),
        .times = {{status->stx_atime.tv_sec, status->stx_atime.tv_nsec},
                  {status->stx_mtime.tv_sec, status->stx_mtime.tv_nsec}},
        .mode = status->stx_mode,
        .links = status->stx_nlink,
        .uid = status->stx_uid,
        .gid = status->stx_gid,
    };
}

static int visit(void *context, int directory, const char *name) {
    struct saver *saver = context;
    AUTO_FREE char *target = NULL;
    struct statx status;
    if (!saver->depth && (!archive_covers(name) || strstr(name, ".work")))
        return TREE_NEXT;
    if (!saver->depth)
        enter_layer(saver, name);
    TRY(sys(statx(directory, name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &status)));
    struct facts facts = facts_of(&status);
    if (S_ISREG(facts.mode))
        TRY(save_contents(saver, directory, name, &status, &facts));
    if (S_ISLNK(facts.mode))
        TRY(read_link(directory, name, &target));
    /* A link cannot be read without a trace. In a copy, taking that back would make it look changed. */
    if (target && saver->copied_at == UNSURE)
        TRY(sys(utimensat(directory, name, facts.times, AT_SYMLINK_NOFOLLOW)));
    buffer_put_string(&saver->out, name);
    buffer_add(&saver->out, &facts, sizeof facts);
    buffer_put_string(&saver->out, target ?: "");
    TRY(save_xattrs(&saver->out, directory, name));
    if (saver->out.size > MIB)
        TRY(flush(saver));
    saver->depth += S_ISDIR(facts.mode);
    return S_ISDIR(facts.mode) ? TREE_DESCEND : TREE_NEXT;
}

static int leave(void *context, int directory, const char *name) {
    struct saver *saver = context;
    saver->depth--;
    buffer_put_string(&saver->out, "");
    return 0;
}

static void save_provenance(struct buffer *out, const struct sandbox *sandbox) {
    buffer_put_u64(out, sandbox->started);
    buffer_put_string(out, sandbox->violation);
    FOR_EACH(root, &sandbox->roots) {
        buffer_put_u8(out, root->mode == WORKSPACE_COPY);
        buffer_put_u64(out, root->snapshot.count);
        FOR_EACH(node, &root->snapshot) {
            buffer_put_string(out, node->name);
            buffer_put_u64(out, node->parent);
            buffer_put_u64(out, node->end);
            buffer_put_u64(out, node->inode);
            buffer_put_u64(out, nanoseconds(node->changed));
            buffer_put_u32(out, node->mode);
            buffer_put_u64(out, node->size);
            buffer_put_u64(out, node->modified);
        }
    }
    buffer_put_u64(out, sandbox->file_events.size);
    buffer_add(out, buffer_text(&sandbox->file_events), sandbox->file_events.size);
}

static int write_archive(const struct order *order, struct reader provenance, uint64_t *bytes,
                         uint64_t *unchanged) {
    static const struct tree_visitor visitor = {.visit = visit, .leave = leave};
    AUTO(saver_free) struct saver saver = {order, order->own, order->to.store, order->batch, .file = -1};
    struct statfs system;
    int64_t now;
    TRY(scratch_stamp(&(struct scratch){.marker = order->marker}, 0, &now));
    TRY(sys(fstatfs(order->scratch, &system)));
    /* There a mapping can be written without any change of time. */
    saver.in_memory = system.f_type == TMPFS_MAGIC;
    if (saver.own >= 0 && read_file(saver.own, INDEX, &saver.index, SIZE_MAX / 2) < 0)
        buffer_free(&saver.index);
    TRY(saver.file =
            open_beneath(saver.store, archive_file(order->to.number).name, O_WRONLY | O_CREAT | O_EXCL));
    buffer_add(&saver.out, provenance.data, provenance.left);
    TRY(tree_walk(order->scratch, &visitor, &saver));
    TRY(flush(&saver));
    /* A linked blob has its file's mode, which may be 000. */
    FOR_EACH(match, &saver.matches)
        if (order->links_files)
            TRY(sys(fchmodat(saver.store, blob_file(match->blob).name, 0600, 0)));
    *bytes = saver.bytes;
    *unchanged = saver.unchanged;
    return saver.own == saver.store ? index_write(saver.own, &saver.matches, now) : 0;
}

int archive_save_main(struct helper_job *job, struct error *error) {
    struct order order;
    uint64_t bytes = 0, unchanged = 0;
    const void *given = read_bytes(&job->input, sizeof order);
    if (!given)
        return refuse(error, "the checkpoint helper's request is too short");
    memcpy(&order, given, sizeof order);
    int result = write_archive(&order, job->input, &bytes, &unchanged);
    if (result == -EACCES && override_own_modes()) {
        archive_unsave(order.to, order.batch);
        result = write_archive(&order, job->input, &bytes, &unchanged);
    }
    CHECK(result, error, "cannot save the sandbox's files");
    /* Otherwise the watchdog would roll back to a checkpoint that breaks the limit, again and again. */
    if (order.own == order.to.store && bytes >= order.measures_from) {
        override_own_modes();
        if (scratch_usage(order.scratch) > order.max_usage + unchanged)
            return fail(error, -EDQUOT, "cannot save the sandbox's files");
    }
    buffer_put_u64(&job->answer, unchanged);
    return 0;
}

int archive_save(struct sandbox *sandbox, int own, struct archive_place to, uint64_t batch,
                 uint64_t *unchanged, struct error *error) {
    const struct scratch *scratch = &sandbox->in.group->scratch;
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    struct helper helper;
    struct order order = {.scratch = scratch->fd,
                          .marker = scratch->marker,
                          .own = own,
                          .to = to,
                          .batch = batch,
                          .max_usage = sandbox->limits.disk + sandbox->free_bytes,
                          .measures_from = sandbox->in.policy->limits.disk ? 0 : WORTH_MEASURING,
                          .roots = sandbox->roots.count,
                          .links_files = sandbox->fault};
    for (size_t i = 0; i < order.roots; i++) {
        order.copied_at[i] = UNSURE;
        FOR_EACH(node, &sandbox->roots.items[i].snapshot)
            order.copied_at[i] = MAX(order.copied_at[i], nanoseconds(node->changed));
    }
    buffer_add(&input, &order, sizeof order);
    save_provenance(&input, sandbox);
    int fds[] = {scratch->fd, scratch->marker, own, to.store};
    TRY(helper_start(&helper, &(struct helper_request){"checkpoint", &input, fds, COUNT(fds)}, error));
    while (!sandbox_await(sandbox, helper.socket))
        continue;
    TRY(helper_finish(&helper, receive_into_buffer, &answer, error));
    struct reader in = reader_of(answer.data, answer.size);
    *unchanged = read_u64(&in);
    return 0;
}
