#include "sandbox/outside.h"

#include "base/cursor.h"
#include "sandbox/caches.h"
#include "sandbox/hints.h"
#include "sandbox/outside_search.h"

#define TIMEOUT (10 * SECOND)
#define MAX_TOLD (64 * KIB * sizeof(uint64_t))
#define MAX_NEWS ((OUTSIDE_MAX_NAMES + 1) * sizeof(uint64_t))
/* In the group's store, or else the scratch directory: the hashes of `told`. By its prefix it is saved and
 * rolled back with the home. */
#define TOLD "home-told"

void outside_search_code(struct codec *codec, struct outside_search *search) {
    view_code(codec, &search->view);
    code_text(codec, &search->home);
    CODE(codec, search->started);
    code_buffer(codec, &search->told);
    code_strings(codec, &search->caches);
    CODE_EACH(codec, place, &search->places) {
        code_fd(codec, &place->top);
        code_text(codec, &place->path);
        CODE(codec, place->in_layer);
        CODE(codec, place->is_tmp);
        CODE(codec, place->is_shared);
    }
}

void outside_findings_code(struct codec *codec, struct outside_findings *findings) {
    CODE_EACH(codec, finding, findings) {
        code_text(codec, &finding->directory);
        code_text(codec, &finding->first);
        CODE(codec, finding->count);
        CODE(codec, finding->has_option);
        CODE(codec, finding->is_worktree);
    }
    CODE(codec, findings->more);
    CODE(codec, findings->is_cut);
    code_buffer(codec, &findings->news);
}

/* The rest is the sandbox's. */
static void search_free(struct outside_search *search) {
    FOR_EACH(place, &search->places)
        fd_close(&place->top);
    free(search->places.items);
    strings_free(&search->caches);
    buffer_free(&search->told);
}

static void findings_free(struct outside_findings *findings) {
    FOR_EACH(finding, findings) {
        free(finding->directory);
        free(finding->first);
    }
    free(findings->items);
    buffer_free(&findings->news);
}

int outside_compare_hashes(const void *a, const void *b) {
    return memcmp(a, b, sizeof(uint64_t));
}

bool outside_was_told(const struct outside_search *search, const char *path) {
    uint64_t hash = hash_text(path);
    return bsearch(&hash, buffer_text(&search->told), search->told.size / sizeof hash, sizeof hash,
                   outside_compare_hashes);
}

/* Adds what a store has under this name, unless that is a root's or has not changed. Nobody expects /tmp and
 * its like to last, so they count only beside the workspace. */
static void add_stored(const struct sandbox *sandbox, struct spot stored, bool is_shared,
                       struct outside_search *search) {
    const struct view *view = &sandbox->view;
    const char *name = stored.name;
    AUTO_FREE char *parent = xstrdup(sandbox->roots.items[0].path);
    path_to_parent(parent);
    FOR_EACH(entry, view) {
        if (entry->kind != VIEW_PRIVATE && entry->kind != VIEW_THROWAWAY)
            continue;
        /* The toolchains in the home may have one layer, which is named after the home. */
        AUTO_FREE char *layer = planner_layer_name(entry->path);
        bool is_tmp =
            streq(entry->path, "/tmp") || streq(entry->path, "/var/tmp") || path_below(entry->path, "/run");
        bool is_upper = entry->upper && sandbox->in.policy->group &&
                        streq(name, root_layer_name(entry->upper - sandbox->roots.items).text);
        if ((!streq(name, layer) && !streq(name, entry->text) && !is_upper) ||
            (is_tmp && view_cover(view, parent) != entry))
            continue;
        struct outside_place place = {open_beneath(stored.directory, name, O_PATH | O_DIRECTORY), entry->path,
                                      entry->kind == VIEW_THROWAWAY || streq(name, layer), is_tmp, is_shared};
        if (place.top >= 0 && outside_has_changed(search, &place, sandbox->outside_seen))
            *LIST_ADD(&search->places) = place;
        else
            fd_close(&place.top);
    }
}

/* A group keeps each toolchain's layer in a directory of its own, which a hash names. No command can make a
 * name at either level. */
// NOLINTNEXTLINE(misc-no-recursion): one level
static void add_store(const struct sandbox *sandbox, int store, bool is_shared, bool has_inner,
                      struct outside_search *search) {
    AUTO(strings_free) struct strings names = {0};
    directory_list(store, &names);
    strings_sort(&names);
    FOR_EACH(name, &names) {
        bool is_hash = has_inner && !(*name)[strspn(*name, "0123456789abcdef")];
        AUTO_CLOSE int inner = is_hash ? open_beneath(store, *name, O_PATH | O_DIRECTORY) : -ENOENT;
        if (is_hash)
            add_store(sandbox, inner, is_shared, false, search);
        else
            add_stored(sandbox, (struct spot){store, *name}, is_shared, search);
    }
}

static int ask_helper(struct outside_search *search, struct outside_findings *findings, struct error *error) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    AUTO(codec_free) struct codec codec = {&input};
    outside_search_code(&codec, search);
    TRY(helper_call(&(struct helper_request){"outside", &input, codec.fds.items, codec.fds.count, TIMEOUT,
                                             .own_session = true},
                    &answer, error));
    struct reader in = reader_of(answer.data, answer.size);
    outside_findings_code(&(struct codec){.in = &in}, findings);
    bool fits = findings->count <= OUTSIDE_MAX_FINDINGS && findings->news.size <= MAX_NEWS &&
                !(findings->news.size % sizeof(uint64_t));
    CHECK(fits ? reader_finish(&in) : -EBADMSG, error, "cannot read the answer of the outside helper");
    return 0;
}

static void tell(struct sandbox *sandbox, const struct outside_finding *finding) {
    AUTO(buffer_free) struct buffer shown = {0}, hint = {0};
    /* gpg makes that directory when it finds none, and keeping it would not help. */
    FOR_EACH(event, &sandbox->events)
        if (after_prefix(event->detail, HINT_CANNOT_SIGN) && text_has_any(finding->first, "/.gnupg"))
            return;
    hints_add_path(&shown, sandbox, finding->first);
    if (finding->count > 1)
        buffer_addf(&shown, " and %zu more path%s", finding->count - 1, finding->count > 2 ? "s" : "");
    buffer_add_text(&hint, finding->has_option ? "add --write "
                                               : "no option keeps it, since it is masked or redacted");
    if (finding->has_option)
        hints_add_path(&hint, sandbox, finding->directory);
    events_add(&sandbox->events, EVENT_FILESYSTEM, false, buffer_text(&hint),
               "what was written to %.4096s" OUTSIDE_DETAIL, buffer_text(&shown));
    /* Not `git worktree prune`: in a sandbox, that would drop every worktree that is hidden. */
    if (finding->is_worktree && sandbox->in.may_commit)
        events_add(&sandbox->events, EVENT_FILESYSTEM, false,
                   "to make it again, give git worktree add -f, and its branch without -b",
                   "once this is committed, git has a worktree on record at %.4096s", buffer_text(&shown));
}

void outside_tell(struct sandbox *sandbox) {
    const struct group_fds *group = member_fds(&sandbox->member);
    int scratch = sandbox->in.group->scratch.fd, store = group ? group->store : scratch;
    bool remembers = group || sandbox->in.is_open;
    int64_t now = clock_read(CLOCK_REALTIME_COARSE);
    AUTO(search_free)
    struct outside_search search = {sandbox->view, sandbox->in.places->real_home, sandbox->started};
    AUTO(findings_free) struct outside_findings findings = {0};
    struct error error;
    if (sandbox->fault || !sandbox->is_confined || sandbox->in.image)
        return;
    if (remembers)
        read_file(store, TOLD, &search.told, MAX_TOLD + MAX_NEWS);
    if (search.told.size)
        qsort(search.told.data, search.told.size / sizeof(uint64_t), sizeof(uint64_t),
              outside_compare_hashes);
    add_store(sandbox, scratch, false, false, &search);
    FOR_EACH(memory, &sandbox->jail.memory_store)
        add_store(sandbox, *memory, false, false, &search);
    if (group)
        add_store(sandbox, group->store, true, true, &search);
    if (!search.places.count)
        return;
    caches_list(search.home, sandbox->environment.items, &search.caches);
    /* An agent's profile says what becomes of its own files. */
    FOR_EACH(directory, &sandbox->in.policy->agent.directories) {
        struct buffer pattern = {0};
        text_add_glob(&pattern, *directory);
        strings_take(&search.caches, pattern.data);
    }
    if (ask_helper(&search, &findings, &error) < 0) {
        events_add(&sandbox->events, EVENT_FILESYSTEM, false, NULL,
                   "cannot tell what was written outside the workspace: %s", error.text);
        return;
    }
    sandbox->outside_seen = now;
    FOR_EACH(finding, &findings)
        tell(sandbox, finding);
    if (findings.more)
        events_add(&sandbox->events, EVENT_FILESYSTEM, false, NULL,
                   "what was written to %zu more path%s" OUTSIDE_DETAIL, findings.more,
                   findings.more > 1 ? "s" : "");
    if (findings.is_cut)
        events_add(&sandbox->events, EVENT_FILESYSTEM, false, NULL,
                   "there are too many files in the home to name all that" OUTSIDE_DETAIL);
    if (!findings.news.size || search.told.size >= MAX_TOLD || !remembers)
        return;
    AUTO_CLOSE int told = open_beneath(store, TOLD, O_WRONLY | O_CREAT | O_APPEND);
    write_all(told, findings.news.data, findings.news.size);
}
