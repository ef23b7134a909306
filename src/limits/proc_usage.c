#include "limits/proc_usage.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/cursor.h"
#include "base/text.h"

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    STAT_STATE = 3,
    STAT_PARENT = 4,
    STAT_FLAGS = 9,
    STAT_UTIME = 14,
    STAT_CSTIME = 17,
    STAT_THREADS = 20,
    STAT_START = 22,
    STAT_VSIZE = 23,
    STAT_RSS = 24
};

/* In STAT_FLAGS: it has not called execve since it was forked. */
#define FORKED_WITHOUT_EXEC 0x40

struct process {
    char name[16]; /* of a directory in /proc that shows its memory and files */
    uint64_t fields[STAT_RSS + 1];
};

static int read_part(int proc, const char *name, const char *part, char *text, size_t size) {
    return read_small(proc, short_format("%s/%s", name, part).text, text, size);
}

static int list_part(int proc, const char *name, const char *part, struct strings *names) {
    int directory = open_at(proc, short_format("%s/%s", name, part).text, O_PATH | O_DIRECTORY);
    directory_list(directory, names);
    return directory;
}

static bool read_process(int proc, const char *name, struct process *process) {
    char text[1024];
    /* The program's name, in parentheses, may hold anything. */
    char *at = read_part(proc, name, "stat", text, sizeof text) > 0 ? strrchr(text, ')') : NULL;
    if (!at || strlen(at) < 3)
        return false;
    snprintf(process->name, sizeof process->name, "%s", name);
    process->fields[STAT_STATE] = (uint8_t)at[2];
    at += 3;
    for (int field = STAT_STATE + 1; field <= STAT_RSS; field++)
        process->fields[field] = strtoull(at, &at, 10);
    return true;
}

uint64_t proc_usage_start(int proc, const char *name) {
    struct process process;
    return read_process(proc, name, &process) ? process.fields[STAT_START] : 0;
}

/* When its first thread has exited, a process seems to have no memory. Another thread still shows it. */
static void find_live_thread(int proc, struct process *process) {
    AUTO(strings_free) struct strings threads = {0};
    AUTO_CLOSE int directory = list_part(proc, process->name, "task", &threads);
    if (directory >= 0 && threads.count > 1)
        read_process(proc, threads.items[threads.count - 1], process);
}

static void each_process(int proc, void (*visit)(void *, int, const struct process *), void *context) {
    AUTO(strings_free) struct strings names = {0};
    directory_list(proc, &names);
    FOR_EACH(name, &names) {
        struct process process;
        if (!isdigit(**name) || !read_process(proc, *name, &process))
            continue;
        if (process.fields[STAT_STATE] == 'Z' && process.fields[STAT_THREADS] > 1)
            find_live_thread(proc, &process);
        visit(context, proc, &process);
    }
}

static uint64_t resident(const struct process *process) {
    return process->fields[STAT_RSS] * getpagesize();
}

static int64_t time_field(const struct process *process, int field) {
    return (int64_t)process->fields[field] * (SECOND / sysconf(_SC_CLK_TCK));
}

static void count(void *context, int proc, const struct process *process) {
    struct proc_usage *usage = context;
    for (int field = STAT_UTIME; field <= STAT_CSTIME; field++)
        usage->cpu += time_field(process, field);
    if (streq(process->name, "1"))
        return;
    usage->tasks += MAX(process->fields[STAT_THREADS], 1);
    usage->resident += resident(process);
}

struct proc_usage proc_usage_take(const struct probes *probes) {
    struct proc_usage usage = {0};
    each_process(probes->proc, count, &usage);
    return usage;
}

bool proc_usage_is_empty(const struct probes *probes) {
    AUTO(strings_free) struct strings names = {0};
    bool is_empty = directory_list(probes->proc, &names) == 0;
    FOR_EACH(name, &names)
        is_empty &= !isdigit(**name) || streq(*name, "1");
    return is_empty;
}

struct open_file {
    ino_t inode;
    uint64_t bytes;
};

struct nameless {
    bool in_memory; /* which kind is wanted: memfds, or deleted files */
    dev_t shm;      /* the files of /dev/shm are neither: it is measured as a whole */
    struct open_file *items;
    size_t count;
};

static void find_nameless(void *context, int proc, const struct process *process) {
    struct nameless *found = context;
    AUTO(strings_free) struct strings numbers = {0};
    AUTO_CLOSE int directory = list_part(proc, process->name, "fd", &numbers);
    FOR_EACH(number, &numbers) {
        struct stat status;
        char target[sizeof "/memfd:"] = "";
        if (fstatat(directory, *number, &status, 0) < 0 || !S_ISREG(status.st_mode) || status.st_nlink ||
            status.st_dev == found->shm || readlinkat(directory, *number, target, sizeof target - 1) < 0)
            continue;
        if (streq(target, "/memfd:") == found->in_memory)
            *LIST_ADD(found) = (struct open_file){status.st_ino, status.st_blocks * 512};
    }
}

static int by_inode(const void *a, const void *b) {
    ino_t left = ((const struct open_file *)a)->inode, right = ((const struct open_file *)b)->inode;
    return (left > right) - (left < right);
}

uint64_t proc_usage_nameless(const struct probes *probes, bool in_memory) {
    struct stat shm = {0};
    fstat(probes->shm, &shm);
    struct nameless found = {in_memory, shm.st_dev};
    uint64_t total = 0;
    each_process(probes->proc, find_nameless, &found);
    if (found.count)
        qsort(found.items, found.count, sizeof *found.items, by_inode);
    FOR_EACH(file, &found)
        if (file == found.items || file->inode != file[-1].inode)
            total += file->bytes;
    free(found.items);
    return total;
}

/* The last two columns are a segment's bytes in memory and in swap. */
static uint64_t segment_bytes(int segments) {
    AUTO(buffer_free) struct buffer table = {0};
    uint64_t total = 0;
    if (lseek(segments, 0, SEEK_SET) < 0 || read_all(segments, &table, 16 * MIB) < 0)
        return 0;
    char *rest = table.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        uint64_t last = 0, before_last = 0;
        for (char *end; *line; line = end) {
            before_last = last;
            last = strtoull(line, &end, 10);
            if (end == line)
                break;
        }
        total += before_last + last;
    }
    return total;
}

struct shares {
    uint64_t own, shared;
};

/* Between vfork and exec, a child shows all of its parent's memory as its own. A forked one differs from the
 * start, since it has not yet touched the pages of its program. */
static bool borrows_memory(int proc, const struct process *process) {
    struct process parent;
    return process->fields[STAT_FLAGS] & FORKED_WITHOUT_EXEC &&
           clock_read(CLOCK_BOOTTIME) - time_field(process, STAT_START) < 2 * SECOND &&
           read_process(proc, short_format("%ju", (uintmax_t)process->fields[STAT_PARENT]).text, &parent) &&
           parent.fields[STAT_VSIZE] == process->fields[STAT_VSIZE] &&
           parent.fields[STAT_RSS] == process->fields[STAT_RSS];
}

static void add_share(void *context, int proc, const struct process *process) {
    struct shares *shares = context;
    char text[2048];
    if (streq(process->name, "1") || borrows_memory(proc, process))
        return;
    int result = read_part(proc, process->name, "smaps_rollup", text, sizeof text);
    if (result == -EACCES)
        shares->own += resident(process);
    shares->own += (text_field(text, "Pss_Anon:") + text_field(text, "SwapPss:")) * KIB;
    shares->shared += text_field(text, "Pss_Shmem:") * KIB;
}

uint64_t proc_usage_memory(const struct probes *probes) {
    struct shares mapped = {0};
    struct statfs shm = {0};
    each_process(probes->proc, add_share, &mapped);
    fstatfs(probes->shm, &shm);
    uint64_t stored = (shm.f_blocks - shm.f_bfree) * shm.f_bsize + segment_bytes(probes->segments) +
                      proc_usage_nameless(probes, true);
    /* What is mapped and what is stored are mostly the same pages. */
    return mapped.own + MAX(mapped.shared, stored);
}
