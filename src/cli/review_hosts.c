/* The refused hosts of a review. The audit log has them, and gets the answers. */
#include "base/text.h"
#include "cli/output.h"
#include "cli/review.h"
#include "policy/once.h"
#include "policy/resolve.h"
#include "policy/ruling.h"
#include "sandbox/audit.h"

#define MAX_AGE_SECONDS (7 * INT64_C(86400))
#define MAX_COMMAND 200

static bool is_recent(const json_t *record) {
    struct tm parts = {0};
    return strptime(json_get_text(record, "time"), "%Y-%m-%dT%H:%M:%S", &parts) &&
           clock_read(CLOCK_REALTIME) / SECOND - timegm(&parts) < MAX_AGE_SECONDS;
}

/* The event's NAME:PORT as a new string, if that is one name and --allow-host is the cure. */
static char *refused_destination(const json_t *event) {
    const char *detail = json_get_text(event, "detail");
    AUTO_FREE char *word = xstrndup(detail, strcspn(detail, " "));
    struct hostname name;
    uint16_t port = TLS_PORT;
    if (!streq(json_get_text(event, "kind"), "network") ||
        !after_prefix(json_get_text(event, "hint"), "allow it with ") || strchr(word, '*') ||
        pattern_parse(word, &name, &port, &(struct error){0}) < 0)
        return NULL;
    return xasprintf("%s:%u", name.text, port);
}

/* `refused` maps each destination to the record of the last run that it was refused to. */
static void take_record(json_t *refused, json_t *record, const char *id, const json_t *workspace) {
    const json_t *own = json_object_get(record, "workspace"), *events = json_object_get(record, "events");
    const char *answered = json_get_text(record, "host");
    if (*answered && json_equal(json_object_get(json_object_get(refused, answered), "workspace"), own))
        json_object_del(refused, answered);
    /* A grant is a workspace's, and an empty one has none. */
    if (*json_get_text(record, "workspace") != '/' ||
        (id ? !streq(json_get_text(record, "id"), id) : !json_equal(own, workspace)))
        return;
    for (size_t i = 0; i < json_array_size(events); i++) {
        AUTO_FREE char *destination = refused_destination(json_array_get(events, i));
        if (destination && is_recent(record))
            json_object_set(refused, destination, record);
    }
}

/* Returns 1 if the workspace's policy has no rule for it yet. With `adds`, that fails if a lock forbids one.
 */
static int is_unlisted(const struct review *review, const char *workspace, const char *destination, bool adds,
                       struct error *error) {
    AUTO(policy_free) struct policy policy = {0};
    struct hostname name;
    uint16_t port = TLS_PORT;
    TRY(policy_set(&policy, setting_find("workspace.path"), workspace, error));
    TRY(adds ? policy_set(&policy, setting_find("network.hosts"), destination, error) : 0);
    TRY(policy_resolve(&policy, review->places, review->state->fd, error));
    TRY(pattern_parse(destination, &name, &port, error));
    return judge_name(&policy.network, name.text, port) == RULING_UNLISTED;
}

static int allow_once(const struct review *review, const char *workspace, const char *destination,
                      struct error *error) {
    AUTO_CLOSE int section = state_section(review->state, GRANTS_SECTION);
    TRY(is_unlisted(review, workspace, destination, true, error));
    CHECK(section < 0 ? section : once_add(section, workspace, destination), error,
          "cannot record the grant in %s", review->state->path);
    say("%s is allowed until a run has connected to it, for an hour at most", destination);
    return 0;
}

static int review_host(struct review *review, const char *destination, const json_t *record,
                       struct error *error) {
    const char *workspace = json_get_text(record, "workspace"), *command = json_get_text(record, "command");
    int is_open = is_unlisted(review, workspace, destination, false, error);
    if (is_open <= 0)
        return is_open;
    review->found++;
    write_text(STDERR_FILENO, "\n", 1);
    say("refused: %s, at %.19sZ to: %.*s%s", destination, json_get_text(record, "time"), MAX_COMMAND, command,
        strlen(command) > MAX_COMMAND ? "..." : "");
    enum answer answer = review_ask(review, "allow [o]nce", true);
    /* Spelled as the hints spell it, so that --revoke finds it. */
    AUTO_FREE char *value = xstrndup(destination, ends_with(destination, ":443") ? strcspn(destination, ":")
                                                                                 : strlen(destination));
    if (answer == ANSWER_SKIP)
        return 0;
    if (answer == ANSWER_ONCE)
        TRY(allow_once(review, workspace, destination, error));
    if (answer == ANSWER_ALWAYS)
        TRY(review_grant(workspace, "network.hosts", &(struct strings){&value, 1}, error));
    CHECK(audit_answer(review->state, json_get_text(record, "id"), workspace, destination,
                       answer == ANSWER_ONCE     ? "once"
                       : answer == ANSWER_ALWAYS ? "always"
                                                 : "dropped"),
          error, "cannot write to the audit log");
    return 0;
}

int review_hosts(struct review *review, const char *id, const char *workspace, struct error *error) {
    AUTO(buffer_free) struct buffer lines = {0};
    AUTO_JSON json_t *refused = xcheck(json_object());
    AUTO_JSON json_t *wanted = json_text(workspace ?: "");
    const char *destination;
    json_t *last;
    CHECK(audit_read(review->state, &lines), error, "cannot read the audit log in %s", review->state->path);
    for (size_t at = 0, length; at < lines.size; at += length + 1) {
        length = strcspn(lines.data + at, "\n");
        AUTO_JSON json_t *record = json_loadb(lines.data + at, length, 0, NULL);
        take_record(refused, record, id, wanted);
    }
    json_object_foreach(refused, destination, last) {
        TRY(review->has_quit ? 0 : review_host(review, destination, last, error));
    }
    return 0;
}
