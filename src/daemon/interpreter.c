#include "daemon/interpreter.h"

#include "base/json.h"

#define MAX_STREAM MIB
#define MAX_TEXT (64 * KIB)
/* Another kernel's output may follow the exit. A process that holds the pipe open must not delay it for ever.
 */
#define LAST_WORDS (2 * SECOND)

extern const char interpreter_source[];

struct cell *cell_new(const char *source) {
    struct cell *cell = xcalloc(1, sizeof *cell);
    *cell = (struct cell){source, .images = xcheck(json_array())};
    for (enum cell_part part = 0; part < CELL_TEXTS; part++)
        cell->texts[part].limit = part <= CELL_STDERR ? MAX_STREAM : MAX_TEXT;
    return cell;
}

void cell_free(struct cell *cell) {
    if (!cell)
        return;
    FOR_TABLE(text, cell->texts)
        capture_free(text);
    json_decref(cell->images);
    free(cell);
}

static void kill_all(void *owner) {
    const struct interpreter *interpreter = owner;
    if (interpreter->sandbox->link)
        link_send(interpreter->sandbox->link, FRAME_KILL, interpreter->exec.id, NULL, NULL);
}

void interpreter_interrupt(const struct interpreter *interpreter) {
    if (interpreter->link)
        link_send(interpreter->link, FRAME_SIGNAL, interpreter->number, NULL, NULL);
}

/* If the link has broken, the interpreter is about to end, and the cell with it. */
static void send_cell(const struct interpreter *interpreter) {
    const struct cell *cell = interpreter->cell;
    link_send_bytes(interpreter->link, FRAME_START, interpreter->number, cell->source, strlen(cell->source));
    if (cell->interrupts)
        interpreter_interrupt(interpreter);
}

static int take_streams(void *owner, struct frame *frame) {
    struct interpreter *interpreter = owner;
    struct loop *loop = interpreter->sandbox->in.loop;
    int *fds = frame->streams.fds;
    if (frame->type != FRAME_STARTED)
        return 0;
    if (interpreter->link || frame->streams.count != 3)
        return -EBADMSG;
    struct link_options options = {fd_take(&fds[1]), fd_take(&fds[0]), .handle = interpreter_take_frame,
                                   .owner = interpreter, .on_break = &interpreter->broken};
    TRY(link_new(loop, &options, &interpreter->link));
    send_cell(interpreter);
    return relay_start(&interpreter->exec.outputs[1], loop, fd_take(&fds[2]), -1, &interpreter->complaints);
}

static void stop_waiting(void *owner) {
    ((struct interpreter *)owner)->has_waited = true;
}

static int start(struct interpreter *interpreter, struct sandbox *sandbox, struct error *error) {
    static char *words[] = {INTERPRETER_PROGRAM, "-c", (char *)interpreter_source, NULL};
    static const struct strings argv = {words, COUNT(words) - 1};
    interpreter->exec = (struct exec){&argv, .forward = take_streams, .owner = interpreter};
    TRY(sandbox_start(sandbox, &interpreter->exec, error));
    interpreter->sandbox = sandbox;
    interpreter->complaints.limit = MAX_TEXT;
    interpreter->broken = (struct watch){.ready = kill_all, .owner = interpreter};
    interpreter->last_words = (struct watch){.ready = stop_waiting, .owner = interpreter};
    loop_add(sandbox->in.loop, &interpreter->broken);
    loop_add(sandbox->in.loop, &interpreter->last_words);
    return 0;
}

int interpreter_run(struct interpreter *interpreter, struct sandbox *sandbox, struct cell *cell,
                    struct error *error) {
    if (!interpreter->sandbox) {
        TRY(start(interpreter, sandbox, error));
        cell->follows_loss = interpreter->has_variables;
        interpreter->has_variables = false;
    }
    interpreter->cell = cell;
    interpreter->number++;
    if (interpreter->link)
        send_cell(interpreter);
    return 0;
}

bool interpreter_has_ended(struct interpreter *interpreter) {
    struct watch *timer = &interpreter->last_words;
    if (!interpreter->sandbox || !interpreter->exec.ended)
        return false;
    timer->deadline = timer->deadline ?: clock_now() + LAST_WORDS;
    return !interpreter->sandbox->link || !interpreter->link || interpreter->has_waited ||
           (link_status(interpreter->link) && exec_is_done(&interpreter->exec));
}

void interpreter_close(struct interpreter *interpreter) {
    struct sandbox *sandbox = interpreter->sandbox;
    struct cell *cell = interpreter->cell;
    AUTO(buffer_free) struct buffer complaints = {0};
    capture_write(&interpreter->complaints, &complaints);
    if (cell) {
        capture_add(&cell->texts[CELL_STDERR], buffer_text(&complaints), complaints.size);
        cell->lost_interpreter = true;
    }
    kill_all(interpreter);
    sandbox_forget(sandbox, &interpreter->exec);
    exec_close(&interpreter->exec);
    link_free(interpreter->link);
    loop_remove(sandbox->in.loop, &interpreter->broken);
    loop_remove(sandbox->in.loop, &interpreter->last_words);
    capture_free(&interpreter->complaints);
    *interpreter = (struct interpreter){.has_variables = interpreter->has_variables && !cell};
}
