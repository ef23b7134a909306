#include "sandbox/foreground.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include "sandbox/question_prompt.h"
#include "sandbox/stream_kinds.h"
#include "sandbox/terminal.h"

/* For a command that was asked to end, and for the output of one that has been ended. */
#define GRACE (5 * SECOND)
/* A command that stops itself stops us too only this soon after a key, or it could suspend its own limits. */
#define KEY_WINDOW (2 * SECOND)

/* FIONREAD does not count all that a pty holds. */
#define PTY_BUFFERS (64 * KIB)

/* Nothing tells us that `fg` gave a running job the terminal, or that the command changed its pty's modes. */
#define TERMINAL_POLL (100 * MILLISECOND)
enum {
    ON_INPUT = 1,
    ON_OUTPUT = 2,
    ON_ERRORS = 4
}; /* the bits of exec.terminal */

struct session {
    const struct exec_ops *ops;
    struct foreground *foreground;
    struct exec exec;
    struct buffer input_file;
    struct terminal terminal;
    struct question_prompt prompt;
    struct watch signals, terminal_poll;
    sigset_t mask_before;
    bool has_terminal; /* we are the foreground job, and pass its keys to a pty */
    bool got_interrupt_key;
    bool gave_up;
};

static void send_signal(const struct session *session, const struct exec *exec, int signal) {
    session->ops->signal(session->ops->self, exec, signal);
}

static bool is_same_file(int a, int b) {
    struct stat left, right;
    return fstat(a, &left) == 0 && fstat(b, &right) == 0 && same_inode(&left, &right);
}

static int screen_of(const struct exec *exec) {
    return exec->terminal & ON_OUTPUT   ? STDOUT_FILENO
           : exec->terminal & ON_ERRORS ? STDERR_FILENO
                                        : STDIN_FILENO;
}

static void choose_streams(struct session *session) {
    const struct foreground *foreground = session->foreground;
    struct exec *exec = &session->exec;
    bool passes = foreground->passes_output;
    *exec = (struct exec){
        .argv = foreground->argv,
        .host = {foreground->reads_input ? STDIN_FILENO : -1, passes ? STDOUT_FILENO : -1,
                 passes ? STDERR_FILENO : -1},
        .captures = {NULL, foreground->reports_output ? foreground->out : NULL, foreground->err},
    };
    exec->flags |= foreground->may_linger ? START_MAY_LINGER : 0;
    bool same = passes && is_same_file(STDOUT_FILENO, STDERR_FILENO);
    bool on_terminal = passes && isatty(STDOUT_FILENO);
    exec->terminal = on_terminal ? ON_OUTPUT : passes && isatty(STDERR_FILENO) ? ON_ERRORS : 0;
    if (foreground->reads_input && isatty(STDIN_FILENO))
        exec->terminal |= ON_INPUT;
    else
        stream_kind_of_input(exec->host[0], &exec->kinds, &session->input_file);
    for (int stream = 1; stream < 3 && passes && !foreground->reports_output && !foreground->needs_hints;
         stream++)
        exec->kinds.of[stream] = stream_kind_of_output(stream);
    if (exec->terminal) {
        exec->window = terminal_window(screen_of(exec));
        exec->flags |= terminal_key_flags(screen_of(exec));
        /* In a pipeline others write to the terminal too, so it cannot be raw. */
        exec->flags |= exec->terminal == (ON_INPUT | ON_OUTPUT) ? 0 : START_RAW_OUTPUT;
    }
    if (same && (on_terminal || !foreground->reports_output)) {
        exec->flags |= START_MERGE_OUTPUT;
        exec->captures[STDOUT_FILENO] = foreground->reports_output ? foreground->out : foreground->err;
    }
}

static void follow_window(struct session *session) {
    struct exec *exec = &session->exec;
    struct window now = exec->terminal ? terminal_window(screen_of(exec)) : exec->window;
    if (now.rows == exec->window.rows && now.columns == exec->window.columns)
        return;
    exec->window = now;
    session->ops->resize(session->ops->self, exec, now);
    /* Only a controlling terminal tells the command by itself. */
    if (!is_controlling_terminal(exec->terminal))
        send_signal(session, exec, SIGWINCH);
}

static void follow_modes(struct session *session) {
    struct exec *exec = &session->exec;
    if (!(exec->terminal & ON_INPUT) || session->prompt.destination)
        return;
    bool shared = exec->flags & START_RAW_OUTPUT, ours = terminal_is_ours(STDIN_FILENO);
    struct termios inner;
    if (ours && shared)
        terminal_mirror(&session->terminal, exec_modes(exec, &inner) ? &inner : NULL);
    else if (ours)
        terminal_make_raw(&session->terminal);
    session->has_terminal = ours;
    exec->input.owns_keys = !shared || session->terminal.is_taken;
    /* Another specjail of our job may have the terminal, and restore it before we are done. */
    if (!session->terminal_poll.deadline && (shared || !ours || !session->terminal.is_taken))
        session->terminal_poll.deadline = clock_now() + TERMINAL_POLL;
}

static void follow_terminal(void *owner) {
    follow_modes(owner);
    follow_window(owner);
}

/* Nobody would watch the limits meanwhile, so the whole sandbox stops with us. `whom` is as for kill(). */
static void suspend(struct session *session, pid_t whom, int signal) {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, signal);
    send_signal(session, NULL, SIGSTOP);
    question_prompt_close(&session->prompt);
    /* An editor's last words give the screen back. */
    FOR_TABLE(output, session->exec.outputs)
        relay_drain(output);
    terminal_restore(&session->terminal);
    kill(whom, signal);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    follow_terminal(session);
    send_signal(session, NULL, SIGCONT);
}

static void ask_to_end(struct session *session, int signal) {
    /* `timeout` signals its child and then its group, so a repeat within a moment is the same request. */
    bool insists = session->foreground->interrupted &&
                   session->signals.deadline - clock_now() < GRACE - 200 * MILLISECOND;
    session->gave_up = insists || session->exec.ended;
    if (session->foreground->interrupted)
        return;
    session->foreground->interrupted = true;
    session->signals.deadline = clock_now() + GRACE;
    if (session->foreground->stop_mark)
        write_new_file(session->foreground->scratch, session->foreground->stop_mark, "", 0);
    send_signal(session, &session->exec, signal);
    send_signal(session, &session->exec, SIGCONT);
}

static bool is_ignored(int signal) {
    struct sigaction action;
    return sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

/* To many programs Ctrl-C means "stop this step", so it starts no grace period. Ctrl-\ still does. */
static void press_interrupt(struct session *session) {
    const struct exec *exec = &session->exec;
    session->got_interrupt_key = true;
    session->gave_up |= exec->ended;
    if (!exec->input.relay.loop || !is_controlling_terminal(exec->terminal) ||
        ioctl(exec->input.relay.to.fd, TIOCSIG, SIGINT) < 0)
        send_signal(session, exec, SIGINT);
}

static void take_signal(struct session *session, int signal, bool from_terminal) {
    /* A script starts its background jobs deaf to the keyboard. */
    if (from_terminal && (signal == SIGINT || signal == SIGQUIT) && is_ignored(signal))
        return;
    if (signal == SIGWINCH || signal == SIGCONT)
        follow_terminal(session);
    else if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU)
        suspend(session, getpid(), signal);
    else if (signal == SIGUSR1 || signal == SIGUSR2)
        send_signal(session, &session->exec, signal);
    else if (signal == SIGINT && from_terminal)
        press_interrupt(session);
    else
        ask_to_end(session, signal);
}

static void signalled(void *owner) {
    struct session *session = owner;
    struct signalfd_siginfo info;
    if (!session->signals.revents)
        session->gave_up = true;
    else if (read(session->signals.fd, &info, sizeof info) == sizeof info)
        take_signal(session, (int)info.ssi_signo, info.ssi_code == SI_KERNEL);
}

static int watch_signals(struct session *session) {
    static const int handled[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGUSR1, SIGUSR2,
                                  SIGALRM, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGWINCH};
    sigset_t set;
    sigemptyset(&set);
    FOR_TABLE(signal, handled)
        sigaddset(&set, *signal);
    if (is_ignored(SIGHUP))
        sigdelset(&set, SIGHUP); /* under nohup */
    sigprocmask(SIG_BLOCK, &set, &session->mask_before);
    session->signals = (struct watch){sys(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK)), POLLIN,
                                      .ready = signalled, .owner = session};
    loop_add(session->ops->loop, &session->signals);
    return session->signals.fd;
}

/* A raw terminal sends no SIGTSTP, so we send it to our job for the Ctrl-Z that stopped the command. */
static void follow_stop(struct session *session) {
    struct exec *exec = &session->exec;
    if (exec->stopped && session->has_terminal && clock_now() - exec->input.last_input < KEY_WINDOW)
        suspend(session, 0, SIGTSTP);
    else if (exec->stopped)
        send_signal(session, exec, SIGCONT);
    exec->stopped = false;
}

/* What is left behind holds the output open, and may write to it without end. */
static void leave_outputs(struct session *session) {
    FOR_TABLE(output, session->exec.outputs) {
        int unread = 0, fd = 0;
        if (output->loop)
            ioctl(output->from.fd, FIONREAD, &unread);
        uint64_t enough = output->carried + unread + (session->exec.terminal ? PTY_BUFFERS : 0);
        while (output->loop && !session->gave_up && (fd = relay_leave(output, enough)) < 0)
            session->ops->step(session->ops->self);
        if (fd > 0)
            fds_add(&session->foreground->left_outputs, fd);
    }
}

static void relay_until_done(struct session *session) {
    const struct exec_ops *ops = session->ops;
    struct exec *exec = &session->exec;
    while (!exec->ended && !session->gave_up) {
        bool had_started = exec->started;
        ops->step(ops->self);
        if (session->foreground->after_step && !exec->ended)
            session->foreground->after_step(session->foreground->owner);
        follow_stop(session);
        /* Echo must be off by the time that a request for a password is read. */
        if (!had_started || exec->flags & START_RAW_OUTPUT)
            follow_modes(session);
        if (question_prompt_follow(&session->prompt))
            follow_modes(session);
    }
    question_prompt_close(&session->prompt);
    if (exec->lingering && !session->foreground->interrupted)
        leave_outputs(session);
    if (session->foreground->interrupted || session->gave_up)
        exec->lingering = 0;
    if (ops->wind_down(ops->self, session->gave_up))
        session->signals.deadline = clock_now() + GRACE;
    while (!exec_is_done(exec) && !session->gave_up)
        ops->step(ops->self);
    ops->leave(ops->self);
}

static void note_interrupt(struct session *session) {
    struct foreground *foreground = session->foreground;
    const struct exec *exec = &session->exec;
    if (exec->ending.signal != SIGINT)
        return;
    foreground->owed = exec->input.saw_interrupt    ? INTERRUPT_OUR_JOB
                       : session->got_interrupt_key ? INTERRUPT_US
                                                    : INTERRUPT_NOBODY;
    foreground->interrupted |= foreground->owed != INTERRUPT_NOBODY;
}

/* A full-screen program that was killed could not give the screen back. */
static void mend_screen(const struct session *session) {
    const struct exec *exec = &session->exec;
    int screen = screen_of(exec);
    if (exec->terminal & ~ON_INPUT && exec->ending.signal && exec->outputs[screen - 1].saw_escape &&
        terminal_is_ours(screen))
        terminal_reset(screen);
}

static void session_close(struct session *session) {
    loop_remove(session->ops->loop, &session->terminal_poll);
    exec_close(&session->exec);
    buffer_free(&session->input_file);
    terminal_restore(&session->terminal);
    loop_remove(session->ops->loop, &session->signals);
    fd_close(&session->signals.fd);
    sigprocmask(SIG_SETMASK, &session->mask_before, NULL);
}

int foreground_exec(const struct exec_ops *ops, struct foreground *foreground, struct error *error) {
    AUTO(session_close) struct session session = {ops, foreground};
    choose_streams(&session);
    session.prompt = (struct question_prompt){ops->asking, &session.exec};
    CHECK(watch_signals(&session), error, "cannot watch for signals");
    session.terminal_poll = (struct watch){.ready = follow_terminal, .owner = &session};
    loop_add(ops->loop, &session.terminal_poll);
    follow_modes(&session);
    TRY(ops->start(ops->self, &session.exec, error));
    relay_until_done(&session);
    note_interrupt(&session);
    mend_screen(&session);
    foreground->ending = session.exec.ending;
    foreground->was_silent = !session.exec.outputs[0].carried && !session.exec.outputs[1].carried;
    foreground->lingering = session.exec.lingering;
    int last = session.exec.flags & START_MERGE_OUTPUT ? STDOUT_FILENO : STDERR_FILENO;
    foreground->ends_mid_line =
        foreground->passes_output && capture_ends_mid_line(session.exec.captures[last]);
    FOR_TABLE(output, session.exec.outputs)
        if (output->error != -EPIPE && output->error != -ECONNRESET)
            foreground->output_error = foreground->output_error ?: output->error;
    return 0;
}

static int start_here(void *sandbox, struct exec *exec, struct error *error) {
    exec->flags |= START_LAST;
    /* Another kernel's streams end with its last command. */
    if (((struct sandbox *)sandbox)->in.backend->is_bridged)
        exec->flags &= ~START_MAY_LINGER;
    return sandbox_start(sandbox, exec, error);
}

static void step_here(void *sandbox) {
    sandbox_step_following(sandbox);
}

static void signal_here(void *sandbox, const struct exec *exec, int signal) {
    sandbox_signal(sandbox, exec, signal);
}

static void resize_here(void *sandbox, const struct exec *exec, struct window window) {
    sandbox_resize(sandbox, exec, window);
}

static bool lingers(const struct sandbox *sandbox) {
    return sandbox->execs && sandbox->execs->lingering;
}

static bool wind_down_here(void *self, bool gave_up) {
    struct sandbox *sandbox = self;
    if (!lingers(sandbox) && (!sandbox->in.backend->is_bridged || gave_up))
        sandbox_end(sandbox);
    return sandbox->fault;
}

static void leave_here(void *self) {
    struct sandbox *sandbox = self;
    if (lingers(sandbox))
        sandbox_forget(sandbox, sandbox->execs);
    else
        sandbox_end(sandbox);
}

int foreground_run(struct sandbox *sandbox, struct foreground *foreground, struct error *error) {
    struct exec_ops here = {sandbox->in.loop, sandbox,     start_here,
                            step_here,        signal_here, resize_here,
                            wind_down_here,   leave_here,  foreground->asks ? sandbox : NULL};
    TRY(foreground->before_start ? foreground->before_start(foreground->owner, error) : 0);
    return foreground_exec(&here, foreground, error);
}

void foreground_pass_interrupt(enum interrupt owed) {
    /* A session's leader has no shell above it, and its parent wants an exit status. */
    if (owed != INTERRUPT_NOBODY && getsid(0) != getpid())
        kill(owed == INTERRUPT_OUR_JOB ? 0 : getpid(), SIGINT);
}
