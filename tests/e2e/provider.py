"""A scripted model behind TLS, under its provider's name, in the sealed namespace of internet.py.

    model = Provider(internet, "claude", [("Bash", {"command": "ls"})])
    …
    assert model.told == ["a\\nb"] and model.keys == {KEY}

The script is as in mock_model.py, but a step may also be a function, which is called between two turns.
"""

import base64
import hashlib
import json
import struct

from api import Api, chunked, response
from mock_model import Claude, Codex, Gemini, text_of

HOSTS = {
    "claude": "api.anthropic.com",
    "opencode": "api.anthropic.com",
    "codex": "api.openai.com",
    "gemini": "generativelanguage.googleapis.com",
}
DIALECTS = {"claude": Claude, "opencode": Claude, "codex": Codex, "gemini": Gemini}


def read_message(stream):
    """The text of a WebSocket client's next message, or None at its end."""
    message = b""
    while len(head := stream.read(2)) == 2 and head[0] & 15 != 8:
        size = head[1] & 127
        size = size if size < 126 else int.from_bytes(stream.read(2 if size == 126 else 8))
        mask = int.from_bytes((stream.read(4) * (size // 4 + 1))[:size])
        payload = (int.from_bytes(stream.read(size)) ^ mask).to_bytes(size)
        message += payload * (head[0] & 15 < 8)
        if head[0] & 128 and message:
            return message
    return None


def frame(text):
    size = len(data := text.encode())
    return b"\x81" + (bytes([size]) if size < 126 else struct.pack(">BH", 126, size)) + data


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


class Provider:
    def __init__(self, internet, client, script=()):
        """Without an `internet` it only has its answer(), for another server."""
        self.dialect = DIALECTS[client]()
        self.turns = 0
        self.play(script)
        self.api = internet and Api(internet, self.answer, HOSTS[client])

    def play(self, script):
        """Begins anew. `told` gets the result of each call, and `bodies` each turn's request as text."""
        self.script, self.told, self.bodies, self.awaits = list(script), [], [], False

    @property
    def keys(self):
        headers = "x-api-key", "x-goog-api-key", "Authorization"
        sent = {request.header(name) for request in self.api.requests for name in headers}
        return {value.removeprefix("Bearer ") for value in sent if value}

    def _events(self, body):
        request, call = json.loads(body), None
        if request.get("tools") and request.get("generate") is not False:
            self.bodies.append(body.decode())
            if self.awaits:
                self.told.append(text_of(self.dialect.results(request)[-1]))
            while self.script and callable(self.script[0]):
                self.script.pop(0)()
            call = self.script.pop(0) if self.script else None
            self.awaits = bool(call)
        self.turns += 1
        return list(self.dialect.events(call, self.turns))

    def _websocket(self, request):
        key = request.header("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = f"Sec-WebSocket-Accept: {base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()}"
        upgrade = "Connection: Upgrade", "Upgrade: websocket", accept
        yield response(b"", *upgrade, status="101 Switching Protocols", length=False)
        while message := read_message(request.stream):
            yield b"".join(frame(json.dumps(event)) for event in self._events(message))
        yield None

    def answer(self, request):
        if request.header("Upgrade"):
            return self._websocket(request)
        if not any(part in request.line for part in ("/v1/messages", "/responses", "enerateContent")):
            return response("{}", status="404 Not Found")
        return chunked(map(server_sent, self._events(request.body)), "Content-Type: text/event-stream")
