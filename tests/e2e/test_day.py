"""The same day under each real client, bare and hooked. Only the differences named here remain."""

import json
import re
import subprocess
from urllib.parse import urlsplit

import pytest

import day
from harness import remove_tree, snapshot, wait_for
from internet import OPEN
from real_clients import COPIES, Claude, Codex, Gemini
from real_opencode import Opencode
from test_real_clients import install

pytestmark = pytest.mark.full
# What differs between any two runs: times, process ids, hashes and the names of a session.
NOISE = [
    r"in \d+m?s|Wall time: .*|(Chunk ID|Process Group PGID|Background PIDs|Original token count): .*",
    r"\b[0-9a-f]{7,}\b|PID: \d+|ID: \w+|/\S+/tasks/\S+",
]
SAME_TIME = {f"GIT_{who}_DATE": "2020-01-01T00:00Z" for who in ("AUTHOR", "COMMITTER")}
GEMINIS_NOTE = "\n\n[System] Tool input parameters were modified by a hook before execution."


@pytest.fixture
def registry(internet):
    modules = [COPIES / name / "node_modules" for name in ("vite", "husky")]
    if not all(each.exists() for each in modules):
        pytest.skip("tools/agent-clients.sh could not fetch Vite and husky from npm")
    if subprocess.call(["node", "--experimental-websocket", "-e", "WebSocket"], stderr=subprocess.DEVNULL):
        pytest.skip("Vite needs Node 20")
    name = urlsplit(internet.call("npm", "config", "get", "registry").stdout.strip()).hostname
    server = internet.site(name)
    server.add_package(name, "greeter", {"index.js": "hello\n"})
    for each in modules:
        for manifest in [*each.glob("[!@]*/package.json"), *each.glob("@*/*/package.json")]:
            server.add_installed_package(name, manifest.parent)


def work(agent, internet, calls):
    """Returns what the model was told, the calls that the user was asked about, and the files at the end."""
    box = agent.box
    for stale in box.workspace, box.home / ".npm", box.outside / "browser.log":
        remove_tree(stale)
    for path, text in day.PROJECT.items():
        box.write(path, text)
    # opencode writes this commit's hash into .git.
    box.bare("git init -qb main; git add -A; git commit -qm first", env=SAME_TIME)
    told = agent.converse(*calls, asking=True, network=internet.under, timeout=900)
    for pattern in NOISE:
        told = [re.sub(pattern, "…", text.removesuffix(GEMINIS_NOTE)) for text in told]
    files = snapshot(box.workspace)
    passing = re.compile(r"\.git/(index|logs/|objects/|refs/|ORIG_HEAD)|dev\.log|node_modules/\.vite")
    trees = box.bare("git log --all --format='%T %s %D'")
    return told, agent.asked, {entry for entry in files.items() if not passing.match(entry[0])} | {trees}


@pytest.mark.parametrize("kind", [Gemini, Claude, Codex, Opencode])
def test_a_day(box, internet, registry, kind):
    agent = kind(box, "bin")
    calls = day.calls(agent)
    assert sum(tool != "user" for tool, _ in calls) >= 60
    bare, asked_bare, files_bare = work(agent, internet, calls)
    assert sum(text.endswith("'\nupdate\n") for text in bare) == 5, bare
    install(agent, "--net", "npm", "--publish", "5173", *OPEN)
    hooked, asked, files = work(agent, internet, calls)

    different = {
        json.dumps(call): pair for call, *pair in zip(calls, bare, hooked, strict=True) if pair[0] != pair[1]
    }
    stop = different.pop(json.dumps(agent.shell("npm install")))[1]
    assert "added" in stop and "held for the user's review" in stop and "diff" in stop and len(stop) < 900
    # On a busy machine Gemini CLI can drop the output of a bare command that ends at once.
    assert {
        call: (first, second)
        for call, (first, second) in different.items()
        if "Output: (empty)" not in first or "specjail" in second
    } == {}
    assert set(asked) <= set(asked_bare) and len(asked) <= len(asked_bare)
    assert bool(asked) == (kind is not Codex)
    assert files ^ files_bare == set()
    wait_for(lambda: not box.daemons() and not box.leftovers(), "all to end with the client")
