#include "gate/leaks.h"

#include "base/tree.h"
#include "changes/ignore.h"
#include "changes/inspector.h"
#include "gate/leaks_helper.h"
#include "policy/secrets.h"

#define TIMEOUT (300 * SECOND)
/* Up to this many, searching them all is faster than loading libgit2 to skip the ignored ones. */
#define FEW_FILES 200

/* libgit2 finds an object by its path, and a kept run's files have numbers for names. So for the time of the
 * search its store gets links to them, as VIEW/ENTRY/ab/cdef…, where ENTRY is that of `objects`. */
static int link_objects(const struct changes *changes, const struct manifest *plan, const char *name) {
    TRY(tree_remove(changes->store, name));
    AUTO_CLOSE int view = open_or_make_directory(changes->store, name, 0700);
    TRY(view);
    FOR_EACH(entry, plan) {
        if (!is_new_git_object(plan, entry))
            continue;
        const struct entry *holder = &plan->items[entry->parent];
        AUTO_CLOSE int objects = open_or_make_directory(view, short_format("%u", holder->parent).text, 0700);
        AUTO_CLOSE int directory =
            objects < 0 ? objects : open_or_make_directory(objects, holder->name, 0700);
        struct short_text target = short_format("../../../%s", store_name(entry - plan->items, AFTER).text);
        TRY(directory < 0 ? directory : sys(symlinkat(target.text, directory, entry->name)));
    }
    return 0;
}

static int search_with_git(struct changes *changes, const struct manifest *plan, const char *home,
                           bool has_objects, struct buffer *answer, struct error *error) {
    AUTO(buffer_free) struct buffer rules = {0}, argument = {0};
    struct short_text view = short_format("objects.%d", gettid());
    bool needs_view = has_objects && changes->is_kept;
    ignore_read_global(home, &rules);
    buffer_put_string(&argument, buffer_text(&rules));
    buffer_put_string(&argument, view.text);
    int result = needs_view ? link_objects(changes, plan, view.text) : 0;
    result = result < 0 ? fail(error, result, "cannot link the run's git objects for the search for secrets")
                        : inspect(changes, &(struct inspection){"secrets-git", plan, &argument, TIMEOUT},
                                  receive_into_buffer, answer, error);
    if (needs_view)
        BEST_EFFORT(tree_remove(changes->store, view.text));
    return result;
}

int leaks_find(struct changes *changes, const struct manifest *plan, const char *home, struct leaks *leaks,
               struct error *error) {
    AUTO(buffer_free) struct buffer answer = {0};
    size_t files = 0;
    bool has_objects = false;
    FOR_EACH(entry, plan) {
        files += brings_text(entry);
        has_objects |= is_new_git_object(plan, entry);
    }
    if (files <= FEW_FILES && !has_objects) {
        if (files)
            TRY(inspect(changes, &(struct inspection){"secrets", plan, &(struct buffer){0}, TIMEOUT},
                        receive_into_buffer, &answer, error));
        if (!answer.size)
            return 0;
        buffer_truncate(&answer, 0);
    }
    TRY(search_with_git(changes, plan, home, has_objects, &answer, error));
    for (struct reader in = reader_of(answer.data, answer.size); in.left;) {
        struct leak *leak = LIST_ADD(leaks);
        leak->entry = read_u32(&in);
        leak->line = read_u32(&in);
        leak->kind = read_u8(&in);
        leak->commit = read_string(&in);
        leak->file = read_string(&in);
        if (in.failed || leak->entry >= plan->count || !secret_kind_name(leak->kind))
            return refuse(error, "the inspector's answer makes no sense");
    }
    return 0;
}

void leaks_free(struct leaks *leaks) {
    FOR_EACH(leak, leaks) {
        free(leak->commit);
        free(leak->file);
    }
    free(leaks->items);
}
