#include "base/path.h"
#include "changes/kept.h"
#include "cli/live.h"
#include "cli/log.h"
#include "cli/operands.h"
#include "cli/output.h"
#include "cli/summary.h"
#include "cli/viewer.h"
#include "sandbox/abandoned.h"

#define TIMEOUT (600 * SECOND)
#define MAX_NAMED 20

static int find_root(const struct manifest *manifest, const char *given, struct error *error) {
    AUTO(resolved_free) struct resolved place = {0};
    CHECK(path_resolve(given, &place), error, "--root '%s'", given);
    FOR_ROOTS(root, manifest)
        if (streq(manifest->items[root].name, place.path))
            return manifest->items[root].root;
    uint32_t part = manifest_find(manifest, place.path, NULL);
    FOR_ROOTS(root, manifest)
        if (manifest->items[root].flags & PARTIAL && root < part && part < manifest->items[root].end)
            return manifest->items[root].root;
    return refuse(error, "--root '%s': that is not one of the run's directories", given);
}

/* What is being shown. */
struct subject {
    struct changes changes;
    char *name; /* a run's ID, or a conversation's */
    bool *chosen;
    struct strings mixed, unstored, hidden;
};

static void subject_free(struct subject *subject) {
    changes_free(&subject->changes);
    free(subject->name);
    free(subject->chosen);
    strings_free(&subject->mixed);
    strings_free(&subject->unstored);
    strings_free(&subject->hidden);
}

static int choose_paths(struct subject *subject, const struct arguments *arguments, struct patch_scope *scope,
                        struct error *error) {
    const struct manifest *manifest = &subject->changes.manifest;
    char **given = arguments->operands.items + !arguments->conversation;
    AUTO(strings_free) struct strings paths = {0};
    AUTO_FREE char *words =
        xasprintf("%s%s", arguments->conversation ? "--conversation " : "", subject->name);
    scope->chosen = subject->chosen = xcalloc(manifest->count + 1, sizeof *subject->chosen);
    for (size_t i = 0; given[i]; i++) {
        TRY(operand_find_change(manifest, words, given[i], &paths, error));
        uint32_t index = manifest_find(manifest, paths.items[i], NULL);
        if (i && manifest->items[index].root != scope->root)
            return refuse(error, "'%s' and '%s' are in two of the run's directories, and a patch covers one",
                          given[0], given[i]);
        scope->root = manifest->items[index].root;
        patch_choose(manifest, index, subject->chosen);
    }
    return 0;
}

/* A run that has landed in part shows what it still keeps. */
static int open_stored(struct invocation *invocation, const char *id, struct subject *subject,
                       struct error *error) {
    AUTO(log_view_free) struct log_view view = {0};
    AUTO_FREE char *kept = path_join(STATE_RUNS, id ?: "");
    if (id && id_is_valid(id) && is_directory(invocation->state.fd, kept))
        return kept_open(&invocation->state, id, false, &subject->changes, error);
    int result = log_open(invocation, id, &view, error);
    if (result == -ENOENT && id)
        return refuse(
            error,
            "no kept run has the ID '%s', nor has the history; 'specjail list' and 'specjail log' show them",
            id);
    if (result < 0 && id && !view.timeline.workspace)
        error_prefix(error, "no kept run has the ID '%s'", id);
    TRY(result);
    subject->name = xstrdup(id ? view.first->id : view.first->conversation);
    return log_view_changes(&view, !id, &subject->changes, &subject->mixed, error);
}

static bool is_in_scope(const struct subject *subject, const struct patch_scope *scope, const char *shown) {
    const struct manifest *manifest = &subject->changes.manifest;
    AUTO_FREE char *path = *shown == '/' ? xstrdup(shown) : path_join(manifest->items[0].name, shown);
    uint32_t index = manifest_find(manifest, path, NULL);
    return index != NO_ENTRY && manifest->items[index].root == scope->root &&
           (!scope->chosen || scope->chosen[index]);
}

static void keep_in_scope(const struct subject *subject, const struct patch_scope *scope,
                          struct strings *paths) {
    AUTO(strings_free) struct strings all = *paths;
    *paths = (struct strings){0};
    FOR_EACH(path, &all)
        if (is_in_scope(subject, scope, *path))
            strings_add(paths, *path);
}

/* One file without contents would make git refuse the whole patch. */
static void drop_unstored(struct subject *subject, const struct patch_scope *scope) {
    if (subject->changes.stored)
        log_drop_unstored(&subject->changes, &subject->unstored);
    keep_in_scope(subject, scope, &subject->unstored);
}

/* The files that the patch has only as comments. A rename shows no contents, if both of its names are in. */
static void find_hidden(struct subject *subject, const struct patch_scope *scope) {
    const struct manifest *manifest = &subject->changes.manifest;
    FOR_EACH(entry, manifest) {
        bool is_renamed = entry->peer != NO_ENTRY && scope->choice == PATCH_ALL &&
                          (!scope->chosen || scope->chosen[entry->peer]);
        if ((entry->flags & (INEXACT | LANDED)) != INEXACT || is_renamed)
            continue;
        AUTO_FREE char *path = manifest_full_path(manifest, entry - manifest->items);
        if (scope->chosen || !strstr(path, "/.git/"))
            strings_take(&subject->hidden, manifest_shown_path(manifest, entry - manifest->items));
    }
    keep_in_scope(subject, scope, &subject->hidden);
}

static int show_json(const struct arguments *arguments, struct subject *subject,
                     const struct patch_scope *scope, struct error *error) {
    struct changes *changes = &subject->changes;
    AUTO(buffer_free) struct buffer patch = {0};
    AUTO_JSON json_t *object = json_pack(
        "{si so so so so}", "version", LOG_VIEW_VERSION, arguments->conversation ? "conversation" : "id",
        json_text(subject->name), "workspace", json_text(changes->manifest.items[0].name), "changes",
        log_list_changes(changes, true), "mixed", json_texts(&subject->mixed));
    if (arguments->stat)
        return print_json(object, error);
    drop_unstored(subject, scope);
    int lacks = patch_write(changes, scope, TIMEOUT, receive_into_buffer, &patch, error);
    TRY(lacks);
    find_hidden(subject, scope);
    int result = json_set_bytes(object, "patch", buffer_text(&patch), patch.size)
                     ?: json_set(object, "hidden", json_texts(&subject->hidden))
 ?: json_set(object, "truncated", json_boolean(lacks || subject->unstored.count || subject->hidden.count));
    return print_json(result < 0 ? NULL : object, error);
}

static int show_patch(const struct arguments *arguments, struct subject *subject,
                      const struct patch_scope *scope, struct error *error) {
    const struct manifest *manifest = &subject->changes.manifest;
    drop_unstored(subject, scope);
    TRY(view_patch(STDOUT_FILENO, &subject->changes, scope, error));
    find_hidden(subject, scope);
    FOR_EACH(path, &subject->hidden)
        say("git apply leaves out %s: secrets are hidden in that change", *path);
    if (subject->unstored.count)
        say("the patch leaves out %zu file%s whose contents the history does not keep, such as %s",
            subject->unstored.count, plural(subject->unstored.count), subject->unstored.items[0]);
    FOR_ROOTS(root, manifest)
        if (root && !arguments->root && !scope->chosen && manifest->items[root].end > root + 1)
            say("the %s also changed %s; --root shows that patch",
                arguments->conversation ? "conversation" : "run", manifest->items[root].name);
    return 0;
}

static int show(struct invocation *invocation, struct subject *subject, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    struct manifest *manifest = &subject->changes.manifest;
    struct patch_scope scope = {.choice = arguments->policy.patch, .home = invocation->places.home};
    int root = arguments->root ? find_root(manifest, arguments->root, error) : 0;
    TRY(root);
    scope.root = root;
    if (arguments->operands.count > !arguments->conversation)
        TRY(choose_paths(subject, arguments, &scope, error));
    if (scope.chosen && (arguments->stat || arguments->json))
        log_drop_others(manifest, scope.chosen);
    if (scope.chosen || !(arguments->stat || arguments->json))
        keep_in_scope(subject, &scope, &subject->mixed);
    if (arguments->json)
        return show_json(arguments, subject, &scope, error);
    if (arguments->stat)
        CHECK(summary_write(STDOUT_FILENO, &subject->changes, &invocation->places, SUMMARY_LONG), error,
              "cannot write the summary");
    else
        TRY(show_patch(arguments, subject, &scope, error));
    for (size_t i = 0; i < MIN(subject->mixed.count, MAX_NAMED); i++)
        say("%s was also changed by something else meanwhile, and that edit cannot be taken out of what is "
            "shown",
            subject->mixed.items[i]);
    if (subject->mixed.count > MAX_NAMED)
        say("... and %zu more, which --json lists as \"mixed\"", subject->mixed.count - MAX_NAMED);
    return 0;
}

int diff_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(subject_free) struct subject subject = {0};
    struct changes *changes = &subject.changes;
    struct error ignored;
    if (!arguments->conversation && !arguments->operands.count)
        return refuse(error,
                      "diff needs the ID of a run or an open sandbox, or --conversation; 'specjail list' "
                      "and 'specjail log' show them");
    if (arguments->root && arguments->operands.count > !arguments->conversation)
        return refuse(error, "--root cannot be given with a path");
    if (arguments->stat && flag_is_given(arguments, "patch"))
        return refuse(error, "--stat shows no patch, so it cannot be given with --patch");
    if (arguments->conversation)
        return open_stored(invocation, NULL, &subject, error) ?: show(invocation, &subject, error);
    AUTO(live_close) struct live live = {0};
    const char *id = arguments->operands.items[0];
    AUTO(strings_free) struct strings notes = {0};
    if (!abandoned_settle(&invocation->state, id, ABANDONED_KEEP, &notes))
        say_all(&notes);
    int result = live_connect(&live, id, error);
    result = result == -ENOENT ? open_stored(invocation, id, &subject, error)
                               : result ?: live_changes(&live, changes, error);
    if (result < 0)
        return live_status(&live, result, error);
    subject.name = subject.name ?: xstrdup(id);
    /* Only for its ignore rules and index. */
    if (changes->is_kept && !changes->stored &&
        root_fds_open_host(&changes->host, &changes->manifest, &ignored) < 0)
        root_fds_close(&changes->host);
    return show(invocation, &subject, error);
}
