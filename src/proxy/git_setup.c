/* Makes the git grants ready, before the proxy is confined. git runs in "/" and without the variables that
 * name a repository, so it reads only the user's own configuration. */
#include <strings.h>

#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "net/git_wire.h"
#include "policy/places.h"
#include "policy/secret_files.h"
#include "proxy/git.h"
#include "proxy/git_runner.h"
#include "proxy/host.h"
#include "proxy/request.h"
#include "proxy/secrets.h"

#define MIN_TOKEN 20 /* in the place of a user's name */

extern const char git_client_image[];
extern const size_t git_client_image_size;

/* $1 is the program, and $2 the key's file or, if $3 is set, the public key itself. */
static const char ssh_signing[] = "d=$(mktemp -d) || exit\n"
                                  "trap 'rm -rf \"$d\"' EXIT\n"
                                  "key=$2\n"
                                  "[ -z \"$3\" ] || { key=$d/key; printf '%s\\n' \"$2\" >\"$key\"; }\n"
                                  "cat >\"$d/data\" && \"$1\" -Y sign -n git -f \"$key\" \"$d/data\" >&2 &&\n"
                                  "cat \"$d/data.sig\"";
static const char openpgp_signing[] = "exec \"$1\" --no-tty -bsau \"$2\"";

struct setup {
    struct proxy *proxy;
    struct strings git;     /* the words that start git */
    struct buffer settings; /* as `git config --list --show-origin -z` prints them */
    struct buffer commands; /* for the runner */
    uint32_t command_count;
};

static void setup_free(struct setup *setup) {
    strings_free(&setup->git);
    buffer_free(&setup->settings);
    buffer_free(&setup->commands);
}

static int run_git(const struct setup *setup, const char *const *words, const struct buffer *input,
                   struct buffer *output, struct error *error) {
    AUTO(strings_free) struct strings argv = {0};
    FOR_EACH(word, &setup->git)
        strings_add(&argv, *word);
    while (*words)
        strings_add(&argv, *words++);
    return host_run(setup->proxy, argv.items, input, output, error);
}

/* Visits each setting. `text` is its key, a newline and its value. */
#define FOR_SETTINGS(setup, origin, text)                                                                    \
    for (const char *origin = buffer_text(&(setup)->settings), *text;                                        \
         *origin && (text = origin + strlen(origin) + 1) < (setup)->settings.data + (setup)->settings.size;  \
         origin = text + strlen(text) + 1)

/* The last value of either key, or NULL. */
static const char *get(const struct setup *setup, const char *key, const char *alias) {
    const char *found = NULL;
    FOR_SETTINGS(setup, origin, text) {
        const char *rest = after_prefix(text, key) ?: alias ? after_prefix(text, alias) : NULL;
        found = rest && *rest == '\n' ? rest + 1 : found;
    }
    return found;
}

static int read_settings(struct setup *setup, struct error *error) {
    buffer_free(&setup->settings);
    TRY(run_git(setup, (const char *[]){"config", "--list", "--show-origin", "-z", NULL}, NULL,
                &setup->settings, error));
    FOR_SETTINGS(setup, origin, text) {
        const char *path = after_prefix(origin, "file:");
        if (path && host_is_workspaces(setup->proxy, path))
            return refuse(error, "your git configuration %s lies where a sandbox could change it", path);
    }
    return 0;
}

static char *beside(const char *origin, const char *name, const char *home) {
    const char *file = after_prefix(origin, "file:") ?: "/";
    return strchr("/~", *name) ? place_in_home(name, home)
                               : xasprintf("%.*s%s", (int)(path_last_name(file) - file), file, name);
}

/* Many people choose an address and a key by includeIf "gitdir:…". git could apply that only by entering the
 * workspace's repository, so we do. */
static int include_for_workspace(struct setup *setup, struct error *error) {
    const struct proxy_setup *given = &setup->proxy->setup;
    size_t before = setup->git.count;
    FOR_SETTINGS(setup, origin, text) {
        const char *start =
            after_prefix(text, "includeif.gitdir:") ?: after_prefix(text, "includeif.gitdir/i:");
        const char *end = start ? strstr(start, ".path\n") : NULL;
        if (!end)
            continue;
        AUTO_FREE char *written = xstrndup(start, end - start);
        AUTO_FREE char *anchored = strchr("/~", *written) || after_prefix(written, "./")
                                       ? beside(origin, after_prefix(written, "./") ?: written, given->home)
                                       : xasprintf("**/%s", written);
        AUTO_FREE char *glob = xasprintf("%s%s", anchored, ends_with(anchored, "/") ? "**" : "");
        AUTO_FREE char *path = beside(origin, end + strlen(".path\n"), given->home);
        if (!path_matches(glob, given->git_directory))
            continue;
        strings_add(&setup->git, "-c");
        strings_addf(&setup->git, "include.path=%s", path);
    }
    return setup->git.count > before ? read_settings(setup, error) : 0;
}

static void hide(struct proxy *proxy, const char *value) {
    AUTO_FREE char *placeholder = placeholder_make(value, hash_text("git"));
    if (strlen(value) >= SECRET_MIN)
        needles_add(&proxy->needles, value, placeholder + strlen(placeholder) - strlen(value));
}

/* Without a login the repository may still be public, so no failure counts. */
static void find_login(struct setup *setup, struct repository *repository) {
    AUTO(buffer_free) struct buffer question = {0}, answer = {0}, header = {0};
    const char *user = NULL, *password = NULL;
    buffer_addf(&question, "url=%s\n\n", repository->text);
    if (run_git(setup, (const char *[]){"credential", "fill", NULL}, &question, &answer, &(struct error){0}) <
        0)
        return;
    for (char *rest = answer.data, *line; (line = strsep(&rest, "\n"));) {
        user = after_prefix(line, "username=") ?: user;
        password = after_prefix(line, "password=") ?: password;
    }
    if (!user || !password || strlen(user) + strlen(password) > SECRET_MAX)
        return;
    AUTO_FREE char *login = xasprintf("%s:%s", user, password);
    /* It is no binding, whose placeholder would be good for every path of the host. */
    hide(setup->proxy, strlen(password) < SECRET_MIN ? login : password);
    if (strlen(user) >= MIN_TOKEN && !strchr(user, '@'))
        hide(setup->proxy, user);
    buffer_add_text(&header, "Basic ");
    text_add_base64(&header, login, strlen(login));
    repository->authorization = xstrdup(buffer_text(&header));
}

/* `words` become the script's arguments, so none is ever read as shell text. */
static uint32_t add_command(struct setup *setup, const char *script, const char *const *words) {
    AUTO(strings_free) struct strings argv = {0};
    for (const char *const *word = (const char *[]){"/bin/sh", "-c", script, "sh", NULL}; *word; word++)
        strings_add(&argv, *word);
    for (; *words; words++)
        strings_add(&argv, *words);
    buffer_put_strings(&setup->commands, &argv);
    return setup->command_count++;
}

static int add_ssh(struct setup *setup, struct repository *repository, struct error *error) {
    const struct git_url *url = &repository->url;
    const char *ssh = getenv("GIT_SSH_COMMAND") ?: get(setup, "core.sshcommand", NULL)
                      ?: getenv("GIT_SSH") ? "\"$GIT_SSH\"" : "ssh";
    TRY(secrets_check_command(setup->proxy, ssh, error));
    if (host_is_workspaces(setup->proxy, "~/.ssh/config"))
        return refuse(error, "~/.ssh/config lies where a sandbox could change it");
    AUTO_FREE char *destination = xasprintf("%s%s%s", url->user, *url->user ? "@" : "", url->host);
    repository->commands = setup->command_count;
    for (enum git_command command = GIT_UPLOAD;
         command <= (repository->globs.count ? GIT_RECEIVE : GIT_UPLOAD_V2); command++) {
        AUTO_FREE char *script = xasprintf(
            "%s%s -a -x -T -o BatchMode=yes -o ClearAllForwardings=yes -o SendEnv=GIT_PROTOCOL %s \"$@\"",
            command == GIT_UPLOAD_V2 ? "export GIT_PROTOCOL=version=2; " : "", ssh,
            url->port ? short_format("-p %u", url->port).text : "");
        AUTO_FREE char *remote =
            xasprintf("git-%s-pack '%s'", command == GIT_RECEIVE ? "receive" : "upload", url->path);
        add_command(setup, script, (const char *[]){destination, remote, NULL});
    }
    return 0;
}

static int find_identity(struct setup *setup, struct error *error) {
    AUTO(buffer_free) struct buffer line = {0};
    if (run_git(setup, (const char *[]){"var", "GIT_COMMITTER_IDENT", NULL}, NULL, &line, error) < 0 ||
        !strchr(buffer_text(&line), '>'))
        return refuse(
            error, "git does not know who you are; set user.name and user.email with 'git config --global'");
    setup->proxy->git->identity = xstrndup(line.data, strchr(line.data, '>') + 1 - line.data);
    return 0;
}

static int add_signer(struct setup *setup, struct error *error) {
    struct proxy *proxy = setup->proxy;
    const char *format = get(setup, "gpg.format", NULL) ?: "openpgp",
               *key = get(setup, "user.signingkey", NULL);
    bool is_ssh = streq(format, "ssh");
    TRY(find_identity(setup, error));
    if (!is_ssh && !streq(format, "openpgp"))
        return refuse(error, "your gpg.format is %s, and only ssh and openpgp can sign", format);
    if (is_ssh && !key)
        return refuse(error,
                      "you have no key for it; name one with: git config --global user.signingKey FILE");
    AUTO_FREE char *program = place_in_home(is_ssh ? get(setup, "gpg.ssh.program", NULL) ?: "ssh-keygen"
                                                   : get(setup, "gpg.program", "gpg.openpgp.program") ?: "gpg",
                                            proxy->setup.home);
    const char *literal = !is_ssh ? NULL : after_prefix(key, "ssh-") ? key : after_prefix(key, "key::");
    AUTO_FREE char *chosen = is_ssh && !literal ? place_in_home(key, proxy->setup.home)
                                                : xstrdup(literal ?: key ?: proxy->git->identity);
    if (host_is_workspaces(proxy, program) || host_is_workspaces(proxy, chosen))
        return refuse(error, "your key or its program lies where a sandbox could change it");
    proxy->git->signer = add_command(setup, is_ssh ? ssh_signing : openpgp_signing,
                                     (const char *[]){program, chosen, literal ? "literal" : "", NULL});
    strings_add(&proxy->supply.git_settings, "gpg.program=" SUPPLIED_DIRECTORY "/" GIT_SIGN_PROGRAM);
    strings_add(&proxy->supply.git_settings, "gpg.ssh.program=" SUPPLIED_DIRECTORY "/" GIT_SIGN_PROGRAM);
    return 0;
}

static void supply_program(struct proxy *proxy, const char *name) {
    struct supplied_file *file = LIST_ADD(&proxy->supply.files);
    *file = (struct supplied_file){xstrdup(name), .is_program = true};
    buffer_add(&file->bytes, git_client_image, git_client_image_size);
}

/* Nothing that runs from here on may ask a question, or find a repository. */
static void make_environment(struct strings *made) {
    static const char dropped[] = " GIT_DIR GIT_WORK_TREE GIT_COMMON_DIR GIT_CONFIG GIT_PROTOCOL GIT_ASKPASS "
                                  "SSH_ASKPASS GPG_TTY GIT_TERMINAL_PROMPT GCM_INTERACTIVE ";
    static const char *const added[] = {"GIT_DIR=/dev/null", "GIT_ASKPASS=", "GIT_TERMINAL_PROMPT=0",
                                        "GCM_INTERACTIVE=never"};
    for (char **setting = environ; *setting; setting++)
        if (!strstr(dropped, short_format(" %.*s ", (int)MIN(strcspn(*setting, "="), 80), *setting).text))
            strings_add(made, *setting);
    FOR_TABLE(setting, added)
        strings_add(made, *setting);
}

static int prepare(struct setup *setup, bool signs, const struct strings *environment, struct error *error) {
    struct proxy *proxy = setup->proxy;
    strings_add(&setup->git, "git");
    buffer_put_strings(&setup->commands, environment);
    TRY(read_settings(setup, error) ?: include_for_workspace(setup, error));
    FOR_EACH(repository, proxy->git)
        if (repository->url.is_ssh)
            TRY(add_ssh(setup, repository, error));
        else
            find_login(setup, repository);
    if (setup->command_count) {
        supply_program(proxy, GIT_SSH_PROGRAM);
        strings_add(&proxy->supply.variables, "GIT_SSH_COMMAND=" SUPPLIED_DIRECTORY "/" GIT_SSH_PROGRAM);
        strings_add(&proxy->supply.variables, "GIT_SSH_VARIANT=ssh");
    }
    if (signs) {
        TRY(add_signer(setup, error));
        supply_program(proxy, GIT_SIGN_PROGRAM);
    }
    return setup->command_count
               ? helper_start(
                     &proxy->git->runner,
                     &(struct helper_request){GIT_RUNNER_ROLE, &setup->commands, .own_session = true}, error)
               : 0;
}

int git_prepare(struct proxy *proxy, struct error *error) {
    AUTO(setup_free) struct setup setup = {proxy};
    AUTO(strings_free) struct strings environment = {0};
    bool has_any = false, signs = false;
    FOR_EACH(rule, &proxy->setup.rules) {
        has_any |= credential_rule_is_git(rule);
        signs |= rule->kind == CREDENTIAL_GIT_SIGN;
    }
    if (!has_any)
        return 0;
    /* jansson seeds its hashes from a file. */
    json_object_seed(0);
    proxy->git = xcalloc(1, sizeof *proxy->git);
    git_gather(proxy->git, &proxy->setup.rules);
    char **users = environ;
    make_environment(&environment);
    environ = environment.items;
    int result = prepare(&setup, signs, &environment, error);
    environ = users;
    FOR_EACH(setting, &environment)
        explicit_bzero(*setting, strlen(*setting));
    if (result < 0)
        error_prefix(error, "%s", signs && !proxy->git->count ? "--git-sign" : "a git grant");
    return result;
}
