"""--login-file: a login in a JSON file stays outside, and so does its refresh."""

import base64
import fcntl
import gzip
import json
import os
import signal
import subprocess
import time

import pytest

from api import response
from harness import SPECJAIL, wait_for
from internet import OPEN
from oauth import JSON, LOGIN, RULE, Provider, client, jwt, script

REFRESH = "print(call(), refresh()[0], call())"


@pytest.fixture
def provider(internet, box):
    made = Provider(internet)
    made.path = box.write(box.home / ".app/auth.json", json.dumps(made.login(), indent=4) + "\n", 0o640)
    return made


def is_logged_in(provider):
    stored = json.loads(provider.path.read_text())["app"]
    return (stored["accessToken"], stored["refreshToken"], provider.is_revoked) == (
        provider.access,
        provider.refresh,
        False,
    )


def refresh_bare(provider):
    provider.issue()
    draft = provider.path.with_name("draft")
    draft.write_text(json.dumps(provider.login()))
    draft.rename(provider.path)


def start(internet, text, *flags):
    process = internet.start(client("pause()\n" + text), *flags, *OPEN, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "paused\n", process.communicate()
    return process


def resume(process):
    print(file=process.stdin, flush=True)


@pytest.mark.parametrize("form", [False, True])
def test_a_refresh_is_stored_outside_and_the_command_gets_placeholders(internet, provider, form):
    before, old = provider.path.read_text(), provider.login()["app"]
    text = f"print(load(), call()); print(refresh({form})); print(call()); os.system('cat ~/.app/*; env')"
    report = internet.run(client(text), *LOGIN, *OPEN, "--discard")
    first, _, last, *_ = report["stdout"].splitlines()
    assert first.endswith(" 401") and "default_max_20x" in first and last == "200", report
    assert provider.spent == [old["refreshToken"]] and is_logged_in(provider)
    assert not provider.leaks(str(report) + internet.box.cli("log", "--json").stdout)
    assert [each["status"] for each in report["requests"]] == [401, 200, 200]
    stored = json.loads(provider.path.read_text())["app"]
    assert abs(stored["expiresAt"] / 1000 - provider.expiry) < 60 and stored["scopes"] == ["read", "write"]
    assert provider.path.read_text().endswith(before[before.index('"plan"') :])
    assert provider.path.stat().st_mode & 0o777 == 0o640 and os.listdir(provider.path.parent) == ["auth.json"]


@pytest.mark.root
def test_it_works_for_root(internet, provider):
    for flags in [], ["--read", provider.path.parent]:
        provider.expiry = 0
        assert script(internet, REFRESH, *LOGIN, *flags) == ["401 200 200"] and is_logged_in(provider)


@pytest.mark.parametrize(
    "flags",
    [
        "--read ~/.app",
        pytest.param("--mask ~/.app --read ~", marks=pytest.mark.full),
        "--write ~/.app --commit",
        pytest.param("--write ~/.app --commit --workspace-mode copy", marks=pytest.mark.full),
        pytest.param("--cache logins", marks=pytest.mark.full),
        "--group logins",
    ],
)
def test_the_copy_is_writable_wherever_it_lies_and_never_lasts(internet, box, provider, flags):
    flags = flags.replace("~", str(box.home)).split()
    lines = script(internet, REFRESH + "; os.system('cat ~/.app/* ~/.app/.[a-z]*')", *LOGIN, *flags)
    assert lines[0] == "401 200 200" and "XXXXXXXX" in lines[1] and not provider.leaks(str(lines))
    assert is_logged_in(provider) and os.listdir(provider.path.parent) == ["auth.json"]
    assert "XXXXXXXX" not in internet.run("cat ~/.app/*", *flags)["stdout"]


@pytest.mark.parametrize("flags", ["", "--write ~/.app --commit", "--group logins"])
def test_the_copy_can_be_saved_by_rename(internet, box, provider, flags):
    before, flags = provider.path.read_text(), flags.replace("~", str(box.home)).split()
    text = "cd ~/.app; echo saved >draft; mv draft auth.json; ls; cat auth.json"
    assert internet.output(text, *LOGIN, *flags).split() == ["auth.json", "saved"]
    assert provider.path.read_text() == before and os.listdir(provider.path.parent) == ["auth.json"]


def test_an_open_sandbox_never_sees_the_file_that_a_refresh_has_made(internet, box, provider):
    opened = internet.call(SPECJAIL, "open", *LOGIN, *OPEN, "--write", provider.path.parent)
    assert opened.returncode == 0, opened.stderr
    name = opened.stdout.strip()
    try:
        commands = client(REFRESH), ["sh", "-c", "cat ~/.app/*"], client("print(call())")
        first, shown, last = (internet.call(SPECJAIL, "exec", name, "--", *command) for command in commands)
        assert (first.stdout, last.stdout) == ("401 200 200\n", "200\n"), (first.stderr, last.stderr)
        assert "XXXXXXXX" in shown.stdout and not provider.leaks(shown.stdout)
    finally:
        internet.call(SPECJAIL, "discard", name)
    assert is_logged_in(provider)


def test_a_directory_that_would_show_the_new_file_is_refused(internet, provider):
    report = internet.run("true", *LOGIN, "--write", provider.path.parent, "--workspace-mode", "direct")
    assert report.status == 125 and "would show its tokens" in str(report)


def test_each_entry_is_good_for_its_own_hosts_and_the_rest_for_none(internet, provider):
    provider.issue()
    others = {"two": {"type": "api", "key": "key-of-the-second"}, "three": {"odd": ["Zx81kQ" * 6]}}
    provider.path.write_text(json.dumps(provider.login() | others | {"id_token": jwt(email="me@a.test")}))
    internet.dns.set("two.test", "203.0.113.10")
    rules = ["#app@api.test", "#two@two.test", "#absent@closed.test"]
    text = """
login = load()
print(json.dumps(login))
key = login["two"]["key"]
print(call(), call(key), call(host="two.test"), call(key, "two.test"), call(login["app"]["refreshToken"]))
print(os.system("curl -s https://closed.test/") != 0)
"""
    lines = script(internet, text, *(f"--login-file=~/.app/auth.json{rule}" for rule in rules))
    assert lines[1:] == ["200 403 403 401 403", "True"] and "closed.test" not in internet.dns.names
    assert provider.api.requests[-1].header("Authorization") == "Bearer key-of-the-second"
    assert not provider.leaks(lines[0]) and "key-of-the" not in lines[0] and "Zx81kQ" not in lines[0]
    _, claims, signature = json.loads(lines[0])["id_token"].split(".")
    assert b"me@a.test" in base64.urlsafe_b64decode(claims + "==") and signature.startswith("XXXXXXXX")
    assert "has several logins" in str(internet.run("true", *LOGIN))


def test_a_key_can_be_a_variable_and_a_variable_can_move_the_file(internet, box, provider):
    provider.issue()
    moved = box.write(box.outside / "moved/state.json", json.dumps({"primaryApiKey": provider.access}))
    rule = "${APP_HOME:-~/.app}/state.json#primaryApiKey@api.test as APP_KEY"
    text = "print('APP_KEY' in os.environ and call(os.environ['APP_KEY']))"
    assert script(internet, text, "--login-file", rule, env={"APP_HOME": moved.parent}) == ["200"]
    assert script(internet, text, "--login-file", rule) == ["False"]
    env = {"APP_HOME": moved.parent, "APP_KEY": "a-given-key"}
    assert script(internet, text, "--login-file", rule, "--secret", "APP_KEY@api.test", env=env) == ["401"]


def test_a_refresh_by_a_bare_client_is_picked_up_and_no_stale_token_is_spent(internet, provider):
    process = start(internet, "old = load()['app']['accessToken']\n" + REFRESH + "; print(call(old))", *LOGIN)
    refresh_bare(provider)
    assert process.communicate("\n")[0] == "200 200 200\n200\n"
    assert provider.spent == [] and is_logged_in(provider)


def test_a_stale_placeholder_spends_the_current_token_once_that_is_due(internet, provider):
    process = start(internet, REFRESH, *LOGIN)
    provider.issue(lifetime=-1)
    provider.path.write_text(json.dumps(provider.login()))
    current = provider.refresh
    assert process.communicate("\n")[0] == "401 200 200\n"
    assert provider.spent == [current] and is_logged_in(provider)


def test_sandboxes_that_refresh_at_once_spend_one_token(internet, provider):
    processes = [start(internet, "print(refresh()[0], call())", *LOGIN) for _ in range(3)]
    provider.may_answer.clear()
    for process in processes:
        resume(process)
    assert provider.sent.wait(20)
    time.sleep(0.3)
    provider.may_answer.set()
    assert [process.communicate()[0] for process in processes] == ["200 200\n"] * 3
    assert len(provider.spent) == 1 and is_logged_in(provider)


@pytest.mark.parametrize("kind", ["lockdir", "flock"])
def test_it_waits_for_the_clients_own_lock(internet, provider, kind):
    lock = provider.path.with_name("held")
    process = start(internet, "print(refresh()[0], call())", "--login-file", f"{RULE} {kind} held")
    if kind == "lockdir":
        lock.mkdir()
    else:
        fcntl.flock(held := lock.open("w"), fcntl.LOCK_EX)
    resume(process)
    assert not provider.sent.wait(0.7)
    refresh_bare(provider)
    lock.rmdir() if kind == "lockdir" else held.close()
    assert process.communicate()[0] == "200 200\n" and provider.spent == [] and not lock.is_dir()


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.full)])
def test_a_refresh_that_was_sent_outlives_the_supervisor(internet, provider, number):
    process = start(internet, "refresh()", "--login-file", f"{RULE} lockdir held")
    provider.may_answer.clear()
    resume(process)
    assert provider.sent.wait(20) and provider.path.with_name("held").is_dir()
    process.send_signal(number)
    process.communicate()
    time.sleep(0.2)
    assert not is_logged_in(provider)
    provider.may_answer.set()
    wait_for(
        lambda: is_logged_in(provider) and os.listdir(provider.path.parent) == ["auth.json"], "the new tokens"
    )


def test_a_logout_outside_during_a_refresh_stands(internet, provider):
    process = start(internet, "print(refresh()[0], call())", *LOGIN)
    provider.may_answer.clear()
    resume(process)
    assert provider.sent.wait(20)
    provider.path.unlink()
    provider.may_answer.set()
    assert process.communicate()[0] == "502 403\n" and not provider.path.exists()


def test_no_token_is_spent_that_could_not_be_stored(internet, provider):
    provider.path.parent.chmod(0o500)
    lines = script(internet, "print(refresh())", *LOGIN)
    provider.path.parent.chmod(0o700)
    assert "502" in lines[0] and "was not refreshed" in lines[0] and provider.spent == []


def test_nothing_else_mints_a_credential_or_logs_the_user_out(internet, provider):
    refresh_bare(provider)
    before = provider.path.read_text()
    text = """
token = load()["app"]["refreshToken"]
twice = f"grant_type=x&grant_type=refresh_token&refresh_token={token}"
form = {"Content_Type": "application/x-www-form-urlencoded"}
print(refresh(line="POST /revoke")[0], refresh(grant_type="authorization_code")[0],
      refresh(refresh_token="a-strangers")[0], refresh(line="POST /token?grant_type=password")[0],
      ask("auth.test", "POST /token", twice, **form)[0],
      *(call(line="POST " + path) for path in ("/keys/new", "/Keys/new/", "/keys//new")),
      call(line="GET /keys"))
os.remove(PATH)
"""
    lines = script(internet, text, "--login-file", f"{RULE} never api.test/keys/new", "--commit")
    assert lines == ["403 " * 8 + "200"] and provider.api.lines == ["GET /keys"]
    assert provider.path.read_text() == before


def test_another_response_of_that_host_passes_only_without_tokens(internet, provider):
    bodies = {"/plain": '{"param": "refresh_token"}', "/json": '{"a": [{"id_token": "new"}]}'}
    bodies["/form"] = "access_token=new"
    provider.api.answer = lambda request: response(bodies[request.line.split()[1]], "Set-Cookie: a=b")
    text = f"for path in {list(bodies)}: print(refresh(line='POST ' + path)[0])"
    assert script(internet, text, *LOGIN, "--allow-request", "POST auth.test/*") == ["200", "502", "502"]
    assert not provider.leaks(str([request.body for request in provider.api.requests]))


def test_a_rejection_changes_nothing_and_its_echo_is_a_placeholder(internet, provider):
    before, provider.is_revoked = provider.path.read_text(), True
    (line,) = script(internet, "print(refresh())", *LOGIN)
    assert "400" in line and "XXXXXXXX" in line and not provider.leaks(line)
    assert provider.path.read_text() == before


def test_a_linked_file_and_a_compressed_grant_without_rotation(internet, box, provider):
    real = box.write(box.home / "dotfiles/auth.json", "\ufeff" + provider.path.read_text())
    provider.path.unlink()
    provider.path.symlink_to(real)
    grant = gzip.compress(b'{"access_token": "the-next-one", "expires_in": "60"}')
    provider.api.answer = lambda _: response(grant, JSON, "Content-Encoding: gzip")
    assert script(internet, "print(refresh()[0])", *LOGIN) == ["200"] and provider.path.is_symlink()
    stored = json.loads(real.read_text("utf-8-sig"))["app"]
    assert (stored["accessToken"], stored["refreshToken"]) == ("the-next-one", provider.refresh)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("~/.app/auth.json", "expected FILE"),
        ("auth.json@api.test", "must start with /"),
        ("~/absent.json@*", "anybody can have"),
        ("~/.app/auth.json@api.test refresh auth.test", "is not one of"),
        ("~/.app/auth.json@api.test refresh *.auth.test/token", "is not one of"),
        ("~/.app/auth.json@api.test", "is not a JSON object"),
    ],
)
def test_bad_input_is_a_clear_error(box, rule, message):
    box.write(box.home / ".app/auth.json", '{"token": "s3cret-value" "s3cret-value"')
    done = box.cli("run", "--login-file", rule, "--", "true")
    assert done.returncode == 125 and message in done.stderr and "s3cret" not in done.stderr


def test_a_workspace_names_no_login(box):
    box.write(box.workspace / "specjail.yaml", f"credentials:\n  files: ['{RULE}']\n")
    assert "cannot name a login" in box.cli("policy", "trust").stderr
    assert "left out of" in box.cli("run", "--", "true").stderr
