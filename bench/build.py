"""What each back end adds to real work: building this repository."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.measure import REPOSITORY, RUNSC, SPECJAIL, Result, medians, ratio, timed
from bench.microvm import add_kernel

ROUNDS = 3
# Meson uses ccache if it is there, and then the later rounds would compile nothing.
BUILD = ["sh", "-c", "export CCACHE_DISABLE=1; meson setup build && ninja -C build"]
# Software emulation would take most of an hour over the whole.
PART = "src/init"


def copy_checkout(home: Path) -> Path:
    checkout = home / "specjail"
    shutil.copytree(
        REPOSITORY,
        checkout,
        ignore=lambda directory, names: [
            name for name in names if Path(directory) == REPOSITORY and name.startswith((".", "build"))
        ],
    )
    return checkout


def jailed(sandbox: str, argv: list[str]) -> list[str]:
    return [SPECJAIL, "run", "-q", "--sandbox", sandbox, "--commit", "--", *argv]


def from_scratch(argv: list[str], checkout: Path) -> float:
    elapsed = timed(argv, checkout)
    # This fails unless the build reached the host.
    shutil.rmtree(checkout / "build")
    return elapsed


def build(home: Path) -> Iterator[Result]:
    checkout = copy_checkout(home)
    commands = jailed("process", BUILD), BUILD
    ours, bare = medians([partial(from_scratch, argv, checkout) for argv in commands], ROUNDS)
    yield ratio("building and committing specjail, against bare", ours, bare, 1.05)


def build_on_other_kernels(home: Path) -> Iterator[Result]:
    """One round each, since a round takes minutes."""
    checkout = copy_checkout(home)
    add_kernel(home)
    # Where there is KVM, this also saves the machine's state.
    has_kvm = subprocess.call(jailed("microvm", ["true"]), cwd=checkout, stderr=subprocess.DEVNULL) == 0
    bare = from_scratch(BUILD, checkout)
    for sandbox in ["gvisor"] * bool(RUNSC) + ["microvm"] * has_kvm:
        ours = from_scratch(jailed(sandbox, BUILD), checkout)
        yield ratio(f"building specjail, {sandbox} against bare", ours, bare, None)


def compile_again(argv: list[str], checkout: Path, objects: list[Path]) -> float:
    # This fails unless the last round's work reached the host.
    for path in objects:
        path.unlink()
    return timed(argv, checkout)


def build_part(home: Path) -> Iterator[Result]:
    """One file at a time, since an emulated machine has one processor."""
    checkout = copy_checkout(home)
    add_kernel(home)
    os.environ["SPECJAIL_VMM"] = "qemu-tcg"
    sources = sorted(f"../{path.relative_to(checkout)}^" for path in (checkout / PART).glob("*.c"))
    ninja = ["env", "CCACHE_DISABLE=1", "ninja", "-j1", "-C", "build", *sources]
    for argv in ["meson", "setup", "build"], ninja, jailed("microvm", ["true"]):
        timed(argv, checkout)
    objects = list(checkout.glob(f"build/*.p/{PART.replace('/', '_')}_*.o"))
    if len(objects) != len(sources):
        raise SystemExit(f"bench: {len(sources)} files in {PART} gave {len(objects)} objects")
    for sandbox, rounds in [("process", ROUNDS), *[("gvisor", ROUNDS)] * bool(RUNSC), ("microvm", 1)]:
        trials = [partial(compile_again, argv, checkout, objects) for argv in (jailed(sandbox, ninja), ninja)]
        ours, bare = medians(trials, rounds, warm_up=0)
        name = "emulated microvm" if sandbox == "microvm" else sandbox
        yield ratio(f"compiling {PART}, {name} against bare", ours, bare, None)
