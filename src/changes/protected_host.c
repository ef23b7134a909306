#include "changes/protected_host.h"

#include "base/path.h"
#include "policy/gitconfig.h"

#define MAX_CONFIG (4 * MIB)
/* It fits the socket's buffer, so an inspector that stops reading cannot block the supervisor. */
#define MAX_ANSWER (64 * KIB)
#define MAX_QUESTIONS 100000

static int read_host_file(const char *path, struct buffer *text, size_t limit) {
    AUTO_CLOSE int top = open_at(AT_FDCWD, "/", O_PATH);
    AUTO_CLOSE int fd = top < 0 ? top : open_regular(top, path + 1);
    return fd < 0 ? fd : read_all(fd, text, limit);
}

/* What comes before a syntax error is given too. */
static int answer_config(const char *path, struct buffer *answer) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO(gitconfig_free) struct gitconfig config = {0};
    TRY(read_host_file(path, &text, MAX_CONFIG));
    int parsed = gitconfig_parse(buffer_text(&text), text.size, &config);
    FOR_EACH(setting, &config)
        if (gitconfig_is_include(setting) || gitconfig_matches(setting, "core.hookspath"))
            gitconfig_write(answer, setting);
    return parsed;
}

static int answer_pointer(const char *path, struct buffer *answer) {
    AUTO(buffer_free) struct buffer text = {0};
    TRY(read_host_file(path, &text, PATH_MAX));
    if (!after_prefix(buffer_text(&text), "gitdir: ") && !streq(path_last_name(path), "commondir"))
        return -EBADMSG;
    buffer_add(answer, text.data, text.size);
    return 0;
}

/* Only through a link can a hook out here be one of the transaction's files. */
static int answer_links(const char *path, struct buffer *answer) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int directory = open_canonical(path, O_PATH | O_DIRECTORY);
    struct stat status;
    directory_list(directory, &names);
    FOR_EACH(name, &names)
        if (fstatat(directory, *name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode))
            buffer_add(answer, *name, strlen(*name) + 1);
    return 0;
}

struct dialogue {
    int socket;
    const struct manifest *plan;
    struct buffer *heard;
    unsigned questions;
    bool is_over;
};

/* An answer that cannot be given whole fails the search, or a hook could go unnoticed. */
static int answer(struct dialogue *dialogue, const struct host_query *question) {
    static int (*const answerers[])(const char *, struct buffer *) = {
        [ASK_CONFIG] = answer_config, [ASK_POINTER] = answer_pointer, [ASK_LINKS] = answer_links};
    AUTO(buffer_free) struct buffer text = {0};
    uint32_t in_roots;
    if (question->kind >= COUNT(answerers) || *question->path != '/' || question->path[PATH_MAX - 1])
        return -EBADMSG;
    manifest_find(dialogue->plan, question->path, &in_roots);
    if (in_roots != NO_ENTRY)
        return -EBADMSG;
    struct host_reply reply = {answerers[question->kind](question->path, &text)};
    reply.size = text.size;
    if (reply.result == -ENOMEM || text.failed)
        return -ENOMEM;
    if (text.size > MAX_ANSWER || ++dialogue->questions > MAX_QUESTIONS)
        return -E2BIG;
    struct iovec parts[] = {{&reply, sizeof reply}, {text.data, text.size}};
    ssize_t sent = sendmsg(dialogue->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT(parts)},
                           MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent == (ssize_t)(sizeof reply + text.size) ? 0 : -EPIPE;
}

static int receive(void *context, const char *data, size_t size) {
    struct dialogue *dialogue = context;
    struct host_query question;
    TRY(receive_into_buffer(dialogue->heard, data, size));
    while (!dialogue->is_over && dialogue->heard->size >= sizeof question) {
        memcpy(&question, dialogue->heard->data, sizeof question);
        buffer_drop_front(dialogue->heard, sizeof question);
        dialogue->is_over = question.kind == ASK_NOTHING_MORE;
        TRY(dialogue->is_over ? 0 : answer(dialogue, &question));
    }
    return 0;
}

int host_answer_all(struct helper *helper, const struct manifest *plan, struct buffer *result,
                    struct error *error) {
    struct dialogue dialogue = {helper->socket, plan, result};
    TRY(helper_finish(helper, receive, &dialogue, error));
    return dialogue.is_over ? 0 : refuse(error, "the inspector ended without a result");
}
