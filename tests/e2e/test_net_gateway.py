"""The gateway as a carrier of bytes, its bounds, its confinement and its end."""

import hashlib
import json
import os
import random
import resource
import select
import signal
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from clients import PKG, Session, details, hello, program, tries
from harness import PATIENCE, SPECJAIL, wait_for
from internet import OPEN, V4
from limits import processes_with
from servers import read_all

MIB = 1 << 20


def serve(internet, handle):
    internet.dns.set("pkg.test", V4)
    return internet.tcp(handle)


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def gateway_of(process):
    return next(iter(set(children(process.pid)) & set(processes_with("helper\0gateway"))), None)


def proc(pid, name):
    return Path(f"/proc/{pid}/{name}").read_bytes()


def status(pid):
    return dict(line.split(":\t", 1) for line in proc(pid, "status").decode().splitlines())


@pytest.mark.parametrize(
    ("shape", "step"), [({}, 1), ({"record": 1}, 7), ({"padding": 1800}, 1400), ({"padding": 32000}, 5000)]
)
def test_a_hello_may_be_split_and_large_and_arrives_unchanged(internet, shape, step):
    server = serve(internet, read_all)
    code = f"""
connection, data = connect(), hello(**{shape}) + b"early data"
connection.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, True)
for at in range(0, len(data), {step}):
    connection.sendall(data[at : at + {step}])
    time.sleep(0.001)
connection.shutdown(socket.SHUT_WR)
read_all(connection)
"""
    internet.output(program(code), *PKG)
    assert wait_for(lambda: server.results, "the server") == [hello(**shape) + b"early data"]


@pytest.mark.contract
def test_the_server_may_answer_after_the_client_has_finished(internet):
    serve(internet, lambda connection: connection.sendall(read_all(connection)[::-1]))
    data = "hello() + os.urandom(8 << 20)"
    assert tries(internet, [f"(lambda x: exchange(x) == x[::-1])({data})"], *PKG).results == [True]


def test_the_client_may_go_on_after_the_server_has_finished(internet):
    server = serve(internet, lambda connection: connection.shutdown(socket.SHUT_WR) or read_all(connection))
    internet.output(program("c = opened(); assert read_all(c) == b''; c.sendall(b'afterwards')"), *PKG)
    assert wait_for(lambda: server.results, "the server") == [hello() + b"afterwards"]


def test_what_follows_an_urgent_byte_arrives(internet):
    server = serve(internet, lambda connection: connection.sendall(b"!") or read_all(connection))
    code = """
c = opened()
c.recv(1)
c.send(b"u", socket.MSG_OOB)
c.sendall(b"after")
c.shutdown(socket.SHUT_WR)
read_all(c)
"""
    internet.output(program(code), *PKG)
    assert wait_for(lambda: server.results, "the server") == [hello() + b"after"]


def test_a_reset_is_not_turned_into_an_end_of_file(internet):
    def reset(connection):
        connection.recv(len(hello()), socket.MSG_WAITALL)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    serve(internet, reset)
    assert tries(internet, ["len(read_all(opened()))"], *PKG).results == ["cut off"]


@pytest.mark.contract
def test_what_is_sent_just_before_the_exit_arrives(internet):
    server = serve(internet, lambda connection: len(read_all(connection)))
    for size in 0, MIB:
        report = internet.run(program(f"c = opened(); c.sendall(bytes({size})); os._exit(0)"), *PKG)
        assert wait_for(lambda: server.results, "the server").pop() == len(hello()) + size
        assert report["connections"][0]["bytes_sent"] == len(hello()) + size


def test_a_server_that_does_not_read_holds_back_its_own_sender_only(internet):
    go = threading.Event()
    server = serve(internet, lambda connection: go.wait(PATIENCE) and len(read_all(connection)))
    internet.site("other.test", "203.0.113.11")
    code = """
import select
stalled, sent = opened(), 0
stalled.setblocking(False)
while sent < 256 << 20 and select.select([], [stalled], [], 0.5)[1]:
    sent += stalled.send(bytes(1 << 16))
print(sent, get("other.test"))
stalled.setblocking(True)
stalled.shutdown(socket.SHUT_WR)
read_all(stalled)
"""
    process = internet.start(program(code), *PKG, "--allow-host", "other.test")
    sent, other = process.stdout.readline().split()
    assert int(sent) < 128 * MIB and other == "203.0.113.11"
    go.set()
    assert wait_for(lambda: server.results, "the server") == [len(hello()) + int(sent)]
    assert process.wait(PATIENCE) == 0


def test_a_client_that_does_not_read_holds_the_server_back_and_loses_nothing(internet):
    block, stalled = random.randbytes(65521), threading.Event()

    def flood(connection):
        connection.recv(len(hello()), socket.MSG_WAITALL)
        digest, sent = hashlib.sha256(), 0
        while sent < 256 * MIB and select.select([], [connection], [], 0.5)[1]:
            size = connection.send(block, socket.MSG_DONTWAIT)
            digest.update(block[:size])
            sent += size
        stalled.set()
        return sent, digest.hexdigest()

    server = serve(internet, flood)
    session = Session(internet, *PKG)
    session("globals().update(connection=opened())")
    assert stalled.wait(PATIENCE)
    received = session("__import__('hashlib').sha256(read_all(connection)).hexdigest()")
    ((sent, digest),) = server.results
    assert sent < 128 * MIB and received == digest


@pytest.mark.full
def test_more_stalled_connections_than_pipes_lose_nothing(internet):
    serve(internet, echo)
    code = """
import threading
data, crowd = os.urandom(1 << 20), [socket.socket() for _ in range(48)]
def send(connection):
    connection.sendall(hello() + data * 6)
    connection.shutdown(socket.SHUT_WR)
for connection in crowd:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    connection.connect(("pkg.test", 443))
    threading.Thread(target=send, args=[connection]).start()
print(sys.stdin.readline() and all(read_all(connection) == hello() + data * 6 for connection in crowd))
"""
    process = internet.start(program(code), *PKG, stdin=subprocess.PIPE)
    descriptors = Path(f"/proc/{wait_for(lambda: gateway_of(process), 'the gateway')}/fd")
    wait_for(lambda: sum(fd.is_fifo() for fd in descriptors.iterdir()) == 64, "all 32 pipes to be made")
    assert process.communicate("go\n", PATIENCE)[0] == "True\n"


CROWD = """
def join():
    crowd.append(opened())
    return crowd[-1].recv(1) == b"\\x16"

crowd = []
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
"""


@pytest.mark.full
def test_connections_at_once_are_bounded_and_a_place_is_reused(internet):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 8192:
        pytest.skip("the hard limit on descriptors is below 8192")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    serve(internet, echo)
    code = """
crowd += [opened() for _ in range(2048)]
print(sum(connection.recv(1) == b"\\x16" for connection in crowd), attempt("join()"))
crowd.pop(0).close()
while attempt("join()") is not True:
    time.sleep(0.01)
"""
    report = internet.run(program(CROWD + code), *PKG)
    assert (report["stdout"], report["connections"][0]["count"]) == ("2048 cut off\n", 2049)
    (event,) = report["events"]
    assert "at most 2048 connections" in event["hint"]


def test_few_descriptors_mean_fewer_connections_and_no_failure(internet):
    serve(internet, echo)
    internet.under += ["prlimit", "--nofile=512"]
    code = "print(sum(attempt('join()') is True for _ in range(400)))"
    report = internet.run(program(CROWD + code), *PKG)
    assert report.status == 0 and 50 < int(report["stdout"]) < 256, report
    assert "ulimit" in report["events"][0]["hint"]


@pytest.mark.full
def test_names_events_and_rows_are_bounded(internet):
    internet.tcp(read_all)
    for number in range(205):
        internet.dns.set(f"n{number}.test", V4)
    attempts = [
        "len({lookup(f'n{n}.test') for n in range(4096)})",
        "lookup('more.test')",
        'len([attempt(f\'len(exchange(hello("n{n}.test"), "n{n}.test"))\') for n in range(205)])',
        "{attempt(f'lookup(\"n{n}.other\")') for n in range(300)} == {'no such name'}",
    ]
    report = tries(internet, attempts, "--allow-host", "*.test", *OPEN)
    assert report.results == [4096, "no such name", 205, True]
    assert len(report["events"]) == 100 and "at most 4096" in report["events"][0]["hint"]
    last = report["connections"][-1]
    assert (len(report["connections"]), last["destination"], last["count"]) == (201, "others", 5)


@pytest.mark.full
def test_a_silent_client_and_a_silent_server_are_given_up(internet):
    internet.dns.set("pkg.test", V4)
    with internet.socket(V4, 443) as server:
        server.listen(0)
        internet.connect(V4, 443).close()
        code = "pair = connect(), opened(); print([attempt(f'pair[{n}].recv(1)') for n in (0, 1)])"
        report = internet.run(program(code), *PKG)
    assert report["stdout"] == "['cut off', 'cut off']\n"
    assert details(report) == [
        "pkg.test:443 with no ClientHello in time",
        "pkg.test:443 is allowed, but failed: no answer within 20 s",
    ]


def test_junk_on_the_dns_port_does_no_harm(internet):
    internet.site("pkg.test")
    code = """
import random
sender, query = socket.socket(type=2), b"\\0\\1\\1\\0\\0\\1" + bytes(6) + b"\\3pkg\\4test\\0\\0\\1\\0\\1"
for size in range(3000):
    sender.sendto(query[: size % 27] + random.Random(size).randbytes(size % 1700), ("127.0.0.1", 53))
print(get())
"""
    assert internet.output(program(code), *PKG) == f"{V4}\n"
    assert internet.dns.names == {"pkg.test"}


def test_no_gateway_runs_until_one_is_needed(internet):
    session = Session(internet)
    assert (session("'started'"), gateway_of(session.process)) == ("started", None)
    assert session("get()") == "no such name" and gateway_of(session.process)


@pytest.mark.parametrize("caller", ["user", pytest.param("root", marks=pytest.mark.root)])
def test_the_gateway_is_confined_and_holds_no_secret(internet, caller):
    internet.site("pkg.test")
    secret = "dummy-" + os.urandom(8).hex()
    proxy = internet.proxy(f"me:{secret}")
    session = Session(internet, *PKG, env={"TOKEN": secret, "HTTPS_PROXY": f"me:{secret}@{proxy.url[7:]}"})
    assert session("get()") == V4
    gateway = gateway_of(session.process)
    fields = status(gateway)
    assert (fields["Seccomp"], fields["NoNewPrivs"], int(fields["CapPrm"], 16)) == ("2", "1", 0)
    assert (proc(gateway, "environ"), os.readlink(f"/proc/{gateway}/cwd")) == (b"", "/")
    assert secret.encode() in proc(session.process.pid, "environ")
    kinds = {os.readlink(fd).partition(":")[0] for fd in Path(f"/proc/{gateway}/fd").iterdir()}
    assert kinds <= {"socket", "pipe", "anon_inode", "/dev/null"}


def test_the_gateways_death_ends_the_run_and_commits_nothing(box, internet):
    internet.site("pkg.test")
    session = Session(internet, *PKG, "--commit=always")
    assert session("open('made', 'w').close() or get()") == V4
    os.kill(gateway_of(session.process), signal.SIGKILL)
    assert session.process.wait(PATIENCE) == 125
    assert "the network gateway has failed" in session.finish()["error"]
    assert not (box.workspace / "made").exists()


@pytest.mark.parametrize("caller", ["user", pytest.param("root", marks=pytest.mark.root)])
def test_no_process_connection_or_port_survives_kill_9(internet, caller):
    server = serve(internet, read_all)
    session = Session(internet, *PKG, "--publish", "8000")
    session("globals().update(connection=opened())")
    wait_for(lambda: server.accepted, "the connection")
    assert gateway_of(session.process)
    helpers = [os.pidfd_open(pid) for pid in children(session.process.pid)]
    session.process.kill()
    session.process.wait()
    for helper in helpers:
        assert select.select([helper], [], [], PATIENCE)[0]
        os.close(helper)
    wait_for(lambda: server.accepted[0].fileno() < 0, "the connection to end")
    with pytest.raises(ConnectionRefusedError):
        internet.connect("127.0.0.1", 8000)


@pytest.mark.parametrize(("scheme", "verdict"), [("http", "ok"), ("socks5", "warn")])
def test_the_doctor_tries_the_gateway_and_reads_the_proxy(internet, scheme, verdict):
    done = internet.call(SPECJAIL, "doctor", "--json", env={"HTTPS_PROXY": f"{scheme}://me:dummy@proxy.test"})
    (row,) = [row for row in json.loads(done.stdout)["checks"] if row["name"] == "gateway"]
    assert row["status"] == verdict and "dummy" not in done.stdout
