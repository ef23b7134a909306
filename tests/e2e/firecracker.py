"""A stand-in for Firecracker, after its API specification.

The program that specjail confines only waits. This module finds it, serves the API in its private /run, and
boots the real guest under QEMU with vhost-device-vsock. Such a machine cannot be saved, so a snapshot here is
the configuration, and loading one boots again and swallows the greeting.
"""

import contextlib
import json
import os
import select
import socket
import subprocess
import threading
import time
from pathlib import Path

import machines
from harness import PATIENCE, REPOSITORY, wait_for

KVMLESS = REPOSITORY / "build/specjail-kvmless"
VSOCK_DEVICE = REPOSITORY / ".tools/vsock/vhost-device-vsock"
GREETING = b"specjail guest 1\n"
PORT = 1024

# It ends, and so fails the run, if it can do what a monitor must not.
PROGRAM = r"""
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>
int main(int count, char **words) {
    if (count == 1) return puts("execute") < 0;
    setbuf(stdout, NULL);
    int child = fork(), can = 0;
    if (!child) _exit(0);
    if (child > 0) can = printf("fork ");
    if (socket(AF_INET, SOCK_STREAM, 0) >= 0) can = printf("inet ");
    if (access("/etc/passwd", R_OK) == 0) can = printf("host ");
    execl(words[0], words[0], NULL);
    if (can || open("/dev/kvm", O_RDWR) < 0) return puts("no kvm");
    close(socket(AF_UNIX, SOCK_STREAM, 0));
    for (;;) pause();
}
"""

# The required and the optional fields of each request, and the state that the machine must be in.
API = {
    "PUT /machine-config": ({"vcpu_count": int, "mem_size_mib": int}, {}, "new"),
    "PUT /boot-source": ({"kernel_image_path": str}, {"initrd_path": str, "boot_args": str}, "new"),
    "PUT /vsock": ({"guest_cid": int, "uds_path": str}, {}, "new"),
    "PUT /actions": ({"action_type": str}, {}, "new"),
    "PATCH /vm": ({"state": str}, {}, "running"),
    "PUT /snapshot/create": ({"snapshot_path": str, "mem_file_path": str}, {"snapshot_type": str}, "paused"),
    "PUT /snapshot/load": ({"snapshot_path": str, "mem_backend": dict}, {"resume_vm": bool}, "new"),
}


def counter_khz():
    """An emulated guest may hang if it has to measure this."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return int(float(next(line for line in lines if line.startswith("cpu MHz")).split(":")[1]) * 1000)


class Machine:
    def __init__(self, owner, pid):
        self.owner, self.root, self.state, self.settings = owner, f"/proc/{pid}/root", "new", {}
        self.top = owner.box.outside / str(pid)
        self.top.mkdir()
        self.children = []

    def serve(self):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.root + "/run/api")
            listener.listen()
            listener.settimeout(PATIENCE)
            connection = listener.accept()[0]
        with connection, connection.makefile("rb") as stream:
            while line := stream.readline().decode():
                request = line.removesuffix(" HTTP/1.1\r\n")
                headers = dict(header.decode().split(": ") for header in iter(stream.readline, b"\r\n"))
                body = json.loads(stream.read(int(headers.get("Content-Length", 0))) or "{}")
                self.owner.requests.append(request)
                status, answer = self.answer(request, body)
                text = json.dumps(answer) if answer else ""
                length = f"Content-Length: {len(text)}\r\n" if text else ""
                connection.sendall(f"HTTP/1.1 {status} \r\nServer: stand-in\r\n{length}\r\n{text}".encode())

    def answer(self, request, body):
        if request == self.owner.refused:
            return 400, {"fault_message": "told to refuse"}
        if request == "GET /version":
            return 200, {"firecracker_version": self.owner.version}
        required, optional, state = API[request]
        assert self.state == state and required.keys() <= body.keys(), (request, body)
        assert all(type(value) is (required | optional)[name] for name, value in body.items())
        if request == "PUT /actions":
            assert body == {"action_type": "InstanceStart"}
            self.boot(swallowed=0)
        elif request == "PATCH /vm":
            assert body == {"state": "Paused"}
            self.state = "paused"
        elif request == "PUT /snapshot/create":
            Path(self.root + body["snapshot_path"]).write_text(json.dumps(self.settings))
            Path(self.root + body["mem_file_path"]).write_bytes(bytes(1 << 20))
        elif request == "PUT /snapshot/load":
            assert not self.settings and body["resume_vm"] and body["mem_backend"]["backend_type"] == "File"
            assert os.statvfs(self.root + body["mem_backend"]["backend_path"]).f_flag & os.ST_RDONLY
            self.settings = json.loads(Path(self.root + body["snapshot_path"]).read_text())
            self.boot(swallowed=len(GREETING))
        else:
            self.settings |= body
        return 204, None

    def boot(self, swallowed):
        settings, control = self.settings, self.top / "control"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"{self.top}/v_{PORT}")
        listener.listen()
        listener.settimeout(PATIENCE)
        self.start(
            VSOCK_DEVICE,
            f"--guest-cid={settings['guest_cid']}",
            f"--socket={control}",
            f"--uds-path={self.top}/v",
        )
        wait_for(control.exists, "the vsock device")
        size = f"{settings['mem_size_mib']}M"
        options = {
            "-accel": "tcg",
            "-cpu": "qemu64,+rdrand,-cx16",
            "-machine": "microvm,memory-backend=ram",
            "-object": f"memory-backend-memfd,id=ram,size={size},share=on",
            "-m": size,
            "-smp": str(settings["vcpu_count"]),
            "-nic": "none",
            "-display": "none",
            "-serial": f"file:{self.top}/console",
            "-global": "virtio-mmio.force-legacy=false",
            "-chardev": f"socket,id=vsock,path={control}",
            "-device": "vhost-user-vsock-device,chardev=vsock",
            "-kernel": self.root + settings["kernel_image_path"],
            "-initrd": self.root + settings["initrd_path"],
            "-append": f"mitigations=off tsc_early_khz={counter_khz()} {settings['boot_args']}",
        }
        self.start(
            machines.QEMU, "-nodefaults", "-no-reboot", *(word for pair in options.items() for word in pair)
        )
        self.state = "running"
        threading.Thread(target=self.relay, args=(listener, swallowed), daemon=True).start()

    def start(self, *argv):
        self.children.append(
            self.owner.box.spawn(*argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )

    def relay(self, listener, swallowed):
        with contextlib.suppress(OSError), listener, listener.accept()[0] as guest:
            guest.recv(swallowed, socket.MSG_WAITALL) if swallowed else None
            with socket.socket(socket.AF_UNIX) as host:
                host.connect(f"{self.root}{self.settings['uds_path']}_{PORT}")
                while data := (source := select.select([guest, host], [], [])[0][0]).recv(1 << 16):
                    (host if source is guest else guest).sendall(data)
        for child in self.children:
            child.kill()


class StandIn:
    def __init__(self, box):
        self.box, self.requests, self.refused = box, [], None
        self.version = "1.10.0-stand-in"
        self.program = box.outside / "bin/firecracker"
        self.program.parent.mkdir()
        box.compile(str(self.program), PROGRAM)
        box.env["PATH"] += f":{self.program.parent}"

    def run(self, command, *flags):
        """Returns specjail's exit status, output and errors."""
        output = self.box.outside / "output"
        with open(output, "w") as file:
            process = self.box.spawn(
                KVMLESS, *self.box.command(command, "--json", "--cpus=1", *flags)[1:], stdout=file
            )
        served, deadline = set(), time.monotonic() + 2 * PATIENCE
        while process.poll() is None:
            assert time.monotonic() < deadline
            for pid in set(machines.processes_below(process.pid, str(self.program))) - served:
                served.add(pid)
                Machine(self, pid).serve()
            time.sleep(0.01)
        return process.returncode, output.read_text(), process.stderr.read()
