#include "cli/options.h"

#include "base/path.h"
#include "changes/timeline.h"
#include "ops/race.h"
#include "ops/resilience.h"
#include "policy/resolve.h"

#define MAX_REPEATS 1000
#define HELP_COLUMN 29

static const char *const profile_choices[] = {"basic", "full", NULL};

#define AT(member) offsetof(struct arguments, member)

/* What a policy file can say too is in policy/settings.c. */
// clang-format off
static const struct option options[] = {
    {"command", "TEXT", FOR(PROGRAM_COMMANDS), AT(shell_text), SETTING_TEXT, "shell text to run, in place of CMD", 'c'},
    {"command", "TEXT", FOR(CMD_RACE), AT(candidates), SETTING_LIST, "a candidate, as shell text (repeatable)", 'c'},
    {"check", "TEXT", FOR(CMD_RACE), AT(check), SETTING_TEXT, "shell text that succeeds on a winner's files"},
    {"jobs", "N", FOR(CMD_RACE), AT(jobs), SETTING_NUMBER, "how many run at once; default: all, up to 16", 'j',
     .parse = parse_count},
    {"pick", "RULE", FOR(CMD_RACE), AT(pick), SETTING_CHOICE, "first (default), or smallest: wait for all, and compare patches",
     .choices = race_pick_names},
    {"json", NULL, FOR(CMD_RACE), AT(json), SETTING_SWITCH, "print JSON in place of the table"},
    {"quiet", NULL, FOR(CMD_RACE), AT(quiet), SETTING_SWITCH, "say nothing unless it goes wrong", 'q'},
    {"jobs", "N", FOR(CMD_BATCH), AT(jobs), SETTING_NUMBER, "how many run at once; default: one for each processor", 'j',
     .parse = parse_count},
    {"output", "FILE", FOR(CMD_BATCH), AT(report), SETTING_TEXT, "for the reports, or - for stdout; default: JOBS.reports.jsonl", 'o'},
    {"dry-run", NULL, FOR(CMD_BATCH), AT(dry_run), SETTING_SWITCH, "print how each line is read, as JSON, and run nothing"},
    {"quiet", NULL, FOR(CMD_BATCH), AT(quiet), SETTING_SWITCH, "show no progress and no summary", 'q'},
    {"yes", NULL, FOR(CMD_RUN, CMD_BATCH), AT(yes), SETTING_SWITCH, "answer the gate's questions with yes, and log that"},
    {"job-fd", "N", FOR(CMD_RUN), AT(job_fd), SETTING_NUMBER, NULL, .parse = parse_count},
    {"policy", "FILE", FOR(POLICY_FILE_COMMANDS, CMD_COMMIT), AT(policy.sources.given), SETTING_LIST,
     "a policy file or a CiliumNetworkPolicy (repeatable)"},
    {"target", "NAME", FOR(CMD_SHOW), AT(target), SETTING_TEXT, "with the settings of this target"},
    {"target", "NAME", FOR(CMD_RESILIENCE), AT(target), SETTING_TEXT, "what to run; default: speculative-build"},
    {"fault", "KIND", FOR(CMD_RESILIENCE), AT(fault), SETTING_CHOICE,
     "timeout, oom, disk-full, network-down, kill, violation or all", .choices = fault_names},
    {"project", NULL, FOR(CMD_INSTALL, CMD_UNINSTALL), AT(project), SETTING_SWITCH, "in the workspace's settings, not in the user's"},
    {"dry-run", NULL, FOR(CMD_INSTALL, CMD_UNINSTALL), AT(dry_run), SETTING_SWITCH, "say what would be done, and change nothing"},
    {"no-rewrite", NULL, FOR(CMD_INSTALL, CMD_HOOK), AT(no_rewrite), SETTING_SWITCH, "deny a shell call, and name the command to send instead"},
    {"rewrite", NULL, FOR(CMD_INSTALL, CMD_HOOK), AT(rewrite), SETTING_SWITCH, "rewrite it for claude, or for antigravity, which may ignore that"},
    {"after", NULL, FOR(CMD_HOOK), AT(after_tool), SETTING_SWITCH},
    {"sdk", NULL, FOR(CMD_HOOK), AT(sdk), SETTING_SWITCH},
    {"prefix", NULL, FOR(CMD_HOOK), AT(prefix), SETTING_SWITCH},
    {"shell", "TEXT", FOR(CMD_HOOK), AT(shell_text), SETTING_TEXT},
    {"auto-approve", NULL, FOR(CMD_INSTALL, CMD_HOOK), AT(auto_approve), SETTING_SWITCH, "spare jailed calls the client's own permission prompt"},
    {"deadline", "TIME", FOR(CMD_HOOK), AT(deadline), SETTING_NUMBER, "deny a call that is not judged by then; default: 20s",
     .parse = parse_duration},
    {"recorded", NULL, FOR(CMD_HOOK_RUN), AT(recorded), SETTING_SWITCH},
    {"client-dir", "DIR", FOR(CMD_HOOK_RUN), AT(cwd), SETTING_TEXT},
    {"revoke", NULL, FOR(CMD_TRUST), AT(revoke), SETTING_SWITCH, "take the trust back"},
    {"revoke", NULL, FOR(CMD_ALLOW), AT(revoke), SETTING_SWITCH, "take these grants back"},
    {"all", NULL, FOR(CMD_ALLOW), AT(all), SETTING_SWITCH, "with --revoke: every grant"},
    {"json", NULL, FOR(CMD_ALLOW), AT(json), SETTING_SWITCH, "print JSON"},
    {"connect", "NAME:PORT", FOR(CMD_CHECK), AT(connect), SETTING_TEXT, "judge a connection to a name or an address"},
    {"cilium", NULL, FOR(CMD_EXPORT), AT(cilium), SETTING_SWITCH, "write a CiliumNetworkPolicy"},
    {"name", "NAME", FOR(CMD_EXPORT), AT(name), SETTING_TEXT, "its name, and its pods' label; default: specjail"},
    {"idle-timeout", "TIME", FOR(CMD_OPEN), AT(idle_timeout), SETTING_NUMBER,
     "make it a kept run once it has been unused this long; default: 1h", .parse = parse_duration},
    {"owner-fd", "N", FOR(CMD_OPEN), AT(owner_fd), SETTING_NUMBER, NULL, .parse = parse_count},
    {"json", NULL, FOR(CMD_OPEN), AT(json), SETTING_SWITCH, "describe the sandbox as JSON"},
    {"cwd", "DIR", FOR(CMD_EXEC), AT(cwd), SETTING_TEXT, "where it starts; default: where the sandbox was opened"},
    {"json", NULL, FOR(CMD_RUN, CMD_EXEC), AT(json), SETTING_SWITCH, "capture the output, and print only the report"},
    {"report", "FILE", FOR(CMD_RUN, CMD_EXEC), AT(report), SETTING_TEXT, "write the report to a file"},
    {"stat", NULL, FOR(CMD_DIFF), AT(stat), SETTING_SWITCH, "show the summary in place of the patch"},
    {"root", "DIR", FOR(CMD_DIFF), AT(root), SETTING_TEXT, "the patch of a --write path, not of the workspace"},
    {"merge", NULL, FOR(CMD_COMMIT), AT(merge), SETTING_SWITCH, "merge with what has been edited meanwhile, on other lines"},
    {"to", "ID", FOR(CMD_UNDO), AT(to), SETTING_TEXT, "go back to just before that run"},
    {"merge", NULL, FOR(CMD_UNDO), AT(merge), SETTING_SWITCH, "keep your own edits, if they are on other lines"},
    {"dry-run", NULL, FOR(CMD_UNDO, CMD_REDO), AT(dry_run), SETTING_SWITCH, "list what would change, and change nothing"},
    {"force", NULL, FOR(CMD_COMMIT, CMD_SYNC, CMD_UNDO, CMD_REDO), AT(force), SETTING_SWITCH, "overwrite what has been edited meanwhile"},
    {"no-undo", NULL, FOR(CMD_COMMIT, CMD_UNDO, CMD_REDO), AT(no_undo), SETTING_SWITCH,
     "do not keep the files that it replaces or removes"},
    {"allow-violation", NULL, FOR(CMD_COMMIT), AT(allow_violation), SETTING_SWITCH, "commit although the run had a violation"},
    {"all", NULL, FOR(CMD_DISCARD), AT(all), SETTING_SWITCH, "every kept run"},
    {"older-than", "TIME", FOR(CMD_PRUNE), AT(older_than), SETTING_NUMBER, "what ended that long ago, such as 48h",
     .parse = parse_duration},
    {"conversation", "ID", FOR(CMD_PRUNE), AT(conversation), SETTING_TEXT, "one conversation of an agent"},
    {"all", NULL, FOR(CMD_PRUNE), AT(all), SETTING_SWITCH, "in every workspace"},
    {"dry-run", NULL, FOR(CMD_PRUNE), AT(dry_run), SETTING_SWITCH, "say what would go, and change nothing"},
    {"json", NULL, FOR(CMD_PRUNE, CMD_IMAGE_LIST), AT(json), SETTING_SWITCH, "print JSON"},
    {"quiet", NULL, FOR(CMD_IMAGE_PULL), AT(quiet), SETTING_SWITCH, "show no progress", 'q'},
    {"conversation", "ID", FOR(CMD_LOG, CMD_DIFF, CMD_UNDO, CMD_REVIEW), AT(conversation), SETTING_TEXT,
     "an agent's conversation; default: the workspace's latest", .implied = TIMELINE_LATEST},
    {"last", "N", FOR(CMD_LOG), AT(last), SETTING_NUMBER, "only the last N records or steps", 'n', .parse = parse_count},
    {"all", NULL, FOR(CMD_LOG), AT(all), SETTING_SWITCH, "the timeline with nothing folded or cut short"},
    {"json", NULL, FOR(CMD_DIFF), AT(json), SETTING_SWITCH, "print the changes and the patch as JSON"},
    {"html", "FILE", FOR(CMD_LOG), AT(report), SETTING_TEXT, "write one conversation as a web page; - for stdout"},
    {"profile", "NAME", FOR(CMD_DOCTOR), AT(profile), SETTING_CHOICE, "basic (default), or full: a canary against each layer",
     .choices = profile_choices},
    {"user", "NAME", FOR(CMD_SETUP_EBPF), AT(user), SETTING_TEXT, "a name or a uid; default: whoever ran sudo"},
    {"cgroup", "DIR", FOR(CMD_SETUP_EBPF), AT(cgroup), SETTING_TEXT,
     "a cgroup that is delegated to the user; default: systemd's"},
    {"kernel", "PATH", FOR(CMD_SETUP_MICROVM), AT(kernel), SETTING_LIST,
     "a .deb, a kernel, or its modules' directory (repeatable)"},
    {"renew", NULL, FOR(CMD_SETUP_MICROVM), AT(renew), SETTING_SWITCH, "replace the kernel with the distribution's present one"},
    {"remove", NULL, FOR(CMD_SETUP_EBPF), AT(remove), SETTING_SWITCH, "undo the set-up"},
    {"json", NULL, FOR(CMD_LIST, CMD_COMMIT, CMD_SYNC, CMD_UNDO, CMD_REDO, CMD_LOG, CMD_DOCTOR, CMD_CHECK, CMD_SHOW, CMD_RESILIENCE), AT(json),
     SETTING_SWITCH, "print JSON"},
    {"quiet", NULL, FOR(CMD_RUN, CMD_AGENT, CMD_OPEN, CMD_EXEC, CMD_COMMIT, CMD_SYNC, CMD_UNDO, CMD_REDO), AT(quiet), SETTING_SWITCH, "say nothing unless it goes wrong", 'q'},
    {"help", NULL, NULL, AT(help), SETTING_SWITCH, "show this help", 'h'},
};
// clang-format on

/* The settings that mean less to a batch. Those without a help are refused, or have nothing to act on. */
static const struct {
    const char *flag, *help;
} batch_helps[] = {
    {"commit"},
    {"keep"},
    {"discard"},
    {"background-mode"},
    {"on-limit"},
    {"workspace", "for jobs that name none; default: the git work tree, else here"},
    {"workspace-mode", "auto (default), overlay or copy"},
    {"cache", "keep the home's changes for this workspace's later jobs and runs"},
    {"allow-change", "let the verdict allow a held path, such as a git hook"},
};

static const char *help_of(enum command command, const struct setting *setting) {
    FOR_TABLE(row, batch_helps)
        if (command == CMD_BATCH && setting->flag && streq(row->flag, setting->flag))
            return row->help;
    return setting->help;
}

bool command_in(enum command command, const enum command *list) {
    while (*list && *list != command)
        list++;
    return *list;
}

/* Some subcommands take a few settings although they make no sandbox. */
static bool takes_setting(enum command command, const struct setting *setting) {
    if (command_in(command, FOR(CMD_EXEC, CMD_DIFF)) && streq(setting->flag, "patch"))
        return true;
    if (command_in(command, FOR(CMD_LOG, CMD_DIFF)))
        return streq(setting->key, "workspace.path");
    if (command == CMD_EXEC)
        return streq(setting->flag, "env") || streq(setting->flag, "timeout");
    if (command_in(command, FOR(CMD_UNDO, CMD_REDO, CMD_TRUST, CMD_UNINSTALL, CMD_REVIEW, CMD_PRUNE)))
        return streq(setting->key, "workspace.path");
    if (command == CMD_COMMIT)
        return streq(setting->key, "changes.allow") || streq(setting->key, "workspace.no_policy");
    return command_in(command, FOR(POLICY_COMMANDS));
}

/* Counts through the settings and then the table above, and stops at each that the subcommand takes. */
static bool next_option(enum command command, size_t *index, struct option *option) {
    while (*index < settings.count) {
        const struct setting *setting = &settings.items[(*index)++];
        *option = (struct option){setting->flag,
                                  setting->value,
                                  .help = help_of(command, setting),
                                  .letter = setting->letter,
                                  .choices = setting->choices,
                                  .implied = setting->implied,
                                  .setting = setting};
        if (setting->flag && takes_setting(command, setting))
            return true;
    }
    while (*index < settings.count + COUNT(options)) {
        *option = options[(*index)++ - settings.count];
        if (!option->commands || command_in(command, option->commands))
            return true;
    }
    return false;
}

bool options_next(enum command command, size_t *index, struct option *option) {
    while (next_option(command, index, option))
        if (option->help)
            return true;
    return false;
}

static bool find_option(enum command command, struct argument *argument) {
    const char *word = argument->word;
    for (size_t i = 0; next_option(command, &i, &argument->option);) {
        const char *rest = word[1] == '-' ? after_prefix(word + 2, argument->option.name) : NULL;
        if (rest && *rest == '=')
            argument->value = rest + 1;
        else if (word[1] == argument->option.letter)
            argument->value = word[2] ? word + 2 : NULL;
        else if (!rest || *rest)
            continue;
        return true;
    }
    return false;
}

/* In `--report --json` the value has been forgotten. `--report=--json` names that file. A value that may be
 * left out is taken only before another option, since it could be the name of a program. */
static bool value_follows(const struct option *option, char **after) {
    if (!after[0] || after_prefix(after[0], "--"))
        return false;
    /* An ID, unless it is plainly a path or an option. */
    if (option->implied && !option->choices)
        return *after[0] != '-' && !strpbrk(after[0], "/.");
    return !option->implied ||
           (parse_choice(option->choices, after[0], &(struct error){0}) >= 0 && after[1] && *after[1] == '-');
}

struct argument options_scan(struct option_scanner *scanner) {
    struct argument argument = {ARGUMENT_OPERAND, *scanner->next++};
    if (scanner->options_ended || *argument.word != '-' || !argument.word[1]) {
        size_t before_program = scanner->command == CMD_EXEC;
        if (++scanner->operands > before_program && command_in(scanner->command, FOR(PROGRAM_COMMANDS)))
            scanner->options_ended = true;
    } else if (streq(argument.word, "--")) {
        argument.kind = ARGUMENT_DASHES;
        scanner->options_ended = true;
    } else if (find_option(scanner->command, &argument)) {
        argument.kind = ARGUMENT_OPTION;
        if (argument.option.value && !argument.value && value_follows(&argument.option, scanner->next))
            argument.value = *scanner->next++;
    } else {
        argument.kind = ARGUMENT_UNKNOWN;
    }
    return argument;
}

static int set_option(const struct option *option, const char *text, struct arguments *arguments,
                      struct error *error) {
    void *field = (char *)arguments + option->offset;
    if (option->setting)
        return policy_set(&arguments->policy, option->setting, text, error);
    switch (option->kind) {
    case SETTING_SWITCH:
        *(bool *)field = true;
        return 0;
    case SETTING_NUMBER:
        return option->parse(text, field, error);
    case SETTING_CHOICE:
        TRY(*(int *)field = parse_choice(option->choices, text, error));
        return 0;
    case SETTING_TEXT:
        if (*(const char **)field)
            return refuse(error, "it can be given only once");
        *(const char **)field = text;
        return 0;
    default:
        if (((struct strings *)field)->count == MAX_REPEATS)
            return refuse(error, "it can be given at most %d times", MAX_REPEATS);
        strings_add(field, text);
        return 0;
    }
}

static bool is_handed_on(enum command command, const struct option *option) {
    const struct setting *setting = option->setting;
    if (!command_in(command, FOR(CMD_INSTALL, CMD_HOOK, CMD_RACE, CMD_MCP, CMD_BATCH)))
        return false;
    if (!setting)
        return option->offset == AT(policy.sources.given) || option->offset == AT(yes);
    /* The others name the workspace themselves, once they have found it. */
    if (streq(setting->key, "workspace.path"))
        return command == CMD_RACE;
    /* The others settle the changes themselves. */
    return command_in(command, FOR(CMD_INSTALL, CMD_HOOK)) || !setting_is_within(setting, "changes") ||
           streq(setting->key, "changes.allow") || streq(setting->key, "changes.patch");
}

char *anchor_path(const char *path, bool expands_tilde) {
    if (*path == '/' || (*path == '~' && expands_tilde))
        return xstrdup(path);
    AUTO_FREE char *here = getcwd(NULL, 0);
    return here ? path_join(here, path) : NULL;
}

static int hand_on(enum command command, const struct option *option, const char *text, struct strings *words,
                   struct error *error) {
    /* An installed hook and a batch's jobs start in other directories. */
    bool would_move =
        command_in(command, FOR(CMD_INSTALL, CMD_BATCH)) && (!option->setting || option->setting->is_path);
    AUTO_FREE char *value = would_move ? anchor_path(text, option->setting) : xstrdup(text);
    if (!value)
        return fail(error, last_error(), "cannot find the current directory");
    strings_addf(words, option->value ? "--%s=%s" : "--%s", option->name, value);
    return 0;
}

static int take_option(const struct syntax *syntax, const struct argument *argument,
                       struct arguments *arguments, struct error *error) {
    const struct option *option = &argument->option;
    int name_length = (int)strcspn(argument->word, "=");
    if (argument->kind == ARGUMENT_UNKNOWN)
        return refuse(error, "unknown option '%.*s'; 'specjail %s --help' lists them", name_length,
                      argument->word, syntax->name);
    if (!option->value && argument->value)
        return refuse(error, "--%s takes no value", option->name);
    const char *text = option->value ? argument->value ?: option->implied : "true";
    if (!text || (!*text && option->offset != AT(shell_text)))
        return refuse(error, "%.*s needs a value: --%s %s", name_length, argument->word, option->name,
                      option->value);
    int result = set_option(option, text, arguments, error);
    if (result == 0 && is_handed_on(syntax->command, option))
        result = hand_on(syntax->command, option, text, &arguments->sandbox_words, error);
    if (result < 0)
        error_prefix(error, "--%s", option->name);
    return result;
}

int options_parse(const struct syntax *syntax, char **words, struct arguments *arguments,
                  struct error *error) {
    struct strings *operands = &arguments->operands;
    for (struct option_scanner scanner = {syntax->command, words}; *scanner.next && !arguments->help;) {
        struct argument argument = options_scan(&scanner);
        if (argument.kind == ARGUMENT_OPERAND)
            strings_add(operands, argument.word);
        else if (argument.kind != ARGUMENT_DASHES)
            TRY(take_option(syntax, &argument, arguments, error));
    }
    if (arguments->help || (operands->count >= syntax->least && operands->count <= syntax->most))
        return 0;
    if (operands->count < syntax->least)
        return refuse(error, "%s needs the ID of a kept run or an open sandbox; 'specjail list' shows them",
                      syntax->name);
    return refuse(error, "unexpected argument '%s'; usage: specjail %s %s", operands->items[syntax->most],
                  syntax->name, syntax->usage);
}

bool flag_is_given(const struct arguments *arguments, const char *flag) {
    FOR_EACH(statement, &arguments->policy.sources.statements)
        if (!statement->file && streq(statement->setting->flag, flag))
            return true;
    return false;
}

void options_describe(const struct syntax *syntax, struct buffer *out) {
    buffer_addf(out, "%s.\n\nUsage: specjail %s %s\n\nOptions:\n", syntax->summary, syntax->name,
                syntax->usage);
    struct option row, *option = &row;
    for (size_t i = 0; options_next(syntax->command, &i, option);) {
        size_t start = out->size;
        buffer_addf(out, option->letter ? "  -%c, " : "      ", option->letter);
        buffer_addf(out, "--%s", option->name);
        if (option->value)
            buffer_addf(out, option->implied ? "[=%s]" : " %s", option->value);
        int width = (int)(out->size - start);
        buffer_addf(out, "%*s%s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", option->help,
                    option->setting && setting_gathers(option->setting) ? " (repeatable)" : "");
    }
    if (syntax->remarks)
        buffer_addf(out, "\n%s\n", syntax->remarks);
}

void arguments_free(struct arguments *arguments) {
    policy_free(&arguments->policy);
    strings_free(&arguments->operands);
    strings_free(&arguments->kernel);
    strings_free(&arguments->candidates);
    strings_free(&arguments->sandbox_words);
}
