"""What is peculiar to the gVisor back end."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from daemons import descendants, opened_fixture  # noqa: F401
from harness import PATIENCE, PYTHON, RUNSC, SPECJAIL, snapshot, wait_for
from hooked import CLIENTS, Agent


@pytest.fixture
def sandbox():
    return "gvisor"


@pytest.mark.parametrize("caller", ["user", pytest.param("root", marks=pytest.mark.root)])
def test_the_command_has_a_kernel_of_its_own_and_the_callers_ids(box, caller):
    box.write("old", "old\n")
    report = box.run("uname -r; id -u; stat -c %u:%g old; ls; echo new >> old", "--commit")
    release, *rest = report["stdout"].split()
    assert release != os.uname().release
    assert rest == [str(os.geteuid()), f"{os.geteuid()}:{os.getegid()}", "old"]
    assert box.read("old") == "old\nnew\n"
    backend = report["backend"]
    assert (backend["runtime"], backend["security_boundary"]) == ("runsc", True)
    assert backend["version"] in box.bare('"${SPECJAIL_RUNSC:-runsc}" --version')
    assert backend["platform"] == "systrap"
    assert not report["layers"]["landlock"]["enforced"]
    assert report["layers"]["seccomp"]["enforced"]


def test_a_renamed_directory_stays_usable_from_inside(box):
    box.write("old/deep/file", "text\n")
    script = (
        "import os; top = os.getcwd(); os.chdir('old/deep'); open('file').read()\n"
        "os.rename(top + '/old', top + '/new'); open('more', 'w').close()\n"
        "print(sorted(os.listdir(top + '/new/deep')))"
    )
    assert box.output([PYTHON, "-c", script], "--commit") == "['file', 'more']\n"
    assert os.listdir(box.workspace) == ["new"]
    assert sorted(os.listdir(box.workspace / "new/deep")) == ["file", "more"]


def test_a_violation_is_reported_from_deep_in_the_tree(box):
    report = box.run("echo > made; (sh -c 'strace true; true' || true); true", "--commit=always")
    assert (report.status, report["outcome"]) == (123, "violation")
    assert report.events("syscall")[0]["detail"] == "ptrace by /usr/bin/strace"
    assert os.listdir(box.workspace) == []


def test_a_probe_fails_and_is_reported_and_a_file_stays_a_file(box):
    with box.write(box.outside / "in", "text\n").open() as file:
        report = box.run("unshare -U true || { test -f /dev/stdin && cat; }", stdin=file)
    assert (report.status, report["stdout"]) == (0, "text\n") and "not permitted" in report["stderr"]
    assert [event["detail"] for event in report["events"]] == ["unshare by /usr/bin/unshare"]


def test_the_debug_profile_refuses_without_a_report_and_says_so(box):
    assert box.call("unshare", "-U", "true").returncode == 0
    report = box.run("unshare -U true", "--syscalls", "debug")
    assert (report.status, report["events"]) == (1, [])
    assert "Operation not permitted" in report["stderr"]
    assert "partial" in report["layers"]["seccomp"]["detail"]


def test_runscs_files_and_the_tracer_are_out_of_sight(box):
    script = (
        "find /dev /run /tmp -name config.json -o -name 'specjail-init' -o -type s; cd /proc; echo [0-9]*"
    )
    control = box.output(f"touch /dev/shm/config.json; {script}").split()
    assert control == ["/dev/shm/config.json", "1", "2"]


def test_runsc_is_confined_on_the_host(box):
    run = box.start("echo started; exec sleep 600")
    assert run.stdout.readline() == "started\n"
    pids = descendants(run.pid)[1:]
    assert len(pids) >= 4
    for pid in pids:
        try:
            status = Path(f"/proc/{pid}/status").read_text()
        except (FileNotFoundError, ProcessLookupError):
            continue  # a stub that has served its turn
        assert "NoNewPrivs:\t1" in status and "Seccomp:\t2" in status
    run.kill()
    wait_for(lambda: not any(os.path.exists(f"/proc/{pid}/fd/0") for pid in pids[1:]), "runsc to end")


def test_one_sandbox_runs_many_commands_at_once(box):
    """Three rounds of four, none of which ends before its round has begun in full, and then a last one."""
    script = """
        n=1; until [ ! -e $n ] && mkdir $n 2> /dev/null; do n=$((n + 1)); done
        until [ $n = 13 ] || [ -e $(((n + 3) / 4 * 4)) ]; do sleep 0.1; done; echo $n"""
    _, *arguments = box.command(script, "--json")
    report = json.loads(box.call(f"{SPECJAIL}-execs", *arguments).stdout)
    assert sorted(map(int, report["stdout"].split())) == list(range(1, 14)), report


def test_output_that_dies_with_gvisor_is_an_error(box):
    size = 300_000  # more than the host's pipes hold, and less than lets the command block
    run = box.start(f"echo > new; head -c {size} /dev/zero; echo written >&2", "--commit")
    assert run.stderr.readline() == "written\n"
    time.sleep(0.3)  # the outcome is the same before the exit has arrived, but for another reason
    _bridge, *runsc = descendants(run.pid)[1:]
    for pid in runsc:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    time.sleep(0.3)
    output, _ = run.communicate(timeout=PATIENCE)
    is_committed = (box.workspace / "new").exists()
    assert (run.returncode, is_committed) == (125, False) or len(output) == size


def test_the_version_is_asked_once(box):
    version = box.run("true")["backend"]["version"]
    (record,) = (box.home / ".cache/specjail/runsc-v1").iterdir()
    record.write_text("runsc version remembered\n")
    assert box.run("true")["backend"]["version"] == "remembered"
    record.write_text("garbage")
    assert box.run("true")["backend"]["version"] == version


def test_a_record_in_the_workspace_is_not_believed(box):
    box.output("true")
    cache = shutil.copytree(box.home / ".cache", box.workspace / "cache")
    (record,) = (cache / "specjail/runsc-v1").iterdir()
    record.write_text("runsc version planted\n")
    elsewhere = shutil.copytree(cache, box.outside / "cache")
    assert box.run("true", env={"XDG_CACHE_HOME": elsewhere})["backend"]["version"] == "planted"
    assert box.run("true", env={"XDG_CACHE_HOME": cache})["backend"]["version"] != "planted"


@pytest.mark.parametrize(
    ("version", "is_old"),
    [
        ("0.0~20221219.0", True),
        ("release-20240722.0-31-g2024abc", True),
        ("release-20240729.0", False),
        ("release-20260817.0", False),
        ("VERSION_MISSING", False),
    ],
)
def test_an_old_runsc_is_refused(box, version, is_old):
    source = f'#include <stdio.h>\nint main(void) {{ puts("runsc version {version}"); }}'
    env = {"SPECJAIL_RUNSC": box.compile(box.outside / "runsc", source).removeprefix("./")}
    for _ in "asked", "remembered":
        done = box.stream("true", env=env)
        assert done.returncode == 125 and "apt-get install -t bookworm-backports runsc" in done.stderr
        assert (f"is too old: version {version} " in done.stderr) == is_old


def test_a_tcp_socket_can_be_asked_for_the_sender(box):
    script = """
import socket
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
client.sendall(b"ab")
peer, _ = server.accept()
print(peer.recvfrom(1), peer.recvmsg(1))
"""
    assert box.output([PYTHON, "-c", script]) == "(b'a', None) (b'b', [], 0, None)\n"


def test_the_reader_of_a_pty_learns_that_the_writer_has_gone(box):
    script = "import pty; print(pty.spawn(['sh', '-c', 'echo text; exit 3']) >> 8)"
    assert box.output([PYTHON, "-c", script]) == "text\r\n3\n"


def test_runsc_runs_from_a_read_only_mount(box):
    program = os.path.realpath(RUNSC)
    if os.statvfs(program).f_flag & os.ST_RDONLY:
        pytest.skip("runsc is on a read-only file system anyway")
    run = box.start("echo started; exec sleep 600")
    assert run.stdout.readline() == "started\n"
    links = [f"/proc/{pid}/exe" for pid in descendants(run.pid)[1:]]
    running = [link for link in links if os.path.exists(link) and os.path.samefile(link, program)]
    assert running
    assert all(os.statvfs(link).f_flag & os.ST_RDONLY for link in running)


def test_a_debugger_cannot_reach_init(box):
    script = """
import ctypes, os, subprocess
child = subprocess.Popen(["sleep", "600"])
for pid in child.pid, 1:
    try:
        can_read = os.open(f"/proc/{pid}/mem", os.O_RDONLY) > 0
    except PermissionError:
        can_read = False
    print(can_read, ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0) == 0)  # PTRACE_SEIZE
"""
    assert box.output([PYTHON, "-c", script], "--syscalls", "debug") == "True True\nFalse False\n"


@pytest.mark.parametrize("case", ["missing", "relative", "broken", "named in the workspace", "on PATH there"])
def test_without_a_trusted_working_runsc_nothing_runs(box, case):
    planted = box.write("runsc", f"#!/bin/sh\n: > {box.outside}/ran\n", 0o755)
    env = {
        "missing": {"PATH": box.outside},
        "relative": {"SPECJAIL_RUNSC": "runsc"},
        "broken": {"SPECJAIL_RUNSC": shutil.which("false")},
        "named in the workspace": {"SPECJAIL_RUNSC": planted},
        "on PATH there": {"PATH": f"{box.workspace}:."},
    }[case]
    done = box.stream(["/bin/echo", "ran"], env={"SPECJAIL_RUNSC": None} | env)
    assert (done.returncode, done.stdout) == (125, "")
    assert ("may write" if case == "named in the workspace" else "apt-get install runsc") in done.stderr
    assert os.listdir(box.outside) == []


@pytest.mark.parametrize(("program", "status"), [(RUNSC, "ok"), ("/bin/false", "warn")])
def test_the_doctor_tries_runsc(box, program, status):
    checks = json.loads(box.cli("doctor", "--json", env={"SPECJAIL_RUNSC": program}).stdout)["checks"]
    (row,) = [check for check in checks if check["name"] == "gvisor"]
    assert row["status"] == status


def test_a_command_that_kills_init_is_rolled_back(box):
    report = box.run("echo new > file; kill -9 1; sleep 60", "--commit=always")
    assert (report.status, report["disposition"]) == (125, "rolled_back")
    assert not (box.workspace / "file").exists()


def sentry_below(pid):
    def is_sentry(pid):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"runsc-sandbox\0")

    return str(next(filter(is_sentry, descendants(pid))))


def test_a_crash_of_the_sentry_shows_its_last_words(box):
    run = box.start("echo > new; echo started; exec sleep 600", "--commit=always")
    assert run.stdout.readline() == "started\n"
    # Go takes a signal that was queued for a fault of its own, and gVisor passes any other on.
    assert box.call("kill", "--queue", "0", "-s", "ILL", sentry_below(run.pid)).returncode == 0
    _, said = run.communicate(timeout=PATIENCE)
    assert (run.returncode, os.listdir(box.workspace)) == (125, [])
    assert "gVisor has crashed: SIGILL: illegal instruction" in said


def stand_in(box, body):
    """A runsc that tells a version, and otherwise runs this C."""
    source = f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(int count, char **words) {{
            if (count == 2) return puts("runsc version release-20260817.0") < 0;
            {body}
        }}"""
    return {"SPECJAIL_RUNSC": box.compile(box.outside / "runsc", source).removeprefix("./")}


def test_last_words_are_bounded_and_escaped(box):
    env = stand_in(box, r"""for (int i = 0; i < 50000; i++) fwrite("\033[2J\0\n\377words", 12, 1, stderr);""")
    done = box.stream("true", env=env, text=False)
    assert done.returncode == 125 and b"words" in done.stderr and len(done.stderr) < 4000
    assert done.stderr.count(b"\n") == 1 and done.stderr.rstrip().decode("ascii").isprintable()


def test_the_doctor_starts_a_sandbox(box):
    env = stand_in(box, 'fputs("no platform", stderr); return 1;')
    checks = json.loads(box.cli("doctor", "--json", env=env).stdout)["checks"]
    (row,) = [check for check in checks if check["name"] == "gvisor"]
    assert row["status"] == "warn" and row["detail"].endswith("runsc did not start: no platform")


def test_the_programs_beside_runsc_come_along_read_only(box):
    """As releases since July 2026 do, this one runs a program of the directory that the variable names."""
    env = stand_in(
        box,
        """if (chdir(getenv("GVISOR_SIDECAR_BINARIES_DIR")) || fopen("new", "w")) return 1;
        execv("sidecar", words); perror("sidecar");""",
    )
    helpers = box.outside / "gvisor-bin"
    helpers.mkdir()
    (helpers / "sidecar").symlink_to("/bin/true")
    assert "sidecar: Too many levels of symbolic links" in box.stream("true", env=env).stderr
    (helpers / "sidecar").unlink()
    shutil.copy(RUNSC, helpers / "sidecar")
    assert box.output("uname -r", env=env) != f"{os.uname().release}\n"
    refused = box.stream("true", "--write", helpers, env=env)
    assert refused.returncode == 125 and "where a command may write" in refused.stderr


@pytest.mark.parametrize("place", [".", "/tmp", "~"])
def test_hard_links_are_one_file(box, place):
    script = """echo a > f; ln f g; cat g; echo b >> f; echo c >> g; cat f
        rm g; ln f h; stat -c %h f h"""
    assert box.output(f"cd {place}; {script}").split() == ["a", "a", "b", "c", "2", "2"]


def test_fifos_reach_the_workspace_under_their_last_names(box):
    box.write("replaced")
    script = """mkdir old shut; mkfifo -m 640 plain old/inside moved gone shut/in replacing
        echo text > plain & cat plain
        mv old new; mv moved new; mv replacing replaced; rm gone; chmod 555 shut
        for i in $(seq 9); do mkfifo brief; rm brief; done; echo > brief"""
    assert box.output(script, "--commit") == "text\n"
    found = {path: entry[0] for path, entry in snapshot(box.workspace).items()}
    fifos = dict.fromkeys(["plain", "new/inside", "new/moved", "shut/in", "replaced"], "prw-r-----")
    assert found == fifos | {"new": "drwxr-xr-x", "shut": "dr-xr-xr-x", "brief": "-rw-r--r--"}


def test_fifos_in_closed_directories_reach_the_workspace(box):
    script = """mkdir -p reopened a/b/c; mkfifo reopened/in a/b/c/in a/b/c/gone; rm a/b/c/gone
        chmod 0 reopened; chmod 600 a/b/c a; mkfifo 1 2 3 4 5; rm 1 2 3 4 5; chmod 700 reopened"""
    box.output(script, "--commit")
    assert box.bare("stat -c %a a; chmod 700 a; stat -c %a a/b/c; chmod 700 a/b/c") == "600\n600\n"
    assert box.bare("find . -type p | sort").split() == ["./a/b/c/in", "./reopened/in"]


def test_a_fifo_outlasts_a_checkpoint_and_is_committed(box, opened):
    sandbox = opened()
    script = "mkfifo $(yes pipe | head -n 100) 2> /dev/null; echo; cat pipe"
    reader = sandbox.start(script, stdin=subprocess.DEVNULL)
    assert box.cli("checkpoint", sandbox.id).returncode == 0
    sandbox.output("test -p pipe && echo text > pipe")
    assert reader.communicate(timeout=PATIENCE)[0] == "text\n"
    assert box.cli("commit", sandbox.id).returncode == 0
    assert (box.workspace / "pipe").is_fifo()


@pytest.mark.full
@pytest.mark.parametrize("client", CLIENTS)
def test_an_agents_calls_land_share_a_tmp_and_roll_back(box, client):
    agent = Agent(box, client)
    box.write("old/file", "one\n")
    assert (
        agent.output("echo kept > /tmp/note; mv old new; echo two >> new/file; uname -r")
        != f"{os.uname().release}\n"
    )
    assert (os.listdir(box.workspace), box.read("new/file")) == (["new"], "one\ntwo\n")
    box.write("new/file", "the host's\n")
    assert agent.output("cat /tmp/note new/file") == "kept\nthe host's\n"
    assert agent.call("rm -r new; strace true").returncode == 123
    assert box.read("new/file") == "the host's\n"
