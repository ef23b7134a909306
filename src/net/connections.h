/* The gateway's TCP connections: from accept, through the ClientHello and the supervisor's answers, to the
 * last byte. A process has one set of them. A failure to tell the supervisor shows in link_status(). */
#pragma once

#include "net/messages.h"

void connections_begin(struct loop *loop, struct link *link);
void connections_accept(int listener);
/* Sends the questions that wait, as far as GATEWAY_MAX_ASKED allows. It is due after each step of the loop.
 */
void connections_ask(void);
/* For NET_WANT_HELLO, NET_UPSTREAM, NET_REFUSE and NET_PAIR. */
int connections_handle(struct frame *frame);
/* Whether some of what the sandbox has sent may still be undelivered. */
bool connections_are_sending(void);
/* Ends and reports those that are left. */
void connections_end(void);
