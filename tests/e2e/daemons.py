"""Long-lived sandboxes for a test, through the command line and through the control socket."""

import contextlib
import json
import os
import socket
import struct
from pathlib import Path

import pytest

from harness import PATIENCE, SPECJAIL, Report, command_words, wait_for

CALL, RETURN = 80, 81
HEADER = struct.Struct("<IBIBBI")


def frame(kind, number, payload):
    return HEADER.pack(len(payload), kind, number, 0, 0, 0) + payload


def connect(scratch):
    """By way of a descriptor, since the control socket's path may be too long for an address."""
    connection = socket.socket(socket.AF_UNIX)
    directory = os.open(scratch, os.O_PATH)
    connection.connect(f"/proc/self/fd/{directory}/control")
    os.close(directory)
    return connection


class Control:
    """The plainest client of docs/api.md. It drops the descriptors that it is sent."""

    def __init__(self, connection):
        self.socket = connection
        self.socket.settimeout(PATIENCE)
        self.last = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def read(self, size):
        data = b""
        while len(data) < size:
            if not (piece := self.socket.recv(size - len(data))):
                raise EOFError
            data += piece
        return data

    def answer(self):
        while True:
            size, kind, *_ = HEADER.unpack(self.read(HEADER.size))
            payload = self.read(size)
            if kind == RETURN:
                return json.loads(payload)

    def call(self, method, **params):
        self.last += 1
        self.socket.sendall(frame(CALL, self.last, json.dumps({"method": method, "params": params}).encode()))
        return self.answer()


class Opened:
    def __init__(self, box, *flags, **options):
        done = box.cli("open", "--json", "--sandbox", box.sandbox, *flags, **options)
        assert done.returncode == 0, done.stderr
        self.box, self.info = box, json.loads(done.stdout)
        self.id, self.pid = self.info["id"], self.info["pid"]
        self.socket = box.scratch / self.id / "control"

    def command(self, command, *flags):
        return [SPECJAIL, "exec", self.id, *flags, *command_words(command)]

    def stream(self, command, *flags, **options):
        return self.box.call(*self.command(command, *flags), **options)

    def start(self, command, *flags, **options):
        """Returns once the command has printed a line."""
        process = self.box.spawn(*self.command(command, *flags), **options)
        assert process.stdout.readline()
        return process

    def run(self, command, *flags, **options):
        return Report.printed_by(self.stream(command, "--json", *flags, **options))

    def output(self, command, *flags, **options):
        done = self.stream(command, *flags, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def control(self):
        return Control(connect(self.socket.parent))

    def processes(self):
        return descendants(self.pid)


def descendants(pid):
    """The process itself too."""
    found = [pid]
    for parent in found:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    found += map(int, children.read_text().split())
    return found


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until_gone(pids):
    wait_for(lambda: not any(map(is_alive, pids)), "the sandbox's processes to end")


@pytest.fixture(name="opened")
def opened_fixture(box):
    """Opens sandboxes, and discards those that the test leaves."""
    made = []

    def open_one(*flags, **options):
        made.append(Opened(box, *flags, **options))
        return made[-1]

    yield open_one
    if made:
        box.cli("discard", *(sandbox.id for sandbox in made))
