#include <glob.h>
#include <inttypes.h>

#include "agents/whole/profile.h"
#include "agents/whole/projects.h"
#include "base/cursor.h"
#include "base/program.h"
#include "base/text.h"
#include "host/identity.h"

#define PRIVATE_SECTION "agents-v1"
#define MAX_PLACES 200

int open_or_make_path(int top, const char *path, const struct identity *owner) {
    AUTO_FREE char *copy = xstrdup(path);
    AUTO_CLOSE int directory = open_at(top, ".", O_PATH | O_DIRECTORY);
    for (char *rest = copy, *name; directory >= 0 && (name = strsep(&rest, "/"));) {
        if (!*name)
            continue;
        if (mkdirat(directory, name, 0700) == 0 && owner && identity_is_shifted(owner))
            TRY(sys(fchownat(directory, name, owner->host_uid, owner->host_gid, AT_SYMLINK_NOFOLLOW)));
        AUTO_CLOSE int above = fd_take(&directory);
        directory = open_beneath(above, name, O_PATH | O_DIRECTORY);
    }
    return fd_take(&directory);
}

void profile_show(struct agent_profile *agent, const char *path) {
    AUTO(resolved_free) struct resolved host = {0};
    if (path_resolve(path, &host) < 0 || !host.mode || agent->places.count >= 2 * (size_t)MAX_PLACES)
        return;
    *LIST_ADD(&agent->places) = (struct agent_place){PLACE_SHOWN, xstrdup(host.path), host, {xstrdup("")}};
    host = (struct resolved){0};
}

/* It keeps the links of `path`, by which the view tells whether a sandbox may have chosen where that leads.
 */
static void show_around(struct agent_profile *agent, const char *directory, const char *path) {
    AUTO(resolved_free) struct resolved way = {0};
    size_t count = agent->places.count;
    if (path_resolve(path, &way) == 0)
        profile_show(agent, directory);
    if (agent->places.count > count)
        FOR_EACH(link, &way.links)
            strings_add(&agent->places.items[count].host.links, *link);
}

void profile_show_program(struct agent_profile *agent, const char *path) {
    AUTO_FREE char *real = realpath(path, NULL);
    char *packages = real ? strstr(real, "/node_modules/") : NULL;
    if (packages) {
        packages[strlen("/node_modules")] = '\0';
        show_around(agent, real, path);
    } else if (real && path_to_parent(real) && path_to_parent(real)) {
        AUTO_FREE char *marker = path_join(real, "pyvenv.cfg");
        if (access(marker, F_OK) == 0)
            show_around(agent, real, path);
    }
    profile_show(agent, path);
}

/* It is the one that the user's shell would start, so one in the workspace is not passed over. */
int profile_find_client(struct agent_profile *agent, const struct layout *layout, struct strings *argv,
                        struct error *error) {
    AUTO_FREE char *copy = xstrdup(getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin"), *here = getcwd(NULL, 0);
    for (char *rest = copy, *directory; (directory = strsep(&rest, ":"));) {
        AUTO_FREE char *real = NULL, *path = *directory == '/' ? path_join(directory, agent->program)
                                                               : xasprintf("%s/%s/%s", here ?: "", directory,
                                                                           agent->program);
        int result = program_resolve(path, &layout->roots, &real);
        if (result == -EPERM)
            return refuse(
                error,
                "%s lies in the workspace, where the agent could replace it; install it elsewhere, or "
                "take that directory off PATH",
                path);
        if (result < 0)
            continue;
        profile_show_program(agent, path);
        strings_add(argv, path);
        FOR_EACH(word, &agent->arguments)
            strings_add(argv, *word);
        return 0;
    }
    return refuse(error, "%s is not installed: there is no such program on PATH", agent->program);
}

/* A new string, with the first of `homes` that holds it moved to where its variable says. */
static char *move_home(const struct agent_profile *agent, const char *path, const struct places *places) {
    FOR_EACH(home, &agent->homes) {
        const char *other = strstr(*home, " or ");
        AUTO_FREE char *usual = other ? xstrndup(*home, other - *home) : NULL;
        AUTO_FREE char *moved = other ? place_expand(other + strlen(" or "), places->home) : NULL;
        if (moved && path_below(path, usual))
            return xasprintf("%s%s", moved, path + strlen(usual));
    }
    return place_in_home(path, places->home);
}

struct finder {
    struct policy *policy;
    const char *name;
    const struct places *places;
    const struct state *state;
    const struct layout *layout;
    struct error *error;
};

/* People keep a skill as a link to where they work on it. */
static void look_into_settings(const struct finder *finder, const char *path) {
    struct agent_profile *agent = &finder->policy->agent;
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int directory = open_canonical(path, O_PATH | O_DIRECTORY);
    directory_list(directory, &names);
    strings_add(&agent->searched, path);
    FOR_EACH(name, &names) {
        AUTO_FREE char *link = path_join(path, *name), *target = NULL;
        size_t count = agent->places.count;
        if (read_link(directory, *name, &target) == 0)
            profile_show(agent, link);
        /* What lies in the workspace is searched as the project's. */
        if (agent->places.count > count &&
            !path_below_any(agent->places.items[count].path, &finder->layout->roots))
            strings_add(&agent->searched, agent->places.items[count].path);
    }
}

/* A client may rename a new file over a link, so a file's copy stands where the link is. */
static int locate(const char *spelled, const struct layout *layout, struct agent_place *place) {
    AUTO(resolved_free) struct resolved parent = {0};
    AUTO_FREE char *above = xstrdup(spelled);
    TRY(path_resolve(spelled, &place->host));
    if (layout_escaping_link(layout, &place->host))
        return -EXDEV;
    if (S_ISDIR(place->host.mode)) {
        place->path = xstrdup(place->host.path);
        return 0;
    }
    path_to_parent(above);
    TRY(path_resolve(above, &parent));
    place->path = path_join(parent.path, path_last_name(spelled));
    struct strings all = place->host.links;
    place->host.links = parent.links;
    parent.links = all;
    return 0;
}

static int add_place(const struct finder *finder, enum agent_place_kind kind, const char *text,
                     const char *spelled) {
    struct agent_profile *agent = &finder->policy->agent;
    const char *workspace = finder->layout->roots.items[0];
    struct agent_place place = {kind};
    free(agent_parse_path(text, &place.clauses, finder->error));
    int result = locate(spelled, finder->layout, &place);
    bool is_new = true;
    FOR_EACH(other, &agent->places)
        is_new &= result < 0 || other->kind == PLACE_SHOWN || !streq(other->path, place.path);
    if (!is_new) {
        free(place.path);
        resolved_free(&place.host);
        agent_clauses_free(&place.clauses);
        return 0;
    }
    *LIST_ADD(&agent->places) = place;
    if (result == -EXDEV)
        return refuse(finder->error,
                      "%s leads through the workspace's link %s to %s; if you mean that, link to it directly",
                      spelled, layout_escaping_link(finder->layout, &place.host), place.host.path);
    CHECK(result, finder->error, "cannot reach %s", spelled);
    if (agent->places.count > MAX_PLACES)
        return refuse(finder->error, "an agent's profile can stand for at most %d paths", MAX_PLACES);
    if (kind == PLACE_PRIVATE) {
        char **store = &agent->places.items[agent->places.count - 1].host.path;
        free(*store);
        *store =
            xasprintf("%s/" PRIVATE_SECTION "/%s-%016" PRIx64 "/%016" PRIx64, finder->state->path,
                      finder->name, hash_text(workspace),
                      hash_bytes(HASH_START, text, (strstr(text, " holds ") ?: strchr(text, '\0')) - text));
        AUTO_CLOSE int made =
            open_or_make_path(finder->state->fd, path_below(*store, finder->state->path), NULL);
        CHECK(made, finder->error, "cannot make %s", *store);
    } else if (kind == PLACE_SETTINGS) {
        strings_add(&finder->policy->sources.client_files, place.host.path);
        if (S_ISDIR(place.host.mode) && !path_below_any(place.path, &finder->layout->roots))
            look_into_settings(finder, place.path);
    }
    return 0;
}

static int add_places(const struct finder *finder, enum agent_place_kind kind, const char *text) {
    AUTO(agent_clauses_free) struct agent_clauses clauses = {0};
    AUTO(buffer_free) struct buffer filled = {0};
    AUTO(globfree) glob_t matches = {0};
    AUTO_FREE char *path = agent_parse_path(text, &clauses, finder->error);
    if (!path)
        return -EINVAL;
    for (const char *at = path, *rest; *at; at = rest) {
        if ((rest = after_prefix(at, "{directory}")))
            project_add_name(&filled, finder->layout->directory);
        else if ((rest = after_prefix(at, "{workspace}")))
            project_add_name(&filled, finder->layout->roots.items[0]);
        else
            buffer_add(&filled, (rest = at + 1) - 1, 1);
    }
    AUTO_FREE char *spelled = move_home(&finder->policy->agent, buffer_text(&filled), finder->places);
    if (strchr(path, '*'))
        glob(spelled, 0, NULL, &matches);
    for (size_t i = 0; i < (strchr(path, '*') ? matches.gl_pathc : 1); i++) {
        const char *each = matches.gl_pathc ? matches.gl_pathv[i] : spelled;
        if (kind == PLACE_SHOWN)
            profile_show(&finder->policy->agent, each);
        else
            TRY(add_place(finder, kind, text, each));
    }
    return 0;
}

int profile_find_places(struct policy *policy, const char *name, const struct places *places,
                        const struct state *state, const struct layout *layout, struct error *error) {
    const struct finder finder = {policy, name, places, state, layout, error};
    struct agent_profile *agent = &policy->agent;
    for (enum agent_place_kind kind = PLACE_SHOWN; kind <= PLACE_SETTINGS; kind++)
        FOR_EACH(text, &agent->paths[kind])
            TRY(add_places(&finder, kind, *text));
    strings_add(&agent->directories, AGENT_DIRECTORY);
    FOR_EACH(home, &agent->homes) {
        AUTO(resolved_free) struct resolved place = {0};
        AUTO_FREE char *usual = xstrndup(*home, (strstr(*home, " or ") ?: strchr(*home, '\0')) - *home);
        AUTO_FREE char *spelled = move_home(agent, usual, places);
        if (path_resolve(spelled, &place) == 0)
            strings_add(&agent->directories, place.path);
    }
    return 0;
}
