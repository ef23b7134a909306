/* The keys of a job that are no options of `run`: env, cwd, files and collect. */
#include "api/params.h"
#include "ops/batch.h"
#include "policy/merge.h"

#define MAX_VARIABLES 1000
#define MAX_FILES 10000
#define MAX_GLOBS 100
#define MAX_PATH 1024

/* A value is always given, so a job cannot ask for one of the host's. */
static int read_variable(const char *name, const json_t *value, const struct policy *policy,
                         struct strings *environment, struct error *error) {
    const char *text = NULL;
    if (!json_is_integer(value))
        TRY(value_text(value, name, &text, error));
    if (!*name || strpbrk(name, "=*?[{, \t\n"))
        return refuse(error, "'%.100s' is no name of a variable", name);
    AUTO_FREE char *setting =
        text ? xasprintf("%s=%s", name, text) : xasprintf("%s=%lld", name, json_integer_value(value));
    if (strlen(setting) > BATCH_MAX_WORD)
        return refuse(error, "'%.100s' is longer than %d KiB", name, (int)(BATCH_MAX_WORD / KIB));
    TRY(policy_check_lock(policy, "env", setting, error));
    strings_take(environment, TAKE(setting));
    return 0;
}

static int read_environment(json_t *object, const struct policy *policy, struct job_setup *setup,
                            struct error *error) {
    const char *name;
    json_t *value;
    if (!json_is_object(object) || json_object_size(object) > MAX_VARIABLES)
        return refuse(error, "it must be an object of at most %d names, as {\"NAME\": \"value\"}",
                      MAX_VARIABLES);
    json_object_foreach(object, name, value) {
        TRY(json_is_null(value) ? 0 : read_variable(name, value, policy, &setup->environment, error));
    }
    return 0;
}

/* Drops "." and doubled slashes. */
static int clean_path(const char *given, char **path, struct error *error) {
    AUTO(buffer_free) struct buffer clean = {0};
    AUTO_FREE char *copy = xstrdup(given);
    if (strlen(given) > MAX_PATH)
        return refuse(error, "'%.100s…' is longer than %d bytes", given, MAX_PATH);
    if (*given == '/' || after_prefix(given, "~/"))
        return refuse(error, "'%s' must be relative to the workspace", given);
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        if (streq(name, ".."))
            return refuse(error, "'%s' must stay in the workspace, without '..'", given);
        if (*name && !streq(name, "."))
            buffer_addf(&clean, "%s%s", clean.size ? "/" : "", name);
    }
    if (clean.failed)
        return out_of_memory(error);
    if (!clean.size)
        return refuse(error, "'%s' names nothing in the workspace", given);
    *path = TAKE(clean.data);
    return 0;
}

static int read_directory(json_t *value, const struct policy *policy, struct job_setup *setup,
                          struct error *error) {
    const char *text = json_string_value(value);
    if (!text || !*text || strlen(text) != json_string_length(value) || strlen(text) > MAX_PATH)
        return refuse(error, "it must be a path of 1 to %d bytes", MAX_PATH);
    setup->directory = xstrdup(text);
    return 0;
}

static int read_contents(const json_t *value, struct given_file *file, struct error *error) {
    const json_t *flag = json_object_get(value, "executable");
    size_t known = !!flag + !!json_object_get(value, "text") + !!json_object_get(value, "text_base64");
    bool is_executable = false;
    if (json_is_string(value)) {
        buffer_add(&file->contents, json_string_value(value), json_string_length(value));
        return file->contents.failed ? out_of_memory(error) : 0;
    }
    int found = param_bytes(value, "text", &file->contents, error);
    TRY(found);
    if (!found || json_object_size(value) != known)
        return refuse(error, "give its text, or an object with 'text' or 'text_base64', and 'executable'");
    TRY(param_flag(value, "executable", &is_executable, error));
    file->mode = !json_is_boolean(flag) ? 0 : S_IFREG | (is_executable ? 0755 : 0644);
    return 0;
}

static int by_path(const void *left, const void *right) {
    return path_compare(((const struct given_file *)left)->path, ((const struct given_file *)right)->path);
}

static int read_files(json_t *object, const struct policy *policy, struct job_setup *setup,
                      struct error *error) {
    const char *path;
    json_t *value;
    if (!json_is_object(object) || json_object_size(object) > MAX_FILES)
        return refuse(error, "it must be an object of at most %d paths, as {\"a.py\": \"its text\"}",
                      MAX_FILES);
    json_object_foreach(object, path, value) {
        if (json_is_null(value))
            continue;
        struct given_file *file = LIST_ADD(&setup->files);
        TRY(clean_path(path, &file->path, error));
        int result = path[strlen(path) - 1] == '/'
                         ? refuse(error, "a directory cannot be given, only its files")
                         : read_contents(value, file, error);
        if (result < 0)
            error_prefix(error, "%s", path);
        TRY(result);
    }
    LIST_SORT(&setup->files, by_path);
    FOR_EACH(file, &setup->files)
        if (file != setup->files.items && path_below(file->path, file[-1].path))
            return refuse(error, "'%s' clashes with the file '%s'", file->path, file[-1].path);
    return 0;
}

static int read_globs(json_t *value, const struct policy *policy, struct job_setup *setup,
                      struct error *error) {
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *glob = json_is_array(value) ? json_array_get(value, i) : value;
        const char *text = json_string_value(glob), *brace = text ? strchr(text, '{') : NULL;
        char *clean;
        if (!text || strlen(text) != json_string_length(glob) || count > MAX_GLOBS)
            return refuse(error, "it must be a glob, or a list of at most %d", MAX_GLOBS);
        if (brace && strchr(brace, ',') && strchr(strchr(brace, ','), '}'))
            return refuse(error, "the braces of '%.200s' are not expanded; give each choice by itself", text);
        TRY(clean_path(text, &clean, error));
        strings_take(&setup->globs, clean);
    }
    return 0;
}

int batch_setup_read(const json_t *object, const struct policy *policy, struct job_setup *setup,
                     struct error *error) {
    static const struct {
        const char *key;
        int (*read)(json_t *value, const struct policy *policy, struct job_setup *setup, struct error *error);
    } readers[] = {
        {"env", read_environment}, {"cwd", read_directory}, {"files", read_files}, {"collect", read_globs}};
    FOR_TABLE(reader, readers) {
        json_t *value = param_get(object, reader->key);
        int result = value ? reader->read(value, policy, setup, error) : 0;
        if (result < 0)
            error_prefix(error, "'%s'", reader->key);
        TRY(result);
    }
    return 0;
}
