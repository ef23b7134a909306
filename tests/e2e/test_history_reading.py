"""Reading the history: the timeline of `log`, `diff --conversation`, and the MCP tools."""

import json
import re

import pytest

from commits import commit, keep, succeed
from daemons import opened_fixture  # noqa: F401
from harness import wait_for
from hooked import Agent
from test_history import diff, drive, history, refusal
from test_mcp import Server

LINES = "".join(f"{number}\n" for number in range(1, 31))


def log(box, *arguments):
    done = box.cli("log", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def steps(box, *arguments):
    return [json.loads(line) for line in log(box, "--json", *(arguments or ["-w", "."])).splitlines()]


def ids(box, *arguments):
    return [step["id"] for step in steps(box, *arguments)]


def changed_lines(patch):
    return [line for line in patch.splitlines() if re.match(r"[-+](?![-+]{2} )", line)]


def test_the_timeline(box):
    agent = Agent(box)
    agent.call("seq 3 > a; echo 'it'\"'\"'s' > b")
    agent.call("true")
    agent.call("false")
    agent.call("echo {} > .mcp.json")
    agent.call("strace true")
    agent.call("sed -i s/2/two/ a\n# \x1b[2J\nexit 3")
    succeed(box, "undo")
    by_hand = commit(box, "rm b")
    shown = re.sub(r"\d\d:\d\d:\d\d  (\d\w{9}  )?", "", log(box, "-w", "."))
    lines = [" ".join(line.split()) for line in shown.splitlines() if not re.match(r"\d{4}-|$", line)]
    assert re.match(r"[\d-]{10}  conversation \w{12} \(claude\)\n", shown)
    assert lines[:3] == [
        "Bash ok 2 files +4 -0 seq 3 > a; echo 'it'\"'\"'s' > b",
        "2 calls changed nothing (1 failed)",
        "Bash held echo {} > .mcp.json",
    ]
    assert lines[3].startswith("held: .mcp.json ")
    assert lines[4] == "Bash violation strace true" and re.match("refused: .*ptrace", lines[5])
    assert lines[6] == r"Bash exit 3 1 file +1 -1 [undone] sed -i s/2/two/ a\n# \x1b[2J\nexit 3"
    assert lines[7] == "undo ok 1 file +1 -1" and lines[8].startswith("run ok 1 file +0 -1 ")
    assert re.search(r"exit 1 +false\n", log(box, "--all")) and "changed nothing" not in log(box, "--all")

    own = steps(box, "--conversation")
    assert [step["status"] for step in own] == ["ok", "ok", "exit 1", "held", "violation", "exit 3", "ok"]
    assert [step["undone"] for step in own] == [False] * 5 + [True, False]
    assert (own[0]["change_count"], own[0]["added"], own[0]["client"]) == (2, 4, "claude")
    assert ids(box, "b") == [own[0]["id"], by_hand] and ids(box, "b", "-n", "1") == [by_hand]
    assert ids(box, "--conversation", "--", "b") == ids(box, "--conversation", "./b") == [own[0]["id"]]
    succeed(box, "redo")
    assert [step["kind"] for step in steps(box) if step["undone"]] == ["undo"]
    assert diff(box, own[1]["id"]) == "" and "true" in log(box, "-w", ".", own[1]["id"])
    succeed(box, "commit", own[3]["id"], "--allow-change", ".mcp.json")
    assert ids(box, "--conversation", ".mcp.json") == [own[3]["id"]]
    assert "+{}" in diff(box, "--conversation")
    # Programs still get the audit log.
    assert all("action" in json.loads(line) for line in log(box, "--json").splitlines())


def test_syncs_are_one_step(box, opened):
    sandbox = opened()
    for text in "echo 1 > a", "echo 2 >> a":
        sandbox.output(text)
        succeed(box, "sync", sandbox.id)
    assert [(step["id"], step["added"]) for step in steps(box)] == [(sandbox.id, 2)]


def test_a_background_call_is_one_step_of_its_conversation(box):
    agent = Agent(box)
    agent.call("echo 1 > a; (until [ -e /tmp/go ]; do sleep 0.05; done; echo 2 >> a) >/dev/null 2>&1 &")
    agent.call("touch /tmp/go")
    wait_for(lambda: "+2" in diff(box, "--conversation"), "the last sync")
    assert [step["added"] for step in steps(box, "--conversation")] == [2, 0]


def test_log_of_an_id_lists_every_file(box):
    run = keep(box, "for n in $(seq 300); do : > file-$n; done")
    assert log(box, run).count("    added file-") == 300
    succeed(box, "commit", run)
    assert log(box, run).count("    added file-") == log(box, "-w", ".", run[:9]).count("    added ") == 300
    first, second = steps(box, run)
    assert (first["action"], second["action"], len(first["files"])) == ("run", "commit", 300)
    drive(box, "edit", "1edit00000", box.workspace / "note", "text\n", "0")
    assert steps(box, "1edit00000")[0]["files"] == [{"path": "note", "kind": "added"}]


def test_a_conversation_is_one_patch_without_the_users_edits(box):
    box.write("a", LINES)
    box.bare(f"echo old > gone; echo 1 > mine; echo 1 > empty; cp -a . {box.outside}/start")
    agent = Agent(box)
    agent.call("sed -i s/^2$/two/ a; rm gone; seq 20 > new; printf 'x\\0y' > binary; echo 2 > empty")
    box.bare("sed -i s/^15$/user/ a new; echo user >> mine; chmod +x a empty")
    Agent(box, session="two").call("echo other > other")
    agent.call("sed -i s/^29$/late/ a; sed -i s/^1$/one/ new; : > empty")
    box.bare("sed -i s/^9$/user/ a")
    agent.call("echo end >> a")
    agent.call("echo regretted > regretted")
    succeed(box, "undo")
    done = box.cli("diff", "--conversation")
    assert (done.returncode, done.stderr) == (0, "") and "user" not in done.stdout
    box.write(box.outside / "patch", done.stdout)
    box.bare(f"cd {box.outside}/start && git apply ../patch")
    start = box.outside / "start"
    assert sorted(path.name for path in start.iterdir()) == ["a", "binary", "empty", "mine", "new"]
    assert (start / "a").read_text() == LINES.replace("\n2\n", "\ntwo\n").replace("29", "late") + "end\n"
    assert (start / "new").read_text().split() == ["one", *map(str, range(2, 21))]
    assert [(start / name).read_text() for name in ("binary", "empty")] == ["x\0y", ""]
    assert not (start / "a").stat().st_mode & 0o111

    assert changed_lines(diff(box, "--conversation", "--", "a")) == ["-2", "+two", "-29", "+late", "+end"]
    assert diff(box, "--conversation", "--stat", "a").split() == ["a", "|", "modified", "5", "+++--"]
    whole = json.loads(diff(box, "--conversation", "--json"))
    assert (whole["patch"], whole["mixed"], whole["truncated"]) == (done.stdout, [], False)
    assert whole["changes"][0] == {"path": "a", "kind": "modified", "added": 3, "removed": 2}
    other = steps(box, "other")[0]
    assert changed_lines(diff(box, "--conversation", other["conversation"][:8])) == ["+other"]
    assert json.loads(diff(box, other["id"][:9], "--json", "--stat")) == {
        "version": 1,
        "id": other["id"],
        "workspace": str(box.workspace),
        "changes": [{"path": "other", "kind": "added", "added": 1, "removed": 0}],
        "mixed": [],
    }


def test_an_edit_that_cannot_be_taken_out_is_named(box):
    agent = Agent(box)
    agent.call("echo first > a; echo fine > b")
    box.write("a", "user\n")
    agent.call("sed -i s/user/users/ a")
    done = box.cli("diff", "--conversation")
    assert changed_lines(done.stdout) == ["+users", "+fine"]
    assert "specjail: a was also changed by something else" in done.stderr
    assert json.loads(diff(box, "--conversation", "--json"))["mixed"] == ["a"]
    assert box.cli("diff", "--conversation", "--", "b").stderr == ""


def test_so_is_one_that_a_rename_has_carried_along(box):
    agent = Agent(box)
    agent.call("seq 9 > a")
    box.bare("echo user >> a")
    agent.call("mv a b")
    agent.call("mv b c")
    assert json.loads(diff(box, "--conversation", "--json"))["mixed"] == ["c"]


def test_a_rewind_of_two_conversations_counts_for_each_alone(box):
    one, two = Agent(box), Agent(box, session="two")
    for agent, name in (one, "stays"), (one, "goes"), (two, "other"):
        agent.call(f"echo {name} > {name}")
    first, second, _ = steps(box)
    drive(box, "rewind", second["id"], "9rewind000")
    assert changed_lines(diff(box, "--conversation", first["conversation"])) == ["+stays"]
    assert diff(box, "--conversation") == ""
    assert [step["undone"] for step in steps(box)] == [False, True, True, False]


def test_build_output_does_not_spoil_the_patch(box):
    box.bare("git init -q; echo node_modules > .gitignore")
    Agent(box).call("mkdir node_modules; for n in $(seq 70); do echo $n > node_modules/$n; done; echo 1 > a")
    done = box.cli("diff", "--conversation")
    assert (done.returncode, changed_lines(done.stdout)) == (0, ["+1"]) and "Binary" not in done.stdout
    one = box.cli("diff", *ids(box))
    assert (one.returncode, one.stdout, one.stderr) == (0, done.stdout, done.stderr)
    assert "leaves out 70 files" in done.stderr and "70 ignored" in diff(box, "--conversation", "--stat")


@pytest.mark.parametrize("verb", ["log", "diff"])
def test_bad_input(box, verb):
    assert "no agent's conversation" in refusal(box, verb, "--conversation")
    Agent(box).call("echo 1 > a")
    for name in "1edit00001", "1edit00002":
        drive(box, "edit", name, box.workspace / "b", name, "0")
    assert refusal(box, verb, "1edit").startswith("specjail: the ID '1edit' is ambiguous")
    assert refusal(box, verb, "9zzz").count("9zzz") == 1
    assert "'9999999999'" in refusal(box, verb, "9999999999")
    assert "no conversation 'zz'" in refusal(box, verb, "--conversation", "zz")
    box.write("zz")
    assert "write ./zz" in refusal(box, verb, "--conversation", "zz")
    assert "no change at" in refusal(box, verb, "--conversation", "./b")
    min((history(box) / "entries").iterdir()).write_bytes(b"torn")
    assert "is damaged" in refusal(box, verb, "--conversation", "./a")
    succeed(box, "prune", "--conversation", "latest")
    assert "conversation" in refusal(box, verb, "--conversation")


def test_mcp_reads_only_what_agents_did_here(box):
    token = "ghp_" + "dummy4F9a1C7e2B8d6F3a5c0E1b7D9f2A4c6"
    box.bare(f"echo API_TOKEN=dummy-4f9a1c7e2b8d > .env; echo dummy-pem > old.pem; echo {token} > leak")
    box.bare(f"echo dummy-masked > masked; mkdir {box.outside}/far")
    far = Agent(box, session="far", project=box.outside / "far")
    far.call("echo dummy-far > a")
    by_hand = commit(box, "echo dummy-own > own")
    agent = Agent(box, "claude", "--unmask", ".env")
    agent.call("echo A=1 | tee -a .env masked; rm old.pem leak; echo plain > a")
    assert all(secret in diff(box, "--conversation") for secret in ("dummy-masked", "dummy-pem"))
    server = Server(box, "--mask", "masked", "--mask", "**/*.pem")
    (step,) = server.call("history")["steps"]
    assert (step["tool"], step["status"], step["change_count"]) == ("Bash", "ok", 5)
    for arguments in {"id": step["id"]}, {"conversation": "latest"}:
        shown = server.call("history_diff", **arguments)
        assert "+plain" in shown["patch"] and "--- a/leak" in shown["patch"]
        assert "dummy" not in json.dumps(shown) and len(shown["notes"]) == 3
    assert json.loads(box.cli("list", "--json").stdout) == []
    for other in by_hand, ids(box, "-w", box.outside / "far")[0]:
        assert "has no ID" in server.refusal("history_diff", id=other)
    assert "in the workspace" in server.refusal("history", paths=["../far"])
    assert "give the 'id'" in server.refusal("history_diff")

    server.output("echo served > b")
    own = server.call("commit")["id"]
    latest = server.call("history", last=1)
    assert [step["id"] for step in latest["steps"]] == [own] and "earlier steps" in latest["notes"][0]
    assert changed_lines(server.call("history_diff", id=own, paths=["b"])["patch"]) == ["+served"]
    assert server.call("history", paths=["a"])["steps"] == [step]
