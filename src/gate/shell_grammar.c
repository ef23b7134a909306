#include "gate/shell.h"

// NOLINTBEGIN(misc-no-recursion): bounded by SHELL_MAX_DEPTH

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static void skip_blanks(struct shell *shell) {
    while (*(shell->at += strspn(shell->at, " \t")) == '\\' && shell->at[1] == '\n')
        shell->at += 2;
    if (*shell->at == '#')
        shell->at += strcspn(shell->at, "\n");
}

static bool accept(struct shell *shell, const char *symbol) {
    const char *rest = after_prefix(shell->at, symbol);
    shell->at = rest ?: shell->at;
    return rest;
}

static bool at_keyword(const struct shell *shell, const char *keyword) {
    const char *rest = after_prefix(shell->at, keyword);
    return rest && (*keyword == ')' || strchr(" \t\n;&|()<>", *rest));
}

static bool accept_keyword(struct shell *shell, const char *keyword) {
    return at_keyword(shell, keyword) && accept(shell, keyword);
}

static int skip_word(struct shell *shell) {
    AUTO(buffer_free) struct buffer word = {0};
    skip_blanks(shell);
    return shell_read_word(shell, &word);
}

/* What a shell reads from its standard input is a program too. */
static int parse_input(struct shell *shell, size_t reader, const char *text) {
    const struct commands *commands = shell->commands;
    while (reader && reader < commands->count && commands->items[reader].via == reader)
        reader++;
    if (!reader || !command_reads_script(&commands->items[reader - 1]))
        return 0;
    return shell_parse_text(shell->commands,
                            (struct surroundings){.via = reader, .depth = shell->around.depth}, text);
}

static int read_heredoc(struct shell *shell, const struct heredoc *heredoc) {
    AUTO(buffer_free) struct buffer body = {0};
    AUTO(buffer_free) struct buffer expanded = {0};
    while (*shell->at) {
        const char *line = shell->at + (heredoc->strips_tabs ? strspn(shell->at, "\t") : 0);
        size_t length = strcspn(line, "\n");
        shell->at = line + length + (line[length] == '\n');
        if (length == strlen(heredoc->delimiter) && after_prefix(line, heredoc->delimiter))
            break;
        buffer_add(&body, line, shell->at - line);
    }
    struct shell inner = {buffer_text(&body), shell->commands, shell->around};
    int result = heredoc->expands ? shell_read_expanding(&inner, '\0', &expanded) : 0;
    while (inner.heredoc_count)
        free(inner.heredocs[--inner.heredoc_count].delimiter);
    return result ?: buffer_status(&body)
                     ?: parse_input(shell, heredoc->reader, buffer_text(heredoc->expands ? &expanded : &body));
}

static int skip_newlines(struct shell *shell) {
    int result = 0;
    for (skip_blanks(shell); !result && accept(shell, "\n"); skip_blanks(shell)) {
        for (size_t i = 0; i < shell->heredoc_count; i++) {
            result = result ?: read_heredoc(shell, &shell->heredocs[i]);
            free(shell->heredocs[i].delimiter);
        }
        shell->heredoc_count = 0;
    }
    return result;
}

/* Returns 1 if one stood here. */
static int parse_redirect(struct shell *shell, struct strings *redirects) {
    static const char *const operators[] = {"<<<", "<<-", "<<", "<>", "<&", "<",
                                            "&>>", "&>",  ">>", ">|", ">&", ">"};
    AUTO(buffer_free) struct buffer target = {0};
    const char *start = shell->at + strspn(shell->at, "0123456789"), *found = NULL;
    FOR_TABLE(candidate, operators)
        if (!found && after_prefix(start, *candidate) && start[1] != '(')
            found = *candidate;
    if (!found)
        return 0;
    shell->at = start + strlen(found);
    skip_blanks(shell);
    start = shell->at;
    TRY(shell_read_word(shell, &target));
    strings_add(redirects, found);
    strings_add(redirects, buffer_text(&target));
    if (!streq(found, "<<") && !streq(found, "<<-"))
        return 1;
    if (shell->heredoc_count == SHELL_MAX_HEREDOCS)
        return -EBADMSG;
    bool is_quoted = target.size != (size_t)(shell->at - start);
    shell->heredocs[shell->heredoc_count++] =
        (struct heredoc){xstrdup(buffer_text(&target)), found[2] == '-', !is_quoted};
    return 1;
}

static size_t assigned_name_length(const char *at) {
    size_t length = *at >= '0' && *at <= '9' ? 0 : strspn(at, NAME_LETTERS);
    const char *rest = at + length;
    if (*rest == '[') {
        rest += strcspn(rest, "] \t\n");
        rest += *rest == ']';
    }
    return after_prefix(rest, "=") || after_prefix(rest, "+=") ? length : 0;
}

static int read_simple(struct shell *shell, struct shell_command *command) {
    for (;; skip_blanks(shell)) {
        AUTO(buffer_free) struct buffer word = {0};
        int redirected = parse_redirect(shell, &command->redirects);
        TRY(redirected);
        if (redirected)
            continue;
        if (!shell_at_word(shell))
            return 0;
        size_t name = command->argv.count ? 0 : assigned_name_length(shell->at);
        TRY(shell_read_word(shell, &word));
        if (name)
            strings_take(&command->assignments, xstrndup(buffer_text(&word), name));
        else
            strings_add(&command->argv, buffer_text(&word));
    }
}

static int parse_command(struct shell *shell);

static int parse_simple(struct shell *shell) {
    AUTO(shell_command_free)
    struct shell_command command = {.piped_from = shell->around.piped_from, .via = shell->around.via};
    size_t heredocs = shell->heredoc_count, first = shell->commands->count;
    int result = read_simple(shell, &command);
    if (result == 0 && command.argv.count == 1 && accept(shell, "(")) {
        skip_blanks(shell);
        return accept(shell, ")") ? skip_newlines(shell) ?: parse_command(shell) : -EBADMSG;
    }
    if (!command.argv.count && !command.assignments.count && !command.redirects.count)
        return result;
    command.substitutions = (struct span){first, shell->commands->count};
    int index = commands_add(shell->commands, &command, shell->around.depth);
    TRY(index);
    for (size_t i = heredocs; i < shell->heredoc_count; i++)
        shell->heredocs[i].reader = index + 1;
    struct strings redirects = shell->commands->items[index].redirects;
    for (size_t i = 0; i < redirects.count; i += 2)
        if (streq(redirects.items[i], "<<<"))
            TRY(parse_input(shell, index + 1, redirects.items[i + 1]));
    return result;
}

static int parse_loop(struct shell *shell) {
    skip_blanks(shell);
    TRY(shell_skip_arithmetic(shell));
    for (skip_blanks(shell); shell_at_word(shell) && !at_keyword(shell, "do"); skip_blanks(shell))
        TRY(skip_word(shell));
    accept(shell, ";");
    return shell_parse_list(shell, "done");
}

static int parse_case(struct shell *shell) {
    TRY(skip_word(shell) ?: skip_newlines(shell));
    if (!accept_keyword(shell, "in"))
        return -EBADMSG;
    for (;;) {
        TRY(skip_newlines(shell));
        if (accept_keyword(shell, "esac"))
            return 0;
        accept(shell, "(");
        do {
            TRY(skip_word(shell));
            skip_blanks(shell);
        } while (accept(shell, "|"));
        TRY(accept(shell, ")") ? shell_parse_list(shell, ";;") : -EBADMSG);
    }
}

/* [[ … ]], in which the shell's operators are mere words. */
static int parse_test(struct shell *shell) {
    for (;;) {
        TRY(skip_newlines(shell));
        if (accept_keyword(shell, "]]"))
            return 0;
        if (*shell->at && !shell_at_word(shell))
            shell->at++;
        else
            TRY(skip_word(shell));
    }
}

static int parse_function(struct shell *shell) {
    TRY(skip_word(shell));
    skip_blanks(shell);
    accept(shell, "()");
    return skip_newlines(shell) ?: parse_command(shell);
}

/* Returns 1 if one stood here. */
static int parse_compound(struct shell *shell) {
    static const struct {
        const char *keyword, *closer;
        int (*parse)(struct shell *);
    } compounds[] = {{"{", "}"},
                     {"if", "fi"},
                     {"while", "done"},
                     {"until", "done"},
                     {"for", .parse = parse_loop},
                     {"select", .parse = parse_loop},
                     {"case", .parse = parse_case},
                     {"[[", .parse = parse_test},
                     {"function", .parse = parse_function}};
    int was_arithmetic = shell_skip_arithmetic(shell);
    if (was_arithmetic)
        return was_arithmetic;
    if (accept(shell, "("))
        return shell_parse_list(shell, ")") ?: 1;
    FOR_TABLE(compound, compounds)
        if (accept_keyword(shell, compound->keyword))
            return (compound->parse ? compound->parse(shell) : shell_parse_list(shell, compound->closer))
                       ?: 1;
    return 0;
}

static int parse_command(struct shell *shell) {
    AUTO(shell_command_free) struct shell_command rest = {.via = shell->around.via};
    const char *start = shell->at;
    if (shell->around.depth >= SHELL_MAX_DEPTH || shell->commands->parsed > SHELL_MAX_PARSED)
        return -EBADMSG;
    shell->around.depth++;
    int result = parse_compound(shell);
    if (result == 0)
        result = parse_simple(shell);
    shell->around.depth--;
    /* What redirects a compound command is listed as a command without words. */
    for (skip_blanks(shell); result > 0; skip_blanks(shell))
        result = parse_redirect(shell, &rest.redirects);
    if (result == 0 && rest.redirects.count)
        result = commands_add(shell->commands, &rest, shell->around.depth);
    return result < 0 ? result : shell->at == start ? -EBADMSG : 0;
}

static int parse_pipeline(struct shell *shell) {
    struct span outer = shell->around.piped_from;
    size_t first = outer.end > outer.first ? outer.first : shell->commands->count;
    int result = parse_command(shell);
    while (!result && !after_prefix(shell->at, "||") && (accept(shell, "|&") || accept(shell, "|"))) {
        shell->around.piped_from = (struct span){first, shell->commands->count};
        result = skip_newlines(shell) ?: parse_command(shell);
    }
    shell->around.piped_from = outer;
    return result;
}

static bool accept_closer(struct shell *shell, const char *closer) {
    if (!closer)
        return !*shell->at;
    if (!streq(closer, ";;"))
        return accept_keyword(shell, closer);
    return accept(shell, ";;&") || accept(shell, ";;") || accept(shell, ";&") || at_keyword(shell, "esac");
}

/* It is lenient about the order of the reserved words that neither open nor close anything. */
static bool accept_connective(struct shell *shell) {
    static const char *const keywords[] = {"then", "elif", "else", "do", "!", "coproc"};
    FOR_TABLE(keyword, keywords)
        if (accept_keyword(shell, *keyword))
            return true;
    if (after_prefix(shell->at, "time (") || after_prefix(shell->at, "time {"))
        return accept(shell, "time");
    return accept(shell, "&&") || accept(shell, "||") || accept(shell, ";") ||
           (!after_prefix(shell->at, "&>") && accept(shell, "&"));
}

int shell_parse_list(struct shell *shell, const char *closer) {
    for (;;) {
        TRY(skip_newlines(shell));
        if (accept_closer(shell, closer))
            return 0;
        if (!accept_connective(shell))
            TRY(parse_pipeline(shell));
    }
}

int shell_parse_text(struct commands *commands, struct surroundings around, const char *text) {
    struct shell shell = {text, commands, around};
    shell.around.depth++;
    commands->parsed += strlen(text);
    int result = around.depth >= SHELL_MAX_DEPTH ? -EBADMSG : shell_parse_list(&shell, NULL);
    while (shell.heredoc_count)
        free(shell.heredocs[--shell.heredoc_count].delimiter);
    commands->is_partial |= result == -EBADMSG;
    return result == -EBADMSG ? 0 : result;
}

// NOLINTEND(misc-no-recursion)
