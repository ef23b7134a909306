#include "agents/file_tools.h"

#include "agents/file_access.h"
#include "api/params.h"

struct inquiry {
    const struct file_call *call;
    const struct tool *tool;
    const char *directory;
    const json_t *place, *other; /* the two arguments that `tool` names; NULL if missing */
    struct file_access *access;
    struct error *reason;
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

/* The filter goes to ripgrep, git or a library, which agree only on the plainest. */
static int judge_grep(struct inquiry *inquiry) {
    const char *filter = inquiry->other ? whole_text(inquiry->other) : "";
    if (!filter || strlen(filter) >= PATH_MAX || strstr(filter, "..") || strspn(filter, "/:"))
        return refuse_shape(inquiry, inquiry->tool->other);
    const char *extension = after_prefix(filter, "*.");
    bool is_plain = extension && !extension[strspn(extension, "abcdefghijklmnopqrstuvwxyz0123456789")];
    AUTO_FREE char *glob = xasprintf("**/%s", is_plain ? filter : "*");
    return search(inquiry, glob, SEARCH_CONTENTS);
}

static int write_path(struct inquiry *inquiry, const char *given, enum write_kind kind, const char *text) {
    AUTO(strings_free) struct strings paths = {0};
    TRY(spell(inquiry, given, &paths));
    FOR_EACH(path, &paths)
        TRY(file_writes_add(inquiry->access, *path, kind, text));
    return 0;
}

static int judge_write(struct inquiry *inquiry) {
    const char *text = whole_text(inquiry->other);
    if (!text)
        return refuse_shape(inquiry, inquiry->tool->other);
    /* Gemini CLI may have a model correct the text, and Antigravity may append it. */
    return write_path(inquiry, whole_text(inquiry->place),
                      streq(inquiry->call->client, "claude") ? WRITE_WHOLE : WRITE_PART, text);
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
    CHECK(buffer_status(&text), inquiry->reason, "cannot read the text to be written");
    return write_path(inquiry, whole_text(inquiry->place), WRITE_PART, buffer_text(&text));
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
        while (space_length(line))
            line += space_length(line);
        const char *made = after_prefix(line, "*** Add File:") ?: after_prefix(line, "*** Move to:");
        const char *deleted = after_prefix(line, "*** Delete File:");
        const char *named = made ?: deleted ?: after_prefix(line, "*** Update File:");
        if (!named && !after_prefix(line, "*** End Patch"))
            continue;
        CHECK(buffer_status(&added), inquiry->reason, "cannot read the patch");
        TRY(path ? write_path(inquiry, path, kind, buffer_text(&added)) : 0);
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
    {"claude", "Edit", judge_edit, "file_path", "new_string"},
    {"claude", "MultiEdit", judge_edit, "file_path", "edits"},
    {"claude", "NotebookEdit", judge_edit, "notebook_path", "new_source"},
    {"claude", "WebFetch", judge_fetch, "url"},

    {"codex", "apply_patch", judge_patch, "command"},
    {"codex", "view_image", judge_read, "path"},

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
    static const char *const signs[] = {"path", "file", "dir", "url", "uri", "cwd"};
    const char *key;
    json_t *value;
    if (!json_is_object(inquiry->call->arguments))
        return refuse_shape(inquiry, inquiry->tool->place);
    json_object_foreach((json_t *)inquiry->call->arguments, key, value) {
        if (streq(key, inquiry->tool->place) || (!json_is_string(value) && !json_is_array(value)))
            continue;
        FOR_TABLE(sign, signs)
            if (strcasestr(key, *sign))
                return refuse_shape(inquiry, key);
    }
    return 0;
}

static int judge(const struct file_call *call, const struct tool *tool, struct error *reason) {
    AUTO(file_access_close) struct file_access access = {0};
    struct inquiry inquiry = {call,
                              tool,
                              call->directory ?: call->layout->roots.items[0],
                              param_get(call->arguments, tool->place),
                              param_get(call->arguments, tool->other),
                              &access,
                              reason};
    if (*inquiry.directory != '/')
        return refuse_shape(&inquiry, "cwd");
    TRY(check_shape(&inquiry));
    TRY(tool->judge == judge_fetch ? 0 : file_access_open(&access, call, reason));
    TRY(tool->judge(&inquiry));
    return file_writes_judge(&access);
}

int file_tools_judge(const struct file_call *call, struct error *reason) {
    FOR_TABLE(tool, tools)
        if (streq(tool->client, call->client) && streq(tool->name, call->tool))
            return judge(call, tool, reason);
    return 0;
}

void file_tools_list(const char *client, struct strings *names) {
    FOR_TABLE(tool, tools)
        if (streq(tool->client, client))
            strings_add(names, tool->name);
}
