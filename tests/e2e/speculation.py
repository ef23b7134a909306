"""Open sandboxes, driven through the command line, for the tests of checkpoints and forks."""

import json
import shlex
import socket
from pathlib import Path

from daemons import CALL, HEADER, connect, frame
from harness import PYTHON

# Prints all that a checkpoint promises about each name below the current directory that can be reached.
SURVEY = """
import hashlib, os, stat
first, pending = {}, ["."]
while pending:
    path = pending.pop()
    if not os.path.lexists(path):
        continue
    s = os.lstat(path)
    line = [ascii(path), stat.filemode(s.st_mode), s.st_mtime_ns]
    if stat.S_ISLNK(s.st_mode):
        line.append(os.readlink(path))
    elif os.access(path, os.R_OK) and stat.S_ISDIR(s.st_mode):
        pending += [os.path.join(path, name) for name in sorted(os.listdir(path))]
    elif os.access(path, os.R_OK) and stat.S_ISREG(s.st_mode):
        line += [s.st_size, s.st_blocks > 2048, hashlib.md5(open(path, "rb").read(1 << 20)).hexdigest()]
        line += [s.st_nlink, sorted((key, os.getxattr(path, key)) for key in os.listxattr(path))]
    print(*line)
"""


def call(connection, method, **params):
    """One call of docs/api.md. Returns the answer, and the descriptors that came with it."""
    text = json.dumps({"method": method, "params": params}).encode()
    connection.sendall(frame(CALL, 1, text))
    header, fds, _, _ = socket.recv_fds(connection, HEADER.size, 1)
    return json.loads(connection.recv(HEADER.unpack(header)[0], socket.MSG_WAITALL)), fds


class Open:
    def __init__(self, box, id):
        self.box, self.id = box, id
        box.opened.append(id)

    @classmethod
    def start(cls, box, *flags):
        done = box.cli("open", "--sandbox", box.sandbox, *flags)
        assert done.returncode == 0, done.stderr
        return cls(box, done.stdout.strip())

    def attempt(self, verb, *arguments):
        return self.box.cli(verb, self.id, *arguments)

    def do(self, verb, *arguments):
        done = self.attempt(verb, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, verb, *arguments):
        done = self.attempt(verb, *arguments)
        assert (done.returncode, done.stdout) == (125, ""), done.stderr
        return done.stderr

    def sh(self, text):
        return self.do("exec", "--", "sh", "-ec", text)

    def python(self, program):
        return self.do("exec", "--", PYTHON, "-ISc", program)

    def background(self, program):
        """Starts Python text, and waits until it has made /tmp/ready."""
        self.sh(
            f"setsid {PYTHON} -ISc {shlex.quote(program)} </dev/null >/dev/null 2>&1 &"
            "until test -e /tmp/ready; do sleep 0.01; done"
        )

    def call(self, method, **params):
        with connect(self.scratch) as connection:
            return call(connection, method, **params)

    def survey(self):
        return self.python(SURVEY)

    def fork(self, *arguments):
        return Open(self.box, self.do("fork", *arguments).strip())

    @property
    def scratch(self) -> Path:
        return self.box.scratch / self.id


def opener(box):
    """The body of a fixture, which gives a function that opens a sandbox."""
    box.opened = []
    yield lambda *flags: Open.start(box, *flags)
    for id in box.opened:
        box.cli("discard", id)
