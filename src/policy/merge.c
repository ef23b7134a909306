#include "policy/merge.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/scratch_base.h"
#include "policy/places.h"

/* For each setting, the last statement of some kind; NULL stands for the built-in value. */
struct merger {
    struct policy *policy;
    struct statement *applied[SETTINGS_MAX], *trusted[SETTINGS_MAX], *system[SETTINGS_MAX];
    struct policy built_in; /* with the default limits, once they are needed */
};

static size_t index_of(const struct setting *setting) {
    return setting - settings.items;
}

enum source statement_source(const struct statement *statement) {
    return statement->target ? SOURCE_TARGET : statement->file ? statement->file->source : SOURCE_FLAG;
}

char *statement_value(const struct statement *statement, const struct policy_sources *sources) {
    const char *text = statement->text;
    if (statement->named)
        return strdup(statement->named->path);
    /* A flag's path is not resolved, since the sandbox recreates the symbolic links on it. */
    if (statement->file && streq(statement->setting->key, "workspace.path") && sources->workspace)
        return strdup(sources->workspace);
    bool is_relative = statement->file && statement->setting->is_path && *text != '/' && *text != '~';
    return is_relative && sources->workspace ? path_join(sources->workspace, text) : strdup(text);
}

struct origin statement_origin(const struct statement *statement) {
    struct origin origin;
    if (statement->file && statement->setting && statement_source(statement) == SOURCE_GRANT)
        snprintf(origin.text, sizeof origin.text, "specjail allow");
    else if (statement->file)
        snprintf(origin.text, sizeof origin.text, "%s:%u", statement->file->path, statement->line);
    else
        snprintf(origin.text, sizeof origin.text, "--%s", statement->setting->flag);
    return origin;
}

int policy_blame(const struct policy *policy, const char *key, const char *value, int result,
                 struct error *error) {
    if (result >= 0)
        return result;
    FOR_EACH(statement, &policy->sources.statements) {
        if (!statement->file || statement->fate != STATEMENT_IN_FORCE || !streq(statement->setting->key, key))
            continue;
        AUTO_FREE char *its_value = statement_value(statement, &policy->sources);
        if (its_value && streq(its_value, value)) {
            error_prefix(error, "%s", statement_origin(statement).text);
            break;
        }
    }
    return result;
}

/* The scratch directory may not exist yet, but what will hold it does. */
static struct limits default_limits(void) {
    char path[PATH_MAX];
    struct scratch_bases bases = scratch_bases(geteuid());
    snprintf(path, sizeof path, "%s",
             absolute_variable("SPECJAIL_SCRATCH_DIR") ?: bases.paths[scratch_base_first()]);
    AUTO_CLOSE int scratch = -1;
    while ((scratch = open_at(AT_FDCWD, path, O_PATH)) < 0 && path_to_parent(path))
        continue;
    return limits_with_defaults(&(struct limits){0}, scratch);
}

static uint64_t latitude(struct merger *merger, const struct setting *setting,
                         const struct statement *statement) {
    struct policy trial = {0};
    if (statement)
        setting_apply(setting, statement->text, NULL, &trial, &(struct error){0});
    else if (setting->kind == SETTING_NUMBER && !merger->built_in.limits.pids)
        merger->built_in.limits = default_limits();
    merger->built_in.group_idle = GROUP_DEFAULT_IDLE;
    uint64_t value = setting_read(setting, statement ? &trial : &merger->built_in);
    if (setting->kind == SETTING_NUMBER)
        return value ?: UINT64_MAX;
    return setting->latitude ? (uint64_t)setting->latitude[value] : value;
}

static bool loosens(struct merger *merger, const struct statement *statement, const struct statement *base) {
    const struct setting *setting = statement->setting;
    if (setting->kind >= SETTING_TEXT)
        return !setting->latitude;
    uint64_t before = latitude(merger, setting, base), after = latitude(merger, setting, statement);
    return setting->latitude || setting->kind == SETTING_NUMBER ? after > before : after != before;
}

static bool repeats_system(const struct policy_sources *sources, const struct statement *statement) {
    const struct setting *setting = statement->setting;
    /* The same relative path means another place to a flag than to a file. */
    if (setting_names_file(setting) || (setting->is_path && !strchr("/~", *statement->text)))
        return false;
    FOR_EACH(other, &sources->statements)
        if (other->setting == setting && statement_source(other) == SOURCE_SYSTEM &&
            streq(other->text, statement->text))
            return true;
    return false;
}

static bool breaks_lock(struct merger *merger, const struct statement *statement) {
    const struct policy_sources *sources = &merger->policy->sources;
    const struct setting *setting = statement->setting;
    return !(statement->file && statement->file->source == SOURCE_SYSTEM) &&
           setting_is_locked(setting, sources) &&
           loosens(merger, statement, merger->system[index_of(setting)]) &&
           !repeats_system(sources, statement);
}

static int refuse_locked(const struct merger *merger, const struct statement *statement,
                         struct error *error) {
    const struct setting *setting = statement->setting;
    const struct statement *base = setting_gathers(setting) ? NULL : merger->system[index_of(setting)];
    return refuse(error, "%s: %s is locked%s%s by %s, and can only be tightened",
                  statement_origin(statement).text, setting->key, base ? " at " : "", base ? base->text : "",
                  SYSTEM_POLICY);
}

int policy_check_lock(const struct policy *policy, const char *key, const char *text, struct error *error) {
    const struct statement flag = {setting_find(key), (char *)text};
    struct merger merger = {(struct policy *)policy};
    FOR_EACH(statement, &policy->sources.statements)
        if (statement_source(statement) == SOURCE_SYSTEM)
            merger.system[index_of(statement->setting)] = statement;
    return breaks_lock(&merger, &flag) ? refuse_locked(&merger, &flag, error) : 0;
}

/* The lock may have come after the grant, and should not stop every run in that workspace. */
static int pass_over_grant(struct merger *merger, const struct statement *statement, struct error *error) {
    struct strings *notes = &merger->policy->sources.skipped;
    AUTO_FREE char *note = xasprintf("the grant of --%s is left out: %s locks %s", statement->setting->flag,
                                     SYSTEM_POLICY, statement->setting->key);
    CHECK(note && strings_contain(notes, note) ? 0 : strings_take(notes, TAKE(note)), error,
          "cannot merge the policy files");
    return 0;
}

static int apply(struct merger *merger, struct statement *statement, struct error *error) {
    const struct setting *setting = statement->setting;
    size_t index = index_of(setting);
    bool is_trusted = !statement->file || statement->file->is_trusted,
         is_barred = breaks_lock(merger, statement);
    if (!is_trusted && (is_barred || loosens(merger, statement, merger->trusted[index]))) {
        statement->fate = STATEMENT_LEFT_OUT;
        return 0;
    }
    if (is_barred && statement_source(statement) == SOURCE_GRANT)
        return pass_over_grant(merger, statement, error);
    if (is_barred)
        return refuse_locked(merger, statement, error);
    AUTO_FREE char *value = statement_value(statement, &merger->policy->sources);
    int result =
        value ? setting_apply(setting, value, statement->named, merger->policy, error) : out_of_memory(error);
    if (result < 0 && !statement->named)
        error_prefix(error, "%s", statement_origin(statement).text);
    TRY(result);
    if (merger->applied[index] && !setting_gathers(setting))
        merger->applied[index]->fate = STATEMENT_IDLE;
    statement->fate = STATEMENT_IN_FORCE;
    merger->applied[index] = statement;
    if (is_trusted)
        merger->trusted[index] = statement;
    if (statement_source(statement) == SOURCE_SYSTEM)
        merger->system[index] = statement;
    return 0;
}

/* Discarding rules out committing and keeping, so whichever is said by the later source holds. */
static void settle_rivals(struct merger *merger) {
    struct policy *policy = merger->policy;
    struct statement *discard = merger->applied[index_of(setting_find("changes.discard"))],
                     *commit = merger->applied[index_of(setting_find("changes.commit"))],
                     *keep = merger->applied[index_of(setting_find("changes.keep"))];
    if (!policy->discard)
        return;
    /* An untrusted file that repeats an earlier commit or keep must not bring it back. */
    const struct statement *commit_granted = merger->trusted[index_of(setting_find("changes.commit"))],
                           *keep_granted = merger->trusted[index_of(setting_find("changes.keep"))];
    if (policy->commit && statement_source(commit_granted) < statement_source(discard)) {
        policy->commit = COMMIT_NEVER;
        commit->fate = STATEMENT_IDLE;
    }
    if (policy->keep && statement_source(keep_granted) < statement_source(discard)) {
        policy->keep = false;
        keep->fate = STATEMENT_IDLE;
    }
    if ((policy->commit && statement_source(commit_granted) > statement_source(discard)) ||
        (policy->keep && statement_source(keep_granted) > statement_source(discard))) {
        policy->discard = false;
        discard->fate = STATEMENT_IDLE;
    }
}

static bool is_due(const struct statement *statement, const struct policy_target *chosen) {
    return !statement->target ||
           (chosen && statement->file == chosen->file && streq(statement->target, chosen->name));
}

int policy_merge(struct policy *policy, struct error *error) {
    struct merger merger = {policy};
    struct policy_sources *sources = &policy->sources;
    policy_reset(policy);
    FOR_EACH(statement, &sources->statements)
        statement->fate = STATEMENT_IDLE;
    for (enum source source = SOURCE_SYSTEM; source <= SOURCE_FLAG; source++)
        FOR_EACH(statement, &sources->statements)
            if (statement_source(statement) == source && is_due(statement, sources->chosen))
                TRY(apply(&merger, statement, error));
    settle_rivals(&merger);
    if (policy->network.proxy_names && policy->network.denied.count)
        return refuse(error,
                      "egressDeny cannot be enforced with --proxy-names, since the addresses go unjudged");
    if (!policy->workspace && sources->workspace && !(policy->workspace = strdup(sources->workspace)))
        return out_of_memory(error);
    return 0;
}
