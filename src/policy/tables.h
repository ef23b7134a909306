/* The host paths that a sandbox sees or must not see. Patterns are for view_expand(), which also
 * follows the XDG variables. Each list ends in NULL. */
#pragma once

/* Shown read-only. */
extern const char *const system_paths[];
/* Toolchains and their caches: shown copy-on-write, and thrown away. */
extern const char *const toolchain_paths[];
/* Variables that name a place where tools write. */
extern const char *const writable_variables[];
/* A directory on PATH brings its parent along if that holds one of these. */
extern const char *const environment_markers[];
/* Masked by an empty dummy. */
extern const char *const credential_paths[];
/* specjail's own directories, beside the scratch bases: masked, and no option lifts that. */
extern const char *const own_paths[];
/* Shown as a copy: through redact_gitconfig(), through redact_tokens(), or whole. */
extern const char *const gitconfig_paths[], *const token_config_paths[], *const plain_config_paths[];
