/* The gateway: the one process that reads what a sandbox sends to the network. It is started afresh, so that
 * it holds none of the supervisor's memory, and it can open, bind and connect nothing. */
#pragma once

#include "base/helper.h"

/* `link` is its end of a stream socket. */
int gateway_start(struct helper *helper, int link);

/* The first makes the calls that the seccomp filter would deny. */
helper_function gateway_prepare, gateway_main;
