"""What the credential proxy costs, with the client, the server and the namespace of network.py."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.measure import SPECJAIL, Result, medians, timed
from bench.network import ADDRESS, JAILED, NAME, TRANSFER, figure, prepare, server

PROXIED = [SPECJAIL, "run", "--secret", f"BENCH_TOKEN@{NAME}", "--allow-private", ADDRESS, "--"]
ROUNDS, REQUESTS, STARTS = 11, 1000, 100


def traces_of_the_proxy(run: list[str], workspace: Path) -> int:
    """Counts the processes of a run that have loaded OpenSSL."""
    argv = [*run, "sh", "-c", "echo; cat"]
    with subprocess.Popen(argv, cwd=workspace, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        if not process.stdout or not process.stdout.readline():
            raise SystemExit("bench: the sandbox did not start")
        top = Path(f"/proc/{process.pid}")
        children = (top / f"task/{process.pid}/children").read_text().split()
        proxies = sum(b"credentials" in Path(f"/proc/{child}/cmdline").read_bytes() for child in children)
        return proxies + ("libcrypto" in (top / "maps").read_text())


def credentials(home: Path) -> Iterator[Result]:
    workspace = home / "workspace"
    prepare(workspace)
    # The proxy trusts no certificate in the workspace.
    os.environ["SSL_CERT_FILE"] = str(shutil.copy(workspace / "server.pem", home))
    os.environ["BENCH_TOKEN"] = "dummy-Qw3rTy9Zx1Lk7Mn2Pb5Vc8Hs4Jd6Fg0Ae"
    with server(workspace) as bare:
        rivals = ([*bare, *PROXIED], bare)
        ours, direct = medians([partial(figure, under, "fetch", TRANSFER) for under in rivals], ROUNDS)
        detail = f"{TRANSFER / ours / 1e6:,.0f} MB/s against {TRANSFER / direct / 1e6:,.0f} MB/s"
        yield Result(
            "throughput with a secret, against direct", direct / ours, 0.7, "×", detail, at_least=True
        )

        ours, direct = medians([partial(figure, under, "ask", REQUESTS) for under in rivals], ROUNDS)
        detail = f"{ours * 1000:.2f} ms against {direct * 1000:.2f} ms"
        yield Result(
            "time added to a request on an open connection", (ours - direct) * 1000, 2, " ms", detail
        )

    ours, plain = medians([partial(timed, [*run, "true"], workspace) for run in (PROXIED, JAILED)], STARTS)
    detail = f"{ours * 1000:.1f} ms against {plain * 1000:.1f} ms with --allow-host"
    yield Result("time added to a start by one secret", (ours - plain) * 1000, 25, " ms", detail)

    without, with_one = (traces_of_the_proxy(run, workspace) for run in (JAILED, PROXIED))
    yield Result("processes with OpenSSL in a run without one", without, 0, "", f"{with_one} with a secret")
