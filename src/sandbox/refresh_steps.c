/* An agent's client is older than every edit of the user's, and by the rule for commands each of its writes
 * would then conflict. So what was running when a step began counts as having seen all that the sandbox
 * shows, as it has when it runs bare. Only a tool that has started since can be too old for an edit. */
#include "sandbox/sandbox.h"

#include <ctype.h>

#include "base/cursor.h"

/* The end of the clock tick in which it started, by the system's clock; or 0. */
static int64_t process_start(const struct sandbox *sandbox, const char *pid) {
    int64_t tick = (int64_t)proc_usage_start(sandbox->jail.proc, pid);
    return tick ? clock_boot_time() + (tick + 1) * (SECOND / sysconf(_SC_CLK_TCK)) : 0;
}

void refresh_begin_step(struct sandbox *sandbox) {
    sandbox->refresher.tool_started = 0;
    /* Start times are too coarse to tell who was there first. */
    strings_free(&sandbox->refresher.older);
    directory_list(sandbox->jail.proc, &sandbox->refresher.older);
}

void refresh_find_tools(struct sandbox *sandbox) {
    AUTO(strings_free) struct strings names = {0};
    struct refresher *refresher = &sandbox->refresher;
    refresher->tool_started = 0;
    if (refresher->older.count)
        directory_list(sandbox->jail.proc, &names);
    FOR_EACH(name, &names) {
        int64_t started = isdigit((unsigned char)**name) && !strings_contain(&refresher->older, *name)
                              ? process_start(sandbox, *name)
                              : 0;
        if (started)
            refresher->tool_started = MIN(refresher->tool_started ?: INT64_MAX, started);
    }
}

void refresh_count_as_seen(struct sandbox *sandbox, bool layers_have_changed) {
    const struct refresher *refresher = &sandbox->refresher;
    /* What the sandbox has changed in a copy is noted only by a whole refresh. */
    FOR_EACH(root, &sandbox->roots)
        if (root->mode != WORKSPACE_OVERLAY)
            return;
    if (layers_have_changed)
        refresh_note_layers(sandbox);
    int64_t seen = MIN(refresher->shown_at, refresher->tool_started ?: INT64_MAX);
    sandbox->baselines.rest = MAX(sandbox->baselines.rest, seen);
}
