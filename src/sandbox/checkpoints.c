#include "sandbox/checkpoints.h"

#include <stdio.h>
#include <sys/random.h>

#include "base/tree.h"
#include "policy/units.h"
#include "sandbox/archive.h"
#include "sandbox/freeze.h"

/* Two stores in the scratch directory: the sandbox's own, and one for what a fork hands over. */
#define STORE "checkpoints"
#define INBOX "inbox"
/* Without --disk, a smaller checkpoint is not worth measuring the whole scratch for. */
#define WORTH_MEASURING (16 * MIB)

int checkpoints_check_mode(const struct sandbox *sandbox, struct error *error) {
    return sandbox_is_direct(sandbox)
               ? refuse(error, "--workspace-mode direct writes through to the host, so "
                               "there is nothing to save or to go back to")
               : 0;
}

/* `free_bytes` grows by what need not count against the disk limit. */
static int write_archive(struct sandbox *sandbox, struct archive_request *request, uint64_t *free_bytes,
                         struct error *error) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    refresh_note_layers(sandbox);
    struct provenance borrowed = {sandbox->started, sandbox->violation, .file_events = sandbox->file_events,
                                  sandbox->baselines};
    FOR_EACH(root, &sandbox->roots)
        borrowed.snapshots[root - sandbox->roots.items] = root->snapshot;
    provenance_encode(&input, &borrowed);
    request->scratch = sandbox->in.group->scratch.fd;
    request->max_usage = sandbox->limits.disk + sandbox->free_bytes;
    request->measures_from = sandbox->in.policy->limits.disk ? 0 : WORTH_MEASURING;
    CHECK(MIN(request->to.store, 0) ?: sys(getrandom(&request->batch, sizeof request->batch, GRND_INSECURE)),
          error, "cannot write in %s", sandbox->in.group->scratch.base_path);
    TRY(archive_call(sandbox, request, &input, &answer, error));
    /* A fault from before the files were read must not have them to go back to. */
    sandbox_poll(sandbox);
    if (!sandbox->fault)
        *free_bytes += read_u64(&(struct reader){answer.data, answer.size});
    return 0;
}

static int save(struct sandbox *sandbox, int own, struct archive_place to, uint64_t *free_bytes,
                struct error *error) {
    struct archive_request request = {ARCHIVE_SAVE, .from.store = own, .to = to};
    TRY(checkpoints_check_mode(sandbox, error));
    if (sandbox->fault)
        return refuse(error, "the sandbox has failed; roll it back first");
    TRY(sandbox_freeze(sandbox, error));
    int result = write_archive(sandbox, &request, free_bytes, error);
    sandbox_thaw(sandbox);
    if (result < 0 || sandbox->fault)
        archive_unsave(&request);
    if (sandbox->fault)
        return refuse(error, "the sandbox was ended while its files were being saved");
    if (result == -EDQUOT)
        return refuse(error, "the checkpoint would exceed the disk limit of %s; raise --disk",
                      format_size(sandbox->limits.disk).text);
    return result;
}

/* Counted from 1; 0 if there is none. */
static size_t find(const struct checkpoints *checkpoints, const char *name) {
    FOR_EACH(known, &checkpoints->names)
        if (streq(*known, name))
            return known - checkpoints->names.items + 1;
    return 0;
}

static int check_new_name(const char *name, struct error *error) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    if (!*name || *name == '-' || name[strspn(name, allowed)] || strlen(name) > CHECKPOINT_MAX_NAME)
        return refuse(error,
                      "a checkpoint's name is 1 to %d letters, digits, '.', '_' and '-', and does not "
                      "start with '-'",
                      CHECKPOINT_MAX_NAME);
    if (streq(name, CHECKPOINT_START))
        return refuse(error, "the name '%s' stands for the files before any command; choose another", name);
    return 0;
}

int checkpoints_take(struct checkpoints *checkpoints, struct sandbox *sandbox, const char *name,
                     struct error *error) {
    struct strings *names = &checkpoints->names;
    char number[24];
    for (size_t next = names->count + 1; !name; next++) {
        snprintf(number, sizeof number, "%zu", next);
        name = find(checkpoints, number) ? NULL : number;
    }
    TRY(check_new_name(name, error));
    if (find(checkpoints, name) || strings_contain(&checkpoints->rescued, name))
        return refuse(error, "there is a checkpoint named '%s' already", name);
    if (names->count == CHECKPOINTS_MAX)
        return refuse(error, "a sandbox has at most %d checkpoints", CHECKPOINTS_MAX);
    AUTO_CLOSE int store = open_or_make_directory(sandbox->in.group->scratch.fd, STORE, 0700);
    TRY(save(sandbox, store, (struct archive_place){store, names->count + 1}, &sandbox->free_bytes, error));
    strings_add(names, name);
    checkpoints->last = names->count;
    return 0;
}

int checkpoints_rescue(struct checkpoints *checkpoints, struct sandbox *sandbox, struct error *error) {
    struct strings *rescued = &checkpoints->rescued;
    char name[24];
    do
        snprintf(name, sizeof name, "fault-%u", ++checkpoints->faults);
    while (find(checkpoints, name));
    AUTO_CLOSE int all = open_or_make_directory(sandbox->in.group->scratch.fd, SCRATCH_RESCUED, 0700);
    AUTO_CLOSE int store = all < 0 ? all : open_or_make_directory(all, name, 0700);
    struct archive_request request = {ARCHIVE_SAVE, .from.store = -1, .to = {store, 1}, .links_files = true};
    int result = write_archive(sandbox, &request, &(uint64_t){0}, error);
    if (result < 0)
        tree_remove(all, name);
    TRY(result);
    strings_add(rescued, name);
    if (rescued->count > CHECKPOINTS_MAX_RESCUED) {
        tree_remove(all, rescued->items[0]);
        free(rescued->items[0]);
        /* With the NULL at its end. */
        memmove(rescued->items, rescued->items + 1, rescued->count-- * sizeof *rescued->items);
    }
    return 0;
}

static int remove_files(int scratch, const char *prefix) {
    AUTO(strings_free) struct strings names = {0};
    TRY(directory_list(scratch, &names));
    FOR_EACH(name, &names)
        if (archive_covers(*name) && (after_prefix(*name, prefix) || strstr(*name, ".work")))
            TRY(tree_remove(scratch, *name));
    return 0;
}

static int resume(struct sandbox *sandbox, struct sandbox_inputs inputs, const char *store, unsigned number,
                  struct error *error) {
    AUTO(provenance_free) struct provenance provenance = {0};
    AUTO(buffer_free) struct buffer roots = {0}, answer = {0};
    AUTO_CLOSE int from = open_beneath(inputs.group->scratch.fd, store, O_RDONLY | O_DIRECTORY);
    struct archive_request request = {ARCHIVE_LOAD,
                                      inputs.group->scratch.fd,
                                      {from, number},
                                      {-1},
                                      .sets_owners = identity_is_shifted(&inputs.group->identity)};
    struct copy_reasons copies = {0};
    buffer_put_strings(&roots, &inputs.layout->roots);
    TRY(archive_call(sandbox, &request, &roots, &answer, error));
    CHECK(provenance_decode(reader_of(answer.data, answer.size), &provenance), error,
          "cannot bring the saved files back");
    for (size_t i = 0; i < inputs.layout->roots.count; i++)
        copies.of[i] = provenance.snapshots[i].count ? "it was a copy when its files were saved" : NULL;
    inputs.resumed = &copies;
    int result = sandbox_open(sandbox, &inputs, error);
    sandbox->in.resumed = NULL;
    sandbox->started = provenance.started;
    snprintf(sandbox->violation, sizeof sandbox->violation, "%s", provenance.violation);
    TRY(result);
    for (size_t i = 0; i < sandbox->roots.count; i++) {
        struct root *root = &sandbox->roots.items[i];
        if (root->mode == WORKSPACE_COPY && !copies.of[i])
            return refuse(error, "cannot put an overlay on %s any more: %s", root->path, root->why_copied);
        root->snapshot = provenance.snapshots[i];
        provenance.snapshots[i] = (struct snapshot){0};
    }
    sandbox->file_events = provenance.file_events;
    provenance.file_events = (struct buffer){0};
    sandbox->baselines = provenance.baselines;
    provenance.baselines = (struct baselines){0};
    return 0;
}

/* Where a jail that is built anew gets its files from. */
struct restart {
    const char *removed; /* the prefix of the names in the scratch that go first */
    const char *store;   /* NULL for none */
    unsigned number;
    bool continues; /* the same transaction, which conflicts with whatever the host has changed since its
                       start */
};

static int rebuild(struct sandbox *sandbox, struct restart restart, struct error *error) {
    struct sandbox_inputs inputs = sandbox->in;
    int scratch = inputs.group->scratch.fd;
    int64_t started = sandbox->started;
    uint64_t free_bytes = sandbox->free_bytes - sandbox->disk_grace;
    AUTO_CLOSE int git_index = fd_take(&sandbox->git_index);
    sandbox_end(sandbox);
    sandbox_close(sandbox);
    int result = remove_files(scratch, restart.removed);
    result = result < 0      ? fail(error, result, "cannot remove the sandbox's files")
             : restart.store ? resume(sandbox, inputs, restart.store, restart.number, error)
                             : sandbox_open(sandbox, &inputs, error);
    if (restart.continues) {
        if (!restart.store)
            sandbox->started = started;
        fd_close(&sandbox->git_index);
        if (sandbox->started == started)
            sandbox->git_index = fd_take(&git_index);
    }
    /* Whatever else the scratch holds is the sandbox's own doing, unless a copy has just been made. */
    if (restart.continues || result < 0)
        sandbox->free_bytes = free_bytes;
    if (result < 0) {
        sandbox->in = inputs;
        sandbox->fault = OUTCOME_ERROR;
        sandbox->error = *error;
        sandbox_end(sandbox);
    }
    return result;
}

int checkpoints_check_name(const struct checkpoints *checkpoints, const char *name, struct error *error) {
    if (name && !find(checkpoints, name) && !streq(name, CHECKPOINT_START) &&
        !strings_contain(&checkpoints->rescued, name))
        return refuse(error, "there is no checkpoint named '%.100s'", name);
    return 0;
}

/* Its files may be over the disk limit. They get one command's time, in which to remove some. */
static int restore_rescued(struct sandbox *sandbox, const char *name, struct error *error) {
    AUTO_FREE char *store = path_join(SCRATCH_RESCUED, name);
    TRY(rebuild(sandbox, (struct restart){"", store, 1, true}, error));
    uint64_t used = scratch_usage(sandbox->in.group->scratch.fd);
    uint64_t allowed = sandbox->limits.disk + sandbox->free_bytes;
    sandbox->disk_grace = used > allowed ? used - allowed + MIB : 0;
    sandbox->free_bytes += sandbox->disk_grace;
    return 0;
}

int checkpoints_restore(struct checkpoints *checkpoints, struct sandbox *sandbox, const char *name,
                        struct error *error) {
    TRY(checkpoints_check_name(checkpoints, name, error));
    if (name && strings_contain(&checkpoints->rescued, name))
        return restore_rescued(sandbox, name, error);
    size_t number = name ? find(checkpoints, name) : checkpoints->last;
    checkpoints->last = number;
    /* What was written directly has stayed, and is still the sandbox's to answer for. */
    bool continues = checkpoints->names.count || sandbox_is_direct(sandbox);
    return rebuild(sandbox, (struct restart){"", number ? STORE : NULL, number, continues}, error);
}

void checkpoints_forget(struct checkpoints *checkpoints, const struct sandbox *sandbox) {
    checkpoints_free(checkpoints);
    tree_remove(sandbox->in.group->scratch.fd, STORE);
    tree_remove(sandbox->in.group->scratch.fd, SCRATCH_RESCUED);
}

int checkpoints_start_over(struct checkpoints *checkpoints, struct sandbox *sandbox, struct error *error) {
    checkpoints_forget(checkpoints, sandbox);
    return checkpoints_restore(checkpoints, sandbox, CHECKPOINT_START, error);
}

int checkpoints_rebase(struct checkpoints *checkpoints, struct sandbox *sandbox, struct error *error) {
    checkpoints_forget(checkpoints, sandbox);
    return rebuild(sandbox, (struct restart){"upper"}, error);
}

int checkpoints_remount_direct(struct sandbox *sandbox, struct error *error) {
    return rebuild(sandbox, (struct restart){"upper", .continues = true}, error);
}

static int save_elsewhere(struct sandbox *sandbox, int scratch, const char *store, uint64_t *free_bytes,
                          struct error *error) {
    AUTO_CLOSE int own = open_beneath(sandbox->in.group->scratch.fd, STORE, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int theirs = open_or_make_directory(scratch, store, 0700);
    return save(sandbox, own, (struct archive_place){theirs, 1}, free_bytes, error);
}

int checkpoints_copy_to_fork(const struct checkpoints *checkpoints, struct sandbox *sandbox, const char *name,
                             const struct scratch *fork, uint64_t *free_bytes, struct error *error) {
    *free_bytes = sandbox->free_bytes;
    CHECK(placeholder_files_pass_on(sandbox->in.group->scratch.fd, fork->fd), error, "cannot write in %s",
          fork->path);
    if (!name)
        return save_elsewhere(sandbox, fork->fd, STORE, free_bytes, error);
    unsigned number = find(checkpoints, name);
    AUTO(buffer_free) struct buffer nothing = {0};
    AUTO_FREE char *store = number ? xstrdup(STORE) : path_join(SCRATCH_RESCUED, name);
    AUTO_CLOSE int own = open_beneath(sandbox->in.group->scratch.fd, store, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int theirs = open_or_make_directory(fork->fd, STORE, 0700);
    CHECK(MIN(own, theirs), error, "cannot share the checkpoint");
    /* The fork has the files twice, and would go back to them at each fault if they were over its limit. */
    if (!number)
        *free_bytes += 2 * tree_usage(own);
    struct archive_request request = {ARCHIVE_SHARE, -1, {own, number ?: 1}, {theirs, 1}};
    return archive_call(sandbox, &request, &nothing, &nothing, error);
}

int checkpoints_open_fork(struct checkpoints *checkpoints, struct sandbox *sandbox,
                          const struct sandbox_inputs *inputs, struct error *error) {
    strings_add(&checkpoints->names, "fork");
    checkpoints->last = 1;
    return resume(sandbox, *inputs, STORE, 1, error);
}

int checkpoints_load(const struct checkpoints *checkpoints, struct sandbox *sandbox, const char *name,
                     struct loaded_checkpoint *loaded, struct error *error) {
    const struct scratch *scratch = &loaded->group.scratch;
    AUTO(buffer_free) struct buffer roots = {0}, answer = {0};
    TRY(checkpoints_check_name(checkpoints, name, error) ?: group_create(&loaded->group, error));
    TRY(checkpoints_copy_to_fork(checkpoints, sandbox, name, scratch, &(uint64_t){0}, error));
    AUTO_CLOSE int store = open_beneath(scratch->fd, STORE, O_RDONLY | O_DIRECTORY);
    struct archive_request request = {ARCHIVE_LOAD, scratch->fd, {store, 1}, {-1}, .loads_roots_only = true};
    buffer_put_strings(&roots, &sandbox->in.layout->roots);
    TRY(archive_call(sandbox, &request, &roots, &answer, error));
    CHECK(provenance_decode(reader_of(answer.data, answer.size), &loaded->provenance), error,
          "cannot read the checkpoint");
    return 0;
}

void loaded_checkpoint_free(struct loaded_checkpoint *loaded) {
    group_destroy(&loaded->group);
    provenance_free(&loaded->provenance);
}

int checkpoints_hand_over(struct sandbox *sandbox, int scratch, struct error *error) {
    CHECK(tree_remove(scratch, INBOX) ?: placeholder_files_pass_on(sandbox->in.group->scratch.fd, scratch),
          error, "cannot hand the files over");
    return save_elsewhere(sandbox, scratch, INBOX, &(uint64_t){0}, error);
}

int checkpoints_adopt(struct sandbox *sandbox, struct error *error) {
    int result = rebuild(sandbox, (struct restart){"", INBOX, 1, true}, error);
    tree_remove(sandbox->in.group->scratch.fd, INBOX);
    return result;
}

void checkpoints_free(struct checkpoints *checkpoints) {
    strings_free(&checkpoints->names);
    strings_free(&checkpoints->rescued);
    checkpoints->last = 0;
}
