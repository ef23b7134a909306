/* `prune` drops history and undo records, to free space or to forget a secret. */
#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "changes/retention.h"
#include "changes/tool_edits.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "policy/layout.h"

/* Both as it is spelt and as its links lead, since the file may be a link, or have gone. */
static int add_path(const char *given, struct strings *paths, struct error *error) {
    link_reader *const readers[] = {read_no_link, read_host_link};
    FOR_TABLE(reader, readers) {
        AUTO(resolved_free) struct resolved place = {0};
        CHECK(*given ? path_resolve_in(given, *reader, NULL, &place) : -ENOENT, error, "cannot resolve '%s'",
              given);
        strings_add(paths, place.path);
    }
    return 0;
}

static int find_conversation(const struct state *state, const char *workspace, const char *given,
                             char **whole, struct error *error) {
    AUTO(timeline_free) struct timeline timeline = {0};
    TRY(timeline_read(state, workspace, &timeline, error));
    AUTO_FREE bool *chosen = xcalloc(timeline.count + 1, sizeof *chosen);
    int first = timeline_choose_conversation(&timeline, given, chosen, error);
    TRY(first);
    *whole = xstrdup(timeline.items[first].conversation);
    return 0;
}

static int report(const struct arguments *arguments, const struct forgotten *forgotten, struct error *error) {
    AUTO(buffer_free) struct buffer out = {0};
    const char *verb = arguments->dry_run ? "would drop" : "dropped";
    if (arguments->json) {
        AUTO_JSON json_t *object =
            json_pack("{si sb sI so so}", "version", 1, "dry_run", arguments->dry_run, "entries",
                      (json_int_t)forgotten->entries, "records", json_texts(&forgotten->records), "kept",
                      json_texts(&forgotten->kept));
        return print_json(object, error);
    }
    buffer_addf(&out, "%s %zu entr%s of history and %zu undo record%s\n", verb, forgotten->entries,
                forgotten->entries == 1 ? "y" : "ies", forgotten->records.count,
                plural(forgotten->records.count));
    FOR_EACH(id, &forgotten->records)
        buffer_addf(&out, "  %s %s no longer be undone or redone\n", *id,
                    arguments->dry_run ? "could" : "can");
    FOR_EACH(id, &forgotten->kept)
        buffer_addf(&out, "the kept run %s has a copy too; 'specjail discard %s' removes it\n", *id, *id);
    return print(&out, error);
}

int prune_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(layout_free) struct layout layout = {0};
    AUTO(strings_free) struct strings paths = {0};
    AUTO(forgotten_free) struct forgotten forgotten = {0};
    AUTO_FREE char *conversation = NULL;
    bool names_workspace = flag_is_given(arguments, "workspace");
    if (!arguments->operands.count && !arguments->older_than && !arguments->conversation && !arguments->all &&
        !names_workspace)
        return refuse(error,
                      "say what to prune: a PATH, --older-than TIME, --conversation ID, -w DIR or --all");
    if (arguments->all && (names_workspace || arguments->conversation))
        return refuse(error, "--all cannot be given with %s", names_workspace ? "-w" : "--conversation");
    if (arguments->operands.count && (arguments->older_than || arguments->conversation || names_workspace))
        return refuse(error,
                      "a PATH is forgotten everywhere, so it takes no -w, --older-than or --conversation");
    FOR_EACH(operand, &arguments->operands)
        TRY(add_path(*operand, &paths, error));
    if (!arguments->all && !paths.count)
        TRY(layout_find(&invocation->arguments.policy, &invocation->places, &layout, error));
    const char *workspace = layout.roots.count ? layout.roots.items[0] : NULL;
    if (arguments->conversation)
        TRY(find_conversation(&invocation->state, workspace, arguments->conversation, &conversation, error));
    int64_t now = clock_read(CLOCK_REALTIME);
    struct prune_filter filter = {
        arguments->older_than ? now - (int64_t)MIN(arguments->older_than, (uint64_t)now - 1) : 0,
        conversation, paths.count ? &paths : NULL, arguments->dry_run};
    /* An open call has copies of files too. The filter has no paths in this case. */
    if (!paths.count && !filter.before && !conversation)
        strings_add(&paths, workspace ?: "/");
    if (!arguments->dry_run)
        tool_edits_forget(&invocation->state, &paths);
    return retention_forget(&invocation->state, workspace, &filter, &forgotten, error)
               ?: report(arguments, &forgotten, error);
}
