"""The blocking sandbox."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from specjail import _requests
from specjail._base import SandboxBase
from specjail._channel import Channel
from specjail._code import CodeResult
from specjail._connection import Connection
from specjail._errors import ClosedError, UnavailableError
from specjail._process import Process, until
from specjail._requests import Command, Output, OutputCallback, Path, Paths, present, word, words
from specjail._results import (
    Change,
    CommitResult,
    ExecResult,
    FileInfo,
    RaceResult,
    Verdict,
    changes_of,
    exact_bytes,
    files_of,
    verdict_of,
)

_Self = TypeVar("_Self", bound="Sandbox")


class Sandbox(SandboxBase):
    """An open sandbox, whose commands share files and background processes. Threads may share it.

    The host is untouched until `commit()`. Leaving the `with` block discards, and so do garbage
    collection and exiting. After `os.fork()` it stays the parent's, and the child gets ClosedError.

    A path in the sandbox is as a command would name it, and `~` is the home there. A command does the work
    of the file methods, so they have its view and rights.
    """

    def _configured(self) -> None:
        self._attach(Connection())
        try:
            self._opened(self._open())
        except BaseException as error:
            self.close()
            if isinstance(error, ClosedError):
                raise UnavailableError(*error.args) from None
            raise

    def _open(self) -> dict[str, Any]:
        if self._existing is not None:
            return self._request("connect", {"sandbox": self._existing})
        failures = []
        for params in self._ways_to_open():
            try:
                return self._request("open", params)
            except UnavailableError as error:
                failures.append(error)
        raise self._explain(failures)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _request(self, method: str, params: dict[str, Any], output: Output | None = None) -> dict[str, Any]:
        return self._link().call(method, params, output.take if output else None)

    def _call(self, method: str, params: dict[str, Any], output: Output | None = None) -> dict[str, Any]:
        return self._request(method, {"sandbox": self.id, **params}, output)

    def exec(
        self,
        command: Command,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        input: str | bytes | None = None,
        timeout_sec: float | None = None,
        check: bool = False,
        on_stdout: OutputCallback | None = None,
        on_stderr: OutputCallback | None = None,
        changes: bool = True,
        patch: str | None = None,
    ) -> ExecResult:
        """Runs a list of words, or shell text, and waits for it.

        Its standard input is `input`, or else /dev/null. With `check`, anything but status 0 raises
        CommandError. After a fault, `rollback(result.saved_checkpoint)` brings the files back.

        The callbacks get all the text as it comes, in this thread, and a slow one makes the command wait. An
        exception in one, or Ctrl-C, kills the command.

        `changes=False` saves the work of finding the result's `changes`, `verdict` and `patch`, which counts
        after thousands of changes. A large patch is made when it is read, unless `patch` is given as "all",
        "source" or "none".
        """
        params = _requests.exec_params(command, cwd, env, input, timeout_sec, changes, patch)
        output = Output(on_stdout, on_stderr) if on_stdout or on_stderr else None
        result = self._exec_result(
            self._call("exec", {**params, **output.params} if output else params, output)
        )
        if output:
            output.finish()
        return result.check() if check else result

    def start(
        self,
        command: Command,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        pty: bool | tuple[int, int] = False,
        timeout_sec: float | None = None,
        changes: bool = True,
        patch: str | None = None,
    ) -> Process:
        """Gives a handle for a command's input, output and signals. The sandbox's time-out applies.

        `pty` is True or (rows, columns) for a terminal, and all output is then `stdout`.
        """
        params = _requests.exec_params(
            command, cwd, env, None, timeout_sec, changes, patch
        ) | _requests.stream_params(pty)
        channel = Channel(self._link())
        try:
            self._start(channel, params)
            process = Process(self, channel)
            until(channel, channel.has_begun)
        except BaseException:
            channel.connection.abandon(channel.number)
            raise
        return process

    def run_code(self, source: str, *, timeout_sec: float | None = None) -> CodeResult:
        """Runs Python in an interpreter that keeps its variables. Calls run one at a time.

        A time-out, or Ctrl-C, interrupts the code and its subprocesses. If it still runs 5 s later, the
        interpreter is killed. `input()` meets the end of its input, `sys.exit()` ends only that call, and
        `await` works at the top level. The gate and the log see the command `python3 -c SOURCE`.

        The interpreter runs on through `checkpoint`, `fork` and `sync`, which save none of its memory.
        `commit`, `rollback`, a race's winner and a fault end it. It counts as one long command, so it is a
        conflict if it rewrites a file that you have edited since it started.
        """
        return CodeResult(self._call("run_code", _requests.code_params(source, timeout_sec)))

    def read_file(self, path: Path) -> str:
        """A file's text, up to 64 MiB. Bytes that are not UTF-8 survive a `write_file`."""
        return self.read_bytes(path).decode(errors="surrogateescape")

    def read_bytes(self, path: Path) -> bytes:
        return exact_bytes(self._call("read_file", {"path": word(path)}), "data")

    def write_file(self, path: Path, data: str | bytes) -> None:
        """Writes a file in the sandbox, and makes its directories."""
        self._call("write_file", {"path": word(path), **_requests.content("data", data)})

    def list_files(self, path: Path = ".", *, recursive: bool = False) -> list[FileInfo]:
        """What a directory holds, sorted by path. Links in it are not followed."""
        return files_of(self._call("list_files", {"path": word(path), "recursive": recursive}))

    def upload(self, local: Path, path: Path | None = None) -> list[str]:
        """Copies a file or directory of any size into the sandbox, by default under its own name.

        Returns what it has left out: special files, and masked or secret ones that `local` does not name.
        """
        return list((self._call("upload", _requests.copy_params(path, local)))["skipped"])

    def download(self, path: Path, local: Path) -> list[str]:
        """Copies a file or directory of any size to the host. Returns what it has left out.

        A directory's target must be new or empty. This is no commit, so nothing in it is held back.
        """
        return list((self._call("download", _requests.copy_params(path, local)))["skipped"])

    def changes(self, *, partial: bool = False) -> list[Change]:
        """What a commit would apply. A list that is too large raises, unless `partial` is true."""
        return changes_of(_requests.whole(self._call("changes", {}), partial))

    def verdict(self) -> Verdict | None:
        """What the gate says of the changes as they are now. None if there are none."""
        return verdict_of(self._call("changes", {}))

    def diff(
        self, paths: Paths = (), *, since: str | None = None, partial: bool = False, patch: str | None = None
    ) -> str:
        """The changes as a patch that `git apply` takes. `patch="source"` leaves out what git ignores.

        With `since`, only those since that checkpoint. `partial` is as for `changes`.
        """
        answer = _requests.whole(
            self._call("diff", present(paths=words(paths), since=since, patch=patch)), partial
        )
        return exact_bytes(answer, "patch").decode(errors="surrogateescape")

    def commit(
        self, paths: Paths | None = None, *, force: bool = False, allow_violation: bool = False
    ) -> CommitResult:
        """Ends the processes, and applies the changes or raises CommitError. The sandbox stays open.

        Without `paths` it takes every change, and an empty list is refused.
        """
        return _requests.commit_result(
            self._call("commit", _requests.commit_params(paths, force, allow_violation))
        )

    def sync(self, *, force: bool = False) -> CommitResult:
        """Applies the changes so far or raises CommitError, and leaves the processes running."""
        return _requests.commit_result(self._call("sync", {"force": force}))

    def checkpoint(self, name: str | None = None) -> str:
        """Saves the state of the files, and returns its name."""
        return str(self._call("checkpoint", present(name=name))["name"])

    def rollback(self, name: str | None = None) -> None:
        """Ends the processes, and returns to that checkpoint: by default the last, or else the start."""
        self._call("rollback", present(name=name))

    def fork(self: _Self, checkpoint: str | None = None) -> _Self:
        """A new sandbox with a copy of these files, or of a checkpoint's. It must be closed by itself."""
        return self._sibling(self._call("fork", present(name=checkpoint)))

    def race(
        self,
        candidates: Iterable[Command],
        *,
        check: Command,
        pick: str = "first",
        jobs: int | None = None,
        timeout_sec: float | None = None,
    ) -> RaceResult:
        """Runs each command and then `check` in a fork. The winner's files become this sandbox's.

        `pick` is "first" or "smallest", and `jobs` is how many run at once.
        """
        params = _requests.race_params(candidates, check, pick, jobs, timeout_sec)
        return _requests.race_result(self._call("race", params))

    def detach(self) -> None:
        """Lets the sandbox outlive this object and this process, for `connect`, until an idle hour."""
        self._call("detach", {})

    def close(self, *, discard: bool = False) -> None:
        """Discards what was not committed, and waits until nothing is left.

        After `connect` or `detach` it leaves the sandbox running, unless `discard` is true.
        """
        try:
            with contextlib.suppress(ClosedError):
                self._call("close", {"discard": discard})
        finally:
            self._detach()
        if self._connection:
            self._connection.wait_if_released()
