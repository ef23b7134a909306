/* `race`: opens a sandbox of its own, races forks of it, and settles what that has adopted. */
#include "ops/race.h"

#include <signal.h>

#include "api/client.h"
#include "base/fd.h"
#include "base/process.h"
#include "cli/output.h"
#include "cli/race_table.h"
#include "cli/request.h"
#include "sandbox/finish.h"

#define STATUS_NO_WINNER 1

struct race_session {
    struct loop loop;
    struct client *origin;
    struct race *race;
    struct watch signals;
    int signal; /* the one that asked us to end */
    bool is_done;
    char *id;
};

static void session_end(struct race_session *session) {
    struct error ignored;
    race_free(session->race);
    /* Hanging up would do, but would not wait until nothing is left. */
    if (session->origin)
        client_ask(session->origin, "discard", NULL, NULL, &ignored);
    client_free(session->origin);
    fd_close(&session->signals.fd);
    loop_free(&session->loop);
    free(session->id);
}

static int check_arguments(const struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    const struct policy *policy = &arguments->policy;
    if (!arguments->check)
        return refuse(error, "race needs --check 'TEXT', the test that a winner passes");
    if (!arguments->candidates.count)
        return refuse(error, "race needs a candidate: -c 'TEXT', once for each");
    if (arguments->candidates.count > RACE_MAX_CANDIDATES)
        return refuse(error, "race takes at most %d candidates", RACE_MAX_CANDIDATES);
    TRY(request_check_settlement(invocation, error));
    if (policy->workspace_mode == WORKSPACE_DIRECT)
        return refuse(error,
                      "--workspace-mode direct writes through, so the candidates cannot be kept apart");
    if (policy->group)
        return refuse(error, "--group shares /tmp and the home, so the candidates cannot be kept apart");
    if (policy->network.published.count)
        return refuse(error, "--publish gives a port to one sandbox, and each candidate has its own");
    return 0;
}

static json_t *make_params(const struct arguments *arguments) {
    AUTO_JSON json_t *candidates = json_array();
    FOR_EACH(text, &arguments->candidates)
        if (json_append(candidates, json_pack("{so}", "text", word_to_json(*text))) < 0)
            return NULL;
    return json_pack("{sO s{so} ss so?}", "candidates", candidates, "check", "text",
                     word_to_json(arguments->check), "pick", race_pick_names[arguments->pick], "jobs",
                     arguments->jobs ? json_integer((json_int_t)arguments->jobs) : NULL);
}

static void take_signal(void *owner) {
    struct race_session *session = owner;
    /* A second one ends us at once, and the sandboxes then end by themselves. */
    int signal = requests_to_end_take(session->signals.fd);
    if (!signal)
        return;
    session->signal = signal;
    if (session->race)
        race_cancel(session->race);
}

static int watch_signals(struct race_session *session) {
    session->signals = (struct watch){requests_to_end_open(), POLLIN, .ready = take_signal, .owner = session};
    TRY(session->signals.fd);
    return loop_add(&session->loop, &session->signals);
}

static int open_origin(struct race_session *session, const struct strings *options, struct error *error) {
    AUTO(client_call_free) struct client_call opening = {0};
    AUTO_FREE char *program = NULL;
    CHECK(own_program(&program), error, "cannot find this program");
    TRY(client_open(&session->loop, program, options, &opening, &session->origin, error));
    if (client_wait(&opening) < 0)
        return refuse(error, "%s", opening.error.text);
    return (session->id = strdup(json_get_text(opening.result, "id"))) ? 0 : out_of_memory(error);
}

static void note_done(void *owner) {
    ((struct race_session *)owner)->is_done = true;
}

static int run_race(struct race_session *session, const struct arguments *arguments, json_t **result,
                    struct error *error) {
    AUTO_JSON json_t *params = make_params(arguments);
    CHECK(params ? watch_signals(session) : -ENOMEM, error, "cannot prepare the race");
    TRY(open_origin(session, &arguments->sandbox_words, error));
    TRY(race_start(&session->loop, session->origin, params, note_done, session, &session->race, error));
    if (session->signal)
        race_cancel(session->race);
    while (!session->is_done)
        CHECK(loop_step(&session->loop), error, "cannot wait for the candidates");
    /* main() takes -EPIPE for a reader that has left. */
    return race_result(session->race, result, error) < 0 ? -EIO : 0;
}

/* Sets "disposition", "events" and "error". A winner that cannot be committed is kept. */
static int settle(struct race_session *session, const struct policy *policy, json_t *result,
                  struct error *error) {
    AUTO_JSON json_t *answer = NULL;
    struct error failure = {0};
    bool has_winner = json_is_integer(json_object_get(result, "winner")) && !session->signal;
    const char *disposition = "discarded";
    if (has_winner && policy->commit && client_ask(session->origin, "commit", NULL, &answer, &failure) == 0)
        disposition = json_get_text(answer, "disposition");
    if (has_winner && (policy->commit || policy->keep) && !answer) {
        AUTO_JSON json_t *params = json_pack("{sb}", "expires", !policy->keep);
        if (client_ask(session->origin, "keep", params, NULL, error) < 0) {
            error_prefix(error, "the winner was neither committed nor kept%s%s", *failure.text ? ": " : "",
                         failure.text);
            return -EIO;
        }
        disposition = "kept";
    }
    CHECK(json_set_text(result, "id", session->id) ?: json_set_text(result, "disposition", disposition)
              ?: json_set(result, "events", json_incref(json_object_get(answer, "events")) ?: json_array())
              ?: json_set(result, "error", *failure.text ? json_text(failure.text) : json_null()),
          error, "cannot describe the race");
    return 0;
}

static void say_obstacles(const json_t *result) {
    const char *id = json_get_text(result, "id"), *disposition = json_get_text(result, "disposition");
    const json_t *events = json_object_get(result, "events");
    for (size_t i = 0; i < json_array_size(events); i++)
        say("%s", json_get_text(json_array_get(events, i), "detail"));
    if (streq(disposition, "conflict") && !events_advise_force(events))
        say("conflict: nothing was committed, and the winner is kept; run the race again");
    else if (streq(disposition, "conflict"))
        say("conflict: nothing was committed, and the winner is kept; 'specjail commit --force %s' "
            "overwrites those edits",
            id);
    else if (streq(disposition, "held"))
        say("held: nothing was committed, and the winner is kept; 'specjail commit %s' says how to allow it",
            id);
    else
        say("%s; the winner is kept, and 'specjail commit %s' tries again", json_get_text(result, "error"),
            id);
}

static void say_outcome(const json_t *result, int status, bool quiet) {
    const char *id = json_get_text(result, "id"), *disposition = json_get_text(result, "disposition");
    int winner = (int)json_integer_value(json_object_get(result, "winner")) + 1;
    size_t count = json_array_size(json_object_get(result, "changes"));
    if (status > STATUS_SIGNAL_BASE)
        say("interrupted: no file was changed");
    else if (status == STATUS_NOT_COMMITTED)
        say_obstacles(result);
    else if (status == STATUS_FAILED)
        say("no candidate could be run: no file was changed");
    else if (status)
        say("no candidate passed the check: no file was changed");
    else if (streq(disposition, "kept"))
        say("candidate %d won; kept %zu change%s as %s; 'specjail diff %s' shows them, and 'specjail commit "
            "%s' "
            "applies them",
            winner, count, plural(count), id, id, id);
    else if (!quiet && !count)
        say("candidate %d won, and changed nothing", winner);
    else if (!quiet && streq(disposition, "committed"))
        say("candidate %d won; committed %zu change%s as %s", winner, count, plural(count), id);
    else if (!quiet)
        say("candidate %d won; discarded %zu change%s; --commit applies them, and --keep saves them", winner,
            count, plural(count));
}

static bool all_are_errors(const json_t *candidates) {
    for (size_t i = 0; i < json_array_size(candidates); i++)
        if (!streq(json_get_text(json_array_get(candidates, i), "status"), "error"))
            return false;
    return true;
}

static int status_of(const json_t *result, const struct policy *policy, int signal) {
    const char *disposition = json_get_text(result, "disposition");
    if (streq(disposition, "committed"))
        return 0;
    if (!streq(disposition, "discarded"))
        return policy->commit ? STATUS_NOT_COMMITTED : 0;
    if (signal)
        return STATUS_SIGNAL_BASE + signal;
    if (json_is_integer(json_object_get(result, "winner")))
        return 0;
    return all_are_errors(json_object_get(result, "candidates")) ? STATUS_FAILED : STATUS_NO_WINNER;
}

static int hold_race(const struct arguments *arguments, json_t **result, struct error *error) {
    AUTO(session_end) struct race_session session = {.signals.fd = -EBADF};
    TRY(run_race(&session, arguments, result, error) ?: settle(&session, &arguments->policy, *result, error));
    return session.signal;
}

int race_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO_JSON json_t *result = NULL;
    AUTO(buffer_free) struct buffer table = {0};
    sigset_t before;
    sigprocmask(SIG_BLOCK, NULL, &before);
    int signal = check_arguments(invocation, error) ?: hold_race(arguments, &result, error);
    sigprocmask(SIG_SETMASK, &before, NULL);
    TRY(signal);
    int status = status_of(result, &arguments->policy, signal);
    if (!arguments->quiet || status)
        race_table(result, &table);
    int printed = arguments->json ? print_json(result, error) : print(&table, error);
    if (!arguments->json)
        say_outcome(result, status, arguments->quiet);
    /* A shell leaves its loop only if the signal kills us. */
    if (status > STATUS_SIGNAL_BASE)
        BEST_EFFORT(raise(signal));
    return printed ?: status;
}
