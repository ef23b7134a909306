"""--workspace-at, --read SOURCE:TARGET and --empty, on the host's own system."""

import json
import subprocess

import pytest

from daemons import opened_fixture  # noqa: F401
from harness import PYTHON, snapshot, wait_for

AT = "--workspace-at", "/testbed"
SECRET = "sk-" + "live-" + "Zq7Lm2Xv9Rt4Hj5Kw8Pn1Ab3"
MODES = pytest.mark.parametrize("mode", ["overlay", "copy"])


def refusal(box, *flags, **options):
    done = box.stream("true", *flags, **options)
    assert done.returncode == 125
    return done.stderr


@pytest.mark.contract
@MODES
def test_a_workspace_elsewhere_is_changed_and_committed_as_ever(box, mode):
    box.bare("mkdir -p src/lib; echo one > src/lib/a; echo log > log; echo gone > gone")
    script = f"pwd; echo $PWD; mv lib moved; echo more >> ../log; rm /testbed/gone; ! ls {box.workspace} 2>&-"
    report = box.run(script, *AT, "--commit", "--workspace-mode", mode, "-w", "..", cwd=box.workspace / "src")
    assert report["stdout"] == "/testbed/src\n" * 2, report
    assert report["workspace"] == str(box.workspace) and report["disposition"] == "committed"
    assert box.bare("cat src/moved/a log; echo * src/*") == "one\nlog\nmore\nlog src src/moved\n"


def test_a_file_that_the_run_replaces_and_the_host_removes_is_a_conflict(box):
    """Only init's report of the rename tells that the host had the file."""
    box.write("a", "old\n")
    run = box.start("sed -i s/old/new/ a; echo ready; read _", *AT, "--commit", stdin=subprocess.PIPE)
    assert run.stdout.readline() == "ready\n"
    box.bare("rm a")
    assert "on the host meanwhile" in run.communicate("\n")[1] and not (box.workspace / "a").exists()


def test_what_takes_the_workspaces_old_name_is_not_the_workspace(box):
    box.write("a", "host\n")
    report = box.run(f"mkdir {box.workspace}; cd {box.workspace}; echo x > a; mv a b", *AT, "--commit")
    assert report.status == 0 and not report["changes"]
    assert box.bare("cat a; ls") == "host\na\n"


@MODES
def test_secrets_and_masks_move_with_the_workspace(box, mode):
    box.bare(f"echo API_KEY={SECRET} > .env; echo one | tee by-host inside glob.key plain; ln -s inside link")
    masks = "--mask", "by-host", "--mask", "/testbed/inside", "--mask", "/testbed/*.key"
    flags = *AT, "--workspace-mode", mode, "--read", box.top
    look = f"cat .env by-host inside link glob.key plain; ! ls {box.workspace} 2>&-"
    shown = box.output(look, *flags, *masks)
    assert SECRET not in shown and shown.split()[1:] == ["one"]
    control = box.output(look, *flags, "--unmask", ".env")
    assert SECRET in control and control.count("one") == 5


def test_the_old_place_is_covered_in_a_directory_that_is_shown(box):
    project = box.outside / "project"
    box.write(project / ".env", f"API_KEY={SECRET}\n")
    box.write(box.outside / "beside", "beside\n")
    shown = box.output(
        f"cat ../{box.outside}/beside .env; ls -A {project}", *AT, "--read", box.outside, cwd=project
    )
    assert shown.startswith("beside\nAPI_KEY=") and SECRET not in shown and ".env" not in shown


def test_an_open_sandbox_elsewhere_follows_the_host(box, opened):
    box.bare("mkdir src; echo one > src/a")
    sandbox = opened(*AT)
    assert sandbox.output("pwd; cat a", "--cwd", "src") == "/testbed/src\none\n"
    watch = (
        "import ctypes, os; c = ctypes.CDLL(None); fd = c.inotify_init();"
        "c.inotify_add_watch(fd, b'src', 0x80); print(flush=True);"
        "os.read(fd, 4096); print(open('src/a').read(), end='')"
    )
    watcher = box.spawn(*sandbox.command([PYTHON, "-c", watch]))
    watcher.stdout.readline()
    box.bare(f"echo API_KEY={SECRET} > .env; echo two > new; mv new src/a")
    assert watcher.communicate()[0] == "two\n"
    assert SECRET not in sandbox.output("cat .env; echo three >> src/a")
    assert box.cli("commit", sandbox.id).returncode == 0
    assert box.read("src/a") == "two\nthree\n"


@pytest.mark.contract
def test_read_shows_a_source_at_its_target_alone(box):
    box.write(box.outside / "data/a", "data\n")
    box.write(box.outside / "one:/file", "colon\n")
    reads = f"{box.outside}/data:/mnt/data", f"{box.outside}/data/a:/a", f"{box.outside}/one:/file"
    flags = [word for read in reads for word in ("--read", read)]
    assert (
        box.output(f"cat /mnt/data/a /a {reads[2]}; ! touch /mnt/data/b /a 2>&-", *flags)
        == "data\ndata\ncolon\n"
    )
    assert box.output(f"cat /mnt/data/a; ! ls {box.outside}/data 2>&-", *flags[:2]) == "data\n"


def test_a_source_takes_its_masks_to_its_target(box):
    box.write(box.home / ".config/gh/hosts.yml", SECRET)
    box.write(box.home / ".config/plain", "plain\n")
    box.write("data/.env", f"API_KEY={SECRET}\n")
    flags = "--read", "~/.config:/settings", "--read", "data:/data"
    look = "echo new > data/new; cat /settings/plain /data/new /data/.env; grep -r . /settings"
    shown = box.output(f"{look}; ! touch /data/x 2>&-", *flags)
    assert shown.startswith("plain\nnew\nAPI_KEY=") and SECRET not in shown
    assert SECRET in box.output("cat /data/.env", *flags, "--unmask", "data/.env")


def test_a_credential_that_appears_in_a_moved_source_is_masked(box, opened):
    box.write(box.home / ".config/plain", "plain\n")
    sandbox = opened("--read", "~/.config:/settings")
    box.write(box.home / ".config/gh/hosts.yml", SECRET)
    box.write(box.home / ".config/other/file", "other\n")
    wait_for(lambda: "other" in sandbox.output("grep -r . /settings"), "the host's new file")
    assert SECRET not in sandbox.output("grep -r . /settings")


def test_a_mask_holds_for_a_target_that_it_covers_or_matches(box, opened):
    data = box.write(box.outside / "data/a.key", "shown\n").parent
    read, look = ("--read", f"{data}:/mnt/data"), "cat /mnt/data/*.key 2>&-; true"
    assert box.output(look, *read) == box.output(look, *read, "--mask", "/mnt/x*/a.key") == "shown\n"
    for mask in "/mnt", "/mnt/d*", "/m?t/*/a.key", "/mnt/**/*.key", "/mnt/**/data/a.key":
        assert box.output(look, *read, "--mask", mask) == "", mask
    sandbox = opened(*read, "--mask", "/mnt/*/*.key")
    box.write(data / "new.key", "shown\n")
    assert sandbox.output(look) == ""


def test_an_empty_run_that_reads_the_project_gets_placeholders(box, opened):
    box.bare(f"git init -q; mkdir api; echo API_KEY={SECRET} | tee .env api/.env")
    flags, look = ("--empty", "--read", ".:/src"), "cat /src/.env /src/api/.env"
    sandbox = opened(*flags)
    box.bare(f"echo API_KEY={SECRET} > new; mv new .env")
    for shown in box.output(look, *flags), sandbox.output(look):
        assert shown.count("API_KEY=") == 2 and SECRET not in shown
    assert box.output(look, *flags, "--unmask", ".env").count(SECRET) == 1


def test_a_place_that_cannot_be_had_is_refused(box):
    box.write("file")
    data = box.write(box.outside / "data/a").parent
    assert "not an absolute path" in refusal(box, "--workspace-at", "testbed")
    assert "has its own /" in refusal(box, "--workspace-at", "/tmp/..")
    assert "has its own /" in refusal(box, "--read", f"{data}:/dev/data")
    assert "would hide the sandbox's /usr" in refusal(box, "--workspace-at", "/usr")
    assert "cannot be made in /usr, since that is read-only" in refusal(box, "--workspace-at", "/usr/no/such")
    assert "would count as a change" in refusal(box, *AT, "--read", f"{data}:/testbed/data")
    assert "is not a directory" in refusal(box, *AT, "--read", f"{data}:/testbed/file")
    assert "would hide the sandbox's /testbed" in refusal(box, *AT, "--read", f"{data}:/testbed")
    assert "name less" in refusal(box, "--read", "~:/h")
    assert "takes no ':ro'" in refusal(box, "--read", f"{data}:/data:ro")
    assert "takes no target" in refusal(box, "--write", f"{data}:/data")
    assert "cannot serve a hooked call" in box.cli("hook", "install", "claude", *AT).stderr
    assert "No such file" in refusal(box, "--read", "missing:/data")
    assert "cannot hide your home" in refusal(box, *AT, "-w", box.top)
    assert "cannot serve a group" in refusal(box, *AT, "--group", "g")
    assert "cannot serve a group" in refusal(box, "--read", f"{data}:/data", "--group", "g")


def test_policy_check_judges_the_paths_that_a_run_would(box):
    judged = json.loads(box.cli("policy", "check", "--json", *AT, "-c", "true").stdout)["input"]
    assert judged["cwd"] == judged["workspace"] == "/testbed"


def test_an_untrusted_file_can_neither_move_nor_empty_the_workspace(box):
    box.write("specjail.yaml", "image: oci:nowhere\nworkspace: {at: /testbed}\n")
    assert box.output("pwd") == f"{box.workspace}\n"
    box.write("specjail.yaml", "workspace: {empty: true, at: /testbed}\nchanges: {commit: success}\n")
    assert box.output("pwd") == f"{box.workspace}\n"
    assert box.cli("policy", "trust").returncode == 0
    assert box.output("pwd; ls") == "/testbed\n"


@pytest.mark.contract
def test_an_empty_workspace_shows_nothing_of_the_callers_directory(box):
    box.write("private", "mine\n")
    before = snapshot(box.workspace)
    report = box.run(f"pwd; ls -A; echo new > a; ! ls {box.workspace} 2>&-", "--empty")
    assert (report["stdout"], report["workspace"]) == ("/workspace\n", "/workspace"), report
    assert report.kinds == {"a": "added"} and "+new" in report["patch"]
    assert snapshot(box.workspace) == before
    assert box.output("ls -A", "--empty", cwd=box.home) == ""


def test_nothing_of_an_empty_workspace_can_land(box, opened):
    assert "nothing can be committed" in refusal(box, "--empty", "--commit")
    assert "cannot have --write" in refusal(box, "--empty", "--write", box.outside)
    assert "cannot have --workspace-mode direct" in refusal(box, "--empty", "--workspace-mode", "direct")
    kept = box.run("echo new > a", "--empty", "--keep")["kept"]
    assert "+new" in box.cli("diff", kept).stdout
    assert " (empty): " in box.cli("list").stdout and " (empty): " in box.cli("log").stdout
    sandbox = opened("--empty")
    sandbox.output("echo new > a")
    for words in ("commit", kept), ("commit", sandbox.id), ("sync", sandbox.id):
        assert "nothing can be committed" in box.cli(*words).stderr
    assert sandbox.output("cat a") == "new\n"
    assert box.output("ls -A", "--empty") == ""


def test_an_empty_run_takes_no_program_from_the_callers_project(box):
    for top, cause in (box.workspace, "there is no runsc"), (box.outside, "does not tell a version"):
        box.write(top / "bin/runsc", "#!/bin/sh\n", 0o755)
        assert cause in refusal(
            box, "--empty", "--sandbox", "gvisor", env={"PATH": top / "bin", "SPECJAIL_RUNSC": None}
        )
