"""What a command cannot get from init, or past it: a stalled supervisor, core dumps, renames and priority."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from attempts import attempt
from harness import PYTHON, wait_for
from limits import UNTIL_ENDED
from sealed import WITH_PRELOAD, sealed

# The splice() waits for a byte, with the lock of a pipe that still has output in it.
HOLD_THE_PIPE = f"""
import fcntl, os, signal, socket
signal.alarm({UNTIL_ENDED})
ours, theirs = socket.socketpair()
fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20)
os.write(1, bytes(900_000))
os.splice(ours.fileno(), 1, 1)
"""


def command_of(box, running):
    found = box.call("sh", "-c", f"pgrep -P $(pgrep -P {running.pid} specjail-init)").stdout.strip()
    return found and Path("/proc", found)


def state_of(process):
    return (process / "stat").read_text().rpartition(")")[2].split()[0]


def test_a_command_that_holds_its_pipe_cannot_stall_the_supervisor(box):
    running = box.start([PYTHON, "-ISc", HOLD_THE_PIPE], text=False)
    command = wait_for(lambda: command_of(box, running), "the command")
    wait_for(lambda: "wchar: 900000" in (command / "io").read_text(), "the output")
    wait_for(lambda: state_of(command) == "S", "the splice")
    # More than our own pipe and the relay hold, so the supervisor has to go back to the locked one.
    assert len(running.stdout.read(140_000)) == 140_000
    running.terminate()
    running.communicate()
    assert running.returncode == 128 + signal.SIGTERM, "only its own alarm ended it"


def test_the_sandbox_stands_still_while_the_supervisor_does(box):
    running = box.start("echo ready; exec cat", stdin=subprocess.PIPE)
    assert running.stdout.readline() == "ready\n"
    command = command_of(box, running)
    assert state_of(command) != "T"
    running.send_signal(signal.SIGSTOP)
    wait_for(lambda: state_of(command) == "T", "the command to stop")
    running.send_signal(signal.SIGCONT)
    assert (running.communicate("more\n")[0], running.returncode) == ("more\n", 0)


def test_a_watched_sandbox_is_never_stopped(box):
    program = "import signal; signal.pthread_sigmask(0, [18]); print(signal.sigtimedwait([18], 4))"
    assert box.output([PYTHON, "-ISc", program]) == "None\n"


def test_init_cannot_be_slowed_down(box):
    def tries(pid):
        return [
            f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
            f"os.sched_setscheduler({pid}, os.SCHED_IDLE, os.sched_param(0))",
            f"os.sched_setaffinity({pid}, [min(os.sched_getaffinity(0))])",
        ]

    everyone = "os.setpriority(os.PRIO_USER, 0, 19)"
    assert attempt(box, [*tries(1), everyone]) == ["EPERM"] * 4
    assert attempt(box, [tries(0)[0], tries(0)[2]]) == ["ok"] * 2


# The pattern is the whole machine's, so init is only made to read another one.
PATTERN_SPY = r"""
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int openat(int directory, const char *path, int flags, ...) {
    return syscall(SYS_openat, directory, strstr(path, "core_pattern") ? PATTERN : path, flags, 0600);
}
int openat64(int, const char *, int, ...) __attribute__((alias("openat")));
"""


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_CORE)[1] == 0, reason="the hard limit on cores is 0")
@pytest.mark.parametrize("pattern, both, after", [("|/handler", "EPERM", "1"), ("core", "ok", "0")])
def test_the_limit_that_keeps_cores_from_the_hosts_handler_stays(box, pattern, both, after):
    file = box.write("pattern", pattern)
    spy = box.workspace / box.compile("spy.so", PATTERN_SPY, "-shared", "-fPIC", f'-DPATTERN="{file}"')
    number = box.compile("number", "#include <sys/syscall.h>\nint main(void) { return SYS_setrlimit; }")
    tries = [
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
        f"str((c := __import__('ctypes')).CDLL(None).syscall({box.call(number).returncode}, 4, bytes(16)))",
        "resource.prlimit(0, resource.RLIMIT_CORE, (0, 0))",
        "str(resource.getrlimit(resource.RLIMIT_CORE)[0])",
    ]
    seen = attempt(box, tries, env={"LD_PRELOAD": spy}, under=sealed(WITH_PRELOAD))
    assert seen == ["ok", "0", both, after]


# It gives up making and removing directories and files, but for those below its first argument.
CONFINED_RENAME = r"""
#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
    __u64 rights = LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_REMOVE_DIR |
                   LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_REMOVE_FILE;
    struct landlock_path_beneath_attr rule = {rights, open(argv[1], O_PATH)};
    int ruleset = syscall(SYS_landlock_create_ruleset, &rights, sizeof rights, 0);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) ||
        syscall(SYS_landlock_restrict_self, ruleset, 0))
        return 1;
    puts(rename(argv[2], argv[3]) == 0 ? "moved" : errno == EACCES ? "refused" : "failed");
}
"""


def test_a_commands_own_landlock_rules_bind_its_renames(box):
    program = box.compile("confined", CONFINED_RENAME)
    for top in "free", "bound":
        box.write(f"{top}/old/deep/file", top)
    moves = [
        f"{program} free {top}/{name} {top}/{name}2" for top in ("free", "bound") for name in ("old", "new")
    ]
    report = box.run("; ".join(["mkdir free/new bound/new", *moves]), "--commit")
    assert report["stdout"].split() == ["moved", "moved", "refused", "refused"]
    assert sorted(os.listdir(box.workspace / "bound")) == ["new", "old"]
    assert (box.read("free/old2/deep/file"), box.read("bound/old/deep/file")) == ("free", "bound")


@pytest.mark.parametrize("top, said, left", [("free", "moved", "new"), ("bound", "refused", "old")])
def test_a_commands_own_landlock_rules_bind_a_rename_over_a_hard_link(box, top, said, left):
    program = box.compile("confined", CONFINED_RENAME)
    files = "mkdir free bound; cd $1; echo old >target; ln target twin; echo new >source; cd .."
    script = f"{files}; {program} free $1/source $1/target; cat $1/target"
    assert box.output(["sh", "-c", script, "sh", top]).split() == [said, left]


# A splice() into an overlay's file waits with the file locked. Init needs that lock to copy up a file with
# several names. The alarms outlast the tests' patience.
HOLD_A_FILE = """
import os, signal, sys, time
signal.alarm(200)
empty, _ = os.pipe()
log = os.open("log", os.O_WRONLY | os.O_CREAT)
os.link("log", "twin")
if os.fork() == 0:
    signal.alarm(200)
    os.splice(empty, log, 1)
time.sleep(0.3)
print("splicing", flush=True)
if sys.argv[1] == "touch":
    os.utime("log")
else:
    os.open("log", os.O_WRONLY | os.O_APPEND)
    print("opened", flush=True)
time.sleep(200)
"""


@pytest.mark.parametrize(("then", "said"), [("touch", ""), ("append", "opened\n")])
def test_a_time_out_ends_a_command_that_has_init_wait_for_a_lock(box, then, said):
    report = box.run([PYTHON, "-ISc", HOLD_A_FILE, then], "--timeout", "2s")
    assert (report.status, report["stdout"]) == (124, "splicing\n" + said)
