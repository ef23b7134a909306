#include "cli/request.h"

#include <stdio.h>

#include "base/path.h"
#include "changes/kept.h"
#include "cli/output.h"
#include "cli/prompt.h"
#include "ops/opa.h"
#include "sandbox/audit.h"

int request_make(struct invocation *invocation, const char *name, struct run_request *request,
                 struct error *error) {
    struct arguments *arguments = &invocation->arguments;
    if (!arguments->shell_text && !arguments->operands.count)
        return refuse(error, "%s needs a command: specjail %s -- CMD, or specjail %s -c 'TEXT'", name, name,
                      name);
    if (arguments->shell_text && arguments->operands.count)
        return refuse(error, "-c takes its text as one argument, so '%s' is one too many",
                      arguments->operands.items[0]);
    if (arguments->shell_text)
        run_wrap_in_shell(&arguments->operands, arguments->shell_text);
    *request = (struct run_request){
        .policy = &arguments->policy,
        .places = &invocation->places,
        .state = &invocation->state,
        .argv = &arguments->operands,
        .text = arguments->shell_text,
        .gate = &invocation->gate,
        .approve = prompt_is_possible() ? prompt_approve : NULL,
        .tell = say_line,
        .is_quiet = arguments->quiet,
    };
    return 0;
}

int request_check_settlement(const struct invocation *invocation, struct error *error) {
    const struct policy *policy = &invocation->arguments.policy;
    if (!policy->keep && !policy->commit)
        return 0;
    if (policy->commit && policy->is_empty)
        return refuse(error, "--commit: " KEPT_IS_EMPTY);
    if (policy->discard)
        return refuse(error, "--discard contradicts %s", policy->keep ? "--keep" : "--commit");
    return invocation->state.path ? 0 : refuse(error, "%s", invocation->state_error.text);
}

int request_load_gate(struct invocation *invocation, const struct strings *roots, struct error *error) {
    FOR_EACH(source, &invocation->arguments.policy.rego)
        TRY(opa_load(&invocation->places, roots, source->path, source->bytes, &invocation->gate, error));
    return 0;
}

int request_prepare(struct invocation *invocation, const struct run_request *request, struct run *run,
                    struct error *error) {
    return run_prepare(run, request, error)
               ?: request_load_gate(invocation, layout_untrusted(&run->layout), error);
}

#define REPORT_FLAGS (O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY)

/* The workspace's owner, or a command in direct mode, may put a link there after we have looked. */
static int create_without_links(const char *path) {
    AUTO_FREE char *above = xstrdup(path);
    path_to_parent(above);
    AUTO_CLOSE int parent = open_canonical(above, O_PATH | O_DIRECTORY);
    TRY(parent);
    return sys(openat(parent, path_last_name(path), REPORT_FLAGS | O_NOFOLLOW, 0666));
}

int request_open_report(const char *path, const struct layout *layout, struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    CHECK(path_resolve(path, &place), error, "--report '%s'", path);
    const char *link = layout_escaping_link(layout, &place);
    if (link)
        return refuse(error, "--report '%s': the link %s leads out of the workspace", path, link);
    /* A report holds the command's output, and one that stays inside could lead it into a git hook. */
    FOR_EACH(inner, &place.links)
        if (path_below_any(*inner, &layout->roots))
            return refuse(error, "--report '%s': %s is a link of the workspace; if you mean %s, name that",
                          path, *inner, place.path);
    int fd = path_below_any(place.path, &layout->roots) ? create_without_links(place.path)
                                                        : sys(open(path, REPORT_FLAGS, 0666));
    CHECK(fd, error, "--report '%s'", path);
    return fd;
}

int request_deliver_report(const json_t *report, bool to_stdout, int file, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    if (!report || json_add_line(&text, report) < 0)
        return out_of_memory(error);
    int printed = to_stdout ? print(&text, error) : 0;
    if (file >= 0)
        CHECK(write_text(file, text.data, text.size), error, "cannot write the report");
    return printed;
}

void say_listed_events(const json_t *events, const char *outcome) {
    const char *label = streq(outcome, "timeout") ? "time-out" : streq(outcome, "error") ? "" : outcome;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *kind = json_get_text(event, "kind"), *hint = json_get_text(event, "hint");
        const char *detail = json_get_text(event, "detail");
        json_int_t count = json_integer_value(json_object_get(event, "count"));
        /* A network event without a hint is a connection that was allowed, and failed. */
        bool is_refusal = streq(kind, "syscall") || (streq(kind, "network") && *hint);
        const char *prefix = json_is_true(json_object_get(event, "fatal")) ? label
                             : is_refusal                                  ? "refused"
                                                                           : "";
        char times[32] = "";
        if (count > 1)
            snprintf(times, sizeof times, " (%lld times)", count);
        say("%s%s%s%s%s%s", prefix, *prefix ? ": " : "", detail, times, *hint ? "; " : "", hint);
    }
}

void say_events(const struct run *run) {
    AUTO_JSON json_t *events = run->result.events.count ? events_json(&run->result.events) : NULL;
    if (run->command.ending.exec_error && run->result.outcome == OUTCOME_EXITED)
        say("%s", run->result.error.text);
    say_listed_events(events, outcome_names[run->sandbox.fault ?: run->result.outcome]);
}

void write_audit(const struct run *run, const struct invocation *invocation) {
    int result = *run->group.scratch.id ? audit_run(run) : 0;
    if (result < 0 && run->result.outcome != OUTCOME_ERROR)
        say("this run is not in the audit log: %s",
            invocation->state.path ? strerror(-result) : invocation->state_error.text);
}
