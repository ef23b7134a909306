"""What a hook's rewrite does: commits, words for the model, and what the calls of a conversation share."""

import json
import re
import shlex

import pytest

from harness import PYTHON, wait_for
from hooked import Agent
from test_group import end_daemons  # noqa: F401

VIOLATES = f"{PYTHON} -IS -c 'import ctypes; ctypes.CDLL(None).delete_module(0, 0)'"
SERVES = f"""{PYTHON} -IS -uc '
import socket
server = socket.create_server(("127.0.0.1", 8123))
print("ready")
while True: server.accept()[0].sendall(b"hello\\n")'"""
DIALS = "head -n 1 </dev/tcp/127.0.0.1/8123"


def told(done):
    lines = [
        line.removeprefix("specjail: ") for line in done.stderr.splitlines() if line.startswith("specjail: ")
    ]
    assert 2 <= len(lines) <= 3, done.stderr
    return lines


@pytest.mark.contract
def test_a_failed_call_lands_and_nothing_is_added(box):
    done = Agent(box).call("echo a >a; echo out; printf err >&2; exit 3")
    assert (done.returncode, done.stdout, done.stderr, box.read("a")) == (3, "out\n", "err", "a\n")
    assert Agent(box).call("false").returncode == 1


def test_the_policy_may_say_otherwise(box):
    done = Agent(box, "claude", "--commit=success").call("touch a; false")
    assert "unchanged" in told(done)[1] and not (box.workspace / "a").exists()
    done = Agent(box, "claude", "--keep").call("touch a")
    assert not (box.workspace / "a").exists()
    box.cli(*told(done)[2].split("run: specjail ")[1].split())
    assert (box.workspace / "a").exists()


@pytest.mark.contract(in_microvm=lambda case: case["text"] == VIOLATES or case["status"] == 124)
@pytest.mark.parametrize(
    ("text", "flags", "status", "what", "advice"),
    [
        (VIOLATES, [], 123, "sandbox violation: delete_module", "specjail allow --syscalls lenient"),
        (
            f"cp {PYTHON} chromium; {VIOLATES.replace(PYTHON, './chromium')}",
            [],
            123,
            "delete_module",
            "browser --no-sandbox; if",
        ),
        ("sleep 100", ["--timeout=300ms"], 124, "time limit", "specjail allow --timeout 600ms"),
        ("head -c 9M /dev/zero >big", ["--disk=2M"], 123, "disk limit", "specjail allow --disk 4M"),
    ],
    ids=["violation", "another's option", "time-out", "limit"],
)
def test_a_rollback_is_explained(box, text, flags, status, what, advice):
    done = Agent(box, "claude", *flags).call(f"touch a; {text}")
    happened, files, ask = told(done)
    assert done.returncode == status and not (box.workspace / "a").exists()
    assert what in happened and "files are unchanged" in files and advice in ask


def test_a_refused_probe_is_told_if_the_call_fails(box):
    done = Agent(box).call("touch a; unshare -U true")
    assert done.returncode == 1 and "refused by the sandbox: unshare by" in done.stderr
    assert "specjail" not in Agent(box).call("unshare -U true || touch b").stderr
    assert (box.workspace / "a").exists() and (box.workspace / "b").exists()


def test_the_clients_own_time_out_rolls_back(box):
    call = Agent(box).start("trap 'exit 0' TERM; touch a; echo ready; read -r _")
    call.terminate()
    assert "rolled back" in call.stderr.read() and not (box.workspace / "a").exists()


@pytest.mark.contract
def test_held_changes_name_the_command_that_lands_them(box):
    box.bare("git init -q .")
    done = Agent(box).call("touch a; echo id >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")
    happened, files, ask = told(done)
    assert done.returncode == 121 and "pre-commit" in happened and "only these wait" in files
    assert (box.workspace / "a").exists() and not (box.workspace / ".git/hooks/pre-commit").exists()
    assert box.cli(*shlex.split(ask.split("run: specjail ")[1])).returncode == 0
    assert (box.workspace / ".git/hooks/pre-commit").exists()


def test_parallel_calls_land_or_conflict(box):
    box.write("same", "old")
    agent = Agent(box)
    calls = [
        agent.start(f"echo {n} >{name}; echo ready; read -r _; true")
        for n, name in enumerate(["same", "other", "same"])
    ]
    errors = [call.communicate("\n")[1] for call in calls]
    assert [call.returncode for call in calls] == [0, 0, 121] and errors[:2] == ["", ""]
    assert re.fullmatch(r".*conflict: same .*\n.*unchanged.*\n.*specjail commit \w+ --force\n", errors[2])
    assert (box.read("same"), box.read("other")) == ("0\n", "1\n")


@pytest.mark.parametrize("flags", [[], ["--allow-host=other.test"]], ids=["no network", "some"])
def test_a_refused_connection_names_the_grant(box, internet, flags):
    command = Agent(box, "claude", *flags).ask("touch a; curl -s https://pkg.test/").command
    happened, files, ask = told(internet.call("bash", "-c", command))
    assert "pkg.test" in happened and "applied" in files and (box.workspace / "a").exists()
    assert ask.endswith("specjail allow --allow-host pkg.test")
    internet.site("pkg.test")
    assert box.cli(*ask.split("run: specjail ")[1].split()).returncode == 0
    # The test's own site has no public address.
    ask = told(internet.call("bash", "-c", command))[2]
    assert "specjail allow --allow-private" in ask
    assert box.cli(*ask.split("run: specjail ")[1].split()).returncode == 0
    again = internet.call("bash", "-c", command)
    assert (again.returncode, again.stderr) == (0, "")


def test_log_and_undo(box):
    agent = Agent(box)
    agent.output("echo 1 >first")
    agent.output("echo 2 >second")
    first, _ = map(json.loads, box.cli("log", "--json").stdout.splitlines())
    assert (first["client"], first["tool"], first["command"]) == (
        "claude",
        "Bash",
        "/bin/bash -c 'echo 1 >first'",
    )
    assert "called by claude, as Bash\n    added first" in box.cli("log").stdout
    assert box.cli("undo", first["id"]).returncode == 0
    assert not (box.workspace / "first").exists() and (box.workspace / "second").exists()


@pytest.mark.contract
def test_a_conversation_is_one_group(box):
    Agent(box).output("echo kept >/tmp/note")
    assert Agent(box).output("cat /tmp/note") == "kept\n"
    assert Agent(box, session="two").output("ls /tmp") == ""
    box.write(
        box.home / ".config/specjail/policy.yaml", f"version: 1\nfilesystem: {{read: [{box.outside}]}}\n"
    )
    assert Agent(box).output(f"ls {box.outside} /tmp | grep -c note; true") == "1\n"


@pytest.mark.contract
def test_cd_carries_over_as_data(box):
    agent, name = Agent(box), "it's $(touch evaluated) `x`\n;"
    agent.output(f"mkdir {shlex.quote(name)}; cd {shlex.quote(name)}")
    assert "evaluated" not in agent.ask("pwd").command
    assert agent.output("pwd") == f"{box.workspace / name}\n"
    assert Agent(box, session="two").output("pwd") == f"{box.workspace}\n"
    assert agent.output("cd ..; pwd", context={"agent_id": "sub"}) == f"{box.home}\n"
    assert agent.output("pwd; cd ..") == f"{box.workspace / name}\n"
    assert agent.output("pwd") == f"{box.workspace}\n"


def test_cd_does_not_carry_over_where_the_client_does_not_do_that(box):
    agent = Agent(box, "gemini")
    agent.output("mkdir sub; cd sub")
    assert agent.output("pwd") == f"{box.workspace}\n"


def test_a_directory_is_checked_before_it_is_used(box):
    agent, top = Agent(box), f"{box.workspace}\n"
    box.write("sub/keep")
    for text in (
        "cd /etc",
        "echo /etc >/var/tmp/.specjail-cwd; exit",
        f"echo {box.workspace}/.. >/var/tmp/.specjail-cwd; exit",
    ):
        agent.output("cd sub")
        assert f"the next call starts in {box.workspace}," in agent.call(text).stderr
        assert agent.output("pwd") == top
    assert agent.call(f"cd sub; {VIOLATES}").returncode == 123
    assert agent.output("pwd; cd sub") == top
    box.bare(f"rm -r sub; ln -s {box.outside} sub")
    assert agent.output("pwd") == top


def test_leftovers_are_ended_if_the_call_must_succeed_to_land(box):
    done = Agent(box, "claude", "--commit").call("touch a; sleep 1000 &")
    happened, advice = told(done)
    assert done.returncode == 0 and (box.workspace / "a").exists()
    assert "ended 1 process" in happened and "run_in_background" in advice


def test_a_child_that_was_only_not_reaped_is_no_leftover(box):
    wait = "import os; os.waitid(os.P_PID, os.fork() or os._exit(0), os.WEXITED | os.WNOWAIT)"
    assert Agent(box, "gemini").output(f"{PYTHON} -IS -c '{wait}'") == ""


@pytest.mark.parametrize(("client", "key"), [("claude", "run_in_background"), ("gemini", "is_background")])
def test_later_calls_reach_a_background_call(box, client, key):
    agent = Agent(box, client)
    agent.start(f"touch a; {SERVES}", **{key: True})
    assert agent.call(DIALS).stdout == agent.output(DIALS) == "hello\n"
    assert Agent(box, client, session="two").call(DIALS).returncode == 1
    assert (box.workspace / "a").exists()


def test_only_the_users_policy_makes_background_calls_direct(box):
    agent, setting = Agent(box), "version: 1\nworkspace: {background: direct}\n"
    box.write("specjail.yaml", setting)
    overlay = "echo ready; stat -f -c %T ."
    assert agent.start(overlay, run_in_background=True).stdout.read() == "overlayfs\n"
    box.write(box.home / ".config/specjail/policy.yaml", setting)
    agent.start("touch foreground; echo ready; read -r _")
    call = agent.start(
        "touch direct; echo ready; until [ -e later ]; do sleep 0.01; done", run_in_background=True
    )
    assert {path.name for path in box.workspace.iterdir()} == {"specjail.yaml", "direct"}
    agent.output("touch later")
    wait_for(lambda: call.poll() == 0, "the background call to see a later call's file")


@pytest.mark.parametrize(
    "text", ["chmod 600 .", "chmod 0 ..", "chmod 600 ../..", "rm -r ../../a", "mv ../b ../c"]
)
def test_a_call_leaves_the_client_a_directory_to_start_its_hook_in(box, text):
    box.bare("git init -q; mkdir -p a/b a/other")
    gemini = Agent(box, "gemini", project=box.workspace / "a/b")
    assert "client can enter" in gemini.call(text).stderr
    gemini.output("chmod 750 . ..; chmod 600 ../other")
    assert [(box.workspace / name).stat().st_mode & 0o777 for name in ("a/b", "a/other")] == [0o750, 0o600]


def test_the_user_can_commit_what_closes_the_clients_directory(box):
    advice = told(Agent(box, "gemini").call("chmod 600 ."))[-1].split("to run: specjail ")[1]
    assert box.cli(*shlex.split(advice)).returncode == 0
    assert box.workspace.stat().st_mode & 0o777 == 0o600
    box.workspace.chmod(0o700)


def test_the_variables_that_gemini_gives_its_hook_are_held(box):
    box.bare("git init -q; mkdir a; ln -s real .env")
    gemini = Agent(box, "gemini", project=box.workspace / "a")
    for name in ".env", "../.env", "../real":
        assert "agent's settings" in gemini.call(f"echo BASH_ENV=x > {name}").stderr
    assert not (box.workspace / "real").exists() and not (box.workspace / "a/.env").exists()
    Agent(box, "gemini", "--allow-change", "a/.env", project=gemini.project).output("echo A=1 > .env")
    assert box.read("a/.env") == "A=1\n"


@pytest.mark.parametrize("client", ["gemini", "codex"])
def test_what_a_clients_rule_passes_has_only_the_hooks_options(box, client):
    agent = Agent(box, client)
    command = agent.ask(f"touch {box.outside}/made").command
    other = Agent(box, client, "--write", box.outside, session="two").ask("true").command
    conversations = [re.search(r" ([0-9a-f]{16}) plain ", each)[1] for each in (other, command)]
    for forged in (
        command.replace("--recorded", f"--recorded --write {box.outside}"),
        command.replace(f"={box.workspace}", f"={box.outside}"),
        other.replace(*conversations).replace("'true'", f"'touch {box.outside}/made'"),
    ):
        assert "the hook has not written this call" in agent.execute(forged).stderr
        assert not (box.outside / "made").exists()
    assert agent.execute(command.replace("--recorded", f"--write {box.outside}")).returncode == 0
    assert (box.outside / "made").exists()
