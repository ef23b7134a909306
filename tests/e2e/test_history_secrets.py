"""A patch from the history gives the real file or leaves it out, and shows no secret that was hidden."""

import json

import pytest

from commits import commit, keep, succeed
from hooked import Agent
from test_history import GIT, diff
from test_mcp import Server
from test_tool_edits import Tools

HOSTS = "API_TOKEN=dummy-from-the-host\n"
PLAIN = "".join(f"N{number}={number}\n" for number in range(9))


def start(box):
    box.bare(f"cp -a . {box.outside}/start")
    return Agent(box)


def apply(box, *arguments):
    """Applies the conversation to a copy of the start. Returns the files that were left out."""
    Agent(box).call("echo other > other")
    done = box.cli("diff", "--conversation", *arguments)
    assert done.returncode == 0 and "from-the-host" not in done.stdout + done.stderr
    hidden = json.loads(diff(box, "--json", "--conversation", *arguments))["hidden"]
    assert [line.split()[5] for line in done.stderr.splitlines() if "git apply leaves" in line] == [
        f"{name}:" for name in hidden
    ]
    box.write(box.outside / "patch", done.stdout)
    box.bare(f"cd {box.outside}/start && git apply ../patch && test -e other")
    return hidden


def applied(box, name):
    return box.read(box.outside / "start" / name)


def test_what_the_agent_wrote_is_in_the_patch(box):
    agent, tools = start(box), Tools(box, "claude", "--allow-change", "*")
    agent.call("echo DB_PASSWORD=dummy-by-the-shell > .env")
    assert "dummy" not in agent.call("cat .env; echo API_KEY=dummy-later >> .env").stdout
    call = tools.write(".env.local", "API_KEY=dummy-by-a-tool\n")
    box.write(".env.local", "API_KEY=dummy-by-a-tool\n")
    tools.done(call)
    assert apply(box) == []
    assert [applied(box, name).count("dummy") for name in (".env", ".env.local")] == [2, 1]
    assert [applied(box, name) for name in (".env", ".env.local")] == [
        box.read(".env"),
        box.read(".env.local"),
    ]


def test_a_change_away_from_a_secret_applies(box):
    box.write(".env", HOSTS + PLAIN)
    start(box).call("echo DB_PASSWORD=dummy-new >> .env")
    assert apply(box) == [] and applied(box, ".env") == box.read(".env")


def test_so_does_one_of_values_that_git_has(box):
    box.write(".env", "APP_SECRET=dummy-tracked\nB=2\n")
    box.bare(f"git init -q; git add .env; {GIT} commit -qm first")
    start(box).call("sed -i s/B=2/B=3/ .env")
    assert apply(box) == [] and applied(box, ".env") == "APP_SECRET=dummy-tracked\nB=3\n"


@pytest.mark.parametrize("text", ["sed -i s/N0=0/N0=1/ .env", "head -1 .env >> .env", "rm .env"])
def test_a_change_beside_a_secret_is_left_out_and_named(box, text):
    box.write(".env", HOSTS + PLAIN)
    start(box).call(text)
    assert apply(box) == [".env"] and applied(box, ".env") == HOSTS + PLAIN
    assert "API_TOKEN=XXX" in diff(box, "--conversation")


def test_half_a_rename_writes_no_placeholder(box):
    box.write(".env", HOSTS)
    start(box).call("mv .env .env.local")
    assert apply(box, "--", ".env.local", "other") == [".env.local"]
    assert not (box.outside / "start/.env.local").exists()
    box.bare(f"rm {box.outside}/start/other")
    assert apply(box) == [] and applied(box, ".env.local") == HOSTS


def test_the_users_secret_between_two_calls_is_taken_out(box):
    agent = start(box)
    agent.call(f"printf 'DB_PASSWORD=dummy-own\n{PLAIN}' > .env")
    box.bare(f"printf '{HOSTS}' >> .env")
    agent.call("sed -i s/N1=1/N1=2/ .env")
    assert apply(box) == [] and applied(box, ".env") == box.read(".env").removesuffix(HOSTS)


def test_a_secret_that_only_changes_its_value_is_not_dropped_silently(box):
    box.write(".env", "API_TOKEN=dummy-from-the-kept\n")
    run = keep(box, "sed -i s/kept/host/ .env", "--unmask", ".env")
    succeed(box, "commit", run)
    rewind = json.loads(box.cli("undo", "--to", run, "--json").stdout)["id"]
    shown = json.loads(diff(box, rewind, "--json"))
    assert (shown["hidden"], shown["truncated"], "dummy" in shown["patch"]) == ([".env"], True, False)


def test_gits_configuration_is_hidden_too(box):
    box.bare("git init -q; git remote add origin https://me:dummy-from-the-host@git.test/a")
    run = commit(box, "git config a.b c", "--unmask", ".git/config", "--allow-change", ".git/config")
    patch = diff(box, run, ".git/config")
    assert "b = c" in patch and "https://me:XXX" in patch and "dummy" not in patch


@pytest.mark.parametrize("flags", [(), ("--unmask", ".env")])
def test_a_file_that_only_a_link_names(box, flags):
    box.write("envs/dev", HOSTS)
    (box.workspace / ".env").symlink_to("envs/dev")
    Agent(box, "claude", *flags).call("echo A=1 >> .env; echo plain > a")
    patch = diff(box, "--conversation")
    assert "+A=1" in patch and ("from-the-host" in patch) == bool(flags)
    shown = Server(box).call("history_diff", conversation="latest")
    assert "+plain" in shown["patch"] and "from-the-host" not in json.dumps(shown)
