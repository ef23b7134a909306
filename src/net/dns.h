/* The little of DNS that a sandbox's resolver needs: one question in, and at most one address out.
 *
 * The gateway parses a query through the bounded reader. c-ares only resolves, in the supervisor. */
#pragma once

#include "base/buffer.h"
#include "policy/address.h"
#include "policy/hostname.h"

#define DNS_TYPE_A 1

enum dns_code {
    DNS_OK,
    DNS_MALFORMED,
    DNS_NO_SUCH_NAME = 3,
};

struct dns_query {
    uint16_t id, flags, type;
    struct hostname name; /* "" if it has no canonical form */
    uint16_t question_size;
    char question[HOSTNAME_MAX + 6]; /* as it was asked: resolvers check that it comes back the same */
};

/* -EBADMSG for what deserves no answer, and -EINVAL for what deserves DNS_MALFORMED. */
int dns_parse(const char *data, size_t size, struct dns_query *query);
/* `address` may be NULL. It is given only in answer to DNS_TYPE_A, and must be IPv4. */
void dns_answer(const struct dns_query *query, enum dns_code code, const struct address *address,
                struct buffer *out);
