/* `--credential github` only reads. GitHub takes some reads as a POST, which are told by path and body. */
#pragma once

#include "proxy/request.h"

/* True for a host without that login, and with `github:write`. It may set `request->inspect`. */
bool github_judge(struct request *request);
/* Whether a GraphQL document surely has no mutation and no subscription. */
bool graphql_only_reads(const char *document);
