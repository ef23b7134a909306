"""The history's store, and undo records that share files: under kills, on a short disk, and with secrets."""

import hashlib
import json
import os
import shutil
import struct
import time

import pytest

from commits import SplitBox, commit, keep, names_in, succeed, traced
from daemons import opened_fixture  # noqa: F401
from faults import Step, steps_in
from harness import Box, remove_tree
from hooked import Agent
from test_history import REWIND, diff, drive, entries, history, stored, tree
from test_retention import DAY_NS, fill, records, said_by_commit
from test_tool_edits import Tools
from trees import describe

SECRET = "dummy-4f9a1c7e2b8d6f3a"
MANY = "for n in $(seq 70); do seq $n 999 > {}$n; done"


def size_of_packs(box):
    return sum(path.stat().st_size for path in (history(box) / "entries").glob("*.pack"))


def test_small_files_are_packed_once(box):
    install = f"mkdir lib; {MANY.format('lib/a')}; {MANY.format('lib/b')}"
    commit(box, install)
    once = size_of_packs(box)
    assert once == sum(path.stat().st_size for path in box.workspace.glob("lib/a*"))
    before, removal = tree(box), commit(box, "rm -r lib")
    again = commit(box, f"{install}; echo new > lib/c")
    assert size_of_packs(box) == once + 4 and diff(box, again).count("\n+999") == 140
    assert drive(box, "rewind", removal, REWIND) == "" and tree(box) == before


def test_an_object_is_named_by_its_sha256_whichever_library_computes_that(box):
    commit(box, "seq 9 > small")
    commit(box, "seq 299999 > large")
    wanted = [hashlib.sha256(path.read_bytes()).hexdigest() for path in box.workspace.iterdir()]
    assert names_in(history(box) / "objects") == sorted(wanted)


def test_prune_erases_a_secret_from_a_pack_that_others_need(box):
    commit(box, f"{MANY.format('a')}; printf dummy-%s private > key")
    later = commit(box, MANY.format("b"))
    patch = diff(box, later)
    assert stored(box, "dummy-private")
    succeed(box, "prune", "key")
    assert not stored(box, "dummy-private") and diff(box, later) == patch
    size, last = size_of_packs(box), commit(box, MANY.format("c"))
    assert size_of_packs(box) == size and diff(box, last).count("\n+999") == 70
    succeed(box, "prune", "--all")
    assert [path for path in history(box).rglob("*") if path.is_file()] == []


def test_what_a_power_cut_has_spoilt_is_not_used_again(box):
    commit(box, "seq 999 > a")
    commit(box, MANY.format("a"))
    for path in stored(box, "998\n999"):
        path.write_bytes(bytes(path.stat().st_size))
    with open(history(box) / "packed", "ab") as index:
        index.write(b"torn")
    assert "+999" in diff(box, commit(box, "seq 999 > b"))
    assert diff(box, commit(box, MANY.format("b"))).count("\n+999") == 70
    size = size_of_packs(box)
    commit(box, MANY.format("c"))
    assert size_of_packs(box) == size


def test_an_entry_that_cannot_be_read_just_now_keeps_its_contents(box):
    commit(box, "echo 1 > a")
    Agent(box).call("echo 2 > b")
    first, second = entries(box)
    path = min((history(box) / "entries").iterdir())
    path.chmod(0)
    if os.access(path, os.R_OK):
        pytest.skip("root reads it all the same")
    assert "cannot prune" in box.cli("prune", "--conversation", second["conversation"]).stderr
    path.chmod(0o600)
    assert "+1" in diff(box, first["id"])


def test_a_recording_that_kills_each_process_costs_only_its_entry(box):
    box.write("a", "old\n")
    run = keep(box, "echo new > a")
    commit(box, "touch b")
    kill = ["-P", history(box) / "log", "-e", "inject=write:signal=KILL"]
    statuses = [
        traced(box, box.top / "trace", kill, *words).returncode for words in (["commit", run], ["list"])
    ]
    done = traced(box, box.top / "trace", kill, "list")
    assert (statuses, done.returncode) == ([-9, -9], 0) and "missing from the history" in done.stderr
    succeed(box, "undo", run)
    assert box.read("a") == "old\n"


@pytest.mark.parametrize("option", ["--force", "--merge"])
def test_a_secret_that_no_run_has_seen_is_not_shown(box, option):
    box.write(".env", "A=1\nB=2\nC=3\n")
    run = keep(box, "sed -i s/A=1/A=9/ .env")
    box.bare(f"echo API_TOKEN={SECRET} >> .env")
    succeed(box, "commit", option, run)
    patch = diff(box, run)
    assert "+A=9" in patch and "API_TOKEN=XXX" in patch and SECRET not in patch
    assert drive(box, "rewind", run, REWIND) == "" and SECRET in box.read(".env")
    assert SECRET not in diff(box, REWIND)


def test_nor_is_one_that_a_run_was_allowed_to_see(box):
    box.write(".env", f"API_TOKEN={SECRET}\n")
    run = commit(box, "grep -q dummy .env; echo A=1 >> .env", "--unmask", ".env")
    assert "+A=1" in diff(box, run) and SECRET not in diff(box, run)


def backdate(box, *days):
    """Gives each entry of the history, in order, an age in days. Its files and its undo record get it too."""
    log, out, now, times = (history(box) / "log").read_bytes(), b"", time.time_ns(), {}
    while log:
        (size,) = struct.unpack_from("<I", log, 4)
        body, log = log[16 : 16 + size], log[16 + size :]
        (was,) = struct.unpack_from("<q", body)
        then = times[was] = now - days[len(times)] * DAY_NS + len(times)
        for old, new in times.items():
            body = body.replace(struct.pack("<q", old), struct.pack("<q", new))
        checksum = 0xCBF29CE484222325
        for byte in body:
            checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
        out += b"\xffsj1" + struct.pack("<IQ", size, checksum) + body
        for directory in history(box) / "entries", box.state / "undo":
            for path in directory.glob(f"{was:016x}*"):
                path.rename(directory / f"{then:016x}{path.name[16:]}")
    assert len(times) == len(days)
    (history(box) / "log").write_bytes(out)
    (box.state / "retention-v1").unlink()


def test_a_conversation_expires_whole_and_by_its_last_call(box):
    ended, going = Agent(box), Agent(box, session="two")
    ended.call("printf dummy-%s ended > a")
    going.call("echo 2 > b")
    commit(box, "printf dummy-%s alone > c")
    going.call("echo 4 > d")
    # A call has two records in the log.
    backdate(box, 9, 9, 9, 9, 8, 6, 6)
    assert "lost" not in said_by_commit(box, "touch e")
    early, mark, late, _ = entries(box)
    assert mark["pruned"] and "+2" in diff(box, early["id"]) and "+4" in diff(box, late["id"])
    assert not stored(box, "dummy-ended") and not stored(box, "dummy-alone") and len(records(box)) == 3
    succeed(box, "undo", early["id"])


def test_an_old_undo_makes_no_hole_in_a_conversation(box):
    agent = Agent(box)
    agent.call("echo 1 > a")
    succeed(box, "undo")
    agent.call("echo 2 > b")
    backdate(box, 9, 9, 9, 1, 1)
    commit(box, "touch c")
    assert [entry["kind"] for entry in entries(box)] == ["commit", "undo", "commit", "commit"]
    succeed(box, "redo", entries(box)[0]["id"])


def test_a_recent_undo_of_an_old_call_is_not_pruned_by_age(box):
    Agent(box).call("echo 1 > a")
    box.write("a", "mine\n")
    succeed(box, "undo", "--force")
    backdate(box, 3, 3, 0)
    assert "dropped 0 entries" in box.cli("prune", "--older-than", "48h").stdout
    succeed(box, "redo")
    assert box.read("a") == "mine\n"


def test_a_rewind_and_its_conversation_go_together(box):
    agent = Agent(box)
    agent.call("printf dummy-%s private > a")
    succeed(box, "undo", "--conversation")
    backdate(box, 3, 3, 0)
    assert "dropped 0 entries" in box.cli("prune", "--older-than", "48h").stdout
    agent.call("true")
    backdate(box, 3, 3, 3, 0)
    assert "dropped 0 entries" in box.cli("prune", "--older-than", "48h").stdout
    assert stored(box, "dummy-private")
    succeed(box, "prune", "--conversation", "latest")
    assert (entries(box), stored(box, "dummy-private")) == ([], [])


@pytest.mark.parametrize("words", [["--all"], ["-w", "."]])
def test_pruning_all_takes_what_a_rejected_call_has_saved(box, words):
    box.write("a", "dummy-private\n")
    Tools(box).write("a", "never written")
    assert stored(box, "dummy-private")
    succeed(box, "prune", *words)
    assert not stored(box, "dummy-private")


def test_what_a_pruned_rewind_reverted_stays_undone(box):
    Agent(box, session="two").call("echo 1 > a")
    first = entries(box)[0]["id"]
    commit(box, "echo 2 > key")
    succeed(box, "undo", "--to", first)
    assert diff(box, "--conversation") == ""
    succeed(box, "prune", "key")
    assert diff(box, "--conversation") == ""


def test_a_sandbox_that_still_syncs_keeps_its_record(box, opened):
    sandbox = opened()
    for name in "ab":
        sandbox.output(f"echo 1 > {name}")
        succeed(box, "sync", sandbox.id)
    succeed(box, "discard", sandbox.id)
    backdate(box, 8, 0)
    succeed(box, "list")
    succeed(box, "undo", sandbox.id)
    assert names_in(box.workspace) == []


def fill_up(box, left):
    system = os.statvfs(box.state)
    with open(box.state / "ballast", "ab") as ballast:
        ballast.write(bytes(system.f_bavail * system.f_frsize - left))


def test_a_short_disk_costs_the_oldest_entries_and_no_undo(box):
    box = SplitBox(box, state_size="32m")
    runs = [commit(box, fill(name, 1)) for name in "abcd"]
    fill_up(box, 1 << 20)
    assert "has lost its oldest entries" in said_by_commit(box, "echo 1 > e")
    left = [entry["id"] for entry in entries(box)]
    assert runs[0] not in left and runs[3] in left and "+1" in diff(box, left[-1])
    succeed(box, "undo", runs[0])


def test_one_workspaces_records_do_not_cost_another_its_history(box):
    box = SplitBox(box, workspace_size="64m", state_size="32m")
    others = [commit(box, fill(name, 1), "-w", box.outside) for name in "ab"]
    box.bare(f"{fill('a', 16)}; {fill('b', 16)}")
    oldest = commit(box, "rm a")
    words = said_by_commit(box, "rm b")
    assert f"run {oldest} has been dropped early" in words and "history" not in words
    assert "a" in diff(box, others[0], "--stat")


INSTALL = """mkdir -p node_modules/sub; seq 99999 > node_modules/a; seq 99998 > node_modules/sub/b
mkdir -p build/$N; (cd build/$N; touch $(seq 65))"""


class Reinstalled:
    """Two records have the same files, and the commit of `run` will link them."""

    def __init__(self, box):
        self.box, self.moments, self.removals = box, [], []
        box.bare("git init -q; printf 'node_modules\\nbuild\\n' > .gitignore")
        for number in 1, 2:
            box.bare(f"N={number}; {INSTALL}")
            self.moments.append(describe(box.workspace / "node_modules"))
            self.removals.append(commit(box, "rm -r node_modules"))
        self.run = keep(box, "mkdir build/3; cd build/3; touch $(seq 65)")

    def is_shared(self):
        return {path.stat().st_nlink for path in self.box.state.glob("undo/*/slots/*/a")} == {2}

    def check(self, which):
        """That removal can be undone. Then its files are overwritten, which must reach no other record."""
        modules = self.box.workspace / "node_modules"
        if not modules.exists():
            succeed(self.box, "undo", self.removals[which])
        assert describe(modules) == self.moments[which]
        assert {(modules / name).stat().st_nlink for name in ("a", "sub/b")} == {1}
        self.box.bare("echo spoilt | tee node_modules/a > node_modules/sub/b; rm -r node_modules")


def in_scenes(box, arguments, first, last):
    """Yields a fresh scene for each writing call of a command, from one whose line has `first` to `last`."""

    def fresh():
        inner = Box(box.top / "scene")
        inner.started = box.started
        return Reinstalled(inner)

    scene, log = fresh(), box.top / "trace"
    assert traced(scene.box, log, ["-y"], *arguments(scene)).returncode == 0
    steps = [step for step in steps_in(log) if step.writes]
    start = min(at for at, step in enumerate(steps) if first in step.line)
    end = max(at for at, step in enumerate(steps) if last in step.line)
    for step in steps[start : end + 2]:
        remove_tree(box.top / "scene")
        scene = fresh()
        yield scene, step, traced(scene.box, log, step.fault("kill"), *arguments(scene))


@pytest.mark.full
def test_kills_while_records_are_linked(box):
    seen = set()
    for scene, step, done in in_scenes(box, lambda scene: ["commit", scene.run], '"shared', '"drafts"'):
        assert done.returncode == -9, step
        seen.add(scene.is_shared())
        scene.check(1)
        scene.check(0)
    assert seen == {False, True}


@pytest.mark.full
def test_kills_while_records_are_parted(box):
    def undo(scene):
        succeed(scene.box, "commit", scene.run)
        assert scene.is_shared()
        return ["undo", scene.removals[1]]

    for scene, step, done in in_scenes(box, undo, '"drafts"', '"shared"'):
        assert done.returncode == -9, step
        scene.check(1)
        scene.check(0)


def test_a_parting_that_fails_leaves_no_copies_and_a_conflict_makes_none(box):
    scene = Reinstalled(box)
    succeed(box, "commit", scene.run)
    box.write("node_modules", "in the way")
    assert box.cli("undo", scene.removals[1]).returncode == 121 and scene.is_shared()
    box.bare("rm node_modules")
    done = traced(box, box.top / "trace", Step("syncfs", 1, "").fault("EIO"), "undo", scene.removals[1])
    assert "cannot copy the files" in done.stderr and not list(box.state.glob("undo/*/drafts"))
    scene.check(1)
    scene.check(0)


def test_a_record_whose_twin_has_gone_is_undone_without_room(box):
    box = SplitBox(box, state_size="16m")
    scene = Reinstalled(box)
    succeed(box, "commit", scene.run)
    assert scene.is_shared()
    shutil.rmtree(next(box.state.glob(f"undo/*{scene.removals[0]}*")))
    fill_up(box, 200 << 10)
    scene.check(1)


def test_on_a_full_disk_an_undo_makes_room_for_its_copies(box):
    box = SplitBox(box, state_size="16m")
    scene = Reinstalled(box)
    succeed(box, "commit", scene.run)
    fill_up(box, 200 << 10)
    assert f"the undo record of run {scene.removals[0]}" in succeed(box, "undo", scene.removals[1])
    scene.check(1)


@pytest.mark.root
def test_root_shares_a_users_files_and_gives_them_back(box):
    box.bare("git init -q; echo node_modules > .gitignore")
    removals = []
    for number in 1, 2:
        box.bare(f"N={number}; {INSTALL}; chown -R 4242:4243 node_modules")
        before = describe(box.workspace / "node_modules")
        box.bare("chown 4242:4243 . ")
        removals.append(commit(box, "rm -r node_modules"))
    commit(box, "mkdir new; cd new; touch $(seq 65)")
    assert {path.stat().st_nlink for path in box.state.glob("undo/*/slots/*/a")} == {2}
    succeed(box, "undo", removals[1])
    assert describe(box.workspace / "node_modules") == before
    assert box.bare("stat -c '%u:%g %h' node_modules/a") == "4242:4243 1\n"


@pytest.mark.root
@pytest.mark.full
def test_a_version_is_a_reflink_where_the_disk_has_them(box):
    if not (os.path.exists("/dev/loop-control") and shutil.which("mkfs.xfs")):
        pytest.skip("this machine has no loop devices, or no mkfs.xfs")
    image, top = box.top / "disk", box.outside
    script = f"""mount -o loop {image} {top}; mkdir {top}/w; cd {top}/w
    $SPECJAIL run -q --commit -c 'seq 999999 > a'; object=$(echo {top}/state/specjail/history-v1/*/objects/*)
    sync; filefrag -v $object | grep -c shared
    echo spoilt | dd of=a conv=notrunc status=none; seq 999999 | cmp - $object; cd /; umount {top}"""
    box.bare(f"truncate -s 400M {image}; {shutil.which('mkfs.xfs')} -q {image}")
    env = {"XDG_STATE_HOME": top / "state", "SPECJAIL": box.command("")[0], "PATH": os.environ["PATH"]}
    done = box.call("unshare", "--mount", "sh", "-ec", script, env=env)
    assert done.returncode == 0 and int(done.stdout) > 0, done.stderr


def test_syncs_are_joined_without_a_list_of_all_records(box, opened):
    sandbox = opened()

    def sync(name):
        sandbox.output(f"echo 1 > {name}")
        succeed(box, "sync", sandbox.id)

    sync("a")
    for number in range(1, 80):
        os.mkdir(box.state / "undo" / f"{time.time_ns():016x}-{0:016x}-{number:010}+1")
    # Whoever lists the records removes this.
    leftover = box.state / "undo" / "left.trash"
    leftover.mkdir()
    sync("b")
    sync("c")
    assert leftover.exists() and sum(sandbox.id in name for name in records(box)) == 1
    shutil.rmtree(box.state / "synced-v1")
    sync("d")
    succeed(box, "discard", sandbox.id)
    succeed(box, "undo", sandbox.id)
    assert names_in(box.workspace) == []


def test_the_audit_log_names_the_conversation_of_a_commit_and_its_undo(box):
    Agent(box).call("echo 1 > .envrc")
    (run,) = json.loads(box.cli("list", "--json").stdout)
    succeed(box, "commit", run["id"], "--allow-change", ".envrc")
    for number in range(3):
        other = commit(box, f"touch {number} # {'x ' * 4000}")
    for arguments in ["undo", run["id"]], ["redo", run["id"]], ["undo", other]:
        succeed(box, *arguments)
    lines = map(json.loads, (box.state / "audit.jsonl").read_text().splitlines())
    found = [(line["action"], line.get("conversation")) for line in lines if line["action"] != "run"]
    assert found == [(verb, run["conversation"]) for verb in ("commit", "undo", "redo")] + [("undo", None)]
