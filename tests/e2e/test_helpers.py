"""Hostile bytes are parsed by helpers that can reach nothing else. helper_spy.c tries, from inside each."""

import json
import subprocess
from pathlib import Path

import pytest

from commits import Paused
from daemons import opened_fixture  # noqa: F401
from gate import OPA, PRIVATE_KEY, with_rego
from hooked import Agent
from images import busybox_image
from test_group import end_daemons  # noqa: F401
from test_tool_edits import NEW, OLD, USERS, Tools

EVERYTHING = {"secret", "workspace", "write", "socket", "signal"}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    library = tmp_path_factory.mktemp("spy") / "spy.so"
    source = Path(__file__).with_name("helper_spy.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


def spy_on(box, library, confined=True):
    """Puts the spy into the box's next commands. Returns a function that gives what each role has reached."""
    log = box.write(box.top / "spy.log")
    box.env |= {
        "LD_PRELOAD": library,
        "SPY_LOG": log,
        "SPY_SECRET": box.write(box.home / ".ssh/id_ed25519", PRIVATE_KEY),
        "SPY_WORKSPACE": box.write("readme"),
        "SPY_NO_CONFINEMENT": None if confined else 1,
        "DUMMY_TOKEN": "dummy",
    }

    def reached():
        found = {}
        for attempt in map(json.loads, log.read_text().splitlines()):
            found.setdefault(attempt.pop("role"), set()).update(key for key in attempt if attempt[key])
        return found

    return reached


def commit_a_file(box):
    assert box.run("echo new > file", "--commit")["disposition"] == "committed"


def commit_a_key(box):
    box.write("key", PRIVATE_KEY)
    assert box.run("cat key > file", "--commit").status == 121


def show_a_patch(box):
    assert "+new" in box.run("echo new > file", "--keep")["patch"]


def show_a_summary(box):
    assert "1 +" in box.cli("diff", "--stat", box.run("echo new > file", "--keep")["id"]).stdout


def write_a_page(box):
    Agent(box).call("echo new > file")
    assert "<td>new</td>" in box.cli("log", "--html", "-").stdout


def stage_a_file(box):
    box.bare("git init -q; git add readme")
    assert box.run("echo new > file; git add file", "--commit")["disposition"] == "committed"


def merge_with_a_base_from_git(box):
    box.bare("seq 9 > text; touch -d yesterday text; git init -q; git add text")
    run = Paused(box, "sed -i 1d text", "--workspace-mode", "copy")
    box.bare("sed -i 9d text")
    assert box.cli("commit", "--merge", run.finish()["id"]).returncode == 0


def edit_beside_a_tool(box):
    box.write("a", OLD)
    Tools(box).edit("a")
    box.write("a", NEW + USERS)
    assert "+1" in box.cli("log", "--conversation").stdout


def hold_many_paths(box):
    box.bare("git init -q --template=")
    done = box.stream("mkdir .git/hooks; cd .git/hooks; touch $(seq -f pre-%g 9)", "--commit")
    assert "--allow-change .git/hooks\n" in done.stderr


def edit_tracked_settings(box):
    box.bare("git init -q; echo TOKEN=dummy > .env; git add .env; echo A=1 >> .env")
    assert box.output("cat .env") == "TOKEN=dummy\nA=1\n"


def hide_a_token(box):
    box.write(".env", "TOKEN=dummy\n")
    assert box.output("cat .env").startswith("TOKEN=XXXXXXXX")


def mask_a_tracked_file(box):
    box.bare("git init -q; echo text > file; git add file")
    assert box.output("git diff --name-only; cat file", "--mask", "file") == ""


def read_the_workspaces_policy(box):
    box.write("specjail.yaml", "limits: {pids: 77}")
    assert "77" in box.cli("policy", "show").stdout


def mask_an_ignored_file(box):
    box.bare("git init -q; echo .env > .gitignore; git add .gitignore")
    box.write("specjail.yaml", "filesystem: {mask: .env}")
    assert box.run("true").status == 0


def deny_by_rego(box):
    """PCRE2 and the locale come from files, which the helper can no longer open when it needs them."""
    if not OPA:
        pytest.skip("opa is not on PATH")
    rule = 'deny contains "matched" if regex.match(`^echo é+$`, lower(input.text))'
    flags = with_rego(box, f"package specjail.command\n{rule}\n")
    assert "matched" in box.run("echo ÉÉ", *flags).events("gate")[0]["detail"]


def get_a_hint(box):
    report = box.run(["cat", box.write(box.outside / "hidden")])
    assert "--read" in report.events("filesystem")[0]["hint"]


def go_back_to_a_checkpoint(box):
    name = box.cli("open").stdout.strip()
    try:
        assert [box.cli(verb, name).returncode for verb in ("checkpoint", "rollback")] == [0, 0]
    finally:
        box.cli("discard", name)


def pass_a_token(box):
    assert box.run(": --token dummy").status == 0


def measure_the_disk(box):
    assert box.run("echo new > file", "--disk", "10M").status == 0


def install_into_a_project(box):
    box.bare("git init -q")
    assert box.cli("hook", "install", "claude", "--project").returncode == 0
    assert "specjail" in box.read(".claude/settings.json")


def name_a_variable_in_a_project(box):
    box.write(".claude/settings.json", '{"env": {"MINE": "given"}}')
    box.env["MINE"] = "given"
    assert Agent(box).output("echo $MINE") == "given\n"


def keep_settings_in_the_workspace(box):
    box.env["GIT_CONFIG_GLOBAL"] = box.write("settings", "[user]\nname = Me\n[github]\ntoken = dummy\n")


def redact_a_file_of_the_workspace(box):
    keep_settings_in_the_workspace(box)
    shown = box.output("cat settings")
    assert "Me" in shown and "dummy" not in shown


def mask_by_glob(box):
    box.write("sub/a.pem", "dummy")
    assert box.output("cat sub/a.pem", "--mask", "**/*.pem") == ""


def write_a_hook_directly(box):
    report = box.run("touch .envrc", "--workspace-mode", "direct")
    assert ".envrc" in report.events("gate")[0]["detail"]


def write_in_the_home(box):
    assert box.run("echo x > ~/a")["events"][0]["hint"] == "add --write ~/a"


def write_beside_a_part(box):
    flags = ["--cache=c", "--write=../x"]
    box.output("echo 1 > ~/a", *flags)
    assert box.output("cat ~/a", *flags) == "1\n"


def edit_under_a_copy(box):
    name = box.cli("open", "--workspace-mode", "copy").stdout.strip()
    try:
        box.write("later", "new")
        assert box.cli("exec", name, "--", "cat", "later").stdout == "new"
    finally:
        box.cli("discard", name)


def pull_an_image(box):
    assert box.cli("image", "pull", busybox_image(box.top / "layout")).returncode == 0


def collect_and_cache(box):
    line = '{"id": "a", "command": "touch a", "collect": "a"}'
    assert box.cli("batch", "-", "--cache=c", "-o", box.top / "reports", input=line).returncode == 0


def save_an_image(box):
    name = box.cli("open", "--image", busybox_image(box.top / "layout")).stdout.strip()
    try:
        assert box.cli("image", "save", name, "saved").returncode == 0
    finally:
        box.cli("discard", name)


# Each role, something that starts it, and all that it may reach. The gateway is in test_net_gateway.py.
PARSERS = [
    ("scan", commit_a_file, {"workspace"}),
    ("protected", commit_a_file, {"workspace"}),
    ("secrets", commit_a_file, {"workspace"}),
    ("secrets-git", commit_a_key, {"workspace"}),
    ("patch", show_a_patch, {"workspace"}),
    ("summary", show_a_summary, {"workspace"}),
    ("redacted-diff", write_a_page, {"workspace"}),
    ("git-index", stage_a_file, set()),
    ("git-sources", mask_an_ignored_file, {"workspace"}),
    ("git-blob", edit_tracked_settings, set()),
    ("merge", merge_with_a_base_from_git, set()),
    ("merge-base", merge_with_a_base_from_git, set()),
    ("match-edit", edit_beside_a_tool, set()),
    ("held-places", hold_many_paths, set()),
    ("git-skip", mask_a_tracked_file, set()),
    ("placeholders", hide_a_token, set()),
    ("command-secrets", pass_a_token, set()),
    ("yaml", read_the_workspaces_policy, set()),
    ("rego", deny_by_rego, set()),
    ("hints", get_a_hint, set()),
    ("settings-edit", install_into_a_project, set()),
    ("settings-check", install_into_a_project, set()),
    ("settings-env", name_a_variable_in_a_project, set()),
    ("redact", redact_a_file_of_the_workspace, set()),
    ("git-paths", redact_a_file_of_the_workspace, set()),
    ("wildcards", mask_by_glob, set()),
    ("survey", write_a_hook_directly, {"workspace"}),
    ("outside", write_in_the_home, set()),
    ("merge-home", write_beside_a_part, set()),
    ("refresh-copy", edit_under_a_copy, {"workspace"}),
    ("checkpoint", go_back_to_a_checkpoint, set()),
    ("collect", collect_and_cache, set()),
    ("copy-cache", collect_and_cache, set()),
    ("disk-usage", measure_the_disk, set()),
    ("image-manifest", pull_an_image, set()),
    ("image-unpack", pull_an_image, set()),
    ("image-user", pull_an_image, set()),
    ("image-save", save_an_image, set()),
]


@pytest.mark.parametrize("confined", [True, False], ids=["confined", "control"])
@pytest.mark.parametrize(("role", "use", "allowed"), PARSERS, ids=[row[0] for row in PARSERS])
def test_a_parser_reaches_nothing_but_what_it_is_handed(box, library, role, use, allowed, confined):
    reached = spy_on(box, library, confined)
    use(box)
    assert reached()[role] == (allowed if confined else EVERYTHING)


@pytest.mark.parametrize("role", ["yaml", "rego", "scan", "protected", "secrets", "none"])
def test_nothing_is_committed_if_a_parser_crashes(box, library, role):
    if not OPA:
        pytest.skip("opa is not on PATH")
    flags = with_rego(box, 'package specjail.changes\ndeny contains "no" if input.totals.added > 9\n')
    spy_on(box, library)
    done = box.stream("echo new > file", "--commit", *flags, env={"SPY_KILL": role})
    crashed = role != "none"
    assert (done.returncode != 0, (box.workspace / "file").exists()) == (crashed, not crashed)
    assert (f"the {role} helper died" in done.stderr) == crashed


@pytest.mark.parametrize("role", ["placeholders", "none"])
def test_nothing_runs_if_the_search_for_secrets_crashes(box, library, role):
    box.write(".env", "TOKEN=dummy\n")
    spy_on(box, library)
    done = box.stream("cut -c-14 .env", env={"SPY_KILL": role})
    assert (done.returncode, done.stdout) == ((0, "TOKEN=XXXXXXXX\n") if role == "none" else (125, ""))
    assert ("the placeholders helper died" in done.stderr) == (role != "none")


@pytest.mark.parametrize("role", ["command-secrets", "none"])
def test_no_argument_is_logged_if_the_search_of_a_command_crashes(box, library, role):
    spy_on(box, library)
    assert box.stream(": --token dummy", env={"SPY_KILL": role}).returncode == 0
    log = box.cli("log").stdout
    assert "dummy" not in log and ("--token [secret]" if role == "none" else "[left out: ") in log


@pytest.mark.parametrize("role", ["git-skip", "none"])
def test_a_mask_is_unreadable_if_the_reader_of_the_index_crashes(box, library, role):
    """So git cannot commit the empty dummy."""
    box.bare("git init -q; echo text > file; git add file")
    spy_on(box, library)
    done = box.stream("cat file", "--mask", "file", env={"SPY_KILL": role})
    assert (done.returncode, done.stdout) == (0 if role == "none" else 1, "")


@pytest.mark.parametrize("role", ["redact", "git-paths", "none"])
def test_nothing_runs_if_the_redaction_of_settings_crashes(box, library, role):
    keep_settings_in_the_workspace(box)
    box.write("more", "[gitlab]\ntoken = dummy\n[user]\nemail = me\n")
    box.bare("git config --global include.path more")
    spy_on(box, library)
    done = box.stream("git config user.email; grep dummy settings more", env={"SPY_KILL": role})
    assert (done.returncode, done.stdout) == ((1, "me\n") if role == "none" else (125, ""))


@pytest.mark.parametrize("case", ["glob", "direct"])
def test_nothing_runs_if_a_walk_before_the_start_crashes(box, library, case):
    role = "survey" if case == "direct" else "wildcards"
    flags = {"glob": ["--mask", "*.pem"], "direct": ["--workspace-mode", "direct"]}[case]
    spy_on(box, library)
    done = box.stream("echo ran", *flags, env={"SPY_KILL": role})
    assert (done.returncode, done.stdout) == (125, "") and f"the {role} helper" in done.stderr
    assert box.output("echo ran", *flags) == "ran\n"


def test_no_command_runs_on_a_stale_copy_if_its_helper_crashes(box, library, opened):
    spy_on(box, library)
    done = opened("--workspace-mode", "copy", env={"SPY_KILL": "refresh-copy"}).stream("echo ran")
    assert (done.returncode, done.stdout) == (125, "") and "the refresh-copy helper died" in done.stderr
    assert opened("--workspace-mode", "copy").output("echo ran") == "ran\n"


def test_the_disk_limit_holds_if_its_helper_crashes(box, library):
    """All that the file system has gained then counts, so the margins allow for other tests."""
    spy_on(box, library)
    box.env["SPY_KILL"] = "disk-usage"
    command = "for i in $(seq 40); do head -c 3M /dev/zero > /tmp/$i; done"
    assert box.run(command, "--disk", "4M")["outcome"] == "limit"
    assert box.run(command, "--disk", "4G").status == 0


@pytest.mark.parametrize("flags", [["--keep"], []], ids=["kept", "control"])
def test_a_signal_to_the_scan_does_not_lose_a_run_that_is_to_be_kept(box, library, flags):
    spy_on(box, library)
    box.env["SPY_TERMINATE"] = "scan"
    report = box.run("echo new > file", *flags)
    assert (report.status, report["disposition"]) == ((0, "kept") if flags else (125, "rolled_back"))
    assert len(report["changes"]) == len(flags)


def test_a_plain_run_starts_no_parser(box, library):
    box.bare("git init -q; git remote add origin ssh://git@example.org/project; echo PORT=80 > .env")
    reached = spy_on(box, library)
    assert box.output("echo hello") == "hello\n"
    assert reached() == {}


def test_nor_does_a_hooked_call_in_a_home_that_has_been_used(box, library):
    box.bare("git init -q; mkdir -p ~/.cargo/bin")
    assert box.cli("hook", "install", "claude", "--project").returncode == 0
    box.env |= json.loads(box.read(".claude/settings.json"))["env"]
    agent, reached = Agent(box), spy_on(box, library)
    agent.call("mkdir -p ~/.cache/tool ~/work; cd; echo x | tee .cache/tool/a work/a .cargo/bin/a /tmp/a")
    assert "outside" in reached()
    box.write(box.env["SPY_LOG"])
    assert agent.output("echo hello") == "hello\n"
    assert reached() == {}


@pytest.mark.parametrize("named", [True, False], ids=["hook", "control"])
def test_configuration_outside_the_roots_still_names_hooks(box, named):
    """The inspector cannot read these files, or list this directory. The supervisor tells it what matters."""
    box.bare("git init -q; git config include.path ~/work.gitconfig")
    box.write(box.home / "work.gitconfig", "[core]\nhooksPath = ~/hooks\n")
    (box.home / "hooks").mkdir()
    (box.home / "hooks/pre-commit").symlink_to(box.workspace / ("check.sh" if named else "other.sh"))
    report = box.run("echo true > check.sh", "--commit")
    assert (report.status, (box.workspace / "check.sh").exists()) == ((121, False) if named else (0, True))
