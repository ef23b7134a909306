/* Judging what a tool is about to write as a commit of it would be judged. */
#include "agents/file_access.h"
#include "base/text.h"
#include "changes/git_new_remotes.h"
#include "gate/effects.h"
#include "policy/secrets.h"

#define WRITES_MAX 1000

static int note(struct file_access *access, const char *path, enum write_kind kind, const char *text) {
    FOR_EACH(earlier, &access->writes) {
        if (!streq(earlier->path, path))
            continue;
        if (earlier->kind == kind && streq(earlier->text, text))
            return 0;
        char *both = xasprintf("%s\n%s", earlier->text, text);
        free(earlier->text);
        *earlier = (struct file_write){earlier->path, WRITE_PART, both};
        return 0;
    }
    if (access->writes.count == WRITES_MAX)
        return refuse(access->reason, "one call can write at most %d files. Split it up.", WRITES_MAX);
    *LIST_ADD(&access->writes) = (struct file_write){xstrdup(path), kind, xstrdup(text)};
    return 0;
}

static int add_place(struct file_access *access, const char *path, enum write_kind kind, const char *text) {
    int in_root = file_access_write(access, path);
    return in_root <= 0 ? in_root : note(access, path, kind, text);
}

/* A tool may write through a link at the end of the path, or replace it, so both places count. */
int file_writes_add(struct file_access *access, const char *path, enum write_kind kind, const char *text) {
    AUTO(resolved_free) struct resolved end = {0}, parent = {0};
    TRY(file_access_resolve(access, path, &end));
    if (!end.links.count)
        return add_place(access, end.path, kind, text);
    AUTO_FREE char *above = xstrndup(path, path_last_name(path) - path);
    TRY(file_access_resolve(access, above, &parent));
    AUTO_FREE char *named = path_join(parent.path, path_last_name(path));
    bool is_link = strings_contain(&end.links, named);
    if (!is_link || kind != WRITE_DELETE)
        TRY(add_place(access, end.path, kind, text));
    if (is_link)
        TRY(add_place(access, named, kind, text));
    FOR_EACH(link, &end.links)
        if (path_to_parent(*link) && path_below_any(*link, &access->call->layout->roots))
            TRY(note(access, *link, WRITE_WAY, ""));
    return 0;
}

/* Adds an entry for a directory that stays as it is, or else is made. */
static int add_entry(struct manifest *plan, uint32_t parent, const char *name) {
    int index = manifest_add(plan, parent, name);
    TRY(index);
    struct entry *entry = &plan->items[index];
    AUTO_FREE char *path = manifest_full_path(plan, index);
    struct stat status;
    int found = path ? sys(lstat(path, &status)) : -ENOMEM;
    TRY(found == -ENOENT ? 0 : found);
    if (found == 0)
        entry->before = version_of(&status);
    for (uint32_t above = parent; above != NO_ENTRY; above = plan->items[above].parent)
        plan->items[above].end = plan->count;
    bool stays = S_ISDIR(entry->before.mode);
    entry->after = stays ? entry->before : (struct version){.mode = S_IFDIR | 0755};
    entry->flags = (entry->before.mode ? WAS_THERE : 0) | (stays ? SAME_CONTENT : 0);
    entry->action = stays                                                               ? ACTION_ADJUST
                    : parent == NO_ENTRY || plan->items[parent].action == ACTION_ADJUST ? ACTION_SWAP
                                                                                        : ACTION_INSIDE;
    return index;
}

static int add_write(struct manifest *plan, uint32_t root, const struct file_write *write) {
    AUTO_FREE char *names = xstrdup(path_below(write->path, plan->items[root].name));
    int index = (int)root;
    char *rest = *names ? names : NULL;
    for (const char *name; (name = strsep(&rest, "/"));) {
        /* Otherwise what lies below would pass for gone, though a tool may write it before it fails. */
        if (!S_ISDIR(plan->items[index].after.mode))
            return -ENOTDIR;
        uint32_t child = manifest_child(plan, index, name);
        TRY(index = child == NO_ENTRY ? add_entry(plan, index, name) : (int)child);
    }
    struct entry *entry = &plan->items[index];
    bool was_file = S_ISREG(entry->before.mode);
    if (write->kind == WRITE_DELETE)
        entry->after = (struct version){0};
    else if (write->kind != WRITE_WAY)
        entry->after = (struct version){
            .mode = was_file ? entry->before.mode : S_IFREG | 0644,
            .size = strlen(write->text) + (was_file && write->kind == WRITE_PART ? entry->before.size : 0)};
    return 0;
}

static int by_path(const void *a, const void *b) {
    return path_compare(((const struct file_write *)a)->path, ((const struct file_write *)b)->path);
}

static int make_plan(const struct file_access *access, bool with_deletions, struct manifest *plan) {
    FOR_EACH(path, &access->call->layout->roots) {
        const char *holder = layout_holder(access->call->layout, path);
        int root = add_entry(plan, NO_ENTRY, holder ?: *path);
        TRY(root);
        plan->items[root].flags |= holder ? PARTIAL : 0;
        FOR_EACH(write, &access->writes)
            if (path_below(write->path, *path) && (with_deletions || write->kind != WRITE_DELETE))
                TRY(add_write(plan, root, write));
    }
    return plan->count ? 0 : -ENOENT;
}

static int refuse_held(const struct objections *held, struct error *reason) {
    const struct objection *first = held->items;
    AUTO(buffer_free) struct buffer word = {0};
    if (!held->count || !*first->path)
        return refuse(reason, "the policy holds this change: %s. Ask the user to make it.",
                      held->count ? first->why : "a rule says so");
    objection_spell_glob(&word, first->path);
    return refuse(reason,
                  "%s %s, so the change is held. Ask the user to make it, or to run: specjail allow "
                  "--allow-change %s",
                  first->path, first->why, buffer_text(&word));
}

/* Without `with_parts`, a file of which only a part is known cannot be read, which the search for protected
 * paths takes for the worst. With it, the part stands for the file, which serves only the search for secrets
 * and for variables in .env.
 */
static int consult(struct file_access *access, struct changes *changes, bool with_parts) {
    const struct file_call *call = access->call;
    struct effects_inputs inputs = {call->gate, call->policy, call->places->home, !with_parts,
                                    call->state_path};
    AUTO(objections_free) struct objections held = {0};
    AUTO_FREE const char **texts = xcalloc(changes->manifest.count, sizeof *texts);
    FOR_EACH(write, &access->writes)
        if (write->kind == WRITE_WHOLE || (write->kind == WRITE_PART && with_parts))
            texts[manifest_find(&changes->manifest, write->path, NULL)] = write->text;
    changes->proposed = texts;
    int result = effects_judge(&inputs, changes, &changes->manifest, &held, access->reason);
    AUTO_CLOSE int state =
        call->state_path ? open_at(AT_FDCWD, call->state_path, O_PATH | O_DIRECTORY) : -ENOENT;
    if (result >= 0 && !held.total && !with_parts && state >= 0)
        result = git_record_new_remotes(state, changes, access->reason);
    changes->proposed = NULL;
    return result < 0 ? result : held.total ? refuse_held(&held, access->reason) : 0;
}

static int judge_outcome(struct file_access *access, bool with_deletions) {
    AUTO(changes_free) struct changes changes = {0};
    bool needs_parts = false;
    CHECK(make_plan(access, with_deletions, &changes.manifest), access->reason,
          "cannot look at what would be written");
    TRY(root_fds_open_host(&changes.host, &changes.manifest, access->reason));
    FOR_EACH(write, &access->writes)
        needs_parts |= secret_find_next(write->text, strlen(write->text), &(struct secret){0}) ||
                       strcasestr(path_last_name(write->path), ".env");
    TRY(consult(access, &changes, false));
    return needs_parts ? consult(access, &changes, true) : 0;
}

/* A tool may stop halfway, so a write must not pass only because a deletion would make it harmless. */
int file_writes_judge(struct file_access *access) {
    bool deletes = false;
    if (!access->writes.count)
        return 0;
    qsort(access->writes.items, access->writes.count, sizeof *access->writes.items, by_path);
    FOR_EACH(write, &access->writes)
        deletes |= write->kind == WRITE_DELETE;
    TRY(judge_outcome(access, true));
    return deletes ? judge_outcome(access, false) : 0;
}
