/* Only for a confined helper: an agent's client's settings. JSON and TOML are taken as a row of names and
 * strings, so no syntax error leaves a value in view. */
#pragma once

#include "policy/secret_files.h"

struct setting_string {
    const char *name, *value; /* as they are spelled, with their escapes */
    struct text_part name_at, value_at;
    uint64_t scopes[2]; /* stand for its object, and for the one around that; 0 in a comment */
};

/* A string that follows an option, as in ["--api-key", "…"], comes a second time under that name. */
void settings_read_strings(const char *text, void (*take)(void *context, const struct setting_string *string),
                           void *context);
/* For secret_spans_find(). Each name and string is judged as a line of a .env would be. */
int settings_find_secrets(const char *text, struct secret_spans *spans);
/* Takes a scheme such as "Bearer " off a span of `text`. False if the rest only sounds like a secret. */
bool settings_trim_secret(const char *name, const char *text, struct secret_span *span);
