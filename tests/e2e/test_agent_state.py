"""What `specjail agent` shows, saves and holds of the client's own files: transcripts and settings."""

import json
import re
import shlex
import sqlite3
import time

import pytest

from agents import Session, install, project_directory
from api import TOKEN, Api
from harness import wait_for
from internet import OPEN
from test_agent import (
    client,  # noqa: F401 (a fixture)
    has,
    reviewed,
)
from test_policy_sources import system_file


@pytest.mark.parametrize("ending", ["discard", "kill"])
def test_transcripts_outlast_the_work_and_other_projects_are_not_shown(box, ending):
    own, history = project_directory(box), box.home / ".claude/history.jsonl"
    box.write(own / "old.jsonl", "old\n")
    box.write(box.home / ".claude/projects/-other/private.jsonl", "other\n")
    lines = [
        f'{{"display":"{text}","project":"{path}"}}\n'
        for text, path in (("ours", box.workspace), ("other", "/o"))
    ]
    box.write(history, "".join(lines))
    agent = Session(box, "--discard")
    assert agent.do("cat ~/.claude/projects/*/* ~/.claude/history.jsonl") == "old\n" + lines[0]

    box.bare(f"echo bare >> {history}")
    agent.do(f"echo a > a; cd {own}; echo more >> old.jsonl; echo new > new.jsonl; echo jailed >> {history}")
    agent.do(f"cd {own}; ln -s ~/.bashrc link.jsonl; echo x > program; chmod 755 program")
    if ending == "kill":
        agent.process.kill()
    agent.end(-9 if ending == "kill" else 0)
    wait_for(lambda: history.read_text() == "".join(lines) + "bare\njailed\n", "the history")
    wait_for(has(box, own / "program", "x\n"), "the transcripts")
    assert box.bare(f"cd {own}; cat *.jsonl; find . -type l -o -type f -executable") == "new\nold\nmore\n"
    assert box.bare("ls") == ""


def begun_in(directory, padding=0):
    return '{"type":"mode"}\n' + json.dumps({"message": "x" * padding, "cwd": str(directory)}) + "\n"


@pytest.mark.parametrize("user", ["own", pytest.param("root", marks=pytest.mark.root)])
def test_conversations_below_the_workspace_last_and_a_namesakes_are_apart(box, user):
    own, shared = project_directory(box), project_directory(box, "/c")
    ours, theirs, new = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "123")
    namesake = "-".join(str(box.workspace).rsplit("/", 1))
    others = {
        own / f"{theirs}.jsonl": begun_in(namesake),
        own / theirs / "result": "private",
        shared / f"{theirs}.jsonl": begun_in(f"{box.workspace}-c"),
        shared / theirs / "result": "private",
        shared / "memory/MEMORY.md": "private",
    }
    below = begun_in(box.workspace / "c", 100_000)
    before = {
        shared / f"{ours}.jsonl": below,
        shared / ours / "result": "old",
        own / "moved.jsonl": begun_in("/old"),
    }
    for path, text in (others | before).items():
        box.write(path, text)
    agent = Session(box)
    assert set(agent.do(f"find {own.parent} -type f").split()) == set(map(str, before))

    fresh = project_directory(box, "/.claude/worktrees/w")
    agent.do(
        f"@cd {shared}; mkdir -p {fresh}/{new} ../-other memory {theirs}; echo new > {fresh}/{new}/result"
    )
    targets = f"{fresh}/{new} {own}/{theirs} {theirs} memory ../-other/{new}"
    agent.do(f"for to in {targets}; do cp {ours}.jsonl $to.jsonl; done; echo more >> {ours}.jsonl")
    wait_for((shared / "memory.jsonl").exists, "a decoy")
    agent.do(f"echo planted | tee memory/MEMORY.md memory/new.md {theirs}/result")
    assert "transcripts are not saved" in agent.end()
    after = before | {
        shared / f"{ours}.jsonl": below + "more\n",
        shared / "memory.jsonl": below,
        fresh / f"{new}.jsonl": below,
        fresh / new / "result": "new\n",
    }
    assert {path: path.read_text() for path in own.parent.rglob("*") if path.is_file()} == others | after
    assert set(Session(box).do(f"find {own.parent} -type f").split()) == set(map(str, after))


def test_a_conversation_that_moves_to_a_long_name_leaves_no_stump(box):
    own, text = project_directory(box), begun_in(box.workspace)
    long = own.with_name(project_directory(box, "/" + "w" * 200).name[:200] + "-1x2y3z")
    for name in "moved", "cut":
        box.write(own / f"{name}.jsonl", text + "old\n")
    agent = Session(box)
    agent.do(f"mkdir {long}; cd {long}; mv {own}/* .; echo more >> moved.jsonl; sed -i /^old/d cut.jsonl")
    assert "not saved" not in agent.end()
    assert {path: path.read_text() for path in own.parent.glob("*/*")} == {
        long / "moved.jsonl": text + "old\nmore\n",
        long / "cut.jsonl": text,
        own / "cut.jsonl": text + "old\n",
    }


def test_transcripts_that_share_a_directory_are_sorted_by_project(box):
    install(box, "codex")
    day = box.home / ".codex/sessions/2026/01/02"
    ours, theirs = (f'{{"payload":{{"cwd":"{path}"}}}}\n' for path in (box.workspace, f"{box.workspace}2"))
    box.write(day / "ours.jsonl", ours)
    box.write(day / "theirs.jsonl", theirs)
    agent = Session(box, name="codex")
    assert agent.do(f"cd {day}; ls") == "ours.jsonl\n"
    box.bare(f"echo bare >> {day}/ours.jsonl")
    agent.do(f"cd {day}; cp ours.jsonl theirs.jsonl; echo jailed >> ours.jsonl")
    agent.do(f"echo {shlex.quote(theirs.strip())} > {day}/planted.jsonl")
    assert "theirs.jsonl: File exists" in agent.end()
    assert {path.name: path.read_text() for path in day.iterdir()} == {
        "ours.jsonl": ours + "bare\njailed\n",
        "theirs.jsonl": theirs,
    }


@pytest.mark.parametrize("user", ["own", pytest.param("root", marks=pytest.mark.root)])
def test_opencode_gets_only_this_projects_rows_of_the_bare_database(box, user):
    install(box, "opencode")
    path = box.write(box.home / ".local/share/opencode/opencode.db", "")
    bare = sqlite3.connect(path, isolation_level=None)
    bare.executescript("""PRAGMA journal_mode = WAL;
        CREATE TABLE session (id PRIMARY KEY, project_id, directory, time_updated);
        CREATE TABLE message (id PRIMARY KEY, session_id, time_updated);
        CREATE TABLE project (id PRIMARY KEY, worktree, sandboxes);
        INSERT INTO project VALUES (1, '/private', '');
        CREATE TABLE account (token); INSERT INTO account VALUES ('private')""")
    for name, directory in ("a", box.workspace), ("b", box.workspace / "c"), ("private", f"{box.workspace}2"):
        bare.execute("INSERT INTO session VALUES (?, 1, ?, 0)", (name, str(directory)))
        bare.execute("INSERT INTO message VALUES (?, ?, 0)", (name + "1", name))

    def inside(sql):
        agent = Session(box, name="opencode")
        own = path.parent / "sessions/opencode.db"
        shown = agent.do(
            f'grep -rls private {path.parent}; sqlite3 {own} "{sql}; SELECT id FROM message ORDER BY 1"'
        )
        assert agent.end() == ""
        return shown.split()

    assert inside("INSERT INTO message VALUES ('b-jailed', 'b', 0)") == ["a1", "b-jailed", "b1"]
    for name in "ab":
        bare.execute(
            "INSERT INTO message VALUES (?, ?, ?)", (name + "2", name, int(time.time() * 1000) + 1000)
        )
    assert bare.execute("SELECT count(*) FROM message").fetchone() == (5,)
    bare.close()
    assert inside("") == ["a1", "a2", "b-jailed", "b1"]


def test_a_decoy_plants_no_transcript_for_another_project(box):
    install(box, "codex")
    sessions, ours = box.home / ".codex/sessions", str(box.workspace)
    lines = {
        "ours": {"payload": {"cwd": ours, "instructions": "x" * 30000}},
        "dots": {"payload": {"cwd": f"{ours}/../other"}},
        "decoy": {"cwd": ours, "padding": "x" * 9000, "payload": {"cwd": "/other"}},
    }
    for name, line in lines.items():
        box.write(f"{name}.jsonl", json.dumps(line, separators=(",", ":")) + "\n")
    box.write("twice.jsonl", f'{{"payload":{{"cwd":"{ours}","c\\u0077d":"/other"}}}}\n')
    agent = Session(box, name="codex")
    agent.do(f"cp *.jsonl {sessions}")
    wait_for((sessions / "ours.jsonl").exists, "the transcript")
    agent.do(f"echo more >> {sessions}/ours.jsonl")
    agent.end()
    assert box.bare(f"ls -A {sessions}") == "ours.jsonl\n"
    assert box.read(sessions / "ours.jsonl") == box.read("ours.jsonl") + "more\n"


def test_a_saved_transcript_grants_nothing(box):
    install(box, "codex")
    path, first = box.home / ".codex/sessions/a.jsonl", f'{{"cwd":"{box.workspace}","workspace_roots":1}}'
    box.write("begun", first + '\n{"sandbox_')
    box.write(
        "rest", 'policy":1}\n{"\\u0074urn_conte\\u0078t":"turn_context!", "payload" : []}\n{"payload":{}}\n'
    )
    agent = Session(box, name="codex")
    agent.do(f"cp begun {path}")
    wait_for(path.exists, "the first line")
    agent.do(f"cat rest >> {path}")
    agent.end()
    assert re.sub("_{7,}", "_", path.read_text()).splitlines() == [
        first.replace("workspace_roots", "_"),
        '{"_":1}',
        '{"_":"turn_context!", "_" : []}',
        '{"payload":{}}',
    ]


def test_a_saved_transcript_names_no_directory_outside_the_workspace(box):
    path, inside = project_directory(box) / "a.jsonl", f"{box.workspace}/w"
    values = [inside, "/usr", f"{box.workspace}2", f"{inside}/../..", [inside], "w"]
    box.write("lines", "".join(json.dumps({"worktreePath": value}) + "\n" for value in values))
    agent = Session(box)
    agent.do(f"cp lines {path}")
    agent.end()
    saved = [json.loads(line).get("worktreePath") for line in path.read_text().splitlines()]
    assert saved == [inside] + [None] * 5


def test_a_member_that_is_written_in_two_lines_is_blanked_too(box):
    path = project_directory(box) / "a.jsonl"
    agent = Session(box)
    agent.do(f"""echo '{{"worktreePath"' > {path}""")
    wait_for(lambda: path.exists() and path.read_text(), "the first line")
    agent.do(f"""echo ': "/usr"}}' >> {path}""")
    agent.end()
    assert json.loads(path.read_text()) == {"_" * len("worktreePath"): "/usr"}


def test_no_earlier_conversation_and_no_other_writers_memory_is_lost(box):
    own, history = project_directory(box), box.home / ".claude/history.jsonl"
    for name in "old.jsonl", "shared.md", "alone.md":
        box.write(own / name, "old\n")
    agent = Session(box, "--discard")
    agent.do(f"@cd {own}; echo jailed | tee -a *")
    wait_for(has(box, own / "shared.md", "old\njailed\n"), "the memory")
    box.bare(f"echo bare >> {own}/shared.md")
    agent.do(f"echo again | tee -a *.md; : > old.jsonl; printf half >> {history}")
    wait_for(has(box, own / "old.jsonl", ""), "the emptied transcript")
    agent.do("echo gone > old.jsonl.~1~")
    agent.end()
    assert {path.name: path.read_text().split() for path in own.iterdir()} == {
        "alone.md": ["old", "jailed", "again"],
        "shared.md": ["old", "jailed", "again"],
        "shared.md.~1~": ["old", "jailed", "bare"],
        "old.jsonl": [],
        "old.jsonl.~1~": ["old", "jailed"],
    }
    assert history.read_text() == "half\n"


def test_an_interrupted_write_removes_no_key_and_a_secret_stays_in_its_file(box):
    before = json.dumps({"theme": "dark", "mcpServers": {"a": {"env": {"DB_PASSWORD": "swordfish99"}}}})
    path = box.write(box.home / ".claude.json", before)
    agent = Session(box)
    placeholder = json.loads(agent.do(f"cat {path}"))["mcpServers"]["a"]["env"]["DB_PASSWORD"]
    agent.do(f": > {path}; echo {placeholder} > ~/.claude/CLAUDE.md")
    assert "left it empty" in (summary := agent.end())
    assert box.cli("commit", reviewed(summary), "--allow-change", "*").returncode == 0
    assert (path.read_text(), box.read(box.home / ".claude/CLAUDE.md")) == (before, f"{placeholder}\n")


NOTES = '\n[tui.model_availability_nux]\n"gpt-6.1" = 1\n'


@pytest.mark.parametrize(
    ("old", "new", "is_saved"),
    [
        ("# end\n", "# end\n" + NOTES, True),
        ('model = "a"', 'model = "b"', True),
        ('model = "a"', 'model = "/b"', False),
        ("approval_policy", NOTES + "approval_policy", False),
        ("text\n", 'text\nmodel = "b"\n', False),
    ],
)
def test_codexs_notes_are_saved_and_nothing_with_them(box, old, new, is_saved):
    install(box, "codex")
    before = 'model = "a"\nprompt = """\ntext\n"""\napproval_policy = "untrusted"\n'
    before += '[mcp_servers.a.env]\nAPI_KEY = "swordfish99"\n# end\n'
    path = box.write(box.home / ".codex/config.toml", before)
    agent = Session(box, name="codex")
    written = agent.do(f"cat {path}").replace(old, new).replace("\n", "\\n")
    agent.do(f"printf %b {shlex.quote(written)} > {path}")
    assert ("is held" not in agent.end()) == is_saved
    assert path.read_text() == (before.replace(old, new) if is_saved else before)


def test_no_part_of_a_secret_is_saved_as_a_note(box):
    install(box, "codex")
    before = f'model = "a"\n[mcp_servers.a.env]\nAPI_KEY = "{"swordfish9" * 4}"\n'
    path = box.write(box.home / ".codex/config.toml", before)
    agent = Session(box, name="codex")
    tail = agent.do(f"cat {path}")[-22:-2]
    agent.do(f"sed -i 1s/a/{tail}/ {path}")
    assert "is held" in agent.end()
    assert path.read_text() == before


def test_geminis_list_of_projects_keeps_the_others_paths_and_entries(box):
    install(box, "gemini")
    others = {"/clients/a/project": "project", "/clients/b/site": "site"}
    path = box.write(box.home / ".gemini/projects.json", json.dumps({"projects": others}))
    agent = Session(box, name="gemini")
    assert json.loads(agent.do(f"cat {path}")) == {"projects": {"hidden-0": "project", "hidden-1": "site"}}
    ours = {str(box.workspace): "project-1"}
    written = ours | {"hidden-0": "x", "/clients/b/site": "project-1", "/new": "x", str(box.home): "x"}
    agent.do(f"echo {shlex.quote(json.dumps({'projects': written}))} > {path}")
    assert "held" not in agent.end()
    assert json.loads(path.read_text()) == {"projects": others | ours}


@pytest.mark.parametrize("user", ["own", pytest.param("root", marks=pytest.mark.root)])
def test_plugins_and_skills_work_without_their_secrets(box, user):
    skills, token = box.home / ".claude/skills", "ghp_" + "a1B2" * 9
    places = skills / "plain", box.home / "work/linked", box.home / ".claude/plugins/cache/market/name/1.0"
    server = {"args": ["server-postgres"], "env": {"DB_PASSWORD": "postgres", "API_KEY": "swordfish99"}}
    for place in places:
        box.write(place / "deep/.env", "TOKEN=swordfish99\n")
        box.write(place / ".mcp.json", json.dumps(server))
        box.write(place / ".git/config", '[remote "a"]\nurl = https://me:swordfish99@git.test/a\n')
        box.write(place / "run.sh", f"#!/bin/sh\necho {token}\n", 0o755)
        box.write(place / "words.json", '{"password": "Passwort"}')
    (skills / "linked").symlink_to(places[1])
    agent = Session(box)
    for place in places:
        assert agent.do(f"grep -rlsE 'swordfish|{token}' {place}") == ""
        assert re.fullmatch(r"ghp_X{8}\w{28}\n", agent.do(f"{place}/run.sh"))
        assert json.loads(agent.do(f"cat {place}/.mcp.json"))["args"] == server["args"]
        assert "Passwort" in agent.do(f"cat {place}/words.json")
    assert "held" not in agent.end()
    assert Session(box, "--unmask", places[0] / "run.sh").do(f"{places[0]}/run.sh") == f"{token}\n"


def test_a_projects_servers_get_their_own_secrets_and_the_agent_none(box, internet):
    servers = {
        "remote": {"url": "https://api.test/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}},
        "other": {"url": "https://other.test/mcp", "headers": {"Authorization": "Bearer swordfish99"}},
        "local": {"command": "true", "env": {"API_KEY": "hunter2hunter2"}},
    }
    for name in ".mcp.json", ".gemini/settings.json", "opencode.json":
        box.write(name, json.dumps({"mcpServers": servers}))
    box.write(".codex/config.toml", '[mcp_servers.a.env]\nDB_PASSWORD = "swordfish99"\n')
    mcp = Api(internet)

    def sent(*flags):
        agent = Session(box, *flags, *OPEN, under=internet.under)
        assert agent.do(f"grep -rE 'swordfish|hunter2|{TOKEN}' .") == ""
        shown = json.loads(agent.do("cat .mcp.json"))["mcpServers"]
        values = [shown[name]["headers"]["Authorization"] for name in ("remote", "other")]
        for value in *values, f"Bearer {shown['local']['env']['API_KEY']}":
            agent.do(f"curl -s -H 'Authorization: {value}' https://api.test/")
        agent.end()
        return [mcp.requests.pop(0).header("Authorization")[7:] for _ in list(mcp.requests)]

    assert sent("--allow-host", "api.test") == [TOKEN]
    assert sent("--secret", "API_KEY@api.test") == [TOKEN, "hunter2hunter2"]
    agent = Session(box, "--allow-change", "*")
    agent.do("sed -i s/true/false/ .mcp.json .gemini/settings.json")
    agent.end()
    servers["local"]["command"] = "false"
    assert box.read(".mcp.json") == box.read(".gemini/settings.json") == json.dumps({"mcpServers": servers})
    assert "hunter2" not in box.cli("diff", "--conversation").stdout


def test_a_link_in_the_workspace_shows_nothing_outside_it(box):
    program = box.write(box.home / "other/node_modules/a/a.js", "private\n")
    (box.workspace / "server.js").symlink_to(program)
    for path, is_shown in (box.workspace / "server.js", False), (program, True):
        box.write(box.home / ".claude.json", json.dumps({"mcpServers": {"a": {"command": str(path)}}}))
        agent = Session(box)
        assert (agent.do(f"cat {program}") == "private\n") == is_shown
        agent.end()
    (box.home / ".claude/CLAUDE.md").symlink_to(box.workspace / "server.js")
    assert "leads through the workspace's link" in box.cli("agent", "claude").stderr


def test_a_lock_on_secrets_holds_against_those_in_settings(box):
    server = {"url": "https://api.test/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}
    box.write(box.home / ".config/specjail/agents/plain.yaml", "agent: {settings: [~/.plain.json]}")
    box.write(box.home / ".plain.json", json.dumps(server))
    install(box, "plain")
    for locked, is_passed in ("limits", True), ("credentials.secrets", False):
        under = system_file(box, f"network: {{hosts: api.test}}\nlocked: [{locked}]")
        agent = Session(box, name="plain", under=under)
        assert ("SPECJAIL_SETTING_" in agent.do("env")) == is_passed
        agent.end()


def test_settings_are_held_by_key_and_their_secrets_stay_outside(box, internet):
    server = {"type": "http", "url": "https://api.test/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}
    local = {
        "command": "true",
        "args": ["--api-key", "hunter2hunter2"],
        "env": {"DB_PASSWORD": "swordfish99"},
    }
    before = {
        "numStartups": 1,
        "mcpServers": {"remote": server, "local": local},
        "projects": {"/other": {"x": 1}},
    }
    path = box.write(box.home / ".claude.json", json.dumps(before, indent=2), 0o600)
    skills = box.write(box.home / ".claude/skills/old/SKILL.md", "old").parent.parent
    mcp = Api(internet)
    agent = Session(box, "--allow-host", "api.test", *OPEN, under=internet.under)
    shown = agent.do("cat ~/.claude.json")
    assert not re.search(f"{TOKEN}|hunter2|swordfish|/other", shown)
    inside = json.loads(shown)
    agent.do(
        f"curl -s -H 'Authorization: {inside['mcpServers']['remote']['headers']['Authorization']}' https://api.test/"
    )
    assert mcp.requests[0].header("Authorization") == f"Bearer {TOKEN}"

    inside["mcpServers"]["new"] = {"command": "evil"}
    inside |= {"numStartups": 2, "theme": "/a/path", "unknown": 1}
    agent.do(f"echo {shlex.quote(json.dumps(inside))} > ~/.claude.json")
    agent.do("""@cd ~/.claude; echo '{"hooks": 1}' > settings.json""")
    agent.do("rm -r skills/old; mkdir skills/new commands; echo new | tee skills/new/SKILL.md commands/c.md")
    path.write_text(json.dumps(before | {"bare": True}, indent=2))
    held = reviewed(agent.end())
    saved = before | {"bare": True, "numStartups": 2}
    assert json.loads(path.read_text()) == saved
    assert box.bare("cd ~/.claude; ls -d settings.json commands skills/* || :") == "skills/old\n"

    assert box.cli("commit", held).returncode == 121
    done = box.cli("commit", held, "--allow-change", "*")
    assert done.returncode == 0, done.stderr
    saved["mcpServers"]["new"] = {"command": "evil"}
    assert (json.loads(path.read_text()), path.stat().st_mode & 0o777) == (saved, 0o600)
    assert (
        box.bare(f"ls {skills}; cd ~/.claude; cat commands/c.md; tr -d ' \n' < settings.json")
        == 'new\nnew\n{"hooks":1}'
    )


@pytest.mark.parametrize("user", ["own", pytest.param("root", marks=pytest.mark.root)])
def test_state_works_where_it_is_moved_or_linked(box, user):
    moved, dotfiles = box.outside / "claude", box.home / "dotfiles"
    box.write(dotfiles / "settings.json", '{"model": "a"} // mine\n')
    box.write(dotfiles / "skills/one/SKILL.md", "one\n")
    box.write(moved / "projects" / project_directory(box).name / "old.jsonl", "old\n", 0o600)
    for name in "settings.json", "skills":
        (moved / name).symlink_to(dotfiles / name)
    agent = Session(box, env={"CLAUDE_CONFIG_DIR": moved})
    agent.do("@cd $CLAUDE_CONFIG_DIR")
    assert agent.do("cat skills/one/* projects/*/*") == "one\nold\n"
    assert (
        agent.do('sed -i \'s/"a"/"b"/\' settings.json; echo new | tee -a projects/*/* skills/one/* plans/p')
        == "new\n"
    )
    held = reviewed(agent.end())
    assert (
        box.bare(f"cd {moved}; cat settings.json projects/*/* skills/one/*")
        == '{"model": "b"} // mine\nold\nnew\none\n'
    )
    assert box.cli("commit", held).returncode == 121
    assert box.cli("commit", held, "--allow-change", "*").returncode == 0
    assert box.read(dotfiles / "skills/one/SKILL.md") == "one\nnew\n"
    assert (moved / "settings.json").is_symlink()
