"""Timing rivals in turns, and stating the result as a ratio."""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
# Debian 12's own is too old, so ./dev unpacks the one from its backports.
RUNSC = shutil.which(str(REPOSITORY / ".tools/runsc/runsc")) or shutil.which("runsc")
SPECJAIL = str(REPOSITORY / "build" / "specjail")

Trial = Callable[[], float]


@dataclass
class Result:
    name: str
    value: float
    target: float | None
    unit: str
    detail: str
    at_least: bool = False

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        return self.value >= self.target if self.at_least else self.value <= self.target


def ratio(name: str, ours: float, theirs: float, target: float | None) -> Result:
    return Result(name, ours / theirs, target, "×", f"{ours * 1000:,.1f} ms against {theirs * 1000:,.1f} ms")


def timed(argv: Sequence[str], directory: Path) -> float:
    """The wall time of a command, which must succeed. Its output is dropped."""
    os.chdir(directory)
    streams = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
    started = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(argv[0], list(argv), os.environ, file_actions=streams), 0)
    elapsed = time.perf_counter() - started
    if status:
        raise SystemExit(f"bench: {' '.join(argv)} failed with status {os.waitstatus_to_exitcode(status)}")
    return elapsed


def medians(trials: Sequence[Trial], rounds: int, warm_up: int = 1) -> list[float]:
    """Runs the trials in turns, each round starting with another, so that drift and order favour none."""
    samples: list[list[float]] = [[] for _ in trials]
    for number in range(warm_up + rounds):
        for step in range(len(trials)):
            index = (number + step) % len(trials)
            samples[index].append(trials[index]())
    return [statistics.median(times[warm_up:]) for times in samples]


def make_tree(top: Path, files: int) -> Path:
    """A directory of small files, a hundred to a subdirectory."""
    for number in range(files):
        directory = top / f"d{number // 100}"
        if number % 100 == 0:
            directory.mkdir(parents=True)
        (directory / f"f{number % 100}").write_text(f"file {number}\n")
    os.sync()
    return top
