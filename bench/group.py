"""What it costs to start a sandbox in a group that is alive."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.measure import SPECJAIL, Result, make_tree, medians, ratio, timed
from bench.start import bubblewrap

ROUNDS = 150
IDLE = 0.5


def group(home: Path) -> Iterator[Result]:
    workspace = make_tree(home / "workspace", 100)
    ours = [SPECJAIL, "run", "--group", home.name, "--group-idle", f"{IDLE * 1000:.0f}ms"]
    commands = [[*ours, "--", "true"], [*ours, "--commit", "--", "true"], [*bubblewrap(workspace), "true"]]
    trials = [partial(timed, argv, workspace) for argv in commands]
    plain, committing, peer = medians(trials, ROUNDS, warm_up=5)
    time.sleep(2 * IDLE)
    yield ratio("run --group against bubblewrap", plain, peer, 1.3)
    yield ratio("the same with --commit, as in an agent's call", committing, peer, 1.5)
