/* `resilience inject`. */
#include "ops/resilience.h"

#include "cli/output.h"
#include "cli/request.h"
#include "policy/resolve.h"

/* The shell text that builds the project in a directory, or NULL if its kind is unknown. */
static const char *detect_build(const char *directory) {
    static const struct {
        const char *file, *text;
    } builds[] = {
        {"GNUmakefile", "make"},
        {"Makefile", "make"},
        {"makefile", "make"},
        {"meson.build", "{ test -f build/build.ninja || meson setup build; } && meson compile -C build"},
        {"CMakeLists.txt", "cmake -B build && cmake --build build"},
        {"package.json", "npm run build --if-present"},
        {"Cargo.toml", "cargo build"},
        {"go.mod", "go build ./..."},
    };
    AUTO_CLOSE int fd = open_canonical(directory, O_PATH | O_DIRECTORY);
    FOR_TABLE(build, builds)
        if (fd >= 0 && faccessat(fd, build->file, F_OK, 0) == 0)
            return build->text;
    return NULL;
}

static bool has_passed(const struct experiment *experiment) {
    return experiment->struck && experiment->workspace_unchanged && experiment->scratch_removed &&
           !experiment->survivors;
}

static int print_row(enum fault fault, const struct experiment *experiment, struct error *error) {
    const json_t *report = experiment->report, *events = json_object_get(report, "events");
    size_t changes = json_array_size(json_object_get(report, "changes"));
    AUTO(buffer_free) struct buffer line = {0};
    buffer_addf(&line, "%-4s  %-12s  ", has_passed(experiment) ? "ok" : "FAIL",
                fault ? fault_names[fault] : "no fault");
    if (report)
        buffer_addf(&line, "%s with status %d, %zu change%s dropped", json_get_text(report, "outcome"),
                    (int)json_integer_value(json_object_get(report, "exit_code")), changes, plural(changes));
    else
        buffer_add_text(&line, "supervisor killed");
    add_safe_line(&line, "%s; workspace %s; %zu processes left; scratch %s",
                  experiment->struck ? "" : ", but the fault did NOT strike",
                  experiment->workspace_unchanged ? "unchanged" : "CHANGED", experiment->survivors,
                  experiment->scratch_removed ? "removed" : "LEFT");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const char *hint = fault ? "" : json_get_text(event, "hint");
        add_safe_line(&line, "%20s%s%s%s", "", json_get_text(event, "detail"), *hint ? "; " : "", hint);
    }
    return print(&line, error);
}

/* Adds a row to `all`, or without that prints one. Returns the status that this run stands for. */
static int try_fault(const struct run_request *request, enum fault fault, const struct strings *roots,
                     json_t *all, struct error *error) {
    struct experiment found = {0};
    int result = experiment_run(&found, request, fault, roots, error);
    AUTO_JSON json_t *report = found.report;
    const char *outcome = json_get_text(report, "outcome");
    TRY(result);
    if (streq(outcome, outcome_names[OUTCOME_ERROR]))
        return refuse(error, "%s", json_get_text(report, "error"));
    if (all) {
        json_t *row =
            json_pack("{ss sb sb sb sb sI sI sO?}", "fault", fault_names[fault], "ok", has_passed(&found),
                      "struck", found.struck, "workspace_unchanged", found.workspace_unchanged,
                      "scratch_removed", found.scratch_removed, "processes_seen", (json_int_t)found.seen,
                      "survivors", (json_int_t)found.survivors, "report", report);
        CHECK(json_append(json_object_get(all, "faults"), row), error, "cannot describe the experiment");
        if (!has_passed(&found))
            CHECK(json_set(all, "ok", json_false()), error, "cannot describe the experiment");
    } else {
        TRY(print_row(fault, &found, error));
    }
    int status = (int)json_integer_value(json_object_get(report, "exit_code"));
    if (streq(outcome, outcome_names[OUTCOME_DENIED]))
        return status;
    return !has_passed(&found) ? EXIT_FAILURE : fault ? 0 : status;
}

/* main() has applied the target's settings, if it is defined. */
static int find_command(struct arguments *arguments, const char *name, const char *directory,
                        struct error *error) {
    const struct policy_target *target = arguments->policy.sources.chosen;
    bool is_default = streq(name, DEFAULT_TARGET);
    arguments->shell_text = target ? target->run : NULL;
    if (!arguments->shell_text && is_default)
        arguments->shell_text = detect_build(directory);
    if (!arguments->shell_text)
        return refuse(error,
                      "the target '%s' has no command%s; define it in " WORKSPACE_POLICY
                      ", as in targets: {%s: {run: make}}",
                      name, is_default ? ", and no known build file is here" : "", name);
    if (arguments->policy.workspace_mode == WORKSPACE_DIRECT)
        return refuse(error, "a target runs speculatively, which --workspace-mode direct cannot");
    return 0;
}

int resilience_main(struct invocation *invocation, struct error *error) {
    struct arguments *arguments = &invocation->arguments;
    const char *name = arguments->target ?: DEFAULT_TARGET;
    AUTO(layout_free) struct layout layout = {0};
    AUTO_JSON json_t *all = NULL;
    struct run_request request;
    TRY(layout_find(&arguments->policy, &invocation->places, &layout, error));
    TRY(find_command(arguments, name, layout.directory, error));
    TRY(request_make(invocation, "resilience inject", &request, error));
    TRY(request_load_gate(invocation, &layout.roots, error));
    request.passes_output = !arguments->json && !arguments->fault;
    request.reports_output = true;
    if (arguments->json)
        all = xcheck(json_pack("{si so so ss sb s[]}", "version", 1, "target", json_text(name), "run",
                               json_text(request.text), "sandbox",
                               sandbox_kind_names[arguments->policy.sandbox], "ok", true, "faults"));
    else
        say("%s: %s", name, request.text);
    int status = 0;
    for (int fault = FAULT_NONE; fault < FAULT_ALL; fault++) {
        if (arguments->fault == FAULT_ALL ? !fault : arguments->fault != fault)
            continue;
        int result = try_fault(&request, fault, &layout.roots, all, error);
        TRY(result);
        status = status ?: result;
    }
    /* A single run's report stands at the top too, so that what reads a report can read this. */
    if (arguments->fault != FAULT_ALL)
        json_object_update(all, json_object_get(json_array_get(json_object_get(all, "faults"), 0), "report"));
    TRY(all ? print_json(all, error) : 0);
    return status;
}
