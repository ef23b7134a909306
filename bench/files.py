"""Whole runs that write files, each with its commit."""

import itertools
import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.commit import MANY, settle
from bench.measure import SPECJAIL, Result, make_tree, medians, ratio, timed
from bench.start import bubblewrap

COMMITTED = [SPECJAIL, "run", "-q", "--commit"]
LARGE = 1 << 30


def settled(home: Path, argv: list[str], workspace: Path) -> float:
    settle(home)
    return timed(argv, workspace)


def many_files(home: Path, files: int) -> list[float]:
    """The times of unpacking and of renaming, each beside its peer's."""
    top = home / str(files)
    make_tree(top / "source/tree", files)
    archive, numbers = top / "tree.tar", itertools.count()
    subprocess.run(["tar", "-cf", archive, "tree"], cwd=top / "source", check=True)
    unpack = ["tar", "-xf", str(archive)]

    def in_new_workspace(argv: list[str], has_tree: bool = False) -> float:
        """Nothing is removed between trials, since ext4 is slow to reuse inodes that were just freed."""
        (workspace := top / f"workspace{next(numbers)}").mkdir()
        if has_tree:
            timed(unpack, workspace)
        return settled(home, argv, workspace)

    trials = [
        partial(in_new_workspace, [*COMMITTED, "--read", str(archive), "--", *unpack]),
        partial(in_new_workspace, ["sh", "-c", '"$@" && sync -f .', "-", *unpack]),
        partial(in_new_workspace, [*COMMITTED, "--", "mv", "tree", "moved"], True),
        partial(in_new_workspace, ["sh", "-c", "cp -a tree moved && sync -f ."], True),
    ]
    times = medians(trials, 3, warm_up=0)
    settle(home)
    return times


def tree(home: Path) -> Iterator[Result]:
    unpacked, bare, renamed, copied = many_files(home, MANY)
    tenth = many_files(home, MANY // 10)
    yield ratio("unpacking 20,000 files, against tar and sync", unpacked, bare, 1.5)
    yield ratio("renaming them, against cp -a and sync", renamed, copied, 1.2)
    yield ratio("unpacking them, against 2,000", unpacked, tenth[0], 12)
    yield ratio("renaming them, against 2,000", renamed, tenth[2], 12)


def edit(home: Path) -> Iterator[Result]:
    workspace = make_tree(home / "workspace", 100)
    command = ["sed", "-i", "s/$/x/", "d0/f0"]
    rivals = [*COMMITTED, "--", *command], [*bubblewrap(workspace), *command]
    ours, peer = medians([partial(timed, argv, workspace) for argv in rivals], 200, warm_up=5)
    yield ratio("one edit with its commit, against bubblewrap", ours, peer, 1.3)


def large(home: Path) -> Iterator[Result]:
    (workspace := home / "workspace").mkdir()
    with (workspace / "large").open("wb") as file:
        file.writelines(itertools.repeat(os.urandom(1 << 20), LARGE >> 20))

    def copy() -> float:
        elapsed = settled(home, ["sh", "-c", "cp large* copy && sync -f ."], workspace)
        (workspace / "copy").unlink()
        return elapsed

    scripts = "if [ -x large* ]; then chmod -x large*; else chmod +x large*; fi", "mv large* large$RANDOM"
    trials = [partial(settled, home, [*COMMITTED, "--", "bash", "-c", text], workspace) for text in scripts]
    changed, moved, copied = medians([*trials, copy], 3, warm_up=0)
    settle(home)
    stored = sum(path.lstat().st_blocks * 512 for path in (home / ".local/state").rglob("*"))
    yield ratio("chmod of 1 GiB, against cp and sync", changed, copied, 1.1)
    yield ratio("mv of 1 GiB, against cp and sync", moved, copied, 1.1)
    yield Result("what those six commits have stored", stored / (1 << 20), 1, " MiB", "")
