/* Whom the proxy trusts, and how the programs in a sandbox come to trust the proxy. */
#pragma once

#include "proxy/proxy.h"

/* Before the confinement. Fills in `proxy->roots` with all that the user's programs trust. Adds to the supply
 * each of their bundles with the authority's certificate, and the variables that name those. */
int trust_prepare(struct proxy *proxy, struct error *error);
