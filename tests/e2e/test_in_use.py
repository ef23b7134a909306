"""A commit replaces no file under a program on the host, and takes no directory from under one."""

import os
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from commits import MODES, Paused, SplitBox, commit, keep, kept_ids, succeed
from faults import Scene
from harness import PYTHON
from trees import describe, timeless

USES = {
    "open for writing": "file = open('data', 'r+b')",
    "locked": "file = open('data'); fcntl.flock(file, fcntl.LOCK_SH)",
    "locked ": "file = open('data'); fcntl.lockf(file, fcntl.LOCK_SH)",
    "mapped into memory": (
        "fd = os.open('data', os.O_RDWR); ctypes.CDLL(None).mmap(0, 4, 3, 1, fd, 0); os.close(fd)"
    ),
    "mapped into memory ": "file = open('data'); view = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)",
}


def start_user(box, code):
    script = f"import ctypes, fcntl, mmap, os\n{code}\nprint(flush=True); input()"
    user = box.spawn(PYTHON, "-c", script, stdin=subprocess.PIPE)
    assert user.stdout.readline() == "\n", user.stderr.read()
    return user


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("script", ["echo run > d/data", "rm d/data", "rm -r d", "mv d/data moved"])
def test_a_file_in_use_is_a_conflict_until_the_program_ends(box, use, script):
    box.write("d/data", "host\n")
    before = describe(box.workspace)
    user = start_user(box, f"os.chdir('d'); {USES[use]}")
    done = box.stream(script, "--commit")
    assert done.returncode == 121 and "--force" not in done.stderr
    assert f"d/data is {use.strip()} by python3 (pid {user.pid})" in done.stderr
    (run,) = kept_ids(box)
    assert box.cli("commit", "--force", run).returncode == 121 and describe(box.workspace) == before
    user.communicate("\n")
    succeed(box, "commit", run)


def test_readers_and_running_programs_are_no_obstacle(box):
    box.bare("cp /bin/cat tool; echo host > data")
    box.spawn("./tool", stdin=subprocess.PIPE)
    start_user(box, "file = open('data')")
    commit(box, "rm tool; echo run > data")


def test_a_new_mode_or_time_harms_no_writer(box):
    with box.write("log").open("a", buffering=1) as log:
        commit(box, "chmod 600 log; touch log")
        log.write("after\n")
    assert box.read("log") == "after\n"


def test_a_cache_in_use_stays(box):
    with box.write(".mypy_cache/cache", "host").open("a"):
        commit(box, "echo run | tee .mypy_cache/cache > file")
    assert (box.read(".mypy_cache/cache"), box.read("file")) == ("host", "run\n")


def test_undo_leaves_a_file_in_use(box):
    commit(box, "echo run > log")
    with (box.workspace / "log").open("a"):
        done = box.cli("undo", "--force")
        assert done.returncode == 121 and "open for writing" in done.stderr and "--force" not in done.stderr
    succeed(box, "undo")


def serve(box, journal_mode):
    server = sqlite3.connect(box.workspace / "app.db", isolation_level=None)
    server.executescript(f"pragma journal_mode={journal_mode}; create table t(x); insert into t values(0)")
    return closing(server)


def rows(box):
    return int(box.bare("sqlite3 app.db 'select count(*) from t'"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("journal_mode", "script"),
    [
        ("wal", "sqlite3 app.db 'select count(*) from t'"),
        ("wal", "echo junk >> app.db-wal"),
        ("delete", "sqlite3 app.db 'insert into t values(1)'"),
        ("delete", "echo junk > app.db-journal"),
    ],
)
def test_a_running_database_keeps_its_rows(box, mode, journal_mode, script):
    with serve(box, journal_mode) as server:
        report = box.run(script, "--commit", "--workspace-mode", mode)
        server.executemany("insert into t values(?)", [(number,) for number in range(100)])
    assert report.status == 121 and rows(box) == 101
    assert not any("--force" in event["hint"] for event in report["events"])


def test_a_select_beside_a_servers_insert_is_no_conflict(box):
    with serve(box, "delete") as server:
        run = Paused(box, "sqlite3 app.db 'select * from t' > result")
        server.execute("insert into t values(1)")
        assert run.finish().status == 0, run.words
    assert (rows(box), box.read("result")) == (2, "0\n")


def test_a_log_that_the_host_left_beside_a_database_belongs_to_it(box):
    box.bare("sqlite3 app.db 'pragma journal_mode=wal; create table t(x)'")
    run = keep(box, "sqlite3 app.db 'insert into t values(1)'")
    crash = (
        "import os, sqlite3; c = sqlite3.connect('app.db'); c.executescript('insert into t values(2), (3)')"
    )
    box.call(PYTHON, "-c", f"{crash}; os._exit(0)")
    done = box.cli("commit", "--force", run)
    assert done.returncode == 121 and "same database" in done.stderr and rows(box) == 2


def test_a_database_lands_with_its_side_files(box):
    run = keep(box, "echo 1 | tee app.db app.db-wal > other")
    succeed(box, "commit", run, "app.db")
    assert box.bare("ls") == "app.db\napp.db-wal\n"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("servers", ["", "other\n", "line\n"])
@pytest.mark.contract
def test_an_append_lands_by_appending(box, mode, servers):
    if servers and (box.sandbox, mode) == ("gvisor", "overlay"):
        pytest.skip("gVisor does not show O_APPEND")
    with box.write("log", "before\n").open("a", buffering=1) as log:
        run = Paused(box, "echo line >> log; echo 1 > result", "--workspace-mode", mode)
        log.write(servers)
        assert run.finish().status == 0, run.words
        log.write("after\n")
    assert (box.read("log"), box.read("result")) == (f"before\n{servers}line\nafter\n", "1\n")


def test_no_append_reaches_a_link_outside_the_roots(box):
    with box.write(box.outside / "log", "before\n").open("a"):
        os.link(box.outside / "log", box.workspace / "log")
        assert box.run("echo line >> log", "--commit").status == 121
    assert box.read(box.outside / "log") == "before\n"


def test_a_log_that_the_run_only_opened(box):
    with box.write("log", "before\n").open("a", buffering=1) as log:
        run = Paused(box, ": >> log")
        log.write("meanwhile\n")
        assert run.finish().status == 0, run.words
    assert box.read("log") == "before\nmeanwhile\n"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("script", [": > log; echo line >> log", "echo line >> log; sed -i 1d log"])
def test_more_than_an_append_is_a_conflict(box, mode, script):
    with box.write("log", "before\n").open("a", buffering=1) as log:
        run = Paused(box, script, "--workspace-mode", mode)
        log.write("meanwhile\n")
        assert run.finish().status == 121
    assert box.read("log") == "before\nmeanwhile\n"


@pytest.mark.parametrize("later", ["", "after\n"])
def test_undo_cuts_an_append_off_only_at_the_end(box, later):
    with box.write("log", "before\n").open("a") as log:
        commit(box, "echo line >> log; echo 1 > result")
        log.write(later)
    assert ("keeps what the run appended" in succeed(box, "undo")) == bool(later)
    assert box.bare("cat *") == ("before\nline\nafter\n" if later else "before\n")
    succeed(box, "redo")
    assert box.bare("cat *") == f"before\nline\n{later}1\n"


def test_an_append_lands_once_whenever_the_commit_is_killed(box):
    def scene():
        return Scene(box, "commit", start="echo before > log", script="echo line >> log; echo 1 > result")

    with scene() as first, (first.box.workspace / "log").open("a"):
        steps = [step for step in first.steps() if step.writes]
    ends = set()
    for step in steps:
        with scene() as each, (each.box.workspace / "log").open("a", buffering=1) as log:
            each.crash_at(step.name, step.number)
            log.write("after\n")
            succeed(each.box, "list")
            ends.add(tuple(sorted(each.box.bare("cat *").split())))
    assert ends == {("after", "before"), ("1", "after", "before", "line")}


# What the run does, and where each directory ends up.
RENAMES = {
    "plain": ("mv a z", {"a": "z", "a/b": "z/b", "a/empty": "z/empty"}),
    "edited": ("mv a z; echo 2 | tee z/f > z/b/new; rm z/b/g; chmod 700 z", {"a": "z", "a/b": "z/b"}),
    "twice": ("mv a y; mv y z", {"a": "z"}),
    "into a new one": ("mkdir -p n/m; mv a n/m", {"a": "n/m/a"}),
    "out of a removed one": ("mv a/b z; rm -r a", {"a/b": "z"}),
    "inner and outer": ("mv a z; mv z/b c; mv z c/a", {"a": "c/a", "a/b": "c"}),
    "made again": ("mv a z; mkdir a; echo 2 > a/f", {"a": "z"}),
    "over a removed one": ("rm -r other; mv a other", {"a": "other"}),
    "round": ("mv a t; mv other a; mv t other", {"a": "other", "other": "a"}),
}
TREE = "mkdir -p a/b a/empty other; echo 1 | tee a/f a/b/g > other/f; : > a/none; ln -s f a/link"


@pytest.mark.parametrize("name", RENAMES)
@pytest.mark.parametrize("how", [*MODES, "kept", "split"])
@pytest.mark.contract
def test_a_renamed_directory_keeps_its_inode(box, name, how):
    script, moves = RENAMES[name]
    box.bare(f"{TREE}; cp -a . {box.outside}/bare; cd {box.outside}/bare; {script}; cd -; rm -r ./*")
    box = SplitBox(box) if how == "split" else box
    box.bare(TREE)
    before = describe(box.workspace)

    def inodes(names):
        return [(box.workspace / name).stat().st_ino for name in names]

    old = inodes(moves)
    if how == "kept":
        succeed(box, "commit", keep(box, script))
    else:
        commit(box, script, "--workspace-mode", how if how in MODES else "overlay")
    after = describe(box.workspace)
    assert timeless(after) | {".": 0} == timeless(describe(box.outside / "bare")) | {".": 0}
    for _ in range(2):
        assert inodes(moves.values()) == old and describe(box.workspace) == after
        succeed(box, "undo")
        assert inodes(moves) == old and describe(box.workspace) == before
        succeed(box, "redo")


def test_programs_inside_a_renamed_directory_go_on(box):
    with box.write("old/log").open("a", buffering=1) as log:
        shell = box.spawn("sh", cwd=box.workspace / "old", stdin=subprocess.PIPE)
        commit(box, "mv old new")
        log.write("line\n")
    shell.communicate("echo mine > notes\n")
    assert box.bare("cat new/*") == "line\nmine\n"


def test_sockets_and_links_move_with_their_directory(box):
    os.link(box.write("old/f"), box.outside / "f")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"/proc/self/fd/{(old := os.open(box.workspace / 'old', os.O_PATH))}/socket")
        os.close(old)
        commit(box, "mv old new")
    for command, name in ("list", "new"), ("undo", "old"):
        succeed(box, command)
        assert (box.workspace / name / "socket").is_socket()
        assert (box.workspace / name / "f").samefile(box.outside / "f")


def test_no_rename_takes_unjudged_files_past_the_gate(box):
    box.write("__pycache__/d/f")
    run = keep(box, "mv __pycache__/d .vscode")
    commit(box, "echo {} > __pycache__/d/tasks.json")
    succeed(box, "commit", run)
    assert os.listdir(box.workspace / ".vscode") == ["f"]
    away = commit(box, "mv .vscode away")
    commit(box, "echo {} > away/tasks.json")
    assert "undo the later commits first" in box.cli("undo", "--force", away).stderr
    succeed(box, "undo")
    succeed(box, "undo", away)


def test_a_shell_in_a_removed_directory_cannot_write_into_the_undo_record(box):
    box.write("old/sub/f", "1\n")
    before = describe(box.workspace)
    shell = box.spawn("sh", cwd=box.workspace / "old/sub", stdin=subprocess.PIPE)
    commit(box, "rm -r old")
    assert "nonexistent" in shell.communicate("echo mine > notes\n")[1]
    succeed(box, "undo")
    assert describe(box.workspace) == before


def test_undoing_a_rename_takes_later_work_along_only_if_forced(box):
    box.bare(TREE)
    commit(box, "mv a z")
    box.bare("echo mine | tee z/f > z/new")
    assert box.cli("undo").returncode == 121
    succeed(box, "undo", "--force")
    assert box.bare("cat a/f a/new a/b/g") == "mine\nmine\n1\n" and not os.path.exists(box.workspace / "z")
    succeed(box, "redo")
    assert box.bare("cat z/f z/new") == "mine\nmine\n"


def test_undoing_a_rename_needs_the_directory(box):
    box.bare(TREE)
    commit(box, "mv a z; rm other/f")
    box.bare("mv z away")
    done = box.cli("undo", "--force")
    assert done.returncode == 121 and "z is to be renamed, but has gone" in done.stderr
    box.bare("mv away z")
    succeed(box, "undo", "--force")
    assert box.bare("cat a/f other/f") == "1\n1\n"
