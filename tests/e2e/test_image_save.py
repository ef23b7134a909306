"""`specjail image save`: an open sandbox's files become an image."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from daemons import opened_fixture  # noqa: F401
from harness import snapshot
from images import busybox_image, directory

IDENTITIES = pytest.mark.parametrize("starter", ["user", pytest.param("root", marks=pytest.mark.root)])
FILES = dict.fromkeys(("/opt/gone", "/opt/edited", "/opt/again/old", "/opt/moved/f", "/opt/flat"), "old\n")
SOURCES = "deb http://mirror.test/ stable main\n"
APT = {"/etc/apt/sources.list": SOURCES, "/etc/apt/apt.conf.d/own": ""}
LISTING = (
    "cd {}; find . -type d | sort | xargs stat -c '%n %A %Y'; "
    "find . ! -type d | sort | xargs stat -c '%N %A %Y %h %s'; find . -type f | sort | xargs md5sum"
)


def image(box, *arguments, **options):
    return "--image", busybox_image(box.outside / "layout", *arguments, **options)


def listed(box):
    return json.loads(box.cli("image", "list", "--json").stdout)


def tree(box, name):
    return next(Path(image["root"]) for image in listed(box) if name in image["names"])


def save(box, sandbox, name="saved"):
    """Returns the tree."""
    done = box.cli("image", "save", sandbox.id, name)
    assert done.returncode == 0, done.stderr
    assert done.stdout == f"sha256:{tree(box, name).parent.name}\n"
    return tree(box, name)


@pytest.mark.contract
@IDENTITIES
def test_a_run_finds_what_the_sandbox_had(box, opened, starter):
    flags = image(box, FILES, ["FROM=image"], entries=[directory("opt/shut", 0o555)])
    sandbox = opened(*flags)
    base = snapshot(tree(box, flags[1]), times=True)
    sandbox.output(
        "cd /opt; rm -r gone again flat; mkdir again flat; echo new | tee -a edited again/new flat/f shut/f;"
        "mv moved there; ln edited linked; ln -s /nowhere link; chmod 0 shut/f; chmod 1777 flat"
    )
    expected = sandbox.output(LISTING.format("/opt"))
    waiting = sandbox.start("echo; read line; echo $line", stdin=subprocess.PIPE)
    root = save(box, sandbox)
    assert waiting.communicate("goes on\n")[0] == "goes on\n"
    sandbox.output("echo later > /opt/edited")
    assert snapshot(tree(box, flags[1]), times=True) == base
    assert box.cli("discard", sandbox.id).returncode == box.cli("image", "remove", flags[1]).returncode == 0
    assert box.output(LISTING.format("/opt") + "; echo $FROM", "--image", "saved") == expected + "image\n"
    assert {path.lstat().st_uid for path in root.rglob("*")} == {os.geteuid()}


def test_what_is_specjails_or_the_hosts_is_left_out(box, opened):
    box.write(".env", "API_KEY=dummy-key-0123456789abcdef\n")
    shown = box.write(box.outside / "shown", "host")
    flags = image(box, APT | {"/etc/masked": "image"}, working_dir="/made/for/it")
    sandbox = opened(
        *flags,
        *("--read", f"{shown}:/data/deep/file", "--read", f"{shown}:/used/file", "--mask", "/etc/masked"),
        *("--credential", "github", "--secret", "TOKEN@api.test"),
        env={"TOKEN": "dummy-token-0123456789abcdef", "GH_TOKEN": "ghp_" + "dummy0" * 6},
    )
    script = f"echo new > {box.workspace}/new; echo own > /used/own;"
    script += "touch /etc/hosts /etc/apt/*/*; cat /etc/apt/*.list"
    assert "https:" in sandbox.output(script + "; mv /etc/apt /etc/was; mv /etc/was /etc/apt")
    saved, base = snapshot(save(box, sandbox)), snapshot(tree(box, flags[1]))
    assert {path for path in saved | base if saved.get(path) != base.get(path)} == {"used", "used/own"}


def test_an_edit_of_a_supplied_file_is_the_commands_own(box, opened):
    sandbox = opened(*image(box, APT), "--allow-host", "mirror.test")
    sandbox.output("echo '# mine' >> /etc/apt/sources.list")
    assert (save(box, sandbox) / "etc/apt/sources.list").read_text().endswith("main\n# mine\n")


@pytest.mark.parametrize("mode", ["overlay", "copy"])
@IDENTITIES
def test_with_empty_the_working_directory_is_saved(box, opened, mode, starter):
    flags = image(box, FILES | {"/opt/masked": "image\n"}, working_dir="/opt")
    sandbox = opened(*flags, "--empty", "--workspace-mode", mode, "--mask", "/opt/masked")
    sandbox.output("rm -r gone again; mkdir again; echo new | tee -a edited again/new /outside")
    save(box, sandbox)
    report = box.run(
        "cat /outside masked edited; find . -type f | sort; echo x > flat", "--image", "saved", "--empty"
    )
    expected = "new image old new ./again/new ./edited ./flat ./masked ./moved/f"
    assert report["stdout"].split() == expected.split()
    assert report.kinds == {"flat": "modified"}


@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_changes_beside_a_masked_file_are_saved(box, opened, mode):
    flags = image(box, {"/opt/a/b/masked": "image", "/opt/a/gone": ""}, working_dir="/opt")
    sandbox = opened(*flags, "--empty", "--workspace-mode", mode, "--mask", "/opt/a/b/masked")
    sandbox.output("printf new > a/b/new; rm a/gone; cat a/b/masked > a/seen; true")
    top = save(box, sandbox) / "opt/a"
    found = {str(path.relative_to(top)): path.read_text() for path in top.rglob("*") if path.is_file()}
    assert found == {"b/masked": "image", "b/new": "new", "seen": ""}


def test_an_empty_workspace_that_the_image_lacks_and_a_save_over_the_base(box, opened):
    assert box.cli("image", "pull", image(box)[1], "saved").returncode == 0
    for line in "12":
        sandbox = opened("--image", "saved", "--empty")
        sandbox.output(f"echo {line} >> file")
        save(box, sandbox)
        assert sandbox.output("cat /etc/group") and box.cli("discard", sandbox.id).returncode == 0
    assert box.output("cat file", "--image", "saved", "--empty") == "1\n2\n" and len(listed(box)) == 2


def test_what_a_command_plants_stays_in_the_image(box, opened):
    box.write(box.outside / "victim/file", "host")
    before = snapshot(box.outside / "victim", times=True)
    sandbox = opened(*image(box, FILES))
    sandbox.output(f"ln -s {box.outside}/victim /link; rm -r /opt; ln -s {box.outside}/victim /opt")
    save(box, sandbox, "links")
    sandbox = opened("--image", "links")
    sandbox.output(
        "rm /link; mkdir /link; echo inside > /link/file; chmod 6755 /link/file; mkfifo /fifo; chmod 0 /link;"
        "cd /tmp; for i in $(seq 30); do mkdir $(printf %0200d 0); cd -P 0*; done; chmod 0 /"
    )
    root = save(box, sandbox)
    assert snapshot(box.outside / "victim", times=True) == before and (root / "opt").is_symlink()
    assert box.output("stat -c %a /link /link/file; cat /link/file", "--image", "saved") == "0\n755\ninside\n"
    assert (root / "fifo").is_fifo()
    assert not [name for name in os.listxattr(root / "tmp") if "overlay" in name]


def test_an_image_is_kept_for_a_sandbox_and_its_fork(box, opened):
    flags = image(box)
    sandbox = opened(*flags)
    fork = box.cli("fork", sandbox.id).stdout.strip()
    for name in sandbox.id, fork:
        assert "is in use" in box.cli("image", "remove", flags[1]).stderr
        assert box.cli("discard", name).returncode == 0
    assert box.cli("image", "remove", flags[1]).returncode == 0


def test_what_cannot_be_saved(box, opened):
    assert "only one opened with --image" in box.cli("image", "save", opened().id, "saved").stderr
    assert "0123456789" in box.cli("image", "save", "0123456789", "saved").stderr
    sandbox = opened(*image(box))
    assert "cannot name an image" in box.cli("image", "save", sandbox.id, "oci:name").stderr
    with sandbox.control() as control:
        assert "cannot name an image" in control.call("save_image", name="../name")["error"]["message"]
    box.compile(
        "probe", "#include <sys/ptrace.h>\nint main() { ptrace(PTRACE_TRACEME, 0, 0, 0); }", "-static"
    )
    assert sandbox.stream("echo bad > /bad; ./probe").returncode == 123
    assert not (save(box, sandbox) / "bad").exists()
    assert box.cli("rollback", sandbox.id, "fault-1").returncode == 0
    assert (
        "with a violation" in box.cli("image", "save", sandbox.id, "other").stderr and len(listed(box)) == 2
    )
