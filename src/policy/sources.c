#include "policy/sources.h"

struct policy_file *sources_add_file(struct policy_sources *sources, const char *path, enum source source) {
    AUTO_FREE struct policy_file *file = calloc(1, sizeof *file);
    AUTO_FREE char *copy = strdup(path);
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the list does hold pointers, so that no file ever moves.
    struct policy_file **slot = file && copy ? LIST_ADD(&sources->files) : NULL;
    if (!slot)
        return NULL;
    *file = (struct policy_file){TAKE(copy), .source = source, .is_trusted = source != SOURCE_WORKSPACE};
    return *slot = TAKE(file);
}

int sources_parse_file(const struct policy_file *file, struct node *documents, struct error *error) {
    bool is_own = file->source <= SOURCE_USER && !file->is_named;
    return (is_own ? document_parse : document_parse_confined)(file->path, &file->bytes, documents, error);
}

int sources_add_statement(struct policy_sources *sources, const struct statement *statement) {
    AUTO_FREE char *text = strdup(statement->text);
    AUTO_FREE char *target = statement->target ? strdup(statement->target) : NULL;
    struct statement *added = text && (target || !statement->target) ? LIST_ADD(&sources->statements) : NULL;
    if (!added)
        return -ENOMEM;
    *added = *statement;
    added->text = TAKE(text);
    added->target = TAKE(target);
    return 0;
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

void sources_free(struct policy_sources *sources) {
    FOR_EACH(file, &sources->files) {
        free((*file)->path);
        buffer_free(&(*file)->bytes);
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
    strings_free(&sources->skipped);
    *sources = (struct policy_sources){0};
}
