#include "ops/doctor.h"

#include <ctype.h>
#include <limits.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "backend/microvm/files.h"
#include "backend/microvm/image.h"
#include "backend/microvm/kvm.h"
#include "backend/microvm/monitor.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/program.h"
#include "changes/libgit2.h"
#include "changes/state.h"
#include "jail/landlock.h"
#include "jail/seccomp.h"
#include "limits/cgroup.h"
#include "net/bpf/ebpf.h"
#include "net/bpf/programs.h"
#include "net/gateway.h"
#include "net/messages.h"
#include "net/proxy.h"
#include "ops/opa.h"
#include "policy/layout.h"

#define CONTAINER_FIX                                                                                        \
    "in a container, start it with --security-opt seccomp=unconfined --security-opt apparmor=unconfined"

struct site {
    const struct places *places;
    struct strings roots; /* a program in the workspace is not used */
};

static bool setting_is(const char *path, char value) {
    char text[16];
    return read_small(AT_FDCWD, path, text, sizeof text) > 0 && *text == value && text[1] <= '\n';
}

/* Named after the path, as in packaging/apparmor.in: a profile replaces any other of its name, and with it
 * the permission of another copy of specjail. */
static char *apparmor_fix(void) {
    AUTO_FREE char *own = NULL;
    own_program(&own);
    const char *program = own ?: "/PATH/TO/specjail";
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s", program + 1);
    for (char *letter = name; *letter; letter++)
        if (!isalnum((unsigned char)*letter))
            *letter = '.';
    return xasprintf("AppArmor restricts user namespaces. As root, write 'abi <abi/4.0>, profile %s \"%s\" "
                     "flags=(unconfined) { userns, }' to /etc/apparmor.d/%s, and run: "
                     "apparmor_parser -r /etc/apparmor.d/%s",
                     name, program, name, name);
}

static char *namespace_fix(void) {
    static const char *const kinds[] = {"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"};
    FOR_TABLE(kind, kinds) {
        AUTO_FREE char *quota = xasprintf("/proc/sys/user/max_%s_namespaces", *kind);
        if (setting_is(quota, '0'))
            return xasprintf("as root: sysctl user.max_%s_namespaces=15000", *kind);
    }
    if (setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", '1'))
        return apparmor_fix();
    if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", '0'))
        return xstrdup("as root: sysctl kernel.unprivileged_userns_clone=1");
    return xstrdup(CONTAINER_FIX "; else the kernel needs CONFIG_USER_NS and the other namespaces");
}

static int enter_namespaces(void) {
    uid_t uid = geteuid();
    gid_t gid = getegid();
    TRY(sys(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |
                    CLONE_NEWCGROUP)));
    return userns_map_self(uid, gid) ?: sys(mount("specjail", "/proc/fs", "tmpfs", 0, NULL));
}

static void probe_namespaces(struct finding *finding, const struct site *site) {
    /* First, since a new user namespace has settings of its own. */
    AUTO_FREE char *fix = namespace_fix();
    int result = enter_namespaces();
    if (result < 0)
        conclude(finding, FINDING_FAIL, fix, "cannot make namespaces and mount in them: %s",
                 strerror(-result));
    else
        conclude(finding, FINDING_OK, NULL, "user, mount, pid, network, ipc, uts and cgroup");
}

static void probe_proc(struct finding *finding, const struct site *site) {
    if (enter_namespaces() < 0) {
        conclude(finding, FINDING_SKIP, NULL, "needs namespaces");
        return;
    }
    pid_t pid = fork();
    if (pid == 0)
        _exit(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0);
    if (pid > 0 && process_wait(pid) == 0)
        conclude(finding, FINDING_OK, NULL, "a private /proc can be mounted");
    else
        conclude(finding, FINDING_FAIL,
                 "start the container with --security-opt systempaths=unconfined (Podman: unmask=ALL)",
                 "a private /proc is refused, since parts of this one are covered");
}

static void probe_landlock(struct finding *finding, const struct site *site) {
    AUTO(ruleset_free) struct ruleset ruleset = {0};
    int abi = landlock_abi();
    if (abi < 2)
        conclude(finding, FINDING_FAIL,
                 abi == -EOPNOTSUPP ? "add landlock to the lsm= list on the kernel's command line"
                                    : "use Linux 5.19 or later with CONFIG_SECURITY_LANDLOCK; " CONTAINER_FIX,
                 "%s", abi < 0 ? strerror(-abi) : "only ABI 1");
    else if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
             ruleset_new(&ruleset, CLOSE_ALL_PORTS, &finding->detail) < 0 || ruleset_enforce(&ruleset) < 0 ||
             open_at(AT_FDCWD, "/", O_RDONLY) != -EACCES)
        conclude(finding, FINDING_FAIL, CONTAINER_FIX, "ABI %d, but an empty ruleset does not take hold",
                 abi);
    else
        conclude(finding, FINDING_OK, NULL, "ABI %d", abi);
}

static void probe_seccomp(struct finding *finding, const struct site *site) {
    struct filter filter = {0};
    int result = sys(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
                     ?: filter_compile(&filter, FILTER_DEFAULT, false, getuid()) ?: filter_load_listening(&filter);
    if (result == -EBUSY)
        conclude(finding, FINDING_FAIL, "run specjail outside the sandbox or container that has one",
                 "this process is under a seccomp listener already");
    else if (result < 0 || sys(syscall(SYS_acct, "")) != -ENOSYS)
        conclude(finding, FINDING_FAIL, "use Linux 5.19 or later with CONFIG_SECCOMP_FILTER",
                 "a filter with a listener %s", result < 0 ? "cannot be loaded" : "does not take hold");
    else
        conclude(finding, FINDING_OK, NULL, "a filter of %u instructions, with a listener", filter.length);
}

static void probe_scratch(struct finding *finding, const struct site *site) {
    AUTO(scratch_remove) struct scratch scratch = {0};
    struct error error;
    if (scratch_create(&scratch, &error) < 0)
        conclude(finding, FINDING_FAIL, "set SPECJAIL_SCRATCH_DIR to a directory of your own", "%s",
                 error.text);
    else if (!scratch_holds_layers(&scratch))
        conclude(
            finding, FINDING_WARN,
            "set SPECJAIL_SCRATCH_DIR to a directory on ext4, XFS or Btrfs, such as a container's volume",
            "%s cannot hold an overlay's upper layer, so workspaces are copied", scratch.base_path);
    else
        conclude(finding, FINDING_OK, NULL, "%s", scratch.base_path);
}

static void probe_state(struct finding *finding, const struct site *site) {
    AUTO(state_close) struct state state = {0};
    struct error error;
    if (state_open(&state, site->places, &error) < 0)
        conclude(finding, FINDING_FAIL, "set XDG_STATE_HOME to a directory that only you can write", "%s",
                 error.text);
    else
        conclude(finding, FINDING_OK, NULL, "%s", state.path);
}

static void probe_cgroups(struct finding *finding, const struct site *site) {
    static const struct limits limits = {.memory = GIB, .millicpus = 100, .pids = 100};
    AUTO(scratch_remove) struct scratch scratch = {0};
    AUTO(cgroup_destroy) struct cgroup cgroup = {0};
    if (scratch_create(&scratch, &finding->detail) == 0)
        cgroup_create(&cgroup, &limits, true, &scratch);
    if (cgroup.version)
        conclude(finding, FINDING_OK, NULL, "v%d:%s%s%s", cgroup.version,
                 cgroup_limits(&cgroup, RESOURCE_MEMORY) ? " memory" : "",
                 cgroup_limits(&cgroup, RESOURCE_CPU) ? " cpu" : "",
                 cgroup_limits(&cgroup, RESOURCE_PIDS) ? " pids" : "");
    else
        conclude(
            finding, FINDING_WARN,
            "for exact limits, run in a systemd user session, or in a cgroup v2 that is delegated to you",
            "none can be made, so rlimits and a watchdog enforce the limits");
}

static void probe_ebpf(struct finding *finding, const struct site *site) {
    /* Any policy that reaches out will do: only the canary is tried. */
    struct network_policy policy = {.host_ports = {&(uint16_t){TLS_PORT}, 1}};
    AUTO(scratch_remove) struct scratch scratch = {0};
    AUTO(ebpf_close) struct ebpf ebpf = {0};
    struct error error;
    if (scratch_create(&scratch, &error) < 0 || ebpf_open(&ebpf, &policy, &scratch, &error) < 0)
        conclude(finding, FINDING_SKIP, NULL, "needs a scratch directory");
    else if (ebpf.is_enforced)
        conclude(finding, FINDING_OK, NULL, "%s", ebpf_describe(&ebpf));
    else
        conclude(finding, FINDING_WARN,
                 programs_check_build(&error) < 0 ? "install clang and libbpf's headers, and build it afresh"
                 : geteuid()
                     ? "sudo specjail setup ebpf"
                     : "it takes libbpf 1, a writable cgroup v2, and CAP_BPF and CAP_NET_ADMIN on the host",
                 "the gateway alone guards the network: %s", ebpf.why_not.text);
}

static void probe_libgit2(struct finding *finding, const struct site *site) {
    struct error error;
    if (libgit2_load(NULL, &error) < 0)
        conclude(finding, FINDING_WARN, "install libgit2 " LIBGIT2_SOVERSION, "%s", error.text);
    else
        conclude(finding, FINDING_OK, NULL, "loads, for patches");
}

static void probe_opa(struct finding *finding, const struct site *site) {
    struct error error;
    AUTO_FREE char *opa = program_find("opa", &site->roots);
    if (!opa)
        conclude(finding, FINDING_WARN, "for Rego of your own, " OPA_FIX,
                 "not on PATH outside the workspace; the built-in policy needs none");
    else if (opa_try(site->places, &site->roots, &error) < 0)
        conclude(finding, FINDING_WARN,
                 "for Rego of your own, use opa 1.0 or later; see also the sandbox row", "%s: %s", opa,
                 error.text);
    else
        conclude(finding, FINDING_OK, NULL, "%s compiles Rego", opa);
}

/* It ends well only if it could confine itself, and then hear and answer. */
static bool gateway_works(struct loop *loop) {
    struct link *link;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        link_new(loop, &(struct link_options){ends[0], ends[0], .passes_fds = true}, &link) < 0 ||
        link_send_u32(link, (enum frame_type)NET_FINISH, 0, 0) < 0)
        return false;
    struct helper gateway;
    return gateway_start(&gateway, ends[1]) == 0 &&
           helper_finish(&gateway, NULL, NULL, &(struct error){0}) == 0;
}

static void probe_gateway(struct finding *finding, const struct site *site) {
    struct loop loop = {0};
    struct resolver *resolver;
    struct proxy proxy = {0};
    struct error error;
    if (!gateway_works(&loop))
        conclude(finding, FINDING_FAIL, "see the landlock and seccomp rows", "it cannot start confined");
    else if (resolver_new(&loop, &resolver, &error) < 0)
        conclude(finding, FINDING_WARN, "to allow hosts, install c-ares", "%s", error.text);
    else if (proxy_from_environment(&proxy, &error) < 0)
        conclude(finding, FINDING_WARN, "to allow hosts, correct or unset HTTPS_PROXY", "%s", error.text);
    else
        conclude(finding, FINDING_OK, NULL, "starts confined, and c-ares loads%s%s",
                 proxy.host ? "; the proxy is " : "", proxy.host ?: "");
}

static void probe_kvm(struct finding *finding, const struct site *site) {
    struct error error;
    AUTO_CLOSE int kvm = kvm_open(&error);
    const char *fix = kvm < 0 ? strstr(error.text, "; ") : NULL;
    if (kvm < 0)
        conclude(finding, FINDING_WARN, fix ? fix + 2 : NULL, "%.*s, so a micro-VM can only be emulated",
                 (int)strcspn(error.text, ";"), error.text);
    else
        conclude(finding, FINDING_OK, NULL, "KVM answers; the first micro-VM shows whether a guest boots");
}

static void probe_microvm(struct finding *finding, const struct site *site) {
    char release[RELEASE_MAX], offered[RELEASE_MAX];
    struct error error;
    AUTO_FREE char *firecracker = monitor_program(VMM_FIRECRACKER, &site->roots, &error);
    AUTO_FREE char *qemu = monitor_program(VMM_QEMU, &site->roots, &error);
    if (files_load(&error) < 0)
        conclude(finding, FINDING_WARN, error.text, "--sandbox microvm cannot work: there is no file server");
    else if (!firecracker && !qemu)
        conclude(finding, FINDING_WARN, error.text, "--sandbox microvm cannot work: there is no monitor");
    else if (guest_kernel_is_old(site->places, release, offered))
        conclude(finding, FINDING_WARN, "specjail setup microvm --renew",
                 "the guest has Linux %s, and the distribution has %s", release, offered);
    else
        conclude(finding, FINDING_OK, NULL,
                 "%s%s%s, %s%s; tested with QEMU on x86-64, its KVM only on an emulated processor, and never "
                 "with Firecracker",
                 firecracker ?: "", firecracker && qemu ? " and " : "", qemu ?: "",
                 *release ? "with Linux " : "and the first run builds the guest", release);
}

static const struct probe {
    const char *name;
    void (*try)(struct finding *finding, const struct site *site);
    bool in_place; /* a second process would keep this one from using a delegated cgroup */
} probes[] = {
    {"namespaces", probe_namespaces}, {"proc", probe_proc},
    {"landlock", probe_landlock},     {"seccomp", probe_seccomp},
    {"scratch", probe_scratch},       {"state", probe_state},
    {"cgroups", probe_cgroups, true}, {"ebpf", probe_ebpf},
    {"libgit2", probe_libgit2},       {"opa", probe_opa},
    {"gateway", probe_gateway},       {"kvm", probe_kvm},
    {"microvm", probe_microvm},
};

int probe_main(struct helper_job *job, struct error *error) {
    AUTO(places_free) struct places places = {0};
    struct finding finding = {0};
    uint32_t index = read_u32(&job->input);
    if (index >= COUNT(probes))
        return -EBADMSG;
    BEST_EFFORT(fchdir(fds_shift(&job->fds)));
    TRY(places_find(&places, error));
    AUTO_FREE char *workspace = layout_default_workspace(&places);
    probes[index].try(&finding, &(struct site){&places, {&workspace, workspace && !streq(workspace, "/")}});
    buffer_add(&job->answer, &finding, sizeof finding);
    return 0;
}

/* Most probes enter namespaces or confine their process, which cannot be undone. */
static void try_in_helper(const struct probe *probe, struct finding *finding) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO(buffer_free) struct buffer answer = {0};
    struct error error = {"the probe gave no answer"};
    buffer_put_u32(&input, probe - probes);
    /* The workspace is found from the current directory. */
    AUTO_CLOSE int here = open_at(AT_FDCWD, ".", O_PATH);
    struct helper_request request = {"probe", &input, &here, 1, .environment = environ};
    if (helper_call(&request, &answer, &error) < 0 || answer.size != sizeof *finding)
        conclude(finding, FINDING_FAIL, CONTAINER_FIX, "%s", error.text);
    else
        memcpy(finding, answer.data, sizeof *finding);
}

void doctor_probe(const struct places *places, struct findings *findings) {
    FOR_TABLE(probe, probes) {
        struct finding *finding = LIST_ADD(findings);
        if (probe->in_place)
            probe->try(finding, &(struct site){places});
        else
            try_in_helper(probe, finding);
        finding->name = probe->name;
    }
}
