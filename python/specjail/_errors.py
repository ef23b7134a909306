"""The exceptions."""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from specjail._results import CommitResult, ExecResult


class SpecjailError(Exception):
    """The base of all, and itself a failure of specjail."""


class UsageError(SpecjailError, ValueError):
    """An option or an argument is wrong."""


class UnavailableError(SpecjailError):
    """The executable is missing, or the sandbox cannot be opened. The message says what to do."""


class ClosedError(SpecjailError):
    """The sandbox has ended, or belongs to the process that this one was forked from."""


class FileError(SpecjailError, OSError):
    """A file in the sandbox cannot be read or written. `errno` says why.

    It is also the subclass of OSError that Python has for that errno, such as FileNotFoundError.
    """


class SandboxFileNotFoundError(FileError, FileNotFoundError): ...


class SandboxFileExistsError(FileError, FileExistsError): ...


class SandboxIsADirectoryError(FileError, IsADirectoryError): ...


class SandboxNotADirectoryError(FileError, NotADirectoryError): ...


class SandboxPermissionError(FileError, PermissionError): ...


class SandboxBrokenPipeError(FileError, BrokenPipeError): ...


class SandboxTimeoutError(FileError, TimeoutError): ...


_FILE_ERRORS: dict[int, type[FileError]] = {
    errno.ENOENT: SandboxFileNotFoundError,
    errno.EEXIST: SandboxFileExistsError,
    errno.EISDIR: SandboxIsADirectoryError,
    errno.ENOTDIR: SandboxNotADirectoryError,
    errno.EACCES: SandboxPermissionError,
    errno.EPERM: SandboxPermissionError,
    errno.EPIPE: SandboxBrokenPipeError,
    errno.ETIMEDOUT: SandboxTimeoutError,
}


class WaitTimeoutError(SpecjailError, TimeoutError):
    """A wait for a started command, or for its output, took too long. The command runs on."""


class CommandError(SpecjailError):
    """A command that was run with `check=True` did not succeed."""

    def __init__(self, result: ExecResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        causes = [event.detail for event in result.events if event.fatal]
        cause = "; ".join(causes) or result.error or result.stderr.strip()[-500:]
        summary = f"the command ended with status {result.exit_code} ({result.outcome})"
        # The command chose these words, and a traceback goes to a terminal.
        return f"{summary}: {cause!r}" if cause else summary


class CommitError(SpecjailError):
    """Nothing was committed, because of a conflict or a held change. The sandbox keeps its changes."""

    def __init__(self, result: CommitResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        causes = [event.detail for event in self.result.events]
        return f"nothing was committed ({self.result.disposition}): {causes!r}"


def from_wire(error: dict[str, Any]) -> SpecjailError:
    data, message = error.get("data", {}), error["message"]
    if data.get("kind") == "file":
        return _FILE_ERRORS.get(data["errno"], FileError)(data["errno"], message)
    classes = {
        "parse": UsageError,
        "request": UsageError,
        "invalid": UsageError,
        "unavailable": UnavailableError,
        "closed": ClosedError,
    }
    return classes.get(data.get("kind"), SpecjailError)(message)
