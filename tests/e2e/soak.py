"""Many mixed runs at once, some hit by kill -9. usage: soak.py TOP SANDBOX COUNT WIDTH [CGROUP…]

It adopts every orphan, so it knows all that it started, kills nothing else, and sees what stays behind.
"""

import collections
import contextlib
import ctypes
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import backends
from daemons import descendants, is_alive
from harness import PATIENCE, SPECJAIL, Box, wait_for

SET_CHILD_SUBREAPER = 36
ADOPTER = os.getpid()
KILL_CHANCE = 0.5
SLOTS_IN_A_WORKSPACE = 5
FILES = ["a", "b", "c", "d/e", "d/f"]
KINDS = ["commit", "commit", "keep", "discard", "timeout", "violation", "group", "open", "exec"]


def tree_of(number):
    return dict.fromkeys([*FILES, f"new{number}/g"], f"{number}\n")


def read_tree(top):
    """Empty directories count too."""
    found = {}
    for directory, subdirectories, files in os.walk(top):
        for name in files or ([] if subdirectories else [""]):
            path = os.path.join(directory, name)
            found[path.removeprefix(f"{top}/")] = name and Path(path).read_bytes().decode()
    return found


def links_of(pid):
    found = []
    with contextlib.suppress(OSError):
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                found.append(os.readlink(fd))
    return found


def daemons(group):
    orphans = Path(f"/proc/{ADOPTER}/task/{ADOPTER}/children").read_text().split()
    return [int(pid) for pid in orphans if any(link.endswith(f"-{group}") for link in links_of(pid))]


def kill_one_below(tops):
    """Returns whether one was still there. Through a pidfd, so never a stranger that has got its number."""
    victim = random.choice(tops)
    if random.random() < 0.5:
        victim = random.choice(descendants(victim))
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        handle = os.pidfd_open(victim)
        try:
            if descends_from(victim, ADOPTER) and is_alive(victim):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
                return True
        finally:
            os.close(handle)
    return False


def descends_from(pid, ancestor):
    while pid > 1:
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
        if pid == ancestor:
            return True
    return False


class Slot:
    """One run after another on a directory of its own, in a workspace that it shares."""

    def __init__(self, box, index, daemon):
        self.box, self.index, self.daemon = box, index, daemon
        self.workspace = box.home / f"workspace{index // SLOTS_IN_A_WORKSPACE}"
        self.directory = self.workspace / f"slot{index}"
        self.holds = self.number = 0
        self.tally, self.durations = collections.Counter(), {}
        self.is_doomed = self.was_hit = False
        for path, text in tree_of(0).items():
            box.write(self.directory / path, text)

    def call(self, *arguments, status=0, also=list):
        """Returns the output, or None if a kill spoiled the call. Without one, it must give that status."""
        name, started = (arguments[0], status), time.monotonic()
        process = subprocess.Popen(
            [SPECJAIL, *arguments], **self.box._settings(None, {"cwd": self.workspace})
        )
        if self.is_doomed and not self.was_hit and random.random() < 0.6:
            if {"commit", "--commit"} & set(arguments) and random.random() < 0.25:
                self.await_first_swap(process)
            else:
                moment = started + random.uniform(0, self.durations.get(name, 0.05))
                time.sleep(max(0, moment - time.monotonic()))
            # Until it is waited for, its number stays its own.
            self.was_hit = kill_one_below([process.pid, *also()])
        output, words = process.communicate(timeout=PATIENCE)
        if not self.is_doomed:
            self.durations[name] = time.monotonic() - started
        assert self.was_hit or process.returncode == status, (arguments, process.returncode, output, words)
        self.tally["killed"] += process.returncode == -signal.SIGKILL
        self.tally["recovered"] += "interrupted" in words
        self.output = output
        return output if process.returncode == status else None

    def await_first_swap(self, process):
        """The part of a commit that needs recovery is too short for many random moments to fall into it."""
        deadline = time.monotonic() + PATIENCE
        while is_alive(process.pid) and time.monotonic() < deadline:
            if (self.directory / FILES[0]).read_text() != f"{self.holds}\n":
                return
            time.sleep(0.003)

    def script(self, ending="true"):
        steps = f"cd {self.directory}; rm -r new*; mkdir new{self.number}"
        steps += f"; for f in {' '.join(tree_of(self.number))}; do echo {self.number} > $f; done"
        return ["--", "sh", "-ec", f"{steps}; sleep 1000 >/dev/null 2>&1 & {ending}"]

    def run(self, *flags, ending="true", **options):
        limits = random.choice([[], ["--memory", "1G", "--pids", "100", "--cpus", "2"]])
        return self.call("run", *limits, *flags, *self.script(ending), **options)

    # Each of these returns whether it has committed, or None if that is not known.

    def commit(self):
        return self.run("--commit") is not None or None

    def keep(self):
        report = self.run("--keep", "--json")
        return bool(report) and self.settle(json.loads(report)["id"])

    def discard(self):
        self.run("--discard")
        return False

    def timeout(self):
        return self.fault("--timeout", "50ms", ending="wait", status=124)

    def violation(self):
        return self.fault(ending="strace true", status=123)

    def fault(self, *flags, **options):
        """A kill may prevent the fault, and then "always" would rightly commit half the script's work."""
        self.run("--commit" if self.is_doomed else "--commit=always", *flags, **options)
        return None if self.was_hit else False

    def group(self):
        if random.random() < 0.5:
            flags, also = ["--group", f"steady{self.workspace.name}", "--group-idle", "1h"], list
        else:
            # Only a group that no other slot is in may lose its daemon.
            flags = ["--group", f"brief{self.index}x{self.number}", "--group-idle", "20ms"]
            also = lambda: daemons(flags[1])  # noqa: E731
        return self.run("--commit", *flags, also=also) is not None or None

    def open(self):
        self.call("open", "--json")
        if not self.output:
            return False
        info = json.loads(self.output)
        also = lambda: [info["pid"]]  # noqa: E731
        ran = self.call("exec", info["id"], *self.script(), also=also) is not None
        return self.settle(info["id"], may_commit=ran and not self.was_hit, also=also)

    def exec(self):
        """Its sandbox lasts for the whole soak, and so would gather whatever a command leaks."""
        self.call("exec", self.daemon, "--", "true")
        return False

    def settle(self, run_id, may_commit=True, **options):
        commits = may_commit and random.random() < 0.7
        stored = self.box.state / "runs" / run_id
        was_kept = stored.exists()
        if self.call("commit" if commits else "discard", run_id, **options) is not None:
            return commits
        # A kept run stays kept unless its commit has landed.
        self.recover()
        landed = not stored.exists() if was_kept else None
        self.box.cli("discard", run_id)
        return commits and landed

    def recover(self):
        """Any later command recovers, but another slot's may be the one that is at it."""
        journals = list(self.box.state.glob("journal/*"))
        deadline = time.monotonic() + PATIENCE
        while any(map(Path.exists, journals)):
            assert time.monotonic() < deadline, journals
            time.sleep(0.2)
            if any(map(Path.exists, journals)):
                self.tally["recovered"] += "interrupted" in self.box.cli("list").stderr

    def work(self, numbers):
        for self.number in numbers:
            kind = KINDS[self.number % len(KINDS)]
            self.is_doomed, self.was_hit = random.random() < KILL_CHANCE, False
            committed = getattr(self, kind)()
            if self.was_hit:
                self.recover()
            tree = read_tree(self.directory)
            allowed = {True: [self.number], False: [self.holds], None: [self.holds, self.number]}[committed]
            assert tree in map(tree_of, allowed), (kind, self.was_hit, allowed, tree)
            self.holds = self.number if tree == tree_of(self.number) else self.holds
            self.tally.update({kind: 1, "hit": self.was_hit, "landed": self.holds == self.number})
        return self.tally


def soak(box, count, width):
    info = json.loads(box.cli("open", "--json").stdout)
    slots = [Slot(box, index, info["id"]) for index in range(width)]
    groups = {f"steady{slot.workspace.name}": slot for slot in slots}
    try:
        for group, slot in groups.items():
            slot.call("run", "--group", group, "--group-idle", "1h", "--", "true")
        # The first command that lasts makes the daemon take hold of its mounts, with one more descriptor.
        slots[0].call("exec", info["id"], "--", "sleep", "1")
        lasting = [info["pid"], *(daemons(group)[0] for group in groups)]
        before = {pid: len(links_of(pid)) for pid in lasting}
        assert all(before.values())
        # Threads would wait for the interpreter's lock, and most kills would come too late.
        with ProcessPoolExecutor(width, multiprocessing.get_context("fork")) as pool:
            jobs = [pool.submit(slot.work, range(slot.index + 1, count + 1, width)) for slot in slots]
            for job in as_completed(jobs):
                if job.exception():
                    traceback.print_exception(job.exception())
        assert not any(job.exception() for job in jobs)
        wait_for(
            lambda: all(0 < len(links_of(pid)) <= before[pid] for pid in lasting),
            "the open sandbox and the daemons to close their descriptors",
        )
    finally:
        box.cli("discard", info["id"])
        for group in groups:
            for pid in daemons(group):
                os.kill(pid, signal.SIGTERM)
    print(json.dumps(sum((job.result() for job in jobs), collections.Counter())), flush=True)


def end_survivors(*_):
    for pid in descendants(os.getpid())[1:]:
        with contextlib.suppress(OSError):
            print("left:", Path(f"/proc/{pid}/stat").read_text()[:60], links_of(pid), file=sys.stderr)
            os.kill(pid, signal.SIGKILL)
    sys.exit(1)


def main(top, sandbox, count, width, *cgroups):
    for cgroup in cgroups:
        Path(cgroup, "cgroup.procs").write_text("0")
    assert ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    if not (worker := os.fork()):
        box = Box(Path(top), sandbox)
        backends.prepare(box)
        box.write(box.home / ".config/specjail/policy.yaml", f"version: 1\nsandbox: {sandbox}\n")
        return soak(box, int(count), int(width))
    while (ended := os.wait())[0] != worker:
        continue
    signal.signal(signal.SIGALRM, end_survivors)
    signal.alarm(PATIENCE // 2)
    with contextlib.suppress(ChildProcessError):
        while os.wait():
            continue
    return ended[1] != 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
