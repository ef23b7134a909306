"""Run untrusted commands as transactions, in a rootless Linux sandbox."""

from specjail._async import AsyncSandbox
from specjail._code import CodeError, CodeResult
from specjail._errors import (
    ClosedError,
    CommandError,
    CommitError,
    FileError,
    SpecjailError,
    UnavailableError,
    UsageError,
    WaitTimeoutError,
)
from specjail._executable import find_executable
from specjail._process import AsyncProcess, Process
from specjail._results import (
    Candidate,
    Change,
    CommitResult,
    Event,
    ExecResult,
    FileInfo,
    Layer,
    RaceResult,
    Reason,
    Usage,
    Verdict,
)
from specjail._sandbox import Sandbox
from specjail.security import AsyncEphemeralMicroVMSandbox, EphemeralMicroVMSandbox

__version__ = "0.1.0"

__all__ = [
    "AsyncEphemeralMicroVMSandbox",
    "AsyncProcess",
    "AsyncSandbox",
    "Candidate",
    "Change",
    "ClosedError",
    "CodeError",
    "CodeResult",
    "CommandError",
    "CommitError",
    "CommitResult",
    "EphemeralMicroVMSandbox",
    "Event",
    "ExecResult",
    "FileError",
    "FileInfo",
    "Layer",
    "Process",
    "RaceResult",
    "Reason",
    "Sandbox",
    "SpecjailError",
    "UnavailableError",
    "Usage",
    "UsageError",
    "Verdict",
    "WaitTimeoutError",
    "find_executable",
]
