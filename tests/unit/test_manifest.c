#include "changes/manifest.h"

#include "policy/layout.h"
#include "support.h"

#define DIRECTORY (S_IFDIR | 0755)
#define REGULAR (S_IFREG | 0644)

static const struct row {
    const char *name;
    uint32_t parent, end, before, after;
    enum change_kind kind;
    const char *shown;
    uint8_t flags;
    uint32_t peer;
} sample[] = {
    {"/work", NO_ENTRY, 11, DIRECTORY, DIRECTORY, CHANGE_NONE, "."},
    {"a", 0, 4, 0, DIRECTORY, CHANGE_NONE, "a"},
    {"empty", 1, 3, 0, DIRECTORY, CHANGE_ADDED, "a/empty"},
    {"to", 1, 4, 0, REGULAR, CHANGE_RENAMED, "a/to", .peer = 5},
    {"edited", 0, 5, REGULAR, REGULAR, CHANGE_MODIFIED, "edited"},
    {"from", 0, 6, REGULAR, 0, CHANGE_NONE, "from", .peer = 3},
    {"gone", 0, 7, REGULAR, 0, CHANGE_DELETED, "gone"},
    {"landed", 0, 8, 0, REGULAR, CHANGE_NONE, "landed", LANDED},
    {"link\n\xff", 0, 9, REGULAR, S_IFLNK | 0777, CHANGE_TYPE, "link\n\xff"},
    {"script", 0, 10, REGULAR, REGULAR | 0111, CHANGE_MODE, "script", SAME_CONTENT},
    {"touched", 0, 11, REGULAR | S_ISUID, REGULAR, CHANGE_NONE, "touched", SAME_CONTENT},
    {"/work-other", NO_ENTRY, 13, DIRECTORY, DIRECTORY, CHANGE_NONE, "/work-other"},
    {"new", 11, 13, 0, REGULAR, CHANGE_ADDED, "/work-other/new"},
};

static struct version version_with(uint32_t mode) {
    if (!mode)
        return (struct version){0};
    return (struct version){
        mode, 1, 2, 3, GIB * GIB, 5, {-6, 999999999}, -7, 8, S_ISLNK(mode) ? strdup("../t") : NULL};
}

static void build(struct manifest *manifest) {
    *manifest = (struct manifest){.started = -1};
    FOR_TABLE(row, sample) {
        int index = expect_ok(manifest_add(manifest, row->parent, row->name));
        struct entry *entry = &manifest->items[index];
        entry->end = row->end;
        entry->peer = row->peer ?: NO_ENTRY;
        entry->flags = row->flags;
        entry->before = version_with(row->before);
        entry->after = version_with(row->after);
    }
}

static int decode(const char *data, size_t size, struct manifest *manifest) {
    AUTO_FREE char *copy = exact_copy(data, size);
    struct reader in = reader_of(copy, size);
    return manifest_decode(&in, manifest) ?: reader_finish(&in);
}

static int round_trip(const struct manifest *manifest, struct manifest *decoded) {
    AUTO(buffer_free) struct buffer bytes = {0};
    manifest_encode(&bytes, manifest);
    return decode(bytes.data, bytes.size, decoded);
}

static void expect_version(const struct version *got, uint32_t mode) {
    struct version wanted = version_with(mode);
    assert_memory_equal(got, &wanted, offsetof(struct version, target));
    assert_string_equal(got->target ?: "", wanted.target ?: "");
    free(wanted.target);
}

TEST(a_copy_survives_the_round_trip) {
    AUTO(manifest_free) struct manifest original = {0};
    AUTO(manifest_free) struct manifest copy = {0};
    AUTO(manifest_free) struct manifest decoded = {0};
    build(&original);
    manifest_copy(&original, &copy);
    expect_ok(round_trip(&copy, &decoded));
    assert_int_equal(decoded.count, COUNT(sample));
    assert_true(decoded.started == -1);
    for (size_t i = 0; i < decoded.count; i++) {
        AUTO_FREE char *shown = manifest_shown_path(&decoded, i);
        AUTO_FREE char *full = manifest_full_path(&decoded, i);
        assert_string_equal(shown, sample[i].shown);
        assert_int_equal(manifest_find(&decoded, full, NULL), i);
        assert_int_equal(decoded.items[i].end, sample[i].end);
        assert_string_equal(change_kind_names[change_kind(&decoded, i)], change_kind_names[sample[i].kind]);
        expect_version(&decoded.items[i].before, sample[i].before);
        expect_version(&decoded.items[i].after, sample[i].after);
    }
    uint32_t nearest;
    assert_int_equal(manifest_find(&decoded, "/work/a/other/deep", &nearest), NO_ENTRY);
    assert_int_equal(nearest, 1);
    assert_int_equal(manifest_find(&decoded, "/workshop", &nearest), NO_ENTRY);
    assert_int_equal(nearest, NO_ENTRY);
}

TEST(no_entry_can_lead_out_of_its_root_or_the_tree) {
    char long_name[NAME_MAX + 2] = "";
    memset(long_name, 'n', NAME_MAX + 1);
    const struct {
        size_t index;
        const char *name;
        uint32_t parent, peer;
        uint8_t action;
    } rows[] = {
        {12, ".."},
        {12, "."},
        {12, ""},
        {12, "a/b"},
        {12, "/etc"},
        {12, long_name},
        {0, "relative"},
        {0, "/"},
        {3, .parent = 3},
        {3, .parent = 4},
        {6, .parent = 1},
        {3, .parent = NO_ENTRY - 1},
        {3, .peer = 13},
        {4, .action = ACTION_APPEND + 1},
        {0, .action = ACTION_SWAP},
    };
    FOR_TABLE(row, rows) {
        AUTO(manifest_free) struct manifest manifest = {0};
        AUTO(manifest_free) struct manifest decoded = {0};
        build(&manifest);
        struct entry *entry = &manifest.items[row->index];
        if (row->name) {
            free(entry->name);
            entry->name = strdup(row->name);
        }
        entry->parent = row->parent ?: entry->parent;
        entry->peer = row->peer ?: entry->peer;
        entry->action = row->action;
        expect(round_trip(&manifest, &decoded) == -EBADMSG, "row %td", row - rows);
    }
}

TEST(the_number_of_roots_is_bounded) {
    AUTO(manifest_free) struct manifest manifest = {0};
    for (int roots = 0; roots <= MAX_ROOTS + 1; roots++) {
        AUTO(manifest_free) struct manifest decoded = {0};
        assert_int_equal(round_trip(&manifest, &decoded), roots && roots <= MAX_ROOTS ? 0 : -EBADMSG);
        expect_ok(manifest_add(&manifest, NO_ENTRY, "/root"));
    }
}

TEST(depth_needs_no_stack) {
    const uint32_t depth = 200000;
    AUTO(manifest_free) struct manifest manifest = {0};
    AUTO(manifest_free) struct manifest decoded = {0};
    expect_ok(manifest_add(&manifest, NO_ENTRY, "/w"));
    for (uint32_t i = 0; i < depth; i++)
        expect_ok(manifest_add(&manifest, i, "d"));
    expect_ok(round_trip(&manifest, &decoded));
    AUTO_FREE char *path = manifest_full_path(&decoded, depth);
    assert_int_equal(manifest_find(&decoded, path, NULL), depth);
}

TEST(cut_later_and_damaged_manifests_do_no_harm) {
    AUTO(manifest_free) struct manifest manifest = {0};
    AUTO(buffer_free) struct buffer bytes = {0};
    build(&manifest);
    manifest_encode(&bytes, &manifest);
    for (size_t size = 0; size < bytes.size; size++) {
        AUTO(manifest_free) struct manifest decoded = {0};
        expect(decode(bytes.data, size, &decoded) < 0, "%zu bytes", size);
    }
    for (int round = 0; round < 10000; round++) {
        AUTO(manifest_free) struct manifest decoded = {0};
        AUTO_FREE char *damaged = damaged_copy(&bytes);
        if (decode(damaged, bytes.size, &decoded) < 0)
            continue;
        for (size_t i = 0; i < decoded.count; i++) {
            AUTO_FREE char *path = manifest_full_path(&decoded, i);
            uint32_t found = manifest_find(&decoded, path, NULL);
            assert_non_null(after_prefix(path, manifest_root_path(&decoded, i)));
            assert_true(found == NO_ENTRY || found < decoded.count);
        }
    }
    AUTO(manifest_free) struct manifest later = {0};
    bytes.data[sizeof(uint32_t) + strlen("specjail manifest")]++;
    assert_int_equal(decode(bytes.data, bytes.size, &later), -EPROTONOSUPPORT);
}

RUN(CASE(a_copy_survives_the_round_trip), CASE(no_entry_can_lead_out_of_its_root_or_the_tree),
    CASE(the_number_of_roots_is_bounded), CASE(depth_needs_no_stack),
    CASE(cut_later_and_damaged_manifests_do_no_harm))
