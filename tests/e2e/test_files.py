"""Work comes out the same through the micro-VM's file server, here mounted by the host's own kernel."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from attempts import attempt
from daemons import descendants
from differential import FIXED_DATES, compare, in_both_modes, needs, prepare
from harness import PYTHON, SPECJAIL, wait_for
from sealed import sealed
from test_overlay_gaps import CALLS, LINKS, RENAMES, TREE
from workloads import WORKLOADS

pytestmark = pytest.mark.root


@pytest.fixture
def sandbox():
    return "process"


@pytest.fixture
def box(box):
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        pytest.skip(f"cannot open /dev/fuse: {error.strerror}")
    plain = box.command
    box.command = lambda *arguments: [f"{SPECJAIL}-files", *plain(*arguments)[1:]]
    return box


def test_it_is_fuse(box):
    assert box.output("stat -fc %T . /usr /tmp") == "fuseblk\n" * 3


@pytest.mark.parametrize("name", RENAMES)
def test_renaming_a_directory(box, name):
    prepare(box, TREE)
    compare(box, CALLS + RENAMES[name])


@pytest.mark.parametrize("mode", ["overlay", pytest.param("copy", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", LINKS)
def test_hard_links(box, mode, name):
    prepare(box, "mkdir -p a b/c; echo 1 >a/one; ln a/one two; ln two b/c/three; echo 2 >single")
    box.bare("touch -d @1000000000 two single")
    compare(box, CALLS + LINKS[name], "--workspace-mode", mode)


@pytest.mark.parametrize("name", ["make", "git-history", "git-local-clone", "sqlite", "archives", "shell"])
def test_workload(box, name):
    work = WORKLOADS[name]
    needs(box, *work.needs.split())
    for path, text in work.files.items():
        box.write(path, text)
    prepare(box, work.setup, sealed(), env=FIXED_DATES)
    compare(box, work.run, *work.flags, check=work.check, ignore=work.ignore, under=sealed(), cwd=work.cwd)


CALLS_OF_BUILDS = """
import ctypes, errno, fcntl, mmap, os, socket

def show(*values):
    print(*values, flush=True)

def fails(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]

fixed = os.open("fixed", os.O_CREAT | os.O_RDWR, 0o444)
os.write(fixed, b"abcdef")
os.ftruncate(fixed, 3)
show(os.pread(fixed, 9, 0), oct(os.fstat(fixed).st_mode))

gone = os.open("old", os.O_RDWR)
os.unlink("old")
os.pwrite(gone, b"2", 1)
os.fchmod(gone, 0o600)
show(os.pread(gone, 9, 0), os.fstat(gone).st_nlink, open(f"/proc/self/fd/{gone}").read())

os.mkdir("brief")
brief = os.open("brief", os.O_RDONLY)
os.rmdir("brief")
show(os.fstat(brief).st_nlink, fails(os.mkdir, f"/proc/self/fd/{brief}/x"))

logs = [os.open("log", os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o644) for _ in "ab"]
for number in range(6):
    os.write(logs[number % 2], b"%d" % number)
shared = os.open("log", os.O_RDWR | os.O_APPEND)
with mmap.mmap(shared, 6) as view:
    if os.fork() == 0:
        view[1:3] = b"xy"
        os._exit(0)
    os.wait()
    show(view[:], open("log").read())

os.link("log", "twin")
fcntl.flock(shared, fcntl.LOCK_EX)
fcntl.lockf(shared, fcntl.LOCK_EX)
if os.fork() == 0:
    other = os.open("twin", os.O_RDWR)
    show(*(fails(lock, other, fcntl.LOCK_EX | fcntl.LOCK_NB) for lock in (fcntl.flock, fcntl.lockf)))
    os._exit(0)
os.wait()

os.utime("log", ns=(1, 1234567890123456789))
os.symlink("log", "way")
os.utime("way", ns=(1, 5), follow_symlinks=False)
show(os.stat("twin").st_mtime_ns, os.lstat("way").st_mtime_ns, os.path.samefile("log", "twin"))

sparse = os.open("sparse", os.O_CREAT | os.O_RDWR, 0o644)
os.pwrite(sparse, b"x", 1 << 22)
show(os.lseek(sparse, 0, os.SEEK_DATA), os.lseek(sparse, 0, os.SEEK_HOLE))
os.posix_fallocate(sparse, 0, 5 << 20)
show(os.fstat(sparse).st_size, os.copy_file_range(fixed, sparse, 3, 0, 7), os.pread(sparse, 4, 6))

show(fails(os.setxattr, "log", "user.a", b"1"), fails(os.getxattr, "log", "user.b"))
show([os.getxattr("log", name) for name in os.listxattr("log") if name.startswith("user.")])
show(fails(os.removexattr, "log", "user.a"), os.statvfs(".").f_namemax)

os.mkfifo("pipe")
pipe = os.open("pipe", os.O_RDWR)
os.unlink("pipe")
os.write(pipe, b"through")
listener = socket.socket(socket.AF_UNIX)
listener.bind("socket")
listener.listen()
show(os.read(pipe, 9), oct(os.fstat(pipe).st_mode), fails(socket.socket(socket.AF_UNIX).connect, "socket"))
os.unlink("socket")

show(ctypes.CDLL(None).renameat2(-100, b"log", -100, b"fixed", 1), fails(os.mkdir, "x" * 256))
show(all(entry.inode() == os.lstat(entry).st_ino for entry in os.scandir()))
"""


@in_both_modes
def test_the_calls_that_builds_make(box, mode):
    box.write("old", "1")
    box.write("calls.py", CALLS_OF_BUILDS)
    compare(box, f"{PYTHON} -IS calls.py", "--workspace-mode", mode)


def test_a_large_directory_is_listed_and_removed_whole(box):
    box.bare("mkdir d; cd d; seq -f 'a-rather-long-name-%g' 3000 | xargs touch")
    compare(box, "ls d | sort -u | wc -l; ls -l d | wc -l; find d -type f -delete; rmdir d")


def test_inode_numbers_differ_across_mounts(box):
    script = "for d in . ~ /tmp /run; do (cd $d; touch $(seq 50); stat -c %i . $(seq 50)); done"
    script += "; stat -c %i / /usr /etc"
    numbers = box.output(script).split()
    assert len(numbers) == len(set(numbers)) == 207


def test_errors_are_the_jails(box):
    box.bare("mkdir shut; touch shut/f")
    tries = {
        "os.chmod('/usr/bin', 0o777)": "EROFS",
        "write('/usr/new')": "EROFS",
        "write('/new')": "EROFS",
        "[open('/usr/bin/env').close() for _ in range(9)] and open('/usr/bin/env', 'r+')": "EROFS",
        "os.rename('shut', '/tmp/shut')": "EXDEV",
        "read('shut/f')": "",
        "os.chmod('shut', 0)": "ok",
        "write('shut/f')": "EACCES",
        "str(os.access('shut', os.R_OK))": "False",
        "write('big')": "ok",
        "os.truncate('big', 1 << 30)": "EFBIG",
    }
    assert attempt(box, list(tries), "--disk", "64M") == list(tries.values())


def test_a_system_file_is_opened_again_without_the_server(box):
    """The control is a file that has just been written."""
    own = box.write(box.outside / "f", "text")
    script = 'while echo && read -r path; do for n in $(seq 200); do : <"$path"; done; done'
    run = box.start(script, "--read", box.outside, stdin=subprocess.PIPE)
    run.stdout.readline()
    (server,) = (
        pid for pid in descendants(run.pid) if Path(f"/proc/{pid}/comm").read_text() == "specjail-fuse\n"
    )

    def replies():
        return int(re.search(r"syscw: (\d+)", Path(f"/proc/{server}/io").read_text())[1])

    def cost_of(path):
        before = replies()
        print(path, file=run.stdin, flush=True)
        run.stdout.readline()
        return replies() - before

    assert cost_of("/usr/bin/env") < 200 < cost_of(own)
    assert run.communicate()[1] == ""


def test_the_hosts_edits_are_seen(box):
    box.bare("echo old >f; echo old >g; ln -s old link")
    script = "see() { echo $(cat f g new 2>&1) $(readlink link); }; see"
    script += '; until [ "$(see)" = "1st 2nd 3rd 4th" ]; do sleep .05; done'
    run = box.start(script, "--workspace-mode", "direct")
    assert run.stdout.readline().startswith("old old cat")
    box.bare("echo 1st >f; echo 2nd >x; mv x g; echo 3rd >new; ln -sf 4th link")
    wait_for(lambda: run.poll() is not None, "the edits to show")
    assert run.returncode == 0
