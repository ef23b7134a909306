"""The static init over two pipes, driven by a supervisor that follows only src/proto/*.h."""

import os
import select
import struct
import subprocess
from collections import defaultdict

import pytest

from harness import PATIENCE, REPOSITORY

INIT = str(REPOSITORY / "build" / "specjail-init")
HEADER = struct.Struct("<IBIBBI")
SETUP, START, SIGNAL, RESIZE = 1, 2, 3, 4
READY, FAILED, STARTED, EXIT, REFUSED, OFFSET = 32, 33, 34, 36, 37, 50
DATA, CREDIT, CLOSE = 64, 65, 66
LAST = 1
WINDOW = 256 * 1024


def u32(number):
    return struct.pack("<I", number)


def string(text):
    return u32(len(text)) + text.encode()


def strings(*texts):
    return u32(len(texts)) + b"".join(map(string, texts))


def frame(kind, number=0, payload=b""):
    return HEADER.pack(len(payload), kind, number, 0, 0, 0) + payload


def confine(version=3):
    rules = u32(2) + string("/") + b"\1" + string("/dev") + b"\2"
    return frame(SETUP, 0, u32(version) + bytes(5 + 8 + 8) + rules)


def start(number, script, flags=0, kinds=bytes(3)):
    request = strings("sh", "-c", script) + strings("PATH=/usr/bin:/bin") + string("/")
    return frame(START, number, request + bytes([flags, 0]) + u32(0) + kinds)


class Supervisor:
    def __init__(self, box):
        namespaces = ["--map-current-user", "--keep-caps", "--pid", "--net", "--mount-proc", "--kill-child"]
        self.init = box.spawn("unshare", *namespaces, INIT, text=False, stdin=subprocess.PIPE, bufsize=0)
        self.frames, self.first_channel, self.data = {}, {}, defaultdict(bytes)
        self.withheld = set()

    def send(self, data):
        self.init.stdin.write(data)

    def read(self, size):
        data = b""
        while len(data) < size:
            assert select.select([self.init.stdout], [], [], PATIENCE)[0], "init is silent"
            more = os.read(self.init.stdout.fileno(), size - len(data))
            assert more, f"init has gone after {self.frames}"
            data += more
        return data

    def step(self):
        size, kind, number, _, _, channel = HEADER.unpack(self.read(HEADER.size))
        self.frames[kind, number] = payload = self.read(size)
        if kind == STARTED:
            self.first_channel[number] = channel
        if kind == DATA:
            self.data[number] += payload
            if number not in self.withheld:
                self.send(frame(CREDIT, number, u32(size)))

    def expect(self, kind, number=0):
        while (kind, number) not in self.frames:
            self.step()
        return self.frames[kind, number]

    def channel(self, number, stream):
        self.expect(STARTED, number)
        return self.first_channel[number] + stream

    def output(self, number, stream=1):
        channel = self.channel(number, stream)
        self.expect(CLOSE, channel)
        return self.data[channel]


@pytest.fixture
def supervisor(box):
    return Supervisor(box)


def test_a_whole_conversation_byte_by_byte(supervisor):
    for byte in confine() + start(7, "cat; echo $PPID >&2; exit 3", LAST):
        supervisor.send(bytes([byte]))
    stdin = supervisor.channel(7, 0)
    supervisor.send(frame(DATA, stdin, b"\0\xff\n") + frame(CLOSE, stdin))
    assert (supervisor.output(7), supervisor.output(7, 2)) == (b"\0\xff\n", b"1\n")
    assert supervisor.expect(EXIT, 7)[:6] == bytes([3, 0]) + u32(0)
    assert supervisor.init.wait(PATIENCE) == 0


def test_output_stops_at_the_window_until_credit_comes(supervisor):
    supervisor.send(confine() + start(1, f"read go; head -c {4 * WINDOW} /dev/zero"))
    stalled = supervisor.channel(1, 1)
    supervisor.withheld.add(stalled)
    supervisor.send(frame(DATA, supervisor.channel(1, 0), b"\n"))
    while len(supervisor.data[stalled]) < WINDOW:
        supervisor.step()
    supervisor.send(start(2, "echo other"))
    assert supervisor.output(2) == b"other\n"
    assert len(supervisor.data[stalled]) == WINDOW
    supervisor.withheld.clear()
    supervisor.send(frame(CREDIT, stalled, u32(WINDOW)))
    assert supervisor.output(1) == bytes(4 * WINDOW)


def test_a_file_for_input_and_a_device_for_errors(supervisor):
    kinds = bytes([6, 0, 1]) + u32(1) + string("abcdef")
    supervisor.send(confine() + start(1, "head -c 2; test -c /dev/stderr", kinds=kinds))
    assert (supervisor.expect(STARTED, 1), supervisor.output(1, 0)) == (b"\2", b"bc")
    assert (supervisor.expect(OFFSET, 1), supervisor.expect(EXIT, 1)[0]) == (struct.pack("<Q", 3), 0)


def test_a_violation_is_reported(supervisor):
    supervisor.send(confine() + start(1, "exec strace true"))
    assert supervisor.expect(REFUSED) == string("ptrace") + string("/usr/bin/strace") + b"\1"
    assert supervisor.expect(EXIT, 1)[1] == 9


MISTAKES = {
    "no set-up": (start(1, "true"), b"before it is confined"),
    "another version": (confine(1), b"not supported"),
    "a second set-up": (confine() + confine(), b"unexpected frame of type 1"),
    "an unknown type": (confine() + frame(200), b"unexpected frame of type 200"),
    "a cut command": (confine() + frame(START, 1, strings("true")), b"cannot read a command"),
    "a cut signal": (confine() + frame(SIGNAL, 1, b"\x09"), b"cannot read a signal"),
    "a long window": (confine() + frame(RESIZE, 1, bytes(5)), b"cannot read a window"),
    "an id twice": (confine() + 2 * start(1, "cat"), b"an id of its own"),
    "id 0": (confine() + start(0, "true"), b"an id of its own"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_init_gives_up_and_says_why(supervisor, mistake):
    sent, reason = MISTAKES[mistake]
    supervisor.send(sent)
    assert reason in supervisor.expect(FAILED)
    supervisor.init.wait(PATIENCE)


def test_an_oversized_frame_ends_init(supervisor):
    supervisor.send(confine())
    supervisor.expect(READY)
    supervisor.send(HEADER.pack((8 << 20) + 1, START, 1, 0, 0, 0))
    assert supervisor.init.wait(PATIENCE) == 1
