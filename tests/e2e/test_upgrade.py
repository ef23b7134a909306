"""What the first release stored still opens."""

import pytest

from commits import SplitBox, kept_ids, names_in, succeed
from faults import RENAMES, SCRIPT, START
from harness import REPOSITORY
from trees import age, describe, timeless, without_directory_times

FIRST_RELEASE = REPOSITORY / ".tools/first-release/specjail"
GIT = "git init -q; git add -A; git commit -qm first"

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not FIRST_RELEASE.exists(), reason="this checkout lacks the first release's commit"),
]


def old(box, *arguments, killed_at=None):
    kill = ["strace", "-o", "/dev/null", "-e", f"inject={killed_at}:signal=KILL"] if killed_at else []
    done = box.call(*kill, FIRST_RELEASE, *arguments)
    assert done.returncode == (-9 if killed_at else 0), done.stderr
    return done


def tree(box):
    return without_directory_times(describe(box.workspace))


@pytest.fixture(params=[False, True], ids=["one file system", "three"])
def project(request, box):
    box = SplitBox(box) if request.param else box
    box.bare(START)
    age(f"{box.workspace}/")
    return box


def test_a_kept_run(project):
    before = tree(project)
    old(project, "run", "--keep", "-c", SCRIPT + RENAMES)
    (run,) = kept_ids(project)
    assert project.cli("diff", run).stdout == old(project, "diff", run).stdout != ""
    old(project, "commit", run, "edited")
    succeed(project, "commit", run)
    assert project.bare("cat edited turns new/to/f zone/f") == "new\nnew\nnew\nold\n"
    for _ in range(2):
        succeed(project, "undo")
    assert tree(project) == before


def test_an_undo_record_and_the_audit_log(project):
    before = tree(project)
    old(project, "run", "--commit", "-c", SCRIPT + RENAMES)
    after = tree(project)
    assert project.cli("log").stdout == old(project, "log").stdout != ""
    for command, expected in ("undo", before), ("redo", after), ("undo", before):
        succeed(project, command)
        assert tree(project) == expected


def test_its_records_cost_a_repository_no_object(box):
    box.bare(f"echo 1 > a; {GIT}")
    old(box, "run", "--commit", "-c", "echo 2 > b; git add b; git commit -qm second")
    box.bare("git branch built-on-it")
    succeed(box, "undo")
    assert box.bare("git fsck --no-dangling; git show built-on-it:b; ls") == "2\na\n"


@pytest.mark.parametrize("operation", ["commit", "undo"])
@pytest.mark.parametrize(
    ("killed_at", "end"), [("renameat2:when=4", "rolled back"), ("renameat:when=N", "completed")]
)
def test_a_journal(project, operation, killed_at, end):
    before = tree(project)
    old(project, "run", "--keep", "-c", SCRIPT)
    (run,) = kept_ids(project)
    if operation == "undo":
        old(project, "commit", run)
    # The rename after the one that marks the journal as landed. Stages in a root take one more before it.
    old(
        project,
        operation,
        run,
        killed_at=killed_at.replace("N", "4" if isinstance(project, SplitBox) else "3"),
    )
    assert end in succeed(project, "list") and names_in(project.state / "journal") == []
    is_old = (end == "rolled back") == (operation == "commit")
    assert (timeless(tree(project)) == timeless(before)) == is_old
    if not is_old:
        succeed(project, "undo")
    assert tree(project) == before
