#include "base/text.h"
#include "net/git_wire.h"
#include "sandbox/credentials.h"

static const char ssh_settings[] =
    "[core]\nsshCommand = " SUPPLIED_DIRECTORY "/" GIT_SSH_PROGRAM "\n[ssh]\nvariant = ssh\n";

bool credentials_can_renew(const struct sandbox *sandbox) {
    FOR_EACH(rule, &sandbox->in.policy->network.credentials)
        if (rule->source == SECRET_FROM_COMMAND)
            return false;
    return sandbox->network.monitor.proxy.helper.pid;
}

/* The sandbox has it mounted, so it must stay the same file. A program does not change. */
static int write_over(int directory, const char *name, const char *data, size_t size, bool is_program) {
    if (strchr(name, '/') || (is_program && faccessat(directory, name, F_OK, 0) == 0))
        return 0;
    BEST_EFFORT(fchmodat(directory, name, 0644, 0));
    AUTO_CLOSE int file = open_beneath(directory, name, O_WRONLY | O_CREAT);
    TRY(file < 0 ? file : write_all(file, data, size) ?: sys(ftruncate(file, (off_t)size)));
    return sys(fchmod(file, is_program ? 0555 : 0444));
}

static int write_supply(const struct sandbox *sandbox, const struct proxy_supply *supply) {
    AUTO_CLOSE int directory = open_beneath(sandbox->in.group->scratch.fd, SUPPLIED, O_PATH | O_DIRECTORY);
    size_t settings = 0;
    TRY(directory);
    FOR_EACH(file, &supply->files) {
        TRY(write_over(directory, file->name, file->bytes.data, file->bytes.size, file->is_program));
        settings = streq(file->name, GIT_SSH_PROGRAM) ? strlen(ssh_settings) : settings;
    }
    return write_over(directory, SUPPLIED_GITCONFIG, ssh_settings, settings, false);
}

int credentials_renew(struct sandbox *sandbox, struct credential_proxy *old, struct error *error) {
    struct credential_proxy *serving = &sandbox->network.monitor.proxy;
    /* With the same key, a program that has read the old authority's certificate trusts the new proxy. */
    AUTO(credential_proxy_free) struct credential_proxy fresh = {.key = fd_dup(serving->key)};
    AUTO(proxy_supply_free) struct proxy_supply supply = {0};
    CHECK(fresh.key, error, "cannot prepare the credential proxy");
    TRY(credentials_ask(sandbox, &fresh, &supply, error));
    CHECK(write_supply(sandbox, &supply), error, "cannot write the credential proxy's files");
    *old = *serving;
    *serving = fresh;
    fresh = (struct credential_proxy){0};
    return 0;
}
