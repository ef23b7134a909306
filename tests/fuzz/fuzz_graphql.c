#include "fuzz.h"
#include "proxy/read_only.h"

/* The input is a GraphQL document. Nothing that follows a mutation can hide it, nor anything that passes and
 * comes before it. */
int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO_FREE char *document = xstrndup(data, size);
    AUTO_FREE char *first = xasprintf("mutation { a }%s", document),
                   *last = xasprintf("%s\nmutation { a }", document);
    require(!graphql_only_reads(first));
    require(!strstr(document, "mutation") || !graphql_only_reads(document) || !graphql_only_reads(last));
    return 0;
}
