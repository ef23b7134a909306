"""CiliumNetworkPolicy files, in and out."""

import json
import re

import pytest
import yaml

from harness import REPOSITORY
from policies import complaint, ruling

HEAD = "apiVersion: cilium.io/v2\nkind: CiliumNetworkPolicy\nmetadata: {name: test}\n"
OPEN = ["--allow-private", "203.0.113.0/24", "--allow-private", "2001:db8::/32"]
KUBE_DNS = "toEndpoints: [{matchLabels: {k8s-app: kube-dns}}]"


def ports(*numbers, more=""):
    return f"toPorts: [{{ports: [{', '.join(f'{{port: {number}}}' for number in numbers)}], {more}}}]"


def lookups(*selectors):
    return f"{KUBE_DNS}, " + ports(53, more=f"rules: {{dns: [{', '.join(selectors)}]}}")


def spec(*egress, deny=(), more=""):
    rules = {"egress": egress, "egressDeny": deny}
    lists = "".join(f"  {key}:\n" + "".join(f"  - {{{rule}}}\n" for rule in rules[key]) for key in rules)
    return f"{HEAD}spec:\n{lists}  {more}\n"


def check(box, text, *flags, **expected):
    """Each keyword is a ruling, and lists the destinations that must get it."""
    box.write("cnp.yaml", text)
    wanted = {place: word for word, places in expected.items() for place in places.split()}
    assert {place: ruling(box, place, "--policy", "cnp.yaml", *flags) for place in wanted} == wanted


@pytest.mark.parametrize(
    "selector, allowed, unlisted",
    [
        ("matchName: API.example.test.", "api.example.test", "example.test x.api.example.test"),
        ("matchPattern: '*.example.test'", "a.example.test", "example.test a.b.example.test aexample.test"),
        ("matchPattern: '*example.test'", "example.test myexample.test", "a.example.test"),
        ("matchPattern: 'sub*.example.test'", "sub.example.test sub-1.example.test", "sub.a.example.test"),
        ("matchPattern: '**.example.test'", "a.example.test a.b.example.test", "example.test"),
        ("matchPattern: '*'", "a.b.c.test", "a.test:80 203.0.113.1"),
    ],
)
def test_names_match_as_in_cilium(box, selector, allowed, unlisted):
    check(box, spec(f"toFQDNs: [{selector}]"), allowed=allowed, unlisted=unlisted)


def test_ports_belong_to_their_rule(box):
    text = spec(
        "toFQDNs: [matchName: a.test], "
        + ports("'8443', protocol: TCP", "9000, endPort: 9002, protocol: ANY"),
        "toFQDNs: [matchName: b.test]",
        "toFQDNs: [matchName: c.test], " + ports(0),
    )
    allowed = "a.test:8443 a.test:9000 a.test:9002 b.test:443 c.test:443"
    check(box, text, allowed=allowed, unlisted="a.test:443 a.test:9003 b.test:8443 c.test:8443")


def test_ranges_and_their_exceptions(box):
    text = spec(
        "toCIDRSet: [{cidr: 203.0.113.0/25, except: [203.0.113.0/28]}]",
        "toCIDR: [203.0.113.1/32, '2001:db8::/64', 10.0.0.0/8, 169.254.0.0/16]",
    )
    allowed = "203.0.113.16 203.0.113.1 [2001:db8::5]"
    unlisted = "203.0.113.2 203.0.113.128 203.0.113.16:80 [2001:db8:1::5]"
    check(
        box, text, *OPEN, allowed=allowed, unlisted=unlisted, private="10.0.0.1", metadata="169.254.169.254"
    )


def test_a_denial_beats_every_allowance(box):
    deny = [
        "toCIDRSet: [{cidr: 203.0.113.0/28, except: [203.0.113.8/29]}]",
        "toCIDR: [203.0.113.32/28], " + ports("8000, endPort: 8500"),
        "toCIDR: [203.0.113.48/28], " + ports("443, protocol: UDP"),
        "toCIDR: [203.0.113.64/28], " + ports("1, endPort: 65535"),
        ports(9000),
        "",
    ]
    text = spec("toCIDR: [203.0.113.0/24], " + ports(443, 8443, 9000), deny=deny)
    allowed = "203.0.113.8 203.0.113.32 203.0.113.48 203.0.113.99:8443"
    denied = (
        "203.0.113.1 203.0.113.1:8443 203.0.113.32:8443 203.0.113.64 203.0.113.99:9000 [64:ff9b::cb00:7101]"
    )
    check(box, text, *OPEN, "--allow-cidr", "203.0.113.1", allowed=allowed, denied=denied)


def test_server_names(box):
    text = spec("toFQDNs: [matchPattern: '*.a.test'], " + ports(443, more="serverNames: [One.a.test]"))
    check(box, text, allowed="one.a.test", server_name="two.a.test")
    check(
        box, spec(ports(443, more="serverNames: [one.a.test]")), allowed="one.a.test", unlisted="two.a.test"
    )
    done = box.cli("policy", "check", "--policy", "cnp.yaml", *OPEN, "--connect", "203.0.113.1:443")
    assert "with one of the policy's serverNames" in done.stdout


def test_a_rule_with_only_ports_is_for_every_destination(box):
    check(
        box, spec(ports(8443)), *OPEN, allowed="a.test:8443 203.0.113.1:8443", unlisted="a.test 203.0.113.1"
    )


def fetch(internet, *words):
    """Whether curl gets through under cnp.yaml, and what the run was refused."""
    report = internet.run(["curl", "-sS", *words], "--policy", "cnp.yaml", *OPEN)
    return report.status == 0, " ".join(event["hint"] for event in report.events("network"))


def test_a_run_obeys_names_and_denials(box, internet):
    good, bad = internet.site("pkg.test", "203.0.113.10"), internet.site("other.test", "203.0.113.11")
    rules = "toFQDNs: [matchPattern: '*.test']", lookups("matchPattern: '*'")
    box.write(
        "cnp.yaml", spec(*rules, deny=["toCIDRSet: [{cidr: 203.0.113.8/30, except: [203.0.113.10/32]}]"])
    )
    assert fetch(internet, "https://pkg.test/") == (True, "") and len(good.requests) == 1
    passed, hint = fetch(internet, "https://other.test/")
    assert not passed and "egressDeny" in hint and bad.requests == []
    box.write("cnp.yaml", spec(*rules))
    assert fetch(internet, "https://other.test/") == (True, "")


def test_a_run_obeys_server_names_on_a_range(box, internet):
    server = internet.https("203.0.113.10", 8443)
    box.write("cnp.yaml", spec("toCIDR: [203.0.113.10/32], " + ports(8443, more="serverNames: [pkg.test]")))
    for name in "pkg.test", "other.test", "203.0.113.10":
        passed, hint = fetch(internet, "--connect-to", "::203.0.113.10:", f"https://{name}:8443/")
        assert (passed, "serverNames" in hint) == (name == "pkg.test", name != "pkg.test")
    assert len(server.requests) == 1


def test_rules_that_allow_nothing(box):
    for rule in "", lookups("matchPattern: '*'"), f"{KUBE_DNS}, " + ports("53, protocol: UDP"), ports(53):
        text = spec(rule, more="ingress: [{}]")
        check(box, text, *OPEN, unlisted="a.test a.test:53 203.0.113.1 203.0.113.1:53")


def test_a_name_must_also_pass_the_dns_rules(box):
    names = "toFQDNs: [matchName: a.test, matchName: b.test, matchPattern: '**.c.test']"
    check(
        box, spec(names, lookups("matchPattern: '*'")), allowed="a.test b.test x.y.c.test", unlisted="d.test"
    )
    text = spec(names, lookups("matchName: a.test", "matchPattern: '*.c.test'", "matchName: d.test"))
    check(box, text, allowed="a.test x.c.test", unlisted="b.test x.y.c.test d.test")


def test_specs_documents_lists_and_json(box):
    def rule(name):
        return {
            "endpointSelector": {"matchLabels": {"app": "a"}},
            "egress": [{"toFQDNs": [{"matchName": name}]}],
        }

    head = yaml.safe_load(HEAD)
    first = head | {"spec": rule("a.test"), "specs": [rule("b.test"), rule("c.test")], "status": {}}
    second = head | {"kind": "CiliumClusterwideNetworkPolicy", "spec": rule("d.test")}
    listed = {"apiVersion": "v1", "kind": "List", "items": [first, second]}
    for text in yaml.safe_dump_all([first, None, second]), json.dumps(listed, indent="\t"):
        check(box, text, allowed="a.test b.test c.test d.test", unlisted="e.test")


CLUSTER_ONLY = "toEndpoints toServices toEntities toNodes toRequires toGroups icmps authentication"
NAME = "toFQDNs: [matchName: a.test], "


@pytest.mark.parametrize(
    "text, words",
    [
        *[
            (spec(f"{field}: [x], " + ports(443)), f":6: {field} cannot be enforced")
            for field in CLUSTER_ONLY.split()
        ],
        *[
            (spec(NAME + ports(443, more=f"{field}: {{a: b}}")), f":6: {field} cannot be enforced")
            for field in ["terminatingTLS", "originatingTLS", "listener"]
        ],
        *[
            (spec(NAME + ports(443, more=f"rules: {{{field}: [x]}}")), f":6: {field} cannot be enforced")
            for field in ["http", "kafka", "l7", "l7proto"]
        ],
        (spec(deny=["toEntities: [world]"]), "toEntities cannot be enforced"),
        (spec(deny=[f"{KUBE_DNS}, " + ports(53)]), "toEndpoints cannot be enforced"),
        (spec(deny=[NAME]), "toFQDNs cannot be enforced"),
        (spec(deny=[ports(443, more="serverNames: [a.test]")]), "unknown key 'serverNames'"),
        (spec("toCIDRSet: [cidrGroupRef: g]"), "cidrGroupRef cannot be enforced"),
        (spec(more="nodeSelector: {}"), "nodeSelector cannot be enforced"),
        (spec(more="ingress: [fromEntities: [world]]"), "ingress cannot be enforced"),
        (spec(more="ingressDeny: [fromEntities: [world]]"), "ingressDeny cannot be enforced"),
        (spec(more="enableDefaultDeny: {egress: false}"), "enableDefaultDeny cannot be turned off"),
        (spec(NAME + ports("443, protocol: UDP")), "protocol UDP cannot be enforced"),
        (spec(NAME + ports("443, protocol: QUIC")), "protocol 'QUIC'"),
        (spec(NAME + ports("https")), "named port 'https'"),
        (spec(NAME + ports("1000, endPort: 2000")), "endPort cannot be enforced"),
        (spec(NAME + ports("1000, endPort: 999")), "endPort needs"),
        (spec(NAME + ports(70000)), "not a port"),
        (spec(NAME + "toPort: []"), "unknown key 'toPort' in a rule of egress; the nearest is 'toPorts'"),
        (spec("toFQDN: [matchName: a.test], " + ports(443)), "the nearest is 'toFQDNs'"),
        (spec("toFQDNs: [], " + ports(443)), "an empty toFQDNs"),
        (spec("toCIDR: null, " + ports(443)), "an empty toCIDR"),
        (spec("toPorts: [{}]"), "needs ports"),
        (spec(NAME + "toCIDR: [203.0.113.0/24]"), "toFQDNs and toCIDR share a rule"),
        (spec("toFQDNs: [matchName: '*.test']"), "use matchPattern"),
        (spec("toFQDNs: [{matchName: a.test, matchPattern: '*'}]"), "either matchName or matchPattern"),
        (spec("toFQDNs: [a.test]"), "must hold keys with values"),
        (spec("toCIDRSet: [{cidr: 10.0.0.0/16, except: [10.0.0.0/8]}]"), "does not lie within 10.0.0.0/16"),
        (spec("toFQDNs: [matchPattern: 'a*.test']", lookups("matchPattern: '*b.test'")), "rules.dns cannot"),
        (
            HEAD
            + "specs: [endpointSelector: {matchLabels: {a: b}}, endpointSelector: {matchLabels: {a: c}}]",
            "differs",
        ),
        (HEAD, "needs spec or specs"),
        (spec().replace("CiliumNetworkPolicy", "NetworkPolicy"), "kind 'NetworkPolicy'"),
        (spec().replace("/v2", "/v3"), "apiVersion 'cilium.io/v3'"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_what_cannot_be_enforced_is_refused_by_name(box, text, words):
    box.write("cnp.yaml", text)
    said = complaint(box.stream("echo ran", "--policy", "cnp.yaml"))
    assert words in said and re.match(r"specjail: \S*cnp\.yaml:\d+: ", said)


def export(box, *flags):
    done = box.cli("policy", "export", "--cilium", *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_manuals_example_survives_a_round_trip(box):
    box.write(
        "first.yaml", re.search(r"```yaml\n(.*?)```", (REPOSITORY / "docs/network.md").read_text(), re.S)[1]
    )
    flags = ["--policy", "first.yaml", "--net", "npm,googleapis", "--allow-cidr", "2001:db8::/64:8443", *OPEN]
    text = export(box, *flags)
    box.write("second.yaml", text)
    assert export(box, "--policy", "second.yaml", *OPEN) == text
    hosts = """api.example.com a.cdn.example.com a.b.cdn.example.com packages.npmjs.org a.b.googleapis.com
        203.0.113.1 203.0.113.100 203.0.113.200 [2001:db8::1] 10.0.0.1 11.0.0.1 169.254.169.254"""
    places = [f"{host}:{port}" for host in hosts.split() for port in (443, 8443)]
    before, after = (
        [place for place in places if ruling(box, place, *words) == "allowed"]
        for words in (flags, ["--policy", "second.yaml", *OPEN])
    )
    assert before == after and len(before) == 6


def test_an_export_spells_out_what_specjail_implies(box):
    document = yaml.safe_load(
        export(box, "--allow-host", "a.test", "--allow-private", "10.1.0.0/16", "--name", "ci")
    )
    assert (document["kind"], document["metadata"]) == ("CiliumNetworkPolicy", {"name": "ci"})
    dns, host = document["spec"]["egress"]
    assert dns["toPorts"][0]["rules"]["dns"][0] == {"matchName": "a.test"}
    assert host == {
        "toFQDNs": [{"matchName": "a.test"}],
        "toPorts": [{"ports": [{"port": "443", "protocol": "TCP"}], "serverNames": ["a.test"]}],
    }
    denied = {
        rule["toCIDRSet"][0]["cidr"]: rule["toCIDRSet"][0].get("except")
        for rule in document["spec"]["egressDeny"]
    }
    assert denied["10.0.0.0/8"] == ["10.1.0.0/16"] and denied["::/0"] == ["2000::/3"]
    assert denied["169.254.0.0/16"] is None and "0.0.0.0/0" not in denied
    assert "169.254.0.0/16" in export(box, "--allow-private", "169.254.0.0/16")


SEARCH_DOMAINS = """build.svc.cluster.local svc.cluster.local cluster.local ec2.internal
    eu-west-1.compute.internal
    us-east1-b.c.project.internal c.project.internal google.internal x1y2.bx.internal.cloudapp.net"""


def test_an_export_lets_a_pod_try_its_search_domains_and_no_other(box):
    """musl gives up at the first lookup that Cilium refuses."""
    longest = ".".join(["x" * 60] * 4)
    text = export(box, "--allow-host=a.test", "--allow-host=*.cdn.test:8443", f"--allow-host={longest}")
    entries = yaml.safe_load(text)["spec"]["egress"][0]["toPorts"][0]["rules"]["dns"]
    patterns = [each.get("matchPattern") or each["matchName"] for each in entries]
    assert all(("matchPattern" in each) == ("*" in str(each)) for each in entries)

    def resolves(name):
        return any(re.fullmatch(each.replace(".", "[.]").replace("*", r"[-\w]*"), name) for each in patterns)

    for name in "a.test", "eu.cdn.test":
        assert resolves(name) and all(resolves(f"{name}.{domain}") for domain in SEARCH_DOMAINS.split())
        assert not any(resolves(f"{name}{'.data' * count}.example.com") for count in range(5))
    assert not resolves("b.test") and not resolves("db.prod.svc.cluster.local") and resolves(longest)
    box.write("read.yaml", text)
    assert ruling(box, "a.test.cluster.local:443", "--policy=read.yaml") == "unlisted"
    assert export(box, "--policy=read.yaml") == text


def test_no_network_exports_a_rule_that_allows_nothing(box):
    assert yaml.safe_load(export(box))["spec"]["egress"] == [{}]
    assert "left out" in box.cli("policy", "export", "--cilium", "--host-port", "80").stderr
    assert "--cilium" in complaint(box.cli("policy", "export"))
    assert "--name" in complaint(box.cli("policy", "export", "--cilium", "--name", 'a"\nkind: b'))
