#include "init/tool.h"

#include <signal.h>

#include "base/fd.h"
#include "base/text.h"
#include "init/processes.h"
#include "policy/agent.h"

static uint64_t status_field(pid_t pid, const char *key) {
    char text[4096] = "";
    read_small(AT_FDCWD, short_format("/proc/%d/status", pid).text, text, sizeof text);
    return text_field(text, key);
}

static struct process *find(const struct processes *processes, pid_t pid) {
    FOR_EACH(process, processes)
        if (process->pid == pid)
            return process;
    return NULL;
}

/* A launcher starts the real client in its own process group. That has threads, and a tool's shell has none.
 */
static bool is_client(const struct process *process, pid_t client) {
    return process->pid == client || (process->group == client && status_field(process->pid, "Threads:") > 1);
}

/* Marks the children of those that are marked, and the others in their process groups. */
static bool spread(const struct processes *processes, pid_t client) {
    bool has_more = false;
    FOR_EACH(process, processes)
        FOR_EACH(marked, processes) {
            if (process->command)
                break;
            process->command =
                marked->command && (process->parent == marked->pid ||
                                    (process->group == marked->group && marked->group != client));
            has_more |= process->command;
        }
    return has_more;
}

/* So that the model learns why. The client's own streams are the user's screen, and a socket cannot be
 * opened. O_EXCL keeps the filter from asking init itself about the call. */
static void tell_tool(pid_t tool, pid_t client, const char *call) {
    AUTO_FREE char *line =
        xasprintf("specjail: violation: %s is forbidden in the sandbox, so this command was ended\n", call);
    AUTO_CLOSE int stream = open_at(AT_FDCWD, short_format("/proc/%d/fd/2", tool).text,
                                    O_WRONLY | O_NONBLOCK | O_NOCTTY | O_EXCL);
    struct stat own, clients;
    if (stream < 0 || fstat(stream, &own) < 0)
        return;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (stat(short_format("/proc/%d/fd/%d", client, fd).text, &clients) < 0 || same_inode(&own, &clients))
            return;
    lseek(stream, 0, SEEK_END);
    BEST_EFFORT(write(stream, line, strlen(line)));
}

static void signal_marked(const struct processes *processes, pid_t client, int signal) {
    FOR_EACH(process, processes)
        if (process->command &&
            (process->group <= 1 || process->group == client || kill(-process->group, signal) < 0))
            kill(process->pid, signal);
}

/* The script of agent.wraps_shell, which only passes its child's status on. */
static bool is_wrapper(pid_t pid) {
    char words[128] = "";
    read_small(AT_FDCWD, short_format("/proc/%d/cmdline", pid).text, words, sizeof words - 1);
    return after_prefix(words + strlen(words) + 1, AGENT_DIRECTORY "/");
}

/* It shares their process group, so they are killed one by one. They have stopped, so a new list has all. */
static bool kill_all_but(pid_t wrapper, pid_t client) {
    AUTO(processes_free) struct processes processes = {0};
    struct process *top = processes_list(&processes) == 0 ? find(&processes, wrapper) : NULL;
    if (!top)
        return false;
    top->command = true;
    while (spread(&processes, client))
        continue;
    FOR_EACH(process, &processes)
        if (process->command)
            kill(process->pid, process == top ? SIGCONT : SIGKILL);
    return true;
}

void tool_kill(pid_t thread, pid_t client, const char *call) {
    AUTO(processes_free) struct processes processes = {0};
    pid_t caller = (pid_t)status_field(thread, "Tgid:");
    struct process *top = processes_list(&processes) == 0 ? find(&processes, caller) : NULL, *parent;
    if (!top) {
        kill(thread, SIGKILL);
        return;
    }
    /* The list is no snapshot, so with reused pids the parents could form a cycle. */
    for (size_t steps = 0;
         steps < processes.count && (parent = find(&processes, top->parent)) && !is_client(parent, client);
         steps++)
        top = parent;
    top->command = true;
    while (spread(&processes, client))
        continue;
    /* All stop before any dies, or a shell would go on to its next line. */
    signal_marked(&processes, client, SIGSTOP);
    tell_tool(top->pid, client, call);
    if (top->pid == caller || !is_wrapper(top->pid) || !kill_all_but(top->pid, client))
        signal_marked(&processes, client, SIGKILL);
}
