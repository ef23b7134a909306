"""The README's examples run, and print what it shows. test_examples.py has its transcript."""

import os
import re
import shlex

import pytest

from agents import install
from harness import PYTHON, REPOSITORY, RUNSC, SPECJAIL
from pages import README, examples

EXAMPLES = examples(README.read_text())
DEV, AGENTS, _, PROGRAM, PRINTED = (text for _, text in EXAMPLES[:5])
AGENT, HOOK = AGENTS.splitlines()


def test_no_example_goes_untested():
    assert [language for language, _ in EXAMPLES] == ["sh", "sh", "console", "python", "text"]


def test_the_two_commands(box):
    # `./dev test` is what runs this, and `./dev demo` is a build and then the script below.
    commands = [shlex.split(line, comments=True) for line in DEV.splitlines()]
    assert commands == [["./dev", "demo"], ["./dev", "test"]]
    usage = box.call(REPOSITORY / "dev", "help").stdout
    assert "\n  demo " in usage and "\n  test " in usage
    done = box.call(REPOSITORY / "examples/demo/run.sh", SPECJAIL)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "hello from the jail" in done.stdout and "The key was not read" in done.stdout
    assert "Every file is back" in done.stdout


@pytest.mark.full
def test_the_picture_shows_a_real_run(box):
    drawn = box.call(PYTHON, "-B", REPOSITORY / "examples/demo/picture.py", SPECJAIL)
    assert drawn.returncode == 0, drawn.stderr
    # The number of changes depends on how many sample hooks this git installs.
    varying = re.compile(r"\b[0-9a-f]{12,16}\b|\d+ changes")
    assert varying.sub("", drawn.stdout) == varying.sub("", (REPOSITORY / "docs/demo.svg").read_text())


@pytest.mark.parametrize("client", ["claude", "codex", "gemini", "opencode"])
def test_an_agent_starts_in_one_line(box, client):
    assert client in AGENT
    install(box, client, "#!/bin/sh\necho work > a\n")
    done = box.cli(*shlex.split(AGENT.replace("claude", client), comments=True)[1:])
    assert (done.returncode, box.read("a")) == (0, "work\n"), done.stderr


@pytest.mark.parametrize("client", ["gemini", "claude", "codex", "antigravity", "opencode"])
def test_the_hook_installs_in_one_line(box, client):
    assert client in HOOK
    box.env["PATH"] = os.path.dirname(SPECJAIL) + os.pathsep + box.env["PATH"]
    done = box.call("sh", "-c", HOOK.replace("gemini", client))
    assert done.returncode == 0, done.stderr
    with open(re.search(r"added the hook to (\S+);", done.stderr)[1]) as settings:
        assert f"{SPECJAIL} hook {client}" in settings.read()


@pytest.mark.skipif(not RUNSC, reason="runsc is not installed")
def test_the_python_example_prints_what_is_shown(box):
    box.write(box.home / "try/greeting.txt")
    env = {"SPECJAIL_BIN": SPECJAIL, "PYTHONPATH": REPOSITORY / "python"}
    done = box.call(PYTHON, "-B", "-c", PROGRAM, cwd=box.home / "try", env=env)
    assert (done.returncode, done.stderr, done.stdout.rstrip()) == (0, "", PRINTED.rstrip())
