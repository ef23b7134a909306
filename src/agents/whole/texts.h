/* A client's files of settings, as texts. An earlier agent may have written a part of one, so they are parsed
 * only in the roles "agent-show" and "agent-sort". */
#pragma once

#include "base/codec.h"
#include "base/helper.h"
#include "policy/agent.h"
#include "policy/secret_files.h"

#define SETTINGS_MAX_TEXT (64 * MIB)
/* With a number, the name of a secret that has none of its own. */
#define SETTINGS_VARIABLE "SPECJAIL_SETTING_"
/* Claude Code remembers this much of each key that the user has approved. */
#define KEY_TAIL 20

struct settings_secret {
    char *name; /* a variable's: the setting's own where that is one, and no other value has it */
    char *value, *placeholder;
    char *server; /* the host of the URL that it stands beside, or "" */
};

struct settings_text {
    char *path; /* the host's */
    struct agent_clauses clauses;
    struct buffer real, shown;
    char *trouble; /* why nothing of it is shown, or "" */
    bool is_below; /* it lies in a directory of settings, such as a plugin's */
};

struct settings_texts {
    struct settings_text *items;
    size_t count;
    char *workspace, *home;
    /* The caller adds the logins that it has in variables, and the helper those that the files have. */
    struct {
        struct settings_secret *items;
        size_t count;
    } secrets;
    struct strings programs; /* the absolute paths in the commands of hooks and MCP servers */
};

/* What becomes of a text that the client has changed. */
struct settings_change {
    struct buffer written, host; /* the client's version, and the host's as it is now */
    struct buffer saved, held;   /* the host's with the keys that are saved; that with the held ones too */
    bool is_by_key;              /* else `held` is the client's whole version */
};

void settings_texts_code(struct codec *codec, struct settings_texts *texts);
void settings_change_code(struct codec *codec, struct settings_change *change);
void settings_texts_free(struct settings_texts *texts);
void settings_change_free(struct settings_change *change);

/* The first takes and gives the texts. The second takes those with only one file, and a change, and gives the
 * change. */
helper_function settings_show_main, settings_sort_main;

/* The role "agent-search" is handed directories or files, and takes their paths. It gives the paths below
 * them that are to be masked, and then those that have a secret. */
helper_function settings_search_main;

/* In those helpers. */

/* Makes `shown` from `real`, without the hidden keys. */
void texts_show(const struct settings_texts *texts, struct settings_text *file);
/* For the one file of `texts`: fills in `saved` and `held`. */
int texts_sort_keys(const struct settings_texts *texts, struct settings_change *change, struct error *error);
/* For TOML: whether only keys that `saves` lists have changed, to plain values. */
bool texts_differ_in_notes(const struct strings *saves, const struct buffer *shown,
                           const struct buffer *written);
bool texts_have_same_notes(const struct strings *saves, const struct buffer *a, const struct buffer *b);
/* A plugin has code and data too, so there only some names are taken for settings. */
enum secret_file texts_kind(const char *path, bool is_below);
/* Puts placeholders into `shown`. */
void texts_find_secrets(struct settings_texts *texts, struct settings_text *file);
/* Exchanges each long secret for its placeholder, wherever else it stands. */
void texts_hide(const struct settings_texts *texts, struct buffer *text);
/* The other way round, for those that the file had when it was `shown`. So none moves to another file. */
void texts_restore(const struct settings_texts *texts, const struct buffer *shown, struct buffer *text);
