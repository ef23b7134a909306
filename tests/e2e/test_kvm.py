"""The micro-VM under QEMU with KVM, for an ordinary user in the group `kvm`.

The KVM is that of Debian 12's kernel, in a guest whose emulated processor has AMD's SVM. That is slow, so all
tests share one boot of it, and one size of micro-VM.
"""

import json
import shlex
import shutil

import pytest

import machines
from guest import AS_USER, WITH_KVM, Guest
from harness import PYTHON, REPOSITORY

# QEMU needs no privilege. But the ordinary user that root invents has neither the kernels' cache nor apt.
pytestmark = [pytest.mark.full, pytest.mark.root]

KVM_GROUP = 108
IN_GROUP = AS_USER.replace("--clear-groups", f"--groups {KVM_GROUP}")
MICROVM = "--sandbox", "microvm", "--memory", "128M"

EPHEMERAL = """
import json, specjail
with specjail.EphemeralMicroVMSandbox(memory_mb=128, policy="/opt/emulate.json") as sandbox:
    sandbox.write_file("given", "by Python")
    ran = sandbox.exec("uname -r; cat given > copied").check()
    print(json.dumps([sandbox.sandbox, sandbox.backend, ran.stdout, sandbox.read_file("copied")]))
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    if not machines.KERNEL.exists():
        pytest.skip("no kernel for a micro-VM could be fetched")
    top = tmp_path_factory.mktemp("guest")
    shutil.copytree(machines.KERNEL, top / "root/home/user/.cache/specjail/microvm-v1/kernel")
    shutil.copytree(REPOSITORY / "python/specjail", top / "root/opt/python/specjail")
    guest = Guest(top, machine=WITH_KVM)
    try:
        guest.await_boot()
        guest.shell(f"chgrp {KVM_GROUP} /dev/kvm; chmod 660 /dev/kvm")
        # Reading /usr waits for the host, whose load would count against the micro-VM's time to boot.
        guest.shell(f"q=/usr/bin/{machines.QEMU}; cat $q $(ldd $q | grep -o '/[^ ]*') > /dev/null")
        yield guest
    finally:
        guest.stop()


@pytest.fixture(autouse=True)
def workspace(guest):
    guest.shell(f"{AS_USER} sh -c 'rm -rf *; echo old > edited'")
    yield
    guest.assert_gone("pgrep qemu || find /tmp -path '/tmp/agent-sandbox*/*'")


def files(guest):
    return guest.shell("cd /home/user/work; grep '' * /dev/null").split()


def assert_is_kvm(backend):
    facts = [backend[key] for key in ("vmm", "accelerator", "start", "security_boundary")]
    assert facts == ["qemu", "kvm", "saved", True]


def test_a_user_outside_the_group_is_told_to_join_it(guest):
    status, _, errors = guest.call(f"{AS_USER} /opt/specjail run --sandbox microvm -- true")
    assert status == 125 and "join the group that owns /dev/kvm" in errors
    checks = {check["name"]: check["status"] for check in guest.json(IN_GROUP, "doctor", "--json")["checks"]}
    assert (checks["kvm"], checks["microvm"]) == ("ok", "ok")


def test_a_command_commits_and_gets_no_nested_virtualisation(guest):
    flags = "grep -cw svm /proc/cpuinfo"
    command = f"uname -r; {flags}; grep -cw hypervisor /proc/cpuinfo; echo new > edited"
    report = guest.run(IN_GROUP, command, *MICROVM, "--commit")
    assert (report.status, report["disposition"]) == (0, "committed"), report
    assert_is_kvm(report["backend"])
    assert report["stdout"].split() == [report["backend"]["kernel"], "0", "1"]
    assert guest.shell(flags) == "1\n"
    assert files(guest) == ["edited:new"]


def test_a_violation_rolls_back(guest):
    command = "echo new > edited; strace -o /dev/null true; echo survived"
    report = guest.run(IN_GROUP, command, *MICROVM, "--commit=always")
    assert (report.status, report["outcome"], report["stdout"]) == (123, "violation", ""), report
    assert "ptrace" in report.events("syscall")[0]["detail"]
    assert files(guest) == ["edited:old"]
    assert guest.run(IN_GROUP, command, *MICROVM, "--syscalls", "debug")["stdout"] == "survived\n"


def test_a_time_out_rolls_back(guest):
    command = "trap '' TERM; echo new > edited; echo started; sleep 600"
    report = guest.run(IN_GROUP, command, *MICROVM, "--commit=always", "--timeout", "5s")
    assert (report.status, report["outcome"], report["stdout"]) == (124, "timeout", "started\n"), report
    assert files(guest) == ["edited:old"]


def test_the_ephemeral_sandbox_takes_the_micro_vm(guest):
    """And with KVM, though the user's policy asks for emulation."""
    policy = shlex.quote(json.dumps({"version": 1, "vmm": "qemu-tcg"}))
    guest.shell(f"echo {policy} > /opt/emulate.json")
    python = f"PYTHONPATH=/opt/python SPECJAIL_BIN=/opt/specjail {PYTHON} -S -c {shlex.quote(EPHEMERAL)}"
    kind, backend, output, copied = json.loads(guest.shell(f"{IN_GROUP} {python}"))
    assert (kind, output.strip(), copied) == ("microvm", backend["kernel"], "by Python")
    assert_is_kvm(backend)
    assert files(guest) == ["edited:old"]


def test_an_injected_kill_leaves_nothing(guest):
    policy = {"version": 1, "targets": {"speculative-build": {"run": "rm edited; sleep 3"}}}
    guest.shell(f"echo {shlex.quote(json.dumps(policy))} > /opt/policy.json")
    flags = "--target", "speculative-build", "--policy", "/opt/policy.json", "--fault", "kill", "--json"
    result = guest.json(IN_GROUP, "resilience", "inject", *MICROVM, *flags)
    assert (result.status, result["ok"]) == (0, True), result
    (row,) = result["faults"]
    assert row["struck"] and row["processes_seen"] > 0 and row["survivors"] == 0
    assert files(guest) == ["edited:old"]
