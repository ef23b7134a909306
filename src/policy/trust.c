#include "policy/trust.h"

#include <stdio.h>

#include "base/digest.h"
#include "base/fd.h"
#include "base/text.h"

#define SECTION "trust"
#define HEADER "specjail trust 1\n"
#define MAX_RECORD MIB

/* The hash is only the file's name. The record holds the workspace's whole path, so a collision trusts
 * nothing. */
struct record_name {
    char text[32];
};

static struct record_name name_record(const char *path) {
    struct record_name name;
    snprintf(name.text, sizeof name.text, SECTION "/%016jx", (uintmax_t)hash_text(path));
    return name;
}

static int describe(const struct policy_sources *sources, struct buffer *record, struct error *error) {
    buffer_add_text(record, HEADER);
    FOR_EACH(file, &sources->files) {
        struct digest digest;
        if ((*file)->source != SOURCE_WORKSPACE)
            continue;
        TRY(digest_bytes(&(*file)->bytes, &digest, error));
        buffer_addf(record, "%s  ", digest.hex);
        text_add_safe(record, (*file)->path);
        buffer_add_text(record, "\n");
    }
    return buffer_status(record) < 0 ? out_of_memory(error) : 0;
}

int trust_check(const struct policy_sources *sources, int state, struct error *error) {
    AUTO(buffer_free) struct buffer recorded = {0};
    AUTO(buffer_free) struct buffer found = {0};
    const char *path = sources_workspace_file(sources)->path;
    int result = state < 0 ? -ENOENT : read_file(state, name_record(path).text, &recorded, MAX_RECORD);
    if (result == -ENOENT)
        return TRUST_NONE;
    CHECK(result, error, "cannot tell whether %s is trusted", path);
    TRY(describe(sources, &found, error));
    const char *rest = after_prefix(buffer_text(&recorded), found.data);
    return !rest ? TRUST_LAPSED : *rest ? TRUST_SO_FAR : TRUST_WHOLE;
}

int trust_record(const struct policy_sources *sources, int state, struct error *error) {
    AUTO(buffer_free) struct buffer record = {0};
    const char *path = sources_workspace_file(sources)->path;
    TRY(describe(sources, &record, error));
    AUTO_CLOSE int section = open_or_make_directory(state, SECTION, 0700);
    CHECK(section < 0 ? section : replace_file(section, name_record(path).text + sizeof SECTION, &record),
          error, "cannot record the trust in %s", path);
    return 0;
}

int trust_revoke(const char *path, int state, struct error *error) {
    int result = sys(unlinkat(state, name_record(path).text, 0));
    if (result == -ENOENT)
        return 0;
    CHECK(result, error, "cannot revoke the trust in %s", path);
    return 1;
}
