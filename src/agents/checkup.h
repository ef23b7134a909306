/* Whether a client will really run our hook, going by the user's settings and a project's. */
#pragma once

#include "agents/clients.h"
#include "ops/finding.h"
#include "policy/places.h"

/* `project` may be NULL. The verdict is FINDING_SKIP where the hook is not installed. */
void checkup_client(const struct agent *client, const struct places *places, const char *project,
                    struct finding *finding);
/* Adds the doctor's row for each client. */
void checkup_all(const struct places *places, struct findings *findings);

/* The current directory's workspace as a new string, or NULL if that would hold the home. */
char *checkup_project(const struct places *places);
