#include "plan/rules.h"

/* A rule holds for all below it, across mounts, so a toolchain in the home or a mask in /etc needs none. A
 * micro-VM's file server goes without the rules for the kernel's directories. */
static bool is_granted(const struct confinement *confinement, const char *path, enum access access) {
    FOR_EACH(rule, &confinement->rules)
        if ((rule->access == access || rule->access == ACCESS_WRITE) && path_below(path, rule->path) &&
            !view_is_kernels(rule->path))
            return true;
    return false;
}

static int grant(const struct view *view, struct confinement *confinement) {
    static const enum access by_kind[] = {
        [VIEW_RO_BIND] = ACCESS_READ, [VIEW_RO_OVERLAY] = ACCESS_READ, [VIEW_THROWAWAY] = ACCESS_WRITE,
        [VIEW_ROOT] = ACCESS_WRITE,   [VIEW_PRIVATE] = ACCESS_WRITE,   [VIEW_MASK] = ACCESS_READ};
    TRY(confinement_allow(confinement, "/", ACCESS_LIST));
    TRY(confinement_allow(confinement, "/sys", ACCESS_READ));
    /* A debugger sets its breakpoints through /proc/PID/mem. */
    TRY(confinement_allow(confinement, "/proc",
                          confinement->profile == SYSCALLS_DEBUG ? ACCESS_DEVICE : ACCESS_READ));
    TRY(confinement_allow(confinement, "/dev", ACCESS_DEVICE));
    TRY(confinement_allow(confinement, "/dev/shm", ACCESS_WRITE));
    FOR_EACH(entry, view) {
        if (entry->kind < COUNT(by_kind) && by_kind[entry->kind] &&
            (entry->root || !is_granted(confinement, entry->path, by_kind[entry->kind])))
            TRY(confinement_allow(confinement, entry->path, by_kind[entry->kind]));
        /* Such as a ~/.gitconfig that links to a place outside the home. */
        if (entry->kind == VIEW_PLAIN && !entry->is_directory && !view_cover(view, entry->path))
            TRY(confinement_allow(confinement, entry->path, ACCESS_READ));
        if (entry->kind == VIEW_THROWAWAY || (entry->root && entry->root->mode != WORKSPACE_DIRECT))
            confinement->watches_files = true;
        if (entry->root && entry->root->mode == WORKSPACE_DIRECT)
            confinement->writes_through = true;
    }
    return 0;
}

/* A rule holds for all below it, and only these mounts lead to a host's socket. */
static bool holds_host_sockets(const struct view *view, const char *directory) {
    FOR_EACH(entry, view)
        if (path_below(entry->path, directory) && ((entry->kind == VIEW_RO_BIND && entry->is_directory) ||
                                                   (entry->root && entry->root->mode == WORKSPACE_DIRECT)))
            return true;
    return false;
}

int rules_plan(const struct view *view, bool in_group, struct confinement *confinement) {
    TRY(grant(view, confinement));
    FOR_EACH(entry, view)
        if (in_group && view_is_shared(entry) && !holds_host_sockets(view, entry->path))
            TRY(confinement_allow(confinement, entry->path, ACCESS_SOCKETS));
    return 0;
}
