"""The asyncio sandbox."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Coroutine, Generator, Iterable, Mapping
from typing import Any, TypeVar

from specjail import _requests
from specjail._base import SandboxBase
from specjail._channel import Channel
from specjail._code import CodeResult
from specjail._connection import Connection, is_notification, result_of
from specjail._errors import ClosedError, UnavailableError
from specjail._process import AsyncProcess, async_until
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

_Self = TypeVar("_Self", bound="AsyncSandbox")


async def _settle(returned: object) -> None:
    if inspect.isawaitable(returned):
        await returned


_Opened = TypeVar("_Opened", bound="AsyncSandbox | AsyncProcess")


class Opening(Coroutine[Any, Any, _Opened]):
    """A coroutine that `async with` takes too, and then closes what it gives."""

    def __init__(self, coroutine: Coroutine[Any, Any, _Opened]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, _Opened]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> _Opened:
        self._opened = await self._coroutine
        return self._opened

    async def __aexit__(self, *exception: object) -> None:
        await self._opened.__aexit__(*exception)


class AsyncSandbox(SandboxBase):
    """`Sandbox` for asyncio: see its methods. It opens in `async with`, or when awaited.

    Cancelling a task kills the command that it waits for. Output callbacks may be coroutine functions.
    """

    async def __aenter__(self: _Self) -> _Self:
        if self._connection is None and not self._closed:
            self._attach(Connection())
            try:
                self._opened(await self._open())
            except BaseException as error:
                self._detach()
                if isinstance(error, ClosedError):
                    raise UnavailableError(*error.args) from None
                raise
        return self

    async def _open(self) -> dict[str, Any]:
        if self._existing is not None:
            return await self._request("connect", {"sandbox": self._existing})
        failures = []
        for params in self._ways_to_open():
            try:
                return await self._request("open", params)
            except UnavailableError as error:
                failures.append(error)
        raise self._explain(failures)

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __await__(self: _Self) -> Generator[Any, None, _Self]:
        return self.__aenter__().__await__()

    async def _request(
        self, method: str, params: dict[str, Any], output: Output | None = None
    ) -> dict[str, Any]:
        connection, loop = self._link(), asyncio.get_running_loop()
        number = connection.next_number()
        inbox: asyncio.Queue[Any] = asyncio.Queue()

        def listen(message: Any) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(inbox.put_nowait, message)

        try:
            connection.request(number, method, params, listen)
            while is_notification(message := await inbox.get()) and output:
                await _settle(output.take(message))
                connection.notify("ack", {"id": number})
            return result_of(message)
        finally:
            connection.abandon(number)

    async def _call(
        self, method: str, params: dict[str, Any], output: Output | None = None
    ) -> dict[str, Any]:
        return await self._request(method, {"sandbox": self.id, **params}, output)

    async def exec(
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
        params = _requests.exec_params(command, cwd, env, input, timeout_sec, changes, patch)
        output = Output(on_stdout, on_stderr) if on_stdout or on_stderr else None
        report = await self._call("exec", {**params, **output.params} if output else params, output)
        for returned in output.finish() if output else ():
            await _settle(returned)
        result = self._exec_result(report)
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
    ) -> Opening[AsyncProcess]:
        return Opening(
            self._start_process(
                _requests.exec_params(command, cwd, env, None, timeout_sec, changes, patch)
                | _requests.stream_params(pty)
            )
        )

    async def _start_process(self, params: dict[str, Any]) -> AsyncProcess:
        channel = Channel(self._link())
        try:
            self._start(channel, params)
            process = AsyncProcess(self, channel)
            await async_until(channel, channel.has_begun)
        except BaseException:
            channel.connection.abandon(channel.number)
            raise
        return process

    async def run_code(self, source: str, *, timeout_sec: float | None = None) -> CodeResult:
        return CodeResult(await self._call("run_code", _requests.code_params(source, timeout_sec)))

    async def read_file(self, path: Path) -> str:
        return (await self.read_bytes(path)).decode(errors="surrogateescape")

    async def read_bytes(self, path: Path) -> bytes:
        return exact_bytes(await self._call("read_file", {"path": word(path)}), "data")

    async def write_file(self, path: Path, data: str | bytes) -> None:
        await self._call("write_file", {"path": word(path), **_requests.content("data", data)})

    async def list_files(self, path: Path = ".", *, recursive: bool = False) -> list[FileInfo]:
        return files_of(await self._call("list_files", {"path": word(path), "recursive": recursive}))

    async def upload(self, local: Path, path: Path | None = None) -> list[str]:
        return list((await self._call("upload", _requests.copy_params(path, local)))["skipped"])

    async def download(self, path: Path, local: Path) -> list[str]:
        return list((await self._call("download", _requests.copy_params(path, local)))["skipped"])

    async def changes(self, *, partial: bool = False) -> list[Change]:
        return changes_of(_requests.whole(await self._call("changes", {}), partial))

    async def verdict(self) -> Verdict | None:
        return verdict_of(await self._call("changes", {}))

    async def diff(
        self, paths: Paths = (), *, since: str | None = None, partial: bool = False, patch: str | None = None
    ) -> str:
        answer = _requests.whole(
            await self._call("diff", present(paths=words(paths), since=since, patch=patch)), partial
        )
        return exact_bytes(answer, "patch").decode(errors="surrogateescape")

    async def commit(
        self, paths: Paths | None = None, *, force: bool = False, allow_violation: bool = False
    ) -> CommitResult:
        answer = await self._call("commit", _requests.commit_params(paths, force, allow_violation))
        return _requests.commit_result(answer)

    async def sync(self, *, force: bool = False) -> CommitResult:
        return _requests.commit_result(await self._call("sync", {"force": force}))

    async def checkpoint(self, name: str | None = None) -> str:
        return str((await self._call("checkpoint", present(name=name)))["name"])

    async def rollback(self, name: str | None = None) -> None:
        await self._call("rollback", present(name=name))

    def fork(self: _Self, checkpoint: str | None = None) -> Opening[_Self]:
        return Opening(self._fork(checkpoint))

    async def _fork(self: _Self, checkpoint: str | None) -> _Self:
        return self._sibling(await self._call("fork", present(name=checkpoint)))

    async def race(
        self,
        candidates: Iterable[Command],
        *,
        check: Command,
        pick: str = "first",
        jobs: int | None = None,
        timeout_sec: float | None = None,
    ) -> RaceResult:
        params = _requests.race_params(candidates, check, pick, jobs, timeout_sec)
        return _requests.race_result(await self._call("race", params))

    async def detach(self) -> None:
        await self._call("detach", {})

    async def close(self, *, discard: bool = False) -> None:
        try:
            with contextlib.suppress(ClosedError):
                await self._call("close", {"discard": discard})
        finally:
            self._detach()
