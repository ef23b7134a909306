#include "policy/grants.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/once.h"
#include "policy/places.h"
#include "policy/units.h"

#define HEADER "specjail grants 1\n"
#define MAX_VALUE PATH_MAX
#define MAX_RECORD (4 * MIB)

static void add_head(struct buffer *record, const char *workspace) {
    buffer_add_text(record, HEADER);
    text_add_safe(record, workspace);
    buffer_add_text(record, "\n");
}

static int append(struct grants *grants, const struct setting *setting, const char *value, unsigned line,
                  struct error *error) {
    if (grants->count == GRANTS_MAX)
        return refuse(error, "a workspace can have at most %d grants", GRANTS_MAX);
    *LIST_ADD(grants) = (struct grant){setting, xstrdup(value), line};
    return 0;
}

static int parse(char *rest, struct grants *grants, struct error *error) {
    for (unsigned number = 3; *rest; number++) {
        char *value = strsep(&rest, "\n");
        const struct setting *setting = setting_find(strsep(&value, " "));
        if (!rest || !value || !*value || !setting || !setting->flag || streq(setting->key, "workspace.path"))
            return refuse(error, "line %u is damaged", number);
        TRY(append(grants, setting, value, number, error));
    }
    return 0;
}

int grants_read(int section, const char *workspace, struct grants *grants, struct error *error) {
    AUTO(buffer_free) struct buffer record = {0};
    AUTO(buffer_free) struct buffer head = {0};
    int result = read_file(section, state_file_name(workspace).text, &record, MAX_RECORD);
    if (result == -ENOENT)
        return 0;
    add_head(&head, workspace);
    CHECK(result ?: buffer_status(&head), error, "cannot read the grants of %s", workspace);
    if (!after_prefix(buffer_text(&record), HEADER))
        result = refuse(error, "this specjail reads only version 1");
    else if (!after_prefix(record.data, head.data) || strlen(record.data) != record.size)
        result = refuse(error, "they are damaged, or another workspace's");
    else
        result = parse(record.data + head.size, grants, error);
    if (result < 0)
        error_prefix(error, "cannot use the grants of %s ('specjail allow --revoke --all' drops them)",
                     workspace);
    return result;
}

int grants_write(int section, const char *workspace, const struct grants *grants, struct error *error) {
    AUTO(buffer_free) struct buffer record = {0};
    struct short_text name = state_file_name(workspace);
    add_head(&record, workspace);
    FOR_EACH(grant, grants)
        buffer_addf(&record, "%s %s\n", grant->setting->key, grant->value);
    int result = grants->count ? replace_file(section, name.text, &record)
                               : sys(unlinkat(section, name.text, 0)) ?: sys(fsync(section));
    CHECK(result == -ENOENT && !grants->count ? 0 : result, error, "cannot record the grants of %s",
          workspace);
    return 0;
}

bool grants_remove(struct grants *grants, const struct setting *setting, const char *value) {
    FOR_EACH(grant, grants) {
        if (grant->setting != setting || (setting_gathers(setting) && !streq(grant->value, value)))
            continue;
        free(grant->value);
        memmove(grant, grant + 1, (--grants->count - (grant - grants->items)) * sizeof *grant);
        return true;
    }
    return false;
}

int grants_add(struct grants *grants, const struct setting *setting, const char *value, struct error *error) {
    const struct setting *discard = setting_find("changes.discard"), *commit = setting_find("changes.commit"),
                         *keep = setting_find("changes.keep");
    if (strchr(value, '\n') || strlen(value) > MAX_VALUE)
        return refuse(error, "--%s: a grant is one line of at most %d bytes", setting->flag, MAX_VALUE);
    grants_remove(grants, setting, value);
    /* Within one source these would contradict each other. */
    if (setting == commit || setting == keep)
        grants_remove(grants, discard, "");
    if (setting == discard) {
        grants_remove(grants, commit, "");
        grants_remove(grants, keep, "");
    }
    return append(grants, setting, value, 0, error);
}

void grants_free(struct grants *grants) {
    FOR_EACH(grant, grants)
        free(grant->value);
    free(grants->items);
    *grants = (struct grants){0};
}

int grants_load(struct policy_sources *sources, int state, struct error *error) {
    AUTO(resolved_free) struct resolved workspace = {0};
    AUTO(grants_free) struct grants grants = {0};
    AUTO_FREE char *directory = NULL;
    AUTO_CLOSE int section = state < 0 ? -ENOENT : open_beneath(state, GRANTS_SECTION, O_PATH | O_DIRECTORY);
    /* A workspace that cannot be found is layout_find()'s to explain. */
    if (section == -ENOENT || !sources->workspace || path_resolve(sources->workspace, &workspace) < 0)
        return 0;
    CHECK(section, error, "cannot read the grants of %s", workspace.path);
    TRY(grants_read(section, workspace.path, &grants, error));
    once_read(section, workspace.path, &grants);
    if (!grants.count)
        return 0;
    CHECK(read_link(AT_FDCWD, fd_path(section).text, &directory), error, "cannot work without /proc");
    AUTO_FREE char *path = path_join(directory, state_file_name(workspace.path).text);
    struct policy_file *file = sources_add_file(sources, path, SOURCE_GRANT);
    FOR_EACH(grant, &grants) {
        buffer_addf(&file->bytes, "%s %s\n", grant->setting->key, grant->value);
        sources_add_statement(sources, (struct statement){grant->setting, grant->value, file, grant->line});
    }
    CHECK(buffer_status(&file->bytes), error, "cannot describe the grants");
    return 0;
}

bool grant_is_live(const struct setting *setting) {
    return word_among(setting->key, WORDS("network.hosts", "network.presets", "network.publish",
                                          "changes.allow", "network.requests", "git.fetch", "git.push"));
}
