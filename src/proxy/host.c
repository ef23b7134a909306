#include "proxy/host.h"

#include <sys/wait.h>

#include "base/fd.h"
#include "base/memory_file.h"
#include "base/path.h"
#include "base/program.h"
#include "base/spawn.h"
#include "policy/places.h"

/* It may be waiting for a passphrase. */
#define COMMAND_TIMEOUT (120 * SECOND)
#define MAX_OUTPUT MIB

bool host_is_workspaces(const struct proxy *proxy, const char *path) {
    AUTO(resolved_free) struct resolved place = {0};
    AUTO_FREE char *full = place_in_home(path, proxy->setup.home);
    const struct strings *roots = &proxy->setup.roots;
    if (*full != '/')
        return false;
    /* A loop of links there can be mended before the path is used. */
    if (path_resolve(full, &place) < 0)
        return path_below_any(full, roots);
    return path_below_any(place.path, roots) || resolved_has_link_in(&place, roots);
}

char *host_find_workspace_word(const struct proxy *proxy, const char *text) {
    AUTO_FREE char *copy = xstrdup(text);
    for (char *rest = copy, *word; (word = strsep(&rest, " \t\n'\";|&()<>=`,:"));) {
        const char *in_home = after_prefix(word, "$HOME/") ?: after_prefix(word, "${HOME}/");
        const char *in_option = *word == '-' ? strchr(word, '/') : NULL; /* as in -I/path */
        AUTO_FREE char *path = xasprintf("%s%s", in_home ? "~/" : "", in_home ?: in_option ?: word);
        if (host_is_workspaces(proxy, path))
            return xstrdup(word);
    }
    return NULL;
}

/* Such as the .venv/bin on PATH, or a GIT_DIR. A relative path starts at "/", where programs are run.
 * Options, such as the NODE_OPTIONS that Yarn sets, go as a whole. */
static char *without_workspace(const struct proxy *proxy, const char *value) {
    AUTO(buffer_free) struct buffer kept = {0};
    AUTO_FREE char *copy = xstrdup(value);
    bool is_first = true;
    for (char *rest = copy, *part; (part = strsep(&rest, ":"));) {
        if (host_is_workspaces(proxy, part))
            continue;
        AUTO_FREE char *word =
            *part == '/' && !strchr(part, ' ') ? NULL : host_find_workspace_word(proxy, part);
        if (word)
            return NULL;
        buffer_addf(&kept, "%s%s", is_first ? "" : ":", part);
        is_first = false;
    }
    return is_first ? NULL : xstrdup(buffer_text(&kept));
}

void host_use_environment(struct proxy *proxy) {
    static char *none[] = {NULL};
    struct strings *given = &proxy->setup.environment, usable = {0};
    FOR_EACH(setting, given) {
        int length = (int)strcspn(*setting, "=");
        AUTO_FREE char *value = (*setting)[length] ? without_workspace(proxy, *setting + length + 1) : NULL;
        if (value)
            strings_addf(&usable, "%.*s=%s", length, *setting, value);
    }
    host_forget_environment(proxy);
    *given = usable;
    environ = usable.items ?: none;
}

void host_forget_environment(struct proxy *proxy) {
    static char *none[] = {NULL};
    environ = none;
    FOR_EACH(setting, &proxy->setup.environment)
        explicit_bzero(*setting, strlen(*setting));
    strings_free(&proxy->setup.environment);
}

int host_read_file(const struct proxy *proxy, const char *path, struct buffer *bytes, size_t limit,
                   struct error *error) {
    AUTO_FREE char *full = place_in_home(path, proxy->setup.home);
    if (host_is_workspaces(proxy, path)) {
        error_set(error, 0, "%s lies in the workspace or under --write, where a command could change it",
                  path);
        return -EPERM;
    }
    CHECK(read_file(AT_FDCWD, full, bytes, limit), error, "cannot read %s", path);
    return 0;
}

/* Only its last line, which a program ends its failure with. */
static const char *last_line(struct buffer *text) {
    while (text->size && strchr("\r\n", text->data[text->size - 1]))
        buffer_truncate(text, text->size - 1);
    const char *start = strrchr(buffer_text(text), '\n');
    return start ? start + 1 : buffer_text(text);
}

int host_run(const struct proxy *proxy, char *const *argv, const struct buffer *input, struct buffer *output,
             struct error *error) {
    AUTO(buffer_free) struct buffer nothing = {0}, complaint = {0};
    AUTO_FREE char *program = *argv[0] == '/' ? xstrdup(argv[0]) : program_find(argv[0], &proxy->setup.roots);
    if (!program)
        return fail(error, -ENOENT, "cannot find %s on PATH, outside the workspace", argv[0]);
    AUTO_CLOSE int in = memory_file("input", input ?: &nothing), out = memory_file("output", &nothing),
                   err = memory_file("errors", &nothing);
    CHECK(MIN(in, MIN(out, err)) < 0 ? -EMFILE : sys(lseek(in, 0, SEEK_SET)), error, "cannot run %s",
          argv[0]);
    int status = process_run(&(struct spawn){program, argv, environ, in, out, err}, COMMAND_TIMEOUT);
    CHECK(status < 0 ? status : memory_file_read(out, output, MAX_OUTPUT), error, "cannot run %s", argv[0]);
    if (status == 0)
        return 0;
    memory_file_read(err, &complaint, MAX_OUTPUT);
    error_set(error, 0, "it has failed with status %d%s%.400s",
              WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), complaint.size ? ": " : "",
              last_line(&complaint));
    return -ECHILD;
}
