/* Each program is to trust what it does bare, and the proxy's authority. So its own file is covered with a
 * copy wherever that can be done. A variable would override its settings, and is set only for those whose own
 * certificates cannot be found from outside. */
#include "proxy/trust.h"

#include <glob.h>
#include <openssl/err.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"
#include "base/text.h"
#include "policy/environment.h"
#include "policy/logins.h"
#include "policy/named_paths.h"
#include "policy/places.h"
#include "proxy/bundles.h"
#include "proxy/host.h"

#define MAX_MATCHES 32
#define MAX_INCLUDE_DEPTH 10 /* git's own */

/* The proxy does not trust these: an old one may have an authority that was withdrawn since. */
static const char *const other_stores[] = {"/usr/lib/jvm/*/lib/security/cacerts",
                                           "/usr/lib/jvm/*/jre/lib/security/cacerts",
                                           "~/.sdkman/candidates/java/*/lib/security/cacerts",
                                           "~/.jdks/*/lib/security/cacerts",
                                           "~/.gradle/jdks/*/lib/security/cacerts",
                                           "~/.asdf/installs/java/*/lib/security/cacerts",
                                           "~/.local/share/mise/installs/java/*/lib/security/cacerts",
                                           "/usr/lib/python3*/*-packages/certifi/cacert.pem",
                                           "/usr/local/lib/python3*/*-packages/certifi/cacert.pem"};

struct trust {
    struct proxy *proxy;
    struct buffer system;
    struct buffer directories; /* those of SSL_CERT_DIR */
    struct buffer pips;        /* those that the settings of pip and conda name */
    bool git_has_own;
};

static const char *given(const struct trust *trust, const char *name) {
    const char *value = environment_get(trust->proxy->setup.certificate_variables.items, name);
    return value && *value ? value : NULL;
}

/* Appends what a list of paths has. The proxy trusts those too, but for the workspace's. */
static void read_paths(struct trust *trust, const char *paths, struct buffer *pem) {
    struct proxy *proxy = trust->proxy;
    AUTO_FREE char *copy = xstrdup(paths ?: "");
    for (char *rest = copy, *part; (part = strsep(&rest, ":"));) {
        AUTO(buffer_free) struct buffer own = {0};
        AUTO_FREE char *path = *part == '/' ? xstrdup(part) : path_join(proxy->setup.roots.items[0], part);
        if (*part && bundle_read(proxy, path, &own) && *part == '/' && !host_is_workspaces(proxy, path))
            bundle_trust(proxy, &own);
        buffer_add(pem, buffer_text(&own), own.size);
    }
}

static void set_variable(struct trust *trust, const char *name, const struct buffer *pem) {
    const char *file = bundle_supply(trust->proxy, pem, false)->name;
    strings_addf(&trust->proxy->supply.variables, "%s=" SUPPLIED_DIRECTORY "/%s", name, file);
}

/* `pem`, unless it is NULL, gets the certificates. */
static void cover_and_trust(struct trust *trust, const char *spelled, struct buffer *pem) {
    AUTO(buffer_free) struct buffer own = {0};
    AUTO_FREE char *path = place_in_home(spelled, trust->proxy->setup.home);
    if (*path == '/')
        bundle_cover(trust->proxy, path, &own);
    bundle_trust(trust->proxy, &own);
    if (pem)
        buffer_add(pem, buffer_text(&own), own.size);
}

static bool read_settings(const struct trust *trust, const char *pattern, struct buffer *text) {
    const struct proxy_setup *setup = &trust->proxy->setup;
    AUTO(logins_free) struct logins user = {.home = setup->home, .roots = &setup->roots};
    return login_read_file(&user, pattern, text);
}

// NOLINTNEXTLINE(misc-no-recursion): MAX_INCLUDE_DEPTH bounds it
static void follow_git(struct trust *trust, const char *pattern, unsigned depth) {
    AUTO(buffer_free) struct buffer text = {0}, ignored = {0};
    AUTO(gitconfig_free) struct gitconfig config = {0};
    AUTO(named_paths_free) struct named_paths named = {0};
    AUTO_FREE char *path = pattern ? place_expand(pattern, trust->proxy->setup.home) : NULL;
    if (!pattern)
        environment_git_settings(environ, &config);
    else if (depth <= MAX_INCLUDE_DEPTH && read_settings(trust, pattern, &text))
        BEST_EFFORT(gitconfig_parse(buffer_text(&text), text.size, &config));
    FOR_EACH(setting, &config) {
        if (streq(setting->key, "sslcainfo"))
            cover_and_trust(trust, setting->value, NULL);
        if (streq(setting->key, "sslcapath"))
            read_paths(trust, setting->value, &ignored);
        trust->git_has_own |= streq(setting->key, "sslcainfo");
    }
    named_paths_of_git(&config, path, &named);
    FOR_EACH(item, &named)
        if (item->kind == NAMED_INCLUDE && strchr("/~", *item->path))
            follow_git(trust, item->path, depth + 1);
}

/* Every file that these name is one of certificates: see `path_settings`. */
static void follow_settings(struct trust *trust, const char *const *table) {
    for (; *table; table++) {
        AUTO(buffer_free) struct buffer text = {0};
        AUTO(named_paths_free) struct named_paths named = {0};
        if (read_settings(trust, *table, &text))
            named_paths_of_text(buffer_text(&text), &named);
        bool is_pips = text_has_any(*table, "pip.conf|PIP_|condarc|CONDARC");
        FOR_EACH(item, &named)
            if (item->kind == NAMED_FILE)
                cover_and_trust(trust, item->path, is_pips ? &trust->pips : NULL);
    }
}

static void cover_jdk(struct trust *trust, const char *home) {
    static const char *const stores[] = {"lib/security/cacerts", "lib/security/jssecacerts",
                                         "jre/lib/security/cacerts"};
    for (size_t i = 0; home && i < COUNT(stores); i++) {
        AUTO_FREE char *path = path_join(home, stores[i]);
        cover_and_trust(trust, path, NULL);
    }
}

static void cover_stores(struct trust *trust) {
    const struct proxy_setup *setup = &trust->proxy->setup;
    AUTO_FREE char *java = program_find("java", &setup->roots);
    cover_jdk(trust, absolute_variable("JAVA_HOME"));
    cover_jdk(trust, java && path_to_parent(java) && path_to_parent(java) ? java : NULL);
    FOR_TABLE(pattern, other_stores) {
        AUTO(buffer_free) struct buffer full = {0};
        AUTO(globfree) glob_t found = {0};
        text_add_glob(&full, **pattern == '~' ? setup->home : "");
        buffer_add_text(&full, *pattern + (**pattern == '~'));
        glob(buffer_text(&full), 0, NULL, &found);
        for (size_t i = 0; i < MIN(found.gl_pathc, MAX_MATCHES); i++)
            bundle_cover(trust->proxy, found.gl_pathv[i], NULL);
    }
}

/* One that names no certificate, such as CONDA_SSL_VERIFY=true, stays as it is. */
static void replace_given_variables(struct trust *trust) {
    for (const struct path_setting *variable = path_variables; variable->key; variable++) {
        AUTO(buffer_free) struct buffer pem = {0};
        if (variable->kind == NAMED_FILE || variable->kind == NAMED_DIRECTORY)
            read_paths(trust, given(trust, variable->key),
                       streq(variable->key, "SSL_CERT_DIR") ? &trust->directories : &pem);
        if (variable->kind == NAMED_FILE && pem.size)
            set_variable(trust, variable->key, &pem);
    }
}

static void set_default(struct trust *trust, const char *name, const struct buffer *first,
                        const struct buffer *second) {
    AUTO(buffer_free) struct buffer pem = {0};
    if (environment_get(trust->proxy->supply.variables.items, name))
        return;
    buffer_add(&pem, buffer_text(first), first->size);
    buffer_add(&pem, buffer_text(second), second->size);
    set_variable(trust, name, &pem);
}

/* For the programs that bring their own certificates. Those of AWS, Nix and Codex fall back on these. */
static void set_other_variables(struct trust *trust) {
    AUTO(buffer_free) struct buffer none = {0};
    AUTO_FREE char *git = program_find("git", &trust->proxy->setup.roots);
    /* httpx passes over SSL_CERT_DIR once SSL_CERT_FILE is set. */
    set_default(trust, "SSL_CERT_FILE", &trust->system, &trust->directories);
    /* In requests, and so in pip and conda, this one overrides all settings, and CURL_CA_BUNDLE. */
    read_paths(trust, given(trust, "PIP_CERT"), &trust->pips);
    read_paths(trust, given(trust, "CONDA_SSL_VERIFY"), &trust->pips);
    if (!given(trust, "CURL_CA_BUNDLE"))
        set_default(trust, "REQUESTS_CA_BUNDLE", &trust->system, &trust->pips);
    set_default(trust, "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", &trust->system, &none);
    /* These two add to the program's own. */
    set_default(trust, "NODE_EXTRA_CA_CERTS", &none, &none);
    set_default(trust, "DENO_CERT", &none, &none);
    /* The git of conda or Homebrew does not read the system's bundle. */
    if (git && !path_below(git, "/usr") && !trust->git_has_own)
        set_default(trust, "GIT_SSL_CAINFO", &trust->system, &none);
}

/* certifi reads no variable, and its file in a virtual environment cannot be covered, since pip could not
 * replace a mount. So Python gets this at its start. It then steps aside for the user's own sitecustomize. */
static void redirect_certifi(struct trust *trust) {
    const char *bundle = bundle_supply(trust->proxy, &trust->system, false)->name;
    struct supplied_file *file = LIST_ADD(&trust->proxy->supply.files);
    file->name = xstrdup("sitecustomize.py");
    buffer_addf(&file->bytes,
                "# specjail: certifi.where() names a file that also has the credential proxy's authority.\n"
                "import sys\n"
                "class CertifiFinder:\n"
                "    def find_spec(self, name, path=None, target=None):\n"
                "        if name != 'certifi':\n"
                "            return None\n"
                "        from importlib.machinery import PathFinder, SourceFileLoader\n"
                "        spec = PathFinder.find_spec(name, path)\n"
                "        if not spec or type(spec.loader) is not SourceFileLoader:\n"
                "            return None\n"
                "        def exec_module(module):\n"
                "            SourceFileLoader.exec_module(spec.loader, module)\n"
                "            module.where = lambda: '" SUPPLIED_DIRECTORY "/%s'\n"
                "        spec.loader.exec_module = exec_module\n"
                "        return spec\n"
                "if sys.version_info >= (3, 4):\n"
                "    sys.meta_path.insert(0, CertifiFinder())\n"
                "sys.path[:] = [path for path in sys.path if path != '" SUPPLIED_DIRECTORY "']\n"
                "this = sys.modules.pop(__name__)\n"
                "try:\n"
                "    import sitecustomize\n"
                "except ImportError:\n"
                "    sys.modules[__name__] = this\n",
                bundle);
}

int trust_prepare(struct proxy *proxy, struct error *error) {
    struct trust trust = {proxy};
    for (const char *const *path = certificate_bundles; *path; path++)
        cover_and_trust(&trust, *path, trust.system.size ? NULL : &trust.system);
    replace_given_variables(&trust);
    for (const char *const *pattern = gitconfig_paths; *pattern; pattern++)
        follow_git(&trust, *pattern, 0);
    follow_git(&trust, NULL, 0);
    follow_settings(&trust, token_config_paths);
    follow_settings(&trust, properties_paths);
    cover_stores(&trust);
    set_other_variables(&trust);
    redirect_certifi(&trust);
    buffer_free(&trust.system);
    buffer_free(&trust.directories);
    buffer_free(&trust.pips);
    ERR_clear_error();
    int result = buffer_status(&proxy->roots);
    FOR_EACH(file, &proxy->supply.files)
        result = result ?: buffer_status(&file->bytes);
    CHECK(result, error, "cannot gather the trusted certificates");
    return 0;
}
