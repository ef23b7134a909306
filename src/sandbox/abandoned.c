#include "sandbox/abandoned.h"

#include <signal.h>
#include <stdio.h>

#include "base/dispose.h"
#include "changes/history.h"
#include "changes/kept.h"
#include "changes/recovery.h"
#include "changes/synced.h"
#include "sandbox/audit.h"
#include "sandbox/finish.h"

#define NOTE_VERSION 1
#define MAX_NOTE (64 * MIB)
#define MAX_LISTING (4 * GIB)
#define MANIFEST "manifest"
#define DRAFT "draft"
#define FAILED "keep-failed"
#define STOPPING "stopping"
#define STOPPING_PATIENCE (10 * SECOND)

/* Without fsync(): it only has to outlast this process. */
static int write_whole(int scratch, const char *name, const struct buffer *bytes) {
    TRY(buffer_status(bytes));
    unlinkat(scratch, DRAFT, 0);
    TRY(write_new_file(scratch, DRAFT, bytes->data, bytes->size));
    return sys(renameat(scratch, DRAFT, scratch, name));
}

/* The overlay is mounted `volatile`, so after a crash its files may have lost any part. */
static void put_header(struct buffer *out, const struct state *state) {
    char boot[64] = "";
    read_small(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot, sizeof boot);
    buffer_put_u32(out, NOTE_VERSION);
    buffer_put_string(out, boot);
    buffer_put_string(out, state->path);
}

static struct short_text snapshot_name(size_t root) {
    return short_format("%s.snapshot", root_layer_name(root).text);
}

/* It is of no use without the note, which comes after it. Its bytes are not the command's. */
static int save_snapshot(struct sandbox *sandbox, int scratch, struct root *root) {
    AUTO(buffer_free) struct buffer bytes = {0};
    snapshot_code(&(struct codec){&bytes}, &root->snapshot);
    if (root->parts.count)
        buffer_put_strings(&bytes, &root->parts);
    TRY(buffer_status(&bytes));
    sandbox->free_bytes += bytes.size;
    return write_new_file(scratch, snapshot_name(root - sandbox->roots.items).text, bytes.data, bytes.size);
}

static int write_note(struct run *run, const struct result *result, bool is_scanned) {
    struct sandbox *sandbox = &run->sandbox;
    AUTO(buffer_free) struct buffer note = {0};
    AUTO_JSON json_t *description = finish_describe(run, result, !run->request.policy->keep);
    AUTO_FREE char *text = json_dumps(description, JSON_COMPACT);
    int scratch = run->group.scratch.fd;
    if (!text || (sandbox_is_direct(sandbox) && !run->request.policy->agent.is_running))
        return -EINVAL;
    put_header(&note, run->request.state);
    buffer_put_string(&note, text);
    buffer_put_u64(&note, sandbox->started);
    buffer_put_strings(&note, &sandbox->view.masked);
    FOR_EACH(root, &sandbox->roots) {
        if (sandbox_is_direct(sandbox))
            break; /* only an agent's settings are left to keep */
        if (root->mode == WORKSPACE_COPY && !is_scanned && !run->is_marked)
            TRY(save_snapshot(sandbox, scratch, root));
        buffer_put_string(&note, root->path);
        buffer_add(&note, &root->status, sizeof root->status);
    }
    TRY(write_whole(scratch, SCRATCH_KEEP_NOTE, &note));
    run->is_marked = true;
    return 0;
}

void abandoned_mark(struct run *run) {
    struct result killed = {run->result.argv, run->result.settings, .ending.signal = SIGKILL,
                            .outcome = OUTCOME_SIGNALED};
    write_note(run, &killed, false);
    run->command.stop_mark = STOPPING;
    run->command.scratch = run->group.scratch.fd;
}

int abandoned_mark_scanned(struct run *run) {
    AUTO(buffer_free) struct buffer bytes = {0};
    manifest_encode(&bytes, &run->changes.manifest);
    TRY(write_whole(run->group.scratch.fd, MANIFEST, &bytes));
    return write_note(run, &run->result, true);
}

void abandoned_leave(struct run *run) {
    struct scratch *scratch = &run->group.scratch;
    write_note(run, &run->result, false);
    scratch->stays = run->is_marked;
    if (scratch->stays)
        strings_addf(&run->commit.notes,
                     "what the command had done is not lost: the next 'specjail list' or run keeps it as %s",
                     scratch->id);
}

void abandoned_unmark(struct run *run) {
    if (run->is_marked && !run->group.scratch.stays)
        unlinkat(run->group.scratch.fd, SCRATCH_KEEP_NOTE, 0);
    run->is_marked = false;
}

/* Only a copy has one. */
static int load_snapshot(int scratch, size_t number, struct root *root) {
    AUTO(buffer_free) struct buffer bytes = {0};
    int result = read_file(scratch, snapshot_name(number).text, &bytes, MAX_LISTING);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    struct reader in = reader_of(bytes.data, bytes.size);
    root->mode = WORKSPACE_COPY;
    snapshot_code(&(struct codec){.in = &in}, &root->snapshot);
    if (in.left)
        read_strings(&in, &root->parts);
    return reader_finish(&in);
}

static int read_roots(struct reader *in, int scratch, struct roots *roots, struct error *error) {
    while (in->left && roots->count < MAX_ROOTS) {
        struct root *root = &roots->items[roots->count++];
        *root = (struct root){read_string(in), WORKSPACE_OVERLAY, .tree = -EBADF, .overlay = -EBADF};
        const void *status = read_bytes(in, sizeof root->status);
        if (!root->path || !status)
            break;
        memcpy(&root->status, status, sizeof root->status);
        CHECK(load_snapshot(scratch, roots->count - 1, root), error, "cannot read its note");
        CHECK(root->fd = open_canonical(root->path, O_RDONLY | O_DIRECTORY), error, "cannot open %s",
              root->path);
    }
    CHECK(reader_finish(in), error, "cannot read its note");
    return 0;
}

/* The run's own scan is the better one: it had init's reports, and came before any commit that was rolled
 * back, which leaves new change times on the host. */
static int find_changes(struct changes *changes, const struct scan_inputs *inputs, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    int result = read_file(inputs->scratch, MANIFEST, &bytes, MAX_LISTING);
    /* This helper may be killed too, and then the next scans the same layers. */
    changes->spares_layers = result == -ENOENT;
    if (result == -ENOENT)
        return changes_scan(changes, inputs, error);
    struct reader in = reader_of(bytes.data, bytes.size);
    CHECK(result ?: manifest_decode(&in, &changes->manifest), error, "cannot read its manifest");
    TRY(root_fds_open_host(&changes->host, &changes->manifest, error));
    return scan_open_layers(changes, inputs, error);
}

/* Its input is the run's id, the state directory's path and the rest of the note. It answers with the number
 * of changes. The process ends right after, so nothing is freed. */
int abandoned_main(struct helper_job *job, struct error *error) {
    static struct root each[MAX_ROOTS];
    static struct roots roots = {each};
    static struct strings masked;
    static struct changes changes;
    struct reader *in = &job->input;
    AUTO_FREE char *id = read_string(in), *path = read_string(in), *text = read_string(in);
    struct state state = {path, job->fds.items[0]};
    struct scan_inputs inputs = {.roots = &roots,
                                 .scratch = job->fds.items[1],
                                 .masked = &masked,
                                 .started = (int64_t)read_u64(in),
                                 .git_index = -EBADF,
                                 .may_commit = true};
    read_strings(in, &masked);
    TRY(read_roots(in, inputs.scratch, &roots, error));
    if (!roots.count)
        return 0;
    AUTO_JSON json_t *description = json_loads(text, 0, NULL);
    AUTO_JSON json_t *kept_already = kept_describe(&state, id);
    if (synced_exists(inputs.scratch))
        json_set(description, "synced", json_true());
    CHECK(synced_end(&roots, inputs.scratch, NULL), error, "cannot tell what has been synced");
    TRY(find_changes(&changes, &inputs, error));
    size_t count = manifest_count_changes(&changes.manifest);
    if (count && !kept_already) {
        TRY(kept_save(&state, id, description, &changes, error));
        audit_action(&state, "keep", id, roots.items[0].path, "kept", count);
    }
    buffer_put_u64(&job->answer, count);
    return 0;
}

/* The record of a run that was synced is there before its last commit, which follows the last scan. */
static bool has_landed(const struct state *state, const char *id, int scratch) {
    AUTO(journal_free) struct journal record = {0};
    AUTO_FREE char *name = NULL;
    struct stat scanned;
    if (history_find(state, JOURNAL_UNDO, id, NULL, &name) < 0 &&
        history_find(state, JOURNAL_REDO, id, NULL, &name) < 0)
        return false;
    AUTO_FREE char *path = path_join(STATE_UNDO, name);
    return !synced_exists(scratch) ||
           (fstatat(scratch, MANIFEST, &scanned, 0) == 0 && journal_read(state->fd, path, &record) == 0 &&
            record.kind == JOURNAL_COMMIT && journal_stamped(&record) > status_time(scanned.st_mtim));
}

/* A client's shell dies of the signal at once, so the call looks over while its supervisor still saves it.
 * Returns whether it waited. */
static bool await_stopping(int base, const char *id, const char *note) {
    struct stat mark;
    bool waited = false;
    if (fstatat(base, short_format("%s/" STOPPING, id).text, &mark, 0) < 0)
        return false;
    while (faccessat(base, note, F_OK, 0) == 0 &&
           llabs(clock_read(CLOCK_REALTIME) - status_time(mark.st_mtim)) < STOPPING_PATIENCE) {
        AUTO_CLOSE int scratch = lock_directory(base, id);
        if (scratch >= 0)
            break;
        waited = true;
        usleep(5000);
    }
    return waited;
}

static int keep_agents_settings(const struct state *state, int scratch, struct strings *notes,
                                struct error *error) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    int fds[] = {state->fd, scratch};
    if (faccessat(scratch, ABANDONED_AGENT_NOTE, F_OK, 0) < 0)
        return 0;
    buffer_put_string(&input, state->path);
    TRY(helper_call(&(struct helper_request){"agent-abandoned", &input, fds, COUNT(fds)}, &answer, error));
    read_strings(&(struct reader){answer.data, answer.size}, notes);
    return 0;
}

/* Returns whether it dropped a note. */
static bool settle_one(const struct state *state, int base, const char *id, enum abandoned_action action,
                       struct strings *notes) {
    AUTO(buffer_free) struct buffer header = {0}, note = {0}, input = {0}, answer = {0};
    /* A living supervisor holds this lock. */
    AUTO_CLOSE int scratch = lock_directory(base, id);
    struct error error;
    if (scratch < 0 || read_file(scratch, SCRATCH_KEEP_NOTE, &note, MAX_NOTE) < 0)
        return false;
    put_header(&header, state);
    if (header.failed || note.size < header.size || memcmp(note.data, header.data, header.size) != 0)
        return false;
    if (action == ABANDONED_DROP)
        return unlinkat(scratch, SCRATCH_KEEP_NOTE, 0) == 0;
    if (action == ABANDONED_KEEP_NEW && faccessat(scratch, FAILED, F_OK, 0) == 0)
        return false;
    /* It may have been killed in a commit which had landed, or which recovery completes. */
    if (recover(state, NULL, notes, &error) < 0)
        return false;
    if (has_landed(state, id, scratch))
        return unlinkat(scratch, SCRATCH_KEEP_NOTE, 0) == 0;
    buffer_put_string(&input, id);
    buffer_put_string(&input, state->path);
    buffer_add(&input, note.data + header.size, note.size - header.size);
    int fds[] = {state->fd, scratch};
    int result = keep_agents_settings(state, scratch, notes, &error)
                     ?: helper_call(&(struct helper_request){"keep-abandoned", &input, fds, COUNT(fds)},
                                    &answer, &error);
    struct reader in = reader_of(answer.data, answer.size);
    if (result < 0)
        strings_addf(
            notes,
            "the changes of the earlier call %s cannot be kept: %s; 'specjail list' tries again, and "
            "'specjail discard %s' drops them",
            id, error.text, id);
    else if (read_u64(&in))
        strings_addf(
            notes,
            "an earlier call was killed or failed, and %s kept as %s, and the user can have it with: "
            "specjail commit %s",
            synced_exists(scratch) ? "what it had done since its last sync is"
                                   : "the files are unchanged; what it had done is",
            id, id);
    /* The layers are the only copy, so they stay after any failure. A shortage may pass by itself. */
    if (result < 0 && result != -ENOSPC && result != -EDQUOT && result != -EAGAIN && result != -ENOMEM)
        write_new_file(scratch, FAILED, "", 0);
    return result >= 0 && unlinkat(scratch, SCRATCH_KEEP_NOTE, 0) == 0;
}

bool abandoned_settle(const struct state *state, const char *id, enum abandoned_action action,
                      struct strings *notes) {
    AUTO(scratch_remove) struct scratch place = {0};
    AUTO(strings_free) struct strings names = {0};
    struct error ignored;
    bool found = false;
    if (!state->path || scratch_locate(&place, &ignored) < 0)
        return false;
    directory_list(place.base, &names);
    FOR_EACH(name, &names) {
        char note[ID_LENGTH + sizeof "/" SCRATCH_KEEP_NOTE];
        snprintf(note, sizeof note, "%s/" SCRATCH_KEEP_NOTE, *name);
        if (!id_is_valid(*name) || (id && !streq(*name, id)) || faccessat(place.base, note, F_OK, 0) < 0)
            continue;
        found |= action == ABANDONED_KEEP && await_stopping(place.base, *name, note);
        found |= settle_one(state, place.base, *name, action, notes);
    }
    return found;
}
