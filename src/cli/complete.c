#include "cli/complete.h"

#include <ctype.h>

#include "agents/clients.h"
#include "base/text.h"
#include "changes/history.h"
#include "changes/kept.h"
#include "cli/commands.h"
#include "cli/live.h"
#include "cli/output.h"
#include "policy/presets.h"

struct completion {
    const char *word; /* being typed */
    const char *stem; /* its end that an offer must start with: in --vmm=q, the q */
    const char *kind;
    struct buffer offers;
};

static bool needs_no_quoting(const char *word) {
    while (isalnum((unsigned char)*word) || (*word && strchr("-_.,=", *word)))
        word++;
    return !*word;
}

static void offer(struct completion *completion, const char *text, const char *description) {
    const char *rest = text ? after_prefix(text, completion->stem) : NULL;
    if (!rest || !needs_no_quoting(completion->word) || !needs_no_quoting(rest))
        return;
    buffer_addf(&completion->offers, "%s%s\t", completion->word, rest);
    text_add_safe(&completion->offers, description);
    buffer_add_text(&completion->offers, "\n");
}

/* The word that follows `family` in the names of subcommands, or without one their first word. */
static void offer_subcommands(struct completion *completion, const char *family) {
    AUTO(strings_free) struct strings seen = {0};
    const struct syntax *syntax;
    for (size_t i = 0; (syntax = subcommand_syntax(i)); i++) {
        const char *name = family ? after_prefix(syntax->name, family) : syntax->name;
        if (!name || (family && *name++ != ' '))
            continue;
        AUTO_FREE char *word = strndup(name, strcspn(name, " "));
        if (word && !strings_contain(&seen, word) && strings_add(&seen, word) == 0)
            offer(completion, word, streq(word, name) ? syntax->summary : "");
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

static void offer_values(struct completion *completion, const struct option *option) {
    for (const char *const *choice = option->choices; choice && *choice; choice++)
        offer(completion, *choice, "");
    offer_paths(completion, option->value);
    if (!after_prefix(option->value, "PRESET"))
        return;
    const char *comma = strrchr(completion->stem, ',');
    completion->stem = comma ? comma + 1 : completion->stem;
    for (size_t i = 0; preset_name(i); i++)
        offer(completion, preset_name(i), "");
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
    if (command_in(command, FOR(CMD_DIFF, CMD_COMMIT, CMD_DISCARD, CMD_LOG)))
        offer_stored(completion, JOURNAL_COMMIT);
    if (command_in(command, FOR(CMD_UNDO, CMD_LOG)))
        offer_stored(completion, JOURNAL_UNDO);
    if (command == CMD_REDO)
        offer_stored(completion, JOURNAL_REDO);
    if (!command_in(command, FOR(CMD_UNDO, CMD_REDO)))
        offer_open(completion, NULL);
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

/* What the words before the one being typed come to. */
struct line {
    size_t operands;
    const char *first_operand;
    bool options_ended, wants_value;
    struct option option; /* the last */
};

static void offer_operands(struct completion *completion, const struct syntax *syntax,
                           const struct line *line) {
    const char *name = name_operand(syntax->usage, line->operands);
    size_t before_command = syntax->command == CMD_EXEC;
    if (line->operands >= syntax->most)
        return;
    /* Not the command's own completions: those of make, say, would run the workspace's code unconfined. */
    if (command_in(syntax->command, FOR(PROGRAM_COMMANDS)) && line->operands >= before_command)
        completion->kind =
            line->operands > before_command || strchr(completion->word, '/') ? "files" : "programs";
    else if (after_prefix(name, "ID"))
        offer_ids(completion, syntax->command);
    else if (after_prefix(name, "CLIENT"))
        for (const struct agent *const *client = clients; *client; client++)
            offer(completion, (*client)->name, (*client)->title);
    else if (syntax->command == CMD_CHECKPOINTS && !streq(syntax->name, "checkpoint"))
        offer_open(completion, line->first_operand);
    else
        offer_paths(completion, name);
}

static struct line read_line(enum command command, char **words) {
    struct line line = {0};
    for (const char *attached; words[1]; words++) {
        if (line.wants_value) {
            line.wants_value = false;
        } else if (!line.options_ended && streq(*words, "--")) {
            line.options_ended = true;
        } else if (!line.options_ended && **words == '-' && (*words)[1]) {
            line.wants_value = options_find(command, *words, &line.option, &attached) && line.option.value &&
                               !attached &&
                               (!line.option.implied || options_value_follows(&line.option, words + 1));
        } else {
            line.first_operand = line.first_operand ?: *words;
            line.options_ended |=
                ++line.operands > (command == CMD_EXEC) && command_in(command, FOR(PROGRAM_COMMANDS));
        }
    }
    return line;
}

static void offer_arguments(struct completion *completion, const struct syntax *syntax, char **words) {
    struct line line = read_line(syntax->command, words);
    const char *word = completion->word, *attached;
    if (line.wants_value) {
        offer_values(completion, &line.option);
    } else if (line.options_ended || (*word != '-' && syntax->most)) {
        offer_operands(completion, syntax, &line);
    } else if (after_prefix(word, "--") && options_find(syntax->command, word, &line.option, &attached) &&
               attached && line.option.value) {
        completion->stem = attached;
        offer_values(completion, &line.option);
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
    AUTO(buffer_free) struct buffer answer = {0};
    struct completion completion = {.kind = "words"};
    if (!*words)
        return refuse(error, COMPLETE_COMMAND " needs the word being typed, even if it is empty");
    for (char **word = words; *word; word++)
        completion.word = completion.stem = *word;
    offer_all(&completion, words);
    buffer_addf(&answer, "%s\n%s", completion.kind, buffer_text(&completion.offers));
    buffer_free(&completion.offers);
    return print(&answer, error);
}
