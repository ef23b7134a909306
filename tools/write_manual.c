/* Run by the build: write_manual OUTLINES REFERENCE OUTPUT writes the man pages into OUTPUT/man1, man3 and
 * man5. A subcommand's page comes from the tables behind --help, and its outline if it has one. The others
 * are outlines with one list filled in. OUTPUT/cli.md is the Markdown page REFERENCE with its tables renewed.
 */
#include <stdio.h>

#include "base/fd.h"
#include "base/tree.h"
#include "cli/commands.h"
#include "cli/tasks.h"
#include "policy/settings.h"
#include "rego/builtins.h"

#define LIST_MARK ".\\\" LIST\n"
#define END_MARK "<!-- end of the generated part -->\n"

/* Appends text so that roff shows it as it is. */
static void add_text(struct buffer *out, const char *text) {
    static const char *const escapes[UINT8_MAX + 1] = {
        ['\\'] = "\\e", ['-'] = "\\-", ['\''] = "\\(aq", ['`'] = "\\(ga", ['~'] = "\\(ti", ['^'] = "\\(ha"};
    for (; *text; text++) {
        if (*text == '.' && out->data && out->data[out->size - 1] == '\n')
            buffer_add_text(out, "\\&");
        if (*text == '\n' && text[1] == '\n')
            buffer_add_text(out, "\n.PP");
        else if (escapes[(uint8_t)*text])
            buffer_add_text(out, escapes[(uint8_t)*text]);
        else
            buffer_add(out, text, 1);
    }
}

static void add_between(struct buffer *out, const char *before, const char *text, const char *after) {
    buffer_add_text(out, before);
    add_text(out, text);
    buffer_add_text(out, after);
}

struct page_name {
    char text[64];
};

static struct page_name name_page(const struct syntax *syntax) {
    struct page_name name;
    snprintf(name.text, sizeof name.text, "specjail-%s", syntax->name);
    for (char *space; (space = strchr(name.text, ' '));)
        *space = '-';
    return name;
}

/* There is no date, so that a build can be reproduced. Flags and paths must not be hyphenated. */
static void add_heading(struct buffer *out, const char *name, int section) {
    add_between(out, ".TH ", name, "");
    buffer_addf(out, " %d \"\" \"specjail " SPECJAIL_VERSION "\" \"specjail manual\"\n", section);
    buffer_add_text(out, ".nr HY 0\n.nh\n.ad l\n");
}

/* Unless the help names them all. */
static void add_choices(struct buffer *out, const char *const *choices, const char *help) {
    bool all_named = true;
    for (size_t i = 0; choices && choices[i]; i++)
        all_named &= strstr(help, choices[i]) != NULL;
    for (size_t i = 0; !all_named && choices[i]; i++)
        add_between(out, i ? ", \\fB" : ".br\nOne of: \\fB", choices[i], choices[i + 1] ? "\\fR" : "\\fR\n");
}

static void add_option(struct buffer *out, const struct option *option) {
    buffer_add_text(out, ".TP\n");
    if (option->letter)
        buffer_addf(out, "\\fB\\-%c\\fR, ", option->letter);
    add_between(out, "\\fB\\-\\-", option->name, "\\fR");
    if (option->value)
        add_between(out, option->implied ? "[=\\fI" : " \\fI", option->value,
                    option->implied ? "\\fR]" : "\\fR");
    add_between(out, "\n", option->help,
                option->setting && setting_gathers(option->setting) ? " (repeatable)\n" : "\n");
    add_choices(out, option->choices, option->help);
}

static void add_subcommand(struct buffer *out, const struct syntax *syntax, const char *outline) {
    AUTO_FREE char *usage = xasprintf("specjail %s %s", syntax->name, syntax->usage);
    add_between(out, ".SH NAME\n", name_page(syntax).text, " \\- ");
    add_between(out, "", syntax->summary, "\n.SH SYNOPSIS\n");
    out->failed |= !usage;
    for (char *rest = usage, *line; (line = strsep(&rest, "\n"));)
        add_between(out, "", line + strspn(line, " "), rest ? "\n.br\n" : "\n");
    add_between(out, ".SH DESCRIPTION\n", syntax->summary, ".\n");
    if (syntax->remarks)
        add_between(out, ".PP\n", syntax->remarks, "\n");
    buffer_add_text(out, ".SH OPTIONS\n");
    struct option option;
    for (size_t i = 0; options_next(syntax->command, &i, &option);)
        add_option(out, &option);
    buffer_addf(out, "%s.SH SEE ALSO\n.BR specjail (1)%s\n", outline,
                command_in(syntax->command, FOR(POLICY_COMMANDS)) ? ",\n.BR specjail.yaml (5)" : "");
}

static void list_subcommands(struct buffer *out) {
    const struct syntax *syntax;
    for (size_t task = 0; task_title(task); task++) {
        add_between(out, ".SS ", task_title(task), "\n");
        for (size_t i = 0; (syntax = task_syntax(task, i)); i++) {
            add_between(out, ".TP\n.BR ", name_page(syntax).text, " (1)\n");
            add_between(out, "", syntax->summary, ".\n");
        }
    }
}

/* Which values an untrusted file, or any source under a lock, may still set. */
static void add_order(struct buffer *out, const struct setting *setting) {
    if (setting->kind == SETTING_NUMBER)
        buffer_add_text(out, ".br\nLess is tighter.\n");
    else if (setting->latitude && setting_gathers(setting))
        buffer_add_text(out, ".br\nOne more is tighter.\n");
    if (setting->kind > SETTING_CHOICE || !setting->latitude)
        return;
    const char *const *values = setting->choices ?: WORDS("false", "true");
    const char *before = ".br\nFrom tight to loose: ";
    for (int level = '0'; level <= '9'; level++)
        for (size_t i = 0; values[i]; i++)
            if (setting->latitude[i] == level) {
                add_between(out, before, values[i], "");
                before = strchr(setting->latitude + i + 1, level) ? " = " : " < ";
            }
    buffer_add_text(out, "\n");
}

static void list_settings(struct buffer *out) {
    FOR_EACH(setting, &settings) {
        add_between(out, ".TP\n\\fB", setting->key, setting_gathers(setting) ? "\\fR: a list of " : "\\fR: ");
        add_between(out, "\\fI", setting->value ?: "true or false", "\\fR");
        if (setting->flag)
            add_between(out, " (\\fB\\-\\-", setting->flag, "\\fR)");
        add_between(out, "\n", setting->help, "\n");
        add_choices(out, setting->choices, setting->help);
        add_order(out, setting);
        if (setting->bypasses)
            add_between(out, ".br\nLocked along with any of: ", setting->bypasses, "\n");
    }
}

/* Operators, and what opa makes of other syntax, have names that no policy spells. */
static void list_builtins(struct buffer *out) {
    static const char operators[] = " equal neq lt lte gt gte plus minus mul div rem and or ";
    FOR_TABLE(builtin, rego_signatures) {
        char word[sizeof builtin->name + 2];
        snprintf(word, sizeof word, " %s ", builtin->name);
        if (!strstr(operators, word) && !after_prefix(builtin->name, "internal."))
            add_between(out, ".B ", builtin->name, "\n");
    }
}

static const struct outline {
    const char *name;
    int section;
    void (*list)(struct buffer *out);
} outlines[] = {{"specjail", 1, list_subcommands},
                {"libspecjail", 3},
                {"specjail.yaml", 5, list_settings},
                {"specjail.rego", 5, list_builtins}};

static int save_as(int output, const char *path, const struct buffer *page, struct error *error) {
    if (!path || page->failed)
        return out_of_memory(error);
    AUTO_CLOSE int file = openat(output, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    CHECK(file < 0 ? -errno : write_all(file, page->data, page->size), error, "cannot write %s", path);
    return 0;
}

static int save(int output, const char *name, int section, const struct buffer *page, struct error *error) {
    AUTO_FREE char *path = xasprintf("man%d/%s.%d", section, name, section);
    return save_as(output, path, page, error);
}

static int fill_outline(const char *from, int output, const struct outline *outline, struct error *error) {
    AUTO(buffer_free) struct buffer source = {0}, page = {0};
    AUTO_FREE char *path = xasprintf("%s/%s.%d.in", from, outline->name, outline->section);
    if (!path)
        return out_of_memory(error);
    CHECK(read_file(AT_FDCWD, path, &source, MIB), error, "cannot read %s", path);
    const char *text = buffer_text(&source), *mark = strstr(text, LIST_MARK);
    if (!mark != !outline->list)
        return refuse(error, "%s has no place for its list, or no list for that place", path);
    add_heading(&page, outline->name, outline->section);
    if (mark) {
        buffer_add(&page, text, (size_t)(mark - text));
        outline->list(&page);
    }
    buffer_add_text(&page, mark ? mark + strlen(LIST_MARK) : text);
    return save(output, outline->name, outline->section, &page, error);
}

static int write_subcommand(const char *from, int output, const struct syntax *syntax, struct error *error) {
    AUTO(buffer_free) struct buffer outline = {0}, page = {0};
    struct page_name name = name_page(syntax);
    AUTO_FREE char *path = xasprintf("%s/%s.1.in", from, name.text);
    int result = path ? read_file(AT_FDCWD, path, &outline, MIB) : -ENOMEM;
    CHECK(result == -ENOENT ? 0 : result, error, "cannot read the outline of %s", name.text);
    add_heading(&page, name.text, 1);
    add_subcommand(&page, syntax, buffer_text(&outline));
    return save(output, name.text, 1, &page, error);
}

/* Appends text to a cell of a Markdown table, with a backslash before each of `special`. */
static void add_cell(struct buffer *out, const char *before, const char *text, const char *special) {
    buffer_add_text(out, before);
    for (; *text; text++)
        buffer_addf(out, strchr(special, *text) ? "\\%c" : "%c", *text);
}

static void add_flag(struct buffer *out, const struct option *option) {
    buffer_addf(out, option->letter ? "`-%c, " : "`", option->letter);
    buffer_addf(out, "--%s", option->name);
    if (option->value)
        add_cell(out, option->implied ? "[=" : " ", option->value, "|");
    buffer_add_text(out, option->implied ? "]`" : "`");
}

/* The options that `syntax` does not share with all that take a policy. */
static void add_own_flags(struct buffer *out, const struct syntax *syntax) {
    bool has_policy = command_in(syntax->command, FOR(POLICY_COMMANDS));
    buffer_add_text(out, has_policy ? " POLICY" : "");
    struct option option;
    for (size_t i = 0; options_next(syntax->command, &i, &option);)
        if (!streq(option.name, "help") &&
            !(has_policy && (option.setting || streq(option.name, "policy")))) {
            buffer_add_text(out, " ");
            add_flag(out, &option);
        }
}

static void tabulate_commands(struct buffer *out) {
    const struct syntax *syntax;
    for (size_t task = 0; task_title(task); task++) {
        buffer_addf(out, "\n### %s\n\n| Command | Job | Options |\n|---|---|---|\n", task_title(task));
        for (size_t i = 0; (syntax = task_syntax(task, i)); i++) {
            AUTO_FREE char *usage = xasprintf("specjail %s %s", syntax->name, syntax->usage);
            out->failed |= !usage;
            buffer_add_text(out, "| `");
            const char *before = "";
            for (char *rest = usage, *word; (word = strsep(&rest, " "));) {
                bool ends_line = *word && word[strlen(word) - 1] == '\n';
                word[strcspn(word, "\n")] = 0;
                if (*word && !streq(word, "[OPTIONS]")) {
                    add_cell(out, before, word, "|");
                    before = " ";
                }
                before = ends_line ? "`<br>`" : before;
            }
            add_cell(out, "` | ", syntax->summary, "|*");
            buffer_add_text(out, " |");
            add_own_flags(out, syntax);
            buffer_add_text(out, " |\n");
        }
    }
}

static void add_meaning(struct buffer *out, const char *help, const struct setting *setting) {
    add_cell(out, " | ", help, "|*");
    buffer_add_text(out, setting && setting_gathers(setting) ? " (repeatable) |\n" : " |\n");
}

static void tabulate_options(struct buffer *out) {
    buffer_add_text(out, "\n| Option | Key | Meaning |\n|---|---|---|\n");
    struct option option;
    for (size_t i = 0; options_next(CMD_RUN, &i, &option);) {
        buffer_add_text(out, "| ");
        add_flag(out, &option);
        buffer_addf(out, option.setting ? " | `%s`" : " |", option.setting ? option.setting->key : NULL);
        add_meaning(out, option.help, option.setting);
    }
}

static void tabulate_keys(struct buffer *out) {
    buffer_add_text(out, "\n| Key | Meaning |\n|---|---|\n");
    FOR_EACH(setting, &settings)
        if (!setting->flag) {
            buffer_addf(out, "| `%s: %s`", setting->key, setting->value ?: "true");
            add_meaning(out, setting->help, setting);
        }
}

/* In the order of the page. Each stands between its mark and the next END_MARK. */
static const struct {
    const char *mark;
    void (*add)(struct buffer *out);
} tables[] = {
    {"<!-- generated by ./dev reference: commands -->\n", tabulate_commands},
    {"<!-- generated by ./dev reference: options -->\n", tabulate_options},
    {"<!-- generated by ./dev reference: keys -->\n", tabulate_keys},
};

static int renew_reference(const char *path, int output, struct error *error) {
    AUTO(buffer_free) struct buffer source = {0}, page = {0};
    CHECK(read_file(AT_FDCWD, path, &source, MIB), error, "cannot read %s", path);
    const char *rest = buffer_text(&source);
    FOR_TABLE(table, tables) {
        const char *mark = strstr(rest, table->mark), *end = mark ? strstr(mark, END_MARK) : NULL;
        if (!end)
            return refuse(error, "%s lacks these lines:\n%s%s", path, table->mark, END_MARK);
        buffer_add(&page, rest, (size_t)(mark - rest) + strlen(table->mark));
        table->add(&page);
        buffer_add_text(&page, "\n");
        rest = end;
    }
    buffer_add_text(&page, rest);
    return save_as(output, "cli.md", &page, error);
}

static int write_manual(const char *from, const char *reference, const char *to, struct error *error) {
    AUTO_CLOSE int output = open_at(AT_FDCWD, to, O_RDONLY | O_DIRECTORY);
    CHECK(output, error, "cannot open %s", to);
    /* Made anew, so that no page outlives its subcommand. */
    static const char *const directories[] = {"man1", "man3", "man5"};
    FOR_TABLE(directory, directories) {
        BEST_EFFORT(tree_remove(output, *directory));
        CHECK(mkdirat(output, *directory, 0755) < 0 ? -errno : 0, error, "cannot make %s", *directory);
    }
    FOR_TABLE(outline, outlines)
        TRY(fill_outline(from, output, outline, error));
    const struct syntax *syntax;
    for (size_t i = 0; (syntax = subcommand_syntax(i)); i++)
        TRY(write_subcommand(from, output, syntax, error));
    return renew_reference(reference, output, error);
}

/* The table of subcommands comes with specjail's own main(), which the linker sets aside for this one. */
int __wrap_main(int count, char **words); // NOLINT: the linker chooses the name
int __wrap_main(int count, char **words) {
    struct error error = {"usage: write_manual OUTLINES REFERENCE OUTPUT"};
    if (count == 4 && write_manual(words[1], words[2], words[3], &error) == 0)
        return 0;
    fprintf(stderr, "write_manual: %s\n", error.text);
    return 1;
}
