/* Run by the build: write_manual OUTLINES OUTPUT writes the man pages into OUTPUT/man1, man3 and man5. A
 * subcommand's page comes from the tables behind --help; the others are outlines with one list filled in. */
#include <stdio.h>

#include "base/fd.h"
#include "base/tree.h"
#include "cli/commands.h"
#include "policy/settings.h"

#define LIST_MARK ".\\\" LIST\n"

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

static void add_subcommand(struct buffer *out, const struct syntax *syntax) {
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
    buffer_addf(out, ".SH SEE ALSO\n.BR specjail (1)%s\n",
                command_in(syntax->command, FOR(POLICY_COMMANDS)) ? ",\n.BR specjail.yaml (5)" : "");
}

static void list_subcommands(struct buffer *out) {
    const struct syntax *syntax;
    for (size_t i = 0; (syntax = subcommand_syntax(i)); i++) {
        add_between(out, ".TP\n.BR ", name_page(syntax).text, " (1)\n");
        add_between(out, "", syntax->summary, ".\n");
    }
}

static void list_settings(struct buffer *out) {
    FOR_EACH(setting, &settings) {
        add_between(out, ".TP\n\\fB", setting->key, setting_gathers(setting) ? "\\fR: a list of " : "\\fR: ");
        add_between(out, "\\fI", setting->value ?: "true or false", "\\fR");
        if (setting->flag)
            add_between(out, " (\\fB\\-\\-", setting->flag, "\\fR)");
        add_between(out, "\n", setting->help, "\n");
        add_choices(out, setting->choices, setting->help);
    }
}

static const struct outline {
    const char *name;
    int section;
    void (*list)(struct buffer *out);
} outlines[] = {{"specjail", 1, list_subcommands}, {"libspecjail", 3}, {"specjail.yaml", 5, list_settings}};

static int save(int output, const char *name, int section, const struct buffer *page, struct error *error) {
    AUTO_FREE char *path = xasprintf("man%d/%s.%d", section, name, section);
    if (!path || page->failed)
        return out_of_memory(error);
    AUTO_CLOSE int file = openat(output, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    CHECK(file < 0 ? -errno : write_all(file, page->data, page->size), error, "cannot write %s", path);
    return 0;
}

static int fill_outline(const char *from, int output, const struct outline *outline, struct error *error) {
    AUTO(buffer_free) struct buffer source = {0}, page = {0};
    AUTO_FREE char *path = xasprintf("%s/%s.%d.in", from, outline->name, outline->section);
    AUTO_FREE char *directory = xasprintf("man%d", outline->section);
    if (!path || !directory)
        return out_of_memory(error);
    /* Made anew, so that no page outlives its subcommand. */
    BEST_EFFORT(tree_remove(output, directory));
    CHECK(mkdirat(output, directory, 0755) < 0 ? -errno : 0, error, "cannot make %s", directory);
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

static int write_manual(const char *from, const char *to, struct error *error) {
    AUTO_CLOSE int output = open_at(AT_FDCWD, to, O_RDONLY | O_DIRECTORY);
    CHECK(output, error, "cannot open %s", to);
    FOR_TABLE(outline, outlines)
        TRY(fill_outline(from, output, outline, error));
    const struct syntax *syntax;
    for (size_t i = 0; (syntax = subcommand_syntax(i)); i++) {
        AUTO(buffer_free) struct buffer page = {0};
        struct page_name name = name_page(syntax);
        add_heading(&page, name.text, 1);
        add_subcommand(&page, syntax);
        TRY(save(output, name.text, 1, &page, error));
    }
    return 0;
}

/* The table of subcommands comes with specjail's own main(), which the linker sets aside for this one. */
int __wrap_main(int count, char **words); // NOLINT: the linker chooses the name
int __wrap_main(int count, char **words) {
    struct error error = {"usage: write_manual OUTLINES OUTPUT"};
    if (count == 3 && write_manual(words[1], words[2], &error) == 0)
        return 0;
    fprintf(stderr, "write_manual: %s\n", error.text);
    return 1;
}
