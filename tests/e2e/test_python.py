"""The Python package, against the real executable."""

import ast
import asyncio
import errno
import gc
import inspect
import os
import re
import signal
import subprocess
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, PYTHON, REPOSITORY, RUNSC, SPECJAIL, wait_for
from internet import V4
from python_package import (  # noqa: F401
    OLDEST_PYTHON,
    PACKAGE,
    inside_fixture,
    opened_fixture,
    script,
    specjail,
)

AsyncSandbox, Change, Sandbox = specjail.AsyncSandbox, specjail.Change, specjail.Sandbox
EXAMPLES = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/python.md").read_text(), re.DOTALL)
(OWN_KERNEL,) = (example for example in EXAMPLES if "EphemeralMicroVMSandbox" in example)
needs_runsc = pytest.mark.skipif(not RUNSC, reason="runsc is not installed")


def is_running(sandbox):
    return sandbox.exec("kill -0 $(cat /tmp/pid)").ok


SLEEPER = "echo $$ > /tmp/pid; echo up; sleep 1000"


@needs_runsc
@pytest.mark.parametrize("place", ["workspace", "home", "/"])
def test_the_example_with_its_own_kernel_works_anywhere(box, place):
    box.write("mine")
    assert OWN_KERNEL in (REPOSITORY / "README.md").read_text()
    # Emulation is on offer, and must not be taken.
    lines = script(
        box,
        OWN_KERNEL
        + "print(sandbox.layers and sandbox.backend.get('security_boundary', True), sandbox.workspace)",
        cwd=getattr(box, place, place),
        env={"SPECJAIL_VMM": "qemu-tcg"},
    ).splitlines()
    assert lines[:2] == [
        "Sandbox Exit Code: 0",
        f"Sandbox Output: {['mine'] if place == 'workspace' else []}",
    ]
    is_boundary, workspace = lines[-1].split()
    assert is_boundary == "True" and workspace == str(box.workspace if place == "workspace" else "/workspace")
    assert not box.leftovers()


@pytest.mark.parametrize("python", [PYTHON, pytest.param(OLDEST_PYTHON, marks=pytest.mark.full, id="3.9")])
def test_the_other_examples(box, python):
    if not os.path.exists(python):
        pytest.skip("there is no micromamba to fetch Python 3.9")
    has_kernel = python != PYTHON and RUNSC
    examples = [example for example in EXAMPLES if has_kernel or example != OWN_KERNEL]
    assert "+two\n" in "".join(script(box, example, python) for example in examples)
    assert box.read("notes/plan.txt") == "one\ntwo\n"


def test_the_package_parses_as_python_39_and_has_the_executables_version(box):
    for source in PACKAGE.glob("specjail/*.py"):
        ast.parse(source.read_text(), feature_version=(3, 9))
    assert box.cli("--version").stdout == f"specjail {specjail.__version__}\n"


def test_without_a_strong_back_end_it_says_what_to_install(box, monkeypatch):
    from specjail.security import EphemeralMicroVMSandbox

    assert EphemeralMicroVMSandbox is specjail.EphemeralMicroVMSandbox
    monkeypatch.setenv("PATH", str(box.outside))
    monkeypatch.delenv("SPECJAIL_RUNSC", raising=False)
    with pytest.raises(
        specjail.UnavailableError, match="(?s)Install runsc.*gVisor: .*there is no runsc on PATH"
    ):
        EphemeralMicroVMSandbox()
    with pytest.raises(specjail.UnavailableError, match="^workspace 'missing': No such file"):
        EphemeralMicroVMSandbox("missing")
    with pytest.raises(specjail.UsageError, match="chooses its own"):
        EphemeralMicroVMSandbox(sandbox="process")


@pytest.mark.parametrize("more", [["b"], ("b",), "b", None])
def test_options_add_to_a_named_list_in_any_form(box, more):
    for name in "abc":
        box.write(name, name)
    with Sandbox(mask="a", options={"filesystem.mask": more}) as sandbox:
        assert sandbox.exec("cat a b c").stdout == ("c" if more else "bc")


@needs_runsc
def test_an_empty_workspace_takes_no_commit(box, monkeypatch):
    monkeypatch.chdir(box.home)
    with pytest.raises(specjail.UnavailableError, match="too wide"):
        Sandbox()
    with specjail.EphemeralMicroVMSandbox() as sandbox:
        sandbox.write_file("work", "done")
        with pytest.raises(specjail.UsageError, match="--empty"):
            sandbox.commit()
        assert sandbox.read_file("work") == "done"


def test_empty_shows_nothing_of_the_callers_directory(box):
    mine = box.write("mine", "text")
    with Sandbox() as control:
        assert control.read_file(mine) == "text"
    with Sandbox(empty=True) as sandbox:
        assert sandbox.list_files() == [] and not sandbox.exec(["cat", mine]).ok
        assert sandbox.exec("echo x > new").patch.endswith("+x\n")
    with pytest.raises(specjail.UsageError, match="cannot have a workspace"):
        Sandbox(".", empty=True)


@pytest.mark.contract
def test_nproc_follows_the_limit_and_nothing_is_pinned(box):
    with Sandbox(sandbox=box.sandbox, cpu_limit=0.9) as sandbox:
        assert sandbox.exec(["nproc"]).stdout == "1\n"
    if box.sandbox == "process":
        allowed = "grep Cpus_allowed_list /proc/self/status"
        assert box.output(allowed, "--cpus", "1") == box.bare(allowed)
        assert box.output("nproc", "--cpus", "4096") == box.output("nproc") == box.bare("nproc")


def test_finding_the_executable(box, monkeypatch):
    planted, on_path, bundled = (box.write(f"{name}specjail", "", 0o755) for name in ("", "bin/", "own/"))
    monkeypatch.setenv("PATH", f":.:{on_path.parent}")
    assert specjail.find_executable() == SPECJAIL
    monkeypatch.setenv("SPECJAIL_BIN", "/missing")
    with pytest.raises(specjail.UnavailableError, match="SPECJAIL_BIN"):
        Sandbox()
    monkeypatch.setenv("SPECJAIL_BIN", "/bin/false")
    with pytest.raises(specjail.UnavailableError, match="status 1"):
        Sandbox()
    monkeypatch.delenv("SPECJAIL_BIN")
    assert specjail.find_executable() == str(on_path)
    on_path.unlink()
    with pytest.raises(specjail.UnavailableError, match="no specjail on PATH"):
        Sandbox()
    monkeypatch.setenv("SPECJAIL_BIN", str(planted))
    monkeypatch.setattr("specjail._executable.BUNDLED", str(bundled))
    assert specjail.find_executable() == str(bundled)


@pytest.mark.contract
def test_a_result_has_the_reports_fields(box, opened):
    opened.write_file("sub/\udcff", b"\xfe")
    result = opened.exec("cat; cat *; echo $A >&2; exit 3", cwd="sub", env={"A": "é"}, input="in")
    assert (result.exit_code, result.stdout_bytes, result.stderr) == (3, b"in\xfe", "é\n")
    assert result.changes == opened.changes() == [Change("sub/\udcff", "added")]
    assert "new file" in result.patch and result.layers["seccomp"].enforced and result.usage.wall_ms > 0
    assert [name for name in box.run("true") if not hasattr(result, name)] == []
    assert opened.exec(["cat", "sub/\udcff"], changes=False).changes == []
    assert opened.read_bytes(result.changes[0].path) == b"\xfe"
    missing = opened.exec(["no-such-program"])
    assert (missing.exit_code, missing.stderr) == (127, "specjail: no-such-program: command not found\n")
    assert "command not found" in repr(missing)
    with pytest.raises(specjail.CommandError, match="status 3.*oh no") as caught:
        opened.exec("echo oh no >&2; exit 3", check=True)
    assert caught.value.result.exit_code == 3
    assert not os.listdir(box.workspace)


def test_a_failure_gets_the_hints_of_a_run(box, opened):
    command = ["cat", str(box.write(box.outside / "hidden"))]
    hints = [event.hint for event in opened.exec(command).events]
    assert hints and hints == [event["hint"] for event in box.run(command)["events"]]


def test_a_diff_is_never_cut_in_silence(opened):
    opened.exec(["truncate", "-s", "65M", "large"], changes=False, check=True)
    with pytest.raises(specjail.SpecjailError, match="too large"):
        opened.diff()
    assert "large" in opened.diff(partial=True)


def test_wrong_arguments_are_usage_errors(opened):
    for wrong in [
        {"memory_mb": 0},
        {"timeout_sec": -1},
        {"allow_network": "a.test"},
        {"sandbox": "chroot"},
        {"allow_network": ["pipy"]},
    ]:
        with pytest.raises(specjail.UsageError):
            Sandbox(**wrong)
    for command, wrong in [
        ([], {}),
        (["a\0"], {}),
        ([1], {}),
        ("\ud800", {}),
        ("true", {"env": {"A": 1}}),
        ("true", {"input": 1}),
        ("true", {"timeout_sec": float("nan")}),
        ("true", {"timeout_sec": 1e30}),
    ]:
        with pytest.raises(specjail.UsageError):
            opened.exec(command, **wrong)
    with pytest.raises(FileNotFoundError) as caught:
        opened.read_file("missing")
    assert caught.value.errno == errno.ENOENT and isinstance(caught.value, specjail.FileError)


def test_limits_reach_the_sandbox_and_a_time_out_leaves_it_usable():
    with Sandbox(memory_mb=300, cpu_limit=0.5, pids=77, disk_mb=50) as sandbox:
        for layer, figure in ("memory", "300"), ("cpu", "0.5"), ("pids", "77"), ("disk", "50"):
            assert figure in sandbox.layers[layer].detail
        sandbox.write_file("upload", "")
        result = sandbox.exec(["sleep", "1000"], timeout_sec=0.05)
        assert (result.outcome, result.exit_code, result.disposition) == ("timeout", 124, "kept")
        assert sandbox.exec(["ls"], check=True).stdout == "upload\n"
    with Sandbox(timeout_sec=0.05) as sandbox:
        assert sandbox.exec(["sleep", "1000"]).outcome == "timeout"


def test_no_input_is_a_device_and_empty_input_a_pipe(box):
    with Sandbox() as sandbox:
        assert sandbox.exec(["test", "-c", "/dev/stdin"]).exit_code == 0
        assert sandbox.exec(["test", "-p", "/dev/stdin"], input="").exit_code == 0


def test_the_files_of_a_violation_can_be_had_on_request(box):
    with Sandbox() as sandbox:
        sandbox.write_file("upload", "data")
        sandbox.rollback(sandbox.exec(["strace", "true"]).saved_checkpoint)
        with pytest.raises(specjail.CommitError, match="violation"):
            sandbox.commit(force=True)
        sandbox.commit(allow_violation=True)
    assert box.read("upload") == "data"


def test_allow_network_takes_presets_or_hosts(box, internet):
    internet.site("pypi.org")
    internet.dns.set("pkg.test", V4)
    text = """
        from specjail import Sandbox
        for allowed in False, True, ["pkg.test"], ["pypi"]:
            with Sandbox(allow_network=allowed, options={"network.private": ["203.0.113.0/24"]}) as sandbox:
                print(*(sandbox.exec(["curl", f"https://{name}/"]).ok for name in ("pypi.org", "pkg.test")))
    """
    done = internet.call(PYTHON, "-c", textwrap.dedent(text))
    assert done.stdout.splitlines() == ["False False", "True False", "False True", "True False"], done.stderr


def test_commit_conflict_and_going_on(box, opened):
    box.write("theirs", "old")
    opened.exec("echo a > a; echo b > b", check=True)
    assert "+a\n" in opened.diff("a") and "+b\n" not in opened.diff("a")
    with pytest.raises(specjail.UsageError, match="empty"):
        opened.commit([])
    assert opened.commit().changes == [Change("a", "added"), Change("b", "added")]
    assert box.read("a") == "a\n" and opened.changes() == []
    opened.write_file("theirs", "ours")
    box.write("theirs", "edited meanwhile")
    with pytest.raises(specjail.CommitError, match="conflict.*theirs"):
        opened.commit()
    assert box.read("theirs") == "edited meanwhile"
    opened.commit(force=True)
    assert box.read("theirs") == "ours"


@pytest.mark.contract
def test_checkpoints_and_forks(box):
    with Sandbox(sandbox=box.sandbox) as origin:
        origin.write_file("file", "one")
        first = origin.checkpoint()
        origin.write_file("file", "two")
        fork, earlier = origin.fork(), origin.fork(first)
        origin.rollback(first)
        assert origin.read_file("file") == earlier.read_file("file") == "one"
        with pytest.raises(specjail.UsageError):
            origin.rollback("never")
        earlier.close()
    with pytest.raises(specjail.ClosedError):
        origin.exec("true")
    with fork:
        fork.commit()
    assert box.read("file") == "two" and not box.leftovers()


def test_race(opened):
    assert opened.race(["echo 1 > f"], check="false").winner is None
    assert opened.changes() == []
    result = opened.race(["seq 100 > f", "echo 1 > f", "true"], check="test -s f", pick="smallest", jobs=2)
    assert result.winner == result.candidates[1] and result.winner.command == "echo 1 > f"
    assert opened.read_file("f") == "1\n"
    with pytest.raises(specjail.UsageError):
        opened.race([], check="true")


def test_threads_share_a_sandbox(opened):
    def work(number):
        opened.fork()  # Its finalizer sends too.
        data = str(number) * 200_000
        # Each waits for all, so this ends only if they run at the same time.
        meet = f"touch /tmp/t{number}; until [ $(ls /tmp/t? | wc -l) = 6 ]; do sleep 0.01; done; cat"
        return opened.exec(meet, input=data, timeout_sec=PATIENCE).stdout == data

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def test_callbacks_get_everything_and_may_use_the_sandbox(opened):
    pieces, errors = [], []

    def answer(text):
        errors.append(text)
        opened.write_file("/tmp/answer", "yes")

    text = "mkfifo /tmp/answer; printf '?' >&2; cat /tmp/answer; yes € | head -n 1000000"
    result = opened.exec(text, on_stdout=pieces.append, on_stderr=answer)
    assert "".join(pieces) == "yes" + "€\n" * 1_000_000 and errors == ["?"] and result.truncated
    with pytest.raises(ZeroDivisionError):
        opened.exec(SLEEPER, on_stdout=lambda text: 1 / 0)
    wait_for(lambda: not is_running(opened), "the command to be killed")


def test_a_slow_callback_holds_the_command_back(opened):
    seen = []

    def dawdle(text):
        if not seen:
            time.sleep(0.3)
            seen.append(opened.exec("test -e /tmp/done").ok)

    opened.exec("yes 123456789 | head -c 10M; touch /tmp/done", on_stdout=dawdle)
    assert seen == [False] and opened.exec("test -e /tmp/done").ok


def test_verdicts_and_the_choice_of_patch(box):
    box.write(".gitignore", "*.o\n")
    denial = specjail.Verdict("deny", [specjail.Reason(".envrc", "is run by direnv")], 1)
    with Sandbox(patch="source") as sandbox:
        assert sandbox.verdict() is None
        race = sandbox.race(["echo x > .envrc", "echo x | tee a.c a.o"], check="true", jobs=1)
        assert (race.candidates[0].status, race.candidates[0].verdict) == ("denied", denial)
        assert race.winner.verdict.allowed
        assert "a.o" not in sandbox.diff() and "a.o" in sandbox.diff(patch="all")
        result = sandbox.exec("echo x > .envrc", patch="none")
        assert (result.patch, result.verdict, sandbox.verdict()) == ("", denial, denial)
        with pytest.raises(specjail.CommitError) as held:
            sandbox.commit()
        assert held.value.result.verdict == denial
        with pytest.raises(specjail.UsageError, match="all, source or none"):
            sandbox.diff(patch="some")


def test_the_next_command_names_a_file_written_to_the_home(box, opened):
    opened.write_file(box.home / "notes", "x")
    assert [event.hint for event in opened.exec("true").events] == ["add --write ~/notes"]


def test_async_has_the_same_methods():
    for name, method in vars(Sandbox).items():
        if not name.startswith("_"):
            twin = getattr(AsyncSandbox, name)
            assert inspect.signature(twin).parameters == inspect.signature(method).parameters
            assert inspect.iscoroutinefunction(twin) or name in ("fork", "start")


def test_async_and_its_cancellation(box):
    async def main():
        up = asyncio.Event()

        async def notice(text):
            up.set()

        async with AsyncSandbox() as sandbox:
            task = asyncio.create_task(sandbox.exec(SLEEPER, on_stdout=notice))
            await up.wait()
            assert (await sandbox.exec("kill -0 $(cat /tmp/pid)")).ok
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            gone = "while kill -0 $(cat /tmp/pid); do sleep 0.01; done"
            await sandbox.exec(gone, timeout_sec=PATIENCE, check=True)

            await sandbox.checkpoint("clean")
            await sandbox.write_file("f", "x" * 3_000_000)
            async with await sandbox.fork() as fork:
                assert len(await fork.read_file("f")) == 3_000_000
            async with sandbox.fork() as other:
                assert await other.diff(since="fork") == ""
            assert fork.closed and other.closed
            await (await asyncio.create_task(sandbox.fork())).close()
            await sandbox.rollback("clean")
            assert (await sandbox.race(["echo won > g"], check=["true"])).winner.index == 0
            assert await sandbox.changes() == [Change("g", "added")] and "+won" in await sandbox.diff()
            await sandbox.commit()

    asyncio.run(main())
    assert os.listdir(box.workspace) == ["g"] and not box.leftovers()


def test_cancelling_an_open_leaves_nothing(box):
    async def main():
        sandbox = AsyncSandbox()
        task = asyncio.ensure_future(sandbox)
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return sandbox

    sandbox = asyncio.run(main())
    assert sandbox._connection._process.wait(PATIENCE) == 0 and sandbox.closed and not box.leftovers()


@needs_runsc
def test_the_async_sandbox_with_a_kernel_of_its_own(box):
    async def main():
        async with specjail.AsyncEphemeralMicroVMSandbox() as sandbox:
            assert sandbox.sandbox != "process" and (await sandbox.exec(["true"])).ok
        with pytest.raises(specjail.UnavailableError, match="^workspace 'missing'"):
            await specjail.AsyncEphemeralMicroVMSandbox("missing")

    asyncio.run(main())


def test_connecting_shares_a_sandbox_and_leaving_spares_it(box):
    async def look(id):
        async with AsyncSandbox.connect(id) as guest:
            return (await guest.run_code("number + 1")).value

    id = script(
        box, "import specjail; s = specjail.Sandbox(); s.run_code('number = 6'); s.detach(); print(s.id)"
    ).strip()
    try:
        with Sandbox.connect(id) as guest:
            guest.write_file("left", "here")
            guest.start(SLEEPER).stdout.readline()
        assert asyncio.run(look(id)) == "7" and "+here" in box.cli("diff", id).stdout
        wait_for(lambda: not is_running(Sandbox.connect(id)), "the guest's command to be killed")
    finally:
        Sandbox.connect(id).close(discard=True)
    assert not box.leftovers()
    for wrong in id, "../x":
        with pytest.raises(specjail.UnavailableError, match=re.escape(wrong)):
            Sandbox.connect(wrong)


def test_a_forgotten_sandbox_ends(box):
    origin = Sandbox()
    alone = box.leftovers()
    origin.fork()
    gc.collect()
    wait_for(lambda: box.leftovers() == alone, "the fork to end")
    assert origin.exec("true").ok
    del origin
    gc.collect()
    wait_for(lambda: not box.leftovers(), "the sandbox to end")


def test_the_death_of_the_server_is_an_error(box):
    with Sandbox() as sandbox, pytest.raises(specjail.ClosedError, match="status -9"):
        sandbox.exec(SLEEPER, on_stdout=lambda text: sandbox._connection._process.kill())
    wait_for(lambda: not box.leftovers(), "the sandbox to end")


def test_ctrl_c_kills_the_command_and_spares_the_sandbox(box):
    text = f"""
        import signal, specjail
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with specjail.Sandbox() as sandbox:
            try:
                sandbox.exec({SLEEPER!r}, on_stdout=lambda text: print(text, end="", flush=True))
            except KeyboardInterrupt:
                print(sandbox.exec("while kill -0 $(cat /tmp/pid); do sleep 0.01; done; echo usable").stdout)
    """
    owner = box.spawn(PYTHON, "-c", textwrap.dedent(text), start_new_session=True)
    assert owner.stdout.readline() == "up\n"
    os.killpg(owner.pid, signal.SIGINT)
    assert owner.communicate(timeout=PATIENCE) == ("usable\n\n", "")


def test_a_forked_child_neither_uses_nor_ends_its_parents_sandbox(box):
    text = """
        import os, specjail, warnings
        warnings.filterwarnings("ignore", ".*multi-threaded")
        with specjail.Sandbox() as sandbox:
            if not (child := os.fork()):
                try:
                    sandbox.exec("true")
                except specjail.ClosedError:
                    with specjail.Sandbox() as own:
                        print(own.exec("echo child").stdout, end="")
                raise SystemExit
            os.waitpid(child, 0)
            print(sandbox.exec("echo parent").stdout, end="")
    """
    assert script(box, text) == "child\nparent\n"


def test_nothing_outlives_a_killed_owner_although_its_child_does(box):
    text = f"""
        import os, sys, specjail
        sandbox = specjail.Sandbox()
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
        sandbox.exec({SLEEPER!r}, on_stdout=lambda text: print(text, end="", flush=True))
    """
    owner = box.spawn(PYTHON, "-c", textwrap.dedent(text), stdin=subprocess.PIPE)
    assert owner.stdout.readline() == "up\n" and box.leftovers()
    owner.kill()
    wait_for(lambda: not box.leftovers(), "the sandbox to end")
