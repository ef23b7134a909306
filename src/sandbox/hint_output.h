/* The helper that reads a failed command's error output. It knows nothing of the jail: it names what might be
 * the cause, from the last line up, and the supervisor takes the first that the jail explains. */
#pragma once

#include <limits.h>

#include "base/helper.h"
#include "base/path.h"
#include "base/text.h"

#define HINT_MAX_LOOKUPS 20000 /* of one name each */
#define HINT_VARIABLE_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* What the words around a path say about it. */
enum {
    CLUE_MISSING = 1,
    CLUE_READ_ONLY = 2,
    CLUE_BUSY = 4,
    CLUE_DENIED = 8,
    CLUE_WRITES = 16,     /* the command meant to write it */
    CLUE_ALTERS = 32,     /* it meant to write or remove it, or at least not to execute it */
    CLUE_MAY_CREATE = 64, /* the same, on weaker evidence, which counts only if it is absent */
    CLUE_MOVES = 128,     /* a rename failed with EXDEV */
    CLUE_IS_PREFIX = 256, /* as in "/bin/bash: ...", where a program may only be giving its name */
};

enum cause_kind {
    CAUSE_PATH,
    CAUSE_FOREIGN_PATH, /* one that may have another owner */
    CAUSE_VARIABLE,
    CAUSE_TERMINAL,
    CAUSE_UNLISTED_CALL,
    CAUSE_FOREIGN_FILE,
    CAUSE_SIGNING,
    CAUSE_SUDO,
    CAUSE_OTHER_MOUNT,
    CAUSE_DOCKER,
    CAUSE_LOGIN, /* `clues` is its enum login_kind. With a text, one for publishing will not do. */
    CAUSE_HOST_PORT,
    CAUSE_SSH,
    CAUSE_GIT_URL,  /* of a repository that wants a login; CLUE_WRITES for a push */
    CAUSE_GIT_HOST, /* likewise, where only its host is known; "" for any over SSH */
    CAUSE_PLAIN_HTTP,
    CAUSE_COUNT
};

/* The answer is a series of these. */
struct cause {
    uint16_t kind, clues;
    char text[2 * PATH_MAX]; /* an absolute path with its links unresolved, a name, or a port */
};

helper_function hint_output_main;
/* For its parts. `out` is its socket. */
void hint_suggest(int out, enum cause_kind kind, unsigned clues, const char *text, size_t size);
void hint_find_git_login(int out, const char *output, const struct strings *argv);

#define HINT_LOOPBACKS "localhost", "127.0.0.1", "0.0.0.0", "::1"

/* Whether a command that failed without a word is worth starting the helper for. */
static inline bool hint_command_may_tell(const struct strings *argv) {
    static const char *const signs[] = {"$", "http://", HINT_LOOPBACKS};
    FOR_EACH(word, argv)
        FOR_TABLE(sign, signs)
            if (text_has_any(*word, *sign))
                return true;
    return false;
}

/* As path_resolve(), but a hostile name sets nothing off on the host. Each step takes one from `budget`. */
int hint_resolve(const char *real_home, const char *path, unsigned *budget, struct resolved *place);
