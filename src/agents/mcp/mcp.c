/* The protocol, in both its generations. A *modern* request (2026-07-28) carries its version; the others
 * follow an `initialize`. */
#include "agents/mcp/mcp.h"

#include "agents/mcp/session.h"
#include "api/params.h"
#include "base/process.h"

#define VERSION_KEY "io.modelcontextprotocol/protocolVersion"
#define CAPABILITIES_KEY "io.modelcontextprotocol/clientCapabilities"
#define LIST_LIFETIME_MS 3600000

/* Newest first. Only the first is modern. */
static const char *const versions[] = {"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

static const char instructions[] =
    "These tools share one sandbox over the user's workspace. Commands see each other's files, but the "
    "workspace itself changes only when you call commit, and what is not committed is lost when this server "
    "ends. A time-out ends only its own command. A violation, or a limit that no one command has passed, "
    "takes the files back to the last checkpoint or commit. The user has set the sandbox's policy and you "
    "cannot change it: when something is refused, tell the user what you need.";

static int find_version(const char *name) {
    FOR_TABLE(version, versions)
        if (streq(*version, name))
            return (int)(version - versions);
    return -1;
}

static json_t *list_versions(void) {
    AUTO_JSON json_t *list = json_array();
    FOR_TABLE(version, versions)
        if (json_append(list, json_string(*version)) < 0)
            return NULL;
    return TAKE(list);
}

static json_t *identity(void) {
    return json_pack("{ss ss}", "name", "specjail", "version", SPECJAIL_VERSION);
}

static json_t *meta(const struct rpc_call *request, const char *key) {
    return param_get(param_get(request->params, "_meta"), key);
}

static bool is_modern(const struct rpc_call *request) {
    return streq(request->method->name, "server/discover") ||
           streq(json_string_value(meta(request, VERSION_KEY)) ?: "", versions[0]);
}

int mcp_answer(struct rpc_call *request, json_t *result) {
    if (is_modern(request) &&
        (json_set_text(result, "resultType", "complete") < 0 ||
         json_set(result, "_meta", json_pack("{so}", "io.modelcontextprotocol/serverInfo", identity())) < 0))
        json_decref(TAKE(result));
    rpc_answer(request, result);
    return RPC_TAKEN;
}

static int admit(const struct mcp_session *session, struct rpc_call *request, struct error *error) {
    json_t *version = meta(request, VERSION_KEY);
    int index = find_version(json_string_value(version) ?: "");
    if (json_is_string(version) && index < 0) {
        request->failure = RPC_VERSION;
        request->data = json_pack("{so sO}", "supported", list_versions(), "requested", version);
        return refuse(error, "this version of the protocol is not supported");
    }
    if (index < 0 && (version || !session->is_initialized))
        return refuse(error, "'_meta' needs the string " VERSION_KEY ", or send 'initialize' first");
    if (index == 0 && !json_is_object(meta(request, CAPABILITIES_KEY)))
        return refuse(error, "'_meta' needs the object " CAPABILITIES_KEY);
    return 0;
}

static int initialize(void *owner, struct rpc_call *request, struct error *error) {
    const char *wanted;
    TRY(param_text(request->params, "protocolVersion", &wanted, error));
    int index = find_version(wanted);
    ((struct mcp_session *)owner)->is_initialized = true;
    json_t *result =
        json_pack("{ss s{s{}} so ss}", "protocolVersion", versions[MAX(index, 1)], "capabilities", "tools",
                  "serverInfo", identity(), "instructions", instructions);
    return rpc_set_result(request, result, error);
}

static int discover(void *owner, struct rpc_call *request, struct error *error) {
    TRY(admit(owner, request, error));
    return mcp_answer(request, json_pack("{so s{s{}} ss si ss}", "supportedVersions", list_versions(),
                                         "capabilities", "tools", "instructions", instructions, "ttlMs",
                                         LIST_LIFETIME_MS, "cacheScope", "public"));
}

static int ping(void *owner, struct rpc_call *request, struct error *error) {
    return mcp_answer(request, json_object());
}

static int list_tools(void *owner, struct rpc_call *request, struct error *error) {
    TRY(admit(owner, request, error));
    if (param_get(request->params, "cursor"))
        return refuse(error, "the list has one page, so there is no such 'cursor'");
    if (!is_modern(request))
        return mcp_answer(request, json_pack("{so}", "tools", tools_describe()));
    return mcp_answer(request, json_pack("{so si ss}", "tools", tools_describe(), "ttlMs", LIST_LIFETIME_MS,
                                         "cacheScope", "public"));
}

static int call_tool(void *owner, struct rpc_call *request, struct error *error) {
    struct mcp_session *session = owner;
    AUTO_JSON json_t *arguments = json_incref(param_get(request->params, "arguments")) ?: json_object();
    json_t *token = meta(request, "progressToken");
    const char *name;
    TRY(admit(session, request, error));
    /* Nobody could cancel it, or hear how it went. */
    if (!request->id || json_is_null(request->id))
        return refuse(error, "a tool call needs an id");
    TRY(param_text(request->params, "name", &name, error));
    const struct tool *tool = tool_find(name);
    if (!tool)
        return refuse(error, "there is no tool '%.100s'", name);
    if (arguments && !json_is_object(arguments))
        return refuse(error, "'arguments' must be an object");
    if (token && !json_is_string(token) && !json_is_number(token))
        return refuse(error, "'progressToken' must be a string or a number");
    /* A wrong argument is a result, so that the model gets to see it. */
    if (tool_check(session->config, tool, arguments, error) < 0)
        return mcp_answer(request, tool_failure(error->text));
    task_add(session, request, tool, arguments, token);
    return RPC_TAKEN;
}

static int cancel(void *owner, struct rpc_call *request, struct error *error) {
    const struct rpc_call *found =
        rpc_find(request->rpc, request->peer, param_get(request->params, "requestId"));
    if (found && found->job)
        task_cancel(found->job);
    return 0;
}

/* Other notifications need no row: an unknown one gets no answer. */
static const struct rpc_method methods[] = {
    {"server/discover", discover, .is_urgent = true},
    {"initialize", initialize, .is_urgent = true},
    {"ping", ping, .is_urgent = true},
    {"tools/list", list_tools, .is_urgent = true},
    {"tools/call", call_tool},
    {"notifications/cancelled", cancel, .is_urgent = true},
};

int mcp_run(int in, int out, int stop, const struct mcp_config *config, struct error *error) {
    struct mcp_session session = {{.rpc = {methods, COUNT(methods), &session, .omits_unknown_id = true}},
                                  config};
    CHECK(own_program(&session.program), error, "cannot find specjail's own executable");
    stdio_server_start(&session.io, in, out, stop);
    while (stdio_server_step(&session.io))
        session_advance(&session);
    session_end(&session);
    free(session.program);
    return stdio_server_close(&session.io, error);
}
