"""The report lines of specjail-batch(1), and the file from which a batch resumes."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import stat
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from specjail._errors import UsageError
from specjail._jobs import BadLine, Job

BATCH_VERSION = 1
_START = b'{"batch_version"'


def failure(error: str) -> dict[str, Any]:
    """The report of a job that never had a sandbox."""
    return {
        **dict.fromkeys(["id", "sandbox", "signal", "verdict", "workspace", "workspace_mode"]),
        **dict.fromkeys(["stdout", "stderr", "patch"], ""),
        **{key: [] for key in ("changes", "truncated_fields", "connections", "events", "policy_files")},
        "version": 1,
        "outcome": "error",
        "exit_code": 125,
        "truncated": False,
        "disposition": "discarded",
        "layers": {},
        "usage": {"wall_ms": 0.0, "cpu_ms": 0.0, "max_rss_kb": 0},
        "error": error,
    }


def _load(text: str | bytes) -> Any:
    """int() refuses a text of more than 4,300 digits, which metadata may have."""
    return json.loads(text, parse_int=lambda digits: int(Decimal(digits)))


def line_of(job: Job | BadLine, report: dict[str, Any]) -> dict[str, Any]:
    head = {"batch_version": BATCH_VERSION, "job": None, "line": job.line, "job_sha256": None}
    if isinstance(job, BadLine):
        return {**head, **report}
    metadata = {} if job.metadata is None else {"metadata": _load(job.metadata)}
    return {**head, "job": job.id, "job_sha256": job.sha256, **report, **metadata}


def collected_beside(reports: str) -> str:
    return f"{reports.removesuffix('.jsonl')}.collected"


def save_collected(reports: str, name: str, files: Mapping[str, bytes]) -> str:
    """Fills a job's directory, in place of an earlier attempt's, and gives its path."""
    top = collected_beside(reports)
    if os.path.islink(top):
        raise UsageError(f"{top} is a link, so it cannot hold the collected files")
    directory = os.path.join(os.path.realpath(top), name)
    if any(part in ("", ".", "..") for path in (name, *files) for part in path.split("/")):
        raise UsageError(f"the node has named a file outside {directory}")
    if os.path.lexists(directory):
        shutil.rmtree(directory)
    os.makedirs(directory)
    for path, data in files.items():
        os.makedirs(os.path.dirname(os.path.join(directory, path)), exist_ok=True)
        with open(os.path.join(directory, path), "xb") as file:
            file.write(data)
    return directory


class ReportsFile:
    """Locked while it is open. Reports are only ever appended."""

    def __init__(self, path: str) -> None:
        # A finished job's ID -> its hash, and where its report starts.
        self._finished: dict[str, tuple[str, int]] = {}
        try:
            fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            cause = "it is a link" if os.path.islink(path) else error.strerror
            raise UsageError(f"cannot use {path!r} for the reports: {cause}") from None
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise UsageError(f"cannot use {path!r} for the reports: it is no regular file")
        self._file = os.fdopen(fd, "r+b")
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._load()
        except (OSError, UsageError) as error:
            self.close()
            cause = "another batch is writing it" if isinstance(error, BlockingIOError) else str(error)
            raise UsageError(f"cannot use {path!r} for the reports: {cause}") from None

    def _load(self) -> None:
        offset = 0
        for number, line in enumerate(self._file, 1):
            # A power cut can leave zeros for what was not written.
            start = line.partition(b"\0")[0][: len(_START)]
            if not line.endswith(b"\n") and (start or offset) and _START.startswith(start):
                self._file.truncate(offset)
                return
            try:
                report = _load(line)
                self._finished.pop(report["job"], None)
                if report["outcome"] != "error":
                    self._finished[report["job"]] = report["job_sha256"], offset
                is_report = report["batch_version"] == BATCH_VERSION and line.endswith(b"\n")
            except (ValueError, TypeError, KeyError):
                is_report = line.isspace()
            if not is_report:
                raise UsageError(f"line {number} is no report of version {BATCH_VERSION}")
            offset += len(line)

    def finished(self, job: Job) -> dict[str, Any] | None:
        sha256, offset = self._finished.get(job.id, (None, 0))
        if sha256 != job.sha256:
            return None
        self._file.seek(offset)
        return dict(_load(self._file.readline()))

    def append(self, job: Job, report: dict[str, Any]) -> None:
        """The metadata goes in as its text, since a float may not hold its numbers."""
        line = json.dumps({key: value for key, value in report.items() if key != "metadata"})
        if job.metadata is not None:
            line = f'{line[:-1]}, "metadata": {job.metadata}}}'
        self._file.seek(0, os.SEEK_END)
        self._file.write(line.encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()
