"""`run_code`: the lasting interpreter."""

import asyncio
import json
import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, PYTHON, REPOSITORY
from images import busybox_image, symlink
from python_package import OLDEST_PYTHON, inside_fixture, opened_fixture, specjail  # noqa: F401

PNG = b"\x89PNG\r\n\x1a\n"
# The time-out can come at any point, so the loop must be all that the code does.
SPIN = "while True: pass"


@pytest.fixture(autouse=True)
def system_python(inside, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")


def check_the_basics(sandbox):
    result = sandbox.run_code("import os, sys\nx = 6\nprint('é')\nos.system('echo two; echo err >&2')\nx * 7")
    assert (result.stdout, result.stderr, result.value, result.error) == ("é\ntwo\n", "err\n", "42", None)
    result = sandbox.run_code("def f():\n    return 1 / 0\nprint('before', end='')\nf()")
    assert (result.stdout, result.error.name, result.error.message) == (
        "before",
        "ZeroDivisionError",
        "division by zero",
    )
    assert "return 1 / 0" in result.error.traceback and "<string>" not in result.error.traceback
    result = sandbox.run_code(SPIN, timeout_sec=0.1)
    assert (result.outcome, result.error.name, result.state_lost) == ("timeout", "KeyboardInterrupt", False)
    assert sandbox.run_code("x, _").value == "(6, 42)"
    result = sandbox.run_code("print('last words'); os._exit(3)")
    assert (result.stdout, result.error.name, result.state_lost) == ("last words\n", "InterpreterDied", True)
    assert "status 3" in result.error.message
    result = sandbox.run_code("x")
    assert (result.error.name, result.state_lost) == ("NameError", False)


@pytest.mark.contract
def test_output_values_errors_time_outs_and_death(opened):
    check_the_basics(opened)


@pytest.mark.full
def test_an_older_python():
    if not OLDEST_PYTHON.exists():
        pytest.skip("there is no micromamba to fetch Python 3.9")
    prefix = OLDEST_PYTHON.resolve().parents[1]
    with specjail.Sandbox(read=prefix, env={"PATH": f"{prefix}/bin:/usr/bin:/bin"}) as sandbox:
        assert sandbox.run_code("import sys; sys.version_info[:2]").value == "(3, 9)"
        check_the_basics(sandbox)


def test_code_runs_in_an_image_and_in_a_workspace_elsewhere(box):
    """The image borrows the host's Python."""
    links = [symlink("lib", "usr/lib"), symlink("lib64", "usr/lib64")]
    image = busybox_image(box.top / "image", entries=links, working_dir="/srv")
    source = "import os; open('made', 'w'); os.getcwd(), os.path.expanduser('~')"
    with specjail.Sandbox(image=image, empty=True, read="/usr:/usr") as sandbox:
        assert sandbox.run_code(source).value == "('/srv', '/root')"
        assert sandbox.changes() == [specjail.Change("made", "added")]
    with specjail.Sandbox(workspace_at="/testbed") as sandbox:
        assert sandbox.run_code(source).value == repr(("/testbed", str(box.home)))
        sandbox.sync()
    assert os.listdir(box.workspace) == ["made"]


def test_code_behaves_as_in_a_script(box):
    for shadow in "select", "ast", "traceback":
        box.write(f"{shadow}.py", "raise SystemExit('shadowed')")
    with specjail.Sandbox() as sandbox:
        run = sandbox.run_code
        assert (run("").value, run("None").value, run("__name__").value) == (None, None, "'__main__'")
        assert run("x = (").error.name == "SyntaxError" and "<string>" not in run("x = (").error.traceback
        assert run("kept = 1; exit()").ok and run("import sys; sys.exit(0)").ok
        assert run("input()").error.name == "EOFError"
        assert (run("sys.exit(4)").report["exit_code"], run("sys.exit('why')").error.message) == (4, "why")
        assert run("sys.stdout.close()").ok and run("print(kept)").stdout == "1\n"
        assert run("import late").error.name == "ModuleNotFoundError"
        sandbox.write_file("late.py", "word = 'here'")
        assert run("import late; late.word").value == "'here'"
        assert run("def f(x: int): return x * x\nf.__annotations__").value == "{'x': <class 'int'>}"
        assert (
            run("import multiprocessing\nwith multiprocessing.Pool(1) as p: r = p.map(f, [3])\nr").value
            == "[9]"
        )
        assert run("import os\nif pid := os.fork(): os.waitpid(pid, 0)\nbool(pid)").value == "True"
        assert run("class E(Exception):\n    def __str__(self): raise E\nraise E").error.name == "E"
        assert run("os.write(1, b'\\xff')").stdout_bytes == b"\xff"
        assert "--read" in run(f"open({str(box.write(box.outside / 'hidden'))!r})").events[0].hint
        for wrong in "\0", None, "#" * 5_000_000:
            with pytest.raises(specjail.UsageError):
                run(wrong)


def test_an_interrupted_await_cleans_up_in_its_own_call(opened):
    result = opened.run_code("""import asyncio, signal
asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
try: await asyncio.Event().wait()
finally: print("cleaned")""")
    assert (result.error.name, result.stdout) == ("KeyboardInterrupt", "cleaned\n")
    assert opened.run_code("await asyncio.sleep(0)").stdout == ""


def test_nothing_that_code_writes_is_taken_for_a_result(opened):
    done = struct.pack("<IBI6xB", 1, 7, 1, 0) + b"\n0000000000000000 7 AA==\n"
    source = f"""
import os
for fd in range(1, 64):
    try: os.write(fd, {done!r})
    except OSError: pass
'true'"""
    result = opened.run_code(source)
    assert (result.value, result.stdout_bytes) == ("'true'", done)
    result = opened.run_code("print('x' * 3_000_000); 'y' * 1_000_000")
    assert (
        result.truncated_fields == ["stdout", "value"] and len(result.stdout) + len(result.value) < 1_200_000
    )
    result = opened.run_code("class Fake:\n    def _repr_png_(self): return b'<script>'\nFake()")
    assert (result.images, result.truncated_fields) == ([], ["images"])
    # Through /proc it can reach the link itself, which costs it the interpreter and nothing else.
    result = opened.run_code(
        "os.write(os.open(f'/proc/{os.getppid()}/fd/1', os.O_WRONLY), b'\\xff' * 99)\n" + SPIN
    )
    assert result.error.name == "InterpreterDied" and opened.run_code("1").value == "1"


def test_what_ends_the_interpreter_is_told_once(opened):
    def has_kept_its_state(sandbox):
        result = sandbox.run_code("known = 'x' in dir(); x = 1; open('f', 'a').write('.'); known")
        assert result.state_lost == (result.value == "False") == ("new interpreter" in result.stderr)
        return not result.state_lost

    assert not opened.run_code("x = 1").state_lost
    opened.checkpoint()
    with opened.fork() as fork:
        assert not has_kept_its_state(fork) and has_kept_its_state(fork)
    assert has_kept_its_state(opened)
    opened.sync()
    assert has_kept_its_state(opened)
    for ending in opened.commit, opened.rollback, lambda: opened.exec(["strace", "true"]):
        ending()
        assert not has_kept_its_state(opened) and has_kept_its_state(opened)
    result = opened.run_code("import os; os.system('strace true')\n" + SPIN)
    assert (result.outcome, result.state_lost, result.ok) == (
        "violation",
        True,
        False,
    ) and result.saved_checkpoint


def test_cells_take_turns_and_cancelling_interrupts(box):
    async def main():
        async with specjail.AsyncSandbox() as sandbox:
            await sandbox.run_code("import asyncio; seen = []; await asyncio.sleep(0)")
            await asyncio.gather(*(sandbox.run_code(f"seen.append({n})") for n in range(5)))
            await sandbox.exec(["mkfifo", "/tmp/up"])
            running = asyncio.create_task(sandbox.run_code("open('/tmp/up', 'w').close()\n" + SPIN))
            waiting = asyncio.create_task(sandbox.run_code("seen.clear()"))
            await sandbox.read_file("/tmp/up")
            waiting.cancel()
            running.cancel()
            await asyncio.wait([waiting, running])
            assert (await sandbox.run_code("seen")).value == "[0, 1, 2, 3, 4]"

    asyncio.run(main())


def test_a_commit_answers_the_cells_that_it_ends(opened):
    opened.exec(["mkfifo", "/tmp/up"])
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(opened.run_code, "import time; open('/tmp/up', 'w').close(); time.sleep(1000)")
        opened.read_file("/tmp/up")
        opened.commit()
        assert running.result(PATIENCE).error.name == "InterpreterDied"


@pytest.mark.full
def test_code_that_ignores_interrupts_or_takes_too_much_memory_is_killed():
    with specjail.Sandbox(memory_mb=100) as sandbox:
        sandbox.run_code("import signal, time; open('stays', 'w')")
        result = sandbox.run_code("signal.signal(2, signal.SIG_IGN); time.sleep(1000)", timeout_sec=2)
        assert (result.outcome, result.state_lost) == ("timeout", True)
        result = sandbox.run_code("import time; hoard = b'x' * 300_000_000; time.sleep(1000)")
        assert (result.outcome, result.state_lost) == ("limit", True)
        assert sandbox.run_code("import os; os.listdir()").value == "['stays']"


def test_each_cell_passes_the_gate_and_is_logged(box, opened):
    opened.run_code("marker = 1")
    result = opened.run_code("marker = '" + "ghp" + "_" + "Qw3rTy9Zx1" * 3 + "Lk7Mn2'")
    assert (result.outcome, result.error.name) == (
        "denied",
        "denied",
    ) and "credential" in result.error.message
    assert opened.run_code("marker").value == "1"
    commands = [json.loads(line).get("command") for line in box.cli("log", "--json").stdout.splitlines()]
    assert "python3 -c 'marker = 1'" in commands and "Qw3r" not in str(commands)


def test_a_missing_or_broken_python_says_so(box):
    with specjail.Sandbox(env={"PATH": f"{box.workspace}/bin"}) as sandbox:
        assert "python3: command not found" in sandbox.run_code("1").error.message
        sandbox.upload(
            box.write(box.outside / "python3", "#!/bin/sh\necho broken >&2; exit 9", 0o755), "bin/"
        )
        result = sandbox.run_code("1")
        assert result.stderr == "broken\n" and "status 9" in result.error.message


@pytest.mark.full
def test_figures_come_back_as_png(opened):
    source = "import matplotlib; matplotlib.use('Agg'); import matplotlib.pyplot as plt\n"
    result = opened.run_code(
        source + "plt.plot([1, 2]); plt.show(); plt.figure(figsize=(1, 1)); plt.plot([3])"
    )
    widths = [struct.unpack(">I", image[16:20])[0] for image in result.images if image.startswith(PNG)]
    assert len(widths) == 2 and widths[0] > 400 > widths[1] and "Warning" not in result.stderr
    assert opened.run_code("1").images == []
    assert len(opened.run_code("figure, axes = plt.subplots(); figure").images) == 1
    assert len(opened.run_code("figure = matplotlib.figure.Figure(); figure.subplots(); figure").images) == 1


def test_the_example_returns_a_plot(box):
    example = shutil.copy(REPOSITORY / "examples/code-interpreter/tool.py", box.outside)
    done = box.call(PYTHON, example, "plot.png")
    assert (
        (done.returncode, done.stderr) == (0, "") and "'June'" in done.stdout and "NameError" in done.stdout
    )
    assert (box.workspace / "plot.png").read_bytes().startswith(PNG) and os.listdir(box.workspace) == [
        "plot.png"
    ]
