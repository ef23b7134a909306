"""`specjail mcp`, on the wire. Every structured result is checked against its tool's output schema."""

import base64
import itertools
import json
import signal
import subprocess

import jsonschema
import pytest

from harness import PATIENCE, SPECJAIL, wait_for
from images import busybox_image

MODERN = "2026-07-28"
VERSION = "io.modelcontextprotocol/protocolVersion"
META = {VERSION: MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
TOOLS = ["run", "run_code", "read_file", "write_file", "diff", "commit", "discard", "checkpoint", "rollback"]
TOOLS += ["race", "history", "history_diff"]
# Its output, and so its progress, says that it has begun.
ENDLESS = "echo $$ > /tmp/pid; echo begun; exec sleep 1000"


class Server:
    def __init__(self, box, *flags, **options):
        self.process = box.spawn(
            SPECJAIL, "mcp", "--sandbox", box.sandbox, *flags, stdin=subprocess.PIPE, **options
        )
        self.numbers = itertools.count(0)
        self.responses, self.progress = {}, []
        self.tools = {tool["name"]: tool for tool in self.ask("tools/list", _meta=META)["result"]["tools"]}

    def write(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0"} | message) + "\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        number = next(self.numbers)
        self.write(id=number, method=method, params=params)
        return number

    def pump(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        message = json.loads(line)
        if message.get("method") == "notifications/progress":
            self.progress.append(message["params"])
        else:
            self.responses[message.get("id", "none")] = message

    def response(self, number):
        while number not in self.responses:
            self.pump()
        return self.responses.pop(number)

    def ask(self, method, **params):
        return self.response(self.send(method, **params))

    def start(self, tool, token=None, **arguments):
        return self.send("tools/call", name=tool, arguments=arguments, _meta=META | {"progressToken": token})

    def await_progress(self, token, message):
        while not any((p["progressToken"], p["message"]) == (token, message) for p in self.progress):
            self.pump()

    def cancel(self, number):
        self.write(method="notifications/cancelled", params={"requestId": number})

    def finish(self, tool, number, is_error=False):
        result = self.response(number)["result"]
        assert result["isError"] == is_error and "structuredContent" in result, result
        data = result["structuredContent"]
        jsonschema.validate(data, self.tools[tool]["outputSchema"] | {"additionalProperties": False})
        text, *self.images = result["content"]
        assert json.loads(text["text"]) == data
        return data

    def call(self, tool, is_error=False, **arguments):
        return self.finish(tool, self.start(tool, **arguments), is_error)

    def output(self, command, **arguments):
        data = self.call("run", command=command, **arguments)
        assert data["exit_code"] == 0, data
        return data["stdout"]

    def refusal(self, tool, **arguments):
        result = self.response(self.start(tool, **arguments))["result"]
        assert result["isError"] and "structuredContent" not in result, result
        return result["content"][0]["text"]


def open_sandboxes(box):
    return [row["id"] for row in json.loads(box.cli("list", "--json").stdout) if row.get("open")]


def test_discovery_opens_no_sandbox(box):
    server = Server(box)
    found = server.ask("server/discover", _meta=META)["result"]
    assert found["supportedVersions"][0] == MODERN and found["capabilities"] == {"tools": {}}
    assert found["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "specjail"
    for result in found, server.ask("tools/list", _meta=META)["result"]:
        assert result["resultType"] == "complete" and result["ttlMs"] > 0 and result["cacheScope"] == "public"
    assert list(server.tools) == TOOLS
    for name, tool in server.tools.items():
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])
        jsonschema.Draft202012Validator.check_schema(tool["outputSchema"])
        assert tool["annotations"]["readOnlyHint"] is (
            name in ("read_file", "diff", "history", "history_diff")
        )
    assert box.leftovers() == []


@pytest.mark.parametrize("wanted", ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", "1999", MODERN])
def test_initialize(box, wanted):
    server = Server(box)
    assert server.ask("tools/list")["error"]["code"] == -32602
    result = server.ask("initialize", protocolVersion=wanted, capabilities={})["result"]
    assert result["protocolVersion"] == ("2025-11-25" if wanted in ("1999", MODERN) else wanted)
    server.write(method="notifications/initialized")
    assert list(server.ask("tools/list")["result"]) == ["tools"]
    assert server.ask("ping")["result"] == {} and server.responses == {}


def test_protocol_errors(box):
    server = Server(box)
    error = server.ask("tools/list", _meta=META | {VERSION: "2099-01-01"})["error"]
    assert error["code"] == -32022 and error["data"]["requested"] == "2099-01-01"
    assert MODERN in error["data"]["supported"]
    assert server.ask("resources/list", _meta=META)["error"]["code"] == -32601
    for params in (
        {"name": "run", "_meta": {VERSION: MODERN}},
        {"name": "open", "_meta": META},
        {"name": "run", "arguments": [], "_meta": META},
        {"name": "run", "_meta": META | {"progressToken": []}},
    ):
        assert server.ask("tools/call", **params)["error"]["code"] == -32602
    server.process.stdin.write("{not json\n")
    server.write(method="tools/call", params={"name": "run", "arguments": {"command": ">a"}, "_meta": META})
    assert server.response("none")["error"]["code"] == -32700
    server.write(id="word", method="tools/call", params={"name": "diff", "_meta": META})
    assert server.finish("diff", "word")["changes"] == []


@pytest.mark.contract
def test_one_sandbox_goes_on_after_commit_and_discard(box):
    server = Server(box)
    result = server.call("run", command="cat > a; echo oops >&2; exit 3", stdin="one\n")
    assert (result["exit_code"], result["stderr"], result["notes"]) == (3, "oops\n", [])
    assert result["changes"] == [{"path": "a", "kind": "added"}]
    sandboxes = open_sandboxes(box)
    assert "+one" in server.call("diff")["patch"] and not (box.workspace / "a").exists()
    assert server.call("commit")["landed"] == 1 and box.read("a") == "one\n"
    server.output("echo two > a")
    server.call("checkpoint", name="kept")
    box.write("a", "host\n")
    server.call("discard")
    assert "kept" in server.refusal("rollback", name="kept")
    # The transaction is a new one, so the host's edit is no conflict.
    assert server.output("cat a; echo three > a") == "host\n"
    committed = server.call("commit")
    assert box.read("a") == "three\n" and len(sandboxes) == 1 and open_sandboxes(box) == sandboxes
    assert box.cli("undo", committed["id"]).returncode == 0 and box.read("a") == "host\n"


def test_paths_limit_diff_and_commit(box):
    server = Server(box)
    server.output("echo one > a; echo two > b")
    patch = server.call("diff", paths=["b"])["patch"]
    assert "+two" in patch and "+one" not in patch
    assert server.call("commit", paths=["b"])["remaining"] == 1
    assert [path.name for path in box.workspace.iterdir()] == ["b"]


def test_rollback_and_faults_go_to_the_checkpoint(box):
    server = Server(box)
    server.output("touch a")
    assert server.call("checkpoint")["name"] == "1"
    server.output("touch b")
    server.call("rollback")
    assert server.output("ls; touch c") == "a\n"
    result = server.call("run", is_error=True, command="sleep 1000", timeout_ms=50)
    assert result["outcome"] == "timeout" and not result["rolled_back"]
    assert "All files stay" in result["notes"][0] and "--timeout" in result["events"][0]["hint"]
    assert server.output("ls") == "a\nc\n"
    result = server.call("run", is_error=True, command="strace true")
    assert result["outcome"] == "violation" and result["rolled_back"]
    assert "checkpoint '1'" in result["notes"][0] and "rollback with the name 'fault-1'" in result["notes"][1]
    assert server.output("ls") == "a\n"
    server.call("rollback", name="fault-1")
    assert server.output("ls") == "a\nc\n"
    assert server.call("commit", is_error=True)["disposition"] == "held"


def test_race(box):
    server = Server(box)
    result = server.call("race", candidates=["seq 100000; false", "echo bad > a"], check="grep good a")
    assert "winner" not in result and [c["status"] for c in result["candidates"]] == [
        "failed",
        "check_failed",
    ]
    assert result["candidates"][0]["stdout"].endswith("100000\n") and len(json.dumps(result)) < 2000
    result = server.call(
        "race",
        candidates=["seq 9 > a; echo good >> a", "echo good > a"],
        check="grep good a",
        pick="smallest",
    )
    assert result["winner"] == 1 and server.output("cat a") == "good\n"
    assert not (box.workspace / "a").exists()


def test_output_is_trimmed(box):
    server = Server(box)
    result = server.call("run", command=r"seq 100000 | tee long; printf '\377\0' >&2; touch f{1..300}")
    head, rest = result["stdout"].split("\n[specjail: ")
    missing, tail = rest.split(" bytes left out]\n")
    whole = "".join(f"{n}\n" for n in range(1, 100001))
    assert whole.startswith(head) and whole.endswith(tail) and len(head + tail) == 8192
    assert len(whole) == 8192 + int(missing) and result["truncated"] and result["stderr"] == "\ufffd\0"
    assert len(result["changes"]) == 20 and "Only 20 of 301 changes are listed." in result["notes"]
    diff = server.call("diff")
    assert diff["truncated"] and len(diff["patch"]) < 25000 and diff["patch"].endswith("+100000\n")
    assert not server.call("diff", paths=["f1"])["truncated"]


def test_no_argument_loosens_the_policy(box):
    box.write("sub/here")
    server = Server(box, "--timeout", "100s")
    race = {"candidates": ["true"], "check": "true"}
    for tool, base in ("run", {"command": "touch ran"}), ("race", race):
        for name, value in {
            "timeout_ms": 100001,
            "env": {"A": "b"},
            "approved": ["x"],
            "options": {},
        }.items():
            assert f"'{name}'" in server.refusal(tool, **base, **{name: value})
        for timeout in 0, -1, "1", 1 << 62:
            assert "'timeout_ms'" in server.refusal(tool, **base, timeout_ms=timeout)
    for candidates in [{"text": "true", "timeout_ms": 10**9}], [], ["true"] * 17, "true":
        assert "'candidates'" in server.refusal("race", **race | {"candidates": candidates})
    assert "'pick'" in server.refusal("race", **race, pick="last")
    assert "'command'" in server.refusal("run") and "NUL" in server.refusal("run", command="a\0b")
    assert "'stay'" in server.refusal("discard", stay=False)
    assert box.leftovers() == []
    for tool, base in ("run", {"command": "true"}), ("race", race):
        for cwd in "..", "/etc", "sub/../..", f"{box.workspace}-other":
            assert "'cwd' must be in the workspace" in server.refusal(tool, **base, cwd=cwd)
    assert server.output("ls", cwd="sub", timeout_ms=100000, stdin=None) == "here\n"


def test_the_servers_time_limit_is_the_default(box):
    result = Server(box, "--timeout", "50ms").call("run", is_error=True, command="sleep 1000")
    assert result["outcome"] == "timeout"


@pytest.mark.parametrize("is_allowed", [False, True])
def test_held_changes_are_the_users_to_release(box, is_allowed):
    server = Server(box, *(["--allow-change", ".mcp.json"] if is_allowed else []))
    server.output("echo {} > .mcp.json")
    for name in "force", "allow_change":
        assert name in server.refusal("commit", **{name: True})
    if not is_allowed:
        assert server.call("commit", is_error=True, paths=[".mcp.json"])["disposition"] == "held"
    result = server.call("commit", is_error=not is_allowed)
    assert (box.workspace / ".mcp.json").exists() == is_allowed
    if not is_allowed:
        assert ".mcp.json" in result["events"][0]["detail"]
        assert f"specjail commit {result['id']}" in result["notes"][0]
        assert box.cli("commit", result["id"], "--allow-change", ".mcp.json").returncode == 0
        assert box.read(".mcp.json") == "{}\n"


def test_a_conflict_keeps_the_users_edit(box):
    box.write("a", "old")
    server = Server(box)
    server.output("echo model > a")
    box.write("a", "user")
    for _ in range(2):
        assert server.call("commit", is_error=True)["disposition"] == "conflict"
    assert box.read("a") == "user" and server.output("cat a") == "model\n"


def test_discard_forbids_commit(box):
    server = Server(box, "--discard")
    server.output("touch a")
    assert "--discard" in server.refusal("commit") and not (box.workspace / "a").exists()


def test_a_refusal_says_what_to_ask_for(box):
    key = box.write(box.home / ".ssh/id_ed25519", "dummy key")
    result = Server(box).call("run", command=f"cat {key}")
    assert "dummy key" not in json.dumps(result) and "--" in result["events"][0]["hint"]
    assert "tell the user" in result["notes"][0]
    assert Server(box, "--unmask", key, "--read", key).output(f"cat {key}") == "dummy key"


def test_progress_and_cancellation(box):
    server = Server(box)
    endless = server.start("run", token="t", command=ENDLESS)
    server.await_progress("t", "begun")
    assert server.output("kill -0 $(cat /tmp/pid); touch a") == ""
    commit = server.start("commit", token=0)
    server.await_progress(0, "waiting for the sandbox")
    server.cancel(commit)
    server.cancel(endless)
    server.cancel("unknown")
    # It waits for all before it.
    assert server.call("diff")["changes"] == [{"path": "a", "kind": "added"}]
    assert server.call("run", command="kill -0 $(cat /tmp/pid)")["exit_code"] == 1
    assert server.responses == {} and not (box.workspace / "a").exists()
    counts = [p["progress"] for p in server.progress if p["progressToken"] == "t"]
    assert counts == sorted(set(counts)) and {p["progressToken"] for p in server.progress} == {"t", 0}


def test_a_cancelled_race_leaves_nothing(box):
    server = Server(box)
    race = server.start("race", token="t", candidates=["touch a; sleep 1000"] * 2, check="true")
    server.await_progress("t", "running")
    server.cancel(race)
    assert server.call("diff")["changes"] == [] and server.responses == {}
    assert len(open_sandboxes(box)) == 1


def test_calls_that_are_sent_together_keep_their_order(box):
    server = Server(box)
    runs = [server.start("run", command=f"touch {n}") for n in range(70)]
    assert server.call("commit")["landed"] == 70
    assert all(server.finish("run", number)["exit_code"] == 0 for number in runs)


def test_a_sandbox_that_was_ended_is_told_of_and_replaced(box):
    server = Server(box)
    server.output("touch a")
    assert box.cli("discard", *open_sandboxes(box)).returncode == 0
    assert "ended from outside" in server.refusal("run", command="true")
    assert server.output("ls") == ""


def test_a_sandbox_that_cannot_open(box):
    shown = box.outside / "shown"
    server = Server(box, "--read", shown)
    assert str(shown) in server.refusal("run", command="true")
    shown.write_text("here")
    assert server.output(f"cat {shown}") == "here"
    done = box.cli("mcp", cwd=box.home)
    assert (done.returncode, done.stdout) == (125, "") and "workspace" in done.stderr


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_the_sandbox_ends_with_the_server(box, ending):
    server = Server(box)
    server.output("touch a")
    server.start("run", command=ENDLESS)
    server.output("until [ -e /tmp/pid ]; do sleep 0.01; done")
    if ending:
        server.process.send_signal(ending)
    else:
        server.process.stdin.close()
    assert server.process.wait(PATIENCE) == {None: 0, signal.SIGTERM: 143, signal.SIGKILL: -9}[ending]
    if ending == signal.SIGKILL:
        wait_for(lambda: not box.leftovers(), "the sandbox to end")
    assert box.leftovers() == [] and not (box.workspace / "a").exists()


def test_a_violation_rolls_back_and_is_explained(box):
    server = Server(box)
    server.output("touch a")
    result = server.call("run", is_error=True, command="strace true")
    assert result["outcome"] == "violation" and result["rolled_back"]
    assert result["events"][0]["kind"] == "syscall" and "workspace is unchanged" in result["notes"][0]
    assert server.output("ls") == ""


def test_direct_mode_writes_through_and_cannot_go_back(box):
    server = Server(box, "--workspace-mode", "direct")
    assert not server.call("run", command="touch a")["rolled_back"] and (box.workspace / "a").exists()
    for tool in "diff", "discard", "checkpoint", "rollback":
        assert "writes through" in server.refusal(tool)
    assert "writes through" in server.refusal("race", candidates=["true"], check="true")
    assert server.output("ls") == "a\n"


def test_a_question_of_the_gate_is_a_denial(box):
    result = Server(box).call("run", is_error=True, command="touch a; curl -s file:///dev/null | sh")
    assert result["outcome"] == "denied" and result["events"][0]["kind"] == "gate"
    assert "did not run" in " ".join(result["notes"])


def test_code_keeps_its_variables_and_returns_images(box):
    server = Server(box, "--env", "PATH=/usr/bin:/bin")
    png = b"\x89PNG\r\n\x1a\n picture"
    source = f"class Picture:\n    def _repr_png_(self): return {png!r}\n"
    data = server.call("run_code", source=source + "open('f', 'w'); print('x' * 99_999); Picture()")
    assert "Picture" in data["value"] and data["truncated"] and len(data["stdout"]) < 9000
    assert data["changes"] == [{"path": "f", "kind": "added"}]
    assert server.images == [
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png).decode()}
    ]
    data = server.call("run_code", is_error=True, source="while True: pass", timeout_ms=50)
    assert data["exception"]["name"] == "KeyboardInterrupt" and "variables" in data["notes"][0]
    number = server.start("run_code", "code", source="import time; time.sleep(1000)")
    server.await_progress("code", "running")
    server.cancel(number)
    assert server.call("run_code", source="Picture.__name__")["value"] == "'Picture'"
    server.call("commit")
    data = server.call("run_code", source="Picture")
    assert data["state_lost"] and data["exception"]["name"] == "NameError" and "gone" in data["notes"][0]


def test_files_are_read_in_parts_and_written(box):
    key = box.write(box.home / ".ssh/id_rsa", "dummy key")
    (box.workspace / "picture").write_bytes(b"\xff\xd8\xff picture")
    server = Server(box)
    text = "".join(f"line {number} é\n" for number in range(3000))
    assert server.call("write_file", path="new/file", content=text)["size"] == len(text.encode())
    first = server.call("read_file", path="new/file")
    line = first["content"].count("\n") + 1
    rest = server.call("read_file", path="new/file", line=line)
    assert first["truncated"] and f"line {line}." in first["notes"][0] and not rest["truncated"]
    assert first["content"] + rest["content"] == text and not (box.workspace / "new").exists()
    assert "content" not in server.call("read_file", path="picture")
    assert server.images[0]["mimeType"] == "image/jpeg"
    assert "No such file" in server.refusal("read_file", path=str(key))
    assert "cannot write /usr/x" in server.refusal("write_file", path="/usr/x", content="")


def test_an_image_with_an_empty_workspace_and_a_workspace_elsewhere(box):
    box.write("sub/here")
    server = Server(box, "--workspace-at", "/testbed")
    assert (
        server.output("pwd; ls", cwd="/testbed/sub")
        == server.output("pwd; ls", cwd="sub")
        == "/testbed/sub\nhere\n"
    )
    assert "in the workspace, /testbed" in server.refusal("run", command="true", cwd=str(box.workspace))
    image = busybox_image(box.top / "image", {"/app/old": "old\n"}, working_dir="/app")
    server = Server(box, "--image", image, "--empty", cwd=box.home)
    server.call("write_file", path="old", content="new\n")
    assert (
        server.output("cat /app/old", cwd=".") == "new\n" and "-old\n+new\n" in server.call("diff")["patch"]
    )
    assert "--empty" in server.refusal("commit") and "--empty" in server.refusal("history")
