"""The runs of a group share loopback, though each micro-VM has a kernel of its own."""

import shlex

import pytest

import backends
from clients import Session
from harness import PYTHON, wait_for
from test_conversation import ADVICE, Conversation, greeting
from test_group import G, end_daemons  # noqa: F401

pytestmark = pytest.mark.full

SERVE = """
import threading
servers = {}
def serve(host, port, **options):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    servers[host, port] = socket.create_server((host, port), family=family, **options)
    return "listening"
def echo(*where):
    peer = servers[where].accept()[0]
    peer.sendall(read_all(peer))
def reach(host, port):
    return connect(host, port).close() or "reached"
"""


@pytest.fixture
def sandbox():
    return "microvm"


def member(internet, *flags):
    session = Session(internet, *flags)
    assert session(f"exec({SERVE!r}, globals())") is None
    return session


def test_two_guests_share_their_ports(internet):
    """Only one step waits: what one has said of a port is true for the other at once."""
    first = member(internet, *G)
    assert first("serve('127.0.0.1', 8123)") == "listening"
    second = member(internet, *G)
    first("threading.Thread(target=echo, args=('127.0.0.1', 8123)).start()")
    assert second("exchange(b'x' * 500_000, '127.0.0.1', 8123) == b'x' * 500_000") is True
    assert second("serve('127.0.0.1', 8123)") == "cut off"
    stranger = member(internet, "--group", "other", "--sandbox", "process")
    assert stranger("reach('127.0.0.1', 8123)") == "refused"

    # The port is free again, and goes the other way.
    first("servers.pop(('127.0.0.1', 8123)).close()")
    assert second("reach('127.0.0.1', 8123)") == "refused"
    assert second("serve('127.0.0.1', 8123)") == "listening"
    assert first("reach('127.0.0.1', 8123)") == "reached"

    for port, (servers, reached) in enumerate(
        [
            (["'127.0.0.2', {}"], ["127.0.0.2"]),
            (["'::1', {}"], ["::1"]),
            (["'::', {}"], ["::1"]),
            (["'0.0.0.0', {}"], ["127.0.0.1", "127.0.0.2"]),
            (["'::', {}, dualstack_ipv6=True"], ["127.0.0.1", "127.0.0.2", "::1"]),
            (["'0.0.0.0', {}", "'::', {}"], ["127.0.0.1", "127.0.0.2", "::1"]),
        ],
        8200,
    ):
        assert {second(f"serve({server.format(port)})") for server in servers} == {"listening"}
        for asking in first, second:
            hosts = "127.0.0.1", "127.0.0.2", "::1"
            assert [host for host in hosts if asking(f"reach('{host}', {port})") == "reached"] == reached

    first("threading.Timer(0.5, serve, ('127.0.0.1', 8124)).start()")
    wait_for(lambda: second("reach('127.0.0.1', 8124)") == "reached", "a server that says nothing")
    second.finish()
    assert first("reach('127.0.0.1', 8123)") == "refused"


@pytest.mark.parametrize("other", ["process", "gvisor"])
def test_a_conversation_keeps_its_servers_across_back_ends(box, internet, other):
    guest = Conversation(internet)
    box.sandbox = other
    backends.prepare(box)
    host = Conversation(internet)
    fetch = "import socket, sys; print(socket.create_connection(('127.0.0.1', int(sys.argv[1]))).recv(5))"
    fetch = shlex.join([PYTHON, "-ISc", fetch])
    guest.serve(8123)
    done = host.call(f"{fetch} 8123")
    assert done.stdout == "b'hello'\n" and f"{ADVICE} 8123" in done.stderr
    host.allow("--publish", "8123")
    assert greeting(internet, 8123) == b"hello"
    host.serve(8124)
    assert guest.call(f"{fetch} 8124").stdout == "b'hello'\n"


def test_a_running_guest_gains_no_port_that_is_granted_later(internet):
    """The gateway's new listener is on the group's loopback like any other."""
    server = internet.tcp(lambda client: client.sendall(b"host\n"), "127.0.0.1", 8200)
    line = "read -r said < /dev/tcp/127.0.0.1/8200 && [ $said = host ]"
    agent = Conversation(internet)
    before = agent.start(f"echo ready; read -r _; {line}; echo $?", run_in_background=True)
    agent.allow("--host-port", "8200")
    agent.call("true")
    assert before.communicate("\n")[0] == "1\n" and server.connections == 0
    assert agent.call(line).returncode == 0
