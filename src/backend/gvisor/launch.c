#include "backend/gvisor/launch.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include "backend/init_image.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/socket.h"
#include "init/tracer.h"
#include "jail/mount_steps.h"
#include "jail/seccomp.h"

/* runsc's own files lie over a directory that it does not need, and outside the root that the gofer serves.
 */
#define BUNDLE "/dev/pts"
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

int launch_configure(struct launch *launch, const struct strings *arguments) {
    struct utsname host;
    TRY(sys(uname(&host)));
    /* For the tracer, on gVisor's kernel. Init drops them. */
    AUTO_JSON json_t *capabilities = json_pack("[s, s, s]", "CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_SETFCAP");
    /* gVisor checks a file's mode before the host does, and must not refuse what the user's groups allow. */
    json_t *groups = getgroups(0, NULL) > 0 && geteuid() ? json_pack("[i]", UNMAPPED_GROUP) : json_array();
    json_t *process =
        json_pack("{s:o, s:s, s:[s], s:b, s:o, s:{s:i, s:i, s:o}, s:{s:O, s:O, s:O}}", "args",
                  json_texts(arguments), "cwd", "/", "env", "HOME=/", "noNewPrivileges", true, "rlimits",
                  inherited_limits(), "user", "uid", 0, "gid", 0, "additionalGids", groups, "capabilities",
                  "bounding", capabilities, "permitted", capabilities, "effective", capabilities);
    AUTO_JSON json_t *config = json_pack(
        "{s:s, s:o, s:o, s:{s:s}, s:[{s:s, s:s, s:s, s:[s]}], s:{}}", "ociVersion", "1.0.2", "process",
        process, "hostname", json_text(host.nodename), "root", "path", BUNDLE "/root", "mounts", "type",
        "bind", "source", BUNDLE "/init", "destination", TRACER_DIRECTORY, "options", "ro", "linux");
    return config && (launch->config = json_dumps(config, JSON_COMPACT)) ? 0 : -ENOMEM;
}

static int make_bundle(const struct launch *launch) {
    AUTO_CLOSE int root = sys(open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE));
    TRY(root);
    TRY(sys(mount("specjail", BUNDLE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700")));
    AUTO_CLOSE int bundle = open_at(AT_FDCWD, BUNDLE, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int place = mount_point(bundle, "/root", true);
    TRY(mount_attach(root, place));
    /* The gofer has no business with the jail's processes. */
    TRY(sys(mount("specjail", BUNDLE "/root/proc", "tmpfs", MS_RDONLY, NULL)));
    TRY(write_new_file(bundle, "config.json", launch->config, strlen(launch->config)));
    TRY(sys(mkdirat(bundle, "init", 0755)));
    TRY(write_new_file(bundle, "init/specjail-init", init_image, init_image_size));
    return sys(fchmodat(bundle, "init/specjail-init", 0755, 0));
}

/* Landlock would forbid the mounts with which runsc confines itself. Returns the listener. */
static int confine(const struct launch *launch, bool is_root) {
    struct filter filter;
    TRY(sys(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)));
    if (launch->writes_through) {
        filter_compile_modes(&filter, is_root ? S_ISUID | S_ISGID : S_ISUID);
        TRY(filter_load(&filter));
    }
    TRY(filter_compile(&filter, FILTER_RUNTIME, true, 0));
    return filter_load_listening(&filter);
}

static int execute(const struct launch *launch, int program) {
    const char *state = "--root=" BUNDLE "/state", *bundle = "--bundle=" BUNDLE;
    const char *access =
        launch->writes_through || launch->is_in_group ? "--file-access=shared" : "--file-access=exclusive";
    const char *argv[16] = {"runsc",           state,  "--ignore-cgroups", "--network=host",
                            "--overlay2=none", access, "--platform",       launch->runsc.platform};
    size_t count = 8;
    /* With it, the kernel that faces the command would open the host's files itself. */
    if (launch->runsc.has_directfs)
        argv[count++] = "--directfs=false";
    /* It names an abstract socket, which the jails of a group would otherwise contend for. */
    uint64_t random;
    char id[32];
    TRY(sys(getrandom(&random, sizeof random, 0)));
    snprintf(id, sizeof id, "specjail-%016jx", (uintmax_t)random);
    memcpy(argv + count, (const char *[]){"run", bundle, id}, 3 * sizeof *argv);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return sys(fexecve(program, (char **)argv, (char *[]){NULL}));
}

static int become_runsc(const struct launch *launch, int program, const int *streams, struct error *error) {
    bool is_root = geteuid() == 0;
    for (int fd = 0; fd < 3; fd++)
        CHECK(sys(dup2(streams[fd], fd)), error, "cannot give runsc its streams");
    CHECK(runsc_enter_namespaces(), error, "cannot make a user namespace for runsc");
    CHECK(make_bundle(launch), error, "cannot make runsc's bundle");
    int listener = confine(launch, is_root);
    CHECK(listener, error, "cannot confine runsc");
    CHECK(socket_send(STDERR_FILENO, "", 1, &(struct fds){&listener, 1}), error, "cannot confine runsc");
    return fail(error, execute(launch, program), "cannot run %s", launch->runsc.path);
}

int launch_start(const struct launch *launch, int program, struct launched *launched, struct error *error) {
    AUTO(fds_close) struct fds received = {0};
    int ours[3], theirs[3];
    for (int i = 0; i < 3; i++) {
        int ends[2];
        CHECK(sys(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)), error,
              "cannot make a link to runsc");
        ours[i] = ends[0];
        theirs[i] = ends[1];
    }
    pid_t pid = sys(fork());
    CHECK(pid, error, "cannot start runsc");
    if (pid == 0) {
        become_runsc(launch, program, theirs, error);
        write_all(STDERR_FILENO, error->text, strlen(error->text));
        _exit(EXIT_FAILURE);
    }
    FOR_TABLE(fd, theirs)
        fd_close(fd);
    /* A read ends with the byte that carries a descriptor. */
    *error = (struct error){"runsc died as it started"};
    int size = socket_receive(ours[2], error->text, sizeof error->text - 1, &received);
    if (size > 0)
        error->text[size] = '\0';
    *launched = (struct launched){ours[0], ours[1], ours[2], fds_shift(&received)};
    return MIN(launched->listener, 0);
}
