#include "policy/file.h"

#include "policy/cilium.h"
#include "policy/settings.h"

struct reading {
    const struct policy_file *file;
    struct policy_sources *sources;
    char *target;
    struct error *error;
};

/* Every key and section, for the lock list and to name the nearest. */
static int list_names(struct strings *names) {
    FOR_EACH(setting, &settings) {
        AUTO_FREE char *section = strndup(setting->key, strcspn(setting->key, "."));
        TRY(strings_add(names, setting->key));
        TRY(section && strings_contain(names, section) ? 0 : strings_take(names, TAKE(section)));
    }
    return 0;
}

/* Someone who knows the flag may well try its name. */
static const char *nearest_key(const char *key, const char *last_word, const struct strings *names) {
    FOR_EACH(setting, &settings)
        if (setting->flag && streq(setting->flag, last_word))
            return setting->key;
    return nearest_word(key, (const char *const *)names->items);
}

static int refuse_unknown(const struct reading *reading, const struct node *member, const char *key) {
    AUTO(strings_free) struct strings names = {0};
    CHECK(list_names(&names) ?: reading->target ? strings_add(&names, "run")
                                                : strings_add(&names, "version") ?: strings_add(&names, "targets") ?: strings_add(&names, "locked"),
          reading->error, "cannot note the setting");
    const char *nearest = nearest_key(key, member->key, &names);
    if (streq(nearest, key))
        return node_refuse(member, reading->error, "unknown key '%s'; nest it, as in '%.*s: {%s: ...}'", key,
                           (int)strcspn(key, "."), key, key + strcspn(key, ".") + 1);
    return node_refuse(member, reading->error, "unknown key '%s'; the nearest is '%s'", key, nearest);
}

/* A mask that matches nothing is no error, so these slips would leave a secret in view. */
static int check_path(const struct setting *setting, const struct node *value, struct error *error) {
    const char *text = value->text;
    if (*text == '$' || (*text == '~' && text[1] && text[1] != '/'))
        return refuse(error, "'%s': only ~/ is expanded; write ./%s for a file of that name", text, text);
    if (strchr(text, '*'))
        return refuse(error, "'%s': patterns are not expanded; name each path", text);
    if (*text == ' ' || text[strlen(text) - 1] == ' ')
        return refuse(error, "'%s' starts or ends with a space", text);
    if (strchr(text, '\n'))
        return refuse(error, "a path has a line break in it; make a list, with '- ' before each");
    if (!value->is_quoted && (*text == '-' || strchr(text, ',') || strchr(text, '\\') || strstr(text, " - ")))
        return refuse(
            error, "'%s' would be one path; write a list as [a, b] and / between names, or quote it", text);
    return 0;
}

static int check_value(const struct setting *setting, const struct node *value, const char *text,
                       struct error *error) {
    AUTO(policy_free) struct policy trial = {0};
    if (!*text)
        return refuse(error, "it needs a value");
    TRY(setting->is_path ? check_path(setting, value, error) : 0);
    return setting_names_file(setting) ? 0 : setting_apply(setting, text, NULL, &trial, error);
}

static int add_statement(struct reading *reading, const struct setting *setting, const struct node *value,
                         const char *text) {
    struct statement statement = {setting, (char *)text, reading->file, value->line, reading->target};
    if (reading->sources->statements.count >= POLICY_MAX_STATEMENTS)
        return node_refuse(value, reading->error, "a policy can have at most %d values",
                           POLICY_MAX_STATEMENTS);
    if (check_value(setting, value, text, reading->error) < 0) {
        error_prefix(reading->error, "%s", setting->key);
        return node_blame(value, -EINVAL, reading->error);
    }
    return sources_add_statement(reading->sources, &statement) < 0 ? out_of_memory(reading->error) : 0;
}

static int read_scalar(struct reading *reading, const struct setting *setting, const struct node *value) {
    if (value->kind == NODE_NULL && streq(value->text, "~") && setting->is_path)
        return node_refuse(value, reading->error, "%s: to YAML a bare ~ is nothing; write \"~\" for the home",
                           setting->key);
    TRY(node_expect(value, NODE_TEXT, setting->key, reading->error));
    return add_statement(reading, setting, value, value->text);
}

/* "env: {NAME: VALUE}", in which a name without a value is passed on. */
static int read_variables(struct reading *reading, const struct setting *setting, const struct node *map) {
    FOR_EACH(member, map) {
        TRY(member->text ? 0 : node_expect(member, NODE_TEXT, member->key, reading->error));
        AUTO_FREE char *text =
            member->kind == NODE_NULL ? strdup(member->key) : xasprintf("%s=%s", member->key, member->text);
        TRY(text ? add_statement(reading, setting, member, text) : out_of_memory(reading->error));
    }
    return 0;
}

static int read_setting(struct reading *reading, const struct setting *setting, const struct node *value) {
    if (streq(setting->key, "workspace.path") &&
        (reading->target || reading->file->source == SOURCE_WORKSPACE))
        return node_refuse(value, reading->error, "workspace.path cannot be set by %s",
                           reading->target ? "a target" : "the workspace's own file");
    if (value->kind == NODE_MAP && streq(setting->key, "env"))
        return read_variables(reading, setting, value);
    bool is_empty = value->kind == NODE_NULL && !(setting->is_path && streq(value->text, "~"));
    if (!setting_gathers(setting) || (value->kind != NODE_LIST && !is_empty))
        return read_scalar(reading, setting, value);
    FOR_EACH(item, value)
        TRY(read_scalar(reading, setting, item));
    return 0;
}

static bool is_section(const char *name) {
    FOR_EACH(setting, &settings)
        if (setting_is_within(setting, name))
            return !streq(setting->key, name);
    return false;
}

static int read_member(struct reading *reading, const struct node *member) {
    const struct setting *setting = strchr(member->key, '.') ? NULL : setting_find(member->key);
    if (setting)
        return read_setting(reading, setting, member);
    if (!is_section(member->key))
        return refuse_unknown(reading, member, member->key);
    TRY(node_expect(member, NODE_MAP, member->key, reading->error));
    FOR_EACH(inner, member) {
        AUTO_FREE char *key = xasprintf("%s.%s", member->key, inner->key);
        if (!key)
            return out_of_memory(reading->error);
        setting = setting_find(key);
        TRY(setting ? read_setting(reading, setting, inner) : refuse_unknown(reading, inner, key));
    }
    return 0;
}

static int read_target(struct reading reading, const struct node *node) {
    struct error *error = reading.error;
    const struct node *run = node->kind == NODE_TEXT ? node : node_get(node, "run");
    TRY(node_blame(node, check_name(node->key, error), error));
    TRY(run == node ? 0 : node_expect(node, NODE_MAP, node->key, error));
    TRY(run ? node_expect(run, NODE_TEXT, "run", error) : 0);
    if (run && !*run->text)
        return node_refuse(run, error, "run needs a value");
    struct policy_target *target = LIST_ADD(&reading.sources->targets);
    if (!target)
        return out_of_memory(error);
    *target =
        (struct policy_target){strdup(node->key), run ? strdup(run->text) : NULL, reading.file, node->line};
    if (!target->name || (run && !target->run))
        return out_of_memory(error);
    reading.target = node->key;
    FOR_EACH(member, node)
        TRY(member == run ? 0 : read_member(&reading, member));
    return 0;
}

static int read_targets(struct reading *reading, const struct node *targets) {
    TRY(node_expect(targets, NODE_MAP, "targets", reading->error));
    if (targets->count > POLICY_MAX_TARGETS)
        return node_refuse(targets, reading->error, "a file can have at most %d targets", POLICY_MAX_TARGETS);
    FOR_EACH(target, targets)
        TRY(read_target(*reading, target));
    return 0;
}

static int read_locks(struct reading *reading, const struct node *node) {
    AUTO(strings_free) struct strings names = {0};
    const struct node *list =
        node->kind == NODE_TEXT ? &(struct node){.items = (struct node *)node, .count = 1} : node;
    struct error *error = reading->error;
    if (reading->file->source != SOURCE_SYSTEM)
        return node_refuse(node, error, "only the system's policy file can lock settings");
    TRY(list == node ? node_expect(node, NODE_LIST, "locked", error) : 0);
    CHECK(list_names(&names), error, "cannot list the keys");
    FOR_EACH(item, list) {
        TRY(node_expect(item, NODE_TEXT, "an entry of locked", error));
        if (!strings_contain(&names, item->text))
            return node_refuse(item, error, "locked: unknown key '%s'; the nearest is '%s'", item->text,
                               nearest_key(item->text, item->text, &names));
        const struct setting *setting = setting_find(item->text);
        if (setting && !setting_is_lockable(setting))
            return node_refuse(item, error, "%s cannot be locked", setting->key);
        CHECK(strings_add(&reading->sources->locks, item->text), error, "cannot note the locks");
    }
    return 0;
}

static int read_document(struct reading *reading, const struct node *document) {
    const struct node *version = node_get(document, "version");
    TRY(node_expect(document, NODE_MAP, "a policy", reading->error));
    /* Before the keys, which a later version may have more of. */
    if (version && !streq(version->text ?: "", POLICY_VERSION) &&
        !streq(version->text ?: "", POLICY_VERSION ".0"))
        return node_refuse(version, reading->error,
                           "this specjail reads only version " POLICY_VERSION " of a policy");
    FOR_EACH(member, document) {
        if (streq(member->key, "targets"))
            TRY(read_targets(reading, member));
        else if (streq(member->key, "locked"))
            TRY(read_locks(reading, member));
        else if (member != version && !streq(member->key, "$schema"))
            TRY(read_member(reading, member));
    }
    return 0;
}

int policy_file_parse(const struct policy_file *file, struct policy_sources *sources, struct error *error) {
    AUTO(node_free) struct node documents = {0};
    TRY(sources_parse_file(file, &documents, error));
    if (cilium_recognise(&documents)) {
        struct statement whole = {setting_find("network.cilium"), file->path, file, documents.items->line,
                                  .named = file};
        return sources_add_statement(sources, &whole) < 0 ? out_of_memory(error) : 0;
    }
    if (documents.count > 1)
        return node_refuse(&documents.items[1], error,
                           "a second document starts here; a policy file has one");
    return documents.count ? read_document(&(struct reading){file, sources, NULL, error}, documents.items)
                           : 0;
}
