"""`specjail mcp` with the official TypeScript SDK's client, in both generations of the protocol."""

import json

import jsonschema
import pytest

from harness import REPOSITORY, SPECJAIL, wait_for

MODULES = REPOSITORY / ".tools/clients/mcp-sdk/node_modules"


@pytest.mark.skipif(not MODULES.exists(), reason="tools/agent-clients.sh has not fetched mcp-sdk from npm")
@pytest.mark.parametrize(
    ("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28"), ("2026-07-28", "2026-07-28")]
)
def test_the_sdk_uses_every_tool(box, mode, version):
    done = box.call(
        "node", REPOSITORY / "tests/e2e/mcp_client.cjs", SPECJAIL, mode, env={"NODE_PATH": MODULES}
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["version"] == version and seen["cancelled"] and "begun" in seen["progress"]
    # Progress that was on its way at the cancellation is the only thing that it may complain of.
    assert [error for error in seen["errors"] if "progress notification" not in error] == []

    schemas = {tool["name"]: tool["outputSchema"] for tool in seen["tools"]}
    assert {name for name, _ in seen["results"]} == set(schemas)
    assert [index for index, (_, result) in enumerate(seen["results"]) if result["isError"]] == [2, 6]
    assert "'force'" in seen["results"].pop(6)[1]["content"][0]["text"]
    for name, result in seen["results"]:
        jsonschema.validate(result["structuredContent"], schemas[name])
    first, _, late, _, race, diff, commit, _, _, empty, probe, _, past, _, read, code = (
        r["structuredContent"] for _, r in seen["results"]
    )
    assert first["stdout"] == "one\n" and race["winner"] == 1
    assert (late["outcome"], late["rolled_back"]) == ("timeout", False)
    assert "+one" in diff["patch"] and "+two" in diff["patch"] and commit["landed"] == 2
    assert (read["content"], code["value"]) == ("6", "42")
    assert past["patch"] == diff["patch"]
    assert empty["changes"] == [] and "No such process" in probe["stderr"]
    assert {path.name: path.read_text() for path in box.workspace.iterdir()} == {"a": "one\n", "b": "two\n"}
    wait_for(lambda: not box.leftovers(), "the sandbox to end")
