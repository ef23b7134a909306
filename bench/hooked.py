"""Real work as a hooked call, from the hook's answer to the commit, against a bare shell."""

import json
import os
import subprocess
import tarfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.build import copy_checkout
from bench.commit import settle
from bench.flow import TRACKED, commit_all
from bench.measure import REPOSITORY, SPECJAIL, Result, make_tree, medians, ratio, timed

NPM = "npm --offline --no-audit --no-fund --no-update-notifier --ignore-scripts --silent"


def call(workspace: Path, text: str, is_hooked: bool) -> float:
    settle(Path.home())
    started = time.perf_counter()
    if is_hooked:
        event = {"hook_event_name": "PreToolUse", "session_id": "bench", "cwd": str(workspace)}
        answer = subprocess.check_output(
            [SPECJAIL, "hook", "claude"],
            input=json.dumps(event | {"tool_name": "Bash", "tool_input": {"command": text}}).encode(),
            env=os.environ | {"CLAUDE_PROJECT_DIR": str(workspace)},
        )
        text = json.loads(answer)["hookSpecificOutput"]["updatedInput"]["command"]
    timed(["bash", "-c", text], workspace)
    return time.perf_counter() - started


def compare(workspace: Path, text: str, rounds: int) -> list[float]:
    return medians([partial(call, workspace, text, is_hooked) for is_hooked in (True, False)], rounds)


def git_status(home: Path) -> Iterator[Result]:
    workspace = make_tree(home / "workspace", TRACKED)
    commit_all(workspace)
    ours, bare = compare(workspace, "git status", 11)
    yield ratio(f"hooked git status on {TRACKED:,} files, against bare", ours, bare, 1.5)


def npm_ci(home: Path) -> Iterator[Result]:
    """The packages are Verdaccio's and all that it depends on, as archives in the project."""
    modules = REPOSITORY / ".tools/clients/verdaccio/node_modules"
    if not modules.exists():
        raise SystemExit("bench: there are no packages; run tools/agent-clients.sh verdaccio")
    (workspace := home / "workspace").mkdir()
    locked = {}
    for number, manifest in enumerate(
        [*modules.glob("[!@]*/package.json"), *modules.glob("@*/*/package.json")]
    ):
        with tarfile.open(workspace / f"{number}.tgz", "w:gz", compresslevel=1) as archive:
            archive.add(manifest.parent, "package")
        locked[str(manifest.parent.relative_to(modules))] = f"file:{number}.tgz"
    project = {"name": "bench", "dependencies": locked}
    packages = {f"node_modules/{name}": {"version": "1.0.0", "resolved": at} for name, at in locked.items()}
    (workspace / "package.json").write_text(json.dumps(project))
    lock = {"name": "bench", "lockfileVersion": 3, "packages": {"": project} | packages}
    (workspace / "package-lock.json").write_text(json.dumps(lock))
    (workspace / ".gitignore").write_text("node_modules/\n")
    commit_all(workspace)
    ours, bare = compare(workspace, f"{NPM} ci", 3)
    files = sum(path.is_file() for path in (workspace / "node_modules").rglob("*"))
    yield ratio(f"hooked npm ci of {files:,} files, against bare", ours, bare, 1.1)


def rebuild(home: Path) -> Iterator[Result]:
    """The jail's program, after an edit of one of its files."""
    workspace = copy_checkout(home)
    commit_all(workspace)
    timed(["sh", "-c", "meson setup build && ninja -C build specjail-init"], workspace)
    ours, bare = compare(workspace, "echo >> src/jail/jail.c && ninja -C build specjail-init", 7)
    yield ratio("a hooked incremental build, against bare", ours, bare, 1.1)
