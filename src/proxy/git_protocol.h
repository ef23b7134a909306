/* Reads the little of git's protocol and objects that the proxy judges. All of it is hostile. Each reader
 * that takes the start of a stream gives -EAGAIN until it has enough. See gitprotocol-pack(5). */
#pragma once

#include "base/buffer.h"
#include "base/reader.h"

#define GIT_MAX_REFS 1000 /* in one push */
#define GIT_MAX_REF 1024
#define GIT_MAX_COMMANDS MIB
#define GIT_MAX_SIGNED MIB

enum ref_status {
    REF_UNKNOWN, /* the server has not said */
    REF_ACCEPTED,
    REF_REJECTED
};

struct git_update {
    char *old, *new, *ref;
    enum ref_status status;
    uint64_t id;   /* of its latest note, or 0 */
    char *refusal; /* why it does not pass, or NULL */
};

struct git_push {
    struct git_update *items;
    size_t count;
    size_t size; /* of the commands, with their flush */
    bool wants_report, wants_bands;
    const char *problem; /* why none of it can pass, or NULL */
    /* What is left over of the server's answer, and of the report within that. */
    struct buffer answer, report;
    bool is_unreadable;
};

/* Starts afresh each time. -EBADMSG sets `problem`. A push that is well formed may have one too. */
int git_push_read(struct git_push *push, struct reader in);
/* Sets the `status` of each update that this much of the server's answer settles. */
void git_push_hear(struct git_push *push, struct reader piece);
/* Appends the answer of a server that has refused it all. */
void git_push_add_refusal(const struct git_push *push, struct buffer *out);
void git_push_free(struct git_push *push);

static inline bool git_update_deletes(const struct git_update *update) {
    return !update->new[strspn(update->new, "0")];
}

/* Takes the ref that HEAD names from the start of an upload-pack's advertisement in version 0 or 1, as a new
 * string. -ENOENT if it names none. */
int git_read_head(struct reader in, char **ref);

/* Why this is no commit or tag by that "Name <address>", or NULL. */
const char *git_check_signable(const struct buffer *object, const char *identity);
