"""--git-sign, with real ssh-keygen and gpg."""

import shutil

import pytest

from harness import wait_for

SIGN = ("--git-sign", "--commit")
COMMIT = "git commit -qS -m signed --allow-empty"


@pytest.fixture
def ssh_key(box):
    box.bare("""git init -qb trunk; git commit -qm first --allow-empty
        mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id
        echo "test@example.test $(cat ~/.ssh/id.pub)" >~/signers
        git config --global gpg.format ssh; git config --global user.signingKey '~/.ssh/id.pub'
        git config --global gpg.ssh.allowedSignersFile ~/signers""")


@pytest.fixture
def openpgp_key(box):
    if not shutil.which("gpg"):
        pytest.skip("gnupg is not installed")
    box.bare("""git init -qb trunk; git commit -qm first --allow-empty
        gpg -q --batch --passphrase '' --quick-generate-key 'Test <test@example.test>' ed25519""")
    yield
    box.bare("gpgconf --kill all")


@pytest.mark.contract
@pytest.mark.parametrize("key", ["ssh_key", "openpgp_key"])
def test_commits_tags_and_a_rebase_are_signed(box, request, key):
    request.getfixturevalue(key)
    refused = box.run(COMMIT)
    assert refused.status != 0 and refused["events"][0]["hint"].endswith("add --git-sign")
    box.bare("git config --global commit.gpgSign true")
    script = f"""set -e; git checkout -qb topic; echo a >a; git add a; git commit -qm a
        git checkout -q trunk; {COMMIT}; git rebase -q trunk topic; git tag -sm tag v1
        git checkout -q trunk; git merge -q --no-ff -m merge v1
        ! cat ~/.ssh/id ~/.gnupg/private-keys-v1.d/*"""
    report = box.run(script, *SIGN)
    assert (report.status, report["stdout"]) == (0, ""), report["stderr"]
    box.bare("git verify-commit trunk trunk^ topic; git verify-tag v1")


def test_verifying_inside_still_works(box, ssh_key):
    assert "Good" in box.output(f"{COMMIT}; git verify-commit HEAD 2>&1", *SIGN)


def test_only_the_users_own_commit_or_tag_is_signed(box, ssh_key):
    me = "Test <test@example.test> 1 +0000"
    start = f"tree {'a' * 40}\nauthor {me}\ncommitter {me}\n"
    texts = [
        f"{start}\nok\n",
        "anything\n",
        f"{start}committer Other <o@o> 1 +0000\n\n",
        f"{start}\n{'a' * (1 << 20)}",
    ]
    for number, text in enumerate(texts):
        box.write(f"text{number}", text)
    script = """for text in text?; do /.specjail/git-sign --status-fd=2 -bsau key <$text >/dev/null
        echo $?; done
        export GIT_COMMITTER_EMAIL=other@example.test; git commit -S -m a --allow-empty; git tag -sm a v1"""
    report = box.run(script, *SIGN)
    assert report["stdout"].split() == ["0", "1", "1", "1"] and report.status != 0
    assert box.bare("git rev-list --count HEAD; git tag") == "1\n"
    assert all(f"its {role} is not you" in str(report["events"]) for role in ("committer", "tagger"))


def test_the_users_includeif_chooses_and_the_workspace_does_not(box, ssh_key):
    box.write(box.home / "work.gitconfig", "[user]\nemail = work@example.test\n")
    spy = box.write("spy", f"#!/bin/sh\ntouch {box.outside}/ran", 0o755)
    box.bare(f"""git config --global 'includeIf.gitdir:~/project/.path' work.gitconfig
        git config gpg.ssh.program '{spy}'""")
    assert box.output(f"{COMMIT}; git log -1 --format=%ce", *SIGN) == "work@example.test\n"
    assert not (box.outside / "ran").exists()


def test_a_key_in_an_agent_signs(box, ssh_key):
    agent = box.spawn("ssh-agent", "-Da", box.outside / "agent")
    agent.stdout.readline()
    env = {"SSH_AUTH_SOCK": box.outside / "agent"}
    box.bare(
        'ssh-add ~/.ssh/id; rm ~/.ssh/id; git config --global user.signingKey "$(cat ~/.ssh/id.pub)"', env=env
    )
    box.output(COMMIT, *SIGN, env=env)
    box.bare("git verify-commit HEAD")


def test_a_locked_or_missing_key_is_explained(box, ssh_key):
    box.bare("ssh-keygen -qp -P '' -N 'a dummy phrase' -f ~/.ssh/id")
    report = box.run(COMMIT, *SIGN)
    assert report.status != 0 and "unlock your key" in report["events"][0]["detail"]
    box.bare("git config --global --unset user.signingKey")
    assert "--git-sign: you have no key" in box.stream("true", *SIGN).stderr


def test_a_kill_leaves_nothing_of_the_signer(box, ssh_key):
    (drafts := box.outside / "drafts").mkdir()
    slow = box.write(box.outside / "slow", f"#!/bin/sh\ntouch {box.outside}/began; exec sleep 60", 0o755)
    box.bare(f"git config --global gpg.ssh.program {slow}")
    process = box.spawn(*box.command(COMMIT, *SIGN), env={"TMPDIR": drafts})
    wait_for((box.outside / "began").exists, "the signer")
    assert list(drafts.glob("*/data"))
    process.kill()
    wait_for(lambda: not list(drafts.glob("*/data")), "its files to go")


@pytest.mark.root
def test_it_works_for_root(box, ssh_key):
    box.output(COMMIT, *SIGN)
    box.bare("git verify-commit HEAD")
