/* Takes the yaml helper's answer about a policy file. */
#include "policy/document.h"
#include "policy/file.h"
#include "policy/settings.h"
#include "policy/sources.h"

static int take_statement(struct policy_sources *sources, struct statement statement, struct error *error) {
    if (!statement.setting || !*statement.text)
        return refuse(error, "the yaml helper sent a bad setting");
    if (word_among(statement.setting->key, WORDS("workspace.path", "workspace.no_policy")) &&
        (statement.target || statement.file->source == SOURCE_WORKSPACE))
        return refuse(error, "%s cannot be set by %s", statement.setting->key,
                      statement.target ? "a target" : "the workspace's own file");
    if (setting_is_within(statement.setting, "agent") && statement.file->source == SOURCE_WORKSPACE)
        return refuse(error, "%s cannot be set by the workspace's own file", statement.setting->key);
    if (sources->statements.count >= POLICY_MAX_STATEMENTS)
        return refuse(error, "a policy can have at most %d values", POLICY_MAX_STATEMENTS);
    sources_add_statement(sources, statement);
    return 0;
}

/* The helper may have been taken over, so all that a file must not say is refused here. A value is parsed
 * only when it is applied, as a flag's is. */
static int take_entry(struct policy_sources *sources, struct policy_file *file, struct reader *in,
                      unsigned line, struct error *error) {
    AUTO_FREE char *target = read_string(in), *key = read_string(in), *value = read_string(in);
    if (!target || !key || !value || (*target && check_name(target, error) < 0) ||
        (file->is_named && !streq(key, ENTRY_RULE)))
        return refuse(error, "the yaml helper sent a bad entry");
    struct statement statement = {setting_find(key), value, file, line, *target ? target : NULL};
    if (streq(key, ENTRY_CILIUM))
        statement = (struct statement){setting_find("network.cilium"), file->path, file, line, .named = file};
    if (streq(key, ENTRY_RULE) && file->rules.count < 3 * (size_t)NETWORK_MAX_RULES)
        strings_add(&file->rules, value);
    else if (streq(key, ENTRY_LOCK) && file->source == SOURCE_SYSTEM)
        strings_add(&sources->locks, value);
    else if (streq(key, ENTRY_TARGET) && *target && file->target_count++ < POLICY_MAX_TARGETS)
        *LIST_ADD(&sources->targets) =
            (struct policy_target){TAKE(target), *value ? TAKE(value) : NULL, file, line};
    else
        return take_statement(sources, statement, error);
    return 0;
}

int sources_take_entries(struct policy_sources *sources, struct policy_file *file, struct reader entries,
                         struct error *error) {
    while (entries.left) {
        unsigned line = read_u32(&entries);
        if (take_entry(sources, file, &entries, line, error) < 0) {
            error_prefix(error, "%s:%u", file->path, line);
            return -EINVAL;
        }
    }
    return 0;
}
