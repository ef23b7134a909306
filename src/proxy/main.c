/* The proxy's executable. specjail carries it, and starts it as a helper.
 *
 * It stands apart because it links OpenSSL, http-parser and zlib, which no other process should load. */
#include <openssl/err.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/memory_file.h"
#include "gate/gate.h"
#include "helper/run.h"
#include "proxy/authority.h"
#include "proxy/git.h"
#include "proxy/git_runner.h"
#include "proxy/git_session.h"
#include "proxy/host.h"
#include "proxy/login_files.h"
#include "proxy/logins.h"
#include "proxy/rego.h"
#include "proxy/relay.h"
#include "proxy/secrets.h"
#include "proxy/tls.h"
#include "proxy/token_relay.h"
#include "proxy/token_store.h"
#include "proxy/trust.h"

#define MAX_SETUP (256 * MIB)

static struct proxy proxy;
/* Why it cannot serve. It stays to tell each sandbox that asks. */
static struct error failure;
static int supply_file;

static int read_setup(int file, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    CHECK(memory_file_read(file, &bytes, MAX_SETUP), error, "the credential proxy cannot read its rules");
    struct reader in = reader_of(bytes.data, bytes.size);
    code_proxy_setup(&(struct codec){.in = &in}, &proxy.setup);
    explicit_bzero(bytes.data, bytes.size);
    CHECK(reader_finish(&in), error, "the credential proxy cannot read its rules");
    return 0;
}

static int read_sources(int key_file, struct error *error) {
    TRY(secrets_read_sources(&proxy, error));
    TRY(logins_bind(&proxy, error));
    TRY(git_prepare(&proxy, error));
    if (!(proxy.authority = authority_new(&proxy.setup.rules, key_file)))
        return refuse(error, "OpenSSL cannot make a certificate authority: %s",
                      ERR_reason_error_string(ERR_get_error()) ?: "it does not say why");
    TRY(trust_prepare(&proxy, error));
    return login_files_open(&proxy, error);
}

static int proxy_prepare(struct helper_job *job, struct error *error) {
    proxy.orders.fd = fds_shift(&job->fds);
    /* Its predecessor may still be writing to the same log. */
    proxy.last_request = (uint64_t)getpid() << 32;
    AUTO_CLOSE int setup = fds_shift(&job->fds), key_file = fds_shift(&job->fds);
    TRY(read_setup(setup, error));
    CHECK(supply_file = memory_file("supply", &(struct buffer){0}), error,
          "the credential proxy has no memory");
    TRY(rego_start(&proxy, error));
    host_use_environment(&proxy);
    if (read_sources(key_file, &failure) == 0)
        *failure.text = '\0';
    host_forget_environment(&proxy);
    fd_set_limit(FD_LIMIT_MOST);
    /* A source could ask at the terminal. From here on, Ctrl-C is for the command alone. */
    setsid();
    /* No core dump, and no other process of the user's can read our memory. */
    CHECK(sys(prctl(PR_SET_DUMPABLE, 0)), error, "the credential proxy cannot hide its memory");
    return 0;
}

static int write_supply(struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    TRY(secrets_bind_project(&proxy, error));
    code_proxy_supply(&(struct codec){&bytes}, &proxy.supply);
    proxy_supply_free(&proxy.supply);
    CHECK(buffer_status(&bytes) ?: write_all(supply_file, bytes.data, bytes.size), error,
          "the credential proxy cannot answer");
    return 0;
}

static void send_supply(int reply) {
    if (*failure.text) {
        scrub_whole(&proxy.needles, &(struct buffer){failure.text, strlen(failure.text)});
        proxy_send_failure(reply, failure.text);
        return;
    }
    socket_send(reply, &(uint8_t){NOTE_SUPPLY}, 1, &(struct fds){&supply_file, 1});
    /* The sandbox is being built meanwhile. */
    if (!proxy.for_clients && !tls_prepare(&proxy))
        _exit(ENOMEM);
}

static void take_order(void *owner) {
    AUTO(fds_close) struct fds fds = {0};
    struct proxy_order order;
    int size = socket_receive(proxy.orders.fd, &order, sizeof order, &fds);
    if (size == 0)
        _exit(EXIT_SUCCESS);
    if (size == sizeof order && order.type == ORDER_SUPPLY && fds.count == 1)
        send_supply(fds.items[0]);
    if (size == sizeof order && order.type == ORDER_RELAY && fds.count == 3 && proxy.for_clients) {
        struct origin origin = {&proxy, order.name, order.port, fds_shift(&fds)};
        int client = fds_shift(&fds);
        (login_files_refresh_at(&origin) ? token_relay_start : relay_start)(&origin, client, fds_shift(&fds));
    }
    if (size == sizeof order && order.type == ORDER_RELAY && fds.count == 2 && !*failure.text) {
        struct origin origin = {&proxy, order.name, order.port, fds_shift(&fds)};
        git_session_start(&origin, fds_shift(&fds));
    }
}

static int proxy_main(struct helper_job *job, struct error *error) {
    if (*failure.text || write_supply(&failure) < 0)
        proxy_retire(&proxy);
    proxy.orders = (struct watch){proxy.orders.fd, POLLIN, .ready = take_order};
    loop_add(&proxy.loop, &proxy.orders);
    for (;;)
        TRY(loop_step(&proxy.loop));
}

static const struct role roles[] = {
    {PROXY_ROLE, proxy_main, CONFINE_TLS, proxy_prepare},
    {GIT_RUNNER_ROLE, git_runner_main, UNCONFINED},
    {REGO_ROLE, request_rego_main, CONFINE_COMPUTE, user_rego_prepare},
    {TOKEN_STORE_ROLE, token_store_main, UNCONFINED, token_helper_prepare},
    {TOKEN_REQUEST_ROLE, token_request_main, CONFINE_TLS, token_helper_prepare},
};

int main(int argc, char **argv) {
    /* While the request is still on its way, and before the user's environment could name another
     * configuration, or a provider in the workspace. */
    if (argc > 2 && streq(argv[2], PROXY_ROLE)) {
        OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_LOAD_SSL_STRINGS, NULL);
        authority_preload();
    }
    helper_run_role(roles, COUNT(roles), argv);
    return EXIT_FAILURE;
}
