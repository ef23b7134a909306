"""The core of this suite, run by an ordinary user in guests with Debian 12's two kernels."""

import fcntl
import shlex
import shutil
import subprocess

import pytest

from guest import AS_USER, CACHE, DELEGATED, Guest
from harness import PYTHON, REPOSITORY

# QEMU needs no privilege. But the ordinary user that root invents has neither the kernels' cache nor apt.
pytestmark = [pytest.mark.full, pytest.mark.root]

LANDLOCK_ABI = {"6.1": 2, "6.12": 6}
CORE = {
    "run": ["exit_code_is_the_commands_own", "changes_stay_off_the_host"],
    "view": ["all_seven_namespaces_are_new", "a_host_socket_under_read_leads_nowhere"],
    "landlock": ["proc_is_mounted_writable_and_only_landlock_guards_it"],
    "masks": ["mask_covers_files_and_directories"],
    "syscalls": ["a_violation_kills_every_process"],
    "limits": [
        "timeout_ends_a_command_that_ignores_signals",
        "a_limit_rolls_back_even_with_commit_always",
        "layers_name_the_mechanism",
        "cpus_bounds_the_share_of_the_whole_tree[-./hog]",
        "the_mechanism_outlasts_a_fork_a_rebuild_and_the_parent",
    ],
    "commit": ["further_roots_land_and_are_undone_together"],
    "conflicts": ["a_file_that_the_host_removes_does_not_come_back[rm file-sed]"],
    "undo": ["untracked_files_come_back"],
    "overlay_gaps": ["renaming_a_directory[nested]", "hard_links[move-the-directory-and-write]"],
    "net_refusals": ["a_port_is_allowed_for_its_own_name_only"],
    "open": ["list_diff_commit_and_undo"],
    "checkpoints": ["rollback_restores_every_place_and_fork_takes_them_along"],
    "group": ["home_and_tmp_are_shared_and_the_workspace_is_not"],
    "hook_run": ["log_and_undo"],
}
CHECKOUT = "/opt/checkout"
# Without the assertion plugins of others, which take long to load in emulation.
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -p no:cacheprovider --full --sandbox process"
# Stands in for build/specjail. With delegation, each start gets a cgroup of its own, as under systemd-run.
LAUNCHER = f"""#!/bin/sh
if [ -e /run/delegating ]; then
    mkdir {DELEGATED}/run-$$ && echo 0 > {DELEGATED}/run-$$/cgroup.procs || exit
fi
exec /opt/specjail "$@"
"""
ETC = {
    "hosts": "127.0.0.1 localhost\n",
    "resolv.conf": "",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    "ssl/certs/ca-certificates.crt": "",
    "ssl/openssl.cnf": "",
}


def stage(root):
    """Puts the suite where the guest's disk is made from. Returns the ids of the tests in CORE."""
    checkout = root / CHECKOUT[1:]
    shutil.copytree(REPOSITORY / "tests", checkout / "tests")
    shutil.copy(REPOSITORY / "pytest.ini", checkout)
    shutil.copytree("/etc/alternatives", root / "etc/alternatives", symlinks=True)
    files = {root / "etc" / name: text for name, text in ETC.items()} | {
        checkout / "build/specjail": LAUNCHER
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (checkout / "build/specjail").chmod(0o755)
    # This also leaves the modules compiled.
    modules = " ".join(f"tests/e2e/test_{module}.py" for module in CORE)
    listing = f"env -i {PYTEST} --collect-only -m 'not root' {modules}"
    found = subprocess.check_output(listing, shell=True, cwd=checkout, text=True).splitlines()
    return [test for module, names in CORE.items() for name in names for test in cases(found, module, name)]


def cases(found, module, name):
    function, _, parameter = name.removesuffix("]").partition("[")
    stem = f"tests/e2e/test_{module}.py::test_{function}"
    chosen = [test for test in found if test.partition("[")[0] == stem and parameter in test[len(stem) :]]
    assert chosen, f"there is no {stem}"
    return chosen


@pytest.fixture(scope="module", params=LANDLOCK_ABI)
def guest(request, tmp_path_factory):
    top = tmp_path_factory.mktemp("guest")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "turn", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)  # one guest at a time
        core = stage(top / "root")
        guest = Guest(top, request.param)
        guest.series, guest.core = request.param, core
        try:
            guest.await_boot()
            guest.delegate()
            guest.shell(f"""
                echo +memory +cpu +pids > {DELEGATED}/cgroup.subtree_control
                mkdir {DELEGATED}/suite""")
            yield guest
        finally:
            guest.stop()


@pytest.mark.parametrize("mechanism", ["cgroup v2", "watchdog"], ids=["delegated", "not-delegated"])
def test_the_core_suite(guest, mechanism):
    assert guest.shell("uname -r").startswith(f"{guest.series}.")
    delegate = f"touch /run/delegating; echo 0 > {DELEGATED}/suite/cgroup.procs"
    launcher = f"{delegate if mechanism == 'cgroup v2' else 'rm -f /run/delegating'}; {AS_USER}"
    layers = guest.run(f"{launcher} sh -c 'shift; exec {CHECKOUT}/build/specjail \"$@\"' -", "true")["layers"]
    assert layers["landlock"] == {"enforced": True, "detail": f"ABI {LANDLOCK_ABI[guest.series]}"}
    assert layers["memory"]["detail"].endswith(f" by {mechanism}")

    settings = f"env -C {CHECKOUT} LANG=C.UTF-8 MATRIX_MECHANISM='{mechanism}'"
    status, output, errors = guest.call(
        f"{launcher} {settings} {PYTEST} --durations=8 {shlex.join(guest.core)}"
    )
    print(output, errors)
    assert status == 0
    assert output.splitlines()[-1].startswith(f"{len(guest.core)} passed in ")
    guest.assert_gone("find /sys/fs/cgroup -name 'specjail-*'")


def test_root_in_the_root_cgroup_waits_for_no_lock(guest):
    held = "exec 9< /sys/fs/cgroup; flock 9; echo 0 > /sys/fs/cgroup/cgroup.procs"
    report = guest.run(f"{held}; cd /root/work; exec env HOME=/root", "true")
    assert (report.status, report["layers"]["pids"]["detail"]) == (0, "4096 by cgroup v2")
    guest.assert_gone("find /sys/fs/cgroup -name 'specjail-*'")
