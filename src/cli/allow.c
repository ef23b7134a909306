/* `allow`: lasting grants to one workspace. */
#include <sys/file.h>

#include "agents/file_access.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "daemon/background.h"
#include "group/ports.h"
#include "net/ports.h"
#include "policy/git_grants.h"
#include "policy/grants.h"
#include "policy/logins.h"
#include "policy/once.h"
#include "policy/resolve.h"
#include "scratch/scratch.h"

/* Only so as to say it: what protects the grants is that a sandbox never sees the state directory. */
static bool is_in_sandbox(void) {
    char first[32] = "";
    read_small(AT_FDCWD, "/proc/1/comm", first, sizeof first);
    return getenv("SPECJAIL_ID") || after_prefix(first, "specjail-init");
}

/* Spelled as a later --revoke would spell it, with or without a trailing slash. */
static char *lasting_path(const char *text) {
    const char *rest = streq(text, ".") ? "" : after_prefix(text, "./");
    const char *name = rest ? rest + strspn(rest, "/") : text;
    char *path = anchor_path(name, name == text);
    for (size_t length = path ? strlen(path) : 0; length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    return path;
}

/* A remote is granted as the URLs that it has now. One that it is pushed to need not be the one for a fetch.
 */
static int pin_remote(const struct statement *statement, const char *workspace, int state,
                      struct grants *asked, struct error *error) {
    AUTO(strings_free) struct strings urls = {0}, fetched = {0};
    const char *use = statement->setting->key + strlen("git.");
    AUTO_FREE char *name = xstrndup(statement->text, strcspn(statement->text, "#"));
    TRY(git_grant_pin(workspace, state, use, statement->text, &urls, error));
    BEST_EFFORT(git_grant_pin(workspace, state, "fetch", name, &fetched, error));
    bool is_covered = !fetched.count;
    FOR_EACH(url, &urls) {
        const char *rest = is_covered ? NULL : after_prefix(*url, fetched.items[0]);
        is_covered |= rest && (!*rest || *rest == '#');
        TRY(grants_add(asked, statement->setting, *url, error));
    }
    return is_covered ? 0 : grants_add(asked, setting_find("git.fetch"), fetched.items[0], error);
}

static int collect_flags(const struct policy *policy, const char *workspace, int state, struct grants *asked,
                         struct error *error) {
    FOR_EACH(statement, &policy->sources.statements) {
        if (streq(statement->setting->key, "workspace.path"))
            continue;
        if (setting_is_within(statement->setting, "git") && setting_gathers(statement->setting)) {
            TRY(pin_remote(statement, workspace, state, asked, error));
            continue;
        }
        AUTO_FREE char *value =
            statement->setting->is_path ? lasting_path(statement->text) : xstrdup(statement->text);
        CHECK(value ? 0 : last_error(), error, "cannot find the current directory");
        TRY(grants_add(asked, statement->setting, value, error));
    }
    return 0;
}

/* A grant that a run would refuse would stop every later run. */
static int try_flags(struct invocation *invocation, struct error *error) {
    struct policy *policy = &invocation->arguments.policy;
    AUTO(layout_free) struct layout layout = {0};
    AUTO(file_access_close) struct file_access access = {0};
    TRY(policy_resolve(policy, &invocation->places, invocation->state.fd, error));
    TRY(network_check_published(&policy->network, error));
    TRY(layout_find(policy, &invocation->places, &layout, error));
    struct file_call call = {policy, &invocation->places, &layout, .state_path = invocation->state.path};
    return file_access_open(&access, &call, error);
}

static int change(struct invocation *invocation, const struct grants *asked, struct grants *grants,
                  struct error *error) {
    bool revokes = invocation->arguments.revoke;
    TRY(revokes ? 0 : try_flags(invocation, error));
    FOR_EACH(grant, asked) {
        if (!revokes && grant->setting->add_rule == logins_ask)
            TRY(logins_check(&invocation->arguments.policy.network.credentials, error));
        if (!revokes)
            TRY(grants_add(grants, grant->setting, grant->value, error));
        else if (!grants_remove(grants, grant->setting, grant->value))
            return refuse(error,
                          "--%s %s was not granted, so nothing is revoked; 'specjail allow' lists the grants",
                          grant->setting->flag, grant->value);
    }
    return 0;
}

/* Opens, closes or names their published ports. The user's browser does not wait for the model's next call.
 */
static void reach_conversations(const char *workspace, const struct grants *grants,
                                enum port_request request) {
    AUTO(network_policy_free) struct network_policy ports = {0};
    AUTO(scratch_remove) struct scratch scratch = {0};
    AUTO(port_rows_free) struct port_rows rows = {0};
    struct error ignored;
    FOR_EACH(grant, grants)
        if (grant->setting->add_rule == network_add_published)
            BEST_EFFORT(network_add_published(&ports, grant->value, &ignored));
    if (!ports.forwards.count || scratch_locate(&scratch, &ignored) < 0)
        return;
    groups_ask_ports(scratch.base, workspace, request, &ports.forwards, &rows);
    FOR_EACH(row, &rows)
        if (row->state == PORT_OPEN)
            say(PUBLISHED_AT, row->inside, row->host);
        else
            say("port %u is not published yet, since the host's port is not free; for one that is: specjail "
                "allow --publish 0:%u",
                row->inside, row->inside);
}

/* Why a whole agent that is running does not follow that grant, or NULL. */
static const char *why_late(const struct grant *grant, bool revokes, const json_t *agent) {
    const char *key = grant->setting->key;
    bool is_secret = streq(key, "credentials.secrets");
    bool is_rule = is_secret || after_prefix(key, "git.") || streq(key, "network.requests");
    if (streq(key, "changes.allow") || streq(key, "network.publish"))
        return NULL;
    if ((!grant_is_live(grant->setting) && !is_secret) || (is_secret && secret_has_source(grant->value)) ||
        (is_rule && !json_is_true(json_object_get(agent, "takes_rules"))))
        return revokes ? "keeps that until its next start, if it began with it"
                       : "gets that only at its next start";
    if (revokes)
        return "loses that at once, unless it began with it";
    return is_secret ? "can use its placeholder in the project's files at once, and gets the variable at its "
                       "next start"
                     : NULL;
}

static void tell_of_agents(const struct invocation *invocation, const char *workspace,
                           const struct grants *grants) {
    AUTO_JSON json_t *calls = background_ask_all(&invocation->state, workspace, BACKGROUND_DESCRIBE, "");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *call = json_array_get(calls, i);
        FOR_EACH(grant, grants) {
            const char *why = json_object_get(call, "takes_rules")
                                  ? why_late(grant, invocation->arguments.revoke, call)
                                  : NULL;
            if (why)
                say("--%s: the running agent %s %s", grant->setting->flag, json_get_text(call, "id"), why);
        }
    }
}

static int print_as_json(const char *workspace, const struct grants *grants, struct error *error) {
    AUTO_JSON json_t *answer =
        json_pack("{s:i, s:o, s:[]}", "version", 1, "workspace", json_text(workspace), "grants");
    FOR_EACH(grant, grants)
        CHECK(json_append(json_object_get(answer, "grants"),
                          json_pack("{s:s, s:s, s:o}", "key", grant->setting->key, "flag",
                                    grant->setting->flag, "value", json_text(grant->value))),
              error, "cannot list the grants");
    return print_json(answer, error);
}

static int print_as_flags(const char *workspace, const struct grants *grants, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    add_safe_line(&text, grants->count ? "Granted to %s:" : "Nothing is granted to %s.", workspace);
    FOR_EACH(grant, grants) {
        buffer_addf(&text, "  --%s", grant->setting->flag);
        if (grant->setting->value) {
            buffer_add_text(&text, grant->setting->implied ? "=" : " ");
            text_add_shell_word(&text, grant->value);
        }
        buffer_add_text(&text, "\n");
    }
    return print(&text, error);
}

int allow_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(grants_free) struct grants asked = {0};
    AUTO(grants_free) struct grants grants = {0}, dropped = {0};
    AUTO_FREE char *workspace = NULL;
    if (is_in_sandbox())
        return refuse(error,
                      "'allow' does nothing inside a sandbox; the user must run it in another terminal");
    TRY(places_find(&invocation->places, error)
            ?: state_open(&invocation->state, &invocation->places, error));
    TRY(policy_find_workspace(arguments->policy.workspace, &invocation->places, &workspace, error));
    TRY(collect_flags(&arguments->policy, workspace, invocation->state.fd, &asked, error));
    if (arguments->all ? !arguments->revoke || asked.count : arguments->revoke && !asked.count)
        return refuse(error, "--revoke takes either the flags that were granted, or --all");
    bool changes = asked.count || arguments->all;
    AUTO_CLOSE int section = changes
                                 ? state_section(&invocation->state, GRANTS_SECTION)
                                 : open_beneath(invocation->state.fd, GRANTS_SECTION, O_RDONLY | O_DIRECTORY);
    if (arguments->all)
        once_remove(section, workspace, NULL);
    if (changes || section != -ENOENT) {
        CHECK(section < 0 ? section : sys(flock(section, LOCK_EX)), error, "cannot open the grants in %s",
              invocation->state.path);
        /* --all is the way out of a damaged record. */
        int result = grants_read(section, workspace, arguments->all ? &dropped : &grants, error);
        TRY(arguments->all ? 0 : result);
    }
    if (changes)
        TRY(change(invocation, &asked, &grants, error) ?: grants_write(section, workspace, &grants, error));
    if (changes)
        reach_conversations(workspace, arguments->all ? &dropped : &asked,
                            arguments->revoke ? PORTS_REVOKE : PORTS_GRANT);
    else
        reach_conversations(workspace, &grants, PORTS_LIST);
    fd_close(&section);
    if (changes)
        tell_of_agents(invocation, workspace, arguments->all ? &dropped : &asked);
    return (arguments->json ? print_as_json : print_as_flags)(workspace, &grants, error);
}
