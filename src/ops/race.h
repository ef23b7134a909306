/* Races commands on forks of an open sandbox, which then adopts the winner's files. It runs within the
 * caller's loop, and never blocks. specjail-race(1) describes the rules and the result. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "base/loop.h"

#define RACE_MAX_CANDIDATES 256

extern const char *const race_pick_names[];

struct client;
struct race;

/* `params` has:
 *   candidates            commands: each shell text, a list of words, or an object with the params of `exec`
 *   check                 one more such
 *   jobs                  how many run at once; by default all, up to 16
 *   pick                  "first" (the default) or "smallest"
 *   patch                 "all", "source" or "none"; by default as for `diff`
 *   cwd, env, timeout_ms  for each command and each check, as `exec` takes them
 * -EINVAL says what is wrong with them. `origin` must be on `loop`, and outlive the race.
 *
 * `done` is called once, from a step of the loop, when no fork is left. It may free the race. */
int race_start(struct loop *loop, struct client *origin, const json_t *params, void (*done)(void *owner),
               void *owner, struct race **race, struct error *error);

/* Before the loop's next step: how much of each stream the reports keep, in place of the usual cap. */
void race_limit_output(struct race *race, size_t limit);

/* Ends the candidates and adopts nothing, unless the adoption is under way. `done` still follows. */
void race_cancel(struct race *race);

/* After `done`: {"version", "winner" (an index or null), "cancelled", "pick", "candidates"}, as a new
 * reference. That nobody won is no failure; that the origin has gone or could not adopt is. */
int race_result(const struct race *race, json_t **result, struct error *error);

/* At any time. The forks that are left end by themselves, and `done` is not called. */
void race_free(struct race *race);
