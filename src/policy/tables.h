/* The host paths that a sandbox sees or must not see. Patterns are for view_expand(), which also
 * follows the XDG variables. Each list ends in NULL. A command inherits the variables of what is shown. */
#pragma once

/* Shown read-only. */
extern const char *const system_paths[];
/* Where distributions keep their root certificates as one file. */
extern const char *const certificate_bundles[];
/* Toolchains and their caches: shown copy-on-write, and thrown away. */
extern const char *const toolchain_paths[];
/* Variables that name a place where tools write. */
extern const char *const writable_variables[];
/* A directory on PATH brings its parent along if that holds one of these. */
extern const char *const environment_markers[];
/* Masked by an empty dummy. */
extern const char *const credential_paths[];
/* Private data within the toolchains, mostly other projects'. Masked too, but a directory stays writable. A
 * last name that ends in "*" is a prefix. */
extern const char *const private_paths[];
/* specjail's own directories, beside the scratch bases: masked, and no option lifts that. */
extern const char *const own_paths[];
/* Shown as a copy without secrets. Each list has its redactor in plan/config_files.c. A directory stands for
 * the files in it, and one "*" among the directories for each name there. */
extern const char *const gitconfig_paths[],
    *const token_config_paths[], *const properties_paths[], *const xml_config_paths[],
                                                                *const script_config_paths[],
                                                                    *const plain_config_paths[];
/* Shown as "{}", since an empty file stops their tools even where no login is needed. */
extern const char *const json_login_paths[];

/* What a setting or a variable names, and so how that is shown. */
enum named_kind {
    NAMED_NOTHING,
    NAMED_FILE,      /* a copy, without private keys and known tokens */
    NAMED_INCLUDE,   /* more of git's configuration */
    NAMED_PROGRAM,   /* read-only; it is the first word of a command */
    NAMED_DIRECTORY, /* read-only */
    NAMED_HOOKS,     /* the same, with the programs that its links lead to */
    NAMED_TEMPLATE,  /* a directory that has hooks in "hooks" */
    NAMED_CACHE,     /* as a toolchain */
};

struct path_setting {
    const char *key;
    enum named_kind kind;
    const char *below;   /* the part of it that is meant; or NULL */
    const char *section; /* the heading that it must stand under; or NULL */
};

/* The keys of those files, other than git's, and the variables that name more to show. */
extern const struct path_setting path_settings[], path_variables[];
