#include "sandbox/audit.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/text.h"
#include "changes/kept.h"
#include "changes/timeline_record.h"
#include "sandbox/command_secrets.h"
#include "sandbox/pushes.h"
#include "sandbox/report.h"

#define CURRENT "audit.jsonl"
#define PREVIOUS "audit.1.jsonl"
#define MAX_FILE (4 * MIB)
#define MAX_COMMAND (8 * KIB)
#define MAX_CHANGE_BYTES (4 * KIB)

static json_t *time_now(void) {
    char seconds[32];
    struct tm parts;
    int64_t now = clock_read(CLOCK_REALTIME);
    strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&(time_t){now / SECOND}, &parts));
    return json_sprintf("%s.%03dZ", seconds, (int)(now % SECOND / MILLISECOND));
}

static int append(const struct state *state, const char *action, const char *id, json_t *fields) {
    AUTO_JSON json_t *record = json_pack("{s:i, s:o, s:s, s:s}", "version", AUDIT_VERSION, "time", time_now(),
                                         "action", action, "id", id);
    AUTO(buffer_free) struct buffer line = {0};
    struct stat status, current;
    char last = '\n';
    if (!state->path)
        return -ENOENT;
    TRY(json_object_update_missing(record, fields) < 0 ? -ENOMEM : json_add_line(&line, record));
    AUTO_CLOSE int fd = open_beneath(state->fd, CURRENT, O_RDWR | O_CREAT | O_APPEND);
    TRY(fd);
    /* Another's record in the making would look torn. Where there are no locks, O_APPEND has to do. */
    flock(fd, LOCK_EX);
    TRY(sys(fstat(fd, &status)));
    /* A full disk may have cut the last record short. */
    if (status.st_size && pread(fd, &last, 1, status.st_size - 1) == 1 && last != '\n')
        TRY(write_all(fd, "\n", 1));
    TRY(write_all(fd, line.data, line.size));
    /* The writer before us may have renamed it already. */
    if (status.st_size + line.size >= MAX_FILE && fstatat(state->fd, CURRENT, &current, 0) == 0 &&
        same_inode(&status, &current))
        renameat(state->fd, CURRENT, state->fd, PREVIOUS);
    return 0;
}

static int set_command(json_t *object, const struct run *run, const struct result *result) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO(strings_free) struct strings words = {0};
    const struct strings *argv =
        run->request.client && run->request.judged ? run->request.judged : result->argv;
    command_secrets_hide(argv, &run->sandbox.placeholder_files, result->settings, &words);
    FOR_EACH(word, &words) {
        buffer_add_text(&text, word == words.items ? "" : " ");
        text_add_shell_word(&text, *word);
    }
    if (text.size > MAX_COMMAND) {
        buffer_truncate(&text, MAX_COMMAND);
        buffer_add_text(&text, "…");
    }
    return buffer_status(&text) ?: json_set(object, "command", json_text(buffer_text(&text)));
}

static json_t *describe_start(const struct run *run, const struct result *result) {
    const struct run_request *request = &run->request;
    AUTO_JSON json_t *object = json_pack("{s:o}", "time", time_now());
    int status = json_set_text(object, "workspace", layout_logged_name(&run->layout))
                     ?: set_command(object, run, result);
    if (status == 0 && run_image(run))
        status = json_set_text(object, "image", run->image.id);
    if (status == 0 && request->client)
        status = json_set_text(object, "client", request->client)
                     ?: json_set_text(object, "tool", request->tool ?: "run");
    if (status == 0 && request->conversation)
        status = json_set_text(object, "conversation", request->conversation);
    return status < 0 ? NULL : TAKE(object);
}

json_t *audit_describe(const struct run *run, const struct result *result) {
    AUTO_JSON json_t *object = describe_start(run, result);
    int status = json_set_text(object, "outcome", outcome_names[result->outcome])
                     ?: json_set(object, "exit_code", json_integer(result_exit_code(result)));
    return status < 0 ? NULL : TAKE(object);
}

static int set_grants(json_t *fields, const struct run *run, const struct result *result) {
    const struct policy *policy = run->request.policy;
    AUTO(strings_free) struct strings names = {0};
    FOR_EACH(setting, result->settings)
        strings_take(&names, xstrndup(*setting, strcspn(*setting, "=")));
    const struct {
        const char *key;
        const struct strings *values;
    } grants[] = {{"env", &names},
                  {"read", &policy->read},
                  {"write", &policy->write},
                  {"unmask", &run->sandbox.view.unmasked},
                  {"allow_change", &policy->allow_change}};
    FOR_TABLE(grant, grants)
        if (grant->values->count)
            TRY(json_set(fields, grant->key, json_texts(grant->values)));
    return 0;
}

/* A rule of the gate may quote the command. */
static int set_events(json_t *fields, const struct run *run, const struct result *result) {
    const struct events *events = &result->events;
    TRY(json_set(fields, "events", events_json(events)));
    FOR_EACH(event, events) {
        AUTO(strings_free) struct strings words = {0};
        if (event->kind != EVENT_GATE)
            continue;
        command_secrets_hide(&(struct strings){(char *[]){"-c", event->detail}, 2},
                             &run->sandbox.placeholder_files, result->settings, &words);
        TRY(json_set_text(json_array_get(json_object_get(fields, "events"), event - events->items), "detail",
                          words.items[1]));
    }
    return 0;
}

int audit_command(const struct run *run, const struct result *result, const char *action) {
    AUTO_JSON json_t *fields = audit_describe(run, result);
    const struct manifest *manifest = &run->changes.manifest;
    bool cut = false;
    TRY(json_set_text(fields, "disposition", disposition_names[result->disposition]));
    TRY(json_set(fields, "change_count", json_integer((json_int_t)manifest_count_changes(manifest))));
    TRY(json_set(fields, "changes", report_changes(manifest, MAX_CHANGE_BYTES, &cut)));
    TRY(set_events(fields, run, result) ?: set_grants(fields, run, result));
    if (run->sandbox.network.monitor.traffic.count)
        TRY(json_set(fields, "connections", traffic_json(&run->sandbox.network.monitor.traffic)));
    TRY(result->proxied && json_object_update(fields, result->proxied) < 0 ? -ENOMEM : 0);
    if (run->request.conversation || json_object_get(fields, "pushes"))
        BEST_EFFORT(timeline_record_call(run->request.state, run->group.scratch.id, fields));
    return append(run->request.state, action, run->group.scratch.id, fields);
}

int audit_step(const struct run *run, const struct result *result, const char *id, json_t *changes) {
    AUTO_JSON json_t *fields = audit_describe(run, result);
    TRY(json_set_text(fields, "disposition", disposition_names[result->disposition]));
    TRY(set_events(fields, run, result));
    json_object_update(fields, changes);
    json_object_update(fields, result->proxied);
    if (json_object_get(fields, "pushes"))
        TRY(json_set_text(fields, TIMELINE_SETTLES, run->group.scratch.id));
    BEST_EFFORT(timeline_record_call(run->request.state, id, fields));
    return append(run->request.state, "run", id, fields);
}

static int audit_proxied(const struct sandbox *sandbox, const char *action, json_t *fields) {
    AUTO(events_free) struct events events = {0};
    pushes_add_events(fields, &events);
    TRY(json_set_text(fields, "workspace", layout_logged_name(sandbox->in.layout)));
    TRY(sandbox->in.conversation ? json_set_text(fields, "conversation", sandbox->in.conversation) : 0);
    if (events.count && json_set(fields, "events", events_json(&events)) == 0)
        BEST_EFFORT(timeline_record_call(sandbox->in.state, sandbox->in.group->scratch.id, fields));
    return append(sandbox->in.state, action, sandbox->in.group->scratch.id, fields);
}

int audit_push(void *owner, json_t *pushes) {
    const struct sandbox *sandbox = owner;
    AUTO_JSON json_t *fields = xcheck(json_pack("{s:b, s:O}", TIMELINE_PENDING, true, "pushes", pushes));
    return sandbox->in.state->path ? audit_proxied(sandbox, "push", fields) : 0;
}

int audit_requests(const struct sandbox *sandbox, json_t *fields) {
    return audit_proxied(sandbox, "requests", fields);
}

int audit_unmask(const struct run *run, struct error *error) {
    if (!run->sandbox.view.unmasked.count)
        return 0;
    AUTO_JSON json_t *fields = describe_start(run, &run->result);
    CHECK(json_set(fields, "unmask", json_texts(&run->sandbox.view.unmasked))
              ?: append(run->request.state, "unmask", run->group.scratch.id, fields),
          error, "--unmask: cannot write to the audit log");
    return 0;
}

int audit_action_in(const char *conversation, const struct state *state, const char *action, const char *id,
                    const char *workspace, const char *result, size_t changes) {
    AUTO_JSON json_t *fields =
        json_pack("{s:s, s:I}", "disposition", result, "change_count", (json_int_t)changes);
    TRY(json_set_text(fields, "workspace", workspace ?: ""));
    if (conversation && *conversation)
        TRY(json_set_text(fields, "conversation", conversation));
    return append(state, action, id, fields);
}

int audit_action(const struct state *state, const char *action, const char *id, const char *workspace,
                 const char *result, size_t changes) {
    AUTO_JSON json_t *kept = state->path ? kept_describe(state, id) : NULL;
    AUTO_FREE char *recorded = kept || !workspace ? NULL : timeline_conversation_of(state, workspace, id);
    return audit_action_in(recorded ?: json_get_text(kept, "conversation"), state, action, id, workspace,
                           result, changes);
}

int audit_answer(const struct state *state, const char *id, const char *workspace, const char *host,
                 const char *answer) {
    AUTO_JSON json_t *fields = json_pack("{s:s, s:s}", "disposition", answer, "host", host);
    return json_set_text(fields, "workspace", workspace) ?: append(state, "review", id, fields);
}

static int add_lines(int fd, struct buffer *lines) {
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    TRY(read_all(fd, lines, 16 * MAX_FILE));
    buffer_add_text(lines, "\n"); /* its last line may be torn */
    return buffer_status(lines);
}

int audit_read(const struct state *state, struct buffer *lines) {
    /* In this order, a file that is renamed meanwhile is found twice rather than missed. */
    AUTO_CLOSE int current = open_regular(state->fd, CURRENT);
    AUTO_CLOSE int previous = open_regular(state->fd, PREVIOUS);
    struct stat newer, older;
    if (fstat(current, &newer) < 0 || fstat(previous, &older) < 0 || !same_inode(&newer, &older))
        TRY(add_lines(previous, lines));
    return add_lines(current, lines);
}
