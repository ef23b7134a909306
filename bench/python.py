"""What a command, a piece of code and an upload cost in an open sandbox, from Python."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bench.measure import REPOSITORY, SPECJAIL, Result, make_tree, medians, ratio, timed

if TYPE_CHECKING:
    from specjail import Sandbox

ROUNDS = 1000
UPLOAD_MIB = 1024
UPLOAD_ROUNDS = 5
CODE = "total = sum(range(1000))\nprint(total)\ntotal"


def timed_call(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def open_sandbox(home: Path) -> "Sandbox":
    sys.path.insert(0, str(REPOSITORY / "python"))
    from specjail import Sandbox

    os.environ["SPECJAIL_BIN"] = SPECJAIL
    return Sandbox(make_tree(home / "workspace", 100), "process")


def exec_true(home: Path) -> Iterator[Result]:
    with open_sandbox(home) as sandbox:
        inside = partial(timed_call, partial(sandbox.exec, ["true"], check=True))
        outside = partial(timed_call, lambda: subprocess.run(["true"], check=True))
        ours, bare = medians([inside, outside], ROUNDS, warm_up=20)
    detail = f"{ours * 1000:.2f} ms against {bare * 1000:.2f} ms"
    yield Result('exec(["true"]), against subprocess.run', ours / bare, 2, "×", detail)


def run_code(home: Path) -> Iterator[Result]:
    with open_sandbox(home) as sandbox, open(os.devnull, "w") as nowhere:
        assert sandbox.run_code(CODE).value == "499500"
        inside = partial(timed_call, partial(sandbox.run_code, CODE))
        here = partial(timed_call, partial(exec, CODE, {"print": partial(print, file=nowhere, flush=True)}))
        ours, bare = medians([inside, here], ROUNDS, warm_up=20)
    detail = f"{ours * 1000:.2f} ms against {bare * 1000:.2f} ms"
    yield Result("a warm run_code, over the code's own time", (ours - bare) * 1000, 2, "ms", detail)


def peak_mib(pids: list[int]) -> float:
    """The most that one of these, or of their children, has held."""
    peaks = [0]
    for pid in pids:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text()
            peaks += map(int, re.findall(r"VmHWM:\s+(\d+)", status))
            pids += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return max(peaks) / 1024


def watch_memory(call: Callable[[], object]) -> float:
    """Looks at this process, the server and its helpers while the call runs."""
    with ThreadPoolExecutor(1) as pool:
        running, peak = pool.submit(call), peak_mib([os.getpid()])
        while wait([running], 0.005).not_done:
            peak = max(peak, peak_mib([os.getpid()]))
        running.result()
    return max(peak, peak_mib([os.getpid()]))


def upload(home: Path) -> Iterator[Result]:
    small, large, copy = home / "small", home / "large", home / "copy"
    small.write_bytes(piece := os.urandom(1 << 20))
    with large.open("wb") as file:
        file.writelines(piece for _ in range(UPLOAD_MIB))
    with open_sandbox(home) as sandbox, sandbox.fork() as untouched:

        def inside() -> float:
            sandbox.exec(["rm", "-f", "large"], check=True)
            os.sync()
            return timed_call(partial(sandbox.upload, large))

        def outside() -> float:
            copy.unlink(missing_ok=True)
            os.sync()
            return timed(["cp", "--reflink=never", str(large), str(copy)], home)

        before = watch_memory(partial(sandbox.upload, small, "large"))
        growth = watch_memory(partial(sandbox.upload, large)) - before
        ours, bare = medians([inside, outside], UPLOAD_ROUNDS)
        os.sync()
        execs = [
            partial(timed_call, partial(each.exec, ["true"], check=True)) for each in (sandbox, untouched)
        ]
        after, without = medians(execs, ROUNDS, warm_up=20)
    yield ratio(f"upload of {UPLOAD_MIB} MiB, against cp", ours, bare, 2)
    yield Result("its memory, over that for 1 MiB", growth, 8, "MiB", f"{before + growth:.1f} MiB at most")
    detail = f"{after * 1000:.2f} ms against {without * 1000:.2f} ms"
    yield Result('exec(["true"]) after it, against without it', after / without, 1.2, "×", detail)
