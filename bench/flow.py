"""What a sandbox adds once it runs: to a walk over many files, to bulk output, and to throwing much away."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.commit import MANY, settle
from bench.measure import SPECJAIL, Result, make_tree, medians, ratio, timed

TRACKED = 50_000
GIB = 1 << 30


@contextmanager
def opened(workspace: Path) -> Iterator[str]:
    sandbox = subprocess.check_output([SPECJAIL, "open"], cwd=workspace, text=True).strip()
    try:
        yield sandbox
    finally:
        subprocess.run([SPECJAIL, "discard", sandbox], stderr=subprocess.DEVNULL, check=False)


def commit_all(workspace: Path) -> None:
    # Git reads a file again for as long as it is not older than the index, by whole seconds.
    time.sleep(1)
    git = "git -c user.name=bench -c user.email=bench@example.test -c gc.auto=0"
    timed(["sh", "-c", f"git init -q && {git} add . && {git} commit -qm all && sync"], workspace)


def status(home: Path) -> Iterator[Result]:
    workspace = make_tree(home / "workspace", TRACKED)
    commit_all(workspace)
    command = ["git", "status"]

    def second_jailed() -> float:
        with opened(workspace) as sandbox:
            return [timed([SPECJAIL, "exec", sandbox, "--", *command], workspace) for _ in range(2)][1]

    def second_bare() -> float:
        return [timed(command, workspace) for _ in range(2)][1]

    ours, bare = medians([second_jailed, second_bare], 11)
    yield ratio(f"second git status on {TRACKED:,} files, against bare", ours, bare, 1.3)


def discard(home: Path) -> Iterator[Result]:
    workspace = make_tree(home / "workspace", 100)
    (workspace / ".gitignore").write_text("".join(f"*.x{number}\n/out{number}/\n" for number in range(10)))
    fill = f"for d in $(seq {MANY // 100}); do mkdir n$d; for f in {{1..100}}; do echo $f >n$d/$f; done; done"

    def of_run() -> float:
        """From the command's last word until specjail has ended and its streams are closed."""
        settle(home)
        argv = [SPECJAIL, "run", "--discard", "-c", f"{fill}; echo done"]
        with subprocess.Popen(
            argv, cwd=workspace, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as run:
            assert run.stdout and run.stdout.readline() == b"done\n"
            started = time.perf_counter()
            _, summary = run.communicate()
            elapsed = time.perf_counter() - started
        assert run.returncode == 0, summary
        return elapsed

    def of_sandbox() -> float:
        settle(home)
        with opened(workspace) as sandbox:
            timed([SPECJAIL, "exec", sandbox, "-c", fill], workspace)
            return timed([SPECJAIL, "discard", sandbox], workspace)

    def of_kept() -> float:
        settle(home)
        keep = [SPECJAIL, "run", "-q", "--keep", "-c", fill]
        subprocess.run(keep, cwd=workspace, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        (run,) = (path.name for path in home.glob(".local/state/specjail/runs/*") if not path.suffix)
        return timed([SPECJAIL, "discard", run], workspace)

    waits = medians([of_run, of_sandbox, of_kept], 3, warm_up=0)
    settle(home)
    for what, wait in zip(["a run", "an open sandbox", "a kept run"], waits, strict=True):
        yield Result(f"discarding {MANY:,} files of {what}", wait * 1000, 100, " ms", "the caller's wait")


def piped(argv: list[str], workspace: Path) -> float:
    """The wall time of a command whose GiB of output is read from a pipe."""
    room, total = bytearray(128 << 10), 0
    started = time.perf_counter()
    with subprocess.Popen(argv, cwd=workspace, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as run:
        assert run.stdout
        while size := os.readv(run.stdout.fileno(), [room]):
            total += size
    assert (run.returncode, total) == (0, GIB)
    return time.perf_counter() - started


def stdout(home: Path) -> Iterator[Result]:
    workspace = make_tree(home / "workspace", 100)
    for writer in ["dd", "if=/dev/zero", "bs=128K", "count=8K", "status=none"], ["head", "-c1G", "/dev/zero"]:
        with opened(workspace) as sandbox:
            prefixes: list[list[str]] = [[SPECJAIL, "run", "-q", "--"], [SPECJAIL, "exec", sandbox, "--"], []]
            run, exec_, bare = medians(
                [partial(piped, [*words, *writer], workspace) for words in prefixes], 5, 0
            )
        yield ratio(f"1 GiB from {writer[0]} through run, against bare", run, bare, 1.1)
        yield ratio("the same through exec", exec_, bare, 1.1)
