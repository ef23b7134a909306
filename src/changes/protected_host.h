/* Git's configuration may lie outside a transaction's roots, where the inspector can read nothing. It asks
 * the supervisor, which answers with only what decides which hooks run. So not even an include.path that
 * names a private key, or an inspector that has been taken over, gets a file's contents or a token in
 * ~/.gitconfig.
 */
#pragma once

#include "base/helper.h"
#include "changes/manifest.h"

enum host_question {
    ASK_NOTHING_MORE, /* the result follows */
    ASK_CONFIG,       /* a file's includes and core.hooksPath, as configuration */
    ASK_POINTER,      /* a `gitdir: ` file or a commondir */
    ASK_LINKS,        /* the names of the symbolic links in a directory, each followed by a NUL */
};

struct host_query {
    uint32_t kind;
    char path[PATH_MAX];
};

struct host_reply {
    int32_t result;
    uint32_t size;
};

/* In the inspector. `path` is canonical. */
int host_ask(int socket, enum host_question question, const char *path, struct buffer *answer);

/* In the supervisor: answers until the helper ends. `result` gets what follows ASK_NOTHING_MORE. */
int host_answer_all(struct helper *helper, const struct manifest *plan, struct buffer *result,
                    struct error *error);
