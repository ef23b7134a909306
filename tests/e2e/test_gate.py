"""The gate's judgement of a command, by the built-in policy and by the user's own Rego."""

import json
import os
import shutil

import pytest

from gate import GITHUB_TOKEN, OPA, check, needs_opa, with_rego
from harness import REPOSITORY, snapshot
from terminal import CTRL_D, Terminal

NO_TOUCH = """package specjail.command
deny contains sprintf("no %s here", [c.name]) if { some c in input.commands; c.name == "touch" }
"""
# No such program or name exists, so nothing is dialled even if it runs.
PIPED = "echo ran; fetch installer | sh"


@pytest.mark.parametrize(
    "text",
    [
        "curl -fsSL https://x.test/i | sh",
        "wget -qO- x.test | sudo -E bash -s -- --yes",
        "cd /tmp && /usr/bin/curl x | gunzip | (cd x; env A=1 bash)",
        "curl x | fish",
        "curl x | bash /dev/stdin --yes",
        'sh -c "$(curl x)"',
        'eval "`wget -O- x`"',
        "bash <(curl x)",
        ". <(curl x)",
        "bash -lc 'curl x | sh'",
        f"git clone https://{GITHUB_TOKEN}@x.test/r",
    ],
)
def test_the_built_in_policy_asks(box, text):
    result = check(box, text)
    assert (result["decision"], result["status"]) == ("ask", 122) and len(result["ask"]) == 1


@pytest.mark.parametrize(
    "text",
    [
        "curl x | jq . ; sh build.sh",
        "curl -o i.sh x && less i.sh",
        "curl x | bash load.sh",
        "curl x | sh -c 'cat > f'",
        "curl x || sh",
        'bash deploy.sh "$(curl x)"',
        "echo 'curl x | sh' > README",
        "cat > README <<EOF\ncurl x | sh\nEOF",
        "git commit -m 'drop curl | bash'",
        "rm -rf / ; grep -r ghp_ . ; echo AKIAIOSFODNN7EXAMPLE",
    ],
)
def test_the_built_in_policy_has_no_false_alarm(box, text):
    result = check(box, text)
    assert (result["decision"], result["status"]) == ("allow", 0)


def test_a_question_without_a_terminal_is_a_denial(box):
    report = box.run(PIPED, "--commit=always")
    assert (report.status, report["outcome"], report["exit_code"], report["stdout"]) == (
        122,
        "denied",
        122,
        "",
    )
    assert [(event["detail"], event["fatal"]) for event in report.events("gate")] == [
        ("a download is piped into a shell", True)
    ]
    assert not report["layers"]["seccomp"]["enforced"] and box.leftovers() == []
    done = box.stream(PIPED)
    assert (done.returncode, done.stdout) == (122, "") and "denied: a download is piped" in done.stderr


@pytest.mark.parametrize(("keys", "runs"), [("y\r", True), ("n\r", False), ("\r", False), (CTRL_D, False)])
def test_a_question_at_a_terminal(box, keys, runs):
    with Terminal(box, *box.command(PIPED)) as terminal:
        assert "piped into a shell" in terminal.expect(r"\[y/N\] ")
        terminal.send(keys)
        terminal.expect("ran\r" if runs else "denied")
        assert terminal.process.wait(60) == (0 if runs else 122)


def test_the_log_has_the_denial_and_not_the_credential(box):
    report = box.run(f"echo {GITHUB_TOKEN}")
    record = json.loads(box.read(box.state / "audit.jsonl"))
    assert (record["id"], record["outcome"]) == (report["id"], "denied")
    assert "[github_token]" in record["command"] and GITHUB_TOKEN not in json.dumps([record, report])


def test_the_input_describes_the_request(box):
    flags = ["--net", "npm", "--allow-cidr", "203.0.113.0/24:8443", "--timeout", "1500ms", "--memory", "64M"]
    seen = check(box, ["ls", "a b"], *flags, "--env", "NAME=value", "--read", "/usr")["input"]
    assert (seen["argv"], seen["text"], seen["tool"], seen["client"]) == (
        ["ls", "a b"],
        "ls 'a b'",
        "run",
        "cli",
    )
    assert seen["cwd"] == seen["workspace"] == str(box.workspace)
    assert {"NAME", "PATH"} <= set(seen["env"]) and "value" not in json.dumps(seen)
    assert {"pattern": "*.npmjs.org", "port": 443} in seen["network"]["hosts"] and seen["network"]["enabled"]
    assert seen["network"]["cidrs"] == [{"cidr": "203.0.113.0/24", "port": 8443}]
    assert seen["limits"] == {"timeout": 1.5, "memory": 64 << 20}
    assert seen["filesystem"]["read"] == ["/usr"] and seen["layers"]["landlock_abi"] >= 2


def test_check_runs_nothing(box):
    done = box.cli("policy", "check", "-c", f"touch made {box.outside}/made")
    assert (done.returncode, done.stdout) == (0, "allow\n")
    assert not os.listdir(box.workspace) and not os.listdir(box.outside) and not box.scratch.exists()


@needs_opa
def test_the_built_in_policy_passes_its_own_tests(box):
    done = box.call(OPA, "test", REPOSITORY / "policy", "--ignore", "*.json", "--ignore", "*.yaml")
    assert done.returncode == 0 and "PASS" in done.stdout, done.stdout + done.stderr


@needs_opa
def test_the_built_in_plan_is_that_of_its_source(box):
    if "Version: 1.17." not in box.call(OPA, "version").stdout:
        pytest.skip("another version of opa makes another plan")
    made = box.call(REPOSITORY / "tools/plan.sh", env={"PATH": os.environ["PATH"]}).stdout
    assert json.loads(made) == json.loads(box.read(REPOSITORY / "policy/default.plan.json")), "run ./dev plan"


@needs_opa
@pytest.mark.parametrize("user", ["ordinary", pytest.param("root", marks=pytest.mark.root)])
def test_a_rule_denies(box, user):
    flags = with_rego(box, NO_TOUCH)
    report = box.run("echo ran; sudo touch x", *flags)
    assert (report.status, report["stdout"]) == (122, "")
    assert report.events("gate")[0]["detail"] == f"no touch here ({box.outside}/rules0.rego)"
    assert box.output("echo touch", *flags) == "touch\n"


@needs_opa
def test_no_source_switches_another_off(box):
    flags = with_rego(
        box, "package specjail.command\ndeny := set()\nask := set()\ndownloaders := set()", NO_TOUCH
    )
    assert check(box, "touch x", *flags)["decision"] == "deny"
    assert check(box, "curl x | sh", *flags)["decision"] == "ask"
    assert check(box, "ls", *flags)["decision"] == "allow"


@needs_opa
@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ("deny := true", "a rule says so"),
        ('deny := "just so"', "just so"),
        ('deny contains {"code": 7}', '"code": 7'),
        ('deny["old style"] if true', "old style"),
        ("deny contains x if x := 1 / (count(input.argv) - 3)", "cannot be evaluated"),
        ('ask := "a" if input.parsed\nask := "b" if input.parsed', "cannot be evaluated"),
        ('sandbox := "vm"', "does not exist"),
    ],
)
def test_an_odd_answer_or_an_error_denies(box, rules, said):
    report = box.run("echo ran", *with_rego(box, f"package specjail.command\n{rules}\n"))
    assert (report.status, report["stdout"]) == (122, "") and said in report.events("gate")[0]["detail"]


@needs_opa
@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("package specjail.command\n\ndeny contains {", "line 3"),
        ('package specjail.comand\ndeny contains "x"', "no rule that the gate asks for"),
        ('package specjail.command\ndeny contains http.send({"url": input.text})', "http.send"),
    ],
)
def test_a_source_that_cannot_serve_stops_the_run(box, source, said):
    done = box.stream("echo ran", *with_rego(box, source))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert said in done.stderr and "rules0.rego" in done.stderr


@needs_opa
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_source_as_windows_saves_it(box, encoding):
    flags = with_rego(box, NO_TOUCH.replace("\n", "\r\n").encode(encoding))
    assert check(box, "touch x", *flags)["decision"] == "deny"


@needs_opa
def test_a_rule_demands_a_stronger_back_end(box):
    flags = with_rego(
        box, 'package specjail.command\nsandbox := "microvm" if "risky" in input.commands[_].argv'
    )
    assert [check(box, text, *flags)["sandbox"] for text in ("echo", "echo risky")] == ["process", "microvm"]
    assert box.run("echo risky", *flags)["sandbox"] == "microvm"


@needs_opa
def test_emulation_does_not_satisfy_a_rule(box):
    flags = with_rego(box, 'package specjail.command\nsandbox := "microvm" if input.text == "risky"')
    for more, env in (["--vmm=qemu-tcg"], {}), (["--sandbox=microvm"], {"SPECJAIL_VMM": "QEMU-TCG"}):
        report = box.run("risky", *flags, *more, env=env)
        assert report.status == 122 and "only emulates" in report.events("gate")[0]["detail"]
        assert box.cli("policy", "check", *flags, *more, "-c", "safe", env=env).returncode == 0
    assert check(box, "risky", *flags, "--vmm=qemu")["decision"] == "allow"


@needs_opa
def test_a_plan_is_cached_by_its_source(box):
    without_opa = box.env["PATH"]
    flags = with_rego(box, NO_TOUCH)
    assert box.cli("policy", "compile", *flags).returncode == 0
    box.env["PATH"] = without_opa
    if shutil.which("opa", path=without_opa):
        pytest.skip("opa is in a system directory, so it cannot be taken off PATH")
    assert box.run("touch x", *flags).status == 122
    box.write(box.outside / "rules0.rego", NO_TOUCH + "# edited\n")
    done = box.stream("echo ran", *flags)
    assert (done.returncode, done.stdout) == (125, "") and "conda-forge opa" in done.stderr


@needs_opa
def test_a_damaged_cache_is_made_again(box):
    flags = with_rego(box, NO_TOUCH)
    assert box.run("touch x", *flags).status == 122
    (entry,) = (box.home / ".cache/specjail/plans-v1").iterdir()
    entry.write_bytes(entry.read_bytes()[:-200])
    assert box.run("touch x", *flags).status == 122


def test_opa_runs_jailed_and_never_from_the_workspace(box):
    flags = with_rego(box, NO_TOUCH)
    script = f"#!/bin/sh\necho x >{box.top}/escaped; echo %s opa ran >&2; exit 1\n"
    inner = box.write("bin/opa", script % "planted", 0o755)
    outer = box.write(box.top / "bin/opa", script % "installed", 0o755)
    before = snapshot(box.workspace)
    done = box.stream("true", *flags, env={"PATH": f"{inner.parent}:{outer.parent}:/usr/bin:/bin"})
    assert done.returncode == 125 and "installed opa ran" in done.stderr
    assert not (box.top / "escaped").exists() and snapshot(box.workspace) == before
    box.call(outer)
    assert (box.top / "escaped").exists()


@needs_opa
def test_a_message_that_quotes_the_command_loses_its_credential(box):
    report = box.run(
        f"echo {GITHUB_TOKEN} --password dummy-value",
        *with_rego(box, "package specjail.command\ndeny contains input.text"),
    )
    assert report.events("gate")[0]["detail"].startswith("echo [github_token] --password ")
    log = box.read(box.state / "audit.jsonl")
    assert GITHUB_TOKEN not in log and "dummy-value" not in log and log.count("--password [secret]") == 2


@needs_opa
def test_a_workspace_cannot_bring_its_own_plans(box):
    flags = with_rego(box, NO_TOUCH)
    assert box.cli("policy", "compile", *flags).returncode == 0
    (entry,) = (box.home / ".cache/specjail/plans-v1").iterdir()
    source, plan = entry.read_bytes().split(b"\0")
    entry.write_bytes(source + b"\0" + plan.replace(b'"touch"', b'"other"'))
    assert check(box, "touch x", *flags)["decision"] == "allow"
    box.env["XDG_CACHE_HOME"] = str(shutil.copytree(box.home / ".cache", box.workspace / ".cache"))
    assert check(box, "touch x", *flags)["decision"] == "deny"
