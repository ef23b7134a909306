/* Hints for a command that has failed for want of a login. There is one only if the user has that login. */
#include "policy/environment.h"
#include "policy/logins.h"
#include "policy/redact.h"
#include "sandbox/hints.h"

/* It does not if the command has that variable already, or if it is only good for publishing. */
static bool would_help(const struct sandbox *sandbox, const struct logins *logins, bool needs_index) {
    bool has_any = false;
    FOR_EACH(login, logins) {
        if (login->variable && environment_get(sandbox->environment.items, login->variable) && !login->url)
            return false;
        has_any |= !needs_index || (!login->section && !login->variable);
    }
    return has_any;
}

bool hints_explain_login(struct sandbox *sandbox, unsigned kind, bool needs_index) {
    const struct sandbox_inputs *in = &sandbox->in;
    AUTO(logins_free) struct logins logins = {.home = in->places->home, .roots = &in->layout->roots};
    if (kind >= LOGIN_KINDS || logins_include(&in->policy->network.credentials, kind) ||
        logins_find(kind, &logins, &(struct error){0}) < 0 || !would_help(sandbox, &logins, needs_index))
        return false;
    const char *name = login_presets[kind].name;
    events_add(&sandbox->events, EVENT_GATE, false, short_format("add --credential %s", name).text,
               "your login for %s stays outside the sandbox", name);
    return true;
}

void hints_explain_unset(struct sandbox *sandbox, const char *name) {
    FOR_TABLE(preset, login_presets)
        for (const char *const *variable = preset->variables; *variable; variable++)
            if (streq(*variable, name) && hints_explain_login(sandbox, preset - login_presets, false))
                return;
    AUTO_FREE char *setting = xasprintf("%s=x", name);
    AUTO_FREE char *hint =
        command_has_secret(setting)
            ? xasprintf("if it only goes to an HTTPS API, give --secret %s@HOST; else add --env %s", name,
                        name)
            : xasprintf("add --env %s", name);
    events_add(&sandbox->events, EVENT_GATE, false, hint, "%s is set on the host but not passed in", name);
}
