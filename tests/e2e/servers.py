"""The servers of internet.py. Each takes a bound socket, and records what reaches it."""

import base64
import contextlib
import functools
import hashlib
import io
import ipaddress
import json
import socket
import ssl
import struct
import subprocess
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

A, AAAA = 1, 28


def in_thread(function, *arguments):
    def quietly():
        with contextlib.suppress(OSError):
            function(*arguments)

    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    return thread


def hang_up(connection):
    """Also wakes a thread that waits on it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


class Authority:
    """A throw-away CA, which vouches for any name."""

    def __init__(self, name="ca"):
        self.directory = tempfile.TemporaryDirectory(prefix="specjail-ca-")
        self.top = Path(self.directory.name)
        self.contexts = {}
        self.lock = threading.Lock()
        self.certificate, self.key = self._make(name, "-addext", "keyUsage=keyCertSign")

    def _make(self, stem, *options):
        certificate, key = self.top / f"{stem}.pem", self.top / f"{stem}.key"
        request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={stem}"
        argv = [*request.split(), "-out", certificate, "-keyout", key, *options]
        subprocess.run(argv, check=True, capture_output=True)
        return certificate, key

    def issue(self, stem, subject):
        """The files of a certificate and its key, for "DNS:name" or "IP:address"."""
        extensions = ["-addext", f"subjectAltName={subject}", "-addext", "basicConstraints=CA:FALSE"]
        return self._make(stem, "-CA", self.certificate, "-CAkey", self.key, *extensions)

    def context(self, subject):
        with self.lock:
            if subject not in self.contexts:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(*self.issue(f"server{len(self.contexts)}", subject))
                context.sni_callback = self._choose
                self.contexts[subject] = context
            return self.contexts[subject]

    def _choose(self, connection, name, _):
        connection.sni = name
        if name:
            connection.context = self.context(f"DNS:{name}")


authority = functools.cache(Authority)


class Dns:
    """`queries` holds each (name, type). A name in `ignored` gets no answer."""

    def __init__(self, bound):
        self.socket, self.records, self.queries, self.ignored = bound, {}, [], set()
        self.thread = in_thread(self._serve)

    def set(self, name, *addresses, ttl=60):
        self.records[name] = [ipaddress.ip_address(address) for address in addresses], ttl

    @property
    def names(self):
        return {name for name, _ in self.queries}

    def _serve(self):
        while True:
            query, client = self.socket.recvfrom(4096)
            if not client:
                return
            labels, at = [], 12
            while query[at]:
                labels.append(query[at + 1 : at + 1 + query[at]].decode("latin-1"))
                at += 1 + query[at]
            name, kind = ".".join(labels).lower(), int.from_bytes(query[at + 1 : at + 3])
            self.queries.append((name, kind))
            addresses, ttl = self.records.get(name, ([], 0))
            found = [each.packed for each in addresses if kind == (A if each.version == 4 else AAAA)]
            header = struct.pack(">5H", 0x8580 if name in self.records else 0x8583, 1, len(found), 0, 0)
            records = [struct.pack(">3HIH", 0xC00C, kind, 1, ttl, len(data)) + data for data in found]
            if name not in self.ignored:
                self.socket.sendto(b"".join([query[:2], header, query[12 : at + 5], *records]), client)

    def close(self):
        hang_up(self.socket)
        self.thread.join()
        self.socket.close()


class Tcp:
    """`results` holds what `handle` returned for each connection."""

    def __init__(self, bound, handle):
        self.socket, self.handle, self.accepted, self.results = bound, handle, [], []
        self.address, self.port = bound.getsockname()[:2]
        bound.listen(socket.SOMAXCONN)
        self.thread = in_thread(self._serve)

    @property
    def connections(self):
        """How many have arrived, whether or not the thread has got to them."""
        # For a listener, this field of TCP_INFO is the length of its queue.
        (queued,) = struct.unpack_from("I", self.socket.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 32), 24)
        return queued + len(self.accepted)

    def _serve(self):
        while True:
            connection, _ = self.socket.accept()
            self.accepted.append(connection)
            in_thread(self._handle, connection)

    def _handle(self, connection):
        with connection:
            self.results.append(self.handle(connection))

    def close(self):
        for each in self.socket, *self.accepted:
            hang_up(each)
        self.thread.join()
        self.socket.close()


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((getattr(self.connection, "sni", None), self.command, self.path))
        if self.server.authorization not in (None, self.headers["Authorization"]):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="private"')
            self.send_header("Content-Length", 0)
            self.end_headers()
            return
        found = self.server.pages.get(self.path.partition("?")[0])
        kind, body = found(self) if callable(found) else ("application/octet-stream", found or b"")
        self.send_response(404 if found is None else 200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = respond

    def log_message(self, *_):
        pass


class Https(Tcp):
    """`pages` maps a path to its bytes; "/" gives the address. `requests` holds (SNI, method, path)."""

    # If it is set, a request without this Authorization header gets a 401.
    authorization = None

    def __init__(self, bound):
        self.pages, self.requests = {"/": bound.getsockname()[0].encode()}, []
        super().__init__(bound, self._talk)

    def _talk(self, connection):
        connection.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, True)
        context = authority().context(f"IP:{self.address}")
        with context.wrap_socket(connection.dup(), server_side=True) as secured:
            Request(secured, None, self)

    def add_package(self, registry, name, files):
        """Serves version 1.0.0 of an npm package, as the registry with that host name."""
        manifest, packed = {"name": name, "version": "1.0.0"}, io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for path, text in {"package.json": json.dumps(manifest), **files}.items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
        self._publish(registry, manifest, packed.getvalue())

    def add_installed_package(self, registry, directory):
        """Serves a package of a node_modules in the same way."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            archive.add(directory, "package")
        self._publish(registry, json.loads((directory / "package.json").read_text()), packed.getvalue())

    def _publish(self, registry, manifest, tarball):
        name, version = manifest["name"], manifest["version"]
        path = f"/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        digest = base64.b64encode(hashlib.sha512(tarball).digest()).decode()
        manifest["dist"] = {"tarball": f"https://{registry}{path}", "integrity": f"sha512-{digest}"}
        index = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
        self.pages |= {f"/{name.replace('/', '%2f')}": json.dumps(index).encode(), path: tarball}

    def add_repository(self, path, directory):
        """Serves a git repository for fetching, by the smart protocol."""

        def upload(*options, request=b""):
            argv = ["git", "upload-pack", "--stateless-rpc", *options, directory]
            return subprocess.run(argv, input=request, capture_output=True, check=True).stdout

        self.pages[f"{path}/info/refs"] = lambda _: (
            "application/x-git-upload-pack-advertisement",
            b"001e# service=git-upload-pack\n0000" + upload("--advertise-refs"),
        )
        self.pages[f"{path}/git-upload-pack"] = lambda request: (
            "application/x-git-upload-pack-result",
            upload(request=request.body),
        )


class Proxy(Tcp):
    """`targets` holds what each CONNECT asked for. `names` maps those that only the proxy can resolve."""

    def __init__(self, bound, connect, credentials):
        self.connect, self.credentials, self.targets, self.names = connect, credentials, [], {}
        super().__init__(bound, self._talk)
        self.url = f"http://{self.address}:{self.port}"

    def _talk(self, client):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            if not (byte := client.recv(1)):
                return
            head += byte
        target = head.split()[1].decode()
        self.targets.append(target)
        host, _, port = target.rpartition(":")
        token = base64.b64encode((self.credentials or "").encode())
        if token and b"\r\nProxy-Authorization: Basic " + token + b"\r\n" not in head:
            client.sendall(b"HTTP/1.1 407 Who is it\r\n\r\n")
            return
        try:
            server = self.connect(self.names.get(host, host.strip("[]")), int(port))
        except OSError:
            client.sendall(b"HTTP/1.1 502 No such server\r\n\r\n")
            return
        with server:
            client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
            answers = in_thread(self._copy, server, client)
            self._copy(client, server)
            answers.join()

    @staticmethod
    def _copy(source, sink):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
