#include "sandbox/hints.h"

#include <ctype.h>

#include "base/fd.h"
#include "base/text.h"
#include "sandbox/hint_paths.h"
#include "scratch/foreign.h"

#define MAX_OUTPUT (16 * KIB)
#define MAX_LOOKUPS 20000 /* of one name each */
#define MAX_SEARCHES 4    /* through a directory */
/* The bytes above ASCII are the first and the last of typographic quotes. */
#define BEFORE_PATH " \t'\"`(=<[\x98\x9c"
#define AFTER_PATH " \t:,;'\"`()]>\xe2"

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

static const struct symptom {
    const char *text;
    enum event_kind kind;
    const char *detail, *hint;
} symptoms[] = {
#define FOREIGN_FILE                                                                                         \
    EVENT_FILESYSTEM, "an overlay cannot change a file of another owner or group", "add --workspace-mode copy"
    {"Value too large for defined data type", FOREIGN_FILE},
    {"value too large for defined data type", FOREIGN_FILE},
    {"EOVERFLOW", FOREIGN_FILE},
    {"\"no new privileges\" flag", EVENT_SYSCALL, "sudo cannot work in the sandbox", "leave it out"},
    {"sudo.conf is owned by uid", EVENT_SYSCALL, "sudo cannot work in the sandbox", "leave it out"},
#define OTHER_MOUNT                                                                                          \
    EVENT_FILESYSTEM, "a rename or link cannot cross the sandbox's mounts, such as /tmp and the workspace",  \
        "copy the file, or make it beside its destination"
    {"nvalid cross-device link", OTHER_MOUNT},
    {"EXDEV", OTHER_MOUNT},
};

struct explainer {
    struct sandbox *sandbox;
    const struct strings *argv;
    unsigned budget, searches;
    bool shows_writing; /* a stack trace does */
};

#define SAYS(text, ...) says(text, (const char *const[]){__VA_ARGS__, NULL})

static bool says(const char *text, const char *const *phrases) {
    for (; *phrases; phrases++)
        if (strcasestr(text, *phrases))
            return true;
    return false;
}

static struct clues read_clues(const struct explainer *explainer, const char *line) {
    return (struct clues){
        .missing = SAYS(line, "no such file", "nonexistent", "ENOENT"),
        .read_only = SAYS(line, "read-only file system"),
        .busy = SAYS(line, "resource busy"),
        .denied = SAYS(line, "permission denied"),
        .writes = SAYS(line, "not create ", "n't create ", "to create ", "cannot touch ", "for writing",
                       "output file ", "tee: ", " mkdir "),
        .alters =
            SAYS(line, "cannot ", "can't ", "PermissionError", "EACCES") && !SAYS(line, "execute", "spawn"),
        .may_create = explainer->shows_writing,
    };
}

/* bash reports a redirection that failed without saying which way it went. */
static bool is_redirected_to(const struct strings *argv, const char *path) {
    const char *name = path_last_name(path);
    size_t size = strlen(name);
    FOR_EACH(word, argv) {
        for (const char *at = *word; size && (at = strchr(at, '>'));) {
            at += strspn(at, "> ");
            size_t length = *at == '"' || *at == '\'' ? strcspn(at + 1, "\"'") + 1 : strcspn(at, " \n;&|)<>");
            if (length >= size && memcmp(at + length - size, name, size) == 0)
                return true;
        }
    }
    return false;
}

/* One way to cut a path out of a line. */
struct reading {
    char *spelled;
    struct resolved place;
};

static void reading_free(struct reading *reading) {
    free(TAKE(reading->spelled));
    resolved_free(&reading->place);
}

static bool try_reading(struct explainer *explainer, const char *start, int length, const char *suffix,
                        struct reading *reading) {
    const struct sandbox_inputs *in = &explainer->sandbox->in;
    int skipped = after_prefix(start, "~/") ? 2 : *start == '/';
    const char *base = skipped == 2 ? in->places->home : skipped ? "" : in->layout->directory;
    reading_free(reading);
    reading->spelled = string_format("%s/%.*s%s", base, length - skipped, start + skipped, suffix);
    return reading->spelled &&
           hint_resolve(explainer->sandbox, reading->spelled, &explainer->budget, &reading->place) == 0;
}

static bool parent_exists(const char *path) {
    AUTO_FREE char *parent = strdup(path);
    return parent && path_to_parent(parent) && access(parent, F_OK) == 0;
}

static bool may_end_path(const char *at) {
    return strchr(AFTER_PATH, *at) || (*at == '.' && strchr(" ", at[1]));
}

/* A name may hold spaces, so the longest reading that exists wins. Failing that, the one in the deepest
 * directory that exists, and else the shortest. */
static bool read_path(struct explainer *explainer, const char *start, const char *suffix,
                      struct reading *reading) {
    int chosen = 0, last_slash = 0, shortest = 2;
    while (!may_end_path(start + shortest))
        shortest++;
    for (int length = (int)strnlen(start, PATH_MAX);
         length >= shortest && length >= last_slash && explainer->budget; length--) {
        if (!may_end_path(start + length))
            continue;
        if (*suffix && try_reading(explainer, start, length, suffix, reading) && reading->place.mode)
            return true;
        if (!try_reading(explainer, start, length, "", reading))
            continue;
        if (reading->place.mode)
            return true;
        if (chosen || parent_exists(reading->place.path)) {
            const char *slash = memrchr(start, '/', length);
            last_slash = slash ? (int)(slash - start) + 1 : 0;
            chosen = length;
        }
    }
    return try_reading(explainer, start, chosen ?: shortest, "", reading);
}

/* Looks for paths in `text`, and takes `line` to say what went wrong with them. */
static bool explain_paths(struct explainer *explainer, const char *text, const char *line) {
    AUTO(reading_free) struct reading reading = {0};
    const struct clues of_line = read_clues(explainer, line);
    const char *suffix = strstr(line, "Cannot find module") ? ".js" : "";
    for (const char *at = text; *at && explainer->budget; at++) {
        if (at > text && !strchr(BEFORE_PATH, at[-1]))
            continue;
        const char *start = after_prefix(at, "file://") ?: at;
        size_t length = strcspn(start, AFTER_PATH);
        /* A bare name may be masked or frozen, or a link that leads out. */
        bool may_be_path = memchr(start, '/', length) || *start == '.' || of_line.missing ||
                           of_line.read_only || of_line.busy ||
                           (of_line.denied && identity_is_shifted(&explainer->sandbox->in.group->identity));
        if (length < 2 || !may_be_path || !read_path(explainer, start, suffix, &reading))
            continue;
        /* As in "/bin/bash: ...", where a program only gives its name. */
        if (at == line && at[length] == ':' && reading.place.mode & S_IXUSR &&
            view_shows_host(&explainer->sandbox->view, reading.place.path))
            continue;
        /* As in "cannot move 'a' to 'b'", where only the second is written. */
        if (of_line.read_only && (strstr(start, "' to '") || strstr(start, "' -> '")))
            continue;
        struct clues clues = of_line;
        clues.writes = clues.writes || is_redirected_to(explainer->argv, reading.spelled);
        if (hint_for_path(explainer->sandbox, &reading.place, reading.spelled, &clues))
            return true;
    }
    return false;
}

/* Such a file gives EOVERFLOW, but for root EACCES or EPERM, and EXDEV in a directory that is renamed. */
static bool explain_foreign(struct explainer *explainer, const char *line) {
    AUTO(reading_free) struct reading reading = {0};
    struct sandbox *sandbox = explainer->sandbox;
    const struct identity *identity = &sandbox->in.group->identity;
    bool moves = SAYS(line, "cross-device", "EXDEV");
    if (!moves && !(identity_is_shifted(identity) && SAYS(line, "permission denied", "not permitted")))
        return false;
    for (const char *at = line; at[0] && at[1] && explainer->budget; at++) {
        if ((at > line && !strchr(BEFORE_PATH, at[-1])) || !read_path(explainer, at, "", &reading))
            continue;
        const struct view_entry *cover = view_cover(&sandbox->view, reading.place.path);
        if (!cover || !cover->root || cover->root->mode != WORKSPACE_OVERLAY)
            continue;
        bool searches = moves && S_ISDIR(reading.place.mode) && explainer->searches++ < MAX_SEARCHES;
        AUTO_FREE char *path =
            foreign_find(cover->root, identity, reading.place.path, searches ? FOREIGN_SEARCH : 0);
        if (path) {
            events_add(&sandbox->events, EVENT_FILESYSTEM, false, "add --workspace-mode copy",
                       "%s has another owner or group, so an overlay cannot change it", path);
            return true;
        }
    }
    return false;
}

static bool is_withheld(const struct sandbox *sandbox, const char *name) {
    FOR_EACH(variable, &sandbox->environment) {
        const char *rest = after_prefix(*variable, name);
        if (rest && *rest == '=')
            return false;
    }
    return getenv(name);
}

static bool explain_variables(struct sandbox *sandbox, const char *line) {
    if (!SAYS(line, "KeyError", "unbound variable", "not set", "environment variable"))
        return false;
    for (const char *at = line; *at; at++) {
        size_t length = at > line && (isalnum((uint8_t)at[-1]) || at[-1] == '_')
                            ? 0
                            : strspn(at, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
        AUTO_FREE char *hint = length > 1 && !islower((uint8_t)at[length])
                                   ? string_format("add --env %.*s", (int)length, at)
                                   : NULL;
        const char *name = hint ? strrchr(hint, ' ') + 1 : NULL;
        if (name && is_withheld(sandbox, name)) {
            events_add(&sandbox->events, EVENT_GATE, false, hint, "%s is set on the host but not passed in",
                       name);
            return true;
        }
    }
    return false;
}

static bool explain_terminal(struct sandbox *sandbox, const char *line) {
    if (!strstr(line, "/dev/tty") || !SAYS(line, "no such device or address", "ENXIO"))
        return false;
    AUTO_CLOSE int ours = open_at(AT_FDCWD, "/dev/tty", O_RDONLY | O_NOCTTY | O_NONBLOCK);
    if (ours >= 0)
        events_add(&sandbox->events, EVENT_FILESYSTEM, false,
                   "leave stdin and stderr on the terminal, without --json", "the sandbox has no /dev/tty");
    return ours >= 0;
}

static bool explain_line(struct explainer *explainer, const char *line) {
    struct sandbox *sandbox = explainer->sandbox;
    if (explain_foreign(explainer, line))
        return true;
    FOR_TABLE(symptom, symptoms) {
        if (strstr(line, symptom->text)) {
            events_add(&sandbox->events, symptom->kind, false, symptom->hint, "%s", symptom->detail);
            return true;
        }
    }
    if (explain_terminal(sandbox, line) || explain_variables(sandbox, line) ||
        explain_paths(explainer, line, line))
        return true;
    /* `sed -i` names its temporary file, and not the mount that it could not replace. */
    if (SAYS(line, "cannot rename") && read_clues(explainer, line).busy)
        FOR_EACH(word, explainer->argv)
            if (explain_paths(explainer, *word, line))
                return true;
    return false;
}

/* At a terminal, compilers put colours around a path. */
static void add_plain_text(struct buffer *text, const char *output, size_t size) {
    for (size_t at = 0; at < size; at++) {
        if (output[at] == '\033' && at + 1 < size && output[at + 1] == '[')
            for (at += 2; at < size && !isalpha((uint8_t)output[at]) && output[at] != '\n';)
                at++;
        else
            buffer_add(text, output[at] && output[at] != '\r' ? output + at : "\n", 1);
    }
}

void hints_explain(struct sandbox *sandbox, const struct strings *argv, const char *output, size_t size) {
    AUTO(buffer_free) struct buffer text = {0};
    add_plain_text(&text, output + size - MIN(size, MAX_OUTPUT), MIN(size, MAX_OUTPUT));
    const char *all = buffer_text(&text);
    struct explainer explainer = {sandbox, argv, MAX_LOOKUPS};
    explainer.shows_writing = SAYS(all, "writeFile", "write_text", "write_bytes", ", 'w", ", \"w") &&
                              !SAYS(all, "readFile", "read_text", "read_bytes");
    for (size_t at = text.size; at--;) {
        if (text.data[at] == '\n')
            text.data[at] = '\0';
        if ((!at || text.data[at - 1] == '\n') && explain_line(&explainer, text.data + at))
            return;
    }
    if (sandbox->in.policy->syscalls == SYSCALLS_STRICT && memmem(output, size, "not implemented", 15))
        events_add(&sandbox->events, EVENT_SYSCALL, false, "use --syscalls default",
                   "the strict profile allows only reading, writing and mapping memory");
}
