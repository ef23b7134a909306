"""A workspace's history: what is recorded, `diff ID` of a commit, composed rewinds, and `prune`."""

import json
import os
import random

import pytest

from commits import SplitBox, commit, keep, names_in, succeed
from daemons import opened_fixture  # noqa: F401
from faults import Scene
from harness import SPECJAIL
from hooked import Agent
from trees import describe

DRIVER = os.path.join(os.path.dirname(SPECJAIL), "history-driver")
REWIND = "9rewind000"
GIT = "git -c user.name=t -c user.email=t@example.com"


def drive(box, verb, *words, status=0):
    done = box.call(DRIVER, verb, *words)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def entries(box):
    return [json.loads(line) for line in drive(box, "list").splitlines()]


def diff(box, *arguments):
    done = box.cli("diff", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(box, *arguments):
    done = box.cli(*arguments)
    assert done.returncode == 125, done
    return done.stderr


def tree(box):
    return box.bare(
        "find . -path ./.git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + | LC_ALL=C sort"
    )


def stored(box, text):
    return [path for path in box.state.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def history(box):
    (directory,) = (box.state / "history-v1").iterdir()
    return directory


@pytest.mark.parametrize("split", [False, True])
def test_diff_shows_a_commit_whatever_came_after(box, split):
    box = SplitBox(box) if split else box
    box.bare("seq 9 > a; echo old > gone; mkdir d; echo in > d/f; echo x > tool; ln -s a link")
    run = keep(box, "sed -i s/5/five/ a; rm gone; mv d e; chmod +x tool; ln -sf b link; echo new > b")
    patch = diff(box, run)
    succeed(box, "commit", run)
    assert diff(box, run) == patch and "+five" in patch
    succeed(box, "undo")
    commit(box, "rm -r ./*")
    assert diff(box, run) == patch and "gone" in diff(box, run, "--stat")
    assert "five" not in diff(box, run, "b") and "+new" in diff(box, run, "b")
    first, undone, _ = entries(box)
    assert (first["kind"], first["added"], first["removed"]) == ("commit", 2, 2) and "sed" in first["command"]
    assert (undone["kind"], undone["id"], undone["reverts"]) == ("undo", run, 1)


def test_many_small_files_share_a_pack_and_equal_ones_an_object(box):
    run = commit(box, "for n in $(seq 100); do echo line$n > f$n; done")
    assert names_in(history(box) / "objects") == [] and diff(box, run).count("\n+line") == 100
    for name in "abc":
        commit(box, f"seq 9999 > {name}")
    assert len(names_in(history(box) / "objects")) == 1


def test_calls_carry_their_conversation(box):
    agent = Agent(box)
    agent.call("echo 1 > a; exit 3")
    agent.call("true")
    Agent(box, session="two").call("echo 2 > b")
    wrote, idle, other = entries(box)
    assert [entry["kind"] for entry in (wrote, idle, other)] == ["commit", "call", "commit"]
    assert wrote["conversation"] == idle["conversation"] != other["conversation"]
    assert (wrote["client"], wrote["exit_code"]) == ("claude", 3) and "echo 1 > a" in wrote["command"]
    assert json.loads(wrote["details"])["disposition"] == "committed"
    assert wrote["conversation"] in box.cli("log", "--json", wrote["id"]).stdout


def test_syncs_are_one_patch(box, opened):
    sandbox = opened()
    for text in "echo 1 > a", "echo 2 >> a; echo 3 > b":
        sandbox.output(text)
        succeed(box, "sync", sandbox.id)
    succeed(box, "discard", sandbox.id)
    assert [entry["continues"] for entry in entries(box)] == [False, True]
    assert "+1\n+2\n" in diff(box, sandbox.id) and "+3\n" in diff(box, sandbox.id)


def test_secrets_stay_placeholders(box):
    secret = "dummy-4f9a1c7e2b8d6f3a"
    box.write(".env", f"API_TOKEN={secret}\n")
    run = commit(box, "echo DEBUG=1 >> .env")
    assert secret in box.read(".env")
    assert "+DEBUG=1" in diff(box, run) and "API_TOKEN=" in diff(box, run) and secret not in diff(box, run)
    assert drive(box, "rewind", run, REWIND) == "" and box.read(".env") == f"API_TOKEN={secret}\n"
    assert "-DEBUG=1" in diff(box, REWIND) and secret not in diff(box, REWIND)
    drive(box, "edit", "1edit00000", box.workspace / ".env", f"API_TOKEN={secret}\nB=2\n", "0")
    assert "+B=2" in diff(box, "1edit00000") and secret not in diff(box, "1edit00000")


STEPS = [
    "echo $N >> a",
    "rm -rf b; seq $N > b",
    "rm -rf b; mkdir b; echo $N > b/f",
    "rm -rf b; ln -s $N b",
    "chmod 7$((N % 8))0 a d",
    "rm -rf e; mv d e; mkdir d",
    "mkdir -p d/s$N/t; echo $N > d/s$N/t/f",
    "rm -rf d; mkdir d",
    "rm -rf e; cp -r d e; echo $N > e/f",
]


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(n, marks=pytest.mark.full) for n in range(3, 12))])
def test_a_composition_turned_round_rewinds(box, seed):
    dice, moments = random.Random(seed), []
    box.bare("mkdir d; echo 0 | tee a d/f")
    for number in range(1, 11):
        before = tree(box)
        if dice.random() < 0.25:
            run = f"{number:02}edit0000"
            box.bare(f"mkdir -p d/n{number}/m")
            drive(box, "edit", run, box.workspace / f"d/n{number}/m/f", "edit\n", "2")
        else:
            run = commit(box, f"N={number}; echo $N > count; {dice.choice(STEPS)}")
            for verb in ["undo", "redo"][: dice.choice([0, 0, 1, 2])]:
                succeed(box, verb, run)
        moments.append((run, before))
    (run, before), last = dice.choice(moments[:5]), tree(box)
    assert drive(box, "rewind", run, REWIND) == "" and tree(box) == before
    assert entries(box)[-1]["kind"] == "rewind"
    succeed(box, "undo", REWIND)
    assert tree(box) == last


def test_a_rewind_moves_the_branch_and_leaves_the_objects(box):
    box.bare(f"git init -q; echo 1 > a; git add a; {GIT} commit -qm one")
    head, before = box.bare("git rev-parse HEAD"), tree(box)
    run = commit(box, f"echo 2 > a; {GIT} commit -qam two")
    commit(box, f"echo 3 > b; git add b; {GIT} commit -qm three")
    newest = box.bare("git rev-parse HEAD")
    assert drive(box, "rewind", run, REWIND) == ""
    assert (box.bare("git rev-parse HEAD"), tree(box), box.bare("git status --short")) == (head, before, "")
    box.bare(f"git fsck && git cat-file -e {newest}")


def test_the_users_edits_are_gaps_and_conflicts(box):
    run = commit(box, "echo 1 | tee a b")
    box.bare("echo mine | tee -a a > c")
    commit(box, "echo 2 | tee -a a b")
    before = describe(box.workspace)
    gap, conflict = drive(box, "rewind", run, REWIND).splitlines()
    assert gap == f"gap {box.workspace}/a" and conflict.startswith("conflict a ")
    assert describe(box.workspace) == before


INSTALL = (
    "rm -rf node_modules; mkdir node_modules; for n in $(seq 80); do seq $n 3000 > node_modules/$n; done"
)


def test_ignored_output_comes_back_from_its_undo_record(box):
    box.bare(f"git init -q; echo node_modules > .gitignore; {INSTALL}")
    before = tree(box)
    run = commit(box, "rm -r node_modules; mkdir node_modules; seq 5 > node_modules/new")
    assert not any("history-v1" in str(path) for path in stored(box, "2999\n3000"))
    assert drive(box, "rewind", run, REWIND) == "" and tree(box) == before


def test_ignored_output_of_the_same_size_and_time_comes_back_too(box):
    install = "mkdir build; for n in $(seq 80); do echo $V > build/$n; done; touch -d 2001-01-01 build/*"
    box.bare(f"git init -q; echo build > .gitignore; V=1; {install}")
    run = commit(box, "rm -r build")
    commit(box, f"V=2; {install}")
    assert drive(box, "rewind", run, REWIND) == "" and box.bare("cat build/*") == "1\n" * 80


def test_a_reinstallation_shares_the_old_files_and_undo_parts_them(box):
    box.bare(f"git init -q; echo node_modules > .gitignore; {INSTALL}")
    moments = []
    for script in ["rm -r node_modules", INSTALL] * 3:
        moments.append(describe(box.workspace / "node_modules") if script != INSTALL else None)
        commit(box, script)
    copies = stored(box, "2999\n3000")
    assert len(copies) == 240 and len({path.stat().st_ino for path in copies}) == 80
    for moment in reversed(moments):
        succeed(box, "undo")
        if moment:
            assert describe(box.workspace / "node_modules") == moment
            assert {path.stat().st_nlink for path in (box.workspace / "node_modules").iterdir()} == {1}


def test_a_commit_that_recovery_completes_is_recorded(box):
    with Scene(box, "commit") as scene:
        (step,) = (step for step in scene.steps() if step.name == "renameat" and '"saved")' in step.line)
    with Scene(box, "commit") as scene:
        scene.crash_at(step.name, step.number)
        succeed(scene.box, "list")
        (entry,) = entries(scene.box)
        assert "-old\n+new\n" in diff(scene.box, entry["id"])


def test_a_history_that_cannot_be_written_costs_no_commit(box):
    commit(box, "echo 1 > a")
    (history(box) / "log").unlink()
    (history(box) / "log").mkdir()
    assert "missing from the history" in succeed(box, "run", "--commit", "-c", "echo 2 > a")
    succeed(box, "undo")
    assert box.read("a") == "1\n"


def test_bad_ids_and_damage(box):
    first, second, third = (commit(box, f"echo text{n} > {n}") for n in "abc")
    assert "nor has the history" in refusal(box, "diff", "0000000000")
    for run in "1same00001", "1same00002":
        drive(box, "edit", run, box.workspace / "e", run, "0")
    assert "ambiguous" in drive(box, "rewind", "1same", REWIND, status=1)
    (path,) = (path for path in stored(box, "texta") if path.parent.name == "objects")
    path.write_text("textX\n")
    assert "copy of a is damaged" in refusal(box, "diff", first)
    log = history(box) / "log"
    log.write_bytes(log.read_bytes().replace(b"textb", b"textX"))
    assert "is damaged" in drive(box, "rewind", first, REWIND, status=1)
    assert "+textc" in diff(box, third) and second in refusal(box, "diff", second)
    for path in (history(box) / "entries").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert "is damaged" in refusal(box, "diff", third) and names_in(box.workspace) == list("abce")


def test_prune_forgets_a_file_and_its_copies(box):
    box.write("key", "dummy-private\n")
    early = commit(box, "echo 1 > early")
    copied, removed, late = commit(box, "cp key copy"), commit(box, "rm key"), commit(box, "echo 2 > late")
    assert "would drop 2 entries" in box.cli("prune", "--dry-run", "key").stdout and stored(
        box, "dummy-private"
    )
    words = box.cli("prune", "key").stdout
    assert copied in words and f"{removed} can no longer be undone" in words
    assert stored(box, "dummy-private") == []
    assert "pruned" in refusal(box, "diff", removed)
    assert "pruned" in drive(box, "rewind", early, REWIND, status=1)
    assert "+2" in diff(box, late)
    succeed(box, "undo", early)


def test_prune_by_conversation_age_and_workspace(box):
    one, two = Agent(box), Agent(box, session="two")
    for agent, name in (one, "a"), (two, "b"), (one, "c"):
        agent.call(f"echo {name} > {name}")
    elsewhere = commit(box, "echo 1 > f", "-w", box.outside)
    assert "say what to prune" in refusal(box, "prune")
    assert "has no conversation" in refusal(box, "prune", "--conversation", "none")
    assert "dropped 0 entries" in box.cli("prune", "--older-than", "1h").stdout
    assert json.loads(box.cli("status", "--json").stdout)["stores"]["history"] > 0
    report = json.loads(box.cli("prune", "--json", "--conversation", entries(box)[0]["conversation"]).stdout)
    assert (report["entries"], len(report["records"])) == (2, 2)
    assert [entry["pruned"] for entry in entries(box)] == [False, True]
    succeed(box, "prune", "-w", box.workspace)
    assert entries(box) == [] and "+1" in diff(box, elsewhere)
    succeed(box, "prune", "--all", "--older-than", "1ms")
    assert names_in(box.state / "undo") == [] and elsewhere in refusal(box, "diff", elsewhere)


def test_records_stay_as_long_as_their_conversation(box):
    Agent(box).call("echo 1 > a")
    commit(box, "echo 2 > b")
    for name in names_in(box.state / "undo"):
        (box.state / "undo" / name).rename(box.state / "undo" / f"{1:016x}{name[16:]}")
    succeed(box, "list")
    (name,) = names_in(box.state / "undo")
    assert entries(box)[0]["id"] in name
