#include "fuzz.h"
#include "policy/git_remotes.h"
#include "policy/git_url.h"
#include "proxy/git_protocol.h"

/* A push must read the same however much follows it, and our own refusal must read as one. */
static void check_push(const char *data, size_t size) {
    AUTO(git_push_free) struct git_push push = {0}, again = {0};
    AUTO(buffer_free) struct buffer refusal = {0};
    if (git_push_read(&push, reader_of(data, size)) < 0)
        return;
    require(git_push_read(&again, reader_of(data, push.size - 1)) == -EAGAIN);
    require(git_push_read(&again, reader_of(data, push.size)) == 0 && again.count == push.count);
    for (size_t at = push.size; at < size; at += 3)
        git_push_hear(&again, reader_of(data + at, MIN(size - at, 3)));
    git_push_add_refusal(&push, &refusal);
    git_push_hear(&push, reader_of(refusal.data, refusal.size));
    FOR_EACH(update, &push)
        require(update->status == REF_REJECTED && after_prefix(update->ref, "refs/") &&
                !strstr(update->ref, ".."));
}

/* Nothing in it may be an option, or mean anything to a shell. */
static void check_url(char *text) {
    struct git_url url;
    git_url_drop_login(text);
    if (git_url_parse(text, &url, &(struct error){0}) < 0)
        return;
    const char *const parts[] = {url.user, url.host, url.path};
    FOR_TABLE(part, parts)
        require(!url.is_ssh || (**part != '-' && !strpbrk(*part, " \t\n'\"\\$`;&|<>()*?!#%")));
    require(git_path_stem(url.path) <= strlen(url.path));
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(buffer_free) struct buffer text = {0}, remotes = {0};
    AUTO_FREE char *head = NULL;
    check_push(data, size);
    require(git_read_head(reader_of(data, size), &head) < 0 || after_prefix(head, "refs/"));
    buffer_add(&text, data, size);
    helper_call_here(git_remotes_main, &text, &remotes, &(struct error){0});
    require(git_check_signable(&text, "A <a@b>") || strstr(text.data, "\ncommitter A <a@b> ") ||
            strstr(text.data, "\ntagger A <a@b> "));
    if (size)
        check_url(text.data);
    return 0;
}
