/* Asks the user's Rego about each request. A source is evaluated in a helper of its own, which holds no
 * secret and lasts as long as the proxy. */
#pragma once

#include "proxy/request.h"

#define REGO_ROLE "request-rego"

/* Before the confinement. */
int rego_start(struct proxy *proxy, struct error *error);
/* False, with the reason, if a source denies the request or cannot be asked. */
bool rego_judge(struct request *request);

helper_function request_rego_main;
