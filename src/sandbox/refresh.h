/* Lets a long-lived sandbox see the host as it is now. An overlay, gVisor and a guest's kernel each remember
 * what they have looked up, and a copy knows nothing of the host at all. Call all of it outside the loop's
 * callbacks. */
#pragma once

#include "base/file_event.h"
#include "changes/baselines.h"
#include "plan/view.h"

struct sandbox;

/* What one jail keeps for this. A zeroed one is empty. */
struct refresher {
    /* The host's files on which the mounts depend. */
    struct {
        struct mount_source {
            char *path;
            uint64_t print;
            bool is_secret;
            bool shows_text; /* a part of its contents was copied into the jail */
        } * items;
        size_t count;
    } sources;
    /* For the commands that may still have processes: when the sandbox had last caught up before each. */
    struct {
        struct command_start {
            uint32_t id;
            int64_t time;
        } * items;
        size_t count;
    } starts;
    struct strings outputs;    /* in the scratch: what output_file_freeze() has made */
    struct strings guarded;    /* the directories in which sandbox/project_secrets.c keeps whiteouts */
    struct follower *follower; /* refresh_follow.c's; or NULL */
    int64_t synced_at;         /* as a change time: the end of the last sync, or 0 */
    bool hides_edit;           /* since then, the host has changed a path of which the sandbox has its own */
    bool is_busy;              /* at the last refresh, some process was running */
    /* For an agent. */
    struct strings older; /* the pids that were there when its step began */
    int64_t tool_started; /* when the oldest of the other processes did; or 0 */
    int64_t shown_at;     /* the sandbox shows the host's edits up to this change time */
};

/* It may be called whether or not a command is about to start. */
int sandbox_refresh(struct sandbox *sandbox, struct error *error);
/* Brings the baselines of the overlays up to date. A refresh includes this. */
void refresh_note_layers(struct sandbox *sandbox);
/* Sets `command_started`. False if the event can tell a commit nothing. */
bool refresh_judge_event(const struct sandbox *sandbox, struct file_event *event);
void refresher_free(struct refresher *refresher);
/* A root's upper layer or copy, and the layer with its placeholder files. */
int refresh_open_layer(const struct sandbox *sandbox, const struct root *root);
int refresh_open_middle(const struct sandbox *sandbox, const struct root *root);

/* refresh_follow.c */

/* In place of sandbox_step(). With `follows_host`, a turn may instead bring the host's edits to the processes
 * that run. That changes a copy and its snapshot, so it is not for a loop that waits for a scan of them. */
void sandbox_step_following(struct sandbox *sandbox);
/* For a FRAME_WATCH. */
int follower_take_request(struct sandbox *sandbox, uint32_t request, const char *path);
void follower_free(struct follower *follower);
/* Whether a path is one of `only`, or above or below one. */
bool refresh_is_named(const struct strings *only, const char *path);
/* A file with secrets that an overlay shows as the host has it, or NULL. */
const char *refresh_find_uncovered(const struct sandbox *sandbox);

/* refresh_steps.c: for the sandbox of `specjail agent`. */

/* Until the first step begins, no process is too old for an edit. */
void refresh_begin_step(struct sandbox *sandbox);
/* Sets `tool_started`. */
void refresh_find_tools(struct sandbox *sandbox);
/* The edits up to `shown_at` cease to be conflicts, except where the sandbox has its own version. */
void refresh_count_as_seen(struct sandbox *sandbox, bool layers_have_changed);

/* refresh_mounts.c: what only a new jail can catch up with. */

void refresh_note_sources(struct sandbox *sandbox, const struct view_inputs *inputs);
/* A path at which the mounts no longer fit the host, or NULL. One whose mask is missing comes first, and sets
 * `is_exposed`. */
const char *refresh_find_outdated(const struct sandbox *sandbox, bool *is_exposed);

/* In setup.c. Fails if a new jail could not be planned on the host as it is now. */
int setup_check_host(struct sandbox *sandbox, struct error *error);

/* refresh_copy.c */

/* Makes what the sandbox has left alone in a copied root equal to the host's, and notes the rest. The
 * file at `expendable` counts as left alone. Unless `only` is NULL, it passes over all other paths. */
int refresh_copy(struct sandbox *sandbox, struct root *root, const char *expendable,
                 const struct strings *only, struct baselines_update *update, struct error *error);

/* refresh_held.c */

/* An overlay cannot forget what a process has open. This makes it, or else adds an event. */
void refresh_held_files(struct sandbox *sandbox, int64_t last_refresh);
/* A mode of 0 if nothing is there. */
struct statx refresh_look_at(int top, const char *path);
/* Whether an overlay shows this file of a layer, or both are absent. */
bool refresh_is_same(const struct statx *shown, const struct statx *real);
