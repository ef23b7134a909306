/* Asks systemd for a transient scope, delegated to us, and for this process to be moved into it. The
 * default limits alone do not ask, since that takes longer than a short run. A user needs busctl and a
 * session bus. */
#pragma once

/* Returns 0 once the process is there. systemd removes the scope when it is empty. */
int scope_request(const char *id);
