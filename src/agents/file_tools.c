#include "agents/file_tools.h"

#include "agents/fetch.h"
#include "agents/file_search.h"
#include "agents/file_spellings.h"
#include "agents/file_writes.h"

struct tool;

struct inquiry {
    const struct file_call *call;
    const struct tool *tool;
    const char *directory;
    struct file_access access;
    struct file_writes writes;
    struct error *reason;
};

struct tool {
    const char *client, *name;
    int (*judge)(struct inquiry *inquiry);
    const char *place; /* the argument with the path or URL */
    const char *other; /* the one with the new text, or with the glob */
    bool place_is_optional;
};

static void inquiry_free(struct inquiry *inquiry) {
    file_access_close(&inquiry->access);
    file_writes_free(&inquiry->writes);
}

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

static const json_t *argument(const struct inquiry *inquiry, const char *key) {
    const json_t *value = key ? json_object_get(inquiry->call->arguments, key) : NULL;
    return json_is_null(value) ? NULL : value;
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

static int spell_place(struct inquiry *inquiry, struct strings *paths) {
    const json_t *value = argument(inquiry, inquiry->tool->place);
    return spell(inquiry, value ? whole_text(value) : "", paths);
}

static int read_path(struct inquiry *inquiry, const char *given) {
    AUTO(strings_free) struct strings paths = {0};
    TRY(spell(inquiry, given, &paths));
    FOR_EACH(path, &paths) {
        AUTO(resolved_free) struct resolved place = {0};
        TRY(file_access_resolve(&inquiry->access, *path, &place));
        TRY(file_access_read(&inquiry->access, place.path));
    }
    return 0;
}

static int judge_read(struct inquiry *inquiry) {
    return read_path(inquiry, whole_text(argument(inquiry, inquiry->tool->place)));
}

static int judge_each(struct inquiry *inquiry, int (*judge)(struct inquiry *, const char *)) {
    const json_t *list = argument(inquiry, inquiry->tool->place);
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
    TRY(!literal                     ? out_of_memory(inquiry->reason)
        : access(literal, F_OK) == 0 ? read_path(inquiry, literal)
                                     : 0);
    return file_search_judge(&inquiry->access, inquiry->directory, glob, SEARCH_CONTENTS | SEARCH_FOLLOWS);
}

static int judge_read_many(struct inquiry *inquiry) {
    return judge_each(inquiry, read_matches);
}

static int search(struct inquiry *inquiry, const char *glob, unsigned flags) {
    AUTO(strings_free) struct strings paths = {0};
    TRY(spell_place(inquiry, &paths));
    FOR_EACH(path, &paths)
        TRY(file_search_judge(&inquiry->access, *path, glob, flags));
    return 0;
}

static int judge_glob(struct inquiry *inquiry) {
    const char *glob = whole_text(argument(inquiry, inquiry->tool->other));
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
    const json_t *value = argument(inquiry, inquiry->tool->other);
    const char *filter = value ? whole_text(value) : "";
    if (!filter || strlen(filter) >= PATH_MAX || strstr(filter, "..") || strspn(filter, "/:"))
        return refuse_shape(inquiry, inquiry->tool->other);
    const char *extension = after_prefix(filter, "*.");
    bool is_plain = extension && !extension[strspn(extension, "abcdefghijklmnopqrstuvwxyz0123456789")];
    AUTO_FREE char *glob = xasprintf("**/%s", is_plain ? filter : "*");
    return glob ? search(inquiry, glob, SEARCH_CONTENTS) : out_of_memory(inquiry->reason);
}

static int write_path(struct inquiry *inquiry, const char *given, enum write_kind kind, const char *text) {
    AUTO(strings_free) struct strings paths = {0};
    TRY(spell(inquiry, given, &paths));
    FOR_EACH(path, &paths)
        TRY(file_writes_add(&inquiry->access, &inquiry->writes, *path, kind, text));
    return 0;
}

static int judge_write(struct inquiry *inquiry) {
    const char *text = whole_text(argument(inquiry, inquiry->tool->other));
    if (!text)
        return refuse_shape(inquiry, inquiry->tool->other);
    /* Gemini CLI may have a model correct the text, and Antigravity may append it. */
    return write_path(inquiry, whole_text(argument(inquiry, inquiry->tool->place)),
                      streq(inquiry->call->client, "claude") ? WRITE_WHOLE : WRITE_PART, text);
}

/* All the strings of a list of edits, since the clients name its members in several ways. */
static void add_edits(struct buffer *text, const json_t *edits) {
    const char *key;
    json_t *member;
    for (size_t i = 0; i < json_array_size(edits); i++)
        json_object_foreach(json_array_get(edits, i), key, member)
            buffer_addf(text, "%s\n", json_string_value(member) ?: "");
}

static int judge_edit(struct inquiry *inquiry) {
    const json_t *value = argument(inquiry, inquiry->tool->other);
    AUTO(buffer_free) struct buffer text = {0};
    if (value && !whole_text(value) && !json_is_array(value))
        return refuse_shape(inquiry, inquiry->tool->other);
    buffer_add_text(&text, whole_text(value) ?: "");
    add_edits(&text, value);
    CHECK(buffer_status(&text), inquiry->reason, "cannot read the text to be written");
    return write_path(inquiry, whole_text(argument(inquiry, inquiry->tool->place)), WRITE_PART,
                      buffer_text(&text));
}

/* Gemini CLI looks all over the workspace for a relative path that is not there. */
static int judge_replace(struct inquiry *inquiry) {
    const char *given = whole_text(argument(inquiry, inquiry->tool->place));
    TRY(judge_edit(inquiry));
    AUTO_FREE char *path = path_join(inquiry->directory, given);
    if (*given != '/' && (!path || strstr(given, "..") || access(path, F_OK) < 0))
        return refuse(inquiry->reason, "%s could mean several files. Give its absolute path.", given);
    return 0;
}

struct patch_file {
    char *path;
    enum write_kind kind;
    struct buffer added;
};

static void patch_file_free(struct patch_file *file) {
    free(TAKE(file->path));
    buffer_free(&file->added);
}

/* Ends the file that was being read, and starts the one that a line of the patch names. */
static int take_header(struct inquiry *inquiry, struct patch_file *file, const char *line) {
    while (space_length(line))
        line += space_length(line);
    const char *added = after_prefix(line, "*** Add File:"), *moved = after_prefix(line, "*** Move to:");
    const char *deleted = after_prefix(line, "*** Delete File:");
    const char *named = added ?: moved ?: deleted ?: after_prefix(line, "*** Update File:");
    if (!named && !after_prefix(line, "*** End Patch"))
        return 0;
    CHECK(buffer_status(&file->added), inquiry->reason, "cannot read the patch");
    if (file->path)
        TRY(write_path(inquiry, file->path, file->kind, buffer_text(&file->added)));
    patch_file_free(file);
    /* A line of context can look like a header, so no file's text is taken to be whole. */
    *file = (struct patch_file){named ? strdup(named + (*named == ' ')) : NULL,
                                deleted ? WRITE_DELETE : WRITE_PART};
    return named && !file->path ? out_of_memory(inquiry->reason) : named != NULL;
}

/* Codex trims some lines before it looks for a header, and not others. Here any line may be one, and
 * its end is left for file_spellings() to trim. */
static int judge_patch(struct inquiry *inquiry) {
    const char *patch = whole_text(argument(inquiry, inquiry->tool->place));
    AUTO(patch_file_free) struct patch_file file = {0};
    int files = 0;
    for (const char *at = patch ?: ""; *at;) {
        size_t length = strcspn(at, "\n");
        AUTO_FREE char *line = strndup(at, length);
        int found = line ? take_header(inquiry, &file, line) : out_of_memory(inquiry->reason);
        TRY(found);
        files += found;
        if (*at == '+')
            buffer_addf(&file.added, "%.*s\n", (int)length - 1, at + 1);
        at += length + (at[length] == '\n');
    }
    return files ? take_header(inquiry, &file, "*** End Patch") : refuse_shape(inquiry, inquiry->tool->place);
}

/* Gemini CLI has a URL, or a prompt with URLs in it, depending on a setting. */
static int judge_fetch(struct inquiry *inquiry) {
    const struct network_policy *network = &inquiry->call->policy->network;
    const json_t *url = argument(inquiry, inquiry->tool->place),
                 *prompt = argument(inquiry, inquiry->tool->other);
    if ((!url && !prompt) || (url && !whole_text(url)) || (prompt && !whole_text(prompt)))
        return refuse_shape(inquiry, inquiry->tool->place);
    TRY(url ? fetch_judge_url(network, whole_text(url), inquiry->reason) : 0);
    return prompt && (!url || strstr(whole_text(prompt), "://"))
               ? fetch_judge_prompt(network, whole_text(prompt), inquiry->reason)
               : 0;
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
    AUTO(inquiry_free)
    struct inquiry inquiry = {call, tool, call->directory ?: call->layout->roots.items[0], .reason = reason};
    if (*inquiry.directory != '/')
        return refuse_shape(&inquiry, "cwd");
    TRY(check_shape(&inquiry));
    TRY(tool->judge == judge_fetch ? 0 : file_access_open(&inquiry.access, call, reason));
    TRY(tool->judge(&inquiry));
    return file_writes_judge(&inquiry.access, &inquiry.writes);
}

enum file_verdict file_tools_judge(const struct file_call *call, struct error *reason) {
    FOR_TABLE(tool, tools)
        if (streq(tool->client, call->client) && streq(tool->name, call->tool))
            return judge(call, tool, reason) < 0 ? FILE_TOOL_DENIED : FILE_TOOL_ALLOWED;
    return FILE_TOOL_UNKNOWN;
}

const char *file_tools_name(const char *client, size_t index) {
    FOR_TABLE(tool, tools)
        if (streq(tool->client, client) && !index--)
            return tool->name;
    return NULL;
}
