"""An HTTPS server whose every byte a test chooses, and a client of the same kind for the sandbox.

api = Api(internet, lambda request: response(request.header("Authorization")))
report = talk(internet, [request("GET /", "Authorization: {API_TOKEN}")], *SECRET)
assert report.answers[0].body.decode() == report.placeholder
"""

import base64
import contextlib
import io
import json
import socket
from dataclasses import dataclass
from http.client import HTTPResponse
from pathlib import Path
from types import SimpleNamespace

from harness import PYTHON
from internet import OPEN, V4
from servers import authority

TOKEN = "ghp" + "_" + "Qw3rTy9Zx1" * 3 + "Lk7Mn2"
SECRET = ("--secret", "API_TOKEN@api.test")


@dataclass
class Received:
    head: bytes
    body: bytes
    stream: object

    @property
    def line(self):
        return self.head.split(b"\r\n")[0].decode().removesuffix(" HTTP/1.1")

    def header(self, name):
        pairs = (line.partition(": ") for line in self.head.decode().split("\r\n")[1:])
        return next((value for key, _, value in pairs if key.lower() == name.lower()), None)


def response(body=b"ok", *headers, status="200 OK", length=True):
    body = body.encode() if isinstance(body, str) else body
    lines = [f"HTTP/1.1 {status}", *headers, *[f"Content-Length: {len(body)}"] * length, "", ""]
    return "\r\n".join(lines).encode() + body


def chunked(pieces, *headers):
    """The writes of a response with one chunk in each."""
    yield response(b"", "Transfer-Encoding: chunked", *headers, length=False)
    for piece in [*pieces, b""]:
        yield b"%x\r\n%s\r\n" % (len(piece), piece)


class Api:
    """`answer` gives a response's bytes, or its writes in turn. Among those, None hangs up."""

    def __init__(self, internet, answer=lambda _: response(), name="api.test", address=V4, certified=None):
        self.answer, self.requests, self.certified = answer, [], certified
        internet.dns.set(name, address)
        self.tcp = internet.tcp(self._talk, address)

    @property
    def lines(self):
        return [request.line for request in self.requests]

    def _talk(self, connection):
        connection.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, True)
        context = self.certified or authority().context(f"IP:{V4}")
        with (
            context.wrap_socket(connection.dup(), server_side=True) as secured,
            secured.makefile("rwb") as stream,
        ):
            while head := b"".join(until(stream.readline, (b"\r\n", b""))):
                request = Received(head, b"", stream)
                self.requests.append(request)
                if request.header("Expect"):
                    secured.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.body = read_body(request)
                writes = self.answer(request)
                for piece in [writes] if isinstance(writes, bytes) else writes:
                    if piece is None:
                        return
                    secured.sendall(piece)


def until(read, ends):
    while (item := read()) not in ends:
        yield item


def read_body(request):
    stream = request.stream
    if not request.header("Transfer-Encoding"):
        return stream.read(int(request.header("Content-Length") or 0))
    pieces = [stream.read(size + 2)[:-2] for size in until(lambda: int(stream.readline() or b"0", 16), (0,))]
    stream.readline()
    return b"".join(pieces)


def request(line="GET /", *headers, body="", host="api.test"):
    """{NAME} in it stands for that variable of the sandbox."""
    return "\r\n".join([f"{line} HTTP/1.1", *[f"Host: {host}"] * bool(host), *headers, "", body])


CLIENT = """
import base64, json, os, socket, ssl, sys
def basic(login):
    return base64.b64encode(login.encode()).decode()
authority = "-----BEGIN" + open(os.environ["SSL_CERT_FILE"]).read().rpartition("-----BEGIN")[2]
results = []
for host, text in json.loads(sys.argv[1]):
    for name, value in os.environ.items():
        text = text.replace("{" + name + "}", value)
    while "<basic " in text:
        login = text.partition("<basic ")[2].partition(">")[0]
        text = text.replace(f"<basic {login}>", basic(login))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority)
    with context.wrap_socket(socket.create_connection((host, 443)), server_hostname=host) as secured:
        secured.sendall(text.encode("latin-1"))
        raw = socket.socket(fileno=os.dup(secured.fileno()))
        raw.shutdown(socket.SHUT_WR)
        results.append(base64.b64encode(b"".join(iter(lambda: secured.recv(1 << 20), b""))).decode())
print(json.dumps([os.environ.get("API_TOKEN"), results]))
"""


def parse(raw):
    """`body` is None if the response is cut short."""
    parsed = HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(raw)))
    result = SimpleNamespace(raw=raw, status=None, headers={}, body=None)
    with contextlib.suppress(Exception):
        parsed.begin()
        result.status, result.headers = parsed.status, parsed.headers
        result.body = parsed.read()
    return result


def talk(internet, requests, *flags, token=TOKEN, env=None):
    """Sends each request, or (host, request), on a connection of its own. The report gets `answers`."""
    pairs = [each if isinstance(each, tuple) else ("api.test", each) for each in requests]
    command = [PYTHON, "-IS", "-c", CLIENT, json.dumps(pairs)]
    report = internet.run(command, *flags, *OPEN, env={"API_TOKEN": token, **(env or {})})
    assert report.status == 0, report
    report.placeholder, results = json.loads(report["stdout"])
    report.answers = [parse(base64.b64decode(each)) for each in results]
    report.statuses = [answer.status for answer in report.answers]
    return report


def helpers_of(pid):
    """The pids of a supervisor's children, by their roles."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return {
        Path(f"/proc/{child}/cmdline").read_text().rstrip("\0").split("\0")[-1]: child for child in children
    }
