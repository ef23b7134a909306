"""Landlock holds by itself, on every ABI, and so do the mounts. landlock_spy.c takes the other away."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import pytest

from attempts import attempt, refusal
from harness import PYTHON, snapshot
from sealed import WITH_PRELOAD, sealed, stand_in

CREATE_RULESET = 444
NEWEST_KNOWN = 11
# Each ABI that changed them, with all the file rights, network rights and scopes that it has.
RIGHTS = {
    2: [0x3FFF, 0, 0],
    3: [0x7FFF, 0, 0],
    4: [0x7FFF, 3, 0],
    5: [0xFFFF, 3, 0],
    6: [0xFFFF, 3, 3],
    9: [0x1FFFF, 3, 3],
    10: [0x1FFFF, 15, 3],
}

syscall = ctypes.CDLL(None).syscall
ABI = syscall(CREATE_RULESET, None, ctypes.c_size_t(0), 1)


def need(abi):
    if abi > ABI:
        pytest.skip(f"this kernel has only Landlock ABI {ABI}")


def kernel_accepts(field, bit):
    handled = (ctypes.c_uint64 * 3)()
    handled[field] = 1 << bit
    ruleset = syscall(CREATE_RULESET, handled, ctypes.c_size_t(ctypes.sizeof(handled)), 0)
    return ruleset >= 0 and not os.close(ruleset)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    library = tmp_path_factory.mktemp("spy") / "spy.so"
    source = Path(__file__).with_name("landlock_spy.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library], check=True)
    return library.read_bytes()


@pytest.fixture
def spy(box, library):
    """The words that start specjail with the spy in it."""
    path = box.write(box.top / "spy.so", library)
    return lambda *wishes, mounts=None: [
        *sealed(WITH_PRELOAD | (mounts or {})),
        "env",
        f"LD_PRELOAD={path}",
        *wishes,
    ]


def domain(box, *flags, under):
    return json.loads(box.output(["/bin/cat", "/tmp/landlock"], *flags, under=under))


def test_the_report_names_the_abi(box):
    assert box.run("true")["layers"]["landlock"] == {"enforced": True, "detail": f"ABI {ABI}"}


def test_proc_is_mounted_writable_and_only_landlock_guards_it(box):
    tries = ["write('/proc/self/comm', flags=0)", "str(os.statvfs('/proc').f_flag & os.ST_RDONLY)"]
    assert attempt(box, tries) == ["EACCES", "0"]
    assert attempt(box, tries, "--syscalls", "debug") == ["ok", "0"]


def test_every_right_and_scope_of_this_kernel_is_handled(box, spy):
    if ABI > NEWEST_KNOWN:
        pytest.skip(f"Landlock ABI {ABI} is newer than specjail")
    offered = [sum(kernel_accepts(field, bit) << bit for bit in range(64)) for field in range(3)]
    assert domain(box, "--syscalls", "strict", under=spy())["handled"] == offered


@pytest.mark.parametrize("abi", RIGHTS)
def test_each_abi_is_used_in_full(box, spy, abi):
    need(abi)
    assert domain(box, "--syscalls", "strict", under=spy(f"SPY_ABI={abi}"))["handled"] == RIGHTS[abi]
    work = ["os.mkdir('d')", "write('f')", "os.rename('f', 'd/f')", "os.truncate('d/f', 0)", "os.openpty()"]
    assert attempt(box, work, under=spy(f"SPY_ABI={abi}")) == ["ok"] * len(work)


def test_abi_1_is_not_enough(box, spy):
    assert "only ABI 1" in refusal(box, under=spy("SPY_ABI=1"))


WRITES = {
    "write_file": "write('/opt/file', flags=0)",
    "truncate": "os.truncate('/opt/file', 0)",
    "remove_dir": "os.rmdir('/opt/directory')",
    "remove_file": "os.unlink('/opt/file')",
    "make_dir": "os.mkdir('/opt/new')",
    "make_reg": "os.mknod('/opt/new')",
    "make_sock": "os.mknod('/opt/new', stat.S_IFSOCK)",
    "make_fifo": "os.mkfifo('/opt/new')",
    "make_sym": "os.symlink('file', '/opt/new')",
    "refer": "os.link('/opt/file', '/opt/directory/new')",
    # A whiteout is the one device that needs no capability.
    "make_char": "os.mknod('/opt/new', stat.S_IFCHR, 0)",
}


@pytest.mark.parametrize("right", WRITES)
def test_the_system_cannot_be_written_even_on_a_writable_mount(box, spy, right):
    need(3 if right == "truncate" else 2)
    opt = stand_in(box, "/opt")
    box.write(opt / "file", "system")
    (opt / "directory").mkdir()
    under = spy("SPY_WRITABLE_MOUNTS=1", mounts={"/opt": opt})
    assert attempt(box, [WRITES[right], "read('/opt/file')"], under=under) == ["EACCES", "system"]
    assert attempt(box, [WRITES[right]], under=[*under, "SPY_NO_LANDLOCK=1"]) == ["ok"]


def test_the_mounts_hold_without_landlock(box, spy):
    opt = stand_in(box, "/opt")
    box.write(opt / "file", "system")
    (opt / "directory").mkdir()
    under = spy("SPY_NO_LANDLOCK=1", mounts={"/opt": opt})
    # Landlock has no say in these three.
    attributes = ["os.chmod('/opt/file', 0o600)", "os.utime('/opt/file')", "os.chown('/opt/file', -1, -1)"]
    tries, before = [*WRITES.values(), *attributes], snapshot(opt, times=True)
    assert attempt(box, tries, under=under) == ["EROFS"] * len(tries)
    assert snapshot(opt, times=True) == before
    assert attempt(box, attributes, under=[*under, "SPY_WRITABLE_MOUNTS=1"]) == ["ok"] * 3


@pytest.mark.parametrize("mode", ["overlay", "direct"])
@pytest.mark.parametrize(
    "wishes, result",
    [
        ([], "EROFS"),
        (["SPY_NO_LANDLOCK=1"], "EROFS"),
        (["SPY_WRITABLE_MOUNTS=1"], "EACCES"),
        (["SPY_NO_LANDLOCK=1", "SPY_WRITABLE_MOUNTS=1"], "ok"),
    ],
    ids=["both", "mounts", "landlock", "neither"],
)
def test_either_layer_alone_keeps_the_host_unchanged(box, spy, mode, wishes, result):
    opt = stand_in(box, "/opt")
    files = [box.write(place / "file", "-") for place in (opt, box.outside)]
    (box.workspace / "link").symlink_to("/opt/file")
    paths = ["/opt/file", "link", "/proc/self/root/opt/file", files[1], "/new"]
    tries = [f"write('{path}')" for path in paths]
    flags = ["--workspace-mode", mode, "--read", files[1]]
    assert attempt(box, tries, *flags, under=spy(*wishes, mounts={"/opt": opt})) == [result] * len(tries)
    assert [file.read_text() for file in files] == ["x" if result == "ok" else "-"] * 2


def test_no_block_device_can_be_made(box, spy):
    tries = ["os.mknod('/tmp/disk', stat.S_IFBLK, 0)"]
    assert attempt(box, tries) == ["EACCES"]
    assert attempt(box, tries, under=spy("SPY_NO_LANDLOCK=1")) == ["EPERM"]


SERVE_AND_RUN = """
import os, socket, subprocess, sys
server = socket.socket(socket.AF_UNIX)
server.bind(sys.argv[1])
server.listen()
status = subprocess.call(sys.argv[2:])
os.unlink(sys.argv[1])
sys.exit(status)
"""


@pytest.mark.parametrize("abi", [8, 9])
@pytest.mark.parametrize("place", ["system", "direct", "pinned"])
def test_a_socket_on_a_plain_mount_leads_nowhere(box, spy, abi, place):
    """From ABI 9 by Landlock, and before it by a mask."""
    need(abi if abi == 9 else 2)
    opt = stand_in(box, "/opt")
    box.write("sub/.env")
    path = {"system": "/opt/s", "direct": f"{box.workspace}/s", "pinned": f"{box.workspace}/sub/s"}[place]
    under = [*spy(f"SPY_ABI={min(abi, ABI)}", mounts={"/opt": opt}), PYTHON, "-c", SERVE_AND_RUN, path]
    tries, flags = [f"connect('{path}')"], ["--workspace-mode", "direct", "--mask", "sub/.env"]
    assert attempt(box, tries, under=under, bare=True) == ["ok"]
    assert attempt(box, tries, *flags, under=under) == ["EACCES" if abi == 9 else "ECONNREFUSED"]


def test_only_the_strict_profile_loses_its_loopback(box, spy):
    need(4)
    strict, default = (domain(box, "--syscalls", name, under=spy()) for name in ("strict", "default"))
    assert (strict["tcp"], strict["udp"]) == ([1, 1], [ABI >= 10] * 2)
    assert (default["tcp"], default["udp"]) == ([0, 0], [0, 0])
