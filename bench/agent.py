"""What `specjail agent` costs: Claude Code's time to its first prompt, and the delay of a streamed token.

Everything runs in a network namespace that has only loopback, with a dummy key and a mock provider.
"""

import json
import os
import pty
import select
import ssl
import statistics
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bench.measure import REPOSITORY, SPECJAIL, Result, medians, ratio
from bench.network import ADDRESS

NAME = "api.anthropic.com"
JAILED = [SPECJAIL, "agent", "--allow-private", ADDRESS]
KEY = "sk-" + "ant-api03-" + "Zq7Lm2Xv9Rt4" * 7 + "Hj5Kw8Pn1AA"
ROUNDS, TOKENS, PATIENCE = 11, 200, 60
# Each token is the time at which it was sent.
READER = f"""#!{sys.executable}
import os, time, urllib.request
headers = {{"x-api-key": os.environ["ANTHROPIC_API_KEY"]}}
for line in urllib.request.urlopen(urllib.request.Request("https://{NAME}/tokens", b"go", headers)):
    print(time.time() - float(line.split()[1]))
"""


def prepare(home: Path, claude: Path) -> None:
    for directory in "workspace", "bin", ".config/specjail/agents":
        (home / directory).mkdir(parents=True)
    (home / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {NAME}\n")
    (home / "bin/claude").symlink_to(claude)
    (home / "bin/reader").write_text(READER)
    (home / "bin/reader").chmod(0o755)
    (home / ".config/specjail/agents/reader.yaml").write_text(
        f"agent: {{logins: [ANTHROPIC_API_KEY@{NAME}]}}"
    )
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]]},
        "projects": {str(home / "workspace"): {"hasTrustDialogAccepted": True}},
    }
    (home / ".claude.json").write_text(json.dumps(state))
    certify = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={NAME}"
    certify += f" -addext subjectAltName=DNS:{NAME} -keyout key.pem -out ca.pem"
    subprocess.run(certify.split(), cwd=home, check=True, capture_output=True)


def first_prompt(argv: list[str]) -> float:
    """Until the line under the input is drawn."""
    started, shown = time.perf_counter(), b""
    pid, terminal = pty.fork()
    if not pid:
        termios.tcsetwinsize(0, (24, 80))
        os.execvp(argv[0], argv)
    try:
        while "❯".encode() not in shown or "─".encode() * 80 not in shown:
            if not select.select([terminal], [], [], PATIENCE)[0]:
                raise SystemExit(f"bench: {' '.join(argv)} shows no prompt: {shown[-500:]!r}")
            shown += os.read(terminal, 1 << 16)
        return time.perf_counter() - started
    finally:
        os.close(terminal)
        os.waitpid(pid, 0)


class Provider(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path != "/tokens":
            self.send_error(404)
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
        self.wfile.write(b"Transfer-Encoding: chunked\r\n\r\n")
        for _ in range(TOKENS):
            time.sleep(0.01)
            token = b"data: %f\n" % time.time()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(token), token))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST

    def log_message(self, format: str, *arguments: object) -> None:
        pass


class QuietServer(ThreadingHTTPServer):
    def handle_error(self, request: object, client_address: object) -> None:
        """A client that is ended leaves its connections half done."""


def serve(home: Path) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(home / "ca.pem", home / "key.pem")
    server = QuietServer((ADDRESS, 443), Provider)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def delays(argv: list[str]) -> list[float]:
    output = subprocess.check_output(argv, stdin=subprocess.DEVNULL)
    return [float(line) for line in output.split()]


def measure(home: Path, rounds: int) -> list[float]:
    """In the namespace."""
    os.chdir(home / "workspace")
    os.environ.update(ANTHROPIC_API_KEY=KEY, SSL_CERT_FILE=str(home / "ca.pem"), TERM="xterm-256color")
    # As in the profile, so that both clients have the same to do.
    os.environ.update(DISABLE_AUTOUPDATER="1", DISABLE_TELEMETRY="1", DISABLE_ERROR_REPORTING="1")
    os.environ["PATH"] = f"{home}/bin:{os.environ['PATH']}"
    os.environ["NODE_EXTRA_CA_CERTS"] = os.environ["SSL_CERT_FILE"]
    serve(home)
    clients = [*JAILED, "claude"], ["claude"]
    figures = medians([partial(first_prompt, argv) for argv in clients], rounds)
    for argv in [*JAILED, "reader"], ["reader"]:
        percentiles = statistics.quantiles(delays(argv), n=100)
        figures += percentiles[49], percentiles[94]
    return figures


def agent(home: Path) -> Iterator[Result]:
    packages = REPOSITORY / ".tools/clients/claude/node_modules/@anthropic-ai"
    claude = next(packages.glob("claude-code-linux-*/claude"), None)
    if not claude:
        raise SystemExit("bench: there is no Claude Code; run tools/agent-clients.sh claude")
    prepare(home, claude)
    script = f"""PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; ip address add {ADDRESS} dev lo
        mount --bind ~/hosts /etc/hosts; echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
        exec setpriv --inh-caps -all "$0" -B -m bench.agent {ROUNDS}"""
    unshare = ["unshare", "--map-current-user", "--keep-caps", "--net", "--mount"]
    output = subprocess.check_output([*unshare, "sh", "-ec", script, sys.executable], cwd=REPOSITORY)
    ours, bare, median, slow, direct, direct_slow = json.loads(output)
    yield ratio("Claude Code's first prompt, against bare", ours, bare, 1.1)
    detail = f"{(slow - direct_slow) * 1000:.2f} ms at the 95th percentile"
    yield Result("time added to a streamed token", (median - direct) * 1000, 5, " ms", detail)


if __name__ == "__main__":
    print(json.dumps(measure(Path.home(), int(sys.argv[1]))))
