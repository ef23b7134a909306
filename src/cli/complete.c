/* Answers the scripts in completions/, from the tables that the parser uses. The words are those after
 * "specjail", up to the one being typed, which may be empty. The first line printed says what belongs there:
 * "files", "directories" or "programs", which the shell finds and quotes itself, or "words". Those follow,
 * one a line, each with a tab and a description. No word needs quoting. */
#include <ctype.h>

#include "agents/clients.h"
#include "agents/whole/profile.h"
#include "changes/history.h"
#include "changes/kept.h"
#include "changes/timeline_steps.h"
#include "cli/live.h"
#include "cli/output.h"
#include "image/store.h"
#include "policy/layout.h"
#include "policy/logins.h"
#include "policy/presets.h"

struct completion {
    const char *word; /* being typed */
    const char *stem; /* its end that an offer must start with: in --vmm=q, the q */
    const char *kind;
    struct buffer *offers;
};

static bool needs_no_quoting(const char *word) {
    while (isalnum((unsigned char)*word) || (*word && strchr("-_.,=:/@", *word)))
        word++;
    return !*word;
}

static void offer(struct completion *completion, const char *text, const char *description) {
    const char *rest = text ? after_prefix(text, completion->stem) : NULL;
    if (!rest || !needs_no_quoting(completion->word) || !needs_no_quoting(rest))
        return;
    buffer_addf(completion->offers, "%s%s\t", completion->word, rest);
    add_safe_line(completion->offers, "%s", description);
}

static void offer_profiles(struct completion *completion) {
    AUTO(places_free) struct places places = {0};
    AUTO(strings_free) struct strings names = {0};
    struct error ignored;
    if (places_find(&places, &ignored) == 0)
        profile_list(&places, &names);
    FOR_EACH(name, &names) {
        const struct agent *client;
        offer(completion, *name,
              agent_find(*name, &client, &ignored) == 0 ? client->title : "your own profile");
    }
}

/* The word that follows `family` in the names of subcommands, or without one their first word. */
static void offer_subcommands(struct completion *completion, const char *family) {
    AUTO(strings_free) struct strings seen = {0};
    const struct syntax *syntax;
    for (size_t i = 0; (syntax = subcommand_syntax(i)); i++) {
        const char *name = family ? after_prefix(syntax->name, family) : syntax->name;
        if (!name || (family && *name++ != ' '))
            continue;
        AUTO_FREE char *word = xstrndup(name, strcspn(name, " "));
        if (!strings_contain(&seen, word))
            offer(completion, word, streq(word, name) ? syntax->summary : "");
        strings_add(&seen, word);
    }
}

static void offer_options(struct completion *completion, enum command command) {
    struct option option;
    for (size_t i = 0; options_next(command, &i, &option);) {
        AUTO_FREE char *flag = xasprintf("--%s", option.name);
        offer(completion, flag, option.help);
    }
}

/* `name` is what the help calls the value or operand. */
static void offer_paths(struct completion *completion, const char *name) {
    if (after_prefix(name, "DIR"))
        completion->kind = "directories";
    else if (after_prefix(name, "FILE") || after_prefix(name, "PATH") || after_prefix(name, "GLOB") ||
             after_prefix(name, "JOBS"))
        completion->kind = "files";
}

/* The runs on which a commit, an undo or a redo can work. */
static void offer_stored(struct completion *completion, enum journal_kind kind) {
    bool kept = kind == JOURNAL_COMMIT;
    AUTO(places_free) struct places places = {0};
    AUTO(state_close) struct state state = {0};
    AUTO(strings_free) struct strings ids = {0};
    struct error ignored;
    if (places_find(&places, &ignored) < 0 || state_open(&state, &places, &ignored) < 0)
        return;
    BEST_EFFORT(kept ? kept_list(&state, &ids) : history_list(&state, kind, &ids));
    FOR_EACH(id, &ids) {
        AUTO_JSON json_t *run = kept ? kept_describe(&state, *id) : NULL;
        offer(completion, *id,
              kept                   ? json_get_text(run, "command")
              : kind == JOURNAL_UNDO ? "committed"
                                     : "undone");
    }
}

/* A file tool's edit has no undo record, so only the workspace's history knows it. */
static void offer_edits(struct completion *completion, bool with_undone) {
    AUTO(places_free) struct places places = {0};
    AUTO(state_close) struct state state = {0};
    AUTO(layout_free) struct layout layout = {0};
    AUTO(timeline_free) struct timeline timeline = {0};
    AUTO(timeline_steps_free) struct timeline_steps steps = {0};
    struct error ignored;
    if (places_find(&places, &ignored) < 0 || state_open(&state, &places, &ignored) < 0 ||
        layout_find(&(struct policy){0}, &places, &layout, &ignored) < 0 ||
        timeline_read(&state, layout.roots.items[0], &timeline, &ignored) < 0)
        return;
    timeline_steps_make(&timeline, NULL, &steps);
    FOR_EACH(step, &steps)
        if (step->first->kind == TIMELINE_EDIT && step->changes &&
            (with_undone || !step->is_undone || step->is_undone_in_part))
            offer(completion, step->first->id, step->first->command);
}

/* The open sandboxes, or with `id` the checkpoints of one. */
static void offer_open(struct completion *completion, const char *id) {
    AUTO_JSON json_t *sandboxes = json_array();
    json_t *sandbox, *checkpoint;
    size_t i, k;
    BEST_EFFORT(live_describe_all(sandboxes));
    json_array_foreach(sandboxes, i, sandbox) {
        if (!id)
            offer(completion, json_get_text(sandbox, "id"), json_get_text(sandbox, "workspace"));
        else if (streq(id, json_get_text(sandbox, "id")))
            json_array_foreach(json_object_get(sandbox, "checkpoints"), k, checkpoint)
                offer(completion, json_string_value(checkpoint), "");
    }
}

static void offer_ids(struct completion *completion, enum command command) {
    if (command_in(command, FOR(CMD_DIFF, CMD_COMMIT, CMD_DISCARD, CMD_LOG, CMD_REVIEW)))
        offer_stored(completion, JOURNAL_COMMIT);
    if (command_in(command, FOR(CMD_UNDO, CMD_LOG, CMD_DIFF))) {
        offer_stored(completion, JOURNAL_UNDO);
        offer_edits(completion, command != CMD_UNDO);
    }
    if (command == CMD_REDO)
        offer_stored(completion, JOURNAL_REDO);
    if (!command_in(command, FOR(CMD_UNDO, CMD_REDO, CMD_REVIEW, CMD_STOP)))
        offer_open(completion, NULL);
}

static void offer_images(struct completion *completion) {
    AUTO(places_free) struct places places = {0};
    AUTO(store_close) struct image_store store = {0};
    AUTO(stored_images_free) struct stored_images images = {0};
    struct error ignored;
    if (places_find(&places, &ignored) == 0 && store_open(&store, &places, &ignored) == 0)
        BEST_EFFORT(store_list(&store, &images, &ignored));
    FOR_EACH(image, &images)
        FOR_EACH(name, &image->names)
            offer(completion, *name, image_format_size(image->size).text);
}

static void offer_values(struct completion *completion, const struct option *option) {
    for (const char *const *choice = option->choices; choice && *choice; choice++)
        offer(completion, *choice, "");
    offer_paths(completion, option->value);
    if (streq(option->name, "to"))
        offer_ids(completion, CMD_UNDO);
    if (streq(option->name, "image"))
        offer_images(completion);
    bool is_login = after_prefix(option->value, "LOGIN");
    if (!is_login && !after_prefix(option->value, "PRESET"))
        return;
    const char *comma = strrchr(completion->stem, ',');
    completion->stem = comma ? comma + 1 : completion->stem;
    for (size_t i = 0; is_login ? i < LOGIN_KINDS : preset_name(i) != NULL; i++)
        offer(completion, is_login ? login_presets[i].name : preset_name(i), "");
    for (size_t i = 0; is_login && i <= LOGIN_PYPI; i++)
        offer(completion, short_format("%s" LOGIN_WRITES, login_presets[i].name).text, "");
}

/* Where the usage names that operand, before its first option. The last name stands for all further ones. */
static const char *name_operand(const char *usage, size_t position) {
    const char *name = "";
    for (; *(usage += strspn(usage, " [")) && isupper((unsigned char)*usage); usage += strcspn(usage, " ")) {
        if (after_prefix(usage, "OPTIONS"))
            continue;
        name = usage;
        if (!position--)
            break;
    }
    return name;
}

/* `operand` is the first, of `count` before the word being typed. */
static void offer_operands(struct completion *completion, const struct syntax *syntax, size_t count,
                           const char *operand) {
    const char *name = name_operand(syntax->usage, count);
    size_t before_command = syntax->command == CMD_EXEC;
    if (count >= syntax->most)
        return;
    /* Not the command's own completions: those of make, say, would run the workspace's code unconfined. */
    if (command_in(syntax->command, FOR(PROGRAM_COMMANDS)) && count >= before_command)
        completion->kind = count > before_command || strchr(completion->word, '/') ? "files" : "programs";
    else if (after_prefix(name, "ID"))
        offer_ids(completion, syntax->command);
    else if (syntax->command == CMD_IMAGE_REMOVE)
        offer_images(completion);
    else if (syntax->command == CMD_AGENT && count)
        completion->kind = "files";
    else if (syntax->command == CMD_AGENT)
        offer_profiles(completion);
    else if (after_prefix(name, "CLIENT"))
        for (const struct agent *const *client = clients; *client; client++)
            offer(completion, (*client)->name, (*client)->title);
    else if (syntax->command == CMD_CHECKPOINTS && !streq(syntax->name, "checkpoint"))
        offer_open(completion, operand);
    else
        offer_paths(completion, name);
}

static void offer_arguments(struct completion *completion, const struct syntax *syntax, char **words) {
    struct option_scanner scanner = {syntax->command, words}, before;
    struct argument last;
    const char *operand = NULL;
    do {
        before = scanner;
        last = options_scan(&scanner);
        if (last.kind == ARGUMENT_OPERAND && !operand)
            operand = last.word;
    } while (*scanner.next);
    /* The shells cannot complete a value that is attached to a letter. */
    if (last.value && last.option.value && (last.value == completion->word || last.word[1] == '-')) {
        completion->stem = last.value;
        offer_values(completion, &last.option);
    } else if (before.options_ended || (*last.word != '-' && syntax->most)) {
        offer_operands(completion, syntax, before.operands, operand);
    } else {
        offer_options(completion, syntax->command);
    }
}

static void offer_all(struct completion *completion, char **words) {
    bool wants_help = words[1] && streq(*words, "help");
    words += wants_help;
    if (!words[1]) {
        offer_subcommands(completion, NULL);
        if (!wants_help && **words == '-') {
            offer(completion, "--help", "list the commands");
            offer(completion, "--version", "print the version");
        } else if (!wants_help) {
            offer(completion, "help", "Show a command's options");
        }
        return;
    }
    if (!words[2])
        offer_subcommands(completion, *words);
    const struct syntax *syntax;
    for (size_t i = 0; !wants_help && (syntax = subcommand_syntax(i)); i++) {
        int taken = count_naming(syntax->name, words);
        if (taken && words[taken]) {
            offer_arguments(completion, syntax, words + taken);
            return;
        }
    }
}

int complete_main(char **words, struct error *error) {
    AUTO(buffer_free) struct buffer offers = {0};
    struct completion completion = {.kind = "words", .offers = &offers};
    if (!*words)
        return refuse(error, COMPLETE_COMMAND " needs the word being typed, even if it is empty");
    for (char **word = words; *word; word++)
        completion.word = completion.stem = *word;
    offer_all(&completion, words);
    return print_line(completion.kind, error) ?: print(&offers, error);
}
