#include "sandbox/hint_output.h"

#include <ctype.h>

#include "base/fd.h"
#include "base/text.h"
#include "policy/logins.h"

/* The bytes above ASCII are the first and the last of typographic quotes. */
#define BEFORE_PATH " \t'\"`(=<[\x98\x9c"
#define MAX_IN_COMMAND 100 /* variables or URLs of one word */
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
#define AFTER_PATH " \t:,;'\"`()]>\xe2"

static const struct {
    const char *text;
    enum cause_kind kind;
} symptoms[] = {
    {"Value too large for defined data type", CAUSE_FOREIGN_FILE},
    {"value too large for defined data type", CAUSE_FOREIGN_FILE},
    {"EOVERFLOW", CAUSE_FOREIGN_FILE},
    {"\"no new privileges\" flag", CAUSE_SUDO},
    {"sudo.conf is owned by uid", CAUSE_SUDO},
    {"nvalid cross-device link", CAUSE_OTHER_MOUNT},
    {"EXDEV", CAUSE_OTHER_MOUNT},
    {"connect to the Docker daemon", CAUSE_DOCKER},
    {"connect to the docker API", CAUSE_DOCKER},
    {"docker.sock", CAUSE_DOCKER},
    {"Error while fetching server API version", CAUSE_DOCKER},
    {"find a valid Docker environment", CAUSE_DOCKER},
    {"find a working container runtime", CAUSE_DOCKER},
};

struct explainer {
    char *home, *real_home, *directory;
    struct strings argv;
    bool is_shifted; /* root started the command, under another uid */
    int out;
    unsigned budget;
    bool shows_writing; /* a stack trace does */
    bool was_refused;   /* a connection */
};

/* The supervisor ends this process once it has the explanation. */
void hint_suggest(int out, enum cause_kind kind, unsigned clues, const char *text, size_t size) {
    struct cause cause = {kind, clues};
    if (size < sizeof cause.text) {
        memcpy(cause.text, text, size);
        write_all(out, &cause, sizeof cause);
    }
}

static void suggest(const struct explainer *explainer, enum cause_kind kind, unsigned clues, const char *text,
                    size_t size) {
    hint_suggest(explainer->out, kind, clues, text, size);
}

#define SAYS(text, ...) says(text, (const char *const[]){__VA_ARGS__, NULL})

static bool says(const char *text, const char *const *phrases) {
    for (; *phrases; phrases++)
        if (strcasestr(text, *phrases))
            return true;
    return false;
}

static unsigned read_clues(const struct explainer *explainer, const char *line) {
    bool writes = SAYS(line, "not create ", "n't create ", "to create ", "cannot touch ", "for writing",
                       "output file ", "tee: ", " mkdir ");
    bool alters =
        SAYS(line, "cannot ", "can't ", "PermissionError", "EACCES") && !SAYS(line, "execute", "spawn");
    return (SAYS(line, "no such file", "nonexistent", "ENOENT") ? CLUE_MISSING : 0) |
           (SAYS(line, "read-only file system") ? CLUE_READ_ONLY : 0) |
           (SAYS(line, "resource busy") ? CLUE_BUSY : 0) |
           (SAYS(line, "permission denied") ? CLUE_DENIED : 0) | (writes ? CLUE_WRITES : 0) |
           (alters ? CLUE_ALTERS : 0) | (explainer->shows_writing ? CLUE_MAY_CREATE : 0);
}

/* bash reports a redirection that failed without saying which way it went. */
static bool is_redirected_to(const struct strings *argv, const char *path) {
    const char *name = path_last_name(path);
    size_t size = strlen(name);
    FOR_EACH(word, argv) {
        for (const char *at = *word; size && (at = strchr(at, '>'));) {
            at += strspn(at, "> ");
            size_t length = *at == '"' || *at == '\'' ? strcspn(at + 1, "\"'") + 1 : strcspn(at, " \n;&|)<>");
            if (length >= size && memcmp(at + length - size, name, size) == 0)
                return true;
        }
    }
    return false;
}

/* One way to cut a path out of a line. */
struct reading {
    char *spelled;
    struct resolved place;
};

static void reading_free(struct reading *reading) {
    free(TAKE(reading->spelled));
    resolved_free(&reading->place);
}

static bool try_reading(struct explainer *explainer, const char *start, int length, const char *suffix,
                        struct reading *reading) {
    int skipped = after_prefix(start, "~/") ? 2 : *start == '/';
    const char *base = skipped == 2 ? explainer->home : skipped ? "" : explainer->directory;
    reading_free(reading);
    reading->spelled = xasprintf("%s/%.*s%s", base, length - skipped, start + skipped, suffix);
    return hint_resolve(explainer->real_home, reading->spelled, &explainer->budget, &reading->place) == 0;
}

static bool parent_exists(const char *path) {
    AUTO_FREE char *parent = xstrdup(path);
    return path_to_parent(parent) && access(parent, F_OK) == 0;
}

static bool may_end_path(const char *at) {
    return strchr(AFTER_PATH, *at) || (*at == '.' && strchr(" ", at[1]));
}

/* A name may hold spaces, so the longest reading that exists wins. Failing that, the one in the deepest
 * directory that exists, and else the shortest. */
static bool read_path(struct explainer *explainer, const char *start, const char *suffix,
                      struct reading *reading) {
    int chosen = 0, last_slash = 0, shortest = 2;
    while (!may_end_path(start + shortest))
        shortest++;
    for (int length = (int)strnlen(start, PATH_MAX);
         length >= shortest && length >= last_slash && explainer->budget; length--) {
        if (!may_end_path(start + length))
            continue;
        if (*suffix && try_reading(explainer, start, length, suffix, reading) && reading->place.mode)
            return true;
        if (!try_reading(explainer, start, length, "", reading))
            continue;
        if (reading->place.mode)
            return true;
        if (chosen || parent_exists(reading->place.path)) {
            const char *slash = memrchr(start, '/', length);
            last_slash = slash ? (int)(slash - start) + 1 : 0;
            chosen = length;
        }
    }
    return try_reading(explainer, start, chosen ?: shortest, "", reading);
}

/* Looks for paths in `text`, and takes `line` to say what went wrong with them. */
static void find_paths(struct explainer *explainer, const char *text, const char *line) {
    AUTO(reading_free) struct reading reading = {0};
    const unsigned of_line = read_clues(explainer, line);
    const char *suffix = strstr(line, "Cannot find module") ? ".js" : "";
    for (const char *at = text; *at && explainer->budget; at++) {
        if (at > text && !strchr(BEFORE_PATH, at[-1]))
            continue;
        const char *start = after_prefix(at, "file://") ?: after_prefix(at, "unix://") ?: at;
        size_t length = strcspn(start, AFTER_PATH);
        /* A bare name may be masked or read-only, or a link that leads out. */
        bool may_be_path = memchr(start, '/', length) || *start == '.' ||
                           of_line & (CLUE_MISSING | CLUE_READ_ONLY | CLUE_BUSY) ||
                           (of_line & CLUE_DENIED && explainer->is_shifted);
        if (length < 2 || !may_be_path || !read_path(explainer, start, suffix, &reading))
            continue;
        /* As in "cannot move 'a' to 'b'", where only the second is written. */
        if (of_line & CLUE_READ_ONLY && (strstr(start, "' to '") || strstr(start, "' -> '")))
            continue;
        unsigned clues = of_line | (at == line && at[length] == ':' ? CLUE_IS_PREFIX : 0) |
                         (is_redirected_to(&explainer->argv, reading.spelled) ? CLUE_WRITES : 0);
        suggest(explainer, CAUSE_PATH, clues, reading.spelled, strlen(reading.spelled));
    }
}

/* Such a file gives EOVERFLOW, but for root EACCES or EPERM, and EXDEV in a directory that is renamed. */
static void find_foreign_paths(struct explainer *explainer, const char *line) {
    AUTO(reading_free) struct reading reading = {0};
    bool moves = SAYS(line, "cross-device", "EXDEV");
    if (!moves && !(explainer->is_shifted && SAYS(line, "permission denied", "not permitted")))
        return;
    for (const char *at = line; at[0] && at[1] && explainer->budget; at++)
        if ((at == line || strchr(BEFORE_PATH, at[-1])) && read_path(explainer, at, "", &reading))
            suggest(explainer, CAUSE_FOREIGN_PATH, moves ? CLUE_MOVES : 0, reading.spelled,
                    strlen(reading.spelled));
}

/* These are the shell's own, or name what stays outside, so --env would not help. */
static void suggest_variable(const struct explainer *explainer, const char *name, size_t length) {
    static const char *const useless[] = {"OLDPWD",
                                          "SHLVL",
                                          "HOSTNAME",
                                          "DISPLAY",
                                          "WAYLAND_DISPLAY",
                                          "XAUTHORITY",
                                          "SSH_AUTH_SOCK",
                                          "DOCKER_HOST",
                                          "HTTP_PROXY",
                                          "HTTPS_PROXY",
                                          "ALL_PROXY",
                                          "NO_PROXY",
                                          "DBUS_SESSION_BUS_ADDRESS"};
    FOR_TABLE(other, useless)
        if (strlen(*other) == length && after_prefix(name, *other))
            return;
    if (length > 1 && !islower((uint8_t)name[length]))
        suggest(explainer, CAUSE_VARIABLE, 0, name, length);
}

static void find_variables(const struct explainer *explainer, const char *line) {
    if (!SAYS(line, "KeyError", "unbound variable", "not set", "unset", "be set", "please set", "environment",
              "env var", "required", "missing", "not defined", "undefined", "empty", "not provided"))
        return;
    for (const char *at = line; *at; at++)
        if (at == line || !(isalnum((uint8_t)at[-1]) || at[-1] == '_'))
            suggest_variable(explainer, at, strspn(at, HINT_VARIABLE_LETTERS));
}

/* Those that shell text expands, and does not assign. */
static void find_expansions(const struct explainer *explainer, const char *text) {
    char quote = 0;
    unsigned count = 0;
    for (const char *at = text; *at && count < MAX_IN_COMMAND; at++) {
        if (*at == '\\' && at[1] && quote != '\'') {
            at++;
        } else if (quote ? *at == quote : *at == '\'' || *at == '"') {
            quote = (char)(quote ^ *at);
        } else if (*at == '$' && quote != '\'') {
            const char *name = at + 1 + (at[1] == '{');
            int length = (int)strspn(name, HINT_VARIABLE_LETTERS);
            AUTO_FREE char *assignment = xasprintf("%.*s=", length, name);
            count += length > 0;
            if (length && !strstr(text, assignment))
                suggest_variable(explainer, name, length);
        }
    }
}

/* As in "localhost:80", "('127.0.0.1', 80)", "/dev/tcp/localhost/80", "localhost port 80" and "-p 80". */
static void find_ports(const struct explainer *explainer, const char *text) {
    static const char *const before[] = {HINT_LOOPBACKS, "port", "-p"};
    if (!SAYS(text, HINT_LOOPBACKS))
        return;
    FOR_TABLE(word, before)
        for (const char *at = text; (at = strcasestr(at, *word));) {
            at += strlen(*word);
            size_t gap = strspn(at, " :/,=\"'])"), length = strspn(at + gap, "0123456789");
            if (length && (gap || **word == '-'))
                suggest(explainer, CAUSE_HOST_PORT, 0, at + gap, length);
        }
}

static void find_names_after(const struct explainer *explainer, const char *text, const char *opening,
                             enum cause_kind kind) {
    const char *at = text;
    for (unsigned count = 0; count < MAX_IN_COMMAND && (at = strstr(at, opening)); count++) {
        at += strlen(opening);
        size_t length = strspn(at, NAME_LETTERS);
        AUTO_FREE char *secure = xasprintf("https://%.*s", (int)length, at);
        if (length && (kind == CAUSE_SSH || !strstr(text, secure)))
            suggest(explainer, kind, 0, at, length);
    }
}

static void read_line(struct explainer *explainer, const char *line) {
    find_foreign_paths(explainer, line);
    FOR_TABLE(symptom, symptoms)
        if (strstr(line, symptom->text))
            suggest(explainer, symptom->kind, 0, "", 0);
    if (strstr(line, "/dev/tty") && SAYS(line, "no such device or address", "ENXIO"))
        suggest(explainer, CAUSE_TERMINAL, 0, "", 0);
    if (explainer->was_refused)
        find_ports(explainer, line);
    find_variables(explainer, line);
    find_paths(explainer, line, line);
    /* `sed -i` names its temporary file, and not the mount that it could not replace. */
    if (SAYS(line, "cannot rename") && read_clues(explainer, line) & CLUE_BUSY)
        FOR_EACH(word, &explainer->argv)
            find_paths(explainer, *word, line);
}

/* At a terminal, compilers put colours around a path. */
static void add_plain_text(struct buffer *text, const char *output, size_t size) {
    for (size_t at = 0; at < size; at++) {
        if (output[at] == '\033' && at + 1 < size && output[at + 1] == '[')
            for (at += 2; at < size && !isalpha((uint8_t)output[at]) && output[at] != '\n';)
                at++;
        else
            buffer_add(text, output[at] && output[at] != '\r' ? output + at : "\n", 1);
    }
}

/* git passes on what the signing program says, which differs with each, and ends with words of its own. */
static bool failed_to_sign(const char *output) {
    return SAYS(output, "gpg failed to sign", "unable to sign the tag",
                "failed to sign the push certificate") ||
           (SAYS(output, "failed to write commit object") && SAYS(output, " key", "agent", "sign"));
}

/* A registry answers 404 for a private package. pip says nothing of a 401 if it may not ask for a password.
 */
static void find_logins(const struct explainer *explainer, const char *all) {
    const bool wants[LOGIN_KINDS] = {
        [LOGIN_GITHUB] = SAYS(all, "gh auth login", "set the GH_TOKEN") ||
                         (SAYS(all, "github.com") && SAYS(all, "Requires authentication")),
        [LOGIN_NPM] = SAYS(all, "code E401", "ENEEDAUTH", "ERR_PNPM_FETCH_401", "YN0041") ||
                      (SAYS(all, "code E404", "code E403", "ERR_PNPM_FETCH_404") && SAYS(all, "/@")),
        [LOGIN_PYPI] =
            SAYS(all, "Missing credentials for", "Credential not found for", "section from ~/.pypirc"),
        [LOGIN_ANTHROPIC] = SAYS(all, "x-api-key header is required", "invalid x-api-key",
                                 "Could not resolve authentication method"),
        [LOGIN_OPENAI] = SAYS(all, "You didn't provide an API key", "Missing bearer authentication",
                              "Missing bearer or basic authentication"),
        [LOGIN_GEMINI] = SAYS(all, "doesn't allow unregistered callers", "Missing key inputs argument")};
    for (unsigned kind = 0; kind < LOGIN_KINDS; kind++)
        if (wants[kind])
            suggest(explainer, CAUSE_LOGIN, kind, "", 0);
    if (SAYS(all, "in handle_401", "401 Error, Credentials", "(from versions: none)",
             "lack of valid authentication credentials"))
        suggest(explainer, CAUSE_LOGIN, LOGIN_PYPI, "index", strlen("index"));
}

int hint_output_main(struct helper_job *job, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    static struct explainer explainer = {.budget = HINT_MAX_LOOKUPS};
    struct reader *in = &job->input;
    explainer.out = job->socket;
    explainer.home = read_string(in);
    explainer.real_home = read_string(in);
    explainer.directory = read_string(in);
    read_strings(in, &explainer.argv);
    explainer.is_shifted = read_u8(in);
    TRY(in->failed ? -EBADMSG : 0);
    add_plain_text(&text, in->data, in->left);
    const char *all = buffer_text(&text);
    bool has_unlisted_call = strstr(all, "not implemented");
    explainer.shows_writing = SAYS(all, "writeFile", "write_text", "write_bytes", ", 'w", ", \"w") &&
                              !SAYS(all, "readFile", "read_text", "read_bytes");
    explainer.was_refused =
        SAYS(all, "refused", "t connect", "to connect", "no response", "Connection reset");
    bool is_silent = !all[strspn(all, " \n")];
    hint_find_git_login(explainer.out, all, &explainer.argv);
    find_names_after(&explainer, all, "Could not resolve hostname ", CAUSE_SSH);
    find_names_after(&explainer, all, "http://", CAUSE_PLAIN_HTTP);
    FOR_EACH(word, &explainer.argv)
        find_names_after(&explainer, *word, "http://", CAUSE_PLAIN_HTTP);
    /* First, or the key's path would bring a hint to unmask it. */
    if (failed_to_sign(all))
        suggest(&explainer, CAUSE_SIGNING, 0, "", 0);
    find_logins(&explainer, all);
    for (size_t at = text.size; at--;) {
        if (text.data[at] == '\n')
            text.data[at] = '\0';
        if (!at || text.data[at - 1] == '\n')
            read_line(&explainer, text.data + at);
    }
    if (has_unlisted_call)
        suggest(&explainer, CAUSE_UNLISTED_CALL, 0, "", 0);
    /* Many a program does not say which port or variable it was. */
    const struct strings *argv = &explainer.argv;
    AUTO(buffer_free) struct buffer command = {0};
    FOR_EACH(word, argv)
        buffer_addf(&command, "%s ", *word);
    if (explainer.was_refused || is_silent)
        find_ports(&explainer, buffer_text(&command));
    if (argv->count > 2 && ends_with(argv->items[0], "sh") && streq(argv->items[1], "-c"))
        find_expansions(&explainer, argv->items[2]);
    return 0;
}
