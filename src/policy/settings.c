#include "policy/settings.h"

#include "policy/git_grants.h"
#include "policy/login_files.h"
#include "policy/logins.h"

#define AT(member) offsetof(struct policy, member)
#define DESTINATIONS "network.presets network.hosts network.cidrs network.cilium "

static int check_absolute(const char *text, struct error *error) {
    return *text == '/' ? 0 : refuse(error, "'%s' is not an absolute path", text);
}

// clang-format off
static const struct setting table[] = {
    {"sandbox", "sandbox", "KIND", SETTING_CHOICE, AT(sandbox), "the back end: process (default), gvisor or microvm", "210", sandbox_kind_names},
    {"vmm", "vmm", "MONITOR", SETTING_CHOICE, AT(vmm), "for microvm: auto (default), firecracker, qemu or qemu-tcg",
     "0001", vmm_names},
    {"image", "image", "NAME|REF", SETTING_TEXT, AT(image), "an OCI image in place of the host's system"},
    {"syscalls", "syscalls", "PROFILE", SETTING_CHOICE, AT(syscalls), "default, strict, debug (allows ptrace), or lenient (no call is fatal)",
     "1032", syscall_profile_names},
    {"env", "env", "NAME[=VALUE]", SETTING_LIST, AT(environment), "pass or set a variable; NAME may be a glob",
     .check = environment_check},
    {"cache", "cache", "NAME", SETTING_TEXT, AT(cache), "keep the home's changes for this workspace's later runs",
     .check = check_name},
    {"rego", NULL, "FILE", SETTING_REGO, AT(rego), "Rego that judges the command and its changes"},

    {"workspace.path", "workspace", "DIR", SETTING_TEXT, AT(workspace),
     "the project; default: the git work tree, else the current directory", .is_path = true, .letter = 'w'},
    {"workspace.at", "workspace-at", "PATH", SETTING_TEXT, AT(workspace_at), "where the workspace appears; default: where the host has it",
     .check = check_absolute},
    {"workspace.empty", "empty", NULL, SETTING_SWITCH, AT(is_empty), "take no workspace from the host: start empty, or with the image's", "01"},
    {"workspace.mode", "workspace-mode", "MODE", SETTING_CHOICE, AT(workspace_mode),
     "auto (default), overlay, copy, or direct (no rollback)", "0001", workspace_mode_names,
     .bypasses = "changes.commit changes.discard changes.allow "},
    {"workspace.background", "background-mode", "MODE", SETTING_CHOICE, AT(background_mode),
     "for a hooked background call: transaction (default), or direct", "01", WORDS("transaction", "direct"),
     .bypasses = "workspace.mode changes.commit changes.discard changes.allow "},
    {"workspace.no_policy", "no-workspace-policy", NULL, SETTING_SWITCH, AT(no_workspace_policy),
     "do not read the workspace's specjail.yaml", "01"},

    {"group.name", "group", "NAME", SETTING_TEXT, AT(group), "share loopback, /tmp and the home with that group's other runs",
     .check = check_name},
    {"group.idle", "group-idle", "TIME", SETTING_NUMBER, AT(group_idle),
     "how long the group outlasts its last run; default: 5m", .parse = parse_duration, .format = format_duration},
    {"group.mismatch", "group-mismatch", "ACTION", SETTING_CHOICE, AT(group_mismatch),
     "for a run with other rules: refuse (default), or separate", "00", WORDS("refuse", "separate")},

    {"changes.commit", "commit", "WHEN", SETTING_CHOICE, AT(commit),
     "apply the changes if the command succeeds; or =always, or =never", "012", WORDS("never", "success", "always"), .implied = "success",
     .bypasses = "changes.discard "},
    {"changes.keep", "keep", NULL, SETTING_SWITCH, AT(keep), "keep what is not committed, for diff and commit", "01",
     .bypasses = "changes.discard "},
    {"changes.discard", "discard", NULL, SETTING_SWITCH, AT(discard), "throw the changes away without asking", "10"},
    {"changes.allow", "allow-change", "GLOB", SETTING_LIST, AT(allow_change),
     "let a held path, such as a git hook, land"},
    {"changes.patch", "patch", "FILES", SETTING_CHOICE, AT(patch),
     "in a patch: all (default), source (not what git ignores) or none", "012", patch_names},

    {"filesystem.read", "read", "PATH[:TARGET]", SETTING_LIST, AT(read), "show a host path, read-only", .is_path = true},
    {"filesystem.write", "write", "PATH", SETTING_LIST, AT(write), "add a directory, a file or a new path to the transaction",
     .is_path = true, .bypasses = "filesystem.read "},
    {"filesystem.mask", "mask", "PATH", SETTING_LIST, AT(mask), "cover a path or glob with an empty dummy", "0",
     .check = mask_check, .is_path = true},
    {"filesystem.unmask", "unmask", "PATH", SETTING_LIST, AT(unmask), "show one credential; audited",
     .is_path = true, .bypasses = "filesystem.read filesystem.mask "},

    {"limits.timeout", "timeout", "TIME", SETTING_NUMBER, AT(limits.timeout), "limit the wall time, such as 30s, 500ms or 2m; default: none",
     .parse = parse_duration, .format = format_duration},
    {"limits.memory", "memory", "SIZE", SETTING_NUMBER, AT(limits.memory), "limit the memory, such as 512M; default: 3/4 of the machine's",
     .parse = parse_size, .format = format_size},
    {"limits.cpus", "cpus", "N", SETTING_NUMBER, AT(limits.millicpus), "limit the processors, such as 1.5; default: all",
     .parse = parse_cpus, .format = format_cpus},
    {"limits.pids", "pids", "N", SETTING_NUMBER, AT(limits.pids), "limit the processes and threads; default: 4096",
     .parse = parse_count, .format = format_count},
    {"limits.disk", "disk", "SIZE", SETTING_NUMBER, AT(limits.disk), "limit what is written, such as 2G; default: 3/4 of what is free",
     .parse = parse_size, .format = format_size},
    {"limits.on_limit", "on-limit", "ACTION", SETTING_CHOICE, AT(on_limit),
     "open sandbox, out of time or memory: kill (default), or rollback", "10", WORDS("kill", "rollback")},

    {"network.presets", "net", "PRESET,...", SETTING_RULES, AT(network),
     "npm, pypi, github, crates, go, maven, conda and others", .add_rule = network_add_presets, .bypasses = DESTINATIONS},
    {"network.hosts", "allow-host", "NAME[:PORT]", SETTING_RULES, AT(network), "allow TLS to a name or a *.pattern",
     .add_rule = network_add_host, .bypasses = DESTINATIONS},
    {"network.cidrs", "allow-cidr", "CIDR[:PORT]", SETTING_RULES, AT(network), "allow TLS to these addresses, without a name",
     .add_rule = network_add_cidr, .bypasses = DESTINATIONS},
    {"network.cilium", NULL, "FILE", SETTING_CILIUM, AT(network), "a CiliumNetworkPolicy", .bypasses = DESTINATIONS},
    {"network.requests", "allow-request", "RULE", SETTING_RULES, AT(network),
     "limit a host to such requests, as in 'GET HOST/a/*'", .add_rule = credentials_add_request, .bypasses = DESTINATIONS},
    {"network.private", "allow-private", "CIDR", SETTING_RULES, AT(network),
     "let allowed hosts be in this private range", .add_rule = network_add_private},
    {"network.publish", "publish", "[HOST:]PORT", SETTING_RULES, AT(network),
     "let the host reach this port; HOST 0 is any free one", .add_rule = network_add_published},
    {"network.host_ports", "host-port", "PORT", SETTING_RULES, AT(network),
     "let the command reach this loopback port of the host", .add_rule = network_add_host_port},
    {"network.on_refusal", "on-refusal", "ACTION", SETTING_CHOICE, AT(network.on_refusal),
     "a refused connection: report (default), abort the run, or ask you", "102", on_refusal_names,
     .bypasses = DESTINATIONS},
    {"network.ebpf", "ebpf", "MODE", SETTING_CHOICE, AT(network.ebpf),
     "the kernel's socket filter: auto (default), require or off", "102", ebpf_mode_names},
    {"network.proxy_names", "proxy-names", NULL, SETTING_SWITCH, AT(network.proxy_names),
     "give the host's proxy names, whose addresses then go unjudged", "01", .bypasses = "network.private "},

    {"git.fetch", "git-fetch", "REMOTE|URL", SETTING_LIST, AT(git.fetch), "fetch with your login, which stays outside",
     .check = git_check_fetch, .bypasses = DESTINATIONS},
    {"git.push", "git-push", "REMOTE|URL", SETTING_LIST, AT(git.push), "push too: all but the default branch, or only #GLOB",
     .check = git_check_push, .bypasses = DESTINATIONS},
    {"git.sign", "git-sign", NULL, SETTING_SWITCH, AT(git.sign), "sign your commits and tags with your key, outside", "01",
     .bypasses = DESTINATIONS},

    {"credentials.secrets", "secret", "NAME@HOST,...", SETTING_RULES, AT(network),
     "hide a variable, and send its value to those hosts", .add_rule = credentials_add_secret, .bypasses = DESTINATIONS},
    {"credentials.logins", "credential", "LOGIN,...", SETTING_RULES, AT(network),
     "use github[:write], npm, pypi, anthropic, openai or gemini", .add_rule = logins_ask, .bypasses = DESTINATIONS},
    {"credentials.other_tokens", "other-tokens", "ACTION", SETTING_CHOICE, AT(network.credentials.other_tokens),
     "another token sent to a secret's host: refuse (default), or allow", "01", WORDS("refuse", "allow")},
    {"credentials.files", "login-file", "FILE@HOST,...", SETTING_RULES, AT(network),
     "a login in a JSON file; the command sees placeholders", .add_rule = login_files_add, .bypasses = DESTINATIONS},

    {"agent.program", NULL, "NAME", SETTING_TEXT, AT(agent.program), "the client, as it is found on PATH", .check = check_name},
    {"agent.arguments", NULL, "WORD", SETTING_LIST, AT(agent.arguments), "its first arguments, which turn its own sandbox off"},
    {"agent.wraps_shell", NULL, NULL, SETTING_SWITCH, AT(agent.wraps_shell), "a killed tool's shell exits with 137"},
    {"agent.logins", NULL, "NAME@HOST,...", SETTING_LIST, AT(agent.logins), "a secret, if that variable is set",
     .check = agent_check_login},
    {"agent.login_hint", NULL, "TEXT", SETTING_TEXT, AT(agent.login_hint), "how to make a login, if there is none"},
    {"agent.telemetry", NULL, "NAME", SETTING_LIST, AT(agent.telemetry), "a host whose refusal is not reported",
     .check = agent_check_host, .bypasses = "network.on_refusal "},
    {"agent.homes", NULL, "PATH", SETTING_LIST, AT(agent.homes), "a directory of the client's, and the variable that moves it",
     .check = agent_check_home},
    {"agent.shown", NULL, "PATH", SETTING_LIST, AT(agent.paths[PLACE_SHOWN]), "state whose changes are thrown away",
     .check = agent_check_path, .bypasses = "filesystem.read "},
    {"agent.private", NULL, "PATH", SETTING_LIST, AT(agent.paths[PLACE_PRIVATE]), "a directory that lasts, apart from the host's",
     .check = agent_check_path},
    {"agent.transcripts", NULL, "PATH", SETTING_LIST, AT(agent.paths[PLACE_TRANSCRIPTS]), "state that is always saved",
     .check = agent_check_path, .bypasses = "filesystem.read filesystem.write "},
    {"agent.settings", NULL, "PATH", SETTING_LIST, AT(agent.paths[PLACE_SETTINGS]), "state whose changes are held",
     .check = agent_check_path, .bypasses = "filesystem.read filesystem.write "},
};
// clang-format on

_Static_assert(COUNT(table) <= SETTINGS_MAX, "raise SETTINGS_MAX");
const struct settings settings = {table, COUNT(table)};

const struct setting *setting_find(const char *key) {
    FOR_TABLE(setting, table)
        if (streq(setting->key, key))
            return setting;
    return NULL;
}

bool setting_is_within(const struct setting *setting, const char *name) {
    const char *rest = after_prefix(setting->key, name);
    return rest && (!*rest || *rest == '.');
}

bool setting_is_lockable(const struct setting *setting) {
    return setting->kind != SETTING_REGO && setting->offset != AT(workspace);
}

bool setting_is_locked(const struct setting *setting, const struct policy_sources *sources) {
    if (!setting_is_lockable(setting))
        return false;
    FOR_EACH(lock, &sources->locks) {
        if (setting_is_within(setting, *lock))
            return true;
        for (const char *key = setting->bypasses; key && *key; key += strcspn(key, " ") + 1) {
            const char *rest = after_prefix(key, *lock);
            if (rest && (*rest == ' ' || *rest == '.'))
                return true;
        }
    }
    return false;
}

uint64_t setting_read(const struct setting *setting, const struct policy *policy) {
    const void *field = (const char *)policy + setting->offset;
    return setting->kind == SETTING_SWITCH   ? *(const bool *)field
           : setting->kind == SETTING_CHOICE ? *(const unsigned *)field
                                             : *(const uint64_t *)field;
}
