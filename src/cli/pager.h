/* The user's pager. */
#pragma once

#include <signal.h>
#include <sys/types.h>

struct pager {
    pid_t pid; /* 0 if there is none */
    int input;
    sighandler_t on_interrupt; /* as it was before */
};

/* Without a pager, `input` is the terminal itself. */
struct pager pager_start(int terminal);
/* Waits until the user has left it. */
void pager_finish(const struct pager *pager);
