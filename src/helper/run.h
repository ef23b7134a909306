/* What a helper does first: it looks its role up, confines itself as that says, and runs the role's function.
 * base/helper.h is the caller's side. */
#pragma once

#include "base/helper.h"
#include "helper/confine.h"

struct role {
    const char *name;
    helper_function *function;
    enum helper_confinement confinement;
    /* Runs before the confinement, to load libraries for example. It must parse nothing hostile. */
    helper_function *prepare;
    /* It outlives its caller, whose call returns before the function runs. It has no socket to answer on. */
    bool is_daemon;
    bool obeys_modes; /* as in helper/confine.h */
};

/* If `argv` is that of a helper with one of these roles, this does not return. */
void helper_run_role(const struct role *roles, size_t count, char **argv);
