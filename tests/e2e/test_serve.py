"""`specjail serve`, spoken to as a client in any language would."""

import base64
import errno
import itertools
import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from harness import PATIENCE, REPOSITORY, SPECJAIL, wait_for

MIB = 1 << 20


class Server:
    def __init__(self, box, **options):
        self.box = box
        self.process = box.spawn(SPECJAIL, "serve", stdin=subprocess.PIPE, text=False, **options)
        self.numbers = itertools.count(1)
        self.responses, self.outputs = {}, []

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, method, **params):
        number = next(self.numbers)
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        self.write(json.dumps(request).encode() + b"\n")
        return number

    def read(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def pump(self):
        message = self.read()
        if message.get("method") == "output":
            self.outputs.append(message["params"])
        else:
            self.responses[message["id"]] = message

    def response(self, number):
        while number not in self.responses:
            self.pump()
        return self.responses.pop(number)

    def call(self, method, **params):
        response = self.response(self.send(method, **params))
        assert "result" in response, response
        return response["result"]

    def error(self, method, **params):
        response = self.response(self.send(method, **params))
        assert "error" in response, response
        return response["error"]

    def open(self, **options):
        return self.call("open", options={"sandbox": self.box.sandbox} | options)["id"]

    def start(self, sandbox, text, **params):
        """Returns once the command has written something."""
        number = self.send("exec", sandbox=sandbox, text=text, stream=True, **params)
        while not any(piece["id"] == number for piece in self.outputs):
            self.pump()
        return number

    def peak_mib(self):
        return (
            int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024
        )


@pytest.fixture
def server(box):
    server = Server(box)
    guard = threading.Timer(PATIENCE * 2, server.process.kill)
    guard.start()
    yield server
    guard.cancel()
    if server.process.returncode is None:
        server.process.terminate()
        server.process.communicate(timeout=PATIENCE)


def exact(holder, key):
    return base64.b64decode(holder[f"{key}_base64"]) if f"{key}_base64" in holder else holder[key].encode()


def test_the_manual_has_every_method(server):
    version = server.call("version")
    manual = (REPOSITORY / "docs/api.md").read_text().split("### Methods")[1].split("###")[0]
    assert version["protocol"] == 1
    assert version["methods"] == re.findall(r"^\| `(\w+)`", manual, re.MULTILINE)
    assert "speaks protocol 1, not 2" in server.error("open", protocol=2)["message"]


def test_bad_messages_get_their_errors_and_the_server_goes_on(server):
    for line, code, number in [
        (b"{", -32700, None),
        (b'"\xff"', -32700, None),
        (b"\0", -32700, None),
        (b"[" * 100_000, -32700, None),
        (b'{"id": 1, "id": 2}', -32700, None),
        (b"7", -32600, None),
        (b"[]", -32600, None),
        (b"[" + b"1," * 64 + b"1]", -32600, None),
        (b'{"id": 4, "method": "version"}', -32600, 4),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "version"}', -32600, None),
        (b'{"jsonrpc": "2.0", "id": 5, "method": "version\\u0000"}', -32600, 5),
        (b'{"jsonrpc": "2.0", "id": "x", "method": "nothing"}', -32601, "x"),
        (b'{"jsonrpc": "2.0", "id": 6, "method": "open", "params": []}', -32602, 6),
        (b'{"jsonrpc": "2.0", "id": 7, "method": "open", "params": {"option": 1}}', -32602, 7),
        (b'{"jsonrpc": "2.0", "id": 8, "method": "exec", "params": {"sandbox": "gone"}}', 2, 8),
    ]:
        server.write(b'\r\n{"jsonrpc": "2.0", "method": "unanswered"}\n' + line + b"\n")
        response = server.read()
        assert (response["error"]["code"], response["id"]) == (code, number), line[:80]
    assert server.call("version")["protocol"] == 1


def test_an_endless_line_is_refused_once_in_bounded_memory(server):
    server.write(b'{"id":9,')
    for _ in range(300):
        server.write(b" " * MIB)
    server.write(b"}\n")
    error = server.read()["error"]
    assert error["code"] == -32600 and "96 MiB" in error["message"]
    assert error["data"]["start"].startswith('{"id":9,')
    server.send("version")
    assert "result" in server.read()
    assert server.peak_mib() < 200


def test_a_batch_is_answered_as_one(server):
    run = {"jsonrpc": "2.0", "method": "exec", "params": {"sandbox": server.open(), "text": "echo hi"}}
    server.write(json.dumps([run | {"id": "a"}, run, 5, run | {"id": "b"}]).encode() + b"\n")
    found = {response["id"]: response for response in server.read()}
    assert set(found) == {"a", "b", None}
    assert found["a"]["result"]["stdout"] == found["b"]["result"]["stdout"] == "hi\n"


def test_files_serve_as_its_streams(box):
    requests = box.write(box.outside / "in", '{"jsonrpc": "2.0", "id": 1, "method": "version"}')
    with requests.open() as source, (box.outside / "out").open("w") as sink:
        assert box.cli("serve", stdin=source, stdout=sink).returncode == 0
    assert json.loads((box.outside / "out").read_text())["result"]["protocol"] == 1


def test_options_are_the_settings_of_a_policy_file(box, server):
    box.write("secret", "dummy")
    policy = box.write(box.outside / "policy.yaml", "version: 1\nenv: [B=2]\n")
    options = {"env": ["A=1"], "filesystem": {"mask": "secret"}, "limits.pids": 64, "cache": None}
    sandbox = server.call("open", options=options, policy=[str(policy)])["id"]
    assert server.call("exec", sandbox=sandbox, text="echo $A$B; cat secret")["stdout"] == "12\n"
    for wrong, cause in [
        ({"limits": {"memmory": 1}}, "no setting 'limits.memmory'"),
        ({"limits.memory": "much"}, "limits.memory: 'much'"),
        ({"sandbox": ["process"]}, "'sandbox' must be a string"),
        ({"env": ["A=\0"]}, "NUL"),
        ({"rego": "a.rego"}, "only in a policy file"),
        ({"network.proxy_names": "yes"}, "true or false"),
    ]:
        error = server.error("open", options=wrong)
        assert error["code"] == -32602 and cause in error["message"]
    error = server.error("open", options={"workspace.path": "missing"})
    assert error["data"]["kind"] == "unavailable" and "'missing': No such file" in error["message"]


def test_wrong_parameters_of_a_command(server):
    sandbox = server.open()
    for wrong in [
        {},
        {"argv": []},
        {"argv": [1]},
        {"argv": ["a\0"]},
        {"text": "true", "argv": ["true"]},
        {"text": "true", "input_base64": "a*=="},
        {"text": "true", "input_base64": "abc"},
        {"text": "true", "stream": 1},
        {"text": "true", "window": 0},
        {"text": "true", "timeout_ms": "1"},
        {"text": "true", "env": {"A": 1}},
    ]:
        assert server.error("exec", sandbox=sandbox, **wrong)["code"] == -32602, wrong
    assert server.call("exec", sandbox=sandbox, text="echo $A", env=["A=1"], cwd=None)["stdout"] == "1\n"


@pytest.mark.contract
def test_input_and_output_keep_every_byte(server):
    sandbox = server.open()
    data = os.urandom(MIB + MIB // 2)
    encoded = base64.b64encode(data).decode()
    report = server.call("exec", sandbox=sandbox, argv=["cat"], input_base64=encoded, stream=True)
    assert b"".join(exact(piece, "data") for piece in server.outputs) == data
    assert report["truncated"] and report["truncated_fields"] == ["stdout"]
    assert exact(report, "stdout").endswith(data[-1000:])
    server.outputs.clear()
    text = "a€\0" * 100_000
    server.call("exec", sandbox=sandbox, text="dd bs=4099 status=none >&2", input=text, stream=True)
    assert "".join(piece["data"] for piece in server.outputs if piece["stream"] == "stderr") == text


@pytest.mark.contract
def test_cancelling_kills_one_command_of_several(server):
    sandbox = server.open()
    other = server.start(sandbox, "mkfifo /tmp/go; echo waiting; cat /tmp/go")
    doomed = server.start(sandbox, "echo $$ > /tmp/pid; echo up; sleep 1000")
    server.write(json.dumps({"jsonrpc": "2.0", "id": doomed, "method": "version"}).encode() + b"\n")
    assert server.response(doomed)["error"]["code"] == -32600
    assert server.call("cancel", id=doomed) == {"found": True}
    assert server.response(doomed)["error"]["data"]["kind"] == "cancelled"
    assert server.call("exec", sandbox=sandbox, text="kill -0 $(cat /tmp/pid)")["exit_code"] == 1
    server.call("write_file", sandbox=sandbox, path="/tmp/go", data="on")
    assert server.response(other)["result"]["stdout"] == "waiting\non"
    assert server.call("cancel", id=doomed) == {"found": False}


def test_too_many_requests_are_refused_but_can_still_be_cancelled(server):
    info = server.call("open")
    os.kill(info["pid"], signal.SIGSTOP)
    try:
        waiting = [server.send("changes", sandbox=info["id"]) for _ in range(1024)]
        assert server.error("changes", sandbox=info["id"])["data"]["kind"] == "busy"
        assert server.call("cancel", id=waiting[0]) == {"found": True}
    finally:
        os.kill(info["pid"], signal.SIGCONT)
    assert [response for response in map(server.response, waiting) if "error" in response] == []


def test_a_stalled_reader_stalls_the_command_and_loses_nothing(box, server):
    sandbox = server.open(**{"workspace.mode": "direct"})
    number = server.start(sandbox, "yes 123456789abcdef | head -c 40M; touch done")
    with pytest.raises(subprocess.TimeoutExpired):
        server.process.wait(1)
    assert not (box.workspace / "done").exists()
    assert server.response(number)["result"]["exit_code"] == 0
    assert (box.workspace / "done").exists()
    assert sum(len(piece["data"]) for piece in server.outputs) == 40 * MIB
    assert server.peak_mib() < 30


def test_a_window_holds_one_command_back_and_no_other(server):
    sandbox = server.open()
    number = server.start(sandbox, "yes", window=1)
    for count in 1, 2:
        assert server.call("exec", sandbox=sandbox, text="echo other")["stdout"] == "other\n"
        assert len(server.outputs) == count
        server.call("ack", id=number)
        while len(server.outputs) == count:
            server.pump()
    server.call("close", sandbox=sandbox)
    assert server.response(number)["error"]["data"]["kind"] == "closed"


@pytest.mark.contract
def test_files_are_read_and_written_with_a_commands_rights(box, server):
    key = box.write(box.home / ".ssh/id_rsa", "dummy key")
    hidden = box.write(box.outside / "hidden", "hidden")
    shown = box.write(box.top / "shown/file", "shown")
    for name, target in ("key", key), ("hidden", hidden), ("shown", shown):
        (box.workspace / name).symlink_to(target)
    sandbox = server.open(filesystem={"read": [str(box.home), str(shown.parent)]})

    def failure(method, path, **params):
        return server.error(method, sandbox=sandbox, path=path, **params)["data"]["errno"]

    assert server.call("read_file", sandbox=sandbox, path="shown") == {"data": "shown"}
    assert failure("read_file", "key") == failure("read_file", "hidden") == errno.ENOENT
    assert failure("read_file", ".") == errno.EISDIR
    assert failure("write_file", "shown", data="x") in (errno.EROFS, errno.EACCES)
    assert failure("write_file", "hidden", data="x") == errno.ENOENT
    for path in "-", "new/--a $(b) 'c'\n", list(b"\xff"):
        server.call("write_file", sandbox=sandbox, path=path, data_base64="AP8=")
        assert server.call("read_file", sandbox=sandbox, path=path) == {"data_base64": "AP8="}
    assert len(server.call("changes", sandbox=sandbox)["changes"]) == 3
    assert sorted(os.listdir(box.workspace)) == ["hidden", "key", "shown"]
    assert (shown.read_text(), hidden.read_text()) == ("shown", "hidden")


def test_cancelling_a_race_an_open_and_a_fork_leaves_only_the_origin(box, server):
    sandbox = server.open()
    alone = box.leftovers()
    race = server.send("race", sandbox=sandbox, candidates=["touch a; sleep 1000"] * 2, check="true")
    wait_for(lambda: len(box.leftovers()) >= len(alone) + 2, "the forks")
    server.call("cancel", id=race)
    assert server.response(race)["error"]["data"]["kind"] == "cancelled"
    # In a batch, the cancellation is sure to come before the result.
    for method, params in ("open", {}), ("fork", {"sandbox": sandbox}):
        request = {"jsonrpc": "2.0", "id": "new", "method": method, "params": params}
        cancel = {"jsonrpc": "2.0", "method": "cancel", "params": {"id": "new"}}
        server.write(json.dumps([request, cancel]).encode() + b"\n")
        assert server.read()[0]["error"]["data"]["kind"] == "cancelled"
    wait_for(lambda: box.leftovers() == alone, "the new sandboxes to end")
    assert server.call("changes", sandbox=sandbox)["changes"] == []


def test_an_endless_file_is_too_large(server):
    error = server.error("read_file", sandbox=server.open(), path="/dev/zero")
    assert error["data"]["errno"] == errno.EFBIG and "64 MiB" in error["message"]


@pytest.mark.parametrize(
    "ending", ["input", "output", "stalled", signal.SIGTERM, signal.SIGQUIT, signal.SIGKILL]
)
def test_sandboxes_end_with_the_server(box, server, ending):
    sandbox = server.open()
    server.call("fork", sandbox=sandbox)
    server.start(sandbox, "touch file; " + ("yes" if ending == "stalled" else "echo up; sleep 1000"))
    assert box.leftovers()
    if ending in ("input", "stalled"):
        server.process.stdin.close()
    elif ending == "output":
        server.process.stdout.close()
    else:
        server.process.send_signal(ending)
    if ending in ("stalled", signal.SIGKILL):
        wait_for(lambda: not box.leftovers(), "the sandboxes to end")
        server.process.stdout.close()
    assert server.process.wait(PATIENCE) == {
        signal.SIGTERM: 143,
        signal.SIGQUIT: 131,
        signal.SIGKILL: -9,
    }.get(ending, 0)
    assert not box.leftovers() and not os.listdir(box.workspace)


def test_a_started_command_takes_input_and_has_a_window_for_each_stream(server):
    sandbox = server.open()
    text = "echo 1 >&2; read -r a; echo 2 >&2; echo $a; read -r b"
    number = server.send("start", sandbox=sandbox, text=text, window=1)
    assert server.read() == {"jsonrpc": "2.0", "method": "started", "params": {"id": number}}
    assert server.read()["params"]["data"] == "1\n"
    server.call("input", id=number, data="out\n")
    while not server.outputs:
        server.pump()
    assert "no pty" in server.error("resize", id=number)["message"]
    assert [piece["data"] for piece in server.outputs] == ["out\n"]
    server.call("ack", id=number, stream="stderr")
    server.call("input", id=number, end=True)
    assert server.response(number)["result"]["stderr"] == "1\n2\n"
    assert server.error("input", id=number, data="late")["data"]["errno"] == errno.EPIPE
    assert server.call("signal", id=number, signal=9) == {"found": False}
    for method, params in ("upload", {"local": "relative", "path": "x"}), ("patch", {"state": "wrong"}):
        assert server.error(method, sandbox=sandbox, **params)["data"]["kind"] == "invalid"


def test_a_cancelled_download_leaves_nothing(box, server):
    sandbox = server.open()
    server.call("write_file", sandbox=sandbox, path="file", data="text")
    params = {"sandbox": sandbox, "path": "file", "local": str(box.outside)}
    request = {"jsonrpc": "2.0", "id": "copy", "method": "download", "params": params}
    cancel = {"jsonrpc": "2.0", "method": "cancel", "params": {"id": "copy"}}
    server.write(json.dumps([request, cancel]).encode() + b"\n")
    assert server.read()[0]["error"]["data"]["kind"] == "cancelled" and not os.listdir(box.outside)
    assert server.call("download", **params) == {"skipped": []} and os.listdir(box.outside) == ["file"]
