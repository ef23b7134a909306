/* Times the gate's two decisions inside a real run, in a fresh process, and prints them in seconds.
 * usage: gate-driver SHELL-TEXT, in a workspace. */
#include <stdio.h>

#include "base/clock.h"
#include "helper/roles.h"
#include "sandbox/run.h"

struct stopwatch {
    struct effects_inputs inputs;
    int64_t *elapsed;
};

static int timed_judge(const void *context, struct changes *changes, const struct manifest *plan,
                       struct objections *held, struct error *error) {
    const struct stopwatch *stopwatch = context;
    int64_t begun = clock_now();
    int result = effects_judge(&stopwatch->inputs, changes, plan, held, error);
    *stopwatch->elapsed = clock_now() - begun;
    return result;
}

static int measure(char *text, struct error *error) {
    static struct policy policy;
    static struct places places;
    static struct state state;
    AUTO(run_close) struct run run = {0};
    AUTO(judgement_free) struct judgement judgement = {0};
    struct run_request request = {&policy,
                                  &places,
                                  &state,
                                  &(struct strings){(char *[]){"/bin/sh", "-c", text}, 3},
                                  .may_commit = true,
                                  .text = text};
    TRY(places_find(&places, error) ?: state_open(&state, &places, error) ?: run_prepare(&run, &request, error));
    int64_t begun = clock_now(), for_changes = 0;
    struct call call = run_call(&run);
    TRY(call_judge(NULL, &call, &judgement));
    int64_t for_command = clock_now() - begun;
    run_execute(&run);
    struct commit_request commit_request = {&state, run.group.scratch.id, .judge = timed_judge,
                                            &(struct stopwatch){run_effects(&run), &for_changes},
                                            .only_judges = true};
    TRY(result_exit_code(&run.result) ? refuse(error, "the command failed") : 0);
    if (run_can_commit(&run))
        TRY(commit(&run.changes, &commit_request, &run.commit, error));
    return printf("%.9f %.9f\n", (double)for_command / SECOND, (double)for_changes / SECOND);
}

int main(int count, char **words) {
    struct error error = {"usage: gate-driver SHELL-TEXT"};
    helper_run_if_asked(words);
    if (count == 2 && measure(words[1], &error) >= 0)
        return EXIT_SUCCESS;
    BEST_EFFORT(fprintf(stderr, "%s\n", error.text));
    return EXIT_FAILURE;
}
