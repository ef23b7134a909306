#include "agents/whole/profile.h"

#include "base/cursor.h"
#include "base/private.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/settings.h"

#define SUFFIX ".yaml"

/* policy/agents has these. */
extern const char claude_profile[], codex_profile[], gemini_profile[], opencode_profile[];
static const struct {
    const char *name, *text;
} shipped[] = {{"claude", claude_profile},
               {"codex", codex_profile},
               {"gemini", gemini_profile},
               {"opencode", opencode_profile}};

static char *own_directory(const struct places *places) {
    return place_expand("$XDG_CONFIG_HOME/specjail/agents", places->home)
               ?: place_in_home("~/.config/specjail/agents", places->home);
}

void profile_list(const struct places *places, struct strings *names) {
    AUTO(strings_free) struct strings files = {0};
    AUTO_FREE char *path = own_directory(places);
    AUTO_CLOSE int directory = open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY);
    FOR_TABLE(profile, shipped)
        strings_add(names, profile->name);
    directory_list(directory, &files);
    strings_sort(&files);
    FOR_EACH(file, &files) {
        AUTO_FREE char *name =
            ends_with(*file, SUFFIX) ? xstrndup(*file, strlen(*file) - strlen(SUFFIX)) : NULL;
        if (name && !strings_contain(names, name))
            strings_add(names, name);
    }
}

static int refuse_unknown(const char *name, const struct places *places, struct error *error) {
    AUTO(strings_free) struct strings names = {0};
    AUTO(buffer_free) struct buffer list = {0};
    AUTO_FREE char *directory = own_directory(places);
    profile_list(places, &names);
    FOR_EACH(known, &names)
        buffer_addf(&list, "%s%s", !list.size ? "" : known[1] ? ", " : " and ", *known);
    if (!*name)
        return refuse(error, "agent needs a client, which is one of %s", buffer_text(&list));
    return refuse(error, "unknown client '%.100s'; it is one of %s, or has a profile in %s", name,
                  buffer_text(&list), directory);
}

static int load_own(const char *path, struct policy_sources *sources, struct error *error) {
    AUTO_CLOSE int fd = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    CHECK(fd, error, "cannot read %s", path);
    TRY(private_file_check(fd, path, error));
    struct policy_file *file = sources_add_file(sources, path, SOURCE_USER);
    CHECK(read_all(fd, &file->bytes, DOCUMENT_MAX_SIZE), error, "cannot read %s", path);
    TRY(sources_parse_file(sources, file, error));
    FOR_EACH(statement, &sources->statements)
        if (statement->file == file && setting_names_file(statement->setting))
            return refuse(error, "%s:%u: a profile cannot name other files; put %s into a file for --policy",
                          path, statement->line, statement->setting->key);
    return 0;
}

int profile_load(const char *name, const struct places *places, struct policy *policy, struct error *error) {
    AUTO_FREE char *directory = own_directory(places), *own = xasprintf("%s/%s" SUFFIX, directory, name);
    struct policy_sources *sources = &policy->sources;
    FOR_TABLE(profile, shipped) {
        if (!streq(profile->name, name))
            continue;
        struct policy_file *file =
            sources_add_file(sources, short_format("/(profile)/%s" SUFFIX, name).text, SOURCE_USER);
        buffer_add_text(&file->bytes, profile->text);
        TRY(sources_parse_file(sources, file, error));
    }
    if (check_name(name, error) == 0 && lstat(own, &(struct stat){0}) == 0)
        return load_own(own, sources, error);
    return sources->files.count ? 0 : refuse_unknown(name, places, error);
}
