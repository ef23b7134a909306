/* `specjail mcp`: one open sandbox as the tools of a Model Context Protocol server. specjail-mcp(1) is its
 * contract. */
#pragma once

#include "base/helper.h"
#include "changes/state.h"
#include "policy/layout.h"

/* What the user started the server with. No tool's argument gets past it. */
struct mcp_config {
    struct strings flags;  /* for `specjail open` */
    const char *workspace; /* on the host; NULL with --empty */
    uint64_t timeout;      /* nanoseconds; 0 for none */
    bool never_commits;
    /* For the history, and for the masks that apply to it. */
    const struct state *state;
    const struct policy *policy;
    const struct places *places;
    const struct layout *layout;
};

/* Serves until `in` ends, nobody reads `out`, or `stop` can be read. Then it ends the sandbox. */
int mcp_run(int in, int out, int stop, const struct mcp_config *config, struct error *error);

/* The role "file-lines". From a line's number and a file, it finds the offsets at which `read_file` starts
 * and stops, and the next number. */
helper_function file_lines_main;
