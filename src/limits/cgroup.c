#include "limits/cgroup.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/vfs.h>

#include "base/cursor.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "limits/scope.h"

#define CGROUP_ROOT "/sys/fs/cgroup"
#define CPU_PERIOD_US 100000
#define NAME_PREFIX "specjail-"
#define LEAF_SUFFIX "-supervisor"
#define MOVE_TRIES 16
/* A process that is stopped in its turn must not hold the others up for good. */
#define TURN_TRIES 5000
#define TURN_PAUSE_US 1000

static const char *const controllers[CGROUP_RESOURCES] = {"memory", "cpu", "pids"};

static int put_text(const char *directory, const char *file, const char *text) {
    AUTO_FREE char *path = path_join(directory, file);
    return write_setting(AT_FDCWD, path, text);
}

static int put_number(const char *directory, const char *file, uint64_t value) {
    return put_text(directory, file, short_format("%" PRIu64, value).text);
}

struct contents {
    char text[512];
};

static struct contents get_text(const char *directory, const char *file) {
    struct contents contents = {""};
    AUTO_FREE char *path = path_join(directory, file);
    read_small(AT_FDCWD, path, contents.text, sizeof contents.text);
    return contents;
}

static bool has_word(const char *list, const char *word) {
    for (size_t length; *(list += strspn(list, " ,\n")); list += length) {
        length = strcspn(list, " ,\n");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
    }
    return false;
}

const char *cgroup_top_v2(void) {
    static const char *const places[] = {CGROUP_ROOT, CGROUP_ROOT "/unified"};
    struct statfs system;
    FOR_TABLE(place, places)
        if (statfs(*place, &system) == 0 && system.f_type == CGROUP2_SUPER_MAGIC)
            return *place;
    return NULL;
}

struct memberships {
    char text[4096];
};

static struct memberships read_memberships(void) {
    struct memberships table = {""};
    read_small(AT_FDCWD, "/proc/self/cgroup", table.text, sizeof table.text);
    return table;
}

/* The directory of this process's cgroup for a v1 controller, or for v2 with NULL. */
static char *directory_in(struct memberships table, const char *controller) {
    char *rest = table.text;
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *names = strsep(&line, ":");
        if (line && !strstr(line, "/..") && (controller ? has_word(names, controller) : !*names))
            return xasprintf("%s%s%s", controller ? CGROUP_ROOT "/" : cgroup_top_v2(), names,
                             line[1] ? line : "");
    }
    return NULL;
}

static char *own_directory(void) {
    return directory_in(read_memberships(), NULL);
}

char *cgroup_own_v2(void) {
    return cgroup_top_v2() ? own_directory() : NULL;
}

const char *cgroup_path_v2(const struct cgroup *cgroup) {
    FOR_TABLE(path, cgroup->paths)
        if (*path && cgroup->version == 2)
            return *path;
    return NULL;
}

int cgroup_make_plain(const char *parent, const char *role, const struct scratch *scratch, char **path) {
    AUTO_FREE char *made = xasprintf("%s/" NAME_PREFIX "%s-%s", parent, scratch->id, role);
    TRY(scratch_note_cgroup(scratch, made) ?: sys(mkdir(made, 0755)));
    *path = TAKE(made);
    return 0;
}

int cgroup_join(const char *path) {
    return put_text(path, "cgroup.procs", "0");
}

/* The file is absent where the kernel does not account for swap. */
static int unless_absent(int result) {
    return result == -ENOENT ? 0 : result;
}

static int set_limit(const char *path, int version, enum resource resource, const struct limits *limits) {
    uint64_t quota = limits->millicpus * CPU_PERIOD_US / 1000;
    if (resource == RESOURCE_PIDS)
        return put_number(path, "pids.max", limits->pids + 1); /* init is in it too */
    if (resource == RESOURCE_CPU)
        return put_number(path, version == 2 ? "cpu.max" : "cpu.cfs_quota_us", quota);
    if (version == 2)
        return put_number(path, "memory.max", limits->memory)
                   ?: unless_absent(put_number(path, "memory.swap.max", 0));
    return put_number(path, "memory.limit_in_bytes", limits->memory)
               ?: unless_absent(put_number(path, "memory.memsw.limit_in_bytes", limits->memory));
}

/* `parent` is of version 2. With NULL, each resource is limited below our own cgroup of version 1. */
static void add_limits(struct cgroup *cgroup, const char *parent, const struct limits *limits,
                       const struct scratch *scratch) {
    struct memberships table = parent ? (struct memberships){""} : read_memberships();
    for (enum resource resource = 0; resource < CGROUP_RESOURCES; resource++) {
        if (resource == RESOURCE_CPU && !limits->millicpus)
            continue;
        AUTO_FREE char *above = parent ? xstrdup(parent) : directory_in(table, controllers[resource]);
        AUTO_FREE char *path = above ? xasprintf("%s/" NAME_PREFIX "%s", above, scratch->id) : NULL;
        if (!path || access(above, W_OK) < 0 || scratch_note_cgroup(scratch, path) < 0)
            continue;
        bool made = mkdir(path, 0755) == 0;
        int version = parent ? 2 : 1;
        if (set_limit(path, version, resource, limits) == 0) {
            cgroup->version = version;
            cgroup->paths[resource] = TAKE(path);
        } else if (made) {
            rmdir(path);
        }
    }
}

static void switch_controllers(const char *directory, char sign) {
    FOR_TABLE(controller, controllers) {
        put_text(directory, "cgroup.subtree_control", short_format("%c%s", sign, *controller).text);
    }
}

static char *parent_of(const char *path) {
    return xstrndup(path, path_last_name(path) - path);
}

static bool is_leaf(const char *path) {
    const char *name = after_prefix(path_last_name(path), NAME_PREFIX);
    return name && strstr(name, LEAF_SUFFIX);
}

/* A sandbox and its forks share a leaf. They take turns, so that none switches the controllers off under a
 * limit that another is setting. */
static int take_turn(const char *base) {
    AUTO_CLOSE int fd = base ? open_at(AT_FDCWD, base, O_RDONLY | O_DIRECTORY) : -ENOENT;
    TRY(fd);
    for (int tries = 0; flock(fd, LOCK_EX | LOCK_NB) < 0; tries++) {
        if (errno != EWOULDBLOCK || tries == TURN_TRIES)
            return last_error();
        usleep(TURN_PAUSE_US);
    }
    return fd_take(&fd);
}

/* Whether another leaf rests on the controllers or, with `or_limits`, a sandbox's limits. */
static bool is_in_use(int base, const char *leaf, bool or_limits) {
    AUTO(strings_free) struct strings names = {0};
    if (directory_list(base, &names) < 0)
        return true;
    FOR_EACH(name, &names) {
        const char *id = after_prefix(*name, NAME_PREFIX);
        if (id && ((or_limits && id_is_valid(id)) || (is_leaf(*name) && !streq(*name, path_last_name(leaf)))))
            return true;
    }
    return false;
}

static void move_members(const char *from, const char *to) {
    struct contents members = get_text(from, "cgroup.procs");
    for (char *rest = members.text, *pid; (pid = strsep(&rest, "\n")) && rest;)
        put_text(to, "cgroup.procs", pid);
}

/* Whether every process there is specjail: this one, the caller of `open`, a group's daemon, a reaper. */
static bool holds_only_specjail(const char *directory) {
    struct contents members = get_text(directory, "cgroup.procs");
    for (char *rest = members.text, *pid; (pid = strsep(&rest, "\n")) && rest;) {
        char process[32];
        snprintf(process, sizeof process, "/proc/%s", pid);
        pid_t number = (pid_t)strtol(pid, NULL, 10);
        /* /proc may hide a process that has not gone. */
        if (number != getpid() && !after_prefix(get_text(process, "comm").text, "specjail") &&
            sys(kill(number, 0)) != -ESRCH)
            return false;
    }
    return *members.text;
}

/* It must be this process's turn, and nothing may rest on the controllers. */
static void step_back_up(struct cgroup *cgroup, const char *base) {
    AUTO_FREE char *leaf = TAKE(cgroup->leaf);
    switch_controllers(base, '-');
    /* A member may start another meanwhile. */
    for (int tries = 0; tries < MOVE_TRIES; tries++) {
        move_members(leaf, base);
        if (rmdir(leaf) == 0 || errno != EBUSY)
            return;
    }
}

static bool has_controllers_on(const char *base) {
    return *get_text(base, "cgroup.subtree_control").text > '\n';
}

/* A v2 cgroup can hand controllers down only while it holds no process. If it holds only specjail's, they
 * move into a leaf. */
static bool hands_controllers_down(struct cgroup *cgroup, const char *base, const struct scratch *scratch) {
    if (has_controllers_on(base)) {
        AUTO_FREE char *own = own_directory();
        if (own && is_leaf(own) && scratch_note_cgroup(scratch, own) == 0)
            cgroup->leaf = TAKE(own);
        return true;
    }
    if (!holds_only_specjail(base))
        return false;
    cgroup->leaf = xasprintf("%s/" NAME_PREFIX "%s" LEAF_SUFFIX, base, scratch->id);
    if (scratch_note_cgroup(scratch, cgroup->leaf) == 0 && mkdir(cgroup->leaf, 0755) == 0)
        for (int tries = 0; tries < MOVE_TRIES && holds_only_specjail(base); tries++)
            move_members(base, cgroup->leaf);
    /* Beside a process that stayed, cpu and pids would be granted and make the cgroup a threaded one. */
    if (!*get_text(base, "cgroup.procs").text) {
        switch_controllers(base, '+');
        return true;
    }
    step_back_up(cgroup, base);
    return false;
}

/* Below this process's cgroup, or beside the leaf that it was born in. */
static bool create_here(struct cgroup *cgroup, const struct limits *limits, const struct scratch *scratch) {
    AUTO_FREE char *base = own_directory();
    if (base && is_leaf(base))
        path_to_parent(base);
    if (!base || access(base, W_OK) < 0)
        return false;
    struct contents type = get_text(base, "cgroup.type");
    /* Below a threaded one, no process could enter a new cgroup. */
    if (strstr(type.text, "threaded"))
        return false;
    /* The root cgroup, which has no type, needs no leaf and so no turn. Any user could hold its lock. */
    bool is_root = !*type.text;
    AUTO_CLOSE int turn = is_root ? -1 : take_turn(base);
    if (is_root ? !has_controllers_on(base) : turn < 0 || !hands_controllers_down(cgroup, base, scratch))
        return false;
    add_limits(cgroup, base, limits, scratch);
    return true;
}

void cgroup_create(struct cgroup *cgroup, const struct limits *limits, bool may_ask,
                   const struct scratch *scratch) {
    struct statfs system;
    if (statfs(CGROUP_ROOT, &system) < 0)
        return;
    if (system.f_type != CGROUP2_SUPER_MAGIC) {
        add_limits(cgroup, NULL, limits, scratch);
    } else if (cgroup->within) {
        AUTO_FREE char *above = parent_of(cgroup->within);
        switch_controllers(above, '+');
        switch_controllers(cgroup->within, '+');
        add_limits(cgroup, cgroup->within, limits, scratch);
    } else if (!create_here(cgroup, limits, scratch) && may_ask && scope_request(scratch->id) == 0) {
        create_here(cgroup, limits, scratch);
    }
}

uint64_t cgroup_count_hits(const struct cgroup *cgroup, enum resource resource) {
    const char *path = cgroup->paths[resource];
    if (resource == RESOURCE_PIDS)
        return text_field(get_text(path, "pids.events").text, "max ");
    return text_field(get_text(path, cgroup->version == 2 ? "memory.events" : "memory.oom_control").text,
                      "oom_kill ");
}

void cgroup_destroy(struct cgroup *cgroup) {
    FOR_TABLE(path, cgroup->paths) {
        if (*path && sys(rmdir(*path)) == -EBUSY)
            cgroup->was_busy = true;
        free(TAKE(*path));
    }
    AUTO_FREE char *base = cgroup->leaf ? parent_of(cgroup->leaf) : NULL;
    AUTO_CLOSE int turn = take_turn(base);
    if (turn >= 0 && !is_in_use(turn, cgroup->leaf, true))
        step_back_up(cgroup, base);
    free(TAKE(cgroup->leaf));
    cgroup->version = 0;
}

int cgroup_remove_stale(const char *path) {
    if (!after_prefix(path_last_name(path), NAME_PREFIX))
        return -EINVAL;
    if (!is_leaf(path))
        return sys(rmdir(path));
    AUTO_FREE char *borrowed = parent_of(path);
    AUTO_CLOSE int turn = take_turn(borrowed);
    TRY(turn == -EWOULDBLOCK ? -EBUSY : turn);
    TRY(sys(rmdir(path)));
    /* While it hands controllers down, no process can enter the cgroup that the supervisor came from. But a
     * later one may have its leaf there. Limits without a leaf are stale too. */
    if (!is_in_use(turn, path, false))
        switch_controllers(borrowed, '-');
    return 0;
}
