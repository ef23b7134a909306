"""The jobs of specjail-batch(1), as `specjail batch --dry-run` reads them."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from specjail._errors import UsageError
from specjail._executable import find_executable
from specjail._results import exact_bytes

LIMITS = ("timeout", "memory", "cpus", "pids", "disk")


@dataclass(frozen=True)
class Job:
    """`limits` has the options of `specjail run` that it stands for.

    `definition` is the job without its workspace and its `metadata`, which is JSON text.
    """

    line: int
    id: str
    definition: dict[str, Any]
    workspace: str
    limits: tuple[str, ...]
    sha256: str
    metadata: str | None


@dataclass(frozen=True)
class BadLine:
    line: int
    error: str


def _job(row: dict[str, Any]) -> Job | BadLine:
    if "error" in row:
        return BadLine(row["line"], row["error"])
    words = tuple(row["arguments"])
    start = next(at for at, word in enumerate(words) if word.partition("=")[0] in ("--", "--command"))
    workspace = os.fsdecode(exact_bytes(row, "workspace"))
    return Job(
        row["line"],
        row["job"],
        row["definition"],
        workspace,
        words[:start],
        row["job_sha256"],
        row.get("metadata_json"),
    )


def read_file(path: str, workspace: str, text: bytes = b"") -> list[Job | BadLine]:
    """`workspace` is for the jobs that name none. The path "-" stands for `text`."""
    argv = [find_executable(), "batch", "--dry-run", f"--workspace={workspace}", "--", path]
    done = subprocess.run(argv, input=text, capture_output=True)
    if done.returncode not in (0, 2):
        raise UsageError(done.stderr.decode(errors="replace").strip().removeprefix("specjail: "))
    return sorted((_job(json.loads(row)) for row in done.stdout.splitlines()), key=lambda job: job.line)


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"a job cannot hold {value!r:.60}")


def _read_together(jobs: Sequence[object], workspace: str) -> list[Job | BadLine]:
    lines: list[str] = []
    found: list[Job | BadLine] = []
    for number, job in enumerate(jobs, 1):
        try:
            lines.append(json.dumps(job, default=_plain))
        except (TypeError, ValueError, RecursionError) as error:
            lines.append("")
            found.append(BadLine(number, str(error)))
    if any(lines):
        found += read_file("-", workspace, "\n".join(lines).encode())
    return sorted(found, key=lambda job: job.line)


def read_mappings(jobs: Iterable[Mapping[str, Any]], workspace: str) -> Iterator[Job | BadLine]:
    """An iterator is read one job at a time, since it may wait for reports."""
    if isinstance(jobs, Sequence):
        yield from _read_together(jobs, workspace)
        return
    taken: dict[str, int] = {}
    for number, mapping in enumerate(jobs, 1):
        (job,) = _read_together([mapping], workspace)
        if isinstance(job, Job) and taken.setdefault(job.id, number) != number:
            job = BadLine(number, f"the id '{job.id}' is taken by line {taken[job.id]}")
        yield replace(job, line=number)
