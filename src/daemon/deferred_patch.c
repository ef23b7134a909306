/* A report's patch that is made only when it is asked for. In its place the report has a state: the choice of
 * patch, a hash of the files' status, and the entries that were open for writing. A write through a mapping
 * of one of those need not change its status, so their contents are in the hash too. */
#include <stdio.h>

#include "base/text.h"
#include "changes/open_files.h"
#include "changes/patch.h"
#include "daemon/daemon.h"
#include "daemon/fingerprint.h"
#include "policy/settings.h"

#define MAX_OPEN_FILES 1000
/* A patch of less costs about as much as putting it off, and can then be read at any time. */
#define WORTH_DEFERRING MIB
#define COST_OF_ENTRY (4 * KIB)

struct state_parts {
    enum patch_choice choice;
    uint64_t fingerprint;
    uint32_t entries[MAX_OPEN_FILES];
    size_t count;
};

uint64_t fingerprint_take_settled(const struct sandbox *sandbox) {
    int64_t now = clock_read(CLOCK_REALTIME);
    uint64_t fingerprint = fingerprint_take(sandbox);
    /* The tries are bounded, because the clock may have been set back. */
    for (int tries = 0; !fingerprint && tries < 100 && clock_read(CLOCK_REALTIME_COARSE) <= now; tries++)
        usleep(250);
    return fingerprint ?: fingerprint_take(sandbox);
}

static int write_state(struct changes *changes, const struct state_parts *parts, struct buffer *state) {
    uint64_t hash = parts->fingerprint;
    for (size_t i = 0; i < parts->count; i++) {
        AUTO(buffer_free) struct buffer contents = {0};
        if (parts->entries[i] < changes->manifest.count)
            TRY(changes_read(changes, parts->entries[i], AFTER, &contents, PATCH_MAX_FILE));
        hash = hash_bytes(hash, buffer_text(&contents), contents.size);
    }
    buffer_addf(state, "%s %jx", patch_names[parts->choice], (uintmax_t)hash);
    for (size_t i = 0; i < parts->count; i++)
        buffer_addf(state, " %u", parts->entries[i]);
    return buffer_status(state);
}

bool deferred_patch_pays(const struct manifest *manifest) {
    uint64_t cost = 0;
    FOR_EACH(entry, manifest)
        cost += COST_OF_ENTRY + MIN(entry->before.size, WORTH_DEFERRING) +
                MIN(entry->after.size, WORTH_DEFERRING);
    return cost > WORTH_DEFERRING;
}

int deferred_patch_set(struct run *run, enum patch_choice choice, uint64_t fingerprint, json_t *fields) {
    struct changes *changes = &run->changes;
    struct state_parts parts = {choice, fingerprint};
    AUTO(buffer_free) struct buffer state = {0};
    for (uint32_t index = 0; index < changes->manifest.count; index++) {
        const struct version *version = &changes->manifest.items[index].after;
        if (!S_ISREG(version->mode) || version->size > PATCH_MAX_FILE ||
            !is_open_for_writing(root_fds_find(&changes->layers, &changes->manifest, index)))
            continue;
        TRY(parts.count < MAX_OPEN_FILES ? 0 : -E2BIG);
        parts.entries[parts.count++] = index;
    }
    return write_state(changes, &parts, &state)
               ?: json_set_text(fields, "patch_state", state.data)
                      ?: json_set(fields, "patch", json_null());
}

bool deferred_patch_has_open_files(const json_t *fields) {
    const char *state = json_get_text(fields, "patch_state");
    return strchr(state, ' ') != strrchr(state, ' ');
}

static int refuse_stale(struct error *error) {
    error_set(error, 0,
              "the sandbox's files have changed since that command, so its patch can no longer be made; ask "
              "for it before the next change, or give the command a choice of 'patch'");
    return -ESTALE;
}

struct wanted_patch {
    const char *state;
    struct state_parts parts;
};

static int make_patch(struct daemon *daemon, void *context, json_t *fields, struct error *error) {
    const struct wanted_patch *wanted = context;
    struct run *run = &daemon->run;
    AUTO(buffer_free) struct buffer before = {0}, after = {0};
    TRY(run_find_changes(run, true, &run->result, error));
    if (write_state(&run->changes, &wanted->parts, &before) < 0 || !streq(before.data, wanted->state))
        return refuse_stale(error);
    run_make_patch(run, wanted->parts.choice);
    if (write_state(&run->changes, &wanted->parts, &after) < 0 || !buffer_equals(&before, &after))
        return refuse_stale(error);
    CHECK(json_set(fields, "truncated_fields", json_array()) ?: changes_set_patch(run, fields), error,
          "cannot pass the patch on");
    return 0;
}

static int read_state(const char *state, struct state_parts *parts, struct error *error) {
    AUTO_FREE char *copy = xstrdup(state);
    char *rest = copy;
    int choice = parse_choice(patch_names, strsep(&rest, " "), error);
    if (choice < 0 || !strsep(&rest, " "))
        return refuse(error, "'state' must be the 'patch_state' of a report");
    parts->choice = choice;
    for (const char *word; parts->count < MAX_OPEN_FILES && (word = strsep(&rest, " "));)
        parts->entries[parts->count++] = strtoul(word, NULL, 10);
    return 0;
}

int method_patch(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    const struct sandbox *sandbox = &daemon->run.sandbox;
    struct wanted_patch wanted = {0};
    AUTO_JSON json_t *result = NULL;
    TRY(param_text(request->params, "state", &wanted.state, error));
    TRY(read_state(wanted.state, &wanted.parts, error));
    if (sandbox_is_direct(sandbox) || !(wanted.parts.fingerprint = fingerprint_take(sandbox)))
        return refuse_stale(error);
    TRY(worker_run(daemon, make_patch, &wanted, &result, error));
    if (fingerprint_take(sandbox) != wanted.parts.fingerprint)
        return refuse_stale(error);
    request->result = TAKE(result);
    return 0;
}
