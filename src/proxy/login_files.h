/* The logins of --login-file, as the proxy holds them. It follows the files, so each placeholder that it has
 * ever given for a token stands for the one that the file has now. specjail-agent(1) says what it promises.
 */
#pragma once

#include "proxy/request.h"
#include "proxy/token_store.h"

/* Before the confinement, and after trust_prepare(). It supplies the copies, and starts the store. */
int login_files_open(struct proxy *proxy, struct error *error);
/* Refuses what a rule says "never" to, and brings the placeholders in the head up to date. */
bool login_files_judge(struct request *request);
/* Whether a token endpoint is there, so that proxy/token_relay.h takes its connections. */
bool login_files_refresh_at(const struct origin *origin);

/* Decides whether a request to such a host is a refresh, and of which login. `order->body` is its body. */
bool login_files_judge_body(struct request *request, struct token_request *order);
/* `reply` is a pipe. Both descriptors stay the caller's. */
int login_files_send(const struct proxy *proxy, struct token_request *order, int server, int reply);
/* Makes the body of a response fit for the command. Returns why it cannot be, or NULL. */
const char *login_files_take(struct proxy *proxy, const struct token_request *order,
                             struct token_response *response);
