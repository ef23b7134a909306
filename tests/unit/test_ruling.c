/* Addresses are only data here. Nothing is sent. */
#include "policy/ruling.h"
#include "support.h"

static struct error error;

static struct destination at(const char *text, uint16_t port) {
    struct destination destination = {.port = port};
    expect(address_parse(text, &destination.address), "%s", text);
    return destination;
}

static enum ruling resolved(const struct network_policy *policy, const char *text) {
    struct destination destination = at(text, TLS_PORT);
    return judge_resolved(policy, &destination);
}

static enum ruling direct(const struct network_policy *policy, const char *text, uint16_t port,
                          const char *sni) {
    struct destination destination = at(text, port);
    return judge_direct(policy, &destination, sni);
}

TEST(an_empty_policy_allows_nothing) {
    struct network_policy policy = {0};
    assert_false(rules_know_name(&policy, "a.test") || network_reaches_out(&policy));
    assert_int_equal(judge_name(&policy, "a.test", TLS_PORT), RULING_UNLISTED);
    assert_int_equal(direct(&policy, "192.0.3.1", TLS_PORT, NULL), RULING_UNLISTED);
}

TEST(a_port_belongs_to_its_rule) {
    AUTO(network_policy_free) struct network_policy policy = {0};
    expect_ok(network_add_host(&policy, "a.test", &error)
                  ?: network_add_host(&policy, "b.test:8443", &error));
    assert_int_equal(judge_name(&policy, "a.test", TLS_PORT), RULING_ALLOWED);
    assert_int_equal(judge_name(&policy, "b.test", 8443), RULING_ALLOWED);
    assert_int_equal(judge_name(&policy, "a.test", 8443), RULING_UNLISTED);
    assert_int_equal(judge_name(&policy, "b.test", TLS_PORT), RULING_UNLISTED);
}

TEST(nothing_opens_a_metadata_address) {
    static const char *const addresses[] = {"169.254.169.254",
                                            "168.63.129.16",
                                            "100.100.100.200",
                                            "192.0.0.192",
                                            "fe80::1",
                                            "fd00:ec2::254",
                                            "fd20:ce::254",
                                            "fd00:c1::a9fe:a9fe",
                                            "::ffff:169.254.169.254",
                                            "64:ff9b::a9fe:a9fe"};
    AUTO(network_policy_free) struct network_policy policy = {0};
    FOR_TABLE(text, addresses) {
        expect_ok(network_add_cidr(&policy, *text, &error) ?: network_add_private(&policy, *text, &error));
        expect(resolved(&policy, *text) == RULING_METADATA &&
                   direct(&policy, *text, TLS_PORT, "") == RULING_METADATA,
               "%s", *text);
    }
    struct destination first = at(addresses[0], TLS_PORT);
    assert_non_null(strstr(ruling_explain(&policy, &first, RULING_METADATA).hint, "no flag allows it"));
}

TEST(a_private_or_own_address_must_be_opened) {
    AUTO(network_policy_free) struct network_policy policy = {0};
    struct destination own = at("192.0.3.1", TLS_PORT);
    own.is_own = true;
    expect_ok(network_add_cidr(&policy, "10.0.0.0/8", &error)
                  ?: network_add_private(&policy, "10.1.0.0/16", &error));
    assert_int_equal(resolved(&policy, "192.0.3.1"), RULING_ALLOWED);
    assert_int_equal(judge_resolved(&policy, &own), RULING_PRIVATE);
    assert_int_equal(resolved(&policy, "10.1.0.1"), RULING_ALLOWED);
    assert_int_equal(resolved(&policy, "64:ff9b::10.2.0.1"), RULING_PRIVATE);
    assert_int_equal(direct(&policy, "10.1.0.1", TLS_PORT, ""), RULING_ALLOWED);
    assert_int_equal(direct(&policy, "10.1.0.1", 80, ""), RULING_UNLISTED);
    assert_int_equal(direct(&policy, "10.2.0.1", TLS_PORT, ""), RULING_PRIVATE);
}

TEST(a_denial_wins_and_server_names_narrow) {
    AUTO(network_policy_free) struct network_policy policy = {0};
    struct range denied = {0};
    expect_ok(network_add_cidr(&policy, "192.0.3.0/24", &error)
                  ?: range_parse("192.0.3.0/25", &denied, NULL, &error));
    assert_non_null(network_deny_range(&policy, denied, 0, &error));
    strings_add(&policy.direct.items[0].server_names, "*.test");
    assert_int_equal(resolved(&policy, "64:ff9b::192.0.3.1"), RULING_DENIED);
    assert_int_equal(direct(&policy, "192.0.3.1", TLS_PORT, "a.test"), RULING_DENIED);
    assert_int_equal(direct(&policy, "192.0.3.200", TLS_PORT, NULL), RULING_ALLOWED);
    assert_int_equal(direct(&policy, "192.0.3.200", TLS_PORT, "a.test"), RULING_ALLOWED);
    assert_int_equal(direct(&policy, "192.0.3.200", TLS_PORT, "a.other"), RULING_SERVER_NAME);
    assert_int_equal(direct(&policy, "192.0.3.200", TLS_PORT, ""), RULING_SERVER_NAME);
}

RUN(CASE(an_empty_policy_allows_nothing), CASE(a_port_belongs_to_its_rule),
    CASE(nothing_opens_a_metadata_address), CASE(a_private_or_own_address_must_be_opened),
    CASE(a_denial_wins_and_server_names_narrow))
