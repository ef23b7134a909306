/* The method `run_code`. To the gate, the audit log and the report, a cell is the command `python3 -c
 * SOURCE`. Cells run in the order of their calls. */
#include "daemon/job.h"
#include "sandbox/hints.h"

#define MAX_SOURCE (4 * MIB)
/* Code may catch an interrupt, or be in a library that does not look for one. */
#define INTERRUPT_PERIOD SECOND
#define MAX_INTERRUPTS 5

static const char loss_notice[] =
    "specjail: this is a new interpreter, without the earlier variables and "
    "imports. The last one was ended, as by a commit, a rollback or a limit, or "
    "has stayed behind at a fork.\n";

static void interrupt(struct job *job) {
    struct interpreter *interpreter = &job->daemon->interpreter;
    struct sandbox *sandbox = &job->daemon->run.sandbox;
    if (interpreter->cell != job->cell || interpreter->exec.ended)
        return;
    bool gives_up = job->cell->interrupts++ >= MAX_INTERRUPTS;
    job->deadline.deadline = clock_now() + (gives_up ? KILL_PATIENCE : INTERRUPT_PERIOD);
    if (gives_up)
        sandbox_time_out(sandbox, &interpreter->exec, job->timeout);
    else
        interpreter_interrupt(interpreter);
}

static void timed_out(void *owner) {
    struct job *job = owner;
    struct daemon *daemon = job->daemon;
    if (daemon->interpreter.cell != job->cell)
        return;
    if (!job->cell->interrupts)
        job->exec.killed = KILLED_FOR_TIME;
    if (job->exec.killed && daemon->run.request.policy->on_limit != ON_LIMIT_KILL)
        sandbox_time_out(&daemon->run.sandbox, NULL, job->timeout);
    else
        interrupt(job);
}

void cell_cancel(struct job *job) {
    if (!job->begun)
        exec_abandon(&job->exec);
    else if (!job->cell->interrupts)
        interrupt(job);
}

int method_run_code(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    AUTO(job_free) struct job *job = job_new(daemon, request);
    const char *source;
    if (!request->peer)
        return 0;
    TRY(param_text(request->params, "source", &source, error));
    if (strlen(source) > MAX_SOURCE)
        return refuse(error, "'source' can have at most %d MiB", (int)(MAX_SOURCE / MIB));
    strings_add(&job->argv, INTERPRETER_PROGRAM);
    strings_add(&job->argv, "-c");
    strings_add(&job->argv, source);
    job->cell = cell_new(job->argv.items[2]);
    TRY(job_read_terms(job, error) ?: job_pass_gate(job, error));
    if (request->result)
        return 0;
    TRY(daemon_refresh(daemon, request, error));
    if (job_early_signal(job))
        cell_cancel(job);
    request->job = TAKE(job);
    return RPC_TAKEN;
}

static void begin(struct job *job) {
    struct daemon *daemon = job->daemon;
    struct error error;
    job_begin(job, timed_out);
    if (interpreter_run(&daemon->interpreter, &daemon->run.sandbox, job->cell, &error) < 0) {
        job->exec.failure = xstrdup(error.text);
        job->exec.ended = true;
    } else if (job->cell->follows_loss) {
        capture_add(&job->cell->texts[CELL_STDERR], loss_notice, strlen(loss_notice));
    }
}

static void end_as_done(struct job *job) {
    AUTO(buffer_free) struct buffer message = {0};
    job->exec.ending.code = job->cell->status;
    job->exec.ended = true;
    /* A hint is about something that the code could not reach, which the last line of a traceback names. */
    capture_write(&job->cell->texts[CELL_ERROR_MESSAGE], &message);
    if (message.size && job->daemon->run.sandbox.link)
        hints_explain(&job->daemon->run.sandbox, &job->argv, message.data, message.size);
}

static void end_with(struct job *job, struct exec *interpreter) {
    struct capture *texts = job->cell->texts;
    const struct ending *ending = &interpreter->ending;
    AUTO(buffer_free) struct buffer message = {0};
    job->exec.ending = *ending;
    job->exec.saw_oom = interpreter->saw_oom;
    job->exec.failure = TAKE(interpreter->failure);
    if (interpreter->killed == KILLED_FOR_MEMORY)
        job->exec.killed = KILLED_FOR_MEMORY;
    job->exec.ended = true;
    if (job->exec.failure || ending->exec_error)
        return;
    buffer_addf(&message, "the interpreter %s %d, and its variables and imports are lost",
                ending->signal ? "was killed by signal" : "exited with status",
                ending->signal ?: ending->code);
    for (enum cell_part part = CELL_ERROR_NAME; part <= CELL_TRACEBACK; part++) {
        capture_free(&texts[part]);
        texts[part] = (struct capture){KIB};
    }
    capture_add(&texts[CELL_ERROR_NAME], "InterpreterDied", strlen("InterpreterDied"));
    capture_add(&texts[CELL_ERROR_MESSAGE], buffer_text(&message), message.size);
}

void cells_advance(struct daemon *daemon) {
    struct interpreter *interpreter = &daemon->interpreter;
    const struct sandbox *sandbox = &daemon->run.sandbox;
    if (interpreter_has_ended(interpreter)) {
        FOR_JOBS(struct job, job, &daemon->rpc)
            if (job->cell && job->cell == interpreter->cell)
                end_with(job, &interpreter->exec);
        interpreter_close(interpreter);
    }
    FOR_JOBS(struct job, job, &daemon->rpc) {
        if (!job->cell || job->exec.ended)
            continue;
        if (job->cell->is_done)
            end_as_done(job);
        else if (!job->begun && (!sandbox->link || sandbox->fault))
            exec_abandon(&job->exec);
        else if (!job->begun && !interpreter->cell && !interpreter->exec.ended)
            begin(job);
    }
}

/* `name` is the report's field that it belongs to. */
static int set_text(json_t *report, const char *name, json_t *holder, const char *key,
                    const struct capture *text) {
    AUTO(buffer_free) struct buffer bytes = {0};
    capture_write(text, &bytes);
    TRY(buffer_status(&bytes) ?: json_set_bytes(holder, key, buffer_text(&bytes), bytes.size));
    return capture_is_cut(text) ? json_append(json_object_get(report, "truncated_fields"), json_string(name))
                                : 0;
}

int cell_fill_report(const struct cell *cell, json_t *report) {
    static const char *const keys[] = {"stdout", "stderr", "value", "name", "message", "traceback"};
    bool has_exception = cell->texts[CELL_ERROR_NAME].total;
    json_t *exception = has_exception ? json_object() : json_null();
    TRY(json_set(report, "exception", exception) ?: json_set(report, "value", json_null()));
    for (enum cell_part part = 0; part < CELL_TEXTS; part++)
        if (part >= CELL_ERROR_NAME && has_exception)
            TRY(set_text(report, short_format("exception.%s", keys[part]).text, exception, keys[part],
                         &cell->texts[part]));
        else if (part < CELL_ERROR_NAME && cell->texts[part].total)
            TRY(set_text(report, keys[part], report, keys[part], &cell->texts[part]));
    if (cell->lacks_images)
        TRY(json_append(json_object_get(report, "truncated_fields"), json_string("images")));
    return json_set(report, "images", json_incref(cell->images))
               ?: json_set(report, "state_lost", json_boolean(cell->follows_loss || cell->lost_interpreter));
}
