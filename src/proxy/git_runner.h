/* Runs the user's ssh and signing program for the proxy, which is confined and cannot. The runner has the
 * user's rights. It gets its commands before the proxy has read anything hostile, and afterwards only their
 * indexes. */
#pragma once

#include "base/helper.h"

#define GIT_RUNNER_ROLE "git-runner"

/* Its input is the environment, and then the commands, each by buffer_put_strings(). */
helper_function git_runner_main;

/* Sockets that do not block. */
struct git_job {
    int data; /* the command's input and output */
    int errors;
    int status; /* gets one byte when it has ended. To close this kills it. */
};

int git_runner_start(const struct helper *runner, uint32_t command, struct git_job *job);
