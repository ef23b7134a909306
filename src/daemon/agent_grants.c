#include "daemon/agent.h"
#include "net/ports.h"
#include "policy/merge.h"

static bool is_followed(const struct setting *setting) {
    return streq(setting->key, "changes.allow") || streq(setting->key, "network.publish");
}

/* The two settings as they would be at a new start. */
static void work_out(const struct policy_sources *sources, const struct grants *grants, struct policy *now) {
    struct error ignored;
    FOR_EACH(statement, &sources->statements)
        if (statement->fate == STATEMENT_IN_FORCE && statement_source(statement) != SOURCE_GRANT &&
            is_followed(statement->setting))
            setting_apply(statement->setting, statement->text, NULL, now, &ignored);
    FOR_EACH(grant, grants)
        if (is_followed(grant->setting) && !setting_is_locked(grant->setting, sources))
            setting_apply(grant->setting, grant->value, NULL, now, &ignored);
}

static void publish(struct agent_run *agent, struct network_policy *policy, struct forwards *wanted) {
    struct sandbox *sandbox = &agent->background.run->sandbox;
    ports_unpublish_others(&sandbox->network, wanted);
    FOR_EACH(forward, wanted) {
        int result = ports_publish(&sandbox->network, forward);
        if (result < 0)
            events_add(&sandbox->events, EVENT_NETWORK, false, NULL, "port %u cannot be published: %s",
                       forward->inside, strerror(-result));
        /* One that is withdrawn stays in this list, since its connections go on and are counted. */
        if (result == 0 && !ports_hold(&policy->published, forward->inside))
            *LIST_ADD(&policy->published) = forward->inside;
    }
    json_set(agent->background.description, "published", ports_json(wanted));
}

bool agent_follow_grants(struct agent_run *agent, struct policy *policy) {
    const struct run *run = agent->background.run;
    AUTO(grants_free) struct grants grants = {0};
    AUTO(policy_free) struct policy now = {0};
    AUTO_CLOSE int section = open_beneath(run->request.state->fd, GRANTS_SECTION, O_PATH | O_DIRECTORY);
    struct stat status;
    if (section < 0 || fstat(section, &status) < 0 || same_time(status.st_ctim, agent->grants.st_ctim) ||
        grants_read(section, run->layout.roots.items[0], &grants, &(struct error){0}) < 0)
        return false;
    /* A second change within the same tick of the clock would not show. */
    if (status_time(status.st_ctim) < clock_read(CLOCK_REALTIME_COARSE))
        agent->grants = status;
    work_out(&policy->sources, &grants, &now);
    struct strings before = policy->allow_change;
    policy->allow_change = now.allow_change;
    now.allow_change = before;
    publish(agent, &policy->network, &now.network.forwards);
    agent_follow_rules(agent, policy, &grants);
    return true;
}
