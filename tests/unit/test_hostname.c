#include "policy/hostname.h"

#include <fnmatch.h>

#include "policy/presets.h"
#include "support.h"

TEST(a_name_has_one_form) {
    static const struct {
        struct bytes given;
        const char *canonical;
    } rows[] = {
        {BYTES("Pkg.TEST."), "pkg.test"},
        {BYTES("_a-1.0xg"), "_a-1.0xg"},
        {BYTES("1.test"), "1.test"},
        {BYTES("")},
        {BYTES(".")},
        {BYTES("a..")},
        {BYTES(".a")},
        {BYTES("a..b")},
        {BYTES("a\0.b")},
        {BYTES("a b")},
        {BYTES("a\r\nb")},
        {BYTES("*.a")},
        {BYTES("\xc3\xa9.a")},
        {BYTES("a:1")},
        {BYTES("127.0.0.1")},
        {BYTES("2130706433")},
        {BYTES("0X7F000001")},
        {BYTES("a.1.")},
    };
    FOR_TABLE(row, rows) {
        struct hostname name = {"untouched"};
        assert_int_equal(hostname_canonical(row->given.data, row->given.size, &name), row->canonical != NULL);
        assert_string_equal(name.text, row->canonical ?: "untouched");
    }
}

TEST(labels_and_names_have_their_lengths) {
    char text[256];
    struct hostname name;
    memset(text, 'a', sizeof text);
    assert_true(hostname_canonical(text, 63, &name) && !hostname_canonical(text, 64, &name));
    text[63] = text[127] = text[191] = '.';
    assert_true(hostname_canonical(text, 253, &name) && !hostname_canonical(text, 254, &name));
    text[253] = '.';
    assert_true(hostname_canonical(text, 254, &name) && !hostname_canonical(text, 255, &name));
}

TEST(patterns_match_whole_labels) {
    static const struct {
        const char *pattern, *name;
        bool matches;
    } rows[] = {
        {"a.test", "a.test", true},    {"a.test", "xa.test"},       {"a.test", "a.test.x"},
        {"*.test", "a.test", true},    {"*.test", "test"},          {"*.test", "a.b.test"},
        {"**.test", "a.b.test", true}, {"**.test", "test"},         {"**.a.test", "b.xa.test"},
        {"*", "a.b.test", true},       {"a*.test", "a.test", true}, {"a.*", "a.b.test"},
    };
    FOR_TABLE(row, rows)
        expect(pattern_matches(row->pattern, row->name) == row->matches, "%s %s", row->pattern, row->name);
}

static void random_word(char *text, const char *letters) {
    size_t size = 2 + random_below(6);
    for (size_t i = 0; i < size; i++)
        text[i] = letters[random_below(strlen(letters))];
    text[size] = '\0';
}

static char *with_slashes(char *text) {
    for (char *dot; (dot = strchr(text, '.'));)
        *dot = '/';
    return text;
}

TEST(a_star_behaves_as_in_a_path) {
    for (int i = 0; i < 200000; i++) {
        char pattern[8], name[8];
        random_word(pattern, "ab.*");
        random_word(name, "ab.");
        if (strstr(pattern, "**"))
            continue;
        bool matches = pattern_matches(pattern, name);
        expect(matches == !fnmatch(with_slashes(pattern), with_slashes(name), FNM_PATHNAME), "%s %s", pattern,
               name);
    }
}

TEST(a_bad_pattern_is_explained) {
    static const char *const rows[][2] = {{"10.0.0.1", "--allow-cidr"},
                                          {"::1", "--allow-cidr"},
                                          {"https://a.test", "URL"},
                                          {"\xc3\xa9.test", "xn--"},
                                          {"a.**.test", "only at the start"},
                                          {"**", "only at the start"},
                                          {"a.test:x", "port"},
                                          {"", "host name"}};
    FOR_TABLE(row, rows) {
        struct error error = {0};
        expect(pattern_parse((*row)[0], &(struct hostname){0}, &(uint16_t){0}, &error) < 0 &&
                   strstr(error.text, (*row)[1]),
               "%s: %s", (*row)[0], error.text);
    }
}

static bool preset_has(const char *name, const char *host) {
    const struct preset *preset;
    expect_ok(preset_find(name, &preset, &(struct error){0}));
    for (const char *const *pattern = preset->patterns; *pattern; pattern++)
        if (pattern_matches(*pattern, host))
            return true;
    return false;
}

TEST(presets_cover_what_the_tools_fetch) {
    static const char *const rows[][2] = {{"npm", "packages.npmjs.org"},
                                          {"npm", "registry.yarnpkg.com"},
                                          {"pypi", "pypi.org"},
                                          {"pypi", "files.pythonhosted.org"},
                                          {"crates", "index.crates.io"},
                                          {"crates", "static.crates.io"},
                                          {"crates", "static.rust-lang.org"},
                                          {"go", "proxy.golang.org"},
                                          {"go", "sum.golang.org"},
                                          {"maven", "repo.maven.apache.org"},
                                          {"maven", "repo1.maven.org"},
                                          {"github", "github.com"},
                                          {"github", "codeload.github.com"},
                                          {"github", "release-assets.githubusercontent.com"},
                                          {"github", "lfs.github.com"},
                                          {"github", "github-cloud.githubusercontent.com"},
                                          {"github", "github-cloud.s3.amazonaws.com"},
                                          {"npm", "nodejs.org"},
                                          {"maven", "services.gradle.org"},
                                          {"maven", "plugins.gradle.org"},
                                          {"maven", "plugins-artifacts.gradle.org"},
                                          {"conda", "api.anaconda.org"},
                                          {"rubygems", "rubygems.org"},
                                          {"huggingface", "transfer.xethub.hf.co"},
                                          {"huggingface", "us.aws.cdn.hf.co"},
                                          {"anthropic", "api.anthropic.com"},
                                          {"openai", "api.openai.com"},
                                          {"gemini", "generativelanguage.googleapis.com"},
                                          {"googleapis", "oauth2.googleapis.com"}};
    FOR_TABLE(row, rows)
        expect(preset_has((*row)[0], (*row)[1]), "%s", (*row)[1]);
    assert_null(preset_allowing("packages.npmjs.org.test"));
    assert_null(preset_allowing("anyone.github.io"));
    assert_null(preset_allowing("anyone.s3.amazonaws.com"));
    assert_null(preset_allowing("anyone.hf.space"));
    assert_null(preset_allowing("anyone.endpoints.huggingface.co"));
    assert_string_equal(preset_allowing("generativelanguage.googleapis.com"), "gemini");
}

RUN(CASE(a_name_has_one_form), CASE(labels_and_names_have_their_lengths), CASE(patterns_match_whole_labels),
    CASE(a_star_behaves_as_in_a_path), CASE(a_bad_pattern_is_explained),
    CASE(presets_cover_what_the_tools_fetch))
