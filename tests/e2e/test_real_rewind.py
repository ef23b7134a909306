"""With each real client, a conversation of shell and tool edits is rewound, and comes back."""

import json
import os

import pytest

from differential import needs
from real_clients import Claude, Codex, Gemini
from real_opencode import Opencode
from test_group import end_daemons  # noqa: F401
from test_history import entries, tree
from test_real_clients import install
from test_tool_edits import notebook

pytestmark = pytest.mark.full


@pytest.mark.parametrize("client", [Gemini, Claude, Codex, Opencode])
def test_a_conversation_rewinds_byte_for_byte(box, client):
    if client is Opencode:
        needs(box, "rg")
    agent = client(box)
    script, new = box.write("run.sh", "one\ntwo\nthree", 0o755), box.workspace / "new/deep/file"
    box.write("gone", "old\n")
    install(agent)
    assert agent.doctor()["status"] == "ok"
    before = tree(box)
    agent.converse(
        *[agent.read(script)] * (client is not Codex),
        agent.edit(script, "two", "by the tool"),
        agent.shell("echo by the shell >>run.sh; rm gone; ln -s run.sh link"),
        agent.write(new, "first"),
        agent.edit(new, "first", "second"),
        agent.shell("mv link new; chmod 600 run.sh"),
        agent.write(box.workspace / "last", "same"),
        # It changes no byte, so only its own second hook can record it.
        agent.write(box.workspace / "last", "same"),
    )
    assert os.listdir(box.state / "edits-v1") == []
    after, history = tree(box), entries(box)
    assert [entry["kind"] for entry in history] == [
        "edit",
        "commit",
        "edit",
        "edit",
        "commit",
        "edit",
        "edit",
    ]
    assert len({entry["conversation"] for entry in history}) == 1
    for words, expected in (("undo", "--conversation"), before), (("redo",), after):
        done = box.cli(*words)
        assert (done.returncode, tree(box)) == (0, expected), done.stderr


@pytest.mark.parametrize("has_second_hook", [True, False])
def test_claude_codes_notebook_edits_are_predicted(box, has_second_hook):
    agent, path = Claude(box), box.write("n.ipynb", notebook("a", "b", "c"))
    box.write(path, json.dumps(json.loads(box.read(path)) | {"nbformat_minor": 5}, indent=2))
    install(agent)
    if not has_second_hook:
        agent.configure(hooks={"PreToolUse": json.loads(agent.settings.read_text())["hooks"]["PreToolUse"]})
    calls = [
        {"cell_id": "a", "new_source": "one\ntwo"},
        {"cell_id": "cell-1", "new_source": "retyped", "cell_type": "markdown"},
        {"cell_id": "b", "new_source": "again", "cell_type": "code"},
        {"cell_id": "a", "new_source": "code", "edit_mode": "insert", "cell_type": "code"},
        {"new_source": "# title", "edit_mode": "insert", "cell_type": "markdown"},
        {"cell_id": "c", "new_source": "", "edit_mode": "delete"},
    ]
    before = tree(box)
    agent.converse(
        agent.read(path), *[("NotebookEdit", {"notebook_path": str(path), **call}) for call in calls]
    )
    after = tree(box)
    assert [entry["kind"] for entry in entries(box)] == ["edit"] * len(calls)
    for words, expected in (("undo", "--conversation"), before), (("redo",), after):
        done = box.cli(*words)
        assert (done.returncode, tree(box)) == (0, expected), done.stderr
