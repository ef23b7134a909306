"""Undo and redo: which commit they take, and their conflicts."""

import json
import shutil
import struct

import pytest

from commits import SplitBox, commit, keep, names_in, succeed
from trees import age, describe, without_directory_times


def records(box):
    return names_in(box.state / "undo")


def refusal(box, *arguments):
    done = box.cli("undo", *arguments)
    assert done.returncode == 125, done
    return done.stderr


@pytest.mark.parametrize("split", [False, True])
def test_untracked_files_come_back(box, split):
    box = SplitBox(box) if split else box
    box.bare("git init -q; mkdir -p data/raw; seq 9999 > data/raw/n; ln data/raw/n data/m; echo KEY=1 > .env")
    box.bare("chmod 4755 data/m; ln -s raw data/link; mkfifo data/pipe; truncate -s 1G data/hole")
    before, inode = describe(box.workspace), (box.workspace / "data/m").stat().st_ino
    run = commit(box, "rm -rf data .env .git")
    assert names_in(box.workspace) == []
    assert f"of run {run}" in succeed(box, "undo")
    assert describe(box.workspace) == before
    assert split or (box.workspace / "data/m").stat().st_ino == inode
    assert "no commit" in refusal(box) and "no commit" in refusal(box, run)


def test_undo_walks_back_through_the_workspaces_commits(box):
    trees = []
    for script in "mkdir d; echo 1 > d/f", "echo 2 > d/f; chmod 700 d", "chmod 600 d/f", "mv d e", "rm -r e":
        trees.append(describe(box.workspace))
        commit(box, script)
        commit(box, "true")
        commit(box, "echo other >> f", "-w", box.outside)
    box.bare("mkdir ../unrelated")
    assert "no commit" in refusal(box, "-w", box.home / "unrelated")
    for tree in reversed(trees):
        succeed(box, "undo")
        assert describe(box.workspace) == tree
    assert box.read(box.outside / "f") == "other\n" * 5


def test_undo_by_id_leaves_later_commits(box):
    box.bare("mkdir d; echo old > d/a")
    first, second = commit(box, "echo 1 > d/a; echo 1 > shared"), commit(box, "echo 2 > d/b")
    third = commit(box, "echo 3 > shared")
    assert box.cli("undo", first).returncode == 121
    answer = json.loads(box.cli("undo", "--json", third, cwd="/").stdout)
    assert (answer["id"], answer["disposition"], answer["landed"]) == (third, "reverted", 1)
    succeed(box, "undo", first)
    assert box.bare("find . -type f | sort | xargs cat") == "old\n2\n"
    assert second in succeed(box, "undo")


SCRIPT = (
    "echo run > edited; rm -r removed gone; mkdir new; echo run > new/f; chmod 700 tool kept; echo 1 > kept/n"
)


def committed(box):
    box.bare("mkdir gone kept; for name in edited removed tool gone/f; do echo old > $name; done")
    age(box.workspace)
    before = describe(box.workspace)
    return before, commit(box, SCRIPT)


@pytest.mark.parametrize(
    ("since", "path"),
    [
        ("echo host > edited", "edited"),
        # Change times come from a clock that lags by up to a tick.
        ("cp -p edited t; sleep 0.05; echo RUN > edited; touch -r t edited; rm t", "edited"),
        ("rm edited", "edited"),
        ("echo host > removed", "removed"),
        ("mkdir gone; echo host > gone/mine", "gone"),
        ("echo host > new/f", "new/f"),
        ("echo host > new/mine", "new/mine"),
        ("echo host >> tool", "tool"),
        ("chmod 750 kept", "kept"),
        ("rm -r kept", "kept"),
    ],
)
def test_undo_overwrites_no_later_edit_unless_forced(box, since, path):
    before, run = committed(box)
    box.bare(since)
    edited = describe(box.workspace)
    done = box.cli("undo")
    assert done.returncode == 121 and path in done.stderr.split() and f"undo --force {run}" in done.stderr
    assert describe(box.workspace) == edited
    succeed(box, "undo", "--force")
    after = describe(box.workspace)
    assert all(after[name] == before[name] for name in ("edited", "removed", "gone", "gone/f"))
    assert "new" not in after
    succeed(box, "redo")
    assert without_directory_times(describe(box.workspace)) == without_directory_times(edited)


@pytest.mark.parametrize(
    "since", ["echo old > edited", "echo old > removed", "rm -r new", "rm new/f", "mkdir new/__pycache__"]
)
def test_equal_results_and_caches_do_not_stop_an_undo(box, since):
    before, _ = committed(box)
    box.bare(since)
    succeed(box, "undo")
    after = describe(box.workspace)
    assert {name: entry | {"time": 0} for name, entry in after.items()} == {
        name: entry | {"time": 0} for name, entry in before.items()
    }


def test_a_refreshed_index_does_not_stop_an_undo(box):
    box.bare("git init -q; echo 1 > a; git add a; git commit -qm first")
    commit(box, "echo 2 > b; git add b")
    box.bare("touch -d @5 a; git update-index --refresh")
    succeed(box, "undo")
    assert box.bare("git status --short") == ""


def test_a_kept_run_still_lands_after_a_rival_was_undone(box):
    box.bare("mkdir d; echo old > d/f; ln -s f d/l")
    run = keep(box, "echo kept > d/f; ln -sf kept d/l")
    commit(box, "rm -r d/*")
    assert box.cli("commit", run).returncode == 121
    succeed(box, "undo")
    succeed(box, "commit", run)
    assert box.read("d/f") == "kept\n"


def test_each_part_of_a_run_is_undone_by_itself(box):
    run = keep(box, "echo 1 > a; echo 2 > b")
    succeed(box, "commit", run, "a")
    succeed(box, "commit", run)
    for left in ["a"], []:
        succeed(box, "undo", run)
        assert names_in(box.workspace) == left


@pytest.mark.parametrize("split", [False, True])
def test_undo_and_redo_go_to_and_fro(box, split):
    box = SplitBox(box) if split else box
    before, run = committed(box)
    after = describe(box.workspace)
    for _ in range(3):
        assert "'specjail redo'" in succeed(box, "undo") and describe(box.workspace) == before
        assert f"of run {run}" in succeed(box, "redo") and describe(box.workspace) == after
    assert "there is no undo in" in box.cli("redo").stderr and len(records(box)) == 1
    actions = [record["action"] for record in map(json.loads, (box.state / "audit.jsonl").open())]
    assert actions == ["run", *["undo", "redo"] * 3]


def test_redo_walks_forward_through_the_undos(box):
    runs = [commit(box, f"echo {number} > f") for number in range(3)]
    for _ in runs:
        succeed(box, "undo")
    assert box.cli("redo", runs[2]).returncode == 121
    for number, run in enumerate(runs):
        answer = json.loads(box.cli("redo", "--json").stdout)
        assert (answer["id"], answer["disposition"], box.read("f")) == (run, "committed", f"{number}\n")


def test_redo_overwrites_no_later_edit_unless_forced(box):
    committed(box)
    succeed(box, "undo")
    box.write("edited", "mine\n")
    done = box.cli("redo")
    assert done.returncode == 121 and "redo --force" in done.stderr and box.read("edited") == "mine\n"
    succeed(box, "redo", "--force")
    assert box.read("edited") == "run\n"
    succeed(box, "undo")
    assert box.read("edited") == "mine\n"


@pytest.mark.parametrize(
    ("damage", "words"),
    [("slots", "incomplete"), ("record", "cannot read"), ("version", "later version")],
)
def test_a_damaged_record_changes_nothing(box, damage, words):
    committed(box)
    after = describe(box.workspace)
    record = box.state / "undo" / records(box)[0]
    saved = (record / "saved").read_bytes()
    if damage == "slots":
        shutil.rmtree(record / "slots")
        (record / "slots").mkdir(0o700)
    else:
        later = saved[:20] + struct.pack("<I", 2) + saved[24:]
        (record / "saved").write_bytes(later if damage == "version" else saved[:-9])
    assert words in refusal(box) and describe(box.workspace) == after
