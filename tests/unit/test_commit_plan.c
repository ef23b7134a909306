#include "base/path.h"
#include "changes/git_dirs.h"
#include "changes/selection.h"
#include "changes/steps.h"
#include "support.h"

/* Each row is a sign and a path below /w, parents first and siblings sorted. A final slash marks a directory.
 * '=' stays, '+' is new, '-' goes, and '~' is replaced. */
static void build(struct manifest *plan, const char *const *rows) {
    expect_ok(manifest_add(plan, NO_ENTRY, "/w"));
    plan->items[0].before.mode = plan->items[0].after.mode = S_IFDIR;
    plan->items[0].action = ACTION_ADJUST;
    for (; *rows; rows++) {
        const char *row = *rows;
        bool is_directory = row[strlen(row) - 1] == '/';
        AUTO_FREE char *path = xasprintf("/w/%.*s", (int)strlen(row) - 1 - is_directory, row + 1);
        uint32_t parent, mode = is_directory ? S_IFDIR : S_IFREG;
        manifest_find(plan, path, &parent);
        int index = expect_ok(manifest_add(plan, parent, path_last_name(path)));
        struct entry *entry = &plan->items[index];
        entry->before.mode = *row == '+' ? 0 : mode;
        entry->after.mode = *row == '-' ? 0 : mode;
        entry->action = is_swapped(&plan->items[parent]) ? ACTION_INSIDE
                        : *row == '='                    ? ACTION_ADJUST
                                                         : ACTION_SWAP;
        for (uint32_t above = parent; above != NO_ENTRY; above = plan->items[above].parent)
            plan->items[above].end = plan->count;
    }
    /* A host on which nothing can be opened, so that only the names count. */
    git_classify(plan, &(struct root_fds){.tops = {-EBADF}, .count = 1});
}

static uint32_t find(const struct manifest *plan, const char *path) {
    AUTO_FREE char *full = path_join("/w", path);
    uint32_t index = manifest_find(plan, full, NULL);
    expect(index != NO_ENTRY, "%s has no entry", path);
    return index;
}

/* '<' takes the old version out, '>' puts the new one in, and a renamed directory has its slot after it. */
static void expect_steps(const struct journal *journal, const char *expected) {
    AUTO_LIST struct steps steps = {0};
    AUTO(buffer_free) struct buffer text = {0};
    steps_list(journal, &steps);
    FOR_EACH(step, &steps) {
        AUTO_FREE char *path = manifest_path(&journal->plan, step->index);
        buffer_addf(&text, "%s%s%s%s%s", text.size ? " " : "", step->takes ? "<" : "", step->puts ? ">" : "",
                    path, strchr(step->slot.text, '.') ?: "");
    }
    assert_string_equal(buffer_text(&text), expected);
}

static const char *const repository[] = {"=.git/",
                                         "~.git/HEAD",
                                         "~.git/config",
                                         "~.git/index",
                                         "=.git/logs/",
                                         "~.git/logs/HEAD",
                                         "=.git/objects/",
                                         "-.git/objects/ab/",
                                         "+.git/objects/maintenance.lock",
                                         "=.git/objects/pack/",
                                         "+.git/objects/pack/new.idx",
                                         "+.git/objects/pack/new.pack",
                                         "-.git/objects/pack/old.idx",
                                         "-.git/objects/pack/old.pack",
                                         "~.git/packed-refs",
                                         "=.git/refs/",
                                         "-.git/refs/main",
                                         "+.git/refs/topic",
                                         "+Cargo.lock",
                                         "~app.db",
                                         "+app.db-wal",
                                         NULL};

TEST(nothing_lands_before_what_it_refers_to) {
    AUTO(journal_free) struct journal journal = {0};
    build(&journal.plan, repository);
    manifest_skip(&journal.plan, find(&journal.plan, ".git/objects/maintenance.lock"));
    expect_steps(&journal, ">.git/objects/pack/new.pack >.git/objects/pack/new.idx "
                           ">Cargo.lock <>app.db >app.db-wal "
                           "<>.git/index <>.git/config <>.git/logs/HEAD <>.git/packed-refs >.git/refs/topic "
                           "<>.git/HEAD <.git/refs/main "
                           "<.git/objects/pack/old.idx <.git/objects/ab <.git/objects/pack/old.pack");
}

TEST(only_gits_own_locks_are_dropped) {
    AUTO(manifest_free) struct manifest plan = {0};
    build(&plan, repository);
    git_drop_leftovers(&plan);
    for (uint32_t index = 0; index < plan.count; index++)
        assert_int_equal(!!(plan.items[index].flags & LANDED),
                         index == find(&plan, ".git/objects/maintenance.lock"));
}

TEST(git_directories_are_known_by_what_they_hold) {
    AUTO(manifest_free) struct manifest plan = {0};
    build(&plan,
          (const char *const[]){"=bare/", "~bare/HEAD", "=bare/objects/", "=bare/refs/", "=bare/refs/x/",
                                "+bare/refs/x/HEAD", "+bare/refs/x/commondir", "=bare/worktrees/",
                                "=bare/worktrees/w/", "~bare/worktrees/w/HEAD", "+bare/worktrees/w/commondir",
                                "~bare/worktrees/w/index", "=plain/", "+plain/HEAD", "+plain/index", NULL});
    uint32_t index = find(&plan, "bare/worktrees/w/index");
    assert_int_equal(plan.items[index].git_part, GIT_INDEX);
    assert_int_equal(plan.items[index].git_directory, find(&plan, "bare/worktrees/w"));
    assert_int_equal(git_repository_of(&plan, index), find(&plan, "bare"));
    assert_int_equal(plan.items[find(&plan, "bare/refs/x/commondir")].git_part, GIT_REF);
    assert_int_equal(plan.items[find(&plan, "plain/index")].git_part, GIT_NONE);
}

static void rename_in(struct manifest *plan, const char *from, const char *to) {
    plan->items[find(plan, from)].before.same_as = find(plan, to);
    plan->items[find(plan, to)].after.same_as = find(plan, from);
}

TEST(a_renamed_directory_is_emptied_moved_and_filled) {
    AUTO(journal_free) struct journal journal = {0};
    build(&journal.plan, (const char *const[]){"-a/", "-a/edited", "-a/same", "-a/sub/", "+b/", "+z/",
                                               "+z/edited", "+z/same", NULL});
    rename_in(&journal.plan, "a", "z");
    rename_in(&journal.plan, "a/same", "z/same");
    rename_in(&journal.plan, "a/sub", "b");
    expect_steps(&journal, "<a/sub.moving <a/edited.old <a.moving >b.moving >z.moving >z/edited.new");
    journal.kind = JOURNAL_UNDO;
    FOR_EACH(entry, &journal.plan) {
        struct version before = entry->before;
        entry->before = entry->after;
        entry->after = before;
    }
    expect_steps(&journal, "<z/edited.new <z.moving <b.moving >a.moving >a/edited.old >a/sub.moving");
}

TEST(a_path_brings_what_cannot_land_apart_from_it) {
    static const struct {
        const char *given, *brought, *left;
    } rows[] = {{"/w/app.db", "app.db-wal", "Cargo.lock"},
                {"/w/.git/refs/topic", ".git/objects/pack/new.pack", ".git/config"},
                {"/w/.git/config", ".git/config", ".git/index"}};
    AUTO(manifest_free) struct manifest plan = {0};
    build(&plan, repository);
    FOR_TABLE(row, rows) {
        AUTO_FREE uint8_t *chosen = NULL;
        struct error error;
        expect_ok(selection_make(&plan, &(struct strings){(char **)&row->given, 1}, "id", &chosen, &error));
        expect(chosen[find(&plan, row->brought)] == CHOSEN && !chosen[find(&plan, row->left)], "%s",
               row->given);
    }
}

RUN(CASE(nothing_lands_before_what_it_refers_to), CASE(only_gits_own_locks_are_dropped),
    CASE(git_directories_are_known_by_what_they_hold), CASE(a_renamed_directory_is_emptied_moved_and_filled),
    CASE(a_path_brings_what_cannot_land_apart_from_it))
