/* Tells of the pushes that have passed the credential proxy. Nothing can take one back. */
#pragma once

#include "sandbox/events.h"

/* Adds an event for each of the `pushes` in a report's fields that the server may have accepted. */
void pushes_add_events(const json_t *fields, struct events *events);
