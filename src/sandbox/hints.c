#include "sandbox/hints.h"

#include <fnmatch.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "image/image.h"
#include "plan/placement.h"
#include "policy/environment.h"
#include "sandbox/hint_output.h"
#include "scratch/foreign.h"

#define TIMEOUT (10 * SECOND)
#define MAX_OUTPUT (16 * KIB)
#define MAX_SEARCHES 4 /* through a directory */
#define MAX_PORTS 16
#define MAX_REMOTES 16

const char *hint_for_refusal(const struct refusal *refusal) {
    const char *program = path_last_name(refusal->program), *call = refusal->call;
    if (strcasestr(program, "chrom") || strstr(program, "headless") || strstr(program, "electron"))
        return "Chromium's own sandbox cannot start inside this one; give the browser --no-sandbox";
    if (streq(call, "ptrace") || after_prefix(call, "process_vm_"))
        return "debuggers, strace and LeakSanitizer need --syscalls debug";
    if (refusal->fatal)
        return "to have the call fail and the run go on, as Bazel needs, add --syscalls lenient";
    if (after_prefix(call, "set") && strstr(call, "uid"))
        return "nothing can change its user in the sandbox";
    return "no option allows this call";
}

struct lookup {
    const char *home;
    unsigned *budget;
};

/* A link in /proc leads to the supervisor's own files, and an automounter dials the host that a name spells.
 */
static int read_harmless_link(void *context, const char *path, char **target) {
    const struct lookup *lookup = context;
    struct statfs system;
    AUTO_FREE char *parent = xstrdup(path);
    if (!*lookup->budget || path_below(path, "/proc"))
        return -EPERM;
    --*lookup->budget;
    path_to_parent(parent);
    if (!path_below(lookup->home, path) && statfs(parent, &system) == 0 &&
        system.f_type == AUTOFS_SUPER_MAGIC)
        return -EPERM;
    return read_host_link(NULL, path, target);
}

int hint_resolve(const char *real_home, const char *path, unsigned *budget, struct resolved *place) {
    struct lookup lookup = {real_home};
    lookup.budget = budget;
    TRY(path_resolve_in(path, read_harmless_link, &lookup, place));
    struct stat status;
    place->mode = lstat(place->path, &status) == 0 ? status.st_mode : 0;
    return 0;
}

bool hints_is_wide(const struct sandbox *sandbox, const char *directory) {
    static const char *const in_system[] = {"/*", "/home/*", "/var/*", "/run/user/*"};
    const char *home = sandbox->in.places->real_home;
    FOR_TABLE(pattern, in_system)
        if (fnmatch(*pattern, directory, FNM_PATHNAME) == 0)
            return true;
    FOR_EACH(root, &sandbox->roots)
        if (path_below(root->path, directory))
            return true;
    return path_below(home, directory) || place_is_shared(home, directory);
}

struct judge {
    struct sandbox *sandbox;
    struct buffer heard;
    unsigned budget, searches, ports, remotes;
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
    AUTO_FREE char *path = *cause->text == '/' ? view_on_host(&sandbox->view, cause->text) : NULL;
    if (!path || (sandbox->in.image && path_below(path, sandbox->in.image->root)) ||
        hint_resolve(sandbox->in.places->real_home, path, &judge->budget, &place) < 0)
        return false;
    if (cause->kind == CAUSE_FOREIGN_PATH)
        return explain_foreign(judge, &place, cause->clues);
    if (cause->clues & CLUE_IS_PREFIX && place.mode & S_IXUSR && view_shows_host(&sandbox->view, place.path))
        return false;
    return hints_explain_place(sandbox, &place, path, cause->clues);
}

static bool explain_variable(struct sandbox *sandbox, const char *name) {
    if (name[strspn(name, HINT_VARIABLE_LETTERS)] || !getenv(name) ||
        environment_get(sandbox->environment.items, name))
        return false;
    hints_explain_unset(sandbox, name);
    return true;
}

static bool explain(struct judge *judge, const struct cause *cause) {
    struct sandbox *sandbox = judge->sandbox;
    if (cause->kind == CAUSE_PATH || cause->kind == CAUSE_FOREIGN_PATH)
        return explain_path(judge, cause);
    if (cause->kind == CAUSE_VARIABLE)
        return explain_variable(sandbox, cause->text);
    if (cause->kind == CAUSE_LOGIN)
        return hints_explain_login(sandbox, cause->clues, *cause->text);
    if (cause->kind == CAUSE_HOST_PORT)
        return judge->ports++ < MAX_PORTS && hints_explain_port(sandbox, cause->text);
    if (cause->kind == CAUSE_GIT_URL || cause->kind == CAUSE_GIT_HOST)
        return judge->remotes++ < MAX_REMOTES && hints_explain_git(sandbox, cause);
    if (cause->kind == CAUSE_SSH || cause->kind == CAUSE_PLAIN_HTTP)
        return hints_explain_protocol(sandbox, cause->text, cause->kind == CAUSE_SSH);
    return hints_explain_fixed(sandbox, cause->kind);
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
    AUTO(buffer_free) struct buffer input = {0};
    /* Each cause takes one from the budget too. */
    struct judge judge = {sandbox, .budget = 2 * HINT_MAX_LOOKUPS};
    struct helper helper;
    struct error ignored;
    if (!size && !hint_command_may_tell(argv))
        return;
    buffer_put_string(&input, in->places->home);
    buffer_put_string(&input, in->places->real_home);
    buffer_put_string(&input, layout_start(in->layout));
    buffer_put_strings(&input, argv);
    buffer_put_u8(&input, identity_is_shifted(&in->group->identity));
    buffer_add(&input, output + size - MIN(size, MAX_OUTPUT), MIN(size, MAX_OUTPUT));
    if (helper_start(&helper, &(struct helper_request){"hints", &input, .timeout = TIMEOUT}, &ignored) == 0)
        helper_finish(&helper, receive, &judge, &ignored);
    buffer_free(&judge.heard);
}
