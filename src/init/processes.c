#include "init/processes.h"

#include <ctype.h>
#include <stdio.h>

#include "base/cursor.h"

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_PARENT = 4,
    STAT_GROUP = 5,
    STAT_START = 22,
    STAT_RSS = 24
};

static void read_thread(int directory, const char *name, struct process *process) {
    char path[64], text[1024];
    uint64_t fields[STAT_RSS + 1];
    snprintf(path, sizeof path, "%s/stat", name);
    /* The program's name, in parentheses, may hold anything. */
    char *at = read_small(directory, path, text, sizeof text) > 0 ? strrchr(text, ')') : NULL;
    if (!at || strlen(at) < 5)
        return;
    enum process_state state = strchr("ZX", at[2]) ? GONE
                               : at[2] == 'T'      ? STOPPED
                               : at[2] == 't'      ? TRACED
                               : at[2] == 'R'      ? RUNNING
                                                   : ASLEEP;
    at += 3;
    for (int field = STAT_PARENT; field <= STAT_RSS; field++)
        fields[field] = strtoull(at, &at, 10);
    process->state = MAX(process->state, state);
    process->parent = (pid_t)fields[STAT_PARENT];
    process->group = (pid_t)fields[STAT_GROUP];
    process->started = MIN(process->started ?: UINT64_MAX, fields[STAT_START]);
    process->rss = MAX(process->rss, fields[STAT_RSS] * getpagesize());
}

int processes_list(struct processes *processes) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int proc = open_at(AT_FDCWD, "/proc", O_PATH | O_DIRECTORY);
    TRY(proc);
    TRY(directory_list(proc, &names));
    FOR_EACH(name, &names) {
        AUTO(strings_free) struct strings threads = {0};
        char path[64];
        if (!isdigit(**name) || streq(*name, "1"))
            continue;
        struct process *process = LIST_ADD(processes);
        process->pid = (pid_t)strtol(*name, NULL, 10);
        snprintf(path, sizeof path, "%s/task", *name);
        AUTO_CLOSE int directory = open_at(proc, path, O_PATH | O_DIRECTORY);
        directory_list(directory, &threads);
        FOR_EACH(thread, &threads)
            read_thread(directory, *thread, process);
    }
    return 0;
}

void processes_free(struct processes *processes) {
    free(processes->items);
}

enum process_state process_state(pid_t pid) {
    struct process process = {0};
    read_thread(AT_FDCWD, short_format("/proc/%d", pid).text, &process);
    return process.state;
}
