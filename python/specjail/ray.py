"""The jobs of `specjail batch`, and open sandboxes, on a Ray cluster. Ray does all the scheduling.

Policy. Limits, the workspace mode, the choice of patch and masks within the workspace come from this
machine's policy and the options. All else comes from the options and the node's policy. A workspace's
specjail.yaml is not trusted there, so one that needs trust for more than masks takes --no-workspace-policy.
Relative paths in options start at the workspace, and other paths are the node's. A policy file needs the
same absolute path on this machine and on every node, and so does a local image.

Limits. `cpus` and `memory` are also requests to Ray, and a job asks for one processor by default. The sandbox
enforces them. A worker shares its cgroup with Ray, so expect the watchdog, and read the report's `layers`.

Workspaces. One is packed when its first job is handed over, so leave it alone during a batch. It may have
2 GiB and 500,000 names, and is held in memory on the way. Masked paths travel empty. Owners, set-id bits,
extended attributes, sockets and a linked worktree's git directory stay behind. Its path differs on the node,
which matters to absolute links and virtual environments. With --empty none travels. Each node has its own
--cache for each content of a workspace.

A node keeps workspaces in $SPECJAIL_RAY_CACHE, or else in specjail-ray below $XDG_CACHE_HOME, up to
$SPECJAIL_RAY_CACHE_MB or 10,240 MiB. Set these where you start the node. The directory may be deleted while
nothing runs.
"""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from itertools import starmap
from typing import Any

from specjail import _archive, _jobs, _terms
from specjail._base import SandboxBase
from specjail._errors import SpecjailError, UnavailableError, UsageError
from specjail._jobs import BadLine, Job
from specjail._node import Parcel, SandboxActor, image_id, ray, run_job
from specjail._reports import ReportsFile, collected_beside, failure, line_of, save_collected
from specjail._requests import Path, path_list, path_text

__all__ = ["open_sandbox", "run_jobs"]

# The workspaces whose archives a batch keeps in Ray's object store for later jobs.
KEPT_ARCHIVES = 64

_task = ray.remote(run_job)
_image_task = ray.remote(image_id)
_actor = ray.remote(SandboxActor)


def _check_connected() -> None:
    # Ray would start a cluster of its own.
    if not ray.is_initialized():
        raise UnavailableError("this process is not connected to Ray; call ray.init(address=...) first")


def _ship(workspace: str, flags: Sequence[str]) -> Parcel | str:
    """Gives the error as text, so that a batch remembers it like a parcel."""
    try:
        label, data = _archive.pack(workspace, flags)
        return Parcel(label, ray.put(data))
    except (UsageError, ray.exceptions.ObjectStoreFullError, ray.exceptions.OutOfDiskError) as error:
        return str(error)


def _of_policy(options: Sequence[str]) -> list[str]:
    return [word for word in options if word != "--yes"]


def _ship_nothing() -> Parcel | str:
    with tempfile.TemporaryDirectory() as empty:
        return _ship(empty, ())


def _ask_image_id(name: str) -> str | None:
    found: str | None = ray.get(_image_task.options(num_cpus=0).remote(name))
    return found


class _Requests:
    """Turns resources into a request. Ray would let one that no node can meet wait for ever."""

    def __init__(self, autoscale: bool) -> None:
        self._autoscale = autoscale
        self._met: set[frozenset[tuple[str, float]]] = set()

    def of(self, resources: dict[str, float]) -> dict[str, float]:
        if not self._autoscale and (key := frozenset(resources.items())) not in self._met:
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            if not any(all(node.get(name, 0) >= amount for name, amount in key) for node in nodes):
                raise UsageError(f"no node has {resources}; autoscale=True waits for one that does")
            self._met.add(key)
        return {"num_cpus" if name == "CPU" else name: amount for name, amount in resources.items()}


class _Batch:
    """The jobs that Ray has been given, and has not answered."""

    def __init__(self, options: list[str], output: str | None, retries: int, autoscale: bool) -> None:
        self.output = output
        self._options, self._retries, self._requests = options, retries, _Requests(autoscale)
        self._resolve = functools.lru_cache(4096)(_terms.resolve)
        self._ship = functools.lru_cache(KEPT_ARCHIVES)(_ship)
        self._ship_nothing = functools.cache(_ship_nothing)
        self._image_id = functools.cache(_ask_image_id)
        self._ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._pending: dict[Future[Any], tuple[Job, dict[str, str], Any]] = {}

    def is_current(self, report: dict[str, Any]) -> bool:
        """Whether the name of an earlier report's image still stands for that image."""
        image = report.get("image")
        return not image or self._image_id(image["name"]) in (None, image["id"])

    def submit(self, job: Job) -> None:
        if job.definition.get("collect") and not self.output:
            raise UsageError("'collect' saves files beside the reports, so name their file with output=")
        limits = [word for word in job.limits if not word.startswith("--image=")]
        terms = self._resolve(job.workspace, (*_of_policy(self._options), *limits))
        request = self._requests.of({"CPU": 1, **terms.resources})
        is_empty = "--empty" in self._options
        parcel = self._ship_nothing() if is_empty else self._ship(terms.workspace, terms.packing)
        if isinstance(parcel, str):
            raise UsageError(parcel)
        task = _task.options(max_retries=self._retries, **request)
        reference = task.remote(parcel, job.definition, [*self._options, *terms.flags])
        future = reference.future()
        self._pending[future] = job, {} if is_empty else {"workspace": terms.workspace}, reference
        future.add_done_callback(self._ended.put)

    def _take(self, future: Future[Any]) -> dict[str, Any]:
        try:
            report, files = future.result()
            if self.output and (collected := report.get("collected")):
                name = os.path.basename(collected["directory"])
                collected.pop("directory_base64", None)
                collected["directory"] = save_collected(self.output, name, files)
        except ray.exceptions.RayError as error:
            return failure(f"Ray could not finish the job: {error}")
        except (UsageError, OSError) as error:
            return failure(f"cannot save the collected files: {error}")
        return dict(report)

    def collect(self, leave: int) -> Iterator[tuple[Job, dict[str, Any]]]:
        """Gives the reports that are ready, and waits until at most `leave` jobs are pending."""
        while len(self._pending) > leave or not self._ended.empty():
            future = self._ended.get()
            job, place, _ = self._pending.pop(future)
            yield job, {**self._take(future), **place}

    def cancel(self) -> None:
        if ray.is_initialized():
            for _, _, reference in reversed(self._pending.values()):
                ray.cancel(reference, force=True)


def _run(batch: _Batch, jobs: Iterable[Job | BadLine], window: int) -> Generator[dict[str, Any], None, None]:
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(contextlib.closing(ReportsFile(batch.output))) if batch.output else None
        stack.callback(batch.cancel)

        def saved(job: Job, report: dict[str, Any]) -> dict[str, Any]:
            line = line_of(job, report)
            if file:
                file.append(job, line)
            return line

        for job in jobs:
            if isinstance(job, BadLine):
                yield line_of(job, failure(job.error))
            elif file and (report := file.finished(job)) and batch.is_current(report):
                yield report
            else:
                try:
                    batch.submit(job)
                except (SpecjailError, OSError) as error:
                    yield saved(job, failure(str(error)))
            yield from starmap(saved, batch.collect(window - 1))
        yield from starmap(saved, batch.collect(0))


def run_jobs(
    jobs: Path | Iterable[Mapping[str, Any]],
    *,
    workspace: Path | None = None,
    options: Sequence[str] = (),
    output: Path | None = None,
    retries: int = 3,
    window: int = 1000,
    autoscale: bool = False,
) -> Generator[dict[str, Any], None, None]:
    """Runs a file of jobs, or mappings, as it is iterated, and yields each report when its job ends.

    `options` are flags of `specjail run` for every job. Reports are appended to `output`, and a job that is
    finished there does not run again. Collected files come back beside it. Closing the iterator cancels the
    rest.

    `workspace` is for the jobs that name none. `retries` is how often a job is repeated after its node or
    worker is lost, and `window` how many jobs Ray has at a time. With `autoscale`, a job that fits on no
    present node waits for one.

    A report is a batch's line, whose `workspace` is your directory. Look at its `verdict` before you apply
    its patch. Its `node` has Ray's `id`, the `workspace` there, and whether this job `fetched` it. A job that
    cannot be run has the outcome "error". So has a line that is no job, whose `job` is None, and which is not
    written to `output`.
    """
    _check_connected()
    _terms.check_options(options)
    for name, value, least in ("retries", retries, 0), ("window", window, 1):
        if not isinstance(value, int) or value < least:
            raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}")
    default = None if workspace is None else os.path.abspath(path_text(workspace))
    reports = None if output is None else os.path.abspath(path_text(output))
    flags = [*options, *([f"--mask={reports}", f"--mask={collected_beside(reports)}"] if reports else [])]
    default = _terms.resolve(default, _of_policy(flags)).workspace
    parsed: Iterable[Job | BadLine]
    if isinstance(jobs, (str, os.PathLike)):
        parsed = _jobs.read_file(os.path.abspath(jobs), default)
    else:
        parsed = _jobs.read_mappings(jobs, default)
    return _run(_Batch(flags, reports, retries, autoscale), parsed, window)


def open_sandbox(
    workspace: Path | None = None,
    sandbox: str | None = None,
    *,
    autoscale: bool = False,
    actor_options: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> Any:
    """Opens a sandbox on some node, once one has room, and returns the handle of its actor.

    `arguments` are those of `Sandbox`, and `actor_options` go to Ray. The actor has `exec`, `read_file`,
    `read_bytes`, `write_file`, `changes`, `verdict`, `diff`, `checkpoint`, `rollback`, `race` and `close`,
    and runs calls in order. It ends with its last handle. If its node is lost, so are its changes, and calls
    raise RayActorError.
    """
    _check_connected()
    terms = _terms.of_sandbox(SandboxBase(workspace, sandbox, **arguments))
    request = _Requests(autoscale).of(terms.resources)
    if isinstance(parcel := _ship(terms.workspace, terms.packing), str):
        raise UsageError(parcel)
    arguments = {
        **arguments,
        "sandbox": sandbox,
        "mask": [*path_list(arguments.get("mask", ())), *(f"./{path}" for path in terms.masks)],
        "options": {**(arguments.get("options") or {}), **terms.settings},
    }
    actor = _actor.options(**{**request, **(actor_options or {})}).remote()
    try:
        ray.get(actor.open.remote(parcel, arguments))
    except BaseException:
        ray.kill(actor)
        raise
    return actor
