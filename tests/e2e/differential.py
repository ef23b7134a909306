"""Runs the same work bare and jailed, from the same start, and compares all that comes of it."""

import fnmatch
import os
import shutil
from pathlib import Path

import pytest

from harness import PATIENCE, SPECJAIL, Box, remove_tree, snapshot

# Root's jail is built differently, so a test with this mark runs once as each.
as_both = pytest.mark.parametrize("starter", ["user", pytest.param("root", marks=pytest.mark.root)])
in_both_modes = pytest.mark.parametrize("mode", ["overlay", "copy"])

# Commits get the same ids on both sides.
FIXED_DATES = dict.fromkeys(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"], "2020-01-01T00:00:00Z")


def needs(box, *programs):
    for program in programs:
        if not shutil.which(program, path=box.env["PATH"]):
            pytest.skip(f"{program} is not installed")


def bash(script):
    return ["bash", "-euo", "pipefail", "-c", script]


def prepare(box, script, under=(), **options):
    done = box.call(*under, *bash(script), **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def tree(top, ignore=()):
    """Every entry, with the first name of its file, so that hard links are compared too."""
    found, first_names = {}, {}
    for path, entry in sorted(snapshot(top).items()):
        # Git's index holds inode numbers and times. A workload's check asks git instead.
        if not any(fnmatch.fnmatch(path, pattern) for pattern in [*ignore, "*index"]):
            status = os.lstat(top / path)
            found[path] = (*entry, first_names.setdefault((status.st_dev, status.st_ino), path))
    return found


def compare(box, script, *flags, check=":", ignore=(), status=0, roots=(), under=(), cwd=".", env=None):
    """Returns the jailed run's report. `check` runs on the host after each; `roots` join the workspace."""
    roots = [box.workspace, *roots]
    options = {"cwd": box.workspace / cwd, "env": FIXED_DATES | (env or {})}
    saved = [box.top / f"saved{number}" for number in range(len(roots))]
    for root, copy in zip(roots, saved, strict=True):
        Box.call(box, "cp", "-a", root, copy, user=None, group=None, extra_groups=None).check_returncode()

    def outcome(code, output):
        trees = [tree(root, ignore) for root in roots]
        return {
            "status": code,
            "output": output,
            "trees": trees,
            "check": prepare(box, check, under, **options),
        }

    patience = PATIENCE * (5 if box.sandbox == "microvm" else 1)  # which may be emulated
    report = box.run(bash(script), "--commit=always", *flags, under=under, timeout=patience, **options)
    assert report.status == status, [report.get(key) for key in ("error", "events", "stderr")]
    jailed = outcome(report.status, report["stdout"])
    for root, copy in zip(roots, saved, strict=True):
        remove_tree(root)
        copy.rename(root)
    done = box.call(*under, *bash(script), **options)
    assert done.returncode == status, f"it fails bare: {done.stderr}"
    bare = outcome(done.returncode, done.stdout)
    for aspect in "output", "check":
        assert jailed[aspect] == bare[aspect], f"{aspect}: jailed {jailed[aspect]!r}, bare {bare[aspect]!r}"
    for ours, theirs in zip(jailed["trees"], bare["trees"], strict=True):
        assert ours == theirs, f"jailed {ours.items() - theirs.items()}, bare {theirs.items() - ours.items()}"
    return report


def file_system(box, *flags, **options):
    """Tells an overlay ("overlayfs") from a copy."""
    return box.output("stat -fc %T .", *flags, **options).strip()


class UserBox(Box):
    """For a test that root starts: it can give files away, while all that it runs is an ordinary user's."""

    UID, TEAM, COLLEAGUE = 54401, 54402, 54403

    def __init__(self, top, sandbox):
        top.mkdir()
        super().__init__(top, sandbox)
        for program in SPECJAIL, f"{SPECJAIL}-init":
            shutil.copy(program, top)
        for path in [top, *top.rglob("*")]:
            os.chown(path, self.UID, self.UID)

    def _settings(self, env, options):
        ids = {"user": self.UID, "group": self.UID, "extra_groups": [self.TEAM]}
        return ids | super()._settings(env, options)

    def command(self, command, *flags):
        return [self.top / Path(SPECJAIL).name, *super().command(command, *flags)[1:]]
