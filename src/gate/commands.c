#include "base/path.h"
#include "gate/shell.h"

// NOLINTBEGIN(misc-no-recursion): bounded by SHELL_MAX_DEPTH

/* Programs that run the rest of their arguments as a command. */
static const struct wrapper {
    const char *name;
    const char *valued;      /* the letters of the options that take a value */
    const char *long_valued; /* the long ones, each between spaces */
    int operands;            /* that come before the command */
} wrappers[] = {
    {"env", "uCa", " --unset --chdir --argv0 "},
    {"sudo", "CDghpRrTtUu", " --user --group --chdir --host --prompt --chroot --role --type "},
    {"doas", "uC", ""},
    {"xargs", "adEILnPs", " --arg-file --delimiter --max-args --max-procs --max-chars "},
    {"timeout", "ks", " --kill-after --signal ", 1},
    {"nice", "n", " --adjustment "},
    {"ionice", "cn", " --class --classdata "},
    {"stdbuf", "ioe", ""},
    {"time", "fo", " --format --output "},
    {"exec", "a", ""},
    {"flock", "wE", " --timeout ", 1},
    {"taskset", "", "", 1},
    {"nohup", "", ""},
    {"setsid", "", ""},
    {"command", "", ""},
    {"builtin", "", ""},
    {"busybox", "", ""},
};

static const char *const shells[] = {"sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "fish"};

static bool is_shell(const char *name) {
    FOR_TABLE(shell, shells)
        if (streq(*shell, name))
            return true;
    return false;
}

/* Returns a shell's first operand, and whether an option of one letter came before it. */
static char **shell_operand(char **argv, char letter, bool *has_letter) {
    *has_letter = false;
    while (*++argv && (**argv == '-' || **argv == '+')) {
        const char *option = *argv;
        if (streq(option, "--") || streq(option, "-"))
            return argv + 1;
        bool is_long = option[1] == '-';
        *has_letter |= !is_long && strchr(option, letter);
        argv += argv[1] &&
                (is_long ? streq(option, "--rcfile") : strchr("oO", option[strlen(option) - 1]) != NULL);
    }
    return argv;
}

bool command_reads_script(const struct shell_command *command) {
    bool is_told_to;
    if (!command->argv.count || !is_shell(path_last_name(command->argv.items[0])))
        return false;
    const char *script = *shell_operand(command->argv.items, 's', &is_told_to);
    return !script || is_told_to || streq(script, "/dev/stdin");
}

static bool takes_next_word(const struct wrapper *wrapper, const char *option) {
    if (option[1] == '-') {
        const char *found = strstr(wrapper->long_valued, option);
        return found && found[-1] == ' ' && found[strlen(option)] == ' ';
    }
    const char *valued = strpbrk(option + 1, wrapper->valued);
    return valued && !valued[1];
}

static char **wrapped_command(const struct wrapper *wrapper, char **argv) {
    bool takes_assignments = streq(wrapper->name, "env") || streq(wrapper->name, "sudo");
    for (argv++; *argv && (**argv == '-' || (takes_assignments && strchr(*argv, '='))); argv++) {
        /* `command -v NAME` only asks where it is. */
        if (streq(wrapper->name, "command") && strpbrk(*argv, "vV"))
            return NULL;
        argv += argv[1] && **argv == '-' && takes_next_word(wrapper, *argv);
    }
    for (int i = 0; i < wrapper->operands && *argv; i++)
        argv++;
    return argv;
}

/* The words end at a NULL, or with `ends_as_in_find` at ";" or "+". */
static int add_inner(struct commands *commands, size_t outer, char **argv, bool ends_as_in_find,
                     unsigned depth) {
    AUTO(shell_command_free)
    struct shell_command inner = {.piped_from = commands->items[outer].piped_from,
                                  .substitutions = commands->items[outer].substitutions,
                                  .via = outer + 1};
    for (; argv && *argv && !(ends_as_in_find && (streq(*argv, ";") || streq(*argv, "+"))); argv++)
        strings_add(&inner.argv, *argv);
    return inner.argv.count ? commands_add(commands, &inner, depth + 1) : 0;
}

static int add_text(struct commands *commands, size_t outer, char **words, size_t most, unsigned depth) {
    AUTO(buffer_free) struct buffer text = {0};
    for (size_t i = 0; i < most && words[i]; i++)
        buffer_addf(&text, "%s%s", i ? " " : "", words[i]);
    struct surroundings around = {commands->items[outer].piped_from, outer + 1, depth};
    return buffer_status(&text) ?: shell_parse_text(commands, around, buffer_text(&text));
}

static int add_started(struct commands *commands, size_t index, unsigned depth) {
    char **argv = commands->items[index].argv.items;
    const char *name = path_last_name(*argv);
    bool has_text;
    if (streq(name, "eval"))
        return add_text(commands, index, argv + 1, SIZE_MAX, depth);
    if (streq(name, "env") && argv[1] && streq(argv[1], "-S"))
        return add_text(commands, index, argv + 2, SIZE_MAX, depth);
    if (is_shell(name)) {
        char **operand = shell_operand(argv, 'c', &has_text);
        return has_text ? add_text(commands, index, operand, 1, depth) : 0;
    }
    for (char **word = argv; streq(name, "find") && *word; word++)
        if (streq(*word, "-exec") || streq(*word, "-execdir") || streq(*word, "-ok"))
            TRY(add_inner(commands, index, word + 1, true, depth));
    FOR_TABLE(wrapper, wrappers)
        if (streq(name, wrapper->name))
            return add_inner(commands, index, wrapped_command(wrapper, argv), false, depth);
    return 0;
}

int commands_add(struct commands *commands, struct shell_command *command, unsigned depth) {
    FOR_EACH(word, &command->argv)
        commands->parsed += strlen(*word) + 1;
    if (commands->count == COMMANDS_MAX || depth > SHELL_MAX_DEPTH || commands->parsed > SHELL_MAX_PARSED)
        return -EBADMSG;
    struct shell_command *slot = LIST_ADD(commands);
    *slot = *command;
    *command = (struct shell_command){0};
    int index = (int)commands->count - 1;
    if (slot->argv.count)
        TRY(add_started(commands, index, depth));
    return index;
}

// NOLINTEND(misc-no-recursion)

int commands_from_text(struct commands *commands, const char *text) {
    return shell_parse_text(commands, (struct surroundings){0}, text);
}

int commands_from_argv(struct commands *commands, const struct strings *argv) {
    AUTO(shell_command_free) struct shell_command command = {0};
    FOR_EACH(word, argv)
        strings_add(&command.argv, *word);
    int result = commands_add(commands, &command, 0);
    commands->is_partial |= result == -EBADMSG;
    return result == -ENOMEM ? result : 0;
}

void shell_command_free(struct shell_command *command) {
    strings_free(&command->argv);
    strings_free(&command->assignments);
    strings_free(&command->redirects);
}

void commands_free(struct commands *commands) {
    FOR_EACH(command, commands)
        shell_command_free(command);
    free(commands->items);
    *commands = (struct commands){0};
}
