"""--group: runs that share loopback, /tmp and the home."""

import os
import signal
import socket
from pathlib import Path

import pytest

from harness import PYTHON, wait_for
from internet import OPEN, V4

G = ("--group", "g")
VIOLATE = f"{PYTHON} -c 'import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0)'"
SERVER = """
import socket, sys
server = socket.socket(socket.AF_UNIX) if sys.argv[1] == "unix" else socket.socket()
server.bind("/tmp/socket" if sys.argv[1] == "unix" else ("127.0.0.1", 8123))
server.listen()
print("ready", flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(b"hello")
"""
CLIENT = """
import socket, sys
client = socket.socket(socket.AF_UNIX) if sys.argv[1] == "unix" else socket.socket()
client.connect("/tmp/socket" if sys.argv[1] == "unix" else ("127.0.0.1", 8123))
print(client.recv(5).decode())
"""
SWAPPER = """
import ctypes, os
home, exchange = os.open(os.environ["HOME"], os.O_PATH), 2
swap = ctypes.CDLL(None).renameat2
assert swap(home, b"a", home, b"z", exchange) == 0
print("ready", flush=True)
while True:
    swap(home, b"a", home, b"z", exchange)
"""
# Has the group's overlay drop its names, as when memory is short: first all but `a`, and then that too.
FORGETTER = """
import ctypes, glob, os, sys
libc, fspick, fsconfig, reconfigure = ctypes.CDLL(None), 433, 431, 7
for namespace in [os.open(path, os.O_RDONLY) for path in sys.argv[1:3]]:
    assert libc.setns(namespace, 0) == 0
(top,) = glob.glob(f"/proc/fs/*{sys.argv[3]}")
def forget():
    assert libc.syscall(fsconfig, libc.syscall(fspick, -1, top.encode(), 0), reconfigure, None, None, 0) == 0
kept = os.open(f"{top}/a", os.O_PATH)
forget()
print("ready", flush=True)
sys.stdin.read()
os.close(kept)
forget()
"""
as_both = pytest.mark.parametrize("caller", ["user", pytest.param("root", marks=pytest.mark.root)])


def daemons(box):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            is_daemon = (process / "comm").read_text() == "specjail-group\n"
            if is_daemon and str(box.scratch) in map(os.readlink, (process / "fd").iterdir()):
                parent = (process / "stat").read_text().split()[3]
                if Path("/proc", parent, "comm").read_text() != "specjail-group\n":
                    found.append(int(process.name))
        except OSError:
            continue
    return found


def helpers(box, *names):
    """The processes of these names that hold something in the box's scratch base, with what they hold."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "comm").read_text().strip() in names:
                held = [Path(os.readlink(fd)) for fd in (process / "fd").iterdir()]
                if mine := [path for path in held if box.scratch in path.parents]:
                    found[int(process.name)] = mine
        except OSError:
            continue
    return found


@pytest.fixture(autouse=True)
def end_daemons(box):
    yield
    box.stop()
    for pid in daemons(box):
        os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not daemons(box), "the daemons to end")


def background(where, command, *flags, **options):
    """Starts a run whose command says "ready"."""
    process = where.start(command, *flags, **options)
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process


def waiting(where, before, after, *flags):
    """A run that stops in the middle until its input ends."""
    return background(where, f"{before}; echo ready; read -r _; {after}", *flags, stdin=-1)


@pytest.mark.contract
def test_home_and_tmp_are_shared_and_the_workspace_is_not(box):
    first = box.run("echo t > /tmp/t; echo h > ~/h; echo w > w; git config --global a.b c", *G)
    assert first.kinds == {"w": "added"}
    assert box.output("cat /tmp/t ~/h; ls; git config a.b", *G) == "t\nh\nc\n"
    assert not (box.home / "h").exists()
    if box.sandbox == "process":
        assert box.run("cat /tmp/t || cat ~/h").status == 1
        assert box.run("cat /tmp/t || cat ~/h", "--group", "other").status == 1


@as_both
@pytest.mark.parametrize("kind", ["tcp", "unix"])
def test_a_server_answers_the_next_run(box, caller, kind):
    background(box, [PYTHON, "-ISc", SERVER, kind], *G)
    assert box.output([PYTHON, "-ISc", CLIENT, kind], *G) == "hello\n"
    assert box.run([PYTHON, "-ISc", CLIENT, kind], "--group", "other").status == 1


@pytest.mark.contract(always=True, in_microvm=lambda _: False)
def test_running_kernels_see_each_other(box):
    early = waiting(box, "echo 1 > /tmp/f; test ! -e /tmp/new", "cat /tmp/f /tmp/new", *G)
    background(box, [PYTHON, "-ISc", SERVER, "tcp"], *G)
    assert box.output([PYTHON, "-ISc", CLIENT, "tcp"], *G) == "hello\n"
    box.output("echo 22 > /tmp/f; echo 3 > /tmp/new", *G)
    assert early.communicate("")[0] == "22\n3\n"


@as_both
def test_a_toolchains_cache_is_one_overlay(box, caller):
    box.write(box.home / ".npm/old", "old\n", 0o644)
    early = waiting(box, "test ! -e ~/.npm/new", "cat ~/.npm/new; ls ~/.npm", *G)
    box.output("cat ~/.npm/old > ~/.npm/new; rm ~/.npm/old; test -d /sys/class/net/lo", *G)
    assert early.communicate("")[0] == "old\nnew\n"
    box.write(box.home / ".cargo/late", "late\n", 0o644)
    box.output("echo more >> ~/.cargo/late", *G)
    assert box.output("cat ~/.npm/new ~/.cargo/late", *G) == "old\nlate\nmore\n"
    assert os.listdir(box.home / ".npm") == ["old"]


@as_both
def test_a_credential_that_an_earlier_run_missed_is_masked(box, caller):
    """An overlay remembers that a name was absent, until the kernel needs the memory."""
    place = ".cargo/credentials.toml"
    (box.home / place).parent.mkdir(parents=True)
    box.output(f"test ! -e ~/{place}", *G)
    box.write(box.home / place, "dummy\n", 0o644)
    assert box.output(f"grep -q {place} /proc/self/mountinfo && cat ~/{place}", *G) == ""


@as_both
@pytest.mark.parametrize(
    "edit",
    [
        "rm .cargo/credentials.toml",
        "mv .cargo/credentials.toml kept",
        "mv .cargo old; mkdir .cargo; cp old/tool .cargo",
    ],
)
@pytest.mark.parametrize("is_running", [False, True], ids=["after-a-run", "beside-a-run"])
def test_a_credential_that_the_host_has_taken_away_is_not_shown(box, caller, edit, is_running):
    box.write(box.home / ".cargo/tool", "shown\n", 0o644)
    box.write(box.home / ".cargo/credentials.toml", "dummy\n", 0o644)
    early = waiting(box, "true", "cat ~/.cargo/*", *G)
    if not is_running:
        assert early.communicate("")[0] == "shown\n"
    box.bare(edit, cwd=box.home)
    assert box.run("cat ~/.cargo/tool ~/.cargo/credentials.toml", *G)["stdout"] == "shown\n"
    box.output("echo shared > ~/.cargo/new", *G)
    assert box.output("cat ~/.cargo/new", *G) == "shared\n"


def test_a_mask_is_not_lost_below_a_directory_that_the_overlay_remembers(box):
    cargo = box.home / ".cargo"
    secret = box.write(cargo / "a/secret", "dummy\n")
    flags = *G, "--mask", str(secret)
    box.output("true", *flags)
    (daemon,) = daemons(box)
    held = {os.readlink(fd).partition(":")[0]: fd for fd in Path(f"/proc/{daemon}/fd").iterdir()}
    forgetter = box.spawn(PYTHON, "-ISc", FORGETTER, held["user"], held["mnt"], cargo, stdin=-1)
    assert forgetter.stdout.readline() == "ready\n", forgetter.stderr.read()
    box.bare("rm -r a; mkdir a; echo dummy > a/secret; echo shown > a/new", cwd=cargo)
    late = waiting(box, "true", "cat ~/.cargo/a/secret ~/.cargo/a/new", *flags)
    assert forgetter.communicate("") == ("", "")
    assert late.communicate("")[0] == "shown\n"


def test_twenty_race_to_found_it(box):
    (box.home / ".npm").mkdir()
    runs = [box.start(f"touch /tmp/{n} ~/.npm/{n}; git config user.name", *G) for n in range(20)]
    assert [run.communicate() for run in runs] == [("Test\n", "")] * 20
    assert box.output("ls /tmp | wc -l; ls ~/.npm | wc -l", *G) == "20\n20\n"
    assert len(daemons(box)) == 1


def test_each_run_has_its_own_transaction_processes_and_limits(box):
    early = waiting(box, "echo a > a; for n in $(seq 20); do sleep 999 & done", ":", *G, "--commit")
    late = box.run(
        "ls; cat /proc/*/comm | grep -c sleep; kill -9 -1; echo b > b", *G, "--pids", "10", "--commit"
    )
    assert (late["stdout"], late["disposition"]) == ("0\n", "committed")
    box.output("echo c > c", *G, "--workspace-mode", "direct")
    early.communicate("")
    assert early.returncode == 0
    assert sorted(os.listdir(box.workspace)) == ["a", "b", "c"]


def test_another_view_or_network_is_refused_by_name(box):
    box.output("touch /tmp/f", *G)
    for flags, named in [
        (("--workspace", box.outside), f"--workspace {box.outside}"),
        (("--read", box.outside), f"--read {box.outside}"),
        (("--write", box.outside), f"--write {box.outside}"),
        (("--mask", "x"), f"--mask {box.workspace}/x"),
        (("--allow-host", "pkg.test"), "--allow-host pkg.test:443"),
        (("--host-port", "8000"), "--host-port 8000"),
        (("--on-refusal", "abort"), "--on-refusal abort"),
    ]:
        done = box.stream("echo ran", *G, *flags)
        assert (done.returncode, done.stdout) == (125, "")
        assert "only this run has" in done.stderr and named in done.stderr
    box.output("test -e /tmp/f", *G, "--timeout", "1m", "--env", "A=b")


def test_separate_gives_each_set_of_rules_its_own_group(box):
    plain = (*G, "--group-mismatch", "separate")
    wider = (*plain, "--read", box.outside)
    box.output("echo plain > /tmp/f", *plain)
    box.output("test ! -e /tmp/f && echo wider > /tmp/f", *wider)
    assert [box.output("cat /tmp/f", *flags) for flags in (plain, wider)] == ["plain\n", "wider\n"]


@pytest.mark.parametrize("flags", [("--group", "a/b"), ("--group", "x" * 65), (*G, "--cache", "c")])
def test_bad_requests(box, flags):
    done = box.stream("true", *flags)
    assert done.returncode == 125 and "--group" in done.stderr


PLANT = "touch /tmp/f ~/f ~/.npm/f"
COUNT = "ls /tmp/f ~/f ~/.npm/f 2> /dev/null | wc -l"


@as_both
def test_a_violation_resets_home_and_tmp_but_spares_a_server(box, caller):
    (box.home / ".npm").mkdir()
    background(box, [PYTHON, "-ISc", SERVER, "tcp"], *G)
    assert box.run(f"{PLANT}; false", *G).status == 1
    assert box.run("sleep 99", *G, "--timeout", "50ms").status == 124
    assert box.output(COUNT, *G) == "3\n"
    assert box.run(VIOLATE, *G)["outcome"] == "violation"
    assert box.output(COUNT, *G) == "0\n"
    assert box.output([PYTHON, "-ISc", CLIENT, "tcp"], *G) == "hello\n"


@pytest.mark.parametrize("violates", [False, True])
def test_a_killed_supervisor_cannot_hide_a_violation(box, violates):
    (box.home / ".npm").mkdir()
    wait = "while [ ! -e /tmp/go ]; do sleep 0.01; done"
    run = background(box, f"{PLANT}; echo ready; {wait}; {VIOLATE if violates else 'sleep 999'}", *G)
    if violates:
        init = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()[0]
        run.send_signal(signal.SIGSTOP)
        (next(box.scratch.glob("*/tmp/f")).parent / "go").touch()
        wait_for(lambda: not Path(f"/proc/{init}/task/{init}/children").read_text(), "the violation")
    run.kill()
    run.wait()
    assert box.output(COUNT, *G) == ("0\n" if violates else "3\n")


def test_a_run_cannot_spoil_the_group_for_good(box):
    inner = box.workspace / "inner"
    inner.mkdir()
    flags = (*G, "--workspace", inner)
    box.output("mv ~/project ~/moved && ln -s /etc ~/project", *flags, cwd=inner)
    assert box.stream("true", *flags, cwd=inner).returncode == 125
    box.output("true", *flags, cwd=inner)


def test_the_shared_places_count_against_disk(box):
    fill = "head -c 3M /dev/zero > "
    box.output(fill + "/tmp/a", *G, "--disk", "5M")
    assert box.run(fill + "~/b", *G, "--disk", "5M")["outcome"] == "limit"
    assert box.output("ls /tmp", *G, "--disk", "5M") == ""


@as_both
def test_an_idle_daemon_leaves_nothing_even_of_a_killed_run(box, caller):
    run = background(box, "touch /tmp/f; echo ready; sleep 999", *G, "--group-idle", "300ms")
    assert len(daemons(box)) == 1
    run.kill()
    wait_for(lambda: not daemons(box), "the daemon to end")
    assert box.leftovers() == []


def test_a_killed_daemon_fails_its_runs_and_is_swept_up(box):
    run = background(box, "touch w /tmp/f; echo ready; sleep 999", *G, "--commit=always")
    os.kill(daemons(box)[0], signal.SIGKILL)
    assert "daemon has gone" in run.communicate()[1] and run.returncode == 125
    assert os.listdir(box.workspace) == []
    wait_for(lambda: box.output("true") == "" and not box.leftovers(), "the sweep")
    assert box.output("ls /tmp", *G) == ""


def test_only_its_own_user_namespace_can_join(box):
    box.output("true", *G)
    done = box.call("unshare", "--map-current-user", *box.command("true", *G))
    assert done.returncode == 125 and "another user or user namespace" in done.stderr
    assert box.output(f"ls -A {box.scratch} 2> /dev/null; true", *G[:1], "h", "--read", box.top) == ""


@as_both
def test_egress_outlasts_the_run_that_founded_the_group(box, internet, caller):
    server = internet.site("pkg.test")
    flags = (*G, "--allow-host", "pkg.test", *OPEN)
    for _ in range(2):
        report = internet.run("curl -fsS https://pkg.test/", *flags)
        assert report.status == 0, report
        assert [(row["destination"], row["count"]) for row in report["connections"]] == [("pkg.test:443", 1)]
        assert (
            report["layers"]["ebpf"]["enforced"]
            == internet.run("true", *flags[2:])["layers"]["ebpf"]["enforced"]
        )
    assert len(server.requests) == 2


@pytest.mark.parametrize("action", ["report", "abort"])
@pytest.mark.parametrize("url", ["https://other.test/", "http://pkg.test:443/"])
def test_a_refusal_goes_to_the_run_that_caused_it(box, internet, action, url):
    flags = (*G, "--allow-host", "pkg.test", "--on-refusal", action)
    bystander = waiting(internet, ":", "true", *flags)
    report = internet.run(f"touch /tmp/f; curl {url}", *flags)
    assert report.events("network") and "another run" not in report.events("network")[0]["detail"]
    assert (report["outcome"] == "violation") == (action == "abort")
    assert bystander.communicate("") == ("", "") and bystander.returncode == 0
    assert internet.output("ls /tmp", *flags) == ("" if action == "abort" else "f\n")


def test_a_refusal_of_unknown_origin_aborts_every_run(box, internet):
    flags = (*G, "--on-refusal", "abort")
    dial = f"echo > /dev/tcp/{V4}/80"
    assert [event["detail"] for event in internet.run(dial, *flags).events("network")] == [f"{V4}:80"]
    bystander = background(internet, "echo ready; sleep 999", *flags)
    assert internet.run(dial, *flags)["outcome"] == "violation"
    assert "by this or another run" in bystander.communicate()[1] and bystander.returncode == 123


@as_both
def test_ports_lead_in_and_out(box, internet, caller):
    internet.tcp(lambda client: client.sendall(b"host\n"), "127.0.0.1", 8200)
    flags = (*G, "--host-port", "8200")
    background(internet, [PYTHON, "-ISc", SERVER, "tcp"], *flags, "--publish", "8123")
    with internet.connect("127.0.0.1", 8123) as client:
        assert client.recv(5, socket.MSG_WAITALL) == b"hello"
    assert internet.output("head -1 < /dev/tcp/127.0.0.1/8200", *flags) == "host\n"


def test_renames_in_the_shared_home_cannot_make_a_mask_miss(box):
    box.write(box.home / "a/b/secret", "dummy-secret\n")
    box.write(box.home / "a/b/plain", "plain\n")
    flags = (*G, "--read", box.home / "a/b", "--mask", box.home / "a/b/secret")
    look = "cat ~/*/b/secret ~/*/b/plain ~/*/b/secret"
    assert box.output(look, *flags) == "plain\n"
    box.output("mkdir -p ~/z/b; touch ~/z/b/secret", *flags)
    background(box, [PYTHON, "-ISc", SWAPPER], *flags)
    runs = [box.stream(f"for n in 1 2 3; do {look}; done", *flags) for _ in range(15)]
    assert any("plain" in run.stdout for run in runs)
    assert not any("dummy-secret" in run.stdout for run in runs)


def test_a_workspace_and_home_below_tmp_keep_their_masks(box, tmp_path):
    box.write(tmp_path / "home/work/.env", "dummy-secret\n")
    options = {"cwd": tmp_path / "home/work", "env": {"HOME": tmp_path / "home"}}
    assert box.run("cat .env; touch new ~/h /tmp/t", *G, "--mask", ".env", **options).kinds == {
        "new": "added"
    }
    assert box.output("cat .env ~/h /tmp/t; ls", *G, "--mask", ".env", **options) == ""


@pytest.mark.root
def test_roots_toolchain_changes_go_to_disk(box):
    (box.home / ".npm").mkdir()
    sizes = box.output("stat -fc %b ~/.npm /tmp").split()
    assert sizes[0] == sizes[1]


def test_an_open_sandbox_is_a_member(box):
    sandbox = box.cli("open", *G).stdout.strip()
    try:
        assert box.cli("exec", sandbox, "-c", "echo open > /tmp/f").returncode == 0
        assert box.output("cat /tmp/f; echo run > ~/f", *G) == "open\n"
        assert box.cli("rollback", sandbox).returncode == 0
        assert box.cli("exec", sandbox, "-c", "cat ~/f").stdout == "run\n"
        assert box.cli("exec", sandbox, "-c", VIOLATE).returncode == 123
        assert box.cli("exec", sandbox, "-c", "ls /tmp; touch /tmp/new").stdout == ""
        assert box.output("ls /tmp", *G) == "new\n"
    finally:
        box.cli("discard", sandbox)


def test_a_workspaces_file_cannot_choose_or_prolong_a_group(box):
    box.output("touch /tmp/f", *G)
    box.write("specjail.yaml", "version: 1\ngroup:\n  name: g\n  idle: 24h\n")
    done = box.stream("ls /tmp")
    assert (done.returncode, done.stdout) == (0, "")
    assert "group.name" in done.stderr and "group.idle" in done.stderr


@pytest.mark.contract
def test_egress_on_every_back_end(box, internet):
    internet.site("pkg.test")
    flags = (*G, "--allow-host", "pkg.test", *OPEN)
    background(internet, "echo ready; sleep 999", *flags)
    report = internet.run("curl -fsS https://pkg.test/ && ! curl https://other.test/", *flags)
    assert report.status == 0 and "other.test" in report.events("network")[0]["detail"]


def test_a_command_that_leaves_before_its_ruling_is_aborted_all_the_same(box, internet):
    internet.site("pkg.test")
    hello = """
import socket, ssl, os
out = ssl.MemoryBIO()
try:
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), out, False, "pkg.test").do_handshake()
except ssl.SSLWantReadError:
    socket.create_connection(("pkg.test", 443)).sendall(out.read())
    os._exit(0)
"""
    flags = ("--allow-host", "pkg.test", "--on-refusal", "abort")
    assert internet.run([PYTHON, "-ISc", hello], *G, *flags)["outcome"] == "violation"
    assert internet.run([PYTHON, "-ISc", hello], "--group", "open", *flags, *OPEN).status == 0


def test_a_fork_is_a_member_of_its_own(box):
    parent = box.cli("open", *G, "--group-idle", "2s").stdout.strip()
    fork = box.cli("fork", parent).stdout.strip()
    try:
        box.cli("exec", parent, "-c", "echo shared > /tmp/f")
        assert box.cli("discard", parent).returncode == 0
        assert box.cli("exec", fork, "-c", "cat /tmp/f").stdout == "shared\n"
        box.output("true", *G, "--group-idle", "1ms")
    finally:
        box.cli("discard", parent)
        box.cli("discard", fork)
    wait_for(lambda: not daemons(box) and not box.leftovers(), "the group to end")
