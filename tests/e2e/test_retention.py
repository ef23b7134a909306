"""How long undo records, and kept runs that nobody asked for, stay."""

import json
import os
import time

import pytest

from commits import Paused, SplitBox, commit, keep, kept_ids, names_in, succeed

DAY_NS = 86400 * 10**9


def records(box):
    return names_in(box.state / "undo")


def backdate(box, run, days):
    then = time.time_ns() - days * DAY_NS
    for name in (name for name in records(box) if run in name):
        (box.state / "undo" / name).rename(box.state / "undo" / f"{then:016x}{name[16:]}")
    if (description := box.state / "runs" / run / "run.json").exists():
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(then // 10**9))
        description.write_text(json.dumps(json.loads(description.read_text()) | {"time": stamp}))


def fill(name, mebibytes):
    return f"mkdir -p $(dirname {name}); head -c {mebibytes}M /dev/urandom > {name}"


def said_by_commit(box, script, *flags):
    return succeed(box, "run", "--commit", *flags, "-c", script)


def conflicting(box, script):
    run = Paused(box, f"{script}; echo run > contested")
    box.bare("date +%N > contested")
    return run.finish()["id"]


def test_records_go_after_a_week(box):
    old, recent = commit(box, "echo 1 > a"), commit(box, "echo 2 > b")
    backdate(box, old, 8)
    backdate(box, recent, 6)
    assert "dropped" not in said_by_commit(box, "echo 3 > c")
    assert len(records(box)) == 2 and "no commit" in box.cli("undo", old).stderr
    succeed(box, "undo", recent)


def test_only_kept_runs_that_nobody_asked_for_expire(box):
    asked, old, recent = keep(box, "echo 1 > a"), conflicting(box, ":"), conflicting(box, ":")
    for run, days in (asked, 99), (old, 8), (recent, 6):
        backdate(box, run, days)
    assert kept_ids(box) == [asked, recent]


def test_neither_holes_nor_numbers_cost_a_record(box):
    box.bare("truncate -s 900G a b")
    runs = [commit(box, f"rm {name}") for name in "ab"]
    name = records(box)[0]
    for earlier in range(1, 1500):
        os.mkdir(box.state / "undo" / f"{int(name[:16], 16) - earlier:016x}{name[16:33]}-0000000000+1")
    commit(box, "touch c")
    assert len(records(box)) == 1502
    for run in runs:
        succeed(box, "undo", run)


@pytest.fixture
def small(box):
    """The state directory has 32 MiB, and is short of space with less than a twentieth of that."""
    box = SplitBox(box, workspace_size="128m", state_size="32m")
    box.bare("git init -q; printf 'build/\\n*.o\\n.env\\ndata/\\n' > .gitignore")
    return box


def test_build_output_goes_first_and_the_rest_is_still_restored(small):
    box = small
    box.bare(
        f"{fill('old', 8)}; {fill('build/sub/a', 6)}; {fill('main.o', 6)}; echo 1 | tee .env src > build/b"
    )
    first = commit(box, "rm old")
    second = commit(box, "rm -r build .env; echo 2 | tee src > main.o")
    box.bare(fill("large", 21))
    words = said_by_commit(box, "rm large")
    assert f"the undo record of run {second}" in words and "3 files that git ignores" in words
    assert first not in words
    assert "3 files that git ignores had been dropped" in succeed(box, "undo", second)
    assert box.bare("cat .env src; ls") == "1\n1\nsrc\n"
    succeed(box, "undo", first)


def test_then_large_ignored_files(small):
    box = small
    box.bare(f"{fill('data/set', 20)}; echo 1 > .env; {fill('large', 20)}")
    first = commit(box, "rm -r data .env")
    assert "1 file that git ignores" in said_by_commit(box, "rm large")
    succeed(box, "undo", first)
    assert box.read(".env") == "1\n"


def test_one_workspace_does_not_cost_another_its_history(small):
    box = small
    box.write(box.outside / "thesis", "mine")
    other = commit(box, "rm thesis", "-w", box.outside)
    box.bare("; ".join(fill(name, 12) for name in "abc"))
    oldest, newer = commit(box, "rm a"), commit(box, "rm b")
    assert f"the undo record of run {oldest} has been dropped early" in said_by_commit(box, "rm c")
    for run in other, newer:
        succeed(box, "undo", run)
    assert box.read(box.outside / "thesis") == "mine"


def test_a_kept_run_goes_early_only_if_nobody_asked_for_it(small):
    box = small
    asked, unasked = keep(box, fill("a", 10)), conflicting(box, fill("b", 10))
    box.bare(fill("large", 15))
    assert f"the kept run {unasked} has been dropped early" in said_by_commit(box, "rm large")
    assert kept_ids(box) == [asked]


def test_a_disk_that_others_have_filled(small):
    box = small
    box.bare(f"echo 1 > small; {fill('large', 4)}")
    large, tiny = commit(box, "rm large"), commit(box, "rm small")
    (box.state / "ballast").write_bytes(os.urandom(27 << 20))
    assert f"run {large} has been dropped early" in said_by_commit(box, "touch new")
    succeed(box, "undo", tiny)


def test_without_room_for_the_old_files_nothing_is_committed(small):
    box = small
    box.bare(f"{fill('kept', 4)}; {fill('large', 40)}")
    earlier = commit(box, "rm kept")
    done = box.stream("rm large; echo new > file", "--commit")
    (run,) = kept_ids(box)
    assert done.returncode == 121 and "no room" in done.stderr and f"commit --no-undo {run}" in done.stderr
    assert box.bare("ls -A") == ".git\n.gitignore\nlarge\n" and names_in(box.state / "journal") == []
    assert "undo" not in succeed(box, "commit", "--no-undo", run)
    assert box.bare("ls") == "file\n" and "no commit" in box.cli("undo", run).stderr
    succeed(box, "undo", earlier)


def test_a_workspace_over_its_budget_loses_only_build_output(box):
    box.bare("git init -q; echo build > .gitignore; mkdir build; echo 1 | tee build/a > src")
    run = commit(box, "rm -r build src")
    (name,) = records(box)
    (box.state / "undo" / name).rename(box.state / "undo" / f"{name.split('+')[0]}+{1 << 60}")
    assert "over its budget" in said_by_commit(box, "touch new")
    succeed(box, "undo", run)
    assert box.bare("ls") == "new\nsrc\n"
