"""The cross build's process jail, for an ordinary user in an emulated guest with Debian 12's arm64 kernel."""

import shlex
import shutil
import subprocess

import pytest

from guest import AARCH64, AS_USER, Guest
from harness import REPOSITORY

# QEMU needs no privilege. But the ordinary user that root invents has neither the kernels' cache nor apt.
pytestmark = [pytest.mark.full, pytest.mark.root]


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    for program in "qemu-system-aarch64", "aarch64-linux-gnu-gcc":
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    built = subprocess.run([REPOSITORY / "tools/cross-aarch64.sh", "specjail"])
    if built.returncode == 77:
        pytest.skip("apt offers no arm64 libraries here")
    built.check_returncode()
    specjail = REPOSITORY / "build-aarch64/specjail"
    guest = Guest(tmp_path_factory.mktemp("guest"), machine=AARCH64, specjail=specjail)
    try:
        guest.await_boot()
        assert guest.shell("uname -m") == "aarch64\n"
        yield guest
    finally:
        guest.stop()


def bare(guest, script):
    return guest.shell(f"{AS_USER} sh -ec {shlex.quote(script)}")


def test_a_command_edits_commits_and_is_undone(guest):
    bare(guest, "rm -rf *; echo old > edited; echo old > gone")
    command = "echo new > edited; rm gone; uname -m > made"
    report = guest.run(AS_USER, command)
    assert (report.status, report["workspace_mode"]) == (0, "overlay"), report
    assert report.kinds == {"edited": "modified", "gone": "deleted", "made": "added"}
    assert "-old\n+new\n" in report["patch"], report
    assert bare(guest, "grep '' *") == "edited:old\ngone:old\n"
    assert guest.run(AS_USER, command, "--commit")["disposition"] == "committed"
    assert bare(guest, "grep '' *") == "edited:new\nmade:aarch64\n"
    assert bare(guest, "/opt/specjail undo --quiet; grep '' *") == "edited:old\ngone:old\n"


def test_a_directory_is_renamed(guest):
    """The overlay refuses that, so init steps in when seccomp tells of the call. mv would copy instead."""
    bare(guest, "rm -rf *; mkdir -p old/inner; echo text > old/inner/file")
    report = guest.run(AS_USER, "perl -e 'rename q(old), q(new) or die $!'", "--commit")
    assert (report.status, report["workspace_mode"]) == (0, "overlay"), report
    assert bare(guest, "ls; cat new/inner/file") == "new\ntext\n"


def test_a_violation_names_the_call(guest):
    command = "strace -o /dev/null true; echo survived"
    report = guest.run(AS_USER, command)
    assert (report.status, report["outcome"], report["stdout"]) == (123, "violation", ""), report
    assert "ptrace" in report.events("syscall")[0]["detail"]
    assert guest.run(AS_USER, command, "--syscalls", "debug")["stdout"] == "survived\n"


def test_landlock_is_enforced(guest):
    """/proc is mounted writable, so nothing else refuses this."""
    command = "echo name > /proc/self/comm"
    report = guest.run(AS_USER, command)
    assert report["layers"]["landlock"] == {"enforced": True, "detail": "ABI 2"}
    assert report.status != 0 and "Permission denied" in report["stderr"]
    bare(guest, command)


def test_a_secret_is_masked(guest):
    bare(guest, "mkdir -p ~/.ssh; echo dummy > ~/.ssh/id_ed25519; echo shown > ~/other")
    command = "cat ~/other ~/.ssh/id_ed25519"
    assert guest.run(AS_USER, command, "--read", "/home/user")["stdout"] == "shown\n"
    unmasked = guest.run(AS_USER, command, "--read", "/home/user", "--unmask", "/home/user/.ssh")
    assert unmasked["stdout"] == "shown\ndummy\n"


def test_no_canary_gets_through(guest):
    report = guest.json(AS_USER, "doctor", "--json", "--profile", "full")
    canaries = {check["name"]: check for check in report["checks"] if check["name"].startswith("canary.")}
    unwell = {name: check["detail"] for name, check in canaries.items() if check["status"] != "ok"}
    assert report.status == 0, report
    assert len(canaries) > 1 and set(unwell) <= {"canary.cpu"}, unwell
