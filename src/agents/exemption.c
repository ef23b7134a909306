#include "agents/exemption.h"

#include "agents/wrapping.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/path.h"

bool exemption_is_possible(const char *program) {
    return !program[strspn(program, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./")];
}

char *exemption_for_codex(const char *program) {
    AUTO_JSON json_t *pattern = json_pack("[s, s]", program, WRAPPED_COMMAND);
    AUTO_FREE char *words = json_dumps(pattern, 0);
    return words ? xasprintf("prefix_rule(pattern=%s, decision=\"allow\")", words) : NULL;
}

char *exemption_for_claude(const char *program) {
    return xasprintf("%s " WRAPPED_COMMAND " *", program);
}

static int remove_rule(int directory) {
    AUTO_CLOSE int rules = open_beneath(directory, "rules", O_PATH | O_DIRECTORY);
    int result = rules < 0 ? -ENOENT : sys(unlinkat(rules, path_last_name(CODEX_RULE_FILE), 0));
    if (result == 0)
        unlinkat(directory, "rules", AT_REMOVEDIR);
    return result == -ENOENT ? 0 : result;
}

static int write_rule(int directory, const char *program) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_FREE char *rule = exemption_for_codex(program);
    AUTO_CLOSE int rules = rule ? open_or_make_directory(directory, "rules", 0700) : -ENOMEM;
    TRY(rules);
    buffer_addf(&text, "# 'specjail hook install' and 'uninstall' replace this file.\n%s\n", rule);
    return replace_file(rules, path_last_name(CODEX_RULE_FILE), &text);
}

int exemption_set_for_codex(const char *settings, bool project, const char *program, struct error *error) {
    AUTO_FREE char *parent = xstrdup(settings);
    path_to_parent(parent);
    AUTO_CLOSE int directory = project ? open_canonical(parent, O_PATH | O_DIRECTORY)
                                       : open_at(AT_FDCWD, parent, O_PATH | O_DIRECTORY);
    if (program)
        CHECK(directory < 0 ? directory : write_rule(directory, program), error,
              "cannot write %s/" CODEX_RULE_FILE, parent);
    else if (directory >= 0)
        CHECK(remove_rule(directory), error, "cannot remove %s/" CODEX_RULE_FILE, parent);
    return 0;
}
