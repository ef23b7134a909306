#include "policy/merge.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/scratch_base.h"
#include "policy/git_grants.h"
#include "policy/login_files.h"
#include "policy/logins.h"
#include "policy/places.h"

/* Of each setting, the last statement of some kind; NULL stands for the built-in value. */
struct merger {
    struct policy *policy;
    struct history {
        struct statement *applied, *trusted;
    } of[SETTINGS_MAX];
};

static struct history *history_of(struct merger *merger, const struct setting *setting) {
    return &merger->of[setting - settings.items];
}

enum source statement_source(const struct statement *statement) {
    return statement->target ? SOURCE_TARGET : statement->file ? statement->file->source : SOURCE_FLAG;
}

char *statement_value(const struct statement *statement, const struct policy_sources *sources) {
    const char *text = statement->text;
    if (statement->named)
        return xstrdup(statement->named->path);
    /* A flag's path is not resolved, since the sandbox recreates the symbolic links on it. */
    if (statement->file && streq(statement->setting->key, "workspace.path") && sources->workspace)
        return xstrdup(sources->workspace);
    bool is_relative = statement->file && statement->setting->is_path && *text != '/' && *text != '~';
    return is_relative && sources->workspace ? path_join(sources->workspace, text) : xstrdup(text);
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
        if (streq(its_value, value)) {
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

uint64_t statement_number(const struct setting *setting, const struct statement *statement) {
    struct policy trial = {.group_idle = GROUP_DEFAULT_IDLE};
    if (statement)
        setting_apply(setting, statement->text, NULL, &trial, &(struct error){0});
    else if (setting->kind == SETTING_NUMBER)
        trial.limits = default_limits();
    return setting_read(setting, &trial);
}

static uint64_t latitude(const struct setting *setting, const struct statement *statement) {
    uint64_t value = statement_number(setting, statement);
    return setting->kind == SETTING_NUMBER ? value ?: UINT64_MAX : (uint64_t)setting->latitude[value];
}

static bool loosens(const struct statement *statement, const struct statement *base) {
    const struct setting *setting = statement->setting;
    if (setting->kind >= SETTING_TEXT)
        return !setting->latitude;
    return latitude(setting, statement) > latitude(setting, base);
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

/* The system's own value for a setting. NULL stands for the built-in one. */
static const struct statement *system_value(const struct policy_sources *sources,
                                            const struct setting *setting) {
    const struct statement *last = NULL;
    FOR_EACH(statement, &sources->statements)
        if (statement->setting == setting && statement_source(statement) == SOURCE_SYSTEM)
            last = statement;
    return last;
}

static int check_lock(const struct policy_sources *sources, const struct statement *statement,
                      struct error *error) {
    const struct setting *setting = statement->setting;
    if ((statement->file && statement->file->source == SOURCE_SYSTEM) || !setting_is_locked(setting, sources))
        return 0;
    const struct statement *base = setting_gathers(setting) ? NULL : system_value(sources, setting);
    if (!loosens(statement, base) || repeats_system(sources, statement))
        return 0;
    return refuse(error, "%s: %s is locked%s%s by %s, and can only be tightened",
                  statement_origin(statement).text, setting->key, base ? " at " : "", base ? base->text : "",
                  SYSTEM_POLICY);
}

int policy_check_lock(const struct policy *policy, const char *key, const char *text, struct error *error) {
    return check_lock(&policy->sources, &(struct statement){setting_find(key), (char *)text}, error);
}

/* The lock may have come after the grant, and should not stop every run in that workspace. */
static int pass_over_grant(struct strings *notes, const struct setting *setting) {
    AUTO_FREE char *note =
        xasprintf("the grant of --%s is left out: %s locks %s", setting->flag, SYSTEM_POLICY, setting->key);
    if (!strings_contain(notes, note))
        strings_add(notes, note);
    return 0;
}

static int apply(struct merger *merger, struct statement *statement, struct error *error) {
    struct policy_sources *sources = &merger->policy->sources;
    const struct setting *setting = statement->setting;
    struct history *history = history_of(merger, setting);
    bool is_trusted = !statement->file || statement->file->is_trusted;
    int result = check_lock(sources, statement, error);
    if (!is_trusted && (result < 0 || loosens(statement, history->trusted))) {
        statement->fate = STATEMENT_LEFT_OUT;
        return 0;
    }
    if (result < 0)
        return statement_source(statement) == SOURCE_GRANT ? pass_over_grant(&sources->skipped, setting)
                                                           : result;
    if (statement->file && statement->file->source == SOURCE_WORKSPACE &&
        setting->add_rule == credentials_add_secret && secret_has_source(statement->text))
        return refuse(error,
                      "%s: a workspace's file cannot name the file or command of a secret; put that into "
                      "your own policy file",
                      statement_origin(statement).text);
    if (statement->file && statement->file->source == SOURCE_WORKSPACE &&
        setting->add_rule == login_files_add)
        return refuse(error, "%s: a workspace's file cannot name a login; put that into your own policy file",
                      statement_origin(statement).text);
    AUTO_FREE char *value = statement_value(statement, sources);
    if ((result = setting_apply(setting, value, statement->named, merger->policy, error)) < 0) {
        error_prefix(error, "%s", statement_origin(statement).text);
        return result;
    }
    if (history->applied && !setting_gathers(setting))
        history->applied->fate = STATEMENT_IDLE;
    statement->fate = STATEMENT_IN_FORCE;
    if (setting->kind <= SETTING_CHOICE)
        statement->displaced = history->trusted ? (int)statement_number(setting, history->trusted) : -1;
    history->applied = statement;
    if (is_trusted)
        history->trusted = statement;
    return 0;
}

/* Discarding rules out committing and keeping, so whichever is said by the later source holds. An untrusted
 * file that repeats an earlier commit or keep must not bring it back, so theirs is the trusted source. */
static void settle_rivals(struct merger *merger) {
    struct policy *policy = merger->policy;
    struct statement *discard = history_of(merger, setting_find("changes.discard"))->applied;
    const struct history *commit = history_of(merger, setting_find("changes.commit")),
                         *keep = history_of(merger, setting_find("changes.keep"));
    if (!policy->discard)
        return;
    if (policy->commit && statement_source(commit->trusted) < statement_source(discard)) {
        policy->commit = COMMIT_NEVER;
        commit->applied->fate = STATEMENT_IDLE;
    }
    if (policy->keep && statement_source(keep->trusted) < statement_source(discard)) {
        policy->keep = false;
        keep->applied->fate = STATEMENT_IDLE;
    }
    if ((policy->commit && statement_source(commit->trusted) > statement_source(discard)) ||
        (policy->keep && statement_source(keep->trusted) > statement_source(discard))) {
        policy->discard = false;
        discard->fate = STATEMENT_IDLE;
    }
}

static bool is_due(const struct statement *statement, const struct policy_target *chosen) {
    return !statement->target ||
           (chosen && statement->file == chosen->file && streq(statement->target, chosen->name));
}

int policy_finish(struct policy *policy, struct error *error) {
    if (!policy->workspace && policy->sources.workspace)
        policy->workspace = xstrdup(policy->sources.workspace);
    TRY(logins_resolve(policy, error));
    TRY(git_grants_resolve(policy, error));
    return network_prepare_asking(&policy->network, error);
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
    /* A file's habit of committing is meant for its workspace. Only the flag contradicts --empty. */
    struct statement *commit = history_of(&merger, setting_find("changes.commit"))->applied;
    if (policy->is_empty && commit && commit->file) {
        policy->commit = COMMIT_NEVER;
        commit->fate = STATEMENT_IDLE;
    }
    if (policy->network.proxy_names && policy->network.denied.count)
        return refuse(error,
                      "egressDeny cannot be enforced with --proxy-names, since the addresses go unjudged");
    return policy_finish(policy, error);
}
