#include "policy/resolve.h"

#include "base/digest.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/private.h"
#include "base/text.h"
#include "policy/document.h"
#include "policy/git_layout.h"
#include "policy/grants.h"
#include "policy/layout.h"
#include "policy/merge.h"

#define MAX_LISTED 8
#define TRUST_SECTION "trust"
#define STORES_HEADER "specjail stores 1\n"
#define MAX_TRUST_RECORD MIB

struct resolver {
    struct policy_sources *sources;
    const struct places *places;
    int state;
    bool trusts;
    struct error *error;
};

int policy_set(struct policy *policy, const struct setting *setting, const char *text, struct error *error) {
    if (setting->kind == SETTING_TEXT && *(char **)((char *)policy + setting->offset))
        return refuse(error, "it can be given only once");
    TRY(setting_apply(setting, text, NULL, policy, error));
    if (!setting_gathers(setting))
        FOR_EACH(earlier, &policy->sources.statements)
            if (earlier->setting == setting)
                earlier->fate = STATEMENT_IDLE;
    sources_add_statement(&policy->sources,
                          (struct statement){setting, (char *)text, .fate = STATEMENT_IN_FORCE});
    return 0;
}

static int add_file(struct resolver *resolver, int fd, const char *path, enum source source,
                    struct policy_file **file) {
    if (resolver->sources->files.count == POLICY_MAX_FILES)
        return refuse(resolver->error, "%s: a policy can have at most %d files", path, POLICY_MAX_FILES);
    *file = sources_add_file(resolver->sources, path, source);
    int result = read_all(fd, &(*file)->bytes, DOCUMENT_MAX_SIZE);
    if (result == -EFBIG)
        return refuse(resolver->error, "%s is larger than %d MiB", path, (int)(DOCUMENT_MAX_SIZE / MIB));
    CHECK(result, resolver->error, "cannot read %s", path);
    return 0;
}

/* -EPERM if root must not use it. --policy may be a pipe; one that nobody writes to is empty at once. */
static int read_host_file(struct resolver *resolver, const char *path, enum source source,
                          struct policy_file **file) {
    struct error *error = resolver->error;
    struct stat status;
    AUTO_CLOSE int fd = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    CHECK(fd < 0 ? fd : sys(fstat(fd, &status)) ?: sys(fcntl(fd, F_SETFL, 0)), error, "cannot read %s", path);
    if (!S_ISREG(status.st_mode) && !(S_ISFIFO(status.st_mode) && source == SOURCE_OPTION))
        return refuse(error, "%s is not a regular file", path);
    TRY(private_file_check(fd, path, error));
    return add_file(resolver, fd, path, source, file);
}

/* The workspace may be hostile, so no link is followed and nothing but a regular file is read. */
static int read_workspace_file(struct resolver *resolver, const char *name, struct policy_file **file) {
    const char *workspace = resolver->sources->workspace;
    AUTO_FREE char *path = path_join(workspace, name);
    AUTO_CLOSE int top = open_canonical(workspace, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int fd = top < 0 ? top : *name == '~' ? -EXDEV : open_regular(top, name);
    if (fd == -EXDEV)
        return refuse(resolver->error, "'%s' lies outside the workspace", name);
    if (fd == -ELOOP || fd == -EINVAL || fd == -ENXIO)
        return refuse(resolver->error, "%s must be a regular file, and not reached through a link", path);
    CHECK(fd, resolver->error, "cannot read %s", path);
    TRY(add_file(resolver, fd, path, SOURCE_WORKSPACE, file));
    return private_file_check(fd, path, resolver->error);
}

static char *beside(const struct policy_file *file, const char *name, const struct places *places) {
    const char *slash = strrchr(file->path, '/');
    if (strchr("/~", *name) || !slash)
        return place_in_home(name, places->home);
    return xasprintf("%.*s/%s", (int)(slash - file->path), file->path, name);
}

/* Only reads them. */
static int read_named(struct resolver *resolver, const struct policy_file *file) {
    FOR_EACH(statement, &resolver->sources->statements) {
        struct policy_file *named = NULL;
        if (statement->file != file || statement->named || !setting_names_file(statement->setting))
            continue;
        AUTO_FREE char *path = beside(file, statement->text, resolver->places);
        int result = file->source == SOURCE_WORKSPACE ? read_workspace_file(resolver, statement->text, &named)
                                                      : read_host_file(resolver, path, file->source, &named);
        if (named)
            named->is_named = true;
        if (result < 0)
            error_prefix(resolver->error, "%s: %s", statement_origin(statement).text,
                         statement->setting->key);
        TRY(result);
        statement->named = named;
    }
    return 0;
}

static int load(struct resolver *resolver, struct policy_file *file) {
    return sources_parse_file(resolver->sources, file, resolver->error) ?: read_named(resolver, file);
}

static int load_path(struct resolver *resolver, const char *path, enum source source) {
    struct policy_file *file;
    TRY(read_host_file(resolver, path, source, &file));
    /* Most likely whatever was to write it has failed, and the run would go without its limits. */
    if (source == SOURCE_OPTION && !file->bytes.size)
        return refuse(resolver->error, "--policy '%s' is empty", path);
    return load(resolver, file);
}

/* A link that dangles counts, and then fails to be read. */
static bool exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

/* sudo may leave HOME pointing at the user's, whose file then gives way to root's own. */
static int load_user(struct resolver *resolver) {
    static const char usual[] = "~/.config/specjail/policy.yaml";
    const struct places *places = resolver->places;
    AUTO_FREE char *path = place_expand("$XDG_CONFIG_HOME/specjail/policy.yaml", places->home)
                               ?: place_in_home(usual, places->home);
    struct policy_file *file;
    if (!exists(path))
        return 0;
    int result = read_host_file(resolver, path, SOURCE_USER, &file);
    if (result != -EPERM || geteuid() != 0)
        return result < 0 ? result : load(resolver, file);
    AUTO_FREE char *own = place_in_home(usual, places->account_home ?: "/root");
    strings_addf(&resolver->sources->skipped, "%s is left out: %s", path, resolver->error->text);
    return !streq(own, path) && exists(own) ? load_path(resolver, own, SOURCE_USER) : 0;
}

/* NULL if there is none to be found, which layout_find() then explains. */
static char *find_workspace(const struct policy_sources *sources, const struct places *places) {
    const struct statement *last = NULL;
    FOR_EACH(statement, &sources->statements)
        if (streq(statement->setting->key, "workspace.path") && (!last || last->file))
            last = statement;
    if (!last)
        return layout_default_workspace(places);
    return last->file ? beside(last->file, last->text, places) : place_in_home(last->text, places->home);
}

static int make_workspace_canonical(struct resolver *resolver) {
    AUTO(resolved_free) struct resolved real = {0};
    char **workspace = &resolver->sources->workspace;
    CHECK(*workspace ? path_resolve(*workspace, &real) : -ENOENT, resolver->error,
          "cannot find the workspace");
    free(*workspace);
    *workspace = TAKE(real.path);
    return 0;
}

/* The record of trust in those of the workspace's files that have been read so far. */
static int describe_trust(const struct policy_sources *sources, struct buffer *record, struct error *error) {
    buffer_add_text(record, "specjail trust 1\n");
    FOR_EACH(file, &sources->files) {
        struct digest digest;
        if ((*file)->source != SOURCE_WORKSPACE)
            continue;
        TRY(digest_bytes(&(*file)->bytes, &digest, error));
        buffer_addf(record, "%s  ", digest.hex);
        text_add_safe(record, (*file)->path);
        buffer_add_text(record, "\n");
    }
    return buffer_status(record) < 0 ? out_of_memory(error) : 0;
}

/* Sets `distrust` unless the user has trusted these very bytes. Nothing that the file names is opened before
 * its own hash has been found right. */
static int check_trust(struct resolver *resolver, const struct policy_file *file) {
    struct policy_sources *sources = resolver->sources;
    AUTO(buffer_free) struct buffer recorded = {0};
    AUTO(buffer_free) struct buffer found = {0};
    AUTO_FREE char *name = path_join(TRUST_SECTION, state_file_name(file->path).text);
    int result =
        resolver->state < 0 ? -ENOENT : read_file(resolver->state, name, &recorded, MAX_TRUST_RECORD);
    sources->distrust = "it is not trusted; read it, then run 'specjail policy trust'";
    if (result == -ENOENT)
        return 0;
    CHECK(result, resolver->error, "cannot tell whether %s is trusted", file->path);
    sources->distrust = "it or a file that it names has changed; read them, then run 'specjail policy trust'";
    TRY(describe_trust(sources, &found, resolver->error));
    if (!after_prefix(buffer_text(&recorded), found.data) || read_named(resolver, file) < 0)
        return 0;
    buffer_truncate(&found, 0);
    TRY(describe_trust(sources, &found, resolver->error));
    if (streq(recorded.data, found.data))
        sources->distrust = NULL;
    return 0;
}

/* Otherwise an untrusted target's command would run with the looser settings of the user's target of that
 * name. */
static void leave_out_rival_targets(struct policy_sources *sources, const struct policy_file *file) {
    FOR_EACH(target, &sources->targets)
        FOR_EACH(other, &sources->targets)
            target->is_left_out |=
                target->file == file && other->file != file && streq(target->name, other->name);
}

static int load_workspace(struct resolver *resolver) {
    struct policy_sources *sources = resolver->sources;
    struct policy_file *file = NULL;
    TRY(make_workspace_canonical(resolver));
    int result = read_workspace_file(resolver, WORKSPACE_POLICY, &file);
    bool is_foreign = result == -EPERM && file && !resolver->trusts;
    TRY(is_foreign ? 0 : result);
    TRY(sources_parse_file(sources, file, resolver->error));
    if (is_foreign)
        sources->distrust = "root does not trust what another user can write";
    else
        TRY(resolver->trusts ? read_named(resolver, file) : check_trust(resolver, file));
    FOR_EACH(each, &sources->files)
        (*each)->is_trusted |= !sources->distrust;
    if (sources->distrust)
        leave_out_rival_targets(sources, file);
    return 0;
}

/* This is needed before the merge. A flag has been applied already, and can only say yes. */
static bool leaves_workspace_out(const struct policy *policy) {
    const struct statement *last = NULL;
    FOR_EACH(statement, &policy->sources.statements)
        if (streq(statement->setting->key, "workspace.no_policy") &&
            (!last || statement_source(statement) >= statement_source(last)))
            last = statement;
    return policy->no_workspace_policy || (last && statement_number(last->setting, last));
}

static char *stores_record(const char *workspace) {
    return xasprintf(TRUST_SECTION "/%s.stores", state_file_name(workspace).text);
}

/* A record that cannot be read trusts nothing. */
static void load_trusted_stores(struct policy_sources *sources, int state) {
    AUTO(buffer_free) struct buffer record = {0};
    if (state < 0 || !sources->workspace || !is_directory(state, TRUST_SECTION))
        return;
    AUTO_FREE char *workspace = realpath(sources->workspace, NULL);
    AUTO_FREE char *name = workspace ? stores_record(workspace) : NULL;
    if (!name || read_file(state, name, &record, MAX_TRUST_RECORD) < 0)
        return;
    char *rest = (char *)after_prefix(buffer_text(&record), STORES_HEADER);
    if (!streq(strsep(&rest, "\n") ?: "", workspace))
        return;
    for (const char *line; (line = strsep(&rest, "\n")) && *line;)
        strings_add(&sources->stores, line);
}

static int record_stores(const struct policy_sources *sources, int section) {
    AUTO(buffer_free) struct buffer record = {0};
    AUTO_FREE char *name = stores_record(sources->workspace);
    buffer_addf(&record, STORES_HEADER "%s\n", sources->workspace);
    FOR_EACH(store, &sources->stores)
        buffer_addf(&record, "%s\n", *store);
    if (sources->stores.count)
        return replace_file(section, path_last_name(name), &record);
    return unlinkat(section, path_last_name(name), 0) == 0 || errno == ENOENT ? 0 : last_error();
}

static int find_stores_to_trust(struct resolver *resolver) {
    struct policy_sources *sources = resolver->sources;
    TRY(make_workspace_canonical(resolver));
    AUTO_FREE char *linked = git_linked_directory(sources->workspace);
    git_find_stores(sources->workspace, linked, &sources->stores);
    return 0;
}

static int look_in_workspace(struct resolver *resolver) {
    const char *workspace = resolver->sources->workspace;
    AUTO_FREE char *path = path_join(workspace ?: ".", WORKSPACE_POLICY);
    AUTO_FREE char *misnamed = path_join(workspace ?: ".", "specjail.yml");
    if ((resolver->trusts && !resolver->sources->stores.count) || (workspace && exists(path)))
        return load_workspace(resolver);
    if (exists(misnamed))
        strings_addf(&resolver->sources->skipped, "%s is left out: name it " WORKSPACE_POLICY, misnamed);
    return 0;
}

/* The workspace's file is read last, since the others may say where the workspace is. */
static int load_host_files(struct resolver *resolver) {
    /* A system file that cannot be looked at may hold locks, so only its absence is passed over. */
    if (exists(SYSTEM_POLICY) || errno != ENOENT)
        TRY(load_path(resolver, SYSTEM_POLICY, SOURCE_SYSTEM));
    TRY(load_user(resolver));
    FOR_EACH(path, &resolver->sources->given)
        TRY(load_path(resolver, *path, SOURCE_OPTION));
    resolver->sources->workspace = find_workspace(resolver->sources, resolver->places);
    return 0;
}

static int resolve(struct policy *policy, struct resolver resolver) {
    struct policy_sources *sources = &policy->sources;
    sources->state = resolver.state;
    TRY(load_host_files(&resolver));
    TRY(grants_load(sources, resolver.state, resolver.error));
    if (resolver.trusts)
        TRY(find_stores_to_trust(&resolver));
    else
        load_trusted_stores(sources, resolver.state);
    if (resolver.trusts || !leaves_workspace_out(policy))
        TRY(look_in_workspace(&resolver));
    /* A named file adds no statement, so the list stays where it is. */
    FOR_EACH(statement, &sources->statements)
        if (statement->setting->kind == SETTING_CILIUM && statement->file->is_trusted &&
            statement->named->is_named)
            TRY(sources_parse_file(sources, statement->named, resolver.error));
    return (sources->files.count ? policy_merge : policy_finish)(policy, resolver.error);
}

int policy_resolve(struct policy *policy, const struct places *places, int state, struct error *error) {
    return resolve(policy, (struct resolver){&policy->sources, places, state, false, error});
}

int policy_resolve_and_trust(struct policy *policy, const struct places *places, int state,
                             struct error *error) {
    AUTO(buffer_free) struct buffer record = {0};
    TRY(resolve(policy, (struct resolver){&policy->sources, places, state, true, error}));
    TRY(describe_trust(&policy->sources, &record, error));
    const struct policy_file *file = sources_workspace_file(&policy->sources);
    AUTO_CLOSE int section = open_or_make_directory(state, TRUST_SECTION, 0700);
    CHECK(section < 0 ? section : record_stores(&policy->sources, section), error,
          "cannot record the trust in %s", policy->sources.workspace);
    if (file)
        CHECK(replace_file(section, state_file_name(file->path).text, &record), error,
              "cannot record the trust in %s", file->path);
    return 0;
}

int policy_revoke_trust(struct policy *policy, const struct places *places, int state, struct error *error) {
    struct resolver resolver = {&policy->sources, places, state, false, error};
    TRY(load_host_files(&resolver));
    TRY(make_workspace_canonical(&resolver));
    AUTO_FREE char *path = path_join(policy->sources.workspace, WORKSPACE_POLICY);
    AUTO_FREE char *name = path_join(TRUST_SECTION, state_file_name(path).text);
    AUTO_FREE char *stores = stores_record(policy->sources.workspace);
    int found = 0;
    for (const char *const *record = WORDS(name, stores); *record; record++) {
        int result = sys(unlinkat(state, *record, 0));
        CHECK(result == -ENOENT ? 0 : result, error, "cannot revoke the trust in %s", path);
        found |= result == 0;
    }
    return found;
}

int policy_find_workspace(const char *given, const struct places *places, char **workspace,
                          struct error *error) {
    AUTO(policy_free) struct policy policy = {0};
    struct resolver resolver = {&policy.sources, places, -1, false, error};
    TRY(given ? policy_set(&policy, setting_find("workspace.path"), given, error) : 0);
    TRY(load_host_files(&resolver));
    TRY(make_workspace_canonical(&resolver));
    *workspace = TAKE(policy.sources.workspace);
    return 0;
}

int policy_apply_target(struct policy *policy, const char *name, const char **run, struct error *error) {
    const struct policy_target *target = sources_find_target(&policy->sources, name);
    if (!target) {
        error_set(error, 0,
                  "no target is named '%s'; define it in " WORKSPACE_POLICY
                  ", as in targets: {%s: {run: make}}",
                  name, name);
        return -ENOENT;
    }
    policy->sources.chosen = target;
    *run = target->run;
    return policy_merge(policy, error);
}

static void list_omission(struct buffer *list, size_t *count, const char *section, const char *name,
                          unsigned line) {
    if ((*count)++ < MAX_LISTED)
        buffer_addf(list, "%s%s%s (line %u)", list->size ? ", " : "", section, name, line);
}

void policy_explain_omissions(const struct policy *policy, struct strings *notes) {
    const struct policy_sources *sources = &policy->sources;
    AUTO(buffer_free) struct buffer list = {0};
    const struct setting *previous = NULL;
    size_t count = 0;
    FOR_EACH(note, &sources->skipped)
        strings_add(notes, *note);
    FOR_EACH(statement, &sources->statements) {
        if (statement->fate == STATEMENT_LEFT_OUT && statement->setting != previous)
            list_omission(&list, &count, "", (previous = statement->setting)->key, statement->line);
    }
    FOR_EACH(target, &sources->targets)
        if (target->is_left_out)
            list_omission(&list, &count, "targets.", target->name, target->line);
    if (count > MAX_LISTED)
        buffer_addf(&list, " and %zu more", count - MAX_LISTED);
    if (count)
        strings_addf(notes, "left out of %s: %s. It can only tighten the policy, since %s",
                     sources_workspace_file(sources)->path, buffer_text(&list), sources->distrust);
}
