"""One `specjail serve` process, shared by a sandbox and its forks.

Two threads do all the waiting, so a caller never blocks while it holds shared state. That is what makes
Ctrl-C, finalizers and event loops safe.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import re
import socket
import subprocess
import threading
import weakref
from collections.abc import Callable
from typing import Any

from specjail._errors import ClosedError, SpecjailError, UnavailableError, UsageError, from_wire
from specjail._executable import find_executable

PROTOCOL = 1
_READ_BUFFER = 1 << 16
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode

# Gets a request's notifications, and then its response or an exception. It must not block.
Listener = Callable[[Any], object]


def _line(message: dict[str, Any]) -> bytes:
    try:
        # The first line break ends whatever an interrupted sender has left unfinished.
        return f"\n{_encode(message)}\n".encode()
    except (TypeError, ValueError) as error:
        raise UsageError(f"an argument cannot be sent: {error}") from None


class Connection:
    def __init__(self) -> None:
        executable = find_executable()
        self._numbers = itertools.count(1)
        self._listeners: dict[int, Listener] = {}
        # For the writer: bytes to send, a function to call, or None to end.
        self._backlog: queue.SimpleQueue[bytes | Callable[[], object] | None] = queue.SimpleQueue()
        self._sending = threading.RLock()
        self._queued = 0
        self._ended: str | None = None
        self._holders: set[object] = set()
        self.is_inherited = False
        self._socket, theirs = socket.socketpair()
        _connections.add(self)
        with theirs:
            try:
                # In a session of its own, Ctrl-C at the terminal reaches only us.
                self._process = subprocess.Popen(
                    [executable, "serve"],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    start_new_session=True,
                )
            except OSError as error:
                self._socket.close()
                raise UnavailableError(f"cannot run {executable}: {error}") from error
        self._writer = threading.Thread(target=self._write, name="specjail writer", daemon=True)
        self._reader = threading.Thread(target=self._read, name="specjail reader", daemon=True)
        try:
            self._writer.start()
            self._reader.start()
        except BaseException:
            self._hang_up()
            self._backlog.put(None)
            raise

    def next_number(self) -> int:
        return next(self._numbers)

    def request(self, number: int, method: str, params: dict[str, Any], listener: Listener) -> None:
        line = _line({"id": number, "jsonrpc": "2.0", "method": method, "params": params})
        self._listeners[number] = listener
        if self._ended:
            raise ClosedError(self._ended)
        self._send(line)

    def call(
        self, method: str, params: dict[str, Any], on_output: Callable[[Any], object] | None = None
    ) -> dict[str, Any]:
        """Makes a request, and waits. An exception meanwhile cancels it."""
        number = self.next_number()
        inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        try:
            self.request(number, method, params, inbox.put)
            while is_notification(message := inbox.get()) and on_output:
                on_output(message)
                self.notify("ack", {"id": number})
            return result_of(message)
        finally:
            self.abandon(number)

    def notify(self, method: str, params: dict[str, Any]) -> None:
        if not self._ended:
            self._send(_line({"jsonrpc": "2.0", "method": method, "params": params}))

    def abandon(self, number: int) -> None:
        """Cancels a request, unless it has been answered."""
        if self._listeners.pop(number, None):
            self.notify("cancel", {"id": number})

    def hold(self, holder: object) -> None:
        self._holders.add(holder)

    def release(self, holder: object, sandbox: str | None = None) -> None:
        """Ends that sandbox, and the server with its last holder, without waiting. Safe in a finalizer."""
        self._holders.discard(holder)
        if not self._holders:
            self._hang_up()
        elif sandbox:
            self.call_later(lambda: self.notify("close", {"sandbox": sandbox}))

    def call_later(self, function: Callable[[], object]) -> None:
        """For a finalizer, which may have interrupted a send."""
        if not self._ended:
            self._backlog.put(function)

    def check_owner(self) -> None:
        """For one who is about to wait: no answer would come to a forked child."""
        if self.is_inherited:
            raise ClosedError(self._ended)

    def wait_if_released(self) -> None:
        if not self._holders and not self.is_inherited:
            self._reader.join()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _send(self, line: bytes) -> None:
        with self._sending:
            sent = 0
            if not self._queued:
                try:
                    sent = self._socket.send(line, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
                except BlockingIOError:
                    pass
                except OSError:
                    return  # The reader tells everyone.
            if sent < len(line):
                self._queued += 1
                self._backlog.put(line[sent:])

    def _write(self) -> None:
        while (data := self._backlog.get()) is not None:
            if callable(data):
                data()
                continue
            with contextlib.suppress(OSError):
                self._socket.sendall(data, socket.MSG_NOSIGNAL)
            with self._sending:
                self._queued -= 1

    def _deliver(self, message: dict[str, Any]) -> None:
        if is_notification(message):
            listener = self._listeners.get(message["params"]["id"])
        elif message.get("id") is not None:
            listener = self._listeners.pop(message["id"], None)
        else:
            # The server could not parse a line, and quotes its start.
            start = re.match(r'\{"id":(\d+),', message.get("error", {}).get("data", {}).get("start", ""))
            listener = self._listeners.pop(int(start[1]), None) if start else None
        if listener:
            listener(message)

    def _read(self) -> None:
        pending = bytearray()
        try:
            with contextlib.suppress(OSError, ValueError):
                # A file object would have a lock, which a forked child could inherit while it is held.
                while data := self._socket.recv(_READ_BUFFER):
                    pending += data
                    if b"\n" in data:
                        *lines, pending = pending.split(b"\n")
                        for line in lines:
                            self._deliver(json.loads(line.decode()))
        finally:
            self._finish()

    def _finish(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._backlog.put(None)
        self._writer.join()
        status = self._process.wait()
        self._ended = f"specjail serve has ended with status {status}" if status else "the sandbox is closed"
        with self._sending:
            self._socket.close()
        for number in list(self._listeners):
            if listener := self._listeners.pop(number, None):
                listener(ClosedError(self._ended))

    def disown(self) -> None:
        """In a forked child, whose copy of the socket would keep the sandbox alive after its owner."""
        self.is_inherited = True
        self._ended = "the sandbox belongs to the process that this one was forked from"
        self._socket.close()
        if hasattr(self, "_process"):
            self._process.returncode = 0


def result_of(response: dict[str, Any] | SpecjailError) -> dict[str, Any]:
    if isinstance(response, SpecjailError):
        raise response
    if "error" in response:
        raise from_wire(response["error"])
    result: dict[str, Any] = response["result"]
    return result


def is_notification(message: dict[str, Any] | SpecjailError) -> bool:
    return isinstance(message, dict) and "method" in message


def _disown_all() -> None:
    for connection in list(_connections):
        connection.disown()


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_all)
