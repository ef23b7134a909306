"""A throw-away home and workspace, and ways to run the real specjail on them."""

import contextlib
import hashlib
import json
import os
import select
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
SPECJAIL = str(REPOSITORY / "build" / "specjail")
PYTHON = "/usr/bin/python3"
# Debian 12's own runsc is too old, so tools/runsc-backport.sh unpacks the one from its backports.
BACKPORTED_RUNSC = shutil.which(REPOSITORY / ".tools/runsc/runsc")
RUNSC = BACKPORTED_RUNSC or shutil.which("runsc")
# Ends a test that hangs. No test asserts a speed.
PATIENCE = 120


class Report(dict):
    """A JSON report, with specjail's own exit status."""

    status = None

    @classmethod
    def printed_by(cls, done):
        assert done.stdout.startswith("{"), f"exit {done.returncode}: {done.stderr}"
        report = cls(json.loads(done.stdout))
        report.status = done.returncode
        return report

    @property
    def kinds(self):
        return {change["path"]: change["kind"] for change in self["changes"]}

    def events(self, kind):
        return [event for event in self["events"] if event["kind"] == kind]


def command_words(command):
    """How a command line ends, for shell text or a list of words."""
    return ["-c", command] if isinstance(command, str) else ["--", *command]


class Box:
    def __init__(self, top, sandbox="process"):
        self.top = top
        self.sandbox = sandbox
        self.home = top / "home"
        self.workspace = self.home / "project"
        self.outside = top / "outside"
        self.scratch = top / "scratch"
        self.state = self.home / ".local/state/specjail"
        self.started = []
        for directory in self.workspace, self.outside:
            directory.mkdir(parents=True)
        self.env = {
            "HOME": str(self.home),
            "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "LANG": "C.UTF-8",
            "SPECJAIL_SCRATCH_DIR": str(self.scratch),
        }
        if BACKPORTED_RUNSC:
            self.env["SPECJAIL_RUNSC"] = str(BACKPORTED_RUNSC)
        self.write(self.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.test\n")

    def write(self, path, content="", mode=None):
        """Makes a file and its parents. A relative path is in the workspace."""
        path = self.workspace / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if mode is not None:
            path.chmod(mode)
        return path

    def read(self, path):
        return (self.workspace / path).read_text()

    def _settings(self, env, options):
        """A None in `env` removes that variable."""
        merged = {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}
        defaults = {"cwd": self.workspace, "env": merged}
        if options.pop("text", True):
            defaults |= {"encoding": "utf-8", "errors": "surrogateescape"}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        return defaults | {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options

    def call(self, *argv, env=None, timeout=PATIENCE, **options):
        """Runs any program on the host, in this box's environment."""
        return subprocess.run(argv, timeout=timeout, **self._settings(env, options))

    def spawn(self, *argv, env=None, **options):
        """Starts a program on the host, which is killed when the test ends."""
        self.started.append(subprocess.Popen(argv, **self._settings(env, options)))
        return self.started[-1]

    def bare(self, script, **options):
        """Runs shell text on the host, which must succeed. Returns its output."""
        done = self.call("sh", "-ec", script, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def cli(self, *arguments, **options):
        return self.call(SPECJAIL, *arguments, **options)

    def command(self, command, *flags):
        """The arguments of `specjail run`, for shell text or a list of words."""
        return [SPECJAIL, "run", "--sandbox", self.sandbox, *flags, *command_words(command)]

    def stream(self, command, *flags, **options):
        """Runs a command jailed, with its streams passed through."""
        return self.call(*self.command(command, *flags), **options)

    def start(self, command, *flags, **options):
        return self.spawn(*self.command(command, *flags), **options)

    def run(self, command, *flags, under=(), **options):
        """Runs a command jailed and returns its report. `under` is a program that starts specjail."""
        return Report.printed_by(self.call(*under, *self.command(command, "--json", *flags), **options))

    def output(self, command, *flags, **options):
        """Runs a command jailed, which must succeed. Returns its output."""
        report = self.run(command, *flags, **options)
        assert report.status == 0, report
        return report["stdout"]

    def compile(self, name, source, *flags):
        """Builds a C program in the workspace."""
        done = self.call("cc", "-D_GNU_SOURCE", "-xc", "-", "-o", name, *flags, input=source)
        assert done.returncode == 0, done.stderr
        return f"./{name}"

    def leftovers(self):
        """What is still in the scratch directory."""
        return sorted(os.listdir(self.scratch)) if self.scratch.exists() else []

    def stop(self):
        for process in self.started:
            with process:
                process.kill()
        for pid in self.daemons():
            end_process(pid)

    def daemons(self):
        """The processes of specjail's that hold something in this box open, such as a group's daemon."""
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/comm").read_text().startswith("specjail") and any(
                    path.startswith(f"{self.top}/") for path in open_paths(pid)
                ):
                    found.append(int(pid))
        return found


def open_paths(pid):
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            yield os.readlink(f"/proc/{pid}/fd/{fd}")


def end_process(pid):
    """SIGTERM first, on which a daemon removes its cgroups and scratch directory."""
    with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid)) as process:
        for number in signal.SIGTERM, signal.SIGKILL:
            signal.pidfd_send_signal(process.fileno(), number)
            if select.select([process], [], [], 2)[0]:
                return


def snapshot(top, times=False):
    """Describes every entry below a directory, for comparing trees."""
    found = {}
    for directory, subdirectories, files in os.walk(top):
        for name in subdirectories + files:
            path = os.path.join(directory, name)
            status = os.lstat(path)
            entry = [stat.filemode(status.st_mode)]
            if stat.S_ISLNK(status.st_mode):
                entry.append(os.readlink(path))
            elif stat.S_ISREG(status.st_mode):
                readable = os.access(path, os.R_OK)
                entry.append(hashlib.sha256(Path(path).read_bytes()).hexdigest() if readable else None)
                entry += [status.st_size, status.st_mtime_ns] if times else [status.st_size]
            found[os.path.relpath(path, top)] = tuple(entry)
    return found


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE / 2
    while not (result := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"gave up waiting for {what}")
        time.sleep(0.01)
    return result


def remove_tree(top):
    if subprocess.run(["rm", "-rf", top], stderr=subprocess.DEVNULL).returncode != 0:
        subprocess.run(["chmod", "-R", "u+rwx", top], stderr=subprocess.DEVNULL)
        subprocess.run(["rm", "-rf", top], check=True)
