"""The completions, as real shells use them when Tab is pressed."""

import re
from pathlib import Path

import pytest

from daemons import opened_fixture  # noqa: F401
from harness import REPOSITORY, SPECJAIL
from images import busybox_image
from terminal import Terminal
from test_history import drive

SCRIPTS = REPOSITORY / "completions"
# In each shell, Ctrl-T writes the line to the file $LINE, clears it, and says so.
SHELLS = {
    "bash": (
        ["bash", "--noprofile", "--rcfile", "../rc", "-i"],
        f"""PS1='ready> '; . {SCRIPTS}/specjail.bash
        bind -x '"\\C-t": printf %s "$READLINE_LINE" >$LINE; READLINE_LINE=; echo noted'""",
    ),
    "zsh": (
        ["zsh", "-di"],
        f"""PS1='ready> '; fpath=({SCRIPTS} $fpath); autoload compinit; compinit -uD
        note() {{ print -rn -- $BUFFER >$LINE; BUFFER=; echo noted }}
        bindkey -e; zle -N note; bindkey '^T' note""",
    ),
    "fish": (
        ["fish", "--no-config", "-iC", "source ../rc"],
        f"""function fish_prompt; echo 'ready> '; end; source {SCRIPTS}/specjail.fish
        set fish_autosuggestion_enabled 0; bind \\t complete
        bind \\ct 'commandline >$LINE; commandline ""; echo noted'""",
    ),
}
HOSTILE = "evil $(touch pwned) `touch pwned`;'\" *"


class Keyboard(Terminal):
    def __init__(self, box, shell):
        argv, setup = SHELLS[shell]
        box.write(box.home / (".zshrc" if shell == "zsh" else "rc"), setup + "\n")
        self.line = box.top / "line"
        path = f"{Path(SPECJAIL).parent}:{box.env['PATH']}"
        super().__init__(box, *argv, env={"PATH": path, "LINE": self.line}, size=(50, 200))
        self.expect("ready>")

    def complete(self, typed):
        self.send(f"specjail {typed}\t\x14")
        self.expect("noted")
        return self.line.read_text().removeprefix("specjail ").rstrip()


def offers(box, *words):
    done = box.cli("complete-words", *words)
    assert (done.returncode, done.stderr) == (0, "")
    kind, *lines = done.stdout.splitlines()
    return [line.partition("\t")[0] for line in lines] if kind == "words" else kind


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(box, opened, shell):
    box.write("thing.yaml")
    box.write("both-file")
    box.write("both-directory/a")
    box.write(box.top / "bin/only-program", mode=0o755)
    box.env["PATH"] += f":{box.top}/bin"
    kept = box.run(f"touch new # {HOSTILE}\t\n\x1b[2J", "--keep")["id"]
    sandbox = opened().id
    assert box.cli("checkpoint", sandbox, "before").returncode == 0
    assert box.cli("image", "pull", busybox_image(box.top / "layout"), "my/busybox:1.35").returncode == 0
    expected = {
        "image remove my": "image remove my/busybox:1.35",
        "run --image my/busybox:1": "run --image my/busybox:1.35",
        "image save ": f"image save {sandbox}",
        "doc": "doctor",
        "policy sh": "policy show",
        "help setup m": "help setup microvm",
        "agent cod": "agent codex",
        "hook ins": "hook install",
        "hook cl": "hook claude",
        "hook install gem": "hook install gemini",
        "run --allow-h": "run --allow-host",
        "run --sandbox gv": "run --sandbox gvisor",
        "run --sandbox=gv": "run --sandbox=gvisor",
        "run --commit=al": "run --commit=always",
        "run --net npm,py": "run --net npm,pypi",
        "run --allow-host a.test:443 --env A=b --kee": "run --allow-host a.test:443 --env A=b --keep",
        "run -c 'a b' --kee": "run -c 'a b' --keep",
        "run -w bo": "run -w both-directory/",
        "run --workspace=bo": "run --workspace=both-directory/",
        "run --policy th": "run --policy thing.yaml",
        "run --policy=th": "run --policy=thing.yaml",
        "run --timeout th": "run --timeout th",
        "run -- only-pro": "run -- only-program",
        "run cat th": "run cat thing.yaml",
        "run cat --kee": "run cat --kee",
        f"diff {kept[:-1]}": f"diff {kept}",
        "exec ": f"exec {sandbox}",
        f"rollback {sandbox} be": f"rollback {sandbox} before",
    }
    with Keyboard(box, shell) as keyboard:
        assert {typed: keyboard.complete(typed) for typed in expected} == expected


@pytest.mark.parametrize("shell", SHELLS)
def test_names_stay_text(box, shell):
    box.write(f"{HOSTILE}/a")
    box.write("Makefile", "$(shell touch pwned)\nall:\n")
    with Keyboard(box, shell) as keyboard:
        lines = [keyboard.complete(f"run {flag} ev") for flag in ("--read", "--write")]
        keyboard.complete("run -- make al")
        keyboard.complete("run --net '$(touch pwned)',np")
    for line in lines:
        shown = box.call(shell, "-c", f"printf '%s\\n' {line}").stdout
        assert shown.splitlines()[2:] == [f"{HOSTILE}/"]
    assert not (box.workspace / "pwned").exists()


def test_every_subcommand_and_option_of_the_help_is_offered(box):
    names = re.findall(r"^  (\w+(?: \w+)?)  ", box.cli("--help").stdout, re.M)
    assert "policy show" in names
    for name in names:
        words = name.split()
        assert words[-1] in offers(box, *words[:-1], "")
        flags = re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", box.cli(*words, "--help").stdout, re.M)
        assert offers(box, *words, "--") == flags


def test_ids_suit_the_subcommand(box, opened):
    kept = box.run("touch a", "--keep")["id"]
    committed = box.run("touch b", "--commit")["id"]
    sandbox = opened().id
    for name in "commit", "discard":
        assert offers(box, name, "") == [kept, sandbox]
    for name in "exec", "checkpoint", "rollback", "fork":
        assert offers(box, name, "") == [sandbox]
    drive(box, "edit", "1edit00000", box.workspace / "c", "text", "0")
    assert offers(box, "undo", "") == offers(box, "undo", "--to", "") == [committed, "1edit00000"]
    assert offers(box, "log", "") == offers(box, "diff", "") == [kept, committed, "1edit00000", sandbox]
    assert offers(box, "discard", kept, sandbox[:-1]) == [sandbox]
    assert offers(box, "commit", "--force", kept, "") == "files"
    assert offers(box, "exec", sandbox, "--cwd", "") == "directories"
    assert offers(box, "exec", sandbox, "") == "programs"


@pytest.mark.parametrize("words", [("nonsense", ""), ("", ""), ("run", "--nonsense="), ("policy", "x", "")])
def test_nonsense_gets_no_offer(box, words):
    assert offers(box, *words) == []
