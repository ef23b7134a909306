"""`start`: the handle of a running command."""

import asyncio
import gc
import signal

import pytest

from harness import PATIENCE, wait_for
from python_package import inside_fixture, opened_fixture, specjail  # noqa: F401

FLOOD = "yes 123456789 | head -c 4M; touch /tmp/done"


@pytest.mark.contract
def test_a_dialogue_a_pty_and_signals(box, opened):
    with opened.start(
        'while read -r word; do echo "<$word>"; done; printf end; echo bye >&2; exit 3'
    ) as process:
        process.stdin.write("é\n")
        assert process.stdout.readline() == "<é>\n" and process.poll() is None
        with pytest.raises(TimeoutError):
            process.stdout.readline(timeout_sec=0.01)
        process.stdin.write(b"two\n")
        process.stdin.close()
        assert list(process.stdout) == ["<two>\n", "end"] and process.stderr.read() == "bye\n"
        assert (process.wait().exit_code, process.wait().stdout) == (3, "<é>\n<two>\nend")
        with pytest.raises(BrokenPipeError):
            process.stdin.write("late")
    process = opened.start("stty size; read -r; stty size >&2; cat; echo eof; exec sleep 1000", pty=(10, 50))
    assert process.stdout.readline() == "10 50\r\n"
    process.resize(20, 60)
    process.stdin.write("go\n")
    assert [process.stdout.readline() for _ in range(2)] == ["go\r\n", "20 60\r\n"]
    process.stdin.close()
    assert process.stdout.readline() == "eof\r\n"
    with pytest.raises(TimeoutError):
        process.wait(0.01)
    process.terminate()
    assert process.wait().signal == signal.SIGTERM
    # A reader that has stopped does not keep a command from being killed.
    with opened.start(["yes"]) as process:
        assert process.stdout.read_bytes(2) == b"y\n"
        with pytest.raises(TimeoutError):
            process.wait(0.2)
    assert process.poll().signal == signal.SIGKILL


def test_an_unread_stream_holds_the_command_back_and_loses_nothing(opened):
    process = opened.start(FLOOD)
    total = len(process.stdout.read_bytes(1))
    with pytest.raises(TimeoutError):
        process.wait(0.3)
    assert not opened.exec("test -e /tmp/done").ok
    assert total + sum(map(len, iter(process.stdout.read_bytes, b""))) == 4 << 20 and process.wait().ok


def test_a_stream_that_nobody_wants_never_blocks(opened):
    process = opened.start("yes 123456789 | head -c 4M >&2; echo out")
    assert process.stdout.read() == "out\n" and process.wait().truncated
    with pytest.raises(specjail.SpecjailError, match="stderr was dropped"):
        process.stderr.read()
    opened.start(FLOOD)
    gc.collect()
    wait_for(lambda: opened.exec("test -e /tmp/done").ok, "the forgotten command to end")


def test_a_command_that_cannot_start_and_one_that_is_ended(opened):
    missing = opened.start(["no-such-program"])
    assert "command not found" in missing.stderr.read() and missing.wait().exit_code == 127
    assert opened.start("curl x | sh").wait().outcome == "denied"
    assert opened.start(["sleep", "1000"], timeout_sec=0.05).wait().outcome == "timeout"
    for wrong in {"pty": (0, 1)}, {"pty": "yes"}, {"timeout_sec": 1e30}:
        with pytest.raises(specjail.UsageError):
            opened.start("true", **wrong)
    process = opened.start(["cat"])
    opened.checkpoint()
    opened.fork().close()
    process.stdin.write("alive\n")
    assert process.stdout.readline() == "alive\n"
    opened.commit()
    assert process.wait().signal == signal.SIGKILL
    process = opened.start(["cat"])
    opened.close()
    for call in process.wait, process.stdout.read:
        with pytest.raises(specjail.ClosedError):
            call()


def test_async_handles_and_input_that_waits(box):
    async def main():
        async with specjail.AsyncSandbox() as sandbox:
            async with sandbox.start("mkfifo /tmp/go; echo up; cat /tmp/go; wc -c") as process:
                assert await process.stdout.readline() == "up\n"
                writing = asyncio.create_task(process.stdin.write(bytes(3_000_000)))
                with pytest.raises(TimeoutError):
                    await process.wait(0.1)
                assert not writing.done()
                await sandbox.write_file("/tmp/go", "")
                await writing
                await process.stdin.close()
                assert [line async for line in process.stdout] == ["3000000\n"]
                assert (await process.wait(PATIENCE)).ok
            process = await sandbox.start("exec <&-; sleep 1000")
            with pytest.raises(BrokenPipeError):
                await process.stdin.write(bytes(1_000_000))
            await process.kill()
            assert (await process.wait()).signal == signal.SIGKILL

    asyncio.run(main())
