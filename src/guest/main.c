/* The static program, which specjail carries within itself. On the host it builds a jail and becomes its
 * init. On another kernel it is a micro-VM's pid 1, the tracer under gVisor, or plain init with its standard
 * input and output for a link. */
#include <signal.h>

#include "base/fd.h"
#include "base/process.h"
#include "guest/guest.h"
#include "init/init.h"
#include "init/tracer.h"
#include "jail/jail.h"
#include "proto/guest.h"

/* As helper/roles.c would, whose table needs libraries. */
static int run_jail(void) {
    struct buffer storage = {0};
    struct helper_job job;
    struct error error = {"cannot read the jail's plan"};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    int result = helper_accept(&job, &storage) ?: init_jail_main(&job, &error);
    write_all(STDERR_FILENO, error.text, strlen(error.text));
    return -result;
}

int main(int count, char **arguments) {
    if (count == 3 && streq(arguments[1], HELPER_COMMAND) && streq(arguments[2], JAIL_ROLE))
        return run_jail();
    /* The kernel puts the words of its command line that it does not know before ours. */
    if (count >= 3 && streq(arguments[count - 2], GUEST_ARGUMENT) && getpid() == 1)
        guest_main(arguments[count - 1]);
    if (count == 2 + TRACER_ARGUMENTS && streq(arguments[1], TRACER_ARGUMENT))
        return tracer_main(arguments + 2);
    int link[] = {fd_dup(STDIN_FILENO), fd_dup(STDOUT_FILENO)};
    if (detach_streams() < 0 || fd_close_others(link, COUNT(link)) < 0)
        return EXIT_FAILURE;
    return init_serve(link[0], link[1], false);
}
