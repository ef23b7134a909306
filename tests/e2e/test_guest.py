"""The jail, doctor and limits on Debian 12's kernel (Landlock ABI 2), with cgroup v2 and systemd."""

import pytest

from guest import AS_USER, DELEGATED, Guest
from limits import UNTIL_ENDED, assert_over_limit

# QEMU needs no privilege. But the ordinary user that root invents has neither the kernel's cache nor apt.
pytestmark = [pytest.mark.full, pytest.mark.root]

ROOT = "cd /root/work; exec env HOME=/root"
IN_DELEGATED = f"echo 0 > {DELEGATED}/cgroup.procs; {AS_USER}"
IN_SESSION = f"{AS_USER} XDG_RUNTIME_DIR=/run/user/1000"
WITH_CGROUPS = {"delegated": IN_DELEGATED, "user-scope": IN_SESSION, "root-scope": ROOT}
with_cgroups = pytest.mark.parametrize("launcher", WITH_CGROUPS.values(), ids=WITH_CGROUPS)

FIND_OURS = "find /sys/fs/cgroup -name 'specjail-*'"


def until(condition):
    return f"for i in $(seq 1000); do if {condition}; then break; fi; sleep 0.1; done; {condition}"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    guest = Guest(tmp_path_factory.mktemp("guest"))
    try:
        guest.await_boot()
        guest.delegate()
        yield guest
    finally:
        guest.stop()


def as_user(guest, script):
    return guest.shell(f"{AS_USER} sh -ec '{script}'")


def assert_no_cgroup_is_left(guest):
    guest.shell(until(f'[ -z "$({FIND_OURS})" ]'))
    assert guest.shell(f"cat {DELEGATED}/cgroup.subtree_control").strip() == ""


@pytest.mark.parametrize(
    ("launcher", "work"), [(AS_USER, "/home/user/work"), (ROOT, "/root/work")], ids=["user", "root"]
)
def test_a_transaction_on_abi_2(guest, launcher, work):
    guest.shell(
        f"{launcher} sh -ec 'rm -rf *; mkdir d; echo old > d/file; echo old > edited; echo old > gone'"
    )
    command = "echo new > edited; rm gone; mkdir e; /usr/bin/perl -e 'rename q(d), q(e/d) or die $!'"
    report = guest.run(launcher, command)
    assert (report.status, report["workspace_mode"]) == (0, "overlay"), report
    assert report["layers"]["landlock"] == {"enforced": True, "detail": "ABI 2"}
    assert report.kinds["edited"] == "modified"
    assert "+new" in report["patch"]
    assert guest.shell(f"cd {work}; cat edited gone d/file") == "old\n" * 3
    assert guest.run(launcher, command, "--commit")["disposition"] == "committed"
    assert guest.shell(f"cd {work}; ls; cat edited e/d/file") == "e\nedited\nnew\nold\n"
    assert guest.shell("find /tmp/agent-sandbox* -mindepth 1") == ""


def test_the_mounts_stop_truncation_which_abi_2_does_not(guest):
    as_user(guest, "mkdir -p ~/shown; echo text > ~/shown/file")
    truncate = 'perl -e "truncate q(/home/user/shown/file), 0 or die"'
    report = guest.run(AS_USER, f"cat ~/shown/file; {truncate}", "--read", "/home/user/shown")
    assert (report.status != 0, report["stdout"]) == (True, "text\n")
    assert as_user(guest, f"cat ~/shown/file; {truncate}; cat ~/shown/file") == "text\n"


def test_a_violation_names_the_call(guest):
    report = guest.run(AS_USER, "strace true; echo survived")
    assert (report.status, report["outcome"], report["stdout"]) == (123, "violation", "")
    assert "ptrace" in report.events("syscall")[0]["detail"]
    as_user(guest, "strace true")


def test_the_strict_profile_needs_no_tcp_rules(guest):
    assert guest.json(AS_USER, "run", "--json", "--syscalls", "strict", "--", "/bin/true").status == 0


@pytest.mark.parametrize("launcher", [*WITH_CGROUPS.values(), AS_USER], ids=[*WITH_CGROUPS, "watchdog"])
def test_doctor(guest, launcher):
    report = guest.json(launcher, "doctor", "--json", "--profile", "full")
    checks = {check["name"]: check for check in report["checks"] if not check["name"].startswith("hook.")}
    unwell = {name: check["detail"] for name, check in checks.items() if check["status"] != "ok"}
    assert report.status == 0, unwell
    # Debian 12's runsc is too old.
    optional = {"cgroups", "gvisor", "kvm", "opa", "canary.cpu"}
    assert set(unwell) <= optional | (set() if launcher == ROOT else {"ebpf"})
    assert checks["landlock"]["detail"] == "ABI 2"
    assert (checks["cgroups"]["detail"] == "v2: memory cpu pids") == (launcher != AS_USER)
    assert_no_cgroup_is_left(guest)


@with_cgroups
@pytest.mark.parametrize(
    ("greed", "flag", "tight", "ample"),
    [("heap 8 8", "--memory", "32M", "128M"), ("idle 0 20", "--pids", "10", "30")],
)
def test_cgroup_v2_ends_a_greedy_command(guest, launcher, greed, flag, tight, ample):
    report = guest.run(launcher, f"/opt/hog {greed} {UNTIL_ENDED}", flag, tight)
    assert_over_limit(report, flag)
    assert report["layers"][flag[2:]]["detail"] == f"{tight} by cgroup v2"
    assert report["stdout"] == ""
    assert guest.run(launcher, f"/opt/hog {greed} 0", flag, ample)["stdout"] == "taken\n"
    assert_no_cgroup_is_left(guest)


@with_cgroups
def test_cgroup_v2_bounds_the_processor(guest, launcher):
    report = guest.run(launcher, "/opt/hog milliseconds 300 2 0", "--cpus", "0.25")
    assert (report.status, report["layers"]["cpu"]["detail"]) == (0, "0.25 by cgroup v2")
    assert 600 <= report["usage"]["cpu_ms"] <= 0.25 * report["usage"]["wall_ms"] + 200


def test_defaults_use_a_delegated_cgroup_but_ask_for_no_scope(guest):
    assert guest.run(IN_DELEGATED, "true")["layers"]["pids"]["detail"] == "4096 by cgroup v2"
    assert guest.run(IN_SESSION, "true")["layers"]["pids"]["detail"] == "4096 by rlimit and watchdog"


def test_without_a_bus_the_watchdog_takes_over(guest):
    report = guest.run(AS_USER, f"/opt/hog heap 8 8 {UNTIL_ENDED}", "--memory", "32M")
    assert_over_limit(report, "--memory")
    assert report["layers"]["memory"]["detail"] == "32M by watchdog"


def test_a_cgroup_that_is_shared_is_left_alone(guest):
    report = guest.run(f"echo 0 > {DELEGATED}/cgroup.procs; {AS_USER} timeout 500", "true", "--memory", "32M")
    assert (report.status, report["layers"]["memory"]["detail"]) == (0, "32M by watchdog")


@with_cgroups
def test_kill_9_leaves_nothing_after_the_next_run(guest, launcher):
    made = guest.shell(f"""
        rm -f /run/started
        ({launcher} /opt/specjail run --memory 64M -- /opt/hog idle 0 2 90) > /run/started &
        {until("[ -s /run/started ]")}
        {FIND_OURS} | sort
        kill -9 $!
        {until("! pgrep -x hog > /dev/null")}""").split()
    assert made[-1] == made[-2] + "-supervisor"
    assert made[-2].startswith(DELEGATED if launcher == IN_DELEGATED else made[0])
    assert made[0].endswith(".scope") == (launcher != IN_DELEGATED)
    assert guest.run(ROOT if launcher == ROOT else AS_USER, "true").status == 0
    assert_no_cgroup_is_left(guest)
    assert guest.shell("find /tmp/agent-sandbox* -mindepth 1") == ""


@pytest.mark.parametrize("launcher", [IN_DELEGATED, AS_USER], ids=["delegated", "watchdog"])
def test_the_default_memory_limit_is_in_force(guest, launcher):
    """Only in a guest can a test take more than three quarters of the machine."""
    assert_over_limit(guest.run(launcher, f"/opt/hog heap 760 1 {UNTIL_ENDED}"), "--memory")
    assert guest.run(launcher, "/opt/hog heap 760 1 1", "--memory", "900M")["stdout"] == "taken\n"
