/* A policy file is parsed before it is trusted. */
#include "fuzz.h"
#include "policy/cilium.h"
#include "policy/file.h"
#include "policy/merge.h"

/* The parser runs here, where the fuzzer sees it. */
__typeof__(document_parse_confined) __wrap_document_parse_confined; // NOLINT(*-reserved-identifier,cert-dcl*)
// NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*)
int __wrap_document_parse_confined(const char *file, const struct buffer *bytes, struct node *documents,
                                   struct error *error) {
    return document_parse(file, bytes, documents, error);
}

/* As if a helper that has been taken over had sent it. */
static void check_answer(const char *data, size_t size) {
    AUTO(policy_free) struct policy policy = {0};
    AUTO(node_free) struct node documents = {0};
    struct error error;
    if (document_decode("answer", reader_of(data, size), &documents) == 0 && documents.count)
        cilium_import(&documents, &policy.network, &error);
}

static void require_no_looser(const struct policy *policy) {
    require(!policy->read.count && !policy->write.count && !policy->unmask.count &&
            !policy->environment.count);
    require(!policy->allow_change.count && !policy->rego.count && !policy->cache && !policy->workspace);
    require(!network_reaches_out(&policy->network) && !policy->network.published.count &&
            !policy->network.opened.count);
    require(!policy->commit && policy->syscalls != SYSCALLS_DEBUG &&
            policy->workspace_mode != WORKSPACE_DIRECT);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(policy_free) struct policy policy = {0};
    AUTO(node_free) struct node documents = {0};
    AUTO(buffer_free) struct buffer exported = {0};
    struct error error;
    struct policy_file *file = sources_add_file(&policy.sources, "specjail.yaml", SOURCE_WORKSPACE);
    check_answer(data, size);
    if (!file)
        return 0;
    buffer_add(&file->bytes, data, size);
    if (policy_file_parse(file, &policy.sources, &error) < 0)
        return 0;
    policy.sources.chosen = policy.sources.targets.items;
    if (policy_merge(&policy, &error) == 0)
        require_no_looser(&policy);
    if (document_parse(file->path, &file->bytes, &documents, &error) == 0 &&
        cilium_import(&documents, &policy.network, &error) == 0)
        require(cilium_export(&policy.network, "fuzz", &exported) == 0);
    return 0;
}
