/* All that specjail itself prints. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "changes/unit.h"

/* Appends the text and a newline. Whatever could steer a terminal is escaped. */
void add_safe_line(struct buffer *out, const char *format, ...) PRINTF(2, 3);
/* The same on stderr, after "specjail: ". */
void say(const char *format, ...) PRINTF(1, 2);
void say_line(const char *line);
void say_all(const struct strings *lines);

/* If the command has left a line on stderr unfinished, our next words there start a new one. */
void output_set_mid_line(bool is_mid_line);

/* Writes it all, also to a descriptor that someone has made non-blocking. */
int write_text(int fd, const char *data, size_t size);
/* To stdout. A NULL value counts as a failed allocation. */
int print(const struct buffer *text, struct error *error);
int print_line(const char *text, struct error *error);
int print_json(const json_t *value, struct error *error);
int print_json_indented(const json_t *value, struct error *error);

/* Escape sequences, or empty strings where colour is not wanted. */
struct palette {
    const char *red, *green, *yellow, *cyan, *bold, *dim, *plain;
};
const struct palette *palette_for(int fd);

static inline const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}

/* A line on stderr that shows how far a long commit has come, if that is a terminal. */
struct meter {
    int64_t due;
    bool shown;
};
struct progress meter_start(struct meter *meter);
void meter_clear(struct meter *meter);
