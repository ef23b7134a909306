#include "policy/presets.h"

#include <strings.h>

#include "base/buffer.h"
#include "policy/hostname.h"

static const struct preset presets[] = {
    {"npm", {"*." NPM_DOMAIN, "*." YARN_DOMAIN, "nodejs.org"}},
    {"pypi", {"pypi.org", "*.pypi.org", "*.pythonhosted.org"}},
    /* Before the wider one, so that a hint names it. */
    {"gemini", {"generativelanguage.googleapis.com"}},
    {"googleapis", {"**.googleapis.com"}},
    /* git-lfs uploads to the last, which is GitHub's bucket on a server that others have buckets on too. */
    {"github", {"github.com", "*.github.com", "*.githubusercontent.com", "github-cloud.s3.amazonaws.com"}},
    {"crates", {"crates.io", "*.crates.io", "*.rust-lang.org"}},
    {"go", {"golang.org", "*.golang.org", "go.dev"}},
    {"maven",
     {"*.maven.org", "*.maven.apache.org", "services.gradle.org", "downloads.gradle.org",
      "plugins*.gradle.org"}},
    {"conda", {"*.anaconda.org", "*.anaconda.com"}},
    {"rubygems", {"rubygems.org", "*.rubygems.org"}},
    {"huggingface", {"huggingface.co", "cdn-lfs*.huggingface.co", "hf.co", "**.hf.co"}},
    {"debian", {"deb.debian.org", "security.debian.org", "archive.debian.org", "snapshot.debian.org"}},
    {"ubuntu", {"archive.ubuntu.com", "*.archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com"}},
    {"alpine", {"dl-cdn.alpinelinux.org"}},
    {"anthropic", {"api.anthropic.com"}},
    {"openai", {"api.openai.com"}},
};

int preset_find(const char *name, const struct preset **preset, struct error *error) {
    AUTO(buffer_free) struct buffer all = {0};
    FOR_TABLE(candidate, presets) {
        if (strcasecmp(candidate->name, name) == 0) {
            *preset = candidate;
            return 0;
        }
        buffer_addf(&all, "%s%s", all.size ? ", " : "", candidate->name);
    }
    return refuse(error, "'%s' is not a preset (%s); --allow-host takes a host name", name,
                  buffer_text(&all));
}

const char *preset_name(size_t index) {
    return index < COUNT(presets) ? presets[index].name : NULL;
}

const char *preset_allowing(const char *host) {
    FOR_TABLE(preset, presets)
        for (const char *const *pattern = preset->patterns; *pattern; pattern++)
            if (pattern_matches(*pattern, host))
                return preset->name;
    return NULL;
}

const char *plain_port_hint(uint16_t port) {
    /* FTP, Telnet, SMTP, DNS, mail submission, MySQL and PostgreSQL. */
    static const uint16_t others[] = {21, 23, 25, 53, 587, 3306, 5432};
    FOR_TABLE(other, others)
        if (port == *other)
            return "only TLS passes, and the protocol of that port does not start with it";
    return port == SSH_PORT ? "only TLS passes, and no flag allows SSH, but git can fetch and push by a grant"
           : port == 80 || port == 9418 ? "only TLS passes; use an https:// URL"
                                        : NULL;
}
