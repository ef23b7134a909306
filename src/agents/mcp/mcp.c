/* The protocol, in both its generations. A *modern* request (2026-07-28) carries its version; the others
 * follow an `initialize`. */
#include "agents/mcp/mcp.h"

#include "agents/mcp/replies.h"
#include "agents/mcp/tools.h"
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

/* False if it has turned the request down. */
static bool admit(const struct mcp_session *session, struct rpc_call *request, const json_t *params,
                  bool *is_modern) {
    const json_t *meta = param_get(params, "_meta");
    json_t *version = param_get(meta, VERSION_KEY);
    int index = find_version(json_string_value(version) ?: "");
    *is_modern = index == 0;
    if (json_is_string(version) && index < 0)
        rpc_fail(request, RPC_VERSION, "this version of the protocol is not supported",
                 json_pack("{so sO}", "supported", list_versions(), "requested", version));
    else if (index < 0 && (version || !session->is_initialized))
        rpc_fail(request, RPC_INVALID, "'_meta' needs the string " VERSION_KEY ", or send 'initialize' first",
                 NULL);
    else if (*is_modern && !json_is_object(param_get(meta, CAPABILITIES_KEY)))
        rpc_fail(request, RPC_INVALID, "'_meta' needs the object " CAPABILITIES_KEY, NULL);
    else
        return true;
    return false;
}

static int initialize(void *owner, struct rpc_call *request, struct error *error) {
    const char *wanted;
    TRY(param_text(request->params, "protocolVersion", &wanted, error));
    int index = find_version(wanted);
    ((struct mcp_session *)owner)->is_initialized = true;
    return rpc_set_result(request,
                          json_pack("{ss s{s{}} so ss}", "protocolVersion", versions[MAX(index, 1)],
                                    "capabilities", "tools", "serverInfo", reply_identity(), "instructions",
                                    instructions),
                          error);
}

static int discover(void *owner, struct rpc_call *request, struct error *error) {
    bool is_modern;
    if (admit(owner, request, request->params, &is_modern))
        reply_send(request, true,
                   json_pack("{so s{s{}} ss si ss}", "supportedVersions", list_versions(), "capabilities",
                             "tools", "instructions", instructions, "ttlMs", LIST_LIFETIME_MS, "cacheScope",
                             "public"));
    return RPC_TAKEN;
}

static int ping(void *owner, struct rpc_call *request, struct error *error) {
    const char *version = json_get_text(param_get(request->params, "_meta"), VERSION_KEY);
    reply_send(request, find_version(version) == 0, json_object());
    return RPC_TAKEN;
}

static int list_tools(void *owner, struct rpc_call *request, struct error *error) {
    const struct mcp_session *session = owner;
    bool is_modern;
    if (!admit(session, request, request->params, &is_modern))
        return RPC_TAKEN;
    if (param_get(request->params, "cursor"))
        return refuse(error, "the list has one page, so there is no such 'cursor'");
    reply_send(request, is_modern,
               is_modern ? json_pack("{sO si ss}", "tools", session->catalogue, "ttlMs", LIST_LIFETIME_MS,
                                     "cacheScope", "public")
                         : json_pack("{sO}", "tools", session->catalogue));
    return RPC_TAKEN;
}

static int call_tool(void *owner, struct rpc_call *request, struct error *error) {
    struct mcp_session *session = owner;
    AUTO_JSON json_t *asked = NULL;
    json_t *arguments = param_get(request->params, "arguments");
    json_t *token = param_get(param_get(request->params, "_meta"), "progressToken");
    const char *name;
    bool is_modern;
    if (!admit(session, request, request->params, &is_modern))
        return RPC_TAKEN;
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
    if (tool_translate(session, tool, arguments, &asked, error) < 0)
        reply_send(request, is_modern, reply_failure(error->text));
    else
        CHECK(task_add(session, request, tool, asked, token, is_modern), error, "cannot queue the tool call");
    return RPC_TAKEN;
}

static int cancel(void *owner, struct rpc_call *request, struct error *error) {
    const struct rpc_call *found =
        rpc_find(request->rpc, request->peer, param_get(request->params, "requestId"));
    if (found && found->job)
        task_cancel(found->job);
    return rpc_set_result(request, json_object(), error);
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

static void session_close(struct mcp_session *session) {
    session_end(session);
    stdio_server_close(&session->io);
    json_decref(session->catalogue);
    free(session->program);
}

int mcp_run(int in, int out, int stop, const struct mcp_config *config, struct error *error) {
    AUTO(session_close)
    struct mcp_session session = {{.rpc = {methods, COUNT(methods), &session, .omits_unknown_id = true}},
                                  config,
                                  .catalogue = tools_describe()};
    CHECK(own_program(&session.program), error, "cannot find specjail's own executable");
    int result = session.catalogue ? stdio_server_start(&session.io, in, out, stop) : -ENOMEM;
    while (!result && !session.io.lines.ended) {
        session_advance(&session);
        if (!session.io.lines.ended)
            result = loop_step(&session.io.loop);
    }
    CHECK(result ?: session.io.lines.error, error, "cannot serve");
    return 0;
}
