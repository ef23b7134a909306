"""What runs in Ray's workers: one job, or one open sandbox."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import pathlib
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from specjail import _cache
from specjail._archive import Label
from specjail._errors import SpecjailError
from specjail._executable import find_executable
from specjail._reports import failure
from specjail._requests import Command, Path, Paths
from specjail._results import Change, ExecResult, RaceResult, Verdict, exact_bytes
from specjail._sandbox import Sandbox

try:
    ray: Any = importlib.import_module("ray")
except ModuleNotFoundError as error:
    if error.name != "ray":
        raise
    raise ModuleNotFoundError("specjail.ray needs Ray: pip install 'specjail[ray]'", name="ray") from None

# Ray kills a worker to cancel its job, or when the node fails. The sandbox must not outlive it.
_TIED_TO_WORKER = ["setpriv", "--pdeathsig", "TERM"]


@dataclass(frozen=True)
class Parcel:
    """Ray moves an object that is an argument before every task, and one inside an argument only if asked."""

    label: Label
    archive: Any

    def fetch(self) -> bytes:
        data: bytes = ray.get(self.archive)
        return data


def _run_batch(
    definition: dict[str, Any], flags: Sequence[str], workspace: str, output: str
) -> dict[str, Any]:
    """The job runs as a batch of one, so that it means here what it means to `specjail batch`."""
    done = subprocess.run(
        [
            *_TIED_TO_WORKER,
            find_executable(),
            "batch",
            "-",
            "-q",
            f"--output={output}",
            *flags,
            "--workspace=.",
        ],
        cwd=workspace,
        input=json.dumps(definition, ensure_ascii=False, separators=(",", ":")).encode(),
        capture_output=True,
    )
    try:
        report = json.loads(done.stdout if output == "-" else pathlib.Path(output).read_bytes())
    except (ValueError, FileNotFoundError):
        cause = done.stderr.decode(errors="replace").strip().removeprefix("specjail: ")
        return failure(cause.removeprefix("stdin:1: ") or f"specjail ended with status {done.returncode}")
    return {key: value for key, value in report.items() if key not in ("job", "line", "job_sha256")}


def _read_collected(collected: dict[str, Any]) -> dict[str, bytes]:
    directory = pathlib.Path(os.fsdecode(exact_bytes(collected, "directory")))
    paths = [os.fsdecode(exact_bytes(row, "path")) for row in collected["files"]]
    return {path: (directory / path).read_bytes() for path in paths}


def run_job(
    parcel: Parcel, definition: dict[str, Any], flags: Sequence[str]
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Gives the report, and the files that were collected."""
    node: dict[str, Any] = {
        "id": ray.get_runtime_context().get_node_id(),
        "workspace": None,
        "fetched": False,
    }
    try:
        with contextlib.ExitStack() as stack:
            node["workspace"], node["fetched"] = stack.enter_context(_cache.held(parcel.label, parcel.fetch))
            output = "-"
            if definition.get("collect"):
                # If this worker is killed, it goes with the cache's entry.
                entry = os.path.dirname(node["workspace"])
                output = (
                    stack.enter_context(tempfile.TemporaryDirectory(prefix="job-", dir=entry)) + "/reports"
                )
            report = _run_batch(definition, flags, node["workspace"], output)
            files = _read_collected(report["collected"]) if "collected" in report else {}
    except (SpecjailError, OSError) as error:
        report, files = failure(str(error)), {}
    return {**report, "node": node}, files


def image_id(name: str) -> str | None:
    """What the name stands for on this node. An image that a registry would have to send is left there."""

    def ask(*words: str) -> Any:
        done = subprocess.run(
            [find_executable(), *words], cwd="/", stdin=subprocess.DEVNULL, capture_output=True
        )
        return json.loads(done.stdout or "{}")

    if "://" in name:
        return next((image["id"] for image in ask("image", "list", "--json") if name in image["names"]), None)
    found: str | None = ask("run", "--json", "--empty", f"--image={name}", "true").get("image", {}).get("id")
    return found


class SandboxActor:
    """A `Sandbox` without `commit`, which would write to the node's cache, or `fork`, which cannot travel."""

    def open(self, parcel: Parcel, arguments: dict[str, Any]) -> None:
        self._held = contextlib.ExitStack()
        workspace, _ = self._held.enter_context(_cache.held(parcel.label, parcel.fetch))
        os.chdir(workspace)
        self._sandbox = self._held.enter_context(Sandbox(workspace, **arguments))

    def exec(self, command: Command, **arguments: Any) -> ExecResult:
        return self._sandbox.exec(command, **arguments)

    def read_file(self, path: Path) -> str:
        return self._sandbox.read_file(path)

    def read_bytes(self, path: Path) -> bytes:
        return self._sandbox.read_bytes(path)

    def write_file(self, path: Path, data: str | bytes) -> None:
        self._sandbox.write_file(path, data)

    def changes(self, *, partial: bool = False) -> list[Change]:
        return self._sandbox.changes(partial=partial)

    def verdict(self) -> Verdict | None:
        return self._sandbox.verdict()

    def diff(self, paths: Paths = (), *, partial: bool = False, patch: str | None = None) -> str:
        return self._sandbox.diff(paths, partial=partial, patch=patch)

    def checkpoint(self, name: str | None = None) -> str:
        return self._sandbox.checkpoint(name)

    def rollback(self, name: str | None = None) -> None:
        self._sandbox.rollback(name)

    def race(self, candidates: Sequence[Command], **arguments: Any) -> RaceResult:
        return self._sandbox.race(candidates, **arguments)

    def close(self) -> None:
        self._held.close()
