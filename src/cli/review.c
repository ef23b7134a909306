/* `review`: goes through what waits for the user, at a terminal. */
#include "cli/review.h"

#include "changes/kept.h"
#include "cli/output.h"
#include "cli/prompt.h"
#include "policy/resolve.h"

static enum answer ask(struct review *review, const char *question, const char *keys) {
    char key = prompt_key(question, keys);
    review->is_interrupted = !key;
    review->has_quit = !key || key == ANSWER_QUIT;
    return review->has_quit ? ANSWER_SKIP : (enum answer)key;
}

enum answer review_ask(struct review *review, const char *once, bool offers_always) {
    AUTO_FREE char *question = xasprintf("specjail: %s%s%s[d]rop, [s]kip or [q]uit? ", once ?: "",
                                         once ? ", " : "", offers_always ? "[a]lways, " : "");
    return ask(review, question, offers_always ? "oadsq" : once ? "odsq" : "dsq");
}

enum answer review_ask_merge(struct review *review) {
    return ask(review, "specjail: [m]erge, [o]verwrite the host's, [d]rop, [s]kip or [q]uit? ", "modsq");
}

int review_grant(const char *workspace, const char *key, const struct strings *values, struct error *error) {
    AUTO(invocation_free) struct invocation allow = {CMD_ALLOW};
    TRY(policy_set(&allow.arguments.policy, setting_find("workspace.path"), workspace, error));
    FOR_EACH(value, values)
        TRY(policy_set(&allow.arguments.policy, setting_find(key), *value, error));
    TRY(allow_main(&allow, error));
    say("'specjail allow --revoke' takes a grant back");
    return 0;
}

/* Each line is a run's time, a space and its id, so that they sort by age. */
static int find_waiting(const struct state *state, const char *workspace, struct strings *here,
                        struct strings *elsewhere) {
    AUTO(strings_free) struct strings ids = {0};
    AUTO_JSON json_t *wanted = json_text(workspace);
    TRY(kept_list(state, &ids));
    FOR_EACH(id, &ids) {
        AUTO_JSON json_t *run = kept_describe(state, *id);
        if (!json_object_get(run, "disposition"))
            continue;
        if (json_equal(json_object_get(run, "workspace"), wanted))
            strings_addf(here, "%s %s", json_get_text(run, "time"), *id);
        else
            strings_addf(elsewhere, "a run waits in %s: specjail review %s", json_get_text(run, "workspace"),
                         *id);
    }
    strings_sort(here);
    return 0;
}

static int review_workspace(struct review *review, const char *given, struct error *error) {
    AUTO(strings_free) struct strings here = {0}, elsewhere = {0};
    AUTO_FREE char *workspace = NULL;
    int status = 0;
    TRY(policy_find_workspace(given, review->places, &workspace, error));
    CHECK(find_waiting(review->state, workspace, &here, &elsewhere), error, "cannot list the runs in %s",
          review->state->path);
    FOR_EACH(line, &here) {
        int result = review->has_quit ? 0 : review_run(review, strrchr(*line, ' ') + 1, error);
        if (result < 0)
            say("%s", error->text);
        status = result < 0 ? STATUS_FAILED : status ?: result;
    }
    TRY(review_hosts(review, NULL, workspace, error));
    if (!here.count && !review->found)
        say("nothing waits in %s", workspace);
    say_all(&elsewhere);
    return status;
}

void review_runs(const struct invocation *invocation, const struct strings *ids) {
    struct review review = {&invocation->places, &invocation->state};
    struct error error;
    FOR_EACH(id, ids) {
        if (!review.has_quit && review_run(&review, *id, &error) < 0)
            say("%s", error.text);
        AUTO_JSON json_t *left = kept_describe(review.state, *id);
        if (left)
            say("kept as %s; 'specjail diff %s' shows it, and 'specjail review %s' goes on", *id, *id, *id);
    }
}

int review_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    struct review review = {&invocation->places, &invocation->state};
    if (arguments->conversation)
        return review_history(invocation, error);
    if (!prompt_is_possible())
        return refuse(error,
                      "review asks its questions at a terminal, and has none; without one, use 'specjail "
                      "list', 'specjail diff', 'specjail commit' and 'specjail allow'");
    if (arguments->operands.count && arguments->policy.workspace)
        return refuse(error, "review takes either an ID or --workspace");
    prompt_prepare();
    if (!arguments->operands.count)
        return review_workspace(&review, arguments->policy.workspace, error);
    int status = review_run(&review, arguments->operands.items[0], error);
    TRY(status);
    return review_hosts(&review, arguments->operands.items[0], NULL, error) ?: status;
}
