/* Tells programs how many processors --cpus leaves them, so that they do not start a thread for each of the
 * host's. No affinity is set: sandboxes that shared a processor would slow each other while others stood
 * idle. */
#pragma once

#include "policy/policy.h"

/* Sets the variables that nproc, OpenMP and BLAS, Python and Go heed, if that is fewer than there are. */
void processors_set_variables(const struct limits *limits, struct strings *environment);
