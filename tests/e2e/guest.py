"""A QEMU guest with one of Debian 12's kernels. The usual one has cgroup v2 alone, and systemd as pid 1.

It is emulated in software and has no network device. Of the host it sees only a /usr, read-only. Its /etc is
made here, so it starts none of the host's services: only systemd's own, a bus and the agent below.
"""

import base64
import json
import select
import shlex
import shutil
import subprocess
from typing import NamedTuple

import pytest

from harness import REPOSITORY, SPECJAIL, Report
from limits import HOG

CACHE = REPOSITORY / ".tools/guest"
GUEST_PATIENCE = 1500
AS_USER = "cd /home/user/work; exec setpriv --reuid 1000 --regid 1000 --clear-groups env HOME=/home/user"
DELEGATED = "/sys/fs/cgroup/user.slice/user-1000.slice/user@1000.service/delegated"

# Runs each line from the second serial port as shell text, and answers with its status and output.
AGENT = """#!/bin/sh
exec <> /dev/ttyS1 >&0
stty raw -echo
echo ready
while read -r line; do
    echo "$line" | base64 -d > /run/script
    sh -e /run/script < /dev/null > /run/output 2> /run/errors
    echo "$? $(base64 -w0 /run/output) $(base64 -w0 /run/errors)"
done
"""
# A pid 1 for the guests in which systemd's start would cost more than the tests.
INIT = """#!/bin/sh
export PATH=/usr/sbin:/usr/bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
busybox ip link set lo up
# The x86-64 guests' second serial port is the first of its kind on aarch64.
[ ! -e /dev/ttyAMA0 ] || ln -f /dev/ttyS0 /dev/ttyS1
/opt/agent
"""
STANDALONE = "[Unit]\nDefaultDependencies=no\n"
UNITS = "etc/systemd/system"
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n"
    "messagebus:x:99:99::/:/bin/false\n",
    "etc/group": "root:x:0:\nuser:x:1000:\nmessagebus:x:99:\n",
    "etc/shadow": "root:dummy:::::::\n",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    "etc/pam.d/systemd-user": "account required pam_permit.so\nsession required pam_permit.so\n",
    f"{UNITS}/default.target": STANDALONE + "Wants=agent.service\n",
    f"{UNITS}/agent.service": STANDALONE
    + "Wants=dbus.service user@1000.service\nAfter=dbus.service user@1000.service\n"
    + "[Service]\nExecStart=/opt/agent\nTasksMax=infinity\n",
    f"{UNITS}/user@.service.d/runtime.conf": "[Service]\nEnvironment=XDG_RUNTIME_DIR=/run/user/%i\n",
    **{
        f"{UNITS}/{unit}.d/alone.conf": STANDALONE
        for unit in ("dbus.service", "dbus.socket", "user@.service", "user-runtime-dir@.service")
    },
    "etc/systemd/system.conf": "[Manager]\nDefaultTimeoutStartSec=infinity\n",
    "opt/agent": AGENT,
    "opt/init": INIT,
}


class Machine(NamedTuple):
    architecture: str
    qemu: str
    init: str


# 6.12 crashes on QEMU 7.2's cmpxchg16b.
USUAL = Machine("amd64", "qemu-system-x86_64 -m 1G -cpu qemu64,+rdrand,-cx16", "/lib/systemd/systemd")
# The emulated processor has AMD's SVM, so the guest has a working /dev/kvm. With -icount its clock counts a
# nanosecond for each instruction, and specjail's deadlines hold however slow two layers of machines are.
WITH_KVM = Machine(
    "amd64", "qemu-system-x86_64 -m 4G -cpu qemu64,+svm,+npt,+rdrand,-cx16 -icount shift=0", "/opt/init"
)
AARCH64 = Machine("arm64", "qemu-system-aarch64 -m 1G -machine virt -cpu cortex-a72", "/opt/init")


def make_disk(top, specjail):
    """Whatever is in `top/root` already goes onto it too."""
    root = top / "root"
    for name in "usr", "proc", "sys", "dev", "run", "tmp", "var/tmp", "root/work", "home/user/work":
        (root / name).mkdir(parents=True, exist_ok=True)
    for name in "bin", "sbin", "lib", "lib64":
        (root / name).symlink_to(f"usr/{name}")
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755 if text.startswith("#!") else 0o644)
    shutil.copy(specjail, root / "opt")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-pthread", HOG, "-o", root / "opt/hog"], check=True)
    subprocess.run(["/sbin/mke2fs", "-q", "-t", "ext4", "-d", root, top / "disk", "2G"], check=True)


class Guest:
    def __init__(self, top, series="6.1", machine=USUAL, specjail=SPECJAIL):
        fetched = subprocess.run([REPOSITORY / "tools/guest-kernel.sh", series, machine.architecture])
        if fetched.returncode == 77:
            pytest.skip(f"apt does not offer Debian 12's {machine.architecture} kernel {series} here")
        fetched.check_returncode()
        make_disk(top, specjail)
        self.console = top / "console"
        files, is_x86 = CACHE / f"{series}-{machine.architecture}", machine.architecture == "amd64"
        options = {
            "-accel": "tcg",
            "-nic": "none",
            "-display": "none",
            "-kernel": files / "vmlinuz",
            "-initrd": files / "initramfs",
            "-append": f"console={'ttyS0 no_timer_check' if is_x86 else 'ttyAMA0'} quiet panic=-1 "
            f"mitigations=off cryptomgr.notests systemd.log_target=console -- {machine.init}",
            "-drive": f"file={top}/disk,format=raw,if=virtio,cache=unsafe",
            "-virtfs": f"local,path={'/usr' if is_x86 else files / 'usr'},mount_tag=usr,"
            "security_model=none,readonly=on,multidevs=remap",
            "-serial": f"file:{self.console}",
            "-chardev": "stdio,id=agent",
            "-device": f"{'isa-serial,index=1' if is_x86 else 'pci-serial'},chardev=agent",
        }
        argv = [*machine.qemu.split(), "-nodefaults", "-no-reboot"]
        argv += [word for pair in options.items() for word in pair]
        self.qemu = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def _answer(self):
        line = select.select([self.qemu.stdout], [], [], GUEST_PATIENCE)[0] and self.qemu.stdout.readline()
        assert line, f"the guest does not answer:\n{self.console.read_text(errors='replace')}"
        return line.removesuffix("\n")

    def await_boot(self):
        assert self._answer() == "ready"
        self.shell("chmod 1777 /tmp /var/tmp; chown -R user:user /home/user")

    def delegate(self):
        """Gives the user the cgroup DELEGATED."""
        self.shell(f"""
            echo +memory +cpu +pids > {DELEGATED.rpartition("/")[0]}/cgroup.subtree_control
            mkdir {DELEGATED}; chown -R user {DELEGATED}""")

    def call(self, script):
        """Runs shell text as root. Returns its status, output and errors."""
        print(base64.b64encode(script.encode()).decode(), file=self.qemu.stdin, flush=True)
        status, *streams = self._answer().split(" ")
        return int(status), *(base64.b64decode(stream).decode() for stream in streams)

    def shell(self, script):
        status, output, errors = self.call(script)
        assert status == 0, output + errors
        return output

    def assert_gone(self, listing):
        """Waits until shell text prints nothing."""
        waiting = f'for i in $(seq 300); do [ -n "$({listing})" ] || break; sleep 0.1; done; {listing}'
        assert self.shell(waiting) == ""

    def json(self, launcher, *arguments):
        """Runs specjail after `launcher`, shell text that ends in a program which starts another."""
        status, output, errors = self.call(f"{launcher} /opt/specjail {shlex.join(arguments)}")
        assert output.startswith("{"), f"exit {status}: {errors}"
        report = Report(json.loads(output))
        report.status = status
        return report

    def run(self, launcher, command, *flags):
        return self.json(launcher, "run", "--json", *flags, "-c", command)

    def stop(self):
        with self.qemu:
            self.qemu.kill()
