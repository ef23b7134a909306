"""--timeout, --memory, --cpus, --pids and --disk: by the watchdog for a user, and by cgroup v1 for root."""

import contextlib
import json
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import PYTHON, snapshot, wait_for
from limits import A_MOMENT, HOG, UNTIL_ENDED, assert_over_limit, cgroups_of, has_cgroup_v1, own_cgroups
from speculation import opener

MIB = 1 << 20


@pytest.fixture(scope="module")
def hog_program(tmp_path_factory):
    path = tmp_path_factory.mktemp("hog") / "hog"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-pthread", HOG, "-o", path], check=True)
    return path


@pytest.fixture
def hog(box, hog_program):
    shutil.copy(hog_program, box.workspace)


@pytest.fixture(params=["watchdog", pytest.param("cgroup v1", marks=pytest.mark.root)])
def mechanism(request, hog):
    """With no session bus in its environment, an ordinary user's specjail gets no scope from systemd."""
    if "MATRIX_MECHANISM" in os.environ:  # in a guest of test_kernels.py
        return os.environ["MATRIX_MECHANISM"]
    if request.param == "cgroup v1" and not has_cgroup_v1():
        pytest.skip("this machine has no writable cgroup v1 controllers")
    if request.param == "watchdog" and os.geteuid() == 0:
        pytest.skip("root gets cgroups")
    return request.param


def amount(layer):
    number, unit = re.match(r"([\d.]+)([KMGT]) by ", layer["detail"]).groups()
    return float(number) * 1024 ** ("KMGT".index(unit) + 1)


@pytest.mark.contract
def test_timeout_ends_a_command_that_ignores_signals(box):
    report = box.run(f"trap '' TERM INT HUP; sleep {UNTIL_ENDED}; echo survived", "--timeout", "200ms")
    assert (report.status, report["outcome"], report["exit_code"]) == (124, "timeout", 124)
    assert report["stdout"] == ""
    assert [event["hint"] for event in report.events("limit")] == ["raise --timeout"]
    assert report["usage"]["wall_ms"] >= 200
    assert box.output("sleep 0.3; echo survived", "--timeout", "100") == "survived\n"


@pytest.mark.contract
def test_timeout_ends_a_command_whose_output_nobody_reads(box):
    process = box.start(["yes"], "--timeout", "200ms", stderr=subprocess.DEVNULL)
    assert process.wait(UNTIL_ENDED) == 124


@pytest.mark.parametrize(
    ("command", "flag", "tight", "ample", "status", "words"),
    [
        ("./hog idle 0 1", "--timeout", "500ms", "100s", 124, "time-out: the time limit of 500ms passed"),
        ("./hog heap 100 1", "--memory", "32M", "256M", 123, "limit: the memory limit of 32M was exceeded"),
        ("./hog idle 0 30", "--pids", "10", "50", 123, "limit: the pids limit of 10 "),
        ("./hog deleted 3 4", "--disk", "4M", "32M", 123, "limit: the disk limit of 4M was exceeded"),
    ],
    ids=["timeout", "memory", "pids", "disk"],
)
@pytest.mark.contract
def test_a_limit_rolls_back_even_with_commit_always(
    box, mechanism, command, flag, tight, ample, status, words
):
    box.write("file", "old\n")
    before = snapshot(box.workspace)
    done = box.stream(f"echo new > file; {command} {UNTIL_ENDED}", "--commit=always", flag, tight)
    assert done.returncode == status, done.stderr
    assert words in done.stderr
    assert "rolled back" in done.stderr
    assert snapshot(box.workspace) == before
    assert box.leftovers() == []
    box.output(f"echo new > file; {command} 0", "--commit=always", flag, ample)
    assert box.read("file") == "new\n"


def test_layers_name_the_mechanism(box, mechanism):
    layers = box.run("true", "--memory", "64M", "--cpus", "0.5", "--pids", "20", "--disk", "1G")["layers"]
    assert {name: layers[name] for name in ("memory", "cpu", "pids", "disk")} == {
        "memory": {"enforced": True, "detail": f"64M by {mechanism}"},
        "cpu": {"enforced": True, "detail": f"0.5 by {mechanism}"},
        "pids": {"enforced": True, "detail": "20 by " + mechanism.replace("watch", "rlimit and watch")},
        "disk": {"enforced": True, "detail": "1G by rlimit and watchdog"},
    }


@pytest.mark.parametrize("flags", [(), ("--group", "g", "--group-idle", "1s")], ids=["alone", "in-a-group"])
@pytest.mark.full
def test_the_mechanism_outlasts_a_fork_a_rebuild_and_the_parent(box, mechanism, flags):
    def assert_limited(sandbox):
        report = json.loads(sandbox.attempt("exec", "--json", "-c", f"./hog heap 60 1 {UNTIL_ENDED}").stdout)
        assert (report["outcome"], report["layers"]["memory"]["detail"]) == ("limit", f"32M by {mechanism}")

    with contextlib.contextmanager(opener)(box) as open_sandbox:
        parent = open_sandbox("--memory", "32M", *flags)
        fork = parent.fork()
        for sandbox in fork, parent, parent, fork:
            assert_limited(sandbox)
        parent.do("discard")
        assert_limited(fork)


@pytest.mark.parametrize(
    "command",
    [
        "./hog heap 100 1",
        "./hog heap 2 50",
        "./hog shared 100 1",
        "./hog memfd 100 1",
        "./hog segment 10 10",
        "./hog deleted-shm 90 1",
        "head -c 90M /dev/zero > /dev/shm/file; ./hog idle 0 1",
        f"(setsid ./hog heap 35 1 {UNTIL_ENDED} &); ./hog heap 35 1",
    ],
)
@pytest.mark.contract
def test_memory_is_counted_over_the_whole_tree(box, mechanism, command):
    assert_over_limit(box.run(f"{command} {UNTIL_ENDED}", "--memory", "48M"), "--memory")
    assert "taken" in box.output(f"{command} {A_MOMENT}", "--memory", "160M")


def test_memory_left_in_dev_shm_counts_after_the_exit(box, mechanism):
    assert_over_limit(box.run(["fallocate", "-l", "6M", "/dev/shm/file"], "--memory", "4M"), "--memory")
    box.output(["fallocate", "-l", "6M", "/dev/shm/file"], "--memory", "32M")


@pytest.mark.parametrize("kind", ["inheritance 40", "spawner 40", "reserved 8192"])
def test_memory_that_is_shared_or_untouched_is_not_overcounted(box, mechanism, kind):
    assert box.output(f"./hog {kind} 1 {A_MOMENT}", "--memory", "64M") == "taken\n"


@pytest.mark.contract
def test_the_page_cache_is_not_memory(box, hog):
    box.output(f"head -c 100M /dev/zero > file; cat file > /dev/null; sleep {A_MOMENT}", "--memory", "32M")


def test_node_starts_under_a_memory_limit(box, mechanism):
    if not shutil.which("node", path=box.env["PATH"]):
        pytest.skip("Node.js is not installed")
    script = "new WebAssembly.Memory({initial: 1}); console.log('started')"
    assert box.output(["node", "-e", script], "--memory", "128M") == "started\n"


def test_address_sanitizer_starts_under_a_memory_limit(box, mechanism):
    program = box.compile(
        "checked", '#include <stdio.h>\nint main() { puts("started"); }', "-fsanitize=address"
    )
    if box.call(program).returncode:
        pytest.skip("AddressSanitizer does not work on this kernel")
    assert box.output([program], "--memory", "128M") == "started\n"


@pytest.mark.parametrize("greed", ["idle 0 40", "threads 40 1"])
@pytest.mark.contract
def test_pids_counts_processes_and_threads(box, mechanism, greed):
    report = box.run(f"./hog {greed} {UNTIL_ENDED}", "--pids", "20")
    assert_over_limit(report, "--pids")
    assert report["stdout"] == ""


def test_pids_allows_exactly_its_number(box, mechanism):
    assert box.output(["./hog", "idle", "0", "9", str(A_MOMENT)], "--pids", "10") == "taken\n"
    assert_over_limit(box.run(["./hog", "idle", "0", "10", str(UNTIL_ENDED)], "--pids", "10"), "--pids")


@pytest.mark.contract
def test_pids_counts_only_what_runs_at_once(box, mechanism):
    box.output("for i in $(seq 100); do /bin/true; done", "--pids", "4")


def test_pids_ignores_the_users_other_processes(box, mechanism):
    assert box.spawn("./hog", "idle", "0", "30", str(UNTIL_ENDED)).stdout.readline() == "taken\n"
    assert box.output("./hog idle 0 5 0", "--pids", "10") == "taken\n"


def test_under_the_default_limit_no_fork_is_refused_before_the_watchdog_can_look(box):
    report = box.run(["bash", "-c", "ulimit -u"])
    limit, _, mechanism = report["layers"]["pids"]["detail"].split(" ", 2)
    ours = resource.getrlimit(resource.RLIMIT_NPROC)[1] % 2**64
    if "watchdog" not in mechanism:
        pytest.skip("this user gets a cgroup, which counts the forks that it refuses")
    assert int(report["stdout"]) == min(2 * int(limit), ours)
    assert box.output(["bash", "-c", "ulimit -u"], "--pids", "10") == "12\n"


def test_pids_is_noticed_when_the_command_gives_up_at_once(box, mechanism):
    script = f"for i in $(seq 40); do sleep {UNTIL_ENDED} & done"
    assert_over_limit(box.run(["sh", "-c", script], "--pids", "10"), "--pids")
    box.output(["sh", "-c", script], "--pids", "50")


@pytest.mark.parametrize(
    "command",
    [
        "head -c 12M /dev/zero > file",
        "head -c 12M /dev/zero > /tmp/file",
        "head -c 12M /dev/zero > ~/file",
        "for d in . /tmp /var/tmp ~; do head -c 1500K /dev/zero > $d/file; done",
        "head -c 6M /dev/zero | split -b 4K -a 4 - /tmp/",
        "mkdir /tmp/d; for i in 1 2; do head -c 3M /dev/zero > /tmp/d/$i; done; chmod 0 /tmp/d",
        "echo >> large",
    ],
)
@pytest.mark.contract
def test_disk_counts_every_place(box, command):
    box.write("large", bytes(3 * MIB) + b"x" * (2 * MIB))
    assert_over_limit(box.run(command, "--disk", "4M"), "--disk")
    box.output(command, "--disk", "32M")


def test_disk_ends_a_command_that_is_still_running(box, mechanism):
    command = "for i in 1 2 3 4; do head -c 3M /dev/zero > $i; done; sleep"
    assert_over_limit(box.run(f"{command} {UNTIL_ENDED}; echo survived", "--disk", "4M"), "--disk")
    box.output(f"{command} {A_MOMENT}", "--disk", "32M")


@pytest.mark.contract
def test_disk_names_the_limit_for_a_file_that_is_too_large(box):
    assert_over_limit(box.run(["truncate", "-s", "1G", "sparse"], "--disk", "4M"), "--disk")
    box.output(["truncate", "-s", "2M", "sparse"], "--disk", "4M")


def test_disk_does_not_count_deleted_files_in_memory(box, hog):
    assert box.output("./hog deleted-shm 3 4 1.3", "--disk", "4M") == "taken\n"


@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_disk_does_not_count_the_workspace(box, mode):
    box.write("large", b"x" * (8 * MIB))
    flags = "--disk", "4M", "--workspace-mode", mode
    box.output("cat large > /dev/null; head -c 1M large > new", *flags)
    assert_over_limit(box.run("head -c 3M large > a; cp a b", *flags), "--disk")


@pytest.mark.parametrize(
    "command", ["./hog milliseconds 200 2 0", "for i in $(seq 40); do ./hog milliseconds 8 1 0; done"]
)
def test_cpus_bounds_the_share_of_the_whole_tree(box, mechanism, command):
    # Load on the machine can only lower the share, so this is no test of speed.
    report = box.run(command, "--cpus", "0.2")
    assert report.status == 0, report
    assert 300 <= report["usage"]["cpu_ms"] <= 0.2 * report["usage"]["wall_ms"] + 200


def test_only_cpus_stops_a_command(box):
    script = """if True:
        import signal, time
        resumed = []
        signal.signal(signal.SIGCONT, lambda *_: resumed.append(1))
        while time.process_time() < 0.3 and not resumed: pass
        print(bool(resumed))"""
    assert box.output([PYTHON, "-c", script], "--cpus", "0.02") == "True\n"
    assert box.output([PYTHON, "-c", script], "--cpus", "64") == "False\n"


@pytest.mark.full
def test_cpus_ends_processes_that_run_on_when_stopped(box, hog):
    assert_over_limit(box.run(f"./hog restless 5000 {os.cpu_count()} 0", "--cpus", "0.01"), "--cpus")
    assert box.output("./hog restless 100 1 0", "--cpus", "0.5") == "taken\n"


def test_defaults_follow_the_machine(box, mechanism):
    layers = box.run("true")["layers"]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert amount(layers["memory"]) == pytest.approx(memory * 3 / 4, rel=0.01)
    assert 0 < amount(layers["disk"]) < shutil.disk_usage(box.top).total
    assert layers["pids"]["detail"].startswith("4096 by ")
    assert [layers[name]["enforced"] for name in ("memory", "pids", "disk", "cpu")] == [
        True,
        True,
        True,
        False,
    ]


@pytest.mark.full
def test_the_default_pids_limit_is_in_force(box, mechanism):
    assert_over_limit(box.run(f"./hog threads 4200 1 {UNTIL_ENDED}"), "--pids")
    assert box.output("./hog threads 4200 1 0", "--pids", "4300") == "taken\n"


@pytest.mark.root
def test_the_default_disk_limit_is_in_force(box):
    box.scratch.mkdir()
    mount = f'mount -t tmpfs -o size=64M,mode=700 none {box.scratch} && exec "$@"'
    small_disk = "unshare", "--mount", "sh", "-c", mount, "sh"
    report = box.run("head -c 56M /dev/zero > /tmp/file", under=small_disk)
    assert_over_limit(report, "--disk")
    assert amount(report["layers"]["disk"]) == pytest.approx(48 * MIB, rel=0.01)
    box.output("head -c 32M /dev/zero > /tmp/file", under=small_disk)


def test_usage_covers_the_children(box, mechanism):
    usage = box.run("./hog milliseconds 100 2 0; ./hog heap 64 1 0.2")["usage"]
    assert 200 <= usage["cpu_ms"] <= usage["wall_ms"] * os.cpu_count()
    assert usage["wall_ms"] >= 300
    assert 63 * 1024 <= usage["max_rss_kb"] <= 80 * 1024
    assert box.run(["true"])["usage"]["max_rss_kb"] < 16 * 1024


def test_usage_is_reported_after_a_limit(box, mechanism):
    report = box.run(f"./hog milliseconds 100 1 0; ./hog idle 0 30 {UNTIL_ENDED}", "--pids", "10")
    assert_over_limit(report, "--pids")
    assert report["usage"]["cpu_ms"] >= 100


@pytest.mark.root
@pytest.mark.skipif(not has_cgroup_v1(), reason="this machine has no writable cgroup v1 controllers")
class TestCgroupV1:
    def start(self, box, *flags):
        process = box.start("echo $SPECJAIL_ID; read line", *flags, stdin=subprocess.PIPE)
        return process, process.stdout.readline().strip()

    def test_cgroups_are_made_below_our_own_and_removed(self, box):
        process, run_id = self.start(box, "--memory", "64M", "--cpus", "0.5", "--pids", "20")
        made = {name: own_cgroups()[name] / f"specjail-{run_id}" for name in ("memory", "cpu", "pids")}
        assert cgroups_of(run_id) == sorted(made.values())
        assert int((made["memory"] / "memory.limit_in_bytes").read_text()) == 64 * MIB
        assert int((made["cpu"] / "cpu.cfs_quota_us").read_text()) == 50000
        for path in made.values():
            assert len((path / "cgroup.procs").read_text().split()) == 2
        assert Path(f"/proc/{process.pid}/cgroup").read_text() == Path("/proc/self/cgroup").read_text()
        process.communicate("\n")
        assert (process.returncode, cgroups_of(run_id)) == (0, [])

    def test_the_defaults_are_set(self, box):
        process, run_id = self.start(box)
        own = own_cgroups()
        memory = int((own["memory"] / f"specjail-{run_id}/memory.limit_in_bytes").read_text())
        tasks = int((own["pids"] / f"specjail-{run_id}/pids.max").read_text())
        process.communicate("\n")
        assert memory == pytest.approx(
            os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 / 4, rel=0.01
        )
        assert tasks == 4096 + 1

    def test_no_run_leaves_a_cgroup(self, box):
        ids = [box.run("sleep 9 & sleep 9 &", "--cpus", "1")["id"] for _ in range(40)]
        ids += [box.run("sleep 9 & sleep 9", "--timeout", "10ms")["id"] for _ in range(10)]
        assert [path for run_id in ids for path in cgroups_of(run_id)] == []

    def test_the_next_run_removes_a_cgroup_that_was_still_busy(self, box):
        process, run_id = self.start(box)
        straggler = box.spawn("sleep", "60")
        (cgroups_of(run_id)[0] / "cgroup.procs").write_text(str(straggler.pid))
        process.communicate("\n")
        straggler.kill()
        straggler.wait()
        assert len(cgroups_of(run_id)) == 1
        box.output("true")
        assert (cgroups_of(run_id), box.leftovers()) == ([], [])

    def test_the_next_run_removes_the_cgroups_of_a_killed_one(self, box):
        process, run_id = self.start(box, "--cpus", "1")
        process.kill()
        process.wait()
        assert len(cgroups_of(run_id)) == 3
        wait_for(
            lambda: not any((path / "tasks").read_text() for path in cgroups_of(run_id)), "the sandbox's end"
        )
        box.output("true")
        assert (cgroups_of(run_id), box.leftovers()) == ([], [])
