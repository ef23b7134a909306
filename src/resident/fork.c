/* A fork's resident is a copy of this process, so that no policy is read again. It keeps what was parsed, and
 * starts over with all else. */
#include "resident/resident.h"

#include "base/process.h"
#include "base/socket.h"
#include "sandbox/audit.h"

#define FIRST_CHECKPOINT "fork"

/* What the parent prepares. */
struct dowry {
    struct sandbox_group group;
    uint64_t free_bytes;
    bool has_files; /* else it begins at the start */
    int git_index;
    int owner;  /* the owner's connection, or negative */
    int report; /* takes the result of `info`, or {"failure"} */
};

/* The scratch directory goes too, unless it has been given away. */
static void dowry_free(struct dowry *dowry) {
    group_destroy(&dowry->group);
    fd_close(&dowry->git_index);
    fd_close(&dowry->owner);
    fd_close(&dowry->report);
}

static int build(struct resident *resident, struct dowry *dowry, struct error *error) {
    struct run *run = &resident->run;
    const struct run_request *request = &run->request;
    struct sandbox *sandbox = &run->sandbox;
    struct backend_inputs backend = {request->policy, request->places, &run->group, NULL, &run->layout};
    struct sandbox_inputs inputs = run_sandbox_inputs(run);
    TRY(backend_open(&run->backend, request->policy->sandbox, &backend, error));
    if (dowry->has_files) {
        TRY(checkpoints_open_fork(&resident->checkpoints, sandbox, &inputs, FIRST_CHECKPOINT, error));
        sandbox->free_bytes = dowry->free_bytes;
        fd_close(&sandbox->git_index);
        sandbox->git_index = fd_take(&dowry->git_index);
    } else {
        TRY(sandbox_open(sandbox, &inputs, error));
    }
    if (sandbox->view.unmasked.count)
        CHECK(audit_unmask(run), error, "--unmask: cannot write to the audit log");
    return resident_begin(resident, error);
}

static int leave_parent(const struct dowry *dowry, const struct state *state) {
    const struct scratch *scratch = &dowry->group.scratch;
    int keep[] = {scratch->base,
                  scratch->fd,
                  scratch->marker,
                  dowry->git_index,
                  dowry->owner,
                  dowry->report,
                  state->path ? state->fd : -1};
    return sys(setsid()) < 0 ? last_error() : fd_close_others(keep, COUNT(keep));
}

static _Noreturn void reside(const struct resident *parent, struct dowry *dowry) {
    const struct run *old = &parent->run;
    struct error error = {"cannot continue"};
    struct request greeting = {0};
    struct resident resident = {
        .run = {old->request, old->layout, dowry->group, .patch.limit = old->patch.limit,
                .result = {old->result.argv, old->result.settings,
                           .judgement.sandbox = old->request.policy->sandbox}},
        .idle_timeout = parent->idle_timeout
                            ?: dowry->owner < 0 ? RESIDENT_IDLE_TIMEOUT
                                                : 0,
    };
    /* The host's ports are taken. */
    struct policy policy = *old->request.policy;
    policy.network.published = (struct ports){0};
    resident.run.request.policy = &policy;
    keep_user_namespace();
    memcpy(resident.parent, old->group.scratch.id, sizeof resident.parent);
    int result = leave_parent(dowry, old->request.state)
                     ?: build(&resident, dowry, &error) ?: method_info(&resident, &greeting, &error);
    if (result == 0 && dowry->owner >= 0) {
        struct peer *owner = callers_add(&resident, fd_take(&dowry->owner));
        if (owner)
            owner->is_owner = true;
        else
            result = out_of_memory(&error);
    }
    if (result < 0)
        resident_end(&resident);
    json_t *report = result < 0 ? json_pack("{so}", "failure", json_text(error.text)) : greeting.result;
    resident.is_ending |= json_dumpfd(report, dowry->report, JSON_COMPACT) < 0;
    json_decref(report);
    fd_close(&dowry->report);
    fd_close(&dowry->git_index);
    resident_serve(&resident);
    resident_close(&resident);
    _exit(EXIT_SUCCESS);
}

/* The lock on it stays with the fork's descriptor. */
static void let_go(struct scratch *scratch) {
    fd_close(&scratch->marker);
    fd_close(&scratch->fd);
    fd_close(&scratch->base);
    *scratch->id = '\0';
}

/* By way of a process that ends at once, so that the fork is nobody's to wait for. */
static int spawn_resident(const struct resident *parent, struct dowry *dowry) {
    pid_t pid = sys(fork());
    if (pid == 0) {
        pid = fork();
        if (pid == 0)
            reside(parent, dowry);
        _exit(pid < 0);
    }
    TRY(pid);
    if (process_wait(pid) != 0)
        return -EAGAIN;
    let_go(&dowry->group.scratch);
    return 0;
}

/* The parent's limits stay watched meanwhile. */
static int await_report(struct resident *resident, int socket, json_t **info, struct error *error) {
    AUTO_JSON json_t *report = errand_hear(resident, socket, true);
    if (!report || json_object_get(report, "failure")) {
        error_set(error, 0, "cannot fork: %.900s",
                  report ? json_get_text(report, "failure") : "the fork has ended");
        return -EIO;
    }
    *info = TAKE(report);
    return 0;
}

static int prepare(struct resident *resident, const char *name, struct dowry *dowry, struct error *error) {
    struct sandbox *sandbox = &resident->run.sandbox;
    TRY(checkpoints_check_mode(sandbox, error));
    TRY(checkpoints_check_name(&resident->checkpoints, name, error));
    TRY(group_create(&dowry->group, error));
    dowry->has_files = !name || !streq(name, CHECKPOINT_START);
    if (!dowry->has_files)
        return 0;
    /* Opened anew, so that the two share no offset. */
    if (sandbox->git_index >= 0)
        dowry->git_index = open_at(AT_FDCWD, fd_path(sandbox->git_index).text, O_RDONLY);
    return checkpoints_copy_to_fork(&resident->checkpoints, sandbox, name, &dowry->group.scratch,
                                    &dowry->free_bytes, error);
}

int method_fork(struct resident *resident, struct request *request, struct error *error) {
    AUTO(dowry_free) struct dowry dowry = {.git_index = -1, .owner = -1, .report = -1};
    AUTO_FREE char *name = NULL;
    AUTO_CLOSE int connection = -1;
    AUTO_CLOSE int report = -1;
    bool is_owned = false;
    TRY(request_word(request, "name", &name, error) ?: request_flag(request, "owned", &is_owned, error));
    TRY(fault_tell(resident, request, error));
    TRY(prepare(resident, name, &dowry, error));
    if (is_owned)
        CHECK(socket_pair(SOCK_STREAM, &connection, &dowry.owner), error, "cannot fork");
    CHECK(socket_pair(SOCK_STREAM, &report, &dowry.report), error, "cannot fork");
    CHECK(strings_add(&resident->forks, dowry.group.scratch.id) ?: spawn_resident(resident, &dowry), error,
          "cannot fork");
    dowry_free(&dowry);
    TRY(await_report(resident, report, &request->result, error));
    if (is_owned)
        request->streams = (struct streams){{fd_take(&connection)}, 1};
    return 0;
}
