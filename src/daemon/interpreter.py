"""The interpreter of `run_code`, which the daemon starts in a sandbox with `python3 -c`. It needs Python 3.8.

It forks. The child runs the code, and never has the daemon's link. The parent turns the child's output and
results into frames, so nothing that the code prints can pass for one, and a crash loses no output.
"""

# ruff: noqa: E402
from __future__ import annotations

import sys

# No module of the workspace may stand in for one of these.
WORKSPACE_PATH = [sys.path.pop(0)] if sys.path[0] == "" else []

import ast
import binascii
import contextlib
import fcntl
import importlib
import io
import linecache
import os
import select
import signal
import site
import struct
import traceback
import types
import unicodedata  # noqa: F401 (traceback imports it late)

TYPE_CHECKING = False  # Importing typing would add to every start.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

# From the daemon: FRAME_START of proto/frame.h has code. Any other frame is an interrupt.
RUN = 2
# To the daemon: enum cell_part. Only the parent hears of STARTED.
STDOUT, STDERR, VALUE, ERROR_NAME, ERROR_MESSAGE, TRACEBACK, IMAGE, DONE, STARTED = range(9)
HEADER = struct.Struct("<IBI6x")
MAX_PAYLOAD = 8 << 20
PIECE = 1 << 16
F_GETPIPE_SZ = 1032
ASYNC_CODE = 0x80  # CO_COROUTINE


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def read_exactly(fd: int, size: int) -> bytes:
    """Ends this process if the other side has gone."""
    data = bytearray()
    while len(data) < size:
        data += os.read(fd, size - len(data)) or os._exit(0)
    return bytes(data)


def ignore(*_: object) -> None:
    """Unlike SIG_IGN, a handler is not inherited by other programs."""


class Runner:
    """The child. A result is a line that starts with its cell's random mark."""

    def __init__(self, results: int) -> None:
        self.results, self.pid, self.mark, self.count = results, os.getpid(), b"", 0
        self.namespace = types.ModuleType("__main__")
        self.loop: Any = None

    def send(self, part: int, data: bytes = b"") -> None:
        if os.getpid() == self.pid:
            write_all(self.results, b"\n%s %d %s" % (self.mark, part, binascii.b2a_base64(data)))

    def send_text(self, part: int, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        for start in range(0, len(data), PIECE):
            self.send(part, data[start : start + PIECE])

    def send_image(self, data: bytes) -> None:
        """The daemon says that an image is missing if it gets one that is no PNG."""
        self.send(IMAGE, data if len(data) <= MAX_PAYLOAD else b"")

    def send_figure(self, figure: Any) -> None:
        image = io.BytesIO()
        figure.savefig(image, format="png", bbox_inches="tight")
        self.send_image(image.getvalue())

    def show_figures(self) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        for number in pyplot.get_fignums() if pyplot else ():
            assert pyplot
            figure = pyplot.figure(number)
            pyplot.close(figure)
            self.send_figure(figure)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """As a finder of sys.meta_path, it has pyplot.show() send the figures, whatever the backend."""
        if name != "matplotlib.pyplot":
            return None
        spec: Any = importlib.import_module("importlib.machinery").PathFinder.find_spec(name, path)
        load = spec and spec.loader.exec_module

        def load_and_replace_show(module: Any) -> None:
            load(module)
            module.show = lambda *_, **__: self.show_figures()

        if spec:
            spec.loader.exec_module = load_and_replace_show
        return spec

    def evaluate(self, tree: Any, name: str, mode: str) -> Any:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, vars(self.namespace))
        if not code.co_flags & ASYNC_CODE:
            return value
        self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            # Otherwise it would clean up during a later cell.
            if task.cancel():
                self.loop.run_until_complete(sys.modules["asyncio"].wait([task]))

    def execute(self, source: str) -> None:
        self.count += 1
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(source), None, io.StringIO(source, None).readlines(), name)
        importlib.invalidate_caches()
        flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree: Any = compile(source, name, "exec", flags, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        self.evaluate(tree, name, "exec")
        value = self.evaluate(ast.Expression(last.value), name, "eval") if last else None
        if value is None:
            return
        vars(self.namespace)["_"] = value
        self.send_text(VALUE, repr(value))
        # A figure that pyplot manages is sent with the others.
        if type(value).__module__ == "matplotlib.figure" and hasattr(value, "savefig"):
            if not value.canvas.manager:
                self.send_figure(value)
        elif hasattr(type(value), "_repr_png_") and isinstance(image := value._repr_png_(), bytes):
            self.send_image(image)

    def attempt(self, step: Callable[[], None]) -> BaseException | None:
        """An interrupt can strike only in here."""
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                self.send(STARTED)
                step()
            finally:
                signal.signal(signal.SIGINT, ignore)
        except BaseException as error:
            signal.signal(signal.SIGINT, ignore)
            return error
        return None

    def send_error(self, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        self.send_text(ERROR_NAME, type(error).__name__)
        # Its class is the code's own, and may fail.
        with contextlib.suppress(BaseException):
            self.send_text(TRACEBACK, "".join(traceback.format_exception(type(error), error, frames)))
            self.send_text(ERROR_MESSAGE, str(error))

    def run(self, source: str) -> None:
        # exit() closes the first of these.
        for fd, name in enumerate(["stdin", "stdout", "stderr"]):
            if getattr(getattr(sys, name, None), "closed", False):
                setattr(sys, name, open(fd, "rww"[fd], 1, "utf-8", closefd=False))  # noqa: SIM115
        error = self.attempt(lambda: self.execute(source))
        status = status_of(error)
        if "matplotlib.pyplot" in sys.modules and not isinstance(error, KeyboardInterrupt):
            failure = self.attempt(self.show_figures)
            if not status:
                error, status = failure, status_of(failure)
        for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
            with contextlib.suppress(BaseException):
                stream.flush()
        if os.getpid() != self.pid:  # The code has forked.
            os._exit(status)
        if error is not None and status:
            self.send_error(error)
        self.send(DONE, bytes([status]))

    def serve(self, requests: int) -> NoReturn:
        self.own_module, sys.modules["__main__"] = sys.modules["__main__"], self.namespace
        sys.meta_path.insert(0, self)
        sys.path[:0] = WORKSPACE_PATH
        # Python leaves it out if it is missing, and pip may yet make it.
        if site.ENABLE_USER_SITE and site.USER_SITE and site.USER_SITE not in sys.path:
            system = [place for place, path in enumerate(sys.path) if path.endswith("-packages")]
            sys.path.insert(min(system, default=len(sys.path)), site.USER_SITE)
        for stream in sys.stdout, sys.stderr:
            assert isinstance(stream, io.TextIOWrapper)
            stream.reconfigure(line_buffering=True)
        while True:
            self.mark, size = struct.unpack("<16sI", read_exactly(requests, 20))
            self.run(read_exactly(requests, size).decode())


def status_of(error: BaseException | None) -> int:
    """The exit status that a script would have."""
    if not isinstance(error, SystemExit):
        return int(error is not None)
    code = error.code
    return 0 if code is None else code % 256 if isinstance(code, int) else 1


class Relay:
    """The parent. What is printed between two cells is dropped."""

    def __init__(self, child: int, requests: int, results: int, outputs: dict[int, int]) -> None:
        self.child, self.requests, self.results, self.outputs = child, requests, results, outputs
        self.number, self.mark, self.line = 0, b"", bytearray()
        self.has_started = self.owes_interrupt = False

    def send(self, part: int, data: bytes) -> None:
        if self.number:
            write_all(1, HEADER.pack(len(data), part, self.number) + data)

    def take_output(self, fd: int) -> int:
        try:
            data = os.read(fd, PIECE)
        except BlockingIOError:
            return 0
        self.send(self.outputs[fd], data)
        return len(data)

    def take_rest_of_output(self) -> None:
        """No more than the pipes hold, since another thread may print for ever."""
        for fd in self.outputs:
            left = fcntl.fcntl(fd, F_GETPIPE_SZ)
            while left > 0 and (size := self.take_output(fd)):
                left -= size

    def take_result(self, line: bytearray) -> None:
        try:
            mark, number, encoded = line.split(b" ")
            part, data = int(number), binascii.a2b_base64(encoded)
        except ValueError:
            return
        if mark != self.mark or not self.number:
            return
        if part == STARTED:
            self.has_started = True
        elif part == DONE:
            self.take_rest_of_output()
            self.send(DONE, data)
            self.number = 0
        else:
            self.send(part, data)

    def take_results(self, fd: int) -> None:
        data = os.read(fd, PIECE)
        self.line += data
        if b"\n" in data:
            *lines, self.line = self.line.split(b"\n")
            for line in lines:
                self.take_result(line)
        if len(self.line) > 2 * MAX_PAYLOAD:
            self.line.clear()

    def take_request(self, fd: int) -> None:
        size, kind, number = HEADER.unpack(read_exactly(fd, HEADER.size))
        source = read_exactly(fd, size)
        if kind != RUN:
            self.owes_interrupt = True
            return
        self.take_rest_of_output()
        self.number, self.mark = number, os.urandom(8).hex().encode()
        self.has_started = self.owes_interrupt = False
        with contextlib.suppress(BrokenPipeError):
            write_all(self.requests, struct.pack("<16sI", self.mark, size) + source)

    def end_with_child(self) -> None:
        pid, status = os.waitpid(self.child, os.WNOHANG)
        if not pid:
            return
        self.take_rest_of_output()
        if os.WIFSIGNALED(status):
            with contextlib.suppress(OSError):
                signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
            os.kill(os.getpid(), os.WTERMSIG(status))
        os._exit(os.WEXITSTATUS(status))

    def serve(self) -> NoReturn:
        signals, wakeup = os.pipe()
        for fd in [wakeup, *self.outputs]:
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, ignore)
        self.end_with_child()
        while True:
            for fd in select.select([*self.outputs, self.results, 0, signals], [], [])[0]:
                if fd in self.outputs:
                    self.take_output(fd)
                elif fd == self.results:
                    self.take_results(fd)
                elif fd == 0:
                    self.take_request(fd)
                else:
                    os.read(fd, PIECE)
                    self.end_with_child()
            if self.owes_interrupt and self.has_started and self.number:
                self.owes_interrupt = False
                os.killpg(0, signal.SIGINT)


def main() -> NoReturn:
    # The parent keeps the ends that are written, so it never meets the end of a pipe.
    requests, results, out, err = (os.pipe() for _ in range(4))
    signal.signal(signal.SIGINT, ignore)
    if child := os.fork():
        os.close(requests[0])
        Relay(child, requests[1], results[0], {out[0]: STDOUT, err[0]: STDERR}).serve()
    for fd, stream in enumerate([os.open(os.devnull, os.O_RDONLY), out[1], err[1]]):
        os.dup2(stream, fd)
        os.close(stream)
    for fd in requests[1], results[0], out[0], err[0]:
        os.close(fd)
    Runner(results[1]).serve(requests[0])


main()
