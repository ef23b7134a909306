"""Bad input gets one clear line and exit 125, and runs nothing. Every subcommand has its help."""

import os
import re

import pytest

from harness import REPOSITORY

SUBCOMMANDS = ["run", "list", "diff", "commit", "discard", "undo", "log", "doctor"]
COMMAND = ["--", "sh", "-c", "echo ran; touch ran"]


def refusal(box, *arguments, **options):
    done = box.cli(*arguments, **options)
    assert (done.returncode, done.stdout) == (125, ""), done
    assert re.fullmatch(r"specjail: [^\x00-\x1f\x7f-\x9f\udc80-\udcff]{10,1100}\n", done.stderr), done.stderr
    assert not (box.workspace / "ran").exists() and box.leftovers() == []
    return done.stderr


def test_the_command_would_have_been_noticed(box):
    assert box.cli("run", *COMMAND).stdout == "ran\n"


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--banana", "unknown option '--banana'; 'specjail run --help'"),
        ("-Z", "unknown option '-Z'"),
        ("--mem 1G", "unknown option '--mem'"),
        ("--stat", "unknown option '--stat'"),
        ("--json=yes", "--json takes no value"),
        ("--memory", "--memory needs a value"),
        ("--memory=", "--memory needs a value"),
        ("--report --json", "--report needs a value"),
        ("--syscalls lax", "--syscalls: 'lax' is not default, strict, debug or lenient"),
        ("--workspace-mode magic", "--workspace-mode: 'magic' is not"),
        ("--sandbox chroot", "--sandbox: 'chroot' is not"),
        ("--commit=maybe", "--commit: 'maybe' is not"),
        ("--env =value", "--env: expected NAME or NAME=VALUE"),
        ("--cache ../x", "--cache: '../x' is not a name"),
        ("-w missing", "workspace 'missing': No such file or directory"),
        ("-w file", "workspace 'file': Not a directory"),
        ("-w loop", "workspace 'loop': Too many levels"),
        ("-w /", "the root directory is too wide"),
        ("-w ..", "the home directory is too wide"),
        ("-w . -w .", "--workspace: it can be given only once"),
        ("--read missing", "--read 'missing': No such file or directory"),
        ("--write /etc/passwd/x", "cannot write in /etc/passwd: Not a directory"),
        ("--report missing/report", "--report 'missing/report': No such file or directory"),
        ("--report .", "--report '.': Is a directory"),
        ("--keep --discard", "--discard contradicts --keep"),
        ("--discard --commit", "--discard contradicts --commit"),
        ("--workspace-mode direct --keep", "nothing to keep"),
        ("--workspace-mode direct --discard", "nothing to discard"),
        ("-c true", "-c takes its text as one argument"),
    ],
)
def test_bad_options_of_run(box, flags, words):
    box.write("file")
    os.symlink("loop", box.workspace / "loop")
    assert words in refusal(box, "run", *flags.split(), *COMMAND)
    assert sorted(os.listdir(box.workspace)) == ["file", "loop"]


@pytest.mark.parametrize(
    "flag, too_much",
    [
        ("--memory", "16777216T"),
        ("--disk", "1025T"),
        ("--timeout", "366d"),
        ("--cpus", "4097"),
        ("--pids", "4294967297"),
    ],
)
def test_bad_numbers(box, flag, too_much):
    nonsense = ["banana", "0", "-1", "+5", "1e3", "0x10", "nan", "inf", "1.2.3", "1,5", ".", "5X", " 5", "M"]
    for value in [*nonsense, too_much, str(2**64 + 2**30), "9" * 400]:
        assert f"{flag}: '{value}' is not a" in refusal(box, "run", flag, value, *COMMAND)


@pytest.mark.parametrize(
    "flags, layer, detail",
    [
        (["--memory", "512M"], "memory", "512M"),
        (["--memory=1.5gib"], "memory", "1.5G"),
        (["--memory", str(1 << 30)], "memory", "1G"),
        (["--disk", "2G", "--disk", "64M"], "disk", "64M"),
        (["--cpus", "0.5", "--timeout", "600"], "cpu", "0.5"),
        (["--pids", "77", "--timeout=10m"], "pids", "77"),
    ],
)
def test_good_numbers(box, flags, layer, detail):
    report = box.run("true", *flags)
    assert (report.status, report["layers"][layer]["detail"].split()[0]) == (0, detail)


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("", "no command given"),
        ("banana", "unknown command 'banana'"),
        ("--banana", "unknown option '--banana'"),
        ("--json run true", "unknown option '--json'"),
        ("help banana", "unknown command 'banana'"),
        ("run", "run needs a command"),
        ("run --keep --", "run needs a command"),
        ("run -c", "-c needs a value"),
        ("run -c a -c b", "only once"),
        ("list extra", "unexpected argument 'extra'"),
        ("diff", "diff needs the ID"),
        ("redo a b", "unexpected argument 'b'"),
        ("commit", "commit needs the ID"),
        ("discard", "either the ID of a kept run or --all"),
        ("discard --all a", "either the ID of a kept run or --all"),
        ("log -n 0", "'0' is not a whole number"),
        ("doctor --profile deep", "'deep' is not basic or full"),
    ],
)
def test_bad_command_lines(box, arguments, words):
    assert words in refusal(box, *arguments.split())


@pytest.mark.parametrize("before", [[], ["list"], ["run", "--memory"], ["run", "-w"], ["run", "--read"]])
def test_echoed_text_stays_text(box, before):
    after = COMMAND if "run" in before else []
    assert r"'%s%n\x1b[2J\n\xc2\x9b\xff'" in refusal(box, *before, b"%s%n\x1b[2J\n\xc2\x9b\xff", *after)


@pytest.mark.parametrize(
    "flag, words",
    [("--memory", "such as 512M or 2G"), ("--syscalls", "debug or lenient"), ("-w", "too long")],
)
def test_long_text_leaves_room_for_the_reason(box, flag, words):
    assert words in refusal(box, "run", flag, "x" * 100000, *COMMAND)


@pytest.mark.parametrize("flags", [["--evn=TOKEN=dummy"], ["--env", "A B=dummy"], ["-eTOKEN=dummy"]])
def test_a_value_is_not_echoed(box, flags):
    assert "dummy" not in refusal(box, "run", *flags, *COMMAND)


def test_repeats_have_a_limit(box):
    assert "at most 1000 times" in refusal(box, "run", *["--env", "A"] * 1001, *COMMAND)


def test_current_directory_that_is_gone(box):
    done = box.call(
        "sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "sh", *box.command("echo ran")
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert "current directory" in done.stderr


def test_bad_input_leaves_an_earlier_report_alone(box):
    path = box.write(box.outside / "report.json", "earlier")
    for flags in ["--memory", "banana"], ["-w", "missing"]:
        refusal(box, "run", "--report", path, *flags, *COMMAND)
    assert path.read_text() == "earlier"


def test_the_commands_words_are_its_own(box):
    words = ["--json", "--help", "--", "", "a b", "$HOME", "*"]
    for separator in [], ["--"]:
        done = box.cli("run", *separator, "printf", "[%s]", *words)
        assert done.stdout == "".join(f"[{word}]" for word in words)


def test_overview_and_version(box):
    for spelling in "--help", "-h", "help":
        done = box.cli(spelling)
        assert (done.returncode, done.stderr) == (0, "")
        assert set(SUBCOMMANDS) <= set(re.findall(r"^  (\w+)  ", done.stdout, re.M))
    assert re.fullmatch(r"specjail \d+\.\d+\.\d+\S*\n", box.cli("--version").stdout)


def test_the_overview_groups_the_commands_by_task(box):
    groups = dict(re.findall(r"^(\w.*):\n((?:  .*\n)+)", box.cli("--help").stdout, re.M))
    names = {title: re.findall(r"^  (\w+(?: \w+)?)  ", rows, re.M) for title, rows in groups.items()}
    assert names["Look back and rewind"] == ["log", "undo", "redo", "prune"]
    listed = sum(names.values(), [])
    assert listed[0] == "run" and len(listed) == len(set(listed))
    assert re.findall(r"^(\w.*):$", box.cli("image", "--help").stdout, re.M) == ["Manage images"]


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_help(box, subcommand):
    done = box.cli(subcommand, "--help", env={"HOME": None})
    assert (done.returncode, done.stderr) == (0, "")
    assert f"\nUsage: specjail {subcommand} " in done.stdout
    assert box.cli(subcommand, "-h").stdout == box.cli("help", subcommand).stdout == done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 100
    assert not box.state.exists()


def test_help_names_every_back_end_and_sets_each_value_apart(box):
    text = box.cli("run", "--help").stdout
    assert re.search(r"--sandbox KIND .*process.*gvisor.*microvm", text)
    assert not re.search(r"--[\w-]+ [A-Z]{2,}[a-z]", text)


def test_the_manual_has_every_subcommand_and_option(box):
    manual = (REPOSITORY / "docs/cli.md").read_text()
    for subcommand in re.findall(r"^  (\w+(?: \w+)?)  ", box.cli("--help").stdout, re.M):
        assert f"specjail {subcommand}" in manual
        options = re.findall(
            r"^  (?:-\w,|   ) (--[\w-]+)", box.cli(*subcommand.split(), "--help").stdout, re.M
        )
        assert options and [name for name in options if not re.search(rf"{name}(?![\w-])", manual)] == []
