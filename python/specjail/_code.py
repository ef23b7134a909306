"""The result of `run_code`."""

from __future__ import annotations

import base64
from dataclasses import dataclass
from typing import Any

from specjail._results import events_of, exact_bytes


@dataclass(frozen=True)
class CodeError:
    """An exception of the code's, or why the code did not run to its end. `name` is then the outcome."""

    name: str
    message: str
    traceback: str

    def __str__(self) -> str:
        return self.traceback or f"{self.name}: {self.message}"


class CodeResult:
    """`value` is the `repr` of the last expression, unless that is None.

    `images` are PNG files: matplotlib's figures, at each `plt.show()` and at the end, and a value's
    `_repr_png_()`. `stdout` and `stderr` include what subprocesses print, but nothing from between two calls.
    `state_lost` says that the earlier variables are gone; if they went in this call, the error is
    InterpreterDied.
    """

    def __init__(self, report: dict[str, Any]) -> None:
        self.report = report
        self.outcome: str = report["outcome"]
        self.stdout: str = report["stdout"]
        self.stderr: str = report["stderr"]
        self.value: str | None = report["value"]
        self.images = [base64.b64decode(image) for image in report["images"]]
        self.state_lost: bool = report["state_lost"]
        self.truncated_fields: list[str] = report["truncated_fields"]
        self.saved_checkpoint: str | None = report.get("saved_checkpoint")
        self.events = events_of(report)
        self.error: CodeError | None = None
        if exception := report["exception"]:
            self.error = CodeError(exception["name"], exception["message"], exception["traceback"])
        elif report["exit_code"]:
            causes = "; ".join(event.detail for event in self.events if event.fatal)
            message = causes or report["error"] or "the code did not run"
            self.error = CodeError("error" if self.outcome == "exited" else self.outcome, message, "")

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def stdout_bytes(self) -> bytes:
        return exact_bytes(self.report, "stdout")

    def __repr__(self) -> str:
        error = self.error and f"{self.error.name}: {self.error.message[:200]}"
        value = self.value and self.value[:200]
        return (
            f"CodeResult(outcome={self.outcome!r}, value={value!r}, error={error!r}, "
            f"stdout={self.stdout[:200]!r}, stderr={self.stderr[:200]!r}, images={len(self.images)}, "
            f"state_lost={self.state_lost})"
        )
