"""How an allowed connection finds its server: resolving, fall-back, a proxy, and forwarded ports."""

import socket

import pytest

from clients import PKG, Session, details, program, tries
from harness import wait_for
from internet import DNS_ADDRESS, OPEN, V4, V6
from sealed import stand_in
from servers import A, read_all

OTHER = "203.0.113.11"


def lookups(internet):
    return internet.dns.queries.count(("pkg.test", A))


def test_a_lookup_does_not_time_out_without_a_route_to_the_resolver(internet):
    internet.site("pkg.test")
    assert tries(internet, ["get()"], *PKG).results == [V4]
    internet.configure(f"ip route flush table local {DNS_ADDRESS}")
    (failure,) = details(tries(internet, ["get()"], *PKG))
    assert "the host cannot resolve it: Could not contact DNS servers" in failure


def test_an_answer_is_kept_for_its_ttl(internet):
    internet.https(), internet.https(OTHER)
    internet.dns.set("pkg.test", V4, ttl=300)
    internet.dns.set("brief.test", V4, ttl=1)
    session = Session(internet, *PKG, "--allow-host", "brief.test")
    assert session("[get(), get('brief.test')]") == [V4, V4]
    internet.dns.set("pkg.test", OTHER)
    internet.dns.set("brief.test", OTHER)
    wait_for(lambda: session("get('brief.test')") == OTHER, "the short TTL to pass")
    assert (session("get()"), lookups(internet)) == (V4, 1)


def test_a_name_that_rebinds_is_judged_again(internet):
    internet.https()
    inner = internet.https("127.0.0.1")
    internet.dns.set("pkg.test", V4, ttl=0)
    session = Session(internet, *PKG)
    assert session("get()") == V4
    internet.dns.set("pkg.test", "127.0.0.1", ttl=0)
    assert session("get()") == "cut off"
    internet.dns.set("pkg.test", "127.0.0.1", V4, ttl=0)
    assert session("get()") == V4
    assert details(session.finish()) == ["pkg.test:443 resolves to 127.0.0.1"]
    # One lookup a connection: what was judged is what was dialled.
    assert (inner.connections, lookups(internet)) == (0, 3)


def test_the_first_address_of_an_answer_stays_first(internet):
    internet.https(), internet.https(OTHER)
    internet.dns.set("pkg.test", V4, OTHER)
    assert tries(internet, ["get()"] * 3, *PKG).results == [V4] * 3


def test_the_hosts_file_counts_and_search_domains_do_not(internet):
    internet.https()
    internet.hosts.write_text(f"127.0.0.1 localhost kept.test\n{V4} pkg.test hidden.test\n")
    internet.resolv_conf.write_text(internet.resolv_conf.read_text() + "search corp.test\n")
    internet.dns.set("short.corp.test", V4)
    attempts = ["get()", "get('hidden.test')", "lookup('kept.test')", "get('short')"]
    report = tries(internet, attempts, *PKG, "--allow-host", "short")
    assert report.results == [V4, "no such name", "127.0.0.1", "cut off"]
    assert internet.dns.names == {"short"}


@pytest.mark.parametrize("working", [V4, V6])
@pytest.mark.parametrize("trouble", ["refuses", "is silent"])
def test_the_other_family_is_tried_when_one(internet, working, trouble):
    internet.https(working)
    internet.dns.set("pkg.test", V4, V6)
    broken = V6 if working == V4 else V4
    with internet.socket(broken, 443) as server:
        if trouble == "is silent":
            # A full queue drops further SYNs.
            server.listen(0)
            internet.connect(broken, 443).close()
        report = tries(internet, ["get()", "get()"], *PKG)
    assert (report.results, report["events"]) == ([working] * 2, [])
    assert [row["address"] for row in report["connections"]] == [working]


def test_a_host_with_ipv6_switched_off(internet):
    internet.dns.set("pkg.test", V6, V4)
    internet.https()
    internet.configure("[ ! -d /proc/sys/net/ipv6 ] || echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6")
    assert tries(internet, ["get()"], *PKG).results == [V4]


# With ipv6.disable=1, and without CONFIG_IPV6, this is what every new IPv6 socket gets.
WITHOUT_IPV6 = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_INET6, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAFNOSUPPORT),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) ||
           execv(words[1], words + 1);
}
"""


def test_a_kernel_that_has_no_ipv6_sockets(box, internet):
    internet.dns.set("pkg.test", V6, V4)
    internet.https(), internet.https("127.0.0.1", 8000)
    internet.under.append(box.compile("without-ipv6", WITHOUT_IPV6))
    attempts = ["socket.socket(socket.AF_INET6)", "get()", "get('localhost', 8000)", f"get('{V4}', 22)"]
    report = tries(internet, attempts, *PKG, "--host-port", "8000", "--publish", "8001")
    assert (report.results, details(report)) == (["cut off", V4, "127.0.0.1", "refused"], [f"{V4}:22"])


@pytest.mark.parametrize("kind", ["dangling link", "link", "missing"])
def test_resolv_conf_may_be_a(box, internet, kind):
    internet.https()
    etc, run = stand_in(box, "/etc"), stand_in(box, "/run")
    box.bare(f"cp -L /etc/passwd /etc/group /etc/ld.so.cache {box.top}/nsswitch.conf {etc}")
    box.write(etc / "hosts", f"{V4} pkg.test\n")
    if kind != "missing":
        (etc / "resolv.conf").symlink_to("../run/systemd/resolve/stub-resolv.conf")
    if kind == "link":
        box.write(run / "systemd/resolve/stub-resolv.conf", internet.resolv_conf.read_text())
    internet.configure(f"mount -n --bind {etc} /etc; mount -n --bind {run} /run")
    report = tries(internet, ["get()", "get('other.test')"], *PKG)
    assert (report.results, details(report)) == ([V4, "no such name"], ["other.test:443"])


@pytest.mark.parametrize(("address", "target"), [(V4, f"{V4}:443"), (V6, f"[{V6}]:443")])
def test_a_proxy_is_given_the_judged_address_and_the_password(box, internet, address, target):
    internet.site("pkg.test", address)
    proxy = internet.proxy("me:dummy@pass")
    env = {"HTTPS_PROXY": proxy.url.replace("//", "//me:dummy%40pass@")}
    report = tries(internet, ["get()", "[x for x in os.environ if 'proxy' in x.lower()]"], *PKG, env=env)
    assert (report.results, proxy.targets) == ([address, []], [target])
    assert "through the host's proxy, by address" in report["layers"]["network"]["detail"]

    private = tries(internet, ["get()"], "--allow-host", "pkg.test", env=env)
    assert (private.results, proxy.targets) == (["cut off"], [target])
    assert "dummy" not in f"{report}{private}{box.cli('log', '--json').stdout}"


def test_a_failing_proxy_is_not_bypassed(internet):
    server, proxy = internet.site("pkg.test"), internet.proxy("me:right")
    for url, words in (
        (proxy.url.replace("//", "//me:dummy@"), "it answered CONNECT with status 407"),
        (f"http://{proxy.address}:1", "Connection refused"),
        ("http://nowhere.test:3128", "cannot use the proxy nowhere.test"),
    ):
        report = tries(internet, ["get()"], *PKG, env={"https_proxy": url})
        assert (report.results, server.connections) == (["cut off"], 0)
        assert words in details(report)[0] and "dummy" not in str(report)
    unusable = {"HTTPS_PROXY": f"socks5://me:dummy@{proxy.address}"}
    report = internet.run("true", *PKG, env=unusable)
    assert report.status == 125 and "only an http:// proxy" in report["error"] and "dummy" not in str(report)
    assert internet.run("true", env=unusable).status == 0


@pytest.mark.parametrize(
    ("exceptions", "proxied"), [("x.test, .test", 0), ("203.0.113.0/28", 0), ("*", 0), ("kg.test", 1)]
)
def test_no_proxy(internet, exceptions, proxied):
    internet.site("pkg.test")
    proxy = internet.proxy()
    report = tries(internet, ["get()"], *PKG, env={"HTTPS_PROXY": proxy.url, "NO_PROXY": exceptions})
    assert (report.results, len(proxy.targets)) == ([V4], proxied)


def test_a_proxy_gets_names_only_when_asked_and_only_allowed_ones(internet):
    internet.https()
    proxy = internet.proxy()
    proxy.names = {"pkg.test": V4, "other.test": V4}
    attempts, env = ["get()", "get('other.test')", "get(sni='other.test')"], {"HTTPS_PROXY": proxy.url}
    report = tries(internet, attempts, "--allow-host", "pkg.test", "--proxy-names", env=env)
    assert (report.results, internet.dns.queries) == ([V4, "no such name", "cut off"], [])
    assert "addresses are not judged" in report["layers"]["network"]["detail"]
    assert report["connections"][0]["address"] is None
    assert tries(internet, ["get()"], *PKG, env=env).results == ["cut off"]
    assert proxy.targets == ["pkg.test:443"]


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", pytest.param("127.0.0.1", marks=pytest.mark.root)])
@pytest.mark.contract
def test_host_port_opens_one_port_of_the_hosts_loopback(internet, address):
    servers = [internet.tcp(lambda peer: peer.sendall(b"first"), address, port) for port in (8000, 8001)]
    outer = internet.https(V4, 8000)
    attempts = [f"read_all(connect('localhost', {port})).decode()" for port in (8000, 8001)]
    assert tries(internet, attempts).results == ["refused", "refused"]
    report = tries(internet, [*attempts, f"get('{V4}', 8000)"], "--host-port", "8000", *OPEN)
    assert report.results == ["first", "refused", "refused"]
    assert [server.connections for server in (*servers, outer)] == [1, 0, 0]
    assert [row["bytes_received"] for row in report["connections"]] == [5]
    assert "loopback ports forwarded" in report["layers"]["network"]["detail"]


@pytest.mark.parametrize("inside", ["127.0.0.1", "::1", pytest.param("0.0.0.0", marks=pytest.mark.root)])
@pytest.mark.contract
def test_publish_opens_one_port_to_the_hosts_loopback_alone(internet, inside):
    internet.add_address(V4)
    session = Session(internet, "--publish", "8000")
    assert session("'started'") == "started"
    with pytest.raises(ConnectionResetError), internet.connect("127.0.0.1", 8000) as early:
        early.recv(1)
    family = int(socket.AF_INET6 if ":" in inside else socket.AF_INET)
    servers = f"[socket.create_server(('{inside}', port), family={family}) for port in (8000, 8001)]"
    session(f"globals().update(servers={servers})")
    for address, port in ("127.0.0.1", 8001), (V4, 8000):
        with pytest.raises(ConnectionRefusedError):
            internet.connect(address, port)
    with internet.connect("127.0.0.1", 8000) as client:
        client.sendall(b"ping")
        client.shutdown(socket.SHUT_WR)
        session("(lambda peer: peer.sendall(read_all(peer) * 2))(servers[0].accept()[0])")
        assert read_all(client) == b"pingping"
    row = {"destination": "published port 8000", "address": None, "count": 1}
    assert session.finish()["connections"] == [row | {"bytes_sent": 8, "bytes_received": 4}]
    with pytest.raises(ConnectionRefusedError):
        internet.connect("127.0.0.1", 8000)


def test_a_published_port_that_is_taken_stops_the_run(internet):
    internet.https("127.0.0.1", 8000)
    report = internet.run(program("print('ran')"), "--publish", "8000")
    assert (report.status, report["stdout"]) == (125, "")
    assert "--publish 8000" in report["error"] and "in use" in report["error"]
