"""The edits of the clients' file tools, and the hook's denials, in the history."""

import fcntl
import json
import os

import pytest

from hooked import CLIENTS, Agent
from test_history import REWIND, diff, drive, entries, stored, tree

OLD = "".join(f"line {number}\n" for number in range(20))
NEW = OLD.replace("line 3\n", "third\n")
USERS = "the user's\n"
TOKEN = "ghp_" + "a1B2" * 9


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch\n"])


class Tools(Agent):
    """Its methods are the first hook. They return the call, for `done()`."""

    calls = 0

    def begin(self, tool, arguments, allowed=True):
        self.calls += 1
        names = {"gemini": {}, "antigravity": {"stepIdx": self.calls}}
        call = self.payload(tool, arguments, **names.get(self.client, {"tool_use_id": f"id{self.calls}"}))
        answer = self.send_once(call)
        assert (answer.decision != "deny") == allowed, answer
        return call

    def done(self, call, **more):
        after = call | more | ({"toolCall": None} if self.client == "antigravity" else {})
        done = self.box.call(*self.argv[:3], "--after", input=json.dumps(after))
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout == ("" if self.client in ("claude", "codex") else "{}\n")

    def edit(self, name, old="line 3", new="third"):
        path = str(self.box.workspace / name)
        plain = {"file_path": path, "old_string": old, "new_string": new}
        calls = {
            "claude": ("Edit", plain),
            "gemini": ("replace", plain),
            "codex": (
                "apply_patch",
                {"command": patch(f"*** Update File: {name}", "@@", f"-{old}", f"+{new}")},
            ),
            "opencode": ("edit", {"filePath": path, "oldString": old, "newString": new}),
            "antigravity": (
                "replace_file_content",
                {"TargetFile": path, "TargetContent": old, "ReplacementContent": new},
            ),
        }
        return self.begin(*calls[self.client])

    def write(self, name, text, **options):
        return self.begin("Write", {"file_path": str(self.box.workspace / name), "content": text}, **options)


def edits(box):
    return [entry for entry in entries(box) if entry["kind"] == "edit"]


def changed_lines(box, entry):
    lines = diff(box, entry["id"]).splitlines()
    return [line for line in lines if line[:1] in "+-" and line[:3] not in ("+++", "---")]


def rewind(box):
    return drive(box, "rewind", entries(box)[0]["id"], REWIND)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("has_second_hook", [True, False])
def test_an_edit_is_recorded_and_reverted(box, client, has_second_hook):
    box.write("a", OLD, 0o755)
    before, agent = tree(box), Tools(box, client)
    call = agent.edit("a")
    assert entries(box) == []
    box.write("a", NEW, 0o755)
    if has_second_hook:
        agent.done(call)
    (entry,) = entries(box)
    assert (entry["kind"], entry["client"], entry["command"]) == ("edit", client, "a")
    assert changed_lines(box, entry) == ["-line 3", "+third"]
    assert (rewind(box), tree(box), os.listdir(box.state / "edits-v1")) == ("", before, [])


@pytest.mark.parametrize("client", CLIENTS)
def test_the_second_hook_records_what_the_client_has_made_of_a_call(box, client):
    box.write("a", OLD)
    agent = Tools(box, client)
    call = agent.edit("a")
    box.write("a", OLD.replace("line 3", "corrected"))
    assert entries(box) == []
    agent.done(call)
    assert changed_lines(box, *edits(box)) == ["-line 3", "+corrected"]


@pytest.mark.parametrize("failure", [None, {"error": "no"}, {"tool_response": {"error": {"message": "no"}}}])
@pytest.mark.parametrize("users", [OLD + USERS, OLD.replace("line 3", "third, by hand")])
def test_what_the_user_edits_after_a_rejected_or_failed_call_is_theirs(box, failure, users):
    box.write("a", OLD)
    agent = Tools(box, "gemini")
    call = agent.edit("a")
    box.write("a", users)
    if failure:
        agent.done(call, **failure)
    assert entries(box) == []
    call = agent.edit("a")
    box.write("a", users.replace("line 3\n", "third\n"))
    agent.done(call)
    if "line 3\n" in users:
        assert rewind(box) == ""
    assert box.read("a") == users


@pytest.mark.parametrize("has_second_hook", [True, False])
def test_the_users_edit_beside_the_tools_is_not_attributed(box, has_second_hook):
    box.write("a", OLD)
    agent = Tools(box)
    call = agent.edit("a")
    box.write("a", NEW + USERS)
    if has_second_hook:
        agent.done(call)
    assert changed_lines(box, *edits(box)) == ["-line 3", "+third"]
    assert box.cli("undo", "--conversation").returncode != 0 and box.read("a") == NEW + USERS
    assert box.cli("undo", "--conversation", "--merge").returncode == 0 and box.read("a") == OLD + USERS


def test_undo_closes_an_open_edit_and_walks_back_through_the_others(box):
    agent, texts = Tools(box), ["1\n", "1\n", "2\n"]
    for number, text in enumerate(texts):
        call = agent.write("a", text)
        os.utime(box.write("a", text), (number, number))
        if number < 2:
            agent.done(call)
    assert box.cli("undo").returncode == 0 and box.read("a") == "1\n"
    done = box.cli("undo")
    assert (done.returncode, os.listdir(box.workspace)) == (0, []), done.stderr


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), ()])
def test_parallel_calls(box, order):
    box.write("a", OLD)
    before, agent = tree(box), Tools(box)
    calls = [agent.edit("a"), agent.edit("a", "line 15", "late")]
    calls += [agent.write("new/deep/b", "b\n"), agent.write("new/c", "c\n")]
    for name, text in ("a", NEW.replace("line 15", "late")), ("new/deep/b", "b\n"), ("new/c", "c\n"):
        box.write(name, text)
    for index in order:
        agent.done(calls[index])
    expected = [["-line 3", "+third"], ["-line 15", "+late"], ["+b"], ["+c"]]
    assert [changed_lines(box, entry) for entry in edits(box)] == expected
    assert (rewind(box), tree(box)) == ("", before)


def test_a_commit_closes_an_edit_first_and_is_not_taken_for_a_rejected_one(box):
    for name in "a", "b":
        box.write(name, OLD)
    before, agent = tree(box), Tools(box)
    command = agent.ask("sed -i 's/line 3/third/' b; echo more >>a").command
    agent.edit("a")
    agent.edit("b")
    box.write("a", NEW)
    assert agent.execute(command).returncode == 0
    first, second = entries(box)
    assert (first["kind"], first["command"], second["kind"]) == ("edit", "a", "commit")
    assert first["conversation"] == second["conversation"]
    assert (rewind(box), tree(box)) == ("", before)


def test_a_patch_is_one_entry(box):
    for name, text in ("a", OLD), ("gone", "x\n"), ("old", "same\nhead\nsame\nend"):
        box.write(name, text)
    (box.workspace / "link").symlink_to("a")
    before = tree(box)
    lines = ["*** Add File: d/new", "+n", "*** Delete File: gone", "*** Update File: link", " line 2"]
    lines += ["-line 3", "+third", "*** Update File: old", "*** Move to: moved", "@@ head", "-same", "+other"]
    Tools(box, "codex").begin("apply_patch", {"command": patch(*lines)})
    for name, text in ("d/new", "n\n"), ("a", NEW), ("moved", "same\nhead\nother\nend\n"):
        box.write(name, text)
    box.bare("rm gone old")
    assert [entry["command"] for entry in entries(box)] == ["d/new gone a old moved"]
    assert (rewind(box), tree(box)) == ("", before)


def test_the_same_bytes_again_and_the_users_chmod_do_not_spoil_a_rewind(box):
    box.write("a", OLD, 0o644)
    agent = Tools(box)
    for _ in range(2):
        call = agent.write("a", NEW)
        os.utime(box.write("a", NEW, 0o700), (agent.calls, agent.calls))
        agent.done(call)
    assert [entry["changes"] for entry in edits(box)] == [1, 0]
    assert (rewind(box), box.read("a"), (box.workspace / "a").stat().st_mode & 0o777) == ("", OLD, 0o700)


def test_prune_forgets_what_a_rejected_call_has_saved(box):
    for name in "a", "b":
        box.write(name, f"{OLD}dummy-{name}\n")
        Tools(box, session=name).edit(name)
    assert box.cli("prune", "a").returncode == 0
    assert (len(stored(box, "dummy-a")), len(stored(box, "dummy-b"))) == (0, 1)


def record(box, agent, call, has_second_hook):
    if has_second_hook:
        agent.done(call)
    (entry,) = edits(box)
    return changed_lines(box, entry)


CURLY = OLD.replace("line 3", "  say(\u201cit\u201d)\n  go")
# The file, the call's old and new text, and what the client makes of those.
LOOSE = {
    "indent": (CURLY, 'say("it")\ngo', 'say("so")\nstop', CURLY.replace("it", "so").replace("go", "stop")),
    "crlf": (OLD.replace("\n", "\r\n"), "line 3\nline 4", "third\nline 4", NEW.replace("\n", "\r\n")),
}


@pytest.mark.parametrize("has_second_hook", [True, False])
@pytest.mark.parametrize("case", LOOSE)
def test_a_loose_match_is_told_from_the_users_edit(box, case, has_second_hook):
    before, old, new, after = LOOSE[case]
    path, agent = box.workspace / "a", Tools(box, "opencode")
    path.write_bytes(before.encode())
    call = agent.edit("a", old, new)
    path.write_bytes(after.replace("line 15", "mine").encode())
    lines = record(box, agent, call, has_second_hook)
    assert len(lines) == {"indent": 4, "crlf": 2}[case] and "mine" not in str(lines)
    assert box.cli("undo").returncode == 121 and box.cli("undo", "--merge").returncode == 0
    assert path.read_bytes() == before.replace("line 15", "mine").encode()


@pytest.mark.parametrize(
    ("old", "after", "expected"),
    [
        ("line 3", OLD.replace("line 3", "corrected") + USERS, ["-line 3", "+corrected"]),
        ("line three", NEW + USERS, ["-line 3", "+third"]),
        ("line 3", OLD.replace("line 3", "third, by hand"), ["-line 3", "+third"]),
        ("line  3", OLD.replace("line 3\n", "third\n" + USERS), ["-line 3", "+third"]),
    ],
)
def test_the_second_hook_claims_only_the_lines_that_the_call_names(box, old, after, expected):
    box.write("a", OLD)
    agent = Tools(box, "gemini")
    call = agent.edit("a", old)
    box.write("a", after)
    assert record(box, agent, call, True) == expected


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("b('x');\na();\n", ["-old", "+b('x');", "+a();"]),
        ('a()\nmine\nb("x")\n', ["-old", "+a()", '+b("x")']),
        ('old\na()\nb("x")\n', ["+a()", '+b("x")']),
    ],
    ids=["formatted", "edited", "appended"],
)
def test_a_whole_file_that_differs_from_the_calls_text(box, after, expected):
    box.write("a", "old\n")
    agent = Tools(box)
    call = agent.write("a", 'a()\nb("x")\n')
    box.write("a", after)
    assert record(box, agent, call, True) == expected


def test_a_patch_that_names_a_file_twice(box):
    box.write("a", OLD)
    first, second = ["-line 3", "+third"], ["-line 8", "+eighth"]
    update = "*** Update File: a", "@@"
    agent = Tools(box, "codex")
    call = agent.begin("apply_patch", {"command": patch(*update, *first, *update, *second)})
    box.write("a", NEW.replace("line 8", "eighth") + USERS)
    assert record(box, agent, call, False) == first + second


def notebook(*sources, edited=None):
    """In Jupyter's layout, but for the cell that a tool has `edited`."""
    cells = []
    for source in sources:
        cell = {"cell_type": "code", "execution_count": 1, "id": source[0], "metadata": {}, "outputs": []}
        cells.append(cell | ({"execution_count": None} if source == edited else {}))
        cells[-1]["source"] = source if source == edited else [source]
    return json.dumps({"cells": cells, "metadata": {"scale": 1.0}, "nbformat": 4}, indent=1)


CELL_CALLS = {
    "replace": ({"cell_id": "a"}, ["a new", "b", "c"]),
    "by place": ({"cell_id": "cell-0", "edit_mode": "replace"}, ["a new", "b", "c"]),
    "insert": ({"cell_id": "a", "edit_mode": "insert", "cell_type": "code"}, ["a", "x new", "b", "c"]),
    "delete": ({"cell_id": "a", "edit_mode": "delete"}, ["b", "c"]),
}


@pytest.mark.parametrize(
    ("last", "has_second_hook"),
    [("c", False), ("c mine", True), pytest.param("c mine", False, marks=pytest.mark.full)],
)
@pytest.mark.parametrize("mode", CELL_CALLS)
def test_a_notebooks_cell_is_the_tools_and_the_others_are_the_users(box, mode, last, has_second_hook):
    (arguments, sources), agent = CELL_CALLS[mode], Tools(box)
    path, new = box.write("n.ipynb", notebook("a", "b", "c")), next((s for s in sources if "new" in s), "")
    call = agent.begin("NotebookEdit", {"notebook_path": str(path), "new_source": new, **arguments})
    box.write(path, notebook(*sources[:-1], last, edited=new))
    lines = str(record(box, agent, call, has_second_hook))
    assert new in lines and "mine" not in lines
    if last == "c":
        assert box.cli("undo").returncode == 0 and box.read(path) == notebook("a", "b", "c")
    else:
        assert box.cli("undo").returncode == 121 and "mine" in box.read(path)


@pytest.mark.parametrize("mode", CELL_CALLS)
def test_a_notebook_that_the_user_edits_after_a_rejected_call_is_theirs(box, mode):
    path = box.write("n.ipynb", notebook("a", "b", "c"))
    arguments = {"notebook_path": str(path), "new_source": "a new", **CELL_CALLS[mode][0]}
    Tools(box).begin("NotebookEdit", arguments)
    box.write(path, notebook("a mine", "b", "c"))
    assert entries(box) == []


def test_denials_are_entries(box):
    box.write(box.home / ".ssh/id", "dummy-key")
    agent = Tools(box)
    agent.write(box.home / ".ssh/id", "x", allowed=False)
    agent.argv.append("--prefix")
    assert agent.ask(f"echo {TOKEN}").decision == "deny"
    tool, shell = entries(box)
    details = json.loads(tool["details"])
    assert (tool["kind"], tool["exit_code"], details["outcome"]) == ("call", 122, "denied")
    assert ".ssh/id is masked" in details["events"][0]["detail"] and "echo" in shell["command"]
    assert stored(box, "dummy-key") == stored(box, TOKEN) == []


@pytest.mark.parametrize("trouble", ["file", "damage", "lock"])
def test_a_failure_to_record_does_not_stop_the_tool(box, trouble):
    box.write("a", OLD)
    agent, directory = Tools(box), box.state / "edits-v1"
    agent.edit("a")
    (record,) = directory.iterdir()
    holder = os.open(directory, os.O_RDONLY)
    if trouble == "file":
        directory.rename(box.outside / "away")
        directory.write_text("")
    elif trouble == "damage":
        record.write_bytes(record.read_bytes()[:-9])
    else:
        fcntl.flock(holder, fcntl.LOCK_EX)
    box.write("a", NEW)
    agent.write("b", "b")
    os.close(holder)
    assert len(entries(box)) == (trouble == "lock")
