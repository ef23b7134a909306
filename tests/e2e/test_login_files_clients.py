"""Each real client refreshes an expired dummy login from inside a sandbox, by its profile's rules."""

import base64
import hashlib
import json
import re
import shutil
import struct
from pathlib import Path

import pytest
import yaml

import mock_model
import real_clients
from api import response
from harness import REPOSITORY
from internet import OPEN
from oauth import JSON, Provider
from real_opencode import Opencode

pytestmark = pytest.mark.full

ACCOUNT = {"chatgpt_account_id": "account-1", "chatgpt_plan_type": "pro", "chatgpt_user_id": "user-1"}
CLAIMS = {"email": "me@example.test", "https://api.openai.com/auth": ACCOUNT}
OPENAI = "chatgpt.com", "auth.openai.com", "api.openai.com"


def stream(events):
    lines = (
        f"event: {each.get('type')}\n" * ("type" in each) + f"data: {json.dumps(each)}\n\n" for each in events
    )
    return response("".join(lines), "Content-Type: text/event-stream")


def run(agent, internet, provider, login, contents, words, *flags, env=None):
    """Returns the file as it is afterwards."""
    box = internet.box
    path = box.write(box.home / login, json.dumps(contents), 0o600)
    profile = yaml.safe_load((REPOSITORY / f"policy/agents/{agent.name}.yaml").read_text())
    requests = profile.get("network", {}).get("requests", [])
    rules = {"credentials": profile["credentials"], "network": {"requests": requests}}
    policy = box.write(box.outside / "policy.yaml", json.dumps(rules))
    flags += "--policy", policy, "--read", real_clients.COPIES.resolve(), "--timeout", "60"
    variables = [f"--env={name}={value}" for name, value in (env or {}).items()]
    words = [word.resolve() if isinstance(word, Path) else word for word in words]
    command = ["sh", "-c", f'"$@" </dev/null; cat ~/{login}', "sh", *words]
    report = internet.run(command, *flags, *variables, *OPEN, timeout=100)
    assert re.search("^done", report["stdout"], re.M), report["stderr"] + str(report["requests"])
    assert report.status == 0 and "Failed to refresh" not in report["stderr"], report["events"]
    assert len(provider.spent) == 1 and not provider.is_revoked and not provider.leaks(str(report))
    assert provider.access in path.read_text() and provider.refresh in path.read_text()
    return json.loads(path.read_text())


SHOWN = pytest.mark.parametrize("shown", [False, True], ids=["private", "written"])


def written(box, directory, shown):
    return ("--write", box.home / directory, "--allow-change", box.home / directory / "**") * shown


@SHOWN
def test_claude(internet, box, shown):
    agent = real_clients.Claude(box)
    provider = Provider(internet, ("api.anthropic.com", "platform.claude.com"), prefix="sk-ant-oat01-")
    provider.serve = lambda request: (
        stream(mock_model.Claude().events(None, 0))
        if "/v1/messages" in request.line
        else response("{}", JSON)
    )
    login = provider.login()["app"] | {
        "scopes": ["user:inference", "user:profile"],
        "subscriptionType": "max",
    }
    env = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1}
    arguments = ".claude/.credentials.json", {"claudeAiOauth": login}, agent.words([])
    stored = run(agent, internet, provider, *arguments, *written(box, ".claude", shown), env=env)
    assert stored["claudeAiOauth"]["subscriptionType"] == "max"


def websocket(request, events):
    key = request.header("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    accept = "Sec-WebSocket-Accept: " + base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
    yield response(b"", "Upgrade: websocket", "Connection: Upgrade", accept, status="101 OK", length=False)
    while (start := request.stream.read(2)) and start[0] & 15 == 1:
        size = start[1] & 127
        size = int.from_bytes(request.stream.read({126: 2, 127: 8}[size]), "big") if size > 125 else size
        request.stream.read(4 + size)
        for text in (json.dumps(event).encode() for event in events):
            yield (
                bytes([129, len(text)]) if len(text) < 126 else struct.pack("!BBH", 129, 126, len(text))
            ) + text
    yield None


@SHOWN
def test_codex(internet, box, shown):
    agent = real_clients.Codex(box)
    provider = Provider(internet, OPENAI, CLAIMS)
    events = list(mock_model.Codex().events(None, 0))
    account = {"id": "account-1", "workspace_backend_origin": "https://chatgpt.com"}
    known = {"accounts": [account | {"account_routing_override": "NO_CONSTRAINT"}], "models": []}
    provider.serve = lambda request: (
        websocket(request, events) if request.header("Upgrade") else response(json.dumps(known), JSON)
    )
    agent.config.write_text("")
    tokens = {"id_token": provider.id, "access_token": provider.access, "refresh_token": provider.refresh}
    login = {"auth_mode": "chatgpt", "OPENAI_API_KEY": None, "last_refresh": "2020-01-01T00:00:00.123456789Z"}
    login["tokens"] = tokens | {"account_id": "account-1"}
    settings = "analytics.enabled=false", "features.plugins=false", "features.apps=false"
    words = agent.words(
        ["-m", "gpt-5.5", "--sandbox", "danger-full-access", *(f"--config={each}" for each in settings)]
    )
    stored = run(agent, internet, provider, ".codex/auth.json", login, words, *written(box, ".codex", shown))
    assert stored["tokens"]["id_token"] == provider.id and not stored["last_refresh"].startswith("2020")


@SHOWN
def test_gemini(internet, box, shown):
    agent = real_clients.Gemini(box)
    names = "cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com"
    provider = Provider(internet, names)
    known = {"scope": "openid", "email": "me@example.test", "cloudaicompanionProject": "project"}
    known["currentTier"] = {"id": "free-tier"}
    provider.serve = lambda request: (
        stream({"response": each} for each in mock_model.Gemini().events(None, 0))
        if "streamGenerate" in request.line
        else response(json.dumps(known), JSON)
    )
    agent.configure(security={"auth": {"selectedType": "oauth-personal"}}, context={})
    login = {"access_token": provider.access, "refresh_token": provider.refresh, "id_token": provider.id}
    login |= {"token_type": "Bearer", "scope": "openid", "expiry_date": provider.expiry * 1000}
    env = {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}
    node = Path(shutil.which("node")).resolve()
    flags = written(box, ".gemini", shown) or ("--read", agent.settings)
    words = [node, *agent.words([])[1:]]
    stored = run(agent, internet, provider, ".gemini/oauth_creds.json", login, words, *flags, env=env)
    assert abs(stored["expiry_date"] / 1000 - provider.expiry) < 60


@SHOWN
def test_opencode(internet, box, shown):
    agent = Opencode(box)
    provider = Provider(internet, OPENAI, CLAIMS)
    item = {"type": "message", "id": "m1"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    events = [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_text.delta", "item_id": "m1", "delta": "done"},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"usage": usage}},
    ]
    provider.serve = lambda request: (
        websocket(request, events) if request.header("Upgrade") else stream(events)
    )
    agent.config.write_text('{"share": "disabled"}')
    agent.settings.with_name("recorder.js").unlink()
    login = {"type": "oauth", "access": provider.access, "refresh": provider.refresh, "expires": 1}
    logins = {"openai": login, "anthropic": {"type": "api", "key": "sk-ant-dummy"}}
    env = {name: 1 for name in agent.env if name.startswith("OPENCODE") and "PLUGINS" not in name}
    words = [agent.program, "run", "--model", "openai/gpt-5.5", "--title", "test", "go"]
    flags = "--write", agent.config.parent, *written(box, ".local/share/opencode", shown)
    stored = run(agent, internet, provider, ".local/share/opencode/auth.json", logins, words, *flags, env=env)
    assert stored["anthropic"] == logins["anthropic"]
