"""What the methods return. docs/api.md gives the meaning of the fields."""

from __future__ import annotations

import base64
import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from specjail._errors import CommandError, SpecjailError


def exact_bytes(holder: dict[str, Any], key: str) -> bytes:
    encoded = holder.get(f"{key}_base64")
    return base64.b64decode(encoded) if encoded else str(holder.get(key) or "").encode()


def _path(holder: dict[str, Any], key: str) -> str:
    return os.fsdecode(exact_bytes(holder, key))


@dataclass(frozen=True)
class Change:
    """A changed path, decoded as `os.listdir` would. `root` is None for the workspace."""

    path: str
    kind: str
    renamed_from: str | None = None
    root: str | None = None


@dataclass(frozen=True)
class FileInfo:
    """`path` starts below the listed directory. `type` is file, directory, link or other."""

    path: str
    type: str
    size: int
    mode: int
    modified: int


@dataclass(frozen=True)
class Event:
    """Something that was refused, or that will not last."""

    kind: str
    detail: str
    fatal: bool
    count: int
    hint: str | None


@dataclass(frozen=True)
class Reason:
    """`path` is None if it is about no one path."""

    path: str | None
    message: str


@dataclass(frozen=True)
class Verdict:
    """What the gate says of a set of changes. `reasons` has the first of `total`."""

    decision: str
    reasons: list[Reason]
    total: int

    @property
    def allowed(self) -> bool:
        return self.decision == "allow"


@dataclass(frozen=True)
class Layer:
    enforced: bool
    detail: str


@dataclass(frozen=True)
class Usage:
    wall_ms: float
    cpu_ms: float
    max_rss_kb: int


def changes_of(holder: dict[str, Any]) -> list[Change]:
    return [
        Change(_path(row, "path"), row["kind"], _path(row, "from") or None, _path(row, "root") or None)
        for row in holder.get("changes") or ()
    ]


def files_of(holder: dict[str, Any]) -> list[FileInfo]:
    return [
        FileInfo(_path(row, "path"), row["type"], row["size"], row["mode"], row["modified"])
        for row in holder["files"]
    ]


def verdict_of(holder: dict[str, Any]) -> Verdict | None:
    if not (verdict := holder.get("verdict")):
        return None
    reasons = [Reason(_path(row, "path") or None, row["message"]) for row in verdict["reasons"]]
    return Verdict(verdict["decision"], reasons, verdict["total"])


def events_of(holder: dict[str, Any]) -> list[Event]:
    return [
        Event(row["kind"], row["detail"], row.get("fatal", False), row.get("count", 1), row.get("hint"))
        for row in holder.get("events") or ()
    ]


def layers_of(holder: dict[str, Any]) -> dict[str, Layer]:
    return {name: Layer(row["enforced"], row["detail"]) for name, row in holder["layers"].items()}


class ExecResult:
    """One command's report. `report` is the JSON object itself."""

    def __init__(
        self, report: dict[str, Any], make_patch: Callable[[str], dict[str, Any]] | None = None
    ) -> None:
        self.report, self._make_patch = report, make_patch
        self.version: int = report["version"]
        self.id: str = report["id"]
        self.sandbox: str = report["sandbox"]
        self.backend: dict[str, Any] | None = report.get("backend")
        self.outcome: str = report["outcome"]
        self.exit_code: int = report["exit_code"]
        self.signal: int | None = report["signal"]
        self.stdout: str = report["stdout"]
        self.stderr: str = report["stderr"]
        self.changes = changes_of(report)
        self.verdict = verdict_of(report)
        self.truncated: bool = report["truncated"]
        self.truncated_fields: list[str] = report["truncated_fields"]
        self.disposition: str = report["disposition"]
        self.checkpoint: str | None = report.get("checkpoint")
        self.saved_checkpoint: str | None = report.get("saved_checkpoint")
        self.kept: str | None = report.get("kept")
        self.events = events_of(report)
        self.connections: list[dict[str, Any]] = report["connections"]
        self.workspace: str = report["workspace"]
        self.workspace_mode: str = report["workspace_mode"]
        self.policy_files: list[dict[str, Any]] = report.get("policy_files", [])
        self.error: str | None = report["error"]

    @property
    def patch(self) -> str:
        """Past about 1 MiB or some hundreds of files, it is made when it is first read, which blocks.

        By then the sandbox must be open, and its files as they were. Until then `report` has null for it, and
        `truncated_fields` does not speak of it.
        """
        if state := self.report.get("patch_state"):
            if not self._make_patch:
                raise SpecjailError("this result was copied after its patch could no longer be made")
            made = self._make_patch(state)
            self.truncated_fields += [
                name for name in made.pop("truncated_fields") if name not in self.truncated_fields
            ]
            self.truncated = bool(self.truncated_fields)
            self.report.update(made, truncated=self.truncated)
            self.report.pop("patch_state", None)
        return str(self.report.get("patch") or "")

    def __getstate__(self) -> dict[str, Any]:
        """A copy cannot ask the sandbox."""
        with contextlib.suppress(SpecjailError):
            self.patch  # noqa: B018
        return {**vars(self), "_make_patch": None}

    @property
    def layers(self) -> dict[str, Layer]:
        return layers_of(self.report)

    @property
    def usage(self) -> Usage:
        usage = self.report["usage"]
        return Usage(usage["wall_ms"], usage["cpu_ms"], usage["max_rss_kb"])

    @property
    def stdout_bytes(self) -> bytes:
        return exact_bytes(self.report, "stdout")

    @property
    def stderr_bytes(self) -> bytes:
        return exact_bytes(self.report, "stderr")

    @property
    def ok(self) -> bool:
        return self.outcome == "exited" and self.exit_code == 0

    def check(self) -> ExecResult:
        """Raises CommandError unless the command exited with 0."""
        if not self.ok:
            raise CommandError(self)
        return self

    def __repr__(self) -> str:
        error = f", error={self.error!r}" if self.error else ""
        return (
            f"ExecResult(outcome={self.outcome!r}, exit_code={self.exit_code}, "
            f"stdout={self.stdout[:200]!r}, stderr={self.stderr[:200]!r}{error})"
        )


@dataclass(frozen=True)
class CommitResult:
    """`id` names the commit for `specjail undo`."""

    id: str
    disposition: str
    changes: list[Change]
    events: list[Event]
    notes: list[str]
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Candidate:
    """How one command of a race fared. `run` and `check` are None unless they ran to their end."""

    index: int
    command: str
    status: str
    run: ExecResult | None
    check: ExecResult | None
    changes: list[Change]
    error: str | None
    verdict: Verdict | None = None


@dataclass(frozen=True)
class RaceResult:
    """`winner` is None if no candidate passed."""

    winner: Candidate | None
    candidates: list[Candidate]
