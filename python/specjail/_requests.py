"""Python's arguments as the parameters that docs/api.md describes, and its results as Python's."""

from __future__ import annotations

import base64
import codecs
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Union

from specjail._errors import CommitError, SpecjailError, UsageError
from specjail._results import (
    Candidate,
    CommitResult,
    ExecResult,
    RaceResult,
    changes_of,
    events_of,
    exact_bytes,
    verdict_of,
)

Path = Union[str, "os.PathLike[str]"]
Paths = Union[Path, Iterable[Path]]
Command = Union[str, Sequence[Path]]
OutputCallback = Callable[[str], object]

DEPENDENCY_PRESETS = ["npm", "pypi", "crates", "go", "maven", "github"]
# The pieces of output that may wait for a callback. Beyond them the command waits.
OUTPUT_WINDOW = 16
# A host has a dot or a port.
_PRESET = re.compile(r"[\w-]+")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


def present(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def path_text(path: Path) -> str:
    try:
        return os.fsdecode(path)
    except TypeError:
        raise UsageError(f"{path!r} is neither text nor a path") from None


def path_list(paths: Any) -> list[str]:
    return [path_text(path) for path in (paths if _is_list(paths) else [paths])]


def word(path: Path) -> str | list[int]:
    """Text, or the bytes of what is not UTF-8, such as a name from `os.listdir`."""
    text = path_text(path)
    return list(os.fsencode(text)) if _ESCAPED_BYTE.search(text) else text


def words(paths: Paths) -> list[str | list[int]]:
    return [word(path) for path in path_list(paths)]


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes))


def milliseconds(seconds: float | None) -> int | None:
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)) or not 0 < seconds < math.inf:
        raise UsageError(f"a time must be a positive number of seconds, not {seconds!r}")
    return math.ceil(seconds * 1000)


def assignments(env: Mapping[str, str] | None) -> list[str]:
    for name, value in (env or {}).items():
        if not isinstance(name, str) or not isinstance(value, str) or "=" in name:
            raise UsageError(f"env: {name!r} must be a name without '=', and its value text")
    return [f"{name}={value}" for name, value in (env or {}).items()]


def network_options(allow: bool | Iterable[str]) -> dict[str, Any]:
    if allow is None or isinstance(allow, bool):
        return {"network.presets": DEPENDENCY_PRESETS} if allow else {}
    if not _is_list(allow):
        raise UsageError(f"allow_network must be True, False or a list of presets and hosts, not {allow!r}")
    names = list(allow)
    presets = [name for name in names if isinstance(name, str) and _PRESET.fullmatch(name)]
    return {"network.presets": presets, "network.hosts": [name for name in names if name not in presets]}


def as_bytes(key: str, data: str | bytes) -> bytes:
    if isinstance(data, str):
        data = data.encode(errors="surrogateescape")
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise UsageError(f"{key} must be text or bytes, not {type(data).__name__}")
    return bytes(data)


def content(key: str, data: str | bytes) -> dict[str, Any]:
    return {f"{key}_base64": base64.b64encode(as_bytes(key, data)).decode()}


def copy_params(path: Path | None, local: Path) -> dict[str, Any]:
    """Without a path, it is the local name in the directory where commands start."""
    given = os.path.expanduser(path_text(local))
    if not given:
        raise UsageError("the local path is empty")
    place = given if os.path.isabs(given) else os.path.join(os.getcwd(), given)
    return {
        "local": word(place),
        "path": word(os.path.basename(os.path.abspath(place)) if path is None else path),
    }


def code_params(source: str, timeout_sec: float | None) -> dict[str, Any]:
    return present(source=source, timeout_ms=milliseconds(timeout_sec))


def _command(command: Command) -> dict[str, Any]:
    return {"text": word(command)} if isinstance(command, str) else {"argv": words(command)}


def exec_params(
    command: Command,
    cwd: Path | None,
    env: Mapping[str, str] | None,
    input: str | bytes | None,
    timeout_sec: float | None,
    changes: bool,
    patch: str | None,
) -> dict[str, Any]:
    params = {**_command(command), **present(changes=changes, patch=patch, defer_patch=patch is None)}
    if cwd is not None:
        params["cwd"] = word(cwd)
    if env:
        params["env"] = words(assignments(env))
    if input is not None:
        params.update(content("input", input))
    if timeout_sec is not None:
        params["timeout_ms"] = milliseconds(timeout_sec)
    return params


def stream_params(pty: bool | tuple[int, int]) -> dict[str, Any]:
    """What `start` takes beyond those."""
    if isinstance(pty, bool):
        return {"window": OUTPUT_WINDOW, "pty": pty}
    if not isinstance(pty, (tuple, list)) or len(pty) != 2:
        raise UsageError(f"pty must be True, False or (rows, columns), not {pty!r}")
    return {"window": OUTPUT_WINDOW, "pty": True, "rows": pty[0], "columns": pty[1]}


class Output:
    """Turns `output` notifications into text for callbacks, with no character cut in two."""

    def __init__(self, on_stdout: OutputCallback | None, on_stderr: OutputCallback | None) -> None:
        self._callbacks = present(stdout=on_stdout, stderr=on_stderr)
        self._decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in self._callbacks}
        self.params = {"stream": True, "window": OUTPUT_WINDOW}

    def take(self, notification: dict[str, Any]) -> object:
        """Returns what the callback did."""
        piece = notification["params"]
        return self._feed(piece["stream"], exact_bytes(piece, "data"), False)

    def finish(self) -> list[object]:
        return [self._feed(name, b"", True) for name in self._callbacks]

    def _feed(self, name: str, data: bytes, final: bool) -> object:
        text = self._decoders[name].decode(data, final) if name in self._callbacks else ""
        return self._callbacks[name](text) if text else None


def whole(answer: dict[str, Any], partial: bool) -> dict[str, Any]:
    """A review must not mistake a part of the changes for all."""
    if answer["truncated_fields"] and not partial:
        raise SpecjailError("the changes are too large to be shown whole; partial=True gives what fits")
    return answer


def commit_params(paths: Paths | None, force: bool, allow_violation: bool) -> dict[str, Any]:
    """A filter that happened to match nothing must not be taken to mean everything."""
    chosen = [] if paths is None else words(paths)
    if paths is not None and not chosen:
        raise UsageError("the list of paths to commit is empty; leave it out to commit every change")
    return {"paths": chosen, "force": force, "allow_violation": allow_violation}


def commit_result(answer: dict[str, Any]) -> CommitResult:
    result = CommitResult(
        answer["id"],
        answer["disposition"],
        changes_of(answer),
        events_of(answer),
        answer["notes"],
        verdict_of(answer),
    )
    if result.disposition != "committed":
        raise CommitError(result)
    return result


def race_params(
    candidates: Iterable[Command], check: Command, pick: str, jobs: int | None, timeout_sec: float | None
) -> dict[str, Any]:
    if not _is_list(candidates):
        raise UsageError("candidates must be a list of commands")
    return present(
        candidates=[_command(candidate) for candidate in candidates],
        check=_command(check),
        pick=pick,
        jobs=jobs,
        timeout_ms=milliseconds(timeout_sec),
    )


def race_result(answer: dict[str, Any]) -> RaceResult:
    rows = [
        Candidate(
            index,
            row["command"],
            row["status"],
            ExecResult(row["run"]) if row["run"] else None,
            ExecResult(row["check"]) if row["check"] else None,
            changes_of(row),
            row["error"],
            verdict_of(row),
        )
        for index, row in enumerate(answer["candidates"])
    ]
    return RaceResult(None if answer["winner"] is None else rows[answer["winner"]], rows)
