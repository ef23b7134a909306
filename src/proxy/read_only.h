/* `--credential github`, `npm` and `pypi` only read. Some reads are a POST, and are told by path and body. */
#pragma once

#include "proxy/request.h"

/* True for a host without that login, and with `github:write`. It may set `request->inspect`. */
bool github_judge(struct request *request);
/* After request_authenticate(). It judges only a request that has got such a login, since a registry's host
 * may take other secrets too, as GitLab's does. */
bool registry_judge(struct request *request);
/* Whether a GraphQL document surely has no mutation and no subscription. */
bool graphql_only_reads(const char *document);
