"""What is particular to the micro-VM. The tests marked `contract` cover the rest."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from daemons import descendants
from harness import PATIENCE, PYTHON, SPECJAIL, Report, wait_for
from internet import OPEN, V4
from limits import assert_over_limit
from machines import cache_of


@pytest.fixture
def sandbox():
    return "microvm"


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


class Running:
    """A run that has written a file, and waits for a line."""

    def __init__(self, box, *flags):
        self.box, self.report = box, box.top / "report.json"
        script = "echo > new; echo started; read line"
        self.process = box.start(script, "--commit", "--report", self.report, *flags, stdin=-1)
        assert self.process.stdout.readline() == "started\n", self.process.stderr.read()
        names = {pid: Path(f"/proc/{pid}/comm").read_text() for pid in descendants(self.process.pid)[1:]}
        (self.monitor,) = (pid for pid, name in names.items() if name.startswith(("qemu", "firecracker")))
        (self.server,) = (pid for pid, name in names.items() if name == "specjail-fuse\n")

    def finish(self):
        self.process.communicate("\n", timeout=PATIENCE)
        report = Report(json.loads(self.report.read_text()))
        report.status = self.process.returncode
        return report

    def assert_fails(self, status, outcome, words=""):
        report = self.finish()
        assert (report.status, report["outcome"], report["disposition"]) == (status, outcome, "rolled_back")
        assert words in (report.get("error") or "")
        assert not (self.box.workspace / "new").exists()


@pytest.mark.parametrize("caller", ["user", pytest.param("root", marks=pytest.mark.root)])
def test_the_command_has_another_kernel_and_no_way_to_the_stream(box, caller):
    script = """
        uname -rn; id -u; umask; ulimit -n; echo /dev/* /sys/class/net/* /sys/block/[hsv]d*; cat /proc/1/comm
        grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status; stat -c %u /proc/sys/kernel/core_pattern"""
    report = box.run(script, umask=0o027)
    kernel, uid, umask, files, devices, init, *status, owner = report["stdout"].splitlines()
    assert kernel.split() == [os.uname().nodename, report["backend"]["kernel"]]
    assert report["backend"]["kernel"] != os.uname().release
    assert (uid, umask, files, init) == (
        str(os.getuid()), "0027", box.bare("ulimit -n").strip(), "specjail-init"
    )  # fmt: skip
    own = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"
    assert devices.split() == [f"/dev/{name}" for name in own.split()] + [
        "/sys/class/net/lo",
        "/sys/block/[hsv]d*",
    ]
    assert [line.split()[1] for line in status] == ["0" * 16, "1", "2"]
    assert owner == "65534"
    if report["backend"]["accelerator"] != "kvm":
        assert report["backend"]["security_boundary"] is False
        assert "not a security boundary" in report["layers"]["namespaces"]["detail"]


def test_each_run_has_fresh_randomness_and_the_right_time(box):
    seen = set()
    for _ in range(2):
        before = time.time()
        files = "/proc/sys/kernel/random/uuid /sys/devices/system/clocksource/*/current_clocksource"
        uuid, clock, now = box.output(f"cat {files}; date +%s.%N").split()
        # Counted in timer ticks, time would pass more slowly whenever the host is busy.
        assert "jiffies" not in clock
        # The guest is behind by as long as the briefing took to arrive.
        assert before <= float(now) <= time.time() + 0.1
        seen.add(uuid)
    assert len(seen) == 2


def test_all_that_was_written_is_there_at_the_exit(box):
    source = r"""
        #include <fcntl.h>
        #include <string.h>
        #include <sys/mman.h>
        #include <unistd.h>
        enum { SIZE = 8 << 20 };
        int main(void) {
            int fd = open("mapped", O_RDWR | O_CREAT, 0644), done[2];
            if (ftruncate(fd, SIZE) || pipe(done)) return 1;
            if (fork()) return read(done[0], done, 1) != 1;
            char *map = mmap(0, SIZE, PROT_WRITE, MAP_SHARED, fd, 0);
            close(fd);
            memset(map, 'm', SIZE);
            return write(done[1], "", 1) + pause();
        }"""
    box.output([box.compile("writer", source)], "--commit")
    assert box.read("mapped").count("m") == 8 << 20


@pytest.mark.full
def test_a_stalled_stream_holds_up_no_other(box, internet):
    """Nobody reads the error output or the connection, while files and the ordinary output go on."""
    internet.tcp(lambda peer: wait_for(lambda: process.poll() is not None, "the end"), "127.0.0.1", 8000)
    box.write("data", "x" * 300_000)
    script = (
        "yes >&2 & yes > /dev/tcp/127.0.0.1/8000 & while read line; do wc -c < data; cp data data$line; done"
    )
    process = internet.start(["bash", "-c", script], "--host-port", "8000", stdin=-1)
    for number in range(3):
        print(number, file=process.stdin, flush=True)
        assert process.stdout.readline() == "300000\n"
    process.kill()


def test_a_download_arrives_whole(internet):
    data = os.urandom(3 << 20)
    internet.tcp(lambda peer: peer.sendall(data), "127.0.0.1", 8000)
    internet.output(["bash", "-c", "cat < /dev/tcp/127.0.0.1/8000 > got"], "--host-port", "8000", "--commit")
    assert (internet.box.workspace / "got").read_bytes() == data


def test_a_refusal_just_before_the_exit_is_reported(internet):
    internet.https(V4, 80)
    report = internet.run(["bash", "-c", f"echo > /dev/udp/{V4}/9; : > /dev/tcp/{V4}/80"], *OPEN)
    details = " ".join(event["detail"] for event in report.events("network"))
    assert f"{V4}:9" in details and f"{V4}:80" in details


@pytest.mark.full
def test_flags_size_the_machine_and_its_limits(box):
    script = "nproc; grep MemTotal /proc/meminfo; head -c {}M /dev/zero > /dev/shm/fill"
    report = box.run(script.format(8), "--memory", "64M", "--cpus", "1")
    processors, _, total, _ = report["stdout"].split()
    assert (report.status, processors, report["backend"]["memory_mib"]) == (0, "1", 256)
    assert 64 << 10 < int(total) < 256 << 10
    assert_over_limit(box.run(script.format(80), "--memory", "64M"), "--memory")


def test_the_limit_on_processes_counts_the_guests(box):
    script = "for i in 1 2 3 4; do sleep 600 & done"
    assert box.run(script, "--pids", "5").status == 0
    assert_over_limit(box.run(script, "--pids", "4"), "--pids")


@pytest.mark.parametrize(("victim", "words"), [("monitor", "machine has ended"), ("server", "file server")])
def test_a_dead_helper_is_an_error(box, victim, words):
    running = Running(box)
    os.kill(getattr(running, victim), signal.SIGKILL)
    running.assert_fails(125, "error", words)


@pytest.mark.root
def test_a_crashed_guest_is_an_error(box):
    """The guest's memory is wiped under it. QEMU then exits with 0."""
    running = Running(box, "--memory", "64M")
    os.kill(running.monitor, signal.SIGSTOP)
    wait_for(lambda: state_of(running.monitor) == "T", "the monitor to stop")
    with open(f"/proc/{running.monitor}/mem", "r+b", buffering=0) as memory:
        for line in Path(f"/proc/{running.monitor}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if end - start == 256 << 20:
                memory.seek(start)
                for _ in range(256):
                    memory.write(bytes(1 << 20))
    os.kill(running.monitor, signal.SIGCONT)
    running.assert_fails(125, "error")


@pytest.mark.full
def test_a_guest_that_hangs_meets_the_time_limit(box):
    running = Running(box, "--timeout", "20s")
    os.kill(running.monitor, signal.SIGSTOP)
    running.assert_fails(124, "timeout")


@pytest.mark.full
def test_a_guest_that_hangs_is_an_error_without_one(box):
    running = Running(box)
    os.kill(running.monitor, signal.SIGSTOP)
    running.assert_fails(125, "error", "has not answered")


def test_the_machine_stands_still_while_nobody_watches(box):
    running = Running(box)
    running.process.send_signal(signal.SIGSTOP)
    wait_for(lambda: state_of(running.monitor) == "T", "the monitor to stop")
    running.process.send_signal(signal.SIGCONT)
    assert running.finish()["disposition"] == "committed"
    assert box.read("new") == "\n"


@pytest.mark.full
def test_sockets_fifos_and_locks_work_between_the_guests_processes(box):
    program = """if 1:
        import socket
        server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        server.bind('/tmp/socket'), server.listen(), client.connect('/tmp/socket'), client.send(b'socket')
        print(server.accept()[0].recv(9).decode())"""
    script = f"""{PYTHON} -IS -c "{program}"
        mkfifo fifo; flock lock sh -c 'echo held > fifo; sleep 0.5; echo first' & cat fifo
        flock lock echo second"""
    assert box.output(script).split() == ["socket", "held", "first", "second"]


@pytest.mark.full
def test_one_machine_runs_many_commands_at_once(box):
    """Three rounds of four, each of which waits for the others of its round, and then a last one."""
    script = """
        n=1; until mkdir $n 2> /dev/null; do n=$((n + 1)); done; echo $n > $n/file
        until [ $n = 13 ] || [ -e $(((n + 3) / 4 * 4)) ]; do sleep 0.1; done; echo $n"""
    _, *arguments = box.command(script, "--json", "--commit")
    report = json.loads(box.call(f"{SPECJAIL}-execs", *arguments).stdout)
    assert sorted(map(int, report["stdout"].split())) == list(range(1, 14)), report
    assert all(box.read(f"{n}/file") == f"{n}\n" for n in range(1, 14))


def test_a_guest_in_the_workspace_is_not_started(box):
    planted = box.workspace / "cache/specjail"
    planted.mkdir(parents=True)
    (planted / "microvm-v1").symlink_to(cache_of(box))
    done = box.stream("echo ran", env={"XDG_CACHE_HOME": planted.parent})
    assert (done.returncode, done.stdout) == (125, "")
    assert "set XDG_CACHE_HOME" in done.stderr


def test_other_users_are_kept_out_of_the_cache(box):
    cache_of(box).chmod(0o755)
    assert box.output("echo ran") == "ran\n"
    assert cache_of(box).stat().st_mode & 0o777 == 0o700
