/* A ticket tells a run that the client has put the gate's questions to the user. It is good once, for a short
 * time, and for one text, workspace and policy. The model cannot present one, since whatever it writes is
 * wrapped anew. */
#pragma once

#include "agents/memory.h"
#include "base/digest.h"
#include "gate/call.h"

/* The digest of all that a ticket is bound to. The hook issues one by recording that as MEMORY_TICKET. */
int ticket_bind(const struct call *call, const struct token *conversation, const struct strings *questions,
                struct digest *binding, struct error *error);
/* Uses it up, whatever the result. */
bool ticket_redeem(const struct state *state, const struct token *name, const struct digest *binding);
