/* `race`: opens a sandbox of its own, races forks of it, and settles what that has adopted. */
#include "ops/race.h"

#include "api/client.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/output.h"
#include "cli/request.h"
#include "sandbox/finish.h"
#include "sandbox/outside.h"

#define STATUS_NO_WINNER 1
#define MAX_COMMAND 48
#define MAX_REASON 100

struct race_session {
    struct loop loop;
    struct client *origin;
    struct race *race;
    struct watch signals;
    int signal; /* the one that asked us to end */
    bool is_done;
    struct client_call opening;
};

static void session_end(struct race_session *session) {
    race_free(session->race);
    /* Hanging up would do, but would not wait until nothing is left. */
    if (session->origin)
        client_ask(session->origin, "discard", NULL, NULL, &(struct error){0});
    client_call_free(&session->opening);
    client_free(session->origin);
    fd_close(&session->signals.fd);
    loop_free(&session->loop);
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
    return json_pack("{sO s{so} ss ss so?}", "candidates", candidates, "check", "text",
                     word_to_json(arguments->check), "pick", race_pick_names[arguments->pick], "patch",
                     patch_names[arguments->policy.patch], "jobs",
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

static void note_done(void *owner) {
    ((struct race_session *)owner)->is_done = true;
}

static int run_race(struct race_session *session, const struct arguments *arguments, json_t **result,
                    struct error *error) {
    AUTO_JSON json_t *params = make_params(arguments);
    AUTO_FREE char *program = NULL;
    session->signals = (struct watch){requests_to_end_open(), POLLIN, .ready = take_signal, .owner = session};
    CHECK(params ? session->signals.fd : -ENOMEM, error, "cannot prepare the race");
    loop_add(&session->loop, &session->signals);
    CHECK(own_program(&program), error, "cannot find this program");
    TRY(client_open(&session->loop, program, &arguments->sandbox_words, &session->opening, &session->origin,
                    error));
    if (client_wait(&session->opening) < 0)
        return refuse(error, "%s", session->opening.error.text);
    TRY(race_start(&session->loop, session->origin, params, note_done, session, &session->race, error));
    if (session->signal)
        race_cancel(session->race);
    while (!session->is_done)
        CHECK(loop_step(&session->loop), error, "cannot wait for the candidates");
    /* main() takes -EPIPE for a reader that has left. */
    return race_result(session->race, result, error) < 0 ? -EIO : 0;
}

/* Sets "id", "disposition", "events" and "error". A winner that cannot be committed is kept. */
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
    json_t *more =
        json_pack("{ss ss so so}", "id", json_get_text(session->opening.result, "id"), "disposition",
                  disposition, "events", json_incref(json_object_get(answer, "events")) ?: json_array(),
                  "error", *failure.text ? json_text(failure.text) : json_null());
    return json_object_update_new(result, more) < 0 ? out_of_memory(error) : 0;
}

/* Up to `most` bytes of it, and no part of a character. */
static void add_short(struct buffer *out, const char *text, size_t size, size_t most) {
    size_t shown = MIN(size, most);
    while (shown && shown < size && (text[shown] & 0xc0) == 0x80)
        shown--;
    text_add_escaped(out, text, shown, "");
    buffer_add_text(out, shown < size ? "..." : "");
}

static bool add_last_line(struct buffer *out, const json_t *string) {
    const char *text = json_string_value(string) ?: "";
    size_t end = json_string_length(string);
    while (end && text[end - 1] == '\n')
        end--;
    const char *above = memrchr(text, '\n', end), *line = above ? above + 1 : text;
    if (end) {
        buffer_add_text(out, ": ");
        add_short(out, line, text + end - line, MAX_REASON);
    }
    return end > 0;
}

static void add_reason(struct buffer *out, const json_t *report) {
    const char *outcome = json_get_text(report, "outcome");
    const json_t *events = json_object_get(report, "events");
    if (streq(outcome, "exited") || streq(outcome, "signaled"))
        buffer_addf(out, "exit %d", (int)json_integer_value(json_object_get(report, "exit_code")));
    else
        text_add_safe(out, outcome);
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        if (json_is_true(json_object_get(event, "fatal")) &&
            add_last_line(out, json_object_get(event, "detail")))
            return;
    }
    if (!add_last_line(out, json_object_get(report, "error")) &&
        !add_last_line(out, json_object_get(report, "stderr")))
        add_last_line(out, json_object_get(report, "stdout"));
}

static void add_denial(struct buffer *out, const json_t *verdict) {
    const json_t *first = json_array_get(json_object_get(verdict, "reasons"), 0);
    const char *path = json_get_text(first, "path"), *message = json_get_text(first, "message");
    json_int_t more = json_integer_value(json_object_get(verdict, "total")) - 1;
    add_short(out, path, strlen(path), MAX_REASON);
    buffer_add_text(out, *path ? " " : "");
    add_short(out, message, strlen(message), MAX_REASON);
    if (more > 0)
        buffer_addf(out, "; and %lld more", more);
}

static void add_count(struct buffer *out, int width, bool is_known, uintmax_t count) {
    if (is_known)
        buffer_addf(out, "  %*ju", width, count);
    else
        buffer_addf(out, "  %*s", width, "-");
}

static void add_row(struct buffer *out, size_t number, const json_t *candidate) {
    const char *status = json_get_text(candidate, "status"), *command = json_get_text(candidate, "command");
    const json_t *changes = json_object_get(candidate, "changes"),
                 *size = json_object_get(candidate, "patch_bytes");
    bool check_failed = streq(status, "check_failed"), is_denied = streq(status, "denied");
    buffer_addf(out, "%3zu  %-12s  %7.2fs", number, check_failed ? "check failed" : status,
                json_number_value(json_object_get(candidate, "wall_ms")) / 1000);
    add_count(out, 7, json_is_array(changes), json_array_size(changes));
    add_count(out, 8, json_is_integer(size), json_integer_value(size));
    buffer_add_text(out, "  ");
    add_short(out, command, strlen(command), MAX_COMMAND);
    const char *error = json_get_text(candidate, "error");
    if (*error || check_failed || is_denied || streq(status, "failed")) {
        buffer_add_text(out, "  (");
        if (*error)
            text_add_safe(out, error);
        else if (is_denied)
            add_denial(out, json_object_get(candidate, "verdict"));
        else
            add_reason(out, json_object_get(candidate, check_failed ? "check" : "run"));
        buffer_add_text(out, ")");
    }
    buffer_add_text(out, "\n");
}

static void say_obstacles(const json_t *result) {
    const char *id = json_get_text(result, "id"), *disposition = json_get_text(result, "disposition");
    const json_t *events = json_object_get(result, "events");
    for (size_t i = 0; i < json_array_size(events); i++)
        say("%s", json_get_text(json_array_get(events, i), "detail"));
    if (events_advise_merge(events))
        say("the edits are on different lines; to keep both: specjail commit --merge %s", id);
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

static size_t count_with(const json_t *result, const char *status) {
    const json_t *candidates = json_object_get(result, "candidates");
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(candidates); i++)
        count += streq(json_get_text(json_array_get(candidates, i), "status"), status);
    return count;
}

static void say_work_outside(const json_t *winner) {
    const json_t *events = json_object_get(json_object_get(winner, "run"), "events");
    AUTO_JSON json_t *outside = json_array();
    for (size_t i = 0; i < json_array_size(events); i++)
        if (outside_is_told_by(json_get_text(json_array_get(events, i), "detail")))
            json_array_append(outside, json_array_get(events, i));
    say_listed_events(outside, "exited");
}

static void say_outcome(const json_t *result, int status, const struct policy *policy, bool quiet) {
    const char *id = json_get_text(result, "id"), *disposition = json_get_text(result, "disposition");
    int winner = (int)json_integer_value(json_object_get(result, "winner")) + 1;
    size_t count = json_array_size(json_object_get(result, "changes"));
    if (json_is_integer(json_object_get(result, "winner")))
        say_work_outside(json_array_get(json_object_get(result, "candidates"), winner - 1));
    if (status > STATUS_SIGNAL_BASE)
        say("interrupted: no file was changed");
    else if (status == STATUS_NOT_COMMITTED)
        say_obstacles(result);
    else if (status == STATUS_FAILED)
        say("no candidate could be run: no file was changed");
    else if (status && count_with(result, "denied"))
        say("no candidate passed both the gate and the check: no file was changed");
    else if (status)
        say("no candidate passed the check: no file was changed");
    else if (count && policy->is_empty && (!quiet || policy->keep))
        say("candidate %d won; %s %zu change%s%s%s", winner, disposition, count, plural(count),
            policy->keep ? " as " : "; --keep saves them", policy->keep ? id : "");
    else if (streq(disposition, "kept"))
        say("candidate %d won; kept %zu change%s as %s; 'specjail diff %s' shows them, and "
            "'specjail commit %s' applies them",
            winner, count, plural(count), id, id, id);
    else if (!quiet && !count)
        say("candidate %d won, and changed nothing", winner);
    else if (!quiet && streq(disposition, "committed"))
        say("candidate %d won; committed %zu change%s as %s", winner, count, plural(count), id);
    else if (!quiet)
        say("candidate %d won; discarded %zu change%s; --commit applies them, and --keep saves them", winner,
            count, plural(count));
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
    size_t count = json_array_size(json_object_get(result, "candidates"));
    return count_with(result, "error") < count ? STATUS_NO_WINNER : STATUS_FAILED;
}

int race_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO_JSON json_t *result = NULL;
    AUTO(buffer_free) struct buffer table = {0};
    struct race_session session = {.signals.fd = -EBADF};
    sigset_t before;
    TRY(check_arguments(invocation, error));
    sigprocmask(SIG_BLOCK, NULL, &before);
    int failure =
        run_race(&session, arguments, &result, error) ?: settle(&session, &arguments->policy, result, error);
    int signal = session.signal;
    session_end(&session);
    sigprocmask(SIG_SETMASK, &before, NULL);
    TRY(failure);
    int status = status_of(result, &arguments->policy, signal);
    const json_t *candidates = json_object_get(result, "candidates");
    if (!arguments->quiet || status) {
        add_safe_line(&table, "  #  STATUS            TIME  CHANGES     PATCH  COMMAND");
        for (size_t i = 0; i < json_array_size(candidates); i++)
            add_row(&table, i + 1, json_array_get(candidates, i));
    }
    int printed = arguments->json ? print_json(result, error) : print(&table, error);
    if (!arguments->json)
        say_outcome(result, status, &arguments->policy, arguments->quiet);
    /* A shell leaves its loop only if the signal kills us. */
    if (status > STATUS_SIGNAL_BASE)
        BEST_EFFORT(raise(signal));
    return printed ?: status;
}
