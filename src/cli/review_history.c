/* `review --conversation`: shows a conversation step by step, and rewinds to one. */
#include <time.h>

#include "base/text.h"
#include "cli/log.h"
#include "cli/output.h"
#include "cli/prompt.h"
#include "cli/review.h"
#include "cli/rewind.h"
#include "cli/summary.h"
#include "cli/viewer.h"
#include "ops/log_secrets.h"
#include "sandbox/result.h"

#define MAX_IDLE_SHOWN 5
#define MAX_IDLE_COMMAND 100

struct browser {
    struct invocation *invocation;
    struct log_view view;
    struct {
        size_t *items; /* the indexes of the steps that are not idle */
        size_t count;
    } stops;
};

static void browser_free(struct browser *browser) {
    free(browser->stops.items);
    log_view_free(&browser->view);
}

static void show_idle(const struct timeline_steps *steps, size_t first, size_t end) {
    const struct palette *palette = palette_for(STDERR_FILENO);
    AUTO(buffer_free) struct buffer out = {0};
    if (first == end)
        return;
    buffer_addf(&out, "\n%s%zu call%s changed nothing:\n", palette->dim, end - first, plural(end - first));
    for (size_t i = first; i < MIN(end, first + MAX_IDLE_SHOWN); i++) {
        AUTO(buffer_free) struct buffer command = {0};
        log_add_command(&command, &steps->items[i]);
        add_safe_line(&out, "    %.*s%s", MAX_IDLE_COMMAND, buffer_text(&command),
                      command.size > MAX_IDLE_COMMAND ? "..." : "");
    }
    if (end - first > MAX_IDLE_SHOWN)
        buffer_addf(&out, "    ... and %zu more\n", end - first - MAX_IDLE_SHOWN);
    buffer_add_text(&out, palette->plain);
    write_text(STDERR_FILENO, out.data, out.size);
}

static void show_head(const struct timeline_step *step, size_t number, size_t total) {
    const struct palette *palette = palette_for(STDERR_FILENO);
    AUTO(buffer_free) struct buffer out = {0};
    AUTO(strings_free) struct strings lines = {0};
    const json_t *item;
    char time[32] = "";
    struct tm parts;
    size_t i;
    if (localtime_r(&(time_t){step->first->time / SECOND}, &parts))
        strftime(time, sizeof time, "%F %T", &parts);
    buffer_addf(&out, "\n%s", palette->bold);
    add_safe_line(&out, "step %zu of %zu  %s  %s  %s  %s%s", number, total, time, step->first->id,
                  timeline_step_tool(step), timeline_step_status(step).text,
                  step->is_undone_in_part ? ", partly undone"
                  : step->is_undone       ? ", undone"
                                          : "");
    buffer_add_text(&out, palette->plain);
    log_command_lines(step, &lines);
    FOR_EACH(line, &lines) {
        buffer_add_text(&out, "  | ");
        text_add_escaped(&out, *line, strlen(*line), "\t");
        buffer_add_text(&out, "\n");
    }
    buffer_add_text(&out, palette->yellow);
    if (step->follows_damage)
        add_safe_line(&out, "    a record of the history before this step is damaged");
    json_array_foreach(timeline_step_events(step), i, item)
        add_safe_line(&out, "    %s: %s", timeline_event_label(step, item), json_get_text(item, "detail"));
    buffer_add_text(&out, palette->plain);
    json_array_foreach(timeline_step_connections(step), i, item)
        add_safe_line(&out, "    connected: %s", json_get_text(item, "destination"));
    write_text(STDERR_FILENO, out.data, out.size);
}

/* Ignored files and git's own are only in the summary, so that they do not bury the rest. */
static int show_changes(const struct browser *browser, const struct timeline_step *step,
                        struct error *error) {
    const struct places *places = &browser->invocation->places;
    AUTO(changes_free) struct changes changes = {0};
    AUTO(timeline_gaps_free) struct timeline_gaps gaps = {0};
    const struct timeline *timeline = &browser->view.timeline;
    AUTO_FREE bool *entries = timeline_step_choose(timeline, step);
    TRY(timeline_compose(timeline, entries, &changes, &gaps, error)
            ?: log_hide_secrets(timeline, entries, &changes, false, error));
    FOR_EACH(gap, &gaps)
        say("%s was also changed by something else during this step", gap->path);
    CHECK(summary_write(STDERR_FILENO, &changes, places, SUMMARY_SHORT), error, "cannot write the summary");
    // NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): a manifest has at least its workspace
    AUTO_FREE bool *chosen = xcalloc(changes.manifest.count, sizeof *chosen);
    FOR_ROOTS(root, &changes.manifest) {
        const struct entry *entry = &changes.manifest.items[root];
        const struct patch_scope scope = {entry->root, chosen, .choice = PATCH_SOURCE, .home = places->home};
        if (entry->end == root + 1 ||
            (root && (ends_with(entry->name, ".git") || strstr(entry->name, ".git/"))))
            continue;
        patch_choose(&changes.manifest, root, chosen);
        if (root)
            say("in %s:", entry->name);
        TRY(view_patch(STDERR_FILENO, &changes, &scope, error));
    }
    return 0;
}

static void show_stop(const struct browser *browser, size_t stop) {
    size_t index = browser->stops.items[stop];
    const struct timeline_step *step = &browser->view.steps.items[index];
    struct error error;
    show_idle(&browser->view.steps, stop ? browser->stops.items[stop - 1] + 1 : 0, index);
    show_head(step, stop + 1, browser->stops.count);
    if (step->changes && show_changes(browser, step, &error) < 0)
        say("%s", error.text);
    if (stop + 1 == browser->stops.count)
        show_idle(&browser->view.steps, index + 1, browser->view.steps.count);
}

/* How many entries have files, which are all that a rewind can take back. */
static int count_changing(const struct browser *browser, struct error *error) {
    AUTO(timeline_free) struct timeline now = {0};
    int count = 0;
    TRY(timeline_read(browser->view.timeline.state, browser->view.timeline.workspace, &now, error));
    FOR_EACH(entry, &now)
        count += entry->changes > 0;
    return count;
}

/* Says what it would do, and asks. The agent may be working on, so it asks again if more has landed. Returns
 * as rewind_to() does, and sets `*answer` to the last key. */
static int offer_rewind(const struct browser *browser, const char *id, char *answer, struct error *error) {
    struct invocation *invocation = browser->invocation;
    for (int seen = -1, count;; seen = count) {
        TRY(count = count_changing(browser, error));
        invocation->arguments.dry_run = count != seen;
        if (seen >= 0 && count != seen)
            say("the history has changed meanwhile");
        int status = rewind_to(invocation, browser->view.timeline.workspace, id, error);
        if (status || count == seen)
            return status;
        if ((*answer = prompt_key("specjail: rewind? [y]es or [n]o ", "yn")) != 'y')
            return 0;
    }
}

/* An undo or redo has no ID of its own to go back to. */
static char ask_at(const struct browser *browser, size_t stop) {
    const struct timeline_step *step = &browser->view.steps.items[browser->stops.items[stop]];
    bool has_next = stop + 1 < browser->stops.count;
    bool can_rewind =
        !step->is_pruned && step->first->kind != TIMELINE_UNDO && step->first->kind != TIMELINE_REDO;
    AUTO_FREE char *question =
        xasprintf("specjail: %zu/%zu: %s%s%s[q]uit? ", stop + 1, browser->stops.count,
                  has_next ? "[n]ext, [l]ast, " : "", stop ? "[p]revious, [f]irst, " : "",
                  can_rewind ? "[r]ewind to before it, " : "");
    return prompt_key(
        question,
        short_format("%s%s%sq", has_next ? "nl" : "", stop ? "pf" : "", can_rewind ? "r" : "").text);
}

static int browse(const struct browser *browser) {
    int status = 0;
    size_t stop = 0;
    show_stop(browser, stop);
    for (char key; (key = ask_at(browser, stop)) && key != 'q';) {
        if (key != 'r') {
            stop = key == 'n' ? stop + 1 : key == 'p' ? stop - 1 : key == 'f' ? 0 : browser->stops.count - 1;
            show_stop(browser, stop);
            continue;
        }
        struct error error;
        status = offer_rewind(browser, browser->view.steps.items[browser->stops.items[stop]].first->id, &key,
                              &error);
        if (status < 0) {
            say("%s", error.text);
            status = STATUS_FAILED;
        }
        if (!key || (key == 'y' && !status))
            break;
    }
    return status;
}

int review_history(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(browser_free) struct browser browser = {invocation};
    if (arguments->operands.count)
        return refuse(error, "review takes either a run's ID or --conversation");
    if (!prompt_is_possible())
        return refuse(
            error, "review --conversation needs a terminal; without one, use 'specjail log --conversation', "
                   "'specjail diff' and 'specjail undo --to'");
    TRY(log_open(invocation, NULL, &browser.view, error));
    for (size_t i = 0; i < browser.view.steps.count; i++)
        if (!timeline_step_is_idle(&browser.view.steps.items[i]))
            *LIST_ADD(&browser.stops) = i;
    prompt_prepare();
    say("conversation %s in %s", browser.view.steps.items[0].first->conversation,
        browser.view.timeline.workspace);
    if (browser.stops.count)
        return browse(&browser);
    show_idle(&browser.view.steps, 0, browser.view.steps.count);
    return 0;
}
