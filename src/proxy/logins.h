/* Binds the logins of --credential, and supplies their placeholders where each tool looks for a login. */
#pragma once

#include "proxy/proxy.h"

/* Before the confinement. */
int logins_bind(struct proxy *proxy, struct error *error);
