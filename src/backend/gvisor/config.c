/* The OCI configuration that runsc is given. */
#include <sys/resource.h>
#include <sys/utsname.h>

#include "backend/gvisor/gvisor.h"
#include "init/tracer.h"

/* What a group of the user's looks like in a user namespace that does not map it. */
#define UNMAPPED_GROUP 65534

/* runsc would give the command limits of its own choice. */
static json_t *inherited_limits(void) {
    static const struct {
        const char *name;
        int resource;
    } kinds[] = {{"RLIMIT_NOFILE", RLIMIT_NOFILE}, {"RLIMIT_STACK", RLIMIT_STACK}};
    json_t *limits = json_array();
    FOR_TABLE(kind, kinds) {
        struct rlimit limit;
        if (getrlimit(kind->resource, &limit) == 0)
            json_append(limits, json_pack("{s:s, s:I, s:I}", "type", kind->name, "soft",
                                          (json_int_t)MIN(limit.rlim_cur, INT64_MAX), "hard",
                                          (json_int_t)MIN(limit.rlim_max, INT64_MAX)));
    }
    return limits;
}

char *config_make(const struct backend_inputs *inputs) {
    const struct identity *identity = &inputs->group->identity;
    const uint64_t numbers[TRACER_ARGUMENTS] = {
        [TRACER_UID] = identity->uid,
        [TRACER_GID] = identity->gid,
        [TRACER_MAX_TASKS] = limits_with_defaults(&inputs->policy->limits, inputs->group->scratch.fd).pids,
        [TRACER_PROFILE] = inputs->policy->syscalls,
        [TRACER_ABORTS_ON_PROBE] = inputs->policy->network.on_refusal == REFUSAL_ABORT,
    };
    AUTO(strings_free) struct strings arguments = {0};
    strings_add(&arguments, TRACER_DIRECTORY "/specjail-init");
    strings_add(&arguments, TRACER_ARGUMENT);
    FOR_TABLE(number, numbers)
        strings_addf(&arguments, "%ju", (uintmax_t)*number);
    struct utsname host;
    uname(&host);
    /* For the tracer, on gVisor's kernel. Init drops them. */
    AUTO_JSON json_t *capabilities = json_pack("[s, s, s]", "CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_SETFCAP");
    /* gVisor checks a file's mode before the host does, and must not refuse what the user's groups allow. */
    json_t *groups = getgroups(0, NULL) > 0 && geteuid() ? json_pack("[i]", UNMAPPED_GROUP) : json_array();
    json_t *process =
        json_pack("{s:o, s:s, s:[s], s:b, s:o, s:{s:i, s:i, s:o}, s:{s:O, s:O, s:O}}", "args",
                  json_texts(&arguments), "cwd", "/", "env", "HOME=/", "noNewPrivileges", true, "rlimits",
                  inherited_limits(), "user", "uid", 0, "gid", 0, "additionalGids", groups, "capabilities",
                  "bounding", capabilities, "permitted", capabilities, "effective", capabilities);
    AUTO_JSON json_t *config = json_pack(
        "{s:s, s:o, s:o, s:{s:s}, s:[{s:s, s:s, s:s, s:[s]}], s:{}}", "ociVersion", "1.0.2", "process",
        process, "hostname", json_text(host.nodename), "root", "path", BUNDLE "/root", "mounts", "type",
        "bind", "source", BUNDLE "/init", "destination", TRACER_DIRECTORY, "options", "ro", "linux");
    return config ? json_dumps(config, JSON_COMPACT) : NULL;
}

/* What gVisor caches of a file it keeps by name, so two hard links would disagree on their size and their
 * count of links. So it may cache only where no command can write, and the other places are mounts of their
 * own. */
char *config_add_writable(const char *text, const struct confinement *confinement) {
    AUTO_JSON json_t *config = json_loads(text, 0, NULL);
    FOR_EACH(rule, &confinement->rules) {
        if (!confinement_is_top_writable(confinement, rule))
            continue;
        AUTO_FREE char *source = xasprintf(BUNDLE "/root%s", rule->path);
        AUTO_CLOSE int place = open_canonical(rule->path, O_PATH);
        if (place == -ENOENT)
            continue;
        if (place < 0 || streq(rule->path, "/") ||
            json_append(json_object_get(config, "mounts"),
                        json_pack("{s:s, s:s, s:s, s:[s]}", "type", "bind", "source", source, "destination",
                                  rule->path, "options", "rbind")) < 0)
            return NULL;
    }
    return json_dumps(config, JSON_COMPACT);
}
