/* What the supervisor takes from the yaml helper, which may have been taken over. */
#include "support.h"

#include "policy/file.h"
#include "policy/merge.h"

struct row {
    const char *target, *key, *value;
    bool is_taken;
};

static int take(struct policy *policy, bool is_named, const struct row *row, size_t times) {
    AUTO(buffer_free) struct buffer entries = {0};
    struct policy_file *file = sources_add_file(&policy->sources, "specjail.yaml", SOURCE_WORKSPACE);
    file->is_named = is_named;
    while (times--) {
        buffer_put_u32(&entries, 1);
        buffer_put_string(&entries, row->target);
        buffer_put_string(&entries, row->key);
        buffer_put_string(&entries, row->value);
    }
    return sources_take_entries(&policy->sources, file, reader_of(entries.data, entries.size),
                                &(struct error){0});
}

TEST(a_workspace_cannot_say_more_through_the_helper) {
    static const struct row rows[] = {
        {"", "filesystem.read", "/", true}, {"build", ENTRY_TARGET, "make", true},
        {"", ENTRY_CILIUM, "", true},       {"", ENTRY_LOCK, "limits"},
        {"", "workspace.path", "/"},        {"", "filesystem.mask", ""},
        {"", "no.such.key", "1"},           {"", ENTRY_TARGET, "make"},
        {"../name", ENTRY_TARGET, "make"},
    };
    FOR_TABLE(row, rows) {
        AUTO(policy_free) struct policy policy = {0};
        expect((take(&policy, false, row, 1) == 0) == row->is_taken, "%s", row->key);
        expect_ok(policy_merge(&policy, &(struct error){0}));
        expect(!policy.read.count && !policy.workspace && !policy.sources.locks.count, "%s", row->key);
        expect(take(&policy, true, row, 1) < 0, "%s in a named file", row->key);
    }
}

TEST(entries_are_bounded) {
    static const struct {
        struct row row;
        size_t most;
    } rows[] = {{{"", "env", "A"}, POLICY_MAX_STATEMENTS},
                {{"build", ENTRY_TARGET, ""}, POLICY_MAX_TARGETS},
                {{"", ENTRY_RULE, "--allow-host a.test"}, (size_t)NETWORK_MAX_RULES * 3}};
    FOR_TABLE(it, rows) {
        for (size_t more = 0; more < 2; more++) {
            AUTO(policy_free) struct policy policy = {0};
            expect((take(&policy, false, &it->row, it->most + more) == 0) == !more, "%s", it->row.key);
        }
    }
}

TEST(a_rule_is_read_back_as_it_was_listed_and_opens_nothing_else) {
    static const struct {
        const char *line;
        bool is_taken;
    } rows[] = {
        {"--allow-host *.a.test:8443 for b.a.test for c.a.test", true},
        {"--allow-cidr 10.0.0.0/8:443 except 10.1.0.0/16 for a.test", true},
        {"the denial of ::/0:0 except fd00::/8", true},
        {"the denial of 10.0.0.0/8:80", true},
        {"--allow-cidr 10.0.0.0/8:0"},
        {"--allow-host a.test:443 except 10.0.0.0/8"},
        {"--allow-host a.test:443 for"},
        {"--allow-private 10.0.0.0/8"},
        {"--host-port 22"},
        {""},
    };
    FOR_TABLE(row, rows) {
        AUTO(network_policy_free) struct network_policy network = {0};
        AUTO(strings_free) struct strings lines = {0};
        expect((network_add_rule(&network, row->line, &(struct error){0}) == 0) == row->is_taken, "%s",
               row->line);
        expect_ok(network_list_rules(&network, &lines));
        expect(!row->is_taken || (lines.count == 1 && streq(lines.items[0], row->line)), "%s", row->line);
    }
}

RUN(CASE(a_workspace_cannot_say_more_through_the_helper), CASE(entries_are_bounded),
    CASE(a_rule_is_read_back_as_it_was_listed_and_opens_nothing_else))
