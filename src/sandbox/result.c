#include "sandbox/result.h"

#include "sandbox/hints.h"
#include "sandbox/pushes.h"
#include "sandbox/view_warnings.h"

const char *const disposition_names[] = {"discarded", "committed", "kept", "rolled_back", "conflict", "held"};
const char *const outcome_names[] = {"exited",    "signaled", "timeout", "limit",
                                     "violation", "denied",   "error"};

bool result_pass_gate(struct result *result, bool can_ask, bool is_approved) {
    const struct judgement *judgement = &result->judgement;
    bool asks = !judgement->denials.count && judgement->questions.count;
    if (!judgement->denials.count && (!asks || is_approved)) {
        FOR_EACH(question, &judgement->questions)
            event_set_aside(events_add(&result->events, EVENT_GATE, false, NULL, "approved: %s", *question));
        return true;
    }
    result->outcome = OUTCOME_DENIED;
    FOR_EACH(reason, asks ? &judgement->questions : &judgement->denials)
        events_add(&result->events, EVENT_GATE, true,
                   asks && !can_ask ? "it needs a person's yes, at a terminal" : NULL, "%s", *reason);
    return false;
}

void result_conclude(struct result *result, struct sandbox *sandbox) {
    int exec_error = (int)result->ending.exec_error;
    result->outcome = sandbox->fault ?: result->ending.signal ? OUTCOME_SIGNALED : OUTCOME_EXITED;
    result->error = sandbox->error;
    if (result->outcome == OUTCOME_EXITED && exec_error)
        error_set(&result->error, 0, "%.900s: %s", result->argv->items[0],
                  exec_error == ENOENT ? "command not found" : strerror(exec_error));
    if (!sandbox->execs)
        questions_end(sandbox);
    hints_review_refusals(sandbox, result->argv);
    /* First, so that no flood of other events leaves them out. */
    pushes_add_events(result->proxied, &result->events);
    events_add_all(&result->events, &sandbox->events);
    warn_skipped_symlinks(sandbox, &result->events);
    if (!sandbox->fault)
        events_free(&sandbox->events);
}

void result_add_objections(struct result *result, enum event_kind kind, const struct objections *objections,
                           const char *hint) {
    FOR_EACH(objection, objections)
        event_set_aside(events_add(&result->events, kind, false, *objection->path ? hint : NULL, "%s%s%s",
                                   objection->path, *objection->path ? " " : "", objection->why));
}

void result_fail(struct result *result, const struct error *error) {
    result->outcome = OUTCOME_ERROR;
    result->error = *error;
}

void result_free(struct result *result) {
    judgement_free(&result->judgement);
    events_free(&result->events);
    json_decref(TAKE(result->proxied));
    capture_free(&result->out);
    capture_free(&result->err);
}

int result_exit_code(const struct result *result) {
    const struct ending *ending = &result->ending;
    switch (result->outcome) {
    case OUTCOME_EXITED:
        return !ending->exec_error            ? ending->code
               : ending->exec_error == ENOENT ? STATUS_NOT_FOUND
                                              : STATUS_CANNOT_EXECUTE;
    case OUTCOME_SIGNALED:
        return STATUS_SIGNAL_BASE + ending->signal;
    case OUTCOME_TIMEOUT:
        return STATUS_TIMEOUT;
    case OUTCOME_DENIED:
        return STATUS_DENIED;
    case OUTCOME_ERROR:
        return STATUS_FAILED;
    default:
        return STATUS_VIOLATION;
    }
}

int result_status(const struct result *result) {
    return result->commit_failed || result->disposition >= DISPOSITION_CONFLICT ? STATUS_NOT_COMMITTED
                                                                                : result_exit_code(result);
}
