#include "api/failure.h"

const struct rpc_failure_names rpc_failures[RPC_FAILURES] = {
    [RPC_PARSE] = {-32700, "parse", "invalid"},
    [RPC_REQUEST] = {-32600, "request", "invalid"},
    [RPC_METHOD] = {-32601, "method", "unknown_method"},
    [RPC_INVALID] = {-32602, "invalid", "invalid"},
    [RPC_FAILED] = {-32603, "failed", "failed"},
    [RPC_UNAVAILABLE] = {1, "unavailable", "failed"},
    [RPC_CLOSED] = {2, "closed", "lost"},
    [RPC_FILE] = {3, "file", "failed"},
    [RPC_BUSY] = {4, "busy", "failed"},
    [RPC_CANCELLED] = {5, "cancelled", "failed"},
    [RPC_ROLLED_BACK] = {6, "rolled_back", "rolled_back"},
    [RPC_VERSION] = {-32022, "version", "failed"},
};
