/* The tools that read the workspace's history. They show what agents have done there, and nothing of the
 * user's own runs. They need no sandbox, and write nothing. */
#include <fnmatch.h>

#include "agents/file_access.h"
#include "agents/mcp/session.h"
#include "base/path.h"
#include "changes/patch.h"
#include "ops/log_view.h"
#include "policy/secret_files.h"
#include "policy/secrets.h"

#define DEFAULT_STEPS 20
#define TIMEOUT (30 * SECOND)
/* Far more than is shown, so that no token is cut in two before it is hidden. */
#define MAX_SEARCHED (4 * MIB)

static bool is_an_agents(const void *session, const struct timeline_entry *entry) {
    return *entry->conversation ||
           strings_contain(&((const struct mcp_session *)session)->commits, entry->id);
}

/* The paths go by their spelling. */
static int open_view(struct task *task, struct log_view *view, struct strings *paths, struct error *error) {
    const struct mcp_config *config = task->session->config;
    const json_t *given = json_object_get(task->params, "paths");
    struct log_query query = {config->state,
                              config->workspace,
                              json_string_value(json_object_get(task->params, "conversation")),
                              json_string_value(json_object_get(task->params, "id")),
                              is_an_agents,
                              task->session};
    if (!config->workspace)
        return refuse(error, "the user has started this server with --empty, so it has no history");
    if (query.id && query.conversation)
        return refuse(error, "give 'id' or 'conversation', not both");
    for (size_t i = 0; i < json_array_size(given); i++) {
        AUTO(resolved_free) struct resolved place = {0};
        const char *word = json_string_value(json_array_get(given, i));
        AUTO_FREE char *path = *word == '/' ? xstrdup(word) : path_join(config->workspace, word);
        CHECK(path_resolve_in(path, read_no_link, NULL, &place), error, "cannot use 'paths'");
        if (!path_below(place.path, config->workspace))
            return refuse(error, "'paths' must be in the workspace, %s", config->workspace);
        strings_add(paths, place.path);
    }
    return log_view_open(view, &query, error);
}

int tool_begin_history(struct task *task, struct error *error) {
    AUTO(log_view_free) struct log_view view = {0};
    AUTO(strings_free) struct strings paths = {0};
    AUTO_JSON json_t *steps = json_array();
    size_t last = json_integer_value(json_object_get(task->params, "last")) ?: DEFAULT_STEPS;
    /* One more tells whether there are others. */
    TRY(open_view(task, &view, &paths, error) ?: log_view_narrow(&view, &paths, last + 1, error));
    FOR_EACH(step, &view.steps) {
        AUTO(buffer_free) struct buffer line = {0}, command = {0};
        log_add_json(&line, &view, step);
        if (!step->first->reverts.count)
            log_add_command(&command, step);
        json_t *row = json_loads(buffer_text(&line), 0, NULL);
        if (json_append(steps, row) < 0 || json_set(row, "command", json_text(buffer_text(&command))) < 0)
            return out_of_memory(error);
    }
    bool has_more = view.steps.count > last;
    if (has_more)
        json_array_remove(steps, 0);
    task->call.result = json_pack("{sO sb}", "steps", steps, "has_more", has_more);
    task->is_due = true;
    return task->call.result ? 0 : out_of_memory(error);
}

/* A glob masks only files that exist, and the history has others. This goes by its last telling name. */
static bool may_match(const char *glob, const char *name) {
    AUTO_FREE char *pattern = xstrdup(glob);
    char *slash;
    while ((slash = strrchr(pattern, '/')) && !slash[1 + strspn(slash + 1, "*")])
        *slash = '\0';
    return strpbrk(glob, "*?[") && fnmatch(slash ? slash + 1 : pattern, name, 0) == 0;
}

static bool is_private(const struct file_access *access, const struct manifest *manifest, uint32_t index) {
    AUTO_FREE char *path = manifest_full_path(manifest, index);
    if (secret_file_named(path) > SECRET_FILE_TEMPLATE || file_access_is_masked(access, path))
        return true;
    for (; manifest->items[index].parent != NO_ENTRY; index = manifest->items[index].parent)
        FOR_EACH(glob, &access->call->policy->mask)
            if (may_match(*glob, manifest->items[index].name))
                return true;
    return false;
}

/* The call that made a version may have had another policy. So this server's masks apply as well. */
static int withhold(const struct mcp_config *config, const struct manifest *manifest, bool *chosen,
                    struct strings *withheld, struct error *error) {
    AUTO(file_access_close) struct file_access access = {0};
    struct file_call call = {.policy = config->policy,
                             .places = config->places,
                             .layout = config->layout,
                             .state_path = config->state->path};
    TRY(file_access_open(&access, &call, error));
    for (uint32_t index = 0; index < manifest->items[0].end; index++) {
        const struct entry *entry = &manifest->items[index];
        if (!chosen[index] || !(is_private(&access, manifest, index) ||
                                (entry->peer != NO_ENTRY && is_private(&access, manifest, entry->peer))))
            continue;
        chosen[index] = false;
        if (change_kind(manifest, index))
            strings_take(withheld, manifest_path(manifest, index));
    }
    return 0;
}

int tool_begin_history_diff(struct task *task, struct error *error) {
    const struct mcp_config *config = task->session->config;
    AUTO(log_view_free) struct log_view view = {0};
    AUTO(changes_free) struct changes changes = {0};
    AUTO(strings_free) struct strings paths = {0}, all_mixed = {0}, mixed = {0}, withheld = {0};
    AUTO(capture_free) struct capture patch = {MAX_SEARCHED};
    AUTO(buffer_free) struct buffer raw = {0}, text = {0};
    struct manifest *manifest = &changes.manifest;
    bool is_net = json_object_get(task->params, "conversation");
    if (!is_net && !json_object_get(task->params, "id"))
        return refuse(error, "give the 'id' of a step, or a 'conversation'; the tool 'history' lists them");
    TRY(open_view(task, &view, &paths, error)
            ?: log_view_changes(&view, is_net, &changes, &all_mixed, error));
    AUTO_FREE bool *chosen = xcalloc(manifest->count + 1, sizeof *chosen);
    AUTO_FREE bool *outside_git = xcalloc(manifest->count + 1, sizeof *outside_git);
    patch_choose(manifest, 0, outside_git);
    for (uint32_t index = 0; index < manifest->count; index++) {
        AUTO_FREE char *path = manifest_full_path(manifest, index), *shown = manifest_path(manifest, index);
        chosen[index] = outside_git[index] && (!paths.count || path_below_any(path, &paths));
        if (chosen[index] && strings_contain(&all_mixed, shown))
            strings_add(&mixed, shown);
    }
    log_drop_others(manifest, chosen);
    AUTO_JSON json_t *list = log_list_changes(&changes, false);
    TRY(withhold(config, manifest, chosen, &withheld, error));
    struct patch_scope scope = {
        .chosen = chosen, .choice = PATCH_ALL, .home = config->places->home, .room = MCP_MAX_PATCH};
    int lacks = patch_write(&changes, &scope, TIMEOUT, receive_into_capture, &patch, error);
    TRY(lacks);
    capture_write(&patch, &raw);
    secrets_hide(&text, buffer_text(&raw));
    bool is_cut = lacks || capture_is_cut(&patch) || strlen(buffer_text(&raw)) < raw.size;
    task->call.result = json_pack("{sO so s[s*] so so}", "changes", list, "patch",
                                  json_text(buffer_text(&text)), "truncated_fields", is_cut ? "patch" : NULL,
                                  "mixed", json_texts(&mixed), "withheld", json_texts(&withheld));
    task->listing = json_incref(task->call.result);
    task->is_due = true;
    return task->call.result && !raw.failed && !text.failed ? 0 : out_of_memory(error);
}
