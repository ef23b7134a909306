/* Names the grant with which git would have had its login. */
#include <strings.h>

#include "policy/git_remotes.h"
#include "policy/git_url.h"
#include "policy/units.h"
#include "sandbox/hints.h"

/* A URL, and never a remote's name, so that the user sees what is granted. */
static bool explain_url(struct sandbox *sandbox, const char *text, const char *host, bool pushes) {
    AUTO(buffer_free) struct buffer hint = {0};
    struct git_url url;
    bool is_told = false;
    if (git_url_parse(text, &url, &(struct error){0}) < 0 ||
        (host && (*host ? strcasecmp(url.host, host) != 0 : !url.is_ssh)))
        return false;
    /* The proxy has said why the grant was not enough. */
    FOR_EACH(rule, &sandbox->in.policy->network.credentials)
        if (rule->kind == (pushes ? CREDENTIAL_GIT_PUSH : CREDENTIAL_GIT_FETCH) && streq(rule->name, text))
            return true;
    buffer_addf(&hint, "allow it with --git-%s ", pushes ? "push" : "fetch");
    text_add_shell_word(&hint, text);
    FOR_EACH(event, &sandbox->events) {
        size_t length = strlen(url.host);
        if (event->kind != EVENT_NETWORK || !event->hint ||
            strncasecmp(event->detail, url.host, length) != 0 || event->detail[length] != ':')
            continue;
        free(event->hint);
        event->hint = xstrdup(buffer_text(&hint));
        is_told = true;
    }
    if (!is_told)
        events_add(&sandbox->events, EVENT_NETWORK, false, buffer_text(&hint),
                   "git needs your login for %s, which stays outside the sandbox", text);
    return true;
}

bool hints_explain_git(struct sandbox *sandbox, const struct cause *cause) {
    AUTO(strings_free) struct strings lines = {0};
    bool pushes = cause->clues & CLUE_WRITES;
    if (cause->kind == CAUSE_GIT_URL)
        return explain_url(sandbox, cause->text, NULL, pushes);
    AUTO_FREE char *directory = git_remotes_directory(sandbox->in.layout->roots.items[0]);
    BEST_EFFORT(git_remotes_read(directory, &lines, &(struct error){0}));
    /* First a remote that the command may mean without naming it. */
    for (const char *const *name = WORDS("origin ", ""); *name; name++)
        FOR_EACH(line, &lines) {
            const char *rest = after_prefix(*line, pushes ? "push " : "fetch ");
            if (rest && after_prefix(rest, *name) &&
                explain_url(sandbox, strrchr(*line, ' ') + 1, cause->text, pushes))
                return true;
        }
    return false;
}
