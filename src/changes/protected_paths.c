#include "changes/protected_paths.h"

#include <strings.h>
#include <sys/auxv.h>

#include "base/clock.h"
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
    TRY(path ? planned_resolve(&marker->planned, path, resolved) : -ENOMEM);
    FOR_EACH(link, &resolved->links) {
        mark_entry_at(marker, *link, kind);
        mark_variants_along(marker, *link, kind);
    }
    mark_variants_along(marker, resolved->path, kind);
    return 0;
}

int mark_path(struct marker *marker, const char *path, enum protection kind) {
    AUTO(resolved_free) struct resolved resolved = {0};
    int result = mark_way(marker, path, kind, &resolved);
    if (result == 0)
        mark_entry_at(marker, resolved.path, kind);
    /* What cannot be reached cannot be run. */
    return result == -ENOMEM ? result : 0;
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
static int mark_link_targets(struct marker *marker, uint32_t directory) {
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
        AUTO_FREE char *path = top ? xasprintf("%s/%s/%s", top, named->parent ?: ".", named->name) : NULL;
        TRY(mark_path(marker, path, named->kind));
    }
    return 0;
}

static int mark_all_link_targets(struct marker *marker) {
    const struct manifest *plan = marker->planned.plan;
    for (uint32_t index = 0; index < plan->count;) {
        const struct entry *entry = &plan->items[index];
        bool stays = entry->action == ACTION_ADJUST && S_ISDIR(entry->after.mode) &&
                     !streq(entry->name, "node_modules") && !streq(entry->name, ".git");
        if (stays)
            TRY(mark_link_targets(marker, index));
        index = stays ? index + 1 : entry->end;
    }
    return 0;
}

/* What the inspector is told, besides the plan. It has no environment, so the caller expands all paths. */
struct search {
    char *home, *directory;  /* the second is what relative paths start from */
    char *program, *invoked; /* this executable, and the path by which it was started */
    struct strings git_configs, agent_files;
    struct watched watched;
};

static int mark_installation(struct marker *marker, const struct search *search) {
    AUTO_FREE char *directory = strdup(search->program);
    TRY(directory ? mark_path(marker, search->program, PROTECTED_INSTALLATION) : -ENOMEM);
    TRY(mark_path(marker, search->invoked, PROTECTED_INSTALLATION));
    path_to_parent(directory);
    uint32_t index = manifest_find(marker->planned.plan, directory, NULL);
    if (index == NO_ENTRY)
        return 0;
    FOR_CHILDREN(child, marker->planned.plan, index) {
        const char *name = marker->planned.plan->items[child].name;
        if (streq(name, "specjail-init") || after_prefix(name, "libspecjail"))
            marker->marks[child] = PROTECTED_INSTALLATION;
    }
    return 0;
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

static int mark_all(struct marker *marker, const struct search *search, struct buffer *answer) {
    const struct manifest *plan = marker->planned.plan;
    uint8_t *marks = marker->marks;
    mark_names(marker);
    FOR_EACH(path, &search->watched.policy_files)
        TRY(mark_path(marker, *path, PROTECTED_POLICY));
    FOR_EACH(path, &search->agent_files)
        TRY(mark_path(marker, *path, PROTECTED_AGENT));
    TRY(mark_all_link_targets(marker) ?: mark_installation(marker, search));
    TRY(mark_repositories(marker, &search->git_configs));
    for (uint32_t index = 0; index < plan->count; index++) {
        const struct entry *entry = &plan->items[index];
        enum protection above = entry->parent == NO_ENTRY ? PROTECTED_NONE : marks[entry->parent];
        bool inherited = !marks[index];
        marks[index] = marks[index] ?: above;
        if (marks[index] && (marker->inventory ? !above : takes_effect(entry, marks[index], inherited))) {
            buffer_put_u32(answer, index);
            buffer_put_u8(answer, marks[index]);
        }
    }
    return 0;
}

static int put_search(struct buffer *out, const char *home, const struct watched *watched) {
    static const char *const patterns[] = {"/etc/gitconfig",       "~/.gitconfig",
                                           "~/.config/git/config", "$XDG_CONFIG_HOME/git/config",
                                           "$GIT_CONFIG_GLOBAL",   "$GIT_CONFIG_SYSTEM"};
    AUTO(strings_free) struct strings git_configs = {0};
    AUTO_FREE char *program = NULL;
    AUTO_FREE char *directory = getcwd(NULL, 0);
    TRY(own_program(&program));
    FOR_TABLE(pattern, patterns) {
        char *path = place_expand(*pattern, home);
        if (path || errno != ENOENT)
            TRY(strings_take(&git_configs, path));
    }
    buffer_put_string(out, home);
    buffer_put_string(out, directory ?: "/");
    buffer_put_string(out, program);
    buffer_put_string(out, (char *)getauxval(AT_EXECFN) ?: program); // NOLINT(performance-no-int-to-ptr)
    buffer_put_strings(out, &git_configs);
    buffer_put_strings(out, watched->agent_files);
    buffer_put_strings(out, &watched->policy_files);
    FOR_EACH(row, watched) {
        buffer_put_u8(out, row->parent != NULL);
        if (row->parent)
            buffer_put_string(out, row->parent);
        buffer_put_string(out, row->name);
        buffer_put_u8(out, row->kind);
    }
    return 0;
}

static int read_search(struct reader *in, struct search *search) {
    search->home = read_string(in);
    search->directory = read_string(in);
    search->program = read_string(in);
    search->invoked = read_string(in);
    read_strings(in, &search->git_configs);
    read_strings(in, &search->agent_files);
    read_strings(in, &search->watched.policy_files);
    while (in->left && !in->failed) {
        struct watched_name *row = LIST_ADD(&search->watched);
        if (!row)
            return -ENOMEM;
        row->parent = read_u8(in) ? read_string(in) : NULL;
        row->name = read_string(in);
        row->kind = read_u8(in);
    }
    return reader_finish(in);
}

int protected_paths_main(struct helper_job *job, struct error *error) {
    static struct search search;
    struct inspected inspected;
    TRY(inspector_accept(job, &inspected, error));
    bool inventory = read_u8(&job->input);
    AUTO_FREE uint8_t *marks = calloc(inspected.plan.count, 1);
    TRY(marks ? read_search(&job->input, &search) : -ENOMEM);
    /* It fails only where no relative path could have been opened either. */
    BEST_EFFORT(chdir(search.directory));
    struct marker marker = {
        {&inspected.changes, &inspected.plan}, marks, search.home, &search.watched, inventory, job->socket};
    CHECK(mark_all(&marker, &search, &job->answer), error, "cannot read the changed files");
    return host_ask(job->socket, ASK_NOTHING_MORE, "", NULL);
}

static int find(struct changes *changes, const struct manifest *plan, bool inventory, const char *home,
                const struct watched *watched, uint8_t **protections, struct error *error) {
    AUTO_FREE uint8_t *found = calloc(plan->count, 1);
    AUTO(buffer_free) struct buffer argument = {0};
    AUTO(buffer_free) struct buffer answer = {0};
    struct helper helper;
    buffer_put_u8(&argument, inventory);
    CHECK(found ? put_search(&argument, home, watched) : -ENOMEM, error, "cannot look for protected paths");
    TRY(inspector_start(&helper, changes, &(struct inspection){"protected", plan, &argument, TIMEOUT},
                        error));
    TRY(host_answer_all(&helper, plan, &answer, error));
    for (struct reader in = reader_of(answer.data, answer.size); in.left;) {
        uint32_t index = read_u32(&in);
        uint8_t kind = read_u8(&in);
        if (index >= plan->count || !kind || kind >= PROTECTED_COUNT)
            return refuse(error, "the inspector's answer makes no sense");
        found[index] = kind;
    }
    *protections = TAKE(found);
    return 0;
}

int protected_paths_in_plan(struct changes *changes, const struct manifest *plan, const char *home,
                            const struct watched *watched, uint8_t **protections, struct error *error) {
    return find(changes, plan, false, home, watched, protections, error);
}

int protected_paths_in_survey(struct changes *survey, const char *home, const struct watched *watched,
                              uint8_t **protections, struct error *error) {
    return find(survey, &survey->manifest, true, home, watched, protections, error);
}
