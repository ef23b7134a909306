"""What it costs to hold many sandboxes open."""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.measure import SPECJAIL, Result, make_tree
from bench.start import resident_kib

SANDBOXES = 200
REST = 3.0


def proportional_kib(pid: int) -> float:
    try:
        return int(
            re.findall(r"^Pss:\s+(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[0]
        )
    except PermissionError:
        # Only root may look into an init. This is an upper bound, as each init maps the same files.
        return resident_kib(pid, "RssAnon") + resident_kib(pid, "RssFile") / SANDBOXES


def processor_seconds(pids: list[int]) -> float:
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


def open_many(home: Path) -> Iterator[Result]:
    """Each sandbox has run a command, and has reported its change."""
    workspace = make_tree(home / "workspace", 100)
    ids: list[str] = []
    pids: list[int] = []
    try:
        for _ in range(SANDBOXES):
            info = json.loads(subprocess.check_output([SPECJAIL, "open", "--json"], cwd=workspace))
            ids.append(info["id"])
            subprocess.check_output([SPECJAIL, "exec", info["id"], "--json", "--", "touch", "new"])
            children = Path(f"/proc/{info['pid']}/task/{info['pid']}/children").read_text()
            pids += [info["pid"], *map(int, children.split())]
        each = sum(map(proportional_kib, pids)) / 1024 / SANDBOXES
        time.sleep(1)
        before = processor_seconds(pids)
        time.sleep(REST)
        busy = (processor_seconds(pids) - before) / REST / SANDBOXES
    finally:
        subprocess.run([SPECJAIL, "discard", *ids], check=False)
    yield Result(f"PSS of each of {SANDBOXES} open sandboxes", each, 3, " MiB", f"{len(pids)} processes")
    yield Result(
        "processor time of one that is idle", busy * 100, 0.1, " %", f"{busy * 1e6:,.0f} µs a second"
    )
