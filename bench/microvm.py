"""A run from the micro-VM's saved state, against the boot that made that state."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.measure import REPOSITORY, SPECJAIL, Result, make_tree, medians, ratio, timed

ROUNDS = 5
KERNEL = REPOSITORY / ".tools/microvm/kernel"


def cold_boot(image: Path, memory_mib: int, vcpus: int) -> float:
    """Bare QEMU, with specjail's machine and kernel options, until the guest's init greets."""
    rate = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("cpu MHz"))
    ours, theirs = socket.socketpair()
    options = (
        "-nodefaults -no-user-config -no-reboot -display none -nic none -machine microvm "
        f"-m {memory_mib} -smp {vcpus} -accel tcg,tb-size=128 -cpu qemu64,+rdrand,-cx16 -serial null "
        f"-global virtio-mmio.force-legacy=false -chardev socket,id=stream,fd={theirs.fileno()} "
        "-device virtio-serial-device,max_ports=2 -device virtserialport,chardev=stream "
        "-kernel kernel -initrd initramfs -append"
    )
    line = (
        "console=ttyS0 reboot=t mitigations=off init_on_alloc=0 tsc=reliable panic=-1 quiet "
        "cryptomgr.notests lsm=landlock,yama "
        f"tsc_early_khz={int(float(rate.split(':')[1]) * 1000)} -- guest serial"
    )
    started = time.perf_counter()
    argv = ["qemu-system-x86_64", *options.split(), line]
    with ours, subprocess.Popen(argv, cwd=image, pass_fds=[theirs.fileno()]) as qemu:
        theirs.close()
        greeting = ours.recv(1)
        elapsed = time.perf_counter() - started
        qemu.kill()
    if not greeting:
        raise SystemExit("bench: the guest did not boot")
    return elapsed


def add_kernel(home: Path) -> Path:
    """Saves the download. Returns the micro-VM's cache."""
    cache = home / ".cache/specjail/microvm-v1"
    cache.mkdir(mode=0o700, parents=True)
    shutil.copytree(KERNEL, cache / "kernel")
    return cache


def microvm(home: Path) -> Iterator[Result]:
    workspace, cache = make_tree(home / "workspace", 100), add_kernel(home)
    os.environ["SPECJAIL_VMM"] = "qemu-tcg"
    run = [SPECJAIL, "run", "--sandbox", "microvm"]
    facts = json.loads(subprocess.check_output([*run, "--json", "--", "true"], cwd=workspace))["backend"]
    ours, peer = medians(
        [
            partial(timed, [*run, "--", "true"], workspace),
            partial(cold_boot, next(cache.glob("image-*")), facts["memory_mib"], facts["vcpus"]),
        ],
        ROUNDS,
    )
    yield ratio("true from saved state, against a cold boot", ours, peer, 0.333)
