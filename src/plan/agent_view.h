/* Where a sandbox of `specjail agent` has its client and the client's state. */
#pragma once

#include "plan/view.h"

/* Before the masks, which apply to these too. A directory of transcripts or settings gets an overlay where it
 * can. Anything else gets only a private directory, into which the supervisor copies it. */
int agent_view_expose(struct view *view, const struct view_inputs *inputs);
/* After the masks, which hide the state directory that these lie in. */
void agent_view_add_private(struct view *view, const struct view_inputs *inputs);

/* The name in the scratch directory of that overlay's upper layer. */
static inline struct short_text agent_layer_name(const struct agent_profile *agent,
                                                 const struct agent_place *place) {
    return short_format("agent-%zu", (size_t)(place - agent->places.items));
}
