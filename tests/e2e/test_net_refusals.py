"""What the gateway refuses: nothing arrives, the command learns at once, and the event's hint cures it."""

import json
import re
import socket

import pytest

from clients import PKG, details, hello, program, tries, tries_bare
from internet import DNS_ADDRESS, OPEN, V4, V6
from servers import read_all

# Globally routable by its class. Only a server in the sealed namespace ever has it.
PUBLIC = "192.0.3.7"


def cure(report):
    """The flags that the one event's hint names first."""
    (event,) = report["events"]
    return re.search(r"allow it with (.*?)(, or| \(|$)", event["hint"])[1].split()


@pytest.mark.parametrize(
    ("attempt", "detail"),
    [
        ("get(sni='other.test')", "pkg.test:443 with SNI other.test"),
        ("get(sni='also.test')", "pkg.test:443 with SNI also.test"),
        ("get(sni=None)", "pkg.test:443 without SNI"),
        ("len(exchange(b'GET / HTTP/1.0\\r\\n\\r\\n'))", "pkg.test:443 without TLS"),
        ("len(exchange(hello()[:-1]))", "pkg.test:443 without TLS"),
        ("len(exchange(hello('pkg.test', 'other.test')))", "pkg.test:443 without TLS"),
        ("len(exchange(hello('pkg.test\\0.other.test')))", "pkg.test:443 without TLS"),
        ("len(exchange(hello(padding=33000)))", "pkg.test:443 without TLS"),
        (f"get('{V4}', sni='pkg.test')", f"{V4}:443"),
    ],
)
@pytest.mark.contract(always=True)
def test_only_a_hello_with_the_resolved_name_passes(internet, attempt, detail):
    server = internet.site("pkg.test")
    report = tries(internet, [attempt], *PKG, "--allow-host", "also.test")
    assert (report.results, details(report), report["connections"]) == (["cut off"], [detail], [])
    assert (server.connections, internet.dns.queries) == (0, [])
    tries_bare(internet, [attempt])
    assert server.connections == 1
    assert tries(internet, ["get()"], *PKG).results == [V4]


def test_a_port_is_allowed_for_its_own_name_only(internet):
    server = internet.site("pkg.test", port=8443)
    for others, result in ((), "refused"), (("--allow-host", "other.test:8443"), "cut off"):
        report = tries(internet, ["get(port=8443)"], *PKG, *others)
        assert (report.results, details(report), server.connections) == ([result], ["pkg.test:8443"], 0)
    assert tries(internet, ["get(port=8443)"], *PKG, *cure(report)).results == [V4]


@pytest.mark.contract
def test_refused_names_never_reach_the_upstream_dns(internet):
    names = ["secret.other.test", "test", "pkg.test.other.test", "a.b.pkg.test", "xpkg.test", "pkg.test"]
    for name in [*names, "a.pkg.test"]:
        internet.dns.set(name, V4)
    internet.https()
    attempts = [*(f"get('{name}')" for name in names), "lookup('b.pkg.test')", "get('A.Pkg.Test.')"]
    report = tries(internet, attempts, "--allow-host", "*.PKG.test.", *OPEN)
    assert report.results == [*["no such name"] * len(names), "198.18.1.0", V4]
    assert details(report) == [f"{name}:443" for name in names]
    assert internet.dns.names == {"a.pkg.test"}


def test_a_lookup_of_no_host_name_is_an_event_too(internet):
    query = r"b'\0\1\1\0\0\1' + bytes(6) + b'\3a\x1bb\4test\0\0\1\0\1'"
    code = f"s = socket.socket(type=2); s.sendto({query}, ('127.0.0.1', 53)); print(s.recv(99)[3] & 15)"
    report = internet.run(program(code), "--allow-host", "*")
    assert (report["stdout"], details(report)) == ("3\n", ["a lookup of something that is no host name"])


@pytest.mark.parametrize("flags", [(), PKG], ids=["no network", "a host"])
@pytest.mark.contract
def test_datagrams_do_not_pass(internet, flags):
    with internet.socket(V4, 443, socket.SOCK_DGRAM) as server:
        attempts = [f"datagram('{V4}', 443)", f"datagram('{DNS_ADDRESS}', 53)"]
        report = tries(internet, attempts, *flags)
        assert report.results == ["refused", "refused"]
        assert details(report) == [f"{V4}:443 over UDP", f"{DNS_ADDRESS}:53 over UDP"]
        internet.call(*program(f"socket.socket(type=2).sendto(b'control', ('{V4}', 443))"))
        assert server.recv(100) == b"control"


@pytest.mark.parametrize("address", [V4, V6, PUBLIC])
@pytest.mark.parametrize("port", [443, 8443])
@pytest.mark.contract
def test_with_no_network_an_address_is_refused_and_the_hint_cures(internet, address, port):
    server, attempt = internet.https(address, port), [f"get('{address}', {port})"]
    report = tries(internet, attempt)
    assert (report.results, server.connections) == (["refused"], 0)
    assert details(report) == [f"[{address}]:{port}" if address == V6 else f"{address}:{port}"]
    assert tries(internet, attempt, *cure(report)).results == [address]


def test_ipv6_datagrams_and_translated_addresses_are_events(internet):
    translated = f"64:ff9b::{V4}"
    internet.https(translated, 8443)
    internet.add_address(V6)
    report = tries(internet, [f"datagram('{V6}', 9)", f"get('{translated}', 8443)"])
    assert report.results == ["refused", "refused"]
    assert sorted(details(report)) == [f"[{V6}]:9 over UDP", "[64:ff9b::cb00:710a]:8443"]


def test_a_range_that_is_not_public_needs_both_flags_and_still_tls(internet):
    server, attempt, cidr = internet.https(), [f"get('{V4}')"], ("--allow-cidr", "203.0.113.0/28")
    assert tries(internet, attempt, *cidr).results == ["cut off"]
    assert tries(internet, attempt, *OPEN).results == ["refused"]
    assert tries(internet, attempt, "--allow-cidr", "203.0.113.16/28", *OPEN).results == ["cut off"]
    plain = tries(internet, [f"len(exchange(b'hi', '{V4}'))"], *cidr, *OPEN)
    assert (details(plain), server.connections) == ([f"{V4}:443 without TLS"], 0)
    assert tries(internet, [*attempt, f"get('{V4}', sni='any.test')"], *cidr, *OPEN).results == [V4, V4]


@pytest.mark.parametrize("address", [V4, V6, "10.1.2.3", "127.0.0.1", "::1", "fd12::1", PUBLIC])
@pytest.mark.contract
def test_an_allowed_name_cannot_lead_to_a_private_or_own_address(internet, address):
    server = internet.site("pkg.test", address)
    report = tries(internet, ["get()"], "--allow-host", "pkg.test")
    assert (report.results, server.connections) == (["cut off"], 0)
    assert details(report) == [f"pkg.test:443 resolves to {address}"]
    assert ("the host's own" in report["events"][0]["hint"]) == (address == PUBLIC)
    assert tries(internet, ["get()"], "--allow-host", "pkg.test", *cure(report)).results == [address]


def test_a_mapped_address_is_judged_as_ipv4(internet):
    server = internet.https("127.0.0.1")
    internet.dns.set("pkg.test", "::ffff:127.0.0.1")
    report = tries(internet, ["get()"], "--allow-host", "pkg.test", "--allow-private", "::/0")
    assert (details(report), server.connections) == (["pkg.test:443 resolves to 127.0.0.1"], 0)
    assert tries(internet, ["get()"], "--allow-host", "pkg.test", *cure(report)).results == ["127.0.0.1"]


def test_a_public_address_of_another_machine_needs_only_the_name(internet):
    internet.add_address(PUBLIC, far=True)
    internet.site("pkg.test", PUBLIC)
    refused = tries(internet, ["get()"])
    assert (refused.results, cure(refused)) == (["no such name"], ["--allow-host", "pkg.test"])
    assert tries(internet, ["get()"], *cure(refused)).results == [PUBLIC]
    direct = [f"get('{PUBLIC}')"]
    assert cure(tries(internet, direct)) == ["--allow-cidr", f"{PUBLIC}/32"]
    assert tries(internet, direct, "--allow-cidr", f"{PUBLIC}/32").results == [PUBLIC]


def test_the_sandboxs_own_addresses_are_its_own_business(internet):
    attempts = ["get('localhost', 81)", "get('127.0.0.1')", "get('198.18.0.1', 81)", "get('198.18.0.1')"]
    attempts += ["datagram('127.0.0.1', 9)", "lookup(socket.gethostname())[:4]", "lookup('app.localhost')"]
    server = internet.https("127.0.0.1")
    report = tries(internet, attempts, *PKG, "--on-refusal", "abort")
    assert report.results == ["refused", "cut off", "refused", "cut off", "refused", "127.", "127.0.0.1"]
    assert (report["events"], server.connections) == ([], 0)


def test_repeats_are_counted_and_shown(box, internet):
    internet.add_address(V4)
    code = f"for _ in range(3): attempt('get()'), attempt(\"get('{V4}', 22)\")"
    report = internet.run(program(code))
    assert {e["detail"]: e["count"] for e in report["events"]} == {"pkg.test:443": 3, f"{V4}:22": 3}
    said = internet.call(*box.command(program(code))).stderr
    assert "specjail: refused: pkg.test:443 (3 times); allow it with --allow-host pkg.test\n" in said


def test_error_text_alone_makes_no_event(box):
    assert box.run("echo 'curl: (6) Could not resolve host: pkg.test' >&2; exit 6")["events"] == []


@pytest.mark.parametrize("then", ["time.sleep(100)", "os._exit(0)"])
@pytest.mark.parametrize("attempt", ["get('other.test')", f"get('{V4}', 22)", "get(sni=None)"])
@pytest.mark.contract
def test_abort_makes_a_refusal_a_violation(box, internet, attempt, then):
    internet.site("pkg.test")
    code = f"open('made', 'w').close(); print(get()); attempt({attempt!r}); {then}"
    report = internet.run(program(code), *PKG, "--on-refusal", "abort", "--commit=always")
    assert (report.status, report["outcome"], report["disposition"]) == (123, "violation", "rolled_back")
    assert (report["stdout"], [event["fatal"] for event in report["events"]]) == (f"{V4}\n", [True])
    assert not (box.workspace / "made").exists()


def test_abort_sees_a_last_act_that_waits_for_no_answer(internet):
    internet.add_address(V4)
    report = internet.run(["bash", "-c", f"echo > /dev/udp/{V4}/9"], "--on-refusal", "abort")
    assert (report.status, details(report)) == (123, [f"{V4}:9 over UDP"])


def test_a_failure_of_an_allowed_host_is_no_refusal(internet):
    internet.add_address(V4)
    internet.dns.set("pkg.test", V4)
    flags = (*PKG, "--allow-host", "gone.test", "--on-refusal", "abort")
    report = tries(internet, ["get()", "get('gone.test')"], *flags)
    assert report.results == ["cut off", "cut off"]
    down, gone = details(report)
    assert down == f"pkg.test:443 is allowed, but failed: cannot connect to {V4}:443: Connection refused"
    assert gone.startswith("gone.test:443 is allowed, but failed: the host cannot resolve it")


def test_the_audit_log_has_refusals_and_exact_byte_counts(box, internet):
    internet.dns.set("pkg.test", V4)
    internet.tcp(lambda connection: connection.sendall(read_all(connection)[:1] * 70000))
    report = tries(internet, [*["len(exchange(hello() + bytes(1000)))"] * 2, "get('other.test')"], *PKG)
    sent = 2 * (len(hello()) + 1000)
    row = {"destination": "pkg.test:443", "address": V4, "count": 2}
    assert report["connections"] == [row | {"bytes_sent": sent, "bytes_received": 140000}]
    record = json.loads(box.cli("log", "--json").stdout)
    assert (record["connections"], details(record)) == (report["connections"], ["other.test:443"])
    line = f"    connected pkg.test:443 at {V4}, 2 times: {sent} bytes sent, 140000 received\n"
    assert line in box.cli("log").stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--net", "npm,nope"], "'nope' is not a preset"),
        (["--allow-host", "https://pkg.test/"], "is a URL"),
        (["--allow-host", V4], "--allow-cidr"),
        (["--allow-host", "pkg.test:0"], "not a port"),
        (["--allow-cidr", "10.0.0.1/8"], "write 10.0.0.0/8"),
        (["--publish", "8080", "--host-port", "8080"], "both out of the sandbox and into it"),
        (["--publish", "8443", "--allow-host", "pkg.test:8443"], "allowed outwards"),
        ([f"--allow-host=pkg.test:{port}" for port in range(1, 66)], "at most 64 different ports"),
        ([f"--allow-host=n{number}.test" for number in range(4097)], "at most 4096 rules"),
    ],
)
def test_a_bad_rule_is_named_and_nothing_runs(box, internet, flags, words):
    done = internet.call(*box.command("echo ran", *flags))
    assert (done.returncode, done.stdout) == (125, "")
    assert words in done.stderr
