/* git and git-lfs over HTTPS, for the repositories that are granted. See gitprotocol-http(5). */
#pragma once

#include "proxy/request.h"

/* False if it is refused. If a grant allows it, that sets `request->git`, and no request rule has a say. */
bool git_http_judge(struct request *request);
/* For a request that a grant allows: puts the user's login in, if there is one. */
bool git_http_authenticate(struct request *request);

/* What the exchange tells of the response to such a request. While one of these gives true, the command gets
 * nothing of it. It gets `request->reply` instead, once that is set. */
bool git_http_hear(struct request *request, const struct http_reader *response, enum http_event event);

void git_http_free(struct git_request *git);
