"""Copying and listing files, the changes since a checkpoint, and patches that are made late."""

import errno
import os
import pickle
import subprocess

import pytest

from harness import PYTHON
from images import busybox_image, file, hard_link, layer, symlink
from python_package import inside_fixture, opened_fixture, specjail  # noqa: F401

ODD = "-a $(b) 'c'\n" + "\udcff" + "n" * 120

BALLAST = "truncate -s 1M ballast"


def describe(top):
    return {
        str(path.relative_to(top)): os.readlink(path)
        if path.is_symlink()
        else path.is_dir() or (path.read_bytes(), os.access(path, os.X_OK))
        for path in top.rglob("*")
    }


def check_copies(box, sandbox):
    tree = box.outside / "tree"
    (tree / "empty").mkdir(parents=True)
    box.write(tree / "sub/run", "#!/bin/sh\necho ran", 0o755)
    (tree / "sub" / ODD).write_bytes(os.urandom(1_300_000))
    (tree / "sub/link").symlink_to("../empty")
    expected = describe(tree)
    os.mkfifo(tree / "fifo")
    assert sandbox.upload(tree) == ["fifo"] and sandbox.exec("tree/sub/run").stdout == "ran\n"
    listed = [(info.path, info.type) for info in sandbox.list_files("tree", recursive=True)]
    assert listed == [
        ("empty", "directory"),
        ("sub", "directory"),
        (f"sub/{ODD}", "file"),
        ("sub/link", "link"),
        ("sub/run", "file"),
    ]
    assert sandbox.download("tree", box.outside / "back") == [] and describe(box.outside / "back") == expected
    sandbox.upload(tree / "sub/run", "~/bin/")
    sandbox.upload(tree / "sub" / ODD, "~/bin/data")
    assert sandbox.exec("./run; echo $PWD", cwd="~/bin").stdout == sandbox.exec("echo ran; echo ~/bin").stdout
    assert [(info.path, info.size) for info in sandbox.list_files("~/bin")] == [
        ("data", 1_300_000),
        ("run", 18),
    ]
    sandbox.download("~/bin/run", box.outside / "back")
    sandbox.download("~/bin/data", box.outside / "back/data")
    assert describe(box.outside / "back") == expected | {
        "run": expected["sub/run"],
        "data": expected[f"sub/{ODD}"],
    }
    sandbox.write_file("~/note", "text")
    assert sandbox.read_file("~/note") == "text"
    for call in (
        sandbox.read_file,
        sandbox.list_files,
        lambda path: sandbox.download(path, box.outside / "no"),
    ):
        with pytest.raises(FileNotFoundError, match="missing"):
            call("missing")
    assert sorted(os.listdir(box.outside)) == ["back", "tree"]


@pytest.mark.contract
def test_files_and_trees_go_in_and_come_back(box, opened):
    check_copies(box, opened)
    assert not os.listdir(box.workspace)


@pytest.mark.root
def test_root_copies_too_and_owns_what_it_downloads(box, opened):
    opened.write_file("before", "")
    opened.checkpoint("one")
    check_copies(box, opened)
    assert {path.lstat().st_uid for path in box.outside.rglob("*")} == {0}
    assert "+echo ran" in opened.diff("tree/sub/run", since="one")


@pytest.mark.parametrize("empty", [False, True])
@pytest.mark.parametrize("user", [None, "root", "app"])
def test_paths_are_those_of_a_command_in_an_image_and_a_workspace_elsewhere(box, empty, user):
    image = user and busybox_image(box.top / "image", {"/testbed/old": "old\n"}, user=user)
    with specjail.Sandbox(image=image, workspace_at="/testbed", empty=empty) as sandbox:
        assert sandbox.workspace_at == "/testbed"
        assert [info.path for info in sandbox.list_files("/testbed")] == ["old"] * bool(image and empty)
        check_copies(box, sandbox)
        sandbox.checkpoint("one")
        sandbox.write_file("/testbed/new", "new\n")
        assert sandbox.diff("/testbed/new") == sandbox.diff(since="one") and "+new" in sandbox.diff("new")
        if not empty:
            assert sandbox.commit("/testbed/new").changes and os.listdir(box.workspace) == ["new"]


def test_a_download_survives_a_hostile_tar(box):
    """In an image, a command can replace the programs that do the copying."""
    mine = box.write(box.top / "mine", "mine")
    fake = '#!/bin/ash\ncase "$2" in *"printf d"*) printf d; cat /archive;; *) exec ash "$@";; esac'
    archives = [
        layer(file("../../../mine", "theirs")),
        layer(file(str(mine), "theirs")),
        layer(symlink("up", "../../.."), file("up/mine", "theirs")),
        layer(symlink("here", "."), symlink("here/up", ".."), file("up/mine", "theirs")),
        layer(file("cut", bytes(100_000)))[:50_000],
    ]
    with specjail.Sandbox(image=busybox_image(box.top / "image"), empty=True) as sandbox:
        sandbox.write_file("/fake", fake)
        sandbox.exec("chmod +x /fake; mv /fake /bin/sh", check=True)
        for archive in archives:
            sandbox.write_file("/archive", archive)
            with pytest.raises(specjail.FileError):
                sandbox.download(".", box.outside / "new")
        assert os.listdir(box.outside) == []
        sandbox.write_file("/archive", layer(file("fine"), hard_link("linked", "../../../mine")))
        assert sandbox.download(".", box.outside) == ["linked"] and os.listdir(box.outside) == ["fine"]
    assert (mine.read_text(), mine.stat().st_nlink) == ("mine", 1)


def test_a_copy_that_fails_says_why_and_harms_nothing(box, opened):
    mine = box.write(box.outside / "mine", "mine", 0o600)
    hidden = box.write(box.home / ".ssh/id_rsa", "dummy key")
    opened.exec(
        "mkdir d; echo theirs > d/mine; mkfifo fifo; mkdir shut; : > shut/f; chmod 0 shut/f", check=True
    )
    for error, call in [
        (FileNotFoundError, lambda: opened.upload(box.outside / "missing")),
        (FileNotFoundError, lambda: opened.download(hidden, mine)),
        (FileNotFoundError, lambda: opened.download("d/mine", box.outside / "no/such")),
        (FileExistsError, lambda: opened.download("d", box.outside)),
        (FileExistsError, lambda: opened.download("d", mine)),
        (PermissionError, lambda: opened.download("shut", box.outside / "new")),
        (NotADirectoryError, lambda: opened.list_files("d/mine")),
        (IsADirectoryError, lambda: opened.read_file("d")),
        (specjail.FileError, lambda: opened.download("fifo", mine)),
        (specjail.FileError, lambda: opened.download("/dev/zero", mine)),
        (specjail.FileError, lambda: opened.upload(box.outside, "/usr")),
        (specjail.UsageError, lambda: opened.upload("/dev/zero")),
    ]:
        with pytest.raises(error) as caught:
            call()
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), error)
    with pytest.raises(OSError) as caught:
        opened.upload(mine, "/usr/mine")
    assert caught.value.errno in (errno.EROFS, errno.EACCES)
    assert os.listdir(box.outside) == ["mine"] and mine.read_text() == "mine"
    opened.download("d/mine", mine)
    assert (mine.read_text(), mine.stat().st_mode & 0o777) == ("theirs\n", 0o600)


def test_an_upload_takes_only_the_secrets_that_it_names(box):
    token = "API_TOKEN=dummy9Zx1Qw3rTy9Zx1Lk7\n"
    for name in ".ssh/id_rsa", "app/deep/.env", "app/private", "app/plain":
        box.write(box.home / name, token)
    box.write(box.home / "app/.env", "PORT=1\n")
    box.write(box.home / "app/.git/config", '[remote "o"]\nurl = https://me:dummy9Zx1Qw3@example.org/r\n')
    with specjail.Sandbox(empty=True, mask=box.home / "app/private") as sandbox:
        box.write(box.home / ".aws/credentials", token)
        assert {".aws", ".ssh", "app/deep/.env", "app/private", "app/.git/config"} <= set(
            sandbox.upload(box.home, "all")
        )
        assert sandbox.exec("grep -rl dummy9 .; cat all/app/.env").stdout == "./all/app/plain\nPORT=1\n"
        assert (
            sandbox.upload(box.home / ".ssh", "keys")
            == sandbox.upload(box.home / "app/deep/.env", "env")
            == []
        )
        assert sandbox.read_file("keys/id_rsa") == sandbox.read_file("env") == token


def test_a_download_does_not_write_through_a_link(box, opened):
    mine = box.write(box.top / "mine", "mine")
    opened.write_file("f", "theirs")
    for target in mine, box.top / "absent":
        (link := box.outside / target.name).symlink_to(target)
        with pytest.raises(specjail.UsageError, match="is a link"):
            opened.download("f", link)
    opened.download("f", box.outside)
    assert (mine.read_text(), (box.top / "absent").exists()) == ("mine", False)
    assert (box.outside / "f").read_text() == "theirs"


def test_an_upload_past_the_disk_limit_says_where_the_files_went(box):
    (box.outside / "large").write_bytes(bytes(3 << 20))
    with (
        specjail.Sandbox(disk_mb=1) as sandbox,
        pytest.raises(specjail.FileError, match="limit.*'start'.*'fault-1'"),
    ):
        sandbox.upload(box.outside / "large")


def test_no_link_in_a_download_leads_out_of_it(box, opened):
    links = {
        "absolute": "/etc",
        "up": "..",
        "a/top": "..",
        "a/far": "../..",
        "around": "a/top/..",
        "a/in": "../f",
    }
    made = "".join(f"ln -s {target} {name}; " for name, target in links.items())
    opened.exec(f"mkdir -p d/a; cd d; echo x > f; chmod 4777 f; ln f g; mkfifo p; {made}", check=True)
    assert sorted(opened.download("d", box.outside)) == ["a/far", "absolute", "around", "p", "up"]
    program = (b"x\n", True)
    assert describe(box.outside) == {"a": True, "a/top": "..", "a/in": "../f", "f": program, "g": program}
    assert not (box.outside / "f").stat().st_mode & 0o4000


@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_the_changes_since_a_checkpoint(box, mode):
    for name in "kept", "edited", "reverted", "removed", "back", "gone/file", "late", "mode":
        box.write(name, f"{name}\n")
    box.write(".gitignore", "*.o\n")
    box.write(".env", "API_TOKEN=dummy9Zx1Qw3rTy9Zx1Lk7\n")
    with specjail.Sandbox(options={"workspace.mode": mode}) as sandbox:
        sandbox.exec("echo 1 | tee -a edited reverted new same brief; rm back removed")
        sandbox.checkpoint("one")
        assert sandbox.diff(since="one") == "" and sandbox.diff(since="start") == sandbox.diff()
        sandbox.download(".", box.outside / "then")
        sandbox.exec("""echo 2 | tee -a edited new late a.o .env; echo reverted > reverted; echo back > back
            touch same; rm -r brief gone; ln -s kept gone; chmod +x mode""")
        sandbox.download(".", box.outside / "now")
        patch = sandbox.diff(since="one")
        assert "same" not in patch and "removed" not in patch and "dummy9" not in patch
        subprocess.run(["git", "apply"], input=patch, text=True, cwd=box.outside / "then", check=True)
        assert describe(box.outside / "then") == describe(box.outside / "now")
        assert "a.o" not in sandbox.diff(since="one", patch="source")
        assert sandbox.diff("new", since="one").endswith("@@ -1 +1,2 @@\n 1\n+2\n")
        with pytest.raises(specjail.UsageError, match="no checkpoint"):
            sandbox.diff(since="never")
        sandbox.rollback("one")
        assert sandbox.read_file("new") == "1\n"
    assert not box.leftovers()


@pytest.mark.contract
def test_a_large_patch_is_made_when_it_is_read_and_is_never_a_later_one(opened):
    small = opened.exec("echo 0 > f")
    first, unread = opened.exec(f"{BALLAST}; echo 1 > f"), opened.exec("true")
    assert first.report["patch"] is None
    opened.exec("cat f; echo elsewhere > /tmp/f")
    assert first.patch == first.report["patch"] == opened.diff() and first.patch.endswith("+1\n")
    eager, second = opened.exec("echo 2 > f", patch="all"), opened.exec("true")
    copied = pickle.loads(pickle.dumps(opened.exec("true")))
    with pytest.raises(specjail.SpecjailError, match="have changed since"):
        unread.patch  # noqa: B018
    opened.close()
    assert small.patch.endswith("+0\n")
    assert first.patch.endswith("+1\n") and eager.patch.endswith("+2\n") and copied.patch == eager.patch
    with pytest.raises(specjail.ClosedError, match="patch='all'"):
        second.patch  # noqa: B018


def test_a_fault_has_the_patch_of_what_it_rolled_back(opened):
    result = opened.exec("echo lost > f; strace true")
    assert result.disposition == "rolled_back" and result.patch.endswith("+lost\n")


def test_a_write_through_a_mapping_makes_a_patch_stale_too(opened):
    opened.exec(f"{BALLAST}; echo a > f")
    mapping = "import mmap; f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0)\n"
    writer = mapping + "while True: m[0] = ord(input()); print()"
    with opened.start([PYTHON, "-uc", writer]) as process:
        results = []
        for letter in "bc":
            process.stdin.write(f"{letter}\n")
            process.stdout.readline()
            results.append(opened.exec(["true"]))
        with pytest.raises(specjail.SpecjailError, match="have changed since"):
            results[0].patch  # noqa: B018
        assert results[1].patch.endswith("+c\n")
