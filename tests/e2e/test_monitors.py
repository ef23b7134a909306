"""The micro-VM's guest image, its saved states, and the choice and confinement of its monitor."""

import gzip
import hashlib
import json
import lzma
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

import machines
from harness import SPECJAIL, snapshot, wait_for

RELEASE = "6.6.0-test"
LANDLOCK = b"landlock: Up and running\0"


@pytest.fixture
def vm(box):
    box.sandbox = "microvm"
    machines.use_shared_cache(box)
    return box


def elf(release=RELEASE, features=LANDLOCK):
    if os.uname().machine != "x86_64":
        pytest.skip("the made-up kernels are for x86-64")
    return b"\x7fELF".ljust(18, b"\0") + b"\x3e\0" + f"Linux version {release} (x)\0".encode() + features


def bzimage(payload):
    header = bytearray(1024)
    header[0x1F1], header[0x202:0x206], header[0x248:0x250] = 1, b"HdrS", struct.pack("<II", 0, len(payload))
    return bytes(header) + payload


def lay_out(top, box, kernel, release=RELEASE):
    modules = {
        "fs/fuse/fuse": "",
        "drivers/virtio/virtio": "",
        "drivers/virtio/virtio_mmio": "virtio",
        "drivers/char/virtio_console": "virtio",
        "drivers/char/unneeded": "",
    }
    for name, needs in modules.items():
        facts = f"\x7fELF\0depends={needs}\0vermagic={release} SMP\0".encode()
        box.write(top / f"lib/modules/{RELEASE}/kernel/{name}.ko.xz", lzma.compress(facts))
    return box.write(top / "boot/vmlinuz-test", kernel)


def set_up(box, *sources):
    return box.cli("setup", "microvm", *(f"--kernel={source}" for source in sources))


@pytest.mark.parametrize("form", ["plain", "gzip", "xz", "package"])
def test_setup_unpacks_a_kernel_and_orders_its_modules(box, form):
    packed = {"gzip": bzimage(gzip.compress(elf())), "xz": bzimage(lzma.compress(elf()) + bytes(4))}
    source = lay_out(box.outside, box, packed.get(form, elf()))
    if form == "package":
        box.write(box.outside / "DEBIAN/control", "Package: k\nVersion: 1\nArchitecture: all\n").parent.chmod(
            0o755
        )
        source = box.home / "k.deb"
        box.bare(f"dpkg-deb -b {box.outside} {source}")
    done = set_up(box, source)
    assert done.returncode == 0 and RELEASE in done.stderr, done.stderr
    (image,) = machines.cache_of(box).glob("image-*")
    assert (image / "kernel").read_bytes() == elf()
    modules = sorted(path.name for path in machines.cache_of(box).glob("kernel/*.ko"))
    assert modules == ["00-fuse.ko", "01-virtio.ko", "02-virtio_mmio.ko", "03-virtio_console.ko"]
    assert b"modules/03-virtio_console.ko" in (image / "initramfs").read_bytes()


def test_a_bad_kernel_is_named_and_the_good_one_stays(box):
    assert set_up(box, lay_out(box.outside, box, elf())).returncode == 0
    before = snapshot(machines.cache_of(box))
    for kernel, modules_of, complaint in [
        (b"some text", RELEASE, "not a Linux kernel"),
        (elf(features=b""), RELEASE, "without Landlock"),
        (elf("5.10.0"), RELEASE, "Landlock of 5.19"),
        (elf("6.7.0-other"), RELEASE, "it has no fuse"),
        (elf(), "6.5.0", f"not a module of Linux {RELEASE}"),
        (bzimage(elf())[:-9], RELEASE, "cut short"),
        (b"!<arch>\ndebian-binary", RELEASE, "cannot unpack"),
        (b"", RELEASE, "neither a kernel"),
    ]:
        done = set_up(box, lay_out(box.outside, box, kernel, modules_of))
        assert done.returncode == 125 and complaint in done.stderr, done.stderr
    assert snapshot(machines.cache_of(box)) == before


def offer(box, release):
    """Has an apt of the box's own offer this kernel, from a directory. Returns the package."""
    top, name = box.outside / "apt", f"linux-image-{release}"
    lay_out(top / release, box, elf(release), release)
    facts = f"Package: {name}\nVersion: 1\nArchitecture: all\n"
    box.write(top / release / "DEBIAN/control", facts).parent.chmod(0o755)
    box.bare(f"dpkg-deb -b {top}/{release} {top}/k.deb")
    data = (top / "k.deb").read_bytes()
    facts += f"Filename: ./k.deb\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n\n"
    facts += f"Package: linux-image-cloud-amd64\nVersion: 1\nArchitecture: all\nDepends: {name}\n"
    files = {
        "Packages": facts,
        "etc/apt/sources.list": f"deb [trusted=yes] copy:{top} ./\n",
        "var/lib/dpkg/status": "",
        "var/lib/apt/lists/partial/.keep": "",
        "var/cache/apt/archives/partial/.keep": "",
        "config": f'Dir "{top}";\n',
    }
    for path, text in files.items():
        box.write(top / path, text)
    box.env["APT_CONFIG"] = str(top / "config")
    box.bare("apt-get -qq update")
    return top / "k.deb"


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("apt-get"), reason="this machine has no apt")
def test_doctor_tells_of_a_newer_kernel_and_its_fix_renews_the_guest(box):
    def finding():
        checks = json.loads(box.cli("doctor", "--json").stdout)["checks"]
        return next(check for check in checks if check["name"] == "microvm")

    machines.require(box)
    offer(box, "6.6.0-9-test")
    assert "with Linux 6.6.0-9-test" in set_up(box).stderr
    assert finding()["status"] == "ok"
    package = offer(box, "6.6.0-10-test")
    assert "with Linux 6.6.0-9-test" in set_up(box).stderr
    old = finding()
    assert old["status"] == "warn" and "6.6.0-9-test, and the distribution has 6.6.0-10-test" in old["detail"]
    _, *renew = old["fix"].split()

    package.rename(box.outside / "away")
    before = snapshot(machines.cache_of(box) / "kernel")
    done = box.cli(*renew)
    assert done.returncode == 125 and "cannot renew the micro-VM's kernel: /usr/bin/apt-get" in done.stderr
    assert snapshot(machines.cache_of(box) / "kernel") == before
    (box.outside / "away").rename(package)
    assert "give one of them" in box.cli(*renew, "--kernel", package).stderr
    assert "with Linux 6.6.0-10-test" in box.cli(*renew).stderr
    assert finding()["status"] == "ok"


def test_old_images_are_pruned_and_racing_setups_build_one(box):
    cache = machines.cache_of(box)
    for number in range(4):
        assert set_up(box, lay_out(box.outside, box, elf() + bytes(number))).returncode == 0
    assert len(list(cache.glob("image-*"))) == 2
    for image in cache.glob("image-*"):
        shutil.rmtree(image)
    racers = [box.spawn(SPECJAIL, "setup", "microvm") for _ in range(20)]
    assert [racer.wait() for racer in racers] == [0] * 20
    assert sorted(path.name[:6] for path in cache.iterdir()) == ["image-", "kernel", "lock"]


def test_emulation_is_never_chosen_unasked_nor_by_the_workspace(vm):
    vm.write("specjail.yaml", "vmm: qemu-tcg\n")
    done = vm.stream("true", "--json", env={"SPECJAIL_VMM": None})
    assert '"tcg"' not in done.stdout
    assert done.returncode == 0 or (done.returncode == 125 and "qemu-system" in done.stdout + done.stderr)
    done = vm.stream("true", env={"SPECJAIL_VMM": "bochs"})
    assert done.returncode == 125 and "SPECJAIL_VMM: 'bochs' is not" in done.stderr


def test_a_monitor_in_the_workspace_is_not_run(vm):
    vm.write(f"bin/{machines.QEMU}", "#!/bin/sh\n", 0o755)
    done = vm.stream(["/bin/true"], env={"PATH": vm.workspace / "bin"})
    assert done.returncode == 125 and "is not on PATH; install qemu-system" in done.stderr


@pytest.mark.parametrize(
    ("console", "shown"),
    [
        (r"first\r\nlast\x1b\r\n\n", "last\\x1b"),
        (r"first\nunended", "unended"),
        (r"[1.0] Kernel panic - one\n%9000d\nKernel panic - two\nlast\n", "Kernel panic - one"),
        (r"Kernel panic - one\nspecjail guest: why\nKernel panic - two\n", "specjail guest: why"),
    ],
)
def test_the_consoles_most_telling_line_is_shown(vm, console, shown):
    source = f'#include <stdio.h>\nint main(void) {{ return printf("{console}", 0) < 0; }}'
    vm.compile(vm.outside / machines.QEMU, source, "-static")
    done = vm.stream(["/bin/true"], env={"PATH": vm.outside})
    assert done.returncode == 125 and f"the machine stopped: {shown}\n" in done.stderr


@pytest.mark.parametrize(
    "user", ["ordinary", pytest.param("root", marks=[pytest.mark.root, pytest.mark.full])]
)
def test_the_monitor_is_confined_and_cannot_write_its_state(vm, user):
    process = vm.start("echo up; read line", stdin=subprocess.PIPE)
    assert process.stdout.readline() == "up\n", process.stderr.read()
    program = os.path.realpath(shutil.which(machines.QEMU, path=vm.env["PATH"]))
    (pid,) = wait_for(lambda: machines.processes_below(process.pid, program), "the monitor")
    proc = Path(f"/proc/{pid}")
    status = dict(line.split(":\t") for line in (proc / "status").read_text().splitlines())
    assert {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"], status["NSpid"].split()[-1]) == ("1", "2", "1")
    assert status["Uid"].split()[0] != "0"
    assert set(os.listdir(proc / "root")) <= {"etc", "guest", "lib", "lib64", "run", "state", "sys", "usr"}
    mounts = [line.split() for line in (proc / "mountinfo").read_text().splitlines()]
    assert [mount[4] for mount in mounts if not mount[5].startswith("ro")] == ["/run"]
    (memory,) = {line.split()[1] for line in (proc / "maps").read_text().splitlines() if "/memory" in line}
    assert memory == "rw-p"
    for link in (proc / "fd").iterdir():
        target = os.readlink(link)
        assert not target.startswith("/") or target in ("/dev/null", "/null", "/state/memory")
        assert target != "/state/memory" or not link.lstat().st_mode & 0o200
    process.communicate("\n")
    assert process.returncode == 0
    assert not proc.exists()


@pytest.mark.full
def test_a_state_is_made_once_never_changed_and_remade_when_damaged(box):
    box.sandbox = "microvm"
    cache, flags = machines.use_own_cache(box), ("--memory=128M", "--cpus=1")
    racers = [box.start("head -c16 /dev/urandom | od -x", *flags) for _ in range(3)]
    outputs, errors = zip(*(racer.communicate() for racer in racers), strict=True)
    assert [racer.returncode for racer in racers] == [0] * 3, errors
    assert "".join(errors).count("to save its state") == 1 and len(set(outputs)) == 3
    (state,) = cache.glob("image-*/state-*")
    before = snapshot(state, times=True)
    facts = box.run("true", *flags)["backend"]
    assert (facts["start"], facts["security_boundary"]) == ("saved", False)
    assert snapshot(state, times=True) == before
    for name in "devices", "memory":
        (state / name).chmod(0o600)
        with open(state / name, "r+b") as file:
            file.write(b"damage")
        done = box.stream("true", *flags)
        assert done.returncode == 0 and "to save its state" in done.stderr
