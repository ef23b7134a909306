"""The handles of a started command, blocking and for asyncio. They differ only in how they wait."""

from __future__ import annotations

import asyncio
import contextlib
import queue
import signal
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from specjail import _requests
from specjail._channel import UNREAD_LIMIT, Channel, Pipe
from specjail._errors import ClosedError, WaitTimeoutError
from specjail._results import ExecResult

if TYPE_CHECKING:
    from specjail._async import AsyncSandbox
    from specjail._sandbox import Sandbox

_T = TypeVar("_T")
_INPUT_PIECE = 256 << 10


def _deadline(timeout_sec: float | None) -> float | None:
    return None if timeout_sec is None else time.monotonic() + timeout_sec


def _time_left(deadline: float | None) -> float | None:
    if deadline is not None and deadline <= time.monotonic():
        raise WaitTimeoutError("the time to wait is over; the command runs on")
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def until(channel: Channel, attempt: Callable[[], _T | None], timeout_sec: float | None = None) -> _T:
    deadline = _deadline(timeout_sec)
    news: queue.SimpleQueue[None] = queue.SimpleQueue()
    with channel.watched(lambda: news.put(None)):
        while (outcome := attempt()) is None:
            channel.connection.check_owner()
            with contextlib.suppress(queue.Empty):
                news.get(timeout=_time_left(deadline))
    return outcome


async def async_until(
    channel: Channel, attempt: Callable[[], _T | None], timeout_sec: float | None = None
) -> _T:
    deadline, loop, news = _deadline(timeout_sec), asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            loop.call_soon_threadsafe(news.set)

    with channel.watched(wake):
        while (outcome := attempt()) is None:
            channel.connection.check_owner()
            left = _time_left(deadline)
            timer = None if left is None else loop.call_later(left, news.set)
            await news.wait()
            news.clear()
            if timer:
                timer.cancel()
    return outcome


def _input_pieces(channel: Channel, data: str | bytes) -> Iterator[dict[str, Any]]:
    whole = memoryview(_requests.as_bytes("data", data))
    for start in range(0, len(whole), _INPUT_PIECE):
        yield {"id": channel.number, **_requests.content("data", bytes(whole[start : start + _INPUT_PIECE]))}


class _ReaderBase:
    def __init__(self, sandbox: object, channel: Channel, name: str) -> None:
        self._sandbox, self._channel = sandbox, channel
        self._pipe: Pipe = channel.pipes[name]
        # A command whose handle has been thrown away must not wait for a reader.
        weakref.finalize(self, channel.connection.call_later, self._pipe.close).atexit = False

    def close(self) -> None:
        """Drops this stream from now on, so that the command never waits for it to be read."""
        self._pipe.close()


class Reader(_ReaderBase):
    """A command's output. Each method gives an empty result at the end, and iterating gives lines.

    Once about 2 MiB are unread, the command waits. But a stream that you have never touched is dropped
    while you wait for the other or for the end, and reading it then raises an error. The result has the head
    and tail of both in any case.
    """

    def read(self) -> str:
        """All the text up to the end."""
        return "".join(iter(self.read_some, ""))

    def read_some(self, *, timeout_sec: float | None = None) -> str:
        """The text that has come, as soon as there is any."""
        return until(self._channel, self._pipe.take_text, timeout_sec)

    def readline(self, *, timeout_sec: float | None = None) -> str:
        return until(self._channel, lambda: self._pipe.take_text(line=True), timeout_sec)

    def read_bytes(self, size: int = UNREAD_LIMIT, *, timeout_sec: float | None = None) -> bytes:
        """At most `size` of the bytes that have come, as soon as there are any."""
        return until(self._channel, lambda: self._pipe.take(size), timeout_sec)

    def __iter__(self) -> Iterator[str]:
        return iter(self.readline, "")


class AsyncReader(_ReaderBase):
    """`Reader` for asyncio."""

    async def read(self) -> str:
        pieces = []
        while piece := await self.read_some():
            pieces.append(piece)
        return "".join(pieces)

    async def read_some(self, *, timeout_sec: float | None = None) -> str:
        return await async_until(self._channel, self._pipe.take_text, timeout_sec)

    async def readline(self, *, timeout_sec: float | None = None) -> str:
        return await async_until(self._channel, lambda: self._pipe.take_text(line=True), timeout_sec)

    async def read_bytes(self, size: int = UNREAD_LIMIT, *, timeout_sec: float | None = None) -> bytes:
        return await async_until(self._channel, lambda: self._pipe.take(size), timeout_sec)

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self.readline():
            yield line


class Writer:
    """A command's input. It has no buffer."""

    def __init__(self, sandbox: Sandbox, channel: Channel) -> None:
        self._sandbox, self._channel = sandbox, channel

    def write(self, data: str | bytes) -> None:
        """Waits while the command's pipe is full. Raises BrokenPipeError if it takes no more."""
        for piece in _input_pieces(self._channel, data):
            self._sandbox._request("input", piece)

    def flush(self) -> None:
        """Does nothing, for code that expects a file."""

    def close(self) -> None:
        """On a pty it types Ctrl-D."""
        self._sandbox._request("input", {"id": self._channel.number, "end": True})


class AsyncWriter:
    """`Writer` for asyncio."""

    def __init__(self, sandbox: AsyncSandbox, channel: Channel) -> None:
        self._sandbox, self._channel = sandbox, channel

    async def write(self, data: str | bytes) -> None:
        for piece in _input_pieces(self._channel, data):
            await self._sandbox._request("input", piece)

    async def close(self) -> None:
        await self._sandbox._request("input", {"id": self._channel.number, "end": True})


class _ProcessBase:
    _sandbox: Sandbox | AsyncSandbox
    _channel: Channel
    _result: ExecResult | None = None

    def poll(self) -> ExecResult | None:
        """The result, or None while the command runs."""
        if self._result is None and (report := self._channel.report()) is not None:
            self._result = self._sandbox._exec_result(report)
        return self._result

    def _want(self, name: str, reader: _T) -> _T:
        self._channel.pipes[name].is_wanted = True
        return reader

    def _signal_params(self, number: int) -> dict[str, Any]:
        return {"id": self._channel.number, "signal": int(number)}

    def _resize_params(self, rows: int, columns: int) -> dict[str, Any]:
        return {"id": self._channel.number, "rows": rows, "columns": columns}


class Process(_ProcessBase):
    """A command that `Sandbox.start` has started. Leaving its `with` block kills it."""

    _sandbox: Sandbox

    def __init__(self, sandbox: Sandbox, channel: Channel) -> None:
        self._sandbox, self._channel, self.stdin = sandbox, channel, Writer(sandbox, channel)
        self._stdout, self._stderr = (Reader(sandbox, channel, name) for name in channel.pipes)

    @property
    def stdout(self) -> Reader:
        return self._want("stdout", self._stdout)

    @property
    def stderr(self) -> Reader:
        return self._want("stderr", self._stderr)

    def wait(self, timeout_sec: float | None = None) -> ExecResult:
        """Raises TimeoutError if it takes longer, and leaves the command running."""
        return until(self._channel, self.poll, timeout_sec)

    def send_signal(self, number: int) -> None:
        """To its process group. It does nothing once the command has ended."""
        self._sandbox._request("signal", self._signal_params(number))

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def resize(self, rows: int, columns: int) -> None:
        self._sandbox._request("resize", self._resize_params(rows, columns))

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(ClosedError):
            self.kill()
            self.wait()


class AsyncProcess(_ProcessBase):
    """`Process` for asyncio. Cancelling a task that waits for it leaves the command running."""

    _sandbox: AsyncSandbox

    def __init__(self, sandbox: AsyncSandbox, channel: Channel) -> None:
        self._sandbox, self._channel, self.stdin = sandbox, channel, AsyncWriter(sandbox, channel)
        self._stdout, self._stderr = (AsyncReader(sandbox, channel, name) for name in channel.pipes)

    @property
    def stdout(self) -> AsyncReader:
        return self._want("stdout", self._stdout)

    @property
    def stderr(self) -> AsyncReader:
        return self._want("stderr", self._stderr)

    async def wait(self, timeout_sec: float | None = None) -> ExecResult:
        return await async_until(self._channel, self.poll, timeout_sec)

    async def send_signal(self, number: int) -> None:
        await self._sandbox._request("signal", self._signal_params(number))

    async def terminate(self) -> None:
        await self.send_signal(signal.SIGTERM)

    async def kill(self) -> None:
        await self.send_signal(signal.SIGKILL)

    async def resize(self, rows: int, columns: int) -> None:
        await self._sandbox._request("resize", self._resize_params(rows, columns))

    async def __aenter__(self) -> AsyncProcess:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with contextlib.suppress(ClosedError):
            await self.kill()
            await self.wait()
