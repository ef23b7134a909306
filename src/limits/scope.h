/* Asks systemd for a transient scope, delegated to us, and for this process to be moved into it. */
#pragma once

/* Returns 0 once the process is there. systemd removes the scope when it is empty. */
int scope_request(const char *id);
