"""What a started command has sent and nobody has read yet. The blocking and the asyncio handle share it.

Nothing here waits. A method that gives None is tried again when the channel next wakes its watchers.
"""

from __future__ import annotations

import codecs
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from specjail._connection import Connection, is_notification, result_of
from specjail._errors import SpecjailError, UsageError
from specjail._results import exact_bytes

# What a stream takes in unread. Beyond it come only the pieces of the window, and then the command waits.
UNREAD_LIMIT = 1 << 20


class Pipe:
    """One output stream."""

    def __init__(self, channel: Channel, name: str) -> None:
        self._channel, self.name = channel, name
        self._data = bytearray()
        self._unacknowledged = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._loss: str | None = None
        self.is_wanted = False

    def add(self, data: bytes) -> None:
        self._unacknowledged += 1
        if not self._loss:
            self._data += data
        self.make_room()

    def make_room(self) -> None:
        if len(self._data) >= UNREAD_LIMIT and not self.is_wanted and self._channel.waiting:
            self.drop(f"{self.name} was dropped, since it was full and unread while you waited")
        while self._unacknowledged and len(self._data) < UNREAD_LIMIT:
            self._unacknowledged -= 1
            self._channel.connection.notify("ack", {"id": self._channel.number, "stream": self.name})

    def drop(self, reason: str) -> None:
        with self._channel.lock:
            self._loss = self._loss or reason
            self._data.clear()
            self.make_room()

    def close(self) -> None:
        self.drop(f"{self.name} is closed")
        self._channel.wake()

    def take(self, size: int = UNREAD_LIMIT, line: bool = False) -> bytes | None:
        """Empty at the end. A line that is longer than the limit comes in parts."""
        if size < 1:
            raise UsageError(f"size must be at least 1, not {size}")
        with self._channel.lock:
            if self._loss:
                raise SpecjailError(self._loss)
            end = self._data.find(b"\n", 0, size) + 1 if line else min(size, len(self._data))
            if not end and len(self._data) < size and self._channel.response is None:
                return None
            if not self._data:
                self._channel.report()  # It raises if the sandbox has ended.
            data = bytes(self._data[: end or size])
            del self._data[: len(data)]
            self.make_room()
            return data

    def take_text(self, size: int = UNREAD_LIMIT, line: bool = False) -> str | None:
        with self._channel.lock:
            while (data := self.take(size, line)) is not None:
                if (text := self._decoder.decode(data, final=not data)) or not data:
                    return text
            return None


class Channel:
    def __init__(self, connection: Connection) -> None:
        self.connection, self.number = connection, connection.next_number()
        self.lock = threading.RLock()
        self.pipes = {name: Pipe(self, name) for name in ("stdout", "stderr")}
        self.response: dict[str, Any] | SpecjailError | None = None
        self._has_started = False
        self.waiting: list[Callable[[], object]] = []

    def listen(self, message: Any) -> None:
        with self.lock:
            if not is_notification(message):
                self.response = message
            elif message["method"] == "output":
                self.pipes[message["params"]["stream"]].add(exact_bytes(message["params"], "data"))
            else:
                self._has_started = True
        self.wake()

    def wake(self) -> None:
        for wake in list(self.waiting):
            wake()

    @contextlib.contextmanager
    def watched(self, wake: Callable[[], object]) -> Iterator[None]:
        try:
            with self.lock:
                self.waiting.append(wake)
                for pipe in self.pipes.values():
                    pipe.make_room()
            yield
        finally:
            with self.lock, contextlib.suppress(ValueError):
                self.waiting.remove(wake)

    def report(self) -> dict[str, Any] | None:
        if self.response is None:
            self.connection.check_owner()
        return None if self.response is None else result_of(self.response)

    def has_begun(self) -> bool | None:
        """Also true of a command that was denied."""
        return self._has_started or self.report() is not None or None
