#include "sandbox/credentials.h"

#include "base/memory_file.h"
#include "base/text.h"
#include "base/tree.h"
#include "policy/environment.h"
#include "sandbox/audit.h"

/* A source may wait for the user's passphrase. */
#define PATIENCE (300 * SECOND)
#define MAX_SUPPLY (64 * MIB)

static int ask(struct sandbox *sandbox, struct credential_proxy *proxy, int *reply, struct error *error) {
    uint64_t fingerprint;
    AUTO_CLOSE int theirs = -EBADF, setup = credentials_write_setup(sandbox, &fingerprint);
    CHECK(setup < 0 ? setup : socket_pair(SOCK_SEQPACKET, reply, &theirs), error,
          "cannot prepare the credential proxy");
    if (!member_fds(&sandbox->member))
        return credential_proxy_ask(proxy, setup, fingerprint, theirs, error);
    CHECK(member_ask_proxy(&sandbox->member, setup, fingerprint, theirs, sandbox->requests.theirs), error,
          "cannot reach the group's daemon");
    return 0;
}

int credentials_ask(struct sandbox *sandbox, struct credential_proxy *proxy, struct proxy_supply *supply,
                    struct error *error) {
    AUTO_CLOSE int reply = -EBADF;
    AUTO(fds_close) struct fds fds = {0};
    AUTO(buffer_free) struct buffer bytes = {0};
    struct helper *helper = &proxy->helper;
    char packet[PROXY_MAX_PACKET];
    TRY(ask(sandbox, proxy, &reply, error));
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
    code_proxy_supply(&(struct codec){.in = &in}, supply);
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
    if (!sandbox->in.policy->network.credentials.count)
        return 0;
    CHECK(request_log_open(&sandbox->requests, sandbox->in.loop, sandbox->network.monitor.listener,
                           audit_push, sandbox),
          error, "cannot prepare the log of requests");
    TRY(credentials_ask(sandbox, &sandbox->network.monitor.proxy, &sandbox->supply, error));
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
    if (sandbox->supply.files.count && sandbox->in.policy->agent.is_running)
        environment_add_git_setting(environment, "include.path=" SUPPLIED_DIRECTORY "/" SUPPLIED_GITCONFIG);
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
