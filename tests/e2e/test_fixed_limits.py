"""At a fixed limit the work is done, and past it the refusal names the limit."""

import contextlib
import json
import os

import pytest

from daemons import CALL, frame, opened_fixture  # noqa: F401
from harness import SPECJAIL, wait_for
from hooked import Agent


def denial(box, client, tool, arguments):
    agent = Agent(box, client)
    answer = agent.send(agent.payload(tool, arguments))
    return answer.reason if answer.decision == "deny" else ""


def test_directories_in_a_transaction(box):
    flags = [f"--write={box.write(box.outside / f'{number}/file').parent}" for number in range(32)]
    assert box.stream("true", *flags[:31]).returncode == 0
    done = box.stream("true", *flags)
    assert done.returncode == 125 and "at most 32 directories" in done.stderr


def test_grants(box):
    assert box.cli("allow", "--env", "A=".ljust(4096, "x")).returncode == 0
    assert "at most 4096 bytes" in box.cli("allow", "--env", "B=".ljust(4097, "x")).stderr
    assert box.cli("allow", *(f"--env=V{number}=x" for number in range(499))).returncode == 0
    done = box.cli("allow", "--env", "LAST=x")
    assert done.returncode == 125 and "at most 500 grants" in done.stderr
    assert box.output("echo $V498,$LAST") == "x,\n"


def test_a_hooked_text(box):
    agent = Agent(box)
    assert agent.output("echo ran #".ljust(1 << 20, "x")) == "ran\n"
    answer = agent.ask("x" * ((1 << 20) + 1))
    assert answer.decision == "deny" and "1 MiB" in answer.reason


def test_a_hooked_call(box):
    def write(size):
        return denial(box, "claude", "Write", {"file_path": f"{box.workspace}/file", "content": "x " * size})

    assert not write(15 << 20)
    assert "32 MiB" in write(16 << 20)


def test_files_of_one_patch(box):
    def patch(count):
        files = "".join(f"*** Add File: f{number}\n+x\n" for number in range(count))
        return denial(box, "codex", "apply_patch", {"command": f"*** Begin Patch\n{files}*** End Patch\n"})

    assert not patch(1000)
    assert "at most 1000 files" in patch(1001)


def test_the_length_of_a_file_tools_path(box):
    def read(size):
        return denial(box, "claude", "Read", {"file_path": f"{box.workspace}/file".rjust(size, "/")})

    box.write("file")
    assert not read(4095)
    assert "4095 bytes" in read(4096)


def test_patterns_from_braces(box):
    def read(pairs):
        return denial(box, "gemini", "read_many_files", {"include": ["{a,b}" * pairs]})

    assert not read(7)
    assert "256 patterns" in read(60)


def test_the_depth_of_a_search(box):
    def search(depth):
        box.write("d/" * (depth - 1) + "file")
        return denial(box, "gemini", "read_many_files", {"include": ["**/file"]})

    assert not search(256)
    assert "more than 256 directories deep" in search(257)


def test_a_batch_of_requests(box):
    def answer(count):
        batch = [{"jsonrpc": "2.0", "id": number, "method": "unknown"} for number in range(count)]
        return json.loads(box.cli("serve", input=json.dumps(batch) + "\n").stdout.splitlines()[-1])

    assert sorted(each["id"] for each in answer(64)) == list(range(64))
    assert "1 to 64 requests" in answer(65)["error"]["message"]


def test_connections_to_a_sandbox(opened):
    sandbox = opened()
    with contextlib.ExitStack() as stack:
        for _ in range(512):
            assert "result" in stack.enter_context(sandbox.control()).call("info")
        done = sandbox.stream("true")
    assert done.returncode == 125 and "at most 512 connections" in done.stderr
    wait_for(lambda: sandbox.stream("true").returncode == 0, "room for a connection")


def test_calls_that_wait(opened):
    """A rollback goes on reading calls while it builds the jail. One alone may end before they are sent."""
    sandbox = opened()
    calls = [b'{"method": "rollback"}'] * 100 + [b'{"method": "info"}'] * 9000
    with sandbox.control() as control:
        control.socket.sendall(b"".join(frame(CALL, number, call) for number, call in enumerate(calls, 1)))
        answers = [control.answer() for _ in calls]
    assert any("at most 4096 calls" in str(answer) for answer in answers)
    assert sandbox.output("echo alive") == "alive\n"


@pytest.mark.full
def test_commands_at_once(opened):
    sandbox = opened()
    running = [sandbox.start(["sh", "-c", "echo ready; exec sleep 600"]) for _ in range(256)]
    done = sandbox.stream("true")
    assert done.returncode == 125 and "at most 256 commands" in done.stderr
    running[0].terminate()
    running[0].wait()
    assert sandbox.output("echo room") == "room\n"


@pytest.mark.full
def test_runs_of_a_group(box):
    argv = [SPECJAIL, "run", "--group", "g", "--group-idle", "1s", "-c", "echo ready; exec sleep 600"]
    for _ in range(256):
        assert box.spawn(*argv).stdout.readline() == "ready\n"
    done = box.stream("true", "--group", "g")
    assert done.returncode == 125 and "at most 256 runs" in done.stderr


def test_bulk_output_arrives_whole_and_in_order(box):
    """It is past the size at which the pipes are widened."""
    box.write("data", os.urandom(24 << 20))
    done = box.stream(["cat", "data"], text=False)
    assert done.returncode == 0 and done.stdout == (box.workspace / "data").read_bytes()
