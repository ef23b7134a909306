"""The README's examples run as they are written, and print what it shows."""

import os
import re
import shlex
import subprocess

import pytest

from agents import install
from harness import PYTHON, REPOSITORY, RUNSC, SPECJAIL
from hooked import Agent
from pages import README, examples

EXAMPLES = examples(README.read_text())
DEV, AGENTS, SESSION, HISTORY, PROGRAM, PRINTED = (text for _, text in EXAMPLES[:6])
AGENT, HOOK = AGENTS.splitlines()
ID = re.compile(r"\b[0-9][0-9a-z]{9}\b")
SHOWN_HOME = "/home/me"


def play(box):
    """Types the commands, from the checkout. Returns the transcript, with the README's ID and home."""
    shown_id, real_id, transcript = ID.search(SESSION)[0], None, ""
    state = shlex.quote(str(box.write(box.outside / "shell-state", f"cd {shlex.quote(str(REPOSITORY))}")))
    for command in re.findall(r"^\$ (.*)", SESSION, re.M):
        typed = command.replace(shown_id, real_id or shown_id)
        script = f'. {state}\n{typed}\nprintf "cd %q; export PATH=%q" "$PWD" "$PATH" >{state}'
        output = box.call("bash", "-c", script, stderr=subprocess.STDOUT).stdout
        output = output.replace(str(box.home), SHOWN_HOME)
        real_id = real_id or next(iter(ID.findall(output)), None)
        transcript += f"$ {command}\n" + output.replace(real_id or shown_id, shown_id)
    return transcript


@pytest.fixture
def key(box):
    return box.write(box.home / ".ssh/id_ed25519", "DUMMY-KEY\n", 0o600)


def test_no_example_goes_untested():
    assert [language for language, _ in EXAMPLES] == ["sh", "sh", "console", "console", "python", "text"]


def test_the_two_commands(box):
    # `./dev test` is what runs this, and `./dev demo` is a build and then the script below.
    commands = [shlex.split(line, comments=True) for line in DEV.splitlines()]
    assert commands == [["./dev", "demo"], ["./dev", "test"]]
    usage = box.call(REPOSITORY / "dev", "help").stdout
    assert "\n  demo " in usage and "\n  test " in usage
    done = box.call(REPOSITORY / "examples/demo/run.sh", SPECJAIL)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "hello from the jail" in done.stdout and "The key was not read" in done.stdout


def test_the_run_prints_what_is_shown(box, key):
    assert box.bare("cat ~/.ssh/id_ed25519") == key.read_text()
    assert play(box) == SESSION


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


def test_the_history_prints_what_is_shown(box):
    box.write("greeting.txt", "helo\n")
    agent = Agent(box, "gemini")
    for text in "ls", "grep -r hello .", "sed -i s/helo/hello/ greeting.txt", "seq 3 > numbers.txt":
        agent.call(text)
    transcript = "".join(
        f"$ specjail {words}\n" + box.cli(*words.split()).stdout
        for words in re.findall(r"^\$ specjail (.*)", HISTORY, re.M)
    )
    varying = re.compile(rf"\d{{4}}-\d\d-\d\d|\d\d:\d\d:\d\d|\b[0-9a-f]{{12}}\b|{ID.pattern}")
    assert varying.sub("", transcript) == varying.sub("", HISTORY)


@pytest.mark.skipif(not RUNSC, reason="runsc is not installed")
def test_the_python_example_prints_what_is_shown(box, key):
    play(box)
    env = {"SPECJAIL_BIN": SPECJAIL, "PYTHONPATH": REPOSITORY / "python"}
    done = box.call(PYTHON, "-B", "-c", PROGRAM, cwd=box.home / "try", env=env)
    assert (done.returncode, done.stderr, done.stdout.rstrip()) == (0, "", PRINTED.rstrip())
