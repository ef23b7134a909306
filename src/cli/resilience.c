/* `resilience inject`. */
#include "ops/resilience.h"

#include "base/text.h"
#include "cli/output.h"
#include "cli/request.h"
#include "policy/resolve.h"

static int find_target(struct arguments *arguments, const struct places *places, const char *name,
                       struct error *error) {
    AUTO(layout_free) struct layout layout = {0};
    const char *text = NULL;
    int found = policy_apply_target(&arguments->policy, name, &text, error);
    if (found != -ENOENT)
        TRY(found);
    if (!text && streq(name, DEFAULT_TARGET)) {
        TRY(layout_find(&arguments->policy, places, &layout, error));
        text = detect_build(layout.directory);
    }
    if (!text)
        return refuse(error,
                      "the target '%s' has no command%s; define it in " WORKSPACE_POLICY
                      ", as in targets: {%s: {run: make}}",
                      name, streq(name, DEFAULT_TARGET) ? ", and no known build file is here" : "", name);
    if (arguments->policy.workspace_mode == WORKSPACE_DIRECT)
        return refuse(error, "a target runs speculatively, which --workspace-mode direct cannot");
    return (arguments->shell_text = strdup(text)) ? 0 : out_of_memory(error);
}

static json_t *describe(enum fault fault, const struct findings_of_fault *findings) {
    return json_pack("{s:s, s:b, s:b, s:b, s:b, s:I, s:I, s:O?}", "fault", fault_names[fault], "ok",
                     experiment_passed(findings), "struck", findings->struck, "workspace_unchanged",
                     findings->workspace_unchanged, "scratch_removed", findings->scratch_removed,
                     "processes_seen", (json_int_t)findings->seen, "survivors",
                     (json_int_t)findings->survivors, "report", findings->report);
}

static int print_row(enum fault fault, const struct findings_of_fault *findings, struct error *error) {
    const json_t *report = findings->report;
    const json_t *events = json_object_get(report, "events");
    size_t changes = json_array_size(json_object_get(report, "changes"));
    AUTO(buffer_free) struct buffer line = {0};
    buffer_addf(&line, "%-4s  %-12s  ", experiment_passed(findings) ? "ok" : "FAIL",
                fault ? fault_names[fault] : "no fault");
    if (report)
        buffer_addf(&line, "%s with status %d, %zu change%s dropped", json_get_text(report, "outcome"),
                    (int)json_integer_value(json_object_get(report, "exit_code")), changes, plural(changes));
    else
        buffer_add_text(&line, "supervisor killed");
    buffer_addf(&line, "%s; workspace %s; %zu processes left; scratch %s\n",
                findings->struck ? "" : ", but the fault did NOT strike",
                findings->workspace_unchanged ? "unchanged" : "CHANGED", findings->survivors,
                findings->scratch_removed ? "removed" : "LEFT");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        buffer_addf(&line, "%20s", "");
        text_add_safe(&line, json_get_text(event, "detail"));
        buffer_add_text(&line, !fault && *json_get_text(event, "hint") ? "; " : "");
        text_add_safe(&line, fault ? "" : json_get_text(event, "hint"));
        buffer_add_text(&line, "\n");
    }
    return print(&line, error);
}

/* Returns the status that this run stands for. */
static int try_fault(const struct experiment *experiment, json_t *rows, bool as_json, struct error *error) {
    struct findings_of_fault findings = {0};
    int result = experiment_run(experiment, &findings, error);
    AUTO_JSON json_t *report = findings.report;
    TRY(result);
    if (streq(json_get_text(report, "outcome"), outcome_names[OUTCOME_ERROR]))
        return refuse(error, "%s", json_get_text(report, "error"));
    CHECK(json_append(rows, describe(experiment->fault, &findings)), error, "cannot describe the experiment");
    if (!as_json)
        TRY(print_row(experiment->fault, &findings, error));
    int status = (int)json_integer_value(json_object_get(report, "exit_code"));
    if (streq(json_get_text(report, "outcome"), outcome_names[OUTCOME_DENIED]))
        return status;
    return !experiment_passed(&findings) ? EXIT_FAILURE : experiment->fault ? 0 : status;
}

/* A single run's report stands at the top too, so that what reads a report can read this. */
static int print_results(const struct arguments *arguments, const char *name, json_t *rows,
                         struct error *error) {
    bool all_passed = true;
    for (size_t i = 0; i < json_array_size(rows); i++)
        all_passed &= json_is_true(json_object_get(json_array_get(rows, i), "ok"));
    AUTO_JSON json_t *all =
        json_pack("{s:i, s:o, s:o, s:s, s:b, s:O}", "version", 1, "target", json_text(name), "run",
                  json_text(arguments->shell_text), "sandbox", sandbox_kind_names[arguments->policy.sandbox],
                  "ok", all_passed, "faults", rows);
    if (json_array_size(rows) == 1)
        json_object_update(all, json_object_get(json_array_get(rows, 0), "report"));
    return print_json(all, error);
}

int resilience_main(struct invocation *invocation, struct error *error) {
    struct arguments *arguments = &invocation->arguments;
    const char *name = arguments->target ?: DEFAULT_TARGET;
    AUTO(layout_free) struct layout layout = {0};
    AUTO_JSON json_t *rows = json_array();
    struct experiment experiment = {.roots = &layout.roots};
    TRY(find_target(arguments, &invocation->places, name, error));
    TRY(request_make(invocation, "resilience inject", &experiment.request, error));
    TRY(layout_find(&arguments->policy, &invocation->places, &layout, error));
    TRY(request_load_gate(invocation, &layout.roots, error));
    experiment.request.passes_output = !arguments->json && !arguments->fault;
    experiment.request.reports_output = true;
    if (!arguments->json)
        say("%s: %s", name, arguments->shell_text);
    int status = 0;
    for (experiment.fault = FAULT_NONE; experiment.fault < FAULT_ALL; experiment.fault++) {
        if (arguments->fault == FAULT_ALL ? !experiment.fault : arguments->fault != experiment.fault)
            continue;
        int result = try_fault(&experiment, rows, arguments->json, error);
        TRY(result);
        status = status ?: result;
    }
    if (arguments->json)
        TRY(print_results(arguments, name, rows, error));
    return status;
}
