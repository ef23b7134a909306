#include "gate/call.h"

#include "base/clock.h"
#include "policy/environment.h"

const struct rego_value *call_texts(struct rego_arena *arena, const struct strings *strings) {
    struct rego_value *array = rego_array(arena);
    FOR_EACH(text, strings)
        rego_append(arena, array, rego_text(arena, *text));
    return array;
}

static int put_environment(struct rego_arena *arena, struct rego_value *input, const struct policy *policy) {
    AUTO(strings_free) struct strings environment = {0};
    struct rego_value *names = rego_array(arena);
    environment_inherit(&environment);
    FOR_EACH(setting, &policy->environment)
        environment_apply(&environment, *setting);
    FOR_EACH(setting, &environment)
        rego_append(arena, names, rego_string(arena, *setting, strcspn(*setting, "=")));
    rego_put(arena, input, "env", names);
    return 0;
}

static struct rego_value *describe_rule(struct rego_arena *arena, const char *key, const char *text,
                                        uint16_t port) {
    struct rego_value *rule = rego_object(arena);
    rego_put(arena, rule, key, rego_text(arena, text));
    rego_put(arena, rule, "port", rego_integer(arena, port));
    return rule;
}

static const struct rego_value *numbers(struct rego_arena *arena, const struct ports *ports) {
    struct rego_value *array = rego_array(arena);
    FOR_EACH(port, ports)
        rego_append(arena, array, rego_integer(arena, *port));
    return array;
}

static const struct rego_value *describe_credentials(struct rego_arena *arena,
                                                     const struct credential_rules *rules,
                                                     enum credential_kind kind) {
    struct rego_value *array = rego_array(arena);
    FOR_EACH(rule, rules) {
        if (rule->kind != kind)
            continue;
        struct rego_value *row = describe_rule(arena, "host", rule->host, rule->port);
        rego_put(arena, row, "name", rego_text(arena, rule->name));
        rego_append(arena, array, row);
    }
    return array;
}

static const struct rego_value *describe_network(struct rego_arena *arena,
                                                 const struct network_policy *policy) {
    struct rego_value *network = rego_object(arena), *hosts = rego_array(arena), *cidrs = rego_array(arena),
                      *opened = rego_array(arena);
    FOR_EACH(rule, &policy->hosts)
        rego_append(arena, hosts, describe_rule(arena, "pattern", rule->pattern, rule->port));
    FOR_EACH(rule, &policy->direct)
        rego_append(arena, cidrs, describe_rule(arena, "cidr", format_range(rule->range).text, rule->port));
    FOR_EACH(range, &policy->opened)
        rego_append(arena, opened, rego_text(arena, format_range(*range).text));
    rego_put(arena, network, "enabled", rego_boolean(arena, network_reaches_out(policy)));
    rego_put(arena, network, "hosts", hosts);
    rego_put(arena, network, "cidrs", cidrs);
    rego_put(arena, network, "private", opened);
    rego_put(arena, network, "publish", numbers(arena, &policy->published));
    rego_put(arena, network, "host_ports", numbers(arena, &policy->host_ports));
    rego_put(arena, network, "secrets", describe_credentials(arena, &policy->credentials, CREDENTIAL_SECRET));
    rego_put(arena, network, "logins", describe_credentials(arena, &policy->credentials, CREDENTIAL_LOGIN));
    return network;
}

static const struct rego_value *describe_limits(struct rego_arena *arena, const struct limits *limits) {
    const struct {
        const char *key;
        uint64_t value, unit;
    } rows[] = {{"timeout", limits->timeout, SECOND},
                {"memory", limits->memory, 1},
                {"cpus", limits->millicpus, 1000},
                {"pids", limits->pids, 1},
                {"disk", limits->disk, 1}};
    struct rego_value *object = rego_object(arena);
    FOR_TABLE(row, rows)
        if (row->value)
            rego_put(arena, object, row->key,
                     row->value % row->unit ? rego_real(arena, (double)row->value / (double)row->unit)
                                            : rego_integer(arena, (int64_t)(row->value / row->unit)));
    return object;
}

static const struct rego_value *describe_files(struct rego_arena *arena, const struct policy *policy) {
    struct rego_value *object = rego_object(arena);
    rego_put(arena, object, "read", call_texts(arena, &policy->read));
    rego_put(arena, object, "write", call_texts(arena, &policy->write));
    rego_put(arena, object, "mask", call_texts(arena, &policy->mask));
    rego_put(arena, object, "unmask", call_texts(arena, &policy->unmask));
    return object;
}

/* The first three are always true: without one of them specjail refuses to run the command. */
static const struct rego_value *describe_layers(struct rego_arena *arena, const struct call *call) {
    struct rego_value *object = rego_object(arena);
    rego_put(arena, object, "namespaces", rego_boolean(arena, true));
    rego_put(arena, object, "seccomp", rego_boolean(arena, true));
    rego_put(arena, object, "network", rego_boolean(arena, true));
    rego_put(arena, object, "landlock", rego_boolean(arena, call->landlock_abi >= 2));
    rego_put(arena, object, "landlock_abi", rego_integer(arena, MAX(call->landlock_abi, 0)));
    rego_put(arena, object, "ebpf", rego_boolean(arena, call->has_ebpf));
    return object;
}

const struct rego_value *call_input(struct rego_arena *arena, const struct call *call) {
    const struct policy *policy = call->policy;
    const struct {
        const char *key, *text;
    } words[] = {{"tool", call->tool ?: "run"},
                 {"client", call->client ?: "cli"},
                 {"cwd", layout_start(call->layout)},
                 {"workspace", call->layout->workspace_at ?: call->layout->roots.items[0]},
                 {"image", policy->image ?: ""},
                 {"workspace_mode", workspace_mode_names[policy->workspace_mode]},
                 {"sandbox", sandbox_kind_names[policy->sandbox]},
                 {"syscalls", syscall_profile_names[policy->syscalls]}};
    struct rego_value *input = rego_object(arena);
    FOR_TABLE(word, words)
        rego_put(arena, input, word->key, rego_text(arena, word->text));
    rego_put(arena, input, "network", describe_network(arena, &policy->network));
    rego_put(arena, input, "limits", describe_limits(arena, &policy->limits));
    rego_put(arena, input, "filesystem", describe_files(arena, policy));
    rego_put(arena, input, "layers", describe_layers(arena, call));
    int result = call_put_text(arena, input, call) ?: call_put_commands(arena, input, call) ?: put_environment(arena, input, policy);
    return result < 0 ? NULL : input;
}

static int add_once(struct strings *messages, const struct gate_answer *answer) {
    AUTO_FREE char *text = gate_answer_text(answer);
    if (!strings_contain(messages, text))
        strings_add(messages, text);
    return 0;
}

static int take_denial(void *context, const struct gate_answer *answer) {
    struct judgement *judgement = context;
    return add_once(&judgement->denials, answer);
}

static int take_question(void *context, const struct gate_answer *answer) {
    struct judgement *judgement = context;
    return add_once(answer->is_failure ? &judgement->denials : &judgement->questions, answer);
}

static int take_sandbox(void *context, const struct gate_answer *answer) {
    struct judgement *judgement = context;
    for (enum sandbox_kind kind = 0; sandbox_kind_names[kind]; kind++) {
        if (streq(answer->message, sandbox_kind_names[kind])) {
            judgement->sandbox = MAX(judgement->sandbox, kind);
            judgement->needs_machine |= kind == SANDBOX_MICROVM;
            return 0;
        }
    }
    AUTO_FREE char *text = gate_answer_text(answer);
    strings_addf(&judgement->denials, "%s%s",
                 answer->is_failure ? "" : "a rule demands a back end that does not exist: ", text);
    return 0;
}

int call_judge(const struct gate *gate, const struct call *call, struct judgement *judgement) {
    AUTO(rego_arena_free) struct rego_arena arena = {0};
    const struct rego_value *input = call_input(&arena, call);
    judgement->sandbox = call->policy->sandbox;
    TRY(input ? 0 : -ENOMEM);
    const struct gate_question rules[] = {{"command/deny", take_denial, judgement},
                                          {"command/ask", take_question, judgement},
                                          {"command/sandbox", take_sandbox, judgement}};
    TRY(gate_consult(gate, rules, COUNT(rules), &arena, input));
    if (judgement->needs_machine && policy_emulates(call->policy))
        strings_add(&judgement->denials, "a rule demands a micro-VM, and qemu-tcg only emulates one");
    return 0;
}

void judgement_free(struct judgement *judgement) {
    strings_free(&judgement->denials);
    strings_free(&judgement->questions);
}
