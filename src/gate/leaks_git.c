/* The search for secrets in git's objects. A token that was committed, or staged, and then taken out of its
 * file would still go out with the user's next push.
 *
 * It follows each changed branch, HEAD and index to the commits and blobs that the host lacks. What was
 * fetched is left out, since it is on a remote already, and so is what only a reflog or a stash leads to,
 * which no push sends. libgit2 reads no SHA-256 objects, no reftables and no split or sparse index, so those
 * are not searched. */
#define entry libc_entry /* <search.h> has a struct of that name too */
#include <search.h>
#undef entry

#include "changes/git_dirs.h"
#include "gate/leaks_helper.h"

#define MAX_REFS (256 * MIB)
#define MAX_PARENTS 16 /* of a merge, that its files are compared with */
/* How far back a secret is looked for on a branch as it was. */
#define MAX_FORMER_COMMITS 1000
#define MAX_OLD_TEXT (64 * MIB)
#define HEX 40
#define SHORT_ID 12

struct start {
    git_oid id;
    uint32_t entry;       /* the ref's file */
    bool follows_parents; /* they are pending above it */
};

struct starts {
    struct start *items;
    size_t count;
};

struct search {
    const struct planned_tree *planned;
    const struct ignorer *ignorer;
    const struct libgit2 *git;
    uint32_t directory; /* the repository's entry */
    char *work_tree;
    git_odb *all, *host, *host_packs; /* the last two are empty for a new repository */
    bool is_new_repository;
    struct starts former; /* the host's commits from which the changed refs have moved */
    git_repository *repository;
    void *seen;
    struct buffer *answer;
    /* Of the commit or the index that is being searched: */
    struct leak where;
    git_tree *parents[MAX_PARENTS];
    size_t parent_count;
    git_index *old_index;
    /* Of the blob: */
    const char *path;
    git_oid id;
};

static int by_id(const void *a, const void *b) {
    return memcmp(a, b, sizeof(git_oid));
}

/* True once for each object that can be read, and that `old` lacks. */
static bool is_new(struct search *search, const git_oid *id, git_odb *old) {
    if (tfind(id, &search->seen, by_id))
        return false;
    xcheck(tsearch(memcpy(xcalloc(1, sizeof *id), id, sizeof *id), &search->seen, by_id));
    return search->git->odb_exists(old, id) != 1 && search->git->odb_exists(search->all, id) == 1;
}

static void read_blob(const struct search *search, const git_oid *id, struct buffer *into) {
    const struct libgit2 *git = search->git;
    git_odb_object *blob;
    git_object_t type;
    size_t size;
    if (git->odb_read_header(&size, &type, search->all, id) < 0 || size > LEAKS_MAX_FILE ||
        git->odb_read(&blob, search->all, id) < 0)
        return;
    buffer_add(into, git->odb_object_data(blob), git->odb_object_size(blob));
    git->odb_object_free(blob);
}

static bool find_in_tree(const struct search *search, const git_tree *tree, const char *path, git_oid *id) {
    git_tree_entry *found;
    if (search->git->tree_entry_bypath(&found, tree, path) < 0)
        return false;
    *id = *search->git->tree_entry_id(found);
    search->git->tree_entry_free(found);
    return true;
}

/* What an object leads to, such as a tag's commit or a commit's tree; or NULL. */
static void *peel(const struct search *search, const git_oid *id, git_object_t type) {
    git_object *object, *peeled = NULL;
    if (search->git->object_lookup(&object, search->repository, id, GIT_OBJECT_ANY) < 0)
        return NULL;
    search->git->object_peel(&peeled, object, type);
    search->git->object_free(object);
    return peeled;
}

/* The file's versions along the first parents of `id`. A rebase writes those again. */
static void read_history(const struct search *search, git_oid id, struct buffer *old) {
    const struct libgit2 *git = search->git;
    git_oid blob, last = {0};
    for (int i = 0; i < MAX_FORMER_COMMITS && old->size < MAX_OLD_TEXT; i++) {
        git_commit *commit = peel(search, &id, GIT_OBJECT_COMMIT);
        git_tree *tree = peel(search, &id, GIT_OBJECT_TREE);
        if (tree && find_in_tree(search, tree, search->path, &blob) && by_id(&blob, &last) != 0) {
            read_blob(search, &blob, old);
            last = blob;
        }
        bool has_parent = commit && git->commit_parentcount(commit);
        id = has_parent ? *git->commit_parent_id(commit, 0) : id;
        git->object_free((git_object *)tree);
        git->object_free((git_object *)commit);
        if (!has_parent)
            return;
    }
}

static int stop_at_blob(const char *directory, const git_tree_entry *item, void *context) {
    const struct search *search = context;
    return by_id(search->git->tree_entry_id(item), &search->id) == 0 ? GIT_EUSER : 0;
}

static bool is_renamed(struct search *search) {
    return search->parent_count && search->git->odb_exists(search->host, &search->id) == 1 &&
           search->git->tree_walk(search->parents[0], GIT_TREEWALK_PRE, stop_at_blob, search) == GIT_EUSER;
}

/* A secret that stays in the work tree's file is judged there, unless git ignores that file. The workspace is
 * tried too, since it may be a linked worktree. */
static void read_old_versions(void *context, struct buffer *old) {
    struct search *search = context;
    const char *workspace = search->planned->plan->items[0].name, *tops[] = {search->work_tree, workspace};
    git_oid id;
    for (size_t i = 0; i < search->parent_count; i++)
        if (find_in_tree(search, search->parents[i], search->path, &id))
            read_blob(search, &id, old);
    const git_index_entry *staged =
        search->old_index ? search->git->index_get_bypath(search->old_index, search->path, 0) : NULL;
    if (staged)
        read_blob(search, &staged->id, old);
    if (is_renamed(search))
        read_blob(search, &search->id, old);
    FOR_TABLE(top, tops) {
        AUTO(buffer_free) struct buffer before = {0}, after = {0};
        AUTO_FREE char *file = path_join(*top, search->path);
        const char *inside = path_below(file, workspace);
        if (inside && *inside &&
            ignorer_ignores_path(search->ignorer, search->planned->changes->host.tops[0], inside))
            continue;
        read_file(AT_FDCWD, file, &before, LEAKS_MAX_FILE);
        planned_read(search->planned, file, &after, LEAKS_MAX_FILE);
        buffer_add(old, before.data, before.size);
        buffer_add(old, after.data, after.size);
    }
    FOR_EACH(start, &search->former)
        read_history(search, start->id, old);
}

static void search_blob(struct search *search, const git_oid *id, const char *path) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_FREE char *file = path_join(search->work_tree, path);
    struct leak where = search->where;
    where.file = file;
    search->path = path;
    search->id = *id;
    read_blob(search, id, &text);
    leaks_search_text(reader_of(text.data, text.size), read_old_versions, search, where, search->answer);
}

/* For git_tree_walk(), which passes over a directory if this returns 1. A loose object of the host may have
 * landed unsearched, from a stash or from a commit that a hook has stopped. */
static int visit_tree_entry(const char *directory, const git_tree_entry *item, void *context) {
    struct search *search = context;
    const git_oid *id = search->git->tree_entry_id(item);
    AUTO_FREE char *path = xasprintf("%s%s", directory, search->git->tree_entry_name(item));
    git_oid old;
    for (size_t i = 0; i < search->parent_count; i++)
        if (find_in_tree(search, search->parents[i], path, &old) && by_id(&old, id) == 0)
            return 1;
    if (!is_new(search, id, search->host_packs))
        return 1;
    if (search->git->tree_entry_type(item) == GIT_OBJECT_BLOB)
        search_blob(search, id, path);
    return 0;
}

static void search_commit(struct search *search, const git_commit *commit, struct start start) {
    const struct libgit2 *git = search->git;
    const char *message = git->commit_message_raw(commit);
    char name[SHORT_ID + 1];
    search->where = (struct leak){start.entry, .commit = git->oid_tostr(name, sizeof name, &start.id)};
    leaks_search_text(reader_of(message, strlen(message)), NULL, NULL, search->where, search->answer);
    for (unsigned i = 0; i < MIN(git->commit_parentcount(commit), MAX_PARENTS); i++) {
        search->parents[search->parent_count] =
            peel(search, git->commit_parent_id(commit, i), GIT_OBJECT_TREE);
        search->parent_count += search->parents[search->parent_count] != NULL;
    }
    git_tree *tree = peel(search, &start.id, GIT_OBJECT_TREE);
    if (tree)
        git->tree_walk(tree, GIT_TREEWALK_PRE, visit_tree_entry, search);
    git->object_free((git_object *)tree);
    while (search->parent_count)
        git->object_free((git_object *)search->parents[--search->parent_count]);
    search->where.commit = NULL;
}

/* Goes through the new commits that `pending` leads to. Without `searches` it only marks them as seen.
 * Parents come first, since a blob is searched only once, and a later commit's parent may have its secret. */
static void walk_commits(struct search *search, struct starts *pending, bool searches) {
    const struct libgit2 *git = search->git;
    while (pending->count) {
        struct start start = pending->items[--pending->count];
        git_commit *commit = start.follows_parents || is_new(search, &start.id, search->host)
                                 ? peel(search, &start.id, GIT_OBJECT_COMMIT)
                                 : NULL;
        if (!commit)
            continue;
        const git_oid *id = git->object_id((git_object *)commit);
        if (start.follows_parents) {
            search_commit(search, commit, start);
        } else if (by_id(id, &start.id) != 0) { /* the ref names a tag */
            *LIST_ADD(pending) = (struct start){*id, start.entry};
        } else {
            if (searches)
                *LIST_ADD(pending) = (struct start){*id, start.entry, true};
            for (unsigned i = 0; i < git->commit_parentcount(commit); i++)
                *LIST_ADD(pending) = (struct start){*git->commit_parent_id(commit, i), start.entry};
        }
        git->object_free((git_object *)commit);
    }
}

/* `git add` writes loose objects, so the files of a clone are not read a second time. */
static int search_index(struct search *search, uint32_t entry, int objects) {
    const struct libgit2 *git = search->git;
    AUTO_CLOSE int file = changes_open(search->planned->changes, entry, AFTER);
    const git_index_entry *item;
    git_index *index;
    TRY(file);
    if (git->index_open(&index, fd_path(file).text) < 0)
        return 0;
    AUTO_CLOSE int old = S_ISREG(search->planned->plan->items[entry].before.mode)
                             ? changes_open(search->planned->changes, entry, BEFORE)
                             : -ENOENT;
    if (old < 0 || git->index_open(&search->old_index, fd_path(old).text) < 0)
        search->old_index = NULL;
    search->where = (struct leak){entry};
    for (size_t i = 0; (item = git->index_get_byindex(index, i)); i++) {
        char hex[HEX + 1];
        git->oid_tostr(hex, sizeof hex, &item->id);
        if (!(item->flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE) &&
            faccessat(objects, short_format("%.2s/%s", hex, hex + 2).text, F_OK, AT_EACCESS) == 0 &&
            is_new(search, &item->id, search->host))
            search_blob(search, &item->id, item->path);
    }
    git->index_free(TAKE(search->old_index));
    git->index_free(index);
    return 0;
}

static void add_former(struct search *search, uint32_t entry, enum side side) {
    AUTO(buffer_free) struct buffer text = {0};
    git_oid id;
    if (changes_read(search->planned->changes, entry, side, &text, PATH_MAX) == 0 && text.size >= HEX &&
        search->git->oid_fromstrn(&id, text.data, HEX) == 0 &&
        search->git->odb_exists(search->host, &id) == 1)
        *LIST_ADD(&search->former) = (struct start){id};
}

/* A clone has what it has fetched in packed-refs. Only a bare one has branches of its own there, which in any
 * other `git gc` has packed. */
static bool is_from_clone(const struct search *search, const char *packed_refs) {
    const struct entry *top = &search->planned->plan->items[search->directory];
    bool is_bare = !top->git_part && !streq(path_last_name(top->name), ".git");
    return search->is_new_repository && (is_bare || !strstr(packed_refs, " refs/heads/"));
}

/* Each line of a ref, of FETCH_HEAD and of packed-refs starts with an id, and the last has the ref's name
 * after it. */
static int read_refs(struct search *search, uint32_t entry, struct starts *own, struct starts *fetched) {
    const struct manifest *plan = search->planned->plan;
    AUTO(buffer_free) struct buffer text = {0};
    AUTO_FREE char *full = manifest_full_path(plan, entry),
                   *top = manifest_full_path(plan, plan->items[entry].git_directory);
    const char *file = path_below(full, top);
    TRY(changes_read(search->planned->changes, entry, AFTER, &text, MAX_REFS));
    bool is_packed = streq(file, "packed-refs"),
         is_clone = is_packed && is_from_clone(search, buffer_text(&text));
    if (streq(file, "ORIG_HEAD"))
        add_former(search, entry, AFTER);
    else if (after_prefix(file, "refs/heads/") && S_ISREG(plan->items[entry].before.mode))
        add_former(search, entry, BEFORE);
    char *rest = text.data;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        struct start start = {.entry = entry};
        if (strnlen(line, HEX) < HEX || search->git->oid_fromstrn(&start.id, line, HEX) < 0)
            continue;
        const char *name = is_packed ? line + HEX + (line[HEX] == ' ') : file;
        if (is_clone || after_prefix(name, "refs/remotes/") || streq(name, "FETCH_HEAD"))
            *LIST_ADD(fetched) = start;
        else if (after_prefix(name, "refs/heads/") || streq(name, "HEAD"))
            *LIST_ADD(own) = start;
    }
    return 0;
}

/* The directory that holds `.git`. A submodule's repository is named after its path, unless that has changed.
 */
static char *find_work_tree(const struct manifest *plan, uint32_t repository) {
    AUTO_FREE char *path = manifest_full_path(plan, repository);
    char *module = strstr(path, "/.git/modules/");
    if (module) {
        *module = '\0';
        return path_join(path, module + strlen("/.git/modules/"));
    }
    bool is_in_workspace = path_below(path, plan->items[0].name);
    if (streq(path_last_name(path), ".git"))
        path_to_parent(path);
    return is_in_workspace || path_below(plan->items[0].name, path) ? TAKE(path)
                                                                    : xstrdup(plan->items[0].name);
}

/* git_odb_open() would also follow the alternates, and fail at one that this helper may not read. */
static bool add_objects(const struct libgit2 *git, git_odb *odb, int directory, bool with_loose) {
    git_odb_backend *packs, *loose;
    return directory < 0 ||
           (git->odb_backend_pack(&packs, fd_path(directory).text) == 0 &&
            git->odb_add_backend(odb, packs, 2) == 0 &&
            (!with_loose || (git->odb_backend_loose(&loose, fd_path(directory).text, -1, 0, 0, 0) == 0 &&
                             git->odb_add_backend(odb, loose, 1) == 0)));
}

static int open_objects(struct search *search, int fresh, int host) {
    const struct libgit2 *git = search->git;
    git_config *no_settings;
    if (git->odb_new(&search->all) < 0 || git->odb_new(&search->host) < 0 ||
        git->odb_new(&search->host_packs) < 0 || git->repository_new(&search->repository) < 0 ||
        git->config_new(&no_settings) < 0)
        return -EBADMSG;
    git->repository_set_config(search->repository, no_settings);
    git->repository_set_odb(search->repository, search->all);
    search->is_new_repository = host < 0;
    return add_objects(git, search->all, fresh, true) && add_objects(git, search->all, host, true) &&
                   add_objects(git, search->host, host, true) &&
                   add_objects(git, search->host_packs, host, false)
               ? 0
               : -EBADMSG;
}

/* The entry under which the host has the repository: another one if the plan moves it. */
static uint32_t find_on_host(const struct manifest *plan, uint32_t repository, uint32_t objects) {
    for (uint32_t index = objects; !plan->items[repository].before.mode && index < plan->items[objects].end;
         index++) {
        uint32_t peer = plan->items[index].peer;
        if (peer != NO_ENTRY && plan->items[peer].git_part == GIT_OBJECT)
            return git_repository_of(plan, peer);
    }
    return repository;
}

static bool brings_file(const struct search *search, uint32_t index) {
    const struct entry *entry = &search->planned->plan->items[index];
    return is_swapped(entry) && S_ISREG(entry->after.mode) &&
           git_repository_of(search->planned->plan, index) == search->directory;
}

static int search_refs_and_indexes(struct search *search, int fresh) {
    const struct manifest *plan = search->planned->plan;
    AUTO_LIST struct starts own = {0}, fetched = {0};
    uint32_t end = plan->items[search->directory].end;
    for (uint32_t index = search->directory; index < end; index++)
        if (brings_file(search, index) &&
            (plan->items[index].git_part == GIT_REF || streq(plan->items[index].name, "FETCH_HEAD")))
            TRY(read_refs(search, index, &own, &fetched));
    /* After a plain clone or pull there is no history to go through. */
    bool has_own_commit = false;
    FOR_EACH(start, &own)
        has_own_commit = has_own_commit || !lfind(start, fetched.items, &fetched.count, sizeof *start, by_id);
    if (has_own_commit) {
        walk_commits(search, &fetched, false);
        walk_commits(search, &own, true);
    }
    for (uint32_t index = search->directory; index < end; index++)
        if (brings_file(search, index) && plan->items[index].git_part == GIT_INDEX)
            TRY(search_index(search, index, fresh));
    return buffer_status(search->answer);
}

int leaks_search_repository(const struct planned_tree *planned, const struct ignorer *ignorer,
                            uint32_t repository, const char *view, struct buffer *answer) {
    struct changes *changes = planned->changes;
    const struct manifest *plan = planned->plan;
    uint32_t objects = manifest_child(plan, repository, "objects"), first = objects;
    while (objects != NO_ENTRY && first < plan->items[objects].end &&
           !is_new_git_object(plan, &plan->items[first]))
        first++;
    if (objects == NO_ENTRY || first == plan->items[objects].end || changes->proposed)
        return 0;
    AUTO_FREE char *work_tree = find_work_tree(plan, repository);
    AUTO_CLOSE int fresh =
        changes->is_kept
            ? open_beneath(changes->store, short_format("%s/%u", view, objects).text, O_PATH | O_DIRECTORY)
            : open_beneath(root_fds_enter(&changes->layers, plan, repository), "objects",
                           O_PATH | O_DIRECTORY);
    AUTO_CLOSE int host =
        open_beneath(root_fds_enter(&changes->host, plan, find_on_host(plan, repository, objects)), "objects",
                     O_PATH | O_DIRECTORY);
    struct search search = {planned, ignorer, ignorer->git, repository, work_tree, .answer = answer};
    int result = fresh < 0 ? fresh : open_objects(&search, fresh, host) ?: search_refs_and_indexes(&search, fresh);
    search.git->repository_free(search.repository);
    search.git->odb_free(search.all);
    search.git->odb_free(search.host);
    search.git->odb_free(search.host_packs);
    free(search.former.items);
    tdestroy(search.seen, free);
    return result;
}
