/* `policy check`: what a run with the same options would be allowed. Nothing runs, and nothing is sent. */
#include <stdio.h>

#include "base/fd.h"
#include "cli/output.h"
#include "cli/request.h"
#include "net/dialler.h"
#include "net/routes.h"
#include "sandbox/run_layout.h"

static const char *const ruling_names[] = {
    [RULING_ALLOWED] = "allowed", [RULING_UNLISTED] = "unlisted", [RULING_SERVER_NAME] = "server_name",
    [RULING_PRIVATE] = "private", [RULING_DENIED] = "denied",     [RULING_METADATA] = "metadata",
};

static int parse_destination(const char *text, struct hostname *name, struct destination *destination,
                             struct error *error) {
    struct range range;
    size_t length = strcspn(text, ":");
    *destination = (struct destination){.port = TLS_PORT};
    if (hostname_canonical(text, length, name) && !strchr(text, '/') &&
        strchr(text, ':') == strrchr(text, ':')) {
        destination->name = name->text;
        return text[length] ? parse_port(text + length + 1, &destination->port, error) : 0;
    }
    if (strchr(text, '/') || range_parse(text, &range, &destination->port, error) < 0)
        return refuse(error, "'%s' is not NAME:PORT, ADDRESS:PORT or [IPV6]:PORT", text);
    destination->address = range.first;
    return 0;
}

static enum ruling judge(const struct network_policy *policy, struct destination *destination,
                         struct explanation *why) {
    enum ruling ruling;
    if (destination->name) {
        ruling = judge_name(policy, destination->name, destination->port);
    } else if (address_is_loopback(destination->address)) {
        bool is_forwarded = ports_hold(&policy->host_ports, destination->port);
        snprintf(why->hint, sizeof why->hint,
                 is_forwarded ? "it is forwarded by --host-port %d"
                              : "that is the sandbox's own loopback; --host-port %d reaches the host's",
                 destination->port);
        return is_forwarded ? RULING_ALLOWED : RULING_PRIVATE;
    } else {
        AUTO_CLOSE int netlink = routes_open();
        *destination = destination_on_host(netlink, *destination);
        ruling = judge_direct(policy, destination, NULL);
    }
    *why = ruling_explain(policy, destination, ruling);
    if (ruling == RULING_ALLOWED)
        snprintf(why->hint, sizeof why->hint, "%s",
                 destination->name ? "TLS passes if the name resolves to an address that is allowed"
                 : judge_direct(policy, destination, "") ? "TLS passes with one of the policy's serverNames"
                                                         : "TLS passes");
    return ruling;
}

static int check_connection(const struct arguments *arguments, struct error *error) {
    struct hostname name;
    struct destination destination;
    struct explanation why;
    if (parse_destination(arguments->connect, &name, &destination, error) < 0) {
        error_prefix(error, "--connect");
        return -EINVAL;
    }
    enum ruling ruling = judge(&arguments->policy.network, &destination, &why);
    struct destination_text place = format_destination(&destination);
    AUTO_JSON json_t *answer =
        json_pack("{s:i, s:s, s:b, s:s, s:s}", "version", 1, "destination", place.text, "allowed",
                  ruling == RULING_ALLOWED, "ruling", ruling_names[ruling], "reason", why.hint);
    AUTO_FREE char *line =
        xasprintf("%s: %s; %s", ruling == RULING_ALLOWED ? "allowed" : "refused", place.text, why.hint);
    TRY(arguments->json ? print_json(answer, error) : print_line(line, error));
    return ruling == RULING_ALLOWED ? 0 : STATUS_DENIED;
}

static int print_judgement(const struct judgement *judgement, const struct call *call, bool as_json,
                           struct error *error) {
    const struct strings *reasons = judgement->denials.count ? &judgement->denials : &judgement->questions;
    const char *decision = judgement->denials.count ? "deny" : reasons->count ? "ask" : "allow";
    const char *sandbox = sandbox_kind_names[judgement->sandbox];
    AUTO(rego_arena_free) struct rego_arena arena = {0};
    AUTO(buffer_free) struct buffer text = {0};
    if (as_json) {
        AUTO_JSON json_t *answer =
            json_pack("{s:i, s:s, s:o, s:o, s:s, s:o}", "version", 1, "decision", decision, "deny",
                      json_texts(&judgement->denials), "ask", json_texts(&judgement->questions), "sandbox",
                      sandbox, "input", rego_to_json(&arena, call_input(&arena, call)));
        return print_json(answer, error);
    }
    FOR_EACH(reason, reasons)
        add_safe_line(&text, "%s: %s", decision, *reason);
    buffer_add_text(&text, reasons->count ? "" : "allow\n");
    if (judgement->sandbox != call->policy->sandbox)
        buffer_addf(&text, "sandbox: %s\n", sandbox);
    return print(&text, error);
}

static int check_command(struct invocation *invocation, struct error *error) {
    AUTO(run_close) struct run run = {0};
    TRY(request_make(invocation, "policy check", &run.request, error));
    /* The first directory and the shell may be an image's. */
    const struct run_request request = run.request;
    TRY(run_layout_option(request.policy) ? run_prepare(&run, &request, error)
                                          : layout_find(request.policy, request.places, &run.layout, error));
    TRY(request_load_gate(invocation, layout_untrusted(&run.layout), error));
    struct call call = run_call(&run);
    CHECK(call_judge(&invocation->gate, &call, &run.result.judgement), error, "cannot judge the command");
    TRY(print_judgement(&run.result.judgement, &call, invocation->arguments.json, error));
    return run.result.judgement.denials.count || run.result.judgement.questions.count ? STATUS_DENIED : 0;
}

int policy_check_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    bool has_command = arguments->shell_text || arguments->operands.count;
    if (has_command == (arguments->connect != NULL))
        return refuse(error, "policy check judges one thing: -c 'TEXT', -- CMD, or --connect NAME:PORT");
    return has_command ? check_command(invocation, error) : check_connection(arguments, error);
}
