#include "sandbox/hints.h"

#include "base/fd.h"
#include "sandbox/hint_paths.h"
#include "scratch/foreign.h"

#define MAX_SEARCHES 4 /* through a directory */

const char *hint_for_refusal(const struct refusal *refusal) {
    const char *program = path_last_name(refusal->program), *call = refusal->call;
    if (strcasestr(program, "chrom") || strstr(program, "headless") || strstr(program, "electron"))
        return "Chromium's own sandbox cannot start inside this one; give the browser --no-sandbox";
    if (streq(call, "ptrace") || after_prefix(call, "process_vm_"))
        return "debuggers, strace and LeakSanitizer need --syscalls debug";
    if (after_prefix(call, "set") && strstr(call, "uid"))
        return "nothing can change its user in the sandbox; leave out sudo or su";
    return refusal->fatal ? "no option allows this call; with --syscalls debug it fails, and the run goes on"
                          : NULL;
}

static const struct {
    enum event_kind kind;
    const char *detail, *hint;
} explanations[CAUSE_COUNT] = {
    [CAUSE_TERMINAL] = {EVENT_FILESYSTEM, "the sandbox has no /dev/tty",
                        "leave stdin and stderr on the terminal, without --json"},
    [CAUSE_UNLISTED_CALL] = {EVENT_SYSCALL,
                             "the strict profile allows only reading, writing and mapping memory",
                             "use --syscalls default"},
    [CAUSE_FOREIGN_FILE] = {EVENT_FILESYSTEM, "an overlay cannot change a file of another owner or group",
                            "add --workspace-mode copy"},
    [CAUSE_SUDO] = {EVENT_SYSCALL, "sudo cannot work in the sandbox", "leave it out"},
    [CAUSE_OTHER_MOUNT] =
        {EVENT_FILESYSTEM,
         "a rename or link cannot cross the sandbox's mounts, such as /tmp and the workspace",
         "copy the file, or make it beside its destination"},
};

struct judge {
    struct sandbox *sandbox;
    struct buffer heard;
    unsigned budget, searches;
};

static bool explain_foreign(struct judge *judge, const struct resolved *place, unsigned clues) {
    struct sandbox *sandbox = judge->sandbox;
    const struct view_entry *cover = view_cover(&sandbox->view, place->path);
    if (!cover || !cover->root || cover->root->mode != WORKSPACE_OVERLAY)
        return false;
    bool searches = clues & CLUE_MOVES && S_ISDIR(place->mode) && judge->searches++ < MAX_SEARCHES;
    AUTO_FREE char *path =
        foreign_find(cover->root, &sandbox->in.group->identity, place->path, searches ? FOREIGN_SEARCH : 0);
    if (path)
        events_add(&sandbox->events, EVENT_FILESYSTEM, false, "add --workspace-mode copy",
                   "%s has another owner or group, so an overlay cannot change it", path);
    return path;
}

static bool explain_path(struct judge *judge, const struct cause *cause) {
    AUTO(resolved_free) struct resolved place = {0};
    struct sandbox *sandbox = judge->sandbox;
    if (*cause->text != '/' ||
        hint_resolve(sandbox->in.places->real_home, cause->text, &judge->budget, &place) < 0)
        return false;
    if (cause->kind == CAUSE_FOREIGN_PATH)
        return explain_foreign(judge, &place, cause->clues);
    if (cause->clues & CLUE_IS_PREFIX && place.mode & S_IXUSR && view_shows_host(&sandbox->view, place.path))
        return false;
    return hint_for_path(sandbox, &place, cause->text, cause->clues);
}

static bool is_withheld(const struct sandbox *sandbox, const char *name) {
    FOR_EACH(variable, &sandbox->environment) {
        const char *rest = after_prefix(*variable, name);
        if (rest && *rest == '=')
            return false;
    }
    return getenv(name);
}

static bool explain_variable(struct sandbox *sandbox, const char *name) {
    if (name[strspn(name, HINT_VARIABLE_LETTERS)] || !is_withheld(sandbox, name))
        return false;
    AUTO_FREE char *hint = xasprintf("add --env %s", name);
    events_add(&sandbox->events, EVENT_GATE, false, hint, "%s is set on the host but not passed in", name);
    return true;
}

static bool has_terminal(void) {
    AUTO_CLOSE int fd = open_at(AT_FDCWD, "/dev/tty", O_RDONLY | O_NOCTTY | O_NONBLOCK);
    return fd >= 0;
}

static bool explain(struct judge *judge, const struct cause *cause) {
    struct sandbox *sandbox = judge->sandbox;
    if (cause->kind == CAUSE_PATH || cause->kind == CAUSE_FOREIGN_PATH)
        return explain_path(judge, cause);
    if (cause->kind == CAUSE_VARIABLE)
        return explain_variable(sandbox, cause->text);
    if ((cause->kind == CAUSE_TERMINAL && !has_terminal()) ||
        (cause->kind == CAUSE_UNLISTED_CALL && sandbox->in.policy->syscalls != SYSCALLS_STRICT))
        return false;
    events_add(&sandbox->events, explanations[cause->kind].kind, false, explanations[cause->kind].hint, "%s",
               explanations[cause->kind].detail);
    return true;
}

/* -ECANCELED ends the helper at the first cause that holds. */
static int receive(void *context, const char *data, size_t size) {
    struct judge *judge = context;
    struct cause cause;
    TRY(receive_into_buffer(&judge->heard, data, size));
    while (judge->heard.size >= sizeof cause) {
        memcpy(&cause, judge->heard.data, sizeof cause);
        buffer_drop_front(&judge->heard, sizeof cause);
        if (cause.kind >= CAUSE_COUNT || cause.text[sizeof cause.text - 1] || !judge->budget--)
            return -EBADMSG;
        if (explain(judge, &cause))
            return -ECANCELED;
    }
    return 0;
}

void hints_explain(struct sandbox *sandbox, const struct strings *argv, const char *output, size_t size) {
    const struct sandbox_inputs *in = &sandbox->in;
    /* Each cause takes one from the budget too. */
    struct judge judge = {sandbox, .budget = 2 * HINT_MAX_LOOKUPS};
    struct hint_request request = {in->places->home, in->places->real_home, in->layout->directory, argv,
                                   identity_is_shifted(&in->group->identity)};
    if (size)
        hint_read_output(&request, output, size, receive, &judge);
    buffer_free(&judge.heard);
}
