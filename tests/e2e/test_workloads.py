"""Real toolchains give the same output, exit code and tree, jailed and committed, as they do bare."""

import os

import pytest

from attempts import attempt
from differential import FIXED_DATES, as_both, bash, compare, needs, prepare
from sealed import sealed
from workloads import CHROMIUM, PAGE, WORKLOADS


def cases():
    for name, work in WORKLOADS.items():
        for mode in "auto", "copy":
            slow = work.slow or (mode == "copy" and not name.startswith(("git", "make")))
            yield pytest.param(work, mode, id=f"{name}-{mode}", marks=[pytest.mark.full] * slow)


def is_for_the_microvm(case):
    """The user's run has an overlay. Root's has a copy, and leaves out what takes minutes under emulation."""
    if case["starter"] == "root":
        return case["mode"] == "copy" and not case["work"].slow
    return case["mode"] == "auto"


@as_both
@pytest.mark.parametrize(("work", "mode"), cases())
@pytest.mark.contract(in_microvm=is_for_the_microvm)
def test_workload(box, starter, work, mode):
    needs(box, *work.needs.split())
    if box.sandbox == "gvisor" and work.gvisor_lacks:
        pytest.skip(f"gVisor lacks {work.gvisor_lacks}")
    for path, text in work.files.items():
        box.write(path, text)
    prepare(box, work.setup, sealed(), env=FIXED_DATES)
    # An emulated machine has one processor unless it is asked for more.
    counts_processors = box.sandbox == "microvm" and "nproc" in work.run
    compare(
        box,
        work.run,
        "--workspace-mode",
        mode,
        *work.flags,
        *["--cpus", str(len(os.sched_getaffinity(0)))] * counts_processors,
        check=work.check,
        ignore=work.ignore,
        status=work.status,
        roots=[(box.workspace / root).resolve() for root in work.roots],
        under=sealed(),
        cwd=work.cwd,
    )


@pytest.mark.full
def test_chromium_with_its_own_sandbox_gets_the_hint(box):
    needs(box, "chromium")
    box.write("page.html", PAGE["page.html"])
    report = box.run(bash(f"{CHROMIUM} --dump-dom page.html"), under=sealed())
    assert report.status == 123, report
    assert "--no-sandbox" in report.events("syscall")[0]["hint"]


# The differences that docs/sandbox.md and specjail-run(1) list, each with what it says helps.


def test_a_large_redirected_file_arrives_as_a_pipe(box):
    seek = ["os.lseek(0, 1, 0)"]
    with box.write("data", bytes((4 << 20) + 1)).open() as data:
        assert attempt(box, seek, stdin=data, bare=True) == ["ok"]
        assert attempt(box, seek, stdin=data) == ["ESPIPE"]
    assert attempt(box, ["os.lseek(os.open('data', 0), 1, 0)"]) == ["ok"]


def test_leaks_are_not_looked_for_by_default(box):
    leak = box.compile("leak", WORKLOADS["leak-sanitizer"].files["leak.c"], "-fsanitize=address")
    assert [box.run([leak], "--syscalls", name).status for name in ("default", "debug")] == [0, 1]


def test_proc_is_read_only_by_default(box):
    rename = ["write('/proc/self/comm', flags=0)"]
    assert attempt(box, rename) == ["EACCES"]
    assert attempt(box, rename, "--syscalls", "debug") == ["ok"]


def test_an_overlay_keeps_no_access_times(box):
    script = "echo x >f; touch -ad @1 f; cat f >/dev/null; stat -c %X f"
    assert box.output(script) == "1\n"
    assert (box.output(script, "--workspace-mode", "copy") == "1\n") == (box.bare(script) == "1\n")


@pytest.mark.root
def test_roots_command_cannot_override_a_mode(box):
    box.write("fixed", mode=0o444)
    tries = ["write('fixed')", "os.chmod('fixed', 0o644) or write('fixed')"]
    assert attempt(box, tries) == ["EACCES", "ok"] and attempt(box, tries, bare=True) == ["ok", "ok"]


def test_the_workspace_the_home_and_tmp_are_separate_mounts(box):
    moves = ["write('/tmp/f')", "os.rename('/tmp/f', 'f')", "write('../f')", "os.link('../f', 'f')"]
    assert attempt(box, moves) == ["ok", "EXDEV", "ok", "EXDEV"]
    assert box.run("echo 1 >/tmp/f; mv /tmp/f f").kinds == {"f": "added"}


@pytest.mark.parametrize(("mode", "result"), [("overlay", "ok"), ("copy", "EXDEV"), ("direct", "EXDEV")])
def test_off_an_overlay_the_parent_of_a_mask_is_a_mount(box, mode, result):
    box.write("conf/secret")
    box.write("file")
    flags = ["--workspace-mode", mode, "--mask", "conf/secret"]
    assert attempt(box, ["os.rename('file', 'conf/file')"], *flags) == [result]
