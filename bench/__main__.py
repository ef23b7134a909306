"""usage: python3 -m bench [NAME…]. The exit status is 1 if a target was missed."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import (
    agent,
    build,
    commit,
    credentials,
    files,
    fleet,
    flow,
    follow,
    fork,
    gate,
    group,
    gvisor,
    history,
    history_log,
    hook,
    hooked,
    image,
    library,
    microvm,
    network,
    open_sandboxes,
    peers,
    python,
    rewind,
    scaling,
    start,
)
from bench.measure import RUNSC, Result

BENCHMARKS: dict[str, Callable[[Path], Iterator[Result]]] = {
    "start": start.start,
    "toolchains": start.toolchains,
    "group": group.group,
    "crowd": start.crowd,
    "peers": peers.peers,
    "memory": start.memory,
    "commit": commit.commit,
    "tree": files.tree,
    "edit": files.edit,
    "large": files.large,
    "hooked-status": hooked.git_status,
    "hooked-npm": hooked.npm_ci,
    "hooked-build": hooked.rebuild,
    "log": history_log.history_log,
    "rewind": rewind.rewind,
    "history": history.history,
    "fork": fork.fork,
    "image": image.image,
    "build": build.build,
    "build-kernels": build.build_on_other_kernels,
    "build-part": build.build_part,
    "network": network.network,
    "credentials": credentials.credentials,
    "gate": gate.gate,
    "hook": hook.hook,
    "agent": agent.agent,
    "open": open_sandboxes.open_many,
    "follow": follow.follow,
    "exec": python.exec_true,
    "code": python.run_code,
    "upload": python.upload,
    "library": library.library,
    "status": flow.status,
    "discard": flow.discard,
    "stdout": flow.stdout,
    "scaling": scaling.scaling,
    "fleet": fleet.fleet,
    "gvisor": gvisor.gvisor,
    "microvm": microvm.microvm,
}


def main(names: list[str]) -> int:
    for name in set(names) - set(BENCHMARKS):
        raise SystemExit(f"bench: no benchmark is called {name!r}; there are {', '.join(BENCHMARKS)}")
    real_home, all_met = Path.home(), True
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory(prefix="specjail-bench-", dir=real_home) as home:
            os.environ.clear()
            os.environ.update(HOME=home, PATH="/usr/local/bin:/usr/bin:/bin", LANG="C.UTF-8")
            if RUNSC:
                os.environ["SPECJAIL_RUNSC"] = RUNSC
            for result in BENCHMARKS[name](Path(home)):
                verdict = ""
                if result.target is not None:
                    verdict = f"{'meets' if result.met else 'MISSES'} {result.target:g}{result.unit}"
                figure = f"{result.value:.2f}{result.unit}"
                print(f"{result.name:<48} {figure:>9}  {verdict:<13} {result.detail}", flush=True)
                all_met &= result.met
            os.chdir(real_home)
    return 0 if all_met else 1


sys.exit(main(sys.argv[1:]))
