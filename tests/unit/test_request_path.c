#include "proxy/request.h"
#include "support.h"

TEST(a_glob_matches_whole_paths) {
    static const struct {
        const char *glob, *path;
        bool matches;
    } rows[] = {{"/a/*", "/a/b", true},
                {"/a/*", "/a/b/c"},
                {"/a/*", "/a"},
                {"/a/**", "/a", true},
                {"/a/**", "/ab"},
                {"/a/**", "/a/b/c", true},
                {"/*/*.c", "/a/b.c", true},
                {"/*.c", "/a/b.c"},
                {"/**.c", "/a/b.c", true},
                {"/a/**/z", "/a/b/c/z", true},
                {"/a/**/z", "/a/bz"},
                {"/*a*b", "/aabab", true},
                {"/a", "/a/"},
                {"/a", "/A"},
                {"/a", "/*"},
                {"/**", "/", true}};
    FOR_TABLE(row, rows)
        expect(path_matches(row->glob, row->path) == row->matches, "%s and %s", row->glob, row->path);
}

static bool passes(const char *spelled, bool is_judged) {
    AUTO(buffer_free) struct buffer decoded = {0};
    return path_decode(&decoded, spelled) && !path_ambiguity(spelled, decoded.data, is_judged);
}

TEST(no_byte_is_ambiguous_unnoticed) {
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        struct short_text path = short_format("/a%%%02xb", byte);
        bool is_plain = byte >= ' ' && byte != 0x7f && byte != '\\';
        expect(passes(path.text, false) == is_plain, "%s", path.text);
        expect(passes(path.text, true) == (is_plain && !strchr("/%;?#", byte)), "%s", path.text);
    }
}

TEST(dot_segments_and_cut_escapes_never_pass) {
    static const char *const refused[] = {"/.",      "/..",     "/a/./b", "/%2E%2e/",
                                          "/..;x/b", "/a%2f..", "/%",     "/%4"};
    static const char *const allowed[] = {"/...", "/.a/b..", "/@a%2Fb", "/%40a%2fb/-/c"};
    FOR_TABLE(path, refused)
        expect(!passes(*path, false), "%s", *path);
    FOR_TABLE(path, allowed)
        expect(passes(*path, true), "%s", *path);
}

RUN(CASE(a_glob_matches_whole_paths), CASE(no_byte_is_ambiguous_unnoticed),
    CASE(dot_segments_and_cut_escapes_never_pass))
