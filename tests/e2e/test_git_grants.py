"""--git-fetch and --git-push, against a real git http-backend and a real sshd."""

import json
import shutil

import pytest

from api import TOKEN
from forge import LOGIN, Forge
from harness import SPECJAIL, Report
from internet import OPEN
from test_conversation import Conversation
from test_policy_sources import system_file

PUSH = ("--git-push", "origin")
FETCH = ("--git-fetch", "origin")
WORK = "git commit -qm work --allow-empty; "
TOPIC = "git push -q origin HEAD:refs/heads/topic"


@pytest.fixture(params=["https", "ssh"])
def forge(request, internet):
    return Forge(internet, request.param)


@pytest.fixture
def https(internet):
    return Forge(internet, "https")


def hints(report):
    return [event["hint"] for event in report["events"] if event["hint"]]


def flags_of(hint):
    return hint.removeprefix("allow it with ").replace("'", "").split()


@pytest.mark.contract
def test_fetch_and_push_work_and_the_login_stays_outside(box, forge):
    script = f"""set -e; git fetch -q
        git -c protocol.version=0 clone -q {forge.url.removesuffix(".git")} /tmp/c
        head -c 3000000 /dev/urandom >large; git add large; {WORK} {TOPIC}; {TOPIC}; git fetch -q
        git clone -qb topic {forge.url} /tmp/d; cmp large /tmp/d/large
        git rev-parse HEAD; git remote get-url origin; env; cat ~/.git-credentials ~/.ssh/id || true"""
    report = forge.run(script, *PUSH)
    assert report.status == 0, report
    commit, url, *_ = report["stdout"].splitlines()
    assert url == forge.url and "refs/heads/topic" in forge.refs()
    assert report["pushes"] == [
        {"url": url, "ref": "refs/heads/topic", "old": "0" * 40, "new": commit, "status": "accepted"}
    ]
    assert [event["kind"] for event in report["events"]] == ["push"]
    assert TOKEN not in json.dumps(report) and "PRIVATE KEY" not in report["stdout"]


def test_only_granted_refs_pass_and_each_hint_works(box, forge):
    box.bare(f"git -C {forge.root}/app.git branch old; git tag v1; {WORK}")
    before = box.bare(f"git ls-remote {forge.root}/app.git")
    script = """git push origin HEAD:trunk HEAD:refs/heads/topic; git push origin :old v1
        git checkout -qb big; head -c 3000000 /dev/urandom >large; git add large; git commit -qm big
        git push origin HEAD:trunk"""
    report = forge.run(script, *PUSH)
    assert report.status == 1 and "pushes" not in report
    assert box.bare(f"git ls-remote {forge.root}/app.git") == before
    assert report["stderr"].count("HEAD -> trunk (specjail: it is the remote's default branch") == 2
    assert "topic (specjail: another ref" in report["stderr"]
    granted = [flag for hint in hints(report) for flag in flags_of(hint)]
    assert sorted(granted[1::2]) == [f"{forge.url}#{glob}" for glob in (":old", "refs/tags/v1", "trunk")]
    assert forge.run("git push origin HEAD:trunk :old v1", *granted).status == 0
    assert forge.refs() == ["refs/heads/trunk", "refs/tags/v1"]


def test_a_grant_is_for_one_repository_and_one_direction(forge):
    other = forge.url_of("other")
    report = forge.run(f"git ls-remote origin && ! git ls-remote {other} && ! {TOPIC}", *FETCH)
    assert report.status == 0 and forge.refs() == ["refs/heads/trunk"], report
    assert hints(report) == [f"allow it with --git-fetch {other}", f"allow it with --git-push {forge.url}"]
    assert all(hint in report["stderr"] for hint in hints(report))


@pytest.mark.full
def test_a_glob_narrows_and_sha256_and_a_shallow_clone_push(internet):
    forge = Forge(internet, "https", "--object-format=sha256")
    script = f"""git clone -q --depth 1 {forge.url} /tmp/c; cd /tmp/c; {WORK}
        git push origin HEAD:agent/a/b && ! {TOPIC} && ! git push origin :agent/a/b"""
    assert forge.run(script, "--git-push", "origin#agent/*").status == 0
    assert forge.refs() == ["refs/heads/agent/a/b", "refs/heads/trunk"]


def test_what_could_hide_a_ref_is_refused(box, https):
    box.bare(f"git -C {https.root}/app.git config receive.advertisePushOptions true")
    commit = box.bare("git rev-parse HEAD").strip()
    line = f"{'0' * 40} {commit} refs/heads/a/../trunk"
    post = "curl -so /dev/null -w '%{http_code} ' https://git.test/app.git/git-receive-pack"
    script = f"""{TOPIC} -o merge_request.create; {post} -d '{len(line) + 4:04x}{line}0000'
        {post} -d 000dpush-cert0000; {post} -d 0000 -H 'Content-Encoding: gzip'
        {post} -d 0000more; {post} -d 00"""
    report = https.run(script, *PUSH)
    assert report["stdout"] == "403 " * 5 and "a push option" in report["stderr"]
    assert not any(line.startswith("POST") for line in https.api.lines)


@pytest.mark.full
def test_an_unknown_default_branch_fails_closed(box, forge):
    box.bare(f"git -C {forge.root}/app.git symbolic-ref HEAD refs/heads/topic")
    assert "may be the default branch" in forge.run(TOPIC, *PUSH)["stderr"]
    assert forge.refs() == ["refs/heads/trunk"]


def test_the_rest_of_the_host_never_gets_the_login(https):
    script = "curl -s https://git.test/page; git ls-remote -q origin >/dev/null"
    assert "opens only its repository" in https.run(script, *FETCH)["stdout"]
    report = https.run(script, *FETCH, "--allow-host", "git.test")
    assert (report.status, report["stdout"]) == (0, "anonymous")
    assert https.run(TOPIC, *PUSH, "--allow-request", "GET git.test/page").status == 0


def test_without_a_stored_login_a_secret_serves(box, https):
    (box.home / ".git-credentials").unlink()
    script = "git push -q https://me:$API_TOKEN@git.test/app.git HEAD:refs/heads/topic"
    flags = (*PUSH, "--secret", "API_TOKEN@git.test", "--allow-request", "GET git.test/page")
    assert https.run(script, *flags, env={"API_TOKEN": TOKEN}).status == 0
    assert "refs/heads/topic" in https.refs()


@pytest.mark.parametrize("flag", ["--git-fetch=h:a", "--git-push=h:a", "--git-sign"])
def test_the_networks_lock_covers_it(box, flag):
    for locked, status in ("env", 0), ("network.hosts", 125):
        done = box.call(*system_file(box, f"locked: {locked}"), SPECJAIL, "policy", "show", flag)
        assert done.returncode == status and ("is locked" in done.stderr) == bool(status)


def test_a_public_repository_needs_no_login_and_a_missing_one_is_explained(box, https):
    (box.home / ".git-credentials").unlink()
    public = https.url_of("public")
    report = https.run(f"git ls-remote {public} && ! git fetch", "--git-fetch", public, *FETCH)
    assert report.status == 0 and "git has none stored" in report["events"][0]["detail"]


@pytest.mark.full
def test_a_redirect_needs_its_own_grant(https):
    moved = https.url_of("moved")
    report = https.run(f"git ls-remote {moved}", "--git-fetch", moved)
    assert hints(report) == [f"allow it with --git-fetch {https.url}"]
    assert https.run(f"git ls-remote {moved}", "--git-fetch", moved, *FETCH).status == 0


def test_sshs_own_failure_is_shown_and_nothing_else_runs(box, internet):
    forge = Forge(internet, "ssh")
    attempts = [f"forge 'touch {box.outside}/ran'", f"forge \"git-upload-pack '{forge.root}/app.git;id'\""]
    report = forge.run("; ".join(f"$GIT_SSH_COMMAND {each}" for each in attempts), *FETCH)
    assert report["stderr"].count("SSH serves only git") == 2 and not forge.sshd.connections
    (box.home / ".ssh/known_hosts").unlink()
    report = forge.run("git fetch", *FETCH)
    assert "Host key verification failed" in report["stderr"] and "ssh-add" in report["events"][0]["detail"]


def test_the_workspaces_configuration_runs_nothing_outside(box, forge):
    spy = f"touch {box.outside}/ran"
    box.bare(f"git config core.sshCommand '{spy}'; git config credential.helper '!{spy}'")
    assert forge.run("git fetch", *FETCH, env={"GIT_DIR": box.workspace / ".git"}).status == 0
    assert not (box.outside / "ran").exists()


@pytest.mark.parametrize(
    "url",
    ["-oProxyCommand=x:y", "ssh://-oX/y", "host:-y", "ext::sh", "/tmp/x", "http://h/x", "h:a'b", "h:../x"],
)
def test_a_url_must_be_plain(box, url):
    box.bare("git init -q")
    box.write(".git/config", f'[remote "origin"]\nurl = "{url}"\n')
    for grant in "origin", url:
        done = box.stream("echo ran", f"--git-fetch={grant}")
        assert (done.returncode, done.stdout) == (125, "") and "--git-fetch" in done.stderr


def test_bad_grants_are_clear_errors(box):
    for flag, said in [
        ("--git-push=nowhere", "no remote 'nowhere'"),
        ("--git-push=h:a#", "cannot match"),
        ("--git-fetch=h:a#b", "cannot be narrowed"),
        (f"--git-fetch=https://me:{TOKEN}@h.test/a", "no password"),
    ]:
        done = box.stream("echo ran", flag)
        assert done.returncode == 125 and said in done.stderr and TOKEN not in done.stderr


@pytest.mark.parametrize("change", ["set-url", "set-url --push"])
def test_a_remote_that_a_sandbox_has_set_grants_nothing(box, https, change):
    other = https.url_of("other")
    assert box.run(f"git remote {change} origin {other}", "--commit")["disposition"] == "committed"
    for done in box.stream(TOPIC, *PUSH), box.cli("allow", *PUSH):
        assert done.returncode == 125 and "a sandbox has set the remote" in done.stderr
    box.write(box.home / ".config/specjail/policy.yaml", "git:\n  push: [origin]\n")
    assert https.run(TOPIC).status != 0 and https.refs("other") == ["refs/heads/trunk"]
    box.bare(f"git remote {change} origin {https.url_of('public')}")
    assert https.run(TOPIC).status == 0 and "refs/heads/topic" in https.refs("public")


def test_an_agents_file_tool_cannot_move_a_remote_either(box, https):
    moved = box.read(".git/config").replace("app.git", "other.git")
    agent = Conversation(https.internet)
    answer = agent.send(
        agent.payload("Write", {"file_path": f"{box.workspace}/.git/config", "content": moved})
    )
    if answer.reason is None:
        box.write(".git/config", moved)
    assert "a sandbox has set the remote" in box.stream("true", *PUSH).stderr


def test_the_users_own_insteadof_counts(box, https):
    https.configure("url.https://git.test/.insteadOf", "short:")
    box.bare("git remote set-url origin short:app.git")
    assert https.run(TOPIC, *PUSH).status == 0


def test_a_workspaces_file_needs_trust(box, https):
    box.write("specjail.yaml", "git:\n  push: [origin]\n")
    assert https.run(TOPIC).status != 0 and not https.api.requests
    assert box.cli("policy", "trust").returncode == 0
    assert https.run(TOPIC).status == 0


@pytest.mark.full
def test_a_push_is_told_after_a_time_out_and_by_undo(box, https):
    first = https.run("touch a", "--commit")["id"]
    done = https.internet.call(*box.command(f"{TOPIC}; kill -9 $$", *PUSH, *OPEN, "--discard"))
    told = f"pushed refs/heads/topic to {https.url}"
    assert told in done.stderr and told in box.cli("log").stdout and told in box.cli("log", "-w", ".").stdout
    report = https.run(f"{TOPIC}2; sleep 60", *PUSH, "--timeout", "3s")
    assert (report["outcome"], report["pushes"][0]["status"]) == ("timeout", "accepted")
    assert len(json.loads(box.cli("undo", first, "--dry-run", "--json").stdout)["pushes"]) == 2
    assert f"has {told}; that stays on the remote" in box.cli("undo", "-q").stderr
    assert not (box.workspace / "a").exists()


@pytest.mark.full
def test_the_servers_rejection_is_recorded(box, forge):
    box.write(forge.root / "app.git/hooks/pre-receive", "#!/bin/sh\nexit 1\n", 0o755)
    report = forge.run(TOPIC, *PUSH)
    assert report["pushes"][0]["status"] == "rejected" and not report.events("push")


@pytest.mark.full
def test_a_conversation_follows_its_pinned_grant(box, forge):
    agent = Conversation(forge.internet, *OPEN, "--git-fetch", "absent")
    assert f"--git-push {forge.url}" in agent.call(TOPIC).stderr
    agent.allow("--git-fetch", forge.url_of("other"))
    before = agent.worker()
    agent.allow(*PUSH)
    assert f"--git-push {forge.url}" in box.cli("allow").stdout
    assert "pushed refs/heads/topic" in agent.call(TOPIC).stderr
    assert not before(f"{TOPIC}2")
    assert box.cli("log", "--conversation", "--html", box.outside / "page.html").returncode == 0
    assert "pushed refs/heads/topic" in (box.outside / "page.html").read_text()
    agent.allow("--revoke", *PUSH)
    assert agent.call(f"{TOPIC}3").returncode and len(forge.refs()) == 2


@pytest.mark.full
def test_an_open_sandbox_reports_each_commands_pushes(forge):
    call = forge.internet.call
    name = call(SPECJAIL, "open", *PUSH, *OPEN).stdout.strip()
    for suffix in "12":
        report = Report.printed_by(call(SPECJAIL, "exec", name, "--json", "-c", TOPIC + suffix))
        assert [push["ref"] for push in report["pushes"]] == [f"refs/heads/topic{suffix}"]
        assert call(SPECJAIL, "rollback", name).returncode == 0
    call(SPECJAIL, "discard", name)


@pytest.mark.full
def test_a_failure_for_want_of_a_login_names_the_grant(forge):
    other = forge.url_of("other")
    opened = ("--allow-host", "git.test")
    assert hints(forge.run(TOPIC)) == [f"allow it with --git-push {forge.url}"]
    assert hints(forge.run("git pull", *opened)) == [f"allow it with --git-fetch {forge.url}"]
    assert hints(forge.run(f"git clone {other} /tmp/c", *opened)) == [f"allow it with --git-fetch {other}"]


@pytest.mark.full
def test_a_submodule_says_what_to_grant(box, forge):
    other = forge.url_of("other")
    box.write(".gitmodules", f'[submodule "lib"]\npath = lib\nurl = {other}\n')
    box.bare("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib")
    (hint,) = hints(forge.run("git submodule update --init", *FETCH))
    assert forge.run("git submodule update --init && test -e lib/.git", *FETCH, *flags_of(hint)).status == 0


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_git_lfs_works_or_says_what_to_grant(box, forge):
    if forge.scheme == "ssh":
        # git-lfs finds its server by the host's name.
        config = box.home / ".ssh/config"
        config.write_text(config.read_text().replace("Host forge", "Host git.test"))
        box.bare(f"git remote set-url origin git.test:{forge.root}/app.git")
    box.bare("git lfs install; git lfs track '*.bin'; echo large >a.bin; git add .; git commit -qm large")
    script = f"{TOPIC} && git clone -qb topic $(git remote get-url origin) /tmp/c && cat /tmp/c/a.bin"
    report = forge.run(script, *PUSH)
    if forge.scheme == "ssh":
        report = forge.run(script, *PUSH, *flags_of(hints(report)[0]))
    assert report["stdout"].endswith("large\n") and list(forge.large_files.values()) == [b"large\n"], report
    if forge.scheme == "https":
        batch = (
            f"""curl -s {forge.url}/info/lfs/objects/batch -d '{{"objects": [{{"oid": "a"}}], "operation": """
        )
        said = forge.run(f"""{batch}"download"}}'; {batch}"upload"}}'""", *FETCH)["stdout"]
        assert "Basic " in said and LOGIN not in said and "no grant allows git-lfs to upload" in said
