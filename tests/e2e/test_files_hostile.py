"""A guest's kernel that sends the file server whatever it likes gets no more than a command has."""

import json
import os
from pathlib import Path

import pytest

from daemons import descendants
from harness import PYTHON, SPECJAIL, snapshot

CLIENT = Path(__file__).with_name("fuse_client.py").read_text()
SYSTEM_FILE = "/usr/bin/env"


@pytest.fixture
def sandbox():
    return "process"


@pytest.fixture
def box(box):
    plain = box.command
    box.command = lambda *arguments: [f"{SPECJAIL}-files", *plain(*arguments)[1:]]
    box.env["FILES_DRIVER"] = "socket"
    return box


def expect(box, expected, *flags, under=()):
    """`expected` maps expressions for fuse_client.py to their results."""
    results = json.loads(box.output([PYTHON, "-ISc", CLIENT, *expected], *flags, under=under))
    assert dict(zip(expected, results, strict=True)) == expected


CHANGES = [
    "write('{}/f')",
    "handle(node('{}/f'), os.O_RDONLY | os.O_TRUNC)",
    "truncate('{}/f')",
    "chmod('{}/f')",
    "setxattr('{}/f', 'user.a')",
    "create('{}/new')",
    "mknod('{}/pipe', stat.S_IFIFO)",
    "link('{0}/f', '{0}/twin')",
    "rename('{0}/f', '{0}/g')",
    "unlink('{}/old')",
]


def test_what_is_read_only_stays_so(box):
    for top in box.workspace, box.outside:
        for name in "f", "old":
            box.write(top / name, "text", 0o666)
    before = snapshot(box.outside, times=True)
    refused = {change.format(box.outside): "EROFS" for change in CHANGES}
    file = box.outside / "f"
    ways_round = {
        f"read('{file}')": "text",
        f"write_handle(handle(node('{file}')))": "EBADF",
        f"call(FALLOCATE, 0, pack('QQQI4x', handle(node('{file}')), 0, 1, 3))": "EBADF",
        f"call(SETATTR, node('.'), pack('I4xQ72x', 8 | 64, handle(node('{file}'))))": "EINVAL",
        f"link('{file}', 'mine')": "EXDEV",
        f"rename('{file}', 'mine')": "EXDEV",
    }
    expect(
        box, refused | ways_round | {change.format("."): "ok" for change in CHANGES}, "--read", box.outside
    )
    assert snapshot(box.outside, times=True) == before


@pytest.mark.parametrize("mode", ["overlay", "copy", "direct"])
def test_masks_hold(box, mode):
    box.write("deep/secret", "dummy")
    box.write("vault/key", "dummy")
    hidden = box.write(box.outside / "unshown", "dummy")
    expect(box, {"read('deep/secret')": "dummy", "listdir('vault')": ["key"]}, "--workspace-mode", mode)
    tries = {
        "read('deep/secret')": "",
        "listdir('vault')": [],
        "read('vault/key')": "ENOENT",
        "unlink('deep/secret')": "EBUSY",
        "rename('deep/secret', 'deep/bare')": "EBUSY",
        "rename('vault', 'bare')": "EBUSY",
        "link('deep/secret', 'twin')": "EXDEV",
        f"read('{hidden}')": "ENOENT",
    }
    expect(box, tries, "--mask", "deep/secret", "--mask", "vault", "--workspace-mode", mode)


def test_links_are_never_followed(box):
    box.bare("mkdir d; echo 1 >d/f; chmod 644 d/f; ln -s d way; ln -s d/f file; ln -s made dangling")
    tries = {
        "call(READLINK, node('file')).decode()": "d/f",
        "read('d/f')": "1\n",
        "read('way/f')": "ENOTDIR",
        "read('file')": "EACCES",
        "listdir('way')": "ENOTDIR",
        "create('way/new')": "ENOTDIR",
        "create('dangling')": "ESTALE",
        "truncate('file')": "EINVAL",
        "chmod('file')": "ENOTSUP",
        "setxattr('file', 'user.a')": "EPERM",
        "link('file', 'twin') or os.readlink('twin')": "d/f",
        # A directory that the server knows turns into a link behind its back.
        "os.mkdir('e') or (e := node('e'), os.rmdir('e'), os.symlink('d', 'e'), lookup(e, 'f'))": "ESTALE",
        "oct(os.stat('d/f').st_mode) + read('d/f')": "0o1006441\n",
        "os.stat('made')": "ENOENT",
    }
    expect(box, tries)


def test_only_files_and_directories_are_opened(box):
    tries = {
        "mknod('pipe', stat.S_IFIFO | 0o666)": "ok",
        "mknod('socket', stat.S_IFSOCK | 0o666)": "ok",
        "read('pipe')": "EACCES",
        "read('socket')": "EACCES",
        "create('pipe')": "ESTALE",
        "listdir('pipe')": "ENOTDIR",
        "mknod('whiteout', stat.S_IFCHR)": "EPERM",
        "rename('pipe', 'moved', 4)": "EINVAL",
        "setxattr('.', 'trusted.overlay.opaque')": "ENOTSUP",
    }
    expect(box, tries)


@pytest.mark.parametrize(("top", "name"), [("/proc", "1"), ("/dev", "null"), ("/sys", "kernel")])
def test_the_kernels_own_files_are_not_served(box, top, name):
    tries = {f"listdir('{top}')": [], f"node('{top}/{name}')": "ENOENT", f"create('{top}/x')": "EACCES"}
    expect(box, tries | {f"os.stat('{top}')": "ok"})


def test_direct_mode_makes_nothing_setuid(box):
    tries = {"create('a', 0o755)": "ok", "chmod('a', 0o4755)": "EPERM", "create('b', 0o4755)": "EPERM"}
    expect(box, tries, "--workspace-mode", "direct")
    assert os.listdir(box.workspace) == ["a"] and (box.workspace / "a").stat().st_mode == 0o100755


def test_malformed_requests_are_refused(box):
    box.write("f", "1")
    tries = {f"lookup(node('.'), {name!r})": "EINVAL" for name in ("", ".", "..", "../project", "/etc")} | {
        "lookup(ROOT, 'x' * 256)": "ENAMETOOLONG",
        "call(LOOKUP, ROOT, b'etc')": "EINVAL",
        "call(RENAME, node('.'), pack('Q', ROOT) + texts('f'))": "EINVAL",
        "call(SYMLINK, node('.'), b'a\\0b')": "EINVAL",
        "call(SETATTR, node('f'), b'1234')": "EINVAL",
        "write_handle(handle(node('f'), os.O_WRONLY), size=4096)": "EINVAL",
        "call(SETXATTR, node('f'), pack('II', 4096, 0) + texts('user.a'))": "EINVAL",
        "read_handle(handle(node('f')), 1 << 31)": "EINVAL",
        "call(GETXATTR, node('f'), pack('I4x', 1 << 31) + texts('user.a'))": "EINVAL",
        "send(BATCH_FORGET, 0, pack('I4x', 1 << 30)) or read('f')": "1",
        "send(FORGET, ROOT, pack('Q', 1 << 63)) or read('f')": "1",
        "(h := handle(f := node('f')), send(FORGET, f, pack('Q', 99)), read_handle(h).decode())[2]": "1",
        "call(GETATTR, 0, bytes(16))": "ESTALE",
        "call(GETATTR, 1 << 40, bytes(16))": "ESTALE",
        "read_handle(1 << 40)": "EBADF",
        "read_handle(handle(node('f')), opcode=READDIRPLUS)": "EBADF",
        "[call(RELEASE, 0, pack('Q16x', h)) for h in [handle(node('f'))] * 2]": "EBADF",
        "call(IOCTL, node('f'), bytes(32))": "ENOSYS",
        "call(4096, 0)": "ENOSYS",
        "call(INIT, 0, pack('4I', 7, 8, 0, 0))": "EPROTO",
        "read('f')": "1",
    }
    expect(box, tries)


@pytest.mark.parametrize("length", [39, 1 << 20])
def test_a_length_out_of_bounds_ends_the_server(box, length):
    expect(box, {"call(STATFS, ROOT)": "ok", f"call(STATFS, ROOT, length={length})": "EPIPE"})


def test_nodes_cost_no_descriptors(box):
    box.bare("mkdir $(seq 1500); for n in $(seq 1500); do echo $n >$n/f; done")
    tries = {"str(len({node(f'{n + 1}/f') for n in range(1500)}))": "1500", "read('1/f')": "1\n"}
    expect(box, tries, under=["prlimit", "--nofile=256:256"])


def test_open_files_leave_descriptors_for_lookups(box):
    box.bare("touch $(seq 200)")
    tries = {"[handle(node(str(n + 1))) for n in range(200)]": "ENFILE", "node('200')": "ok"}
    tries["call(RELEASE, 0, pack('Q16x', 1)) or read('200')"] = ""
    expect(box, tries, under=["prlimit", "--nofile=256:256"])


def test_only_settled_files_of_others_in_read_only_places_share_a_handle(box):
    fresh = box.write(box.outside / "f", "text")
    box.write("f", "text")
    has_time = "str(handle(node('{}')) >> 32 > 0)".format
    tries = {has_time(SYSTEM_FILE): "True", has_time(fresh): "False", has_time("f"): "False"}
    expect(box, tries, "--read", box.outside)


def test_a_shared_handle_lasts_until_its_node_is_forgotten(box):
    tries = {
        f"str(len({{handle(node('{SYSTEM_FILE}')) & 0xFFFFFFFF for _ in range(200)}}))": "1",
        "[call(RELEASE, 0, pack('Q16x', 1)) for _ in range(2)] and read_handle(1, 4).hex()": "7f454c46",
        "write_handle(1)": "EBADF",
        f"send(FORGET, node('{SYSTEM_FILE}'), pack('Q', 200)) or read_handle(1, 4).hex()": "7f454c46",
        f"send(FORGET, node('{SYSTEM_FILE}'), pack('Q', 2)) or read_handle(1)": "EBADF",
    }
    expect(box, tries, under=["prlimit", "--nofile=256:256"])


def test_shared_handles_leave_room_for_others(box):
    programs = [str(path) for path in Path("/usr/bin").iterdir() if not path.is_symlink()][:200]
    each = f"[call(RELEASE, 0, pack('Q16x', handle(node(path)))) for path in {programs}] and 'ok'"
    box.bare("touch $(seq 50)")
    tries = {each: "ok", "[handle(node(str(n + 1))) for n in range(50)] and 'ok'": "ok"}
    expect(box, tries, under=["prlimit", "--nofile=256:256"])


@pytest.mark.parametrize(
    ("flags", "seconds"), [((), "60"), (("--workspace-mode", "direct"), "1"), (("--group", "g"), "1")]
)
def test_names_are_remembered_for_long_only_where_nobody_else_makes_them(box, flags, seconds):
    box.write("f")
    lifetime = "str(struct.unpack_from('Q', call(LOOKUP, node('.'), texts('{}')), 16)[0])".format
    expect(box, {lifetime("f"): seconds, lifetime("missing"): seconds}, *flags)


def test_the_server_is_confined(box):
    run = box.start("echo up; exec sleep 600")
    assert run.stdout.readline() == "up\n"
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in descendants(run.pid)[1:]]
    (status,) = (text for text in statuses if text.startswith("Name:\tspecjail-fuse\n"))
    fields = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
    assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")
    assert [int(fields[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")] == [0, 0, 0]
    run.terminate()
    run.wait()
