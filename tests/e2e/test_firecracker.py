"""The Firecracker driver against a stand-in, and the real monitors wherever KVM works."""

import json
import os
import platform
import re

import pytest

import firecracker
import machines

BOOT = ["GET /version", "PUT /machine-config", "PUT /boot-source", "PUT /vsock", "PUT /actions"]


@pytest.fixture(autouse=True)
def own_cache(box):
    box.sandbox = "microvm"
    machines.use_own_cache(box)
    del box.env["SPECJAIL_VMM"]


@pytest.fixture
def stand_in(box):
    return firecracker.StandIn(box)


@pytest.fixture
def booting(stand_in):
    if not os.access(firecracker.VSOCK_DEVICE, os.X_OK):
        pytest.skip("vhost-device-vsock could not be fetched")
    return stand_in


def test_a_refusal_is_passed_on_and_the_monitor_can_do_no_more_than_it_needs(box, stand_in):
    assert box.call(stand_in.program, "--api-sock").stdout == "fork inet host execute\n"
    stand_in.refused = "PUT /vsock"
    status, output, errors = stand_in.run("true", "--vmm=firecracker")
    assert status == 125
    assert "it refused PUT /vsock: told to refuse" in output + errors
    assert stand_in.requests == BOOT[:4]


@pytest.mark.full
def test_it_is_preferred_saved_and_restored_and_the_guest_speaks_vsock(box, booting):
    status, output, errors = booting.run("uname -r; seq 100000 > made", "--commit", "--memory=256M")
    assert status == 0, output + errors
    report = json.loads(output)
    assert report["stdout"].strip() == report["backend"]["kernel"]
    assert box.read("made").split() == [str(number + 1) for number in range(100000)]
    assert [report["backend"][key] for key in ("vmm", "version", "start")] == [
        "firecracker",
        "1.10.0-stand-in",
        "saved",
    ]
    assert booting.requests == [
        *BOOT,
        "PATCH /vm",
        "PUT /snapshot/create",
        "GET /version",
        "PUT /snapshot/load",
    ]


@pytest.mark.full
def test_a_guest_that_cannot_be_saved_starts_cold_and_that_is_remembered_for_a_day(box, booting):
    booting.refused = "PUT /snapshot/create"
    for _ in range(2):
        status, output, errors = booting.run("true", "--memory=256M")
        assert status == 0, output + errors
        assert [json.loads(output)["backend"][key] for key in ("start", "version")] == [
            "cold",
            booting.version,
        ]
        assert "its state cannot be saved" in errors and "told to refuse" in errors
        assert booting.requests.count("PUT /snapshot/create") == 1
    (failure,) = machines.cache_of(box).glob("*/state-*/failure")
    assert f"remove {failure.parent}\n" in errors
    os.utime(failure, (0, 0))
    booting.refused = "GET /version"
    assert "once, to save its state" in booting.run("true", "--memory=256M", "--vmm=firecracker")[2]


# A QEMU whose guest boots and cannot be saved, and ends once it is spoken to.
BOOTS = r"""
#include <poll.h>
#include <stdio.h>
int main(void) {
    dprintf(4, "{\"QMP\":{\"version\":{\"qemu\":{\"major\":7,\"minor\":2,\"micro\":0}}}}\n");
    dprintf(4, "{\"return\":{}}\n{\"error\":{\"desc\":\"no\"}}\n");
    dprintf(3, "specjail guest 1\n");
    return poll(&(struct pollfd){3, POLLIN}, 1, -1);
}
"""


@pytest.mark.full
def test_a_failed_boot_is_remembered_only_while_qemu_works(box, stand_in):
    qemu = stand_in.program.with_name(machines.QEMU)
    box.env["PATH"] = f"{qemu.parent}:{box.env['PATH']}"
    stand_in.refused = BOOT[1]

    def is_tried(*flags):
        stand_in.requests.clear()
        _, output, errors = stand_in.run("true", *flags)
        assert "told to refuse" in output + errors
        return bool(stand_in.requests)

    broken = "int main(void) { return 1; }"
    box.compile(str(qemu), broken)
    assert is_tried() and not list(machines.cache_of(box).glob("*/*/no-boot"))
    box.compile(str(qemu), BOOTS)
    assert is_tried() and not is_tried()
    assert is_tried("--vmm=firecracker") and not is_tried()
    (note,) = machines.cache_of(box).glob("*/*/no-boot")
    os.utime(note, (0, 0))
    assert is_tried() and not is_tried()
    os.utime(stand_in.program, (0, 0))  # as after an upgrade
    assert is_tried() and not is_tried()
    box.compile(str(qemu), broken)
    assert is_tried()


@pytest.mark.parametrize(
    ("version", "serves"), [("1.7.9", False), ("0.25.2", False), ("", False), ("1.8.0", True)]
)
def test_a_version_without_acpi_is_refused(stand_in, version, serves):
    stand_in.version, stand_in.refused = version, BOOT[1]
    _, output, errors = stand_in.run("true", "--vmm=firecracker")
    assert ("1.8 or later is needed" in output + errors, stand_in.requests) == (
        not serves,
        BOOT[: 1 + serves],
    )


SAYS_CPU = r"""
#include <stdio.h>
#include <string.h>
int main(int count, char **words) {
    while (strcmp(*words++, "-cpu")) continue;
    return printf("<%s>\n", *words);
}
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only there is it a flag of the processor")
def test_qemu_offers_no_nested_virtualisation(box):
    """A stand-in tells the flags that it gets with KVM, and the real QEMU what they do to a processor."""
    (box.outside / "bin").mkdir()
    box.compile(str(box.outside / "bin" / machines.QEMU), SAYS_CPU)
    path = f"{box.outside}/bin:{box.env['PATH']}"
    said = box.call(firecracker.KVMLESS, *box.command("true", "--vmm=qemu")[1:], env={"PATH": path}).stderr
    flags = re.search("<host(.*)>", said)[1]

    def offers(flags):
        get = {"path": "/machine/unattached/device[0]", "property": "svm"}
        calls = [
            {"execute": "qmp_capabilities"},
            {"execute": "qom-get", "arguments": get},
            {"execute": "quit"},
        ]
        options = f"-nodefaults -nic none -display none -machine microvm -S -qmp stdio -cpu max{flags}"
        return (
            '"return": true'
            in box.call(machines.QEMU, *options.split(), input="".join(map(json.dumps, calls))).stdout
        )

    assert offers("") and not offers(flags) and "vmx=off" in flags


@pytest.mark.parametrize("vmm", ["firecracker", "qemu"])
def test_the_real_monitor_with_kvm(box, vmm):
    done = box.stream("true", "--vmm", vmm)
    if "needs KVM" in done.stderr or "is not on PATH" in done.stderr:
        pytest.skip(done.stderr)
    report = box.run("uname -r; echo made > made", "--vmm", vmm, "--commit")
    assert report["stdout"].strip() == report["backend"]["kernel"]
    assert [report["backend"][key] for key in ("vmm", "start", "security_boundary")] == [vmm, "saved", True]
    assert box.read("made") == "made\n"
