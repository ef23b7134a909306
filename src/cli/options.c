#include "cli/options.h"

#include "policy/resolve.h"

#define MAX_REPEATS 1000
#define HELP_COLUMN 29

static int set_switch(const struct option *option, const char *text, void *field, struct error *error) {
    *(bool *)field = true;
    return 0;
}

static int set_text(const struct option *option, const char *text, void *field, struct error *error) {
    if (*(char **)field)
        return refuse(error, "it can be given only once");
    return (*(char **)field = strdup(text)) ? 0 : out_of_memory(error);
}

static int add_text(const struct option *option, const char *text, void *field, struct error *error) {
    struct strings *list = field;
    if (list->count == MAX_REPEATS)
        return refuse(error, "it can be given at most %d times", MAX_REPEATS);
    return strings_add(list, text) < 0 ? out_of_memory(error) : 0;
}

static int set_number(const struct option *option, const char *text, void *field, struct error *error) {
    return option->parse(text, field, error);
}

static int set_choice(const struct option *option, const char *text, void *field, struct error *error) {
    int found = parse_choice(option->choices, text, error);
    *(unsigned *)field = MAX(found, 0);
    return MIN(found, 0);
}

static int set_policy(const struct option *option, const char *text, void *field, struct error *error) {
    return policy_set(field, option->setting, text ?: "true", error);
}

static const char *const profile_choices[] = {"basic", "full", NULL};

#define AT(member) offsetof(struct arguments, member)

/* What a policy file can say too is in policy/settings.c. */
// clang-format off
static const struct option options[] = {
    {"command", "TEXT", FOR(PROGRAM_COMMANDS), AT(shell_text), set_text, "shell text to run, in place of CMD", 'c'},
    {"command", "TEXT", FOR(CMD_RACE), AT(candidates), add_text, "a candidate, as shell text (repeatable)", 'c'},
    {"check", "TEXT", FOR(CMD_RACE), AT(check), set_text, "shell text that succeeds on a winner's files"},
    {"jobs", "N", FOR(CMD_RACE), AT(jobs), set_number, "how many run at once; default: all, up to 16", 'j',
     .parse = parse_count},
    {"pick", "RULE", FOR(CMD_RACE), AT(pick), set_choice, "first (default), or smallest: wait for all, and compare patches",
     .choices = race_pick_names},
    {"json", NULL, FOR(CMD_RACE), AT(json), set_switch, "print JSON in place of the table"},
    {"quiet", NULL, FOR(CMD_RACE), AT(quiet), set_switch, "say nothing unless it goes wrong", 'q'},
    {"jobs", "N", FOR(CMD_BATCH), AT(jobs), set_number, "how many run at once; default: one for each processor", 'j',
     .parse = parse_count},
    {"output", "FILE", FOR(CMD_BATCH), AT(report), set_text, "for the reports, or - for stdout; default: JOBS.reports.jsonl", 'o'},
    {"dry-run", NULL, FOR(CMD_BATCH), AT(dry_run), set_switch, "print how each line is read, as JSON, and run nothing"},
    {"quiet", NULL, FOR(CMD_BATCH), AT(quiet), set_switch, "show no progress and no summary", 'q'},
    {"policy", "FILE", FOR(POLICY_FILE_COMMANDS, CMD_COMMIT), AT(policy.sources.given), add_text,
     "a policy file or a CiliumNetworkPolicy (repeatable)"},
    {"target", "NAME", FOR(CMD_SHOW), AT(target), set_text, "with the settings of this target"},
    {"target", "NAME", FOR(CMD_RESILIENCE), AT(target), set_text, "what to run; default: speculative-build"},
    {"fault", "KIND", FOR(CMD_RESILIENCE), AT(fault), set_choice,
     "timeout, oom, disk-full, network-down, kill, violation or all", .choices = fault_names},
    {"project", NULL, FOR(CMD_INSTALL, CMD_UNINSTALL), AT(project), set_switch, "in the workspace's settings, not in the user's"},
    {"dry-run", NULL, FOR(CMD_INSTALL, CMD_UNINSTALL), AT(dry_run), set_switch, "say what would be done, and change nothing"},
    {"no-rewrite", NULL, FOR(CMD_INSTALL, CMD_HOOK), AT(no_rewrite), set_switch, "deny a shell call, and name the command to send instead"},
    {"auto-approve", NULL, FOR(CMD_INSTALL, CMD_HOOK), AT(auto_approve), set_switch, "spare jailed calls the client's own permission prompt"},
    {"deadline", "TIME", FOR(CMD_HOOK), AT(deadline), set_number, "deny a call that is not judged by then; default: 20s",
     .parse = parse_duration},
    {"client-dir", "DIR", FOR(CMD_HOOK_RUN), AT(cwd), set_text},
    {"revoke", NULL, FOR(CMD_TRUST), AT(revoke), set_switch, "take the trust back"},
    {"revoke", NULL, FOR(CMD_ALLOW), AT(revoke), set_switch, "take these grants back"},
    {"all", NULL, FOR(CMD_ALLOW), AT(all), set_switch, "with --revoke: every grant"},
    {"json", NULL, FOR(CMD_ALLOW), AT(json), set_switch, "print JSON"},
    {"connect", "NAME:PORT", FOR(CMD_CHECK), AT(connect), set_text, "judge a connection to a name or an address"},
    {"cilium", NULL, FOR(CMD_EXPORT), AT(cilium), set_switch, "write a CiliumNetworkPolicy"},
    {"name", "NAME", FOR(CMD_EXPORT), AT(name), set_text, "its name, and its pods' label; default: specjail"},
    {"idle-timeout", "TIME", FOR(CMD_OPEN), AT(idle_timeout), set_number,
     "make it a kept run once it has been unused this long; default: 1h", .parse = parse_duration},
    {"owner-fd", "N", FOR(CMD_OPEN), AT(owner_fd), set_number, NULL, .parse = parse_count},
    {"json", NULL, FOR(CMD_OPEN), AT(json), set_switch, "describe the sandbox as JSON"},
    {"cwd", "DIR", FOR(CMD_EXEC), AT(cwd), set_text, "where it starts; default: where the sandbox was opened"},
    {"json", NULL, FOR(CMD_RUN, CMD_EXEC), AT(json), set_switch, "capture the output, and print only the report"},
    {"report", "FILE", FOR(CMD_RUN, CMD_EXEC), AT(report), set_text, "write the report to a file"},
    {"stat", NULL, FOR(CMD_DIFF), AT(stat), set_switch, "show the summary in place of the patch"},
    {"root", "DIR", FOR(CMD_DIFF), AT(root), set_text, "the patch of a --write directory, not of the workspace"},
    {"force", NULL, FOR(CMD_COMMIT, CMD_UNDO, CMD_REDO), AT(force), set_switch, "overwrite what has been edited meanwhile"},
    {"no-undo", NULL, FOR(CMD_COMMIT, CMD_UNDO, CMD_REDO), AT(no_undo), set_switch,
     "do not keep the files that it replaces or removes"},
    {"allow-violation", NULL, FOR(CMD_COMMIT), AT(allow_violation), set_switch, "commit although the run had a violation"},
    {"all", NULL, FOR(CMD_DISCARD), AT(all), set_switch, "every kept run"},
    {"last", "N", FOR(CMD_LOG), AT(last), set_number, "only the last N records", 'n', .parse = parse_count},
    {"profile", "NAME", FOR(CMD_DOCTOR), AT(profile), set_choice, "basic (default), or full: a canary against each layer",
     .choices = profile_choices},
    {"user", "NAME", FOR(CMD_SETUP_EBPF), AT(user), set_text, "a name or a uid; default: whoever ran sudo"},
    {"cgroup", "DIR", FOR(CMD_SETUP_EBPF), AT(cgroup), set_text,
     "a cgroup that is delegated to the user; default: systemd's"},
    {"kernel", "PATH", FOR(CMD_SETUP_MICROVM), AT(kernel), add_text,
     "a .deb, a kernel, or its modules' directory (repeatable)"},
    {"remove", NULL, FOR(CMD_SETUP_EBPF), AT(remove), set_switch, "undo the set-up"},
    {"json", NULL, FOR(CMD_LIST, CMD_COMMIT, CMD_UNDO, CMD_REDO, CMD_LOG, CMD_DOCTOR, CMD_CHECK, CMD_SHOW, CMD_RESILIENCE), AT(json),
     set_switch, "print JSON"},
    {"quiet", NULL, FOR(CMD_RUN, CMD_OPEN, CMD_EXEC, CMD_COMMIT, CMD_UNDO, CMD_REDO), AT(quiet), set_switch, "say nothing unless it goes wrong", 'q'},
    {"help", NULL, NULL, AT(help), set_switch, "show this help", 'h'},
};
// clang-format on

bool command_in(enum command command, const enum command *list) {
    while (*list && *list != command)
        list++;
    return *list;
}

/* Some subcommands take a few settings although they make no sandbox. */
static bool takes_setting(enum command command, const struct setting *setting) {
    if (command == CMD_EXEC)
        return streq(setting->flag, "env") || streq(setting->flag, "timeout");
    if (command_in(command, FOR(CMD_UNDO, CMD_REDO, CMD_TRUST, CMD_UNINSTALL)))
        return streq(setting->key, "workspace.path");
    if (command == CMD_COMMIT)
        return streq(setting->key, "changes.allow");
    return command_in(command, FOR(POLICY_COMMANDS));
}

static bool takes(enum command command, const struct option *option) {
    if (option->setting)
        return option->name && takes_setting(command, option->setting);
    return !option->commands || command_in(command, option->commands);
}

/* Counts through the settings and then the table above. False at the end. */
static bool get_option(size_t index, struct option *option) {
    if (index >= settings.count + COUNT(options))
        return false;
    if (index >= settings.count) {
        *option = options[index - settings.count];
        return true;
    }
    const struct setting *setting = &settings.items[index];
    *option = (struct option){.name = setting->flag,
                              .value = setting->value,
                              .offset = AT(policy),
                              .set = set_policy,
                              .help = setting->help,
                              .letter = setting->letter,
                              .choices = setting->choices,
                              .implied = setting->implied,
                              .setting = setting};
    return true;
}

bool options_next(enum command command, size_t *index, struct option *option) {
    while (get_option((*index)++, option))
        if (takes(command, option) && option->help)
            return true;
    return false;
}

bool options_value_follows(const struct option *option, char **after) {
    struct error ignored;
    return parse_choice(option->choices, after[0], &ignored) >= 0 && after[1] && *after[1] == '-';
}

bool options_find(enum command command, const char *word, struct option *option, const char **attached) {
    for (size_t i = 0; get_option(i, option); i++) {
        if (!takes(command, option))
            continue;
        const char *rest = word[1] == '-'              ? after_prefix(word + 2, option->name)
                           : word[1] == option->letter ? word + 2
                                                       : NULL;
        if (!rest || (word[1] == '-' && *rest && *rest != '='))
            continue;
        *attached = *rest ? rest + (word[1] == '-') : NULL;
        return true;
    }
    return false;
}

static bool describes_sandbox(const struct option *option) {
    if (!option->setting)
        return option->offset == AT(policy.sources.given);
    return !setting_is_within(option->setting, "changes") || streq(option->setting->key, "changes.allow");
}

/* Whether the subcommand hands the option on to another. */
static bool is_handed_on(enum command command, const struct option *option) {
    /* A hook names the workspace itself, once it has found it. */
    if (command == CMD_HOOK && option->setting && streq(option->setting->key, "workspace.path"))
        return false;
    if (command_in(command, FOR(CMD_INSTALL, CMD_HOOK)))
        return option->setting || describes_sandbox(option);
    return command_in(command, FOR(CMD_RACE, CMD_MCP, CMD_BATCH)) && describes_sandbox(option);
}

/* Returns the number of words that it took. */
static int take_option(const struct syntax *syntax, char **words, struct arguments *arguments,
                       struct error *error) {
    const char *text;
    struct option found, *option = &found;
    int taken = 1, name_length = (int)strcspn(*words, "=");
    if (!options_find(syntax->command, *words, option, &text))
        return refuse(error, "unknown option '%.*s'; 'specjail %s --help' lists them", name_length, *words,
                      syntax->name);
    if (!option->value && text)
        return refuse(error, "--%s takes no value", option->name);
    /* In `--report --json` the value has been forgotten. `--report=--json` names that file. */
    bool follows = words[1] && !after_prefix(words[1], "--") &&
                   (!option->implied || options_value_follows(option, words + 1));
    if (option->value && !text)
        text = follows ? words[taken++] : option->implied;
    if (option->value && (!text || (!*text && option->offset != AT(shell_text))))
        return refuse(error, "%.*s needs a value: --%s %s", name_length, *words, option->name, option->value);
    int result = option->set(option, text, (char *)arguments + option->offset, error);
    if (result < 0)
        error_prefix(error, "--%s", option->name);
    else if (is_handed_on(syntax->command, option))
        CHECK(strings_addf(&arguments->sandbox_words, "--%s%s%s", option->name, text ? "=" : "", text ?: ""),
              error, "cannot store the option");
    return result ?: taken;
}

int options_parse(const struct syntax *syntax, char **words, struct arguments *arguments,
                  struct error *error) {
    struct strings *operands = &arguments->operands;
    for (bool ended = false; *words && !arguments->help;) {
        int taken = 1;
        if (!ended && streq(*words, "--")) {
            ended = true;
        } else if (!ended && **words == '-' && (*words)[1]) {
            TRY(taken = take_option(syntax, words, arguments, error));
        } else {
            CHECK(strings_add(operands, *words), error, "cannot store the argument");
            ended |= command_in(syntax->command, FOR(PROGRAM_COMMANDS)) &&
                     operands->count > (syntax->command == CMD_EXEC);
        }
        words += taken;
    }
    if (arguments->help || (operands->count >= syntax->least && operands->count <= syntax->most))
        return 0;
    if (operands->count < syntax->least)
        return refuse(error, "%s needs the ID of a kept run or an open sandbox; 'specjail list' shows them",
                      syntax->name);
    return refuse(error, "unexpected argument '%s'; usage: specjail %s %s", operands->items[syntax->most],
                  syntax->name, syntax->usage);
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
    free(arguments->check);
    free(arguments->shell_text);
    free(arguments->report);
    free(arguments->root);
    free(arguments->cgroup);
    free(arguments->user);
    free(arguments->cwd);
    free(arguments->connect);
    free(arguments->name);
    free(arguments->target);
}
