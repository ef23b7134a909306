/* Editors' settings in which no changed key can start a program. Any extension may read a command from a key
 * of its own, so this is an allow-list. */
#include <strings.h>

#include "base/jsonc.h"
#include "base/text.h"
#include "changes/protected_marks.h"

/* A larger file is held. */
#define MAX_FILE MIB

/* Formatting and code actions on save are absent: they run a tool, which loads the project's configuration.
 */
static const char harmless_keys[] =
    /* Visual Studio Code */
    " editor.tabSize editor.indentSize editor.insertSpaces editor.detectIndentation editor.useTabStops"
    " editor.autoIndent editor.trimAutoWhitespace editor.rulers editor.wordWrap editor.wordWrapColumn"
    " editor.wrappingIndent editor.wordSeparators editor.renderWhitespace editor.renderControlCharacters"
    " editor.renderLineHighlight editor.lineNumbers editor.lineHeight editor.fontSize editor.fontFamily"
    " editor.fontWeight editor.fontLigatures editor.cursorStyle editor.cursorBlinking editor.folding"
    " editor.minimap.enabled editor.stickyScroll.enabled editor.scrollBeyondLastLine editor.linkedEditing"
    " editor.bracketPairColorization.enabled editor.guides.bracketPairs editor.guides.indentation"
    " editor.autoClosingBrackets editor.autoClosingQuotes editor.quickSuggestions editor.suggestSelection"
    " editor.snippetSuggestions editor.tabCompletion editor.inlayHints.enabled "
    "editor.tokenColorCustomizations"
    " diffEditor.ignoreTrimWhitespace diffEditor.renderSideBySide"
    " files.eol files.encoding files.autoGuessEncoding files.insertFinalNewline files.trimFinalNewlines"
    " files.trimTrailingWhitespace files.exclude files.watcherExclude files.associations "
    "files.readonlyInclude"
    " files.readonlyExclude search.exclude search.useIgnoreFiles search.followSymlinks"
    " explorer.compactFolders explorer.sortOrder explorer.excludeGitIgnore explorer.fileNesting.enabled"
    " explorer.fileNesting.expand explorer.fileNesting.patterns breadcrumbs.enabled window.title "
    "window.zoomLevel"
    " workbench.colorTheme workbench.iconTheme workbench.colorCustomizations workbench.tree.indent"
    " workbench.editor.labelFormat workbench.editor.customLabels.patterns peacock.color"
    " git.ignoreLimitWarning git.inputValidationLength git.inputValidationSubjectLength git.branchProtection"
    " cSpell.words cSpell.ignoreWords cSpell.flagWords cSpell.ignorePaths cSpell.language"
    " python.analysis.typeCheckingMode python.analysis.autoImportCompletions"
    " javascript.preferences.quoteStyle javascript.preferences.importModuleSpecifier"
    " typescript.preferences.quoteStyle typescript.preferences.importModuleSpecifier"
    /* Zed */
    " tab_size hard_tabs soft_wrap preferred_line_length wrap_guides show_wrap_guides show_whitespaces"
    " ensure_final_newline_on_save remove_trailing_whitespace_on_save file_scan_exclusions file_types ";

/* The objects in which settings can stand. */
enum scope {
    SCOPE_SETTINGS,
    SCOPE_WORKSPACE, /* the top of a .code-workspace */
    SCOPE_LANGUAGES, /* Zed's settings for each language */
    SCOPE_NONE
};

static enum scope scope_below(enum scope scope, const char *key) {
    if (scope == SCOPE_WORKSPACE)
        return streq(key, "settings") ? SCOPE_SETTINGS : SCOPE_NONE;
    if (scope == SCOPE_LANGUAGES || (*key == '[' && ends_with(key, "]")))
        return SCOPE_SETTINGS;
    return streq(key, "languages") ? SCOPE_LANGUAGES : SCOPE_NONE;
}

static bool is_harmless(enum scope scope, const char *key, const json_t *value) {
    AUTO_FREE char *word = xasprintf(" %s ", key);
    if (scope == SCOPE_SETTINGS)
        return !strchr(key, ' ') && strstr(harmless_keys, word);
    /* Another folder would bring settings of its own. */
    return scope == SCOPE_WORKSPACE && streq(key, "folders") && json_array_size(value) == 1 &&
           json_object_size(json_array_get(value, 0)) == 1 &&
           streq(json_get_text(json_array_get(value, 0), "path"), ".");
}

/* Whether all that `one` has and `other` lacks is harmless. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by jansson's limit on depth
static bool adds_nothing(enum scope scope, json_t *one, const json_t *other) {
    const char *key;
    json_t *value;
    json_object_foreach(one, key, value) {
        const json_t *counterpart = json_object_get(other, key);
        enum scope below = json_is_object(value) ? scope_below(scope, key) : SCOPE_NONE;
        if (below != SCOPE_NONE ? !adds_nothing(below, value, counterpart)
                                : !json_equal(value, counterpart) && !is_harmless(scope, key, value))
            return false;
    }
    return true;
}

/* Editors differ on whether a lone CR, U+2028 or U+2029 ends a comment, so one could hide a key from us. */
static bool parse(struct jsonc *document) {
    const char *text = buffer_text(&document->text);
    for (const char *at = text; (at = strchr(at, '\r')); at++)
        if (at[1] != '\n')
            return false;
    return !strstr(text, "\u2028") && !strstr(text, "\u2029") &&
           jsonc_parse(document, &(struct error){0}) == 0;
}

bool editor_change_is_harmless(const struct planned_tree *planned, uint32_t index) {
    const struct entry *entry = &planned->plan->items[index];
    AUTO(jsonc_free) struct jsonc before = {0}, after = {0};
    enum scope scope = strcasecmp(entry->name, "settings.json") == 0 ? SCOPE_SETTINGS
                       : ends_with(entry->name, ".code-workspace")   ? SCOPE_WORKSPACE
                                                                     : SCOPE_NONE;
    return scope != SCOPE_NONE && S_ISREG(entry->after.mode) &&
           changes_read(planned->changes, index, AFTER, &after.text, MAX_FILE) == 0 &&
           host_read(planned, index, &before.text, MAX_FILE) == 0 && parse(&before) && parse(&after) &&
           adds_nothing(scope, after.root, before.root) && adds_nothing(scope, before.root, after.root);
}
