"""specjail doctor: content where all works, and naming the fix when a primitive is really taken away."""

import json
import os
import re

import pytest

from gate import OPA, needs_opa
from harness import REPOSITORY, SPECJAIL, snapshot
from limits import has_cgroup_v1

APPARMOR_SETTING = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
BASIC = [
    "namespaces",
    "proc",
    "landlock",
    "seccomp",
    "scratch",
    "state",
    "cgroups",
    "ebpf",
    "libgit2",
    "opa",
    "gateway",
    "kvm",
    "microvm",
    "sandbox",
    "gvisor",
]
HOOKS = ["hook.antigravity", "hook.claude", "hook.codex", "hook.gemini", "hook.opencode"]
CANARIES = ["mask", "view", "read-only", "landlock", "environment", "network", "processes", "violation"]
CANARIES += ["allow-list", "timeout", "memory", "pids", "disk", "cpu"]


def examine(box, *flags, under=(), **options):
    done = box.call(*under, SPECJAIL, "doctor", "--json", *flags, **options)
    report = json.loads(done.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert report["version"] == 1
    assert report["ok"] == all(check["status"] != "fail" for check in checks.values())
    assert done.returncode == (0 if report["ok"] else 1)
    return checks


def failed(checks):
    return [name for name, check in checks.items() if check["status"] == "fail"]


def injecting(call, tampering):
    return "strace", "-f", "-qq", "-o", "/dev/null", "-e", f"trace={call}", "-e", f"inject={call}:{tampering}"


def in_own_namespace(script):
    """Runs shell text with the capabilities of a new user namespace, and then the program without them."""
    script += '; exec setpriv --inh-caps -all --ambient-caps -all "$@"'
    return "unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-ec", script, "sh"


def assert_nothing_runs(box, under, cause):
    done = box.call(*under, *box.command("echo ran"))
    assert (done.returncode, done.stdout) == (125, "")
    assert len(done.stderr.splitlines()) == 1
    assert cause in done.stderr.lower()


@pytest.mark.parametrize("caller", ["user", pytest.param("root", marks=pytest.mark.root)])
def test_all_is_well_here(box, caller):
    box.cli("list")
    before = snapshot(box.home)
    checks = examine(box, "--profile", "full")
    assert list(checks) == BASIC + [f"canary.{name}" for name in CANARIES] + HOOKS
    assert failed(checks) == []
    # There may be no cgroup to have, and on a busy machine a loop is slow without any limit.
    assert {name for name in checks if checks[name]["status"] != "ok"} <= {
        "cgroups",
        "ebpf",
        "kvm",
        "opa",
        "canary.cpu",
        *HOOKS,
    }
    assert (snapshot(box.home), box.leftovers()) == (before, [])


@needs_opa
def test_opa_is_tried_by_compiling(box):
    def row(*directories):
        return examine(box, env={"PATH": os.pathsep.join(map(str, directories))})["opa"]

    assert row(os.path.dirname(OPA))["status"] == "ok"
    for directory in box.workspace, box.outside:
        box.write(directory / "opa", "#!/bin/sh\necho broken >&2; exit 1\n", 0o755)
    missing, broken = row(box.workspace), row(box.outside)
    assert (missing["status"], broken["status"]) == ("warn", "warn")
    assert "not on PATH" in missing["detail"] and "conda-forge" in missing["fix"]
    assert "broken" in broken["detail"]


def test_the_text_has_one_row_for_each_check(box):
    done = box.cli("doctor")
    rows = [line.split()[:2] for line in done.stdout.splitlines() if not line.startswith(" ")]
    assert (done.returncode, [name for _, name in rows]) == (0, BASIC + HOOKS)
    assert "\x1b" not in done.stdout


def test_the_text_shows_the_fix(box):
    done = box.call(*injecting("landlock_create_ruleset", "error=EOPNOTSUPP"), SPECJAIL, "doctor")
    assert done.returncode == 1
    assert "fail  landlock" in done.stdout
    assert "      fix: add landlock to the lsm= list" in done.stdout


def test_an_unknown_profile_is_refused(box):
    done = box.cli("doctor", "--profile", "banana")
    assert (done.returncode, done.stdout) == (125, "")
    assert "banana" in done.stderr


@pytest.mark.root
def test_root_gets_cgroup_v1(box):
    if not has_cgroup_v1():
        pytest.skip("this machine has no writable cgroup v1 controllers")
    assert examine(box)["cgroups"]["detail"] == "v1: memory cpu pids"


def test_no_cgroup_is_only_a_warning(box):
    checks = examine(box, under=in_own_namespace("mount -t tmpfs -o ro none /sys/fs/cgroup"))
    assert (failed(checks), checks["cgroups"]["status"]) == ([], "warn")
    assert "systemd" in checks["cgroups"]["fix"]


@pytest.mark.parametrize("kind", ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"])
def test_namespaces_that_are_switched_off(box, kind):
    assert (
        failed(examine(box, under=in_own_namespace(f"echo 100 > /proc/sys/user/max_{kind}_namespaces"))) == []
    )
    under = in_own_namespace(f"echo 0 > /proc/sys/user/max_{kind}_namespaces")
    checks = examine(box, "--profile", "full", under=under)
    assert failed(checks) == ["namespaces", "sandbox"]
    assert f"sysctl user.max_{kind}_namespaces=" in checks["namespaces"]["fix"]
    assert_nothing_runs(box, under, "namespace")


def test_namespaces_that_a_container_forbids(box):
    under = injecting("unshare", "error=EPERM")
    checks = examine(box, under=under)
    assert failed(checks) == ["namespaces", "sandbox"]
    if not os.path.exists(APPARMOR_SETTING):
        assert "seccomp=unconfined" in checks["namespaces"]["fix"]
    assert_nothing_runs(box, under, "namespace")


def test_namespaces_that_apparmor_restricts(box):
    """A mock of Ubuntu: its setting is on, and a new user namespace may not mount."""
    setting = f"mount -t tmpfs none /proc/sys/kernel; echo 1 > {APPARMOR_SETTING}"
    checks = examine(box, under=(*in_own_namespace(setting), *injecting("mount", "error=EACCES")))
    assert checks["namespaces"]["status"] == "fail"
    assert "apparmor_parser" in checks["namespaces"]["fix"]
    name = re.sub("[^A-Za-z0-9]", ".", SPECJAIL[1:])
    packaged = (REPOSITORY / "packaging/apparmor.in").read_text()
    (opening,) = re.findall("(?m)^profile .*", packaged.replace("@NAME@", name).replace("@PATH@", SPECJAIL))
    advice = f"'abi <abi/4.0>, {opening} userns, }}' to /etc/apparmor.d/{name},"
    assert advice in checks["namespaces"]["fix"]


def test_a_proc_that_is_partly_covered(box):
    under = in_own_namespace("mount --bind /dev/null /proc/uptime")
    checks = examine(box, under=under)
    assert failed(checks) == ["proc", "sandbox"]
    assert "systempaths=unconfined" in checks["proc"]["fix"]
    assert_nothing_runs(box, under, "/proc")


@pytest.mark.parametrize(
    ("call", "tampering", "row", "fix"),
    [
        ("landlock_create_ruleset", "error=ENOSYS", "landlock", "CONFIG_SECURITY_LANDLOCK"),
        ("landlock_create_ruleset", "error=EOPNOTSUPP", "landlock", "lsm="),
        ("landlock_create_ruleset", "retval=1", "landlock", "Linux 5.19"),
        ("landlock_restrict_self", "error=EPERM", "landlock", "container"),
        ("seccomp", "error=EINVAL", "seccomp", "CONFIG_SECCOMP_FILTER"),
        ("seccomp", "error=EBUSY", "seccomp", "outside the sandbox"),
    ],
)
def test_a_call_that_fails(box, call, tampering, row, fix):
    assert failed(examine(box, under=injecting(call, "delay_enter=1"))) == []
    checks = examine(box, under=injecting(call, tampering))
    assert failed(checks) == [row, "gateway", "sandbox"]
    assert fix in checks[row]["fix"]
    assert_nothing_runs(box, injecting(call, tampering), row)


def test_a_canary_finds_a_layer_that_only_pretends(box):
    checks = examine(box, "--profile", "full", under=injecting("landlock_restrict_self", "retval=0"))
    assert failed(checks) == ["landlock", "canary.landlock"]


def test_a_scratch_directory_that_cannot_be_used(box):
    checks = examine(box, env={"SPECJAIL_SCRATCH_DIR": box.write(box.outside / "file")})
    assert failed(checks) == ["scratch", "sandbox"]
    assert "SPECJAIL_SCRATCH_DIR" in checks["scratch"]["fix"]


def test_a_scratch_directory_that_cannot_hold_an_overlay(box):
    box.scratch.mkdir()
    checks = examine(box, under=in_own_namespace(f"mount -t ramfs -o mode=700 none {box.scratch}"))
    assert (failed(checks), checks["scratch"]["status"], checks["sandbox"]["status"]) == ([], "warn", "warn")
    assert "copy" in checks["sandbox"]["detail"]


def test_a_state_directory_that_cannot_be_used(box):
    checks = examine(box, env={"XDG_STATE_HOME": box.write(box.outside / "file")})
    assert failed(checks) == ["state"]
    assert "XDG_STATE_HOME" in checks["state"]["fix"]
