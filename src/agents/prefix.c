#include "agents/prefix.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

#define SECTION PREFIX_DIRECTORY
#define MARK "SPECJAIL_PREFIX"

char *prefix_path(const struct state *state, const char *settings) {
    return xasprintf("%s/" SECTION "/%016" PRIx64, state->path, hash_text(settings));
}

bool prefix_is_ours(const char *path) {
    return strstr(path ?: "", "/" SECTION "/");
}

/* The client also starts its hooks and MCP servers this way, and does not say which is which. Only what has a
 * sign of those, and neither sign of a shell call, stays outside. That takes no specjail, so the hook's guard
 * still answers for a missing executable. */
static const char script_text[] =
    "#!/bin/sh\n"
    "# Claude Code's shell prefix. 'specjail hook install' replaces this file.\n"
    "case $1 in *'pwd -P >|'*) ;; *)\n"
    "    case ${CLAUDE_PROJECT_DIR:+project}:${AI_AGENT-} in\n"
    "    *_agent) ;;\n"
    "    project:* | *_harness) export " MARK "=\"$0\"; exec /bin/sh -c \"$1\" ;;\n"
    "    esac\n"
    "esac\n";

static int write_script(const struct state *state, const char *path, const struct buffer *text,
                        struct error *error) {
    AUTO_FREE char *draft = xasprintf("%s.draft", path_last_name(path));
    AUTO_CLOSE int section = state_section(state, SECTION);
    CHECK(section < 0 ? section
                      : replace_file(section, draft, text)
                            ?: sys(fchmodat(section, draft, 0700, 0))
                               ?: sys(renameat(section, draft, section, path_last_name(path))),
          error, "cannot write %s", path);
    return 0;
}

int prefix_write(const struct state *state, const char *path, const char *hook, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    if (hook && strstr(path, " -"))
        return refuse(error, "Claude Code would take the \" -\" in %s for an option; install with --rewrite",
                      path);
    if (hook)
        buffer_addf(&text, "%sexec %s --shell \"$1\"\n", script_text, hook);
    else
        buffer_add_text(&text,
                        "#!/bin/sh\ncase $1 in *'pwd -P >|'*) exec \"${SHELL:-bash}\" -c \"$1\" ;; esac\n"
                        "exec /bin/sh -c \"$1\"\n");
    TRY(write_script(state, path, &text, error));
    if (hook && access(path, X_OK) < 0)
        return refuse(error, "%s lies where nothing may be executed; install with --rewrite", path);
    return 0;
}

/* Without arguments it is a terminal that the user has opened in opencode. */
static const char shell_text[] =
    "#!/bin/sh\n"
    "# opencode's shell. 'specjail hook install' replaces this file.\n"
    "[ $# = 0 ] && [ -t 0 ] && exec \"${SHELL:-bash}\" -l\n"
    "[ \"$#$1\" = 2-c ] || { echo 'specjail: this shell takes only -c TEXT' >&2; exit 125; }\n";

int prefix_write_shell(const struct state *state, const char *path, const char *hook, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    if (!hook) {
        CHECK(sys(unlink(path)), error, "cannot remove %s", path);
        return 0;
    }
    buffer_addf(&text, "%sexec %s --shell=\"$2\"\n", shell_text, hook);
    TRY(write_script(state, path, &text, error));
    if (access(path, X_OK) < 0)
        return refuse(error, "%s lies where nothing may be executed; set XDG_STATE_HOME to another place",
                      path);
    return 0;
}

bool prefix_is_in_force(void) {
    const char *mark = getenv(MARK);
    return mark && streq(mark, getenv(PREFIX_VARIABLE) ?: "") && getenv(PREFIX_SESSION);
}

static struct token name_of(const char *text) {
    struct token name;
    snprintf(name.hex, sizeof name.hex, "%016" PRIx64 "%016" PRIx64, hash_text(getenv(PREFIX_SESSION) ?: ""),
             hash_text(text));
    return name;
}

/* A call's record is its text, a NUL, and the command. */
int prefix_record(const struct state *state, const char *text, const char *command) {
    AUTO(buffer_free) struct buffer record = {0};
    const char *project = absolute_variable("CLAUDE_PROJECT_DIR");
    struct token call = name_of(text), session = name_of("");
    buffer_add(&record, text, strlen(text) + 1);
    buffer_add_text(&record, command);
    TRY(project ? memory_put(state, MEMORY_PROJECT, &session, project, strlen(project)) : 0);
    return buffer_status(&record) ?: memory_put(state, MEMORY_CALL, &call, record.data, record.size);
}

int prefix_take(const struct state *state, const char *text, struct buffer *command) {
    AUTO(buffer_free) struct buffer record = {0};
    struct token call = name_of(text);
    if (memory_take(state, MEMORY_CALL, &call, &record) < 0 || !streq(record.data, text) ||
        record.size <= strlen(text))
        return -ENOENT;
    buffer_add_text(command, record.data + strlen(text) + 1);
    return buffer_status(command);
}

char *prefix_project(const struct state *state, const char *here) {
    AUTO(buffer_free) struct buffer project = {0};
    struct token session = name_of("");
    if (memory_get(state, MEMORY_PROJECT, &session, &project) == 0)
        return xstrdup(project.data);
    return memory_put(state, MEMORY_PROJECT, &session, here, strlen(here)) < 0 ? NULL : xstrdup(here);
}
