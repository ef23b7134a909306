/* The ways in which a call can fail. */
#pragma once

enum rpc_failure {
    RPC_NONE,
    RPC_PARSE,
    RPC_REQUEST,
    RPC_METHOD,
    RPC_INVALID,
    RPC_FAILED,
    RPC_UNAVAILABLE,
    RPC_CLOSED,
    RPC_FILE,
    RPC_BUSY,
    RPC_CANCELLED,
    RPC_ROLLED_BACK,
    RPC_VERSION,
    RPC_FAILURES
};

struct rpc_failure_names {
    int code;
    const char *kind;         /* in the error's `data`, as docs/api.md lists them */
    const char *control_kind; /* in the error itself, on a control connection */
};
extern const struct rpc_failure_names rpc_failures[RPC_FAILURES];
