#include "proxy/git.h"

#include <fnmatch.h>
#include <strings.h>

#include "base/text.h"

#define BRANCHES "refs/heads/"
#define HEAD_LIFETIME (10 * SECOND)
#define MAX_TOLD 10 /* refused refs of one push */

struct repository *git_find(const struct git *git, const struct git_url *url) {
    size_t stem = git_path_stem(url->path);
    FOR_EACH(repository, git) {
        const struct git_url *own = &repository->url;
        if (own->is_ssh == url->is_ssh && streq(own->host, url->host) && own->port == url->port &&
            (!url->is_ssh || streq(own->user, url->user)) && git_path_stem(own->path) == stem &&
            memcmp(own->path, url->path, stem) == 0)
            return repository;
    }
    return NULL;
}

void git_gather(struct git *git, const struct credential_rules *rules) {
    FOR_EACH(rule, rules) {
        struct git_url url;
        if (!credential_rule_is_git(rule) || git_url_parse(rule->name, &url, &(struct error){0}) < 0)
            continue;
        struct repository *repository = git_find(git, &url);
        if (!repository)
            *(repository = LIST_ADD(git)) = (struct repository){url, rule->name, .is_alone = rule->is_alone};
        if (rule->kind == CREDENTIAL_GIT_PUSH)
            strings_add(&repository->globs, rule->detail);
    }
}

char *git_hint(bool is_push, const char *url, const char *glob) {
    AUTO(buffer_free) struct buffer word = {0};
    AUTO_FREE char *grant = xasprintf("%s%s%s", url, glob ? "#" : "", glob ?: "");
    text_add_shell_word(&word, grant);
    return xasprintf("allow it with --git-%s %s", is_push ? "push" : "fetch", buffer_text(&word));
}

bool git_needs_head(const struct repository *repository) {
    return strings_contain(&repository->globs, "") &&
           (!repository->head_time || clock_now() > repository->head_time + HEAD_LIFETIME);
}

bool git_learn_head(struct repository *repository, const struct buffer *start, bool has_ended) {
    char *head = NULL;
    if (git_read_head(reader_of(start->data, start->size), &head) == -EAGAIN && !has_ended)
        return false;
    free(repository->head);
    repository->head = head;
    repository->head_time = clock_now();
    return true;
}

static bool glob_allows(const char *glob, const struct git_update *update) {
    if (git_update_deletes(update) && *glob != ':')
        return false;
    glob += *glob == ':';
    const char *name = after_prefix(glob, "refs/") ? update->ref : after_prefix(update->ref, BRANCHES);
    return name && *glob && fnmatch(glob, name, 0) == 0;
}

/* Why it does not pass, or NULL. A server's file system may ignore case. */
static const char *judge_update(const struct repository *repository, const struct git_update *update) {
    FOR_EACH(glob, &repository->globs)
        if (glob_allows(*glob, update))
            return NULL;
    if (git_update_deletes(update))
        return "no grant allows deleting it";
    if (!after_prefix(update->ref, BRANCHES))
        return "it is no branch, and no grant names it";
    if (!strings_contain(&repository->globs, ""))
        return "no grant names that branch";
    if (!repository->head)
        return "it may be the default branch, since the remote names none";
    return strcasecmp(repository->head, update->ref) == 0 ? "it is the remote's default branch" : NULL;
}

static int note_update(const struct origin *origin, const struct repository *repository,
                       const struct git_update *update) {
    AUTO(buffer_free) struct buffer packet = {0};
    buffer_put_u8(&packet, NOTE_PUSH);
    buffer_put_u64(&packet, update->id);
    buffer_put_u8(&packet, update->status);
    buffer_put_string(&packet, repository->text);
    buffer_put_string(&packet, update->ref);
    buffer_put_string(&packet, update->old);
    buffer_put_string(&packet, update->new);
    return note_send(origin, &packet);
}

static void refuse_update(const struct origin *origin, const struct repository *repository,
                          struct git_update *update, const char *reason, bool tells) {
    const char *branch = after_prefix(update->ref, BRANCHES);
    AUTO_FREE char *glob = xasprintf("%s%s", git_update_deletes(update) ? ":" : "",
                                     branch && !after_prefix(branch, "refs/") ? branch : update->ref);
    AUTO_FREE char *hint = git_hint(true, repository->text, glob);
    update->refusal = xasprintf("%s; %s", reason, hint);
    if (tells)
        note_event(origin, true, hint, "a push of %s to %s: %s", update->ref, repository->text, reason);
}

bool git_judge_push(const struct origin *origin, const struct repository *repository, struct git_push *push) {
    size_t refused = 0;
    if (push->problem) {
        note_event(origin, true, "no option allows that", "a push to %s: %s", repository->text,
                   push->problem);
        return false;
    }
    FOR_EACH(update, push) {
        const char *reason = judge_update(repository, update);
        if (reason)
            refuse_update(origin, repository, update, reason, refused++ < MAX_TOLD);
    }
    if (refused)
        return false;
    FOR_EACH(update, push) {
        update->id = ++origin->proxy->last_request;
        if (note_update(origin, repository, update) < 0) {
            push->problem = "it cannot be logged";
            return false;
        }
    }
    return true;
}

void git_follow_push(const struct origin *origin, const struct repository *repository, struct git_push *push,
                     struct reader piece) {
    git_push_hear(push, piece);
    FOR_EACH(update, push)
        if (update->id && update->status != REF_UNKNOWN) {
            note_update(origin, repository, update);
            update->id = 0;
        }
}
