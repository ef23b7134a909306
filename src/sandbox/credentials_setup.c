/* What is checked, and what the credential proxy is told, before it starts. */
#include "sandbox/credentials.h"

#include "base/memory_file.h"
#include "base/text.h"
#include "base/tree.h"
#include "gate/gate.h"
#include "policy/environment.h"
#include "policy/git_remotes.h"
#include "policy/logins.h"
#include "policy/tables.h"

static const char *variable_of(const struct credential_rule *rule) {
    return rule->kind == CREDENTIAL_SECRET && rule->source == SECRET_FROM_VARIABLE ? getenv(rule->name)
                                                                                   : NULL;
}

static int check_words(const struct credential_rule *rule, const char *variable, const struct strings *argv,
                       struct error *error) {
    const char *value = getenv(variable) ?: "";
    for (size_t i = 0; argv && i < argv->count && strlen(value) >= PLACEHOLDER_MIN; i++)
        if (strstr(argv->items[i], value))
            return refuse(error,
                          "--%s %s: the command has the secret itself in it. Keep your shell from "
                          "expanding $%s, as with -c and single quotes",
                          rule->kind == CREDENTIAL_LOGIN ? "credential" : "secret", rule->name, variable);
    return 0;
}

int credentials_check_command(const struct policy *policy, const struct strings *argv, struct error *error) {
    FOR_EACH(rule, &policy->network.credentials) {
        TRY(variable_of(rule) ? check_words(rule, rule->name, argv, error) : 0);
        FOR_TABLE(preset, login_presets)
            for (const char *const *name = preset->variables; *name; name++)
                TRY(login_rule_is(rule, preset - login_presets) ? check_words(rule, *name, argv, error) : 0);
    }
    return logins_check(&policy->network.credentials, error);
}

/* It changes with the rules and with what they make of a source, but not with the rest of the environment. */
static uint64_t fingerprint_of(struct proxy_setup setup) {
    AUTO(buffer_free) struct buffer bytes = {0};
    setup.environment = (struct strings){0};
    code_proxy_setup(&(struct codec){&bytes}, &setup);
    FOR_EACH(rule, &setup.rules) {
        AUTO_FREE char *path =
            rule->source == SECRET_FROM_FILE ? place_in_home(rule->detail, setup.home) : NULL;
        struct stat status;
        buffer_put_string(&bytes, variable_of(rule) ?: "");
        if (path && stat(path, &status) == 0)
            buffer_add(&bytes, &status.st_ctim, sizeof status.st_ctim);
    }
    return hash_bytes(logins_fingerprint(&setup.rules, setup.home, &setup.roots), bytes.data, bytes.size);
}

static bool may_be_bound(const struct placeholder_file *file, const struct credential_rules *rules) {
    FOR_EACH(rule, rules)
        if (rule->kind == CREDENTIAL_SECRET && rule->source == SECRET_FROM_VARIABLE && file->values.count &&
            (file->kind == SECRET_FILE_SETTINGS || strstr(buffer_text(&file->shown), rule->name)))
            return true;
    return false;
}

static void list_certificate_variables(const struct policy *policy, struct strings *listed) {
    AUTO(strings_free) struct strings set = {0};
    FOR_EACH(setting, &policy->environment)
        environment_apply(&set, *setting);
    for (const struct path_setting *variable = path_variables; variable->key; variable++) {
        const char *value = environment_get(set.items, variable->key) ?: getenv(variable->key);
        if (value && variable->kind != NAMED_TEMPLATE)
            environment_set(listed, variable->key, value);
    }
}

/* All that it is made of is borrowed. */
int credentials_write_setup(const struct sandbox *sandbox, uint64_t *fingerprint) {
    const struct sandbox_inputs *in = &sandbox->in;
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO_FREE char *git_directory = git_remotes_directory(in->layout->roots.items[0]);
    struct proxy_setup setup = {in->policy->network.credentials, in->places->home, git_directory,
                                in->layout->roots, .environment = {environ}};
    setup.own = (struct strings){(char *[]){in->group->scratch.base_path, (char *)in->state_path},
                                 in->state_path ? 2 : 1};
    while (environ[setup.environment.count])
        setup.environment.count++;
    FOR_EACH(file, &sandbox->placeholder_files)
        if (may_be_bound(file, &setup.rules))
            *LIST_ADD(&setup.project) = *file;
    for (size_t i = 0; in->gate && i < in->gate->count; i++)
        if (in->gate->items[i].judges & JUDGES_REQUESTS)
            *LIST_ADD(&setup.rego) = (struct rego_file){in->gate->items[i].name, in->gate->items[i].plan};
    list_certificate_variables(in->policy, &setup.certificate_variables);
    *fingerprint = fingerprint_of(setup);
    code_proxy_setup(&(struct codec){&bytes}, &setup);
    free(setup.project.items);
    free(setup.rego.items);
    strings_free(&setup.certificate_variables);
    return memory_file("setup", &bytes);
}
