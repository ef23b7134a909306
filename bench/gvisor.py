"""What specjail adds to the start of gVisor."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.measure import RUNSC, SPECJAIL, Result, make_tree, medians, ratio, timed

ROUNDS = 15


def gvisor(home: Path) -> Iterator[Result]:
    if not RUNSC:
        return
    workspace = make_tree(home / "workspace", 100)
    ours, peer = medians(
        [
            partial(timed, [SPECJAIL, "run", "--sandbox", "gvisor", "--", "true"], workspace),
            partial(timed, [RUNSC, "--rootless", "--network=none", "do", "true"], workspace),
        ],
        ROUNDS,
    )
    yield ratio("true, against runsc do", ours, peer, 1.2)
