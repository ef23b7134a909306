#include "policy/sources.h"

#include "policy/document.h"
#include "policy/file.h"
#include "policy/settings.h"

#define HELPER_TIMEOUT (60 * SECOND)

struct policy_file *sources_add_file(struct policy_sources *sources, const char *path, enum source source) {
    struct policy_file *file = xcalloc(1, sizeof *file);
    *file = (struct policy_file){xstrdup(path), .source = source, .is_trusted = source != SOURCE_WORKSPACE};
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the list does hold pointers, so that no file ever moves.
    return *LIST_ADD(&sources->files) = file;
}

void sources_add_statement(struct policy_sources *sources, struct statement statement) {
    statement.text = xstrdup(statement.text);
    statement.target = statement.target ? xstrdup(statement.target) : NULL;
    *LIST_ADD(&sources->statements) = statement;
}

int sources_parse_file(struct policy_sources *sources, struct policy_file *file, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(buffer_free) struct buffer entries = {0};
    if (file->source <= SOURCE_USER && !file->is_named) {
        TRY(policy_file_flatten(file, &entries, error));
    } else {
        buffer_put_u8(&input, file->source);
        buffer_put_u8(&input, file->is_named);
        buffer_put_string(&input, file->path);
        buffer_add(&input, file->bytes.data, file->bytes.size);
        TRY(helper_call(&(struct helper_request){"yaml", &input, .timeout = HELPER_TIMEOUT}, &entries,
                        error));
    }
    CHECK(buffer_status(&entries), error, "cannot read %s", file->path);
    return sources_take_entries(sources, file, reader_of(entries.data, entries.size), error);
}

const struct policy_target *sources_find_target(const struct policy_sources *sources, const char *name) {
    const struct policy_target *found = NULL;
    FOR_EACH(target, &sources->targets)
        if (streq(target->name, name) && !target->is_left_out &&
            (!found || target->file->source >= found->file->source))
            found = target;
    return found;
}

struct policy_file *sources_workspace_file(const struct policy_sources *sources) {
    FOR_EACH(file, &sources->files)
        if ((*file)->source == SOURCE_WORKSPACE)
            return *file;
    return NULL;
}

json_t *sources_list_files(const struct policy_sources *sources, bool with_named) {
    static const char *const names[] = {"system", "user", "workspace", "allow", "option"};
    AUTO_JSON json_t *list = json_array();
    for (enum source source = SOURCE_SYSTEM; source <= SOURCE_OPTION; source++)
        FOR_EACH(file, &sources->files)
            if ((*file)->source == source && (!(*file)->is_named || (with_named && (*file)->is_trusted)) &&
                json_append(list, json_pack("{s:o, s:s, s:b}", "path", json_text((*file)->path), "source",
                                            names[source], "trusted", (*file)->is_trusted)) < 0)
                return NULL;
    return TAKE(list);
}

void sources_free(struct policy_sources *sources) {
    FOR_EACH(file, &sources->files) {
        free((*file)->path);
        buffer_free(&(*file)->bytes);
        strings_free(&(*file)->rules);
        free(*file);
    }
    FOR_EACH(statement, &sources->statements) {
        free(statement->text);
        free(statement->target);
    }
    FOR_EACH(target, &sources->targets) {
        free(target->name);
        free(target->run);
    }
    free(sources->files.items);
    free(sources->statements.items);
    free(sources->targets.items);
    free(sources->workspace);
    free(sources->client_directory);
    strings_free(&sources->client_files);
    strings_free(&sources->given);
    strings_free(&sources->locks);
    strings_free(&sources->stores);
    strings_free(&sources->skipped);
    *sources = (struct policy_sources){0};
}
