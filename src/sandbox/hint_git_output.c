/* Finds in a failed command's output that git wanted a login. It is a part of the hints helper. */
#include "policy/git_url.h"
#include "sandbox/hint_output.h"

#define MAX_URLS 100
#define BETWEEN_WORDS " \t\n'\"`;&|()<>"

/* What git or ssh writes just before the host. */
static const struct {
    const char *text;
    bool is_ssh;
    bool only_for_push; /* a fetch may need no login, and has the hint of its host */
} symptoms[] = {
    {"Could not resolve hostname ", true},     {"ssh: connect to host ", true},
    {"could not read Username for 'https://"}, {"could not read Password for 'https://"},
    {"Authentication failed for 'https://"},   {"unable to access 'https://", .only_for_push = true},
};

static bool has_word(const char *text, const char *wanted) {
    AUTO_FREE char *copy = xstrdup(text);
    for (char *rest = copy, *word; (word = strsep(&rest, BETWEEN_WORDS));)
        if (streq(word, wanted))
            return true;
    return false;
}

static void suggest_urls(int out, const char *text, const char *host, bool is_ssh, unsigned clues) {
    AUTO_FREE char *copy = xstrdup(text);
    unsigned count = 0;
    for (char *rest = copy, *word; count < MAX_URLS && (word = strsep(&rest, BETWEEN_WORDS));) {
        struct git_url url;
        word = (char *)after_prefix(word, "git+") ?: word;
        git_url_drop_login(word);
        if (git_url_parse(word, &url, &(struct error){0}) < 0 || url.is_ssh != is_ssh ||
            (*host && !streq(url.host, host)))
            continue;
        /* Without a known host, a refspec such as HEAD:main would pass for one. */
        if (!*host && !*url.user && !strstr(word, "://") && !has_word(text, "clone"))
            continue;
        hint_suggest(out, CAUSE_GIT_URL, clues, word, strlen(word) - ends_with(word, "/"));
        count++;
    }
}

void hint_find_git_login(int out, const char *output, const struct strings *argv) {
    AUTO(buffer_free) struct buffer command = {0};
    FOR_EACH(word, argv)
        buffer_addf(&command, "%s ", *word);
    bool pushes = has_word(buffer_text(&command), "push");
    unsigned clues = pushes ? CLUE_WRITES : 0;
    FOR_TABLE(symptom, symptoms) {
        const char *at = strstr(output, symptom->text);
        if (!at || (symptom->is_ssh && !strstr(output, "Could not read from remote repository")) ||
            (symptom->only_for_push && (!pushes || !strstr(at, "Could not resolve host"))))
            continue;
        at += strlen(symptom->text);
        size_t user = strcspn(at, "@/' \n");
        at += at[user] == '@' ? user + 1 : 0;
        AUTO_FREE char *host = xstrndup(at, strcspn(at, ":/' \n"));
        /* git names a submodule's URL, and the command that of a clone. Otherwise it was a remote. */
        suggest_urls(out, output, host, symptom->is_ssh, clues);
        suggest_urls(out, buffer_text(&command), host, symptom->is_ssh, clues);
        hint_suggest(out, CAUSE_GIT_HOST, clues, host, strlen(host));
    }
    /* ssh has failed over a masked file, before it named a host. To unmask that would not help. */
    if (strstr(output, "Could not read from remote repository") && strstr(output, "/.ssh/")) {
        suggest_urls(out, buffer_text(&command), "", true, clues);
        hint_suggest(out, CAUSE_GIT_HOST, clues, "", 0);
    }
}
