#include "proxy/git_protocol.h"

#include <ctype.h>

#include "base/text.h"

#define HEX "0123456789abcdef"
#define MAX_PACKET 65520
#define BAND_PIECE 900 /* within the limit of either kind of side band */
#define MAX_REASON 800

/* Takes one packet. A flush gives a `line` whose data is NULL. */
static int read_packet(struct reader *in, struct reader *line) {
    char digits[5] = "";
    if (in->left < 4)
        return -EAGAIN;
    memcpy(digits, in->data, 4);
    size_t size = strtoul(digits, NULL, 16);
    if (strspn(digits, HEX "ABCDEF") != 4 || (size && size < 4) || size > MAX_PACKET)
        return -EBADMSG;
    if (in->left < size)
        return -EAGAIN;
    *line = reader_of(size ? in->data + 4 : NULL, size ? size - 4 : 0);
    read_bytes(in, size ?: 4);
    return 0;
}

static void add_packet(struct buffer *out, const char *text) {
    buffer_addf(out, "%04zx%s", strlen(text) + 4, text);
}

/* The part before any NUL, and the capabilities after it with a space at either end. Both are new strings. */
static char *split_line(struct reader line, char **capabilities) {
    line.left -= line.left && line.data[line.left - 1] == '\n';
    size_t length = strnlen(line.data, line.left);
    *capabilities = length < line.left
                        ? xasprintf(" %.*s ", (int)(line.left - length - 1), line.data + length + 1)
                        : NULL;
    return xstrndup(line.data, length);
}

/* SHA-1 or SHA-256. */
static bool is_object_id(const char *text) {
    size_t length = strspn(text, HEX);
    return (length == 40 || length == 64) && !text[length];
}

/* As git-check-ref-format(1), so that no server can take it for another name. */
static bool is_ref(const char *ref) {
    for (const char *at = ref; *at; at++)
        if (iscntrl((unsigned char)*at))
            return false;
    return after_prefix(ref, "refs/") && strlen(ref) <= GIT_MAX_REF && !strpbrk(ref, " ~^:?*[\\") &&
           !text_has_any(ref, "..|//|/.|@{|.lock/") && !ends_with(ref, "/") && !ends_with(ref, ".") &&
           !ends_with(ref, ".lock");
}

static int refuse_push(struct git_push *push, const char *problem) {
    push->problem = problem;
    return -EBADMSG;
}

static int read_command(struct git_push *push, struct reader line) {
    AUTO_FREE char *capabilities = NULL;
    AUTO_FREE char *text = split_line(line, &capabilities);
    const char *shallow = after_prefix(text, "shallow ");
    if (shallow && is_object_id(shallow) && !capabilities)
        return 0;
    if (streq(text, "push-cert"))
        return refuse_push(push, "a signed push never passes; give git --no-signed");
    char *ref = text, *old = strsep(&ref, " "), *new = strsep(&ref, " ");
    if (!ref || !is_object_id(old) || !is_object_id(new) || !is_ref(ref) || (capabilities && push->count))
        return refuse_push(push, "one of its commands is malformed");
    if (push->count == GIT_MAX_REFS)
        return refuse_push(push, "it has more than 1000 refs");
    *LIST_ADD(push) = (struct git_update){xstrdup(old), xstrdup(new), xstrdup(ref)};
    if (!capabilities)
        return 0;
    push->wants_report = text_has_any(capabilities, " report-status | report-status-v2 ");
    push->wants_bands = text_has_any(capabilities, " side-band-64k ");
    /* With one, GitLab merges the branch into any other. */
    if (memmem(line.data, line.left, "push-options", strlen("push-options")))
        push->problem = "a push option could change other branches, so none passes";
    return 0;
}

int git_push_read(struct git_push *push, struct reader in) {
    struct reader ahead = in, line;
    int result;
    git_push_free(push);
    while ((result = read_packet(&ahead, &line)) == 0 && line.data &&
           in.left - ahead.left <= GIT_MAX_COMMANDS)
        continue;
    if (result == -EBADMSG)
        return refuse_push(push, "it is not in git's protocol");
    if (in.left - ahead.left > GIT_MAX_COMMANDS)
        return refuse_push(push, "its commands take more than 1 MiB");
    TRY(result);
    push->size = in.left - ahead.left;
    while (read_packet(&in, &line) == 0 && line.data)
        TRY(read_command(push, line));
    return 0;
}

static void hear_report(struct git_push *push) {
    struct reader in = reader_of(push->report.data, push->report.size), line;
    int result;
    while ((result = read_packet(&in, &line)) == 0) {
        AUTO_FREE char *text = xstrndup(line.data ?: "", line.left);
        char *rest = text, *verdict = strsep(&rest, " "), *ref = strsep(&rest, " \n");
        FOR_EACH(update, push)
            if (ref && streq(update->ref, ref) && (streq(verdict, "ok") || streq(verdict, "ng")))
                update->status = streq(verdict, "ok") ? REF_ACCEPTED : REF_REJECTED;
    }
    push->is_unreadable |= result == -EBADMSG;
    buffer_drop_front(&push->report, push->report.size - in.left);
}

void git_push_hear(struct git_push *push, struct reader piece) {
    if (push->is_unreadable || !piece.left)
        return;
    buffer_add(push->wants_bands ? &push->answer : &push->report, piece.data, piece.left);
    struct reader in = reader_of(push->answer.data, push->answer.size), line;
    int result;
    while ((result = read_packet(&in, &line)) == 0)
        if (read_u8(&line) == 1)
            buffer_add(&push->report, line.data, line.left);
    push->is_unreadable = result == -EBADMSG;
    if (in.left < push->answer.size)
        buffer_drop_front(&push->answer, push->answer.size - in.left);
    if (push->report.size)
        hear_report(push);
}

void git_push_add_refusal(const struct git_push *push, struct buffer *out) {
    AUTO(buffer_free) struct buffer report = {0};
    add_packet(&report, "unpack ok\n");
    FOR_EACH(update, push) {
        AUTO_FREE char *line = xasprintf("ng %s specjail: %.*s\n", update->ref, MAX_REASON,
                                         push->problem ?: update->refusal ?: "another ref of this push is refused");
        add_packet(&report, line);
    }
    buffer_add_text(&report, "0000");
    for (size_t at = 0; at < report.size; at += BAND_PIECE) {
        size_t size = MIN(report.size - at, BAND_PIECE);
        if (push->wants_bands)
            buffer_addf(out, "%04zx\1", size + 5);
        buffer_add(out, report.data + at, size);
    }
    buffer_add_text(out, push->wants_bands ? "0000" : "");
}

void git_push_free(struct git_push *push) {
    FOR_EACH(update, push) {
        free(update->old);
        free(update->new);
        free(update->ref);
        free(update->refusal);
    }
    free(push->items);
    buffer_free(&push->answer);
    buffer_free(&push->report);
    *push = (struct git_push){0};
}

int git_read_head(struct reader in, char **ref) {
    static const char key[] = " symref=HEAD:";
    /* Before the first ref can come the service's name, a flush and the version. */
    for (int i = 0; i < 4; i++) {
        struct reader line;
        AUTO_FREE char *capabilities = NULL;
        TRY(read_packet(&in, &line));
        if (line.data)
            free(split_line(line, &capabilities));
        else if (i == 0)
            break;
        if (!capabilities)
            continue;
        char *found = strstr(capabilities, key), *rest = found ? found + strlen(key) : NULL;
        const char *name = strsep(&rest, " ");
        if (!name || !is_ref(name))
            break;
        *ref = xstrdup(name);
        return 0;
    }
    return -ENOENT;
}

/* Takes the next line if it has that key, and gives its value. */
static char *take_header(char **rest, const char *key) {
    return *rest && after_prefix(*rest, key) && strchr(*rest, '\n') ? strsep(rest, "\n") + strlen(key) : NULL;
}

static bool is_by(const char *person, const char *identity) {
    const char *time = after_prefix(person, identity);
    return time && *time == ' ' && !time[strspn(time, "0123456789 +-")];
}

const char *git_check_signable(const struct buffer *object, const char *identity) {
    static const char malformed[] = "it is no commit or tag";
    AUTO_FREE char *copy = xstrdup(buffer_text(object));
    char *rest = copy;
    const char *tree = take_header(&rest, "tree "), *id = tree ?: take_header(&rest, "object "), *person;
    if (strlen(buffer_text(object)) != object->size || !id || !is_object_id(id))
        return malformed;
    while (tree && (id = take_header(&rest, "parent ")))
        if (!is_object_id(id))
            return malformed;
    if (tree ? !take_header(&rest, "author ") : !take_header(&rest, "type ") || !take_header(&rest, "tag "))
        return malformed;
    if (!(person = take_header(&rest, tree ? "committer " : "tagger ")))
        return malformed;
    /* Any other header could be a second committer to some reader. */
    for (bool is_in_tag = false; *rest != '\n';) {
        if (tree && take_header(&rest, "mergetag "))
            is_in_tag = true;
        else if (!(is_in_tag && take_header(&rest, " ")) && !(tree && take_header(&rest, "encoding ")))
            return malformed;
    }
    return is_by(person, identity) ? NULL : tree ? "its committer is not you" : "its tagger is not you";
}
