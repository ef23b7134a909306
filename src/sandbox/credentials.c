#include "sandbox/credentials.h"

#include "base/memory_file.h"
#include "base/text.h"
#include "base/tree.h"
#include "gate/gate.h"
#include "policy/environment.h"
#include "policy/git_remotes.h"
#include "policy/logins.h"
#include "policy/tables.h"
#include "sandbox/audit.h"

/* A name in the scratch directory. */
#define SUPPLIED "supplied"
/* A source may wait for the user's passphrase. */
#define PATIENCE (300 * SECOND)
#define MAX_SUPPLY (64 * MIB)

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
            strstr(buffer_text(&file->shown), rule->name))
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

/* Returns the file. All that it is made of is borrowed. */
static int write_setup(const struct sandbox *sandbox, uint64_t *fingerprint) {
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

static int ask(struct sandbox *sandbox, int *reply, struct error *error) {
    uint64_t fingerprint;
    AUTO_CLOSE int theirs = -EBADF, setup = write_setup(sandbox, &fingerprint);
    CHECK(setup < 0 ? setup : socket_pair(SOCK_SEQPACKET, reply, &theirs), error,
          "cannot prepare the credential proxy");
    CHECK(request_log_open(&sandbox->requests, sandbox->in.loop, sandbox->network.monitor.listener), error,
          "cannot prepare the log of requests");
    if (!member_fds(&sandbox->member))
        return credential_proxy_ask(&sandbox->network.monitor.proxy, setup, fingerprint, theirs, error);
    CHECK(member_ask_proxy(&sandbox->member, setup, fingerprint, theirs, sandbox->requests.theirs), error,
          "cannot reach the group's daemon");
    return 0;
}

static int receive_supply(struct sandbox *sandbox, int reply, struct error *error) {
    AUTO(fds_close) struct fds fds = {0};
    AUTO(buffer_free) struct buffer bytes = {0};
    struct helper *helper = &sandbox->network.monitor.proxy.helper;
    char packet[PROXY_MAX_PACKET];
    int size =
        fd_wait_readable(reply, clock_now() + PATIENCE) ?: socket_receive(reply, packet, sizeof packet, &fds);
    if (size == 0 && helper->pid)
        TRY(helper_finish(helper, NULL, NULL, error));
    CHECK(size ? size : -EPIPE, error, "the credential proxy has not started");
    struct reader note = reader_of(packet, size);
    if (read_u8(&note) == NOTE_FAILED) {
        AUTO_FREE char *why = read_string(&note);
        return refuse(error, "%s", why ?: "the credential proxy has failed");
    }
    CHECK(fds.count ? memory_file_read(fds.items[0], &bytes, MAX_SUPPLY) : -EBADMSG, error,
          "cannot read the credential proxy's answer");
    struct reader in = reader_of(bytes.data, bytes.size);
    code_proxy_supply(&(struct codec){.in = &in}, &sandbox->supply);
    CHECK(reader_finish(&in), error, "cannot read the credential proxy's answer");
    return 0;
}

static int write_files(struct sandbox *sandbox) {
    const struct scratch *scratch = &sandbox->in.group->scratch;
    AUTO_FREE char *path = path_join(scratch->path, SUPPLIED);
    TRY(tree_remove(scratch->fd, SUPPLIED));
    AUTO_CLOSE int directory = open_or_make_directory(scratch->fd, SUPPLIED, 0755);
    TRY(directory < 0 ? directory : sys(fchmodat(scratch->fd, SUPPLIED, 0755, 0)));
    *LIST_ADD(&sandbox->supplied) = (struct view_supplied){xstrdup(path), xstrdup(SUPPLIED_DIRECTORY), true};
    FOR_EACH(file, &sandbox->supply.files) {
        TRY(strchr(file->name, '/')
                ? -EBADMSG
                : write_new_file(directory, file->name, file->bytes.data, file->bytes.size));
        TRY(sys(fchmodat(directory, file->name, file->is_program ? 0555 : 0444, 0)));
        buffer_free(&file->bytes);
        FOR_EACH(covered, &file->covers)
            *LIST_ADD(&sandbox->supplied) =
                (struct view_supplied){path_join(path, file->name), xstrdup(*covered)};
    }
    return 0;
}

static int write_logins(struct sandbox *sandbox) {
    const struct sandbox_group *group = sandbox->in.group;
    FOR_EACH(login, &sandbox->supply.logins) {
        char *name = xasprintf(SUPPLIED "/login-%td", login - sandbox->supply.logins.items);
        *LIST_ADD(&sandbox->supplied) =
            (struct view_supplied){name, xstrdup(login->path), false, login->text, login->drafts_beside};
        TRY(write_new_file(group->scratch.fd, name, login->text, strlen(login->text)));
        AUTO_CLOSE int file = open_regular(group->scratch.fd, name);
        TRY(file < 0 ? file : identity_give(&group->identity, file));
    }
    return 0;
}

int credentials_open(struct sandbox *sandbox, struct error *error) {
    AUTO_CLOSE int reply = -EBADF;
    if (!sandbox->in.policy->network.credentials.count)
        return 0;
    TRY(ask(sandbox, &reply, error));
    TRY(receive_supply(sandbox, reply, error));
    CHECK(write_files(sandbox) ?: write_logins(sandbox), error,
          "cannot write the credential proxy's files in %s", sandbox->in.group->scratch.path);
    return 0;
}

void credentials_set_variables(const struct sandbox *sandbox, struct strings *environment) {
    FOR_EACH(setting, &sandbox->supply.variables)
        if (strchr(*setting, '='))
            environment_apply(environment, *setting);
    /* For the sitecustomize.py of proxy/trust.c. An empty entry would stand for the working directory. */
    const char *own = environment_get(environment->items, "PYTHONPATH") ?: "";
    AUTO_FREE char *python_path = xasprintf(SUPPLIED_DIRECTORY "%s%s", *own ? ":" : "", own);
    if (sandbox->supply.files.count)
        environment_set(environment, "PYTHONPATH", python_path);
    FOR_EACH(setting, &sandbox->supply.git_settings)
        environment_add_git_setting(environment, *setting);
}

void credentials_close(struct sandbox *sandbox) {
    AUTO_JSON json_t *late = NULL;
    /* Those that no command's result has: a background process has made them. */
    request_log_finish(&sandbox->requests);
    request_log_take(&sandbox->requests, &late);
    if (late)
        audit_requests(sandbox, late);
    request_log_free(&sandbox->requests);
    proxy_supply_free(&sandbox->supply);
    FOR_EACH(file, &sandbox->supplied) {
        free(file->source);
        free(file->target);
    }
    free(TAKE(sandbox->supplied.items));
    sandbox->supplied.count = 0;
}
