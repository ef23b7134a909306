"""Whatever fails at whatever step, the workspace ends up wholly old or wholly new."""

import contextlib
import os
import re
import shutil
import signal
import struct

import pytest

from commits import SplitBox, keep, kept_ids, names_in, succeed
from faults import SCRIPT, Scene, steps_in
from trees import describe

# As on NFS, where an exchange takes three renames.
NO_RENAME_FLAGS = ["-e", "inject=renameat2:error=EINVAL"]


@contextlib.contextmanager
def naming(*steps):
    try:
        yield
    except AssertionError as failure:
        failure.add_note("at " + "\nthen at ".join(map(str, steps)))
        raise


def fault_loop(box, operation, split, kind, stride=1, always=()):
    with Scene(box, operation, split) as scene:
        steps, new = scene.steps(*always), scene.outcome()
    # Dying before a call that only reads is the same as dying before the next one that writes.
    steps = [
        step for step in steps if (step.writes or kind == "EIO") and not (always and step.name == "renameat2")
    ]
    ends, reached = set(), []
    for step in steps[::stride]:
        with Scene(box, operation, split) as scene, naming(step):
            done = scene.go(*always, *step.fault(kind))
            assert done.returncode in ((-9,) if kind == "kill" else (0, 121, 125)), done.stderr
            if kind != "kill" and step.name not in ("readlinkat", "read"):
                reached.append("(INJECTED)" in scene.log.read_text(errors="replace"))
            if kind in ("EIO", "ENOSPC") and done.returncode:
                assert scene.tree() == scene.old, "one failure is rolled back at once"
            ends.add(scene.check_recovery(new, done))
    assert ends == {"old", "new"}
    # There is a readlinkat() for each process on the machine, a read() for each piece in which a helper's
    # answer arrives, and a few calls for each look of the watchdog. So a late one may not be reached.
    assert reached.count(False) <= 1 + len(reached) // 10


@pytest.mark.parametrize(
    ("operation", "split", "kind", "stride"),
    [
        ("commit", False, "kill", 3),
        ("commit", True, "ENOSPC", 11),
        ("run", False, "EIO", 19),
        ("run", False, "kill", 7),
        ("undo", False, "kill", 3),
        ("undo", True, "EIO+", 9),
    ],
)
def test_a_fault_at_some_steps(box, operation, split, kind, stride):
    fault_loop(box, operation, split, kind, stride)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["kill", "ENOSPC", "EIO", "ENOSPC+"])
@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("operation", ["commit", "undo", "run"])
def test_a_fault_at_every_step(box, operation, split, kind):
    fault_loop(box, operation, split, kind)


@pytest.mark.full
@pytest.mark.parametrize("operation", ["commit", "undo"])
def test_a_kill_at_every_step_without_atomic_exchange(box, operation):
    fault_loop(box, operation, False, "kill", always=NO_RENAME_FLAGS)


def crash(scene, steps, phase):
    """Kills the operation just before the journal takes that name."""
    (step,) = (step for step in steps if step.name == "renameat" and f'"{phase}")' in step.line)
    scene.crash_at(step.name, step.number)


def recovery_loop(box, operation, split, phase, kind, stride=1):
    with Scene(box, operation, split) as scene:
        first, new = scene.steps(), scene.outcome()
    with Scene(box, operation, split) as scene:
        crash(scene, first, phase)
        steps = [step for step in scene.steps(arguments=["list"]) if step.writes or kind == "EIO"]
    assert steps
    for step in steps[::stride]:
        with Scene(box, operation, split) as scene, naming(step):
            crash(scene, first, phase)
            done = scene.go(*step.fault(kind), arguments=["list"])
            assert (done.returncode == -9) == (kind == "kill")
            done.returncode = -9
            # What a recovery has put back without leaving a record counts as the user's edit.
            scene.arguments += ["--force"] * (operation == "undo")
            assert scene.check_recovery(new, done) == ("old" if phase == "landed" else "new")


def test_a_crash_during_recovery(box):
    recovery_loop(box, "commit", False, "landed", "kill", stride=4)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["kill", "EIO"])
@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(
    ("operation", "phase"), [("commit", "landed"), ("commit", "saved"), ("undo", "landed"), ("undo", "saved")]
)
def test_a_fault_at_every_step_of_recovery(box, operation, phase, split, kind):
    recovery_loop(box, operation, split, phase, kind)


@pytest.fixture
def half_done(box):
    with Scene(box, "commit") as scene:
        scene.crash_at("renameat2", 7)
        assert (scene.box.read("edited"), scene.box.read("turns/f")) == ("new\n", "old\n")
        yield scene


@pytest.mark.parametrize(
    "command", ["list", "log", "doctor", "undo", "diff 0000000000", "discard --all", "run -- true"]
)
def test_any_command_recovers(half_done, command):
    done = half_done.box.cli(*command.split(), cwd=half_done.box.outside)
    assert "has been rolled back" in done.stderr and half_done.tree() == half_done.old


def test_a_run_sees_the_recovered_workspace(half_done):
    assert half_done.box.output("cat edited") == "old\n"


def test_recoveries_at_once_do_not_collide(half_done):
    runs = [half_done.box.start("cat edited") for _ in range(6)]
    results = [run.communicate() for run in runs]
    assert [output for output, _ in results] == ["old\n"] * 6
    assert sum("rolled back" in words for _, words in results) == 1 and half_done.tree() == half_done.old


@pytest.mark.parametrize("split", [False, True])
def test_what_was_edited_since_the_crash_is_named_and_both_versions_stay(box, split):
    with Scene(box, "commit", split) as scene:
        steps = scene.steps()
    with Scene(box, "commit", split) as scene:
        crash(scene, steps, "landed")
        scene.box.bare("echo mine > edited; echo mine > removed; echo mine > new/mine")
        lines = succeed(scene.box, "list").splitlines()
        tree = scene.tree()
        for name in "edited", "removed":
            (line,) = (line for line in lines if f"project/{name} was edited" in line)
            beside = line.split()[-1]
            assert (scene.box.read(name), scene.box.read(beside)) == ("mine\n", "old\n")
            tree[name] = tree.pop(beside) | {"same as": name}
        assert any("project/new was edited" in line for line in lines)
        assert tree.pop("new") and tree.pop("new/mine") and tree == scene.old


@pytest.mark.parametrize("split", [False, True])
def test_an_edit_after_a_crashed_undo_loses_no_file(box, split):
    with Scene(box, "undo", split, "mkdir a; echo 1 > a/x; echo 2 > a/y; echo 3 > b", "rm -r a b") as scene:
        scene.crash_at("renameat2", 2)
        scene.box.write("a/x", "mine\n")
        assert "project/a was edited" in succeed(scene.box, "list")
        assert scene.box.bare("cat a/*; ls") == "mine\n2\na\n"
        succeed(scene.box, "undo", *["--force"] * split)
        assert scene.box.bare("cat a/y b") == "2\n3\n"


def test_a_crashed_undo_of_a_forced_commit(box):
    with Scene(box, "commit", False, "mkdir a; echo 1 > a/x; echo 3 > b", "rm -r a b") as scene:
        scene.box.write("a/unlisted", "2\n")
        succeed(scene.box, *scene.arguments, "--force")
        scene.arguments = ["undo"]
        scene.crash_at("renameat2", 2)
        assert "edited" not in succeed(scene.box, "list") and names_in(scene.box.workspace) == []
        succeed(scene.box, "undo")
        assert scene.box.bare("cat a/x a/unlisted b") == "1\n2\n3\n"


@pytest.mark.parametrize(("damage", "words"), [("version", "later version"), ("length", "damaged")])
def test_a_journal_that_cannot_be_read_stops_work_in_its_workspace_only(half_done, damage, words):
    box = half_done.box
    (record,) = box.state.glob("journal/*/applying")
    written = record.read_bytes()
    assert written[:24] == struct.pack("<I16sI", 16, b"specjail journal", 1)
    record.write_bytes(
        written[:20] + struct.pack("<I", 2) + written[24:] if damage == "version" else written[:-1]
    )
    half = half_done.tree()
    done = box.stream("true")
    assert done.returncode == 125 and words in done.stderr and str(record.parent) in done.stderr
    assert box.stream("true", cwd=box.outside).returncode == 0 and half_done.tree() == half
    record.write_bytes(written)
    assert box.output("cat edited") == "old\n"


def test_a_journal_waits_for_its_workspace_and_needs_no_scratch(half_done):
    box = half_done.box
    shutil.rmtree(box.scratch)
    box.workspace.rename(box.home / "away")
    succeed(box, "list", cwd="/")
    (box.home / "away").rename(box.workspace)
    assert "rolled back" in succeed(box, "list") and half_done.tree() == half_done.old


def test_a_removed_stage_is_reported(box):
    with Scene(box, "commit", split=True) as scene:
        scene.crash_at("renameat2", 4)
        scene.box.bare("rm -r .specjail-*")
        done = scene.box.stream("true")
        assert done.returncode == 125 and "held the old files" in done.stderr


def test_two_roots_are_rolled_back_together(box):
    box.write("file", "old")
    box.write(box.outside / "file", "old")
    run = keep(box, f"echo new | tee file > {box.outside}/file", "--write", box.outside)
    kill = ["strace", "-o", box.top / "trace", "-e", "inject=renameat2:signal=KILL:when=2"]
    box.call(*kill, box.command("")[0], "commit", run)
    assert (box.read("file"), box.read(box.outside / "file")) == ("new\n", "old")
    box.outside.rename(box.top / "away")
    assert "one of its directories is missing" in box.stream("true").stderr
    (box.top / "away").rename(box.outside)
    succeed(box, "list")
    assert (box.read("file"), box.read(box.outside / "file")) == ("old", "old")


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "ALRM", "USR1"])
def test_a_polite_signal_waits_for_the_commit(box, name):
    with Scene(box, "commit") as scene:
        done = scene.go("-e", f"inject=renameat2:signal={name}:when=2")
        assert done.returncode == -getattr(signal, f"SIG{name}")
        assert scene.box.read("turns") == "new\n" and names_in(scene.box.state / "journal") == []


def test_a_rename_that_crosses_a_quota_is_staged_in_the_workspace(box):
    with Scene(box, "run", script=SCRIPT) as scene:
        done = scene.go("-y", "-e", "inject=renameat2:error=EXDEV:when=3")
        assert done.returncode == 0 and "project/.specjail-" in scene.log.read_text(), done.stderr
        assert scene.box.read("turns") == "new\n"
        succeed(scene.box, "undo")
        assert scene.tree() == scene.old


def test_a_workspace_that_is_really_full(box):
    box = SplitBox(box, workspace_size="1m")
    box.bare("echo old > file; head -c 600K /dev/zero > ballast")
    before = describe(box.workspace)
    done = box.stream("echo new > file; head -c 600K /dev/urandom > large", "--commit")
    assert done.returncode == 121 and "No space left" in done.stderr and describe(box.workspace) == before
    box.bare("rm ballast")
    succeed(box, "commit", *kept_ids(box))
    assert names_in(box.workspace) == ["file", "large"]


@pytest.mark.parametrize("split", [False, True])
def test_the_order_of_syncs(box, split):
    with Scene(box, "commit", split, script=SCRIPT) as scene:
        lines = [step.line for step in scene.steps() if " = -1 " not in step.line]

    def where(pattern):
        found = [number for number, line in enumerate(lines) if re.search(pattern, line)]
        assert found, pattern
        return found

    def is_synced(path, after, before):
        return any(line.startswith("fsync(") and f"<{path}>" in line for line in lines[after:before])

    def descriptor(number):
        return re.search(r"<(.*?)>", lines[number])[1]

    (applying,), (landed,), (saved,) = (
        where(rf'^renameat.*"{name}"\)') for name in ("applying", "landed", "saved")
    )
    swaps, journal = where("^renameat2"), descriptor(applying)
    for number in where(r'^write.*(slots|\.specjail-).*"new\\n"'):
        assert is_synced(descriptor(number), number, applying)
    for number in where(r"^(mkdirat|symlinkat|linkat)\("):
        holder = re.findall(r"<(.*?)>", lines[number])[-1]
        assert number > applying or holder.endswith("links") or is_synced(holder, number, swaps[0])
    assert is_synced(f"{journal}/applying.new", 0, applying) and is_synced(journal, applying, swaps[0])
    for number in swaps:
        assert all(is_synced(side, swaps[-1], landed) for side in re.findall(r"<(.*?)>", lines[number]))
    assert is_synced(journal, landed, saved)
    if split:
        assert landed < where(r"^syncfs.*slots")[0] < saved
    assert is_synced(journal, saved, next(n for n in where("^(unlinkat|renameat)") if n > saved))


def test_a_large_commit_syncs_its_file_system_before_the_first_swap(box):
    with Scene(box, "commit", script="for n in $(seq 60); do echo > $n; done") as scene:
        names = [step.name for step in scene.steps()]
    assert "syncfs" in names[: names.index("renameat2")]


@pytest.mark.root
@pytest.mark.full
@pytest.mark.parametrize("files", [3, 60])
def test_a_power_cut(box, files):
    """What a loop device's file holds at the moment of the kill is what would have reached the disk."""
    if not os.path.exists("/dev/loop-control"):
        pytest.skip("this machine has no loop devices")
    blank, disk, cut = (box.top / name for name in ("blank", "disk", "cut"))
    workspace, log = box.outside / "w", box.top / "trace"
    env = {"XDG_STATE_HOME": box.outside / "state", "SPECJAIL": box.command("")[0]}

    def on(image, script):
        mount = f"mount -o loop,commit=600 {image} {box.outside}; mkdir -p {workspace}; cd {workspace}"
        done = box.call(
            "unshare", "--mount", "sh", "-ec", f"{mount}\n{script}\ncd /; umount {box.outside}", env=env
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    edit = f"for n in $(seq {files}); do echo $0 > $n; done; mkdir $0; echo $0 > $0/f; rm -rf ${{1:-none}}"
    box.bare(f"truncate -s 16M {blank}; mkfs.ext4 -q {blank}")
    on(blank, f"sh -ec '{edit}' old; $SPECJAIL run --keep -- sh -ec '{edit}' new old")
    go = f"$SPECJAIL commit $(ls {box.outside}/state/specjail/runs)"
    box.bare(f"cp {blank} {disk}")
    on(disk, f"strace -o {log} {go}")
    ends = []
    for step in [step for step in steps_in(log) if step.name in ("fsync", "syncfs")] + [None]:
        box.bare(f"cp {blank} {disk}")
        on(disk, f"strace -o {log} {' '.join(step.fault('kill')) if step else ''} {go} || :; cp {disk} {cut}")
        words = on(
            cut, "$SPECJAIL list > /dev/null; find . -type f | xargs cat; ls -A | grep -v '^[0-9]'"
        ).split()
        assert words in (["old"] * (files + 2), ["new"] * (files + 2)), step
        ends.append(words[0])
    assert ends == sorted(ends, reverse=True) and (ends[0], ends[-1]) == ("old", "new")
