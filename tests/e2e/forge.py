"""Real git servers in the sealed namespace, and a user who can log in to them.

forge = Forge(internet, "ssh")  # the workspace is a clone of app.git, whose default branch is trunk
report = forge.run("git push origin HEAD:topic", "--git-push", "origin")
assert "refs/heads/topic" in forge.refs()
"""

import base64
import getpass
import hashlib
import json
import shutil
import subprocess

import pytest

from api import TOKEN, Api, response
from harness import REPOSITORY
from internet import OPEN, V4

LOGIN = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
UNPACKED = REPOSITORY / ".tools/sshd/usr"
SSHD = shutil.which("sshd", path=f"{UNPACKED}/sbin:/usr/sbin:/usr/bin")


class Forge:
    def __init__(self, internet, scheme, *init):
        self.internet, self.box, self.scheme = internet, internet.box, scheme
        self.root = self.box.outside / "repositories"
        self.large_files = {}
        self.api = Api(internet, self._answer, name="git.test")
        self.box.write(self.box.home / ".git-credentials", f"https://me:{TOKEN}@git.test\n", 0o600)
        self.configure("credential.helper", "store")
        if scheme == "ssh":
            self._start_sshd()
        self.url = self.url_of("app")
        self.box.bare(f"""git init -qb trunk {" ".join(init)}; git commit -qm first --allow-empty
            for name in app other public; do git clone -q --bare . {self.root}/$name.git; done
            git remote add origin {self.url}""")

    def url_of(self, name):
        return f"forge:{self.root}/{name}.git" if self.scheme == "ssh" else f"https://git.test/{name}.git"

    def configure(self, key, value):
        assert self.box.call("git", "config", "--global", key, str(value)).returncode == 0

    def refs(self, name="app"):
        return self.box.bare(f"git -C {self.root}/{name}.git for-each-ref --format='%(refname)'").split()

    def run(self, command, *flags, **options):
        return self.internet.run(command, *flags, *OPEN, **options)

    def _answer(self, request):
        method, target = request.line.split()
        path, _, query = target.partition("?")
        if path == "/page":
            return response(request.header("Authorization") or "anonymous")
        if path.startswith("/moved.git/"):
            return response("", f"Location: https://git.test/app{target[6:]}", status="301 Moved")
        if request.header("Authorization") != LOGIN and not path.startswith("/public"):
            return response("", 'WWW-Authenticate: Basic realm="git"', status="401 Unauthorized")
        if "/info/lfs/" in path:
            return self._answer_lfs(request, method, path)
        variables = {
            "GIT_PROJECT_ROOT": self.root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "me",
            "REQUEST_METHOD": method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.header("Content-Type"),
            "HTTP_CONTENT_ENCODING": request.header("Content-Encoding"),
            "GIT_PROTOCOL": request.header("Git-Protocol"),
        }
        done = self.box.call("git", "http-backend", env=variables, input=request.body, text=False, cwd="/")
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return response(
            body, f"Content-Type: {fields.get('Content-Type')}", status=fields.get("Status", "200 OK")
        )

    def _answer_lfs(self, request, method, path):
        """As GitLab does, it tells the client to send the same login again."""
        if method == "PUT":
            self.large_files[hashlib.sha256(request.body).hexdigest()] = request.body
            return response()
        if method == "GET":
            return response(self.large_files[path.rpartition("/")[2]])
        if not path.endswith("/batch"):
            return response("", status="404 Not Found")
        batch = json.loads(request.body)
        for each in batch["objects"]:
            link = f"https://git.test{path.removesuffix('batch')}{each['oid']}"
            each["actions"] = {batch["operation"]: {"href": link, "header": {"Authorization": LOGIN}}}
        return response(
            json.dumps({"objects": batch["objects"]}), "Content-Type: application/vnd.git-lfs+json"
        )

    def _start_sshd(self):
        if not SSHD:
            pytest.skip("tools/sshd.sh could not fetch sshd, and none is installed")
        box, keys = self.box, self.box.home / ".ssh"
        box.bare(
            f"mkdir -m 700 {keys}; for key in id host; do ssh-keygen -qt ed25519 -N '' -f {keys}/$key; done"
        )
        box.write(keys / "known_hosts", f"[git.test]:2222 {(keys / 'host.pub').read_text()}")
        client = f"""Host forge
            HostName git.test
            Port 2222
            User {getpass.getuser()}
            IdentityFile {keys}/id
            IdentitiesOnly yes
            KexAlgorithms curve25519-sha256
            UserKnownHostsFile {keys}/known_hosts"""
        server = f"""HostKey {keys}/host
            AuthorizedKeysFile {keys}/id.pub
            StrictModes no
            PermitUserRC no
            AcceptEnv GIT_PROTOCOL
            SetEnv HOME={box.outside}"""
        # From OpenSSH 9.8 on, it has parts.
        for part in UNPACKED.glob("lib/openssh/sshd-*"):
            server += f"\nSshd{part.name.removeprefix('sshd-')}Path {part}"
        # ssh finds ~ in the password database, whatever HOME is.
        self.configure("core.sshCommand", f"ssh -F {box.write(keys / 'config', client, 0o600)}")
        argv = [*self.internet.under, SSHD, "-ief", box.write(box.outside / "sshd_config", server)]

        def serve(connection):
            return subprocess.run(
                argv, stdin=connection, stdout=connection, stderr=subprocess.PIPE, cwd="/"
            ).stderr

        self.sshd = self.internet.tcp(serve, V4, 2222)
