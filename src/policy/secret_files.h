/* The files in which a project keeps tokens among its settings, where the secret values lie in one, and the
 * placeholders that stand for those. */
#pragma once

#include "base/buffer.h"

#define SECRET_FILE_MAX MIB
#define SECRETS_PER_FILE 1000

enum secret_file {
    SECRET_FILE_NONE,
    SECRET_FILE_TEMPLATE, /* such as .env.example, in which only known token formats count */
    SECRET_FILE_ENV,
    SECRET_FILE_NPMRC,
    SECRET_FILE_PYPIRC,
    SECRET_FILE_NETRC,
    SECRET_FILE_GIT,      /* not known by its name */
    SECRET_FILE_SETTINGS, /* an agent's client's, in JSON or TOML */
    SECRET_FILE_COMMAND,  /* no file, but a command's words with COMMAND_SEPARATOR before and after each */
};

/* A carriage return ends a URL and a value, and a command hardly has one of its own. */
#define COMMAND_SEPARATOR "\r"

/* Takes a name or a path. Most of `client_secret_files` are known only with their directory. */
enum secret_file secret_file_named(const char *path);
/* DIRECTORY/NAME, where the agents' clients keep a project's settings. Ends in NULL. */
extern const char *const client_secret_files[];
/* The names that are looked up in a directory which is not listed whole. Ends in NULL. */
extern const char *const usual_secret_files[];

/* UTF-16 or UTF-32, with or without a byte-order mark. Nothing would be found in it. */
static inline bool is_wide_text(const struct buffer *text) {
    return after_prefix(buffer_text(text), "\xff\xfe") || after_prefix(buffer_text(text), "\xfe\xff") ||
           (text->size > 1 && memchr(text->data, '\0', 2));
}

struct secret_span {
    size_t start, size;
    uint64_t key;   /* a hash of the setting's name and of how often that came before, never of a secret */
    uint64_t scope; /* a hash of the host that it is sent to, or 0 if the file does not say */
    /* Only in SECRET_FILE_SETTINGS: where the text has that name and that host. */
    struct text_part {
        size_t start, size;
    } name, host;
};

struct secret_spans {
    struct secret_span *items;
    size_t count;
};

/* The `scope` in SECRET_FILE_SETTINGS, for the HOST[:PORT] of a URL. */
uint64_t secret_host_scope(const char *host, size_t size);

/* The rest is only for a confined helper. */

/* In order, and none overlaps another. A placeholder is no secret. -EFBIG beyond the limits above. */
int secret_spans_find(enum secret_file kind, const struct buffer *text, struct secret_spans *spans);
/* The same with another limit on the text's size. */
int secret_spans_find_within(enum secret_file kind, const struct buffer *text, size_t limit,
                             struct secret_spans *spans);

/* A new string with the value's well-known prefix, length and alphabet, and a marker after the prefix. The
 * rest follows from `seed` alone, so no guess at the value can be checked against it. */
char *placeholder_make(const char *value, uint64_t seed);
/* Counts what looks like one. */
size_t placeholder_count(const struct buffer *text);
/* A shorter value gets a placeholder of this length. */
#define PLACEHOLDER_MIN 12
