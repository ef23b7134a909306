/* The planner, on a host that is only a table. */
#include "support.h"

#include <unistd.h>

#include "image/image.h"
#include "plan/planner.h"
#include "policy/tables.h"

#define USER 1000
#define HOME "/home/me"
#define WORKSPACE HOME "/project"
#define SECRET "dummy-secret"

struct file {
    char *path, *text; /* a file's contents, or a link's target */
    mode_t mode;
    uid_t owner;
};

/* All that a test can vary, and what the planner has made of it. */
static struct rig {
    struct {
        struct file *items;
        size_t count;
    } nodes;
    struct host_facts host;
    struct policy policy;
    struct root root;
    struct sandbox_group storage;
    struct group_fds *group;
    struct cgroup cgroup;
    struct strings read_only;
    bool scratch_holds_layers;
    char *workspace_at;
    const struct image *image;
    struct view view;
    struct jail_plan plan;
    struct error error;
} rig;

static struct file *find(const char *path) {
    FOR_EACH(node, &rig.nodes)
        if (streq(node->path, path))
            return node;
    return NULL;
}

/* Also makes the directories above it. */
static struct file *put(const char *path, mode_t mode, const char *text) {
    AUTO_FREE char *above = strdup(path);
    while (path_to_parent(above))
        if (!find(above))
            *LIST_ADD(&rig.nodes) = (struct file){strdup(above), strdup(""), S_IFDIR | 0755, USER};
    struct file *node = find(path) ?: LIST_ADD(&rig.nodes);
    free(node->path);
    free(node->text);
    *node = (struct file){strdup(path), strdup(text), mode, USER};
    return node;
}

#define DIRECTORY(path) put(path, S_IFDIR | 0755, "")
#define FILE_WITH(path, text) put(path, S_IFREG | 0644, text)
#define LINK(path, target) put(path, S_IFLNK | 0777, target)

static int fake_lstat(const char *path, struct stat *status) {
    const struct file *node = find(path);
    if (node)
        *status = (struct stat){.st_mode = node->mode, .st_uid = node->owner, .st_gid = node->owner};
    return node ? 0 : -ENOENT;
}

static int fake_read_link(void *context, const char *path, char **target) {
    const struct file *node = find(path);
    return node && S_ISLNK(node->mode) && (*target = strdup(node->text)) ? 0 : -EINVAL;
}

static int fake_access(const char *path, int mode) {
    AUTO(resolved_free) struct resolved place = {0};
    TRY(host_resolve(&rig.host, "/", path, &place));
    return place.mode ? 0 : -ENOENT;
}

static int fake_list(const char *directory, struct strings *names) {
    FOR_EACH(node, &rig.nodes) {
        const char *name = path_below(node->path, directory);
        if (name && *name && !strchr(name, '/'))
            strings_add(names, name);
    }
    return 0;
}

static int fake_read(const char *path, mode_t required, struct buffer *text, size_t limit) {
    const struct file *node = find(path);
    if (!node || (node->mode & required) != required)
        return node ? -EACCES : -ENOENT;
    buffer_add_text(text, node->text);
    return 0;
}

static void fake_glob(const char *pattern, struct strings *paths) {
    if (find(pattern))
        strings_add(paths, pattern);
}

static char *fake_current_directory(void) {
    return xstrdup(WORKSPACE);
}

static bool no_acl(const char *path) {
    return false;
}

static char *no_account(unsigned id) {
    return NULL;
}

static int set_up(void **state) {
    static const struct host_lookups lookups = {
        fake_lstat, fake_access, fake_read_link, fake_list,
        fake_read,  fake_glob,   no_acl,         fake_current_directory,
        no_account, no_account,  no_account};
    clearenv();
    setenv("PATH", "/usr/bin", 1);
    rig = (struct rig){.host = {&lookups, USER, USER},
                       .root = {WORKSPACE, WORKSPACE_OVERLAY, .fd = 7, .status.st_uid = USER, .tree = -1},
                       .storage = {{USER, USER, USER, USER}, {.path = "/scratch/id", .fd = 8}},
                       .scratch_holds_layers = true};
    DIRECTORY("/usr/bin");
    LINK("/bin", "usr/bin");
    FILE_WITH("/etc/hosts", "127.0.0.1 localhost\n");
    DIRECTORY(WORKSPACE);
    return 0;
}

static void forget_plan(void) {
    view_free(&rig.view);
    jail_plan_free(&rig.plan);
    rig.plan = (struct jail_plan){0};
}

static int tear_down(void **state) {
    forget_plan();
    FOR_EACH(node, &rig.nodes) {
        free(node->path);
        free(node->text);
    }
    free(rig.nodes.items);
    return 0;
}

static int try_plan(void) {
    struct places places = {HOME, HOME, HOME, 1024};
    struct layout layout = {.roots = {(char *[]){WORKSPACE}, 1}, .directory = WORKSPACE, .home = HOME};
    struct planner_inputs inputs = {{&rig.policy, &places, &layout, &(struct roots){&rig.root, 1},
                                     &rig.storage.identity, &rig.host,
                                     &(struct strings){(char *[]){"/scratch"}, 1}, &rig.read_only},
                                    &rig.storage,
                                    rig.scratch_holds_layers,
                                    rig.group,
                                    &rig.cgroup,
                                    &(struct limits){.pids = 100},
                                    GIB};
    layout.workspace_at = rig.workspace_at;
    inputs.view.image = rig.image;
    forget_plan();
    /* The planner must go by the facts, and not by getenv(). */
    char **variables = environ;
    rig.host.environment = variables;
    environ = NULL;
    planner_plan_namespaces(&inputs, &rig.plan);
    int result = planner_plan_contents(&inputs, &rig.view, &rig.plan, &rig.error);
    environ = variables;
    return result;
}

#define PLAN() expect(try_plan() == 0, "%s", rig.error.text)
#define REFUSED(words) expect(try_plan() < 0 && strstr(rig.error.text, words), "not refused with '%s'", words)
#define PATHS(...) ((struct strings){(char *[]){__VA_ARGS__}, COUNT(((char *[]){__VA_ARGS__}))})

static const struct plan_mount *at(const char *target) {
    FOR_EACH(mount, &rig.plan.mounts)
        if (streq(mount->target, target))
            return mount;
    return NULL;
}

static const struct plan_mount *expect_at(const char *target, enum plan_kind kind) {
    const struct plan_mount *mount = at(target);
    expect(mount && mount->kind == kind, "%s is of kind %d, and not %d", target,
           mount ? (int)mount->kind : -1, kind);
    return mount;
}

/* Goes by the plan alone: whether the deepest mount around a path has a source. */
static bool is_shown(const char *path) {
    const struct plan_mount *deepest = NULL;
    FOR_EACH(mount, &rig.plan.mounts)
        if (plan_is_mount(mount) && path_below(path, mount->target))
            deepest = mount;
    return deepest && deepest->source.path;
}

static bool has_rule(const char *path, enum access access) {
    FOR_EACH(rule, &rig.plan.confinement.rules)
        if (streq(rule->path, path) && rule->access == access)
            return true;
    return false;
}

/* Where a pattern of the tables leads, with its variable set if it has one. */
static char *place_of(const char *pattern) {
    if (*pattern == '$') {
        AUTO_FREE char *name = strndup(pattern + 1, strcspn(pattern + 1, "/"));
        AUTO_FREE char *value = path_join("/srv/moved", name);
        setenv(name, value, 1);
    }
    return place_expand(pattern, HOME);
}

TEST(the_default_plan) {
    FILE_WITH(HOME "/notes", SECRET);
    PLAN();
    assert_string_equal(expect_at("/usr", PLAN_RO_BIND)->source.path, "/usr");
    assert_string_equal(expect_at("/bin", PLAN_LINK)->text, "usr/bin");
    assert_int_equal(expect_at("/tmp", PLAN_STORED)->mode, 01777);
    assert_int_equal(expect_at(HOME, PLAN_STORED)->store, STORE_SCRATCH);
    assert_int_equal(expect_at(WORKSPACE, PLAN_OVERLAY)->source.fd, rig.root.fd);
    assert_false(is_shown(HOME "/notes"));
    assert_true(has_rule("/usr", ACCESS_READ) && has_rule(WORKSPACE, ACCESS_WRITE) &&
                has_rule("/proc", ACCESS_READ));
    assert_false(has_rule("/usr", ACCESS_WRITE) || has_rule("/tmp", ACCESS_SOCKETS));
    assert_true(rig.plan.confinement.watches_files && !rig.plan.confinement.writes_through);
    assert_true(rig.plan.user_namespace < 0 && rig.plan.net_namespace < 0);
    for (size_t i = 1; i < rig.plan.mounts.count; i++)
        assert_true(path_compare(rig.plan.mounts.items[i - 1].target, rig.plan.mounts.items[i].target) < 0);
}

TEST(every_credential_is_hidden_whatever_is_read) {
    AUTO(strings_free) struct strings secrets = {0};
    for (const char *const *pattern = credential_paths; *pattern; pattern++) {
        strings_take(&secrets, place_of(*pattern));
        FILE_WITH(secrets.items[secrets.count - 1], SECRET);
    }
    FILE_WITH(HOME "/notes", "");
    FILE_WITH("/srv/moved/notes", "");
    struct strings asked[] = {{0}, PATHS("~", "/srv"), PATHS("/")};
    FOR_TABLE(read, asked) {
        rig.policy.read = *read;
        PLAN();
        expect(is_shown(HOME "/notes") == !!read->count && is_shown("/srv/moved/notes") == !!read->count,
               "the control");
        FOR_EACH(secret, &secrets)
            expect(!is_shown(*secret), "%s is shown", *secret);
    }
}

TEST(every_toolchain_is_copy_on_write) {
    for (const char *const *pattern = toolchain_paths; *pattern; pattern++) {
        AUTO_FREE char *path = place_of(*pattern);
        DIRECTORY(path);
        PLAN();
        expect(expect_at(path, PLAN_COW)->within_outer == (**pattern == '~'), "%s", path);
    }
}

TEST(xdg_variables_move_toolchains_and_credentials) {
    setenv("XDG_CACHE_HOME", "/srv/cache", 1);
    setenv("XDG_CONFIG_HOME", "/srv/config", 1);
    DIRECTORY("/srv/cache/pip");
    FILE_WITH("/srv/config/gh/hosts.yml", SECRET);
    rig.policy.read = PATHS("/srv/config");
    PLAN();
    expect_at("/srv/cache/pip", PLAN_COW);
    expect_at("/srv/config/gh", PLAN_MASK);
}

TEST(every_writable_variable_gets_a_place) {
    for (const char *const *name = writable_variables; *name; name++) {
        setenv(*name, "/srv/absent", 1);
        PLAN();
        expect(expect_at("/srv/absent", PLAN_STORED)->optional && has_rule("/srv/absent", ACCESS_WRITE), "%s",
               *name);
        unsetenv(*name);
    }
}

TEST(a_credential_that_is_a_link_is_masked_where_it_leads) {
    FILE_WITH(WORKSPACE "/dots/key", SECRET);
    LINK(HOME "/.ssh/key", "../project/dots/key");
    PLAN();
    expect_at(WORKSPACE "/dots/key", PLAN_MASK);
    assert_null(at(WORKSPACE "/dots"));
    rig.root.mode = WORKSPACE_COPY;
    PLAN();
    expect_at(WORKSPACE "/dots", PLAN_PIN);
}

TEST(configuration_loses_its_tokens) {
    FILE_WITH(HOME "/.npmrc", "fund=false\n//npm.test/:_authToken=" SECRET "\n");
    PLAN();
    assert_string_equal(expect_at(HOME "/.npmrc", PLAN_FILE)->text, "fund=false\n");
}

TEST(pnpm_is_told_of_the_hosts_store) {
    PLAN();
    assert_string_equal(rig.view.pnpm_store, HOME "/.local/share/pnpm/store");
    setenv("PNPM_HOME", "/srv/pnpm", 1);
    PLAN();
    assert_string_equal(rig.view.pnpm_store, "/srv/pnpm/store");
    /* A project that is a mount of its own has its store inside on the host too. */
    rig.host.mounts = PATHS(WORKSPACE);
    PLAN();
    assert_null(rig.view.pnpm_store);
    rig.host.mounts.count = 0;
    FILE_WITH(WORKSPACE "/pnpm-workspace.yaml", "storeDir: /srv/theirs\n");
    DIRECTORY("/srv/theirs");
    PLAN();
    assert_true(!rig.view.pnpm_store && !is_shown("/srv/theirs"));
    FILE_WITH(WORKSPACE "/pnpm-workspace.yaml", "");
    FILE_WITH(HOME "/.config/pnpm/config.yaml", "storeDir: /srv/theirs\n");
    PLAN();
    assert_true(!rig.view.pnpm_store && is_shown("/srv/theirs"));
}

TEST(root_follows_another_users_configuration_only_to_what_that_user_may_read) {
    FILE_WITH(HOME "/.gitconfig", "[include]\npath = /srv/roots\npath = /srv/own\n");
    put("/srv/roots", S_IFREG | 0600, "[a]\nb = c\n")->owner = 0;
    put("/srv/own", S_IFREG | 0600, "[a]\nb = c\n");
    rig.storage.identity = (struct identity){0, 70000, 0, 70000, 65536};
    PLAN();
    assert_true(at("/srv/own") && !at("/srv/roots"));
}

TEST(unmask_takes_only_what_is_masked) {
    static const struct {
        char *path;
        const char *why;
    } rows[] = {{"/usr/bin", "not masked"},
                {"~", "not masked"},
                {"~/.config", "not masked"},
                {"/scratch", "stay masked"},
                {"~/absent", "No such file"}};
    FILE_WITH(HOME "/.config/gcloud/key", SECRET);
    DIRECTORY("/scratch");
    FOR_TABLE(row, rows) {
        rig.policy.unmask = PATHS(row->path);
        REFUSED(row->why);
    }
    rig.policy.unmask = PATHS("~/.config/gcloud/key");
    PLAN();
    expect_at(HOME "/.config/gcloud/key", PLAN_RO_BIND);
}

TEST(read_refuses_what_it_cannot_show) {
    static const struct {
        char *path;
        const char *why;
    } rows[] = {{"/absent", "No such file"},
                {"/proc/1", "its own /proc"},
                {"/srv/fifo", "only files and directories"},
                {WORKSPACE "/out", "leads out"},
                {"out", "leads out"}};
    DIRECTORY("/proc/1");
    put("/srv/fifo", S_IFIFO | 0644, "");
    LINK(WORKSPACE "/out", "/srv");
    FOR_TABLE(row, rows) {
        rig.policy.read = PATHS(row->path);
        REFUSED(row->why);
    }
}

TEST(a_directory_with_a_mount_inside_is_shown_in_parts) {
    DIRECTORY("/srv/data/mounted");
    DIRECTORY("/srv/data/plain");
    rig.policy.read = PATHS("/srv/data");
    PLAN();
    expect_at("/srv/data", PLAN_RO_OVERLAY);
    rig.host.mounts = PATHS("/srv/data/mounted");
    PLAN();
    expect_at("/srv/data", PLAN_DIRECTORY);
    expect_at("/srv/data/mounted", PLAN_RO_OVERLAY);
    expect_at("/srv/data/plain", PLAN_RO_OVERLAY);
}

TEST(sockets_on_plain_mounts_are_masked) {
    put("/usr/socket", S_IFSOCK | 0777, "");
    put(WORKSPACE "/socket", S_IFSOCK | 0777, "");
    rig.host.sockets = PATHS("/usr/socket", WORKSPACE "/socket");
    PLAN();
    expect_at("/usr/socket", PLAN_MASK);
    assert_null(at(WORKSPACE "/socket"));
    rig.root.mode = WORKSPACE_DIRECT;
    PLAN();
    expect_at(WORKSPACE "/socket", PLAN_MASK);
}

TEST(direct_and_copy_mode) {
    rig.root.mode = WORKSPACE_DIRECT;
    rig.read_only = PATHS(WORKSPACE "/.git/hooks");
    PLAN();
    expect_at(WORKSPACE, PLAN_BIND);
    expect_at(WORKSPACE "/.git", PLAN_PIN);
    expect_at(WORKSPACE "/.git/hooks", PLAN_RO_PIN);
    assert_true(rig.plan.confinement.writes_through && !rig.plan.confinement.watches_files);
    rig.root.mode = WORKSPACE_COPY;
    PLAN();
    /* A copy that is missing must not be made empty: all of the workspace would seem deleted. */
    assert_int_equal(expect_at(WORKSPACE, PLAN_STORED)->mode, 0);
    assert_false(rig.plan.confinement.writes_through || is_shown(WORKSPACE));
}

TEST(a_toolchains_layer_goes_where_it_can) {
    DIRECTORY(HOME "/.cache/pip");
    find(HOME "/.cache")->owner = 0;
    PLAN();
    assert_false(expect_at(HOME "/.cache/pip", PLAN_COW)->within_outer);
    rig.scratch_holds_layers = false;
    PLAN();
    assert_int_equal(at(HOME "/.cache/pip")->store, STORE_MEMORY);
    rig.storage.cache_path = "/cache";
    PLAN();
    assert_int_equal(at(HOME "/.cache/pip")->store, STORE_LASTING);
    assert_int_equal(at(HOME "/.cache/pip")->second_store, STORE_MEMORY);
    assert_int_equal(at(HOME)->store, STORE_LASTING);
    assert_int_equal(at("/tmp")->store, STORE_SCRATCH);
}

TEST(root_shows_only_what_others_may_read) {
    put(HOME "/.cargo", S_IFDIR | 0700, "");
    put(HOME "/.npmrc", S_IFREG | 0600, "fund=false\n");
    DIRECTORY(HOME "/.rustup");
    PLAN();
    assert_true(at(HOME "/.cargo") && at(HOME "/.npmrc"));
    rig.storage.identity = (struct identity){0, 70000, 0, 70000, 65536};
    PLAN();
    assert_false(at(HOME "/.cargo") || at(HOME "/.npmrc"));
    assert_false(expect_at(HOME "/.rustup", PLAN_COW)->within_outer);
    assert_int_equal(rig.plan.identity.host_uid, 70000);
}

TEST(a_group_shares_its_network_home_and_tmp) {
    rig.group = &(struct group_fds){20, 21, 22, 23, "/scratch/group"};
    PLAN();
    assert_true(rig.plan.user_namespace == 20 && rig.plan.net_namespace == 21);
    assert_int_equal(rig.plan.stores[STORE_LASTING].fd, 23);
    assert_true(at("/tmp")->is_shared && at(HOME)->is_shared && !at("/run")->is_shared);
    assert_true(has_rule(HOME, ACCESS_SOCKETS));
    /* The rule would reach the host's sockets in a direct workspace below the home. */
    rig.root.mode = WORKSPACE_DIRECT;
    PLAN();
    assert_true(has_rule("/tmp", ACCESS_SOCKETS) && !has_rule(HOME, ACCESS_SOCKETS));
    rig.storage.identity.range = 1;
    PLAN();
    assert_true(rig.plan.user_namespace < 0 && rig.plan.net_namespace == 21);
}

TEST(limits_go_to_a_cgroup_or_an_rlimit) {
    PLAN();
    assert_true(rig.plan.confinement.max_tasks > 100 && !rig.plan.cgroups.count);
    rig.cgroup = (struct cgroup){2, {"/cgroup/a", "/cgroup/a", "/cgroup/a"}};
    PLAN();
    assert_true(rig.plan.confinement.max_tasks == 0 && rig.plan.cgroups.count == 1);
    assert_string_equal(rig.plan.cgroups.items[0], "/cgroup/a/cgroup.procs");
}

static void code_plan(struct codec *codec, struct jail_plan *plan) {
    jail_plan_code_namespaces(codec, plan);
    jail_plan_code_contents(codec, plan);
}

TEST(a_plan_survives_its_encoding_and_a_part_of_one_is_refused) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO(codec_free) struct codec writer = {&bytes};
    DIRECTORY(HOME "/.cargo");
    rig.policy.network.dialled = (struct ports){(uint16_t[]){443}, 1};
    PLAN();
    code_plan(&writer, &rig.plan);
    assert_true(writer.fds.count == 2 && writer.fds.items[0] == 8 && writer.fds.items[1] == 7);
    for (size_t size = 0; size <= bytes.size; size++) {
        AUTO(jail_plan_free) struct jail_plan copy = {0};
        AUTO(buffer_free) struct buffer again = {0};
        AUTO(codec_free) struct codec rewriter = {&again};
        struct reader in = reader_of(bytes.data, size);
        code_plan(&(struct codec){.in = &in}, &copy);
        expect((reader_finish(&in) == 0) == (size == bytes.size), "%zu of %zu bytes", size, bytes.size);
        code_plan(&rewriter, &copy);
        expect(size < bytes.size || holds(&again, bytes.data, bytes.size), "the copy differs");
    }
}

static void a_workspace_moves_with_its_masks(void **state) {
    FILE_WITH(WORKSPACE "/key", SECRET);
    rig.workspace_at = "/testbed";
    rig.policy.mask = PATHS("/testbed/key");
    PLAN();
    assert_string_equal(expect_at("/testbed", PLAN_OVERLAY)->source.path, WORKSPACE);
    expect_at("/testbed/key", PLAN_MASK);
    assert_false(is_shown(WORKSPACE));
}

static void in_an_image_a_source_with_a_mount_inside_moves_in_parts(void **state) {
    DIRECTORY("/store/root/etc");
    DIRECTORY("/etc/apt");
    rig.host.mounts = PATHS("/etc/hosts");
    rig.image = &(struct image){.root = "/store/root", .home = "/root"};
    rig.workspace_at = WORKSPACE;
    rig.policy.read = PATHS("/etc:/host-etc");
    PLAN();
    expect_at("/host-etc/hosts", PLAN_RO_BIND);
    expect_at("/host-etc/apt", PLAN_RO_OVERLAY);
    assert_false(is_shown("/etc/hosts") || is_shown("/etc/apt") || is_shown("/usr/bin"));
}

#define ON_A_HOST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
RUN(ON_A_HOST(the_default_plan), ON_A_HOST(every_credential_is_hidden_whatever_is_read),
    ON_A_HOST(every_toolchain_is_copy_on_write), ON_A_HOST(xdg_variables_move_toolchains_and_credentials),
    ON_A_HOST(every_writable_variable_gets_a_place),
    ON_A_HOST(a_credential_that_is_a_link_is_masked_where_it_leads),
    ON_A_HOST(configuration_loses_its_tokens), ON_A_HOST(pnpm_is_told_of_the_hosts_store),
    ON_A_HOST(root_follows_another_users_configuration_only_to_what_that_user_may_read),
    ON_A_HOST(unmask_takes_only_what_is_masked), ON_A_HOST(read_refuses_what_it_cannot_show),
    ON_A_HOST(a_directory_with_a_mount_inside_is_shown_in_parts),
    ON_A_HOST(sockets_on_plain_mounts_are_masked), ON_A_HOST(direct_and_copy_mode),
    ON_A_HOST(a_toolchains_layer_goes_where_it_can), ON_A_HOST(root_shows_only_what_others_may_read),
    ON_A_HOST(a_group_shares_its_network_home_and_tmp), ON_A_HOST(limits_go_to_a_cgroup_or_an_rlimit),
    ON_A_HOST(a_workspace_moves_with_its_masks),
    ON_A_HOST(in_an_image_a_source_with_a_mount_inside_moves_in_parts),
    ON_A_HOST(a_plan_survives_its_encoding_and_a_part_of_one_is_refused))
