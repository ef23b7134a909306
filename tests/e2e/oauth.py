"""A provider whose refresh tokens rotate, and a scripted client of it for the sandbox.

provider = Provider(internet)
login = box.write(box.home / ".app/auth.json", json.dumps(provider.login()))
assert script(internet, "refresh(); print(call())", *LOGIN) == ["200"]
"""

import base64
import json
import secrets
import threading
import time
from urllib.parse import parse_qsl

from api import Api, response
from harness import PYTHON
from internet import OPEN, V4

RULE = "~/.app/auth.json@api.test refresh auth.test/token"
LOGIN = ("--login-file", RULE)
JSON = "Content-Type: application/json"


def jwt(**claims):
    parts = json.dumps({"alg": "RS256"}).encode(), json.dumps(claims).encode(), secrets.token_bytes(48)
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class Provider:
    """Like the real ones, it ends the login if a refresh token comes twice."""

    def __init__(self, internet, names=("api.test", "auth.test"), claims=None, prefix=""):
        self.claims, self.prefix = claims, prefix
        self.issued, self.spent, self.is_revoked = [], [], False
        self.sent, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()
        self.lock = threading.Lock()
        self.issue(lifetime=-60)
        self.api = Api(internet, self.answer, names[0])
        for name in names[1:]:
            internet.dns.set(name, V4)

    def issue(self, lifetime=3600):
        self.expiry = int(time.time()) + lifetime
        self.access, self.refresh = (self.prefix + secrets.token_urlsafe(40 + len(self.issued)) for _ in "ar")
        self.id = jwt(**self.claims or {}, exp=self.expiry)
        if self.claims:
            self.access = jwt(**self.claims, exp=self.expiry)
        self.issued += [self.access, self.refresh, self.id]

    def login(self):
        tokens = {"accessToken": self.access, "refreshToken": self.refresh, "expiresAt": self.expiry * 1000}
        return {"app": tokens | {"scopes": ["read"], "plan": "default_max_20x"}, "theme": "dark"}

    def leaks(self, text):
        return [token for token in self.issued if token.split(".")[-1] in text]

    def accepts(self, request):
        is_current = request.header("Authorization") == f"Bearer {self.access}"
        return is_current and self.expiry > time.time() and not self.is_revoked

    def serve(self, request):
        return response(request.header("Authorization"))

    def answer(self, request):
        if request.line.endswith("/token"):
            return self.rotate(request)
        return self.serve(request) if self.accepts(request) else response("{}", JSON, status="401 No")

    def rotate(self, request):
        text = request.body.decode()
        fields = json.loads(text) if "json" in request.header("Content-Type") else dict(parse_qsl(text))
        with self.lock:
            self.spent.append(fields["refresh_token"])
            self.is_revoked |= fields["refresh_token"] != self.refresh
            if self.is_revoked:
                error = {"error": "invalid_grant", "error_description": f"{fields['refresh_token']} is spent"}
                return response(json.dumps(error), JSON, status="400 Bad Request")
            self.issue()
            grant = {"access_token": self.access, "refresh_token": self.refresh, "id_token": self.id}
        self.sent.set()
        self.may_answer.wait(30)
        grant |= {"expires_in": 3600, "token_type": "Bearer", "scope": fields.get("scope", "read write")}
        return response(json.dumps(grant), JSON)


CLIENT = """
import http.client, json, os, ssl, sys, urllib.parse
PATH = os.path.expanduser("~/.app/auth.json")
context = ssl.create_default_context()
def ask(host, line, body=None, **headers):
    connection = http.client.HTTPSConnection(host, context=context)
    connection.request(*line.split(), body, {k.replace("_", "-"): v for k, v in headers.items()})
    answer = connection.getresponse()
    return answer.status, answer.read().decode()
def load():
    return json.load(open(PATH))
def call(token=None, host="api.test", line="GET /"):
    return ask(host, line, Authorization="Bearer " + (token or load()["app"]["accessToken"]))[0]
def refresh(form=False, line="POST /token", **more):
    login = load()
    fields = {"grant_type": "refresh_token", "refresh_token": login["app"]["refreshToken"]} | more
    body = urllib.parse.urlencode(fields) if form else json.dumps(fields)
    kind = "x-www-form-urlencoded" if form else "json"
    status, text = ask("auth.test", line, body, Content_Type="application/" + kind)
    if status == 200 and "access_token" in text:
        grant = json.loads(text)
        login["app"] |= {"accessToken": grant["access_token"], "refreshToken": grant["refresh_token"]}
        with open(PATH, "w") as file:
            json.dump(login, file)
    return status, text
def pause():
    print("paused", flush=True)
    input()
"""


def client(text):
    return [PYTHON, "-ISu", "-c", CLIENT + text]


def script(internet, text, *flags, **options):
    """The lines that it prints."""
    return internet.output(client(text), *flags, *OPEN, **options).splitlines()
