/* Lists the remotes in a repository's configuration, which is hostile. Its includes and its url.*.insteadOf
 * do not count. */
#include "policy/git_remotes.h"
#include "policy/git_url.h"
#include "policy/gitconfig.h"

#define MAX_URLS 1000

static bool is_word(const char *text) {
    for (const char *at = text; *at; at++)
        if ((unsigned char)*at <= ' ')
            return false;
    return *text && strlen(text) < GIT_URL_MAX;
}

static bool has_setting(const struct git_setting *from, const struct git_setting *end, const char *pattern,
                        const char *name) {
    for (; from < end; from++)
        if (gitconfig_matches(from, pattern) && streq(from->subsection, name))
            return true;
    return false;
}

/* Any other URL may hold a password in a place that we do not know. An alias, as in "gh:me/app", is valid. */
static void add_line(struct buffer *out, const char *use, const struct git_setting *setting) {
    bool is_valid = git_url_parse(setting->value, &(struct git_url){0}, &(struct error){0}) == 0;
    buffer_addf(out, "%s %s %s\n", use, setting->subsection, is_valid ? setting->value : "?");
}

int git_remotes_main(struct helper_job *job, struct error *error) {
    AUTO(gitconfig_free) struct gitconfig config = {0};
    size_t count = 0;
    if (gitconfig_parse(job->input.data, job->input.left, &config) < 0)
        return 0;
    FOR_EACH(setting, &config) {
        bool is_url = gitconfig_matches(setting, "remote.*.url");
        const char *name = setting->subsection;
        if ((!is_url && !gitconfig_matches(setting, "remote.*.pushurl")) || !is_word(name))
            continue;
        if (++count > MAX_URLS)
            break;
        git_url_drop_login(setting->value);
        /* git fetches from the first URL. It pushes to every pushurl or, without one, to every URL. */
        if (is_url && !has_setting(config.items, setting, "remote.*.url", name))
            add_line(&job->answer, "fetch", setting);
        if (!is_url || !has_setting(config.items, config.items + config.count, "remote.*.pushurl", name))
            add_line(&job->answer, "push", setting);
    }
    return 0;
}
