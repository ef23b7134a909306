"""A secret that is in no file any more is still held if it is on a branch or in the index."""

import re

import pytest

from commits import MODES
from gate import GITHUB_TOKEN

BURY = "cat >> a; git commit -qam add; echo clean > a; git commit -qam remove"
BRANCH = ".git/refs/heads/main"


@pytest.fixture
def repo(box):
    box.bare("git init -q -b main; echo a > a; git add a; git commit -qm first")
    return box


def run(box, script, *flags, **options):
    report = box.run(f"set -e; {script}", "--commit", *flags, input=f"{GITHUB_TOKEN}\n", **options)
    assert report.status == (121 if report.events("gate") else 0), report
    return report


def held(report):
    return [re.sub("[0-9a-f]{12}", "ID", event["detail"]) for event in report.events("gate")]


@pytest.mark.parametrize("mode", MODES)
def test_a_secret_that_was_committed_and_removed_is_held(repo, mode):
    report = run(repo, BURY, "--workspace-mode", mode)
    assert held(report) == [f"{BRANCH} gets a secret in line 2 of a in commit ID: github_token"]
    assert GITHUB_TOKEN not in repo.bare("git cat-file --batch-all-objects --batch | tr -d '\\0' | strings")
    assert repo.cli("commit", report["id"]).returncode == 121
    assert repo.cli("commit", report["id"], "--allow-change", BRANCH).returncode == 0
    commit = re.search("commit (\\w+)", report.events("gate")[0]["detail"])[1]
    assert repo.bare(f"git show {commit}:a") == f"a\n{GITHUB_TOKEN}\n"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"{BURY}; git gc -q", ".git/packed-refs gets a secret in line 2 of a in commit ID"),
        (f"git switch -q --detach; {BURY}", ".git/HEAD gets a secret in line 2 of a in commit ID"),
        (
            "git switch -qc b; mkdir d; cat > d/k; git add d; git commit -qm k; git switch -q main",
            ".git/refs/heads/b gets a secret in line 1 of d/k in commit ID",
        ),
        ("cat >> a; git add a; echo clean > a", ".git/index gets a secret in line 2 of the staged a"),
        (
            "git commit -q --allow-empty -F -",
            f"{BRANCH} gets a secret in line 1 of the message of commit ID",
        ),
        (
            "cat > k.log; git add -f k.log; git commit -qm k",
            f"{BRANCH} gets a secret in line 1 of k.log in commit ID",
        ),
        (
            f"git init -q -b main new; cd new; touch a; git add a; {BURY}",
            f"new/{BRANCH} gets a secret in line 1 of new/a in commit ID",
        ),
    ],
    ids=["packed", "detached", "branch", "staged", "message", "ignored", "new"],
)
def test_wherever_git_has_it(repo, script, expected):
    repo.write(".gitignore", "*.log\n")
    report = run(repo, script)
    assert held(report) == [f"{expected}: github_token"]
    # A kept run has the objects under other names.
    again = repo.cli("commit", report["id"])
    assert again.returncode == 121 and "gets a secret" in again.stderr
    assert not list(repo.home.rglob("objects.*"))


@pytest.mark.parametrize(
    "script",
    [
        "cat >> a; git commit -qam add; echo clean > a; git commit -q --amend -am add",
        "cat >> a; git stash -q",
        "mkdir node_modules; cat > node_modules/k; git add .; git commit -qm k; git rm -qr node_modules",
        f"git init -q out; cd out; touch a; git add a; {BURY}",
    ],
    ids=["amended", "stash", "dependency", "ignored"],
)
def test_what_no_push_sends_lands(repo, script):
    repo.write(".gitignore", "out/\n")
    assert held(run(repo, script)) == []


def test_a_secret_that_was_there_is_not_added(repo):
    repo.write("old", f"{GITHUB_TOKEN}\n")
    assert held(run(repo, "git add old; git commit -qm old")) == []
    assert held(run(repo, "echo b >> old; git commit -qam b")) == []
    assert held(run(repo, "git mv old new; git commit -qm c")) == []
    assert held(run(repo, "git switch -qc b; echo d >> new; git commit -qam d; git switch -q main")) == []


def test_a_file_that_still_has_it_is_held_once_and_its_glob_covers_its_commits(repo):
    assert held(run(repo, "cat >> a; git commit -qam add")) == ["a gets a secret in line 2: github_token"]
    assert held(run(repo, BURY, "--allow-change", "b")) != []
    assert held(run(repo, BURY, "--allow-change", "a")) == []


def test_what_was_fetched_is_on_a_remote_already(repo):
    repo.bare("git clone -q . up; echo /up > .git/info/exclude; git remote add origin up")
    repo.bare(f"cd up; echo {GITHUB_TOKEN} | {{ {BURY}; }}")
    clones = "git clone -q --bare up bare.git; git clone -q up copy"
    assert held(run(repo, f"{clones}; git -C copy commit -qm x --allow-empty")) == []
    assert held(run(repo, "git pull -q origin main; echo b > a; git commit -qam mine")) == []
    assert repo.bare("git log --format=%s") == "mine\nremove\nadd\nfirst\n"


def test_a_linked_worktree(repo):
    repo.bare(f"git worktree add -q -b other {repo.outside}/w")
    assert held(run(repo, BURY, cwd=repo.outside / "w")) == [
        f"{repo.workspace}/.git/refs/heads/other gets a secret in line 2 of a in commit ID: github_token"
    ]


def test_a_repository_that_borrows_its_objects(box):
    lender = box.outside / "lender"
    box.bare(f"git init -q -b main {lender}; cd {lender}; mkdir -p Docs; echo d > Docs/d; echo a > a")
    box.bare(f"cd {lender}; git add .; git commit -qm first; git gc -q")
    box.bare(f"git clone -q --shared {lender} .")
    assert held(run(box, "echo b > a; git commit -qam b", "--read", lender)) == []
    box.bare("git reset -q --hard origin/main")
    assert held(run(box, BURY, "--read", lender)) == [
        f"{BRANCH} gets a secret in line 2 of a in commit ID: github_token"
    ]


def test_a_blob_that_has_landed_in_a_stash_is_judged_with_its_commit(repo):
    assert held(run(repo, "cat >> a; git stash -q")) == []
    script = "git stash pop -q; git commit -qam add; echo clean > a; git commit -qam remove"
    assert held(run(repo, script)) == [f"{BRANCH} gets a secret in line 2 of a in commit ID: github_token"]


def test_a_version_that_comes_back_is_held_where_it_first_came(repo):
    script = "cat >> a; git commit -qam add; echo b >> a; git commit -qam b; git revert --no-edit HEAD"
    assert len(held(run(repo, f"{script}; echo clean > a; git commit -qam remove"))) == 1


def test_a_new_repository_is_no_clone_for_having_packed_refs(repo):
    script = f"git init -q -b main new; cd new; touch a; git add a; {BURY}; git tag v1; git gc -q"
    assert held(run(repo, script)) == [
        "new/.git/packed-refs gets a secret in line 1 of new/a in commit ID: github_token"
    ]


def test_history_that_is_rewritten_or_moved_adds_no_secret(repo):
    repo.bare("mkdir sub; cd sub; git init -q -b main; seq 9 > a; git add a; git commit -qm first")
    repo.bare(f"cd sub; git branch base; echo {GITHUB_TOKEN} >> a; cp a key; git add .; git commit -qm add")
    repo.bare("cd sub; git branch keys; seq 9 > a; git rm -q key; git commit -qam remove")
    base = "git switch -q base; sed -i 1d a; git commit -qam base"
    assert held(run(repo, f"cd sub; {base}; git rebase -q base main")) == []
    rename = "git switch -q keys; git mv key moved; git commit -qm moved; git switch -q main"
    assert held(run(repo, f"cd sub; {rename}")) == []
    assert held(run(repo, "mv sub other")) == []


def test_an_ignored_file_is_staged_with_the_secret_that_it_had(repo):
    repo.bare(f"echo {GITHUB_TOKEN} > k; git add k; git commit -qm k; echo k > .gitignore")
    assert held(run(repo, "echo more >> k; git add -u")) == []


@pytest.mark.full
@pytest.mark.parametrize(
    "script",
    [
        "git -c protocol.file.allow=always submodule -q add ./up sub; git commit -qm sub; cd sub",
        "git clone -q --depth 2 file://$PWD/up new; cd new",
        "git clone -q --filter=blob:none file://$PWD/up new; cd new",
        "git init -q --object-format=sha256 new; cd new; touch a; git add a",
        "git update-index --split-index",
    ],
    ids=["submodule", "shallow", "partial", "sha256", "split"],
)
def test_a_clean_commit_lands_in_any_kind_of_repository(repo, script):
    repo.bare("git clone -q . up; echo /up > .git/info/exclude; git -C up config uploadpack.allowFilter true")
    repo.bare(f"cd up; echo {GITHUB_TOKEN} | {{ {BURY}; }}")
    assert held(run(repo, f"{script}; echo b > a; git commit -qam mine")) == []
