#include "agents/file_tools.h"

#include "agents/file_access.h"
#include "agents/file_arguments.h"
#include "agents/search_filter.h"
#include "api/params.h"
#include "base/fd.h"
#include "base/text.h"
#include "changes/tool_edits.h"

#define MAX_EDITED MIB

struct inquiry {
    const struct file_call *call;
    const struct tool *tool;
    const char *directory;
    const json_t *place, *other; /* the two arguments that `tool` names; NULL if missing */
    struct file_access *access;
    struct error *reason;
    struct proposal *proposal; /* for the path that is written next */
};

struct tool {
    const char *client, *name;
    int (*judge)(struct inquiry *inquiry);
    const char *place; /* the argument with the path or URL */
    const char *other; /* the one with the new text, or with the glob */
    bool place_is_optional;
};

static int refuse_shape(const struct inquiry *inquiry, const char *key) {
    return refuse(
        inquiry->reason,
        "cannot judge %s: its argument '%s' is missing, too long or of an unknown shape. Use a shell "
        "command, and tell the user if this repeats.",
        inquiry->tool->name, key);
}

/* NULL unless it is a string that C sees whole. */
static const char *whole_text(const json_t *value) {
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static int spell(struct inquiry *inquiry, const char *given, struct strings *paths) {
    if (!given || (!*given && !inquiry->tool->place_is_optional))
        return refuse_shape(inquiry, inquiry->tool->place);
    if (strlen(given) >= PATH_MAX)
        return refuse(inquiry->reason, "cannot judge %s: a path has at most %d bytes.", inquiry->tool->name,
                      PATH_MAX - 1);
    int result = file_spellings(inquiry->call, inquiry->directory, given, paths);
    if (result == -E2BIG)
        return refuse(inquiry->reason, "clients could read the path in too many ways. Spell it plainly: %s",
                      given);
    CHECK(result, inquiry->reason, "cannot tell what %s means", given);
    return 0;
}

static int read_path(struct inquiry *inquiry, const char *given) {
    AUTO(strings_free) struct strings paths = {0};
    TRY(spell(inquiry, given, &paths));
    FOR_EACH(path, &paths) {
        AUTO(resolved_free) struct resolved place = {0};
        TRY(file_access_resolve(inquiry->access, *path, &place));
        TRY(file_access_read(inquiry->access, place.path));
    }
    return 0;
}

static int judge_read(struct inquiry *inquiry) {
    return read_path(inquiry, whole_text(inquiry->place));
}

static int judge_each(struct inquiry *inquiry, int (*judge)(struct inquiry *, const char *)) {
    const json_t *list = inquiry->place;
    if (list ? !json_is_array(list) : !inquiry->tool->place_is_optional)
        return refuse_shape(inquiry, inquiry->tool->place);
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(judge(inquiry, whole_text(json_array_get(list, i))));
    return 0;
}

static int judge_reads(struct inquiry *inquiry) {
    return judge_each(inquiry, read_path);
}

static int read_matches(struct inquiry *inquiry, const char *glob) {
    if (!glob || strlen(glob) >= PATH_MAX)
        return refuse_shape(inquiry, inquiry->tool->place);
    /* A file of that very name goes before the pattern. */
    AUTO_FREE char *literal = path_join(inquiry->directory, glob);
    TRY(access(literal, F_OK) == 0 ? read_path(inquiry, literal) : 0);
    return file_search_judge(inquiry->access, inquiry->directory, glob, SEARCH_CONTENTS | SEARCH_FOLLOWS);
}

static int judge_read_many(struct inquiry *inquiry) {
    return judge_each(inquiry, read_matches);
}

static int search(struct inquiry *inquiry, const char *glob, unsigned flags) {
    AUTO(strings_free) struct strings paths = {0};
    TRY(spell(inquiry, inquiry->place ? whole_text(inquiry->place) : "", &paths));
    FOR_EACH(path, &paths)
        TRY(file_search_judge(inquiry->access, *path, glob, flags));
    return 0;
}

static int judge_glob(struct inquiry *inquiry) {
    const char *glob = whole_text(inquiry->other);
    if (!glob || strlen(glob) >= PATH_MAX)
        return refuse_shape(inquiry, inquiry->tool->other);
    /* Claude Code matches a bare name at any depth. */
    bool is_bare = streq(inquiry->call->client, "claude") && !strchr(glob, '/');
    return search(inquiry, is_bare ? "**" : glob, SEARCH_FOLLOWS);
}

static int judge_find(struct inquiry *inquiry) {
    return search(inquiry, "**", 0);
}

static int judge_grep(struct inquiry *inquiry) {
    const char *filter = inquiry->other ? whole_text(inquiry->other) : "";
    if (!filter || strlen(filter) >= PATH_MAX || strstr(filter, "..") || strspn(filter, "/:"))
        return refuse_shape(inquiry, inquiry->tool->other);
    const struct file_call *call = inquiry->call;
    /* Without ripgrep, Gemini CLI gives the pattern to git grep and grep where an option may stand. */
    if (streq(call->client, "gemini") && *json_get_text(call->arguments, "pattern") == '-')
        return refuse(inquiry->reason, "the pattern could be taken for an option. Write its first - as \\-.");
    AUTO_FREE char *glob = xasprintf("**/*%s", search_filter_ending(filter));
    bool narrows = search_filter_can_narrow(call, filter);
    int result = search(inquiry, glob, SEARCH_CONTENTS | (narrows ? SEARCH_NARROWS : 0));
    if (result < 0 && !narrows && streq(call->client, "gemini"))
        error_prefix(inquiry->reason,
                     "an include_pattern like *.{c,h} keeps a search off other files, and so does "
                     "leaving it out if the system has ripgrep");
    if (result == 0 && inquiry->access->excluded.count)
        search_filter_narrow(call, inquiry->tool->other, filter, &inquiry->access->excluded);
    return result;
}

static int write_path(struct inquiry *inquiry, const char *given, enum write_kind kind, const char *text) {
    AUTO(strings_free) struct strings paths = {0};
    TRY(spell(inquiry, given, &paths));
    FOR_EACH(path, &paths)
        TRY(file_writes_add(inquiry->access, *path, kind, text));
    tool_edit_add(inquiry->call->edit, &paths, inquiry->proposal);
    proposal_free(inquiry->proposal);
    return 0;
}

static int judge_write(struct inquiry *inquiry) {
    const char *text = whole_text(inquiry->other);
    if (!text)
        return refuse_shape(inquiry, inquiry->tool->other);
    inquiry->proposal->kind = PROPOSAL_WHOLE;
    proposal_add(inquiry->proposal, "", text);
    /* Gemini CLI may have a model correct the text, and Antigravity may append it. */
    return write_path(inquiry, whole_text(inquiry->place),
                      streq(inquiry->call->client, "claude") ? WRITE_WHOLE : WRITE_PART, text);
}

static void propose(struct proposal *proposal, const json_t *edit) {
    static const char *const keys[] = {"old_string",    "new_string",         "oldString", "newString",
                                       "TargetContent", "ReplacementContent", "cell_id",   "new_source",
                                       "edit_mode",     "cell_type"};
    proposal->kind = json_object_get(edit, "notebook_path") ? PROPOSAL_CELL : PROPOSAL_TEXTS;
    for (const char *const *pair = keys; pair < keys + COUNT(keys); pair += 2)
        if (json_object_get(edit, pair[0]) || json_object_get(edit, pair[1]))
            proposal_add(proposal, json_get_text(edit, pair[0]), json_get_text(edit, pair[1]));
}

/* Of a list of edits all strings count, since the clients name its members in several ways. */
static int judge_edit(struct inquiry *inquiry) {
    AUTO(buffer_free) struct buffer text = {0};
    const char *key;
    json_t *member;
    if (inquiry->other && !whole_text(inquiry->other) && !json_is_array(inquiry->other))
        return refuse_shape(inquiry, inquiry->tool->other);
    buffer_add_text(&text, whole_text(inquiry->other) ?: "");
    for (size_t i = 0; i < json_array_size(inquiry->other); i++)
        json_object_foreach(json_array_get(inquiry->other, i), key, member)
            buffer_addf(&text, "%s\n", json_string_value(member) ?: "");
    for (size_t i = 0; i <= json_array_size(inquiry->other); i++)
        propose(inquiry->proposal, json_array_get(inquiry->other, i) ?: inquiry->call->arguments);
    CHECK(buffer_status(&text), inquiry->reason, "cannot read the text to be written");
    return write_path(inquiry, whole_text(inquiry->place), WRITE_PART, buffer_text(&text));
}

/* The file as Claude Code's Edit will leave it. False where the client would do more than replace one exact
 * match: it converts line endings, trims the new lines, and with an empty text also takes a newline away. */
static bool predict_edit(const char *path, const char *old, const char *fresh, struct buffer *whole) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_CLOSE int top = open_at(AT_FDCWD, "/", O_PATH), fd = open_regular(top, path + 1);
    if (!*old || !fresh || !*fresh || fd < 0 || read_all(fd, &text, MAX_EDITED) < 0)
        return false;
    const char *start = buffer_text(&text), *match = strstr(start, old);
    if (!match || strstr(match + 1, old) || strlen(start) != text.size || strchr(start, '\r') ||
        strchr(fresh, '\r'))
        return false;
    for (const char *at = fresh; *at; at++)
        if (*at != '\n' && space_length(at) && strchr("\n", at[space_length(at)]))
            return false;
    buffer_addf(whole, "%.*s%s%s", (int)(match - start), start, fresh, match + strlen(old));
    return !whole->failed;
}

/* Editors' settings and .env are held by what they will contain. */
static int judge_exact_edit(struct inquiry *inquiry) {
    const char *given = whole_text(inquiry->place) ?: "";
    AUTO(strings_free) struct strings paths = {0};
    AUTO(buffer_free) struct buffer whole = {0};
    TRY(spell(inquiry, given, &paths));
    if (paths.count != 1 ||
        !(ends_with(given, "settings.json") || ends_with(given, ".code-workspace") ||
          ends_with(given, ".env")) ||
        !predict_edit(paths.items[0], json_get_text(inquiry->call->arguments, "old_string"),
                      whole_text(inquiry->other), &whole))
        return judge_edit(inquiry);
    propose(inquiry->proposal, inquiry->call->arguments);
    return write_path(inquiry, given, WRITE_WHOLE, whole.data);
}

/* Gemini CLI looks all over the workspace for a relative path that is not there. */
static int judge_replace(struct inquiry *inquiry) {
    const char *given = whole_text(inquiry->place);
    TRY(judge_edit(inquiry));
    AUTO_FREE char *path = path_join(inquiry->directory, given);
    if (*given != '/' && (strstr(given, "..") || access(path, F_OK) < 0))
        return refuse(inquiry->reason, "%s could mean several files. Give its absolute path.", given);
    return 0;
}

/* Codex trims some lines before it looks for a header, and not others. Here any line may be one, and its end
 * is left for file_spellings() to trim. A line of context can look like a header, so no text is taken to be
 * whole. */
static int judge_patch(struct inquiry *inquiry) {
    AUTO_FREE char *lines = xasprintf("%s\n*** End Patch", whole_text(inquiry->place) ?: "");
    AUTO(buffer_free) struct buffer added = {0};
    const char *path = NULL;
    enum write_kind kind = WRITE_PART;
    bool has_file = false;
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        if (*line == '+')
            buffer_addf(&added, "%s\n", line + 1);
        if (after_prefix(line, "@@"))
            proposal_skip_past(inquiry->proposal, line + 2 + (line[2] == ' '));
        else if (strchr(" +-", *line))
            proposal_add_line(inquiry->proposal, line + !!*line, *line != '+', *line != '-');
        while (space_length(line))
            line += space_length(line);
        const char *moved = after_prefix(line, "*** Move to:"),
                   *made = moved ?: after_prefix(line, "*** Add File:");
        const char *deleted = after_prefix(line, "*** Delete File:");
        const char *named = made ?: deleted ?: after_prefix(line, "*** Update File:");
        if (!named && !after_prefix(line, "*** End Patch"))
            continue;
        CHECK(buffer_status(&added), inquiry->reason, "cannot read the patch");
        inquiry->proposal->kind = moved ? PROPOSAL_DELETE : inquiry->proposal->kind;
        TRY(path ? write_path(inquiry, path, kind, buffer_text(&added)) : 0);
        proposal_free(inquiry->proposal);
        inquiry->proposal->kind = moved     ? PROPOSAL_MOVED
                                  : made    ? PROPOSAL_WHOLE
                                  : deleted ? PROPOSAL_DELETE
                                            : PROPOSAL_LINES;
        buffer_free(&added);
        path = named ? named + (*named == ' ') : NULL;
        kind = deleted ? WRITE_DELETE : WRITE_PART;
        has_file |= named != NULL;
    }
    return has_file ? 0 : refuse_shape(inquiry, inquiry->tool->place);
}

/* Gemini CLI has a URL, or a prompt with URLs in it, depending on a setting. */
static int judge_fetch(struct inquiry *inquiry) {
    const struct network_policy *network = &inquiry->call->policy->network;
    const char *url = whole_text(inquiry->place), *prompt = whole_text(inquiry->other);
    if ((!url && !prompt) || (inquiry->place && !url) || (inquiry->other && !prompt))
        return refuse_shape(inquiry, inquiry->tool->place);
    if (!url && !strstr(prompt, "://"))
        return refuse(inquiry->reason, "the prompt has no URL to judge. Write it as https://HOST/PATH.");
    TRY(url ? fetch_judge_url(network, url, inquiry->reason) : 0);
    AUTO_FREE char *words = xstrdup(prompt ?: "");
    for (char *rest = words, *word; (word = strsep(&rest, " \t\n\v\f\r"));)
        if (strstr(word, "://"))
            TRY(fetch_judge_url(network, word, inquiry->reason));
    return 0;
}

/* Claude Code's Monitor, when it has a WebSocket in place of a command. */
static int judge_socket(struct inquiry *inquiry) {
    const char *rest = after_prefix(json_get_text(inquiry->place, "url"), "ws");
    if (!rest || inquiry->other)
        return refuse_shape(inquiry, inquiry->tool->place);
    AUTO_FREE char *url = xasprintf("http%s", rest);
    return fetch_judge_url(&inquiry->call->policy->network, url, inquiry->reason);
}

static const struct tool tools[] = {
    {"gemini", "read_file", judge_read, "file_path"},
    {"gemini", "read_many_files", judge_read_many, "include"},
    {"gemini", "list_directory", judge_read, "dir_path"},
    {"gemini", "glob", judge_glob, "dir_path", "pattern", true},
    {"gemini", "grep_search", judge_grep, "dir_path", "include_pattern", true},
    {"gemini", "search_file_content", judge_grep, "dir_path", "include_pattern", true},
    {"gemini", "write_file", judge_write, "file_path", "content"},
    {"gemini", "replace", judge_replace, "file_path", "new_string"},
    {"gemini", "web_fetch", judge_fetch, "url", "prompt"},

    {"claude", "Read", judge_read, "file_path"},
    {"claude", "Glob", judge_glob, "path", "pattern", true},
    {"claude", "Grep", judge_grep, "path", "glob", true},
    {"claude", "Write", judge_write, "file_path", "content"},
    {"claude", "Edit", judge_exact_edit, "file_path", "new_string"},
    {"claude", "MultiEdit", judge_edit, "file_path", "edits"},
    {"claude", "NotebookEdit", judge_edit, "notebook_path", "new_source"},
    {"claude", "WebFetch", judge_fetch, "url"},
    {"claude", "Monitor", judge_socket, "ws", "command"},

    {"codex", "apply_patch", judge_patch, "command"},
    {"codex", "view_image", judge_read, "path"},

    {"opencode", "read", judge_read, "filePath"},
    {"opencode", "lsp", judge_read, "filePath"},
    {"opencode", "glob", judge_find, "path", NULL, true},
    {"opencode", "grep", judge_grep, "path", "include", true},
    {"opencode", "write", judge_write, "filePath", "content"},
    {"opencode", "edit", judge_edit, "filePath", "newString"},
    {"opencode", "apply_patch", judge_patch, "patchText"},
    {"opencode", "webfetch", judge_fetch, "url"},

    {"antigravity", "view_file", judge_read, "AbsolutePath"},
    {"antigravity", "list_dir", judge_read, "DirectoryPath"},
    {"antigravity", "find_by_name", judge_find, "SearchDirectory"},
    {"antigravity", "grep_search", judge_grep, "SearchPath"},
    {"antigravity", "generate_image", judge_reads, "ImagePaths", NULL, true},
    {"antigravity", "write_to_file", judge_write, "TargetFile", "CodeContent"},
    {"antigravity", "replace_file_content", judge_edit, "TargetFile", "ReplacementContent"},
    {"antigravity", "multi_replace_file_content", judge_edit, "TargetFile", "ReplacementChunks"},
    {"antigravity", "read_url_content", judge_fetch, "Url"},
};

/* Clients add arguments with each release. One that may name another place cannot be passed over. */
static int check_shape(const struct inquiry *inquiry) {
    const char *key;
    json_t *value;
    if (!json_is_object(inquiry->call->arguments))
        return refuse_shape(inquiry, inquiry->tool->place);
    json_object_foreach((json_t *)inquiry->call->arguments, key, value) {
        if (streq(key, inquiry->tool->place) || (!json_is_string(value) && !json_is_array(value)))
            continue;
        if (argument_names_path(key) || strcasestr(key, "url") || strcasestr(key, "uri"))
            return refuse_shape(inquiry, key);
    }
    return 0;
}

/* It gets files whose names the tool chooses. */
static int write_into(struct inquiry *inquiry, const char *given) {
    AUTO_FREE char *inside = path_join(given, "new");
    return write_path(inquiry, inside, WRITE_PART, "");
}

/* Nothing tells whether the tool reads or writes, so both must be allowed. */
static int use_path(struct inquiry *inquiry, const char *given) {
    AUTO(strings_free) struct strings paths = {0};
    TRY(read_path(inquiry, given) ?: spell(inquiry, given, &paths));
    FOR_EACH(path, &paths) {
        struct stat status;
        if (stat(*path, &status) == 0 && S_ISDIR(status.st_mode))
            TRY(file_search_judge(inquiry->access, *path, "**", SEARCH_CONTENTS)
                    ?: write_into(inquiry, *path));
        else
            TRY(file_writes_add(inquiry->access, *path, WRITE_PART, ""));
    }
    return 0;
}

/* A directory is uploaded with all that it holds. */
static int upload(struct inquiry *inquiry, const char *given) {
    AUTO(strings_free) struct strings paths = {0};
    TRY(read_path(inquiry, given) ?: spell(inquiry, given, &paths));
    FOR_EACH(path, &paths)
        TRY(file_search_judge(inquiry->access, *path, "**", SEARCH_CONTENTS | SEARCH_FOLLOWS));
    return 0;
}

static int make_worktree(struct inquiry *inquiry, const char *name) {
    AUTO_FREE char *path = xasprintf("%s/.claude/worktrees/%s", inquiry->call->layout->roots.items[0], name);
    return write_into(inquiry, path);
}

/* What is known of the arguments of other tools. Those without a `judge` name nothing on this machine. */
static const struct argument {
    const char *client, *tool, *key;
    int (*judge)(struct inquiry *inquiry, const char *given);
} arguments[] = {
    {"claude", "Artifact", "file_path", upload},
    {"claude", "Artifact", "file_paths", upload},
    {"claude", "Artifact", "out_dir", write_into},
    {"claude", "Projects", "local_path", upload},
    {"claude", "Projects", "path"},
    {"claude", "Workflow", "scriptPath", read_path},
    {"claude", "Workflow", "script"},
    {"claude", "Workflow", "args"},
    {"claude", "EnterWorktree", "path", write_into},
    {"claude", "EnterWorktree", "name", make_worktree},
    {"claude", "LSP", "filePath", read_path},
    {"claude", "ReportFindings", "findings"},
    {"claude", "AskUserQuestion", "answers"},
};

static int judge_argument(struct inquiry *inquiry, const char *key, json_t *value) {
    const struct file_call *call = inquiry->call;
    AUTO(strings_free) struct strings paths = {0};
    const struct argument *known = NULL;
    FOR_TABLE(argument, arguments)
        if (streq(argument->client, call->client) && streq(argument->tool, call->tool) &&
            streq(argument->key, key))
            known = argument;
    if (!known || known->judge)
        argument_find_paths(known ? "path" : key, value, inquiry->directory, &paths);
    if (paths.count && !inquiry->access->call)
        TRY(file_access_open(inquiry->access, call, inquiry->reason));
    FOR_EACH(path, &paths)
        TRY((known ? known->judge : use_path)(inquiry, *path));
    return 0;
}

/* A tool that is not in the table. */
static int judge_other(struct inquiry *inquiry) {
    json_t *given = (json_t *)inquiry->call->arguments, *value;
    const char *key;
    if (streq(inquiry->call->tool, "ExitWorktree") && json_is_true(json_object_get(given, "discard_changes")))
        return refuse(
            inquiry->reason,
            "ExitWorktree would delete unsaved work for good. Leave with the action \"keep\", and remove "
            "the worktree with git in a shell command, which the user can undo.");
    json_object_foreach(given, key, value) TRY(judge_argument(inquiry, key, value));
    return 0;
}

static int judge(const struct file_call *call, const struct tool *tool, struct error *reason) {
    AUTO(file_access_close) struct file_access access = {0};
    AUTO(proposal_free) struct proposal proposal = {0};
    struct inquiry inquiry = {call,
                              tool,
                              call->directory ?: call->layout->roots.items[0],
                              param_get(call->arguments, tool->place),
                              param_get(call->arguments, tool->other),
                              &access,
                              reason,
                              &proposal};
    if (*inquiry.directory != '/')
        return refuse_shape(&inquiry, "cwd");
    if (tool->judge != judge_other) {
        TRY(check_shape(&inquiry));
        TRY(tool->judge == judge_fetch ? 0 : file_access_open(&access, call, reason));
    }
    return tool->judge(&inquiry) ?: file_writes_judge(&access);
}

int file_tools_judge(const struct file_call *call, struct error *reason) {
    FOR_TABLE(tool, tools)
        if (streq(tool->client, call->client) && streq(tool->name, call->tool))
            return judge(call, tool, reason);
    return judge(call, &(struct tool){call->client, call->tool, judge_other, "path"}, reason);
}

void file_tools_list(const char *client, struct strings *names) {
    FOR_TABLE(tool, tools)
        if (streq(tool->client, client))
            strings_add(names, tool->name);
}
