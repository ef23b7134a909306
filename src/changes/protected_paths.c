#include "changes/protected_paths.h"

#include <strings.h>
#include <sys/auxv.h>

#include "base/codec.h"
#include "base/process.h"
#include "changes/inspector.h"
#include "changes/plan.h"
#include "changes/protected_host.h"
#include "changes/protected_marks.h"
#include "policy/places.h"

#define TIMEOUT (120 * SECOND)

const char *const protection_names[PROTECTED_COUNT] = {
    [PROTECTED_GIT_HOOK] = "git_hook",
    [PROTECTED_GIT_CONFIG] = "git_config",
    [PROTECTED_GIT_REDIRECT] = "git_redirect",
    [PROTECTED_GIT_SCRIPT] = "git_script",
    [PROTECTED_GIT_WAKING] = "git_waking",
    [PROTECTED_INSTALLATION] = "installation",
    [PROTECTED_POLICY] = "policy",
    [PROTECTED_AGENT] = "agent",
    [PROTECTED_DIRENV] = "direnv",
    [PROTECTED_EDITOR] = "editor",
};

static void mark_entry_at(struct marker *marker, const char *path, enum protection kind) {
    uint32_t index = manifest_find(marker->planned.plan, path, NULL);
    if (index != NO_ENTRY && (!marker->marks[index] || kind < marker->marks[index]))
        marker->marks[index] = kind;
}

void mark_variants(struct marker *marker, uint32_t directory, const char *name, enum protection kind) {
    const struct manifest *plan = marker->planned.plan;
    if (directory == NO_ENTRY || marker->inventory)
        return;
    FOR_CHILDREN(child, plan, directory) {
        const char *other = plan->items[child].name;
        if (!marker->marks[child] && strcasecmp(other, name) == 0 && !streq(other, name))
            marker->marks[child] = kind;
    }
}

static void mark_variants_along(struct marker *marker, const char *path, enum protection kind) {
    const struct manifest *plan = marker->planned.plan;
    FOR_ROOTS(root, plan) {
        const char *rest = path_below(path, plan->items[root].name);
        for (uint32_t at = root; rest && *rest && at != NO_ENTRY;) {
            char name[NAME_MAX + 2] = "";
            size_t length = strcspn(rest, "/");
            memcpy(name, rest, MIN(length, NAME_MAX + 1));
            rest += length + (rest[length] == '/');
            mark_variants(marker, at, name, kind);
            at = manifest_child(plan, at, name);
        }
    }
}

int mark_way(struct marker *marker, const char *path, enum protection kind, struct resolved *resolved) {
    int result = path ? planned_resolve(&marker->planned, path, resolved) : -ENOMEM;
    marker->failure = result == -ENOMEM ? result : marker->failure;
    TRY(result);
    FOR_EACH(link, &resolved->links) {
        mark_entry_at(marker, *link, kind);
        mark_variants_along(marker, *link, kind);
    }
    mark_variants_along(marker, resolved->path, kind);
    return 0;
}

void mark_path(struct marker *marker, const char *path, enum protection kind) {
    AUTO(resolved_free) struct resolved resolved = {0};
    /* What cannot be reached cannot be run. */
    if (mark_way(marker, path, kind, &resolved) == 0)
        mark_entry_at(marker, resolved.path, kind);
}

/* Without regard to case, as some file systems compare. */
static enum protection protection_by_name(const struct watched *watched, const char *parent,
                                          const struct entry *entry) {
    const char *name = path_last_name(entry->name), *extension = strrchr(name, '.') ?: "";
    if (strcasecmp(name, ".git") == 0 && !streq(name, ".git"))
        return PROTECTED_GIT_REDIRECT;
    FOR_EACH(named, watched) {
        bool by_extension = *named->name == '*';
        if (strcasecmp(by_extension ? extension : name, named->name + by_extension) == 0 &&
            (!named->parent || strcasecmp(parent, named->parent) == 0))
            return named->kind;
        if (named->parent && S_ISLNK(entry->after.mode) && strcasecmp(name, named->parent) == 0)
            return named->kind;
    }
    return PROTECTED_NONE;
}

static void mark_names(struct marker *marker) {
    const struct manifest *plan = marker->planned.plan;
    uint32_t dependencies_end = 0;
    for (uint32_t index = 0; index < plan->count; index++) {
        const struct entry *entry = &plan->items[index];
        const struct entry *parent = entry->parent == NO_ENTRY ? NULL : &plan->items[entry->parent];
        enum protection kind =
            protection_by_name(marker->watched, parent ? path_last_name(parent->name) : "", entry);
        if (streq(entry->name, "node_modules") || streq(entry->name, "site-packages"))
            dependencies_end = MAX(dependencies_end, entry->end);
        /* Settings that go with their whole project leave nothing behind that would run without them. */
        bool project_goes = parent && !S_ISDIR(parent->after.mode) && *parent->name != '.';
        /* Packages often ship their authors' settings, which count only for one who works there. */
        bool is_stray = index < dependencies_end && (kind == PROTECTED_EDITOR || kind == PROTECTED_AGENT);
        if (kind && !project_goes && !is_stray)
            marker->marks[index] = kind;
    }
}

/* Settings that the host has in a directory may be links to files of any name. */
static void mark_link_targets(struct marker *marker, uint32_t directory) {
    const char *looked_for = "";
    mode_t found = 0;
    FOR_EACH(named, marker->watched) {
        const char *first = named->parent ?: named->name;
        if (!streq(first, looked_for))
            found = host_child(&marker->planned, directory, first);
        looked_for = first;
        if (!found || (!named->parent && !S_ISLNK(found)))
            continue;
        AUTO_FREE char *top = manifest_full_path(marker->planned.plan, directory);
        AUTO_FREE char *path = xasprintf("%s/%s/%s", top, named->parent ?: ".", named->name);
        mark_path(marker, path, named->kind);
    }
}

static void mark_all_link_targets(struct marker *marker) {
    const struct manifest *plan = marker->planned.plan;
    for (uint32_t index = 0; index < plan->count;) {
        const struct entry *entry = &plan->items[index];
        bool stays = entry->action == ACTION_ADJUST && S_ISDIR(entry->after.mode) &&
                     !streq(entry->name, "node_modules") && !streq(entry->name, ".git");
        if (stays)
            mark_link_targets(marker, index);
        index = stays ? index + 1 : entry->end;
    }
}

/* What the inspector is told, besides the plan. It has no environment, so the caller expands all paths. */
struct search {
    bool inventory;
    char *home, *directory;  /* the second is what relative paths start from */
    char *program, *invoked; /* this executable, and the path by which it was started */
    struct strings git_configs, agent_files;
    struct watched watched;
};

static void mark_installation(struct marker *marker, const struct search *search) {
    AUTO_FREE char *directory = xstrdup(search->program);
    mark_path(marker, search->program, PROTECTED_INSTALLATION);
    mark_path(marker, search->invoked, PROTECTED_INSTALLATION);
    path_to_parent(directory);
    uint32_t index = manifest_find(marker->planned.plan, directory, NULL);
    if (index == NO_ENTRY)
        return;
    FOR_CHILDREN(child, marker->planned.plan, index) {
        const char *name = marker->planned.plan->items[child].name;
        if (streq(name, "specjail-init") || after_prefix(name, "libspecjail"))
            marker->marks[child] = PROTECTED_INSTALLATION;
    }
}

/* A sample is harmless for lying among the hooks, but not if it has a mark of its own, as a hook's target. */
static bool takes_effect(const struct entry *entry, enum protection kind, bool inherited) {
    const char *extension = strrchr(entry->name, '.');
    /* A directory that is swapped speaks for all in it. */
    if (kind == PROTECTED_GIT_WAKING)
        return entry->action == ACTION_SWAP;
    if (!plan_alters(entry))
        return false;
    return kind != PROTECTED_GIT_HOOK || !inherited || !extension || !streq(extension, ".sample") ||
           S_ISLNK(entry->after.mode);
}

/* The answer has a byte for each entry. */
static void mark_all(struct marker *marker, const struct search *search, struct buffer *answer) {
    const struct manifest *plan = marker->planned.plan;
    uint8_t *marks = marker->marks;
    mark_names(marker);
    FOR_EACH(path, &search->watched.policy_files)
        mark_path(marker, *path, PROTECTED_POLICY);
    FOR_EACH(path, &search->agent_files)
        mark_path(marker, *path, PROTECTED_AGENT);
    mark_all_link_targets(marker);
    mark_installation(marker, search);
    mark_repositories(marker, &search->git_configs);
    for (uint32_t index = 0; index < plan->count; index++) {
        const struct entry *entry = &plan->items[index];
        enum protection above = entry->parent == NO_ENTRY ? PROTECTED_NONE : marks[entry->parent];
        bool inherited = !marks[index];
        marks[index] = marks[index] ?: above;
        bool counts =
            marks[index] && (marker->inventory ? !above : takes_effect(entry, marks[index], inherited));
        buffer_put_u8(answer, counts ? marks[index] : PROTECTED_NONE);
    }
}

static void code_search(struct codec *codec, struct search *search) {
    CODE(codec, search->inventory);
    code_text(codec, &search->home);
    code_text(codec, &search->directory);
    code_text(codec, &search->program);
    code_text(codec, &search->invoked);
    code_strings(codec, &search->git_configs);
    code_strings(codec, &search->agent_files);
    code_strings(codec, &search->watched.policy_files);
    CODE_EACH(codec, row, &search->watched) {
        code_string(codec, &row->parent);
        code_text(codec, (char **)&row->name);
        CODE(codec, row->kind);
    }
}

static int put_search(struct buffer *out, bool inventory, const char *home, const struct watched *watched) {
    static const char *const patterns[] = {"/etc/gitconfig",       "~/.gitconfig",
                                           "~/.config/git/config", "$XDG_CONFIG_HOME/git/config",
                                           "$GIT_CONFIG_GLOBAL",   "$GIT_CONFIG_SYSTEM"};
    AUTO(strings_free) struct strings git_configs = {0};
    AUTO_FREE char *program = NULL, *directory = getcwd(NULL, 0);
    TRY(own_program(&program));
    FOR_TABLE(pattern, patterns) {
        char *path = place_expand(*pattern, home);
        if (path)
            strings_take(&git_configs, path);
    }
    char *invoked = (char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    code_search(&(struct codec){out},
                &(struct search){inventory, (char *)home, directory ?: "/", program, invoked ?: program,
                                 git_configs, *watched->agent_files, *watched});
    return 0;
}

int protected_paths_main(struct helper_job *job, struct error *error) {
    static struct search search;
    struct inspected inspected;
    TRY(inspector_accept(job, &inspected, error));
    code_search(&(struct codec){.in = &job->input}, &search);
    TRY(reader_finish(&job->input));
    AUTO_FREE uint8_t *marks = xcalloc(inspected.plan.count, 1);
    /* It fails only where no relative path could have been opened either. */
    BEST_EFFORT(chdir(search.directory));
    struct marker marker = {{&inspected.changes, &inspected.plan},
                            marks,
                            search.home,
                            &search.watched,
                            search.inventory,
                            job->socket};
    mark_all(&marker, &search, &job->answer);
    CHECK(marker.failure, error, "cannot read the changed files");
    return host_ask(job->socket, ASK_NOTHING_MORE, "", NULL);
}

int protected_paths_find(struct changes *changes, const struct manifest *plan, const char *home,
                         const struct watched *watched, uint8_t **protections, struct error *error) {
    AUTO(buffer_free) struct buffer argument = {0}, answer = {0};
    struct helper helper;
    CHECK(put_search(&argument, !plan, home, watched), error, "cannot look for protected paths");
    plan = plan ?: &changes->manifest;
    TRY(inspector_start(&helper, changes, &(struct inspection){"protected", plan, &argument, TIMEOUT},
                        error));
    TRY(host_answer_all(&helper, plan, &answer, error));
    bool is_valid = answer.size == plan->count;
    for (size_t i = 0; i < answer.size; i++)
        is_valid &= (uint8_t)answer.data[i] < PROTECTED_COUNT;
    if (!is_valid)
        return refuse(error, "the inspector's answer makes no sense");
    *protections = (uint8_t *)TAKE(answer.data);
    return 0;
}
