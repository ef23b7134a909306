"""The credential proxy as HTTP: request rules, Rego, framing, streams, and secrets that come back."""

import base64
import contextlib
import gzip
import hashlib
import os
import shlex
import threading
import zlib
from pathlib import Path
from urllib.parse import quote

import pytest

from api import SECRET, TOKEN, Api, chunked, helpers_of, request, response, talk
from gate import OPA, with_rego
from harness import PYTHON
from internet import OPEN, V4

ENV = {"API_TOKEN": TOKEN}


def rules(*texts):
    return [word for text in texts for word in ("--allow-request", text)]


def test_a_host_with_rules_takes_only_those_requests(internet):
    api = Api(internet)
    cases = {
        "GET /repos/a/issues": 200,
        "GET /repos/a/issues/1/comments?page=2": 200,
        "GET /repos/a/b/issues": 403,
        "GET /repos/a/issuesx": 403,
        "HEAD /repos/a/issues": 403,
        "DELETE /repos/a/issues/1": 403,
        "PUT /files/%61%20b.txt": 200,
        "POST /files/a.txt.exe": 403,
        "PATCH /any": 200,
        "GET /@scope%2fname": 200,
    }
    flags = rules(
        "GET api.test/repos/*/issues/**",
        "post,put https://API.test/files/*.txt",
        "* *.test.test/",
        "* api.test/any",
        "GET api.test/@scope/*",
    )
    report = talk(internet, [request(line) for line in cases], *flags, "--allow-host", "api.test")
    assert dict(zip(cases, report.statuses, strict=True)) == cases
    assert api.lines == [line for line, status in cases.items() if status == 200]
    logged = [(f"{row['method']} {row['path']}", row["status"]) for row in report["requests"]]
    assert logged == [(line.partition("?")[0], status) for line, status in cases.items()]

    event = report["events"][0]
    assert event["detail"] == "GET api.test/repos/a/b/issues: no request rule allows it"
    assert event["hint"] in report.answers[2].body.decode()
    hinted = shlex.split(event["hint"].removeprefix("allow it with "))
    assert talk(internet, [request("GET /repos/a/b/issues")], *hinted).statuses == [200]


def test_a_hint_allows_that_request_and_no_more(internet):
    Api(internet)
    report = talk(internet, [request("GET /a[0]"), request("DELETE /%2A%2A")], *rules("GET api.test/"))
    brackets, stars = (event.get("hint") for event in report["events"])
    hinted = shlex.split(brackets.removeprefix("allow it with "))
    assert not stars and talk(internet, [request("GET /a[0]")], *hinted).statuses == [200]


def test_a_refused_request_can_be_a_violation(internet):
    Api(internet)
    flags = (*rules("GET api.test/"), "--on-refusal", "abort", *OPEN)
    assert internet.run("curl -s https://api.test/x", *flags)["outcome"] == "violation"
    assert internet.run("curl -s https://api.test/", *flags)["outcome"] == "exited"


def test_what_could_be_read_in_two_ways_is_refused(internet):
    api = Api(internet)
    paths = ["/a/../b", "/a/%2e%2E/b", "/a/.", "/a/..;/b", "/a\\b", "/a%5cb", "/a%2Fb", "/a//b", "/a%252fb"]
    paths += ["/a%zz", "/a%", "/a%00", "/a%0d", "/a;b", "/a#b", "/@a%2f..%2fb", "/@a%2fb%2fc", "*"]
    body = "0\r\n\r\n"
    sent = [request(f"GET {path}") for path in paths] + [
        request("POST /", "Content-Length: 5", "Transfer-Encoding: chunked", body=body),
        request("POST /", "Transfer-Encoding: chunked", "Content-Length: 5", body=body),
        request("POST /", "Content-Length: 5", "Content-Length: 0", body=body),
        request("POST /", "Content-Length: +5", body=body),
        request("POST /", "Content-Length : 5", body=body),
        request("POST /", "Transfer-Encoding: gzip, chunked", body=body),
        request("POST /", "Transfer-Encoding: chunked", "Transfer-Encoding: identity", body=body),
        request("POST /", "Transfer-Encoding:\r\n chunked", body=body),
        request("POST /", "A: b\nContent-Length: 5", body=body),
        request("POST /", "A: b\rContent-Length: 5", body=body),
        request("POST /", "Transfer-Encoding: chunked", body=body).replace("HTTP/1.1", "HTTP/1.0"),
        request("GET /", "X-HTTP-Method-Override: DELETE"),
        request("GET /", "X_http-Method_Override: DELETE"),
        request("POST /", "Transfer-Encoding-X: a"),
        request("POST /?a=b&%5Fmethod=DELETE"),
        request("GET /", *[f"A{n}: b" for n in range(300)]),
        request("GET /", "A: " + "b" * 70_000),
        request("TRACE /"),
        request("CONNECT other.test:443"),
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ]
    report = talk(internet, [*sent, request("GET /a/.b/c../%41", "Empty:", "A: b")], *rules("* api.test/**"))
    assert [text for text, status in zip(sent, report.statuses, strict=False) if status != 403] == []
    assert api.lines == ["GET /a/.b/c../%41"] and api.requests[0].header("A") == "b"


def test_an_encoded_slash_passes_where_no_rule_reads_the_path(internet):
    Api(internet)
    sent = [request("GET /projects/a%2Fb"), request("GET /a/..%2fb")]
    assert talk(internet, sent, *SECRET).statuses == [200, 403]


def test_each_request_of_a_connection_is_judged(internet):
    api = Api(internet)
    hidden = request("DELETE /b")
    chunks = f"{len(hidden):x};x=y\r\n{hidden}\r\n0\r\nTrailer: dropped\r\n\r\n"
    sent = request("POST /a", "Transfer-Encoding: chunked", "Connection: Transfer-Encoding", body=chunks)
    sent += request("GET /a", "Upgrade: h2c", "Connection: Upgrade") + request("HEAD /a") + hidden
    api.answer = lambda asked: (
        response("", "Content-Length: 9", length=False) if "HEAD" in asked.line else response()
    )
    report = talk(internet, [sent], *rules("* api.test/a"))
    assert [row["status"] for row in report["requests"]] == [200, 200, 200, 403]
    assert api.lines == ["POST /a", "GET /a", "HEAD /a"] and api.tcp.connections == 1
    assert api.requests[0].body == hidden.encode() and not api.requests[1].header("Upgrade")


def test_no_request_follows_a_body_that_the_server_may_have_left_unread(internet, monkeypatch):
    monkeypatch.setattr("api.read_body", lambda _: b"")
    api = Api(internet, lambda asked: response(status="404 No" if "POST" in asked.line else "200 OK"))
    with_body = request("GET /a", "Content-Length: 2", body="\r\n")
    talk(internet, [with_body + request("GET /b"), request("GET /c") + request("GET /d")], *SECRET)
    assert api.lines == ["GET /a", "GET /c", "GET /d"] and api.requests[0].header("Connection") == "close"
    script = "curl -si -H 'Content-Length: 9' -d half https://api.test/"
    assert "Connection: close" in internet.output(script, *SECRET, *OPEN, env=ENV)


def test_a_request_that_is_given_up_ends_at_the_server_too(internet):
    ended = threading.Event()

    def answer(asked):
        if "wait" in asked.line:
            with contextlib.suppress(OSError):
                asked.stream.read(1)
            ended.set()
            return [None]
        return response(str(ended.wait(10)))

    Api(internet, answer)
    script = "curl -sm 2 https://api.test/wait; curl -s https://api.test/"
    assert internet.output(script, *SECRET, *OPEN, env=ENV) == "True"


def test_an_old_client_gets_no_interim_response(internet):
    Api(internet, lambda _: response("", status="103 Early Hints", length=False) + response())
    sent = [request().replace("HTTP/1.1", "HTTP/1.0"), request()]
    assert talk(internet, sent, *SECRET).statuses == [200, 103]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("api.test/a", "is not 'METHOD HOST/PATH'"),
        ("FETCH api.test/", "no method"),
        ("TRACE api.test/", "no method"),
        ("GET api.test", "'GET api.test/**'"),
        ("GET http://api.test/", "only TLS"),
        ("GET api.test/a?b=c", "without its query"),
        ("GET api.test/a/../b", "ambiguous"),
        ("GET api.test/{a,b}", "only * and **"),
        ("GET api.test/50%", "must start an escape"),
        ("GET api.test/50%25", "ambiguous"),
        ("GET */**", "anybody can have"),
    ],
)
def test_a_rule_that_cannot_match_stops_the_run(box, rule, message):
    done = box.stream("echo ran", *rules(rule))
    assert (done.returncode, done.stdout) == (125, "") and message in done.stderr, done.stderr


@pytest.mark.skipif(not OPA, reason="opa is not installed")
def test_rego_judges_each_request_and_sees_no_secret(box, internet):
    api = Api(internet)
    source = """package specjail.request
        deny contains sprintf("%s %s:%d%s ? %s", parts) if {
            parts := [input.method, input.host, input.port, input.path, input.query]
            regex.match("^/admin", input.path)
        }
        deny contains input.headers.authorization if input.path == "/tell"
        value := 1 if input.path == "/conflict"
        value := 2 if input.path == "/conflict"
        deny contains "never" if value == 3
    """
    sent = [
        request(line, "Authorization: Bearer {API_TOKEN}")
        for line in ("PUT /%61dmin?a=b", "GET /tell", "GET /conflict", "GET /")
    ]
    report = talk(internet, sent, *SECRET, *with_rego(box, source))
    assert (report.statuses, api.lines) == ([403, 403, 403, 200], ["GET /"])
    admin, told, conflict = (event["detail"] for event in report["events"])
    assert "PUT api.test:443/admin ? a=b" in admin and "rules0.rego" in admin
    assert report.placeholder in told and "cannot be evaluated" in conflict


@pytest.mark.skipif(not OPA, reason="opa is not installed")
@pytest.mark.parametrize("group", [[], ["--group", "g"]])
def test_rego_judges_a_host_that_has_no_rule_and_no_address_gets_round_it(box, internet, group):
    api = Api(internet)
    rego = with_rego(box, 'package specjail.request\ndeny contains "no" if input.path == "/admin"')
    flags = "--allow-host", "api.test", "--allow-cidr", V4, *OPEN, *group
    script = f"""for path in admin other; do curl -s https://api.test/$path; done
        curl -sk https://{V4}/direct; curl -s https://unlisted.test/"""
    report = internet.run(script, *flags, *rego)
    assert (api.lines, internet.dns.names) == (["GET /other"], {"api.test"})
    assert "must be reached by its name" in str(report["events"])
    internet.run(script, *flags[: -len(group) or None])
    assert api.lines[1:] == ["GET /admin", "GET /other", "GET /direct"]


def b64(data):
    return base64.b64encode(data)


def one_by_one(data):
    return [data[at : at + 1] for at in range(len(data))]


def spellings(token):
    token = token.encode()
    return b" ".join(
        [token, *(b64(b"me:me"[:size] + token + b"!" * after) for size in (3, 4, 5) for after in (0, 2))]
    )


def test_an_echo_becomes_the_placeholder(internet):
    text = spellings(TOKEN)
    packed = gzip.compress(text[:50]) + gzip.compress(text[50:])
    answers = {
        "/plain": response(text, f"Echo: {text.decode()}", status=f"200 {TOKEN}"),
        "/chunks": list(chunked(one_by_one(text))),
        "/closed": [response(text, length=False), None],
        "/gzip": response(packed, "Content-Encoding: gzip"),
        "/gzip-chunks": list(chunked(one_by_one(packed), "Content-Encoding: GZIP")),
        "/deflate": response(zlib.compress(text), "Content-Encoding: deflate"),
        "/hinted": response("", f"Link: {TOKEN}", status="100 Continue", length=False) + response(text),
    }
    api = Api(internet, lambda asked: answers[asked.line.split()[1]])
    sent = [
        request(f"GET {path}", *accept)
        for accept in ([], ["Accept-Encoding: br, gzip, zstd"])
        for path in answers
    ]
    report = talk(internet, sent, *SECRET)
    assert [answer.body for answer in report.answers] == [spellings(report.placeholder)] * len(sent)
    assert report.answers[0].headers["Echo"] == spellings(report.placeholder).decode()
    assert not any(
        TOKEN.encode() in answer.raw or answer.headers["Content-Encoding"] for answer in report.answers
    )
    assert {each.header("Accept-Encoding") for each in api.requests} == {"identity", "gzip"}
    assert "has sent a secret back" in report["events"][0]["detail"]
    assert talk(internet, sent[:1], *rules("GET api.test/**")).answers[0].body == text


def test_the_chunks_of_an_echo_do_not_confirm_a_guess(internet):
    Api(internet, lambda asked: b"".join(chunked([asked.header("Guess").encode()])))
    guesses = [TOKEN[:8], TOKEN[:7] + "-"]
    report = talk(internet, [request("GET /", f"Guess: is {guess}") for guess in guesses], *SECRET)
    right, wrong = (
        each.raw.replace(g.encode(), b"") for each, g in zip(report.answers, guesses, strict=True)
    )
    assert report.statuses == [200, 200] and right == wrong


def test_an_escaped_echo_is_replaced_too(internet):
    token = 'dummy/"value"+&?>>>~'
    escaped = [
        quote(token, safe=""),
        token.replace('"', '\\"'),
        base64.urlsafe_b64encode(token.encode()).decode(),
    ]
    Api(internet, lambda _: response(" ".join(escaped)))
    (answer,) = talk(internet, [request()], *SECRET, token=token).answers
    assert not set(answer.body.decode().split()) & set(escaped) and b"value" not in answer.body


def test_a_compressed_file_keeps_its_bytes_and_what_cannot_be_read_does_not_pass(internet):
    large = os.urandom(1 << 20).hex().encode()
    small, big, late = (gzip.compress(data, 1) for data in (b"small", large, large + TOKEN.encode()))
    answers = [response(body, "Content-Encoding: gzip") for body in (small, big, late, TOKEN.encode())]
    answers += [
        response(TOKEN[::-1], "Content-Encoding: br"),
        response(small, "Transfer-Encoding: gzip", length=False),
    ]
    Api(internet, lambda asked: answers[int(asked.line[-1])])
    script = """for n in 0 1 2 3 4 5; do
        curl -sf https://api.test/$n >/tmp/got && md5sum </tmp/got || echo failed -; done"""
    results = internet.output(script, *SECRET, *OPEN, env=ENV).split()[::2]
    assert results == [hashlib.md5(small).hexdigest(), hashlib.md5(big).hexdigest(), *["failed"] * 4]


def test_a_response_that_is_cut_short_stays_so(internet):
    answers = [[response("whole")[:-1], None], [*list(chunked([b"piece"]))[:-1], None], [None]]
    Api(internet, lambda asked: answers[int(asked.line[-1])])
    script = "for n in 0 1 2; do curl -s -o /dev/null https://api.test/$n && echo whole; done; true"
    assert internet.output(script, *SECRET, *OPEN, env=ENV) == ""


def test_a_stream_is_not_buffered(internet):
    seen = threading.Event()

    def answer(asked):
        if "seen" in asked.line:
            seen.set()
            yield response()
            return
        packer = zlib.compressobj(wbits=31)
        head, first, *_ = chunked(
            [packer.compress(b"data: 1\n\n") + packer.flush(zlib.Z_SYNC_FLUSH)], "Content-Encoding: gzip"
        )
        yield head + first
        assert seen.wait(30)
        yield from list(chunked([packer.compress(b"data: 2\n\n") + packer.flush()]))[1:]

    Api(internet, answer)
    script = "curl -sN --compressed https://api.test/ | { read line; curl -s https://api.test/seen; cat; }"
    assert internet.output(script, *SECRET, *OPEN, env=ENV) == "ok\ndata: 2\n\n"


@pytest.mark.parametrize("how", ["-T /tmp/large", "-T - </tmp/large"])
def test_a_large_body_goes_both_ways_in_flat_memory(internet, how):
    api = Api(internet, lambda asked: response(asked.body))
    script = f"""head -c 30M /dev/urandom >/tmp/large
        curl -sf {how} https://api.test/ | (sleep .2; cmp - /tmp/large) && echo same; read _"""
    process = internet.start(script, *SECRET, *OPEN, env=ENV, stdin=-1, stdout=-1)
    assert process.stdout.readline() == "same\n" and api.requests[0].header("Expect")
    status = Path(f"/proc/{helpers_of(process.pid)['credentials']}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) < 20_000


WEBSOCKET = r"""
import os, socket, ssl
context = ssl.create_default_context()
with context.wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test") as s:
    stream = s.makefile("rb")
    s.sendall(b"GET /ws HTTP/1.1\r\nHost: api.test\r\nConnection: keep-alive, Upgrade\r\n")
    s.sendall(b"Upgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n")
    s.sendall(b"Authorization: Bearer %s\r\n\r\n" % os.environb[b"API_TOKEN"])
    print(b"".join(iter(stream.readline, b"\r\n")).split()[1].decode())
    message = b""
    while header := stream.read(2):
        size = header[1] if header[1] < 126 else int.from_bytes(stream.read(2 if header[1] == 126 else 8))
        payload = stream.read(size)
        if header[0] & 8:
            print("control", payload.decode())
            continue
        message += payload
        if header[0] & 128:
            print(message.decode().replace("." * 70000, "..."))
            message = b""
            s.sendall(b"\x81\x80mask")
    print(os.environ["API_TOKEN"])
"""


def test_a_websocket_gets_the_secret_and_gives_none_back(internet):
    token = TOKEN.encode()

    def answer(asked):
        yield (
            response("", "Connection: Upgrade", "Upgrade: websocket", status="101 Yes", length=False)
            + b"\x81\x03ghp"
        )
        assert asked.stream.read(6) == b"\x81\x80mask"
        yield from [b"\x01\x0a" + token[:10], b"\x89\x28" + token, b"\x80\x1e" + token[10:]]
        asked.stream.read(6)
        yield b"\x81\x7f" + (70040).to_bytes(8) + b"." * 70000 + token
        asked.stream.read(6)
        yield None

    api = Api(internet, answer)
    *lines, shown = internet.output([PYTHON, "-c", WEBSOCKET], *SECRET, *OPEN, env=ENV).splitlines()
    assert lines == ["101", "ghp", f"control {shown}", shown, f"...{shown}"]
    assert token in api.requests[0].head and not api.requests[0].header("Sec-WebSocket-Extensions")


def test_many_connections_at_once(internet):
    api = Api(internet)
    script = "curl -sf -Z --parallel-immediate --parallel-max 40 'https://api.test/[1-400]' | wc -c"
    report = internet.run(script, *SECRET, *OPEN, env=ENV)
    assert (report["stdout"], len(api.requests)) == ("800\n", 400)
    assert [row["status"] for row in report["requests"]] == [200] * 400
